"""A server with keys, object storage and webhooks, configured by environment variables."""

import base64
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from tests import clips
from tests.serve.servers import Server, encode_photo
from tests.stores import Bucket, Site, run_web_server, store  # noqa: F401
from tests.waiting import TIMEOUT_SECONDS, wait_until
from vidmod.serve.keys import KeyStore

pytestmark = pytest.mark.server

TOKEN = "a-token-for-the-tests"
SECRET = f"whsec_{base64.b64encode(bytes(range(32))).decode()}"
ROLES = {"shop": "submitter", "forum": "submitter", "ann": "reviewer", "bob": "reviewer"}
LAST_FRAME = {"category": "violence", "start": 0.75, "end": 1}


@pytest.fixture(scope="module")
def platform(tmp_path_factory, store):  # noqa: F811
    data, events, bucket, site = tmp_path_factory.mktemp("platform"), [], Bucket(), Site()
    keys = {name: KeyStore(data).add_key(name, role) for name, role in ROLES.items()} | {
        "admin": TOKEN
    }

    def receive_webhook(request):
        events.append(Webhook(SECRET).verify(request.body, dict(request.headers)))
        return 204, {}, b""

    with run_web_server(receive_webhook) as receiver, run_web_server(site) as site.url:
        options = {
            "DATA": data,
            "MODEL": "offline",
            "TOKEN": TOKEN,
            "STALL_LIMIT": 2,
            "MAX_UPLOAD": 1,
            "WEBHOOK": receiver,
            "WEBHOOK_SECRET": SECRET,
            "READ_FROM": f"{bucket.url}/in/{{key}}/ {site.url}/public/",
            "WRITE_TO": f"{bucket.url}/out/",
        }
        with Server("serve", env={f"VIDMOD_{k}": str(v) for k, v in options.items()}) as server:
            clients = {name: server(key) for name, key in keys.items()}
            yield SimpleNamespace(
                **clients, server=server, data=data, events=events, bucket=bucket, site=site
            )


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return clips.write_video(
        tmp_path_factory.mktemp("clip") / "a.mp4", 1, fps=4, audio=None
    ).read_bytes()


def get_event_types(platform, id):
    return [event["type"] for event in platform.events if event["data"]["id"] == id]


def test_a_submitter_can_access_only_its_own_jobs_on_every_route(platform, clip):
    id = platform.shop.wait_for_job(platform.shop.submit(clip))["id"]
    paths = platform.server.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "{id}" in path]
    assert len(routes) > 10
    for method, path in routes:
        url = path.format(id=id, format="csv")
        assert platform.forum.http.request(method, url).status_code == 404, url
    assert id in [job["id"] for job in platform.shop.list_jobs()]
    for query in ({}, {"owner": "shop"}, {"search": id}):
        listed = platform.forum.http.get("/v1/jobs", params=query).json()["jobs"]
        assert {job["owner"] for job in listed} <= {"forum"}


def test_each_role_is_limited_to_its_permissions(platform, clip):
    job = f"/v1/jobs/{platform.shop.wait_for_job(platform.shop.submit(clip))['id']}"
    reviewer_requests = [
        ("GET", f"{job}/preview"),
        ("GET", f"{job}/preview/crop?time=0&box=0&box=0&box=1&box=1"),
        ("PUT", f"{job}/report"),
        ("POST", f"{job}/render"),
    ]
    for method, url in [*reviewer_requests, ("GET", "/v1/clips"), ("POST", "/v1/claims")]:
        assert platform.shop.http.request(method, url, json={}).status_code == 403, url
    for method, url in [("DELETE", job), ("POST", "/v1/jobs")]:
        assert platform.ann.http.request(method, url).status_code == 403
    assert platform.admin.http.delete(job).status_code == 204


@pytest.mark.parametrize(
    "query",
    [
        "detect=none",
        "vote=clip",
        "mask=thesis",
        "kernel=1",
        "style=pixelate",
        "margin=0",
        "keep_clear=0,0,1,0.5",
    ],
)
@pytest.mark.parametrize("route", ["jobs", "images"])
def test_a_submitter_cannot_weaken_the_policy(platform, route, query):
    assert (
        platform.shop.http.post(f"/v1/{route}?{query}", content=encode_photo()).status_code == 403
    )


def test_a_submitter_gets_the_lower_of_two_thresholds(platform, clip):
    ids = platform.shop.submit(clip), platform.shop.submit(clip, threshold=1)
    default, requested = (platform.shop.wait_for_job(id)["explanation"]["text"] for id in ids)
    assert re.search("The rule for violence .* score of 0.*", default)[0] in requested


