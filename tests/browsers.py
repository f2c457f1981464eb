"""Chromium and Firefox fixtures, found on the PATH and restricted to loopback hosts."""

import shutil

import pytest

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.push.connection.enabled": False,
    "fission.autostart": False,  # fewer processes
    "dom.ipc.processPrelaunch.enabled": False,
}


def find_program(*names):
    match = next(filter(None, map(shutil.which, names)), None)
    return match or pytest.skip(f"needs {names[0]} on the PATH")


@pytest.fixture(scope="session")
def firefox():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = find_program("firefox-esr", "firefox")
    options.add_argument("-headless")
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SE_OFFLINE", "SE_AVOID_STATS", "MOZ_CRASHREPORTER_DISABLE"):
            patch.setenv(name, "true")
        patch.setenv("no_proxy", "*")
        service = webdriver.FirefoxService(find_program("geckodriver"))
        driver = webdriver.Firefox(options, service)
    with driver:
        driver.set_window_size(1024, 760)
        yield driver


@pytest.fixture(scope="session")
def browser():
    """Chromium, shared by all tests because a process can run only one Playwright instance."""
    chromium = find_program("chromium", "google-chrome")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
