"""Reads the packets of one local video file on one timeline, and checks them for corruption."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self, cast

import av
import av.logging
from av.container import InputContainer
from av.rational import AVRational
from av.stream import Discard

from vidmod.errors import InputError
from vidmod.media.codec_logs import ffmpeg_log
from vidmod.media.packets import Packet, to_fraction
from vidmod.media.read.container import DEMUXERS, SALVAGE_HINT, get_format_name, open_container
from vidmod.media.read.integrity import find_demuxer_error, find_truncation, is_last_frame_truncated
from vidmod.media.read.layout import RecordingLayout, is_described, survey_file
from vidmod.media.read.source import (
    MediaSource,
    check_duration,
    check_pixels,
    make_corruption_error,
)
from vidmod.media.read.timeline import TimestampJoiner
from vidmod.media.read.tracks import TrackMap
from vidmod.options.models import Limits
from vidmod.utils.files import make_printable
from vidmod.utils.progress import iter_cancelable

BROADCAST_FORMATS = ("mpegts", "mpeg")
UNSIZED_FORMATS = (*BROADCAST_FORMATS, "dhav", "hevc", "mjpeg")  # their packets declare no size
MAX_JUMP_SECONDS = 600  # a larger forward jump in BROADCAST_FORMATS starts a new recording
MAX_RETRIES = 1000  # consecutive demuxer errors


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError("there is not enough memory to read it", path=path) from None
    except av.FFmpegError as error:
        raise make_corruption_error(path, str(error.strerror).lower(), SALVAGE_HINT) from None


@dataclass(eq=False)
class OpenRecording:
    layout: RecordingLayout
    container: InputContainer
    video: av.VideoStream | None
    truncation: str | None
    data_end: int = 0  # the position after the packets read so far


class Demuxer:
    """One sequential pass over a file, through all the recordings that are joined in it.

    A packet's `stream` has the codec parameters that decode it, and `tracks` maps that stream to
    the track that it continues. `container` and `video` belong to the first recording with video.
    """

    def __init__(self, path: Path, limits: Limits, *, probe: bool = True) -> None:
        """Open `path`. With `probe`, decode a few frames first, to describe the streams fully."""
        self.path, self.limits = path, limits
        self.began_mid_gop = False
        self.corrupt_indices: set[int] = set()  # of video packets, with `limits.salvage`
        self.video_offset = 0  # in the file, of the last video packet
        self._corrupt_index: int | None = None  # of a flagged packet that is not reported yet
        self._count = 0  # video packets yielded so far
        self._last_keyframe = self._last_packet = av.Packet()
        with ExitStack() as stack:
            stack.enter_context(ffmpeg_log)
            layout = survey_file(path, limits)
            self.is_joined = len(layout.recordings) > 1
            self.recordings = [
                self._open_recording(each, stack, probe=probe or self.is_joined)
                for each in layout.recordings
            ]
            videos = {each.video: each for each in self.recordings if each.video}
            self.video = next(filter(is_described, videos), next(iter(videos)))
            self.container = videos[self.video].container
            self._header = videos[self.video].layout.source.read_header()
            self.format = get_format_name(self.container)
            time_bases = (to_fraction(video.time_base) for video in videos)
            self.time_base = min(time_bases) or Fraction(1, av.time_base)
            containers = [each.container for each in self.recordings]
            self.tracks = TrackMap(containers, self.video, list(videos))
            check_duration(path, self.duration, limits)
            self.truncation = self.recordings[-1].truncation or layout.truncation
            self._close = stack.pop_all().close

    def _open_recording(
        self, layout: RecordingLayout, stack: ExitStack, *, probe: bool
    ) -> OpenRecording:
        source, video = layout.source, None
        container, records = stack.enter_context(
            open_container(source, self.limits, probe=probe, probe_bytes=layout.probe_bytes)
        )
        if cause := find_demuxer_error(records):
            self.report_corruption(cause, 0)
        if layout.video_index is not None:
            video = cast(av.VideoStream, container.streams[layout.video_index])
            context = video.codec_context
            # Joins the decoder's threads: PyAV crashes if one logs while the log is restored.
            stack.callback(context.flush_buffers)
            check_pixels(self.path, (context.width, context.height), self.limits)
        truncation = find_truncation(source.size, source.read_header(), container)
        if truncation and not self.limits.salvage:
            raise make_corruption_error(self.path, truncation, SALVAGE_HINT)
        return OpenRecording(layout, container, video, truncation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def report_corruption(self, cause: str, index: int | None = None) -> None:
        """Raise `InputError`; or with `limits.salvage`, record packet `index` (or the latest)."""
        if not self.limits.salvage:
            raise make_corruption_error(self.path, cause, SALVAGE_HINT) from None
        self.corrupt_indices.add(max(self._count - 1, 0) if index is None else index)

    @property
    def duration(self) -> float:
        """The duration in seconds that the headers declare, or 0."""
        seconds = sum(
            float(each.video.duration * each.video.time_base)
            if each.video and each.video.duration
            else (each.container.duration or 0) / av.time_base
            for each in self.recordings
        )
        # These formats have no header, and FFmpeg's estimate is wrong after a timestamp reset.
        is_implausible = self.format in BROADCAST_FORMATS and seconds > self.limits.max_hours * 3600
        return 0 if is_implausible else max(seconds, 0)

    @property
    def suffix(self) -> str:
        """The conventional file suffix for this content."""
        header = self._header
        if self.format == "mov" and header[4:8] == b"ftyp":
            return {b"qt ": ".mov", b"3gp": ".3gp", b"3g2": ".3g2"}.get(header[8:11], ".mp4")
        if self.format == "mpegts" and header[4:5] == header[196:197] == b"G":
            return ".m2ts"
        if self.format == "matroska" and b"webm" in header[:64]:
            return ".webm"
        return DEMUXERS[self.format]

    @property
    def timecode(self) -> str | None:
        owners = self.video, *self.container.streams, self.container
        tags = (tag for owner in owners for tag in owner.metadata.items())
        return next(
            (make_printable(value) for key, value in tags if key.lower() == "timecode"), None
        )

    @property
    def has_reliable_pts(self) -> bool:
        """Whether the container stores each packet's PTS, so that FFmpeg need not estimate it."""
        context = self.video.codec_context
        if context.codec.intra_only or (
            self.format in ("mpeg", "dhav") and not context.has_b_frames
        ):
            return True  # without reordering, PTS equals DTS
        return self.format in ("mov", "matroska", "mpegts", "flv", "nut", "ivf")

    def read_packets(self) -> Iterator[Packet]:
        """Yield the packets of all streams in file order. Video starts at a keyframe."""
        max_jump_seconds = MAX_JUMP_SECONDS if self.format in BROADCAST_FORMATS else math.inf
        joiner = TimestampJoiner(None if self.format == "mov" else max_jump_seconds)
        previous, needs_keyframe = None, True
        for recording in self.recordings:
            if not (previous and self._is_continuation(previous, recording)):
                joiner.start_recording(Fraction(recording.container.start_time or 0, av.time_base))
                needs_keyframe = True
            for packet in self._read_recording(recording):
                if self.is_video(packet):
                    if needs_keyframe and not packet.is_keyframe:
                        self.began_mid_gop = True
                        continue
                    needs_keyframe = False
                    self._record_video_packet(packet, recording)
                elif packet.is_corrupt and self.limits.salvage:
                    continue
                joiner.shift_packet(packet, self.tracks.get_index(packet.stream))
                yield packet
            if recording.truncation and recording is not self.recordings[-1]:
                self.report_corruption(recording.truncation)
            previous = recording

    def is_video(self, packet: Packet) -> bool:
        """Return True if `packet` belongs to the main video track."""
        return self.tracks.get_index(packet.stream) == self.video.index

    def check_last_frame(self) -> None:
        """Report a truncated last frame. Call once, after the last packet: this may decode."""
        payloads = bytes(self._last_keyframe), bytes(self._last_packet)
        video = cast(av.VideoStream, self._last_packet.stream or self.video)
        if self.format in UNSIZED_FORMATS and is_last_frame_truncated(video, *payloads):
            self.report_corruption("its last frame is truncated")

    def read_video_packets(self) -> Iterator[Packet]:
        self.skip_other_media()
        return filter(self.is_video, self.read_packets())

    def skip_other_media(self) -> None:
        """Stop reading audio, subtitles and data, unless they affect the video's timestamps."""
        if self.format == "mov" and not self.is_joined:
            for stream in self.container.streams:
                stream.discard = Discard.default if stream.type == "video" else Discard.all

    def _is_continuation(self, previous: OpenRecording, recording: OpenRecording) -> bool:
        """Return True if a transport stream's video runs on through a change of its tables."""
        if not (self.format == "mpegts" and previous.video and recording.video):
            return False
        before, after = map(self.tracks.get_decoding_stream, (previous.video, recording.video))
        return before is after and previous.video.id == recording.video.id

    def _read_recording(self, recording: OpenRecording) -> Iterator[Packet]:
        self._corrupt_index = None
        for packet in iter_cancelable(self._demux_packets(recording.container)):
            recording.data_end = max(recording.data_end, (packet.pos or 0) + packet.size)
            if self.format == "dhav":  # it declares a duration of 1 ms for every packet
                packet.duration = 0
            if self.is_joined:
                packet.stream = self.tracks.get_decoding_stream(packet.stream)
                if self.is_video(packet) and packet.time_base != self.time_base:
                    packet.rescale_ts(AVRational(self.time_base))
            yield packet

    def _record_video_packet(self, packet: Packet, recording: OpenRecording) -> None:
        if packet.is_keyframe:
            self._last_keyframe, self._corrupt_index = packet, None
        if packet.is_corrupt and self._corrupt_index is None:
            self._corrupt_index = self._count
        # Where transport streams were concatenated, the last packets before the new keyframe are
        # flagged as corrupt although nothing is missing.
        grace_packets = 2 if self.format == "mpegts" else 0
        if self._corrupt_index is not None and self._count - self._corrupt_index >= grace_packets:
            self.report_corruption("part of a frame is missing", self._corrupt_index)
            self._corrupt_index = None
        offset = recording.layout.source.to_file_offset(packet.pos or 0)
        self.video_offset = max(self.video_offset, offset)
        self._last_packet, self._count = packet, self._count + 1

    def _demux_packets(self, container: InputContainer) -> Iterator[Packet]:
        packets, error_count = container.demux(), 0
        with translate_read_errors(self.path):
            while error_count < MAX_RETRIES:
                try:
                    with av.logging.Capture() as records:
                        packet = next(packets, None)
                except av.FFmpegError as error:
                    self.report_corruption(str(error.strerror).lower())
                    packets, error_count = container.demux(), error_count + 1
                    continue
                if cause := find_demuxer_error(records):
                    self.report_corruption(cause)
                if packet is None:
                    return
                if packet.size:
                    error_count = 0
                    yield packet


def get_channel_counts(source: MediaSource) -> list[int]:
    """Return the channel count of each audio stream of `source`."""
    if source.media.kind != "video":
        return []
    with Demuxer(source.path, source.limits) as demuxer:
        codecs = [stream.codec_context for stream in demuxer.tracks.audio]
        return [codec.channels for codec in codecs if codec]
