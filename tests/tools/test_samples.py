from pathlib import Path

import av
import numpy as np
import pytest

import vidmod
from tests import clips
from tools.sample_renderer import scenes
from tools.sample_renderer.camera import FPS, Camera

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.slow
def test_the_committed_brawl_matches_the_renderer():
    rendered = Camera(scenes.create_brawl().characters).render_frame(4)
    committed = clips.read_frames(SAMPLES / "brawl.mp4")
    box = (0.3, 0.2, 0.7, 0.9)
    same_frame_error, later_frame_error = (
        clips.measure_error(
            clips.crop_image(rendered, box), clips.crop_image(committed[index], box)
        )
        for index in (4 * FPS, 4 * FPS + 2)
    )
    assert same_frame_error < 5 < later_frame_error


def test_the_fight_is_louder_than_the_rest():
    with av.open(SAMPLES / "brawl.mp4") as container:
        wave = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    calm, fight = wave[: 2 * 48_000], wave[3 * 48_000 : 6 * 48_000]
    assert fight.std() > 3 * calm.std() > 0


@pytest.mark.model
def test_the_readme_example_detects_only_the_fight(cache_inference):
    [fight] = vidmod.scan(SAMPLES / "brawl.mp4").segments
    assert 1.2 < fight.start < 2.7
    assert 6.4 < fight.end < 8.2
    assert vidmod.scan(SAMPLES / "harmless.mp4").verdict == "clean"
