"""Redacts and writes released frames with their audio, and repeats the last during a pause."""

import time
from collections.abc import Sequence
from itertools import pairwise

from vidmod.media.stream import AUDIO_SAMPLE_RATE, AudioBuffer, Publisher, StreamFrame
from vidmod.options.models import StyleOptions
from vidmod.redact import Redactor
from vidmod.redact.audio import MutedRange, mute_ranges
from vidmod.report import Segment

MIN_PAUSE_SECONDS = 0.5  # without a frame, after which the last one is repeated
COVER_SEGMENT = Segment(category="unjudged", start=0, end=1e12, action="cover", style="fill")


class Playout:
    def __init__(
        self, publisher: Publisher, audio: AudioBuffer, style: StyleOptions, first: StreamFrame
    ) -> None:
        self._publisher, self._audio, self._style = publisher, audio, style
        self._cover_redactor, self._redactor = Redactor([COVER_SEGMENT], style), Redactor((), style)
        self._segments: Sequence[Segment] = ()
        self._cover_muted_ranges: list[MutedRange] = []
        self._is_covered = False
        self._frame, self._frame_interval = first, float(1 / first.frame_rate)
        self._time = first.time  # the stream time of the last frame or repeat written
        self._offset_seconds = 0.0  # by which repeats have moved the output past the stream time
        self._next_repeat_time = 0.0  # monotonic time

    @property
    def seconds_until_repeat(self) -> float:
        return max(self._next_repeat_time - time.monotonic(), self._frame_interval)

    def write_frame(self, frame: StreamFrame, segments: Sequence[Segment] | None) -> None:
        """Write `frame` with `segments` redacted, or covered and muted if `segments` is None."""
        if segments is not None and segments is not self._segments:
            self._segments, self._redactor = segments, Redactor(segments, self._style)
        if frame is not self._frame and frame.time <= self._time:
            self._offset_seconds += self._time + self._frame_interval - frame.time
            self._time = frame.time - self._frame_interval
        self._is_covered |= segments is None
        self._write_audio_until(frame.time)
        self._is_covered = segments is None
        self._frame, self._frame_interval = frame, float(1 / frame.frame_rate)
        self._publish_frame(frame.end)
        self._next_repeat_time = time.monotonic() + self._frame_interval + MIN_PAUSE_SECONDS

    def repeat_frame(self, next_frame_time: float | None) -> None:
        """Repeat the last frame in real time until `next_frame_time`, as a keepalive."""
        interval = self._frame_interval
        while self._next_repeat_time <= time.monotonic():
            if next_frame_time is not None and next_frame_time < self._time + 2 * interval:
                return
            self._write_audio_until(self._time + interval)
            self._publish_frame(max(self._frame.end, self._time + interval))
            self._next_repeat_time += interval

    def close(self) -> None:
        try:
            self._write_audio_until(self._time + self._frame_interval)
        finally:
            self._publisher.close()

    def _publish_frame(self, end_time: float) -> None:
        redactor = self._cover_redactor if self._is_covered else self._redactor
        output_time = self._time + self._offset_seconds
        self._publisher.write_frame(self._frame, redactor, end_time, output_time)

    def _write_audio_until(self, end_time: float) -> None:
        start_time, self._time, rate = self._time, end_time, AUDIO_SAMPLE_RATE
        if self._is_covered:  # kept afterwards, so that the audio fades in
            self._cover_muted_ranges = [MutedRange(start_time, end_time)]
        muted_ranges = self._redactor.muted_ranges + self._cover_muted_ranges
        end_index = round(end_time * rate)
        # Blocks of one second bound the memory that a long-held frame needs.
        for start, end in pairwise([*range(round(start_time * rate), end_index, rate), end_index]):
            samples = self._audio.read_samples(start, end)
            self._publisher.write_audio(mute_ranges(samples, rate, start / rate, muted_ranges))
