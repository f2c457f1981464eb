"""Prometheus metrics. No label contains user-supplied text."""

import time
from collections.abc import Callable
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vidmod.serve.queue.job import State
from vidmod.serve.queue.store import JobFilter, JobStore


class Metrics:
    def __init__(self, store: JobStore) -> None:
        self.registry = registry = CollectorRegistry()
        jobs = Gauge("vidmod_jobs", "Stored jobs", ["state"], registry=registry)
        for state in get_args(State):
            count: Callable[[], float] = partial(store.count_jobs, JobFilter(state))
            jobs.labels(state).set_function(count)
        pending = Gauge("vidmod_webhooks_waiting", "Undelivered webhooks", registry=registry)
        pending.set_function(lambda: store.outbox.pending_count)
        self.images = Counter("vidmod_images", "Moderated stills", ["decision"], registry=registry)
        self._requests = Histogram(
            "vidmod_request_seconds",
            "Time until the response starts",
            ["handler", "status"],
            registry=registry,
        )

    def wrap_with_timer(self, app: ASGIApp) -> ASGIApp:
        """Return `app` with a latency histogram, labeled with each route function's name."""

        async def time_request(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def send_and_observe(message: Message) -> None:
                if message["type"] == "http.response.start":
                    handler = getattr(scope.get("endpoint"), "__name__", "other")
                    seconds = time.perf_counter() - started
                    self._requests.labels(handler, message["status"]).observe(seconds)
                await send(message)

            await app(scope, receive, send_and_observe)

        return time_request
