"""The default model's verdict on transcoded uploads, and on harmless editing effects."""

import cv2
import numpy as np
import pytest

from tests.conftest import ROOT
from tests.detect.footage import FPS, read_footage, scan_images

pytestmark = pytest.mark.model


@pytest.fixture(params=["drawn", "real"])
def scenes(request):
    """Three seconds of a fight, and of a harmless scene."""
    if request.param == "drawn":
        samples = ROOT / "samples"
        return read_footage(samples / "brawl.mp4", 3, 3), read_footage(
            samples / "harmless.mp4", 0, 3
        )
    hd = request.getfixturevalue("shared") / "data" / "hd"
    return read_footage(hd / "fight_720p.mp4", 1, 3), read_footage(
        hd / "harmless_football_720p.mp4", 1, 3
    )


UPLOADS = {
    "plain": {},
    "portrait": {"transform": lambda image: image[:, 190:450]},
    "letterboxed": {"transform": lambda image: np.pad(image, [(388, 388), (0, 0), (0, 0)])},
    "pillarboxed": {"transform": lambda image: np.pad(image, [(0, 0), (160, 160), (0, 0)])},
    "10 fps": {"fps": 10},
    "60 fps": {"fps": 60},
    "compressed": {"crf": 38},
    "gray": {
        "transform": lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2)
    },
    "4K": {"transform": lambda image: cv2.resize(image, (3840, 2160)), "fps": 10},
}


@pytest.mark.parametrize("upload", UPLOADS)
def test_decision_is_robust_to_transcoding(tmp_path, scenes, upload):
    verdicts = [scan_images(tmp_path, scene, **UPLOADS[upload]).decision for scene in scenes]
    assert verdicts == ["blur", "allow"]


def add_cuts(images):
    crops = [
        np.s_[:, :],
        np.s_[:200, 100:450],
        np.s_[120:, 300:],
        np.s_[:, ::-1],
        np.s_[150:, :350],
    ]
    return [cv2.resize(p[crops[i // 9 % 5]], (640, 360)) for i, p in enumerate(images)]


def add_flashes(images):
    return [cv2.convertScaleAbs(p, beta=150 * (i // 4 % 2)) for i, p in enumerate(images)]


def add_shake(images):
    offsets = np.random.default_rng(0).integers(0, 32, (len(images), 2))
    return [p[y : y + 328, x : x + 608] for p, (x, y) in zip(images, offsets, strict=True)]


def add_scrolling(images):
    page = np.full((1800, 640, 3), 245, np.uint8)
    for row in range(30, 1800, 28):
        cv2.putText(
            page, f"Line {row}: minutes of the {row * 7}th meeting", (12, row), 0, 0.8, 0, 2
        )
    page[400:760] = images[0]
    return [page[index * 13 :][:360] for index in range(len(images))]


@pytest.mark.parametrize("effect", [add_cuts, add_flashes, add_shake, add_scrolling])
def test_editing_effect_is_not_flagged(tmp_path, scenes, effect):
    assert scan_images(tmp_path, effect(scenes[1])).verdict == "clean"


def test_spliced_fight_segment_covers_its_onset_and_ends_promptly(tmp_path, scenes):
    fight, harmless = scenes
    [segment] = scan_images(
        tmp_path, harmless + harmless[:8] + fight[: 2 * FPS] + harmless
    ).segments
    onset = 3 + 8 / FPS
    assert onset - 2 < segment.start <= onset
    assert onset + 2 - 1e-3 <= segment.end <= onset + 3.5
