"""Draws a moving license plate over a textured background, and measures its coverage."""

from functools import cache

import cv2
import numpy as np

from tests.conftest import ROOT
from vidmod.options.models import StyleOptions
from vidmod.redact import Redactor
from vidmod.training.data.boxes import compute_coverage

SIZE = np.array([320, 180])


@cache
def read_scene():
    return cv2.resize(cv2.imread(str(ROOT / "samples/brawl.jpg"))[..., ::-1], SIZE)


def draw_plate(box):
    plate = np.full((24, 60, 3), 235, np.uint8)
    cv2.putText(plate, "KX 47", (4, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 2)
    (left, top), (right, bottom) = np.reshape(box, (2, 2)) * SIZE
    transform = np.array([[(right - left) / 60, 0, left], [0, (bottom - top) / 24, top]])
    return cv2.warpAffine(
        plate, transform, SIZE, read_scene().copy(), borderMode=cv2.BORDER_TRANSPARENT
    )


def get_swerving_box(index):
    center = np.array([0.5 + 0.3 * np.sin(index / 8), 0.5 + 0.25 * np.cos(index / 5)])
    radius = np.array([0.07, 0.05]) * (1 + index / 80)
    return (*(center - radius), *(center + radius))


def get_crossing_box(index):
    return 0.1 + index / 50, 0.4, 0.28 + index / 50, 0.53


def measure_coverage(segment, get_box, indices):
    redactor = Redactor([segment], StyleOptions())
    masks = {index: redactor.render_mask(SIZE.tolist(), index / 25) for index in indices}
    return np.transpose([compute_coverage(masks[i], [np.clip(get_box(i), 0, 1)]) for i in indices])
