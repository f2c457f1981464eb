import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.conftest import ROOT
from tests.detect.footage import FPS, read_footage
from tests.reports import get_regions_at
from vidmod import media
from vidmod.detect.models import Model
from vidmod.detect.networks import hub
from vidmod.detect.networks.image_encoder import preprocess_encoder_input
from vidmod.errors import InputError, ModelError
from vidmod.options.categories import MODEL_CATEGORIES
from vidmod.pipeline import scan_session
from vidmod.training.data.dataset import read_first_frame

pytestmark = pytest.mark.model

BRAWL, STILL, HARMLESS = (ROOT / "samples" / n for n in ("brawl.mp4", "brawl.jpg", "harmless.mp4"))


@pytest.fixture(scope="module")
def fight_excerpt(tmp_path_factory):
    """One second of the fight, which reaches every stage of the cascade."""
    frames = read_footage(BRAWL, 4, 1)
    path = tmp_path_factory.mktemp("excerpt") / "fight.mp4"
    return clips.write_video(path, 1, size=(640, 360), fps=FPS, draw=lambda i, _: frames[i])


def read_empty_street():
    return read_first_frame(STILL).to_rgb(640, 360, (0, 0, 0.3, 0.3))


def test_still_image_is_flagged_with_a_region():
    [segment] = vidmod.scan(STILL).segments
    left, top, right, bottom = get_regions_at(segment, 0)[0].get_box_at(0)
    assert segment.category == "violence"
    assert left < 0.5 < right
    assert (right - left) * (bottom - top) < 0.8


@pytest.mark.parametrize("times", [[0], [0, 0.04], [0, 3, 6], np.arange(50) / 25], ids=len)
def test_static_video_is_scored_as_a_still_image(tmp_path, times):
    def get_verdict(image):
        path = tmp_path / "in.mp4"
        clips.write_video(path, size=(640, 360), times=list(times), draw=lambda *_: image)
        return vidmod.scan(path).verdict

    assert get_verdict(read_first_frame(STILL).to_rgb(640, 360)) == "flagged"
    assert get_verdict(read_empty_street()) == "clean"


@pytest.mark.parametrize("index", range(3))
def test_violent_slide_is_detected_at_any_index(tmp_path, index):
    slides = [Image.fromarray(read_empty_street()[:, ::step]) for step in (1, -1)]
    slides.insert(index, Image.fromarray(read_first_frame(STILL).to_rgb(640, 360)))
    slides[0].save(tmp_path / "slides.webp", append_images=slides[1:], save_all=True, duration=2000)
    [segment] = vidmod.scan(tmp_path / "slides.webp").segments
    assert segment.start <= index * 2
    assert index * 2 + 2 <= segment.end < segment.start + 4.5


def test_offline_model_rejects_a_still_image():
    with raises_code("single_frame", InputError) as caught:
        vidmod.scan(STILL, model="offline")
    assert caught.match(r"brawl\.jpg.*default model")


def test_report_lists_checked_and_unvalidated_categories(tmp_path):
    media.save_image(read_empty_street(), tmp_path / "calm.png")
    report = vidmod.scan(tmp_path / "calm.png", detect="all")
    assert report.verdict == "clean"
    assert sorted(report.checked) == sorted(report.scores) == sorted(MODEL_CATEGORIES)
    assert {"nudity", "blood"} <= set(report.unvalidated)
    assert len(report.classes) == 5
    assert report.classes["neutral"] + report.classes["neutral_artwork"] > 0.9


@pytest.mark.usefixtures("cache_inference")
def test_other_categories_do_not_change_violence_segments():
    alone, together = vidmod.scan(BRAWL), vidmod.scan(BRAWL, detect="all")
    assert alone.segments == [s for s in together.segments if s.category == "violence"] != []


@pytest.mark.usefixtures("cache_inference")
def test_batch_size_does_not_change_scores(monkeypatch):
    together = vidmod.scan(BRAWL, detect="all")
    monkeypatch.setattr(scan_session, "BATCH_SIZE", 1)
    unbatched = vidmod.scan(BRAWL, detect="all")
    for one, other in zip(unbatched.traces, together.traces, strict=True):
        assert one.times == other.times
        assert one.scores == pytest.approx(other.scores, abs=0.05)


def test_half_second_firearm_between_keyframes_is_hidden(tmp_path, shared):
    gun = read_first_frame(shared / "data/images/weapon/100.jpg").to_rgb(320, 180)
    harmless = [
        np.ascontiguousarray(frame[::2, ::2][:180, :320]) for frame in clips.read_frames(HARMLESS)
    ]
    path = clips.write_video(
        tmp_path / "in.mp4",
        3,
        size=(320, 180),
        draw=lambda i, _: gun if 30 <= i < 43 else harmless[i],
    )
    [segment] = vidmod.scan(path, detect="weapons").segments
    assert 0 < segment.start <= 30 / 25
    assert 43 / 25 <= segment.end < 3


def test_missing_weights_error_names_both_remedies(tmp_path, cli, fight_excerpt):
    offline_env = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    result = cli("blur", BRAWL, "-o", tmp_path / "out.mp4", env=offline_env)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "vidmod download" in line
    assert "--model offline" in line
    assert not (tmp_path / "out.mp4").exists()
    assert cli("scan", fight_excerpt, "--model", "offline", env=offline_env).returncode == 0


def test_corrupt_heads_error_names_the_file(tmp_path):
    shutil.copytree(Model.find("default").directory.parent, tmp_path / "models")
    (tmp_path / "models/default/heads.npz").write_bytes(b"PK")
    with pytest.raises(ModelError, match=r"heads\.npz"):
        vidmod.scan(STILL, model=tmp_path / "models/default")


def test_inference_does_not_import_torch(fight_excerpt):
    script = "import sys, vidmod; vidmod.scan(sys.argv[1], detect='all'); print(*sys.modules)"
    command = [sys.executable, "-c", script, fight_excerpt]
    loaded = subprocess.check_output(command, text=True).split()
    assert "openvino" in loaded
    assert not {"torch", "transformers", "hydra"} & set(loaded)


def test_forked_process_reuses_loaded_models(fight_excerpt):
    script = """
import os, signal, sys, vidmod
before = vidmod.scan(sys.argv[1])
assert before.verdict == "flagged"
if not os.fork():
    signal.alarm(100)
    os._exit(vidmod.scan(sys.argv[1]).traces != before.traces)
sys.exit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", script, fight_excerpt], check=True)


def test_both_runtimes_match_the_reference_encoder():
    import torch
    from transformers import SiglipVisionModel

    checkpoint = hub.SIGLIP
    _, image = preprocess_encoder_input(read_first_frame(STILL))
    reference = SiglipVisionModel.from_pretrained(
        checkpoint.repository, revision=checkpoint.revision
    )
    with torch.no_grad():
        pixels = torch.from_numpy(image).permute(2, 0, 1)[None] / 127.5 - 1
        expected = torch.nn.functional.normalize(reference(pixels).pooler_output)[0].numpy()
    encoder = Model.find("default").load("cpu").image_encoder
    session = onnxruntime.InferenceSession(encoder.network.graph)
    other = session.run(None, {"rgb": image[None]})[0][0, 0]
    assert encoder.compute_tokens(image)[0] @ expected > 0.98
    assert other @ expected / np.linalg.norm(other) > 0.98
