"""The routes that export review decisions in other formats, and report an export's progress."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse

from vidmod.errors import UsageError, describe_unknown
from vidmod.export.formats import FORMATS
from vidmod.serve import page_tasks
from vidmod.serve.context import CurrentPrincipal, CurrentService, ScannedJob, translate_errors
from vidmod.serve.error_responses import describe_errors
from vidmod.serve.routes.revisions import CurrentReport
from vidmod.utils.progress import Progress

MAX_NAMES_IN_HEADER = 2  # proxies limit a header's length, and the archive itself lists them all

router = APIRouter(responses=describe_errors(422))
_progress_by_ticket: dict[tuple[str, str | None], dict[str, float | None]] = {}


def _create_progress_callback(
    principal: CurrentPrincipal,
    ticket: Annotated[str | None, Query(include_in_schema=False)] = None,
) -> Iterator[Progress]:
    # The callback may outlive the request, so it must not write to the map itself.
    entry = _progress_by_ticket[principal.name, ticket] = {"progress": None}

    def on_progress(stage: str, done: float, total: float | None) -> None:
        entry["progress"] = min(done / total, 1) if total else None

    try:
        yield on_progress
    finally:
        _progress_by_ticket.pop((principal.name, ticket), None)


ProgressCallback = Annotated[Progress, Depends(_create_progress_callback)]


@router.get("/progress/{ticket}", include_in_schema=False)
async def get_progress(ticket: str, principal: CurrentPrincipal) -> dict[str, float | None]:
    return _progress_by_ticket.get((principal.name, ticket), {"progress": None})


def _create_temporary_directory(service: CurrentService) -> Iterator[Path]:
    """Yield a directory that exists until the response has been sent."""
    with service.queue.create_temporary_directory() as directory:
        yield directory


TemporaryDirectory = Annotated[Path, Depends(_create_temporary_directory)]


@router.get(
    "/jobs/{id}/export/{format}", response_class=FileResponse, responses=describe_errors(409, 412)
)
async def export_report(
    job: ScannedJob,
    report: CurrentReport,
    format: str,
    service: CurrentService,
    request: Request,
    directory: TemporaryDirectory,
    progress: ProgressCallback,
) -> FileResponse:
    """Return the report in any format that `vidmod export` writes."""
    if format not in FORMATS:
        raise UsageError(describe_unknown("format", format, FORMATS))
    files = service.queue.get_files(job.id)
    task = partial(page_tasks.export_report, files, report, format, directory)
    with translate_errors(files, job.name):
        path = await service.run_page_task(task, request, progress)
    return FileResponse(path, filename=PurePath(job.name).stem + "".join(path.suffixes))


@router.get("/clips", response_class=FileResponse)
async def export_clips(
    service: CurrentService,
    principal: CurrentPrincipal,
    request: Request,
    directory: TemporaryDirectory,
    progress: ProgressCallback,
) -> FileResponse:
    """Return every review decision as a labeled clip, in a ZIP file for `vidmod adapt`.

    Decisions that yield no clip, and files that cannot be read, are listed in its
    `left-out.txt`, and counted in the header `Vidmod-Left-Out`.
    """
    queue = service.queue
    jobs = await to_thread.run_sync(queue.store.list_jobs)
    named_files = [(job.name, queue.get_files(job.id)) for job in jobs]
    task = partial(page_tasks.archive_clips, named_files, directory)
    archive, included, omissions = await service.run_page_task(task, request, progress)
    for index in included:
        queue.store.audit_log.add_event(jobs[index].id, principal.name, "viewed", "clips")
    summary = {
        "count": len(omissions),
        "first": [line[:200] for line in omissions[:MAX_NAMES_IN_HEADER]],
    }
    headers = {"Vidmod-Left-Out": json.dumps(summary)} if omissions else None
    return FileResponse(archive, filename="clips.zip", headers=headers)
