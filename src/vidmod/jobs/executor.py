"""The interface for running tasks in other processes, and its implementation on this machine."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import LifoQueue
from typing import Any, Protocol

from vidmod.jobs.workers import Task, Worker, WorkerDiedError
from vidmod.utils import resources
from vidmod.utils.progress import Progress, ignore_progress

MAX_ATTEMPTS = 3
"""A task is repeated only if its process dies, and fails when that has happened this often."""


class Executor(Protocol):
    """Runs tasks in worker processes, so that a hang or a crash fails only one task."""

    def submit[T](
        self, task: Task[T], timeout: float, on_progress: Progress = ignore_progress
    ) -> Future[T]:
        """Schedule `task`, allowing `timeout` seconds for each of up to `MAX_ATTEMPTS` attempts.

        The future raises the task's own error, `TaskTimeoutError` or `WorkerDiedError`. Its
        `cancel()` kills a running task, and `result()` then raises `CancelledError`. An error
        from `on_progress` also kills the task, and becomes the future's error.
        """

    def close(self) -> None:
        """Cancel all unfinished tasks, and release the workers."""


class TaskFuture[T](Future[T]):
    """A future that can be canceled while it runs, in which case it calls `on_cancel`."""

    def __init__(self, on_cancel: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self.cancel_requested = threading.Event()
        self._on_cancel = on_cancel

    def cancel(self) -> bool:
        if super().cancel():
            return True
        if self.done():
            return False
        self.cancel_requested.set()
        self._on_cancel()
        return True

    def set_outcome(self, get_result: Callable[[], T]) -> None:
        """Complete the future with the result or the error of `get_result`."""
        try:
            result = get_result()
        except Exception as error:
            self.set_exception(CancelledError() if self.cancel_requested.is_set() else error)
        else:
            self.set_result(result)


class ProcessExecutor:
    """An `Executor` whose workers are child processes, each started on first use.

    Args:
        worker_count: The number of tasks that run at once.
        initializer: A task that each process runs first, with no timeout.
        core_budget: The cores that each worker may use. By default, an equal part of all cores.
        max_attempts: 1 if the tasks cannot be repeated, or if the caller repeats them.
    """

    def __init__(
        self,
        worker_count: int,
        initializer: Task[object] | None = None,
        *,
        core_budget: int | None = None,
        max_attempts: int = MAX_ATTEMPTS,
    ) -> None:
        core_budget = core_budget or max(resources.get_core_count() // worker_count, 1)
        self._workers = [Worker(core_budget, initializer) for _ in range(worker_count)]
        self._idle_workers: LifoQueue[Worker] = LifoQueue()  # LIFO reuses a started process
        for worker in self._workers:
            self._idle_workers.put(worker)
        self._threads = ThreadPoolExecutor(worker_count, "vidmod-executor")
        self._unfinished: set[Future[object]] = set()
        self._max_attempts = max_attempts

    @property
    def queued_count(self) -> int:
        """The number of submitted tasks that have no worker yet."""
        return max(len(self._unfinished) - len(self._workers), 0)

    def start_workers(self) -> None:
        """Start and initialize every process now."""
        list(self._threads.map(Worker.start, self._workers))

    def submit[T](
        self, task: Task[T], timeout: float, on_progress: Progress = ignore_progress
    ) -> Future[T]:
        future: TaskFuture[Any] = TaskFuture()

        def run_attempts() -> T:
            worker = self._idle_workers.get()
            run_task = partial(worker.run_task, task, timeout, on_progress, future.cancel_requested)
            try:
                for _ in range(self._max_attempts - 1):
                    with suppress(WorkerDiedError):
                        return run_task()
                return run_task()
            finally:
                self._idle_workers.put(worker)

        def complete_future() -> None:
            if future.set_running_or_notify_cancel():
                future.set_outcome(run_attempts)

        self._threads.submit(complete_future)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for future in self._unfinished.copy():
            future.cancel()
        for worker in self._workers:
            worker.close()
