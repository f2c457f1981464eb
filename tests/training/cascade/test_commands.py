import csv

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.conftest import ROOT
from tests.training.helpers import run_cli
from vidmod.errors import InputError, OutputError, UsageError
from vidmod.training.cascade.adapt import adapt_model
from vidmod.training.cascade.describe import add_category
from vidmod.training.data.clips import read_clips
from vidmod.training.evaluation.evaluator import scan_clips
from vidmod.training.evaluation.results import build_tables, compute_auc, compute_calibration_error

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cache_inference")]

BRAWL, HARMLESS = ROOT / "samples/brawl.mp4", ROOT / "samples/harmless.mp4"


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_auc_and_calibration_error_match_their_definitions():
    rng = np.random.default_rng(0)
    scores = rng.random(5000).round(2)
    labels = rng.random(5000) < scores
    assert compute_auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))
    assert compute_calibration_error(labels, scores) < 0.03
    assert compute_calibration_error(labels, scores / 2) == pytest.approx(0.25, abs=0.02)


@pytest.mark.model
def test_evaluate_matches_scan_and_reports_an_unreadable_clip(tmp_path):
    (tmp_path / "bad.mp4").touch()
    (tmp_path / "clips.csv").write_text(f"path,label\n{BRAWL},Fight\n{HARMLESS},calm\nbad.mp4,calm")
    (tmp_path / "boxes.csv").write_text(
        f"path,frame,left,top,right,bottom\n{BRAWL},110,.45,.45,.55,.55\n{BRAWL},0,0,0,1,1"
    )
    boxes, output = tmp_path / "boxes.csv", tmp_path / "out"
    result = run_cli("evaluate", "default", tmp_path / "clips.csv", "--boxes", boxes, "-o", output)
    assert result.status == 1
    assert "bad.mp4" in result.err
    scores = [float(row["violence"]) for row in read_rows(output / "scores.csv")]
    assert scores == pytest.approx(
        [vidmod.scan(p).scores["violence"] for p in (BRAWL, HARMLESS)], abs=0.01
    )
    [detection] = read_rows(output / "detection.csv")
    assert (detection["recall"], detection["false alarms an hour"]) == ("1.0", "0.0")
    assert float(read_rows(output / "coverage.csv")[0]["boxes covered"]) == 0.5
    assert (output / "detection.png").exists()


@pytest.mark.model
def test_adapt_learns_the_given_labels(tmp_path):
    """The clips labeled violent show people walking, which the default model does not flag."""
    frames = clips.read_frames(HARMLESS)
    for index in range(3):
        draw_functions = {
            "nonviolent": lambda i, size, n=index: clips.make_image(i * (n + 1), size),
            "violent": lambda i, _, n=index: frames[n * 4 + i],
        }
        for label, draw in draw_functions.items():
            (tmp_path / "clips" / label).mkdir(parents=True, exist_ok=True)
            path = tmp_path / "clips" / label / f"{index}.mp4"
            clips.write_video(path, 1, size=(320, 180), draw=draw, audio=None)
    before, after = adapt_model(tmp_path / "clips", tmp_path / "model")
    assert before["recall"].value < 0.5 < after["recall"].value
    assert after["false alarms a clip"].value == 0
    [evaluated] = build_tables(scan_clips(read_clips(tmp_path / "clips"), {}))["detection"]
    assert all(evaluated[name] == before[name] for name in ("accuracy", "AUC", "recall"))
    unseen = clips.write_video(
        tmp_path / "unseen.mp4", 1, size=(320, 180), draw=lambda i, _: frames[30 + i], audio=None
    )
    assert vidmod.scan(unseen).verdict == "clean"
    assert vidmod.scan(unseen, model=tmp_path / "model").verdict == "flagged"
    assert vidmod.scan(BRAWL, model=tmp_path / "model").verdict == "flagged"
    with raises_code("output_exists", OutputError):
        adapt_model(tmp_path / "clips", tmp_path / "model")


def test_adapt_requires_two_groups_per_label(tmp_path):
    (tmp_path / "clips.csv").write_text(f"path,label\n{BRAWL},1\n{HARMLESS},0\n")
    with raises_code("too_few_groups", InputError):
        adapt_model(tmp_path / "clips.csv", tmp_path / "model")


@pytest.mark.model
def test_described_category_is_detected_and_covered(tmp_path):
    add_category(
        "pattern", ["an abstract pattern of random grey pixel squares"], tmp_path / "model"
    )
    options = {"model": tmp_path / "model", "detect": "pattern"}
    report = vidmod.scan(clips.write_video(tmp_path / "in.mp4", 1), **options)
    assert (report.decision, report.unvalidated) == ("cover", ["pattern"])
    assert vidmod.scan(HARMLESS, **options).verdict == "clean"
    with raises_code("category_exists", UsageError):
        add_category("blood", ["red"], tmp_path / "other")
