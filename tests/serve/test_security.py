import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.assertions import raises_code
from tests.serve.servers import Server, encode_photo
from vidmod.serve.launch import Address

pytestmark = pytest.mark.server

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def token_server(tmp_path_factory):
    data = tmp_path_factory.mktemp("locked")
    with Server("serve", "--data", data, "--detect", "none", token=TOKEN) as server:
        yield server


@pytest.fixture
def other_origin(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "video"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
    ids=str,
)
def test_cross_site_headers_return_403(service, headers):
    assert service.http.get("/v1/jobs", headers=headers).status_code == 403
    assert service.http.post("/v1/jobs", content=encode_photo(), headers=headers).status_code == 403


def test_loopback_hosts_and_links_to_the_page_are_allowed(service):
    own_origin = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert service.http.get("/v1/jobs", headers=own_origin).status_code == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert service.http.get("/", headers=link).status_code == 200


def test_a_non_loopback_address_requires_a_strong_token():
    for host in ("0.0.0.0", "", "::", "moderation.example"):
        with raises_code("authentication_required"):
            Address(host, 0).create_listener()
    with raises_code("weak_token"):
        Address("0.0.0.0", 0, "secret")


@pytest.mark.parametrize("path", ["/v1/jobs", "/metrics", "/v1/clips"])
def test_data_routes_require_the_token(token_server, path):
    assert token_server.http.get(path).status_code == 401
    assert token_server.http.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert (
        token_server.http.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code != 401
    )
    assert token_server.http.get("/health").status_code == 200


@pytest.mark.browser
def test_the_api_documentation_loads_offline(token_server, page):
    page.goto(f"{token_server.url}docs")
    expect(page.get_by_text("/v1/images")).to_be_visible()
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()


@pytest.mark.browser
def test_a_cross_origin_page_can_neither_read_nor_post(service, page, other_origin):
    id = service.wait_for_job(service.submit(encode_photo()))["id"]
    before = len(service.list_jobs())
    script = """async ([base, id]) => {
        const outcome = (promise) => promise.then(() => "read", () => "refused");
        const image = Object.assign(new Image(), { src: `${base}v1/jobs/${id}/preview` });
        await outcome(fetch(`${base}v1/jobs`, { method: "POST", mode: "no-cors", body: "x" }));
        return Promise.all([outcome(fetch(`${base}v1/jobs`)), outcome(image.decode())]);
    }"""
    page.goto(other_origin)
    assert page.evaluate(script, [service.url, id]) == ["refused", "refused"]
    assert len(service.list_jobs()) == before

    page.goto(f"{service.url}health")
    assert page.evaluate(script, [service.url, id]) == ["read", "read"]
    assert len(service.list_jobs()) == before + 1
