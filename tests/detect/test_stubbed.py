"""End-to-end redaction of sensitive categories, with a stub encoder that detects pure red."""

import numpy as np
import pytest

import vidmod
from tests import clips
from vidmod import media
from vidmod.detect.models import Model
from vidmod.detect.networks.image_encoder import ImageEncoder

pytestmark = pytest.mark.model

PATCH_SECONDS = 1, 2
ROWS, COLUMNS = slice(20, 50), slice(100, 140)
GROUPS = {"nudity": ("explicit", "photograph"), "explicit_artwork": ("explicit", "artwork")}


def create_stub_encoder(category):
    prompts = Model.find("default").load("cpu").heads.prompts

    def combine_prompts(*groups):
        total = sum(
            prompts.vectors[prompts.groups == group][0].astype(np.float32) for group in groups
        )
        return total / np.linalg.norm(total)

    vectors = np.stack(
        [combine_prompts("people"), combine_prompts(*GROUPS.get(category, [category]))]
    )

    def compute_tokens(_, image):
        is_red = (image[..., 0] > 200) & (image[..., 1] < 60)
        cells = is_red.reshape(14, 16, 14, 16).any(axis=(1, 3)).ravel()
        return vectors[np.append(cells.any(), cells).astype(int)]

    return compute_tokens


def draw_frame(index, size):
    image = np.full((size[1], size[0], 3), 120 + index % 2 * 10, np.uint8)
    if PATCH_SECONDS[0] <= index / 25 < PATCH_SECONDS[1]:
        image[ROWS, COLUMNS] = 255, 0, 0
    return image


@pytest.mark.parametrize("category", ["nudity", "explicit_artwork", "blood"])
def test_every_detected_frame_is_hidden_in_video_and_photo(tmp_path, monkeypatch, category):
    monkeypatch.setattr(ImageEncoder, "compute_tokens", create_stub_encoder(category))
    video = clips.write_video(tmp_path / "in.mp4", 4, size=(160, 90), draw=draw_frame, audio=None)
    media.save_image(draw_frame(25, (160, 90)), photo := tmp_path / "in.png")
    options = {"detect": category, "style": "fill", "policy": {"categories": {category: "blur"}}}
    for source in (photo, video):
        report = vidmod.blur(source, output := tmp_path / f"out{source.suffix}", **options)
        assert {segment.category for segment in report.segments} == {category}
        frames = np.array(clips.read_frames(output))
        with_patch = frames if source == photo else frames[25:50]
        assert with_patch[:, ROWS, COLUMNS].max() < 40
        assert with_patch[:, :, :30].min() > 100
    assert frames[-1].min() > 100
