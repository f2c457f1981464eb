"""Checks the files that a live run writes, and removes the output that it replaces."""

from itertools import chain, combinations, product
from pathlib import Path

from vidmod.errors import InputError, OutputError
from vidmod.media.stream import StreamAddress
from vidmod.media.stream.publish import list_output_files
from vidmod.report import Report
from vidmod.report.review_decisions import find_exposed_ranges, index_decisions
from vidmod.utils.files import check_overwrite, convert_write_errors
from vidmod.utils.timecode import format_time


def prepare_outputs(
    input_paths: list[Path],
    output: StreamAddress | None,
    report_path: Path | None,
    events_path: Path | None,
    *,
    force: bool,
) -> None:
    """Check the files of `output`, `report_path` and `events_path`, and create their directories.

    Raises:
        OutputError: One is in `input_paths`, is another output, or exists without `force`.
    """
    replaced_paths = list(
        filter(None, [*(list_output_files(output) if output else []), report_path])
    )
    appended_paths = [events_path] if events_path else []
    if output and output.text == "-":
        appended_paths.append(Path("/dev/stdout"))
    output_paths = replaced_paths + appended_paths
    for path, other in chain(product(output_paths, input_paths), combinations(output_paths, 2)):
        if _is_same_file(path, other):
            role = "the input" if other in input_paths else "another output"
            detail = f"is {role} ({other}); choose a different name"
            raise OutputError(detail, path=path, code="output_conflict")
    for path in replaced_paths:
        check_overwrite(path, input_paths, force=force)
    for path in replaced_paths:
        path.parent.mkdir(parents=True, exist_ok=True)


def load_replaced_report(path: Path) -> Report | None:
    """Return the report at `path`, or None if there is none.

    Raises:
        OutputError: It has review decisions, which a live run can neither apply nor keep.
        InputError: It is invalid, which a manual edit may have caused.
    """
    try:
        report = Report.load(path)
    except InputError:
        if path.exists() and b'"segments"' in path.read_bytes():
            raise
        return None
    if index_decisions(report):
        detail = "has review decisions, which live would discard; choose a different name"
        raise OutputError(detail, path=path, code="report_has_decisions")
    return report


def describe_exposed_ranges(report: Report, replaced: Report | None) -> list[str]:
    """Return a note for each range that `replaced` hid manually, and `report` does not hide."""
    previous = [replaced] if replaced and replaced.sha256 == report.sha256 else []
    ranges = find_exposed_ranges(report, previous)
    return [f"no longer hidden: {format_time(start)}-{format_time(end)}" for start, end in ranges]


def remove_output(output: StreamAddress) -> None:
    """Remove the files that an earlier run wrote to `output`, which may be less redacted."""
    # The playlist goes last, because it identifies its segments.
    for path in reversed(list_output_files(output)):
        with convert_write_errors(path):
            path.unlink(missing_ok=True)


def _is_same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.is_file() and path.samefile(other)
    return str(path.resolve()).casefold() == str(other.resolve()).casefold()
