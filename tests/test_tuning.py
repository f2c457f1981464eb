"""`vidmod tune`: the suggested thresholds, and where it finds reports."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import vidmod
from tests import clips
from tests.conftest import ROOT
from tests.reports import create_scored_report
from vidmod.cli import app
from vidmod.pipeline.report_discovery import iter_reports
from vidmod.pipeline.tuning import suggest_thresholds
from vidmod.postprocess.derivation import apply_review
from vidmod.report import MediaInfo, Report, Rule, ScoreSeries, Segment
from vidmod.report.review_decisions import get_utc_now


def create_report(name, score, status, category="weapons"):
    """Return a report with `score` from 2 s to 3 s, and a review decision of `status` on it."""
    scores = [score if time == 2 else 0 for time in range(6)]
    report = Report(
        input=name,
        verdict="clean",
        sha256=name,
        models=["default@1"],
        media=MediaInfo(kind="video", width=8, height=8, duration=6),
        checked=[category],
        rules={category: Rule(action="cover")},
        traces=[ScoreSeries(category=category, times=list(range(6)), scores=scores)],
    )
    report = vidmod.decide(report.replace(detections=[]))
    segments = report.segments or [Segment(category=category, start=2, end=3)]
    edited = [segment.replace(status=status) for segment in segments] if status else None
    return apply_review(report, edited, {}, "kim")


def create_reports(scores, status, **fields):
    return [create_report(f"{status}-{i}.mp4", s, status, **fields) for i, s in enumerate(scores)]


@pytest.fixture(scope="module")
def reports():
    confirmed = create_reports([0.55, *[0.8] * 9], "accepted")
    return confirmed + create_reports([*[0.6] * 9, 0.95], "dismissed")


def run_tune(*arguments):
    return CliRunner().invoke(app, ["tune", *map(str, arguments)], catch_exceptions=False)


def test_suggested_errors_are_those_of_the_threshold(reports):
    [result] = suggest_thresholds(reports, miss_cost=5)
    current, suggested = result.current, result.suggested
    assert (current.threshold, len(current.missed), len(current.false_alarms)) == (0.5, 0, 10)
    assert suggested.threshold == 0.61
    errors = [item.input for item in suggested.missed + suggested.false_alarms]
    assert errors == ["accepted-0.mp4", "dismissed-9.mp4"]
    unreviewed = [create_report(r.input, r.scores["weapons"], None) for r in reports]
    assert errors == [
        report.input
        for report in unreviewed
        if bool(vidmod.decide(report, threshold=0.61).segments) != ("accepted" in report.input)
    ]


def test_blocking_a_file_confirms_none_of_its_detections():
    reviewed = create_report("a.mp4", 0.8, None).replace(reviewed=get_utc_now())
    block = Segment(category="blocklist", start=0, end=6, action="reject", status="manual")
    blocked = reviewed.replace(segments=[*reviewed.segments, block])
    results = [suggest_thresholds([report], miss_cost=5)[0] for report in (reviewed, blocked)]
    assert [result.confirmed_count for result in results] == [1, 0]


def test_costly_miss_keeps_the_threshold(reports):
    [result] = suggest_thresholds(reports, miss_cost=10)
    assert result.suggested == result.current


@pytest.mark.parametrize(("unseen_count", "expected"), [(2, 0.3), (60, 0.5)])
def test_added_segments_lower_the_threshold_unless_many_alarms_follow(unseen_count, expected):
    reports = create_reports([0.3] * 10, "manual") + create_reports([0.995] * 10, "dismissed")
    [result] = suggest_thresholds(reports + create_reports([0.4] * unseen_count, None), 5)
    assert (len(result.current.missed), result.suggested.threshold) == (10, expected)
    assert len(result.suggested.new_files) == (unseen_count if expected < 0.4 else 0)


def test_copies_and_other_models_do_not_add_decisions(reports):
    other = reports[0].replace(models=["ours@2"])
    unreviewed = create_report(reports[1].input, 0.8, None)
    result, _ = suggest_thresholds([unreviewed, other, *reports[1:] * 2, unreviewed], 5)
    assert (result.confirmed_count, result.dismissed_count, result.suggested) == (9, 10, None)


def test_only_a_completed_review_confirms_a_detection():
    first, second = create_reports([0.9, 0.9], None)
    [result] = suggest_thresholds([first, second.replace(reviewed=get_utc_now())], 5)
    assert result.confirmed_count == 1


def test_command_reads_a_data_directory_and_names_a_damaged_report(reports, tmp_path):
    for index, report in enumerate([*reports, create_report("a", 0.9, "dismissed", "blood")]):
        report.save(tmp_path / f"jobs/{index}/report.json")
    (tmp_path / "keys.json").write_text('{"keys": []}')
    result = run_tune(tmp_path)
    assert result.exit_code == 0
    blood, weapons = result.stdout.split("weapons: ")
    assert "too few decisions" in blood and "--threshold" not in blood
    assert "--threshold weapons=0.61" in weapons and "accepted-0.mp4" in weapons
    (tmp_path / "truncated.json").write_text(reports[0].to_json()[:50])
    result = run_tune(tmp_path, "--json")
    assert result.exit_code == 1 and "truncated.json" in result.stderr
    assert json.loads(result.stdout.splitlines()[1])["suggested"]["threshold"] == 0.61


def test_archive_yields_the_reports_that_its_records_cache(tmp_path):
    video = clips.write_video(tmp_path / "in.mp4", 0.4)
    create_scored_report(video).save(path := tmp_path / "report.json")
    added = Segment(category="violence", start=0, end=0.2)
    vidmod.render(video, path, tmp_path / "safe/out.mp4", hide=[added])
    [report] = iter_reports([str(tmp_path / "safe")], pytest.fail)
    assert [segment.status for segment in report.segments] == ["manual"]


def test_records_of_release_0_1_0_are_read_and_left_unchanged(tmp_path):
    output_directory = ROOT / "tests/released/0.1.0/archive/out"
    shutil.copytree(output_directory, tmp_path, dirs_exist_ok=True)
    contents = {path: path.read_bytes() for path in tmp_path.glob(".vidmod/*")}
    assert len(list(iter_reports([str(tmp_path)], pytest.fail))) == len(contents) == 2
    assert contents == {path: path.read_bytes() for path in tmp_path.glob(".vidmod/*")}
