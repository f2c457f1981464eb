"""Augmented examples for the motion network, with the distortions and edits of uploaded video."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vidmod.detect.networks.motion import INPUT_SIZE, WINDOW_STEPS, compute_differences
from vidmod.training.cascade.frame_cache import CachedClip, rasterize_boxes
from vidmod.utils.arrays import Image

CAM_SIZE = INPUT_SIZE // 32  # cells per side of the network's class activation map
_FRAME_COUNT = WINDOW_STEPS + 1


@dataclass(frozen=True)
class MotionExample:
    window: NDArray[np.uint8]  # STEPS frame differences
    is_fight: bool
    box_coverage: NDArray[np.float32]  # per map cell; all 0 if the fight has no labeled box


def _sample_frames(clip: CachedClip, rng: Generator) -> tuple[list[Image], int]:
    """Return _FRAME_COUNT consecutive frames, and the index at which to look up their boxes."""
    is_slow = rng.random() < 0.12
    frames = clip.slow_frames if is_slow else clip.frames
    starts = rng.integers(max(len(frames) - WINDOW_STEPS, 1), size=2).tolist()
    candidates = [np.arange(i, i + _FRAME_COUNT).clip(max=len(frames) - 1) for i in starts]
    # A static window is uninformative in a harmless clip, and probably mislabeled in a fight.
    indices = max(candidates, key=lambda i: cv2.norm(frames[i[1]], frames[i[2]], cv2.NORM_L1))
    return list(frames[indices]), len(clip.frames) // 2 if is_slow else int(indices[1])


def _sample_transform(size: int, rng: Generator, min_crop: float) -> NDArray[np.float64]:
    """Return an affine matrix (crop, rotation, flip) from `size` pixels square to SIZE."""
    crop_size = rng.uniform(min_crop, 1, 2)
    corner = rng.uniform(0, 1 - crop_size) * size
    scale = INPUT_SIZE / (crop_size * size)
    crop = np.vstack([np.column_stack([np.diag(scale), -corner * scale]), [0, 0, 1]])
    rotation = cv2.getRotationMatrix2D((INPUT_SIZE / 2, INPUT_SIZE / 2), rng.normal(0, 2), 1)
    if rng.random() < 0.5:
        rotation[0] = [0, 0, INPUT_SIZE - 1] - rotation[0]
    return np.asarray(rotation @ crop)


def _warp_frames(
    frames: Sequence[Image], transform: NDArray[np.float64], rng: Generator, shake_pixels: float = 0
) -> list[Image]:
    """Apply `transform` with a random offset per frame, and a skew that simulates parallax."""

    def warp_frame(frame: Image) -> Image:
        matrix = transform + rng.normal(0, shake_pixels, (2, 3)) * [0.001, 0.001, 1]
        return np.asarray(
            cv2.warpAffine(frame, matrix, (INPUT_SIZE,) * 2, borderMode=cv2.BORDER_REFLECT)
        )

    return [warp_frame(frame) for frame in frames]


def _degrade_frames(frames: list[Image], rng: Generator) -> list[Image]:
    """Apply random gain, blur or sharpening, flashes, noise and time reversal."""
    gain = float(np.exp(rng.uniform(-0.7, 0.3)))
    frames = [np.asarray(cv2.convertScaleAbs(frame, alpha=gain)) for frame in frames]
    if (draw := rng.random()) < 0.35:
        sigma, weight = rng.uniform(0.6, 1.5), 0 if draw < 0.15 else 2  # 0 blurs, 2 sharpens
        pairs = ((frame, cv2.GaussianBlur(frame, (0, 0), sigma)) for frame in frames)
        frames = [np.asarray(cv2.addWeighted(a, weight, b, 1 - weight, 0)) for a, b in pairs]
    if rng.random() < 0.05:
        flashes = zip(frames, rng.uniform(0, 160, _FRAME_COUNT), strict=True)
        frames = [np.asarray(cv2.add(f, x if rng.random() < 0.4 else 0.0)) for f, x in flashes]
    if rng.random() < 0.25:
        # The training clips are heavily compressed, which removes the sensor noise of originals.
        noise = rng.standard_normal(
            (_FRAME_COUNT, INPUT_SIZE, INPUT_SIZE), np.float32
        ) * rng.uniform(0.3, 2.5)
        frames = list((np.array(frames) + noise).round().clip(0, 255).astype(np.uint8))
    return frames[::-1] if rng.random() < 0.25 else frames


def _inset_frames(
    frames: list[Image], mask: Image, background: list[Image], rng: Generator
) -> tuple[list[Image], Image]:
    """Shrink `frames` and `mask` into `background`, like a distant camera or picture-in-picture."""
    width, height = (rng.uniform(0.35, 0.75) * rng.uniform(0.8, 1.25, 2) * INPUT_SIZE).astype(int)
    left, top = rng.integers(INPUT_SIZE - width), rng.integers(INPUT_SIZE - height)
    outputs = [*background, np.zeros_like(mask)]
    for output, image in zip(outputs, [*frames, mask], strict=True):
        output[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return outputs[:-1], outputs[-1]


def _add_transition(frames: list[Image], other_frames: list[Image], rng: Generator) -> list[Image]:
    """Make a hard negative: a cut or a dissolve to `other_frames`, or a scroll."""
    cut_index = int(rng.integers(1, _FRAME_COUNT))
    match rng.integers(3):
        case 0:
            return frames[:cut_index] + other_frames[cut_index:]
        case 1:
            blends = zip(frames, other_frames, np.sort(rng.random(_FRAME_COUNT)), strict=True)
            return [np.asarray(cv2.addWeighted(a, t, b, 1 - t, 0)) for a, b, t in blends]
    offsets, axis = np.cumsum(rng.integers(2, 50, _FRAME_COUNT)), int(rng.random() < 0.25)
    return [np.roll(frames[0], offset, axis) for offset in offsets]


def sample_example(clip: CachedClip, harmless_clip: CachedClip, rng: Generator) -> MotionExample:
    """Return a random window of `clip`. `harmless_clip` supplies backgrounds and transitions."""
    frames, index = _sample_frames(clip, rng)
    size = frames[0].shape[0]
    transform = _sample_transform(size, rng, min_crop=0.72 if clip.is_fight else 0.5)
    shake_pixels = rng.uniform(0, 5)
    frames = _warp_frames(frames, transform, rng, shake_pixels if rng.random() < 0.3 else 0)
    [mask] = _warp_frames([rasterize_boxes(clip.get_nearest_boxes(index), size)], transform, rng)

    if (draw := rng.random()) < 0.25:
        others, _ = _sample_frames(harmless_clip, rng)
        others = _warp_frames(others, _sample_transform(size, rng, min_crop=0.6), rng)
        if draw < 0.17:
            background = others if draw < 0.12 else [others[0].copy() for _ in others]
            frames, mask = _inset_frames(frames, mask, background, rng)
        elif not clip.is_fight:
            frames = _add_transition(frames, others, rng)
    coverage = cv2.resize(mask / np.float32(255), (CAM_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    window = compute_differences(_degrade_frames(frames, rng))
    return MotionExample(window, clip.is_fight, np.asarray(coverage))
