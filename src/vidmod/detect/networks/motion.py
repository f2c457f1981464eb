"""The motion network, and its input: frame differences. Training uses the same preprocessing."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.runtime import Network
from vidmod.utils.arrays import Image
from vidmod.utils.geometry import Box

INPUT_SIZE = 224  # pixels per side, at any aspect ratio
WINDOW_STEPS = 3  # differences per input window, which therefore spans four frames
MAX_BLACK_LEVEL = 28  # of black bars after compression
MAX_BAR_FRACTION = 0.4
_AXIS = np.s_[14 : INPUT_SIZE // 2 : 17]
_FLOW_POINTS = np.mgrid[_AXIS, _AXIS].reshape(2, -1).T.astype(np.float32)  # at half size
# The square root amplifies small differences.
_SQRT_TABLE = np.round(np.sqrt(np.arange(256) / 255) * 127).astype(np.uint8)


def sigmoid(logit: float) -> float:
    return round(float(0.5 + np.tanh(logit / 2) / 2), 4)


def load_motion_network(directory: Path, metadata: ModelMetadata) -> Network:
    """Load the network on the CPU, since initializing a GPU would take longer than running it."""
    return Network(directory / metadata.graph, "cpu", single_threaded=True)


def find_content_area(grays: Sequence[Image]) -> Box:
    """Return the area inside the black bars. Bars must be symmetric, so a dark wall is kept."""
    is_lit = np.maximum.reduce(grays) > MAX_BLACK_LEVEL

    def measure_bar(lines: NDArray[np.bool_]) -> float:
        width = min(int(lines.argmax()), int(lines[::-1].argmax())) / len(lines)
        return round(min(width, MAX_BAR_FRACTION), 3) if width > 0.03 else 0.0

    left, top = measure_bar(is_lit.any(axis=0)), measure_bar(is_lit.any(axis=1))
    return left, top, 1 - left, 1 - top


def _compensate_camera_motion(before: Image, after: Image) -> Image:
    """Return `before` warped to the camera position of `after`."""
    halved = [cv2.resize(gray, None, fx=0.5, fy=0.5) for gray in (before, after)]
    points, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        *halved, _FLOW_POINTS, None, winSize=(16, 16), maxLevel=2, criteria=(3, 8, 0.03)
    )
    is_tracked = status.ravel() > 0
    start, end = _FLOW_POINTS[is_tracked] * 2 + 0.5, points[is_tracked] * 2 + 0.5
    if len(start) < 6 or np.median(abs(end - start).max(axis=1)) < 0.15:
        return before
    warp, inliers = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=0.8, maxIters=60)
    if warp is None or inliers.sum() < 6:
        return before
    # Pixels that enter the frame are copied from `after`, so they show no motion.
    warped = after.copy()
    cv2.warpAffine(before, warp, (INPUT_SIZE,) * 2, warped, borderMode=cv2.BORDER_TRANSPARENT)
    return warped


def compute_differences(grays: Sequence[Image]) -> NDArray[np.uint8]:
    """Return the motion-compensated differences of consecutive `grays`. 128 means no change."""
    differences = []
    for before, after in pairwise(grays):
        warped = _compensate_camera_motion(before, after)
        brighter = cv2.LUT(cv2.subtract(after, warped), _SQRT_TABLE)
        darker = cv2.LUT(cv2.subtract(warped, after), _SQRT_TABLE)
        differences.append(np.uint8(128) + brighter - darker)
    return np.stack(differences)


def is_still_image(grays: Sequence[Image], max_change: float) -> bool:
    """Return True if `grays` show one image, even panned or zoomed, but for `max_change` of it."""
    for before in (grays[-2], grays[len(grays) // 2 - 1], grays[0]):
        pair = _compensate_camera_motion(before, grays[-1]), grays[-1]
        thumbnails = (cv2.resize(gray, (56, 56), interpolation=cv2.INTER_AREA) for gray in pair)
        if (cv2.absdiff(*thumbnails) > 12).mean() > max_change:
            return False
    return True
