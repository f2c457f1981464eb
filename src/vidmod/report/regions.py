"""Moving regions of the frame. Coordinates are fractions of the displayed frame."""

import math
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from vidmod.utils.geometry import WHOLE_FRAME, Box, Point, map_points_to_frame
from vidmod.utils.intervals import IntervalIndex
from vidmod.utils.schema import Schema


def _check_corners(corners: tuple[float, ...]) -> tuple[float, ...]:
    if any(corners[index - 1] + corners[index] > 1 + 1e-9 for index in range(4)):
        raise ValueError(f"the corners {list(corners)} cut more than a whole side off the box")
    return corners


def _check_outline_text(outline: str) -> str:
    sizes = (len(b64decode(text.encode(), validate=True)) for text in outline.split())
    if any(size % 2 or size < 6 for size in sizes):
        raise ValueError("each polygon of an outline needs three or more points of two bytes")
    return outline


Outline = Annotated[
    str,
    AfterValidator(_check_outline_text),
    Field(
        description="Polygons separated by spaces, filled by the even-odd rule. Each is base64 of"
        " two bytes per point: x and y, in 255ths of the box"
    ),
]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0)]
Corners = Annotated[
    tuple[UnitInterval, UnitInterval, UnitInterval, UnitInterval],
    AfterValidator(_check_corners),
    Field(
        description="The fraction of the box's width and height that is cut off at each corner,"
        " clockwise from the top left"
    ),
]
Radius = Annotated[float, Field(ge=0, le=0.5)]
Radii = Annotated[
    tuple[Radius, Radius, Radius, Radius],
    Field(
        description="The radius of each quarter of an ellipse, in fractions of the box, clockwise"
        " from the top left. The default is 0.5, and 0 is a square corner"
    ),
]

SQUARE_CORNERS: Corners = (0.0, 0.0, 0.0, 0.0)
ELLIPSE_RADII: Radii = (0.5, 0.5, 0.5, 0.5)


def parse_box(text: str) -> Box:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is not a box: LEFT,TOP,RIGHT,BOTTOM, as in 0,0,0.5,1") from None
    if not all(0 <= edge <= 1 for edge in (left, top, right, bottom)):
        raise ValueError(f"the box {text} must be in fractions of the frame, from 0 to 1")
    if left >= right or top >= bottom:
        raise ValueError(f"the box {text} has no area; it is LEFT,TOP,RIGHT,BOTTOM")
    return left, top, right, bottom


def get_octagon_points(box: Box, corners: Corners | None = None) -> list[Point]:
    """Return the eight vertices of `box` after `corners` are cut off."""
    a, b, c, d = corners or SQUARE_CORNERS
    outline = (0, a), (a, 0), (1 - b, 0), (1, b), (1, 1 - c), (1 - c, 1), (d, 1), (0, 1 - d)
    return map_points_to_frame(outline, box)


class Keyframe(Schema):
    time: Seconds
    box: Box
    corners: Corners | None = None
    outline: Outline | None = None
    radii: Radii | None = Field(None, repr=False, exclude_if=lambda radii: radii is None)


class Region(Schema):
    """A shape in a box that is interpolated between keyframes, and constant outside them.

    A silhouette is not interpolated. The `outline` of each keyframe applies until the next
    keyframe, and its feather stays inside the box. Without an outline, the whole box is hidden.
    """

    keyframes: Annotated[
        list[Keyframe],
        Field(min_length=1),
        AfterValidator(lambda keyframes: sorted(keyframes, key=lambda keyframe: keyframe.time)),
    ]
    shape: Literal["box", "ellipse", "polygon", "silhouette"] = "box"
    outline: list[tuple[UnitInterval, UnitInterval]] = Field(
        [], description="A polygon, in fractions of the box"
    )
    feather: float = Field(
        0, ge=0, le=0.5, description="The width of the soft edge, over the frame's shorter side"
    )
    start: Seconds | None = Field(None, description="By default, the segment's start")
    end: Seconds | None = Field(None, description="By default, the segment's end")
    lost: list[tuple[Seconds, Seconds]] | None = Field(
        None, description="The time ranges in which a tracked target was lost, and may be visible"
    )

    @model_validator(mode="after")
    def _check_outline(self) -> Self:
        if self.shape == "polygon" and len(self.outline) < 3:
            raise ValueError("a polygon needs an outline of at least three points")
        return self

    @classmethod
    def from_box(cls, box: Box) -> Self:
        return cls(keyframes=[Keyframe(time=0, box=box)])

    def shift_time(self, seconds: float) -> Self:
        return self.replace(
            keyframes=[
                keyframe.replace(time=keyframe.time + seconds) for keyframe in self.keyframes
            ],
            start=None if self.start is None else self.start + seconds,
            end=None if self.end is None else self.end + seconds,
        )

    def get_box_at(self, time: float) -> Box:
        before, after, weight = self._find_keyframes(time)
        left, top, right, bottom = (
            a + (b - a) * weight for a, b in zip(before.box, after.box, strict=True)
        )
        return left, top, right, bottom

    def get_octagon_at(self, time: float) -> list[Point] | None:
        """Return the interpolated vertices at `time`, or None if no corner is cut off."""
        *keyframes, weight = self._find_keyframes(time)
        if not any(keyframe.corners for keyframe in keyframes):
            return None
        pairs = zip(*(get_octagon_points(k.box, k.corners) for k in keyframes), strict=True)
        return [(x + (u - x) * weight, y + (v - y) * weight) for (x, y), (u, v) in pairs]

    def get_radii_at(self, time: float) -> list[float]:
        """Return the interpolated radii of an ellipse's corners at `time`."""
        *keyframes, weight = self._find_keyframes(time)
        pairs = zip(*(k.radii or ELLIPSE_RADII for k in keyframes), strict=True)
        return [a + (b - a) * weight for a, b in pairs]

    def get_outline_at(self, time: float) -> str | None:
        """Return the outline at `time`, relative to `get_box_at`, if this is a silhouette."""
        return self._find_keyframes(time)[0].outline if self.shape == "silhouette" else None

    def _find_keyframes(self, time: float) -> tuple[Keyframe, Keyframe, float]:
        """Return the keyframes before and after `time`, and the interpolation weight."""
        index = bisect_right(self.keyframes, time, key=lambda keyframe: keyframe.time)
        if index in (0, len(self.keyframes)) or self.shape == "silhouette":
            nearest = self.keyframes[max(index - 1, 0)]
            return nearest, nearest, 0
        before, after = self.keyframes[index - 1 : index + 1]
        return before, after, (time - before.time) / (after.time - before.time)


class RegionIndex(IntervalIndex[Region]):
    """The regions of one segment by time, because a long segment may have thousands."""

    def __init__(self, regions: Iterable[Region]) -> None:
        super().__init__(regions, lambda r: (r.start or 0, math.inf if r.end is None else r.end))

    def find_regions(self, start: float, end: float) -> list[Region]:
        """Return the regions of [`start`, `end`), plus the whole frame if they leave a time gap."""
        regions = self.find_overlapping(start, end)
        if not regions or any(self.find_gaps(start, end)):
            regions.append(Region.from_box(WHOLE_FRAME))
        return regions
