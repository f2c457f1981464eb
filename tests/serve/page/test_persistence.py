"""Exports match the revision that the page shows, and unsaved edits are never lost."""

import io
import json
import stat
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.serve.page.review_server import (
    ReviewServer,
    copy_with_report,
    get_output_path,
    list_ranges,
    load_report,
)
from tests.serve.page.tabs import ChromiumTab
from tests.waiting import wait_until

pytestmark = [pytest.mark.browser, pytest.mark.server]


def dismiss_first_segment(review, job_id):
    first, *rest = review.get_report(job_id)["segments"]
    review.put_report(job_id, segments=[first | {"status": "dismissed"}, *rest])


def test_stale_revision_blocks_render_export_and_download(review, chromium, page):
    downloads = []
    page.on("download", lambda download: downloads.append(download))
    for button in ("renderOutput", "exportReport", "downloadOutput"):
        path = review.unused_videos.pop()
        job_id = review.get_job_id(path.name)
        job = review.render_and_wait(job_id)
        # A poll must not notice the change before the button does.
        page.route(f"**/jobs/{job_id}", lambda route, _, job=job: route.fulfill(json=job))
        with page.expect_response(f"**/{job_id}/output-status?*"):
            chromium.open(review.get_job_url(path.name))
        chromium.wait_for_text("#name", path.name)
        chromium.wait_for_frame()
        dismiss_first_segment(review, job_id)
        if button == "downloadOutput":
            review.render_and_wait(job_id)
        page.click(f"[data-command={button}]:visible")
        chromium.wait_for_text("#segments", "dismissed")
        chromium.wait_for_text("#toast", "changed elsewhere")
        assert not downloads and get_output_path(path).exists() == (button == "downloadOutput")
    with page.expect_download() as download:
        page.get_by_role("button", name="Get output").click()
    assert download.value.path().read_bytes() == get_output_path(path).read_bytes()


def test_edits_survive_a_reload_and_a_conflict(review, tab, video_path):
    other = review.unused_videos.pop()
    for path in (other, video_path):
        tab.open(review.get_job_url(path.name))
        tab.wait_for_text("#name", path.name)
        tab.press("Home > > . n")
    tab.reload()
    tab.wait_for_frame()
    tab.wait_for_text("#name", video_path.name)
    dismiss_first_segment(review, review.get_job_id(video_path.name))
    tab.poll_server()
    tab.wait_for_text("#toast", "together with your edits")
    tab.save()
    assert [status for status, *_ in list_ranges(load_report(video_path))] == [
        "dismissed",
        "manual",
        "detected",
    ]
    tab.open(review.get_job_url(other.name))
    tab.wait_for_text("#name", other.name)
    tab.save()
    assert ("manual", 2.1, 4.1) in list_ranges(load_report(other))


def test_idle_window_follows_a_change(review, chromium, video_path):
    chromium.open(review.get_job_url(video_path.name))
    dismiss_first_segment(review, review.get_job_id(video_path.name))
    chromium.wait_for_text("#segments", "dismissed")


def test_edits_stored_in_format_1_are_restored(review, chromium, page, video_path):
    job_id = review.get_job_id(video_path.name)
    review.put_report(job_id, segments=[{"category": "manual", "start": 5, "end": 6}])
    report = review.get_report(job_id)
    first, _, manual = report["segments"]
    changes = {
        "added": [first | {"status": "dismissed", "decided": "2026-01-01T00:00:00.001Z"}],
        "removed": [f"{manual['origin']['digest']} 1767225600000"],
        "thresholds": [{"category": "violence", "from": 0.5, "to": 0.95}],
    }
    entry = json.dumps({"format": 1, "sha256": report["sha256"], "changes": changes})
    page.add_init_script(f"localStorage['vidmod-edits {job_id} 1-2'] = {json.dumps(entry)}")
    chromium.open(review.get_job_url(video_path.name))
    chromium.save()
    assert list_ranges(load_report(video_path)) == [("dismissed", 0.38, 2)]


