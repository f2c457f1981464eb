"""The routes that read, edit and render a report. None of them runs a model."""

from collections.abc import Iterator
from typing import Annotated, Self

from fastapi import APIRouter, Header, HTTPException, Request, Response
from pydantic import BaseModel, Field, model_validator

from vidmod.pipeline.records import hash_redactions
from vidmod.pipeline.stored_results import OutputState
from vidmod.postprocess.derivation import apply_review, copy_decisions
from vidmod.report import Action, Report, ScoredRange, Segment, UnitInterval, Verdict
from vidmod.report.explanation import format_range
from vidmod.report.review_decisions import get_utc_now, list_segment_ids
from vidmod.report.segments import Note
from vidmod.serve.context import CurrentPrincipal, CurrentService, RequestModel, ScannedJob, Service
from vidmod.serve.error_responses import describe_errors
from vidmod.serve.operations import Operation, apply_operations, check_card_text, get_thresholds
from vidmod.serve.queue.job import Job
from vidmod.serve.routes.revisions import (
    CurrentReport,
    Revision,
    check_revision,
    compute_revision,
    load_report,
)
from vidmod.utils.files import make_printable

router = APIRouter(responses=describe_errors(409, 412, 422))


class Edits(RequestModel):
    operations: list[Operation] = Field([], description="Edits by segment id, applied in order")
    segments: list[Segment] | None = Field(None, description="The full list; null keeps it")
    thresholds: dict[str, UnitInterval] = Field({}, description="By category")
    copy_from: str | None = Field(
        None, description="A job in `earlier-reviews`, whose decisions are added"
    )
    note: Note = None
    reviewed: bool = Field(False, description="Mark the review as finished")
    reopened: bool = Field(False, description="Mark the review as unfinished")

    @model_validator(mode="after")
    def _check_exclusive(self) -> Self:
        if self.operations and self.segments is not None:
            raise ValueError("send either operations or segments, not both")
        if self.copy_from and self.segments is not None:
            raise ValueError("send either copy_from or segments, not both")
        return self

    def apply_to(self, saved: Report, by: str, source: Report | None = None) -> Report:
        """Return the edited report. A changed redaction reopens a finished review.

        `source` is the report of `copy_from`.
        """
        report = apply_operations(saved, self.operations, by) if self.operations else saved
        if source:
            report = copy_decisions(report, source, by)
        for segment in self.segments or ():
            if not segment.is_unmodified:
                check_card_text(segment, report)
        if self.segments is not None or self.thresholds:
            report = apply_review(report, self.segments, self.thresholds, by=by)
        if self.reviewed:
            return report.replace(reviewed=get_utc_now())
        if self.reopened or (report.reviewed and hash_redactions(report) != hash_redactions(saved)):
            return report.replace(reviewed=None)
        return report

    def summarize_actions(self) -> str | None:
        actions = {
            "edited": self.operations
            or self.segments is not None
            or self.thresholds
            or self.copy_from,
            "finished": self.reviewed,
            "reopened": self.reopened and not self.reviewed,
        }
        return " and ".join(word for word, applies in actions.items() if applies) or None


class EditResult(BaseModel):
    """The parts of a report that edits change."""

    verdict: Verdict
    decision: Action
    reason: str
    segments: list[Segment]
    segment_ids: list[str] = Field(description="The id of each of `segments`")
    thresholds: dict[str, float] = Field(description="The effective value for each category")
    doubts: list[ScoredRange]
    notes: list[str]


def _create_result(report: Report, response: Response) -> EditResult:
    response.headers["ETag"] = compute_revision(report)
    derived = {"segment_ids": list_segment_ids(report), "thresholds": get_thresholds(report)}
    return EditResult.model_validate(dict(report) | derived)


def _load_source_report(edits: Edits, job: Job, service: Service) -> Report | None:
    """Return the report of `edits.copy_from`, without its notes if it is another submitter's."""
    if edits.copy_from is None:
        return None
    other = service.queue.store.get_job(edits.copy_from)
    if not (other and other.reviewed and job.sha256 and other.sha256 == job.sha256):
        raise HTTPException(409, "copy_from: is not a reviewed job with the same input")
    report = load_report(other, service)
    if other.owner == job.owner:
        return report
    return report.replace(rulings=[decision.replace(note=None) for decision in report.rulings])


