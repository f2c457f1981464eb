"""Explains a report's decision in plain words, as the record for an appeal."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import get_args

from pydantic import AwareDatetime, Field

from vidmod.report.document import Report
from vidmod.report.redaction_settings import RedactionSettings
from vidmod.report.segments import Action, Segment
from vidmod.utils.schema import Schema
from vidmod.utils.timecode import format_time

MAX_EXPLAINED_SEGMENTS = 5
NOT_RECORDED = "not recorded"
_OUTCOMES: dict[Action, str] = {
    "allow": "The file is allowed.",
    "flag": "The file is flagged, and nothing in it is hidden.",
    "blur": "Parts of the file are hidden.",
    "cover": "Parts of the file are hidden.",
    "reject": "The file is rejected.",
}
_ACTION_PHRASES: dict[Action, str] = {
    "allow": "allow it",
    "flag": "flag it",
    "blur": "hide it",
    "cover": "hide the whole frame",
    "reject": "reject the file",
}


class Explanation(Schema):
    """Why a file got its decision. A value that the report lacks is None."""

    text: str = Field(description="The reason and all of the following, one statement to a line")
    category: str | None = Field(description="Of the strictest segment")
    rule: str | None = Field(description="That category's, unless a person added the segment")
    threshold: float | None = Field(description="The score from which the rule's action applies")
    models: list[str]
    vidmod_version: str | None
    scanned: AwareDatetime | None
    input_sha256: str | None
    output_sha256: str | None


def explain_decision(report: Report) -> Explanation:
    """Return the explanation of the decision in the normalized `report`."""
    segments = sorted(report.segments, key=_get_strictness, reverse=True)
    explained = segments[:MAX_EXPLAINED_SEGMENTS]
    lines = [_OUTCOMES[report.decision], *(_describe_segment(s, report) for s in explained)]
    if omitted_count := len(segments) - len(explained):
        lines.append(f"The report lists {omitted_count} more.")
    if not segments:
        lines.append(f"{report.reason[:1].upper()}{report.reason[1:]}.")
    elif report.media and (report.media.lost or report.media.unread):
        lines.append("Part of the file could not be checked.")
    categories = dict.fromkeys(s.category for s in explained if s.status != "manual")
    rules = {c: _describe_rule(c, report) for c in categories or report.checked}
    lines += [f"The rule for {_format_category(c)} is {rule}." for c, rule in rules.items()]
    category = rule = threshold = None
    if segments:
        category = segments[0].category
        if segments[0].status != "manual":
            rule, tiers = rules[category], report.get_rule(category).tiers or {}
            threshold = tiers.get(segments[0].action, _get_threshold(category, report))
    return Explanation(
        text="\n".join(" ".join(line.split()) for line in [*lines, *_list_provenance(report)]),
        category=category,
        rule=rule,
        threshold=threshold,
        models=report.models,
        vidmod_version=report.vidmod_version,
        scanned=report.scanned,
        input_sha256=report.sha256,
        output_sha256=report.output.sha256 if report.output else None,
    )


def _get_strictness(segment: Segment) -> tuple[bool, int, float]:
    return segment.status != "dismissed", get_args(Action).index(segment.action), segment.score


def _get_threshold(category: str, report: Report) -> float | None:
    series = next((series for series in report.traces if series.category == category), None)
    return report.get_threshold(series) if series else report.get_rule(category).threshold


def _describe_segment(segment: Segment, report: Report) -> str:
    detection = segment.origin.detection if segment.origin and segment.origin.detection else segment
    reviewer, time_range = segment.by or "A reviewer", format_range(segment, report)
    date = f" on {_format_date(segment.decided)}" if segment.decided else ""
    note = f" Note: “{segment.note}”" if segment.note else ""
    choice = f"chose to {_describe_action(segment.action, segment.with_report_defaults(report))}"
    if segment.status == "manual":
        subject = "content" if segment.category == "manual" else _format_category(segment.category)
        return f"{reviewer} marked {subject}{time_range}{date}, and {choice}.{note}"
    finding = (
        f"An automatic check found {_format_category(detection.category)}{time_range},"
        f" with a score of {detection.score:.2f} out of 1."
    )
    if entries := report.find_matched_entries(detection):
        finding += f" The nearest entry of the list is {entries[0]}."
    if segment.status == "detected":
        return finding
    if segment.status == "dismissed":
        return f"{finding} {reviewer} dismissed it{date}.{note}"
    has_own_action = segment.origin and not segment.origin.action
    suffix = f", and {choice}" if has_own_action else ""
    is_renamed = segment.category != detection.category
    new_category = f" as {_format_category(segment.category)}" if is_renamed else ""
    return f"{finding} {reviewer} confirmed it{new_category}{date}{suffix}.{note}"


def _describe_action(action: Action, settings: RedactionSettings) -> str:
    phrase = _ACTION_PHRASES[action]
    if action not in ("blur", "cover"):
        return phrase
    if settings.style == "cut":
        return "cut it out"
    if not settings.hides_pixels and settings.sound == "keep":
        return "mask it in the subtitles"
    phrase = phrase if settings.hides_pixels else "leave the picture visible"
    is_silenced = settings.sound in ("mute", "bleep")
    return f"{phrase} and {settings.sound} the audio" if is_silenced else phrase


def _describe_rule(category: str, report: Report) -> str:
    rule = report.get_rule(category)
    settings = report.get_defaults(category)
    text = f"to {_describe_action(rule.action, settings)}"
    if (threshold := _get_threshold(category, report)) is not None:
        text += f" from a score of {threshold:g}"
    if override := report.thresholds.get(category):
        text += f" (set by {override.by or 'a reviewer'})"
    if rule.doubts == "hide":
        text += " or close to it"
    for action, minimum in sorted((rule.tiers or {}).items(), key=lambda tier: tier[1]):
        text += f", and to {_describe_action(action, settings)} from {minimum:g}"
    return text


def _list_provenance(report: Report) -> Iterator[str]:
    yield f"Checked for: {', '.join(report.checked) or 'nothing'}"
    yield f"Models: {', '.join(report.models) or 'none'}"
    yield f"vidmod version: {report.vidmod_version or NOT_RECORDED}"
    yield f"Scanned: {_format_date(report.scanned) if report.scanned else NOT_RECORDED}"
    yield f"Reviewed: {_format_date(report.reviewed) if report.reviewed else 'no'}"
    yield f"Input SHA-256: {report.sha256 or NOT_RECORDED}"
    output_hash = (report.output.sha256 or NOT_RECORDED) if report.output else "no output"
    yield f"Output SHA-256: {output_hash}"


def format_range(segment: Segment, report: Report) -> str:
    """Return the time range of `segment` as a phrase with a leading space, or "" for a still."""
    if report.media and report.media.is_still:
        return ""
    return f" from {format_time(segment.start)} to {format_time(segment.end)}"


def _format_category(category: str) -> str:
    return "blocklisted content" if category == "blocklist" else category.replace("_", " ")


def _format_date(date: datetime) -> str:
    return f"{date.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
