"""Review decisions across reruns, and which reports may be rendered."""

import json
import os
import shutil
from pathlib import Path

import pytest

import vidmod
from tests import clips, reports
from tests.assertions import raises_code
from vidmod.cli.summary import format_summary
from vidmod.export.convert import export_file
from vidmod.jobs.run import run_archive
from vidmod.options.models import Options
from vidmod.pipeline.records import ReportFileState, merge_reports
from vidmod.postprocess.derivation import apply_review, inherit_decisions
from vidmod.report import Report
from vidmod.report.review_decisions import get_utc_now, index_decisions
from vidmod.serve.outputs import LocalOutput
from vidmod.serve.queue import tasks
from vidmod.utils.progress import ignore_progress

INPUT, OUTPUT, REPORT = Path("in/a.mp4"), Path("out/a.mp4"), Path("reports/a.mp4.json")


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    INPUT.parent.mkdir()
    clips.write_video(INPUT, 8, size=(64, 48), fps=1, audio=None)


def run_blur(report=None, inputs="in", **options):
    options = {"detect": "none", "style": "fill"} | options
    return run_archive(inputs, "out/", report=report, options=options)[0]


def add_segment(start):
    report = json.loads(REPORT.read_bytes())
    report["segments"].append({"category": "violence", "start": start, "end": start + 1})
    REPORT.write_text(json.dumps(report))


@pytest.fixture
def edited_archive():
    run_blur("reports")
    add_segment(2)
    run_blur("reports")


@pytest.mark.parametrize("options", [{}, {"force": True}, {"inputs": INPUT, "force": True}])
def test_rerun_without_the_report_keeps_its_segment(edited_archive, options):
    assert run_blur(reencode=True, **options).output
    assert clips.find_filled_frames(OUTPUT) == [2]


def test_rerun_without_the_report_or_the_cache_is_refused(edited_archive):
    shutil.rmtree("state")
    assert run_blur().verdict == "error"
    assert run_blur("reports", reencode=True).output
    assert clips.find_filled_frames(OUTPUT) == [2]


def test_format_2_record_with_wrong_corrected_flag(edited_archive):
    """Release 0.2.0 left this state: no cached report, and `corrected` false."""
    [path] = Path("out/.vidmod").glob("*.json")
    record = json.loads(path.read_bytes())
    del record["decisions"], record["report_files"]
    path.write_text(json.dumps(record | {"format": 2, "corrected": False}))
    shutil.rmtree("state")
    assert run_blur().verdict == "error"
    assert run_blur("reports", pad=1).output
    assert run_blur(pad=1, reencode=True).output
    assert clips.find_filled_frames(OUTPUT) == [1, 2, 3]


def test_edits_to_the_report_and_to_the_output_are_merged(edited_archive):
    vidmod.render(INPUT, REPORT, OUTPUT, hide="4-5", force=True)
    report = Report.load(REPORT)
    report.replace(segments=[]).save(REPORT)
    add_segment(6)
    assert "no longer hidden: 0:02.0-0:03.0" in run_blur("reports").notes
    assert clips.find_filled_frames(OUTPUT) == [4, 6]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("mistake", ['"segments": [,', '"segments": [{"start": 1},'])
@pytest.mark.parametrize(("inputs", "report"), [(INPUT, REPORT), ("in", "reports")])
def test_force_refuses_an_invalid_edit(edited_archive, inputs, report, mistake, encoding):
    REPORT.write_text(text := REPORT.read_text().replace('"segments": [', mistake), encoding)
    assert run_blur(report, inputs, force=True).verdict == "error"
    assert REPORT.read_text(encoding) == text
    assert clips.find_filled_frames(OUTPUT) == [2]


@pytest.mark.parametrize("has_cache", [True, False])
def test_new_scan_in_place_of_the_report_loses_no_segment(edited_archive, has_cache):
    shutil.rmtree("reports")
    if not has_cache:
        shutil.rmtree("state")
    vidmod.scan(INPUT, detect="none").save(REPORT)
    assert (run_blur("reports", reencode=True).verdict != "error") == has_cache
    assert clips.find_filled_frames(OUTPUT) == [2]


