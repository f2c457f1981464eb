"""Time ranges: detections, review decisions, and the segments derived from both."""

import hashlib
import json
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from vidmod.report.media_info import MediaInfo
from vidmod.report.redaction_settings import RedactionSettings
from vidmod.report.regions import Region, RegionIndex, Seconds, UnitInterval
from vidmod.utils.schema import Schema

if TYPE_CHECKING:
    from vidmod.report.document import Report

Action = Literal["allow", "flag", "blur", "cover", "reject"]  # from mildest to strictest
DecisionStatus = Literal["accepted", "dismissed", "manual"]
SegmentId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
# An unset note is in neither JSON nor repr, because output records hash both.
Note = Annotated[
    Annotated[str, Field(max_length=2000)] | None,
    Field(description="The reviewer's reason", repr=False, exclude_if=lambda note: note is None),
]
TrackId = Annotated[
    Annotated[str, Field(max_length=64)] | None,
    Field(
        description="One face among others. A review decision affects only its own track",
        repr=False,
        exclude_if=lambda track: track is None,
    ),
]
WORD_CATEGORIES = "speech", "subtitles"  # found outside the picture
EPSILON_SECONDS = 1e-3  # a shorter overlap of two time ranges is a rounding error


class ScoredRange(Schema):
    """A category and its score in the half-open time range from `start` to `end`."""

    category: str
    start: Seconds
    end: Seconds
    score: UnitInterval = 1.0
    track: TrackId = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end <= self.start:
            raise ValueError(f"the end ({self.end}) must come after the start ({self.start})")
        return self

    def to_range(self) -> ScoredRange:
        return ScoredRange(**{name: getattr(self, name) for name in ScoredRange.model_fields})


class Provenance(Schema):
    """A segment's state when vidmod wrote it, used to detect edits. Do not modify it."""

    digest: str
    detection: ScoredRange | None = Field(None, description="The source detection")
    action: Action | None = Field(None, description="The policy's, unless a person chose one")


class Segment(RedactionSettings, ScoredRange):
    """A time range with its action and regions. It holds only the settings that a person chose."""

    regions: list[Region] = Field([], description="If none is active, the whole frame is hidden")
    action: Action = "blur"
    status: Literal["detected", DecisionStatus] = Field(
        "manual", description="Only `detected` segments are replaced when a threshold changes"
    )
    by: str | None = Field(None, description="The reviewer")
    decided: AwareDatetime | None = Field(None, description="The time of the review decision")
    label: str | None = Field(None, description="The true class of a dismissed segment")
    note: Note = None
    origin: Provenance | None = None

    @property
    def is_redacted(self) -> bool:
        return self.status != "dismissed" and self.action not in ("allow", "flag")

    @property
    def is_whole_frame(self) -> bool:
        return self.action != "blur" or self.style in ("card", "cut")

    @property
    def is_word_only(self) -> bool:
        """Whether this resolved segment redacts a spoken or subtitled word, and no pixels."""
        return self.category in WORD_CATEGORIES and not self.hides_pixels

    def with_report_defaults(self, report: Report) -> Self:
        """Return a copy whose unset settings are those of `report` and of its category's rule."""
        return self.with_defaults(report.get_defaults(self.category))

    def resolve_settings(self, *defaults: RedactionSettings) -> Self:
        """Return a copy with unset settings from `defaults`, and the padding added to its range.

        It has no note, so that a changed note invalidates no output.
        """
        resolved = self.with_defaults(*defaults)
        before, after = resolved.pad or (0, 0)
        return resolved.replace(
            start=max(self.start - before, 0.0), end=self.end + after, pad=None, note=None
        )

    def index_regions(self) -> RegionIndex:
        return RegionIndex([] if self.is_whole_frame else self.regions)

    def compute_digest(self) -> str:
        """Return a hash for stored reports, independent of new fields and number formatting."""
        text = self.model_dump_json(exclude={"origin"}, exclude_defaults=True)
        canonical = json.dumps(json.loads(text, parse_int=float), sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]

    def attach_provenance(self, detection: ScoredRange | None, action: Action | None) -> Self:
        return self.replace(
            origin=Provenance(digest=self.compute_digest(), detection=detection, action=action)
        )

    @property
    def is_unmodified(self) -> bool:
        return self.origin is not None and self.origin.digest == self.compute_digest()


class ReviewDecision(RedactionSettings, ScoredRange):
    """A person's decision about a time range. It survives any threshold, policy and rescan."""

    status: DecisionStatus
    regions: list[Region] = []
    action: Action | None = Field(None, description="By default, the policy's")
    by: str | None = None
    decided: AwareDatetime | None = None
    label: str | None = None
    note: Note = None
    detection: ScoredRange | None = Field(None, description="The reviewed detection")
    digest: str | None = Field(None, description="Of its segment")
    id: SegmentId | None = Field(
        None, description="Its segment's id in the HTTP API", exclude_if=lambda id: id is None
    )

    def has_same_effect(self, other: ReviewDecision) -> bool:
        """Return whether `other` differs at most in its identity, author, time and note."""
        metadata = {"id", "digest", "by", "decided", "note"}
        return self.model_dump(exclude=metadata) == other.model_dump(exclude=metadata)


class ThresholdOverride(Schema):
    """A threshold that a person set. It applies until the policy's threshold changes."""

    threshold: UnitInterval
    replaces: UnitInterval | None = Field(None, description="The policy's; by default, the model's")
    by: str | None = None
    decided: AwareDatetime | None = None


def extend_over_unreadable(redactions: list[Segment], media: MediaInfo) -> list[Segment]:
    """Return `redactions`, plus a segment over each lost or suspect range with a redacted source.

    Motion vectors can move stale pixels anywhere, so the whole frame is redacted, `keep_clear`
    included. The range's audio is intact, so it is kept and a cut becomes a fill. An unknown source
    is all earlier frames.
    """
    redactions = list(redactions)
    for lost in sorted(media.lost + (media.suspect or []), key=lambda lost: lost.start):
        if lost.start >= min(lost.end, media.duration):
            continue
        first, last = lost.source or (0, lost.end + 1 / (media.frame_rate or 1))
        changes = {"start": lost.start, "end": lost.end, "action": "cover", "sound": None}
        changes |= {"keep_clear": None}
        sources = {
            (s.category, s.style, s.card_text): s
            for s in redactions
            if not s.is_word_only
            and s.start < last - EPSILON_SECONDS
            and first + EPSILON_SECONDS < s.end
        }
        redactions += [
            s.replace(**changes, regions=[], style="fill" if s.style == "cut" else s.style)
            for s in sources.values()
            if s.regions or s.keep_clear or lost.start < s.start or s.end < lost.end  # else covered
        ]
    return redactions
