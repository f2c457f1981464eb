"""Alpha blending, and the opaque image that models receive for a frame with an alpha channel."""

import cv2
import numpy as np

from vidmod.media.geometry import resize_image
from vidmod.utils.arrays import Pixels

GRID_SIZE = (64, 64)  # the resolution at which detail is measured
WINDOW_SIZE = (9, 9)  # in grid cells
MAX_GRADIENT = 0.03  # gradients saturate here, so that the outline of a cut-out counts for little
GLOBAL_WEIGHT = 0.3  # of the whole frame's statistics, which decide where a window is flat


def flatten_alpha(rgb: Pixels, alpha: Pixels) -> Pixels:
    """Return one opaque image that shows the content of both `rgb` and `alpha` (all uint8).

    A viewer shows what is drawn in `alpha`, and a program that ignores alpha shows the colors of
    transparent pixels. So `rgb` is composited over a contrasting background, with an opacity that
    is raised wherever the transparent pixels have more detail than `alpha` has.
    """
    if alpha.min() == 255:
        return rgb
    luma = cv2.cvtColor(resize_image(rgb, GRID_SIZE), cv2.COLOR_RGB2GRAY) / 255
    opacity = resize_image(alpha, GRID_SIZE) / 255
    alpha_detail = _measure_detail(opacity)
    color_detail = _measure_detail(luma) * (1 - cv2.dilate(opacity, np.ones((3, 3))))
    # Alpha counts twice, because partly transparent colors are visible without any help.
    alpha_weight, color_weight = 2 * _pool_detail(alpha_detail), _pool_detail(color_detail)
    min_opacity = (color_weight + 1e-9) / (color_weight + alpha_weight + 1e-9)
    # The background is white behind dark content, and black behind light content.
    darkness = np.sign(0.5 - luma) * alpha_detail * opacity
    is_dark = cv2.blur(darkness, WINDOW_SIZE) + GLOBAL_WEIGHT / 2 * np.sign(darkness.sum()) >= 0
    background, floor = (
        cv2.resize(np.asarray(grid * 255 + 0.5, np.uint8), alpha.shape[::-1])
        for grid in (is_dark, min_opacity)
    )
    alpha = blend_images(floor, np.full_like(alpha, 255), alpha)
    return blend_images(cv2.cvtColor(background, cv2.COLOR_GRAY2RGB), rgb, alpha)


def blend_images(background: Pixels, foreground: Pixels, opacity: Pixels) -> Pixels:
    """Return `foreground` over `background`, with a per-pixel `opacity` from 0 to 255."""
    if background.ndim > 2:
        opacity = np.repeat(opacity[..., None], background.shape[2], axis=2)
    if background.dtype == np.uint8:
        blended = cv2.multiply(background, ~opacity, scale=1 / 255)
        cv2.add(blended, cv2.multiply(foreground, opacity, scale=1 / 255), blended)
        return blended.reshape(background.shape)
    weight = opacity / np.float32(255)
    mixed = foreground * weight + background * (1 - weight)
    return np.asarray(mixed if background.dtype.kind == "f" else mixed.round(), background.dtype)


def _measure_detail(grid: Pixels) -> Pixels:
    """Return the local contrast of each cell, from 0 to 1."""
    gradient = cv2.morphologyEx(grid, cv2.MORPH_GRADIENT, np.ones((2, 2)))
    return np.asarray(gradient.clip(max=MAX_GRADIENT) / MAX_GRADIENT)


def _pool_detail(detail: Pixels) -> Pixels:
    """Return the local mean of `detail`, squared so that a lone edge counts for little."""
    return np.asarray((cv2.blur(detail, WINDOW_SIZE) + GLOBAL_WEIGHT * detail.mean()) ** 2)
