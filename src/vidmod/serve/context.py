"""The dependencies that routes share: the queue, the executors, and the principal's permissions."""

import asyncio
import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from fastapi import Depends, HTTPException, Request
from pydantic import ConfigDict, model_validator
from starlette.requests import ClientDisconnect

from vidmod.errors import InputError, UsageError, VidmodError
from vidmod.jobs.executor import Executor, ProcessExecutor
from vidmod.jobs.workers import Task, WorkerDiedError
from vidmod.serve.access import Principal, get_permission
from vidmod.serve.config import Config
from vidmod.serve.keys import Key, KeyStore
from vidmod.serve.metrics import Metrics
from vidmod.serve.queue import disk, tasks
from vidmod.serve.queue.job import Job
from vidmod.serve.queue.job_queue import (
    JobNotFoundError,
    JobQueue,
    JobStateError,
    QueueFullError,
    format_client_error,
)
from vidmod.serve.queue.maintenance import (
    PeriodicTask,
    backfill_jobs,
    enforce_retention,
    send_all_edits,
)
from vidmod.serve.queue.runner import JobRunner
from vidmod.serve.queue.tasks import JobFiles, NotStillError
from vidmod.storage import TransferError
from vidmod.storage.sqlite import DiskError
from vidmod.utils import resources
from vidmod.utils.progress import Progress, ignore_progress
from vidmod.utils.schema import Schema
from vidmod.webhooks import Outbox

PAGE_WORKER_COUNT = 3  # an export and a frame listing must not delay the preview
HTTP_STATUSES = {
    JobNotFoundError: 404,
    JobStateError: 409,
    QueueFullError: 429,
    NotStillError: 415,
    UsageError: 400,
    InputError: 422,
    WorkerDiedError: 422,
    TransferError: 503,
}

log = logging.getLogger(__name__)


class RequestModel(Schema):
    """The base class of request models. FastAPI does not support `defer_build`."""

    model_config = ConfigDict(defer_build=False)

    @model_validator(mode="after")
    def _check_encodable(self) -> Self:
        """Reject an unpaired surrogate, which JSON can escape but UTF-8 cannot encode."""
        json.dumps(self.model_dump(), ensure_ascii=False, default=str).encode()
        return self