@pytest.mark.parametrize("has_cache", [True, False])
@pytest.mark.parametrize("editor", ["text", "review"])
def test_removed_segment_stays_removed_after_a_scan(edited_archive, editor, has_cache):
    report = Report.load(REPORT)
    edited = report.replace(segments=[]) if editor == "text" else apply_review(report, [], {}, "k")
    edited.save(REPORT)
    if not has_cache:
        shutil.rmtree("state")
    options = {"detect": "none", "force": True}
    assert run_archive("in", report="reports", write=False, options=options)[0].verdict != "error"
    assert run_blur("reports").output
    assert clips.find_filled_frames(OUTPUT) == []


@pytest.mark.parametrize("is_deleted", [True, False])
def test_threshold_override_is_merged_unless_it_was_deleted(is_deleted):
    scanned = vidmod.decide(reports.create_scored_report(INPUT, (1, 3, 0.5)))
    cached = apply_review(scanned, None, {"violence": 0.1}, "kim")
    base = ReportFileState(decisions=list(index_decisions(cached)))
    saved = cached.replace(thresholds={}) if is_deleted else scanned
    assert merge_reports(saved, cached, base).thresholds == (
        {} if is_deleted else cached.thresholds
    )


def test_range_from_render_survives_a_rerun_of_a_single_file():
    vidmod.scan(INPUT, detect="none").save(REPORT)
    vidmod.render(INPUT, REPORT, OUTPUT, hide="1-2")
    assert run_blur(REPORT, INPUT, force=True).output
    assert clips.find_filled_frames(OUTPUT) == [1]


def test_notes_list_padding_that_is_no_longer_hidden():
    run_blur(hide="2-3", pad=1)
    expected = ["no longer hidden: 0:01.0-0:02.0", "no longer hidden: 0:03.0-0:04.0"]
    assert run_blur(hide="2-3").notes[1:] == expected


def test_notes_count_missing_decisions_that_force_discards(edited_archive):
    shutil.rmtree("state")
    assert run_blur(force=True).notes[1:] == ["review decisions discarded: 1"]


@pytest.mark.parametrize(("inputs", "report"), [(INPUT, REPORT), ("in", "reports"), ("in", None)])
def test_notes_count_the_decisions_of_replaced_content(edited_archive, inputs, report):
    clips.write_video(INPUT, 7, size=(64, 48), fps=1, audio=None)
    notes = run_blur(report, inputs, force=inputs == INPUT).notes
    assert notes[1:] == ["review decisions discarded: 1"]


def test_report_with_decisions_outlasts_a_truncated_input(edited_archive):
    content = INPUT.read_bytes()
    INPUT.write_bytes(content[:100])
    assert run_blur("reports").verdict == "error"
    assert not OUTPUT.exists()
    shutil.rmtree("state")
    INPUT.write_bytes(content)
    run_blur("reports")
    assert clips.find_filled_frames(OUTPUT) == [2]


@pytest.mark.parametrize("output", ["report.mp4", "in/../report.mp4"])
def test_render_never_replaces_its_report(output):
    vidmod.scan(INPUT, detect="none").save("report.mp4")
    with raises_code("output_is_input"):
        vidmod.render(INPUT, "report.mp4", output, force=True)


@pytest.mark.parametrize("options", [{}, {"detect": "none"}])
def test_review_reopens_the_cached_report_of_the_same_scan(options):
    run_blur(hide="1-2")
    files = tasks.JobFiles(Path(), INPUT, REPORT, OUTPUT)
    assert (
        tasks.scan_job(files, "a.mp4", Options.from_keywords(**options), ignore_progress) == "a.mp4"
    )
    assert clips.find_filled_frames(OUTPUT) == [1]


