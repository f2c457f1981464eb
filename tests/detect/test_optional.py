"""The categories that have their own detector. This module is the stub of such a detector."""

import json
import sys
from dataclasses import replace

import pytest

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.detect import models
from vidmod.live.settings import LiveSettings
from vidmod.options.categories import CATEGORIES, MODEL_CATEGORIES, DetectorPackage
from vidmod.options.models import Options
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.report import Region, ScoreSeries
from vidmod.report.score_series import DetectedRange

THRESHOLD = 0.5
RANGES = [(0.2, 0.4, 0.9), (0.3, 0.5, 0.6), (0.7, 0.8, 0.7), (1.0, 1.1, 0.3)]


class StubScorer:
    latency_seconds = 0

    def push(self, frames):
        return []

    def flush(self):
        regions = [Region.from_box((0, 0, 0.5, 0.5))]
        ranges = [DetectedRange(start=a, end=b, score=s, regions=regions) for a, b, s in RANGES]
        return [ScoreSeries(category="text", times=[], scores=[], ranges=ranges)]


def describe_settings(options):
    return "stub"


def create_scorer(options, source):
    return StubScorer()


@pytest.fixture(autouse=True)
def install_stub(monkeypatch):
    assert __name__ in sys.modules
    package = DetectorPackage(__name__, uses_words=True)
    monkeypatch.setitem(CATEGORIES, "text", replace(CATEGORIES["text"], package=package))


def create_plan(**keywords):
    options = Options.from_keywords(**keywords)
    return ScanPlan.from_options(options.scan, options.decide)


def test_category_is_checked_only_on_request():
    assert sorted(create_plan(detect="all").rules) == sorted(MODEL_CATEGORIES)
    assert list(create_plan(detect="text,violence", model="offline").rules) == ["violence", "text"]
    assert "text" in create_plan(policy={"categories": {"text": "flag"}}).rules


def test_ranges_become_exact_segments_without_a_model(tmp_path, monkeypatch):
    monkeypatch.delattr(models.Model, "load")
    report = vidmod.scan(clips.write_video(tmp_path / "in.mp4", audio=None), detect="text")
    report.save(tmp_path / "report.json")
    segments = [(s.start, s.end, s.score, len(s.regions)) for s in report.segments]
    assert segments == [(0.2, 0.5, 0.9, 2), (0.7, 0.8, 0.7, 1)]
    assert report.scores == {"text": 0.9}
    assert len(vidmod.decide(tmp_path / "report.json", threshold=0.2, vote="clip").segments) == 3


def test_changed_word_list_changes_the_identity(tmp_path):
    (path := tmp_path / "words.txt").write_text("banana")
    (policy := tmp_path / "policy.yaml").write_text("words: words.txt\ncategories: {text: blur}")
    source = clips.write_video(tmp_path / "in.mp4", audio=None)
    report = vidmod.scan(source, detect="text", words=path)
    assert create_plan(detect="text", policy=policy).model_identities == report.models
    assert create_plan(detect="text").model_identities != report.models
    assert vidmod.decide(report, policy=policy).segments
    path.write_text("banana\npear")
    assert create_plan(detect="text", words=path).model_identities != report.models
    with raises_code("category_not_checked"):
        vidmod.decide(report, policy=policy)
    with raises_code("unused_option"):
        vidmod.scan(source, words=path)
    with raises_code("output_is_input"):
        vidmod.blur(source, path, detect="text", words=path, force=True)


def test_missing_extra_is_named(monkeypatch):
    package = DetectorPackage(__name__, ("absent_library",))
    monkeypatch.setitem(CATEGORIES, "text", replace(CATEGORIES["text"], package=package))
    with raises_code("missing_extra"):
        create_plan(detect="text")


def test_stream_refuses_a_slow_detector():
    with raises_code("unsupported_live"):
        LiveSettings.from_options(Options.from_keywords(detect="text"), None)


@pytest.mark.parametrize("name", ["text", "blocklist"])
def test_custom_category_of_the_same_name_keeps_its_meaning(tmp_path, name):
    metadata = json.loads((models.BUNDLED_MODELS["default"] / "model.json").read_text())
    metadata["thresholds"][name] = 0.5
    (tmp_path / "model.json").write_text(json.dumps(metadata))
    plan = create_plan(detect=name, model=tmp_path)
    assert plan.assignments == [(models.Model.find(tmp_path), [name])]
    assert plan.rules[name].action == "cover"


def test_blocklist_conflicts_with_a_custom_category_of_that_name(tmp_path):
    metadata = json.loads((models.BUNDLED_MODELS["default"] / "model.json").read_text())
    metadata["thresholds"]["blocklist"] = 0.5
    (tmp_path / "model.json").write_text(json.dumps(metadata))
    with raises_code("category_conflict"):
        create_plan(blocklist=tmp_path / "known.db", model=tmp_path)
