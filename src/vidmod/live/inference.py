"""Runs scan sessions on a stream, and publishes which time ranges they have analyzed."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Condition

from vidmod.errors import VidmodError
from vidmod.live.deadline_clock import DeadlineClock
from vidmod.media import Frame
from vidmod.pipeline.scan_session import ScanSession
from vidmod.report import ScoredRange, Segment
from vidmod.report.document import MIN_VISIBLE_SECONDS

MAX_BATCH_SECONDS = 1.0
FLUSH_MARGIN_SECONDS = 0.4  # before a frame's deadline, at which a paused input is flushed
# A session that starts in mid-stream needs two snippets before its scores are reliable, and
# knows nothing of a fight whose post-roll would have covered its first frames.
MIN_CONTEXT_SECONDS = 2.5


@dataclass(frozen=True)
class DetectionSnapshot:
    """The results for the most recent part of a stream."""

    finalized_until: float = 0
    analyzed_ranges: tuple[tuple[float, float], ...] = ()
    segments: tuple[Segment, ...] = ()
    borderline_segments: tuple[ScoredRange, ...] = ()
    max_scores: dict[str, float] = field(default_factory=dict)

    def is_analyzed(self, frame_time: float) -> bool:
        return any(start <= frame_time < end for start, end in self.analyzed_ranges)

    def add_session(self, session: ScanSession, analyzed: tuple[float, float]) -> DetectionSnapshot:
        """Return a copy with the results of `session`, which are valid in the range `analyzed`."""
        scores = session.get_max_scores().items()
        return DetectionSnapshot(
            max(self.finalized_until, session.finalized_until),
            (*self.analyzed_ranges, analyzed),
            (*self.segments, *session.get_segments()),
            (*self.borderline_segments, *session.get_borderline_segments()),
            self.max_scores | {c: max(score, self.max_scores.get(c, 0)) for c, score in scores},
        )

    def trim(self, before_time: float) -> DetectionSnapshot:
        """Return a copy without the ranges and segments that end by `before_time`."""
        return DetectionSnapshot(
            self.finalized_until,
            tuple((start, end) for start, end in self.analyzed_ranges if end > before_time),
            tuple(segment for segment in self.segments if segment.end > before_time),
            tuple(segment for segment in self.borderline_segments if segment.end > before_time),
            self.max_scores,
        )


class InferenceWorker:
    """Analyzes frames on a thread of its own, which may be slow or hang.

    A session ends when the input pauses, when frames expire in the queue, and when a model fails.
    After a pause, the next session receives the last frames again as context. Otherwise it has
    none, and its first `MIN_CONTEXT_SECONDS` do not count as analyzed.
    """

    def __init__(
        self,
        clock: DeadlineClock,
        create_session: Callable[[float], ScanSession],
        get_output_time: Callable[[], float],
        on_snapshot: Callable[[DetectionSnapshot], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._create_session, self._get_output_time = create_session, get_output_time
        self._on_snapshot, self._on_failure = on_snapshot, on_failure
        self._clock, self._condition = clock, Condition()
        self._queue: deque[tuple[Frame, float]] = deque()  # with their deadlines
        self._has_dropped_frames = self._is_closed = False
        self._unfinalized: deque[tuple[float, float]] = deque()  # frame times, with deadlines
        self._context_frames: deque[Frame] = deque()
        self._session: ScanSession | None = None
        self._base_snapshot = DetectionSnapshot()  # without the current session
        self._snapshot = DetectionSnapshot()

    def put_frame(self, frame: Frame, deadline: float) -> None:
        """Queue `frame`, which expires when the clock reaches `deadline`."""
        with self._condition:
            self._queue.append((frame, deadline))
            while self._queue and self._queue[0][1] < self._clock.get_time():
                self._queue.popleft()
                self._has_dropped_frames = True
            self._condition.notify()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def run(self) -> None:
        """Analyze frames until the worker is closed and its queue is empty."""
        while not self._is_closed or self._queue or self._session:
            batch, follows_gap, is_paused = self._wait_for_batch()
            try:
                with self._clock.track_activity("analyze"):
                    if follows_gap:
                        self._context_frames.clear()
                        self._end_session(is_interrupted=True)
                    if batch:
                        self._analyze_batch(batch)
                    if is_paused:
                        self._end_session(is_interrupted=False)
            except Exception as error:  # the stream continues, covered, whatever the error
                self._context_frames.clear()
                self._discard_session()
                self._on_failure(
                    error.format_with_flags() if isinstance(error, VidmodError) else repr(error)
                )

    def _wait_for_batch(self) -> tuple[list[tuple[Frame, float]], bool, bool]:
        """Return frames, whether any were dropped before them, and whether none follow in time."""
        with self._condition:
            self._condition.wait_for(lambda: self._unfinalized or self._queue or self._is_closed)
            if pending := self._unfinalized or self._queue:
                # The minimum keeps a late worker from mistaking a frame interval for a pause.
                timeout = pending[0][1] - FLUSH_MARGIN_SECONDS - self._clock.get_time()
                timeout = max(timeout, FLUSH_MARGIN_SECONDS / 2)
                self._condition.wait_for(lambda: len(self._queue) > 1 or self._is_closed, timeout)
            # After a drop, the oldest frames are about to expire and would interrupt a session.
            while self._has_dropped_frames and len(self._queue) > 2:
                self._queue.popleft()
            # The newest frame stays queued until the next one gives its end time.
            is_paused = len(self._queue) <= 1
            batch = [self._queue.popleft()] if self._queue else []
            while len(self._queue) > 1 and batch[-1][0].end - batch[0][0].time < MAX_BATCH_SECONDS:
                batch.append(self._queue.popleft())
            follows_gap, self._has_dropped_frames = self._has_dropped_frames, False
            return batch, follows_gap, is_paused

    def _analyze_batch(self, batch: list[tuple[Frame, float]]) -> None:
        frames, context = [frame for frame, _ in batch], self._context_frames
        self._unfinalized += ((frame.time, deadline) for frame, deadline in batch)
        context += frames
        if not self._session:
            self._session, frames = self._create_session(context[0].time), list(context)
        while len(context) > 1 and context[1].time <= context[-1].time - MIN_CONTEXT_SECONDS:
            context.popleft()
        session, previous_time = self._session, self._session.finalized_until
        session.push(frames)
        if session.finalized_until > previous_time:
            # A segment applies through its padding, and through a short gap before the next one.
            retained_seconds = session.max_post_padding_seconds + MIN_VISIBLE_SECONDS
            trim_time = self._get_output_time() - retained_seconds
            session.trim(trim_time)
            self._base_snapshot = self._base_snapshot.trim(trim_time)
            self._publish_snapshot(session, session.finalized_until)
        while self._unfinalized and self._unfinalized[0][0] < session.finalized_until:
            self._unfinalized.popleft()

    def _end_session(self, *, is_interrupted: bool) -> None:
        """Flush the session. If it `is_interrupted`, its last frames lack later context."""
        if session := self._session:
            analyzed_until = session.finalized_until
            if not is_interrupted:  # not the last frame's end, which is only an estimate
                analyzed_until = math.nextafter(self._context_frames[-1].time, math.inf)
            session.flush()
            self._publish_snapshot(session, analyzed_until)
            self._discard_session()

    def _discard_session(self) -> None:
        self._session, self._base_snapshot = None, self._snapshot
        self._unfinalized.clear()

    def _publish_snapshot(self, session: ScanSession, analyzed_until: float) -> None:
        analyzed_from = session.start_time
        if session.start_time and session.get_max_scores():  # in mid-stream, and with a model
            analyzed_from += MIN_CONTEXT_SECONDS
        self._snapshot = self._base_snapshot.add_session(session, (analyzed_from, analyzed_until))
        self._on_snapshot(self._snapshot)
