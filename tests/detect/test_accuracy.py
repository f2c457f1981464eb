"""Regression tests of the default model's accuracy. The model card has the measurements."""

import shutil

import numpy as np
import pytest

import vidmod
from tests.conftest import ROOT
from vidmod.detect.models import Model
from vidmod.training.cascade.feature_cache import FeatureCache
from vidmod.training.evaluation import layouts

pytestmark = pytest.mark.model

BRAWL = ROOT / "samples/brawl.mp4"
# The clips are training data, so they reveal a regression but do not measure accuracy.
EXPECTED_VERDICTS = {
    "wild/violent/b4db6ccf.mp4": "flagged",
    "cctv/violent/fi001.mp4": "flagged",
    "cctv/violent/fi002.mp4": "flagged",
    "wild/nonviolent/f0bc5684.mp4": "clean",
    "cctv/nonviolent/nofi001.mp4": "clean",
    "cctv/nonviolent/nofi002.mp4": "clean",
}


def test_real_clips_keep_their_verdicts(shared):
    verdicts = {
        name: vidmod.scan(shared / "data/clips" / name).verdict for name in EXPECTED_VERDICTS
    }
    assert verdicts == EXPECTED_VERDICTS


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("lighting", layouts.LIGHTING_FILTERS)
def test_fight_is_detected_in_poor_lighting(tmp_path, shared, lighting):
    path = tmp_path / "fight.mp4"
    layouts.write_lighting(shared / "data/clips/cctv/violent/fi002.mp4", lighting, path)
    [segment] = vidmod.scan(path).segments
    assert segment.start < 0.2 and segment.end > 1.8


@pytest.mark.usefixtures("cache_inference")
def test_cached_scores_equal_a_scan_and_need_no_decoding(tmp_path, monkeypatch):
    model, [expected, _] = Model.find("default").load("auto"), vidmod.scan(BRAWL).traces
    first = FeatureCache(BRAWL, model, tmp_path).compute_scores()
    monkeypatch.delattr("vidmod.media.open_media")
    assert FeatureCache(BRAWL, model, tmp_path).compute_scores() == first
    np.testing.assert_allclose(first.scores, expected.scores, atol=1e-3)
