"""Background maintenance: the retention limits, sending edits to storage, and migration."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Self

from vidmod.errors import VidmodError
from vidmod.serve.config import MEGABYTE
from vidmod.serve.queue import disk
from vidmod.serve.queue.job_queue import JobQueue

DAY_SECONDS = 86_400
DOWNLOAD_GRACE_SECONDS = 600  # the size limit spares a result this long, unless it is downloaded
MAX_DELETIONS_PER_PASS = 500
MAX_BACKFILLS_PER_PASS = 25
MAX_BACKOFF_SECONDS = 30

log = logging.getLogger(__name__)


class PeriodicTask:
    """Calls `function` at an interval while it is entered, with a backoff after errors."""

    def __init__(self, function: Callable[[], None], interval_seconds: float) -> None:
        self._function, self._interval_seconds = function, interval_seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopping.set()
        self._thread.join(self._interval_seconds)

    @property
    def is_healthy(self) -> bool:
        return self._thread.is_alive()

    def _run_loop(self) -> None:
        delay_seconds = 0.0
        while not self._stopping.wait(delay_seconds):
            try:
                self._function()
                delay_seconds = self._interval_seconds
            except (VidmodError, OSError) as error:
                log.warning("will be retried: %s", error)
                delay_seconds = min(2 * delay_seconds + self._interval_seconds, MAX_BACKOFF_SECONDS)


def send_all_edits(queue: JobQueue) -> None:
    """Send every job's unsent edits, even after one job fails. Raise the last error."""
    last_error = None
    for job in queue.store.list_jobs_with_unsent_edits():
        try:
            queue.send_edits(job.id)
        except VidmodError as error:
            last_error = error
    if last_error:
        raise last_error


def backfill_jobs(queue: JobQueue, ids: Iterator[str]) -> None:
    """Backfill the next few of `ids`. Reading every report at once would delay the start."""
    for id in islice(ids, MAX_BACKFILLS_PER_PASS):
        queue.backfill_job(id)


def enforce_retention(queue: JobQueue) -> None:
    """Delete finished jobs, oldest first, until the rest are within the configured limits."""
    config, now = queue.config, time.time()
    if config.keep_days is not None:
        for _ in range(MAX_DELETIONS_PER_PASS):
            if not queue.delete_expired_job(now - config.keep_days * DAY_SECONDS, "--keep-days"):
                break
    if config.keep_megabytes is not None:
        total_bytes = queue.store.get_total_bytes(
            lambda id: disk.get_directory_bytes(queue.get_files(id).directory)
        )
        ended_before = now - DOWNLOAD_GRACE_SECONDS
        while total_bytes > config.keep_megabytes * MEGABYTE and (
            job := queue.delete_expired_job(ended_before, "--keep-megabytes", or_downloaded=True)
        ):
            total_bytes -= job.bytes or 0
