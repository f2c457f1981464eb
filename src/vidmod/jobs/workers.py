"""One worker process, and the messages between it and its parent."""

import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection
from typing import Any, cast

from vidmod.errors import InputError, VidmodError
from vidmod.utils import process, resources
from vidmod.utils.progress import Progress, ignore_progress

type Task[T] = Callable[[Progress], T]
"""A function, or a partial of one, that a worker can import."""

PROGRESS_INTERVAL_SECONDS = 0.2
POLL_INTERVAL_SECONDS = 0.1
TERMINATE_TIMEOUT_SECONDS = 1  # for a terminated task to remove its temporary files

log = logging.getLogger(__name__)


class TaskTimeoutError(InputError):
    """A task exceeded its timeout, and its worker was killed."""

    code = "timeout"


class WorkerDiedError(VidmodError):
    """A worker exited before it returned a result."""

    code = "worker_died"


class Worker:
    """A process that runs one task at a time, and is restarted after it exits."""

    def __init__(self, core_budget: int, initializer: Task[object] | None) -> None:
        self._core_budget, self._initializer = core_budget, initializer
        self._process: multiprocessing.process.BaseProcess | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self, canceled: threading.Event | None = None) -> None:
        """Start the process and run the initializer, unless the process is alive."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if self._process and self._process.is_alive():
                return
            context = multiprocessing.get_context("spawn")  # forking would copy held locks
            self._pipe, child_pipe = context.Pipe()
            arguments = child_pipe, self._core_budget
            self._process = context.Process(target=_serve_tasks, args=arguments, daemon=True)
            self._process.start()
            child_pipe.close()
        if self._initializer:
            self._call_task(self._initializer, math.inf, ignore_progress, canceled)

    def run_task[T](
        self, task: Task[T], timeout: float, on_progress: Progress, canceled: threading.Event
    ) -> T:
        """Return the result of `task`. Kill it after `timeout` seconds, or if `canceled` is set."""
        self.start(canceled)
        return self._call_task(task, timeout, on_progress, canceled)

    def close(self) -> None:
        self._is_closed = True
        self._kill_process()

    def _kill_process(self) -> None:
        with self._lock:
            if self._process:
                self._process.terminate()
                self._process.join(TERMINATE_TIMEOUT_SECONDS)
                self._process.kill()
                self._process.join()

    def _call_task[T](
        self, task: Task[T], timeout: float, on_progress: Progress, canceled: threading.Event | None
    ) -> T:
        deadline = time.monotonic() + timeout
        try:
            _call_pipe(self._pipe.send, task)
            while (message := self._receive_message(deadline, timeout, canceled))[0] == "progress":
                on_progress(*message[1])
        except BaseException:
            self._kill_process()  # or the next task would receive this one's result
            raise
        match message:
            case "error", error:
                raise error
            case "unexpected_error", (error, stack_trace):
                log.error("a task failed\n%s", stack_trace)
                raise error
        return cast(T, message[1])

    def _receive_message(
        self, deadline: float, timeout: float, canceled: threading.Event | None
    ) -> tuple[str, Any]:
        while not (canceled and canceled.is_set()):
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                raise TaskTimeoutError(f"not finished within the time limit of {timeout:g} s")
            if _call_pipe(self._pipe.poll, min(remaining_seconds, POLL_INTERVAL_SECONDS)):
                return cast(tuple[str, Any], _call_pipe(self._pipe.recv))
        raise CancelledError


def _call_pipe[T](method: Callable[..., T], *arguments: object) -> T:
    try:
        return method(*arguments)
    except EOFError, OSError:
        raise WorkerDiedError("its worker process crashed or ran out of memory") from None


def _serve_tasks(pipe: Connection, core_budget: int) -> None:
    process.configure_process()
    resources.set_core_budget(core_budget)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        while True:
            _serve_task(pipe.recv(), pipe)
    except EOFError, ConnectionError:
        return


def _serve_task(task: Task[object], pipe: Connection) -> None:
    send_lock, next_progress_time = threading.Lock(), 0.0

    def send_progress(stage: str, done: float, total: float | None) -> None:
        nonlocal next_progress_time
        with send_lock:
            if time.monotonic() >= next_progress_time:
                next_progress_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
                pipe.send(("progress", (stage, done, total)))

    try:
        message = "result", task(send_progress)
    except VidmodError as error:
        message = "error", error
    except OSError as error:
        message = "error", VidmodError(f"could not be processed: {error.strerror or error}")
    except Exception as error:
        detail = f"could not be processed: {type(error).__name__}: {error}"
        message = "unexpected_error", (VidmodError(detail), traceback.format_exc())
    with send_lock:
        next_progress_time = math.inf  # a thread that outlives the task must send nothing
        pipe.send(message)


def _exit_with_parent() -> None:
    """Exit if the parent is killed, since its successor will write the same files."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
