"""Formats results as a few lines of text. In a report, content that is still visible is first."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from vidmod.options.categories import SUBTITLES
from vidmod.utils.timecode import format_time

if TYPE_CHECKING:
    from vidmod.pipeline.tuning import LabeledRange, ThresholdErrors, ThresholdSuggestion
    from vidmod.report import Report, ScoredRange, Segment
    from vidmod.report.media_info import UnreadableRange

MAX_SECTION_LINES = 12
METHOD_LABELS = {
    "copied": "copied without re-encoding",
    "spliced": "only the changed parts re-encoded",
    "reencoded": "re-encoded",
}
STYLE_LABELS = {"card": "card shown", "cut": "cut out"}
SUBTITLE_WARNING = "subtitles may still spell out what was muted"
AUDIO_LABELS = {"mute": ", muted", "bleep": ", bleeped"}


def format_summary(report: Report) -> str:
    """Return the summary of `report`, without a final newline."""
    checked = [f"{c} (unvalidated)" if c in report.unvalidated else c for c in report.checked]
    flagged = [s for s in report.segments if s.action == "flag" and s.status != "dismissed"]
    hidden = report.get_redactions()
    cleared = [s for s in report.segments if s.status == "dismissed" or s.action == "allow"]
    lost = report.media.lost if report.media else []
    unread = (report.media.unread if report.media else None) or []
    has_unmuted_subtitles = report.output and report.output.has_unmuted_subtitles
    sections = {
        "checked": [", ".join(checked)] if checked else [],
        "unread": [_format_range(loss, report) for loss in lost] + unread,
        "found": _truncate_lines([f"{_format_segment(s, report)}  not hidden" for s in flagged])
        + _truncate_lines(
            hidden, lambda s: f"{_format_segment(s, report)}  {_describe_redaction(s, report)}"
        ),
        "lost": _describe_lost_targets(hidden),
        "visible": [SUBTITLE_WARNING] if has_unmuted_subtitles else [],
        "doubtful": [f"{_format_detection(doubt, report)}  not hidden" for doubt in report.doubts],
        "ruled": [f"{_format_segment(s, report)}  {_describe_clearance(s)}" for s in cleared],
        "rejected": [report.reason] if report.decision == "reject" else [],
        **_describe_output(report),
        "note": report.notes,
    }
    lines = [
        f"{report.input}: {describe_verdict(report)}{_format_warning(report, flagged, hidden)}"
    ]
    for label, texts in sections.items():
        listed = texts if label == "found" else _truncate_lines(texts)
        lines += [
            f"  {'' if index else label:9}{text}".rstrip() for index, text in enumerate(listed)
        ]
    return "\n".join(map(_escape_controls, lines))


def format_suggestions(suggestions: Sequence[ThresholdSuggestion]) -> str:
    """Return each category's threshold suggestion and its errors, without a final newline."""
    from vidmod.pipeline.tuning import MIN_FILE_COUNT

    def format_range(item: LabeledRange) -> str:
        return f"{item.input}  {format_time(item.start)}-{format_time(item.end)}  {item.score:.2f}"

    lines = []
    for item in suggestions:
        sections = {
            "decisions": [f"{item.confirmed_count} confirmed, {item.dismissed_count} dismissed"],
            "current": [_count_errors(item.current)],
        }
        if errors := item.suggested:
            sections["suggested"] = [_count_errors(errors)]
            sections["missed"] = _truncate_lines(errors.missed, format_range, "--json")
            sections["false alarm"] = _truncate_lines(errors.false_alarms, format_range, "--json")
            sections["new alarm"] = _truncate_lines(errors.new_files, flag="--json")
            sections["use"] = [f"--threshold {item.category}={errors.threshold:g}"]
        else:
            sections["suggested"] = [
                f"none: too few decisions; needs {MIN_FILE_COUNT} files of each kind, and has"
                f" {item.confirmed_file_count} confirmed and {item.dismissed_file_count} dismissed"
            ]
        lines.append(f"{item.category}: {', '.join(item.models)}")
        for label, texts in sections.items():
            lines += [f"  {'' if index else label:13}{text}" for index, text in enumerate(texts)]
    return "\n".join(map(_escape_controls, lines))


def _count_errors(errors: ThresholdErrors) -> str:
    counts = f"missed {len(errors.missed)}, false alarms {len(errors.false_alarms)}"
    new_count = f", files with a new alarm {len(errors.new_files)}" if errors.new_files else ""
    return f"{errors.threshold:<5g} {counts}{new_count}"


