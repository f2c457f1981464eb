"""Runs one job. A resumable job can be repeated after a crash at any point."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from vidmod import __version__, storage
from vidmod.errors import InputError, ModelError, UsageError, VidmodError
from vidmod.jobs.archive import FileJob
from vidmod.options.models import Options
from vidmod.pipeline.endpoints import InputFile
from vidmod.pipeline.output_store import OutputStore
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.report import Report
from vidmod.utils.files import make_printable
from vidmod.utils.progress import Progress, ignore_progress


@dataclass(frozen=True)
class FileResult:
    """The report of a job, whether an earlier run produced it, and its error, if any."""

    report: Report
    reused: bool = False
    error: VidmodError | None = None

    @property
    def outcome(self) -> str:
        if self.report.verdict == "error":
            return "failed"
        return "rejected" if self.report.decision == "reject" else self.report.verdict


def serialize_settings(options: Options) -> str:
    """Serialize everything but the input on which a result depends."""
    plan = ScanPlan.from_options(options.scan, options.decide)
    stages = options.decide, options.style, options.write
    values = [stage.model_dump_json(exclude={"force", "policy"}) for stage in stages]
    return f"{__version__} {plan.model_identities} {plan.rules} {values}"


def create_failed_result(job: FileJob, error: object) -> FileResult:
    """Return the result of a `job` that failed with `error`, an exception or a message."""
    reason = make_printable(str(error))
    report = Report(input=job.name, verdict="error", decision="reject", reason=reason)
    return FileResult(report, error=error if isinstance(error, VidmodError) else None)


def run_job(
    job: FileJob, settings: str, options: Options, progress: Progress = ignore_progress
) -> FileResult:
    """Run `job`. Only an error that every input would meet is raised; others become the result."""
    if job.planning_error:
        return create_failed_result(job, job.planning_error)
    try:
        with _open_store(job, settings) as store, store.lock():
            try:
                finished = _load_finished_result(store, options)
                return finished or FileResult(store.process_input(options, progress))
            except InputError as error:
                if store.is_managed:
                    error.notes += store.remove_obsolete_results()
                raise
    except ModelError, UsageError:
        raise
    except VidmodError as error:
        return create_failed_result(job, error)
    except Exception as error:
        return create_failed_result(job, f"{job.name}: unexpected {error!r}")


def find_finished_result(job: FileJob, settings: str, options: Options) -> FileResult | None:
    """Return the result of an earlier run of `job`, if its report is cached on this machine."""
    if job.targets and not job.planning_error:
        job = replace(job, resumable=True)
        # `run_job` raises any error again, and reports it.
        with suppress(VidmodError), _open_store(job, settings) as store, store.lock():
            return _load_finished_result(store, options)
    return None


def cache_result(job: FileJob, settings: str, result: FileResult) -> None:
    """Cache the report of a `result` that another machine produced, for later runs."""
    if result.outcome != "failed" and not result.reused:
        with _open_store(job, settings) as store:
            store.cache_report(result.report)


@contextmanager
def _open_store(job: FileJob, settings: str) -> Iterator[OutputStore]:
    with InputFile(job.input) as source:
        is_managed = job.resumable and bool(job.targets)
        yield OutputStore(source, job.output, job.report, settings, is_managed)


def _load_finished_result(store: OutputStore, options: Options) -> FileResult | None:
    if not store.is_managed or options.write.force or not (report := store.load_finished_report()):
        return None
    output = None
    if store.output and report.output:  # the archive may have moved since that run
        output = report.output.replace(path=storage.format_location(store.output))
    return FileResult(report.replace(input=store.source.name, output=output), reused=True)
