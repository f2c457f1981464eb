"""Time `GET /v1/jobs` over HTTP, on a server that holds many finished jobs.

python tools/bench_listing.py [--jobs 100000]
"""

import argparse
import random
import secrets
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import httpx
from benchmarks.servers import Server

from vidmod.report import Report
from vidmod.serve.keys import KeyStore
from vidmod.serve.queue.job import JobRequest
from vidmod.serve.queue.store import JobStore

REQUEST_COUNT = 15
OWNERS = ("shop", "forum", "chat")
QUERIES = {
    "reviewer": [
        "",
        "order=score",
        "order=score&reviewed=false&verdict=flagged",
        "order=score&state=done",
        "order=score&offset={last}",
        "state=failed",
        "decision=reject",
        "search=absent",
        "order=score&search=clip 7",
        "limit=1000",
    ],
    "submitter": ["", "order=score", "order=score&state=done&search=clip 7"],
}


def add_jobs(store: JobStore, count: int) -> None:
    rng = random.Random(0)
    for index in range(count):
        id, name, score = secrets.token_hex(16), f"Holiday clip {index}.mp4", rng.random() ** 8
        report = Report(
            input=name,
            verdict="flagged" if score > 0.5 else "clean",
            decision="blur" if score > 0.5 else "allow",
            scores={"violence": score},
            reviewed=datetime.now(UTC) if score > 0.5 and index % 3 else None,
        )
        store.add_job(id, JobRequest(name, rng.choice(OWNERS), request_digest=id))
        store.record_scan(id, report)
        store.record_output(id, "output.mp4")
        store.finish_job(id, "not a video" if index % 100 == 0 else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    count = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory)
        with closing(JobStore(data / "jobs.sqlite")) as store:
            store.database.run_transaction(lambda: add_jobs(store, count))
        keys = {
            "reviewer": KeyStore(data).add_key("ann", "reviewer"),
            "submitter": KeyStore(data).add_key("shop", "submitter"),
        }
        with Server(data, ["--detect", "none"], data / "log") as server:
            for role, queries in QUERIES.items():
                headers = {"Authorization": f"Bearer {keys[role]}"}
                with server.create_client(headers=headers) as client:
                    for query in queries:
                        url = f"/v1/jobs?{query.format(last=max(count - 100, 0))}"
                        print(f"{measure_latency(server, client, url)}  {role:10}{url}")


def measure_latency(server: Server, client: httpx.Client, url: str) -> str:
    """Return latency statistics, and the server's CPU time, which other load affects less."""
    client.get(url)
    milliseconds, initial_cpu_seconds = [], server.get_cpu_seconds()
    for _ in range(REQUEST_COUNT):
        started = time.perf_counter()
        client.get(url).raise_for_status()
        milliseconds.append((time.perf_counter() - started) * 1000)
    cpu_milliseconds = (server.get_cpu_seconds() - initial_cpu_seconds) / REQUEST_COUNT * 1000
    median = statistics.median(milliseconds)
    return f"median {median:3.0f} ms, max {max(milliseconds):3.0f}, CPU {cpu_milliseconds:3.0f}"


if __name__ == "__main__":
    main()
