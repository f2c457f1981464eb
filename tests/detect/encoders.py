"""Stub image encoders that recognize red pixels, and a zero-shot scorer that uses them."""

import cv2
import numpy as np

from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.heads import LOGIT_SCALE, PromptEmbeddings
from vidmod.detect.networks.image_encoder import ImageEmbedding
from vidmod.detect.settings import ModelSettings
from vidmod.detect.zero_shot.scorer import ZeroShotScorer

RED = (255, 0, 0)


class RedEncoder:
    """Gives each view and each of its patches the margin `compute_margin` of its red fraction."""

    def __init__(self, compute_margin=lambda fraction: 50 if fraction else -50):
        self.times, self.views, self._compute_margin = [], [], compute_margin

    def is_cached(self, frame):
        return False

    def embed_view(self, frame, view):
        self.times.append(frame.time)
        self.views.append(view)
        is_red = (frame.to_rgb(112, 112, view) == RED).all(2)
        fractions = [is_red.mean(), *is_red.reshape(14, 8, 14, 8).mean(axis=(1, 3)).ravel()]
        tokens = np.array([[0, self._compute_margin(f) / LOGIT_SCALE] for f in fractions])
        return ImageEmbedding.from_tokens(view, tokens.astype(np.float32))


def create_red_scorer(encoder, category="weapons", settings=None, **fields):
    groups = np.array(["ordinary", "people", category])
    metadata = ModelMetadata(
        kind="cascade",
        name="red",
        classes=[],
        input_size=112,
        licence="",
        thresholds={category: 0.5},
        settings=settings or ModelSettings(),
        **fields,
    )
    prompts = PromptEmbeddings(groups, groups, np.eye(2)[[0, 0, 1]])
    return ZeroShotScorer(encoder, prompts, metadata, [category])


def draw_grid(index, red_cells=()):
    """Return four panning panels. The upper half of each of `red_cells` is red."""
    rng, cells = np.random.default_rng(0), []
    for cell, level in enumerate((40, 150, 150, 40)):
        texture = cv2.resize(rng.uniform(0, 60, (30, 53, 1)), (320, 180))[..., None] + [level] * 3
        cells.append(np.roll(texture, 2 * index, axis=1).astype(np.uint8))
        if cell in red_cells:
            cells[-1][:90] = RED
    return np.vstack([np.hstack(cells[:2]), np.hstack(cells[2:])])
