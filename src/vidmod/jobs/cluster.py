"""Runs tasks on a Ray cluster whose machines see the same files under the same paths.

Ray reuses a worker's process from task to task, so the models are loaded once.
"""

import logging
import os
import socket
from concurrent.futures import Future
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError

from vidmod.errors import UsageError, VidmodError
from vidmod.jobs.executor import MAX_ATTEMPTS, ProcessExecutor, TaskFuture
from vidmod.jobs.work import (
    serialize_settings,
)
from vidmod.jobs.workers import Task, WorkerDiedError
from vidmod.options.models import Options
from vidmod.utils.progress import Progress, ignore_progress
from vidmod.utils.resources import WORKER_BYTES

CONNECT_TIMEOUT_SECONDS = 10
CORES_PER_TASK = 1


class RayExecutor:
    """An `Executor` on the Ray cluster at `address`. It reports no progress.

    A task raises `UsageError` on a machine that interprets `options` differently from this one.
    """

    def __init__(self, address: str, options: Options) -> None:
        self._expected_environment = Path.cwd(), options, serialize_settings(options)
        self._remote_function = ray.remote(  # type: ignore[call-overload]  # stubs lack the list
            num_cpus=CORES_PER_TASK,
            num_gpus=int(options.scan.device == "cuda"),
            memory=WORKER_BYTES,
            max_calls=0,  # by default, each task on a GPU gets a new process
            max_retries=MAX_ATTEMPTS - 1,
            retry_exceptions=[WorkerDiedError],
        )(_run_on_node)
        try:
            url = urlsplit(f"//{address.removeprefix('ray://')}")
            if url.port:  # Ray itself would retry a wrong address for minutes
                socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            ray.shutdown()
            detail = f"cannot connect to {address}: {_get_last_line(error)}"
            raise UsageError(detail, option="ray", code="cluster_unreachable") from None

    def submit[T](
        self, task: Task[T], timeout: float, on_progress: Progress = ignore_progress
    ) -> Future[T]:
        reference = self._remote_function.remote(*self._expected_environment, task, timeout)
        future: TaskFuture[T] = TaskFuture(partial(ray.cancel, reference, force=True))
        future.set_running_or_notify_cancel()
        reference.future().add_done_callback(
            lambda ray_future: future.set_outcome(partial(_unwrap_result, ray_future))
        )
        return future

    def close(self) -> None:
        ray.shutdown()


def _run_on_node[T](
    directory: Path, options: Options, settings: str, task: Task[T], timeout: float
) -> T:
    hostname = socket.gethostname()
    try:
        os.chdir(directory)
    except OSError:
        detail = f"does not exist on {hostname}; run from a directory that all machines share"
        raise UsageError(detail, path=directory) from None
    if serialize_settings(options) != settings:
        raise UsageError(f"{hostname} has another version of vidmod, the model or the policy")
    return _get_node_executor(directory).submit(task, timeout).result()


@cache
def _get_node_executor(directory: Path) -> ProcessExecutor:
    """Return a child process in `directory`, which can be killed at a timeout. Ray retries."""
    return ProcessExecutor(1, core_budget=CORES_PER_TASK, max_attempts=1)


def _unwrap_result[T](ray_future: Future[T]) -> T:
    """Return the result, translating Ray's errors to those of `Executor.submit`."""
    try:
        return ray_future.result()
    except RayTaskError as error:
        if isinstance(error.cause, VidmodError):
            raise error.cause from None
        raise UsageError(f"a Ray worker cannot run vidmod: {_get_last_line(error)}") from None
    except RayError as error:
        raise WorkerDiedError(f"its worker was lost ({type(error).__name__})") from None


def _get_last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
