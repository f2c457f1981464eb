"""Keeps the lines of text in a video up to date, and reads only what has changed."""

import math
from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.text.ocr import OcrModel, TextLine
from vidmod.detect.text.patches import Patch
from vidmod.media import Frame
from vidmod.media.geometry import Size
from vidmod.utils.arrays import Floats, Pixels

COARSE_PIXELS = 640 * 360  # detection costs time for each pixel, and captions are large
MIN_COARSE_INTERVAL_SECONDS, MAX_COARSE_INTERVAL_SECONDS = 0.19, 0.3  # usually every second sample
FINE_INTERVAL_SECONDS = 2.0  # while the frames keep changing
MIN_HELD_SECONDS = 0.25  # a frame that is displayed for so long gets a fine pass
MAX_PARTIAL_HEIGHT = 0.4  # of the frame, for a pass between two coarse passes
MIN_CHANGE = 8  # levels of any color channel, in the mean of a cell
CELL_PIXELS = 4
ROW_MARGIN = 0.05  # of the frame's height, around the rows of a pass
MAX_SIZE_CHANGE = 0.35  # in line heights, between two detections of the same line
MIN_REPLACEMENT_LENGTH = 0.8  # of a known line; a fine pass splits large text into fragments


class ScreenReader:
    """Reads consecutive frames at `size`. A fine pass, for small text, uses `fine_pixels`."""

    def __init__(self, model: OcrModel, size: Size, fine_pixels: int) -> None:
        self.size, self._model, self._fine_pixels = size, model, fine_pixels
        self._lines: dict[TextLine, Patch] = {}
        columns, rows = (math.ceil(side / CELL_PIXELS) for side in size)
        self._cells = np.zeros((rows, columns, 3), np.uint8)  # each row as of its last change
        # The rows of cells that have changed since the last pass of each type.
        self._coarse_dirty, self._fine_dirty = np.ones((2, rows), bool)
        self._coarse_time = self._fine_time = -math.inf

    def read_lines(self, frame: Frame, gray: Pixels, *, is_last: bool = False) -> list[TextLine]:
        """Return the lines that are known to be in `frame`, whose luma is `gray`."""
        self._mark_dirty_rows(frame)
        if (
            is_last
            or frame.time - self._coarse_time > MIN_COARSE_INTERVAL_SECONDS
            or frame.end - self._coarse_time > MAX_COARSE_INTERVAL_SECONDS
        ):
            is_settled = not self._coarse_dirty.any() or frame.end - frame.time >= MIN_HELD_SECONDS
            self._read_rows(frame, gray, self._find_dirty_rows(self._coarse_dirty), COARSE_PIXELS)
            self._coarse_dirty[:], self._coarse_time = False, frame.time
            is_due = is_last or is_settled or frame.end - self._fine_time >= FINE_INTERVAL_SECONDS
            if is_due and gray.size > COARSE_PIXELS:
                rows = self._find_dirty_rows(self._fine_dirty)
                self._read_rows(frame, gray, rows, self._fine_pixels)
                self._fine_dirty[:], self._fine_time = False, frame.time
        elif not self._read_partially(frame, gray):
            return []
        return [line for line in self._lines if line.text.strip()]

    def _read_partially(self, frame: Frame, gray: Pixels) -> bool:
        """Read the changes, or else the changed lines, unless they span too many rows.

        Captions that show one word at a time change faster than the coarse passes.
        """
        max_row_count = MAX_PARTIAL_HEIGHT * len(gray)
        if len(rows := self._find_dirty_rows(self._coarse_dirty)) <= max_row_count:
            self._coarse_dirty[:] = False
        else:
            rows = self._expand_rows(
                [
                    y
                    for line, patch in self._lines.items()
                    if line.is_legible and not patch.is_unchanged(gray)
                    for y in patch.edges[1::2]
                ]
            )
            if len(rows) > max_row_count:
                return False
        self._read_rows(frame, gray, rows, COARSE_PIXELS)
        return True

    def _mark_dirty_rows(self, frame: Frame) -> None:
        cells = frame.to_rgb(self._cells.shape[1], len(self._cells))
        has_changed = cv2.absdiff(cells, self._cells).max(axis=(1, 2)) >= MIN_CHANGE
        self._cells[has_changed] = cells[has_changed]  # in the other rows, a slow fade accumulates
        self._coarse_dirty |= has_changed
        self._fine_dirty |= has_changed

    def _find_dirty_rows(self, is_dirty: NDArray[np.bool]) -> range:
        return self._expand_rows((np.flatnonzero(is_dirty) + 0.5) * CELL_PIXELS)

    def _expand_rows(self, rows: Collection[float]) -> range:
        """Return a range that spans `rows`, with a margin, and that cuts no known line."""
        if not len(rows):
            return range(0)
        height = self.size[1]
        margin = ROW_MARGIN * height + CELL_PIXELS
        top, bottom = min(rows) - margin, max(rows) + margin
        for patch in self._lines.values():
            line_top, line_bottom = patch.edges[1::2]
            if line_top < bottom and top < line_bottom:
                top, bottom = min(top, line_top), max(bottom, line_bottom)
        return range(max(int(top), 0), min(math.ceil(bottom), height))

    def _read_rows(self, frame: Frame, gray: Pixels, rows: range, max_pixels: int) -> None:
        """Detect the lines in `rows`, at the scale at which the frame has `max_pixels`."""
        if not rows:
            return
        rgb, offset = frame.to_rgb(*self.size), np.array([0, rows.start], np.float32)
        quads = self._model.detect_lines(
            rgb[rows.start : rows.stop], max_pixels * len(rows) // len(gray)
        )
        found = dict(self._read_line(rgb, gray, quad + offset) for quad in quads)
        self._lines = found | {
            line: patch
            for line, patch in self._lines.items()
            if not any(_is_replaced(patch, other) for other in found.values())
            and patch.is_unchanged(gray)
        }

    def _read_line(self, rgb: Pixels, gray: Pixels, quad: Floats) -> tuple[TextLine, Patch]:
        """Return the line in `quad`. One that has only moved is not recognized again."""
        patch = Patch.crop(gray, quad)
        tolerance = math.ceil(MAX_SIZE_CHANGE * patch.size.min())
        for line, known in self._lines.items():
            if np.abs(known.size - patch.size).max() <= tolerance:
                moved, _ = known.move_to(patch.origin).search(gray, tolerance)
                if moved.is_unchanged(gray):
                    offset = (moved.origin - known.origin).astype(np.float32)
                    return replace(line, quad=line.quad + offset), moved
        return self._model.read_line(rgb, quad), patch


def _is_replaced(known: Patch, found: Patch) -> bool:
    is_whole = bool(found.size.max() >= MIN_REPLACEMENT_LENGTH * known.size.max())
    return is_whole and known.get_overlap(found) >= 0.5
