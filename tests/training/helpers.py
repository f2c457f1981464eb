"""Synthetic data that a network learns in seconds: a checkered red patch represents violence."""

import csv
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import cv2
import numpy as np

from vidmod.cli import main
from vidmod.media import save_image

SCENE_SIZE = (160, 128)
TINY_MODEL_OVERRIDES = [
    "backbone=resnet18",
    "backbone.weights=random",
    "input_size=32",
    "precision=float32",
]


def get_patch_box(seed):
    left, top = (0.05, 0.55)[seed % 2], (0.05, 0.55)[seed // 2 % 2]
    return left, top, left + 0.4, top + 0.4


def draw_scene(seed, violent, frame_index=0):
    """Return smooth noise from `seed`, shifted by `frame_index`, with the patch if `violent`."""
    cells = np.random.default_rng([seed, violent]).integers(60, 200, (5, 6, 3), np.uint8)
    pixels = np.roll(
        cv2.resize(cells, SCENE_SIZE, interpolation=cv2.INTER_CUBIC), 2 * frame_index, axis=1
    )
    if violent:
        left, top, right, bottom = np.multiply(get_patch_box(seed), SCENE_SIZE * 2).astype(int)
        rows, columns = np.mgrid[top:bottom, left:right] // 5
        pixels[top:bottom, left:right] = ((rows + columns) % 2)[..., None] * (255, 40, 40)
    return pixels


def write_image_dataset(root, count=12, labels=("calm", "fight"), first=0):
    """Write `count` images per label. The last label has the patch; middle ones have a tint."""
    for index, label in enumerate(labels):
        for seed in range(first, first + count):
            pixels = draw_scene(seed, label == labels[-1])
            if 0 < index < len(labels) - 1:
                pixels[..., index - 1] = 0
            save_image(pixels, root / label / f"{seed}.png")
    return root


def run_cli(*args):
    """Run the command line in this process, to avoid importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", ["vidmod", *map(str, args)]):
        try:
            with redirect_stdout(out), redirect_stderr(err):
                main()
        except SystemExit as exit_request:
            return SimpleNamespace(status=exit_request.code, out=out.getvalue(), err=err.getvalue())
    raise AssertionError("the command did not exit")


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))