def test_undone_edit_is_not_restored_by_a_second_window(review, chromium, video_path):
    url = review.get_job_url(video_path.name)
    chromium.open(url)
    chromium.press("d")
    second = ChromiumTab(chromium.page.context.new_page())
    second.open(url)
    second.wait_for_text("#segments", "dismissed")
    chromium.press("Control+z")
    second.reload()
    second.wait_for_frame()
    assert "dismissed" not in second.get_property("#segments", "innerText")


def test_edits_and_outputs_survive_a_server_restart(
    review, chromium, page, scanned_video, tmp_path
):
    path = copy_with_report(*scanned_video, tmp_path / "a.mp4")
    other_tab = ChromiumTab(page.context.new_page())
    other_tab.open(review.get_job_url("top-score.mp4"))
    with ReviewServer(path, port=None) as first:
        first.render_and_wait(first.wait_for_all_jobs()[0]["id"])
        chromium.open(first.get_job_url("a.mp4"))
        first.stop()
        chromium.press("d")
        chromium.wait_for_text("#toast", "does not respond")
    with ReviewServer(path, port=None) as second:
        assert (second.url, second.wait_for_all_jobs()[0]["output"]) == (first.url, "a.blurred.mp4")
        chromium.wait_for_expression("document.querySelector('#login').open")
        for invalid_token in ("пароль-пароль-пароль", first.token):
            page.fill("#login input", invalid_token)
            chromium.press("Enter")
            chromium.wait_for_text("#login", "token is not valid")
        page.fill("#login input", f"{second.url}#token={second.token}")
        chromium.press("Enter")
        chromium.wait_for_expression("!document.querySelector('#login').open")
        chromium.save()
    assert load_report(path).segments[0].status == "dismissed"
    assert other_tab.evaluate("fetch('v1/jobs').then(({ status }) => status)") == 200


def test_finishing_a_review_renders_an_outdated_output_again(review, chromium, video_path):
    job_id = review.get_job_id(video_path.name)
    chromium.open(review.get_job_url(video_path.name))
    review.render_and_wait(job_id)
    before = get_output_path(video_path).read_bytes()
    chromium.press("Home > > . n")
    chromium.save()
    chromium.wait_for_text("#toast", f"removed {get_output_path(video_path)}")
    assert not get_output_path(video_path).exists()
    wait_until(lambda: chromium.press("Control+Enter") or review.get_job(job_id)["reviewed"])
    assert (
        review.wait_for_job(job_id)["output"] and get_output_path(video_path).read_bytes() != before
    )


def test_clip_export_saves_pending_decisions_and_lists_missing_inputs(
    chromium, page, scanned_video, tmp_path
):
    moved, kept, _ = (copy_with_report(*scanned_video, tmp_path / f"{name}.mp4") for name in "abc")
    prompts = []
    page.on("dialog", lambda dialog: prompts.append(dialog.message) or dialog.accept())
    with ReviewServer(tmp_path) as review:
        dismiss_first_segment(review, review.wait_for_all_jobs()[0]["id"])
        moved.unlink()
        chromium.open(review.get_job_url(kept.name))
        chromium.press("a j")
        chromium.wait_for_text("#name", "c.mp4")
        with page.expect_download() as download:
            page.get_by_text("Labeled clips").click()
        chromium.wait_for_text("#tasks", "a.mp4: No such file")
    archive = zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes()))
    assert "b.mp4" in prompts[0] and b"violent/" in archive.read("clips/clips.csv")
    assert archive.read("clips/left-out.txt").startswith(b"a.mp4: ")


def test_browser_signs_in_without_a_token_on_its_command_line(
    chromium, scanned_video, tmp_path, monkeypatch
):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    with ReviewServer(copy_with_report(*scanned_video, tmp_path / "a.mp4"), browser=True) as review:
        opened_url = wait_until(
            lambda: (file := tmp_path / "arguments").exists() and file.read_text().strip()
        )
        assert review.token not in opened_url
        assert stat.S_IMODE(Path(urlsplit(opened_url).path).parent.stat().st_mode) == 0o700
        assert httpx.get(f"{review.url}v1/jobs", trust_env=False).status_code == 401
        chromium.page.goto(opened_url, wait_until="commit")
        chromium.page.wait_for_url("**/#job=*")
        chromium.wait_for_frame()
