"""Maps a stream's video and audio timestamps to one timeline, across discontinuities."""

from collections import deque
from dataclasses import dataclass, field

MAX_DRIFT_SECONDS = 1.0  # a timestamp further from its expected value is a discontinuity
MAX_DECODER_DELAY_FRAMES = 40  # for reordering and for threads


@dataclass
class _TrackClock:
    offset: float | None = None  # from its timestamps to the timeline
    end_time: float = 0  # of its latest frame
    arrival_time: float | None = None  # of its latest frame, by the wall clock
    # The wall-clock time of time 0, according to each recent frame.
    origins: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_DECODER_DELAY_FRAMES))

    def get_idle_seconds(self, now: float) -> float:
        return 0 if self.arrival_time is None else now - self.arrival_time

    def get_lag_seconds(self, now: float) -> float:
        """Return the recent waiting time. A decoder delays a gap until after its wait."""
        return now - min(self.origins, default=now) - self.end_time


class StreamClock:
    """Counts seconds from the first video frame. An outage takes its wall-clock duration.

    Video sets the offset, and audio adopts it where it can, which keeps the two synchronized.
    Each frame has a `timestamp` and a `duration` in seconds, and arrives at wall-clock time `now`.
    """

    def __init__(self) -> None:
        self._video, self._audio = _TrackClock(), _TrackClock()
        self._latest_video_time = -1.0
        self._max_gap_seconds = MAX_DRIFT_SECONDS

    @property
    def has_video_offset(self) -> bool:
        return self._video.offset is not None

    def reset_offsets(self, max_gap_seconds: float) -> None:
        """Start a new connection, in which gaps of up to `max_gap_seconds` are always kept."""
        self._video.offset = self._audio.offset = None
        self._max_gap_seconds = max_gap_seconds

    def map_video_time(self, timestamp: float | None, duration: float, now: float) -> float | None:
        """Return a video frame's time, or None if a later frame has arrived already."""
        time = self._advance_track(self._video, timestamp, duration, now)
        if time <= self._latest_video_time:
            return None
        self._latest_video_time = time
        return time

    def map_audio_time(self, timestamp: float | None, duration: float, now: float) -> float:
        """Return an audio frame's time."""
        track, offset = self._audio, self._video.offset
        time = None if timestamp is None or offset is None else timestamp + offset
        if track.offset is None:
            track.arrival_time = None
        if track.offset is None or self._is_continuous(track, time, duration, now):
            track.offset = offset
            if time is not None:
                track.end_time = time
        return self._advance_track(track, timestamp, duration, now)

    def _advance_track(
        self, track: _TrackClock, timestamp: float | None, duration: float, now: float
    ) -> float:
        time = None if timestamp is None or track.offset is None else timestamp + track.offset
        if time is None or not (
            0 <= time - track.end_time <= self._max_gap_seconds
            or self._is_continuous(track, time, duration, now)
        ):
            time, idle_seconds = track.end_time, track.get_idle_seconds(now)
            if idle_seconds > MAX_DRIFT_SECONDS + duration:
                time += idle_seconds
            track.offset = time - (timestamp or 0)
        track.end_time, track.arrival_time = time + duration, now
        track.origins.append(now - time)
        return time

    def _is_continuous(
        self, track: _TrackClock, time: float | None, duration: float, now: float
    ) -> bool:
        """Return True if the wall clock or the other track accounts for any gap before `time`."""
        if time is None:
            return False
        other_track_lead = max(self._video.end_time, self._audio.end_time) - track.end_time
        wait_seconds = max(track.get_idle_seconds(now), track.get_lag_seconds(now) if now else 0)
        max_gap = MAX_DRIFT_SECONDS + max(wait_seconds, other_track_lead, duration)
        return -MAX_DRIFT_SECONDS <= time - track.end_time <= max_gap
