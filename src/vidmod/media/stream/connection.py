"""Opens the input or output of a stream, and schedules reconnection with exponential backoff."""

import os
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import urlsplit

import av
import certifi

from vidmod.media.stream.srt import SrtRelay
from vidmod.media.stream.url import StreamAddress

IO_TIMEOUT_SECONDS = 5
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.25, 8.0
BACKOFF_RESET_SECONDS = 10  # a connection that lasts this long resets the backoff
DEFAULT_PORTS = {"rtmp": 1935, "rtmps": 443, "rtsp": 554}
SYSTEM_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem")
IO_ERRORS = (av.FFmpegError, OSError)


class ReconnectingEndpoint:
    """Calls `on_change` with None when `address` connects, and with the cause when it fails."""

    def __init__(self, address: StreamAddress, on_change: Callable[[str | None], None]) -> None:
        self._relay = SrtRelay(address, on_change) if address.scheme == "srt" else None
        self.address, self._on_change = address, on_change
        self._backoff_seconds, self._retry_time = MIN_BACKOFF_SECONDS, 0.0
        self._connect_time: float | None = None
        self._last_cause: str | None = None

    @property
    def seconds_until_retry(self) -> float:
        return max(self._retry_time - time.monotonic(), 0)

    def mark_connected(self) -> None:
        """Record that data is flowing."""
        if self._connect_time is None:
            self._connect_time, self._last_cause = time.monotonic(), None
            self._on_change(None)

    def mark_disconnected(self, cause: str) -> None:
        """Schedule the next attempt, and report `cause` unless it repeats the last one."""
        now = time.monotonic()
        if self._connect_time is not None and now - self._connect_time > BACKOFF_RESET_SECONDS:
            self._backoff_seconds = MIN_BACKOFF_SECONDS
        self._connect_time, self._retry_time = None, now + self._backoff_seconds
        self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)
        if cause != self._last_cause:
            self._last_cause = cause
            self._on_change(cause)

    def get_protocol_options(self) -> dict[str, str]:
        """Return the FFmpeg options for reading or writing this address."""
        scheme, timeout_microseconds = self.address.scheme, str(IO_TIMEOUT_SECONDS * 10**6)
        options = {"rw_timeout": timeout_microseconds} if scheme else {}
        if scheme in ("rtsp", "rtsps"):
            options = {"rtsp_transport": "tcp", "timeout": timeout_microseconds}
        if scheme == "udp":  # a buffer overrun drops packets instead of the connection
            options |= {"overrun_nonfatal": "1"}
        if scheme in ("rtsps", "rtmps", "https"):  # or any server would receive the credentials
            options |= {"tls_verify": "1", "ca_file": find_ca_file()}
        return options

    @contextmanager
    def open_url(self, mode: Literal["r", "w"]) -> Iterator[str]:
        """Yield the URL that FFmpeg opens in `mode`, valid for one connection."""
        address = self.address
        if self._relay:
            with self._relay.open_pipe(mode) as descriptor:
                yield f"pipe:{descriptor}"
        elif address.scheme:
            if mode == "w" and address.scheme in DEFAULT_PORTS:
                # PyAV holds the GIL while it connects an output, so check that the port is open.
                url = urlsplit(address.text)
                port = url.port or DEFAULT_PORTS[address.scheme]
                socket.create_connection((url.hostname, port), IO_TIMEOUT_SECONDS).close()
            yield address.text
        else:
            yield f"file:{address.text}" if address.path else f"pipe:{int(mode == 'w')}"


def describe_io_error(error: av.FFmpegError | OSError) -> str:
    """Return the cause of `error` without its URL, which may contain credentials."""
    if isinstance(error, av.ExitError | TimeoutError):
        return f"timed out after {IO_TIMEOUT_SECONDS} s"
    cause = error.strerror or type(error).__name__
    return cause[0].lower() + cause[1:]


def find_ca_file() -> str:
    """Return `SSL_CERT_FILE`, or else the system's trust store, or else Mozilla's."""
    paths = filter(None, [ssl.get_default_verify_paths().cafile, *SYSTEM_CA_FILES])
    default_path = next(filter(os.path.isfile, paths), None) or certifi.where()
    return os.environ.get("SSL_CERT_FILE") or default_path
