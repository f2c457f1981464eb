"""The clock against which frames expire."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Literal

MAX_PAUSE_SECONDS = 60  # after which one model or encoder call counts as hung

type Activity = Literal["read", "analyze", "write"]


class DeadlineClock:
    """A monotonic clock that, if it `can_pause`, stops while processing holds up the input.

    It always runs during a read. So a pipe that a camera feeds keeps its deadlines, and a pipe
    that has data ready is read as fast as it is analyzed.
    """

    def __init__(self, *, can_pause: bool) -> None:
        self._max_pause_seconds = MAX_PAUSE_SECONDS if can_pause else 0
        self._start_times: dict[Activity, float] = {}  # of the activities in progress
        self._time = self._update_time = time.monotonic()
        self._lock = Lock()

    def get_time(self) -> float:
        with self._lock:
            return self._advance_time()

    @contextmanager
    def track_activity(self, activity: Activity) -> Iterator[None]:
        with self._lock:
            self._advance_time()
            self._start_times[activity] = self._update_time
        try:
            yield
        finally:
            with self._lock:
                self._advance_time()
                del self._start_times[activity]

    def _advance_time(self) -> float:
        now, resume_time = time.monotonic(), self._update_time
        if self._start_times and "read" not in self._start_times:
            pause_end = max(self._start_times.values()) + self._max_pause_seconds
            resume_time = max(resume_time, pause_end)
        self._time, self._update_time = self._time + max(now - resume_time, 0), now
        return self._time
