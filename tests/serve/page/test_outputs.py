"""How `vidmod review` updates reports and invalidates outputs on disk."""

import getpass
import math

import pytest

import vidmod
from tests import clips
from tests.serve.page.review_server import (
    ReviewServer,
    copy_with_report,
    get_output_path,
    load_report,
)
from vidmod.options.models import Options
from vidmod.serve import page_tasks
from vidmod.serve.queue import tasks
from vidmod.utils.progress import ignore_progress

REJECT_POLICY = {"categories": {"violence": "reject"}}


@pytest.fixture
def files(scanned_video, tmp_path):
    path = copy_with_report(*scanned_video, tmp_path / "a.mp4")
    return tasks.JobFiles(tmp_path, path, tmp_path / "a.mp4.vidmod.json", get_output_path(path))


def rescan(files, **options):
    return tasks.scan_job(
        files, files.source.name, Options.from_keywords(**options), ignore_progress
    )


def edit_report_file(files, **changes):
    report = load_report(files.source)
    first, *rest = report.segments
    report.replace(segments=[first.replace(**changes), *rest]).save(files.report)


def test_report_file_edit_is_kept_and_removes_the_output(files):
    tasks.render_job(files, Options(), ignore_progress)
    assert rescan(files) == files.output.name
    edit_report_file(files, end=2.9)
    assert rescan(files) is None and not files.output.exists()
    rescan(files, threshold=1)
    assert [segment.end for segment in load_report(files.source).segments] == [2.9]


def test_reject_policy_removes_the_output_and_logs_it(files, caplog):
    tasks.render_job(files, Options(), ignore_progress)
    assert rescan(files, policy=REJECT_POLICY) is None and not files.output.exists()
    assert f"removed {files.output}: its input is rejected" in caplog.text


def test_rescan_keeps_a_foreign_output(files):
    tasks.render_job(files, Options(), ignore_progress)
    files.output.write_text("foreign file")
    rescan(files, policy=REJECT_POLICY)
    assert files.output.read_text() == "foreign file"


def test_redaction_options_are_stored_in_the_report(files):
    rescan(files, style="card", pad=1)
    first = load_report(files.source).get_redactions()[0]
    assert (first.style, first.end) == ("card", 3)


@pytest.mark.server
def test_edited_action_survives_a_rescan_with_the_same_policy(files, tmp_path):
    (policy := tmp_path / "flag.yaml").write_text("categories: {violence: flag}")
    with ReviewServer(files.source, "--policy", policy) as review:
        [job] = review.wait_for_all_jobs()
        first, second = review.get_report(job["id"])["segments"]
        review.put_report(job["id"], segments=[first | {"action": "blur"}, second])
    rescan(files, policy=policy)
    assert [segment.action for segment in load_report(files.source).segments] == ["blur", "flag"]


@pytest.mark.server
def test_extended_and_dismissed_detections_survive_decide(review, video_path):
    job_id = review.get_job_id(video_path.name)
    first, second = review.get_report(job_id)["segments"]
    review.put_report(job_id, segments=[first | {"end": 3}, second | {"status": "dismissed"}])
    redactions = vidmod.decide(load_report(video_path)).get_redactions()
    assert [segment.end for segment in redactions] == [3]
    html = review.http.get(f"/v1/jobs/{job_id}/export/html").text
    assert f"dismissed by {getpass.getuser()}" in html


@pytest.mark.server
def test_reject_action_removes_the_output_and_returns_a_note(review, video_path):
    job_id = review.get_job_id(video_path.name)
    review.render_and_wait(job_id)
    outcome = review.put_report(
        job_id, segments=[review.get_report(job_id)["segments"][0] | {"action": "reject"}]
    )
    assert outcome["notes"] == [f"removed {get_output_path(video_path)}: its input is rejected"]
    assert not get_output_path(video_path).exists() and outcome["notes"][0] in review.log


@pytest.mark.server
def test_output_is_not_served_after_its_report_file_changes(review, video_path):
    job_id = review.get_job_id(video_path.name)
    review.render_and_wait(job_id)
    revision = {"revision": review.http.get(f"/v1/jobs/{job_id}/report").headers["ETag"]}
    assert review.http.get(f"/v1/jobs/{job_id}/output", params=revision).status_code == 200
    report = load_report(video_path)
    report.replace(segments=[report.segments[0].replace(end=6)]).save(f"{video_path}.vidmod.json")
    assert review.http.get(f"/v1/jobs/{job_id}/output").status_code == 409
    for method, route in [("GET", "output"), ("GET", "export/csv"), ("POST", "render")]:
        assert (
            review.http.request(method, f"/v1/jobs/{job_id}/{route}", params=revision).status_code
            == 412
        )


@pytest.mark.server
def test_archive_rerun_keeps_review_decisions(scanned_video, cli, tmp_path):
    (inputs := tmp_path / "in").mkdir()
    (inputs / "a.mp4").write_bytes(scanned_video[0].read_bytes())
    command, output = ("blur", inputs, "-o", tmp_path / "out", "--detect", "none"), "a.mp4"
    assert cli(*command).returncode == 0
    with ReviewServer(inputs, "-o", tmp_path / "out") as review:
        [job] = review.wait_for_all_jobs()
        assert job["output"] == output
        review.put_report(job["id"], segments=[{"category": "violence", "start": 0, "end": 6}])
    assert not (tmp_path / "out" / output).exists()
    assert cli(*command).returncode == 0
    assert clips.measure_detail(clips.read_frames(tmp_path / "out" / output)[0]) < 2


def test_salvaged_file_has_a_preview(tmp_path):
    whole = clips.write_video(tmp_path / "whole.mkv", 4, fps=10).read_bytes()
    (path := tmp_path / "cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    files = tasks.JobFiles(tmp_path, path, tmp_path / "cut.json", get_output_path(path))
    rescan(files, detect="none", salvage=True)
    page_tasks.write_media_segment(
        files, tmp_path / "piece.mp4", 1, math.inf, Options(), ignore_progress
    )
    assert len(clips.read_frames(tmp_path / "piece.mp4")) >= 10
    assert page_tasks.list_frame_times(files, Options(), ignore_progress)[:2] == [0, 0.1]
