"""OWL-ViT, an open-vocabulary object detector. Its text queries are constants of the graph."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.networks import hub
from vidmod.detect.settings import ObjectSettings
from vidmod.media import Frame
from vidmod.options.models import Device
from vidmod.report.regions import SQUARE_CORNERS, Corners
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import WHOLE_FRAME, Box

OBJECT_DETECTOR_FILE = "locator.onnx"
INPUT_SIZE = 768
PADDING_LEVEL = 128

type _Pairs = NDArray[np.float64]  # x and y in the last axis


@dataclass(frozen=True)
class ObjectBoxes:
    logit: float  # of the first box
    boxes: list[Box]  # by descending probability


def letterbox_frame(frame: Frame, area: Box = WHOLE_FRAME) -> tuple[Image, _Pairs]:
    """Return `area` at the top left of a gray square, and the fraction of each side it fills."""
    sides = np.subtract(area[2:], area[:2]) * frame.size
    width, height = (max(round(side * INPUT_SIZE / sides.max()), 1) for side in sides)
    square = np.full((INPUT_SIZE, INPUT_SIZE, 3), PADDING_LEVEL, np.uint8)
    square[:height, :width] = frame.to_rgb(width, height, area)
    return square, np.array([width, height]) / INPUT_SIZE


class ObjectDetector:
    def __init__(self, graph: Path, device: Device, settings: ObjectSettings) -> None:
        self.network, self._settings = hub.HubNetwork(graph, hub.OWL, device), settings

    def detect_objects(
        self, frame: Frame, area: Box = WHOLE_FRAME, query_indices: Iterable[int] = ()
    ) -> list[ObjectBoxes]:
        """Return the objects in `area` for all queries together, then for each of `query_indices`.

        The boxes are padded, and in fractions of `frame`.
        """
        square, filled = letterbox_frame(frame, area)
        [logits], [predictions] = self.network(square[None])
        extent, results = np.subtract(area[2:], area[:2]), []
        for columns in (logits, *(logits[:, [index]] for index in query_indices)):
            logit, centers, sizes = self._select_boxes(columns, predictions)
            centers = area[:2] + extent * (centers / filled).clip(0, 1)
            sizes = extent * sizes / filled
            smallness = (1 - np.sqrt(sizes.prod(axis=1, keepdims=True))).clip(0)
            radii = sizes / 2 + self._settings.box_margin * smallness
            boxes = np.hstack([centers - radii, centers + radii]).clip(0, 1).round(3)
            results.append(ObjectBoxes(logit, [tuple(box) for box in boxes.tolist()]))
        return results

    def find_empty_corners(self, frame: Frame, box: Box) -> Corners:
        """Return the corners of `box` that its object, such as a diagonal rifle, leaves empty.

        The crop is rotated by 45 degrees, so a box detected in it is aligned with the diagonals.
        """
        side, margin = INPUT_SIZE // 2, self._settings.corner_margin
        rotation = np.array([[1.0, 1, 0], [-1, 1, side]])  # maps the top left corner to the left
        crop = frame.to_rgb(side, side, box)
        square = cv2.warpAffine(crop, rotation, (INPUT_SIZE,) * 2, borderValue=(PADDING_LEVEL,) * 3)
        [logits], [predictions] = self.network(square[None])
        logit, centers, sizes = self._select_boxes(logits, predictions)
        empty = 2 * np.hstack([centers - sizes / 2, 1 - centers - sizes / 2]).clip(0, 0.5)
        # An object touches each side of its box; any other detection is a part or another object.
        is_whole = (empty + np.roll(empty, 1, axis=1)).max(axis=1) <= 1 + margin
        if logit < self._settings.min_rotated_logit or not is_whole.any():
            return SQUARE_CORNERS
        return tuple((empty[is_whole.argmax()] - margin).clip(0).round(2).tolist())

    def _select_boxes(self, query_logits: Floats, boxes: Floats) -> tuple[float, _Pairs, _Pairs]:
        """Return the highest logit, then the centers and sizes after non-maximum suppression."""
        logits, centers, sizes = query_logits.max(axis=1), boxes[:, :2], boxes[:, 2:]
        probabilities = 1 / (1 + np.exp(-logits.astype(float)))
        rectangles = np.hstack([centers - sizes / 2, sizes]).tolist()
        threshold = self._settings.min_relative_probability * probabilities.max()
        iou = self._settings.nms_iou
        kept = list(cv2.dnn.NMSBoxes(rectangles, probabilities.tolist(), threshold, iou))
        return float(logits.max()), centers[kept].astype(float), sizes[kept].astype(float)
