"""Event-level recall and false alarms per hour, at each threshold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vidmod.postprocess.segmenter import Segmenter
from vidmod.report import Report, ScoreSeries
from vidmod.training.data.tables import Table
from vidmod.training.evaluation import metrics
from vidmod.training.evaluation.metrics import ConfidenceInterval
from vidmod.utils.intervals import IntervalIndex

THRESHOLDS = [*(round(step / 20, 2) for step in range(1, 20)), 0.98]
DEFAULT_FALSE_ALARMS_PER_HOUR = 3.0

type EventRange = tuple[float, float]  # start and end, in seconds
type Ranges = Sequence[EventRange]


class EventCounts(NamedTuple):
    """The result for one file and one category at one threshold."""

    detected: list[bool]  # for each event: whether a segment overlaps it
    event_seconds: float  # 0 if the events have no times
    event_seconds_hidden: float
    false_alarm_count: int  # segments that overlap no event
    harmless_seconds: float
    harmless_seconds_hidden: float


type Sweep = dict[float, EventCounts]  # by threshold


def _subtract_ranges(ranges: Ranges, removed: Ranges) -> list[EventRange]:
    index = IntervalIndex(removed, lambda time_range: time_range)
    return [gap for start, end in ranges for gap in index.find_gaps(start, end)]


def _sum_seconds(ranges: Ranges) -> float:
    return sum(end - start for start, end in ranges)


def count_events(hidden: Ranges, events: Ranges | None, duration: float) -> EventCounts:
    """Compare the `hidden` ranges with the true `events` of a file of `duration` seconds.

    If `events` is None, the file contains one event at an unknown time.
    """
    if events is None:
        return EventCounts([bool(hidden)], 0, 0, 0, 0, 0)
    harmless = _subtract_ranges([(0, duration)], events)
    merged = _subtract_ranges([(0, duration)], harmless)  # overlapping events count once
    event_seconds, harmless_seconds = _sum_seconds(merged), _sum_seconds(harmless)
    return EventCounts(
        detected=[_subtract_ranges([event], hidden) != [event] for event in events],
        event_seconds=event_seconds,
        event_seconds_hidden=event_seconds - _sum_seconds(_subtract_ranges(merged, hidden)),
        false_alarm_count=sum(_subtract_ranges([each], events) == [each] for each in hidden),
        harmless_seconds=harmless_seconds,
        harmless_seconds_hidden=harmless_seconds - _sum_seconds(_subtract_ranges(harmless, hidden)),
    )


def sweep_thresholds(
    report: Report, series: ScoreSeries, truth: Ranges | None, duration: float
) -> Sweep:
    """Segment `series` at `THRESHOLDS` and at the report's threshold, and compare with `truth`."""
    scores, sweep = series.replace(maps={}, boxes={}, sightings=[]), {}
    for threshold in {*THRESHOLDS, report.get_threshold(series)}:
        rule = report.get_rule(series.category).replace(action="flag", threshold=threshold)
        segmenter = Segmenter(scores, rule, report.vote)
        segmenter.push(scores)
        segmenter.flush(duration)
        hidden = [(segment.start, segment.end) for segment in segmenter.get_segments()]
        sweep[threshold] = count_events(hidden, truth, duration)
    return sweep


def compute_event_metrics(groups: Sequence[str], counts: list[EventCounts]) -> dict[str, object]:
    """Pool the `counts` of several files, each of which is in the matching one of `groups`."""
    detected = [is_detected for each in counts for is_detected in each.detected]
    event_groups = np.repeat(groups, [len(each.detected) for each in counts])
    columns = np.array([each[1:] for each in counts], float).T
    event_seconds, event_hidden, alarms, harmless_seconds, harmless_hidden = columns
    return {
        "event recall": metrics.bootstrap_metric(metrics.compute_mean, event_groups, detected),
        "event time hidden": metrics.compute_ratio(event_hidden, event_seconds),
        "false alarms an hour": metrics.bootstrap_rate(groups, alarms, harmless_seconds / 3600),
        "harmless time hidden": metrics.compute_ratio(harmless_hidden, harmless_seconds),
    }


def build_threshold_table(category: str, groups: Sequence[str], sweeps: Sequence[Sweep]) -> Table:
    return [
        {"category": category, "threshold": threshold}
        | compute_event_metrics(groups, [sweep[threshold] for sweep in sweeps])
        for threshold in sorted(set.intersection(*map(set, sweeps)))
    ]


def recommend_thresholds(table: Table, max_alarms_per_hour: float) -> Iterator[str]:
    """Yield, per category, the lowest threshold from which all meet `max_alarms_per_hour`.

    A very low threshold can meet the limit too, but only because its false alarms merge.
    """
    for category in dict.fromkeys(row["category"] for row in table):
        best = None
        for row in reversed([row for row in table if row["category"] == category]):
            rate = row["false alarms an hour"]
            if not (isinstance(rate, ConfidenceInterval) and rate.value <= max_alarms_per_hour):
                break
            best, upper_bound = row, rate.high
        line = f"{category}, at most {max_alarms_per_hour:g} false alarms an hour: "
        if not best:
            yield f"{line}no threshold meets this limit."
            continue
        line += f"--threshold {best['threshold']}, with a recall of {best['event recall']}."
        if upper_bound > 2 * max_alarms_per_hour:
            line += f" With so little harmless video, the true rate could be {upper_bound:.0f}."
        yield line
