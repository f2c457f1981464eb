"""Outlines: the compact text form in which a report stores a mask.

An outline is polygons separated by spaces. Each is base64 of one byte for x and one for y per
point, in 255ths of a box that is stored beside it. They are filled by the even-odd rule,
so a polygon inside another is a hole. An empty outline is an empty mask.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from vidmod.utils.geometry import Box

type Polygon = NDArray[np.float64]  # rows of x and y, in fractions of the frame


def encode_outline(polygons: Iterable[Polygon], box: Box) -> str:
    """Return the outline of `polygons`, which lie inside `box`."""
    origin, size = np.array(box[:2]), np.subtract(box[2:], box[:2])
    levels = (((polygon - origin) / size * 255).round().clip(0, 255) for polygon in polygons)
    return " ".join(b64encode(each.astype(np.uint8).tobytes()).decode() for each in levels)


def decode_outline(outline: str, box: Box) -> list[Polygon]:
    """Return the polygons of `outline`, which is relative to `box`."""
    origin, size = np.array(box[:2]), np.subtract(box[2:], box[:2])
    levels = (np.frombuffer(b64decode(text), np.uint8).reshape(-1, 2) for text in outline.split())
    return [origin + each / 255 * size for each in levels]


def get_polygon_box(polygons: Sequence[Polygon]) -> Box:
    """Return the bounding box of `polygons`."""
    points = np.concatenate(polygons)
    left, top, right, bottom = np.append(points.min(axis=0), points.max(axis=0)).tolist()
    return left, top, right, bottom
