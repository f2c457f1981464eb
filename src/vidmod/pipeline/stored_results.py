"""Reads what earlier runs stored, and decides which output and report belong to an input."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from vidmod import storage
from vidmod.errors import InputError, OptionName, OutputError
from vidmod.pipeline import records
from vidmod.pipeline.endpoints import InputFile
from vidmod.pipeline.records import OutputRecord, ReportFileState, hash_redactions, hash_value
from vidmod.report import Report
from vidmod.report.review_decisions import index_decisions
from vidmod.storage import Location, Pipe, exists, get_fingerprint
from vidmod.utils import files

OutputState = Literal["none", "current", "outdated", "removed", "foreign"]


@dataclass(frozen=True)
class _ReportFile:
    fingerprint: str | None = None  # taken before reading; None if there is no file
    raw: Report | None = None  # its `rulings` are those before any manual edit
    normalized: Report | None = None
    error: InputError | None = None
    invalid_content: bytes = b""


@dataclass
class StoredResults:
    """The output, report file and record of one input. Each file is read once, on first use.

    Attributes:
        source: The input.
        output: The location of the output, or None for a scan.
        report_location: The location of the report file, if any.
    """

    source: InputFile
    output: Location | None
    report_location: Location | None = None

    def __post_init__(self) -> None:
        self._results = [location for location in (self.output, self.report_location) if location]
        self._input_fingerprint = hash_value(
            get_fingerprint(self.source.location, strict=True) if self._results else None
        )

    def get_status(self, report: Report) -> OutputState:
        """Compare the output with `report`. A `foreign` file is not recorded for this input."""
        assert self.output
        record = self._get_record_of(report)
        if not exists(self.output):
            was_removed = record and record.results.get(self._get_key(self.output), "") is None
            return "removed" if was_removed else "none"
        if not self._is_own_result(self.output):
            return "foreign"
        return "current" if record and record.hidden == hash_redactions(report) else "outdated"

    def read_report_file(self) -> Report:
        """Return the report in the report file. Publishing fails if the file then changes."""
        if report := self._report_file.normalized:
            return report
        raise self._report_file.error or InputError("does not exist", path=self.report_location)

    def load_previous_report(self) -> Report | None:
        """Return the latest report of this input, from the report file, the cache, or both."""
        saved, cached = self._saved_report, self._cached_report
        if not (saved and cached):
            return saved or cached
        base = self._get_report_file_state() or ReportFileState()
        if base.digest == records.hash_report(saved):
            return cached
        return records.merge_reports(self._report_file.raw or saved, cached, base)

    def check_decisions_found(self, *reports: Report | None) -> None:
        """Raise `OutputError` if the output may have review decisions that `reports` lack."""
        if self._lacks_decisions(*reports):
            raise OutputError(
                t"may have been rendered with review decisions whose report is missing; locate it"
                t" with {OptionName('report')}, or discard them with blur {OptionName('force')}",
                path=self.output,
                code="decisions_missing",
            )

    @cached_property
    def _record_location(self) -> Location:
        return records.get_record_location(self._results[0])

    @cached_property
    def _record(self) -> OutputRecord | None:
        if not self._results or isinstance(self._results[0], Pipe):
            return None
        return records.read_record(self._record_location)

    @cached_property
    def _report_file(self) -> _ReportFile:
        location = self.report_location
        if not location or not exists(location):
            return _ReportFile()
        if isinstance(location, Path):
            files.check_overwrite(location, [], force=True)
        fingerprint = get_fingerprint(location, strict=True)
        content = b""
        try:
            with storage.open_local_copy(location) as path:
                with suppress(OSError):  # `read` reports it
                    content = path.read_bytes()
                raw = Report.read(path, InputError)
        except InputError as error:
            return _ReportFile(fingerprint, error=error, invalid_content=content)
        return _ReportFile(fingerprint, raw, raw.normalize())

    @property
    def _saved_report(self) -> Report | None:
        """The report in the report file, if it is of this input."""
        report = self._report_file.normalized
        if not report or not report.sha256:
            return None
        if self._get_record_of(report) and self._has_same_content:  # which may avoid hashing
            return report
        return report if report.sha256 == self.source.sha256 else None

    @cached_property
    def _cached_report(self) -> Report | None:
        record = self._record
        return record.load_cached_report() if record and self._has_same_content else None

    @property
    def _has_same_content(self) -> bool:
        if not (record := self._record):
            return False
        if not isinstance(self.source.location, Pipe):
            if self._input_fingerprint == hash_value(None):
                return False
            if record.input == self._input_fingerprint:
                return True
        return record.content == hash_value(self.source.sha256)

    def _get_key(self, file: Location) -> str:
        return records.get_file_key(self._record_location, file)

    def _get_record_of(self, report: Report) -> OutputRecord | None:
        record = self._record
        return record if record and record.content == hash_value(report.sha256) else None

    def _get_report_file_state(self) -> ReportFileState | None:
        if self._record and self.report_location and self._saved_report:
            return self._record.report_files.get(self._get_key(self.report_location))
        return None

    def _is_unmodified(self, result: Location) -> bool:
        recorded = self._record and self._record.results.get(self._get_key(result))
        return recorded is not None and recorded == get_fingerprint(result)

    def _is_own_result(self, result: Location) -> bool:
        if not self._record or not self._is_unmodified(result):
            return False
        return self._record.place == self._get_key(self.source.location) or self._has_same_content

    def _list_file_decisions(self) -> list[str]:
        report = self._report_file.normalized
        return list(index_decisions(report)) if report else []

    def _lacks_decisions(self, *reports: Report | None) -> bool:
        record = self._record
        if not record or not self._has_same_content or self._cached_report:
            return False
        if record.decisions is None:
            hashes = map(hash_redactions, filter(None, reports))
            return self._get_report_file_state() is None and record.hidden not in hashes
        return bool(self._find_missing_decisions(*reports))

    def _find_missing_decisions(self, *reports: Report | None) -> set[str]:
        """Return the recorded decisions that are neither cached, in `reports`, nor removed."""
        if not self._record or self._cached_report:
            return set()
        missing = set(self._record.decisions or ())
        if (state := self._get_report_file_state()) and (saved := self._saved_report):
            missing -= state.find_removed(saved)
        return missing.difference(*map(index_decisions, filter(None, reports)))
