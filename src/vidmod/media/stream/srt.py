"""Relays SRT through the ffmpeg program, because PyAV's wheels lack the protocol."""

import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Literal
from urllib.parse import parse_qs, urlsplit

from vidmod.errors import InputError, OutputError, UsageError
from vidmod.media.stream.url import StreamAddress

DRAIN_TIMEOUT_SECONDS = 5
MAX_INITIAL_REJECTIONS = 5
REJECTED = "the server rejected the connection"
# The log contains the URL, so only these descriptions of its messages are shown.
FATAL_CAUSES = {
    b"Incorrect passphrase": "the passphrase is wrong",
    b"Password required or unexpected": "only one side has a passphrase; set it on both",
    b"SRTO_PASSPHRASE": "the passphrase must have 10 to 79 characters",
    b"failed to set option": "an option in the address has an invalid value",
    b"Protocol not found": "the ffmpeg program lacks SRT; install a build with libsrt",
}
TRANSIENT_CAUSES = {
    b"REJECT reported": REJECTED,
    b"Failed to resolve": "the host name cannot be resolved",
    b"Connection to srt": "no SRT connection could be established",
    b"Unable to create/configure SRT socket": "the address cannot be bound",
}
# Its stdin reaches end of file when vidmod exits, even by SIGKILL.
WATCHDOG_SCRIPT = "import os, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), 9)"


class SrtError(ConnectionError):
    """A failure that a later connection may not have."""


class SrtRelay:
    """Copies bytes between `address` and a pipe. A listener reports callers to `on_rejection`."""

    def __init__(self, address: StreamAddress, on_rejection: Callable[[str], None]) -> None:
        if not shutil.which("ffmpeg"):
            raise UsageError(
                "SRT needs the ffmpeg program; install it", path=address, code="ffmpeg_missing"
            )
        self._address, self._on_rejection = address, on_rejection
        self._has_passphrase = "passphrase" in parse_qs(urlsplit(address.text).query)
        self._was_accepted, self._rejection_count = False, 0

    @contextmanager
    def open_pipe(self, mode: Literal["r", "w"]) -> Iterator[int]:
        """Yield the descriptor of one connection, and on exit raise the cause of its failure.

        Raises:
            SrtError: The connection failed, and may be retried.
            InputError | OutputError: The passphrase or an option is wrong.
        """
        source, target = (self._address.text, "-") if mode == "r" else ("-", self._address.text)
        command = ["ffmpeg", "-nostdin", "-v", "error", "-probesize", "32", "-f", "data"]
        # Without flushing, every datagram contains whole MPEG-TS packets.
        command += ["-i", source, "-map", "0", "-c", "copy"]
        command += ["-flush_packets", str(int(mode == "r")), "-f", "data", target]
        causes: list[str] = []
        with _start_process(command) as relay:
            assert relay.stdin and relay.stdout
            thread = threading.Thread(
                target=self._read_log, args=[relay.stderr, causes], daemon=True
            )
            thread.start()
            try:
                watchdog = [sys.executable, "-I", "-S", "-c", WATCHDOG_SCRIPT, str(relay.pid)]
                with _start_process(watchdog):
                    yield (relay.stdout if mode == "r" else relay.stdin).fileno()
                    if mode == "w":
                        relay.stdin.close()
                        with suppress(subprocess.TimeoutExpired):
                            relay.wait(DRAIN_TIMEOUT_SECONDS)
            finally:
                relay.kill()
                thread.join()
                self._raise_failure(causes[0] if causes else None, mode)

    def _read_log(self, log: IO[bytes], causes: list[str]) -> None:
        last_rejection = None
        for line in log:
            matches = [
                cause for text, cause in (FATAL_CAUSES | TRANSIENT_CAUSES).items() if text in line
            ]
            if matches and b"rsp(REJECT)" in line:  # a listener outlasts a caller that it rejects
                if matches[0] != last_rejection:
                    last_rejection = matches[0]
                    self._on_rejection(f"a caller was rejected: {last_rejection}")
            elif matches and not causes:
                causes.append(matches[0])

    def _raise_failure(self, cause: str | None, mode: Literal["r", "w"]) -> None:
        if cause is None:
            self._was_accepted = True
            return
        is_fatal = cause in FATAL_CAUSES.values()
        # Some servers give one reason for a wrong passphrase and for a missing stream.
        if cause == REJECTED and self._has_passphrase and not self._was_accepted:
            self._rejection_count += 1
            is_fatal = self._rejection_count >= MAX_INITIAL_REJECTIONS
            cause += "; check the passphrase and the streamid, and that the stream is available"
        if is_fatal:
            error_class = InputError if mode == "r" else OutputError
            raise error_class(cause, path=self._address, code="srt_failed") from None
        raise SrtError(None, cause)


@contextmanager
def _start_process(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` in its own session, so that it survives Ctrl+C while the buffer drains."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()
