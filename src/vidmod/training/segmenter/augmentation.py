"""Augments labeled frames with what fights contain: occlusion, fallen people and motion blur."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from vidmod.detect.people.network import INPUT_SIZE
from vidmod.training.segmenter.teacher import LabeledFrame

TRANSPOSE_PROBABILITY, PASTE_PROBABILITY, BLUR_PROBABILITY = 0.12, 0.3, 0.25


def sample_view(frames: Sequence[LabeledFrame], rng: Generator) -> LabeledFrame:
    """Return a random augmented view of one or two of `frames`, SIDE pixels square."""
    view = _warp_frame(frames[int(rng.integers(len(frames)))], rng)
    if rng.random() < PASTE_PROBABILITY:
        view = _paste_people(_warp_frame(frames[int(rng.integers(len(frames)))], rng), view)
    rgb = view.rgb
    if rng.random() < BLUR_PROBABILITY:
        rgb = np.asarray(cv2.blur(rgb, rng.integers(1, [10, 6]).tolist()), np.uint8)
    saturation = rng.uniform(0, 1.5)
    gain = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.06, 3))
    matrix = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    return LabeledFrame(np.asarray(cv2.transform(rgb, matrix), np.uint8), view.boxes, view.bodies)


def _warp_frame(frame: LabeledFrame, rng: Generator) -> LabeledFrame:
    """Apply a random zoom, stretch, transposition and horizontal flip."""
    zoom = np.exp(rng.uniform(-0.35, 0.5) + rng.uniform(-0.25, 0.25, 2))
    transform = np.column_stack([np.diag(zoom), rng.random(2) * (1 - zoom)])  # in frame fractions
    if rng.random() < TRANSPOSE_PROBABILITY:
        transform = transform[::-1].copy()
    if rng.random() < 0.5:
        transform[0] = [0, 0, 1] - transform[0]
    pixel_transform = transform * INPUT_SIZE / [*frame.rgb.shape[1::-1], 1]
    rgb, bodies = (
        np.asarray(cv2.warpAffine(image, pixel_transform, (INPUT_SIZE, INPUT_SIZE)), np.uint8)
        for image in (frame.rgb, frame.bodies)
    )
    corners = frame.boxes.reshape(-1, 2, 2) @ transform[:, :2].T + transform[:, 2]
    boxes = np.sort(corners, axis=1).clip(0, 1)
    is_visible = np.ptp(boxes, axis=1).min(axis=1) > 0.015
    return LabeledFrame(rgb, boxes[is_visible].reshape(-1, 4).astype(np.float32), bodies)


def _paste_people(foreground: LabeledFrame, background: LabeledFrame) -> LabeledFrame:
    """Copy the people of `foreground` onto `background`, so that the scene cannot predict them."""
    mask = (foreground.bodies > 200).astype(np.uint8)
    rgb, bodies = background.rgb.copy(), background.bodies.copy()
    cv2.copyTo(foreground.rgb, mask, rgb)
    cv2.copyTo(foreground.bodies, mask, bodies)
    return LabeledFrame(rgb, np.vstack([foreground.boxes, background.boxes]), bodies)
