"""Records edits to segments as review decisions, and applies those to detections."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import TYPE_CHECKING, get_args

from vidmod.report.segments import Action, ReviewDecision, ScoredRange, Segment, ThresholdOverride
from vidmod.utils.intervals import IntervalIndex

if TYPE_CHECKING:
    from vidmod.report.document import Report

FILE_EDIT_AUTHOR = "an edit of the report"
OPTION_AUTHOR = "--hide"


def get_utc_now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def list_decision_ids(report: Report) -> list[str]:
    """Return the segment id of each review decision: the stored one, or else its detection's."""
    used_ids: set[str] = set()
    return [
        _reserve_id(decision.id or _hash_range(decision.detection or decision), used_ids)
        for decision in report.rulings
    ]


def list_segment_ids(report: Report) -> list[str]:
    """Return a unique id for each segment of the normalized `report`.

    An id does not depend on the segment's index, and review operations do not change it.
    """
    decision_ids = list_decision_ids(report)
    used_ids, ids_by_digest = set(decision_ids), defaultdict[str | None, list[str]](list)
    for id, decision in zip(decision_ids, report.rulings, strict=True):
        ids_by_digest[decision.digest].append(id)
    return [
        ids.pop(0)
        if segment.origin and (ids := ids_by_digest[segment.origin.digest])
        else _reserve_id(_hash_range(segment), used_ids)
        for segment in report.segments
    ]


def _hash_range(time_range: ScoredRange) -> str:
    text = f"{time_range.category} {time_range.start:.6f} {time_range.end:.6f}"
    return hash_text(f"{text} {time_range.track}" if time_range.track else text)


def _reserve_id(id: str, used_ids: set[str]) -> str:
    """Add `id` to `used_ids` and return it, or a value derived from it if it is in use."""
    while id in used_ids:
        id = hash_text(id)
    used_ids.add(id)
    return id


def index_decisions(report: Report) -> dict[str, ReviewDecision | tuple[str, ThresholdOverride]]:
    """Return the review decisions and threshold overrides of `report` by hash, except `--hide`."""
    return {
        hash_text(decision.model_dump_json(exclude={"digest"}, exclude_defaults=True)): decision
        for decision in report.rulings
        if decision.by != OPTION_AUTHOR
    } | {
        hash_text(category + override.model_dump_json(exclude_defaults=True)): (category, override)
        for category, override in report.thresholds.items()
    }


def record_removals(report: Report, previous: Report) -> Report:
    """Set `removed_decisions` to the decisions that `previous` had or removed and `report` lacks.

    These tombstones distinguish a removed decision from one that a new scan never had.
    """
    known = {*(previous.removed_decisions or ()), *index_decisions(previous)}
    return report.replace(removed_decisions=sorted(known - index_decisions(report).keys()) or None)


def _get_policy_action(time_range: ScoredRange, report: Report) -> Action:
    return report.get_rule(time_range.category).get_action(time_range.score)


def create_decision(segment: Segment, report: Report) -> ReviewDecision:
    """Return the review decision that `segment` expresses. Changing a detection accepts it."""
    origin = segment.origin
    default_action = origin.action if origin else _get_policy_action(segment, report)
    detection = origin.detection if origin else None
    has_new_category = detection is not None and detection.category != segment.category
    has_own_action = (
        segment.status == "manual" or segment.action != default_action or has_new_category
    )
    fields = {name: value for name, value in segment if name in ReviewDecision.model_fields}
    return ReviewDecision(
        **fields
        | {
            "status": "accepted" if segment.status == "detected" else segment.status,
            "action": segment.action if has_own_action else None,
            "detection": detection,
        }
    )


def _create_segment(decision: ReviewDecision, report: Report) -> Segment:
    default_action = _get_policy_action(decision, report)
    fields = {name: value for name, value in decision if name in Segment.model_fields}
    segment = Segment(**fields | {"action": decision.action or default_action})
    return segment.attach_provenance(
        decision.detection, None if decision.action else default_action
    )


def subtract_ranges[Range: ScoredRange](
    ranges: Iterable[Range], excluded: Iterable[ScoredRange]
) -> Iterator[Range]:
    """Yield the parts of `ranges` outside the `excluded` ranges of their category and track."""
    groups: dict[tuple[str, str | None], list[ScoredRange]] = {}
    for item in excluded:
        groups.setdefault((item.category, item.track), []).append(item)
    exclusions = {
        key: IntervalIndex(items, lambda s: (s.start, s.end)) for key, items in groups.items()
    }
    for time_range in ranges:
        if exclusion := exclusions.get((time_range.category, time_range.track)):
            gaps = exclusion.find_gaps(time_range.start, time_range.end)
            yield from (time_range.replace(start=start, end=end) for start, end in gaps)
        else:
            yield time_range


def _find_cleared_ranges(
    report: Report, decisions: Iterable[ReviewDecision], action: Action
) -> Iterator[ScoredRange]:
    """Yield the ranges in which `decisions` replace detections with the policy's `action`."""
    strictness = get_args(Action).index
    for decision in decisions:
        if decision.status == "dismissed":
            yield decision
        elif decision.status != "manual" or decision.detection:
            cleared = decision.detection or decision
            reviewed_action = _get_policy_action(cleared, report)
            if decision.action or strictness(reviewed_action) >= strictness(action):
                yield cleared


