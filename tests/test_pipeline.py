import os

import pytest

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.conftest import ROOT
from vidmod.errors import InputError, OutputError, RejectedError, UsageError

pytestmark = [pytest.mark.model, pytest.mark.usefixtures("cache_inference")]
BRAWL, HARMLESS = ROOT / "samples/brawl.mp4", ROOT / "samples/harmless.mp4"


@pytest.fixture(scope="module")
def report():
    return vidmod.scan(BRAWL)


def test_blur_is_scan_then_render(tmp_path, report):
    report.save(tmp_path / "report.json")
    rendered = vidmod.render(BRAWL, tmp_path / "report.json", tmp_path / "a.mp4")
    blurred = vidmod.blur(BRAWL, tmp_path / "b.mp4")
    assert rendered.segments == blurred.segments != []
    assert clips.read_packets(tmp_path / "a.mp4") == clips.read_packets(tmp_path / "b.mp4")
    assert clips.read_packets(tmp_path / "a.mp4", "audio") == clips.read_packets(BRAWL, "audio")


def test_clean_file_is_copied(tmp_path):
    result = vidmod.blur(HARMLESS, tmp_path / "out.mp4")
    assert (result.verdict, result.output.method) == ("clean", "copied")
    assert result.longest_gap <= 0.25
    assert clips.read_packets(tmp_path / "out.mp4") == clips.read_packets(HARMLESS)


def test_score_is_the_highest_threshold_that_flags(report):
    score = report.scores["violence"]
    assert vidmod.decide(report, threshold=score).decision == "blur"
    assert vidmod.decide(report, threshold=score + 1e-5).verdict == "clean"
    assert vidmod.decide(report) == report


def test_dismissed_segment_is_not_detected_again(report):
    edited = report.replace(segments=[s.replace(status="dismissed") for s in report.segments])
    assert vidmod.decide(edited).verdict == "clean"


def test_rejected_input_has_no_output(tmp_path, report):
    (tmp_path / "policy.yaml").write_text("categories: {violence: reject}")
    result = vidmod.blur(BRAWL, tmp_path / "out.mp4", policy=tmp_path / "policy.yaml")
    assert (result.decision, result.output) == ("reject", None)
    assert "violence" in result.reason
    with pytest.raises(RejectedError):
        vidmod.render(BRAWL, report, tmp_path / "out.mp4", policy=tmp_path / "policy.yaml")
    assert not (tmp_path / "out.mp4").exists()


@pytest.mark.parametrize("policy", ["strict", "newsroom"])
def test_policy_with_unchecked_categories_is_refused(report, policy):
    with raises_code("category_not_checked", UsageError):
        vidmod.decide(report, policy=policy)


def test_report_of_another_file_is_refused(tmp_path, report):
    with raises_code("report_mismatch", InputError):
        vidmod.render(HARMLESS, report, tmp_path / "out.mp4")


def test_manual_range_past_the_end_is_refused(tmp_path):
    with raises_code("segment_after_end", InputError):
        vidmod.blur(HARMLESS, tmp_path / "out.mp4", detect="none", hide="600-700")


def test_accepted_segment_follows_a_new_policy(tmp_path, report):
    (tmp_path / "policy.yaml").write_text("categories: {violence: reject}")
    edited = report.replace(segments=[s.replace(status="accepted") for s in report.segments])
    assert vidmod.decide(edited, policy=tmp_path / "policy.yaml").decision == "reject"


def test_manual_edit_survives_a_new_threshold(tmp_path, report):
    report.save(saved := tmp_path / "report.json")
    assert vidmod.decide(saved, threshold=1).segments == []
    report.replace(segments=[report.segments[0].replace(end=8.9)]).save(saved)
    result = vidmod.render(BRAWL, saved, tmp_path, threshold=1)
    assert [segment.end for segment in result.segments] == [8.9]
    assert (tmp_path / BRAWL.name).exists()


def test_segment_past_the_end_is_refused(tmp_path, report):
    late = report.replace(segments=[report.segments[0].replace(start=12, end=15)])
    with raises_code("segment_after_end", InputError):
        vidmod.render(BRAWL, late, tmp_path / "out.mp4")


def test_named_pipe_is_never_replaced(tmp_path, report):
    os.mkfifo(tmp_path / "pipe.json")
    with raises_code("not_regular_file", OutputError):
        report.save(tmp_path / "pipe.json")
