"""Transcodes a time range of any input to a small fragmented MP4 that a browser can append."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import repeat
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from vidmod.errors import InputError
from vidmod.media.editing import AudioSamples
from vidmod.media.frame import Frame
from vidmod.media.geometry import UPRIGHT
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.seek import seek_before
from vidmod.media.read.source import MediaSource
from vidmod.media.read.video import VideoSource, read_frames_between
from vidmod.media.write.create import TIME_BASE, set_bt709
from vidmod.utils.files import write_atomically
from vidmod.utils.progress import Progress, ignore_progress

MAX_SIDE_PIXELS = 960
SAMPLE_RATE = 48_000
BLOCK_SIZE = 1024  # samples per AAC packet
PADDING_BLOCKS = 2  # AAC blocks overlap, so a range encoded without its neighbors would click
MAX_INTERLEAVE_SECONDS = 10  # between the audio and video packets of one time
# The fragments keep the source's timestamps, and have no edit list that would shift them.
MP4_OPTIONS = {
    "movflags": "frag_keyframe+empty_moov+default_base_moof+frag_discont",
    "avoid_negative_ts": "disabled",
    "use_editlist": "0",
}
BROWSER_CODECS = {
    ".mp4": {"h264", "vp9", "av1", "aac", "mp3", "opus", "flac"},
    ".webm": {"vp8", "vp9", "av1", "opus", "vorbis"},
}


def is_browser_playable(source: MediaSource) -> bool:
    """Return True if browsers play `source` directly, with audio and the report's timestamps."""
    info = source.encoding
    if info.suffix not in BROWSER_CODECS or info.pixel_format != "yuv420p" or info.start:
        return False
    # Some browsers ignore the display matrix, which would misalign the region overlays.
    if not isinstance(source, VideoSource) or source.track.orientation != UPRIGHT:
        return False
    with Demuxer(source.path, source.limits) as demuxer:
        # A browser would show one recording, a cropped frame, or another video track.
        if demuxer.is_joined or source.media.crop or len(demuxer.container.streams.video) > 1:
            return False
        contexts = [stream.codec_context for stream in demuxer.container.streams.audio[:1]]
        codecs = {info.codec, *(context and context.codec.canonical_name for context in contexts)}
    return codecs <= BROWSER_CODECS[info.suffix]


def write_preview(
    source: MediaSource,
    path: Path,
    start: float = 0,
    end: float = math.inf,
    progress: Progress = ignore_progress,
) -> None:
    """Write seconds [`start`, `end`) of `source` as H.264, always with an AAC stream."""
    with (
        write_atomically(path) as file,
        av.open(f"file:{file}", "w", "mp4", None, MP4_OPTIONS) as mp4,
    ):
        video, audio = _VideoEncoder(mp4, source), _AudioEncoder(mp4, source, start, end)
        with closing(audio):
            position = None
            for frame in read_frames_between(source, start, end):
                position = min(frame.end, end)
                video.write_frame(frame, max(frame.time, start), position)
                audio.write_until(position)
                progress("Converting", position, source.media.duration)
            if position is None:
                raise InputError(f"ends before {start:g} s", path=source.path, code="out_of_range")
            audio.flush(position)


