"""The routes that show the unredacted input to a reviewer, and a thumbnail of the result."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse

from vidmod.report import Box, Seconds, Segment
from vidmod.serve import page_tasks
from vidmod.serve.context import (
    CurrentPrincipal,
    CurrentService,
    RequestModel,
    ScannedJob,
    Service,
    translate_errors,
)
from vidmod.serve.error_responses import describe_errors
from vidmod.serve.queue.job import Job
from vidmod.serve.routes.exports import TemporaryDirectory

MAX_CACHED_PREVIEWS = 1000
Time = Annotated[float, Query(ge=0, le=10**7)]

router = APIRouter(responses=describe_errors(409, 422))


class BoxRequest(RequestModel):
    time: Seconds
    box: Box


@router.get("/jobs/{id}/preview", response_class=FileResponse)
async def get_preview(
    job: ScannedJob, service: CurrentService, request: Request, convert: bool = False
) -> FileResponse:
    """Return the unredacted input, transcoded if a browser cannot play it."""
    cache, key = service.preview_cache, (job.id, convert)
    if key not in cache:
        try:
            cache[key] = await _run_task(job, service, request, page_tasks.create_preview, convert)
        finally:
            service.queue.reconcile_files(job.id)
    path, media_type = _read_cache(cache, key)
    if not path.is_file():
        raise HTTPException(404, f"{job.name}: the file no longer exists")
    return FileResponse(path, media_type=media_type)


@router.get("/jobs/{id}/thumbnail", response_class=Response)
async def get_thumbnail(
    job: ScannedJob, service: CurrentService, principal: CurrentPrincipal, request: Request
) -> Response:
    """Return a small JPEG of one frame, with the saved report's redactions."""
    if job.decision == "reject":
        raise HTTPException(409, f"{job.name}: rejected, so there is no output")
    if principal.role == "submitter" and not job.output:  # an unfinished edit may expose the input
        raise HTTPException(409, f"{job.name}: has no current output")
    cache, key = service.thumbnail_cache, (job.id, job.report_modified)
    if key not in cache:
        cache[key] = await _run_task(job, service, request, page_tasks.create_thumbnail)
    return Response(_read_cache(cache, key), media_type="image/jpeg")


def _read_cache[Key, Value](cache: dict[Key, Value], key: Key) -> Value:
    """Return the value of `key`, and evict the least recently used entries over the limit."""
    value = cache[key] = cache.pop(key)
    while len(cache) > MAX_CACHED_PREVIEWS:
        del cache[next(iter(cache))]
    return value


@router.get("/jobs/{id}/preview/piece", include_in_schema=False)
async def get_piece(
    job: ScannedJob,
    service: CurrentService,
    request: Request,
    directory: TemporaryDirectory,
    start: Time,
    end: Time = math.inf,
) -> FileResponse:
    """Return a time range of the input as an MP4 media segment."""
    path = directory / "piece.mp4"
    await _run_task(job, service, request, page_tasks.write_media_segment, path, start, end)
    return FileResponse(path, media_type="video/mp4")


@router.get("/jobs/{id}/preview/crop", include_in_schema=False)
async def get_crop(
    job: ScannedJob,
    query: Annotated[BoxRequest, Query()],
    service: CurrentService,
    request: Request,
) -> Response:
    """Return a small JPEG of a box in one frame of the unredacted input."""
    jpeg = await _run_task(job, service, request, page_tasks.crop_frame, query.time, query.box)
    return Response(jpeg, media_type="image/jpeg")


@router.get("/jobs/{id}/playback", include_in_schema=False)
async def get_playback(
    job: ScannedJob, service: CurrentService, request: Request
) -> dict[str, bool]:
    """Return whether a browser can play the input directly, without media segments."""
    return {"direct": await _run_task(job, service, request, page_tasks.is_playable)}


@router.get("/jobs/{id}/frames", include_in_schema=False)
async def get_frames(job: ScannedJob, service: CurrentService, request: Request) -> list[float]:
    return await _run_task(job, service, request, page_tasks.list_frame_times)


@router.post("/jobs/{id}/follow", include_in_schema=False, response_model_exclude_none=True)
async def follow_box(
    job: ScannedJob, body: BoxRequest, service: CurrentService, request: Request
) -> Segment:
    """Track the content of a box through its shot, and return the segment without saving it."""
    return await _run_task(job, service, request, page_tasks.track_box, body.time, body.box)


async def _run_task[T](
    job: Job, service: Service, request: Request, task: Callable[..., T], *arguments: object
) -> T:
    """Run `task(files, *arguments, options, progress)` in a worker process."""
    files = service.queue.get_files(job.id)
    with translate_errors(files, job.name):
        bound_task = partial(task, files, *arguments, service.config.options)
        return await service.run_page_task(bound_task, request)