def _list_new_notes(report: Report, previous: Report) -> Iterator[tuple[str, str]]:
    """Yield the subject and the text of each note in `report` that `previous` lacks."""
    previous_segments = dict(zip(list_segment_ids(previous), previous.segments, strict=True))
    for id, segment in zip(list_segment_ids(report), report.segments, strict=True):
        before = previous_segments.get(id)
        if segment.note and not (
            before and (before.note, before.status) == (segment.note, segment.status)
        ):
            status = "added" if segment.status == "manual" else segment.status
            yield f"{status} {segment.category}{format_range(segment, report)}", segment.note


class OutputStatus(BaseModel):
    name: str | None
    status: OutputState


@router.get("/jobs/{id}/report", response_model=Report)
def get_report(report: CurrentReport) -> Response:
    """Return the report. Its ETag identifies the revision, for `If-Match` and `?revision=`."""
    return Response(report.to_json(), 200, {"ETag": compute_revision(report)}, "application/json")


@router.post("/jobs/{id}/decide", response_model_exclude_none=True)
def try_edits(
    job: ScannedJob,
    report: CurrentReport,
    edits: Edits,
    service: CurrentService,
    principal: CurrentPrincipal,
    response: Response,
) -> EditResult:
    """Return the result of these edits without saving them. With none, it lists the segment ids."""
    source = _load_source_report(edits, job, service)
    return _create_result(edits.apply_to(report, principal.name, source), response)


@router.put("/jobs/{id}/report", response_model_exclude_none=True, responses=describe_errors(423))
def save_edits(
    job: ScannedJob,
    edits: Edits,
    service: CurrentService,
    principal: CurrentPrincipal,
    request: Request,
    response: Response,
    if_match: Annotated[str | None, Header()] = None,
) -> EditResult:
    """Save edits. If they change the redaction, the output is withdrawn until it is rendered."""
    source = _load_source_report(edits, job, service)
    notes: list[tuple[str | None, str]] = []

    def edit_report(report: Report) -> Report:
        check_revision(job, report, if_match)
        edited = edits.apply_to(report, principal.name, source)
        notes.extend(_list_new_notes(edited, report))
        return edited

    report = service.queue.save_edits(job.id, edit_report, render=edits.reviewed)
    for subject, note in notes + ([(None, edits.note)] if edits.note else []):
        service.queue.store.audit_log.add_event(job.id, principal.name, "noted", subject, note)
    request.state.detail = edits.summarize_actions()
    if job.reviewed and not report.reviewed and not edits.reopened:
        report = report.replace(notes=[*report.notes, "reopened the file for review"])
    return _create_result(report, response)


@router.get("/jobs/{id}/output-status", include_in_schema=False)
def get_output_status(
    job: ScannedJob, report: CurrentReport, service: CurrentService
) -> OutputStatus:
    """Return the status of the file at the output path."""
    if local := service.queue.get_files(job.id).local_output:
        return OutputStatus(name=make_printable(local.path.name), status=local.get_status(report))
    if job.output:
        return OutputStatus(name=job.output, status="current")
    is_withdrawn = job.state == "done" and job.decision != "reject"
    return OutputStatus(name=None, status="removed" if is_withdrawn else "none")


@router.post("/jobs/{id}/render", status_code=202, responses=describe_errors(423))
def render_job(
    job: ScannedJob, service: CurrentService, replace: bool = False, revision: Revision = None
) -> Job:
    """Render the saved report. `vidmod review` overwrites a foreign file only with `replace`."""
    local_output = service.queue.get_files(job.id).local_output

    def check_report(report: Report) -> None:
        check_revision(job, report, revision)
        if local_output and not replace and local_output.get_status(report) == "foreign":
            raise HTTPException(412, f"{make_printable(local_output.path.name)} already exists")

    return service.queue.render_job(job.id, check_report)
