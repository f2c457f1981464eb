"""The bundled network that predicts person boxes and a coarse body segmentation map."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from threading import Lock

import cv2
import numpy as np

from vidmod.detect.networks.runtime import Network
from vidmod.media.geometry import get_slices
from vidmod.postprocess.person_tracks import compute_ious
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import Box, pad_box
from vidmod.utils.outlines import Polygon

GRAPH_PATH = Path(__file__).parents[2] / "models/people/model.onnx"
INPUT_SIZE = 224  # pixels per side, at any aspect ratio
MIN_BOX_PROBABILITY = 0.3
# Where the network is uncertain, this contour of its map lies further from the person.
OUTLINE_PROBABILITY = 0.55
OUTLINE_GRID_SIZE = 112
BOX_MARGIN = 0.04  # by which a body may extend beyond its box
NMS_IOU = 0.5
_load_lock = Lock()  # `cache` would let each thread of the first batch compile the network


@cache
def _load_network() -> Network:
    return Network(GRAPH_PATH, "cpu", single_threaded=True)


def find_people(image: Image) -> list[list[Polygon]]:
    """Return the polygons of each person, in fractions of `image`, by descending probability."""
    with _load_lock:
        network = _load_network()
    [probabilities], [boxes], [body_map] = network(image[None])
    return trace_people(_merge_boxes(probabilities, boxes), body_map)


def trace_people(boxes: Sequence[Box], body_map: Floats) -> list[list[Polygon]]:
    """Return the contours of `body_map` in each of `boxes`, then each one outside all boxes."""
    size = OUTLINE_GRID_SIZE
    upsampled = cv2.resize(body_map, (size, size), interpolation=cv2.INTER_CUBIC)
    mask = (upsampled >= OUTLINE_PROBABILITY).astype(np.uint8)
    unassigned, people = mask.copy(), []
    for box in boxes:
        rows, columns = get_slices(mask, pad_box(box, BOX_MARGIN, BOX_MARGIN))
        people.append(_find_polygons(mask[rows, columns], (columns.start, rows.start)))
        unassigned[rows, columns] = 0
    people += [[polygon] for polygon in _find_polygons(unassigned, (0, 0))]
    return [polygons for polygons in people if polygons]


def _find_polygons(mask: Image, offset: tuple[int, int]) -> list[Polygon]:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    polygons = (cv2.approxPolyDP(c, 0.7, True)[:, 0] for c in contours if cv2.contourArea(c) >= 4)
    return [each.astype(float) / (OUTLINE_GRID_SIZE - 1) for each in polygons if len(each) >= 3]


def _merge_boxes(probabilities: Floats, boxes: Floats) -> list[Box]:
    """Apply non-maximum suppression to the cells' `boxes`, and average those that overlap."""
    is_likely = probabilities >= MIN_BOX_PROBABILITY
    probabilities, boxes = probabilities[is_likely], boxes[is_likely].clip(0, 1).astype(float)
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    kept = list(cv2.dnn.NMSBoxes(rectangles, probabilities.tolist(), 0, NMS_IOU))
    weights = np.where(compute_ious(boxes[kept], boxes) >= NMS_IOU, probabilities, 0)
    return [tuple(box) for box in (weights @ boxes / weights.sum(axis=1, keepdims=True)).tolist()]
