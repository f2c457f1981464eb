"""The routes that accept uploads. `vidmod review` has none of them."""

import asyncio
import base64
import logging
import mimetypes
from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field

from vidmod.pipeline.records import hash_value
from vidmod.report import Action, Report
from vidmod.serve.context import CurrentPrincipal, CurrentService, translate_errors
from vidmod.serve.error_responses import describe_errors
from vidmod.serve.queue import tasks
from vidmod.serve.queue.job import Job, JobRequest
from vidmod.serve.queue.tasks import JobFiles
from vidmod.serve.routes import bodies
from vidmod.serve.routes.parameters import JobParameters, RequestParameters
from vidmod.storage import parse_location

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A retry with it returns the same job"),
]
IMAGE_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {"image/*": {}}},
    204: {"description": "With `Accept: image/*`, the policy rejects the image"},
}

router = APIRouter(responses=describe_errors(408, 422, 429))
log = logging.getLogger(__name__)


class ImageResponse(BaseModel):
    decision: Action
    report: Report
    media_type: str | None
    image: str | None = Field(description="The output in base64; null if the policy rejects it")


@router.post(
    "/images",
    response_model=ImageResponse,
    responses=IMAGE_RESPONSES | describe_errors(415),
    openapi_extra={"requestBody": {"required": True, "content": bodies.OPENAPI_CONTENT}},
)
async def moderate_image(
    request: Request,
    parameters: Annotated[RequestParameters, Query()],
    service: CurrentService,
    principal: CurrentPrincipal,
) -> Response:
    """Moderate a still image synchronously, and store nothing.

    With `Accept: image/*` the body is the output itself (204 if the image is rejected), and the
    decision is in the header `Vidmod-Decision`.
    """
    config = service.config
    overrides, _ = parameters.get_overrides(config, principal)  # a still has the lowest thresholds
    options = config.options.override(**overrides)
    service.queue.check_queue_length(service.still_executor.queued_count)
    with service.queue.create_temporary_directory() as directory:
        files = JobFiles.from_directory(directory)
        upload = await bodies.receive_upload(request, files.source)
        name = bodies.sanitize_name(parameters.name or upload.name)
        with translate_errors(files, name):
            task = partial(tasks.moderate_still, files.source, options)
            report, output = await asyncio.wrap_future(
                service.still_executor.submit(task, config.image_timeout_seconds)
            )
        image = output.read_bytes() if output else b""
    service.metrics.images.labels(report.decision).inc()
    media_type = mimetypes.guess_type(output)[0] or f"image/{output.suffix[1:]}" if output else None
    headers = {"Vidmod-Decision": report.decision, "Vidmod-Verdict": report.verdict}
    if request.headers.get("accept", "").startswith("image/"):
        return Response(image, 200 if output else 204, headers, media_type)
    response_body = ImageResponse(
        decision=report.decision,
        report=report.replace(input=name),
        media_type=media_type,
        image=base64.b64encode(image).decode() or None,
    )
    return Response(response_body.model_dump_json(), 200, headers, "application/json")


@router.post(
    "/jobs", status_code=202, openapi_extra={"requestBody": {"content": bodies.OPENAPI_CONTENT}}
)
async def add_job(
    request: Request,
    response: Response,
    parameters: Annotated[JobParameters, Query()],
    service: CurrentService,
    principal: CurrentPrincipal,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a video or an image. After a 202 response, the job survives any crash."""
    queue, config = service.queue, service.config
    overrides, max_thresholds = parameters.get_overrides(config, principal)
    urls = parameters.get_urls(config, principal)
    size = int(request.headers.get("content-length", 0))
    if parameters.input and (size or "transfer-encoding" in request.headers):
        raise HTTPException(400, "send either a body or ?input=, not both")
    find_job = partial(queue.store.find_by_idempotency_key, idempotency_key, principal.name)

    def compute_digest(upload: bodies.Upload) -> str:
        return hash_value([upload.digest, parameters.model_dump_json(exclude_none=True)])

    if job := await to_thread.run_sync(find_job):  # a replay needs no capacity
        upload, is_replay = await bodies.receive_upload(request, None), True
    else:
        await to_thread.run_sync(service.check_capacity, size)
        with queue.create_temporary_directory() as directory:
            source = None if parameters.input else JobFiles.from_directory(directory).source
            upload = await bodies.receive_upload(request, source, durable=True)
            name = parameters.name or (
                parse_location(parameters.input).name if parameters.input else upload.name
            )
            job_request = JobRequest(
                bodies.sanitize_name(name),
                principal.name,
                overrides,
                max_thresholds,
                sha256=None if parameters.input else upload.digest,
                input_url=urls.get("input"),
                output_url=urls.get("output"),
                report_url=urls.get("report"),
                idempotency_key=idempotency_key,
                request_digest=compute_digest(upload),
            )
            job = await to_thread.run_sync(queue.add_upload, directory, job_request)
        # A new job is named after `directory`. Otherwise a concurrent request used the key first.
        is_replay = job.id != directory.name
    if not is_replay:
        log.info("uploaded", extra={"job": job.id, "who": principal.name})
    elif job.request_digest == compute_digest(upload):
        response.headers["Idempotent-Replayed"] = "true"
    else:
        raise HTTPException(422, "this Idempotency-Key was used for another file or options")
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return queue.attach_status(job)
