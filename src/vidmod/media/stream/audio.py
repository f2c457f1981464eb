"""Resamples and buffers a stream's audio, as stereo samples on the stream's timeline."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock

import av
import numpy as np
from numpy.typing import NDArray

AUDIO_SAMPLE_RATE = 48_000
MAX_JITTER_SAMPLES = AUDIO_SAMPLE_RATE // 64  # a smaller timestamp error is ignored


@dataclass(frozen=True)
class AudioBlock:
    time: float
    samples: NDArray[np.float32]  # shape (2, sample_count)


class StereoResampler:
    """Converts audio frames whose format, layout or sample rate may change in mid-stream."""

    def __init__(self) -> None:
        self._input_format: object = None

    def resample_frame(self, frame: av.AudioFrame, time: float) -> Iterator[AudioBlock]:
        """Yield the samples of `frame`, if any are ready, as a block that starts at `time`."""
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        if input_format != self._input_format:
            self._input_format = input_format
            self._resampler = av.AudioResampler("fltp", "stereo", AUDIO_SAMPLE_RATE)
        frame.pts = None
        if arrays := [output.to_ndarray() for output in self._resampler.resample(frame)]:
            yield AudioBlock(time, np.concatenate(arrays, axis=1, dtype=np.float32))


class AudioBuffer:
    """Keeps the last `capacity_seconds` of audio. Missing samples read as silence."""

    def __init__(self, capacity_seconds: float) -> None:
        self._capacity = round(capacity_seconds * AUDIO_SAMPLE_RATE)
        self._blocks: deque[tuple[int, NDArray[np.float32]]] = deque()
        self._end_index = 0
        self._lock = Lock()

    def add_block(self, block: AudioBlock) -> None:
        """Append `block`, and evict the blocks that exceed the capacity."""
        index = round(block.time * AUDIO_SAMPLE_RATE)
        with self._lock:
            if abs(index - self._end_index) <= MAX_JITTER_SAMPLES:
                index = self._end_index
            self._end_index = index + block.samples.shape[1]
            self._blocks.append((index, block.samples))
            while abs(self._blocks[0][0] - index) > self._capacity:
                self._blocks.popleft()

    def read_samples(self, start_index: int, end_index: int) -> NDArray[np.float32]:
        """Return the samples in [`start_index`, `end_index`), and evict all earlier ones."""
        samples = np.zeros((2, end_index - start_index), np.float32)
        with self._lock:
            while self._blocks and self._blocks[0][0] + self._blocks[0][1].shape[1] <= start_index:
                self._blocks.popleft()
            for index, block in self._blocks:
                if index >= end_index:
                    break
                overlap = block[:, max(start_index - index, 0) : end_index - index]
                offset = max(index - start_index, 0)
                samples[:, offset : offset + overlap.shape[1]] = overlap
        return samples
