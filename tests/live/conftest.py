import json
import shutil
import signal
import socket
import subprocess
from types import SimpleNamespace

import pytest
import trustme

from tests.live.helpers import stream_through_fifo
from tests.waiting import wait_until
from vidmod.cli import STATUS_BY_ERROR, app
from vidmod.errors import VidmodError

PASSWORD = "hunter2secret"


def get_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """MediaMTX on loopback, which asks everyone for a password."""

    password = PASSWORD

    def __init__(self, directory):
        self.ports = {name: get_free_port() for name in ("rtsp", "rtmp", "rtmps", "hls", "srt")}
        permissions = [{"action": "publish"}, {"action": "read"}]
        authority, self.trust, pem = (
            trustme.CA(),
            directory / "trust.pem",
            str(directory / "server.pem"),
        )
        authority.cert_pem.write_to_path(self.trust)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
        settings = {
            "rtmpEncryption": "optional",
            "rtmpServerKey": pem,
            "rtmpServerCert": pem,
            **{f"{name}Address": f"127.0.0.1:{port}" for name, port in self.ports.items()},
            "rtspTransports": ["tcp"],
            "hlsVariant": "mpegts",
            "hlsAlwaysRemux": True,
            "webrtc": False,
            "authInternalUsers": [{"user": "crew", "pass": PASSWORD, "permissions": permissions}],
            "paths": {
                "all_others": None,
                "encrypted": {"srtReadPassphrase": PASSWORD, "srtPublishPassphrase": PASSWORD},
            },
        }
        self.settings, self.log = directory / "mediamtx.yml", directory / "mediamtx.log"
        self.settings.write_text(json.dumps(settings))

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(["mediamtx", self.settings], stdout=log)
        wait_until(lambda: "[SRT] listener opened" in self.log.read_text())

    def stop(self):
        self.process.kill()
        self.process.wait()

    def wait_for(self, name):
        wait_until(lambda: f"publishing to path '{name}'" in self.log.read_text())

    def url(self, protocol, name, verb="read"):
        host = f"127.0.0.1:{self.ports[protocol]}"
        return {
            "rtsp": f"rtsp://crew:{PASSWORD}@{host}/{name}",
            "rtmp": f"rtmp://{host}/{name}?user=crew&pass={PASSWORD}",
            "rtmps": f"rtmps://localhost:{self.ports['rtmps']}/{name}?user=crew&pass={PASSWORD}",
            "srt": f"srt://{host}?streamid={verb}:{name}:crew:{PASSWORD}",
            "hls": f"http://crew:{PASSWORD}@{host}/{name}/index.m3u8",
        }[protocol]


@pytest.fixture
def server(tmp_path):
    if not shutil.which("mediamtx"):
        pytest.skip("needs MediaMTX, which is on conda-forge")
    server = Server(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["file", "pipe"])
def open_input(request, tmp_path):
    """Return a function that gives a file's path, or a FIFO with its content."""
    return lambda path: path if request.param == "file" else stream_through_fifo(path, tmp_path)


@pytest.fixture
def run_live(capfd):
    """Return a function that runs `vidmod live --detect none` in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run_command(*arguments):
        with pytest.raises((SystemExit, VidmodError)) as raised:
            app(["live", *map(str, arguments), "--detect", "none"])
        error, stderr = raised.value, capfd.readouterr().err
        if isinstance(error, SystemExit):
            return SimpleNamespace(returncode=error.code, stderr=stderr)
        status = STATUS_BY_ERROR.get(type(error), 1)
        return SimpleNamespace(returncode=status, stderr=stderr + error.format_with_flags())

    yield run_command
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def manage_process():
    """Return a function that registers a process to be killed when the test ends."""
    processes = []
    yield lambda process: processes.append(process) or process
    for process in processes:
        process.kill()
        process.wait()
