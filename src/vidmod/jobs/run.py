"""Runs an archive's jobs on an executor, for the command line and for Python."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import repeat
from queue import SimpleQueue
from typing import Any

from vidmod.detect.networks.runtime import has_cuda
from vidmod.errors import UsageError
from vidmod.jobs.archive import FileJob, plan_jobs
from vidmod.jobs.discovery import S3_THREAD_COUNT
from vidmod.jobs.executor import MAX_ATTEMPTS, Executor, ProcessExecutor
from vidmod.jobs.work import (
    FileResult,
    cache_result,
    create_failed_result,
    find_finished_result,
    run_job,
    serialize_settings,
)
from vidmod.jobs.workers import TaskTimeoutError, WorkerDiedError
from vidmod.options.models import Options, StrPath
from vidmod.pipeline.stages import check_options_used
from vidmod.report import Report
from vidmod.storage import Pipe, TransferError
from vidmod.utils import resources
from vidmod.utils.progress import Progress, ignore_progress

DEFAULT_TIMEOUT_SECONDS = 86_400  # for each file
MAX_PENDING_JOBS = 4096  # enough for a large cluster to scale up
MAX_GPU_WORKERS = 4  # each takes up to 3 GB of a GPU, and more are no faster


def run_archive(
    inputs: StrPath | Sequence[StrPath],
    output: StrPath | None = None,
    *,
    report: StrPath | None = None,
    write: bool = True,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    time_limit: float | None = None,
    progress: Progress = ignore_progress,
) -> list[Report]:
    """Process files and directories as `vidmod blur` does, and return each file's report, in order.

    A file that fails has the verdict `error`. Files are read in other processes, so a script must
    call this under `if __name__ == "__main__"`.

    Args:
        inputs: Files, directories, URLs or s3:// prefixes.
        output: A directory or an s3:// prefix. By default, NAME.blurred.EXT beside each input.
        report: A directory or an s3:// prefix for the reports.
        write: If false, only scan.
        options: Any keywords of `vidmod.blur`, such as `{"policy": "strict"}`.
        jobs: The number of worker processes. By default, one for each core.
        ray: The address of a Ray cluster to run on.
        time_limit: The timeout for each file, in seconds.
        progress: Called with a stage's name, how much of it is done, and its total or None.
    """
    parsed_options = Options.from_keywords(**options or {})
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not (names := [os.fspath(path) for path in paths]):
        raise UsageError("there are no inputs")
    output, report = (None if path is None else os.fspath(path) for path in (output, report))
    file_jobs, _ = plan_jobs(names, output, report, write=write)
    with closing(run_jobs(file_jobs, parsed_options, progress, jobs, ray, time_limit)) as results:
        return [result.report for result in results]


def run_jobs(
    jobs: Sequence[FileJob],
    options: Options,
    progress: Progress,
    worker_count: int | None = None,
    ray: str | None = None,
    timeout: float | None = None,
) -> Generator[FileResult]:
    """Yield each job's result in order, from local processes or the Ray cluster at `ray`."""
    check_options_used(options)
    settings = serialize_settings(options)
    if len(jobs) <= 1 and not (timeout or ray):
        yield from (run_job(job, settings, options, progress) for job in jobs)
        return

    def submit_job(job: FileJob) -> Future[FileResult]:
        if result := next(finished_results):  # jobs are submitted in order
            future: Future[FileResult] = Future()
            future.set_result(result)
            return future
        # A node may die after it has written a result, and before it has returned it.
        task = partial(run_job, replace(job, resumable=True) if ray else job, settings, options)
        return executor.submit(task, timeout or DEFAULT_TIMEOUT_SECONDS)

    with ExitStack() as stack:
        executor = stack.enter_context(closing(_create_executor(jobs, options, worker_count, ray)))
        finished_results: Iterator[FileResult | None] = repeat(None)
        if ray:  # only this machine has the cached reports, and each lookup may wait for S3
            threads = ThreadPoolExecutor(S3_THREAD_COUNT)
            stack.callback(threads.shutdown, cancel_futures=True)
            finished_results = threads.map(
                find_finished_result, jobs, repeat(settings), repeat(options)
            )

        def collect_result(job: FileJob, future: Future[FileResult]) -> FileResult:
            try:
                if ray:
                    cache_result(job, settings, future.result())
                return future.result()
            except (WorkerDiedError, TaskTimeoutError) as error:
                error.path = job.name
                return create_failed_result(job, error)
            except TransferError as error:
                return create_failed_result(job, error)

        yield from dispatch_jobs(jobs, submit_job, collect_result, progress)


def dispatch_jobs(
    jobs: Sequence[FileJob],
    submit_job: Callable[[FileJob], Future[FileResult]],
    collect_result: Callable[[FileJob, Future[FileResult]], FileResult],
    progress: Progress,
) -> Iterator[FileResult]:
    """Yield each job's result in order. A slow job delays neither other jobs nor `progress`."""
    completed: SimpleQueue[tuple[int, Future[FileResult]]] = SimpleQueue()
    buffered_results: dict[int, FileResult] = {}
    next_index = 0

    def start_job(index: int) -> None:
        if index < len(jobs):
            submit_job(jobs[index]).add_done_callback(lambda f: completed.put((index, f)))

    progress("Files", 0, len(jobs))
    for index in range(MAX_PENDING_JOBS):
        start_job(index)
    for done_count in range(len(jobs)):
        index, future = completed.get()
        buffered_results[index] = collect_result(jobs[index], future)
        start_job(MAX_PENDING_JOBS + done_count)
        progress("Files", done_count + 1, len(jobs))
        while next_index in buffered_results:
            yield buffered_results.pop(next_index)
            next_index += 1


def _create_executor(
    jobs: Sequence[FileJob], options: Options, worker_count: int | None, ray: str | None
) -> Executor:
    if ray:
        if any(isinstance(path, Pipe) for job in jobs for path in (job.source, *job.targets)):
            raise UsageError("a pipe cannot be sent to a cluster", path="-", option="ray")
        from vidmod.jobs.cluster import RayExecutor

        return RayExecutor(ray, options)
    max_workers = resources.get_max_workers()
    if has_cuda(options.scan.device):
        max_workers = min(max_workers, MAX_GPU_WORKERS)
    # A job that is not resumable may have consumed a pipe, or written part of one.
    max_attempts = MAX_ATTEMPTS if any(job.resumable for job in jobs) else 1
    worker_count = max(min(worker_count or max_workers, len(jobs)), 1)
    return ProcessExecutor(worker_count, max_attempts=max_attempts)
