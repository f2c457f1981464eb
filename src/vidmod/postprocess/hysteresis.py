"""Converts scores to time ranges, with a median filter and hysteresis thresholding."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from operator import itemgetter
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from vidmod.report import ScoreSeries, Vote
from vidmod.report.score_series import ScoreBuffer

PRE_ROLL_SECONDS = 1.0
MIN_GAP_SECONDS = 1.0  # closer events are merged, because the redaction would flicker
CROSS_CUT_RATIO = 0.5  # of the threshold; an event continues over a cut between two such scores

type Series = ScoreSeries | ScoreBuffer


@dataclass(frozen=True)
class EventRange:
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class HysteresisConfig:
    """How far an event extends around the samples that reach the threshold."""

    low_ratio: float = 0.5  # the low threshold, as a fraction of the threshold
    pre_roll_seconds: float = 0  # before the first sample that reaches the low threshold
    post_roll_seconds: float = 0  # after the last such sample
    max_gap_seconds: float = 0  # between two such samples of one event

    @classmethod
    def from_series(cls, series: Series) -> HysteresisConfig:
        """Choose the parameters for `series`. Events extend furthest if shot cuts bound them."""
        if not series.window:
            return cls()
        if series.cuts is None:
            return cls(0.5, PRE_ROLL_SECONDS, post_roll_seconds=0.75)
        return cls(0.15, PRE_ROLL_SECONDS, post_roll_seconds=1.25, max_gap_seconds=4)


def count_cuts(series: Series, time: float) -> int:
    """Return the number of cuts in `series` at or before `time`."""
    return bisect_right(series.cuts or [], time, key=itemgetter(1))


def get_median_score(series: Series, index: int) -> float:
    """Return the low median of the window around sample `index`, clipped to that sample's shot."""
    time, radius, cuts = series.times[index], series.window / 2, series.cuts or []
    shot = count_cuts(series, time)
    first = bisect_left(series.times, max(time - radius, cuts[shot - 1][1] if shot else 0))
    stop = bisect_right(series.times, time + radius)
    if shot < len(cuts):
        stop = min(stop, bisect_left(series.times, cuts[shot][1]))
    return median_low(series.scores[first:stop])


def apply_median_filter(series: Series, vote: Vote = "window") -> NDArray[np.float64]:
    """Return the median of each sample's window, or of all of `series` if `vote` is `clip`."""
    if vote == "clip":
        return np.full(len(series.scores), median_low(series.scores or [0]))
    return np.array([get_median_score(series, index) for index in range(len(series.times))])


class HysteresisFilter:
    """Finds the ranges whose peak score reaches `threshold`. An item of `events` never shrinks."""

    def __init__(self, threshold: float, config: HysteresisConfig, start_time: float = 0) -> None:
        self.events: list[EventRange] = []
        self._threshold, self._config = threshold, config
        self._shot_start = start_time  # the earliest possible
        self._time, self._score = start_time, 0.0  # of the previous sample
        self._start: float | None = None  # of the open event
        self._peak = 0.0
        self._last_hit = -math.inf  # the time of the last sample that reached the low threshold

    def push(self, time: float, score: float, cut: tuple[float, float] | None = None) -> None:
        """Add a filtered `score` at `time`. `cut` bounds a shot cut since the previous sample."""
        if cut:
            self.flush(cut[1])
            self._shot_start = cut[0]
            if min(score, self._score) < self._threshold * CROSS_CUT_RATIO:
                self._start = None
        config, shot_start = self._config, self._shot_start
        if score >= self._threshold * config.low_ratio:
            has_gap = self._last_hit < min(self._time, time - config.max_gap_seconds)
            if self._start is None or has_gap:
                # The frames between two samples are unscored, so an event extends to both.
                start = min(self._time, time - config.pre_roll_seconds)
                self._start = start if start >= shot_start + config.pre_roll_seconds else shot_start
                self._peak = 0
            self._peak, self._last_hit = max(self._peak, score), time
        end = self._last_hit + config.post_roll_seconds
        self._extend_event(time if self._last_hit >= self._time else min(time, end))
        self._time, self._score = time, score

    def flush(self, shot_end: float) -> None:
        """End the shot. The open event extends to `shot_end` if less than a pre-roll remains."""
        end = self._last_hit + self._config.post_roll_seconds
        is_near_end = self._last_hit == self._time or shot_end - end < self._config.pre_roll_seconds
        self._extend_event(shot_end if is_near_end else end)

    def get_earliest_start(self) -> float:
        """Return the earliest time that later scores can add to an event."""
        config = self._config
        if self._start is not None and self._time - self._last_hit <= config.max_gap_seconds:
            return self._start
        return self._time - max(2 * config.pre_roll_seconds, MIN_GAP_SECONDS)

    def _extend_event(self, end: float) -> None:
        if self._start is None or self._peak < self._threshold:
            return
        start, score = self._start, self._peak
        while self.events and self._should_merge(self.events[-1], start):
            previous = self.events.pop()
            start, end = min(start, previous.start), max(end, previous.end)
            score = max(score, previous.score)
        self.events.append(EventRange(start, end, score))

    def _should_merge(self, previous: EventRange, start: float) -> bool:
        """The minimum gap is halved at a cut, so that a shot between two events stays visible."""
        return start - previous.end < MIN_GAP_SECONDS / (2 if start == self._shot_start > 0 else 1)
