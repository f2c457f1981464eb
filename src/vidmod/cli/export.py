"""The `export` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vidmod.cli.commands import CommandSet
from vidmod.cli.terminal import require_extra, show_progress
from vidmod.errors import InputError, OptionName, UsageError, describe_unknown
from vidmod.export.formats import FORMATS, MATTE_FORMATS, TIMELINE_FORMATS
from vidmod.options.models import Options
from vidmod.report import Report
from vidmod.utils.files import check_overwrite, write_text

app = CommandSet("Review and export")

FORMAT_NAMES = [*FORMATS, "clips"]


def _print_schema(is_requested: bool) -> None:
    if is_requested:
        from vidmod.export.convert import get_json_schema

        print(json.dumps(get_json_schema(), indent=2))
        raise typer.Exit


@app.register(
    "export",
    "export clip.json --format webvtt -o clip.vtt",
    "export reports/*.json --format csv -o segments.csv",
    "export reports/*.json --format clips -o dataset/",
    options=["force"],
)
def export_reports(
    options: Options,
    reports: Annotated[
        list[Path],
        Argument(metavar="REPORT...", description="One report, or any number for csv and clips."),
    ],
    format: Annotated[
        str, Option(metavar="NAME", description=f"The format: {', '.join(FORMAT_NAMES)}.")
    ],
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE|DIR",
            description="The output. By default, a text format is printed to stdout.",
        ),
    ] = None,
    source: Annotated[
        Path | None,
        Option("--input", metavar="FILE", description="The scanned file, if it has moved."),
    ] = None,
    timecode: Annotated[
        str | None,
        Option(
            metavar="HH:MM:SS:FF",
            description="The timecode of a timeline's first frame. By default, the file's.",
        ),
    ] = None,
    schema: Annotated[
        bool,
        Option(
            "--schema",
            is_eager=True,
            callback=_print_schema,
            description="Print the JSON Schema of reports, and exit.",
        ),
    ] = False,
) -> None:
    """Convert a report for other tools, or save its review decisions as labeled clips."""
    format_option, input_option = OptionName("format"), OptionName("input")
    if format not in FORMAT_NAMES:
        raise UsageError(describe_unknown("format", format, FORMAT_NAMES), code="unknown_format")
    if len(reports) > 1 and (format not in ("csv", "clips") or source):
        detail = t"several reports need {format_option} csv or clips, and no {input_option}"
        raise UsageError(detail, code="several_reports")
    if output is None and format in (*MATTE_FORMATS, "clips"):
        raise UsageError(t"{format_option} {format} needs {OptionName('output')}")

    from vidmod.export import clips, convert

    loaded = [
        (report := Report.load(path), source or convert.find_input(report, path))
        for path in reports
    ]
    with show_progress() as progress, require_extra("timeline"):
        report, source = loaded[0]
        needs_input = format in (*TIMELINE_FORMATS, *MATTE_FORMATS, "html")
        if needs_input and not (source.is_absolute() or source.exists()):
            detail = t"not found from the working directory; locate it with {input_option}"
            raise InputError(detail, path=source, code="input_not_found")
        if output and format == "clips":
            check_overwrite(output / clips.TABLE, [], force=options.write.force)
            count = clips.write_clips(loaded, output, progress)
            print(f"{output / clips.TABLE}: {count} labeled {'clips' if count > 1 else 'clip'}")
            return
        if output:
            inputs = [*reports, *(path for _, path in loaded)]
            check_overwrite(output, inputs, force=options.write.force)
        if output and format in MATTE_FORMATS:
            convert.export_file(report, format, output, source, progress=progress)
            return
        if format == "csv":
            text = convert.export_csv([item for item, _ in loaded])
        else:
            text = convert.export_text(report, format, source, timecode=timecode, progress=progress)
    if output:
        write_text(output, text)
    else:
        sys.stdout.buffer.write(text.encode())
