"""Proposes the parts of a frame that may show a known video: inside borders, and in insets.

A hash verifies each proposal, so unlike `PanelDetector` this favors recall, and exact edges.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.media import Frame
from vidmod.utils.arrays import Floats, Image

GRAY_SIZE = 448  # pixels per side; PDQ tolerates only a small error in a crop's edges
MIN_SIDE_PIXELS = GRAY_SIZE // 6
EDGE_PIXELS = 4  # scaling and compression spread an edge over this many lines

BORDER_TOLERANCE = 6  # in gray levels
MAX_BORDER_FRACTION = 0.15  # of a border's line may differ from its level, as a watermark does
MIN_EDGE_FRACTION = 0.3  # of a line just inside the border must differ

INSET_COUNT = 6
LINE_COUNT = 8  # candidate sides per direction
MAX_EDGE_RATIO = 4  # of a gradient to its neighbors; an edge that sharp has the strength 1
FRAME_EDGE_STRENGTH = 0.3  # of a side that lies on the frame's edge
_NEIGHBOR_KERNEL = np.array([[1, 1, 0, 0, 0, 1, 1]], np.float32) / 4


class Crop(NamedTuple):
    """A rectangle in the pixels of `to_square_gray`. By default, the whole frame."""

    left: int = 0
    top: int = 0
    right: int = GRAY_SIZE
    bottom: int = GRAY_SIZE

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    def get_pixels(self, gray: Image) -> Image:
        return gray[self.top : self.bottom, self.left : self.right]


def to_square_gray(frame: Frame) -> Image:
    """Return the luma of `frame` as a square, since PDQ ignores the aspect ratio."""
    return frame.to_gray(GRAY_SIZE, GRAY_SIZE)


def trim_borders(gray: Image, crop: Crop) -> Iterator[Crop]:
    """Yield `crop`, then what remains of it inside each uniform border, from the outside in."""
    while min(crop.right - crop.left, crop.bottom - crop.top) >= MIN_SIDE_PIXELS:
        yield crop
        pixels = crop.get_pixels(gray)
        top, bottom = _measure_border(pixels), _measure_border(pixels[::-1])
        columns = pixels[top : len(pixels) - bottom].T
        left, right = _measure_border(columns), _measure_border(columns[::-1])
        if not any((left, top, right, bottom)):
            return
        crop = Crop(crop.left + left, crop.top + top, crop.right - right, crop.bottom - bottom)


def _measure_border(lines: Image) -> int:
    """Return how many of the first `lines` are uniform, or 0 unless a straight edge ends them."""
    if min(lines.shape) < MIN_SIDE_PIXELS:
        return 0
    samples = lines[1:, 2:-2:4]  # the outermost pixels may belong to an enclosing border
    level = np.int16(np.sort(samples[0])[samples.shape[1] // 2])
    if (abs(samples[0] - level) > BORDER_TOLERANCE).mean() > MAX_BORDER_FRACTION:
        return 0
    differences = abs(samples - level)
    fractions = (differences > BORDER_TOLERANCE).mean(axis=1)
    first = int((fractions > MAX_BORDER_FRACTION).argmax())
    edge = slice(first, first + EDGE_PIXELS)
    if fractions[edge].max() < MIN_EDGE_FRACTION:
        return 0
    means = differences[edge].mean(axis=1)
    return 1 + first + int((means >= means.max() / 2).argmax())


def find_insets(grays: Sequence[Image]) -> list[Crop]:
    """Return the rectangles whose sides are the strongest fixed, straight edges in `grays`."""
    xs, column_sums = _find_lines(grays)
    ys, row_sums = _find_lines([np.asarray(cv2.transpose(gray), np.uint8) for gray in grays])
    columns = _compute_side_strengths(column_sums, ys)
    rows = _compute_side_strengths(row_sums, xs).transpose(1, 2, 0)
    # The axes are the left, right, top and bottom lines.
    sides = np.stack(
        np.broadcast_arrays(columns[:, None], columns[None], rows[..., None], rows[:, :, None])
    )
    left, right, top, bottom = np.meshgrid(xs, xs, ys, ys, indexing="ij")
    is_valid = np.minimum(right - left, bottom - top) >= MIN_SIDE_PIXELS
    scores = (sides.min(axis=0) + sides.mean(axis=0))[is_valid]
    crops = np.stack([left, top, right, bottom], axis=-1)[is_valid]
    return [Crop(*edges) for edges in crops[np.argsort(-scores)[:INSET_COUNT]].tolist()]


def _find_lines(grays: Sequence[Image]) -> tuple[NDArray[np.intp], Floats]:
    """Return the candidate columns, with both frame edges, and their cumulative edge strengths."""
    total = np.zeros((GRAY_SIZE, GRAY_SIZE - 1), np.float32)
    for gray in grays:
        cv2.accumulate(cv2.absdiff(gray[:, 1:], gray[:, :-1]), total)
    height = GRAY_SIZE // EDGE_PIXELS
    gradients = total.reshape(height, EDGE_PIXELS, -1).sum(axis=1) / (EDGE_PIXELS * len(grays))
    ratios = gradients / (cv2.filter2D(gradients, -1, _NEIGHBOR_KERNEL) + 1)
    strengths = ((ratios - 1) / (MAX_EDGE_RATIO - 1)).clip(0, 1)
    scores = cv2.blur(strengths, (1, height // 5)).max(axis=0) + strengths.mean(axis=0)
    is_peak = scores == cv2.dilate(scores[None], np.ones((1, 2 * EDGE_PIXELS - 1), np.uint8))[0]
    is_peak[:EDGE_PIXELS] = is_peak[-EDGE_PIXELS:] = False
    peaks = np.sort(np.argsort(np.where(is_peak, -scores, 0))[:LINE_COUNT])
    lines = np.pad(strengths.T[peaks], ((1, 1), (0, 0)), constant_values=FRAME_EDGE_STRENGTH)
    return np.array([0, *(peaks + 1), GRAY_SIZE]), np.pad(lines.cumsum(axis=1), ((0, 0), (1, 0)))


def _compute_side_strengths(cumulative: Floats, ends: NDArray[np.intp]) -> Floats:
    """Return the mean edge strengths, indexed by line, and by start and end among `ends`."""
    indices = (ends + EDGE_PIXELS // 2) // EDGE_PIXELS
    sums = cumulative[:, indices]
    return np.asarray((sums[:, None] - sums[..., None]) / (indices - indices[:, None]).clip(1))
