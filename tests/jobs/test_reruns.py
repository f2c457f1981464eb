"""Which inputs a rerun skips or processes again, and which files it preserves."""

import os
import shutil
from pathlib import Path

import pytest

from tests import clips
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.models import Model
from vidmod.jobs.archive import plan_jobs
from vidmod.jobs.work import run_job, serialize_settings
from vidmod.options.models import Options
from vidmod.pipeline import stages
from vidmod.report import Report, Segment
from vidmod.utils import files

OUTPUT, REPORT = Path("out/a.mp4"), Path("reports/a.mp4.json")
pytestmark = pytest.mark.usefixtures("archive")


def run_first_job(output="out", report="reports", write=True, **options):
    options = Options.from_keywords(**{"detect": "none", "hide": "0-0.5"} | options)
    jobs, _ = plan_jobs(["in"], output, report, write=write)
    return run_job(jobs[0], serialize_settings(options), options)


def get_outcome(result):
    assert result.outcome != "failed", result.report.reason
    return "skipped" if result.reused else "processed"


@pytest.mark.parametrize("arguments", [("out", "reports"), (None, None), (None, "reports", False)])
def test_finished_input_is_skipped_without_hashing(arguments, monkeypatch):
    first = run_first_job(*arguments)
    monkeypatch.delattr(files, "hash_file")
    second = run_first_job(*arguments)
    assert (get_outcome(first), get_outcome(second)) == ("processed", "skipped")
    assert second.report == first.report


def test_changed_content_is_detected_regardless_of_modification_time():
    clips.write_video("in/a.mp4", 1, metadata={"title": "first"})
    run_first_job()
    Path("in/a.mp4").touch()
    assert get_outcome(run_first_job()) == "skipped"
    before = Path("in/a.mp4").stat()
    Path("in/a.mp4").write_bytes(Path("in/a.mp4").read_bytes().replace(b"first", b"other"))
    os.utime("in/a.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path("in/a.mp4").stat().st_size == before.st_size
    assert get_outcome(run_first_job()) == "processed"


def test_moved_archive_is_skipped(archive, monkeypatch):
    run_first_job()
    Path("moved").mkdir()
    for name in ("in", "out", "reports"):
        shutil.copytree(name, f"moved/{name}")
    monkeypatch.chdir("moved")
    assert get_outcome(run_first_job()) == "skipped"


def test_changed_options_or_missing_result_cause_reprocessing():
    run_first_job()
    assert get_outcome(run_first_job(style="fill", color="#ffffff")) == "processed"
    assert clips.read_frames(OUTPUT)[0].min() > 245
    for result in (OUTPUT, REPORT):
        result.unlink()
        assert get_outcome(run_first_job(style="fill", color="#ffffff")) == "processed"
        assert result.exists()


def test_changed_model_or_policy_causes_reprocessing():
    model = Path(shutil.copytree(Model.find("offline").directory, "model"))
    policy = Path("policy.yaml")
    options = {"detect": "violence", "model": model, "policy": policy, "threshold": 0}
    policy.write_text("categories: {violence: cover}")
    assert [get_outcome(run_first_job(**options)) for _ in range(2)] == ["processed", "skipped"]
    ModelMetadata.load(model).replace(name="retrained").save(model)
    assert get_outcome(run_first_job(**options)) == "processed"
    assert OUTPUT.exists()
    policy.write_text("categories: {violence: reject}")
    assert run_first_job(**options).outcome == "rejected"
    assert not OUTPUT.exists()
    assert get_outcome(run_first_job(**options)) == "skipped"


def test_corrupted_input_loses_its_results():
    run_first_job()
    Path("in/a.mp4").write_bytes(b"damaged")
    assert run_first_job().outcome == "failed"
    assert not OUTPUT.exists()
    assert not REPORT.exists()


@pytest.mark.parametrize("path", [OUTPUT, REPORT])
@pytest.mark.parametrize("history", ["nothing", "a run", "a crash"])
def test_foreign_file_is_replaced_only_with_force(path, history, monkeypatch):
    def crash(temporary_path, result, real=Path.replace):
        if result == OUTPUT:
            raise KeyboardInterrupt
        return real(temporary_path, result)

    if history == "a run":
        run_first_job(style="fill")
    elif history == "a crash":
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", crash)
            run_first_job()
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert run_first_job().error.code == "output_exists"
    assert path.read_text() == "mine"
    assert get_outcome(run_first_job(force=True)) == "processed"
    assert path.read_bytes() != b"mine"


def test_report_file_created_during_the_run_is_preserved(monkeypatch):
    def render(*args, real=stages.render_output, **options):
        REPORT.parent.mkdir()
        REPORT.write_text("mine")
        return real(*args, **options)

    monkeypatch.setattr(stages, "render_output", render)
    assert run_first_job().error.code == "report_changed"
    assert REPORT.read_text() == "mine"


def test_rerun_applies_an_edited_report():
    report = run_first_job().report
    added = Segment(category="violence", start=0.8, end=1)
    report.replace(segments=[*report.segments, added]).save(REPORT)
    assert [get_outcome(run_first_job()) for _ in range(2)] == ["processed", "skipped"]
    assert [segment.start for segment in Report.load(REPORT).segments] == [0, 0.8]
    assert clips.measure_detail(clips.read_frames(OUTPUT)[-1]) < 2


def test_corrupt_record_proves_no_ownership():
    run_first_job()
    [record] = Path("out/.vidmod").glob("*.json")
    record.write_text("{")
    assert run_first_job().error.code == "output_exists"
