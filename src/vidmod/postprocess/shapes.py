"""Octagonal masks: bounding boxes whose empty corners are cut off."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import add
from typing import Self

from vidmod.report import Box, Keyframe
from vidmod.report.regions import SQUARE_CORNERS, Corners, get_octagon_points
from vidmod.report.score_series import FrameDetections
from vidmod.utils.geometry import Point, boxes_intersect, pad_box, union_boxes


@dataclass(frozen=True, order=True)
class Octagon:
    box: Box
    corners: Corners = SQUARE_CORNERS

    @classmethod
    def from_points(cls, points: Iterable[Point], x_margin: float = 0, y_margin: float = 0) -> Self:
        """Return the smallest octagon that contains `points`, each padded by the margins."""
        xs, ys = zip(*points, strict=True)
        bounds = min(xs), min(ys), max(xs), max(ys)
        box = left, top, right, bottom = pad_box(bounds, x_margin, y_margin)
        width, height = right - left, bottom - top
        # Each point's distance from the left, the right, the top and the bottom, less the margin.
        lefts = [max(x - x_margin - left, 0) / width for x in xs]
        rights = [max(right - x - x_margin, 0) / width for x in xs]
        tops = [max(y - y_margin - top, 0) / height for y in ys]
        bottoms = [max(bottom - y - y_margin, 0) / height for y in ys]
        sides = (lefts, tops), (rights, tops), (rights, bottoms), (lefts, bottoms)
        cuts = [min(int(100 * min(map(add, x, y, strict=True))), 100) for x, y in sides]
        a, b, c, d = (min(cut, 100 - cuts[index - 1]) / 100 for index, cut in enumerate(cuts))
        return cls(box, (a, b, c, d))

    @classmethod
    def from_union(cls, shapes: Iterable[Octagon]) -> Self:
        return cls.from_points(point for shape in shapes for point in shape.get_points())

    def get_points(self) -> list[Point]:
        return get_octagon_points(self.box, self.corners)

    def pad(self, x_margin: float, y_margin: float) -> Self:
        return self.from_points(self.get_points(), x_margin, y_margin)

    def to_keyframe(self, time: float) -> Keyframe:
        corners = self.corners if any(self.corners) else None
        return Keyframe(time=time, box=self.box, corners=corners)


def get_octagons(detections: FrameDetections) -> list[Octagon]:
    corners = detections.corners or [SQUARE_CORNERS] * len(detections.boxes)
    return list(map(Octagon, detections.boxes, corners, strict=True))


def create_frame_detections(time: float, shapes: list[Octagon]) -> FrameDetections:
    corners = [shape.corners for shape in shapes]
    return FrameDetections(
        time=round(time, 3),
        boxes=[shape.box for shape in shapes],
        corners=corners if any(map(any, corners)) else None,
    )


def merge_intersecting(shapes: Iterable[Octagon]) -> list[Octagon]:
    """Return one enclosing octagon for each group of `shapes` whose boxes intersect."""
    groups: list[tuple[Box, list[Octagon]]] = []
    for shape in shapes:
        box, members = shape.box, [shape]
        while intersecting := [group for group in groups if boxes_intersect(group[0], box)]:
            groups = [group for group in groups if not boxes_intersect(group[0], box)]
            box = union_boxes([box, *(other for other, _ in intersecting)])
            members += [member for _, others in intersecting for member in others]
        groups.append((box, members))
    return sorted(Octagon.from_union(group) if group[1:] else group[0] for _, group in groups)
