"""Exports segments as WebVTT subtitles or as a CSV table."""

import html
from collections.abc import Iterable, Sequence

from vidmod.report import Report, Segment
from vidmod.utils.files import format_csv_rows

COLUMNS = ("input", "category", "start", "end", "score", "action", "status", "decided", "note")


def get_active_segments(report: Report) -> list[Segment]:
    """Return the segments of `report` that are neither dismissed nor allowed, sorted by time."""
    segments = (s for s in report.segments if s.status != "dismissed" and s.action != "allow")
    return sorted(segments, key=lambda segment: (segment.start, segment.end))


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, because a line break would start a new record."""
    return " ".join(text.split())


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def format_webvtt(report: Report) -> str:
    blocks = ["WEBVTT"]
    for number, segment in enumerate(get_active_segments(report), 1):
        end = max(segment.end, segment.start + 0.001)  # rounding must not leave an empty cue
        category = html.escape(collapse_whitespace(segment.category), quote=False)
        timing = f"{_format_timestamp(segment.start)} --> {_format_timestamp(end)}"
        blocks.append(f"{number}\n{timing}\n{category} ({segment.score:.0%})")
    return "\n\n".join(blocks) + "\n"


def format_csv(reports: Iterable[Report]) -> str:
    rows = (
        segment.model_dump(mode="json") | {"input": report.input}
        for report in reports
        for segment in sorted(report.segments, key=lambda segment: segment.start)
    )
    return format_table(COLUMNS, ([row.get(column) for column in COLUMNS] for row in rows))


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return format_csv_rows([columns, *rows], digits=4)
