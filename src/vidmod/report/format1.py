"""Migrates a report of format 1, whose segments do not record whether they were edited.

An edit is a difference from the segments that the scores imply, so this module repeats the
segmentation of release 0.1.0. Its constants describe stored files, and must never change.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby
from statistics import median_low

import cv2
import numpy as np

from vidmod.report import WHOLE_FRAME, Box, HeatMap, Report, ScoredRange, ScoreSeries, Segment
from vidmod.report.review_decisions import (
    FILE_EDIT_AUTHOR,
    apply_decisions,
    create_decision,
    subtract_ranges,
)
from vidmod.utils.geometry import get_area, get_mask_box, map_to_frame, pad_box, union_boxes
from vidmod.utils.intervals import IntervalIndex

_TOLERANCE = 0.02  # of the frame: one cell of a heat map, which CPUs may round differently


def migrate_report(report: Report) -> Report:
    """Return `report` with separate lists of review decisions and detections."""
    by_category = {series.category: series for series in report.traces}
    decided = [s for s in report.segments if s.status in ("accepted", "dismissed")]
    ranges = [event for series in report.traces for event in _find_events(report, series)]
    events = IntervalIndex(ranges, _get_bounds)
    undecided = IntervalIndex(subtract_ranges(ranges, decided), _get_bounds)

    def is_unmodified(segment: Segment) -> bool:
        series = by_category.get(segment.category)
        return series is None or (
            segment.to_range() in _find_overlaps(segment, undecided)
            and segment.action == report.get_rule(segment.category).action
            and _has_derived_regions(segment, _find_overlaps(segment, events)[0], series, report)
        )

    detected, decisions = [], []
    for segment in report.segments:
        if segment.status != "detected":
            decisions.append(create_decision(segment, report))
        elif is_unmodified(segment):
            detected.append(segment)
        else:
            overlaps = _find_overlaps(segment, undecided)
            source = next((s for s in overlaps if s.score == segment.score), None)
            decision = create_decision(segment, report)
            decisions.append(decision.replace(by=FILE_EDIT_AUTHOR, detection=source))
    return apply_decisions(report, detected, decisions)


def _find_overlaps(segment: Segment, index: IntervalIndex[ScoredRange]) -> list[ScoredRange]:
    overlaps = index.find_overlapping(segment.start, segment.end)
    return [other for other in overlaps if other.category == segment.category]


def _get_bounds(time_range: ScoredRange) -> tuple[float, float]:
    return time_range.start, time_range.end


def _find_events(report: Report, series: ScoreSeries) -> Iterator[ScoredRange]:
    times, threshold = series.times, report.get_threshold(series)
    duration = report.media.duration if report.media else max(times, default=0)
    if report.vote == "clip":
        medians = [median_low(series.scores or [0])] * len(times)
    else:
        starts = (bisect_left(times, time - series.window / 2) for time in times)
        stops = (bisect_right(times, time + series.window / 2) for time in times)
        medians = [median_low(series.scores[a:b]) for a, b in zip(starts, stops, strict=True)]
    pre_roll, post_roll = (1.0, 0.75) if series.window else (0, 0)
    edges = [0.0, *times, duration]
    events: list[tuple[float, float, float]] = []
    for _, group in groupby(range(len(medians)), lambda index: medians[index] >= threshold / 2):
        run = list(group)
        if (score := max(medians[index] for index in run)) >= threshold:
            start = min(edges[run[0]], times[run[0]] - pre_roll)
            end = max(edges[run[-1] + 2], times[run[-1]] + post_roll)
            if events and start - events[-1][1] < 1:
                start, _, peak = events.pop()
                score = max(score, peak)
            start = start if start >= pre_roll else 0.0
            end = duration if end > duration - post_roll else end
            events.append((start, end, score))
    for start, end, score in events:
        if (start := round(start, 3)) < (end := end if end == duration else round(end, 3)):
            yield ScoredRange(category=series.category, start=start, end=end, score=score)


def _has_derived_regions(
    segment: Segment, event: ScoredRange, series: ScoreSeries, report: Report
) -> bool:
    times, regions = series.times, segment.regions
    indices = range(bisect_left(times, event.start - 1e-3), bisect_right(times, event.end + 1e-3))
    nearby = [i for i in indices if series.scores[i] >= report.get_threshold(series) / 2]
    boxed = [index for index in nearby if series.boxes.get(index)]
    mapped = [index for index in nearby if index in series.maps]
    if boxed and len(times) == 1:
        boxes = [[keyframe.box for keyframe in region.keyframes] for region in regions]
        return boxes == [[box] for box in series.boxes[0]]
    if boxed:
        groups = groupby(enumerate(boxed), lambda pair: pair[1] - pair[0])
        runs = ([index for _, index in group] for _, group in groups)
        paths = [_track_run(series, run) for run in runs if len(run) > 1]
    elif report.mask != "box":
        return all(region.shape == "polygon" and region.end is not None for region in regions)
    else:
        paths = [_track_heat(series, indices, mapped)] if mapped else []
    return len(paths) == len(regions) and all(
        region.shape == "box" and np.allclose(region.get_box_at(time), box, atol=_TOLERANCE)
        for region, path in zip(regions, paths, strict=True)
        for time, box in path.items()
    )


def _track_run(series: ScoreSeries, run: list[int]) -> dict[float, Box]:
    windows = {series.times[index]: run[max(n - 1, 0) : n + 2] for n, index in enumerate(run)}
    return {t: _enclose_boxes([b for i in w for b in series.boxes[i]]) for t, w in windows.items()}


def _track_heat(series: ScoreSeries, samples: range, mapped: list[int]) -> dict[float, Box]:
    times = [series.times[index] for index in mapped]
    boxes = [_get_heat_box(series.maps[index]) for index in mapped]
    path = {}
    for time in (series.times[index] for index in samples):
        nearby = range(bisect_left(times, time - 1.5), bisect_right(times, time + 1.5))
        limit = min((abs(times[index] - time) for index in nearby), default=0) + 0.5
        path[time] = _enclose_boxes([boxes[i] for i in nearby if abs(times[i] - time) <= limit])
    return path


def _get_heat_box(heat: HeatMap) -> Box:
    upsampled = cv2.resize(heat.to_array(), (64, 64))
    return map_to_frame(heat.area, get_mask_box(upsampled >= 0.2 * upsampled.max()))


def _enclose_boxes(boxes: list[Box]) -> Box:
    box = pad_box(union_boxes(boxes or [WHOLE_FRAME]), 0.04, 0.04)
    return WHOLE_FRAME if get_area(box) > 0.85 else box
