"""Plans one job for each input file, with the locations of its results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vidmod import media, storage
from vidmod.errors import InputError, UsageError
from vidmod.jobs.discovery import FileDiscovery
from vidmod.pipeline.endpoints import get_default_output, is_directory_name, resolve_output
from vidmod.pipeline.records import RECORD_DIRECTORY, is_recorded_result, read_record
from vidmod.storage import Location, Pipe, RemoteFile, parse_location


@dataclass(frozen=True)
class FileJob:
    input: str  # as given
    output: Location | None = None  # None: scan only
    report: Location | None = None
    resumable: bool = False  # whether to keep a record, and to skip a job that it shows is finished
    planning_error: str | None = None

    @property
    def source(self) -> Location:
        return parse_location(self.input)

    @property
    def name(self) -> str:
        return storage.format_location(self.input)

    @property
    def targets(self) -> list[Location]:
        return [location for location in (self.output, self.report) if location]


def plan_jobs(
    inputs: Sequence[str], output: str | None, report: str | None, *, write: bool
) -> tuple[list[FileJob], list[Location]]:
    """Return the jobs for `inputs`, and the non-media files in their directories.

    `output` and `report` are each a file or a directory. Without `write`, the jobs only scan.
    """
    is_batch = len(inputs) > 1 or parse_location(inputs[0]).is_dir()
    if is_batch and "-" in (*inputs, output, report):
        raise UsageError("-: a pipe carries one file, so it cannot be used with several")
    _check_targets(output, report, is_batch=is_batch)
    if not is_batch:
        return [_plan_single_job(inputs[0], output, report, write=write)], []

    discovery = FileDiscovery(inputs)
    if not discovery.media and not discovery.errors:
        raise InputError("contains no videos or images", path=inputs[0], code="no_media_files")

    def get_output(name: str, relative: Path) -> Location:
        relative = relative.with_name(media.get_output_name(relative.name))
        return (
            parse_location(output) / relative
            if output
            else get_default_output(parse_location(name))
        )

    outputs = {
        name: get_output(name, relative) for name, relative in discovery.media.items() if write
    }
    previous_outputs = _find_previous_outputs(outputs, output)
    jobs = [
        FileJob(
            name,
            outputs.get(name),
            parse_location(report) / Path(f"{relative}.json") if report else None,
            resumable=True,
        )
        for name, relative in discovery.media.items()
        if name not in previous_outputs
    ]
    jobs += [
        FileJob(name, parse_location(f"{name}.blurred"), planning_error=f"{name}: {error}")
        for name, error in discovery.errors.items()
    ]
    _check_conflicts(jobs)
    targets = {target for job in jobs for target in job.targets}
    return jobs, [file for file in discovery.skipped if file not in targets]


def _plan_single_job(name: str, output: str | None, report: str | None, *, write: bool) -> FileJob:
    source = parse_location(name)
    report_file = parse_location(report) if report else None
    if report and is_directory_name(report):
        report_file = parse_location(report) / f"{source.name or 'stdin'}.json"
    job = FileJob(name, resolve_output(source, output) if write else None, report_file)
    _check_conflicts([job])
    return job


def _check_targets(output: str | None, report: str | None, *, is_batch: bool) -> None:
    for location in map(parse_location, filter(None, (output, report))):
        if isinstance(location, RemoteFile):
            location.check_writable()
        has_file_suffix = location.suffix.lower() in {*media.SUFFIXES, ".json"}
        # Existence is tested first, because another run may be creating the directory.
        if is_batch and (has_file_suffix or storage.exists(location)) and not location.is_dir():
            detail = "must be a directory, because there are several inputs"
            raise UsageError(detail, path=location, code="not_directory")
    if report and not is_batch and parse_location(report).suffix.lower() in media.SUFFIXES:
        raise UsageError("the name of a report file must end in .json", path=report)


def _find_previous_outputs(outputs: dict[str, Location], directory: str | None) -> set[str]:
    """Return the inputs that an earlier run wrote to the location where this run writes."""
    sources = {name: parse_location(name) for name in outputs}
    if directory:
        if isinstance(location := parse_location(directory), Path):
            for path in location.glob(f"**/{RECORD_DIRECTORY}/*.json"):
                read_record(path)  # migrates format 1, even if the input no longer exists
        start = f"{_get_canonical_name(location).removesuffix('/')}/"
        inside = (
            n for n, s in sources.items() if f"{_get_canonical_name(s.parent)}/".startswith(start)
        )
        return {name for name in inside if is_recorded_result(sources[name])}
    planned = set(outputs.values())
    return {
        name
        for name, source in sources.items()
        if source.stem.endswith(".blurred") and (source in planned or is_recorded_result(source))
    }


def _check_conflicts(jobs: list[FileJob]) -> None:
    inputs = {_get_canonical_name(job.source) for job in jobs if not isinstance(job.source, Pipe)}
    writers: dict[str, str] = {}
    for job in jobs:
        for target in job.targets:
            location = _get_canonical_name(target)
            if location in inputs:
                detail = "is an input, and an input is never replaced"
                raise UsageError(detail, path=target, code="output_is_input")
            if location in writers:
                detail = f"would be written for {writers[location]} and {job.name}"
                raise UsageError(detail, path=target, code="duplicate_output")
            writers[location] = job.name


def _get_canonical_name(location: Location) -> str:
    """Return a name that is the same for every path to one file."""
    return (
        Path(os.path.realpath(location)).as_posix() if isinstance(location, Path) else location.url
    )
