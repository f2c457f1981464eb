"""The report document, with loading and saving."""

from typing import Any, Literal, get_args

from pydantic import AwareDatetime, Field, model_validator

from vidmod import storage
from vidmod.errors import InputError
from vidmod.report.media_info import MediaInfo, OutputInfo
from vidmod.report.redaction_settings import RedactionSettings
from vidmod.report.regions import Seconds, UnitInterval
from vidmod.report.review_decisions import record_edits, record_removals
from vidmod.report.score_series import ScoreSeries
from vidmod.report.segments import (
    WORD_CATEGORIES,
    Action,
    ReviewDecision,
    ScoredRange,
    Segment,
    ThresholdOverride,
    extend_over_unreadable,
)
from vidmod.report.verdict import update_verdict
from vidmod.utils.geometry import WHOLE_FRAME
from vidmod.utils.intervals import IntervalIndex
from vidmod.utils.schema import Schema

Vote = Literal["window", "clip"]
Mask = Literal["people", "box", "outline", "thesis", "thesis-circle"]
Verdict = Literal["clean", "flagged", "error", "unchecked"]
MIN_VISIBLE_SECONDS = 0.5  # a shorter gap between two whole-frame redactions is seen as a flash


class Rule(RedactionSettings):
    """A policy's settings for one category."""

    action: Action
    threshold: UnitInterval | None = Field(None, description="By default, the model's")
    doubts: Literal["list", "hide"] = Field("list", description="For borderline segments")
    tiers: dict[Action, UnitInterval] | None = Field(
        None,
        description="Stricter actions, each with the score from which it replaces `action`",
        exclude_if=lambda tiers: tiers is None,
    )

    @property
    def actions(self) -> list[Action]:
        return [self.action, *(self.tiers or ())]

    def get_action(self, score: float) -> Action:
        """Return the strictest action that applies to a detection with `score`."""
        reached = [action for action, minimum in (self.tiers or {}).items() if score >= minimum]
        return max([self.action, *reached], key=get_args(Action).index)