def test_a_submitter_can_lower_the_threshold_and_add_manual_ranges(platform, clip):
    id = platform.shop.submit(clip, threshold=0, hide="0-1@0,0,0.1,0.1")
    assert platform.shop.wait_for_job(id)["verdict"] == "flagged"
    segments = platform.shop.http.get(f"/v1/jobs/{id}/report").json()["segments"]
    assert {segment["status"] for segment in segments} == {"detected", "manual"}


def test_keys_are_hashed_and_can_be_revoked_while_the_server_runs(platform, cli):
    data = "--data", platform.data
    key = cli("keys", "add", "temp", "--role", "reviewer", *data).stdout.strip()
    assert key not in (platform.data / "keys.json").read_text()
    assert platform.server(key).http.get("/v1/jobs").status_code == 200
    assert cli("keys", "revoke", "temp", *data).returncode == 0
    assert platform.server(key).http.get("/v1/jobs").status_code == 401
    assert "revoked" in cli("keys", "list", *data).stdout.splitlines()[-1]
    assert cli("keys", "add", "shop", *data).returncode == 2


def test_the_audit_log_and_the_log_record_each_actor_and_action(platform, clip):
    id = platform.shop.wait_for_job(platform.shop.submit(clip))["id"]
    job = f"/v1/jobs/{id}"
    platform.ann.http.get(f"{job}/preview").raise_for_status()
    platform.ann.http.put(f"{job}/report", json={"segments": [LAST_FRAME]}).raise_for_status()
    platform.bob.http.post(f"{job}/render").raise_for_status()
    platform.shop.wait_for_job(id)
    platform.shop.http.get(f"{job}/output").raise_for_status()
    platform.shop.http.delete(job).raise_for_status()
    history = platform.ann.http.get(f"{job}/history").json()
    assert [f"{e['who']} {e['action']}" for e in history if e["who"] != "vidmod"] == [
        "shop uploaded",
        "ann viewed",
        "ann ruled",
        "bob rendered",
        "shop downloaded",
        "shop deleted",
    ]
    assert platform.forum.http.get(f"{job}/history").status_code == 404
    lines = [json.loads(line) for line in platform.server.log.splitlines()]
    assert all(line["time"] and line["level"] for line in lines)
    assert [line["message"] for line in lines if line.get("job") == id][:3] == [
        "uploaded",
        "started",
        "done",
    ]
    wait_until(lambda: "job.deleted" in get_event_types(platform, id))
    assert (
        get_event_types(platform, id)[0] == "job.done"
        and get_event_types(platform, id).count("job.done") == 2
    )


def test_concurrent_claims_return_distinct_jobs(platform, clip):
    for _ in range(4):
        platform.shop.wait_for_job(platform.shop.submit(clip, threshold=0))
    with ThreadPoolExecutor() as threads:
        reviewers = [platform.ann, platform.bob] * 2
        jobs = list(threads.map(lambda client: client.http.post("/v1/claims").json(), reviewers))
    assert len({job["id"] for job in jobs}) == 4
    claimed_job_url = f"/v1/jobs/{jobs[0]['id']}"
    assert platform.bob.http.put(f"{claimed_job_url}/report", json={}).status_code == 423
    platform.ann.http.delete(f"{claimed_job_url}/claim").raise_for_status()
    assert platform.bob.http.put(f"{claimed_job_url}/report", json={}).status_code == 200


def test_an_idempotency_key_creates_one_job(platform, clip):
    def upload(client=platform.shop, content=clip, **params):
        return client.http.post(
            "/v1/jobs", content=content, params=params, headers={"Idempotency-Key": "once"}
        )

    with ThreadPoolExecutor() as threads:
        [id] = {response.json()["id"] for response in threads.map(lambda _: upload(), range(6))}
    assert upload().headers["Idempotent-Replayed"] == "true"
    assert upload(content=clip + b" ").status_code == upload(hide="0-1").status_code == 422
    assert upload(platform.forum).json()["id"] != id


def test_stalled_uploads_time_out_without_blocking_others(platform, clip):
    host, port = platform.server.http.base_url.host, platform.server.http.base_url.port
    start = f"POST /v1/jobs HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {TOKEN}\r\n"
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection((host, port))) for _ in range(101)]
        for connection in stalled:
            connection.sendall(f"{start}Content-Length: 1000\r\n\r\nx".encode())
        platform.shop.submit(clip)
        assert {connection.recv(12) for connection in stalled} == {b"HTTP/1.1 408"}
    wait_until(lambda: not list((platform.data / "jobs/scratch").iterdir()))


