"""Turns a channel's detections and state changes into events."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from vidmod.live.inference import DetectionSnapshot
from vidmod.report import ScoredRange, Segment

type Event = dict[str, object]
type _SegmentKey = tuple[str, str]  # a category and an action


class EventEmitter:
    """Emits `start` and `end` for each segment, and `doubt` for each borderline segment."""

    def __init__(self, camera_name: str, on_event: Callable[[Event], None]) -> None:
        self.segments: list[Segment] = []  # that have ended, without their regions
        self.borderline_segments: list[ScoredRange] = []
        self._camera_name, self._on_event = camera_name, on_event
        self._origin = time.time()  # the wall-clock time of stream time 0
        self._open_segments: dict[_SegmentKey, tuple[Segment, float]] = {}  # with their origins
        self._emitted_until: dict[_SegmentKey, float] = {}

    def sync_clock(self, stream_time: float) -> None:
        """Record that the frame at `stream_time` has just arrived."""
        self._origin = time.time() - stream_time

    def emit_event(self, name: str, **fields: object) -> None:
        """Emit the event `name` with `fields`, the current time and the camera's name."""
        now = _format_time(time.time())
        self._on_event({"event": name, "time": now, "camera": self._camera_name, **fields})

    def emit_timed_event(self, name: str, stream_time: float) -> None:
        """Emit the event `name`, which applies from `stream_time` on."""
        started = _format_time(self._origin + stream_time)
        self.emit_event(name, start=round(stream_time, 3), started=started)

    def process_snapshot(self, snapshot: DetectionSnapshot) -> None:
        """Emit the events for what is new in `snapshot`."""
        for segment in sorted(snapshot.segments, key=lambda segment: segment.start):
            key: _SegmentKey = segment.category, segment.action
            if segment.end > (emitted_until := self._emitted_until.get(key, 0)):
                start = max(segment.start, emitted_until)
                self._extend_segment(key, segment.replace(start=start, regions=[]))
                if segment.end <= snapshot.finalized_until:
                    self._close_segment(key)
        # A segment can vanish from the snapshot, as when a borderline one becomes a detection.
        for key, (segment, _) in list(self._open_segments.items()):
            if segment.end <= snapshot.finalized_until:
                self._close_segment(key)
        for borderline in snapshot.borderline_segments:
            key = borderline.category, "doubt"
            if self._emitted_until.get(key, 0) < borderline.end <= snapshot.finalized_until:
                self._emitted_until[key] = borderline.end
                self.borderline_segments.append(borderline)
                self._emit_segment_event("doubt", borderline, self._origin)

    def close_segments(self) -> None:
        """Emit `end` for every open segment."""
        for key in list(self._open_segments):
            self._close_segment(key)

    def _extend_segment(self, key: _SegmentKey, segment: Segment) -> None:
        if key in self._open_segments:
            previous, origin = self._open_segments[key]
            score = max(previous.score, segment.score)
            segment = segment.replace(start=previous.start, score=score)
        else:
            origin = self._origin
            self._emit_segment_event("start", segment, origin)
        self._open_segments[key] = segment, origin

    def _close_segment(self, key: _SegmentKey) -> None:
        segment, origin = self._open_segments.pop(key)
        self._emitted_until[key] = segment.end
        self.segments.append(segment)
        self._emit_segment_event("end", segment, origin)

    def _emit_segment_event(self, name: str, segment: ScoredRange, origin: float) -> None:
        start, end = segment.start, segment.end
        fields = segment.model_dump(include={"category", "action", "score"})
        fields |= {"start": round(start, 3), "started": _format_time(origin + start)}
        if name != "start":
            fields |= {"end": round(end, 3), "ended": _format_time(origin + end)}
        self.emit_event(name, **fields)


def _format_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")
