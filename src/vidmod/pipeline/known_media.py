"""Adds a local file to a blocklist, and finds the entries that a file matches."""

from collections.abc import Sequence
from pathlib import Path

from vidmod import media
from vidmod.detect.blocklist import list_file
from vidmod.detect.blocklist.hashing import compute_signals
from vidmod.detect.blocklist.list_file import BlocklistEntry, SourceFile
from vidmod.detect.blocklist.matching import BlocklistScorer, HashIndex
from vidmod.options.categories import BLOCKLIST
from vidmod.options.models import DecideOptions, Limits, Options, ScanOptions
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.pipeline.scan_session import read_samples, scan_file
from vidmod.postprocess.derivation import derive_segments
from vidmod.report import Report
from vidmod.report.review_decisions import get_utc_now
from vidmod.utils import files
from vidmod.utils.progress import Progress


def add_file(
    list_path: Path, path: Path, name: str, limits: Limits, progress: Progress
) -> BlocklistEntry:
    """Add the file at `path` to the list at `list_path` as `name`, unless it is there already.

    The file is decoded before the list is locked, and readers see the old list or the new one.
    """
    with (
        files.ensure_unchanged(path, files.get_fingerprint(path, strict=True)),
        media.open_media(path, limits) as source,
    ):
        signals, sha256 = compute_signals(source, progress), files.hash_file(path)
    source_file = SourceFile(name=files.make_printable(name), sha256=sha256, added=get_utc_now())
    return list_file.add_entry(list_path, source_file, signals)


def find_matches(entries: Sequence[BlocklistEntry], path: Path) -> list[BlocklistEntry]:
    """Return those of `entries` that a scan of the file at `path` would detect."""
    scorer = BlocklistScorer(HashIndex(entries))
    with media.open_media(path) as source:
        chunks = [chunk for frame in read_samples(source) for chunk in scorer.push([frame])]
    ids = {match.entry for chunk in chunks + scorer.flush() for match in chunk.matches}
    return [entry for entry in entries if entry.id in ids]


def rescan_blocklist(path: Path, report: Report, options: Options, progress: Progress) -> Report:
    """Return `report` checked against the current `options.scan.blocklist`. No model runs."""
    if not options.scan.blocklist:
        return report
    scan_options = ScanOptions(detect=("none",), blocklist=options.scan.blocklist)
    plan = ScanPlan.from_options(scan_options, DecideOptions())
    if plan.model_identities[0] in report.models:
        return report
    scanned = scan_file(path, plan, options.override(salvage=report.is_salvaged), progress)
    report = report.replace(
        checked=list(dict.fromkeys([*report.checked, BLOCKLIST])),
        models=[m for m in report.models if not m.startswith(f"{BLOCKLIST}@")] + scanned.models,
        traces=[series for series in report.traces if series.category != BLOCKLIST]
        + scanned.traces,
        rules=report.rules | {BLOCKLIST: report.rules.get(BLOCKLIST, plan.rules[BLOCKLIST])},
        media=report.media or scanned.media,
        sha256=scanned.sha256,
    )
    return derive_segments(report)
