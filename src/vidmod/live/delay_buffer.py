"""Delays frames, and releases each by its deadline whether or not it has been analyzed."""

import math
import time
from collections import deque
from dataclasses import dataclass
from threading import Condition

from vidmod.live.deadline_clock import DeadlineClock
from vidmod.live.inference import DetectionSnapshot
from vidmod.media.stream import StreamFrame

HEADROOM_SECONDS = 1.0  # buffered in addition to the delay, before the input blocks
MIN_WAIT_SECONDS = 0.005  # so that a clock that pauses just before a deadline causes no busy loop


@dataclass(frozen=True)
class BufferedFrame:
    time: float
    end: float
    deadline: float  # by the `DeadlineClock`
    frame: StreamFrame | None  # None if the channel has no output


class DelayBuffer:
    """Releases a frame at its deadline, or earlier if the input is faster than real time.

    An analyzed frame is released as soon as `delay_seconds` of the stream have followed it, or,
    unless the output `is_paced`, when the input ends.
    """

    def __init__(self, delay_seconds: float, clock: DeadlineClock, *, is_paced: bool) -> None:
        self.snapshot = DetectionSnapshot()
        self.input_time = self.output_time = 0.0  # of the last frame added, and the last released
        self._delay_seconds, self._clock, self._is_paced = delay_seconds, clock, is_paced
        self._frames: deque[BufferedFrame] = deque()
        self._condition = Condition()
        self._is_closed = False

    @property
    def is_drained(self) -> bool:
        return self._is_closed and not self._frames

    @property
    def next_frame_time(self) -> float | None:
        with self._condition:
            return self._frames[0].time if self._frames else None

    def wait_for_capacity(self) -> None:
        """Block until another frame fits, or the buffer is closed."""
        capacity_seconds = self._delay_seconds + HEADROOM_SECONDS
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_closed or self._get_buffered_seconds() < capacity_seconds
            )

    def put_frame(self, frame: BufferedFrame) -> None:
        with self._condition:
            self._frames.append(frame)
            self.input_time = frame.time
            self._condition.notify_all()

    def set_snapshot(self, snapshot: DetectionSnapshot) -> None:
        with self._condition:
            self.snapshot = snapshot
            self._condition.notify_all()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def take_frame(self, timeout_seconds: float) -> tuple[BufferedFrame, DetectionSnapshot] | None:
        """Return the next frame with the current snapshot, or None after `timeout_seconds`."""
        expiry = time.monotonic() + timeout_seconds
        with self._condition:
            while not self._can_release_frame():
                if self.is_drained or time.monotonic() >= expiry:
                    return None
                deadline = self._frames[0].deadline if self._frames else math.inf
                wait_seconds = min(expiry - time.monotonic(), deadline - self._clock.get_time())
                self._condition.wait(max(wait_seconds, MIN_WAIT_SECONDS))
            self.output_time = self._frames[0].time
            self._condition.notify_all()
            return self._frames.popleft(), self.snapshot

    def _get_buffered_seconds(self) -> float:
        return self.input_time - self._frames[0].time if self._frames else 0

    def _can_release_frame(self) -> bool:
        if not self._frames:
            return False
        frame = self._frames[0]
        is_delayed = self._get_buffered_seconds() >= self._delay_seconds
        is_ready = is_delayed or (self._is_closed and not self._is_paced)
        return frame.deadline <= self._clock.get_time() or (
            is_ready and self.snapshot.is_analyzed(frame.time)
        )
