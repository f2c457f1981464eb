"""Files that release 0.1.0 stored load without data loss."""

import json
import os
import shutil
from pathlib import Path

import pytest

import vidmod
from tests import clips
from tests.conftest import ROOT
from vidmod.options.policy import Policy
from vidmod.postprocess import heat, hysteresis
from vidmod.report import Report
from vidmod.training.data.dataset import Dataset

RELEASE_DIRECTORY, BRAWL = ROOT / "tests/released/0.1.0", ROOT / "samples/brawl.mp4"
REPORTS = sorted((RELEASE_DIRECTORY / "reports").iterdir())
CLIP = RELEASE_DIRECTORY / "archive/in/a.mp4"


def contains_json(new, old):
    if isinstance(old, dict):
        return all(contains_json(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains_json, new, old, strict=True))
    return new == old


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_migrated_report_keeps_every_value(path):
    old, new = json.loads(path.read_bytes()), json.loads(Report.load(path).to_json())
    assert (old.pop("format"), new["format"]) == (1, 3)
    assert contains_json(new, old)


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_changed_constants_create_no_review_decisions(path, monkeypatch):
    monkeypatch.setattr(hysteresis, "PRE_ROLL_SECONDS", 0.1)
    monkeypatch.setattr(heat, "BOX_MARGIN", 0.2)
    expected = [s.status for s in Report.load(path).segments if s.status != "detected"]
    assert [decision.status for decision in vidmod.decide(path).rulings] == expected
    strictest = vidmod.decide(path, threshold=1)
    assert [segment.status for segment in strictest.segments] == expected


def test_review_decisions_keep_their_time_label_and_action():
    dismissed, accepted, added = vidmod.decide(RELEASE_DIRECTORY / "reports/reviewed.json").rulings
    assert (dismissed.label, dismissed.decided.day) == ("combat_sport", 1)
    assert (accepted.action, added.category) == ("cover", "manual")


def widen_box(segment):
    segment["regions"][0]["keyframes"][0]["box"] = [0, 0, 1, 0.97]


@pytest.mark.parametrize("name", ["scanned", "located"])
@pytest.mark.parametrize(
    "edit", [lambda s: s.update(end=8.9), lambda s: s.update(action="cover"), widen_box]
)
def test_manual_edit_survives_migration(tmp_path, name, edit):
    old = json.loads((RELEASE_DIRECTORY / f"reports/{name}.json").read_bytes())
    edit(old["segments"][0])
    (path := tmp_path / "edited.json").write_text(json.dumps(old))
    [segment] = json.loads(vidmod.decide(Report.load(path), threshold=1).to_json())["segments"]
    assert contains_json(segment, old["segments"][0] | {"status": "accepted"})


@pytest.mark.slow
def test_migrated_report_renders(tmp_path):
    vidmod.render(
        BRAWL, RELEASE_DIRECTORY / "reports/reviewed.json", tmp_path / "out.mp4", style="fill"
    )
    frames = clips.read_frames(tmp_path / "out.mp4")
    assert frames[6 * 25].max() < 10 < 100 < frames[2 * 25].max()


def test_policy_loads():
    rule = Policy.load(RELEASE_DIRECTORY / "policy.yaml").get_rules(["violence"])["violence"]
    assert (rule.action, rule.threshold, rule.doubts) == ("cover", 0.35, "list")


def test_dataset_loads():
    dataset = Dataset.load(RELEASE_DIRECTORY / "sampled")
    entries = json.loads((RELEASE_DIRECTORY / "sampled/manifest.json").read_bytes())["samples"]
    found = [(s.group, s.split, s.label) for s in dataset.samples if dataset.read_frame(s)]
    assert found == [(s["group"], s["split"], s["label"]) for s in entries]


@pytest.mark.parametrize(
    ("model", "source", "category", "score"),
    [
        ("imported", CLIP, "nudity", 0.693),
        ("described", CLIP, "pattern", 0.979),
        ("described", BRAWL, "violence", 0.996),
    ],
)
@pytest.mark.model
@pytest.mark.usefixtures("cache_inference")
def test_model_directory_gives_the_released_scores(model, source, category, score):
    report = vidmod.scan(source, model=RELEASE_DIRECTORY / model, detect=category)
    assert report.scores[category] == pytest.approx(score, abs=0.03)


@pytest.mark.slow
def test_archive_records_are_migrated_without_their_reports(tmp_path, cli):
    archive = Path(shutil.copytree(RELEASE_DIRECTORY / "archive", tmp_path / "archive"))
    for record in archive.glob("out/.vidmod/*"):  # git does not keep a file's time
        [(name, fingerprint)] = json.loads(record.read_bytes())["results"].items()
        os.utime(record.parent / name, ns=(int(fingerprint.split()[1]),) * 2)
    (archive / "in/b.mp4").unlink()
    result = cli("blur", "in", "-o", "out", "--detect", "none", "--hide", "0-0.2", cwd=archive)
    assert result.returncode == 0, result.stderr
    assert "replaced out/a.mp4" in result.stdout
    assert (archive / "out/b.mp4").exists()
    assert not any(b"segments" in path.read_bytes() for path in archive.glob("out/.vidmod/*"))
