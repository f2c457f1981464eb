"""The environment variables of `vidmod serve`."""

import pytest
from typer.main import get_command

from tests.assertions import raises_code
from vidmod.cli import app


def parse_arguments(*arguments):
    return get_command(app).commands["serve"].make_context("serve", list(arguments)).params


@pytest.mark.parametrize("url", ["tcp://127.0.0.1:80", "udp://[::1]:80"])
def test_variables_of_a_kubernetes_service_change_no_option(monkeypatch, url):
    expected = parse_arguments()
    for name, value in {
        "PORT": url,
        "PORT_80_TCP": url,
        "PORT_80_TCP_ADDR": "127.0.0.1",
        "PORT_80_TCP_PORT": "80",
        "PORT_80_TCP_PROTO": "tcp",
        "SERVICE_HOST": "127.0.0.1",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_HTTP": "80",
    }.items():
        monkeypatch.setenv(f"VIDMOD_{name}", value)
    assert parse_arguments() == expected
    assert parse_arguments("--port", "81")["port"] == 81


def test_port_is_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("VIDMOD_PORT", "81")
    assert parse_arguments()["port"] == 81


@pytest.mark.parametrize("port", ["http", "65536", "tcp://127.0.0.1:80"])
def test_invalid_port_is_rejected(port):
    with raises_code("invalid_option"):
        parse_arguments("--port", port)
