"""The routes that return, list, claim, retry and delete jobs."""

from pathlib import PurePath
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from vidmod.report import Action, Verdict
from vidmod.serve.context import (
    CurrentJob,
    CurrentPrincipal,
    CurrentService,
    ScannedJob,
    check_unclaimed,
    find_job,
)
from vidmod.serve.error_responses import describe_errors
from vidmod.serve.queue.audit_log import AuditEvent
from vidmod.serve.queue.job import Job, State
from vidmod.serve.queue.store import JobFilter, Order
from vidmod.serve.routes.revisions import check_output

router = APIRouter()


class JobList(BaseModel):
    jobs: list[Job]
    total: int


@router.get("/jobs")
def list_jobs(
    service: CurrentService,
    principal: CurrentPrincipal,
    order: Order = "newest",
    search: Annotated[
        str | None, Query(description="Part of a name, or a whole id or SHA-256")
    ] = None,
    sha256: Annotated[
        str | None, Query(pattern="^[0-9a-fA-F]{64}$", description="Of the input")
    ] = None,
    state: State | None = None,
    verdict: Verdict | None = None,
    decision: Action | None = None,
    reviewed: bool | None = None,
    borderline: Annotated[bool | None, Query(description="Whether `doubts` is above 0")] = None,
    owner: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
) -> JobList:
    """List jobs. With `order=score`, the highest score is first and reviewed jobs are last."""
    if owner is not None and not principal.can_access(owner):
        return JobList(jobs=[], total=0)
    owner, sha256 = principal.required_owner or owner, sha256 and sha256.lower()
    queue = service.queue
    job_filter = JobFilter(state, verdict, decision, owner, reviewed, search, borderline, sha256)
    jobs = map(queue.attach_status, queue.store.list_jobs(order, job_filter, limit, offset))
    return JobList(jobs=list(jobs), total=queue.store.count_jobs(job_filter))


@router.get("/jobs/{id}/history")
def get_history(id: str, service: CurrentService, principal: CurrentPrincipal) -> list[AuditEvent]:
    """Return the job's audit events, oldest first, even after it has been deleted."""
    events = service.queue.store.audit_log.list_events(id)
    if not events or not principal.can_access(events[0].who):
        raise HTTPException(404, "there is no such job")
    return events


@router.post("/claims", response_model=Job, responses={204: {"description": "No job needs review"}})
def claim_next(service: CurrentService, principal: CurrentPrincipal) -> Job | Response:
    """Claim the highest-scoring unclaimed, unreviewed job that needs a review."""
    return service.queue.store.claim_job(principal.name) or Response(status_code=204)


@router.put("/jobs/{id}/claim", responses=describe_errors(423))
def claim_job(job: CurrentJob, service: CurrentService, principal: CurrentPrincipal) -> Job:
    """Claim the job, so that other reviewers cannot edit it for ten minutes."""
    service.queue.store.claim_job(principal.name, job.id)
    check_unclaimed(job := find_job(job.id, service), principal)
    return job


@router.delete("/jobs/{id}/claim", status_code=204, responses=describe_errors(423))
def release_job(job: CurrentJob, service: CurrentService, principal: CurrentPrincipal) -> None:
    """Release the claim. An administrator may release any reviewer's claim."""
    if principal.role != "admin":
        check_unclaimed(job, principal)
    service.queue.store.release_claim(job.id)


@router.post("/jobs/{id}/retry", status_code=202, responses=describe_errors(409))
def retry_job(job: CurrentJob, service: CurrentService) -> Job:
    """Queue a failed or postponed job to start now."""
    return service.queue.retry_job(job.id)


@router.delete("/jobs/{id}", status_code=204)
def delete_job(job: CurrentJob, service: CurrentService, principal: CurrentPrincipal) -> None:
    """Stop the job if it is running, and delete it with all the files that vidmod keeps for it."""
    service.queue.delete_job(job.id, principal.name)


@router.get("/jobs/{id}")
def get_job(job: CurrentJob) -> Job:
    return job


@router.get(
    "/jobs/{id}/output",
    response_class=FileResponse,
    dependencies=[Depends(check_output)],
    responses=describe_errors(409, 412),
)
def get_output(job: ScannedJob, service: CurrentService) -> FileResponse:
    """Return the redacted file. An output that predates an edit is never served."""
    if job.decision == "reject":
        raise HTTPException(409, f"{job.name}: rejected, so there is no output")
    files = service.queue.get_files(job.id)
    path = files.output or files.directory / (job.output or "")
    if job.output is None or not path.is_file():
        remedy = "try again shortly" if job.is_busy else "render it"
        raise HTTPException(409, job.error or f"{job.name}: has no current output; {remedy}")
    return FileResponse(path, filename=f"{PurePath(job.name).stem}.blurred{path.suffix}")
