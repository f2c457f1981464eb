"""Output records, which prove that vidmod wrote a file, and from which input.

A record is stored in a `.vidmod` directory beside its output and may be published with it, so it
contains only hashes and fingerprints. Its report is cached in the user's state directory.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_state_path
from pydantic import Field, model_validator

from vidmod import storage
from vidmod.errors import InputError, OutputError
from vidmod.postprocess import derivation
from vidmod.report import Report, ReviewDecision
from vidmod.report.review_decisions import OPTION_AUTHOR, index_decisions
from vidmod.storage import Location
from vidmod.utils.files import make_printable, read_json, write_text
from vidmod.utils.schema import Schema

RECORD_DIRECTORY = ".vidmod"
_PROVENANCE_FIELDS = {"category", "score", "status", "by", "decided", "label", "origin"}


class ReportFileState(Schema):
    """The content of a report file when the record was saved: the base of a three-way merge."""

    digest: str | None = None
    decisions: list[str] = []

    def find_removed(self, report: Report) -> set[str]:
        """Return the `decisions` that have since been removed from the file, which has `report`."""
        return set(self.decisions).intersection(report.removed_decisions or ())


class OutputRecord(Schema):
    """The record of one input's output and report. Files are keyed by `get_file_key`."""

    format: Literal[3] = 3
    settings: str  # hash of everything but the input on which the results depend
    content: str  # hash of the input's SHA-256
    place: str  # the input's key
    input: str  # hash of the input's fingerprint before it was read
    results: dict[str, str | None]  # fingerprints by key; None for an output that was removed
    hidden: str  # hash of the output's redactions
    decisions: list[str] | None  # hashes of the report's review decisions; None if unknown
    report_files: dict[str, ReportFileState]
    report: str = Field(default_factory=lambda: secrets.token_hex(16), pattern="^[0-9a-f]{32}$")

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_2(cls, data: Any) -> Any:
        """Format 2 could have `corrected` false despite review decisions, so those are unknown."""
        if not isinstance(data, dict) or data.get("format") != 2:
            return data
        data = data | {"format": 3, "decisions": None}
        results = None if data.pop("corrected", False) else data.get("results")
        keys = results if isinstance(results, dict) else {}
        return data | {"report_files": {key: {} for key in keys}}

    @property
    def _cache_path(self) -> Path:
        return user_state_path("vidmod") / "reports" / f"{self.report}.json"

    def load_cached_report(self) -> Report | None:
        with suppress(InputError):
            return Report.load(self._cache_path)
        return None

    def cache_report(self, report: Report) -> None:
        """Cache `report` if possible. Without it, a rerun redoes the input or refuses it."""
        with suppress(OutputError):
            write_text(self._cache_path, report.replace(notes=[]).to_json())

    def delete_cached_report(self) -> None:
        with suppress(OSError):
            self._cache_path.unlink()


class _RecordFormat1(Schema):
    format: Literal[1]
    recipe: str
    input: str | None = None
    results: dict[str, str]
    report: Report


def hash_value(value: object) -> str:
    """Return a 128-bit hash of `str(value)`."""
    return hashlib.sha256(os.fsencode(str(value))).hexdigest()[:32]


def hash_redactions(report: Report) -> str:
    """Return a hash of the redactions of `report`, which changes when its output would."""
    redactions = [
        s.model_dump_json(exclude=_PROVENANCE_FIELDS, exclude_defaults=True)
        for s in report.get_redactions()
    ]
    masks = report.get_subtitle_masks()
    return hash_value(redactions if masks is None else (redactions, masks))


def hash_report(report: Report) -> str:
    """Return a hash of the content of `report`."""
    return hash_value(report.replace(notes=[]).to_json())


def merge_reports(unnormalized: Report, cached: Report, base: ReportFileState) -> Report:
    """Merge the review decisions of a report file and of the `cached` report, given their `base`.

    A decision that either side added is kept, and one that either side removed is dropped.
    Absence from the file is not a removal, because a new scan may have recreated the file.
    """
    saved = unnormalized.normalize()
    ours, theirs = index_decisions(saved), index_decisions(cached)
    removed = {*base.find_removed(saved), *index_decisions(unnormalized)} - ours.keys()
    removed |= base.decisions - theirs.keys()
    for key in (theirs.keys() - ours.keys()).intersection(base.decisions):
        # An override that is deleted in an editor leaves only its threshold in the rule.
        if isinstance(item := theirs[key], tuple):
            category, override = item
            if saved.get_rule(category).threshold == override.threshold:
                removed.add(key)
    merged = {key: value for key, value in (theirs | ours).items() if key not in removed}
    if merged.keys() == ours.keys():
        return saved
    decisions = [value for value in merged.values() if isinstance(value, ReviewDecision)]
    decisions += [decision for decision in saved.rulings if decision.by == OPTION_AUTHOR]
    overrides = dict(value for value in merged.values() if isinstance(value, tuple))
    report = saved.replace(rulings=decisions, thresholds=overrides)
    return derivation.derive_segments(derivation.apply_rules(report, report.rules), saved)


def get_record_location(result: Location) -> Location:
    """Return where the record of `result` is. The name is hashed because it may be very long."""
    return result.parent / RECORD_DIRECTORY / f"{hash_value(result.name)}.json"


def get_file_key(record_location: Location, file: Location) -> str:
    """Return the hash of the path from the record at `record_location` to `file`."""
    return hash_value(make_printable(storage.get_relative_name(file, record_location.parent)))


def read_record(location: Location) -> OutputRecord | None:
    """Read the record at `location`, or return None if it is absent or invalid.

    A record of format 1 contains its report, which must not be published, so it is rewritten.
    """
    with suppress(InputError), storage.open_local_copy(location) as path:
        data = read_json(path, InputError)
        if not isinstance(data, dict) or data.get("format") != 1:
            return OutputRecord.parse(data, InputError)
        old = _RecordFormat1.parse(data, InputError)
        report = old.report.normalize()
        record = OutputRecord(
            settings=old.recipe,
            content=hash_value(report.sha256),
            place=get_file_key(location, Path(report.input)),
            input=hash_value(old.input),
            results={hash_value(name): fingerprint for name, fingerprint in old.results.items()},
            hidden=hash_redactions(report),
            decisions=list(index_decisions(report)),
            report_files={},
        )
        record.cache_report(report)
        with suppress(OutputError), storage.stage_file(location) as new_path:
            new_path.write_text(record.model_dump_json())
        return record
    return None


def load_recorded_report(location: Location) -> Report | None:
    """Return the report of the record at `location`. Unlike `read_record`, it changes no file."""
    with storage.open_local_copy(location) as path:
        data = read_json(path, InputError)
        if isinstance(data, dict) and data.get("format") == 1:
            return _RecordFormat1.parse(data, InputError, path).report.normalize()
        return OutputRecord.parse(data, InputError, path).load_cached_report()


def is_recorded_result(file: Location) -> bool:
    """Return True if a record lists `file` as a result."""
    record = read_record(location := get_record_location(file))
    return record is not None and bool(record.results.get(get_file_key(location, file)))