class _VideoEncoder:
    def __init__(self, mp4: OutputContainer, source: MediaSource) -> None:
        # With `zerolatency`, `encode` returns each frame's packet immediately.
        options = {"preset": "superfast", "tune": "zerolatency", "crf": "24", "g": "30"}
        self._mp4 = mp4
        self._stream = mp4.add_stream("libx264", options=options, time_base=TIME_BASE)
        size, context = (source.media.width, source.media.height), self._stream.codec_context
        scale = min(MAX_SIDE_PIXELS / max(size), 1)
        context.width, context.height = (2 * math.ceil(side * scale / 2) for side in size)
        set_bt709(context)
        self._reformatter = av.video.reformatter.VideoReformatter()

    def write_frame(self, frame: Frame, start: float, end: float) -> None:
        start_pts, end_pts = (round(seconds * TIME_BASE.denominator) for seconds in (start, end))
        if end_pts <= start_pts:
            return
        context = self._stream.codec_context
        rgb = av.VideoFrame.from_ndarray(frame.to_rgb(context.width, context.height))
        yuv = self._reformatter.reformat(
            rgb, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        yuv.pts, yuv.time_base = start_pts, TIME_BASE
        for packet in self._stream.encode(yuv):
            packet.duration = end_pts - start_pts
            self._mp4.mux(packet)


class _AudioEncoder:
    """Aligns packets to one grid for the whole source, so that adjacent previews join exactly."""

    def __init__(self, mp4: OutputContainer, source: MediaSource, start: float, end: float) -> None:
        self._mp4, self._stream = mp4, mp4.add_stream("aac", SAMPLE_RATE, layout="stereo")
        self._first_index = _to_block_index(start)
        self._next_index = self._first_index - PADDING_BLOCKS
        self._blocks = _read_blocks(source, self._next_index * BLOCK_SIZE, end)

    def write_until(self, seconds: float) -> None:
        self._encode_blocks(_to_block_index(seconds), math.inf)

    def flush(self, end_seconds: float) -> None:
        end_index = max(_to_block_index(end_seconds), self._first_index + 1)
        self._encode_blocks(end_index + PADDING_BLOCKS + 1, end_index)

    def close(self) -> None:
        self._blocks.close()

    def _encode_blocks(self, encode_end_index: int, mux_end_index: float) -> None:
        while self._next_index < encode_end_index:
            frame = av.AudioFrame.from_ndarray(next(self._blocks), "fltp", "stereo")
            frame.sample_rate, frame.pts = SAMPLE_RATE, self._next_index * BLOCK_SIZE
            self._next_index += 1
            for packet in self._stream.encode(frame):
                if self._first_index <= (packet.pts or 0) // BLOCK_SIZE < mux_end_index:
                    self._mp4.mux(packet)


def _to_block_index(seconds: float) -> int:
    return math.ceil(seconds * SAMPLE_RATE / BLOCK_SIZE)


def _read_blocks(source: MediaSource, position: int, end: float) -> Generator[AudioSamples]:
    """Yield blocks from sample `position`, with silence in gaps and indefinitely after the end."""
    silence = np.zeros((2, BLOCK_SIZE), np.float32)
    buffer = empty = silence[:, :0]
    for sample_index, samples in _decode_audio(source, position / SAMPLE_RATE, end):
        gap = sample_index - position - buffer.shape[1]
        if buffer.size and abs(gap) < BLOCK_SIZE / 4:  # containers round their timestamps
            gap = 0
        while gap > BLOCK_SIZE:  # avoids allocating a long gap at once
            yield np.hstack([buffer, silence])[:, :BLOCK_SIZE].copy()
            position, gap, buffer = position + BLOCK_SIZE, gap - BLOCK_SIZE + buffer.shape[1], empty
        buffer = np.hstack([buffer, silence[:, : max(gap, 0)], samples[:, max(-gap, 0) :]])
        while buffer.shape[1] >= BLOCK_SIZE:
            yield buffer[:, :BLOCK_SIZE].copy()
            position, buffer = position + BLOCK_SIZE, buffer[:, BLOCK_SIZE:]
    yield np.hstack([buffer, silence])[:, :BLOCK_SIZE].copy()
    yield from repeat(silence)


def _decode_audio(
    source: MediaSource, start: float, end: float
) -> Iterator[tuple[int, AudioSamples]]:
    """Yield the first audio stream as stereo chunks, each with the index of its first sample."""
    if not isinstance(source, VideoSource):
        return
    with Demuxer(source.path, source.limits) as demuxer:
        stream = next(iter(demuxer.tracks.audio), None)
        if stream is None or stream.codec_context is None:
            return
        track_index = demuxer.tracks.get_index(stream)
        seek_before(demuxer, source.track, start)
        format, resampler, offset = None, av.AudioResampler(), source.encoding.start
        for packet in demuxer.read_packets():
            if packet.pts is None:
                continue
            time = float(packet.pts * packet.time_base) - offset
            if time > end + MAX_INTERLEAVE_SECONDS:
                return
            if demuxer.tracks.get_index(packet.stream) != track_index or time < start - 1:
                continue
            with suppress(av.FFmpegError):  # a corrupt packet becomes a gap
                for frame in cast("list[av.AudioFrame]", packet.decode()):
                    # A broadcast can switch between stereo and surround.
                    if format != (format := (frame.format.name, frame.layout.name, frame.rate)):
                        resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
                    for chunk in resampler.resample(frame):
                        seconds = time if chunk.time is None else chunk.time - offset
                        yield round(seconds * SAMPLE_RATE), chunk.to_ndarray().astype(np.float32)
