"""Suggests each category's threshold from the scores and review decisions in stored reports."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mode

from vidmod.options.categories import BLOCKLIST
from vidmod.postprocess.hysteresis import apply_median_filter
from vidmod.report import Report, ScoredRange, ScoreSeries
from vidmod.utils.intervals import IntervalIndex
from vidmod.utils.schema import Schema

CANDIDATE_THRESHOLDS = [step / 100 for step in range(10, 100)]
MIN_FILE_COUNT = 10  # with a confirmed range, and as many with a dismissed one


class LabeledRange(ScoredRange):
    """A reviewed time range of `input`. Its score is the highest threshold that detects it."""

    input: str


class ThresholdErrors(Schema):
    """The errors that `threshold` would have made."""

    threshold: float
    missed: list[LabeledRange]
    false_alarms: list[LabeledRange]
    new_files: list[str]  # in which it detects a range that nobody has been shown

    def compute_cost(self, miss_cost: float) -> float:
        """A new detection counts as a false alarm. Otherwise, nothing would oppose a decrease."""
        return miss_cost * len(self.missed) + len(self.false_alarms) + len(self.new_files)


class ThresholdSuggestion(Schema):
    """The result for one category, from the reports of one set of `models`."""

    category: str
    models: list[str]
    confirmed_count: int
    dismissed_count: int
    confirmed_file_count: int
    dismissed_file_count: int
    current: ThresholdErrors
    suggested: ThresholdErrors | None  # None if there are too few decisions


@dataclass(frozen=True)
class _FileReview:
    """One category's review decisions in one report."""

    input: str
    threshold: float
    confirmed: list[LabeledRange]
    dismissed: list[LabeledRange]
    max_other_score: float  # outside every segment
    priority: tuple[float, int]  # over other reports of the same content


def suggest_thresholds(reports: Iterable[Report], miss_cost: float) -> list[ThresholdSuggestion]:
    """Return a suggestion for each category in `reports`, separately for different models.

    A missed range costs as much as `miss_cost` false alarms. Of several reports on one file, only
    the last reviewed counts.
    """
    reviews = defaultdict[tuple[str, tuple[str, ...]], dict[str, _FileReview]](dict)
    for report in reports:
        models = tuple(name for name in report.models if not name.startswith(f"{BLOCKLIST}@"))
        for series in report.traces:
            # A dismissed face or word may be shown, which does not make it a false alarm.
            if series.category == BLOCKLIST or series.ranges is not None or not series.times:
                continue
            by_content, review = reviews[series.category, models], _read_review(report, series)
            key = report.sha256 or report.input
            by_content[key] = max(by_content.get(key, review), review, key=lambda r: r.priority)
    return [
        _suggest_threshold(category, models, list(by_content.values()), miss_cost)
        for (category, models), by_content in sorted(reviews.items())
    ]


def _read_review(report: Report, series: ScoreSeries) -> _FileReview:
    times, scores = series.times, apply_median_filter(series, report.vote).tolist()
    segments = [segment for segment in report.segments if segment.category == series.category]

    def label_ranges(*statuses: str) -> list[LabeledRange]:
        return [
            LabeledRange(**dict(s.to_range()) | {"score": get_max_score(s)}, input=report.input)
            for s in segments
            if s.status in statuses
        ]

    def get_max_score(segment: ScoredRange) -> float:
        """A segment's own score does not follow edits, and is 1 if a person added it."""
        inside = scores[bisect_left(times, segment.start) : bisect_left(times, segment.end)]
        return float(max(inside, default=scores[max(bisect_right(times, segment.start) - 1, 0)]))

    # A completed review confirms the detections that it left, unless it blocked the whole file.
    is_blocked = any(s.category == BLOCKLIST and s.status != "dismissed" for s in report.segments)
    implied_statuses = ["detected"] if report.reviewed and not is_blocked else []
    confirmed = label_ranges("accepted", "manual", *implied_statuses)
    dismissed = label_ranges("dismissed")
    index = IntervalIndex(segments, lambda segment: (segment.start, segment.end))
    others = (s for t, s in zip(times, scores, strict=True) if not index.find_overlapping(t, t))
    dates = filter(None, [report.reviewed, *(segment.decided for segment in segments)])
    priority = max((date.timestamp() for date in dates), default=0), len(confirmed + dismissed)
    threshold = report.get_threshold(series)
    return _FileReview(
        report.input, threshold, confirmed, dismissed, max(others, default=0), priority
    )


def _suggest_threshold(
    category: str, models: Sequence[str], reviews: Sequence[_FileReview], miss_cost: float
) -> ThresholdSuggestion:
    confirmed = [item for review in reviews for item in review.confirmed]
    dismissed = [item for review in reviews for item in review.dismissed]

    def find_errors(threshold: float) -> ThresholdErrors:
        return ThresholdErrors(
            threshold=threshold,
            missed=[item for item in confirmed if item.score < threshold],
            false_alarms=[item for item in dismissed if item.score >= threshold],
            new_files=[r.input for r in reviews if threshold <= r.max_other_score < r.threshold],
        )

    current = find_errors(mode(review.threshold for review in reviews))
    confirmed_file_count = sum(bool(review.confirmed) for review in reviews)
    dismissed_file_count = sum(bool(review.dismissed) for review in reviews)
    suggested = None
    if min(confirmed_file_count, dismissed_file_count) >= MIN_FILE_COUNT:
        suggested = min(
            map(find_errors, [current.threshold, *CANDIDATE_THRESHOLDS]),
            key=lambda e: (e.compute_cost(miss_cost), abs(e.threshold - current.threshold)),
        )
    return ThresholdSuggestion(
        category=category,
        models=list(models),
        confirmed_count=len(confirmed),
        dismissed_count=len(dismissed),
        confirmed_file_count=confirmed_file_count,
        dismissed_file_count=dismissed_file_count,
        current=current,
        suggested=suggested,
    )
