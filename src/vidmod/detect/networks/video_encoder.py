"""The cascade's third stage: the first layers of V-JEPA 2, on the moving patches of a snippet.

It was trained with most patches masked, so it accepts a subset. That is cheaper than the whole
frame, and reveals less about the background.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.networks import hub
from vidmod.media import Frame
from vidmod.options.models import Device
from vidmod.utils.arrays import Floats
from vidmod.utils.geometry import Box

VIDEO_ENCODER_FILE = "video.onnx"
FRAME_COUNT, PATCH_SIZE, GRID_SIZE = 8, 16, 12
TOKEN_WIDTH = 1024
TUBE_COUNT = 48  # a tube is one patch of the grid in all frames
VJEPA = hub.HubCheckpoint(
    "facebook/vjepa2-vitl-fpc64-256",
    "b3c1679b7c34d3255ef3547f27c7b226aefab26f",
    gigabytes=1.3,
    byte_ranges=(range(62_552, 661_361_752), range(862_901_336, 1_215_595_608)),
    sha256="f7c5549f3116c07ad9297f1fbdff57bed96806e4ac20289d7857a4421c4746af",
    needed_by=hub.SIGLIP.needed_by,
    alternative=hub.SIGLIP.alternative,
)


def extract_tubes(
    frames: Sequence[Frame], box: Box, attention: Floats
) -> tuple[NDArray[np.uint8], Floats]:
    """Return the tubes of `box` with the most `attention`, and their normalized weights.

    Each row holds a tube's pixels, by pair of frames and then by channel, followed by its index.
    """
    frames, size = frames[-FRAME_COUNT:], GRID_SIZE * PATCH_SIZE
    frame_indices = np.linspace(0, len(frames) - 1, FRAME_COUNT).round().astype(int)
    images = np.stack([frame.to_rgb(size, size, box) for frame in frames])[frame_indices]
    patches = images.reshape(FRAME_COUNT // 2, 2, GRID_SIZE, PATCH_SIZE, GRID_SIZE, PATCH_SIZE, 3)
    tubes = patches.transpose(2, 4, 0, 6, 1, 3, 5).reshape(GRID_SIZE**2, -1)
    weights = cv2.resize(attention, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA).ravel()
    indices = np.argsort(-weights, kind="stable")[:TUBE_COUNT]
    normalized = np.asarray(weights[indices] / weights[indices].sum(), np.float32)
    return np.column_stack([tubes[indices], indices.astype(np.uint8)]), normalized


class VideoEncoder:
    def __init__(self, graph: Path, device: Device) -> None:
        self.network = hub.HubNetwork(graph, VJEPA, device)

    def compute_tokens(self, tubes: NDArray[np.uint8]) -> Floats:
        """Return one vector for each of `tubes` and each pair of frames."""
        [[tokens]] = self.network(tubes[None])
        return np.asarray(tokens)


def pool_tokens(tokens: Floats, weights: Floats, pca_basis: Floats) -> Floats:
    """Return the weighted mean, standard deviation and covariance of `tokens`, then a bias term.

    The mean mostly encodes the scene, and the variation encodes the action. `weights` has one value
    per tube. The covariance is computed only along `pca_basis`.
    """
    mean = weights @ tokens.reshape(TUBE_COUNT, FRAME_COUNT // 2, -1).mean(axis=1)
    covariance = np.cov(tokens @ pca_basis, rowvar=False, bias=True)
    upper_triangle = covariance[np.triu_indices_from(covariance)]
    return np.concatenate([mean, tokens.std(axis=0), upper_triangle, [1]], dtype=np.float32)
