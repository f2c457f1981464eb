"""Published methods that convert one heat map to mask polygons.

Each takes a map scaled to its peak, and returns static regions in fractions of the map.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from vidmod.report import Keyframe, Region
from vidmod.utils.arrays import Floats, Pixels

MASK_SIZE = 224  # the thesis gives its kernel sizes for an image of this size
OUTLINE_THRESHOLD = 0.2  # the method specifies none; a low value prefers over-redaction


def compute_outline_mask(heat: Floats, threshold: float = OUTLINE_THRESHOLD) -> list[Region]:
    """Return the polygons in which `heat` exceeds `threshold`."""
    return _trace_polygons((_upsample_map(heat) > threshold).astype(np.uint8))


def compute_thesis_mask(heat: Floats) -> list[Region]:
    """Return Karabulut's mask: the largest blobs of `heat`, blurred, eroded and dilated."""
    mask = np.zeros((MASK_SIZE, MASK_SIZE), np.uint8)
    cv2.drawContours(mask, _find_largest_blobs(heat), -1, 1, cv2.FILLED)
    return _trace_polygons(mask)


def compute_circle_mask(heat: Floats) -> list[Region]:
    """Return the minimum enclosing circle of each blob of `compute_thesis_mask`."""
    rows, columns = np.ogrid[:MASK_SIZE, :MASK_SIZE]
    mask = np.zeros((MASK_SIZE, MASK_SIZE), np.uint8)
    for (x, y), radius in map(cv2.minEnclosingCircle, _find_largest_blobs(heat)):
        mask[np.hypot(columns - x, rows - y) <= radius] = 1
    return _trace_polygons(mask)


MASK_FUNCTIONS: dict[str, Callable[[Floats], list[Region]]] = {
    "outline": compute_outline_mask,
    "thesis": compute_thesis_mask,
    "thesis-circle": compute_circle_mask,
}


def _upsample_map(heat: Floats) -> Pixels:
    return cv2.resize(
        heat.astype(np.float32), (MASK_SIZE, MASK_SIZE), interpolation=cv2.INTER_LINEAR
    )


def _find_contours(mask: Pixels) -> Sequence[Pixels]:
    return cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _find_largest_blobs(heat: Floats) -> list[Pixels]:
    kernel = np.ones((3, 3), np.uint8)
    blurred = cv2.blur(_upsample_map(heat) * 255, (5, 5))
    binary = (blurred > 100).astype(np.uint8)
    dilated = cv2.dilate(cv2.erode(binary, kernel, iterations=2), kernel, iterations=10)
    blobs = _find_contours(dilated)
    largest = max(map(cv2.contourArea, blobs), default=0)
    return [blob for blob in blobs if cv2.contourArea(blob) > largest * 2 / 3]


def _trace_polygons(mask: Pixels) -> list[Region]:
    # Contours are traced past the frame's edge, so that simplifying them exposes no pixels there.
    margin = 3
    regions = []
    for contour in _find_contours(np.pad(mask, margin, mode="edge")):
        corners = cv2.approxPolyDP(contour, 0.7, closed=True).reshape(-1, 2)
        points = ((corners - margin + 0.5) / MASK_SIZE).clip(0, 1).round(4)
        low, high = points.min(axis=0), points.max(axis=0)
        if len(points) >= 3 and (high > low).all():
            keyframe = Keyframe(time=0, box=(*low.tolist(), *high.tolist()))
            shape = ((points - low) / (high - low)).round(4).tolist()
            regions.append(Region(keyframes=[keyframe], shape="polygon", outline=shape))
    return regions
