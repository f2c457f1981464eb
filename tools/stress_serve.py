"""Upload many files to `vidmod serve` during a kill -9, a full disk and a webhook outage.

python tools/stress_serve.py [--uploads 1000] [--clients 30] [options of vidmod serve]

It then checks that every accepted job ended once and correctly, that every webhook arrived, and
that no key could read another's job. The full disk is a tmpfs, which only root may mount. The
files are tiny, and by default no model runs: this tests the service, not the detector.
"""

import argparse
import io
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import httpx
import numpy as np
from benchmarks.servers import Disk, Server, WebhookReceiver

from vidmod.media import save_image, write_frames
from vidmod.serve.keys import KeyStore

KEY_NAMES = ("shop", "forum", "chat")
HIDDEN_HALVES = ("0-1@0.5,0,1,1", "0-1@0,0,0.5,1")  # by upload index, to detect swapped outputs
ROUTES = ("GET ", "GET /report", "GET /output", "GET /history", "GET /preview", "DELETE ")
TIMEOUT_SECONDS = 600
FULL_DISK_SECONDS = 3


def create_payloads(directory: Path) -> list[tuple[str, bytes, str | None]]:
    """Return the suffix, content and expected error of each type of upload."""
    cells = np.random.default_rng(0).integers(30, 226, (12, 16, 1), np.uint8)
    image = cells.repeat(4, 0).repeat(4, 1).repeat(3, 2)
    write_frames(directory / "a.mp4", [(index / 4, image) for index in range(4)])
    for name in ("a.png", "a.jpg", "a.webp"):
        save_image(image, directory / name)
    valid = [(path.suffix, path.read_bytes(), None) for path in sorted(directory.glob("a.*"))]
    truncated = (directory / "a.mp4").read_bytes()[:900]
    invalid = [
        (".mp4", truncated, "damaged"),
        (".mp4", b"words\n" * 9, "not a video"),
        (".jpg", b"", "empty"),
    ]
    return [*valid, *invalid]


def wait_until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the server makes no progress")
        time.sleep(0.2)
    return result


