"""Decodes audio tracks to contiguous samples on the video's timeline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

import av
import numpy as np

from vidmod.media.editing import AudioSamples
from vidmod.media.packets import Packet
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.layout import is_described
from vidmod.media.read.source import check_duration
from vidmod.media.read.video import VideoSource
from vidmod.utils.arrays import Floats

WORKING_FORMAT = "dbl"  # interleaved float64, which represents any other sample format exactly
MAX_PARTIAL_PACKETS = 2  # a recording can start and end in the middle of a packet
# Audio whose timestamps overlap earlier audio is trimmed. More than this could hold a word.
MAX_TRIMMED_SECONDS, MAX_CLOCK_DRIFT = 0.2, 0.001
MAX_JITTER_SECONDS = 0.04  # a smaller timestamp error is not treated as a gap or an overlap


class AudioBlock(NamedTuple):
    offset: int  # in samples, from the first video frame
    samples: AudioSamples


class AudioDecoder:
    """Converts the packets of `source` to `layout` and `rate`. Gaps become silence.

    Scanning and rendering both use it, so that they give each sample the same time.
    `start_seconds` is the timestamp of the first video frame.
    """

    def __init__(
        self, demuxer: Demuxer, source: av.AudioStream, layout: str, rate: int, start_seconds: float
    ) -> None:
        self.error_count = 0  # of packets that could not be decoded
        self.trimmed_seconds = 0.0  # of audio whose timestamps overlap earlier audio
        self._demuxer, self._source, self._start_seconds = demuxer, source, start_seconds
        self._layout, self._rate = av.AudioLayout(layout), rate
        self._resampler, self._input_format = av.AudioResampler(), ("", "", 0)
        self._offset: int | None = None  # of the next block

    def push(self, packet: Packet | None) -> Iterator[AudioBlock]:
        if packet is not None and packet.stream is not self._source:  # the codec parameters change
            yield from self.push(None)
            self._source = cast(av.AudioStream, packet.stream)
        try:
            frames = self._source.codec_context.decode(packet)
        except av.FFmpegError:  # a broadcast recording can start in the middle of a packet
            self.error_count += 1
            return
        for frame in frames:
            if (format := (frame.format.name, frame.layout.name, frame.rate)) != self._input_format:
                yield from self._resample_frame(None)
                self._resampler = av.AudioResampler(WORKING_FORMAT, self._layout, self._rate)
                self._input_format = format
            yield from self._resample_frame(frame)

    def flush(self) -> Iterator[AudioBlock]:
        yield from self.push(None)
        yield from self._resample_frame(None)

    def _resample_frame(self, frame: av.AudioFrame | None) -> Iterator[AudioBlock]:
        for block in self._resampler.resample(frame):
            if block is not None:  # a pass-through resampler returns the None that flushes it
                samples = np.asarray(block.to_ndarray(), float)
                samples = samples.reshape(-1, self._layout.nb_channels).T
                yield from self._align_samples(samples, block.time)

    def _align_samples(self, samples: AudioSamples, time: float | None) -> Iterator[AudioBlock]:
        """Yield `samples` at `time`, after trimming an overlap or filling a gap."""
        rate, offset = self._rate, self._offset or 0
        if time is not None:
            offset = round((time - self._start_seconds) * rate)
        check_duration(self._demuxer.path, abs(offset) / rate, self._demuxer.limits)
        if self._offset is None:
            self._offset = offset
        gap = offset - self._offset
        if gap < -MAX_JITTER_SECONDS * rate:
            self.trimmed_seconds += min(-gap, samples.shape[1]) / rate
            samples = samples[:, -gap:]
        elif gap > MAX_JITTER_SECONDS * rate:
            for remaining in range(gap, 0, -rate):
                yield self._append_samples(np.zeros((len(samples), min(remaining, rate))))
        yield self._append_samples(samples)

    def _append_samples(self, samples: AudioSamples) -> AudioBlock:
        block = AudioBlock(self._offset or 0, samples)
        self._offset = block.offset + samples.shape[1]
        return block


class AudioChunk(NamedTuple):
    start: float  # in seconds from the first video frame
    samples: Floats  # shape (channels, samples)


class AudioReader:
    """Reads every audio track of `source` at `rate`, in chunks that share `overlap_seconds`."""

    def __init__(
        self, source: VideoSource, rate: int, chunk_seconds: float, overlap_seconds: float
    ) -> None:
        self.is_complete = True  # false once a track has audio that cannot be read
        self._source, self._rate = source, rate
        self._chunk_size = round(chunk_seconds * rate)
        self._overlap_size = round(overlap_seconds * rate)

    def __iter__(self) -> Iterator[AudioChunk]:
        buffers: dict[int, list[AudioBlock]] = defaultdict(list)
        for track_index, (offset, samples) in self._decode_tracks():
            blocks = buffers[track_index]
            blocks.append(AudioBlock(offset, samples.astype(np.float32)))
            if (end := offset + samples.shape[1]) - blocks[0].offset >= self._chunk_size:
                yield (chunk := self._join_blocks(blocks))
                overlap = chunk.samples[:, -self._overlap_size :].copy()
                buffers[track_index] = [AudioBlock(end - self._overlap_size, overlap)]
        yield from map(self._join_blocks, buffers.values())

    def _join_blocks(self, blocks: list[AudioBlock]) -> AudioChunk:
        samples = np.concatenate([block.samples for block in blocks], axis=1)
        return AudioChunk(
            blocks[0].offset / self._rate, np.nan_to_num(samples, posinf=1, neginf=-1)
        )

    def _decode_tracks(self) -> Iterator[tuple[int, AudioBlock]]:
        source, decoders = self._source, dict[int, AudioDecoder]()
        with Demuxer(source.path, source.limits) as demuxer:
            for packet in demuxer.read_packets():
                if not isinstance(stream := packet.stream, av.AudioStream):
                    continue
                if not is_described(stream):
                    self.is_complete = False
                    continue
                if (index := demuxer.tracks.get_index(stream)) not in decoders:
                    layout, start = stream.codec_context.layout.name, source.encoding.start
                    decoders[index] = AudioDecoder(demuxer, stream, layout, self._rate, start)
                yield from ((index, block) for block in decoders[index].push(packet))
            max_trimmed_seconds = MAX_TRIMMED_SECONDS + MAX_CLOCK_DRIFT * source.media.duration
            for index, decoder in decoders.items():
                yield from ((index, block) for block in decoder.flush())
                self.is_complete &= decoder.error_count <= MAX_PARTIAL_PACKETS
                self.is_complete &= decoder.trimmed_seconds <= max_trimmed_seconds
