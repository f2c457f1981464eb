"""The queue panel: ordering, search, uploads and claims."""

import base64
import sys

import pytest
from playwright.sync_api import expect

from tests.serve.page.tabs import ChromiumTab
from tests.serve.servers import Server, encode_photo
from tests.waiting import TIMEOUT_SECONDS, wait_until
from vidmod.serve import page_tasks
from vidmod.serve.keys import KeyStore

pytestmark = pytest.mark.server

DROP_SCRIPT = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def team_server(tmp_path_factory):
    data = tmp_path_factory.mktemp("team")
    roles = {"ana": "admin", "kim": "reviewer"}
    keys = {name: KeyStore(data).add_key(name, role) for name, role in roles.items()}
    options = "--detect", "none", "--max-upload", 1, "--max-queue", 200
    with Server("serve", "--data", data, *options) as server:
        server.http.headers["Authorization"] = f"Bearer {keys['ana']}"
        server.links = {name: f"{server.url}#token={key}" for name, key in keys.items()}
        yield server


@pytest.mark.browser
def test_queue_sorts_by_score_detects_media_by_content_and_rejects_a_mismatched_report(
    review, chromium, page
):
    chromium.open(f"{review.url}#token={review.token}")
    expect(page.locator("#jobs .title").first).to_have_text("top-score.mp4")
    expect(page.locator("#jobs")).to_contain_text("no suffix")
    assert "token" not in page.url
    page.get_by_text("mismatched.mp4").click()
    chromium.wait_for_text("#notice", "the report was made for another file")


@pytest.mark.browser
def test_clean_filter_omits_borderline_files_and_done_looks_beyond_the_filter(
    review, chromium, page, video_path
):
    job_id = review.get_job_id(video_path.name)
    review.put_report(job_id, thresholds={"violence": 1})
    assert review.get_job(job_id)["verdict"] == "clean"
    chromium.open(review.get_job_url(video_path.name))
    page.fill("#search", video_path.name)
    for option, count in [("Clean", 0), ("In doubt", 1)]:
        page.select_option("#filter", option)
        chromium.wait_for_count("#jobs .item", count)
    wait_until(lambda: chromium.press("Control+Enter") or review.get_job(job_id)["reviewed"])
    chromium.wait_for_expression(f"!location.hash.includes('{job_id}')")


@pytest.mark.browser
def test_uploads_fail_independently_and_can_be_retried_or_deleted(
    team_server, chromium, page, clip
):
    chromium.goto(team_server.links["ana"])
    chromium.wait_for_text("#notice", "empty")
    contents = {"huge.mp4": bytes(1_000_001), "cut.mp4": clip[:2000], "fine.mp4": clip}
    files = [{"name": n, "mimeType": "video/mp4", "buffer": c} for n, c in contents.items()]
    page.set_input_files("#upload input", files)
    page.evaluate(DROP_SCRIPT, ["dropped.png", base64.b64encode(encode_photo()).decode()])
    chromium.wait_for_text("#tasks", "huge.mp4 was not uploaded: it is over the limit of 1 MB")
    chromium.wait_for_count("#jobs .item", 3)

    page.select_option("#filter", "Failed")
    chromium.wait_for_count("#jobs .item", 1)
    page.locator("#jobs").get_by_text("cut.mp4").click()
    chromium.wait_for_text("#notice", "damaged")
    page.get_by_role("button", name="Retry").click()
    page.get_by_role("button", name="History").click()
    chromium.wait_for_text("#history", "ana\tretried")
    chromium.press("Escape")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    chromium.wait_for_text("#notice", "Nothing matches")
    assert {job["name"] for job in team_server.wait_for_all_jobs()} == {"fine.mp4", "dropped.png"}


@pytest.mark.browser
def test_two_reviewers_claim_different_jobs(team_server, chromium, browser):
    for name in ("first.png", "second.png"):
        team_server.wait_for_job(team_server.submit(encode_photo(), name))
    chromium.open(team_server.links["ana"])
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        kim = ChromiumTab(context.new_page())
        kim.open(team_server.links["kim"])
        assert kim.get_property("#name", "innerText") != chromium.get_property("#name", "innerText")
        kim.goto(chromium.page.url)
        kim.wait_for_text("#warning", "ana is reviewing this file")


@pytest.mark.browser
def test_job_is_reachable_by_pagination_search_and_url(team_server, chromium, page):
    for index in range(101):
        team_server.submit(b"nothing", f"filler {index}")
    team_server.wait_for_job(team_server.submit(encode_photo(), "Драка.png"))
    chromium.open(team_server.links["ana"])
    assert "Драка" not in chromium.get_property("#jobs", "innerText")
    page.get_by_role("button", name="Next", exact=True).click()
    chromium.wait_for_text("#job-count", "101–")  # noqa: RUF001
    chromium.wait_for_text("#jobs", "Драка")
    page.fill("#search", "драка")
    chromium.wait_for_count("#jobs .item", 1)
    page.locator("#jobs .item").click()
    chromium.wait_for_text("#name", "Драка")
    chromium.reload()
    chromium.wait_for_frame()
    chromium.wait_for_text("#name", "Драка")


def test_export_is_offered_only_if_its_library_is_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentimelineio", None)
    assert page_tasks.is_export_available("cmx3600") and not page_tasks.is_export_available("otio")


def test_review_server_rejects_uploads(review):
    assert review.http.post("/v1/jobs", content=encode_photo()).status_code == 405


def test_single_input_with_a_mismatched_report_fails_at_startup(review, cli):
    result = cli("review", review.directory / "mismatched.mp4", "--detect", "none", "--no-browser")
    assert result.returncode == 1 and "made for another file" in result.stderr


def test_openapi_schema_lists_edit_error_responses(review):
    paths = review.http.get("/openapi.json").json()["paths"]
    assert {"409", "412", "423"} <= paths["/v1/jobs/{id}/report"]["put"]["responses"].keys()
    assert {"409", "412"} <= paths["/v1/jobs/{id}/output"]["get"]["responses"].keys()
