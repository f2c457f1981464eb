"""vidmod opens no network connection, for any input."""

import os
import socket
import subprocess
import sys

import pytest

from tests import clips
from tests.assertions import raises_code
from vidmod.errors import InputError

# Logs and blocks every attempt to connect, or to fork a process that could.
AUDIT_SCRIPT = """
import sys

def audit(event, args):
    sends = event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "urllib.Request")
    if sends or event == "os.fork":
        with open(sys.argv[1], "a") as log:
            print(event, args, file=log)
        raise OSError("refused by the test")

sys.addaudithook(audit)
exec(sys.argv[2])
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def record_connections(tmp_path, code):
    """Return the connection attempts of `code`, run with a new HOME and no telemetry opt-outs."""
    opt_outs = ("CI", "TF_BUILD", "JENKINS_URL", "GITHUB_ACTIONS")
    environment = {
        k: v for k, v in os.environ.items() if k not in opt_outs and "TELEMETRY" not in k
    }
    (home := tmp_path / "home").mkdir()
    (log := tmp_path / "attempts").touch()
    command = [sys.executable, "-c", AUDIT_SCRIPT, log, code]
    subprocess.run(command, env=environment | {"HOME": str(home)}, cwd=tmp_path, check=False)
    return log.read_text()


def test_audit_hook_records_a_connection(tmp_path, listener):
    code = f"import socket; socket.socket().connect({listener.getsockname()})"
    assert "socket.connect" in record_connections(tmp_path, code)


@pytest.mark.slow
def test_blurring_with_a_model_makes_no_connection(tmp_path):
    clips.write_video(tmp_path / "in.mp4")
    code = "import vidmod; vidmod.blur('in.mp4', 'out.mp4', model='offline', hide='0-1')"
    assert record_connections(tmp_path, code) == ""
    assert (tmp_path / "out.mp4").exists()
    assert not (tmp_path / "home" / "intel").exists()  # where OpenVINO keeps a telemetry id


@pytest.mark.parametrize(
    "script",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{}:{}/a.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile http://{}:{}/a.ts\n",
    ],
)
def test_a_playlist_opens_no_url(tmp_path, read_samples, listener, script):
    (path := tmp_path / "list.mp4").write_text(script.format(*listener.getsockname()))
    with raises_code("playlist", InputError):
        read_samples(path)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize("name", ["-dash.mp4", "cam1:12:30.mp4", "pipe:0.mp4", "%03d 映像.mp4"])
def test_file_name_is_not_parsed_as_an_option_or_url(tmp_path, redact_file, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    source = clips.write_video(tmp_path / name, 0.2).relative_to(tmp_path)
    assert clips.measure_detail(clips.read_frames(redact_file(source, "0-1")[0])[0]) < 2
