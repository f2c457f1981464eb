"""Images and videos of a face at known positions, from the public-domain portrait in matplotlib."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from tests import clips

SIZE = 320, 180
_FACE_CENTER, _FACE_WIDTH, _FACE_ASPECT = np.array([265, 228]), 165, 1.2


@cache
def _load_portrait():
    path = Path(find_spec("matplotlib").origin).parent / "mpl-data/sample_data/grace_hopper.jpg"
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def draw_faces(faces, size=SIZE, background=(150, 170, 150)):
    """Return an image with a head at each of `faces`: x, y, width, and optionally RGB gains."""
    image = np.full((*size[::-1], 3), background, np.uint8)
    for x, y, width, *gains in faces:
        scale = width / _FACE_WIDTH
        source = cv2.resize(
            _load_portrait(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        layer = cv2.warpAffine(source, np.c_[np.eye(2), (x, y) - _FACE_CENTER * scale], size)
        mask = draw_face_mask(x, y, 1.45 * width, size)
        image[mask] = (layer[mask] * np.array(gains or 1)).clip(0, 255)
    return image


def draw_face_mask(x, y, width, size=SIZE):
    """Return the pixels of the face at `x` and `y`."""
    rows, columns = np.ogrid[: size[1], : size[0]]
    return np.hypot(columns - x, (rows - y) / _FACE_ASPECT) <= width / 2


def write_face_video(path, frames, backgrounds=None):
    """Write a video at 25 frames a second. Each of `frames` is a list for `draw_faces`."""

    def draw_frame(index, size):
        return draw_faces(
            frames[index], size, *(backgrounds[index : index + 1] if backgrounds else ())
        )

    return clips.write_video(path, len(frames) / 25, size=SIZE, draw=draw_frame, audio=None)
