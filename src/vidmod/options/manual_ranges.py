"""Parses the values of the `hide` and `follow` options: times, with optional boxes."""

import re
from collections.abc import Iterable
from typing import Self

from vidmod.errors import UsageError
from vidmod.report import Box, Keyframe, MediaInfo, Region, Segment
from vidmod.report.regions import parse_box
from vidmod.utils import timecode
from vidmod.utils.schema import Schema

DASH = re.compile("[-\N{EN DASH}\N{EM DASH}]")  # word processors substitute long dashes


def to_seconds(time: float | str, media: MediaInfo | None) -> float:
    """Convert a `parse_time` result. Timecodes count from `media.timecode`, if it is set."""
    if not isinstance(time, str):
        return time
    if not (media and media.frame_rate):
        raise ValueError(f"the timecode {time} needs a frame rate; give seconds")
    counter = timecode.Timecode.from_metadata(
        media.timecode, timecode.snap_frame_rate(media.frame_rate)
    )
    return counter.get_frame_index(time) / counter.rate


class ManualRange(Schema):
    """START-END[@LEFT,TOP,RIGHT,BOTTOM], where START or END may be omitted."""

    text: str
    start: float | str
    end: float | str | None
    box: Box | None

    @classmethod
    def from_text(cls, text: str) -> Self:
        times, separator, box = text.partition("@")
        if len(ends := DASH.split(times)) != 2 or not (separator or "".join(ends).strip()):
            raise ValueError(
                f"{text!r} is not START-END[@LEFT,TOP,RIGHT,BOTTOM], as in 0:02-0:05@0,0,0.5,1"
            )
        start, end = (timecode.parse_time(time) if time.strip() else None for time in ends)
        return cls(text=text, start=start or 0, end=end, box=parse_box(box) if separator else None)

    @property
    def needs_media(self) -> bool:
        return isinstance(self.start, str) or not isinstance(self.end, float)

    def to_segment(self, media: MediaInfo | None) -> Segment:
        start = to_seconds(self.start, media)
        if isinstance(self.start, str) and media and start >= media.duration:
            duration = timecode.format_time(media.duration)
            raise ValueError(
                f"{self.start} is not in the input, which lasts {duration}"
                f" from {media.timecode or '00:00:00:00'}"
            )
        if self.end is not None:
            end = to_seconds(self.end, media)
        elif media is None:
            raise ValueError(f"{self.text!r} needs an end, since the input's length is not known")
        else:
            end = media.duration
        if end <= start:
            cause = "the input ends" if self.end is None else "it ends"
            raise ValueError(f"{self.text!r} starts at {start:g} s, but {cause} at {end:g} s")
        regions = [Region(keyframes=[Keyframe(time=start, box=self.box)])] if self.box else []
        return Segment(category="manual", start=start, end=end, regions=regions)


class TrackingSeed(Schema):
    """TIME@LEFT,TOP,RIGHT,BOTTOM: the box of an object to track, in one frame."""

    time: float | str
    box: Box

    @classmethod
    def from_text(cls, text: object) -> object:
        if not isinstance(text, str):
            return text
        time, separator, box = text.partition("@")
        if not separator:
            raise ValueError(f"{text!r} is not TIME@LEFT,TOP,RIGHT,BOTTOM, as in 0:02@0,0,0.5,1")
        return cls(time=timecode.parse_time(time), box=parse_box(box))

    def get_seconds(self, media: MediaInfo | None) -> float:
        try:
            return to_seconds(self.time, media)
        except ValueError as error:
            raise UsageError(str(error), option="follow", code="invalid_option") from None


def parse_range(value: object) -> Segment | ManualRange:
    """Parse one `hide` value. It stays a `ManualRange` if resolving it needs the input."""
    if isinstance(value, ManualRange):
        return value
    if not isinstance(value, str):
        return Segment.model_validate(value)
    parsed = ManualRange.from_text(value)
    return parsed if parsed.needs_media else parsed.to_segment(None)


def to_segments(values: Iterable[Segment | ManualRange], media: MediaInfo | None) -> list[Segment]:
    try:
        return [
            value.to_segment(media) if isinstance(value, ManualRange) else value for value in values
        ]
    except ValueError as error:
        raise UsageError(str(error), option="hide", code="invalid_option") from None
