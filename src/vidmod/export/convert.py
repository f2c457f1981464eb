"""Converts a report to an export format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vidmod import media
from vidmod.errors import InputError, UsageError, describe_unknown
from vidmod.export import edl, html_report, matte, players, rekognition, text
from vidmod.export.edit_list import LinkedSource
from vidmod.export.formats import FORMATS, MATTE_FORMATS
from vidmod.media.read.demux import get_channel_counts
from vidmod.options.models import Limits
from vidmod.pipeline import stages
from vidmod.report import MediaInfo, Report
from vidmod.utils.files import hash_file, write_text
from vidmod.utils.progress import Progress, ignore_progress


def export_text(
    report: Report,
    format: str,
    source: Path | None = None,
    *,
    timecode: str | None = None,
    link: Path | None = None,
    progress: Progress = ignore_progress,
) -> str:
    """Return `report` in a text `format`. `source` overrides the report's input path.

    A timeline points at `link`, if the input will be there when the timeline is opened.
    """
    check_readable(report)
    source = source or find_input(report)
    match format:
        case "webvtt":
            return text.format_webvtt(report)
        case "csv":
            return text.format_csv([report])
        case "rekognition":
            return rekognition.format_response(report, _get_media(report, source))
        case "cmx3600":
            return edl.format_cmx3600(report, _link_source(report, source, link, timecode))
        case "otio":
            from vidmod.export import timeline  # its library is an extra

            return timeline.format_otio(report, _link_source(report, source, link, timecode))
        case "kodi":
            return players.format_kodi(report, _get_media(report, source))
        case "mpv":
            return players.format_mpv(report, _link_source(report, source, link, timecode))
        case "html":
            with open_input(report, source) as opened:
                return html_report.format_html(
                    report, report.media or opened.media, opened, progress
                )
    raise UsageError(describe_unknown("text format", format, FORMATS.keys() - set(MATTE_FORMATS)))


def export_csv(reports: Sequence[Report]) -> str:
    """Return one table of the segments of all `reports`."""
    for report in reports:
        check_readable(report)
    return text.format_csv(reports)


def export_file(
    report: Report,
    format: str,
    output: Path,
    source: Path | None = None,
    *,
    timecode: str | None = None,
    link: Path | None = None,
    progress: Progress = ignore_progress,
) -> None:
    """Write `report` to `output` in any `format`, atomically. See `export_text`."""
    if format not in MATTE_FORMATS:
        content = export_text(
            report, format, source, timecode=timecode, link=link, progress=progress
        )
        write_text(output, content)
        return
    check_readable(report)
    with open_input(report, source or find_input(report)) as opened:
        matte.write_matte(report, opened, format, output, progress)


def find_input(report: Report, saved_as: Path | None = None) -> Path:
    """Find the input of `report` where it was scanned, here, or above the report file `saved_as`.

    Among several candidates, prefer one with the report's hash. If there is none, return the name.
    """
    name, parents = Path(report.input), list(saved_as.absolute().parents) if saved_as else []
    paths = [directory / name for directory in (Path(report.folder or ""), Path(), *parents)]
    paths += [directory / name.name for directory in parents[:1]]
    found = list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))
    if len(found) > 1:
        return next((path for path in found if hash_file(path) == report.sha256), found[0])
    return found[0] if found else name


def get_json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Report.model_json_schema()


def check_readable(report: Report) -> None:
    """Refuse the `report` of a failed scan, whose empty export would look like a clean result."""
    if report.verdict == "error":
        detail = "its scan failed, so there is nothing to export"
        raise InputError(detail, path=report.input, code="failed_report")


def open_input(report: Report, source: Path) -> media.MediaSource:
    stages.check_report(source, report)
    return media.open_media(source, Limits(salvage=report.is_salvaged))


def _link_source(
    report: Report, source: Path, link: Path | None, timecode: str | None
) -> LinkedSource:
    if report.media and not source.is_file():  # an editing program can link it later
        channel_counts = [2] if report.media.kind == "video" else []
        return LinkedSource(link or source, report.media, channel_counts, timecode)
    with open_input(report, source) as opened:
        media_info = (report.media or opened.media).replace(timecode=opened.media.timecode)
        path, channel_counts = link or source.resolve(), get_channel_counts(opened)
        return LinkedSource(path, media_info, channel_counts, timecode, opened.encoding.start)


def _get_media(report: Report, source: Path) -> MediaInfo:
    """Read `source` only if `report`, being hand-written, does not describe it."""
    if report.media:
        return report.media
    with open_input(report, source) as opened:
        return opened.media
