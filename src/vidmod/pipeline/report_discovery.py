"""Finds stored reports in files, archives and data directories."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vidmod import storage
from vidmod.errors import InputError
from vidmod.pipeline import records
from vidmod.report import Report
from vidmod.storage import Location, S3Object
from vidmod.utils.files import read_json


def iter_reports(names: Iterable[str], on_error: Callable[[InputError], None]) -> Iterator[Report]:
    """Yield the reports that `names` are or contain, and pass each unreadable one to `on_error`.

    Other JSON files in a directory are ignored. An output's record yields its cached report.
    """
    for location in map(storage.parse_location, names):
        is_directory = location.is_dir()
        for file in _list_json_files(location, on_error) if is_directory else [location]:
            try:
                report = _load_if_report(file) if is_directory else Report.load(file)
            except InputError as error:
                on_error(error)
                continue
            if report:
                yield report


def _list_json_files(
    directory: Location, on_error: Callable[[InputError], None]
) -> Iterator[Location]:
    def convert_error(error: OSError) -> None:
        on_error(InputError(str(error.strerror), path=error.filename))

    if isinstance(directory, S3Object):
        yield from (entry for entry, _ in directory.list_objects() if entry.suffix == ".json")
    elif isinstance(directory, Path):
        for parent, _, names in sorted(directory.walk(on_error=convert_error)):
            yield from (parent / name for name in sorted(names) if name.endswith(".json"))


def _load_if_report(file: Location) -> Report | None:
    if file.parent.name == records.RECORD_DIRECTORY:
        return records.load_recorded_report(file)
    if file.name.startswith("._"):  # macOS metadata
        return None
    with storage.open_local_copy(file) as path:
        data = read_json(path, InputError)
        is_report = isinstance(data, dict) and {"input", "verdict"} <= data.keys()
        return Report.parse(data, InputError, path).normalize() if is_report else None
