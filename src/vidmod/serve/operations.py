"""Review operations: the edits that a client requests by segment id, and the rules for each."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import Field

from vidmod.errors import UsageError
from vidmod.postprocess.derivation import apply_review
from vidmod.redact import check_text
from vidmod.report import Report, Segment, UnitInterval
from vidmod.report.review_decisions import (
    create_decision,
    get_utc_now,
    hash_text,
    list_decision_ids,
    list_segment_ids,
)
from vidmod.report.segments import Note, SegmentId
from vidmod.serve.context import RequestModel

END_TOLERANCE_SECONDS = 0.005  # a typed time is rounded

EditableField = Literal[
    "category",
    "start",
    "end",
    "regions",
    "action",
    "style",
    "sound",
    "card_text",
    "pad",
    "margin",
    "note",
]


class SegmentOperation(RequestModel):
    id: SegmentId = Field(description="One of `segment_ids`")


class AcceptOperation(SegmentOperation):
    """Confirm a detection, or reverse its dismissal."""

    op: Literal["accept"]
    note: Note = None


class DismissOperation(SegmentOperation):
    """Dismiss a segment's original detection, whatever its current range."""

    op: Literal["dismiss"]
    label: str | None = None
    note: Note = None


class RemoveOperation(SegmentOperation):
    """Remove a manual segment."""

    op: Literal["remove"]


class UpdateOperation(SegmentOperation):
    """Set fields of a segment, which accepts a detection. Null restores a setting's default."""

    op: Literal["update"]
    fields: dict[EditableField, Any]


class AddOperation(RequestModel):
    """Add a manual segment."""

    op: Literal["add"]
    id: SegmentId = Field(description="Any unused id")
    fields: dict[EditableField, Any]


class RestoreOperation(SegmentOperation):
    """Continue from an earlier version of a segment, to undo an edit or to merge concurrent ones.

    If another client has changed the segment, its review decision is kept too, under a new id.
    """

    op: Literal["restore"]
    segment: Segment | None = Field(description="From an earlier response; null if it was absent")
    replaces: str | None = Field(None, description="The `origin.digest` of the saved version")


class ThresholdOperation(RequestModel):
    """Set a category's threshold. If another client has changed it, the lower value is kept."""

    op: Literal["set_threshold"]
    category: str
    threshold: UnitInterval
    replaces: UnitInterval | None = Field(None, description="The saved value that the client saw")


Operation = Annotated[
    AcceptOperation
    | DismissOperation
    | RemoveOperation
    | UpdateOperation
    | AddOperation
    | RestoreOperation
    | ThresholdOperation,
    Field(discriminator="op"),
]


def apply_operations(report: Report, operations: Sequence[Operation], by: str) -> Report:
    """Return `report` after the `operations` of the reviewer `by`.

    Raises:
        HTTPException: An operation is invalid. The header `Vidmod-Operation` has its index.
    """
    editor = _ReportEditor(report)
    for index, operation in enumerate(operations):
        try:
            editor.apply_operation(operation)
        except UsageError as error:
            raise HTTPException(
                400, error.format_detail(), {"Vidmod-Operation": str(index)}
            ) from None
    return editor.build_report(by)


def get_thresholds(report: Report) -> dict[str, float]:
    return {series.category: report.get_threshold(series) for series in report.traces}


