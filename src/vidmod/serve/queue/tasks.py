"""The scan and render tasks of a job. They decode untrusted files, so they run in workers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from vidmod import media
from vidmod.errors import InputError, OptionName
from vidmod.options.models import DecideOptions, Options
from vidmod.pipeline import known_media, stages
from vidmod.pipeline.records import hash_redactions
from vidmod.pipeline.scan_plan import ScanPlan, check_searches
from vidmod.report import Report
from vidmod.serve.outputs import LocalOutput
from vidmod.utils.files import make_printable
from vidmod.utils.progress import Progress, ignore_progress


class NotStillError(InputError):
    """A video or an animation was sent where only a still image is accepted."""


@dataclass(frozen=True)
class JobFiles:
    """The paths of one job's files."""

    directory: Path  # private to the job, and deleted with it
    source: Path
    report: Path
    output: Path | None = None  # by default in `directory`, with the suffix of the input's format
    suffix: str = ""  # of the default output, if it is published under a given name

    @classmethod
    def from_directory(cls, directory: Path) -> JobFiles:
        return cls(directory, directory / "input", directory / "report.json")

    @property
    def local_output(self) -> LocalOutput | None:
        return LocalOutput(self.source, self.output, self.report) if self.output else None


def check_options(options: Options) -> None:
    """Raise `UsageError` if `options` are invalid. It loads no model, so the server calls it."""
    ScanPlan.from_options(options.scan, options.decide)


def preload_models(options: Options, progress: Progress) -> None:
    """Load the models that `options` need, as a worker's initializer."""
    stages.load_models(options)


def scan_job(
    files: JobFiles,
    name: str,
    options: Options,
    progress: Progress,
    *,
    max_thresholds: Mapping[str, float] | None = None,
) -> str | None:
    """Save the job's report, and return the name of an existing output that matches it.

    An existing report may contain edits, so it is reopened instead of replaced.
    """
    local = files.local_output
    stored = Report.load(files.report) if files.report.exists() else None
    previous = stored if stored and stored.verdict != "error" else None
    if previous:
        stages.check_report(files.source, previous, options.limits)
    store = local and local.open_store()
    if store and (not previous or previous.sha256):
        input_name = previous.input if previous else make_printable(files.source)
        latest = store.load_previous_report()
        previous = latest and latest.replace(input=input_name)
    plan = None  # without these options, a review accepts the models and categories of any scan
    if options.scan.model_fields_set & {"model", "detect", "words", "contacts", "transcript"}:
        plan = ScanPlan.from_options(options.scan, options.decide)
    if previous and (stored or stages.can_reuse_scores(files.source, previous, options, plan)):
        report = known_media.rescan_blocklist(files.source, previous, options, progress)
        report = _reopen_report(report, files, options)
    else:
        report = stages.run_scan(files.source, options, progress, previous)
        report = limit_thresholds(report, max_thresholds or {})
        report = report if local else report.replace(input=name)
    if store:
        store.check_decisions_found(previous, report)
    is_changed = previous and hash_redactions(report) != hash_redactions(previous)
    is_edited = stored and stored != Report.read(files.report, InputError)
    if local and (is_changed or is_edited or report.decision == "reject"):
        local.withdraw(report)
    if is_changed:
        report = report.replace(output=None)
    if is_edited or report != stored:
        report.save(files.report)
    if local and local.get_status(report) == "current":
        return make_printable(local.path.name)
    return None


def limit_thresholds(report: Report, max_thresholds: Mapping[str, float]) -> Report:
    """Lower each threshold of `report` that exceeds its category's value in `max_thresholds`."""
    lowered = {
        series.category: maximum
        for series in report.traces
        if (maximum := max_thresholds.get(series.category, 1)) < report.get_threshold(series)
    }
    return (
        stages.apply_decide_options(report, DecideOptions(threshold=lowered)) if lowered else report
    )


def render_job(files: JobFiles, options: Options, progress: Progress) -> str | None:
    """Render the job's report. Return the output's file name, or None if the input is rejected."""
    # The report already includes the decide options; applying them again would undo edits.
    options = replace(options.override(force=True), decide=DecideOptions())
    if files.local_output:
        store = files.local_output.open_store()
        with store.lock():
            report = stages.apply_render_options(
                store.source.path, store.read_report_file(), options
            )
            report = store.publish_report(report, options, progress)
    else:
        report = stages.apply_render_options(files.source, Report.load(files.report), options)
        report = _render_upload(files.source, report, files.suffix, options, progress)
        report.save(files.report)
    return Path(report.output.path).name if report.output else None


def moderate_still(path: Path, options: Options, progress: Progress) -> tuple[Report, Path | None]:
    """Return the report of the image at `path`, and its output unless the policy rejects it."""
    with media.open_media(path, options.limits) as source:
        if not source.media.is_still:
            raise NotStillError("not a still image; send it to /v1/jobs", path=path)
    report = _render_upload(path, stages.run_scan(path, options), "", options, ignore_progress)
    output_path = path.with_name(report.output.path) if report.output else None
    return report.replace(output=None), output_path


def _reopen_report(report: Report, files: JobFiles, options: Options) -> Report:
    requested = (
        ScanPlan.from_options(options.scan, options.decide).rules if options.scan.detect else {}
    )
    if unchecked := sorted(requested.keys() - report.checked):
        detail = t"was not checked for {unchecked[0]}; choose another {OptionName('report')}"
        raise InputError(detail, path=files.report, code="category_unchecked")
    if files.output:  # a job of the service keeps its report when the server's list changes
        check_searches(report, options.scan)
    if report.media is None:  # a hand-written report
        blank = stages.run_scan(
            files.source, replace(Options.from_keywords(detect="none"), limits=options.limits)
        )
        report = report.replace(media=blank.media, sha256=blank.sha256)
    if options.decide != DecideOptions():
        report = stages.apply_decide_options(report, options.decide)
    # The page displays only the report, so it must include every setting that rendering uses.
    return report.replace(treatment=options.style.get_settings().with_defaults(report.treatment))


def _render_upload(
    path: Path, report: Report, suffix: str, options: Options, progress: Progress
) -> Report:
    """Render into the job's private directory, where no file needs a record."""
    if (suffix := suffix.lower()) not in media.SUFFIXES:
        with media.open_media(path, options.limits) as source:
            suffix = source.encoding.suffix
    output_path = path.with_name(f"output{suffix}")
    if report.decision == "reject":
        output_path.unlink(missing_ok=True)
        return report.replace(output=None)
    output = stages.render_output(path, report, output_path, options, progress)
    return report.replace(output=output.replace(path=output_path.name))