class Service:
    """Stills, previews and jobs have separate executors, so none waits for another."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.queue = JobQueue(config)
        # `review` may need no model at all, so only `serve` preloads them.
        self._initializer = (
            partial(tasks.preload_models, config.options) if config.uploads else None
        )
        still_worker_count = min(config.workers, resources.get_max_workers())
        self.still_executor = ProcessExecutor(still_worker_count, self._initializer)
        self.metrics = Metrics(self.queue.store)
        self.preview_cache: dict[tuple[str, bool], tuple[Path, str]] = {}
        self.thumbnail_cache: dict[tuple[str, datetime | None], bytes] = {}
        self._keys = KeyStore(config.data_directory)
        self._applied_keys: list[Key] = []
        # These workers are usually idle and latency matters, so each may use every core.
        core_count = resources.get_core_count()
        self._page_executor = ProcessExecutor(PAGE_WORKER_COUNT, core_budget=core_count)
        self._background_tasks: list[JobRunner | Outbox | PeriodicTask] = []

    @property
    def is_healthy(self) -> bool:
        return all(task.is_healthy for task in self._background_tasks)

    @contextmanager
    def run_workers(self) -> Iterator[None]:
        """Run jobs and maintenance within the block. Raise at once if the models do not load."""
        queue = self.queue
        with ExitStack() as stack:
            stack.callback(queue.store.close)
            job_executor = self._create_job_executor()
            executors = [job_executor, self.still_executor]
            for executor in (*executors, self._page_executor):
                stack.callback(executor.close)
            if self.config.uploads:
                local_executors = [e for e in executors if isinstance(e, ProcessExecutor)]
                with ThreadPoolExecutor() as threads:
                    list(threads.map(ProcessExecutor.start_workers, local_executors))
            unexplained_ids = iter(queue.store.list_unexplained_ids())
            self._background_tasks = [
                queue.store.outbox,
                JobRunner(queue, job_executor),
                PeriodicTask(partial(send_all_edits, queue), interval_seconds=0.5),
                PeriodicTask(partial(enforce_retention, queue), interval_seconds=5),
                PeriodicTask(partial(backfill_jobs, queue, unexplained_ids), interval_seconds=2),
            ]
            for task in self._background_tasks:
                stack.enter_context(task)
            yield

    def check_capacity(self, upload_bytes: int = 0) -> None:
        """Raise unless the disk and the queue can accept a job of `upload_bytes`."""
        self.queue.check_disk_space(upload_bytes)
        self.queue.check_queue_length()

    def release_revoked_claims(self) -> None:
        """Release the claims of revoked keys. `vidmod keys` cannot open the locked database."""
        if (keys := self._keys.list_keys()) != self._applied_keys:
            with suppress(DiskError):  # retried at the next request
                for key in keys:
                    if key.revoked:
                        self.queue.store.release_claims(key.name, key.revoked.timestamp())
                self._applied_keys = keys

    async def run_page_task[T](
        self, task: Task[T], request: Request, progress: Progress = ignore_progress
    ) -> T:
        """Run a preview or an export, and kill it if the client of `request` disconnects."""
        loop = asyncio.get_running_loop()

        def on_progress(stage: str, done: float, total: float | None) -> None:
            if asyncio.run_coroutine_threadsafe(request.is_disconnected(), loop).result():
                raise ClientDisconnect
            progress(stage, done, total)

        future = self._page_executor.submit(task, self.config.job_timeout_seconds, on_progress)
        return await asyncio.wrap_future(future)

    def _create_job_executor(self) -> Executor:
        if not self.config.ray:
            return ProcessExecutor(self.config.workers, self._initializer)
        from vidmod.jobs.cluster import RayExecutor

        return RayExecutor(self.config.ray, self.config.options)


def get_http_status(error: Exception) -> int:
    if disk.is_full(error):
        return 507
    return next((status for cls, status in HTTP_STATUSES.items() if isinstance(error, cls)), 500)


@contextmanager
def translate_errors(files: JobFiles, name: str) -> Iterator[None]:
    """Convert an error about `files` to an HTTP error that uses the upload's `name`."""
    try:
        yield
    except VidmodError as error:
        if disk.is_full(error):
            raise
        detail = format_client_error(error, files, name)
        raise HTTPException(get_http_status(error), detail) from None


async def _get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_get_service)]


async def _get_principal(request: Request) -> Principal:
    principal: Principal = request.state.principal
    return principal


CurrentPrincipal = Annotated[Principal, Depends(_get_principal)]


def authorize_request(
    request: Request, service: CurrentService, principal: CurrentPrincipal
) -> Iterator[None]:
    """Enforce `access.PERMISSIONS` on each route that requires a key.

    A success is added to the audit log, with `request.state.detail`, before the response starts.
    """
    permission, request.state.detail = get_permission(request.method, request.scope["path"])
    service.release_revoked_claims()
    store, id = service.queue.store, request.path_params.get("id")
    job = store.get_job(id) if id else None
    is_missing = id and not job and not request.scope["path"].endswith("/history")
    if is_missing or (job and not principal.can_access(job.owner)):
        raise HTTPException(404, "there is no such job")
    if principal.role not in (*permission.roles, "admin"):
        raise HTTPException(403, f"a {principal.role}'s key may not do this")
    if job and permission.requires_claim:
        check_unclaimed(job, principal)
    yield
    if job and permission.audit_action:
        is_repeated = permission.audit_action == "viewed" or "range" in request.headers
        audit_log = store.audit_log
        add_event = audit_log.add_event_once if is_repeated else audit_log.add_event
        add_event(job.id, principal.name, permission.audit_action, request.state.detail)
        if not is_repeated:
            log.info(permission.audit_action, extra={"job": job.id, "who": principal.name})


def check_unclaimed(job: Job, principal: Principal) -> None:
    if job.claimed_by not in (None, principal.name):
        raise HTTPException(423, f"{job.name}: {job.claimed_by} is reviewing it")


def find_job(id: str, service: CurrentService) -> Job:
    """Return job `id`. Only an id that is in the database ever becomes part of a path."""
    return service.queue.get_job(id)


CurrentJob = Annotated[Job, Depends(find_job)]


def require_scanned_job(job: CurrentJob) -> Job:
    if job.verdict is None:
        raise HTTPException(409, job.error or f"{job.name}: not scanned yet; try again shortly")
    return job


ScannedJob = Annotated[Job, Depends(require_scanned_job)]
