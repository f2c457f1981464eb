"""`ProcessExecutor`, with real worker processes."""

import os
import time
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial

import psutil
import pytest

from tests.assertions import raises_code
from tests.jobs.tasks import get_core_counts, run_forever
from tests.waiting import TIMEOUT_SECONDS, wait_until
from vidmod.errors import InputError
from vidmod.jobs.executor import MAX_ATTEMPTS, ProcessExecutor
from vidmod.utils import resources

pytestmark = pytest.mark.slow


def get_pid(progress):
    return os.getpid()


def report_progress(progress):
    progress("Working", 1, 2)
    return "the previous task's result"


def crash_repeatedly(directory, crash_count, progress):
    (directory / str(time.monotonic_ns())).touch()
    if len(list(directory.iterdir())) <= crash_count:
        os._exit(1)
    return "finished"


def raise_error(error, progress):
    raise error


@pytest.fixture(scope="module")
def executor():
    with closing(ProcessExecutor(1)) as executor:
        yield executor


def run_task(executor, task, timeout=TIMEOUT_SECONDS, **keywords):
    return executor.submit(task, timeout, **keywords).result()


def test_a_task_error_is_raised_and_the_process_is_reused(executor):
    pid = run_task(executor, get_pid)
    with raises_code("invalid_input"):
        run_task(executor, partial(raise_error, InputError("invalid")))
    with raises_code("error"):
        run_task(executor, partial(raise_error, KeyError("unexpected")))
    assert run_task(executor, get_pid) == pid != os.getpid()


def test_a_timeout_kills_the_process(executor, tmp_path):
    pid = run_task(executor, get_pid)
    with raises_code("timeout"):
        run_task(executor, partial(run_forever, tmp_path / "pid"), timeout=0.3)
    assert not psutil.pid_exists(pid)


def test_cancel_kills_a_running_task_and_skips_a_queued_one(executor, tmp_path):
    running_path, queued_path = tmp_path / "running", tmp_path / "queued"
    futures = [
        executor.submit(partial(run_forever, path), TIMEOUT_SECONDS)
        for path in (running_path, queued_path)
    ]
    pid = int(wait_until(lambda: running_path.exists() and running_path.read_text()))
    for future in reversed(futures):
        assert future.cancel()
        with pytest.raises(CancelledError):
            future.result()
    assert not psutil.pid_exists(pid)
    assert run_task(executor, get_pid) != pid
    assert not queued_path.exists()


@pytest.mark.parametrize("error_type", [ValueError, BrokenPipeError])
def test_a_progress_callback_error_does_not_affect_the_next_task(executor, error_type):
    def on_progress(stage, done, total):
        raise error_type

    with pytest.raises(error_type):
        run_task(executor, report_progress, on_progress=on_progress)
    assert isinstance(run_task(executor, get_pid), int)


def test_a_task_is_retried_until_it_has_crashed_max_attempts_times(executor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("recovers")
    assert run_task(executor, partial(crash_repeatedly, directory, MAX_ATTEMPTS - 1)) == "finished"
    directory = tmp_path_factory.mktemp("fails")
    with raises_code("worker_died"):
        run_task(executor, partial(crash_repeatedly, directory, MAX_ATTEMPTS))


@pytest.mark.parametrize(("omp_num_threads", "expected"), [("", (1, 1)), ("3", (1, 3))])
def test_workers_divide_the_cores(monkeypatch, omp_num_threads, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    with closing(ProcessExecutor(resources.get_core_count())) as executor:
        assert run_task(executor, get_core_counts) == expected
