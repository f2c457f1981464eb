"""The routes with which the review page signs in and out."""

from fastapi import APIRouter, Request, Response

from vidmod.export.formats import FORMATS, VIDEO_ONLY_FORMATS
from vidmod.options.categories import CATEGORIES
from vidmod.serve.context import CurrentPrincipal, CurrentService
from vidmod.serve.middleware import get_cookie_name, get_session
from vidmod.serve.page_tasks import is_export_available

router = APIRouter(include_in_schema=False)


@router.post("/session")
def open_session(
    request: Request, response: Response, service: CurrentService, principal: CurrentPrincipal
) -> dict[str, object]:
    """Set the session cookie, and return the principal and the server's capabilities."""
    if session := get_session(request):
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            get_cookie_name(request), session, secure=secure, httponly=True, samesite="strict"
        )
    return {
        "name": principal.name,
        "role": principal.role,
        "requires_key": request.app.state.authenticator.requires_key,
        "uploads": service.config.uploads,
        "has_blocklist": bool(service.config.options.scan.blocklist),
        "max_upload_megabytes": service.config.max_upload_megabytes,
        "categories": list(CATEGORIES),
        "exports": {name: f.title for name, f in FORMATS.items() if is_export_available(name)},
        "video_only_exports": VIDEO_ONLY_FORMATS,
    }


@router.delete("/session", status_code=204)
def close_session(request: Request, response: Response) -> None:
    response.delete_cookie(get_cookie_name(request), httponly=True, samesite="strict")
