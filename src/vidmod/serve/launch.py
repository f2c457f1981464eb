"""Runs the HTTP server on a listening socket until it is interrupted."""

import asyncio
import re
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import uvicorn

from vidmod.errors import OptionName, UsageError
from vidmod.serve.access import Authenticator
from vidmod.serve.app import create_app
from vidmod.serve.config import Config
from vidmod.serve.context import Service
from vidmod.serve.keys import KeyStore
from vidmod.serve.middleware import is_loopback
from vidmod.serve.queue.tasks import check_options

MIN_TOKEN_LENGTH = 16
SHUTDOWN_TIMEOUT_SECONDS = 2  # for open requests after Ctrl-C

type ReadyCallback = Callable[[str], None]
"""Called with the page's URL when the server accepts connections."""


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: str | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            detail = f"a token must be {MIN_TOKEN_LENGTH} or more ASCII characters, with no spaces"
            raise UsageError(detail, code="weak_token")

    def create_listener(self, *, has_keys: bool = False) -> socket.socket:
        if not (self.token or has_keys or is_loopback(self.host)):
            raise UsageError(
                t"other machines could reach {self.host!r}; set VIDMOD_TOKEN or"
                t" {OptionName('token')}, or add a key with `vidmod keys`",
                code="authentication_required",
            )
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            detail = f"cannot listen on {self.host}:{self.port}: {error.strerror}"
            raise UsageError(detail, code="listen_failed") from None
        # Connections inherit TCP_NODELAY. Without it, a small response can wait 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


def serve(config: Config, address: Address, ready: ReadyCallback) -> None:
    check_options(config.options)
    with address.create_listener(
        has_keys=bool(KeyStore(config.data_directory).list_keys())
    ) as listener:
        run_server(Service(config), listener, address.token, ready)


class _Server(uvicorn.Server):
    def __init__(self, uvicorn_config: uvicorn.Config, stall_seconds: float) -> None:
        super().__init__(uvicorn_config)
        self._stall_seconds = max(stall_seconds, uvicorn_config.timeout_keep_alive)
        self._idle_since: dict[object, float] = {}  # by (connection, latest request)

    async def on_tick(self, counter: int) -> bool:
        """Close idle connections, as Uvicorn has no timeout for incomplete request headers."""
        now, previous, self._idle_since = time.monotonic(), self._idle_since, {}
        for connection in self.server_state.connections:
            request = getattr(connection, "cycle", None)
            if not request or request.response_complete:
                key = connection, request
                self._idle_since[key] = previous.get(key, now)
                if now - self._idle_since[key] > self._stall_seconds:
                    connection.transport.close()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Abort connections after a timeout: a browser keeps a video download open indefinitely."""

        def abort_connections() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

        asyncio.get_running_loop().call_later(SHUTDOWN_TIMEOUT_SECONDS, abort_connections)
        await super().shutdown(sockets)


def run_server(
    service: Service, listener: socket.socket, token: str | None, ready: ReadyCallback
) -> None:
    host, port = listener.getsockname()[:2]
    config = service.config
    authenticator = Authenticator(KeyStore(config.data_directory), token, config.admin_name)
    app = create_app(service, authenticator)
    uvicorn_config = uvicorn.Config(app, log_config=None, log_level="warning", ws="none")
    with suppress(KeyboardInterrupt), service.run_workers():
        # Uvicorn raises the signal again once it has stopped, and the workers must still be closed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        ready(f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/")
        _Server(uvicorn_config, config.stall_seconds).run([listener])