def test_a_connection_with_incomplete_headers_is_closed(platform):
    address = platform.server.http.base_url.host, platform.server.http.base_url.port
    partial_request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
    with ExitStack() as stack:
        silent, first, second = (
            stack.enter_context(socket.create_connection(address, TIMEOUT_SECONDS))
            for _ in range(3)
        )
        first.sendall(partial_request)
        second.sendall(partial_request + b"\r\n")
        response = HTTPResponse(second)
        response.begin()
        assert response.status == 200 and response.read()
        second.sendall(partial_request)
        assert [connection.recv(1) for connection in (silent, first, second)] == [b""] * 3


def submit_urls(platform, **locations):
    urls = {k: v if "://" in v else f"{platform.bucket.url}/{v}" for k, v in locations.items()}
    return platform.shop.http.post("/v1/jobs", params=urls)


def test_an_s3_job_sends_a_webhook_and_edits_update_the_bucket(platform, clip, tmp_path):
    bucket = platform.bucket
    bucket["in/shop/a.mp4"] = clip
    id = submit_urls(
        platform, input="in/shop/a.mp4", output="out/a.mkv", report="out/a.json"
    ).json()["id"]
    assert wait_until(lambda: get_event_types(platform, id)) == ["job.done"]
    assert bucket["out/a.mkv"].startswith(b"\x1a\x45\xdf\xa3"), "the .mkv suffix selects Matroska"

    platform.ann.http.put(f"/v1/jobs/{id}/report", json={"segments": [LAST_FRAME]})
    wait_until(lambda: json.loads(bucket["out/a.json"])["rulings"])
    assert not bucket.list_keys("out/a.mkv")
    platform.ann.http.put(f"/v1/jobs/{id}/report", json={"reviewed": True})
    assert platform.shop.wait_for_job(id)["state"] == "done"
    (tmp_path / "a.mkv").write_bytes(bucket["out/a.mkv"])
    frames = clips.read_frames(tmp_path / "a.mkv")
    assert [clips.measure_detail(frame) < 2 for frame in frames] == [False] * 3 + [True]

    platform.ann.http.put(f"/v1/jobs/{id}/report", json={"segments": [LAST_FRAME | {"start": 0}]})
    platform.shop.http.delete(f"/v1/jobs/{id}").raise_for_status()
    assert not bucket.list_keys("out/a.mkv")


def test_a_job_does_not_overwrite_an_existing_object(platform, clip):
    platform.bucket["in/shop/b.mp4"], platform.bucket["out/b.mp4"] = clip, b"another's"
    id = submit_urls(platform, input="in/shop/b.mp4", output="out/b.mp4").json()["id"]
    assert "already exists" in platform.shop.wait_for_job(id)["error"]
    platform.ann.http.put(f"/v1/jobs/{id}/report", json={"segments": [LAST_FRAME]})
    platform.shop.http.delete(f"/v1/jobs/{id}").raise_for_status()
    assert platform.bucket["out/b.mp4"] == b"another's"


@pytest.mark.parametrize(
    "locations",
    [
        {"input": "in/forum/a.mp4"},
        {"input": "in/shop/../forum/a.mp4"},
        {"input": "in/shop/a.mp4", "output": "in/shop/b.mp4"},
        {"input": "in/shop/a.mp4", "report": "outer/a.json"},
    ],
)
def test_a_url_outside_the_allowed_prefixes_returns_403(platform, locations):
    assert submit_urls(platform, **locations).status_code == 403


def test_downloads_check_redirects_and_size_and_retry_after_503(platform, clip):
    site = platform.site
    site.pages = {
        "/public/out": (302, {"Location": "/private"}, b""),
        "/public/endless": (200, {"Content-Length": None}, bytes(2_000_000)),
        "/public/a.mp4?sig=secret": (503, {}, b""),
        "/private": clip,
    }
    for path, cause in {"out": "may not be read", "endless": "limit of 1 MB"}.items():
        id = submit_urls(platform, input=f"{site.url}/public/{path}").json()["id"]
        assert cause in platform.shop.wait_for_job(id)["error"]
    assert "/private" not in site.requested_paths

    id = submit_urls(platform, input=f"{site.url}/public/a.mp4?sig=secret").json()["id"]
    assert "503" in wait_until(lambda: platform.shop.get_job(id)["error"])
    site.pages["/public/a.mp4?sig=secret"] = clip
    job = platform.shop.wait_for_job(id)
    assert (job["state"], job["name"]) == ("done", "a.mp4")
    assert "secret" not in json.dumps([job, platform.events]) + platform.server.log
