"""Authentication, origin checks and body limits, applied before a request is read."""

import asyncio
import hashlib
import logging
import time
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vidmod.errors import VidmodError
from vidmod.serve.access import AuthenticationError, Authenticator, Principal
from vidmod.serve.config import MEGABYTE
from vidmod.serve.keys import derive_session

MAX_EDIT_MEGABYTES = 32  # a body other than an upload is held in memory
MIN_BYTES_PER_SECOND = 1000  # a slower upload counts as stalled

# These serve only static content and status, which a browser needs before it has a token.
PUBLIC_PATHS = ("/", "/docs", "/openapi.json", "/health", "/ready")
PUBLIC_PREFIXES = ("/page/", "/docs/assets/")

SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; base-uri 'none'; form-action 'none';"
        " frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Swagger UI starts from an inline script.
DOCS_POLICY = "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'"
DOCS_HEADERS = SECURITY_HEADERS | {"Content-Security-Policy": DOCS_POLICY}

log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def get_cookie_name(request: Request) -> str:
    """Return a cookie name unique to the host and port, as browsers share cookies across ports."""
    return f"vidmod_{hashlib.sha256(request.headers.get('host', '').encode()).hexdigest()[:12]}"


def get_session(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return derive_session(secret.strip())
    return request.cookies.get(get_cookie_name(request), "")


class SecurityMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        upload_megabytes: dict[str, float],
        stall_seconds: float,
    ) -> None:
        self._app, self._authenticator = app, authenticator
        self._upload_megabytes, self._stall_seconds = upload_megabytes, stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        megabytes = self._upload_megabytes.get(scope["path"], MAX_EDIT_MEGABYTES)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = DOCS_HEADERS if scope["path"] == "/docs" else SECURITY_HEADERS
                MutableHeaders(scope=message).update(headers)
            await send(message)

        app = self._app
        try:
            self._check_host(request)
            _check_origin(request)
            if scope["path"] not in PUBLIC_PATHS and not scope["path"].startswith(PUBLIC_PREFIXES):
                request.state.principal = self._authenticate(request)
            _check_size(int(request.headers.get("content-length", 0)), megabytes)
        except HTTPException as error:
            app = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        except AuthenticationError as error:
            app = JSONResponse({"detail": str(error)}, 401, {"WWW-Authenticate": "Bearer"})
        except VidmodError as error:
            log.error("the keys cannot be read: %s", error)
            app = JSONResponse({"detail": "the keys cannot be read; see the log"}, 503)
        limiter = _BodyLimiter(receive, megabytes, self._stall_seconds)
        return await app(scope, limiter.receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """Prevent DNS rebinding to 127.0.0.1, which matters only when no key is required."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        except ValueError:
            host = None
        if not self._authenticator.requires_key and not is_loopback(host or ""):
            raise HTTPException(403, "without a token, the Host header must be a loopback name")

    def _authenticate(self, request: Request) -> Principal:
        principal = self._authenticator.authenticate(get_session(request))
        # Tabs share the cookie, so the page names the user whose edits it holds.
        if unquote(request.headers.get("vidmod-user", "")) not in ("", principal.name):
            raise AuthenticationError("another user has signed in with this browser")
        return principal


class _BodyLimiter:
    """Wraps `receive`, and raises 413 if the body is too large or 408 if it is too slow."""

    def __init__(self, receive: Receive, megabytes: float, stall_seconds: float) -> None:
        self._receive, self._megabytes, self._stall_seconds = receive, megabytes, stall_seconds
        self._timeout_seconds, self._size, self._is_complete = stall_seconds, 0, False

    async def receive(self) -> Message:
        if self._is_complete:  # only a disconnect message can follow
            return await self._receive()
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout_seconds):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "the upload stalled", {"Connection": "close"}) from None
        size = len(message.get("body", b""))
        credit_seconds = size / MIN_BYTES_PER_SECOND - (time.monotonic() - started)
        self._timeout_seconds = min(self._timeout_seconds + credit_seconds, self._stall_seconds)
        self._size, self._is_complete = self._size + size, not message.get("more_body")
        _check_size(self._size, self._megabytes)
        return message


def _check_origin(request: Request) -> None:
    headers = request.headers
    own_origins = [f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")]
    # A <video> or <img> on another site sends no Origin, but does send Sec-Fetch-Site.
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    is_link = headers.get("sec-fetch-dest") == "document" and request.scope["path"] in PUBLIC_PATHS
    if headers.get("origin", own_origins[0]) not in own_origins or (is_foreign and not is_link):
        raise HTTPException(403, "cross-site requests are not allowed")


def _check_size(size: int, megabytes: float) -> None:
    if size > megabytes * MEGABYTE:
        raise HTTPException(413, f"the upload is over the limit of {megabytes:g} MB")
