"""Stores other than Amazon's, and Windows paths."""

import hashlib
import ntpath
import os
import ssl
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
import trustme

from tests.stores import run_web_server
from vidmod.storage import get_relative_name, s3
from vidmod.utils import files


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server context that boto3 trusts. It sends checksums differently over plain HTTP."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return context


@pytest.fixture
def credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tests")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3._get_client.cache_clear()
    yield
    s3._get_client.cache_clear()


@pytest.mark.parametrize("size", [1000, 9 * 2**20], ids=["single", "multipart"])
def test_compatible_store_gets_a_sha256_and_no_amazon_checksum(
    credentials, tls, tmp_path, monkeypatch, size
):
    requests = []

    def respond(request):
        requests.append(request)
        return 200, {"ETag": "1"}, b"<Result><UploadId>1</UploadId></Result>"

    (path := tmp_path / "a.mp4").write_bytes(bytes(size))
    with run_web_server(respond, tls=tls) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        s3.S3Object("s3://bucket/a.mp4").upload(path)
        s3.S3Object("s3://bucket/a.mp4").download(tmp_path / "copy.mp4")
    assert sum(len(request.body) for request in requests if request.command == "PUT") == size
    for request in requests:
        assert "checksum" not in str(request.headers).lower()
        assert request.headers["x-amz-content-sha256"] == hashlib.sha256(request.body).hexdigest()


def test_amazon_client_keeps_its_checksums(credentials):
    assert s3._get_client().meta.config.request_checksum_calculation == "when_supported"


class AbsoluteWindowsPath(PureWindowsPath):
    def absolute(self):
        return self


def test_paths_on_different_windows_drives_are_absolute(monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath))
    assert get_relative_name(Path("D:/in/a.mp4"), Path("D:/out")) == r"..\in\a.mp4"
    assert get_relative_name(Path("D:/in/a.mp4"), Path("E:/out")) == r"D:\in\a.mp4"
    paths = map(AbsoluteWindowsPath, ["D:/in/a/1.mp4", "E:/2.mp4", "D:/in/b/3.mp4"])
    assert files.get_common_directory(paths) == r"D:\in"
