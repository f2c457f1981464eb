"""Converts a face track to a soft ellipse with few keyframes."""

import numpy as np
from numpy.typing import NDArray

from vidmod.detect.faces.tracker import TrackPoint
from vidmod.media.geometry import Size
from vidmod.report import Keyframe, Region

ELLIPSE_SCALE = 1.5, 1.42  # of the face's width and height; at √2, it reaches the box's corners
PREDICTION_SCALE = 1.1  # further, where no detection confirms the position
ACCELERATION_MARGIN = 0.25  # of a sample's distance from the midpoint of its neighbors
TOLERANCE = 0.05  # of the ellipse's size: the error that omitting a keyframe may cause
FEATHER = 0.2  # of the face's size
MIN_VISIBLE_FRACTION = 0.2  # of the ellipse's size, which stays in the frame as a face leaves it
MIN_PADDING_SECONDS = 0.002  # keyframe times are rounded to milliseconds

type Rows = NDArray[np.float64]


def pad_points(points: list[TrackPoint], start: float, end: float) -> list[TrackPoint]:
    """Add predicted points at `start` and `end`, as a face also moves beyond the outer samples."""
    first, last = points[0], points[-1]
    if first is last:
        return points
    before = [TrackPoint(start, first.box)] if first.time - start > MIN_PADDING_SECONDS else []
    after = [TrackPoint(end, last.box)] if end - last.time > MIN_PADDING_SECONDS else []
    return before + points + after


def create_region(points: list[TrackPoint], size: Size) -> Region:
    """Return the ellipse that covers the face at `points`, in a frame of `size` pixels."""
    times, boxes, scores = (np.array(column, float) for column in zip(*points, strict=True))
    centers, extents = _fit_ellipses(boxes, scores > 0)
    extents = (extents / size).clip(0.005)
    reach = (0.5 - MIN_VISIBLE_FRACTION) * extents
    centers = (centers / size).clip(-reach, 1 + reach)
    edges = np.c_[centers - extents / 2, centers + extents / 2]
    clipped, extents = edges.clip(0, 1), np.tile(extents, 2)
    # An ellipse in the clipped box would expose the face at the frame's edge, so corners widen.
    overhangs = (abs(edges - clipped) / extents).clip(max=0.5)
    overhangs = np.maximum(overhangs, np.roll(overhangs, -1, axis=1))
    radii = 0.5 - np.sqrt(overhangs * (1 - overhangs))
    tolerances = TOLERANCE * np.c_[extents, np.full_like(radii, 2)]
    keyframes = [
        Keyframe(
            time=round(times[index], 3),
            box=clipped[index].round(4).tolist(),
            radii=radii[index].round(2).tolist() if overhangs[index].any() else None,
        )
        for index in _select_keyframes(times, np.c_[clipped, radii], tolerances)
    ]
    feather = FEATHER * np.median(np.sqrt(boxes[:, 2] * boxes[:, 3])) / min(size)
    return Region(keyframes=keyframes, shape="ellipse", feather=round(min(feather, 0.1), 4))


def _fit_ellipses(boxes: Rows, is_detected: NDArray[np.bool_]) -> tuple[Rows, Rows]:
    """Return the center and the extent of an ellipse around each of `boxes`."""
    centers, sizes = boxes[:, :2].copy(), boxes[:, 2:].copy()
    sizes[~is_detected] *= PREDICTION_SCALE
    # Optical flow misses a small, fast face, so the track's ends also continue at their velocity.
    detected = np.flatnonzero(is_detected)
    for end, step in ((detected[0], -1), (detected[-1], 1)):
        if len(detected) > 1 and 0 <= end + step < len(boxes):
            offset = 2 * boxes[end, :2] - boxes[end - step, :2] - boxes[end + step, :2]
            centers[end + step] += offset / 2
            sizes[end + step] += abs(offset) / ELLIPSE_SCALE
    # Between two samples, a face that changes its velocity leaves the straight line.
    margins = np.zeros_like(centers)
    margins[1:-1] = ACCELERATION_MARGIN * abs(np.diff(boxes[:, :2], 2, axis=0)) / 2
    return centers, _dilate_rows(sizes * ELLIPSE_SCALE + 2 * margins)


def _dilate_rows(values: Rows) -> Rows:
    """Return the maximum of each row and its neighbors, which steadies the ellipse's size."""
    padded = np.pad(values, ((1, 1), (0, 0)), mode="edge")
    return np.asarray(np.max([padded[:-2], values, padded[2:]], axis=0))


def _select_keyframes(times: Rows, values: Rows, tolerances: Rows) -> list[int]:
    """Return the rows from which interpolation restores all `values` (Ramer-Douglas-Peucker)."""
    selected, spans = {0, len(times) - 1}, [(0, len(times) - 1)]
    while spans:
        first, last = spans.pop()
        if last - first < 2:
            continue
        weights = (times[first:last, None] - times[first]) / (times[last] - times[first])
        interpolated = values[first] + weights * (values[last] - values[first])
        errors = (abs(interpolated - values[first:last]) / tolerances[first:last]).max(axis=1)
        if errors.max() > 1:
            selected.add(index := first + int(errors.argmax()))
            spans += [(first, index), (index, last)]
    return sorted(selected)
