"""Blur and pixelation filters. Each returns the filtered pixels of `bounds` in one plane."""

import math

import cv2
import numpy as np

from vidmod.media.geometry import Size, get_size, resize_image
from vidmod.utils.arrays import Pixels

type Slices = tuple[slice, slice]

SAMPLES_PER_KERNEL = 8  # in the downscaled copy on which the Gaussian blur is computed
GAUSSIAN_KERNEL = cv2.getGaussianKernel(3 * SAMPLES_PER_KERNEL + 1, SAMPLES_PER_KERNEL / 2)
MIN_WEIGHT = 1e-3  # of 255, so that a mean exists far from the mask too


def apply_box_blur(plane: Pixels, bounds: Slices, kernel: Size) -> Pixels:
    """Replace each pixel with the mean of a `kernel`-sized window around it."""
    rows, columns = bounds
    top, left = max(rows.start - kernel[1], 0), max(columns.start - kernel[0], 0)
    padded = plane[top : rows.stop + kernel[1], left : columns.stop + kernel[0]]
    blurred = cv2.blur(padded, kernel)
    return blurred[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


def apply_gaussian_blur(plane: Pixels, bounds: Slices, kernel: Size) -> Pixels:
    """Apply a Gaussian blur, which leaves none of the ghost edges of a box blur."""
    samples, grid_size = _subsample_image(plane[bounds], kernel)
    return resize_image(_blur_grid(samples, grid_size), get_size(plane[bounds]))


def apply_masked_blur(plane: Pixels, bounds: Slices, kernel: Size, mask: Pixels) -> Pixels:
    """Apply a Gaussian blur that averages only the pixels of `mask` (normalized convolution).

    `mask` covers `bounds` at any resolution, and is 255 inside and 0 outside.
    """
    samples, grid_size = _subsample_image(plane[bounds], kernel)
    weights = cv2.resize(mask, get_size(samples)).astype(np.float32) + MIN_WEIGHT
    if samples.ndim > 2:
        weights = np.repeat(weights[..., None], samples.shape[2], axis=2)
    means = _blur_grid(samples * weights, grid_size) / _blur_grid(weights, grid_size)
    if plane.dtype.kind != "f":
        means = means.round()
    return resize_image(means.astype(plane.dtype), get_size(plane[bounds]))


def _subsample_image(image: Pixels, kernel: Size) -> tuple[Pixels, Size]:
    """Return enough pixels of `image` to blur it, and the size of the grid to blur them on."""
    width, height = (
        math.ceil(length * SAMPLES_PER_KERNEL / side)
        for length, side in zip(get_size(image), kernel, strict=True)
    )
    # Subsampling is safe, because hundreds of samples contribute to each result.
    is_large = min(kernel) > 4 * SAMPLES_PER_KERNEL and width * height >= SAMPLES_PER_KERNEL**2
    return cv2.resize(image, (4 * width, 4 * height)) if is_large else image, (width, height)


def _blur_grid(samples: Pixels, grid_size: Size) -> Pixels:
    return cv2.sepFilter2D(resize_image(samples, grid_size), -1, GAUSSIAN_KERNEL, GAUSSIAN_KERNEL)


def apply_pixelation(plane: Pixels, bounds: Slices, kernel: Size) -> Pixels:
    """Replace each `kernel`-sized block, counted from the corner of `bounds`, with its mean."""
    blocks = plane[bounds]
    lengths = []
    for axis, side in enumerate(reversed(kernel)):
        starts = np.arange(0, blocks.shape[axis], side)
        lengths.append(np.diff(starts, append=blocks.shape[axis]))
        blocks = np.add.reduceat(blocks, starts, axis, np.float32)
    means = (blocks.T / np.outer(*lengths).T).T
    if plane.dtype.kind != "f":
        means = means.round()
    return np.asarray(means.astype(plane.dtype).repeat(lengths[1], 1).repeat(lengths[0], 0))