class StressTest:
    def __init__(self, server: Server, payloads: list[tuple[str, bytes, str | None]]) -> None:
        self.server, self.payloads = server, payloads
        self.keys = [KeyStore(server.data).add_key(name, "submitter") for name in KEY_NAMES]
        self.http = server.create_client()
        self.accepted: dict[int, str] = {}
        self.retry_counts: Counter[str] = Counter()
        self.failures: list[str] = []

    def send_request(self, key: int, method: str, url: str, **request: Any) -> httpx.Response:
        """Send a request with key number `key`, and retry after a connection error, 429 or 507."""
        bearer = {"Authorization": f"Bearer {self.keys[key % len(KEY_NAMES)]}"}
        request["headers"] = request.get("headers", {}) | bearer

        def try_request() -> httpx.Response | None:
            try:
                response = self.http.request(method, url, **request)
            except httpx.TransportError:
                self.retry_counts["no connection"] += 1
            else:
                if response.status_code not in (429, 507):
                    return response
                self.retry_counts[str(response.status_code)] += 1
            time.sleep(random.uniform(0, 2))
            return None

        return wait_until(try_request)

    def upload_file(self, index: int) -> None:
        suffix, content, _ = self.payloads[index % len(self.payloads)]
        name = f"{index}{suffix}"
        response = self.send_request(
            index,
            "POST",
            "/v1/jobs",
            params={"hide": HIDDEN_HALVES[index % 2], "name": name},
            headers={"Idempotency-Key": name},
            **({"files": {"file": content}} if index % 5 == 0 else {"content": content}),
        )
        self.accepted[index] = id = response.raise_for_status().json()["id"]
        method, _, route = ROUTES[index // len(KEY_NAMES) % len(ROUTES)].partition(" ")
        if self.send_request(index + 1, method, f"/v1/jobs/{id}{route}").status_code != 404:
            self.failures.append(f"{name}: another key has access to {method} {route}")

    def list_jobs(self, key: int) -> list[dict[str, Any]]:
        jobs: list[dict[str, Any]] = []
        url = "/v1/jobs?limit=1000&offset={}"
        while page := self.send_request(key, "GET", url.format(len(jobs))).json()["jobs"]:
            jobs += page
        return jobs

    def check_jobs(self, receiver: WebhookReceiver) -> None:
        for key, name in enumerate(KEY_NAMES):
            jobs = {job["id"]: job for job in self.list_jobs(key)}
            expected_ids = {n: id for n, id in self.accepted.items() if n % len(KEY_NAMES) == key}
            if sorted(jobs) != sorted(expected_ids.values()):
                self.failures.append(
                    f"{name} lists {len(jobs)} jobs, and had {len(expected_ids)} accepted"
                )
                continue
            for index, id in expected_ids.items():
                if failure := self._find_failure(index, jobs[id], receiver):
                    self.failures.append(f"{jobs[id]['name']}: {failure}")

    def _find_failure(
        self, index: int, job: dict[str, Any], receiver: WebhookReceiver
    ) -> str | None:
        url, expected_error = f"/v1/jobs/{job['id']}", self.payloads[index % len(self.payloads)][2]
        expected_state = "failed" if expected_error else "done"
        if job["state"] != expected_state or (expected_error or "") not in (job["error"] or ""):
            return f"is {job['state']}: {job['error']}"
        history = [
            event["action"] for event in self.send_request(index, "GET", f"{url}/history").json()
        ]
        if history != ["uploaded", expected_state]:
            return f"its history is {history}"
        event_types = list(receiver.messages[job["id"]].values())
        if event_types != [f"job.{expected_state}"]:
            return f"its webhooks are {event_types}"
        if expected_error:
            return None
        content = self.send_request(index, "GET", f"{url}/output").content
        with av.open(io.BytesIO(content)) as output:
            frames = np.array([frame.to_ndarray(format="gray") for frame in output.decode(video=0)])
        gradients = abs(np.diff(frames.astype(float), axis=1))
        left, right = gradients[..., :20].mean(), gradients[..., -20:].mean()
        hidden, unchanged = (left, right) if index % 2 else (right, left)
        return None if hidden < 3 and unchanged > 10 else "the wrong side of its output is hidden"


def inject_faults(test: StressTest, uploads: int, receiver: WebhookReceiver, disk: Disk) -> None:
    def wait_for_uploads(fraction: float, event: str) -> None:
        wait_until(lambda: len(test.accepted) >= fraction * uploads)
        print(f"{len(test.accepted):5} accepted: {event}", flush=True)

    wait_for_uploads(0.15, "the receiver stops")
    receiver.stop()
    wait_for_uploads(0.3, "kill -9")
    test.server.kill()
    test.server.start()
    if disk.is_mounted:
        wait_for_uploads(0.5, "the disk fills")
        with disk.keep_full():
            wait_until(lambda: test.retry_counts["507"])
            time.sleep(FULL_DISK_SECONDS)
    wait_for_uploads(0.7, "the receiver restarts")
    receiver.start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--uploads", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=30)
    args, options = parser.parse_known_args()
    options = options or ["--detect", "none"]
    print(f"{args.uploads} uploads, {args.clients} clients, {len(KEY_NAMES)} keys;", *options)
    with (
        tempfile.TemporaryDirectory() as directory,
        Disk(Path(directory, "disk")) as disk,
        WebhookReceiver() as receiver,
    ):
        queue = "--max-queue", str(max(args.uploads // 10, 1))
        server = Server(
            disk.path / "data", [*receiver.options, *queue, *options], Path(directory, "log")
        )
        test = StressTest(server, create_payloads(Path(directory)))
        with server, ThreadPoolExecutor(args.clients) as clients:
            results = clients.map(test.upload_file, range(args.uploads))
            inject_faults(test, args.uploads, receiver, disk)
            list(results)
            wait_until(lambda: receiver.messages.keys() >= set(test.accepted.values()))
            test.check_jobs(receiver)
        test.failures += server.list_tracebacks()
    print(f"accepted: {len(test.accepted)}; retried after: {dict(test.retry_counts)}")
    messages = sum(map(len, receiver.messages.values()))
    print(f"webhooks: {messages}, in {receiver.delivery_count} deliveries")
    if not disk.is_mounted:
        print("not tested: a full disk, since no tmpfs could be mounted")
    print(*test.failures, f"failures: {len(test.failures)}", sep="\n")
    sys.exit(bool(test.failures))


if __name__ == "__main__":
    main()
