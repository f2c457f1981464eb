"""The properties of a report's input and output."""

from typing import Literal

from pydantic import AwareDatetime, Field

from vidmod.report.regions import Seconds
from vidmod.utils.geometry import Box
from vidmod.utils.schema import Schema


class UnreadableRange(Schema):
    """A time range of a video in which frames are, or may be, missing or corrupt."""

    start: Seconds
    end: Seconds = Field(description="Equal to `start` if the duration is unknown")
    source: tuple[Seconds, Seconds] | None = Field(
        None, description="The time range whose pixels its frames may show, if known"
    )


class MediaInfo(Schema):
    """The input's properties, as displayed."""

    kind: Literal["video", "image"]
    width: int
    height: int
    duration: Seconds = Field(description="To the end of the last frame; 1 for a still")
    frame_rate: float | None = Field(None, description="The average, in frames per second")
    timecode: str | None = Field(None, description="The first frame's, if the file states one")
    lost: list[UnreadableRange] = Field([], description="Unreadable ranges, with `--salvage`")
    suspect: list[UnreadableRange] | None = Field(
        None, description="Ranges that may follow a lost keyframe; they only extend redactions"
    )
    unread: list[str] | None = Field(
        None, description="Content that was not scanned; any prevents `clean`"
    )
    crop: Box | None = Field(None, description="The area that the container tells players to show")

    @property
    def is_still(self) -> bool:
        return self.kind == "image" and self.duration == 1 and self.frame_rate is None


class OutputInfo(Schema):
    """How the output was written."""

    path: str
    sha256: str | None = Field(None, description="Of the output")
    vidmod_version: str | None = Field(None, description="The release that wrote it")
    rendered: AwareDatetime | None = Field(None, description="When it was written")
    method: Literal["copied", "spliced", "reencoded"]
    reason: str | None = Field(None, description="Why everything was re-encoded")
    dropped: list[str] = Field([], description="Input features that the output lacks")
    changed: list[str] = Field([], description="Input features that were converted")
    no_audio: Literal[True] | None = Field(
        None, description="Set if audio was to be muted, bleeped or cut, but the output has none"
    )
    has_unmuted_subtitles: Literal[True] | None = Field(
        None, description="Set if subtitles or closed captions remain where audio is muted"
    )
    cuts_skipped: Literal[True] | None = Field(
        None, description="Set if `cut` segments were covered instead, as no frame would remain"
    )
