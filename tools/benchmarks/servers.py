"""A `vidmod serve` process, a webhook receiver and a small disk, with fault injection."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
from standardwebhooks import Webhook


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """A `vidmod serve` subprocess, which keeps its port across restarts."""

    def __init__(self, data: Path, options: list[str], log: Path) -> None:
        self.data, self._log, port = data, log, find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._arguments = ["serve", "--data", str(data), "--port", str(port), *options]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._process.terminate()
        self._process.wait()

    def start(self) -> None:
        with self._log.open("a") as log:
            command, start = [sys.executable, "-m", "vidmod", *self._arguments], log.tell()
            self._process = subprocess.Popen(command, stderr=log)
        while b"serving at" not in (output := self._log.read_bytes()[start:]):
            if self._process.poll() is not None:
                sys.exit(output.decode())
            time.sleep(0.02)

    def create_client(self, **options: Any) -> httpx.Client:
        return httpx.Client(base_url=self.url, timeout=120, trust_env=False, **options)

    def get_cpu_seconds(self) -> float:
        return float(sum(psutil.Process(self._process.pid).cpu_times()[:2]))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def list_tracebacks(self) -> list[str]:
        return [line for line in self._log.read_text().splitlines() if "Traceback" in line]


class WebhookReceiver:
    """Verifies each webhook's signature, and stores its type by job id and message id."""

    def __init__(self) -> None:
        self._port, self._secret = (
            find_free_port(),
            f"whsec_{base64.b64encode(os.urandom(32)).decode()}",
        )
        url = f"http://127.0.0.1:{self._port}"
        self.options = ["--webhook", url, "--webhook-secret", self._secret]
        self.messages: dict[str, dict[str, str]] = defaultdict(dict)
        self.delivery_count = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        receiver, verifier = self, Webhook(self._secret)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"]))
                event = verifier.verify(body, dict(self.headers))
                receiver.messages[event["data"]["id"]][self.headers["webhook-id"]] = event["type"]
                receiver.delivery_count += 1
                self.send_response_only(204)
                self.end_headers()

        self._server = HTTPServer(("127.0.0.1", self._port), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class Disk:
    """A tmpfs of `megabytes` at `path`, or an ordinary directory if mounting is not permitted."""

    def __init__(self, path: Path, megabytes: int = 128) -> None:
        self.path, self._size = path, f"size={megabytes}m"

    def __enter__(self) -> Self:
        self.path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", self._size, "tmpfs", str(self.path)]
        self.is_mounted = (
            bool(shutil.which("mount"))
            and not subprocess.run(mount, capture_output=True).returncode
        )
        return self

    def __exit__(self, *error: object) -> None:
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextmanager
    def keep_full(self) -> Iterator[None]:
        """Keep the disk full within the block, by consuming any space that is freed."""

        def fill_disk() -> None:
            with (self.path / "filler").open("ab", 0) as filler:
                while not stopping.wait(0.05):
                    with suppress(OSError):
                        while True:
                            filler.write(bytes(2**16))

        assert self.is_mounted
        stopping = threading.Event()
        (thread := threading.Thread(target=fill_disk)).start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
            (self.path / "filler").unlink()
