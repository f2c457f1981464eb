"""Ground-truth boxes around what must be redacted, and how much of them a mask covers."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidmod.report import Box
from vidmod.training.data.tables import Row, read_rows

EDGE_COLUMNS = ("left", "top", "right", "bottom")


class Coverage(NamedTuple):
    """A mask's coverage. A full-frame mask has a ratio of 1, so report both values together."""

    intersection_ratio: float  # the fraction of the boxes' area that is masked
    hidden_fraction: float  # the fraction of the frame that is masked


def read_boxes(path: Path) -> dict[Path, dict[int, list[Box]]]:
    """Read the CSV `path[,frame],left,top,right,bottom` into boxes by file, then frame index."""
    boxes: dict[Path, dict[int, list[Box]]] = {}
    for row in read_rows(path, ["path", *EDGE_COLUMNS]):
        left, top, right, bottom = box = tuple(_parse_number(row, edge) for edge in EDGE_COLUMNS)
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            message = f"{list(box)} is not left, top, right, bottom in fractions of the frame"
            raise row.create_error(message, "invalid_box")
        index = _parse_number(row, "frame") if "frame" in row.cells else 0.0
        if index < 0 or not index.is_integer():
            message = f"frame must be an integer from 0, not {row.cells['frame']}"
            raise row.create_error(message, "invalid_number")
        frame_boxes = boxes.setdefault(row.get_path().resolve(), {})
        frame_boxes.setdefault(int(index), []).append((left, top, right, bottom))
    return boxes


def _parse_number(row: Row, column: str) -> float:
    text = row.cells[column]
    try:
        if column != "frame":
            return float(text.replace(",", "."))  # in a fraction, a comma is a decimal comma
        if text[-4:-3] == ".":
            raise ValueError  # 1.000 is 1 in some locales and 1000 in others
        return float(text or 0)
    except ValueError:
        message = f"{column} must be a plain number, not {text!r}"
        raise row.create_error(message, "invalid_number") from None


def compute_coverage(mask: NDArray[np.bool_], boxes: Sequence[Box]) -> Coverage:
    """Return how much of the union of `boxes`, and of the frame, `mask` covers."""
    height, width = mask.shape
    expected = np.zeros(mask.shape, bool)
    for left, top, right, bottom in boxes:
        rows = slice(int(top * height), ceil(bottom * height))
        expected[rows, int(left * width) : ceil(right * width)] = True
    return Coverage(float(mask[expected].mean()), float(mask.mean()))
