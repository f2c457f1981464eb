"""Labels faces with CenterFace (Xu et al., 2019; MIT), whose graph the `deface` package ships."""

from pathlib import Path

import cv2
import numpy as np
import openvino

from vidmod.utils.arrays import Floats, Image, Pixels

MIN_SCORE = 0.15
CROP_SIZE, CROP_FACE_SIZE = 96, 36  # pixels
_OUTPUT_STRIDE, _INPUT_MULTIPLE = 4, 32


class FaceTeacher:
    def __init__(self, graph_path: Path) -> None:
        core = openvino.Core()
        model = core.read_model(graph_path)
        model.reshape([1, 3, -1, -1])  # the graph declares a static shape
        self._model = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1})

    def label_image(self, rgb: Image) -> Floats:
        """Return a row per face in `rgb`: center x, center y, width and height in pixels, score.

        The score is averaged with that of a mirrored crop, in which few false positives recur.
        """
        faces = self._detect_faces(rgb)
        faces[:, 4] = (faces[:, 4] + [self._score_crop(rgb, face) for face in faces]) / 2
        return faces

    def _score_crop(self, rgb: Image, face: Floats) -> float:
        x, y, width, height, _ = face
        scale, center = CROP_FACE_SIZE / np.sqrt(width * height), CROP_SIZE / 2
        matrix = np.array([[-scale, 0, center + scale * x], [0, scale, center - scale * y]])
        faces = self._detect_faces(cv2.warpAffine(rgb, matrix, (CROP_SIZE, CROP_SIZE)))
        is_centered = np.linalg.norm(faces[:, :2] - center, axis=1) < CROP_FACE_SIZE / 3
        return float(faces[is_centered, 4].max(initial=0))

    def _detect_faces(self, rgb: Pixels) -> Floats:
        bottom, right = (-side % _INPUT_MULTIPLE for side in rgb.shape[:2])
        padded = cv2.copyMakeBorder(rgb, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        outputs = self._model(cv2.dnn.blobFromImage(padded)).to_tuple()
        [scores], log_sizes, offsets = (output[0] for output in outputs[:3])
        is_peak = (scores >= MIN_SCORE) & (scores == cv2.dilate(scores, np.ones((3, 3), np.uint8)))
        centers = (np.argwhere(is_peak) + offsets[:, is_peak].T + 0.5)[:, ::-1] * _OUTPUT_STRIDE
        sizes = np.exp(log_sizes[::-1, is_peak].T) * _OUTPUT_STRIDE
        kept = cv2.dnn.NMSBoxes(np.c_[centers - sizes / 2, sizes], scores[is_peak], 0, 0.3)
        return np.asarray(np.c_[centers, sizes, scores[is_peak]][list(kept)], np.float32)
