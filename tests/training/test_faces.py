"""The face network's training images."""

import numpy as np
import pytest

from vidmod.training.faces.augmentation import LabeledImage, MosaicSampler


@pytest.mark.parametrize("size", [20, 200])
def test_labels_follow_the_augmented_pixels(size):
    rgb = np.zeros((400, 600, 3), np.uint8)
    rgb[150 - size // 2 : 150 + size // 2, 400 - size // 2 : 400 + size // 2] = 255
    image = LabeledImage(rgb, np.array([[400, 150, size, size, 0.9]], np.float32))
    sampler = MosaicSampler([image], np.random.default_rng(0))
    mosaics = [sampler.sample_mosaic() for _ in range(30)]
    levels = [m.rgb[int(y), int(x)].mean() for m in mosaics for x, y, *_ in m.faces]
    assert len(levels) > 60
    assert np.mean(np.greater(levels, 100)) > 0.95
