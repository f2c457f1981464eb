"""A real S3 server (SeaweedFS) and a real web server, on loopback. Tests import these fixtures."""

import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.waiting import wait_until
from vidmod.storage import s3

SEAWEEDFS_ARGUMENTS = """server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
    -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=1000 -volume.minFreeSpace=0
    -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock
    -filer.localSocket=filer.sock"""
_server_environment = {}  # one server for all the modules that import the fixture


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_seaweedfs(directory):
    """Start SeaweedFS in `directory`. Yield an environment that restricts boto3 to it."""
    weed = shutil.which("weed") or pytest.skip("needs SeaweedFS's weed on the PATH")
    secret = secrets.token_hex()
    user = {"name": "tests", "actions": ["Admin", "Read", "Write", "List"]}
    user["credentials"] = [{"accessKey": "tests", "secretKey": secret}]
    (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
    parts = [
        f"{part}.port{grpc}"
        for part in ("master", "volume", "filer", "s3")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(parts, find_free_ports(len(parts)), strict=True))
    command = [*SEAWEEDFS_ARGUMENTS.split(), *(f"-{part}={port}" for part, port in ports.items())]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
    }
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen([weed, *command], cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or is_listening(ports["s3.port"]))
            assert server.poll() is None, (directory / "log").read_text()
            yield environment
        finally:
            server.kill()


class Bucket:
    def __init__(self):
        self.name = f"test-{secrets.token_hex(4)}"
        self.url, self.client = f"s3://{self.name}", s3._get_client()
        self.client.create_bucket(Bucket=self.name)

    def __setitem__(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def __getitem__(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def list_keys(self, prefix=""):
        entries = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return sorted(entry["Key"] for entry in entries if "/.vidmod/" not in entry["Key"])


@pytest.fixture(scope="module")
def store(request, tmp_path_factory):
    """Point this process and its children at the S3 server."""
    if not _server_environment:
        request.config.add_cleanup((stack := ExitStack()).close)
        _server_environment.update(
            stack.enter_context(run_seaweedfs(tmp_path_factory.mktemp("s3")))
        )
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in _server_environment.items():
            patch.setenv(name, value)
        s3._get_client.cache_clear()
        yield
    s3._get_client.cache_clear()


@pytest.fixture
def bucket(store):
    yield Bucket()
    s3._get_client.cache_clear()  # a test may have changed the environment


@contextmanager
def run_web_server(respond, port=0, tls=None):
    """Yield the URL of a server. `respond(request)` returns the status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # answers `Expect: 100-continue`

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = respond(self)
            self.send_response(status)
            for name, value in (
                {"Content-Length": len(body), "Connection": "close"} | headers
            ).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body)

        do_POST = do_PUT = do_HEAD = do_DELETE = do_GET  # noqa: N815

        def log_message(self, *message):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Site:
    def __init__(self):
        self.pages, self.requested_paths = {}, []

    def __call__(self, request):
        self.requested_paths.append(request.path)
        page = self.pages.get(request.path, (404, {}, b""))
        return (200, {}, page) if isinstance(page, bytes) else page


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An HTTPS server that this process and its children trust. It serves its `pages`."""
    import trustme

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with run_web_server(site := Site(), tls=tls) as site.url:
        yield site
