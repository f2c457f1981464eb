import pytest
from playwright.sync_api import expect

from tests import clips
from tests.serve.servers import Server
from tests.waiting import TIMEOUT_SECONDS


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return clips.write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", 2, fps=10).read_bytes()


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    data = tmp_path_factory.mktemp("service")
    options = "--model", "offline", "--max-upload", 3, "--max-image", 1
    with Server("serve", "--data", data, "--detect", "none", *options) as server:
        server.data = data
        yield server


@pytest.fixture
def page(browser):
    """A browser tab that must end with no script error and no request to another host."""
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    errors, urls = [], []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:", "file:")) for url in urls)
