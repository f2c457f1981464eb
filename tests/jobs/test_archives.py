"""Directories as inputs: job planning, the command line and worker processes."""

import json
import os
from concurrent.futures import Future
from pathlib import Path

import psutil
import pytest

from tests import clips
from tests.assertions import raises_code
from vidmod.errors import InputError, UsageError
from vidmod.jobs.archive import FileJob, plan_jobs
from vidmod.jobs.run import dispatch_jobs, run_jobs
from vidmod.jobs.work import create_failed_result
from vidmod.options.models import Options
from vidmod.utils.progress import ignore_progress

HIDE_FLAGS = ("--detect", "none", "--hide", "0-0.5")


def list_results(directory):
    files = (path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in files if ".vidmod" not in path.parts)


@pytest.mark.slow
def test_directory_is_mirrored_and_a_rerun_processes_only_the_failed_file(archive, cli):
    Path("in/bad.mp4").write_bytes(Path("in/a.mp4").read_bytes()[:3000])
    Path("in/notes.txt").write_text("not media")
    command = ("blur", "in", "-o", "out", "--report", "reports", "--json", *HIDE_FLAGS)
    first = cli(*command)
    lines = [json.loads(line) for line in first.stdout.splitlines()]
    assert first.returncode == 1
    assert [(line["input"], line["verdict"] == "error") for line in lines] == [
        ("in/a.mp4", False),
        ("in/bad.mp4", True),
        ("in/day 1/b.MP4", False),
        ("in/day 1/night/c.png", False),
    ]
    assert lines[2]["output"]["path"] == "out/day 1/b.MP4"
    assert json.loads(Path("reports/day 1/b.MP4.json").read_text()) == lines[2]
    assert "in/notes.txt" in first.stderr
    assert list_results("out") == ["a.mp4", "day 1/b.MP4", "day 1/night/c.png"]
    frames = clips.read_frames("out/day 1/b.MP4")
    assert clips.measure_detail(frames[0]) < 2 < 10 < clips.measure_detail(frames[-1])

    clips.write_video("in/bad.mp4", 1)
    modified_ns = Path("out/a.mp4").stat().st_mtime_ns
    second = cli(*command, "--jobs", 1)
    assert second.returncode == 0
    assert "(3 already done)" in second.stderr
    assert second.stdout.splitlines()[0] == first.stdout.splitlines()[0]
    assert Path("out/a.mp4").stat().st_mtime_ns == modified_ns
    assert "bad.mp4" in list_results("out")


@pytest.mark.slow
def test_job_of_a_crashed_worker_is_retried(archive):
    for index in range(6):
        os.link("in/a.mp4", f"in/copy{index}.mp4")
    jobs, _ = plan_jobs(["in"], "out", None, write=True)
    results = []
    for result in run_jobs(
        jobs, Options.from_keywords(detect="none", hide="0-0.5"), ignore_progress, worker_count=1
    ):
        if not results:
            [worker] = [p for p in psutil.Process().children() if "spawn_main" in str(p.cmdline())]
            worker.suspend()  # so that it is given the next file, if it has not been yet
            with pytest.raises(psutil.TimeoutExpired):
                worker.wait(0.3)
            worker.kill()
        results.append(result)
    assert [result.outcome != "failed" for result in results] == [True] * 9
    assert len(list_results("out")) == 9


def test_results_are_ordered_and_a_slow_job_does_not_delay_progress(monkeypatch):
    monkeypatch.setattr("vidmod.jobs.run.MAX_PENDING_JOBS", 2)
    jobs, slow_future, steps = [FileJob(str(index)) for index in range(5)], Future(), []

    def submit(job):
        if job is jobs[0]:
            return slow_future
        (future := Future()).set_result(create_failed_result(job, ""))
        return future

    def progress(stage, done, total):
        steps.append(done)
        if done == 4:
            slow_future.set_result(create_failed_result(jobs[0], ""))

    results = dispatch_jobs(jobs, submit, lambda job, future: future.result(), progress)
    assert [result.report.input for result in results] == list("01234")
    assert steps == [0, 1, 2, 3, 4, 5]


def plan_inputs(*args, write=True):
    return [job.input for job in plan_jobs(*args, write=write)[0]]


def test_previous_outputs_are_inputs_only_for_a_scan(archive):
    before = plan_inputs(["in"], None, None)
    os.link("in/a.mp4", "in/a.blurred.mp4")
    assert plan_inputs(["in"], None, None) == before
    assert "in/a.blurred.mp4" in plan_inputs(["in"], None, None, write=False)
    Path("in/a.blurred.mp4").unlink()
    jobs, _ = plan_jobs(["in"], "in/out", None, write=True)
    list(run_jobs(jobs[:1], Options.from_keywords(detect="none"), ignore_progress))
    assert Path("in/out/a.mp4").exists()
    assert plan_inputs(["in"], "in/out", None) == before


def test_skipped_files_are_listed(archive):
    Path("in/loop").symlink_to(archive / "in")
    Path("in/._a.mp4").write_bytes(b"\0\5\26\7")
    assert plan_jobs(["in"], "out", None, write=True)[1] == [Path("in/._a.mp4"), Path("in/loop")]


def test_unreadable_directory_fails_only_its_own_job(archive, monkeypatch):
    def scandir(path, real=os.scandir):  # root may read any directory, whatever its mode
        if path.endswith("night"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        jobs, _ = plan_jobs(["in"], "out", None, write=True)
    [result] = run_jobs(jobs[2:], Options.from_keywords(detect="none"), ignore_progress)
    assert len(jobs) == 3
    assert result.report.reason == "in/day 1/night: Permission denied"


@pytest.mark.parametrize(
    ("inputs", "output", "code"),
    [
        (["in"], "in", "output_is_input"),
        (["in"], "out.mp4", "not_directory"),
        (["in/a.mp4", "elsewhere/a.mp4"], "out", "duplicate_output"),
    ],
)
def test_path_conflict_is_rejected_during_planning(archive, inputs, output, code):
    with raises_code(code, UsageError):
        plan_jobs(inputs, output, None, write=True)


def test_empty_directory_is_an_error(tmp_path):
    with raises_code("no_media_files", InputError):
        plan_jobs([str(tmp_path)], None, None, write=False)
