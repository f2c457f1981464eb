"""Signing in and out, roles, claims, and the page behind nginx."""

import json
import subprocess

import httpx
import pytest

from tests.browsers import find_program
from tests.serve.servers import Server, encode_photo
from tests.stores import find_free_ports
from tests.waiting import wait_until
from vidmod.serve.keys import KeyStore

pytestmark = [pytest.mark.browser, pytest.mark.server]

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    gzip on; gzip_types application/json; gzip_min_length 1;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_set_header Host $http_host; }}
    }}
}}
"""
IS_LOGIN_OPEN = "document.querySelector('#login').open"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("accounts")
    store = KeyStore(data)
    roles = {"ana": "admin", "kim": "reviewer", "shop": "submitter"}
    keys = {name: store.add_key(name, role) for name, role in roles.items()}
    with Server("serve", "--data", data, "--detect", "none") as server:
        server.http.headers["Authorization"] = f"Bearer {keys['ana']}"
        server.key_store, server.keys = store, keys
        yield server


@pytest.fixture
def job_id(server):
    return server.wait_for_job(server(server.keys["shop"]).submit(encode_photo(), "a.png"))["id"]


@pytest.fixture
def proxy_url(server, tmp_path):
    port = find_free_ports(1)[0]
    (tmp_path / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, upstream=server.url))
    command = [find_program("nginx", "/usr/sbin/nginx"), "-p", tmp_path, "-c", "nginx.conf"]
    url = f"http://127.0.0.1:{port}/"
    with subprocess.Popen([*command, "-e", "stderr"]) as process:
        try:
            wait_until((tmp_path / "nginx.pid").exists)  # written after the socket listens
            yield url
        finally:
            process.terminate()


def submit_key(tab, key):
    tab.get_property("#login input", f"value = {json.dumps(key)}")
    tab.click("#login button")


def test_review_is_saved_through_a_compressing_proxy(server, chromium, job_id, proxy_url):
    chromium.open(f"{proxy_url}#token={server.keys['kim']}&job={job_id}")
    for _ in range(2):
        chromium.press("n")
        chromium.save()
    with httpx.Client(base_url=proxy_url, headers=server.http.headers, trust_env=False) as client:
        client.delete(f"/v1/jobs/{job_id}/claim")
        response = client.get(path := f"/v1/jobs/{job_id}/report")
        assert response.headers["ETag"].startswith("W/") and len(response.json()["segments"]) == 2
        headers = {
            "If-Match": response.headers["ETag"],
            "Authorization": f"Bearer {server.keys['kim']}",
        }
        statuses = [
            client.put(path, json={"segments": []}, headers=headers).status_code for _ in "ab"
        ]
    assert statuses == [200, 412]


def test_next_user_inherits_nothing_from_a_revoked_key(server, tab, job_id):
    key = server.key_store.add_key("bob", "reviewer")
    tab.open(f"{server.url}#token={key}&job={job_id}")
    tab.wait_for_text("#user", "bob (reviewer)")
    tab.press("n")
    wait_until(lambda: server.get_job(job_id)["claimed_by"] == "bob")
    server.key_store.revoke_key("bob")
    assert server.get_job(job_id)["claimed_by"] is None
    tab.press("Control+s")
    tab.wait_for_text("#login", "was revoked")
    assert not tab.get_property("#frame img", "hasAttribute('src')")
    submit_key(tab, "vidmod_wrong")
    tab.wait_for_text("#login", "is not valid")

    submit_key(tab, server.keys["kim"])
    tab.wait_for_text("#user", "kim")
    tab.wait_for_frame()
    assert tab.get_property("#segments", "children.length") == 0
    assert server.http.get(f"/v1/jobs/{job_id}/report").json()["segments"] == []
    wait_until(lambda: server.get_job(job_id)["claimed_by"] == "kim")
    tab.click("[data-command=signOut]")
    tab.wait_for_expression("document.querySelector('#login')?.open && !location.hash")
    assert server.get_job(job_id)["claimed_by"] is None

    submit_key(tab, server.key_store.add_key("bob", "reviewer"))
    tab.wait_for_text("#user", "bob")
    tab.wait_for_frame()
    tab.open(f"{server.url}#job={job_id}")
    tab.wait_for_text("#segments", "added")
    server.key_store.revoke_key("bob")


def test_tab_does_not_save_in_the_name_of_another_tabs_user(server, chromium, page, job_id):
    chromium.open(f"{server.url}#token={server.keys['kim']}&job={job_id}")
    chromium.press("n")
    headers = {"Authorization": f"Bearer {server.keys['ana']}"}
    page.request.post(f"{server.url}v1/session", headers=headers)  # replaces the shared cookie
    chromium.press("Control+s")
    chromium.wait_for_text("#user", "ana")
    assert server.http.get(f"/v1/jobs/{job_id}/report").json()["segments"] == []


def test_sign_in_reports_an_absent_server(server, chromium, page):
    chromium.goto(server.url)
    chromium.wait_for_expression(IS_LOGIN_OPEN)
    page.route("**/v1/session", lambda route: route.abort())
    submit_key(chromium, server.keys["kim"])
    chromium.wait_for_text("#login", "does not respond")


def test_admin_releases_a_claim(server, chromium, page, job_id):
    server(server.keys["kim"]).http.put(f"/v1/jobs/{job_id}/claim").raise_for_status()
    chromium.open(f"{server.url}#token={server.keys['ana']}&job={job_id}")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Release claim").click()
    wait_until(lambda: chromium.evaluate("1") and server.get_job(job_id)["claimed_by"] == "ana")


def test_submitter_downloads_results_and_is_asked_before_losing_an_upload(
    server, chromium, page, job_id
):
    statuses = []
    page.on("response", lambda response: statuses.append(response.status))
    chromium.goto(f"{server.url}#token={server.keys['shop']}&job={job_id}")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert (
        download.value.path().read_bytes() == server.http.get(f"/v1/jobs/{job_id}/output").content
    )
    chromium.wait_for_expression("document.querySelector('.thumbnail img')?.naturalWidth")
    commands = page.locator("[data-command]:visible").evaluate_all(
        "a => a.map(n => n.dataset.command)"
    )
    assert set(commands) == {"signOut", "deleteJob", "showAuditLog", "downloadOutput"}
    assert 403 not in statuses

    page.route("**/v1/jobs?name=*", lambda route: None)  # the upload stays in progress
    page.set_input_files(
        "#upload input", {"name": "b.png", "mimeType": "image/png", "buffer": b"x"}
    )
    chromium.wait_for_text("#tasks", "Uploading b.png")
    with page.expect_event("dialog") as dialog:
        chromium.evaluate("setTimeout(() => location.reload())")
    assert dialog.value.type == "beforeunload"
    dialog.value.dismiss()


def test_export_that_withdraws_a_reviewed_output_reopens_the_job(server, chromium, page, job_id):
    server.http.put(f"/v1/jobs/{job_id}/report", json={"reviewed": True}).raise_for_status()
    chromium.open(f"{server.url}#token={server.keys['ana']}&job={job_id}")
    chromium.press("n")
    with page.expect_download():
        page.get_by_role("button", name="Export").click()
    for note in ("withdrew the output", "reopened the file"):
        chromium.wait_for_text("#tasks", note)
    chromium.wait_for_text("#warning", "The output was removed")
    chromium.goto("about:blank")
    server.http.delete(f"/v1/jobs/{job_id}/claim")
    responses = iter(lambda: server.http.post("/v1/claims").content, b"")
    assert job_id in [json.loads(content)["id"] for content in responses]


def test_every_offered_export_can_be_written_for_a_still(server, chromium, job_id):
    chromium.open(f"{server.url}#token={server.keys['ana']}&job={job_id}")
    formats = chromium.evaluate("[...document.querySelector('#format')].map((n) => n.value)")
    statuses = [server.http.get(f"/v1/jobs/{job_id}/export/{f}").status_code for f in formats]
    assert set(statuses) == {200}, formats
