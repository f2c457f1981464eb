"""The command-line workflow: sample, train, blur, ablate, evaluate and explain."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from tests import clips
from tests.conftest import ROOT
from tests.training.helpers import (
    SCENE_SIZE,
    draw_scene,
    get_patch_box,
    read_csv,
    run_cli,
    write_image_dataset,
)
from vidmod.detect.frame_classifier import FrameModel, preprocess_frame
from vidmod.detect.metadata import ModelMetadata
from vidmod.media import Frame, save_image
from vidmod.training.frame_classifier.ablation import create_random_region
from vidmod.training.frame_classifier.attribution import compute_attributions
from vidmod.training.frame_classifier.evaluate import evaluate_dataset
from vidmod.training.frame_classifier.export import load_classifier
from vidmod.training.frame_classifier.recipe import CONFIG_DIRECTORY

pytestmark = [pytest.mark.slow, pytest.mark.model]

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from vidmod.cli import main; main()"


@pytest.fixture(scope="module")
def fight_video(tmp_path_factory):
    """An unseen scene of 8 s, with the patch from 3 s to 5 s."""
    path = tmp_path_factory.mktemp("fight") / "fight.mp4"
    return clips.write_video(
        path, 8, size=SCENE_SIZE, fps=5, draw=lambda i, _: draw_scene(40, 15 <= i < 25, i)
    )


def test_trained_model_reaches_the_expected_accuracy(trained_model):
    card = ModelMetadata.load(trained_model)
    assert card.categories == {"violence": "violence"}
    assert card.metrics["test"]["accuracy"] >= 0.9
    assert card.metrics["history"][-1]["validation_loss"] < 0.35  # half that of guessing


def test_train_does_not_replace_a_model_without_force(trained_model, sampled_dataset):
    result = run_cli("train", sampled_dataset, "-o", trained_model)
    assert result.status == 1 and "--force" in result.err


@pytest.mark.parametrize("mask", ["outline", "thesis"])
def test_blur_redacts_the_patch_without_torch(trained_model, fight_video, tmp_path, mask):
    command = [
        "blur",
        fight_video,
        "-o",
        tmp_path / "out.mp4",
        "--model",
        trained_model,
        "--mask",
        mask,
    ]
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *command, "--kernel", "25"], check=True)
    before, after, inner = (
        clips.read_frames(fight_video),
        clips.read_frames(tmp_path / "out.mp4"),
        (0.1, 0.1, 0.4, 0.4),
    )
    for index in range(15, 25):
        assert (
            clips.measure_detail(after[index], inner)
            < clips.measure_detail(before[index], inner) / 4
        )
    assert clips.measure_error(after[0], before[0]) < 2


def test_clip_vote_gives_one_verdict_for_the_file(trained_model, fight_video):
    def scan_with_vote(vote):
        return json.loads(
            run_cli("scan", fight_video, "--json", "--model", trained_model, "--vote", vote).out
        )

    assert (scan_with_vote("window")["verdict"], scan_with_vote("clip")["verdict"]) == (
        "flagged",
        "clean",
    )


def test_ablation_flips_more_frames_than_the_control(trained_model, sampled_dataset, tmp_path):
    assert run_cli("ablate", trained_model, sampled_dataset, "-o", tmp_path).status == 0
    table = {row["kernel"]: row for row in read_csv(tmp_path / "ablation.csv")}
    assert list(table) == ["none", "10", "20", "25", "35", "50", "auto", "random"]
    assert table["none"]["flipped"] == "0"
    assert int(table["auto"]["flipped"]) > int(table["random"]["flipped"])
    areas = [float(table[name]["frame hidden"]) for name in ("auto", "random")]
    assert areas[0] == pytest.approx(areas[1], abs=0.02)
    assert (tmp_path / "ablation.png").exists()


@pytest.mark.parametrize("area", [0.01, 0.5, 1])
def test_random_region_has_the_requested_area(area):
    left, top, right, bottom = create_random_region(area, np.random.default_rng(0)).get_box_at(0)
    assert (right - left) * (bottom - top) == pytest.approx(area)


def test_evaluate_reports_the_intersection_ratio(trained_model, tmp_path):
    images = write_image_dataset(tmp_path / "images", 4, ("Calm", "Fight"), first=50)

    def measure_ratio(get_box):
        lines = [f"images/Fight/{n}.png,{str(get_box(n))[1:-1]}" for n in range(50, 54)]
        (tmp_path / "boxes.csv").write_text("\n".join(["path,left,top,right,bottom", *lines]))
        text = evaluate_dataset(trained_model, images, tmp_path, tmp_path / "boxes.csv", "thesis")
        assert "0.9 to 1.0" in text
        return float(read_csv(tmp_path / "intersection.csv")[0]["intersection ratio"])

    assert measure_ratio(get_patch_box) > 0.85
    assert measure_ratio(lambda seed: get_patch_box(seed ^ 3)) < 0.3  # the opposite corner
    [summary] = read_csv(tmp_path / "summary.csv")
    assert (summary["count"], summary["accuracy"]) == ("8", "1.0")
    assert sum(int(row["images"]) for row in read_csv(tmp_path / "histogram.csv")) == 4
    assert (tmp_path / "histogram.png").exists()


def test_explain_image_gives_three_attributions(trained_model, tmp_path, monkeypatch):
    network, image = (
        load_classifier(trained_model),
        preprocess_frame(Frame.from_array(draw_scene(41, True)), 96),
    )
    maps = compute_attributions(network, image, 1)
    for method in ("Grad-CAM", "Guided Grad-CAM"):
        assert clips.crop_image(maps[method], get_patch_box(41)).mean() > 1.5 * maps[method].mean()
    logits = network(network.normalise(torch.tensor(np.stack([0 * image, image]))))[:, 1]
    assert maps["Integrated Gradients"].sum() == pytest.approx(logits.diff().item(), rel=0.2)

    # The remaining assertions do not depend on the accuracy of the integral.
    monkeypatch.setattr("vidmod.training.frame_classifier.attribution.INTEGRATION_STEPS", 5)
    save_image(image, tmp_path / "in.png")
    command = ["explain", tmp_path / "in.png", "-o", tmp_path / "why.png", "--model", trained_model]
    assert "did you mean 'violence'" in run_cli(*command, "--class", "violent").err
    assert run_cli(*command).out.startswith("violence")
    assert clips.read_frames(tmp_path / "why.png")[0].shape[1] == 4 * 450


def test_explain_video_overlays_the_heat_maps(trained_model, fight_video, tmp_path):
    for name in ("why.mp4", "why.jpg"):
        assert (
            run_cli("explain", fight_video, "-o", tmp_path / name, "--model", trained_model).status
            == 0
        )
    before, after = clips.read_frames(fight_video), clips.read_frames(tmp_path / "why.mp4")

    def measure_change(index, box):
        return clips.measure_error(
            clips.crop_image(before[index], box), clips.crop_image(after[index], box)
        )

    assert len(after) == len(before)
    assert measure_change(20, get_patch_box(40)) > 3 * measure_change(20, get_patch_box(43))
    assert "--force" in run_cli("explain", fight_video, "-o", tmp_path / "why.jpg").err


def test_model_directory_restores_the_network_and_contains_no_local_path(trained_model):
    model, network, frame = (
        FrameModel(trained_model),
        load_classifier(trained_model),
        Frame.from_array(draw_scene(40, True)),
    )
    image = network.normalise(torch.tensor(preprocess_frame(frame, 160))[None])
    assert network(image).softmax(1)[0].tolist() == pytest.approx(
        model.predict_frame(frame)[0], abs=0.02
    )
    names = sorted(file.name for file in trained_model.iterdir())
    assert names == ["model.json", "model.onnx", "trained-on.txt"]
    stored = b"".join(file.read_bytes() for file in trained_model.iterdir())
    assert str(CONFIG_DIRECTORY.parent).encode() not in stored and b"site-packages" not in stored


@pytest.mark.skipif(
    not (find_spec("decord") and find_spec("ffmpeg") and shutil.which("ffmpeg")),
    reason="needs the bench extra and an ffmpeg binary",
)
def test_reference_pipeline_blurs_violent_frames_and_copies_audio(trained_model, tmp_path):
    script, output = ROOT / "tools/reference.py", tmp_path / "out.mp4"
    source = clips.write_video(
        tmp_path / "in.mp4",
        1,
        size=SCENE_SIZE,
        fps=6,
        draw=lambda index, _: draw_scene(0, index >= 3),
    )
    subprocess.run([sys.executable, script, trained_model, source, output], check=True)
    before, after = clips.read_frames(source), clips.read_frames(output)
    patch = (0.1, 0.1, 0.4, 0.4)
    assert len(after) == 6
    assert clips.measure_error(before[:3], after[:3]) < 4
    assert clips.measure_detail(after[3], patch) < clips.measure_detail(before[3], patch) / 5
    assert clips.read_packets(output, "audio") == clips.read_packets(source, "audio")