def test_output_stays_if_its_record_cannot_be_written(edited_archive, monkeypatch):
    def write_to_full_disk(*args):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(Path, "write_text", write_to_full_disk)
    with raises_code("write_failed"):
        LocalOutput(INPUT, OUTPUT, REPORT).withdraw(
            apply_review(Report.load(REPORT), [], {}, "kim")
        )
    assert clips.find_filled_frames(OUTPUT) == [2]


@pytest.mark.parametrize(("inputs", "report"), [(INPUT, REPORT), ("in", "reports"), ("in", None)])
@pytest.mark.parametrize(
    ("hide", "expected"),
    [
        ((), ["0:01.0-0:03.0"]),
        ("0-2", ["0:02.0-0:03.0"]),
        ("1-3@0,0,0.5,1", ["0:01.0-0:03.0"]),
        ("0-4", []),
    ],
)
def test_summary_lists_what_is_no_longer_hidden(inputs, report, hide, expected):
    run_blur(report, inputs, hide="1-3")
    lines = format_summary(run_blur(report, inputs, hide=hide, force=True)).splitlines()
    assert [line.split()[-1] for line in lines if "no longer hidden" in line] == expected


@pytest.mark.parametrize(
    "apply_threshold",
    [
        lambda report, value: vidmod.decide(report, threshold=value),
        lambda report, value: vidmod.render(INPUT, report, OUTPUT, threshold=value, force=True),
        lambda report, value: apply_review(report, None, {"violence": value}, "kim"),
        lambda report, value: inherit_decisions(
            vidmod.decide(report.replace(reviewed=None), threshold=value), report
        ),
    ],
    ids=["decide", "render", "review", "rescan"],
)
def test_reviewed_lasts_only_while_the_detections_do(apply_threshold):
    report = vidmod.decide(
        reports.create_scored_report(INPUT, (1, 3, 0.99), (5, 7, 0.2)), threshold=0.8
    )
    report = report.replace(reviewed=get_utc_now())
    assert apply_threshold(report, 0.8).reviewed == report.reviewed
    assert apply_threshold(report, 0.1).reviewed is None
    dismissed = [segment.replace(status="dismissed") for segment in report.segments]
    assert apply_review(report, dismissed, {}, "kim").reviewed == report.reviewed


@pytest.mark.parametrize(
    ("changes", "media_changes", "code"),
    [
        ({"sha256": None, "models": ["default"]}, {}, "stream_report"),
        ({"sha256": None, "input": "rtsp://camera/1"}, {}, "stream_report"),
        ({"sha256": None}, {"width": 32}, "report_mismatch"),
        ({"sha256": None}, {"duration": 20}, "report_mismatch"),
        ({}, {"duration": 4}, "report_mismatch"),  # a live run that stopped early
    ],
)
def test_report_of_other_media_is_refused(changes, media_changes, code):
    report = vidmod.scan(INPUT, detect="none")
    report = report.replace(media=report.media.replace(**media_changes), **changes)
    with raises_code(code):
        vidmod.render(INPUT, report, OUTPUT)
    with raises_code(code):
        export_file(report, "html", Path("report.html"), INPUT)
    assert not OUTPUT.exists()


@pytest.mark.parametrize(
    "media", [None, {"kind": "video", "width": 64, "height": 48, "duration": 8}]
)
def test_hand_written_report_is_rendered(media):
    segments = [{"category": "violence", "start": 2, "end": 3}]
    report = {"input": "a.mp4", "verdict": "flagged", "segments": segments, "media": media}
    Path("report.json").write_text(json.dumps(report))
    vidmod.render(INPUT, "report.json", OUTPUT, style="fill")
    assert clips.find_filled_frames(OUTPUT) == [2]


@pytest.mark.parametrize(("hide", "expected"), [("0-8", "whole frame hidden"), ("0-4", "cut out")])
def test_summary_tells_a_cut_from_its_fallback(hide, expected):
    assert expected in format_summary(run_blur(hide=hide, style="cut"))
