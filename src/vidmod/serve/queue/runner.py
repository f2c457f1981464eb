"""The threads that take jobs from the queue, and run their tasks on an executor."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from vidmod.errors import InputError, VidmodError
from vidmod.jobs.executor import Executor
from vidmod.jobs.workers import Task
from vidmod.report import Report
from vidmod.serve import logs
from vidmod.serve.config import MEGABYTE
from vidmod.serve.queue import disk, tasks, transfers
from vidmod.serve.queue.job import Job
from vidmod.serve.queue.job_queue import POLL_INTERVAL_SECONDS, JobQueue, format_client_error
from vidmod.storage import S3Object, UnreachableError
from vidmod.storage.sqlite import DiskError

MAX_POSTPONEMENTS = 20  # for unreachable storage: about an hour

type Transition = Callable[[], Job | None]

log = logging.getLogger(__name__)


class JobRunner:
    """Runs jobs while it is entered. A full disk or unreachable storage only postpones them."""

    def __init__(self, queue: JobQueue, executor: Executor) -> None:
        self._queue, self._executor = queue, executor
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._run_jobs, daemon=True)
            for _ in range(queue.config.workers)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopping.set()
        self._queue.stop()
        for thread in self._threads:
            thread.join()

    @property
    def is_healthy(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def _run_jobs(self) -> None:
        while job := self._queue.start_job():
            with logs.bind_job_id(job.id):
                log.info("started", extra={"attempt": job.attempts})
                self._commit_transition(self._attempt_job(job))
            self._queue.reconcile_files(job.id)

    def _attempt_job(self, job: Job) -> Transition:
        """Run `job`, and return the transition that records the outcome."""
        queue = self._queue
        try:
            self._run_steps(job)
        except CancelledError:
            return partial(queue.postpone_job, job)
        except Exception as error:
            if not isinstance(error, VidmodError | OSError):
                log.exception("unexpected")
            message = format_client_error(error, queue.get_files(job.id), job.name)
            can_wait = queue.get_postponement_count(job.id) < MAX_POSTPONEMENTS
            if disk.is_full(error) or (isinstance(error, UnreachableError) and can_wait):
                return partial(queue.postpone_job, job, message)
            return partial(queue.finish_job, job.id, message)
        return partial(queue.finish_job, job.id)

    def _run_steps(self, job: Job) -> None:
        """Download, scan, render and upload, skipping the steps that an earlier attempt did."""

        def run_task[T](task: Task[T]) -> T:
            on_progress = partial(queue.set_progress, job.id)
            future = self._executor.submit(task, config.job_timeout_seconds, on_progress)
            return queue.wait_for_task(job.id, future)

        queue, config = self._queue, self._queue.config
        files, output = queue.get_files(job.id), job.output
        options = config.options.override(**job.options)
        if job.output_url:
            files = replace(files, suffix=S3Object(job.output_url).suffix)
        queue.send_edits(job.id)
        if job.input_url and not files.source.exists():
            limits = config.read_from.for_owner(job.owner), config.max_upload_megabytes * MEGABYTE
            run_task(partial(transfers.download_input, job.input_url, files.source, *limits))
        if job.verdict is None:
            report = None
            if not files.output:
                # A database restored from a backup can be older than a report and its edits.
                with suppress(InputError):
                    report = Report.load(files.report)
                if report is None:  # missing, or truncated by a power failure
                    files.report.unlink(missing_ok=True)
            if report is None:
                output = run_task(
                    partial(
                        tasks.scan_job, files, job.name, options, max_thresholds=job.max_thresholds
                    )
                )
            queue.record_scan(job.id, report or Report.load(files.report))
        if job.wants_output and not output:
            output = run_task(partial(tasks.render_job, files, options))
            paths = [files.report, *([files.output or files.directory / output] if output else [])]
            disk.sync_paths(*paths, *{path.parent for path in paths})
            queue.store.record_explanation(job.id, Report.load(files.report))
        rendered_job = queue.store.record_output(job.id, output)
        if rendered_job and (job.output_url or job.report_url):
            allowed_prefixes = config.write_to.for_owner(job.owner)
            run_task(partial(transfers.upload_results, rendered_job, files, allowed_prefixes))

    def _commit_transition(self, transition: Transition) -> None:
        """Repeat `transition` until the disk has space for it, or the server stops."""
        while True:
            try:
                job = transition()
                break
            except DiskError:
                if self._stopping.wait(POLL_INTERVAL_SECONDS):
                    return
        if job:
            level = logging.WARNING if job.error else logging.INFO
            log.log(level, job.state, extra={"decision": job.decision, "detail": job.error})
