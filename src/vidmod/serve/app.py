"""The ASGI application: the routes, the review page, the middleware and the error handlers."""

import logging
import mimetypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from vidmod import __version__
from vidmod.errors import VidmodError
from vidmod.serve.access import Authenticator
from vidmod.serve.config import format_parameter
from vidmod.serve.context import (
    CurrentService,
    Service,
    authorize_request,
    get_http_status,
)
from vidmod.serve.error_responses import ERROR_DESCRIPTIONS, RETRY_AFTER, describe_errors
from vidmod.serve.middleware import SecurityMiddleware
from vidmod.serve.queue.job_queue import QueueFullError
from vidmod.serve.routes import edits, exports, jobs, known_media, previews, session, uploads
from vidmod.storage.sqlite import DiskError

STATIC_DIRECTORY = Path(__file__).parent / "static"
# Browsers require these media types, and the Windows registry may specify others.
STATIC_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

public_router = APIRouter()
router = APIRouter()
log = logging.getLogger(__name__)


@public_router.get("/", include_in_schema=False)
def get_page() -> FileResponse:
    return FileResponse(STATIC_DIRECTORY / "index.html", media_type="text/html")


@public_router.get("/health", responses=describe_errors(503))
async def get_health(service: CurrentService) -> dict[str, str]:
    """Return 200 unless the server needs a restart. Requires no key."""
    if not service.is_healthy:
        raise HTTPException(503, "a background task has stopped; see the log, and restart")
    return {"status": "ok"}


@public_router.get("/ready", responses=describe_errors(503))
async def get_readiness(service: CurrentService) -> dict[str, str]:
    """Return 200 if an upload would be accepted: neither the disk nor the queue is full."""
    try:
        await to_thread.run_sync(service.check_capacity)
    except (QueueFullError, DiskError) as error:
        raise HTTPException(503, str(error), RETRY_AFTER) from None
    return await get_health(service)


@router.get("/metrics", response_class=Response)
def get_metrics(service: CurrentService) -> Response:
    """Return the metrics in Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def create_app(service: Service, authenticator: Authenticator) -> FastAPI:
    for suffix, media_type in STATIC_MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    config = service.config
    app = FastAPIOffline(
        title="vidmod",
        summary="Find the fight in a video and hide it.",
        version=__version__,
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service, app.state.authenticator = service, authenticator
    # The middleware authenticates; `HTTPBearer` only adds the scheme to the OpenAPI schema.
    private_router = APIRouter(
        dependencies=[
            Security(HTTPBearer(auto_error=False)),
            Depends(authorize_request, scope="function"),
        ],
        responses=describe_errors(400, 401, 403, 413, 503, 507),
    )
    if config.uploads:
        private_router.include_router(uploads.router, prefix="/v1", tags=["uploads"])
    private_router.include_router(jobs.router, prefix="/v1", tags=["jobs"])
    for routes in (edits, known_media, previews, exports, session):
        private_router.include_router(routes.router, prefix="/v1", tags=["review"])
    private_router.include_router(router, tags=["operation"])
    app.include_router(private_router)
    app.include_router(public_router, tags=["operation"])
    app.mount("/page", StaticFiles(directory=STATIC_DIRECTORY))
    for error_type in (VidmodError, OSError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    app.add_exception_handler(405, _handle_wrong_method)
    limits = {"/v1/jobs": config.max_upload_megabytes, "/v1/images": config.max_image_megabytes}
    app.add_middleware(
        SecurityMiddleware,
        authenticator=authenticator,
        upload_megabytes=limits,
        stall_seconds=config.stall_seconds,
    )
    app.add_middleware(service.metrics.wrap_with_timer)
    app.openapi = partial(_build_openapi_schema, app.openapi)  # type: ignore[method-assign]
    return app


def _build_openapi_schema(generate_schema: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Replace FastAPI's 422 validation responses, as vidmod returns 400, and document 404."""
    schema = generate_schema()
    for path, operations in schema["paths"].items():
        for responses in (operation["responses"] for operation in operations.values()):
            if "HTTPValidationError" in str(responses.get("422")):
                del responses["422"]
            if "{id}" in path:
                responses["404"] = responses["400"] | {"description": ERROR_DESCRIPTIONS[404]}
    for name in ("HTTPValidationError", "ValidationError"):
        schema["components"]["schemas"].pop(name, None)
    return schema


async def _handle_wrong_method(request: Request, error: Exception) -> Response:
    """Return 405 with every allowed method. Starlette lists only those of the first route."""
    allowed = {
        method.upper()
        for path, operations in request.app.openapi()["paths"].items()
        if compile_path(path)[0].match(request.scope["path"])
        for method in operations
    }
    headers = {"Allow": ", ".join(sorted(allowed))} if allowed else getattr(error, "headers", None)
    return JSONResponse({"detail": f"{request.method} is not allowed here"}, 405, headers)


async def _handle_error(request: Request, error: Exception) -> Response:
    """Return `error` as a one-line `detail`."""
    if isinstance(error, VidmodError | OSError):
        status, detail = get_http_status(error), getattr(error, "strerror", None) or str(error)
        if isinstance(error, VidmodError):
            detail = error.format_message(format_parameter)
        if status == 507:
            detail = "the disk is full; send it again later"
        if status >= 500:
            log.error("%s", error, extra={"job": request.path_params.get("id")})
        return JSONResponse(
            {"detail": detail}, status, RETRY_AFTER if status in (429, 503, 507) else None
        )
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location, message = ".".join(map(str, first_error["loc"][1:])), first_error["msg"]
        if first_error["type"] == "value_error":
            message = str(first_error["ctx"]["error"])
        if first_error["type"] == "json_invalid":
            location = f"not valid JSON at character {location}"
            message = first_error["ctx"]["error"]
        detail = ": ".join(filter(None, [location, message]))
        return JSONResponse({"detail": detail}, 400)
    return JSONResponse({"detail": "the upload was interrupted"}, 400)
