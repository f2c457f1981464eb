"""The default model on an edited fight: as an scan_inset, a short shot or a photo."""

import cv2
import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.conftest import ROOT
from tests.detect.footage import FPS, read_footage, scan_images
from tests.reports import get_regions_at
from vidmod.options.models import Options
from vidmod.redact import rasterize_regions
from vidmod.training.data.dataset import read_first_frame
from vidmod.training.explain import write_explanation

pytestmark = pytest.mark.model

PHOTO = ROOT / "samples/brawl.jpg"


@pytest.fixture
def fight():
    return read_footage(ROOT / "samples/brawl.mp4", 3, 3)


@pytest.fixture
def harmless():
    return read_footage(ROOT / "samples/harmless.mp4", 0, 3)


@pytest.fixture
def background():
    return [clips.make_image(index, (640, 360)) for index in range(3 * FPS)]


def test_only_the_inset_is_hidden(tmp_path, fight, harmless, background):
    def scan_inset(scene):
        images = [image.copy() for image in background]
        for image, inner in zip(images, scene, strict=True):
            image[20:182, 330:618] = cv2.resize(inner, (288, 162), interpolation=cv2.INTER_AREA)
        return scan_images(tmp_path, images)

    assert scan_inset(harmless).verdict == "clean"
    [segment] = scan_inset(fight).segments
    assert (segment.start, segment.end) == (0, 3)
    hidden = rasterize_regions(get_regions_at(segment, 1.5), (640, 360), 1.5)
    assert hidden[105, 475]
    assert not hidden[:, :290].any()
    assert not hidden[210:].any()


def test_one_second_shot_is_hidden_to_the_exact_frame(tmp_path, fight, background):
    scan_images(tmp_path, background[:47] + fight[30:60] + background[47:], detect="none")
    vidmod.blur(tmp_path / "upload.mp4", tmp_path / "out.mp4", style="fill")
    black = [frame[190, 320].max() < 8 for frame in clips.read_frames(tmp_path / "out.mp4")]
    before = [frame[190, 320].max() < 8 for frame in clips.read_frames(tmp_path / "upload.mp4")]
    assert all(black[47:77])
    assert black[:47] + black[77:] == before[:47] + before[77:]


def add_timer(photo, index):
    return cv2.putText(photo.copy(), f"00:{index:03}", (520, 340), 0, 0.7, (255,) * 3, 2)


def add_zoom(photo, index):
    zoom = cv2.getRotationMatrix2D((250, 200), 0, 1 + index / 300)
    return cv2.warpAffine(photo, zoom, (640, 360))


def add_dissolve(photo, index):
    return cv2.addWeighted(photo, index / 89, np.full_like(photo, 90), 1 - index / 89, 0)


@pytest.mark.parametrize(("effect", "fps"), [(add_timer, 30), (add_zoom, 30), (add_dissolve, 4)])
def test_nearly_still_photo_is_flagged(tmp_path, effect, fps):
    photo = read_first_frame(PHOTO).to_rgb(640, 360)
    path = clips.write_video(
        tmp_path / "in.mp4",
        90 / fps,
        size=(640, 360),
        fps=fps,
        draw=lambda index, _: effect(photo, index),
        audio=None,
    )
    assert vidmod.scan(path).verdict == "flagged"


def test_only_the_violent_tiff_page_is_hidden(tmp_path, background):
    pages = [cv2.resize(background[0][: 40 * n, : 70 * n], (640, 360)) for n in range(1, 5)]
    pages.insert(2, read_first_frame(PHOTO).to_rgb(640, 360))
    first, *others = map(Image.fromarray, pages)
    first.save(tmp_path / "in.tiff", append_images=others, save_all=True)
    assert [(s.start, s.end) for s in vidmod.scan(tmp_path / "in.tiff").segments] == [(2, 3)]


def test_title_card_is_not_flagged(tmp_path):
    card = cv2.putText(
        np.zeros((360, 640, 3), np.uint8), "FIGHT NIGHT", (90, 190), 2, 2, [255] * 3, 4
    )
    assert scan_images(tmp_path, [card] * FPS).scores["violence"] < 0.2


def test_explain_writes_a_heat_map_for_a_photo(tmp_path):
    assert "1 heat map" in write_explanation(PHOTO, tmp_path / "why.png", Options.from_keywords())
    assert Image.open(tmp_path / "why.png").width > 200
