"""Detects panels: videos inside the frame, between side bars, in a border, as insets or in a grid.

At a panel's edge, both brightness and its change over time are discontinuous along a fixed straight
line. A rectangle whose sides are such edges, or the frame's border, is a panel.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.networks.motion import INPUT_SIZE
from vidmod.detect.violence.settings import PanelSettings
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import Box, get_overlap

MAX_LINES = 10  # candidate sides per direction
GRID_SIZES = (3, 2)  # cells per side
_NEIGHBOR_KERNEL = np.array([[0.5, 0, 0, 0, 0.5]], np.float32)


def _compute_gradients(grays: Sequence[Image]) -> Floats:
    """Return the mean horizontal gradient of brightness, and that of its change over time."""
    sobel = [cv2.Sobel(gray, cv2.CV_32F, 1, 0, ksize=1) for gray in grays]
    changes = sum((cv2.absdiff(a, b) for a, b in pairwise(sobel)), np.zeros_like(sobel[0]))
    # The minimum over two halves of the frames suppresses moving edges.
    middle = (len(grays) + 1) // 2
    halves = [half for half in (sobel[:middle], sobel[middle:]) if half]
    static = reduce(np.minimum, (sum(map(np.abs, half)) / len(half) for half in halves))
    return np.stack([static, changes / max(len(grays) - 1, 1)])


def _compute_edge_mask(gradients: Floats, settings: PanelSettings) -> NDArray[np.bool_]:
    """Return the pixels at which either of `gradients` exceeds that of the neighboring columns."""
    mask = np.zeros((INPUT_SIZE, INPUT_SIZE), bool)
    for gradient, floor in zip(gradients, settings.edge_floors, strict=True):
        smoothed = cv2.blur(gradient, (1, 5))
        mask |= (
            smoothed > settings.edge_ratio * cv2.filter2D(smoothed, -1, _NEIGHBOR_KERNEL) + floor
        )
    return mask


def _find_lines(
    edge_mask: NDArray[np.bool_], settings: PanelSettings
) -> tuple[NDArray[np.intp], Floats]:
    """Return the candidate columns, with both borders, and each one's cumulative edge count."""
    runs = cv2.blur(edge_mask.astype(np.float32), (1, round(settings.min_side * INPUT_SIZE))).max(
        axis=0
    )
    strength = np.where(runs >= settings.min_edge_coverage, runs + 2 * edge_mask.mean(axis=0), 0)
    peaks: list[int] = []
    for column in np.argsort(-strength)[: 3 * MAX_LINES].tolist():
        if strength[column] and all(abs(column - x) > 2 for x in [0, INPUT_SIZE - 1, *peaks]):
            peaks.append(column)
    columns = np.array([0, *sorted(peaks[:MAX_LINES]), INPUT_SIZE])
    lines = np.ones((len(columns), INPUT_SIZE), np.float32)
    lines[1:-1] = edge_mask.T[columns[1:-1]]
    return columns, np.pad(lines.cumsum(axis=1), ((0, 0), (1, 0)))


def _compute_edge_coverage(cumulative_counts: Floats, ends: NDArray[np.intp]) -> Floats:
    """Return the fraction of edge pixels, indexed by line, start and end among `ends`."""
    counts = cumulative_counts[:, ends]
    return np.asarray((counts[:, None] - counts[..., None]) / (ends - ends[:, None]).clip(1))


