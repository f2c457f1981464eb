"""Publishes results, and decides who may replace or remove them.

An output is written to a temporary file, then recorded, then renamed. After a crash at any point,
the file at the output's location is therefore either in the record or not vidmod's to replace.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock, Timeout

from vidmod import media, redact, storage
from vidmod.errors import InputError, OutputError, VidmodError
from vidmod.options.models import Options
from vidmod.pipeline import records, stages
from vidmod.pipeline.endpoints import is_same_file
from vidmod.pipeline.records import OutputRecord, ReportFileState, hash_redactions, hash_value
from vidmod.pipeline.stored_results import StoredResults
from vidmod.report import Report
from vidmod.report.review_decisions import find_exposed_ranges, index_decisions
from vidmod.storage import Location, S3Object, exists, format_location, get_fingerprint
from vidmod.utils import files
from vidmod.utils.progress import Progress, check_canceled
from vidmod.utils.timecode import format_time

LOCK_TIMEOUT_SECONDS = 0.1  # of one attempt, between two tests for cancellation

log = logging.getLogger(__name__)


def _acquire_lock(path: Path) -> AbstractContextManager[object]:
    while True:
        with suppress(Timeout):
            return FileLock(path).acquire(LOCK_TIMEOUT_SECONDS)
        check_canceled()


@dataclass
class OutputStore(StoredResults):
    """Writes the output, report file and record of one input, for one operation.

    Attributes:
        settings: Everything but the input on which the results depend. None keeps the record's.
        is_managed: Whether to create a record, and to replace recorded files without `force`.
            An existing record of the same input is updated in either case.
        saves_report: Whether `publish_report` writes the report file.
    """

    settings: str | None = None
    is_managed: bool = False
    saves_report: bool = True

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Wait for other runs that use the record. For S3, only those on this machine are seen."""
        if not self.is_managed and not self._record:
            yield
            return
        if isinstance(self._record_location, Path):
            path = self._record_location.with_suffix(".lock")
        else:  # lock files are never deleted, so all objects share 4,096 of them
            directory = Path(gettempdir(), f"vidmod-locks-{hash_value(Path.home())[:8]}")
            path = directory / hash_value(self._record_location)[:3]
        with files.convert_write_errors(self._results[0]):
            path.parent.mkdir(parents=True, exist_ok=True)
            with _acquire_lock(path):
                vars(self).pop("_record", None)  # the previous holder may have replaced it
                yield

    def load_finished_report(self) -> Report | None:
        """Return the previous report if processing the input again would change no result."""
        record = self._record
        if not record or record.settings != hash_value(self.settings) or not self._has_same_content:
            return None
        if not (report := self.load_previous_report()) or self._lacks_decisions(report):
            return None
        if self.report_location and not self._saved_report:
            return None
        expected = ("none", "removed") if report.decision == "reject" else ("current",)
        if self.output and self.get_status(report) not in expected:
            return None
        state = self._input_fingerprint, list(index_decisions(report))
        if state != (record.input, record.decisions):
            with self._stage_record(report, {}, self._saved_report):
                pass
        return report

    def process_input(self, options: Options, progress: Progress) -> Report:
        """Scan the input under the previous review decisions, and publish the report."""
        self._check_replaceable(options)
        if options.style.card_text:
            redact.check_text(options.style.card_text)
        previous = self.load_previous_report()
        report = stages.run_scan(self.source.path, options, progress, previous)
        if self.output and not options.write.force:
            self.check_decisions_found(previous, report)
        return self.publish_report(report.replace(input=self.source.name), options, progress)

    def publish_report(self, report: Report, options: Options, progress: Progress) -> Report:
        """Render `report` and store the results. A rejected input loses its existing output.

        Returns:
            The report with its `output`, and `notes` on what was replaced or is no longer hidden.
        """
        self._check_replaceable(options)
        report = report.replace(output=None, notes=[])
        if not self.output or report.decision == "reject":
            return report.replace(notes=self._commit(report, None, options))
        with self._create_temporary_output(self.output, options) as path:
            fingerprint = self.source.local_fingerprint
            output = stages.render_output(
                self.source.path, report, path, options, progress, fingerprint
            )
            report = report.replace(output=output.replace(path=format_location(self.output)))
            return report.replace(notes=self._commit(report, path, options))

    def invalidate_output(self, report: Report) -> list[str]:
        """Record the decisions of `report`, remove an `outdated` output, and return notes."""
        assert self.output
        record, is_outdated = self._get_record_of(report), self.get_status(report) == "outdated"
        if not is_outdated and (not record or record.decisions == list(index_decisions(report))):
            return []
        results = dict.fromkeys([self._get_key(self.output)] if is_outdated else [])
        with self._stage_record(report, results, self._saved_report):
            if not is_outdated:
                return []
            storage.remove_file(self.output)
        reason = "its input is rejected" if report.decision == "reject" else "it was out of date"
        log.warning(note := f"removed {format_location(self.output)}: {reason}")
        return [note]

    def remove_obsolete_results(self) -> list[str]:
        """Remove the results if the input is readable and has new content, and return notes.

        A report file with review decisions is kept, because the input may be an incomplete copy.
        """
        try:
            if not self.source.location.is_file() or self._has_same_content:
                return []
        except InputError:
            return []
        obsolete = list(filter(self._is_own_result, self._results))
        if self.report_location in obsolete and self._list_file_decisions():
            obsolete.remove(self.report_location)
        for result in obsolete:
            storage.remove_file(result)
        return [f"removed {format_location(result)}" for result in obsolete]

    def cache_report(self, report: Report) -> None:
        """Cache a `report` that another machine published."""
        if (record := self._get_record_of(report)) and not record.load_cached_report():
            record.cache_report(report)

    def _describe_losses(self, report: Report) -> list[str]:
        """Return notes on the ranges and review decisions that publishing `report` would lose."""
        previous = filter(None, (self._saved_report, self._cached_report))
        notes = [
            f"no longer hidden: {format_time(start)}-{format_time(end)}"
            for start, end in find_exposed_ranges(report, previous)
        ]
        discarded: set[str] = set()
        if self.is_managed or self._has_same_content:
            discarded = self._find_missing_decisions(self._saved_report, report)
        if self.saves_report and not self._saved_report:
            discarded.update(self._list_file_decisions() - index_decisions(report).keys())
        if discarded:
            notes.append(f"review decisions discarded: {len(discarded)}")
        return notes

    def _needs_record(self, report: Report) -> bool:
        if self.is_managed or self._get_record_of(report):
            return True
        # Decisions from `render --hide` are in no report file, so only a record can keep them.
        return (
            isinstance(self.output, Path | S3Object)
            and not self.saves_report
            and self._saved_report is not None
            and bool(index_decisions(report).keys() - self._list_file_decisions())
        )

    def _check_replaceable(self, options: Options) -> bool:
        """Raise `OutputError` unless every result may be written. Return if the output exists."""
        output, force = self.output, options.write.force
        for name, path in ("blocklist", options.scan.blocklist), ("word list", options.scan.words):
            if any(is_same_file(path, result) for result in self._results):
                detail = f"is the {name}, which is never replaced"
                raise OutputError(detail, path=path, code="output_is_input")
        if isinstance(output, Path):
            media.check_output(self.source.path, output, force=True)
            if isinstance(self.report_location, Path):
                files.check_overwrite(output, [self.report_location], force=True)
        elif isinstance(output, S3Object) and output in (
            self.source.location,
            self.report_location,
        ):
            detail = "is the input, which is never replaced"
            raise OutputError(detail, path=output, code="output_is_input")
        conflicts = [output] if (output_exists := bool(output and exists(output))) else []
        if self.report_location and self.saves_report and exists(self.report_location):
            self._check_report_edits()
            conflicts += [] if self._saved_report else [self.report_location]
        for result in filter(None, conflicts):
            if force or (self.is_managed and self._is_own_result(result)):
                continue
            if self.is_managed and self._is_unmodified(result):
                detail = "is the result of another input; choose another directory"
                raise OutputError(detail, path=result, code="output_of_other_input")
            error = files.create_exists_error(result)
            if result is self.report_location:
                cause = self._report_file.error
                error.notes.append(cause.format_detail() if cause else "it is of another file")
            raise error
        return output_exists

    def _check_report_edits(self) -> None:
        """Refuse an invalid report file of this input even with `force`: it may contain edits."""
        error = self._report_file.error
        content = self._report_file.invalid_content.replace(b"\0", b"")  # as in UTF-16
        if error and self.source.sha256.encode() in content:
            detail = f"{error.format_detail()}; correct it, or delete it to discard its edits"
            raise OutputError(detail, path=self.report_location, code="invalid_report")

    @contextmanager
    def _create_temporary_output(self, output: Location, options: Options) -> Iterator[Path]:
        """Yield a path for rendering, on the file system of `output` if that is local."""
        if not isinstance(output, Path):
            if not (suffix := output.suffix):
                with media.open_media(self.source.path, options.limits) as opened:
                    suffix = opened.encoding.suffix
            with storage.create_temporary_path(f"output{suffix}", output) as path:
                yield path
        elif self.is_managed:  # the lock is held, so a killed attempt's files can be deleted
            directory = Path(str(self._record_location)).with_suffix(f"{output.suffix}.work")
            shutil.rmtree(directory, ignore_errors=True)
            try:
                with storage.create_temporary_path(output.name, output, directory) as path:
                    yield path
            finally:
                shutil.rmtree(directory, ignore_errors=True)
        else:
            with storage.create_temporary_path(output.name, output, output.parent) as path:
                yield path

    def _commit(self, report: Report, path: Path | None, options: Options) -> list[str]:
        """Store `report`, and the output at `path` if there is one. Return notes."""
        output, location = self.output, self.report_location
        if location and self._report_file.fingerprint != get_fingerprint(location, strict=True):
            detail = "changed during this run; run it again"
            raise OutputError(detail, path=location, code="report_changed")
        output_exists = self._check_replaceable(options)
        notes = self._describe_losses(report)
        if output and output_exists:
            notes.insert(0, f"{'replaced' if path else 'removed'} {format_location(output)}")
        check_canceled()  # for the last time: from here on, files are replaced
        if not self._needs_record(report):
            if output and path:
                storage.move_file(path, output, overwrite=output_exists)
            elif output and output_exists:
                storage.remove_file(output)
            if location and self.saves_report:
                report.save(location)
            return notes

        results = (
            {self._get_key(output): files.get_fingerprint(path) if path else None} if output else {}
        )
        saved = self._saved_report
        if location and self.saves_report:
            (saved := report).save(location)
            results[self._get_key(location)] = get_fingerprint(location)
        try:
            with self._stage_record(report, results, saved):
                if output and output_exists:
                    storage.remove_file(output)
            if output and path:
                storage.move_file(path, output, overwrite=False)
        except VidmodError as error:
            if output and output_exists and not exists(output):
                error.notes.append("its earlier output was removed")
            raise
        return notes

    @contextmanager
    def _stage_record(
        self, report: Report, results: dict[str, str | None], saved: Report | None
    ) -> Iterator[None]:
        """Write the record of `report`, and commit it after the block, so a full disk fails first.

        `results` holds the fingerprints that changed, and `saved` is in the report file.
        """
        replaced, previous = self._record, self._get_record_of(report)
        input_key, input_fingerprint = self._get_key(self.source.location), self._input_fingerprint
        if previous and not (self.is_managed and self._has_same_content):
            input_key, input_fingerprint = previous.place, previous.input
        report_files = (
            {**previous.report_files} if previous and previous.decisions is not None else {}
        )
        if self.report_location and saved:
            report_files[self._get_key(self.report_location)] = ReportFileState(
                digest=records.hash_report(saved), decisions=list(index_decisions(saved))
            )
        record = OutputRecord(
            settings=previous.settings
            if previous and self.settings is None
            else hash_value(self.settings),
            content=hash_value(report.sha256),
            place=input_key,
            input=input_fingerprint,
            results=(previous.results if previous else {}) | results,
            hidden=hash_redactions(report),
            decisions=list(index_decisions(report)),
            report_files=report_files,
        )
        # A report file suffices unless a run without it could drop a person's work.
        if report.rulings or report.thresholds or saved is not report:
            record.cache_report(report)
        with storage.stage_file(self._record_location) as path:
            path.write_text(record.model_dump_json())
            yield
        if replaced:
            replaced.delete_cached_report()
        self._record = record
        vars(self).pop("_cached_report", None)
