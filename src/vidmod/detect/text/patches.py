"""Rectangles of a gray frame, which can be found again in another frame."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.utils.arrays import Floats, Pixels

type Vector = NDArray[np.int64]  # x and y, in pixels

MIN_VISIBLE_SIDE = 0.4  # of a patch's shorter side; less of it cannot be recognized
# A changed character alters at least this fraction of the contrast, in a square of its size.
MAX_LOCAL_DIFFERENCE = 0.12


@dataclass(frozen=True, eq=False)
class Patch:
    pixels: Pixels
    origin: Vector  # of the top left corner, which may be outside the frame

    @classmethod
    def crop(cls, gray: Pixels, points: Floats) -> Self:
        """Return the part of `gray` that bounds `points`."""
        limit = np.array(gray.shape[::-1])
        left, top = origin = np.floor(points.min(axis=0)).astype(np.int64).clip(0, limit - 1)
        right, bottom = np.ceil(points.max(axis=0)).astype(np.int64).clip(origin + 1, limit)
        return cls(gray[top:bottom, left:right].copy(), origin)

    @property
    def size(self) -> Vector:
        return np.array(self.pixels.shape[::-1])

    @property
    def edges(self) -> NDArray[np.int64]:
        """Left, top, right and bottom."""
        return np.concatenate([self.origin, self.origin + self.size])

    def move_to(self, origin: Vector) -> Self:
        return replace(self, origin=origin)

    def get_overlap(self, other: Patch) -> float:
        """Return the fraction of the smaller patch that lies inside the other."""
        end = np.minimum(self.edges, other.edges)[2:]
        shared = (end - np.maximum(self.origin, other.origin)).clip(0)
        return float(shared.prod() / min(self.size.prod(), other.size.prod()))

    def search(self, gray: Pixels, radius: int) -> tuple[Self, float]:
        """Return the patch where it fits `gray` best within `radius`, and the correlation there.

        Only the part that is inside the frame is compared, so that text can scroll in and out.
        """
        limit = np.array(gray.shape[::-1])
        inset = np.minimum(radius, self.size.min() // 4)  # leaves room to move at the frame's edge
        start = self.origin.clip(inset, None) - self.origin
        stop = (self.origin + self.size).clip(None, limit - inset) - self.origin
        if (stop - start).min() < max(MIN_VISIBLE_SIDE * self.size.min(), 2):
            return self, 0
        template = self.pixels[start[1] : stop[1], start[0] : stop[0]]
        corner, end = (self.origin + start - radius).clip(0), self.origin + stop + radius
        window = gray[corner[1] : end[1], corner[0] : end[0]]
        strokes = self._extract_strokes(window), self._extract_strokes(template)
        if not strokes[1].any():  # OpenCV would report a perfect match everywhere
            return self, 0
        correlations = cv2.matchTemplate(*strokes, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, offset = cv2.minMaxLoc(correlations)
        return self.move_to(corner + offset - start), correlation

    def _extract_strokes(self, image: Pixels) -> Pixels:
        """Differentiate along the text, because any two words correlate across it."""
        width, height = self.size
        smooth = cv2.GaussianBlur(image, (0, 0), min(width, height) / 24)
        return cv2.Sobel(smooth, cv2.CV_32F, int(width >= height), int(width < height))

    def is_unchanged(self, gray: Pixels) -> bool:
        """Return True if `gray` shows this whole patch at its origin, with no character changed."""
        (left, top), (right, bottom) = self.origin.clip(0), self.origin + self.size
        if (current := gray[top:bottom, left:right]).shape != self.pixels.shape:
            return False
        # The first blur tolerates noise, and motion by a fraction of a pixel.
        side = max(int(self.size.min()) // 8, 2)
        difference = cv2.absdiff(
            *(cv2.blur(image, (side, side)) for image in (current, self.pixels))
        )
        peak = cv2.blur(difference, (2 * side, 2 * side)).max()
        return bool(peak <= MAX_LOCAL_DIFFERENCE * np.ptp(self.pixels))
