"""The `blur`, `scan` and `render` commands."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from typer import Argument, Option

from vidmod.cli.commands import CommandSet, exclude_options
from vidmod.cli.parameters import RayAddress
from vidmod.cli.summary import describe_verdict, format_summary
from vidmod.cli.terminal import ExitStatus, print_message, require_extra, show_progress
from vidmod.errors import OptionName, UsageError
from vidmod.options.models import OPTIONS, Options, ScanOptions, StyleOptions, WriteOptions
from vidmod.utils.files import make_printable

if TYPE_CHECKING:
    from vidmod.jobs.work import FileResult

SECTION = "Moderation"
app = CommandSet(SECTION)

Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        description="Files, directories, s3:// or https:// URLs, or - for stdin.",
    ),
]
OutputLocation = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="FILE|DIR",
        description="The output: a path, an s3:// URL, or - for stdout. By default,"
        " NAME.blurred.EXT beside the input.",
    ),
]
ReportLocation = Annotated[
    str | None,
    Option(metavar="FILE|DIR", description="Save the JSON report at this path or s3:// URL."),
]
PrintJson = Annotated[
    bool, Option("--json", description="Print each report as one line of JSON, not as a summary.")
]
WorkerCount = Annotated[
    int | None,
    Option(
        metavar="N",
        ge=1,
        description="The number of files processed in parallel. By default, one for each core, and"
        " at most 4 on a GPU.",
    ),
]
FileTimeout = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        gt=0,
        description="The timeout of each file. By default, a day, or none for a single file.",
    ),
]


@app.register(
    "blur",
    "blur clip.mp4",
    "blur uploads/ -o safe/ --detect all --style pixelate",
    "blur clip.mp4 --detect none --hide 0:02-0:05@0,0,0.5,1 --sound mute",
    options=OPTIONS,
)
def blur_files(
    options: Options,
    inputs: Inputs,
    output: OutputLocation = None,
    report: ReportLocation = None,
    json: PrintJson = False,
    jobs: WorkerCount = None,
    ray: RayAddress = None,
    time_limit: FileTimeout = None,
) -> None:
    """Detect violence or other categories, and write a copy with them hidden."""
    outcomes = _process_files(
        inputs, output, report, options, jobs, ray, time_limit, json=json, write=True
    )
    if outcomes["rejected"]:
        raise typer.Exit(ExitStatus.REJECTED)


@app.register(
    "scan",
    "scan clip.mp4 --report clip.json",
    "scan uploads/ --detect all --json --check",
    options=[*exclude_options(*StyleOptions.model_fields, *WriteOptions.model_fields), "force"],
)
def scan_files(
    options: Options,
    inputs: Inputs,
    check: Annotated[
        bool, Option("--check", description="Exit with status 3 unless every input is clean.")
    ] = False,
    report: ReportLocation = None,
    json: PrintJson = False,
    jobs: WorkerCount = None,
    ray: RayAddress = None,
    time_limit: FileTimeout = None,
) -> None:
    """Report what each file contains, without writing any media."""
    outcomes = _process_files(
        inputs, None, report, options, jobs, ray, time_limit, json=json, write=False
    )
    if check and outcomes.keys() - {"clean"}:
        raise typer.Exit(ExitStatus.REJECTED)


@app.register(
    "render",
    "render clip.mp4 clip.json -o safe.mp4",
    "render clip.mp4 clip.json --threshold 0.3 --style fill --force",
    "render clip.mp4 clip.json --hide 0:01-0:02 -o final.mp4 --report final.json",
    options=exclude_options(*ScanOptions.model_fields, "salvage"),
)
def render_report(
    options: Options,
    source: Annotated[str, Argument(metavar="INPUT", description="The file that was scanned.")],
    report: Annotated[
        str, Argument(metavar="REPORT", description="Its JSON report, which may have been edited.")
    ],
    output: OutputLocation = None,
    save_report: Annotated[
        str | None,
        Option(
            "--report",
            metavar="FILE",
            description="Save a report of what was hidden, with --hide and --follow. It may be"
            " REPORT itself.",
        ),
    ] = None,
) -> None:
    """Hide the segments of an existing report, without running a model."""
    from vidmod import api

    with show_progress() as progress:
        keywords = options.to_keywords()
        result = api.render(
            source, report, output, save_report=save_report, progress=progress, **keywords
        )
    print(format_summary(result), file=sys.stderr if "-" in (output, save_report) else sys.stdout)


def _process_files(
    inputs: Sequence[str],
    output: str | None,
    report: str | None,
    options: Options,
    worker_count: int | None,
    ray: str | None,
    timeout: float | None,
    *,
    json: bool,
    write: bool,
) -> Counter[str]:
    """Process `inputs`, print each result, and count the outcomes. Exit if any input failed."""
    from vidmod.jobs.archive import plan_jobs
    from vidmod.jobs.run import run_jobs

    if report == "-":
        report, json = None, True
    if json and output == "-":
        detail = t"stdout cannot carry the output and the report; use {OptionName('report')} FILE"
        raise UsageError(detail, code="stdout_conflict")
    jobs, skipped = plan_jobs(inputs, output, report, write=write)
    if ray:
        with require_extra("ray"):
            import_module("ray")
    outcomes: Counter[str] = Counter()
    reused_count = 0
    with show_progress() as progress:
        results = run_jobs(jobs, options, progress, worker_count, ray, timeout)
        stdout = sys.stderr if output == "-" else sys.stdout
        with closing(results), redirect_stdout(sys.stderr):  # Ray logs to stdout
            for result in results:
                is_unchecked = result.outcome == "unchecked"
                outcomes[describe_verdict(result.report) if is_unchecked else result.outcome] += 1
                reused_count += result.reused
                _print_result(result, stdout, json=json)
    if skipped:
        print_message(f"skipped {len(skipped)} non-media files, such as {skipped[0]}")
    if not jobs:
        print_message("there is nothing to do: every video and image is an earlier output")
    if len(jobs) > 1:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
        reused = f" ({reused_count} already done)" if reused_count else ""
        print_message(f"{len(jobs)} files: {counts}{reused}")
    if outcomes["failed"]:
        raise typer.Exit(ExitStatus.FAILED)
    return outcomes


def _print_result(result: FileResult, file: TextIO, *, json: bool) -> None:
    report = result.report
    if result.error:
        report = report.replace(reason=make_printable(result.error.format_with_flags()))
    if result.outcome == "failed":
        print_message(report.reason)
    if json:
        for note in report.notes:
            print_message(note)
        print(report.to_json(), file=file, flush=True)
    elif result.outcome != "failed":
        print(format_summary(report), file=file, flush=True)
