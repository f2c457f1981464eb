"""Converts one category's scores to detected and borderline segments, incrementally."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vidmod.options.categories import BLOCKLIST, get_category
from vidmod.postprocess import hysteresis
from vidmod.postprocess.heat import MAX_MAP_AGE_SECONDS, SMOOTHING_SECONDS
from vidmod.postprocess.hysteresis import EventRange, HysteresisConfig, HysteresisFilter
from vidmod.postprocess.regions import compute_regions
from vidmod.report import Mask, Rule, ScoredRange, ScoreSeries, Segment, Vote
from vidmod.report.score_series import DetectedRange, ScoreBuffer
from vidmod.utils.intervals import IntervalIndex


class Segmenter:
    """Segments a series like `template` under `rule`, whether it is pushed whole or in chunks.

    A detection is in `get_segments`, with its pre-roll and regions, within `latency_seconds`. It
    may then grow or merge, and shrinks only if a chunk raises the threshold. If `vote` is `clip`,
    nothing is detected until `flush`.
    """

    def __init__(
        self, template: ScoreSeries, rule: Rule, vote: Vote = "window", mask: Mask = "box"
    ) -> None:
        self.max_score = 0.0  # after the median filter
        self.finalized_until = 0.0  # `get_segments` includes every detection before this time
        self._buffer = ScoreBuffer.create_like(template)
        self._rule, self._mask = rule, mask
        # The rest of a longer video must not outvote a known clip, a face or a word.
        is_exact = template.category == BLOCKLIST or template.ranges is not None
        self._vote = "window" if is_exact else vote
        self._config = HysteresisConfig.from_series(self._buffer)
        self._lookahead_seconds = max(self._config.pre_roll_seconds, SMOOTHING_SECONDS)
        self._medians: list[float] = []
        self._start_time, self._duration = 0.0, math.inf  # of the buffered samples
        self._apply_threshold()

    @property
    def latency_seconds(self) -> float:
        return self._buffer.window / 2 + self._lookahead_seconds

    def get_series(self) -> ScoreSeries:
        """Return the samples that were pushed and not trimmed."""
        return self._buffer.to_series()

    def push(self, chunk: ScoreSeries) -> None:
        """Add the samples of `chunk`. Its threshold applies to the buffered samples too."""
        series, previous_threshold = self._buffer, self._buffer.threshold
        series.extend(chunk)
        self.max_score = max([self.max_score, *(item.score for item in chunk.ranges or ())])
        if series.threshold != previous_threshold and self._rule.threshold is None:
            self._apply_threshold()
        if self._vote == "window" and series.times:
            stop = len(series.times)
            if series.window:
                stop = bisect_left(series.times, series.times[-1] - series.window / 2)
            self._filter_scores(stop)
            if self._medians:
                last_time = series.times[len(self._medians) - 1]
                self.finalized_until = last_time - self._lookahead_seconds

    def flush(self, duration: float) -> None:
        """End the series at `duration` seconds, and finalize all segments."""
        if self._vote == "clip":
            self._push_medians(hysteresis.apply_median_filter(self._buffer, "clip").tolist())
        else:
            self._filter_scores(len(self._buffer.times))
        self._detection_filter.flush(duration)
        self._review_filter.flush(duration)
        self.finalized_until = self._duration = duration

    def trim(self, before_time: float) -> None:
        """Free the state that affects only times before `before_time`, to bound memory use."""
        margin = MAX_MAP_AGE_SECONDS + self._buffer.window
        expired_count = max(bisect_left(self._buffer.times, before_time - margin) - 2, 0)
        if count := min(expired_count, len(self._medians)):
            self._start_time = self._buffer.pop_samples(count).times[-1]
        del self._medians[:count]
        for events in (self._detection_filter.events, self._review_filter.events):
            events[:-1] = [event for event in events[:-1] if event.end > before_time]

    def get_segments(self) -> list[Segment]:
        if self._rule.action == "allow":
            return []
        if self._buffer.ranges is not None:
            return self._merge_ranges(self._buffer.ranges)
        segments = self._create_segments(self._find_detected_events(), self._threshold)
        if self._rule.doubts == "hide":
            segments += (  # a borderline score never rejects
                s.replace(action="cover") if s.action == "reject" else s
                for s in self._create_segments(
                    self._find_borderline_events(), self._review_threshold
                )
            )
        return segments

    def get_borderline_segments(self) -> list[ScoredRange]:
        if (
            self._rule.action == "allow"
            or self._rule.doubts == "hide"
            or self._buffer.ranges is not None
        ):
            return []
        return [self._to_range(event) for event in self._find_borderline_events()]

    def _apply_threshold(self) -> None:
        """Restart both hysteresis filters, and push the buffered medians through them."""
        series, rule = self._buffer, self._rule
        self._threshold = series.threshold if rule.threshold is None else rule.threshold
        low = self._threshold if series.doubt is None else min(series.doubt, self._threshold)
        self._review_threshold = low
        self._detection_filter = HysteresisFilter(self._threshold, self._config, self._start_time)
        # Both filters share one low threshold, unless it exceeds half the review threshold.
        low_ratio = min(self._config.low_ratio * self._threshold / (low or 1), 0.5)
        config = replace(self._config, low_ratio=low_ratio)
        self._review_filter = HysteresisFilter(low, config, self._start_time)
        medians, self._medians = self._medians, []
        self._push_medians(medians)

    def _filter_scores(self, stop: int) -> None:
        indices = range(len(self._medians), stop)
        self._push_medians([hysteresis.get_median_score(self._buffer, index) for index in indices])

    def _push_medians(self, medians: list[float]) -> None:
        series, cuts = self._buffer, self._buffer.cuts or []
        for index, median in enumerate(medians, len(self._medians)):
            time = series.times[index]
            first_cut = hysteresis.count_cuts(series, series.times[index - 1]) if index else 0
            new_cuts = cuts[first_cut : hysteresis.count_cuts(series, time)]
            for event_filter in (self._detection_filter, self._review_filter):
                event_filter.push(time, median, new_cuts[-1] if new_cuts else None)
        self._medians += medians
        self.max_score = max([self.max_score, *medians])

    def _find_detected_events(self) -> list[EventRange]:
        """Return the filter's events, extended over the whole of each blocklist match."""
        before, after = self._config.pre_roll_seconds, self._config.post_roll_seconds
        matches = [
            EventRange(max(m.start - before, 0), min(m.end + after, self._duration), m.score)
            for m in self._buffer.matches
            if m.score >= self._threshold
        ]
        if not matches:
            return self._detection_filter.events
        merged: list[EventRange] = []
        for event in sorted(self._detection_filter.events + matches, key=lambda e: e.start):
            if merged and event.start - (last := merged[-1]).end < hysteresis.MIN_GAP_SECONDS:
                end, score = max(last.end, event.end), max(last.score, event.score)
                merged[-1] = EventRange(last.start, end, score)
            else:
                merged.append(event)
        return merged

    def _merge_ranges(self, ranges: list[DetectedRange]) -> list[Segment]:
        """Return a segment for each track or overlapping group of `ranges` above the threshold.

        A review decision applies to a time range, so segments without a track must not overlap.
        """
        groups: list[list[DetectedRange]] = []
        end = -math.inf
        # Audio and subtitles may continue after the last frame.
        max_time = self._duration if any(item.regions for item in ranges) else math.inf
        for item in sorted(ranges, key=lambda item: item.start):
            if item.score >= self._threshold and item.start < max_time:
                if item.start > end or item.track:
                    groups.append([])
                groups[-1].append(item)
                end = max(end, item.end)
        segments = []
        for group in groups:
            end, score = max(item.end for item in group), max(item.score for item in group)
            event = EventRange(group[0].start, min(end, max_time), score)
            fields = self._to_range(event).replace(track=group[0].track)
            regions = [region for item in group for region in item.regions]
            if get_category(self._buffer.category).has_tight_regions:
                # The first and last regions are unbounded, so that padding hides no whole frame.
                regions = [
                    region.replace(
                        start=None if region.start == group[0].start else region.start,
                        end=None if region.end == end else region.end,
                    )
                    for region in regions
                ]
            action = self._rule.get_action(score)
            segments.append(
                Segment(**dict(fields), regions=regions, action=action, status="detected")
            )
        return segments

    def _find_borderline_events(self) -> Iterator[EventRange]:
        detections = IntervalIndex(self._detection_filter.events, lambda e: (e.start, e.end))
        times = self._buffer.times
        for event in self._review_filter.events:
            for start, end in detections.find_gaps(event.start, event.end):
                medians = self._medians[bisect_left(times, start) : bisect_left(times, end)]
                if self._review_threshold <= max(medians, default=-1) < self._threshold:
                    yield EventRange(start, end, max(medians))

    def _to_range(self, event: EventRange) -> ScoredRange:
        start = round(event.start, 3)
        end = event.end if event.end == self._duration else round(event.end, 3)
        end = end if end > start else start + 0.001
        return ScoredRange(category=self._buffer.category, start=start, end=end, score=event.score)

    def _create_segments(self, events: Iterable[EventRange], threshold: float) -> list[Segment]:
        series, segments = self.get_series(), []
        for event in events:
            regions = compute_regions(series, event.start, event.end, threshold, self._mask)
            fields, action = dict(self._to_range(event)), self._rule.get_action(event.score)
            segments.append(Segment(**fields, regions=regions, action=action, status="detected"))
        return segments
