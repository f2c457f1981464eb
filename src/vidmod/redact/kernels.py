"""Chooses the automatic size of a blur's kernel or a pixelation's blocks."""

import math
from bisect import bisect_right
from functools import lru_cache

import cv2
import numpy as np

from vidmod.media.geometry import Size
from vidmod.report import Box, Region
from vidmod.utils.geometry import get_area
from vidmod.utils.outlines import decode_outline

KERNELS_PER_SIDE = 5  # along the side of a square of the region's area
SMALL_REGION_FRACTION = 0.3  # of the frame's shorter side; one object may fill such a region
KERNELS_PER_SILHOUETTE = 5  # along the side of a square of the largest polygon's area
MIN_SILHOUETTE_KERNEL = 0.08  # of the frame's shorter side
MIN_RELATIVE_KERNEL = 8  # pixels
RAMP_SECONDS = 2.0  # over which a keyframe's kernel fades in before it, and out after it


def compute_box_kernel(box: Box, size: Size, *, is_object: bool = False) -> int:
    """Return the kernel size in pixels for `box`, in a frame of `size`.

    `is_object` says that `box` tightly bounds an object, whose outline would survive any kernel
    smaller than the object.
    """
    side = max(math.sqrt(get_area(box) * size[0] * size[1]), 1)
    small = SMALL_REGION_FRACTION * min(size)
    # Continuous in `side`, so that the blur of a growing region does not jump.
    scene_kernel = max(side / KERNELS_PER_SIDE, small * min(small / side, 1))
    return 2 * math.ceil((max(side, small) if is_object else scene_kernel) / 2)


def compute_relative_kernel(box: Box, size: Size, fraction: float) -> int:
    """Return `fraction` of the longer side of `box` in pixels, as the frame may clip the other."""
    side = max((box[2] - box[0]) * size[0], (box[3] - box[1]) * size[1])
    return 2 * math.ceil(max(fraction * side, MIN_RELATIVE_KERNEL) / 2)


def compute_silhouette_kernel(region: Region, time: float, size: Size) -> int:
    """Return the kernel size in pixels for the silhouette `region` at `time`.

    It follows the largest polygon, which is one person or one tangle, however scattered the mask
    is. Polygons merge and split abruptly, so the size is an upper envelope over nearby keyframes.
    """
    keyframes = region.keyframes
    first, stop = (
        bisect_right(keyframes, time + offset, key=lambda keyframe: keyframe.time)
        for offset in (-RAMP_SECONDS, RAMP_SECONDS)
    )
    side = 0.0
    for index in range(max(first - 1, 0), max(stop, 1)):
        keyframe = keyframes[index]
        start = keyframe.time if index else -math.inf
        end = keyframes[index + 1].time if index + 1 < len(keyframes) else math.inf
        weight = 1 - max(start - time, time - end, 0) / RAMP_SECONDS
        side = max(side, weight * _measure_largest_polygon(keyframe.outline, keyframe.box))
    kernel = side * math.sqrt(size[0] * size[1]) / KERNELS_PER_SILHOUETTE
    return math.ceil(max(kernel, MIN_SILHOUETTE_KERNEL * min(size), 2))


@lru_cache(maxsize=1024)
def _measure_largest_polygon(outline: str | None, box: Box) -> float:
    """Return the square root of the largest polygon's area, in fractions of the frame."""
    if outline is None:
        return math.sqrt(get_area(box))
    areas = (cv2.contourArea(each.astype(np.float32)) for each in decode_outline(outline, box))
    return math.sqrt(max(areas, default=0))