def describe_verdict(report: Report) -> str:
    """Return `report.verdict`, unless the report only has manual segments that are hidden."""
    if report.verdict == "unchecked" and not report.checked and report.get_redactions():
        return "redacted manually" if report.output else "marked manually"
    return report.verdict


def _format_warning(report: Report, flagged: list[Segment], hidden: list[Segment]) -> str:
    if not flagged or report.decision == "reject":
        return "" if report.checked else " (no detector ran)"
    names = ", ".join(dict.fromkeys(segment.category for segment in flagged))
    verb = "is" if report.output else "would be"
    subject = f"not everything {verb}" if hidden else f"nothing {verb}"
    return f", but {subject} hidden: {names} {'are' if ',' in names else 'is'} only reported"


def _describe_lost_targets(hidden: list[Segment]) -> list[str]:
    regions = (r for segment in hidden if not segment.is_whole_frame for r in segment.regions)
    return [
        f"{format_time(start)}-{format_time(end)}  the followed target may be visible"
        for region in regions
        for start, end in region.lost or []
    ]


def _describe_output(report: Report) -> dict[str, list[str]]:
    if not (output := report.output):
        return {}
    description = ": ".join(filter(None, [METHOD_LABELS[output.method], output.reason]))
    return {
        "wrote": [f"{output.path} ({description})"],
        "changed": output.changed,
        "dropped": [", ".join(output.dropped)] if output.dropped else [],
    }


def _describe_redaction(segment: Segment, report: Report) -> str:
    if report.decision == "reject":  # no output is written, so no style applies
        return "action: reject" if segment.action == "reject" else ""
    if not report.output and segment.is_redacted and segment.is_word_only:
        return f"action: {'mask' if segment.sound == 'keep' else segment.sound}"
    if not report.output:
        return f"action: {segment.style if segment.style in STYLE_LABELS else segment.action}"
    is_video = not report.media or report.media.kind == "video"
    has_audio = is_video and not report.output.no_audio and segment.style != "cut"
    sound = AUDIO_LABELS.get(segment.sound or "", "") if has_audio else ""
    if segment.style in STYLE_LABELS and not (
        segment.style == "cut" and report.output.cuts_skipped
    ):
        return STYLE_LABELS[segment.style] + sound
    if not segment.hides_pixels and (sound or segment.category == SUBTITLES):
        return sound.removeprefix(", ") or "masked"
    return f"{_describe_area(segment, report)} hidden{sound}"


def _describe_area(segment: Segment, report: Report) -> str:
    from vidmod.redact import measure_hidden_fraction  # imports OpenCV

    fraction = measure_hidden_fraction(segment, report.media)
    if fraction == 1:
        return "whole frame"
    return f"{min(max(fraction, 0.01), 0.99) if fraction else 0:.0%} of the frame"


def _describe_clearance(segment: Segment) -> str:
    description = "dismissed" if segment.status == "dismissed" else "allowed"
    author = segment.by or ("the policy" if segment.status == "detected" else "a reviewer")
    return f"{description} by {author}" + (f" as {segment.label}" if segment.label else "")


def _format_segment(segment: Segment, report: Report) -> str:
    return _format_detection(segment, report, show_score=segment.status != "manual")


def _format_detection(time_range: ScoredRange, report: Report, *, show_score: bool = True) -> str:
    parts = (
        time_range.category,
        _format_range(time_range, report),
        f"score {time_range.score:.2f}" if show_score else "",
    )
    return "  ".join(filter(None, parts))


def _format_range(time_range: ScoredRange | UnreadableRange, report: Report) -> str:
    if report.media and report.media.is_still:
        return ""
    end = min(time_range.end, report.media.duration) if report.media else time_range.end
    return format_time(time_range.start) + (
        f"-{format_time(end)}" if end > time_range.start else ""
    )


def _truncate_lines[Item](
    items: list[Item], format_item: Callable[[Item], str] = str, flag: str = "--report"
) -> list[str]:
    if len(items) <= MAX_SECTION_LINES:
        return list(map(format_item, items))
    return [
        *map(format_item, items[: MAX_SECTION_LINES - 1]),
        f"and {len(items) - MAX_SECTION_LINES + 1} more; {flag} lists them all",
    ]


def _escape_controls(line: str) -> str:
    """Escape control characters, so that a name cannot add a line or control the terminal."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in line)
