"""The job queue: each transition that a job can make, applied to its row and to its files."""

import hashlib
import logging
import os
import re
import secrets
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from vidmod.errors import InputError, OptionName, UsageError, VidmodError
from vidmod.jobs.executor import MAX_ATTEMPTS
from vidmod.pipeline.records import hash_redactions
from vidmod.report import Report
from vidmod.serve.config import Config, format_parameter
from vidmod.serve.queue import disk, transfers
from vidmod.serve.queue.audit_log import SERVER
from vidmod.serve.queue.job import Job, JobRequest
from vidmod.serve.queue.store import JobFilter, JobStore
from vidmod.serve.queue.tasks import JobFiles
from vidmod.storage.sqlite import DiskError
from vidmod.utils.files import make_printable, write_atomically

ID_BYTES = 16
POLL_INTERVAL_SECONDS = 1  # for a full disk, or a postponed job
MAX_POSTPONEMENT_SECONDS = 300

log = logging.getLogger(__name__)


class JobNotFoundError(VidmodError):
    """No job has the requested id."""


class JobStateError(VidmodError):
    """A job's state does not allow the requested transition."""


class QueueFullError(VidmodError):
    """The number of queued jobs or stills is at its limit."""


class JobQueue:
    """Thread-safe. Queries, and changes that involve no file and no thread, use `store`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._jobs_directory = config.data_directory / "jobs"
        self._temporary_root = self._jobs_directory / "scratch"
        self._reserve = disk.SpaceReserve(config.data_directory / "reserve")
        self._lock = threading.Condition()  # notified when a job is queued
        self._transfer_lock = threading.Lock()
        self._is_stopping = False
        self._local_files: dict[str, JobFiles] = {}
        self._running_tasks: dict[str, futures.Future[Any]] = {}
        self._progress: dict[str, dict[str, object]] = {}
        self._postponement_counts: Counter[str] = Counter()
        try:
            config.data_directory.mkdir(0o700, parents=True, exist_ok=True)
            database_path = config.data_directory / "jobs.sqlite"
            self.store = JobStore(database_path, config.receivers, self._reserve.release_space)
            self._interrupted_jobs = self.store.list_jobs(job_filter=JobFilter("running"))
            self._recover_files()
            with suppress(DiskError):  # the server must start, so that jobs can be deleted
                self._reconcile_rows()
        except OSError as error:
            detail = t"{error.strerror}; choose another {OptionName('data')}"
            raise UsageError(detail, path=config.data_directory) from None

    def get_job(self, id: str) -> Job:
        """Return job `id` with its current progress, or raise `JobNotFoundError`."""
        if (job := self.store.get_job(id)) is None:
            raise JobNotFoundError("there is no such job")
        return self.attach_status(job)

    def get_files(self, id: str) -> JobFiles:
        return self._local_files.get(id) or JobFiles.from_directory(self._jobs_directory / id)

    def get_postponement_count(self, id: str) -> int:
        return self._postponement_counts[id]

    def attach_status(self, job: Job) -> Job:
        """Return `job` with the fields that the database does not store."""
        fields = dict(self._progress.get(job.id, {}))
        with suppress(OSError):
            modified = self.get_files(job.id).report.stat().st_mtime
            fields["report_modified"] = datetime.fromtimestamp(modified, UTC)
        return job.model_copy(update=fields)

    def check_idle(self, id: str) -> None:
        if (job := self.get_job(id)).is_busy:
            raise JobStateError("is being rendered; try again when that is done", path=job.name)

    def check_disk_space(self, required_bytes: int = 0) -> None:
        if not self._reserve.allocate(required_bytes):
            raise DiskError("the disk is full")

    def check_queue_length(self, queued_count: int | None = None) -> None:
        """Raise `QueueFullError` if `queued_count`, by default that of jobs, is at the limit."""
        if queued_count is None:
            queued_count = self.store.count_jobs(JobFilter("queued"))
        if queued_count >= self.config.max_queued:
            raise QueueFullError("the queue is full; send it again later")

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        directory = self._temporary_root / secrets.token_hex(ID_BYTES)
        directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def add_upload(self, directory: Path, request: JobRequest) -> Job:
        """Turn a temporary `directory` into a job whose id is the directory's name.

        If a job already has the idempotency key of `request`, return that job instead.
        """
        disk.sync_paths(directory, directory.parent)
        with self._lock:
            if job := self.store.find_by_idempotency_key(request.idempotency_key, request.owner):
                return job
            self.check_queue_length()
            # The row comes first, so that no crash leaves a job directory without one.
            job = self.store.add_job(directory.name, request)
            try:
                directory.rename(self._jobs_directory / job.id)
            except OSError as error:
                self.store.delete_job(job.id, SERVER, error.strerror)
                raise
            self._lock.notify()
        disk.sync_paths(self._jobs_directory)
        return job

    def add_local_file(self, name: str, source: Path, report: Path, output: Path) -> Job:
        """Queue a scan of the local file `source`. The same paths get the same id in every run."""
        paths = b"\0".join(os.fsencode(path.resolve()) for path in (source, report))
        id = hashlib.sha256(paths).hexdigest()[: 2 * ID_BYTES]
        request = JobRequest(make_printable(name), self.config.admin_name, wants_output=False)
        with self._lock:
            self._local_files[id] = JobFiles(self._jobs_directory / id, source, report, output)
            self._lock.notify()
            return self.store.add_job(id, request)

    def start_job(self) -> Job | None:
        """Block until a job is due and there is disk space, and start it. None after `stop`."""
        with self._lock:
            while not self._is_stopping:
                try:
                    if self._reserve.allocate():
                        self._requeue_interrupted_jobs()
                        if job := self.store.start_job():
                            return job
                except DiskError as error:
                    log.warning("no job can start: %s", error)
                self._lock.wait(POLL_INTERVAL_SECONDS)
        return None

    def wait_for_task[T](self, id: str, future: futures.Future[T]) -> T:
        """Return the result of a task of job `id`, which `delete_job` and `stop` may cancel."""
        with self._lock:
            self._running_tasks[id] = future
            if self._is_stopping or not self.store.get_job(id):
                future.cancel()
        try:
            return future.result()
        finally:
            with self._lock:
                del self._running_tasks[id]

    def set_progress(self, id: str, stage: str, done: float, total: float | None) -> None:
        self._progress[id] = {"stage": stage, "progress": min(done / total, 1) if total else None}

    def record_scan(self, id: str, report: Report) -> None:
        report_path = self.get_files(id).report
        disk.sync_paths(report_path, report_path.parent)
        self.store.record_scan(id, report)

    def backfill_job(self, id: str) -> None:
        """Store the hash and the explanation of a job that an earlier release scanned."""
        with self._lock, suppress(InputError):
            self.store.record_explanation(id, Report.load(self.get_files(id).report))

    def finish_job(self, id: str, error: str | None = None) -> Job | None:
        """Mark a running job as failed with `error`, or else as done."""
        with self._lock:
            self._progress.pop(id, None)
            del self._postponement_counts[id]
            return self.store.finish_job(id, error)

    def postpone_job(self, job: Job, error: str | None = None) -> Job | None:
        """Queue a running job again without counting the attempt. An `error` causes a backoff."""
        with self._lock:
            self._progress.pop(job.id, None)
            delay_seconds = min(2 ** self._postponement_counts[job.id], MAX_POSTPONEMENT_SECONDS)
            due = time.time() + delay_seconds if error else 0
            if postponed_job := self.store.requeue_job(job.id, job.attempts - 1, error, due):
                self._postponement_counts[job.id] += 1
            return postponed_job

    def retry_job(self, id: str) -> Job:
        """Queue a failed or postponed job to start now."""
        with self._lock:
            if (job := self.get_job(id)).state not in ("failed", "queued"):
                raise JobStateError(f"is {job.state}, so there is nothing to retry", path=job.name)
            self.store.requeue_job(id, attempts=0)
            self._lock.notify()
            return self.get_job(id)

    def render_job(self, id: str, check_report: Callable[[Report], None] | None = None) -> Job:
        """Queue a finished job for rendering, unless `check_report` raises."""
        with self._lock:
            self.check_idle(id)
            if check_report:
                check_report(Report.load(self.get_files(id).report))
            self.store.request_render(id)
            self._lock.notify()
            return self.get_job(id)

    def save_edits(self, id: str, edit: Callable[[Report], Report], *, render: bool) -> Report:
        """Replace a finished job's report with `edit(report)`, and withdraw a stale output.

        With `render`, queue the job if its output is missing. A full disk changes nothing.
        Return the new report, whose `notes` list the outputs that were removed.
        """
        files = self.get_files(id)
        local_output = files.local_output
        with self._lock:
            self.check_idle(id)
            report = edit(previous_report := Report.load(files.report))
            is_stale = hash_redactions(report) != hash_redactions(previous_report)
            if is_stale or (local_output and local_output.get_status(report) == "outdated"):
                is_stale, report = True, report.replace(output=None)
            # Everything that needs disk space is done first. Then the output is removed, and the
            # report is replaced last, so that no crash leaves an output that the report forbids.
            self.check_disk_space()
            with write_atomically(files.report) as temporary_path:
                report.save(temporary_path)
                disk.sync_paths(temporary_path)
                notes = local_output.withdraw(report) if local_output else []
                if is_stale:
                    if not local_output and self.get_job(id).output:
                        notes = ["withdrew the output, which no longer matches the report"]
                    self.store.withdraw_output(id)
                    # A restored database would serve the file.
                    for path in files.directory.glob("output.*"):
                        with suppress(OSError):
                            path.unlink()
            disk.sync_paths(files.report.parent)
            job = self.store.record_edits(id, report)
            lacks_output = not (job and job.output)
            if local_output:  # restore only an output that an edit removed
                was_removed = local_output.get_status(report) == "removed"
                lacks_output = was_removed and report.decision != "reject"
            if render and lacks_output:
                self.render_job(id)
        return report.replace(notes=notes)

    def send_edits(self, id: str) -> None:
        """Apply a job's unsent edits to its objects in storage. The job shows any failure."""
        if not ((job := self.store.get_job(id)) and job.unsent_edits):
            return
        with self._transfer_lock:
            if (job := self.store.get_job(id)) and job.unsent_edits:
                allowed_prefixes = self.config.write_to.for_owner(job.owner)
                files = self.get_files(id)
                was_published = self.store.audit_log.has_event(id, "done")
                try:
                    transfers.propagate_edits(job, files, allowed_prefixes, was_published)
                except VidmodError as error:
                    message = format_client_error(error, files, job.name)
                    self.store.record_transfer(id, message, error.code)
                    raise
                self.store.record_transfer(id)
                self.store.mark_edits_sent(job)

    def delete_job(self, id: str, actor: str, reason: str | None = None) -> None:
        """Delete a job and its files, and kill its task."""
        self.send_edits(id)  # the row is the only record of them
        with self._lock:
            try:
                self.store.delete_job(id, actor, reason)
            except DiskError:  # the reserve is exhausted, so only this can free space
                shutil.rmtree(self._jobs_directory / id, ignore_errors=True)
                self.store.delete_job(id, actor, reason)
            del self._postponement_counts[id]
            self._local_files.pop(id, None)
            future = self._running_tasks.get(id)
        if future and future.cancel():
            futures.wait([future], POLL_INTERVAL_SECONDS)
        self.reconcile_files(id)
        log.info("deleted", extra={"job": id, "who": actor, "detail": reason})

    def delete_expired_job(
        self, ended_before: float, reason: str, *, or_downloaded: bool = False
    ) -> Job | None:
        """Delete and return the job that `JobStore.find_expired_job` selects, if any."""
        with self._lock:
            if job := self.store.find_expired_job(ended_before, or_downloaded=or_downloaded):
                self.delete_job(job.id, SERVER, reason)
            return job

    def reconcile_files(self, id: str) -> None:
        """After a task has written files, invalidate the job's size, or remove a deleted job's."""
        if job := self.store.get_job(id):
            if job.bytes is not None:
                with suppress(DiskError):
                    self.store.invalidate_size(id)
        elif self.store.audit_log.has_event(id, "deleted"):
            shutil.rmtree(self._jobs_directory / id, ignore_errors=True)

    def stop(self) -> None:
        """Cancel the running tasks, and make `start_job` return None."""
        with self._lock:
            self._is_stopping = True
            self._lock.notify_all()
            for future in self._running_tasks.values():
                future.cancel()

    def _requeue_interrupted_jobs(self) -> None:
        """Requeue the jobs of a killed server. `__init__` cannot, as the disk may be full."""
        while self._interrupted_jobs:
            job = self._interrupted_jobs[-1]
            if job.attempts < MAX_ATTEMPTS:
                self.store.requeue_job(job.id, job.attempts)
            else:
                error = f"{job.name}: the server stopped while reading it, {MAX_ATTEMPTS} times"
                self.store.finish_job(job.id, error)
            self._interrupted_jobs.pop()

    def _reconcile_rows(self) -> None:
        """Update rows that are older than their files, as after a backup is restored or a crash."""
        for id, output, ended in self.store.list_scanned_jobs():
            files = self.get_files(id)
            if not files.report.exists():
                if (job := self.get_job(id)).state == "done":
                    self.store.finish_job(id, f"{job.name}: its files are missing; delete the job")
                continue
            is_withdrawn = output and not (files.directory / output).exists()
            if is_withdrawn or files.report.stat().st_ctime >= (ended or 0):
                with suppress(InputError):
                    report = Report.load(files.report)
                    self.store.reconcile_job(id, report, None if is_withdrawn else output)

    def _recover_files(self) -> None:
        """Complete the file operations that a crash interrupted. Unknown directories are kept."""
        ids = self.store.list_ids()
        self._temporary_root.mkdir(parents=True, exist_ok=True)
        for directory in self._temporary_root.iterdir():
            if directory.name in ids and not (self._jobs_directory / directory.name).exists():
                directory.rename(self._jobs_directory / directory.name)
            else:
                shutil.rmtree(directory, ignore_errors=True)
        for job in self._interrupted_jobs:
            for path in (self._jobs_directory / job.id).glob(".vidmod-*.part"):
                path.unlink(missing_ok=True)
        unknown_ids = []
        for name in {path.name for path in self._jobs_directory.iterdir()} - ids:
            if self.store.audit_log.has_event(name, "deleted"):
                self.reconcile_files(name)
            elif re.fullmatch("[0-9a-f]{32}", name):
                unknown_ids.append(name)
        if unknown_ids:
            log.warning(
                "%s has %d job directories that are not in jobs.sqlite; they were kept. To recover"
                " them, stop the server and restore the latest jobs.sqlite, or upload each"
                " directory's `input` file again",
                self._jobs_directory,
                len(unknown_ids),
                extra={"jobs": sorted(unknown_ids)},
            )


def format_client_error(error: Exception, files: JobFiles, name: str) -> str:
    """Return the message of `error` with the upload's `name`, and none of the server's paths."""
    if not isinstance(error, VidmodError):
        return f"{name}: {getattr(error, 'strerror', None) or error}"
    path = None if error.path == str(files.source) else error.path
    if path and Path(path).is_relative_to(files.directory):
        path = Path(path).name
    return ": ".join(filter(None, [name, path, error.format_detail(format_parameter)]))