def apply_decisions(
    report: Report, detected: Iterable[Segment], decisions: Sequence[ReviewDecision]
) -> Report:
    """Set the segments of `report` to `decisions` and the remaining parts of `detected`.

    A dismissal clears its own time range. Any other decision replaces only its own detection, so
    extending a segment over the next detection does not shorten that detection. If it leaves the
    action to the policy, it does not replace a detection that reaches a stricter tier.
    """
    remaining = [
        segment.attach_provenance(segment.to_range(), segment.action)
        for action, group in groupby(detected, lambda s: _get_policy_action(s, report))
        for segment in subtract_ranges(group, _find_cleared_ranges(report, decisions, action))
    ]
    decided_segments = [_create_segment(decision, report) for decision in decisions]
    return report.replace(
        segments=sorted(decided_segments + remaining, key=lambda segment: segment.start),
        detections=[segment.to_range() for segment in remaining],
        rulings=[
            decision.replace(digest=segment.origin and segment.origin.digest)
            for decision, segment in zip(decisions, decided_segments, strict=True)
        ],
        doubts=list(subtract_ranges(report.doubts, decisions)),
    )


def record_edits(report: Report, by: str | None = None) -> Report:
    """Record a review decision for each segment that was changed, added or deleted.

    Edits are found from each segment's `origin`, never from the scores. `by` is their author, and
    overrides that of the segments.
    """
    previous = defaultdict[str | None, list[ReviewDecision]](list)
    for ruling in report.rulings:
        previous[ruling.digest].append(ruling)
    unmodified_digests = {s.origin.digest for s in report.segments if s.origin and s.is_unmodified}
    scored = {series.category for series in report.traces}
    detected, decisions = [], []
    for segment in report.segments:
        origin = segment.origin
        # Equal segments have one digest, but their decisions have different ids.
        candidates = previous[origin.digest] if origin else []
        decision = candidates.pop(0) if len(candidates) > 1 else next(iter(candidates), None)
        if segment.is_unmodified and segment.status == "detected":
            detected.append(segment)
        elif not origin and segment.status == "detected" and segment.category not in scored:
            detected.append(segment)  # from another program; no scores would restore it
        elif segment.is_unmodified and decision:
            decisions.append(decision)
        else:
            if origin and origin.digest in unmodified_digests and not segment.is_unmodified:
                # It is an edited copy of another segment, which keeps the detection.
                segment = segment.replace(origin=origin.replace(detection=None))
            decisions.append(_sign_decision(create_decision(segment, report), decision, by))
            detected += _restore_detection(segment, report)
    return apply_decisions(report, detected, decisions + list(_dismiss_deleted(report, by)))


def _sign_decision(
    decision: ReviewDecision, amended: ReviewDecision | None, by: str | None
) -> ReviewDecision:
    """Set the id, and the author and time unless they were copied from the `amended` decision."""
    author = None if amended and amended.by == decision.by else decision.by
    time = None if amended and amended.decided == decision.decided else decision.decided
    return decision.replace(
        id=amended.id if amended else None,
        by=by or author or FILE_EDIT_AUTHOR,
        decided=time or _get_edit_time(by),
    )


def _get_edit_time(by: str | None) -> datetime | None:
    """Return the current time, or None for a file edit, which has no `by` and an unknown time."""
    return get_utc_now() if by else None


def _restore_detection(segment: Segment, report: Report) -> Iterator[Segment]:
    """Yield the detection that `segment` dismisses in part, because the rest stays hidden."""
    if segment.status == "dismissed" and segment.origin and (detection := segment.origin.detection):
        if (action := _get_policy_action(detection, report)) == "allow":
            return
        if detection.start < segment.start or segment.end < detection.end:
            yield Segment(
                **dict(detection), regions=segment.regions, action=action, status="detected"
            )


def _dismiss_deleted(report: Report, by: str | None) -> Iterator[ReviewDecision]:
    """Yield a dismissal for each deleted detection. A deleted manual segment yields nothing."""
    digests = {segment.origin.digest for segment in report.segments if segment.origin}
    present = {s.origin.detection if s.origin else s.to_range() for s in report.segments}
    deleted: list[ScoredRange] = [item for item in report.detections or () if item not in present]
    for decision in report.rulings:
        if decision.digest is None or (
            decision.digest not in digests and decision.status == "dismissed"
        ):
            yield decision
        elif decision.digest not in digests and decision.status == "accepted":
            deleted += [decision.detection] if decision.detection else []
    for time_range in deleted:
        yield ReviewDecision(
            **dict(time_range),
            status="dismissed",
            by=by or FILE_EDIT_AUTHOR,
            decided=_get_edit_time(by),
            detection=time_range,
        )


def find_exposed_ranges(report: Report, previous: Iterable[Report]) -> list[tuple[float, float]]:
    """Return the ranges that a person hid in a `previous` report and `report` does not hide."""
    if report.decision == "reject" or not report.media:
        return []
    hidden, exposed = report.get_redactions(), set[tuple[float, float]]()
    for segment in (segment for other in previous for segment in other.get_redactions()):
        if segment.status != "detected":
            covering = (other for other in hidden if _covers_regions(other, segment))
            intervals = IntervalIndex(covering, lambda other: (other.start, other.end))
            exposed.update(
                intervals.find_gaps(segment.start, min(segment.end, report.media.duration))
            )
    return sorted(exposed)


def _covers_regions(segment: Segment, other: Segment) -> bool:
    if segment.is_whole_frame or not segment.regions:
        return True
    return not other.is_whole_frame and segment.regions == other.regions