class Report(Schema):
    """Model scores, policy rules and review decisions, and the segments derived from them."""

    format: Literal[3] = 3
    input: str
    folder: str | None = Field(None, description="The base directory of a relative `input`")
    verdict: Verdict
    decision: Action = Field("allow", description="The strictest action that applied")
    reason: str = Field("", description="The cause of the decision, or the error")
    checked: list[str] = []
    unvalidated: list[str] = Field([], description="Checked categories with unmeasured recall")
    scores: dict[str, UnitInterval] = Field({}, description="The highest threshold that would flag")
    classes: dict[str, UnitInterval] | None = Field(None, description="An image's nudity classes")
    segments: list[Segment] = Field([], description="The result; make manual edits here")
    doubts: list[ScoredRange] = Field([], description="Borderline ranges, not redacted")
    output: OutputInfo | None = None
    notes: list[str] = Field([], description="Earlier results that this run replaced or removed")

    rules: dict[str, Rule] = Field({}, description="The policy as it was applied")
    vote: Vote = "window"
    mask: Mask = "box"
    treatment: RedactionSettings = Field(
        RedactionSettings(), description="Overrides the rules' settings"
    )

    rulings: list[ReviewDecision] = []
    thresholds: dict[str, ThresholdOverride] = Field({}, description="Overrides, by category")
    removed_decisions: list[str] | None = Field(
        None, description="Hashes of removed rulings and overrides, which no rerun restores"
    )
    reviewed: AwareDatetime | None = Field(None, description="When the review was completed")

    sha256: str | None = Field(None, description="Of the input; rendering refuses another file")
    media: MediaInfo | None = None
    models: list[str] = []
    vidmod_version: str | None = Field(None, description="The release that computed the scores")
    scanned: AwareDatetime | None = Field(None, description="When the scores were computed")
    longest_gap: Seconds | None = Field(None, description="Between two sampled frames")
    detections: list[ScoredRange] | None = Field(
        None, description="Those without a review decision; absent in format 1"
    )
    traces: list[ScoreSeries] = []

    @model_validator(mode="before")
    @classmethod
    def _accept_earlier_formats(cls, data: Any) -> Any:
        """Accept formats 1 and 2, whose fields all still exist. `normalize` migrates format 1."""
        is_earlier = isinstance(data, dict) and data.get("format") in (1, 2)
        return data | {"format": 3} if is_earlier else data

    @classmethod
    def load(cls, path: storage.LocationLike) -> Report:
        """Read the report at a path or URL, written by this release or an earlier one.

        The result is normalized: see `normalize`.

        Raises:
            InputError: The file cannot be read, or is not a valid report.
        """
        with storage.open_local_copy(path) as file:
            return cls.read(file, InputError).normalize()

    def normalize(self) -> Report:
        """Return the report migrated, with manual edits recorded as review decisions.

        The verdict is updated, but no detection is derived again. `load` and the public functions
        call this, so all other code can assume a normalized report.
        """
        report = self
        if self.detections is None:  # format 1, or written by another program
            from vidmod.report import format1  # imports OpenCV

            report = format1.migrate_report(self)
        return update_verdict(record_removals(record_edits(report), report))

    @property
    def is_salvaged(self) -> bool:
        """Whether the input has unreadable ranges."""
        return bool(self.media and self.media.lost)

    def get_rule(self, category: str) -> Rule:
        return self.rules.get(category, Rule(action="cover"))

    def get_defaults(self, category: str) -> RedactionSettings:
        """Return the settings of a segment of `category` that has none of its own.

        Hiding pixels hides no word. So for words, `treatment` overrides only the rule's `pad` and
        its choice of mute or bleep, and any redaction of speech bleeps it by default.
        """
        rule, treatment = self.get_rule(category), self.treatment
        is_custom = any(s.category == category and s.ranges is None for s in self.traces)
        if category not in WORD_CATEGORIES or is_custom:
            return treatment.with_defaults(rule)
        defaults = RedactionSettings(
            style="blur",
            sound="bleep" if category == "speech" else "keep",
            # For a word that the policy leaves unchanged, and that a reviewer redacts.
            keep_clear=WHOLE_FRAME if set(rule.actions) <= {"allow", "flag"} else None,
        )
        settings = RedactionSettings().with_defaults(rule, defaults)
        sound = None if "keep" in (settings.sound, treatment.sound) else treatment.sound
        return RedactionSettings(sound=sound, pad=treatment.pad).with_defaults(settings)

    def get_redactions(self) -> list[Segment]:
        """Return the segments that the output redacts, with their settings resolved.

        Whole-frame segments extend over gaps shorter than `MIN_VISIBLE_SECONDS` between them.
        Others are added over unreadable ranges that may show redacted content.
        """
        redacted = (segment for segment in self.segments if segment.is_redacted)
        segments = [s.resolve_settings(self.get_defaults(s.category)) for s in redacted]
        segments = _join_short_gaps(segments, [s for s in self.segments if s.status == "dismissed"])
        return extend_over_unreadable(segments, self.media) if self.media else segments

    def get_threshold(self, series: ScoreSeries) -> float:
        threshold = self.get_rule(series.category).threshold
        return series.threshold if threshold is None else threshold

    def find_matched_entries(self, time_range: ScoredRange) -> list[str]:
        """Return the ids of the blocklist entries that match in `time_range`, the nearest first."""
        matches = [
            match
            for series in self.traces
            if series.category == time_range.category
            for match in series.matches
            if match.start < time_range.end and time_range.start <= match.end
        ]
        return list(dict.fromkeys(m.entry for m in sorted(matches, key=lambda m: -m.score)))

    def find_labels(self, time_range: ScoredRange) -> set[str | None] | None:
        """Return the labels of the detected ranges in `time_range`, or None if it has no series."""
        for series in self.traces:
            if series.category == time_range.category:
                start, end = time_range.start, time_range.end
                return {r.label for r in series.ranges or () if r.start < end and start < r.end}
        return None

    def get_subtitle_masks(self) -> dict[str, list[tuple[int, int]]] | None:
        """Return the spans to mask by cue id, or None unless subtitles were read and are masked."""
        series = next((s for s in self.traces if s.category == "subtitles"), None)
        if series is None or series.ranges is None:
            return None
        segments = [s for s in self.segments if s.category == series.category and s.is_redacted]
        if not segments and self.get_rule(series.category).action in ("allow", "flag"):
            return None
        redacted = IntervalIndex(segments, lambda s: (s.start, s.end))
        masks: dict[str, list[tuple[int, int]]] = {}
        for item in series.ranges:
            if item.cue and redacted.find_overlapping(item.start, item.end):
                masks.setdefault(item.cue.id, []).append((item.cue.start, item.cue.stop))
        return masks

    def to_json(self, indent: int | None = None) -> str:
        return self.model_dump_json(indent=indent, exclude_none=True)

    def to_bytes(self) -> bytes:
        """Return the content of the report's file."""
        return f"{self.to_json(indent=2)}\n".encode()

    def save(self, path: storage.LocationLike) -> None:
        """Write the report atomically to a path or URL, as JSON."""
        with storage.stage_file(path) as file:
            file.write_bytes(self.to_bytes())


def _join_short_gaps(redactions: list[Segment], dismissed: list[Segment]) -> list[Segment]:
    """Return `redactions` with the whole-frame ones extended over the short gaps between them.

    A gap remains if it overlaps a `dismissed` segment, or if a person set both of its edges.
    """
    joined, exempt = list(redactions), IntervalIndex(dismissed, lambda s: (s.start, s.end))
    # Cuts are joined first, because a few frames between two cuts flash even if they are redacted.
    cut_indices = [i for i, s in enumerate(joined) if s.style == "cut"]
    whole_frame_indices = [
        i
        for i, s in enumerate(joined)
        if not s.is_word_only and (s.is_whole_frame or not s.regions)
    ]
    for indices in filter(None, [cut_indices, whole_frame_indices]):
        previous_index, *later_indices = sorted(indices, key=lambda i: joined[i].start)
        for index in later_indices:
            before, after = joined[previous_index], joined[index]
            if (
                0 < after.start - before.end < MIN_VISIBLE_SECONDS
                and not before.status == after.status == "manual"
                and not exempt.find_overlapping(before.end, after.start)
            ):
                if before.style == "cut" and after.style != "cut":  # keeps the gap's audio
                    joined[index] = after.replace(start=before.end)
                else:
                    joined[previous_index] = before.replace(end=after.start)
            if after.end > before.end:
                previous_index = index
    return joined
