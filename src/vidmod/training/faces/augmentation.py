"""Samples training images: mosaics of small crops around faces and false positives."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.faces.network import FACE_SIZE_RANGE, STRIDE
from vidmod.media.geometry import get_size, resize_image
from vidmod.utils.arrays import Floats, Image, Pixels

TILE_SIZE = 96  # pixels; a mosaic has 2x2 tiles
MIN_ANCHOR_SCORE, MIN_ANCHOR_SIZE = 0.42, 11  # of a face on which a tile is centered
BACKGROUND_PROBABILITY, HARD_NEGATIVE_PROBABILITY = 0.05, 0.37
OVERSIZE_PROBABILITY = 0.1  # of a face too large for the network, whose parts are not faces
MAX_HARD_NEGATIVES = 2000
MINING_SIZE = 320  # pixels; torch compiles its kernels again for each new shape


class LabeledImage(NamedTuple):
    rgb: Image
    faces: Floats  # rows of center x, center y, width, height, score


def get_face_sizes(faces: Floats) -> Floats:
    return np.sqrt(faces[:, 2] * faces[:, 3])


class MosaicSampler:
    def __init__(self, images: Sequence[LabeledImage], rng: np.random.Generator) -> None:
        self._images, self._rng = images, rng
        self._anchors: list[tuple[LabeledImage, Floats]] = []
        self._hard_negatives = deque[tuple[LabeledImage, NDArray[Any], float]](
            maxlen=MAX_HARD_NEGATIVES
        )
        weights = []
        for image in images:
            faces, sizes = image.faces, get_face_sizes(image.faces)
            is_anchor = (faces[:, 4] >= MIN_ANCHOR_SCORE) & (sizes >= MIN_ANCHOR_SIZE)
            self._anchors += [(image, face) for face in faces[is_anchor]]
            # Large faces have reliable labels, and one crowd must not outweigh many portraits.
            weights += list(sizes[is_anchor].clip(max=40) / np.sqrt(is_anchor.sum()))
        self._cumulative_weights = np.cumsum(weights) / np.sum(weights)

    def sample_mosaic(self) -> LabeledImage:
        rgb, faces = np.empty((2 * TILE_SIZE, 2 * TILE_SIZE, 3), np.uint8), []
        for top, left in np.ndindex(2, 2):
            tile, x, y = self._sample_tile(), left * TILE_SIZE, top * TILE_SIZE
            rgb[y : y + TILE_SIZE, x : x + TILE_SIZE] = self._degrade_pixels(tile.rgb)
            faces.append(tile.faces + np.array([x, y, 0, 0, 0], np.float32))
        return LabeledImage(rgb, np.concatenate(faces))

    def mine_hard_negatives(self, predict: Callable[[Pixels], Floats]) -> None:
        """Store the worst false positives in a random image, to center later tiles on them.

        `predict` returns the probability of each cell of an image.
        """
        image = self._choose_item(self._images)
        scale = self._sample_log_uniform(0.3, 1.3)
        size = np.ceil(np.multiply(get_size(image.rgb), scale)).astype(int)
        center = self._rng.uniform(
            np.minimum(size, MINING_SIZE) / 2, size - np.minimum(size, MINING_SIZE) / 2
        )
        origin = (center - MINING_SIZE / 2).round()
        resized, shift = resize_image(image.rgb, tuple(size.tolist())), np.c_[np.eye(2), -origin]
        scores = predict(cv2.warpAffine(resized, shift, (MINING_SIZE, MINING_SIZE)))
        is_peak = (scores > 0.3) & (scores == cv2.dilate(scores, np.ones((5, 5), np.uint8)))
        centers = ((np.argwhere(is_peak)[:, ::-1] + 0.5) * STRIDE + origin) / scale
        distances = abs(centers[:, None] - image.faces[:, :2]) / image.faces[:, 2:4]
        is_false = (distances.max(axis=2) > 0.5).all(axis=1)
        ranked = np.argsort(-scores[is_peak])
        worst = centers[ranked[is_false[ranked]][:3]]
        self._hard_negatives += [(image, center, scale) for center in worst]

    def _choose_item[T](self, items: Sequence[T]) -> T:
        return items[int(self._rng.integers(len(items)))]

    def _sample_log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self._rng.random())

    def _sample_tile(self) -> LabeledImage:
        rng = self._rng
        kind, offset = rng.random(), rng.uniform(-0.42, 0.42, 2) * TILE_SIZE
        if kind < HARD_NEGATIVE_PROBABILITY and self._hard_negatives:
            image, center, scale = self._choose_item(self._hard_negatives)
            return self._crop_tile(image, center + offset / scale / 2, scale)
        if kind < HARD_NEGATIVE_PROBABILITY + BACKGROUND_PROBABILITY:
            image = self._choose_item(self._images)
            center = rng.uniform(0.15, 0.85, 2) * image.rgb.shape[1::-1]
            return self._crop_tile(image, center, self._sample_log_uniform(0.3, 2))
        image, face = self._anchors[np.searchsorted(self._cumulative_weights, rng.random())]
        size = float(get_face_sizes(face[None])[0])
        smallest, largest = FACE_SIZE_RANGE
        if size > largest / 2 and rng.random() < OVERSIZE_PROBABILITY:
            smallest, largest = largest, 4 * largest
        scale = self._sample_log_uniform(smallest, min(largest, 2.2 * size)) / size
        return self._crop_tile(image, face[:2] + offset / scale, scale)

    def _crop_tile(self, image: LabeledImage, center: NDArray[Any], scale: float) -> LabeledImage:
        """Return the tile of `image` at `center` and `scale`, squeezed, mirrored and rotated."""
        rng = self._rng
        angle = rng.uniform(-2, 2) if rng.random() < 0.1 else rng.normal(0, 0.15)
        squeeze = np.exp(rng.normal(-0.04, 0.11))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = scale * np.diag([squeeze * rng.choice([-1, 1]), 1 / squeeze]) @ rotation
        source: Pixels = image.rgb
        step = 1
        while scale * step < 0.6:  # warpAffine would alias
            source, step = cv2.resize(source, None, fx=0.5, fy=0.5), 2 * step
        offset = TILE_SIZE / 2 - linear @ center
        matrix = np.c_[linear * step, offset + linear.sum(axis=1) * step / 2 - 0.5]
        rgb: Pixels = cv2.warpAffine(source, matrix, (TILE_SIZE, TILE_SIZE))
        centers = image.faces[:, :2] @ linear.T + offset
        sizes = np.sqrt(image.faces[:, 2:4] ** 2 @ linear.T**2)  # the extent of a rotated ellipse
        is_inside = ((centers >= 0) & (centers < TILE_SIZE)).all(axis=1)
        return LabeledImage(rgb, np.c_[centers, sizes, image.faces[:, 4]][is_inside])

    def _degrade_pixels(self, rgb: Pixels) -> Pixels:
        rng = self._rng
        if rng.random() < 0.15:  # an occluder
            (x, y), (width, height) = rng.integers(0, TILE_SIZE, 2), rng.integers(6, 24, 2)
            rgb[y : y + height, x : x + width] = rng.integers(0, 256, 3)
        if rng.random() < 0.15:  # motion blur
            rgb = cv2.blur(rgb, rng.integers(1, 5, 2).tolist())
        elif rng.random() < 0.3:  # photos are sharper than video frames
            rgb = cv2.addWeighted(rgb, 2, cv2.blur(rgb, (3, 3)), -1, 0)
        saturation = 0 if rng.random() < 0.1 else rng.uniform(0.6, 1.4)
        mixing = saturation * np.eye(3) + (1 - saturation) / 3
        gains = np.exp(rng.normal(0, 0.06, (3, 1)) + rng.normal(-0.05, 0.2))
        curve = 255 * np.linspace(0, 1, 256) ** self._sample_log_uniform(0.65, 1.7)
        return cv2.LUT(cv2.transform(rgb, mixing * gains), curve.astype(np.uint8))
