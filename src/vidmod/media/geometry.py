"""Orientation, slicing and resizing. Points and boxes are in fractions of the width and height."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vidmod.utils.arrays import Pixels
from vidmod.utils.geometry import Box, fit_box

type Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Orientation:
    """The transform from stored to displayed pixels: swap the axes, then flip."""

    swap: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_matrix(cls, matrix: tuple[int, ...]) -> Self:
        """Build from FFmpeg's 3x3 display `matrix`, rounded to a multiple of 90 degrees."""
        a, b, _, c, d, *_ = matrix
        if abs(b) + abs(c) > abs(a) + abs(d):
            return cls(True, c < 0, b < 0)
        return cls(False, a < 0, d < 0)

    @classmethod
    def from_exif(cls, tag: object) -> Self:
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    @property
    def inverse(self) -> Orientation:
        """The transform from displayed to stored pixels."""
        return Orientation(True, self.flip_y, self.flip_x) if self.swap else self

    def orient_size(self, size: Size) -> Size:
        """Convert a stored `size` to the displayed size, or the reverse."""
        return (size[1], size[0]) if self.swap else size

    def to_upright(self, stored: Pixels) -> Pixels:
        pixels = stored.swapaxes(0, 1) if self.swap else stored
        rows, columns = (-1 if flip else 1 for flip in (self.flip_y, self.flip_x))
        return np.ascontiguousarray(pixels[::rows, ::columns])

    def to_stored_point(self, x: float, y: float) -> tuple[float, float]:
        x, y = 1 - x if self.flip_x else x, 1 - y if self.flip_y else y
        return (y, x) if self.swap else (x, y)

    def to_stored_box(self, box: Box) -> Box:
        (x0, y0), (x1, y1) = self.to_stored_point(*box[:2]), self.to_stored_point(*box[2:])
        return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


UPRIGHT = Orientation()


def get_size(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def expand_to_square(box: Box, size: ArrayLike, scale: float, min_pixels: float = 0) -> Box:
    """Return a square of `scale` times `box` that fits in an image of `size` pixels.

    Its side is at least `min_pixels`, unless the image is smaller.
    """
    corners, pixels = np.reshape(box, (2, 2)), np.asarray(size)
    side = max(scale * (np.ptp(corners, axis=0) * pixels).max(), min_pixels)
    return fit_box(corners.mean(axis=0), side / pixels)


def get_slices(pixels: Pixels, box: Box) -> tuple[slice, slice]:
    """Return the row and column slices of all pixels that `box` overlaps, at least one."""

    def get_slice(start: float, end: float, length: int) -> slice:
        epsilon = 1e-6  # so that 0.3 of 10 pixels is 3 pixels, not 4
        first = min(max(math.floor(start * length + epsilon), 0), length - 1)
        return slice(first, min(max(math.ceil(end * length - epsilon), first + 1), length))

    return get_slice(box[1], box[3], pixels.shape[0]), get_slice(box[0], box[2], pixels.shape[1])


class ImagePyramid:
    """Resizes `pixels` with antialiasing, and shares its halved copies among all sizes.

    A bilinear step reads every pixel as long as it at most halves each side, and a chain of such
    steps is several times faster than OpenCV's area filter at a fractional ratio. Halving both
    sides exactly is faster still, so that comes first, while the image is large.
    """

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels

    @cached_property
    def _next_level(self) -> ImagePyramid:
        width, height = get_size(self.pixels)
        return ImagePyramid(cv2.resize(self.pixels, (width // 2, height // 2)))

    def resize(self, size: Size) -> Pixels:
        """Return a new image of `size`."""
        pixels = self.pixels
        min_ratio, max_ratio = sorted([pixels.shape[1] / size[0], pixels.shape[0] / size[1]])
        if pixels.shape[0] % 2 == pixels.shape[1] % 2 == 0 and min_ratio >= 2 and max_ratio >= 4:
            return self._next_level.resize(size)
        while True:
            width, height = (
                target << max(math.ceil(math.log2(length / target)) - 1, 0)
                for length, target in zip(get_size(pixels), size, strict=True)
            )
            pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
            if (width, height) == size:
                return pixels


def resize_image(pixels: Pixels, size: Size) -> Pixels:
    """Return a copy of `pixels` resized to `size`, with antialiasing."""
    return ImagePyramid(pixels).resize(size)
