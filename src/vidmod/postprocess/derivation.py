"""Derives the segments and verdict of a report from its scores, rules and review decisions."""

from collections.abc import Mapping, Sequence

from vidmod.errors import UsageError
from vidmod.postprocess.segmenter import Segmenter
from vidmod.report import Report, ReviewDecision, Rule, ScoredRange, Segment, ThresholdOverride
from vidmod.report.review_decisions import (
    OPTION_AUTHOR,
    apply_decisions,
    get_utc_now,
    record_edits,
    record_removals,
    subtract_ranges,
)
from vidmod.report.verdict import update_verdict


def derive_segments(report: Report, previous: Report | None = None) -> Report:
    """Derive the detections of `report` from its score series, under its review decisions.

    Every change of detections passes through here. `reviewed` is kept only if they equal those of
    `previous`, which defaults to `report`, wherever no review decision applies.
    """
    previous = previous or report
    scored = {series.category for series in report.traces}
    detected = [s for s in report.segments if s.status == "detected" and s.category not in scored]
    scores = dict(report.scores)
    borderline: list[ScoredRange] = []
    for series in report.traces:
        segmenter = Segmenter(series, report.get_rule(series.category), report.vote, report.mask)
        segmenter.push(series)
        segmenter.flush(report.media.duration if report.media else max(series.times, default=0))
        detected += segmenter.get_segments()
        borderline += segmenter.get_borderline_segments()
        scores[series.category] = segmenter.max_score
    report = report.replace(scores=scores, doubts=sorted(borderline, key=lambda s: s.start))
    report = update_verdict(apply_decisions(report, detected, report.rulings))
    is_reviewed = previous.reviewed and _have_same_detections(report, previous)
    return report.replace(reviewed=previous.reviewed if is_reviewed else None)


def _have_same_detections(first: Report, second: Report) -> bool:
    decisions = first.rulings + second.rulings
    decided = [*decisions, *(decision.detection for decision in decisions if decision.detection)]
    return all(
        set(subtract_ranges(ranges or [], decided))
        == set(subtract_ranges(other_ranges or [], decided))
        for ranges, other_ranges in [
            (first.detections, second.detections),
            (first.doubts, second.doubts),
        ]
    )


def apply_rules(report: Report, rules: Mapping[str, Rule]) -> Report:
    """Set the `rules` of `report`. A threshold override lasts until the policy's value changes."""
    overrides = {
        category: override
        for category, override in report.thresholds.items()
        if category in rules
        and rules[category].threshold in (override.replaces, override.threshold)
    }
    overridden = {c: rules[c].replace(threshold=o.threshold) for c, o in overrides.items()}
    updated = report.replace(rules={**rules, **overridden}, thresholds=overrides)
    return record_removals(updated, report)


def add_manual_segments(
    report: Report, segments: Sequence[Segment], by: str = OPTION_AUTHOR
) -> Report:
    """Add the manual `segments` that `report` lacks, as review decisions with the author `by`."""
    digests = {segment.compute_digest() for segment in report.segments} if segments else set()
    signed = (segment.replace(by=segment.by or by) for segment in segments)
    if not (added := [segment for segment in signed if segment.compute_digest() not in digests]):
        return report
    detected = [segment for segment in report.segments if segment.status == "detected"]
    decisions = [ReviewDecision(**segment.model_dump(exclude={"origin"})) for segment in added]
    return update_verdict(apply_decisions(report, detected, report.rulings + decisions))


def inherit_decisions(report: Report, previous: Report) -> Report:
    """Derive a new scan's `report` under the review decisions of `previous`, except `--hide`."""
    decisions = [
        decision
        for decision in previous.rulings
        if decision.by != OPTION_AUTHOR and not _dismisses_new_word(decision, report, previous)
    ]
    report = report.replace(rulings=decisions, thresholds=previous.thresholds)
    report = record_removals(report, previous)
    return derive_segments(apply_rules(report, report.rules), previous)


def _dismisses_new_word(decision: ReviewDecision, report: Report, reviewed: Report) -> bool:
    """Return True if `decision` would clear a match of `report` that `reviewed` did not have."""
    if decision.status != "dismissed" or (labels := reviewed.find_labels(decision)) is None:
        return False
    return not labels.issuperset(report.find_labels(decision) or ())


def copy_decisions(report: Report, source: Report, by: str) -> Report:
    """Add the review decisions and thresholds of `source`, a report of the same input.

    They become new decisions of the reviewer `by`, so they do not reveal that `source` exists.
    """
    copies = [
        decision.replace(id=None, by=by, decided=get_utc_now())
        for decision in source.rulings
        if decision.by != OPTION_AUTHOR
        and not any(map(decision.has_same_effect, report.rulings))
        and not _dismisses_new_word(decision, report, source)
    ]
    scored = {series.category for series in report.traces}
    thresholds = {c: override.threshold for c, override in source.thresholds.items() if c in scored}
    return apply_review(
        report.replace(rulings=report.rulings + copies), None, thresholds, by, report
    )


def apply_review(
    report: Report,
    segments: Sequence[Segment] | None,
    thresholds: Mapping[str, float],
    by: str,
    previous: Report | None = None,
) -> Report:
    """Apply the edits of the reviewer `by`: the complete list of `segments`, and `thresholds`.

    Omitting a segment dismisses nothing: it reverts a review decision, and a detection stays.
    `previous` is the saved report, if the caller has already changed the decisions of `report`.
    """
    previous = previous or report
    if segments is not None:
        stored = {segment.compute_digest(): segment for segment in report.segments}
        submitted = [stored.get(segment.compute_digest(), segment) for segment in segments]
        digests = {segment.origin.digest for segment in submitted if segment.origin}
        decisions = [decision for decision in report.rulings if decision.digest in digests]
        edited = report.replace(segments=submitted, rulings=decisions, detections=[])
        report = record_edits(edited, by)
    for category, threshold in thresholds.items():
        report = _override_threshold(report, category, threshold, by)
    return derive_segments(record_removals(report, previous), previous)


def _override_threshold(report: Report, category: str, threshold: float, by: str) -> Report:
    series = next((series for series in report.traces if series.category == category), None)
    if series is None:
        raise UsageError(f"thresholds: the report has no scores for {category!r}")
    if threshold == report.get_threshold(series):
        return report
    rule, previous = report.get_rule(category), report.thresholds.get(category)
    replaces = previous.replaces if previous else rule.threshold
    override = ThresholdOverride(
        threshold=threshold, replaces=replaces, by=by, decided=get_utc_now()
    )
    return report.replace(
        rules=report.rules | {category: rule.replace(threshold=threshold)},
        thresholds=report.thresholds | {category: override},
    )