def _find_rectangles(edge_masks: Sequence[NDArray[np.bool_]], settings: PanelSettings) -> list[Box]:
    """Return the rectangles that `edge_masks` enclose, the best covered and smallest first."""
    (xs, column_counts), (ys, row_counts) = (_find_lines(mask, settings) for mask in edge_masks)
    if len(xs) == len(ys) == 2:
        return []
    columns = _compute_edge_coverage(column_counts, ys)
    rows = _compute_edge_coverage(row_counts, xs).transpose(1, 2, 0)
    # The coverage of the weakest side. The axes are left, right, top and bottom.
    coverage = np.minimum(
        np.minimum(columns[:, None], columns[None]), np.minimum(rows[..., None], rows[:, :, None])
    )
    x, y = xs / INPUT_SIZE, ys / INPUT_SIZE
    left, right, top, bottom = np.meshgrid(x, x, y, y, indexing="ij")
    border_count = np.sum([left == 0, right == 1, top == 0, bottom == 1], axis=0)
    area = (right - left) * (bottom - top)
    valid = coverage >= settings.min_edge_coverage + settings.border_penalty * border_count
    valid &= np.minimum(right - left, bottom - top) >= settings.min_side
    valid &= (area >= settings.min_area) & (area <= settings.max_area)
    boxes = np.stack([left, top, right, bottom], axis=-1)[valid]
    boxes = boxes[(settings.area_penalty * area - coverage)[valid].argsort()]
    return [tuple(box) for box in boxes.round(3).tolist()]


def _find_grid_cells(edge_masks: Sequence[NDArray[np.bool_]], min_coverage: float) -> list[Box]:
    """Return the cells of a regular grid. Its lines are found even if one cell's sides are weak."""
    # A line can be a gap of a few pixels, so each row may have its edge in an adjacent column.
    coverages = [cv2.dilate(m.astype(np.uint8), np.ones((1, 3))).mean(axis=0) for m in edge_masks]
    for size in GRID_SIZES:
        lines = [round(index * INPUT_SIZE / size) for index in range(1, size)]
        if all(
            coverage[line - 1 : line + 1].max() - np.median(coverage) >= min_coverage
            for coverage in coverages
            for line in lines
        ):
            ranges = list(pairwise(np.linspace(0, 1, size + 1).round(3).tolist()))
            return [(x0, y0, x1, y1) for y0, y1 in ranges for x0, x1 in ranges]
    return []


def _measure_sharp_fraction(gray: Image, box: Box) -> float:
    left, top, right, bottom = (round(edge * INPUT_SIZE) for edge in box)
    interior = gray[top + 3 : bottom - 3, left + 3 : right - 3]
    return float((abs(cv2.Laplacian(interior, cv2.CV_16S)) > 3).mean())


class PanelDetector:
    """Detects the panels of one shot, accumulating gradients over successive calls."""

    def __init__(self, settings: PanelSettings | None = None) -> None:
        self._settings = settings or PanelSettings()
        self._gradients: Floats | None = None

    def detect_panels(self, grays: Sequence[Image], content_area: Box, aspect: float) -> list[Box]:
        """Return disjoint panels smaller than `content_area`. `aspect` is width over height."""
        settings, subset = self._settings, grays[:: max(len(grays) // 3, 1)]
        transposed = [np.asarray(cv2.transpose(gray), np.uint8) for gray in subset]
        gradients = np.stack([_compute_gradients(subset), _compute_gradients(transposed)])
        if self._gradients is not None:
            gradients = settings.smoothing * self._gradients + (1 - settings.smoothing) * gradients
        self._gradients = gradients
        edge_masks = [_compute_edge_mask(each, settings) for each in gradients]
        if settings.min_grid_coverage and (
            cells := _find_grid_cells(edge_masks, settings.min_grid_coverage)
        ):
            return cells
        panels: list[Box] = []
        for box in _find_rectangles(edge_masks, settings):
            box_aspect = aspect * (box[2] - box[0]) / (box[3] - box[1])
            if (
                all(get_overlap(panel, box) < 0.2 for panel in panels)
                and get_overlap(content_area, box) <= settings.max_area
                and 1 / settings.max_aspect < box_aspect < settings.max_aspect
                and _measure_sharp_fraction(grays[-1], box) >= settings.min_sharp_fraction
            ):
                panels.append(box)
        return panels[: settings.max_count]
