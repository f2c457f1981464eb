"""Only the recorded result of the same input is replaced or removed, and each is reported."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vidmod
from tests import clips
from vidmod.jobs.archive import plan_jobs
from vidmod.jobs.run import run_jobs
from vidmod.jobs.work import run_job, serialize_settings
from vidmod.options.models import Options
from vidmod.pipeline import stages
from vidmod.report import Report, Segment
from vidmod.utils.progress import ignore_progress

OUTPUT, REPORT = Path("out/a.mp4"), Path("reports/a.mp4.json")
FLAG_ALL = {"model": "offline", "detect": "violence", "threshold": 0}
REJECT_ALL = FLAG_ALL | {"policy": {"categories": {"violence": "reject"}}}


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    clips.write_video("in/a.mp4", 1, audio=None)


def run_inputs(inputs=("in",), output="out", report=None, write=True, **options):
    options = Options.from_keywords(**{"detect": "none"} | options)
    jobs, _ = plan_jobs(inputs, output, report, write=write)
    return [run_job(process, serialize_settings(options), options) for process in jobs]


def add_segment(path):
    report = Report.load(path)
    added = Segment(category="violence", start=0.8, end=1)
    report.replace(segments=[*report.segments, added]).save(path)


def is_last_frame_blurred():
    return clips.measure_detail(clips.read_frames(OUTPUT)[-1]) < 2


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_other_input_with_the_same_name_is_rejected(is_corrupt):
    run_inputs(report="reports")
    before = OUTPUT.read_bytes(), REPORT.read_bytes()
    Path("other").mkdir()
    clips.write_video("other/a.mp4", 0.6, audio=None)
    if is_corrupt:
        Path("other/a.mp4").write_bytes(b"damaged")
    [refused] = run_inputs(["other"], report="reports")
    assert refused.error.code == "output_of_other_input"
    assert run_inputs(["other"], None, "reports", write=False)[0].outcome == "failed"
    assert (OUTPUT.read_bytes(), REPORT.read_bytes()) == before


def test_missing_input_or_exceeded_limit_removes_nothing():
    Path("in/a.mp4").rename("a.mp4")
    Path("in/a.mp4").symlink_to("../a.mp4")
    run_inputs(report="reports")
    assert run_inputs(report="reports", style="fill", max_pixels=100)[0].outcome == "failed"
    Path("a.mp4").unlink()
    assert run_inputs(report="reports")[0].outcome == "failed"
    assert OUTPUT.exists() and REPORT.exists()


def test_notes_list_each_replacement_and_removal():
    assert run_inputs(**FLAG_ALL)[0].report.notes == []
    assert run_inputs(**FLAG_ALL, style="fill")[0].report.notes == ["replaced out/a.mp4"]
    assert run_inputs(**REJECT_ALL)[0].report.notes == ["removed out/a.mp4"]
    run_inputs()
    Path("in/a.mp4").write_bytes(b"damaged")
    assert run_inputs()[0].report.reason.endswith("removed out/a.mp4")


def test_rejection_removes_the_existing_output():
    report = vidmod.blur("in/a.mp4", OUTPUT, **FLAG_ALL)
    assert vidmod.blur("in/a.mp4", OUTPUT, **REJECT_ALL, force=True).notes == ["removed out/a.mp4"]
    assert not OUTPUT.exists()
    vidmod.render("in/a.mp4", report, OUTPUT)
    with pytest.raises(vidmod.errors.RejectedError, match="removed out"):
        vidmod.render(
            "in/a.mp4", report, OUTPUT, policy=REJECT_ALL["policy"], threshold=0, force=True
        )
    assert not OUTPUT.exists()


@pytest.mark.parametrize("report_directory", ["reports", None])
def test_rendered_edit_is_reused_and_survives_a_rescan(report_directory):
    [first] = run_inputs(report=report_directory)
    if not report_directory:
        first.report.save(REPORT)
    add_segment(REPORT)
    vidmod.render("in/a.mp4", REPORT, OUTPUT, force=True)
    assert run_inputs(report=report_directory)[0].reused
    for options in ({"style": "pixelate", "kernel": 200}, {"force": True}):
        [rerun] = run_inputs(report=report_directory, **options)
        assert (rerun.reused, len(rerun.report.rulings), is_last_frame_blurred()) == (
            False,
            1,
            True,
        )


def test_output_with_missing_decisions_is_not_overwritten(monkeypatch, tmp_path):
    run_inputs()[0].report.save(REPORT)
    add_segment(REPORT)
    vidmod.render("in/a.mp4", REPORT, OUTPUT, force=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert run_inputs()[0].error.code == "decisions_missing"
    assert is_last_frame_blurred()


@pytest.mark.parametrize(("inputs", "report"), [(["in"], "reports"), (["in/a.mp4"], str(REPORT))])
def test_blur_reuses_the_report_of_a_scan(inputs, report, monkeypatch):
    run_inputs(inputs, None, report, write=False)
    add_segment(REPORT)
    monkeypatch.delattr(stages, "scan_file")
    [result] = run_inputs(inputs, "out/", report)
    assert result.outcome != "failed", result.report.reason
    assert is_last_frame_blurred()


def test_reused_report_gets_the_current_policy():
    flag = {"categories": {"violence": "flag"}}
    assert (
        run_inputs(["in"], None, "reports", False, **FLAG_ALL, policy=flag)[0].report.decision
        == "flag"
    )
    assert run_inputs(report="reports", **FLAG_ALL)[0].report.decision == "blur"


def test_concurrent_runs_process_an_input_once():
    with ThreadPoolExecutor() as threads:
        results = [result for [result] in threads.map(lambda _: run_inputs(hide="0-1"), range(3))]
    assert sorted((r.outcome, r.reused) for r in results) == [
        ("unchecked", False),
        *[("unchecked", True)] * 2,
    ]


def test_media_files_are_discovered_by_content():
    clips.write_video("in/raw.264", 0.4, audio=None, format="h264")
    shutil.copy("in/a.mp4", "in/fight")
    Path("in/notes").write_text("not media")
    jobs, skipped = plan_jobs(["in"], None, None, write=True)
    assert [process.input for process in jobs] == ["in/a.mp4", "in/fight", "in/raw.264"]
    assert jobs[1].output == Path("in/fight.blurred.mp4")
    assert skipped == [Path("in/notes")]


def test_videos_in_the_report_directory_are_scanned():
    Path("in/sub").mkdir()
    shutil.copy("in/a.mp4", "in/sub/b.mp4")
    for _ in range(2):
        assert [r.report.input for r in run_inputs(["in"], None, "in/sub", False)] == [
            "in/a.mp4",
            "in/sub/b.mp4",
        ]


def test_previous_outputs_are_not_inputs():
    shutil.copy("in/a.mp4", "in/b.mp4")
    for reused in (False, True):
        names = sorted(map(str, Path("in").glob("*.mp4")))
        assert [result.reused for result in run_inputs(names, None)] == [reused] * 2
    Path("in/a.mp4").unlink()
    assert [result.report.input for result in run_inputs(["in"], None)] == ["in/b.mp4"]


def test_output_directory_contains_no_private_data():
    shutil.copy("in/a.mp4", "in/secret name.mp4")
    report = run_inputs(**FLAG_ALL)[0].report
    run_inputs(**REJECT_ALL)
    content = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert content
    for private in ("secret", "a.mp4", "violence", "reject", report.sha256[:16]):
        assert private.encode() not in content


def test_timeout_becomes_a_failed_result():
    jobs, _ = plan_jobs(["in"], "out", None, write=True)
    [result] = run_jobs(jobs, Options.from_keywords(detect="none"), ignore_progress, timeout=0.001)
    assert result.error.code == "timeout"


def test_sigterm_leaves_no_temporary_file():
    script = (
        "import os, time, vidmod.cli, vidmod.redact;"
        "vidmod.redact.Redactor.redact_planes = lambda *_: (os.write(1, b'\\n'), time.sleep(60));"
        "vidmod.cli.main()"
    )
    arguments = [
        "blur",
        "in/a.mp4",
        "-o",
        "out/",
        "--detect",
        "none",
        "--hide",
        "0.9-1",
        "--reencode",
    ]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        assert list(Path("out").iterdir())
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert not list(Path("out").iterdir())


def test_full_stdout_gives_a_one_line_error():
    command = [sys.executable, "-m", "vidmod", "scan", "in/a.mp4", "--detect", "none", "--json"]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr
    assert json.loads(subprocess.check_output(command))["verdict"] == "unchecked"
