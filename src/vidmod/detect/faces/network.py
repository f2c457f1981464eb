"""Runs the bundled face network over an image pyramid, so that it finds faces of any size."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from vidmod.detect.networks.runtime import Network
from vidmod.media.geometry import get_size, resize_image
from vidmod.utils.arrays import Floats, Image, Pixels

GRAPH_PATH = Path(__file__).parents[2] / "models/faces/model.onnx"
STRIDE = 8  # pixels per cell of the network's output
INPUT_MULTIPLE = 16
FACE_SIZE_RANGE = 10, 64  # pixels, as the geometric mean of width and height, on one level
MIN_SCORE = 0.25
TILE_SIZE, TILE_MARGIN = 1024, 64  # pixels; tiles bound the memory that a large image takes
MAX_OVERLAP = 0.5  # of the smaller of two detections, above which they are one face
MIN_VOTE_OVERLAP = 0.6  # of the larger of two detections, above which their boxes are averaged


def detect_faces(network: Network, rgb: Image, scale: float = 1, *, mirror: bool = False) -> Floats:
    """Return a row per face: center x, center y, width and height in pixels of `rgb`, and score.

    The pyramid starts at `scale`. `mirror` averages the scores with those of the mirror image.
    """
    size, level, candidates = np.array(get_size(rgb)), rgb, []
    while True:
        width, height = (math.ceil(side * scale) for side in size)
        level = resize_image(level if scale < 1 else rgb, (width, height))
        factors = [*(size / (width, height)).tolist() * 2, 1]
        candidates += [rows * factors for rows in _scan_tiles(network, level, mirror)]
        if min(width, height) < FACE_SIZE_RANGE[1] * 3 / 4:
            return _merge_candidates(np.concatenate(candidates, dtype=np.float32))
        scale /= 2


def _scan_tiles(network: Network, rgb: Image, mirror: bool) -> Iterator[Floats]:
    """Yield the candidates of each tile. Its margin only provides context."""
    for x, y in product(*(range(0, side, TILE_SIZE) for side in get_size(rgb))):
        left, top = max(x - TILE_MARGIN, 0), max(y - TILE_MARGIN, 0)
        tile: Pixels = rgb[top : y + TILE_SIZE + TILE_MARGIN, left : x + TILE_SIZE + TILE_MARGIN]
        right, bottom = (-side % INPUT_MULTIPLE for side in get_size(tile))
        tile = cv2.copyMakeBorder(tile, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        cells = _predict_cells(network, tile, mirror)
        row, column, count = (y - top) // STRIDE, (x - left) // STRIDE, TILE_SIZE // STRIDE
        cells = cells[row : row + count, column : column + count]
        is_likely = cells[..., 0] >= MIN_SCORE
        likely = cells[is_likely]
        centers = (np.argwhere(is_likely)[:, ::-1] + 0.5 + likely[:, 1:3]) * STRIDE + (x, y)
        yield np.c_[centers, np.exp(likely[:, 3:]) * STRIDE, likely[:, 0]]


def _predict_cells(network: Network, rgb: Pixels, mirror: bool) -> Floats:
    """Return per cell the probability, the center's offset and the log size, both in cells."""
    cells: Floats = network(rgb[None])[0][0]
    if not mirror:
        return cells
    mirrored = _predict_cells(network, cv2.flip(rgb, 1), mirror=False)[:, ::-1]
    mirrored[..., 1] *= -1
    return (cells + mirrored) / 2


def _merge_candidates(candidates: Floats) -> Floats:
    """Apply non-maximum suppression, and average each kept box with the similar ones."""
    remaining, faces = candidates[np.argsort(-candidates[:, 4])], []
    while len(remaining):
        best, sizes = remaining[0].copy(), remaining[:, 2:4]
        sides = (sizes + best[2:4]) / 2 - abs(remaining[:, :2] - best[:2])
        intersections = sides.clip(0, np.minimum(sizes, best[2:4])).prod(axis=1)
        areas = sizes.prod(axis=1)
        larger, smaller = np.maximum(areas, areas[0]), np.minimum(areas, areas[0])
        voters = remaining[intersections >= MIN_VOTE_OVERLAP * larger]
        best[:4] = np.average(voters[:, :4], axis=0, weights=voters[:, 4] ** 2)
        faces.append(best)
        # A small face, such as a child's before an adult's, must not suppress a much larger one.
        remaining = remaining[(intersections <= MAX_OVERLAP * smaller) | (areas > 4 * areas[0])]
    return np.array(faces, np.float32).reshape(-1, 5)
