"""An S3 prefix follows the same rerun and ownership rules as a local directory."""

import json
from pathlib import Path

import pytest

import vidmod
from tests.assertions import raises_code
from vidmod.errors import RejectedError
from vidmod.jobs.archive import plan_jobs
from vidmod.jobs.run import run_archive
from vidmod.jobs.work import run_job, serialize_settings
from vidmod.options.models import Options
from vidmod.report import Report, Segment
from vidmod.storage import S3Object

pytestmark = pytest.mark.server


@pytest.fixture
def run_prefix(bucket, clip):
    bucket["in/a.mp4"] = clip

    def run_prefix(source="in", output="out", report=None, **options):
        options = Options.from_keywords(**{"detect": "none", "hide": "0-0.5"} | options)
        source, output, report = (key and f"{bucket.url}/{key}" for key in (source, output, report))
        jobs, _ = plan_jobs([source], output, report, write=True)
        results = [run_job(job, serialize_settings(options), options) for job in jobs]
        run_prefix.report = results[0].report
        return [
            r.report.reason if r.outcome == "failed" else ("processed", "skipped")[r.reused]
            for r in results
        ]

    return run_prefix


def test_prefix_is_mirrored_despite_a_corrupt_object(bucket, clip, read_blur_flags, cli):
    for key in ("in/a.mp4", "in/day 1/no suffix", "inner/other.mp4"):
        bucket[key] = clip
    bucket["in/bad.mp4"], bucket["in/notes"], bucket["in/empty"] = clip[:900], b"words", b""
    locations = (f"{bucket.url}/in/", "-o", f"{bucket.url}/out/", "--report", "reports")
    result = cli("blur", *locations, "--detect", "none", "--hide", "0-0.5", "--json", "--jobs", 1)
    assert result.returncode == 1 and "skipped 2 non-media" in result.stderr
    assert f"{bucket.url}/in/bad.mp4: damaged" in result.stderr
    assert json.loads(result.stdout.splitlines()[0])["output"]["path"] == f"{bucket.url}/out/a.mp4"
    assert bucket.list_keys("out/") == ["out/a.mp4", "out/day 1/no suffix"]
    assert read_blur_flags(bucket["out/day 1/no suffix"]) == [1, 1, 0, 0]
    assert Report.load("reports/a.mp4.json").input == f"{bucket.url}/in/a.mp4"


def test_run_archive_writes_a_directory_and_a_url_to_a_prefix(bucket, site, clip, read_blur_flags):
    Path("in").mkdir()
    Path("in/a.mp4").write_bytes(clip)
    site.pages["/b.mp4"] = clip
    inputs, options = [Path("in"), f"{site.url}/b.mp4"], {"detect": "none", "hide": "0-0.5"}
    for notes in ([], [f"replaced {bucket.url}/out/b.mp4"]):
        reports = run_archive(inputs, f"{bucket.url}/out", options=options, jobs=1)
        assert [report.notes for report in reports] == [[], notes]
        site.pages["/b.mp4"] = clip + b"\0\0\0\10free"
    assert (
        read_blur_flags(bucket["out/in/a.mp4"])
        == read_blur_flags(bucket["out/b.mp4"])
        == [1, 1, 0, 0]
    )


@pytest.mark.parametrize("locations", [("out", "reports"), ("in/out", None), (None, None)])
def test_rerun_downloads_no_video(run_prefix, locations, monkeypatch):
    def download(self, destination, real=S3Object.download):
        assert self.suffix == ".json"
        real(self, destination)

    assert run_prefix("in", *locations) == ["processed"]
    monkeypatch.setattr(S3Object, "download", download)
    assert run_prefix("in", *locations) == ["skipped"]


def test_only_recorded_results_are_replaced_or_removed(run_prefix, bucket, clip):
    run_prefix()
    assert run_prefix(style="fill") == ["processed"]
    assert run_prefix.report.notes == [f"replaced {bucket.url}/out/a.mp4"]
    bucket["other/a.mp4"] = clip + bytes(8)
    assert "result of another input" in run_prefix("other")[0]
    bucket["in/a.mp4"] = clip[:900]
    assert run_prefix()[0].endswith(f"removed {bucket.url}/out/a.mp4")
    bucket["in/a.mp4"], bucket["out/a.mp4"] = clip, b"mine"
    assert "already exists" in run_prefix()[0]
    assert bucket["out/a.mp4"] == b"mine"
    with raises_code("output_is_input"):
        run_prefix(output="in")


def test_rendered_decisions_survive_reruns(run_prefix, bucket, read_blur_flags):
    def render(**fields):
        added = Segment(category="violence", start=0.75, end=1, **fields)
        report = run_prefix.report.replace(segments=[*run_prefix.report.segments, added])
        vidmod.render(f"{bucket.url}/in/a.mp4", report, f"{bucket.url}/out/a.mp4", force=True)

    run_prefix()
    render()
    assert run_prefix() + run_prefix(force=True) == ["skipped", "processed"]
    assert read_blur_flags(bucket["out/a.mp4"]) == [1, 1, 0, 1]
    with pytest.raises(RejectedError):
        render(action="reject")
    assert run_prefix() == ["skipped"] and not bucket.list_keys("out/")


def test_key_cannot_escape_the_output_directory(bucket, monkeypatch):
    listed = [(S3Object(f"{bucket.url}/in/{rest}"), rest) for rest in ("../a.mp4", "/tmp/a.mp4")]
    monkeypatch.setattr(S3Object, "list_objects", lambda _: listed)  # SeaweedFS rejects such keys
    jobs, _ = plan_jobs([f"{bucket.url}/in/"], "out", "reports", write=True)
    assert all("rename it" in run_job(job, "", Options()).report.reason for job in jobs)
    assert len(jobs) == 2 and not list(Path().iterdir())
