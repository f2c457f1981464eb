"""The routes for content that is uploaded again: earlier reviews, and the blocklist."""

from functools import partial

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from vidmod.report import Report, Segment
from vidmod.serve import page_tasks
from vidmod.serve.context import (
    CurrentJob,
    CurrentPrincipal,
    CurrentService,
    ScannedJob,
    translate_errors,
)
from vidmod.serve.error_responses import describe_errors
from vidmod.serve.operations import RestoreOperation
from vidmod.serve.queue.job import Job
from vidmod.serve.queue.store import JobFilter
from vidmod.serve.routes.edits import Edits

MAX_EARLIER_REVIEWS = 20

router = APIRouter()


class BlocklistResult(BaseModel):
    entry: str = Field(description="The id that `vidmod blocklist remove` takes")


@router.get("/jobs/{id}/earlier-reviews")
def list_earlier_reviews(
    job: CurrentJob, service: CurrentService, principal: CurrentPrincipal
) -> list[Job]:
    """List the other reviewed jobs with identical bytes, the latest review first.

    A submitter gets only its own jobs.
    """
    if job.sha256 is None:
        return []
    job_filter = JobFilter(owner=principal.required_owner, reviewed=True, sha256=job.sha256)
    jobs = service.queue.store.list_jobs("reviewed", job_filter, MAX_EARLIER_REVIEWS)
    return [service.queue.attach_status(other) for other in jobs if other.id != job.id]


@router.post("/jobs/{id}/blocklist", responses=describe_errors(409, 422, 423))
async def add_to_blocklist(
    job: ScannedJob, service: CurrentService, principal: CurrentPrincipal, request: Request
) -> BlocklistResult:
    """Add the job's input to the server's `--blocklist`, and reject the job as reviewed."""
    queue, options = service.queue, service.config.options
    if not options.scan.blocklist:
        raise HTTPException(409, "the server has no blocklist; start it with --blocklist")
    await to_thread.run_sync(queue.check_idle, job.id)
    files = queue.get_files(job.id)
    with translate_errors(files, job.name):
        task = partial(
            page_tasks.add_to_blocklist, files, job.name, options.scan.blocklist, options
        )
        request.state.detail = entry_id = await service.run_page_task(task, request)

    def reject_input(report: Report) -> Report:
        assert report.media
        segment = Segment(category="blocklist", start=0, end=report.media.duration, action="reject")
        # Unlike `add`, `restore` can be repeated.
        operation = RestoreOperation(op="restore", id="blocklist", segment=segment)
        return Edits(operations=[operation], reviewed=True).apply_to(report, principal.name)

    await to_thread.run_sync(partial(queue.save_edits, job.id, reject_input, render=False))
    return BlocklistResult(entry=entry_id)
