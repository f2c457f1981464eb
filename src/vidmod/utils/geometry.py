"""Box arithmetic. A box is left, top, right and bottom, in fractions of the frame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

if TYPE_CHECKING:  # the command line imports this module for its help
    import numpy as np
    from numpy.typing import NDArray


def _check_area(box: Box) -> Box:
    if box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError(f"a box is left, top, right, bottom, and {list(box)} has no area")
    return box


_Edge = Annotated[float, Field(ge=0, le=1)]
Box = Annotated[tuple[_Edge, _Edge, _Edge, _Edge], AfterValidator(_check_area)]
type Point = tuple[float, float]

WHOLE_FRAME: Box = (0.0, 0.0, 1.0, 1.0)


def get_area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def get_overlap(box: Box, other: Box) -> float:
    """Return the fraction of `box` that lies inside `other`."""
    width = min(box[2], other[2]) - max(box[0], other[0])
    height = min(box[3], other[3]) - max(box[1], other[1])
    return max(width, 0) * max(height, 0) / get_area(box)


def get_mutual_overlap(a: Box, b: Box) -> float:
    """Return the fraction of the larger of `a` and `b` that lies inside the other."""
    return min(get_overlap(a, b), get_overlap(b, a))


def boxes_intersect(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def union_boxes(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def pad_box(box: Box, x_margin: float, y_margin: float) -> Box:
    """Return `box` with a margin on each side, clipped to the frame and rounded to 3 digits."""
    edges = box[0] - x_margin, box[1] - y_margin, box[2] + x_margin, box[3] + y_margin
    left, top, right, bottom = (round(min(max(edge, 0.0), 1.0), 3) for edge in edges)
    return left, top, right, bottom


def fit_box(center: NDArray[np.float64], size: NDArray[np.float64]) -> Box:
    """Return a box of `size` at `center`, shifted and if necessary shrunk to fit in the frame."""
    size = size.clip(max=1)
    corner = (center - size / 2).clip(0, 1 - size)
    return _clip_to_frame([*corner, *(corner + size)])


def get_mask_box(mask: NDArray[np.bool_]) -> Box:
    """Return the bounding box of the true cells of `mask`, which is empty if there are none."""
    rows, columns = (mask.any(axis).nonzero()[0].tolist() or [0, -1] for axis in (1, 0))
    height, width = mask.shape
    return columns[0] / width, rows[0] / height, (columns[-1] + 1) / width, (rows[-1] + 1) / height


def map_points_to_frame(points: Iterable[Point], area: Box) -> list[Point]:
    """Convert `points` from fractions of `area` to fractions of the frame."""
    left, top, right, bottom = area
    return [(left + x * (right - left), top + y * (bottom - top)) for x, y in points]


def map_to_frame(area: Box, box: Box) -> Box:
    """Convert `box` from fractions of `area` to fractions of the frame."""
    top_left, bottom_right = map_points_to_frame([box[:2], box[2:]], area)
    return _clip_to_frame(top_left + bottom_right)


def map_from_frame(area: Box, box: Box) -> Box:
    """Convert `box` from fractions of the frame to fractions of `area`, clipped to it."""
    origin, size = area[:2], (area[2] - area[0], area[3] - area[1])
    return _clip_to_frame((edge - origin[i % 2]) / size[i % 2] for i, edge in enumerate(box))


def _clip_to_frame(edges: Iterable[float]) -> Box:
    left, top, right, bottom = (min(max(float(edge), 0.0), 1.0) for edge in edges)
    return left, top, right, bottom
