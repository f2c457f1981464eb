import numpy as np
import pytest

from tests import clips
from tests.conftest import ROOT
from tests.training.helpers import read_csv, run_cli
from vidmod import scan
from vidmod.errors import InputError
from vidmod.report import Report, Rule, ScoreSeries
from vidmod.training.data import provenance
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.evaluation import events, metrics
from vidmod.training.evaluation.evaluator import measure_clip

BRAWL, HARMLESS = ROOT / "samples/brawl.mp4", ROOT / "samples/harmless.mp4"


def test_segment_is_a_false_alarm_only_if_it_overlaps_no_event():
    counts = events.count_events([(8, 15), (40, 42), (60, 61)], [(10, 20), (18, 22), (50, 60)], 100)
    assert counts == ([True, False, False], 22, 5, 2, 78, 5)


def test_recommendation_is_the_lowest_threshold_within_the_limit():
    """An hour at 0.12, with an event at 0.7, and false peaks at 0.62, 0.42 and 0.32."""
    scores = np.full(360, 0.12)
    scores[[50, 100, 200, 300]] = 0.7, 0.62, 0.42, 0.32
    trace = ScoreSeries(category="blood", times=list(range(0, 3600, 10)), scores=scores.tolist())
    report = Report(input="", verdict="clean", rules={"blood": Rule(action="blur")})
    table = events.build_threshold_table(
        "blood", ["a"], [events.sweep_thresholds(report, trace, [(495, 505)], 3600)]
    )
    for budget, threshold in ((0, 0.65), (1.5, 0.45), (2.5, 0.35)):
        [line] = events.recommend_thresholds(table, budget)
        assert f"--threshold {threshold}, with a recall of 1.000" in line


def test_confidence_interval_never_has_zero_width():
    none, every = (
        metrics.bootstrap_metric(metrics.compute_mean, range(8), [x] * 8) for x in (False, True)
    )
    assert (str(none), str(every)) == ("0.000 (0.00-0.33)", "1.000 (0.67-1.00)")
    assert metrics.bootstrap_metric(metrics.compute_mean, [0] * 8, [True] * 8).low < 0.25
    assert metrics.bootstrap_rate(range(4), np.zeros(4), np.ones(4) / 4) == pytest.approx(
        (0, 0, 3.69), 0.01
    )
    assert str(metrics.ConfidenceInterval(0.999, 0.998, 1)) == "0.999 (0.99-1.00)"


@pytest.mark.parametrize(
    "text",
    [
        'path,label,events\na.mp4,fight,"2 - 6.5, 1:10\N{EN DASH}1:15"',
        "path,label,events\na.mp4,fight,2-6.5\na.mp4,fight,70-75\na.mp4,fight,70-75",
        "Path;Label;Start;End\na.mp4;fight;2;6,5\na.mp4;fight;00:01:10;00:01:15",
    ],
)
def test_events_are_parsed_from_each_csv_form(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    [clip] = read_clips(tmp_path / "t.csv")
    assert [(event.start, event.end) for event in clip.events] == [(2, 6.5), (70, 75)]


@pytest.mark.parametrize("cell", ["Feb-41", "6-2", "12", "2/6/2026"])
def test_invalid_event_is_rejected_with_the_line_number(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f"path,label,events\na.mp4,fight,{cell}")
    with pytest.raises(InputError, match="line 2: events"):
        read_clips(tmp_path / "t.csv")


@pytest.mark.slow
@pytest.mark.model
@pytest.mark.usefixtures("cache_inference")
def test_evaluate_measures_events_and_warns_about_training_data(tmp_path, monkeypatch):
    monkeypatch.setattr(
        provenance,
        "read_training_digests",
        lambda _: {provenance.hash_file(BRAWL)[: provenance.DIGEST_LENGTH]},
    )
    (tmp_path / "t.csv").write_text(f"path,label,events\n{BRAWL},fight,0-0.2;4-5\n{HARMLESS},calm,")
    command = "evaluate", "default", tmp_path / "t.csv", "-o", tmp_path, "--budget", 10
    result = run_cli(*command)
    assert "at most 10 false alarms an hour: --threshold" in result.out
    assert "1 of these 2 files were in the model's training" in result.err
    assert "too few sources" in result.err
    [row] = read_csv(tmp_path / "events.csv")
    assert float(row["event recall"]) == 0.5
    assert float(row["event time hidden"]) == pytest.approx(1 / 1.2, abs=0.01)
    assert "--force" in run_cli(*command).err


def test_coverage_includes_the_padding_of_the_policy(tmp_path):
    path = clips.write_video(tmp_path / "a.mp4", 2, fps=10, audio=None)
    report = scan(path, detect="none", hide="1-1.5")
    [segment] = report.segments
    padded = report.replace(
        segments=[segment.replace(category="violence", status="detected", pad=None)],
        rules={"violence": Rule(action="blur", pad=(0.5, 0))},
    )
    boxes = {2: [(0, 0, 1, 1)], 7: [(0, 0, 1, 1)]}
    coverages = measure_clip(Clip(path, "fight", "a"), padded, boxes).coverages
    assert [coverage.intersection_ratio for coverage, _ in coverages] == [0, 1]
