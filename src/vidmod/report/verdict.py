"""Derives the verdict, decision and reason of a report from its segments."""

from typing import TYPE_CHECKING, get_args

from vidmod.report.segments import Action, ReviewDecision, ScoredRange

if TYPE_CHECKING:
    from vidmod.report.document import Report, Verdict


def update_verdict(report: Report) -> Report:
    """Return `report` with the verdict, decision and reason that its segments imply."""
    if report.verdict == "error":
        return report
    active = [s for s in report.segments if s.status != "dismissed" and s.action != "allow"]
    verdict: Verdict = "flagged" if any(s.category != "manual" for s in active) else "clean"
    decision: Action = "allow"
    reason = "no category reached its threshold" if report.checked else "nothing was checked"
    if active:
        strictest = max(active, key=lambda s: (get_args(Action).index(s.action), s.score))
        cause = "was marked" if strictest.status == "manual" else f"scored {strictest.score:.2f}"
        if strictest.status != "manual" and (entries := report.find_matched_entries(strictest)):
            cause = f"entry {entries[0]} {cause}"
        decision, reason = (
            strictest.action,
            f"{strictest.category} {cause} {_format_range(strictest)}",
        )
    elif cleared := [r for r in report.rulings if r.status == "dismissed" or r.action == "allow"]:
        reason = _describe_clearance(max(cleared, key=lambda decision: decision.score))
    unread = report.media.unread if report.media else None
    if not report.checked or ((report.is_salvaged or unread) and verdict == "clean"):
        verdict = "unchecked"
    if report.media and (count := len(report.media.lost)):
        reason += f"; {count} time {'ranges' if count > 1 else 'range'} could not be checked"
    if unread:
        reason += f"; not scanned: {', '.join(unread)}"
    return report.replace(verdict=verdict, decision=decision, reason=reason)


def _describe_clearance(decision: ReviewDecision) -> str:
    outcome = "dismissed" if decision.status == "dismissed" else "allowed"
    return (
        f"{decision.category} scored {decision.score:.2f} {_format_range(decision)},"
        f" and was {outcome} by {decision.by or 'a reviewer'}"
    )


def _format_range(time_range: ScoredRange) -> str:
    return f"from {time_range.start:.1f} s to {time_range.end:.1f} s"