class _ReportEditor:
    """Collects edited segments, so that any number of operations needs one derivation."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._saved_segments = dict(zip(list_segment_ids(report), report.segments, strict=True))
        self._saved_decisions = dict(zip(list_decision_ids(report), report.rulings, strict=True))
        self._edited_segments: dict[str, Segment | None] = {}
        self._replaced_ids: set[str] = set()
        self._thresholds = get_thresholds(report)

    def apply_operation(self, operation: Operation) -> None:
        if isinstance(operation, ThresholdOperation):
            if (current := self._thresholds.get(operation.category)) is None:
                raise UsageError(f"the report has no scores for {operation.category!r}")
            ceiling = 1 if operation.replaces in (None, current) else current
            self._thresholds[operation.category] = min(operation.threshold, ceiling)
            return
        id = operation.id
        if isinstance(operation, RestoreOperation):
            matches = [
                i for i, d in self._saved_decisions.items() if d.digest == operation.replaces
            ]
            self._replaced_ids.update([id] if id in matches else matches[:1])
            self._edited_segments[id] = operation.segment
            return
        if id not in self._edited_segments:
            self._replaced_ids.add(id)
        segment = self._edited_segments.get(id, self._saved_segments.get(id))
        self._edited_segments[id] = _edit_segment(segment, operation, self._report)

    def build_report(self, by: str) -> Report:
        report, saved = self._report, self._saved_decisions
        decisions = {id: d for id, d in saved.items() if id not in self._replaced_ids}
        restored_detections = []
        for id, segment in self._edited_segments.items():
            decision = None
            if segment and segment.status != "detected":
                decision = create_decision(segment, report).replace(
                    id=id, by=by, decided=get_utc_now()
                )
            elif segment and id in self._replaced_ids and id in saved:
                restored_detections.append(segment)  # needed if no score series derives it
            if decision and (previous := saved.get(id)) and decision.note == previous.note:
                if decision.has_same_effect(previous):
                    decisions[id] = previous  # a repeated request changes nothing
                    continue
                if decision.status != previous.status and previous.by != by:
                    decision = decision.replace(
                        note=None
                    )  # it is another's reason for the opposite
            if conflicting := decisions.pop(id, None):
                new_id = hash_text(f"{id} {conflicting.digest}")
                decisions[new_id] = conflicting.replace(id=new_id)
            if decision:
                decisions[id] = decision
        if decisions == saved and self._thresholds == get_thresholds(report):
            return report
        edited = report.replace(
            rulings=list(decisions.values()), segments=report.segments + restored_detections
        )
        return apply_review(edited, None, self._thresholds, by, previous=report)


def _edit_segment(
    segment: Segment | None, operation: SegmentOperation | AddOperation, report: Report
) -> Segment | None:
    """Return `segment` after `operation`, or None if that removes it."""
    if isinstance(operation, AddOperation):
        if segment:
            raise UsageError(f"a segment already has the id {operation.id!r}")
        added = _set_fields({}, operation.fields, report)
        if added.regions and not added.with_report_defaults(report).hides_pixels:
            return added.replace(category="manual")  # its category's rule would ignore the regions
        return added
    if segment is None:
        raise UsageError(f"no segment has the id {operation.id!r}; read the report again")
    if isinstance(operation, AcceptOperation | DismissOperation) and operation.note:
        segment = segment.replace(note=operation.note)
    match operation, segment.status:
        case RemoveOperation(), "manual":
            return None
        case RemoveOperation(), _:
            raise UsageError("a detection cannot be removed; dismiss it")
        case DismissOperation(), "manual":
            raise UsageError("an added segment cannot be dismissed; remove it")
        case DismissOperation(label=label), status:
            detection = segment.origin and status == "accepted" and segment.origin.detection
            return segment.replace(**dict(detection or {}), status="dismissed", label=label)
        case UpdateOperation(fields=fields), "dismissed" if fields.keys() == {"note"}:
            return _set_fields(dict(segment), fields, report)
        case UpdateOperation(), "dismissed":  # it could dismiss detections that nobody reviewed
            raise UsageError("the segment is dismissed; accept it to change it")
        case UpdateOperation(fields=fields), _:
            return _set_fields(dict(_accept_segment(segment)), fields, report)
    return _accept_segment(segment)


def _accept_segment(segment: Segment) -> Segment:
    if segment.status == "manual":
        return segment
    origin = segment.origin
    # A dismissal may cover part of a detection, and the decision must not extend to the rest.
    if origin and (segment.status == "dismissed" or not origin.detection):
        origin = origin.replace(detection=segment.to_range())
    return segment.replace(status="accepted", label=None, origin=origin)


def _set_fields(
    current: dict[str, Any], fields: dict[EditableField, Any], report: Report
) -> Segment:
    """Return a segment with the `current` values and the new `fields`, which are validated."""
    segment = Segment.parse(current | fields, UsageError)
    if report.media and fields.keys() & {"start", "end"}:
        duration = report.media.duration
        is_late = "end" in fields and segment.end > duration + END_TOLERANCE_SECONDS
        if segment.start >= duration or (current and is_late):
            raise UsageError(f"the file ends at {duration:g} s")
    if fields.keys() & {"style", "card_text"}:
        check_card_text(segment, report)
    needs_redaction = fields.get("style") or fields.get("sound") in ("mute", "bleep")
    if needs_redaction and "action" not in fields and not segment.is_redacted:
        return segment.replace(action="blur")
    return segment


def check_card_text(segment: Segment, report: Report) -> None:
    """Raise `UsageError` if `segment` shows a card whose text cannot be drawn."""
    resolved = segment.with_report_defaults(report)
    if resolved.style == "card" and resolved.card_text:
        check_text(resolved.card_text)
