"""Single files in S3, over HTTP and in pipes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from botocore.exceptions import EndpointConnectionError

import vidmod
from tests.assertions import raises_code
from tests.stores import find_free_ports
from vidmod import storage
from vidmod.errors import InputError, OutputError, RejectedError, UsageError
from vidmod.report import Report, Segment
from vidmod.storage import TransferError, UnreachableError, UrlAllowlist, s3
from vidmod.utils.files import write_text

HIDE_OPTIONS = {"detect": "none", "hide": "0-0.5"}
HIDE_FLAGS = ("--detect", "none", "--hide", "0-0.5")


@pytest.mark.server
def test_cli_reads_and_writes_s3_without_local_files(bucket, clip, read_blur_flags, cli):
    bucket["in/ça va? #1.mp4"] = clip
    source, output, report = (
        f"{bucket.url}/{key}" for key in ("in/ça va? #1.mp4", "out/", "r.json")
    )
    result = cli("blur", source, "-o", output, "--report", report, *HIDE_FLAGS)
    assert result.returncode == 0, result.stderr
    assert f"{output}ça va? #1.mp4" in result.stdout
    assert read_blur_flags(bucket["out/ça va? #1.mp4"]) == [1, 1, 0, 0]
    assert json.loads(bucket["r.json"])["input"] == source
    head = bucket.client.head_object(Bucket=bucket.name, Key="out/ça va? #1.mp4")
    assert head["ContentType"] == "video/mp4"
    assert not list(Path().iterdir())


@pytest.mark.server
def test_object_is_replaced_and_removed_like_a_local_file(bucket, clip, read_blur_flags):
    bucket["a"] = clip
    source, output = f"{bucket.url}/a", f"{bucket.url}/a.blurred.mp4"
    vidmod.scan(source, **HIDE_OPTIONS).save(report := f"{bucket.url}/a.json")
    assert vidmod.render(source, report).output.path == output
    with raises_code("output_exists") as caught:
        vidmod.blur(source, detect="none")
    assert caught.value.path == output
    with raises_code("output_is_input"):
        vidmod.blur(source, source, **HIDE_OPTIONS, force=True)
    assert read_blur_flags(bucket["a.blurred.mp4"]) == [1, 1, 0, 0]
    assert vidmod.blur(clip, output, detect="none", force=True).notes == [f"replaced {output}"]
    assert read_blur_flags(bucket["a.blurred.mp4"]) == [0, 0, 0, 0]

    rejecting = [Segment(category="violence", start=0, end=1, action="reject")]
    with pytest.raises(RejectedError, match=f"removed {output}"):
        vidmod.render(source, Report.load(report).replace(segments=rejecting), force=True)
    assert bucket.list_keys() == ["a", "a.json"]


@pytest.mark.server
def test_failed_upload_leaves_no_object_or_parts(bucket):
    def fail_later_parts(params, **_):
        sent.append(params["PartNumber"])
        if sent[0] != params["PartNumber"]:  # parts are sent at once, in any order
            raise EndpointConnectionError(endpoint_url="the store")

    sent, target = [], storage.parse_location(f"{bucket.url}/big")
    bucket["big"] = b"earlier"
    Path("big").write_bytes(content := os.urandom(9 * 2**20))
    bucket.client.meta.events.register("before-parameter-build.s3.UploadPart", fail_later_parts)
    with pytest.raises(UnreachableError):
        target.upload(Path("big"))
    assert len(sent) == 2 and bucket["big"] == b"earlier"
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")

    bucket.client.meta.events.unregister("before-parameter-build.s3.UploadPart", fail_later_parts)
    target.upload(Path("big"))
    with storage.open_local_copy(target) as copy:
        assert copy.read_bytes() == content


@pytest.mark.server
def test_s3_errors_state_their_cause(bucket, clip, monkeypatch):
    bucket["bad.mp4"] = clip[:900]
    with pytest.raises(InputError, match=f"^{bucket.url}/bad.mp4: damaged"):
        vidmod.scan(f"{bucket.url}/bad.mp4", **HIDE_OPTIONS)
    with pytest.raises(InputError, match="no such object"):
        vidmod.scan(f"{bucket.url}/absent.mp4", **HIDE_OPTIONS)
    for name, value, error_type, cause in [
        ("AWS_SECRET_ACCESS_KEY", "wrong", TransferError, "check the credentials"),
        (
            "AWS_ENDPOINT_URL",
            f"http://127.0.0.1:{find_free_ports(1)[0]}",
            UnreachableError,
            "connect",
        ),
        ("AWS_ACCESS_KEY_ID", "", UsageError, "no credentials"),
    ]:
        monkeypatch.setenv(name, value)
        s3._get_client.cache_clear()
        with pytest.raises(error_type, match=cause):
            vidmod.blur(clip, f"{bucket.url}/out.mp4", **HIDE_OPTIONS)


def test_signed_url_is_followed_and_its_query_is_not_stored(site, clip, read_blur_flags):
    site.pages = {"/my%20clip.mp4?sig=secret": (302, {"Location": "/real"}, b""), "/real": clip}
    report = vidmod.blur(f"{site.url}/my%20clip.mp4?sig=secret", **HIDE_OPTIONS)
    assert report.input == f"{site.url}/my%20clip.mp4"
    assert read_blur_flags(Path("my clip.blurred.mp4").read_bytes()) == [1, 1, 0, 0]


def test_http_errors_state_their_cause(site, clip, monkeypatch):
    site.pages = {
        "/short": (200, {"Content-Length": len(clip) + 1}, clip),
        "/plain": (302, {"Location": site.url.replace("https", "http")}, b""),
        "/loop": (302, {"Location": "/loop"}, b""),
        "/busy": (503, {}, b""),
    }
    for path, error_type, cause in [
        ("/absent?sig=secret", InputError, "/absent: the server answered 404"),
        ("/short", UnreachableError, "complete"),
        ("/plain", TransferError, "not https"),
        ("/loop", TransferError, "redirects"),
        ("/busy", UnreachableError, "503"),
    ]:
        with pytest.raises(error_type, match=cause):
            vidmod.blur(site.url + path, "out.mp4", **HIDE_OPTIONS)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(TransferError, match="certificate"):
        vidmod.scan(f"{site.url}/short", **HIDE_OPTIONS)
    assert not list(Path().iterdir())


def test_url_never_creates_a_local_directory(site, clip):
    for output in (f"{site.url}/a.mp4", "gs://bucket/a.mp4"):
        with pytest.raises(UsageError, match="s3://"):
            vidmod.blur(clip, output, **HIDE_OPTIONS)
    with pytest.raises(OutputError, match="local file"):
        write_text(Path("s3://bucket/a.csv"), "")
    assert not list(Path().iterdir())


def run_piped(content, *arguments):
    command = [sys.executable, "-m", "vidmod", *arguments]
    return subprocess.run(command, input=content, capture_output=True, check=False)


@pytest.mark.parametrize("extra_flags", [(), ("--time-limit", "60")])
def test_stdout_contains_only_the_video(clip, read_blur_flags, extra_flags):
    result = run_piped(
        clip, "blur", "-", "-o", "-", "--report", "r.json", *HIDE_FLAGS, *extra_flags
    )
    assert result.returncode == 0, result.stderr
    assert read_blur_flags(result.stdout) == [1, 1, 0, 0] and b"unchecked" not in result.stdout
    assert Report.load("r.json").input == "-"


@pytest.mark.slow
def test_report_can_be_piped_and_a_failure_writes_no_stdout(clip, read_blur_flags):
    Path("a.mp4").write_bytes(clip)
    report = run_piped(clip, "scan", "-", "--report", "-", *HIDE_FLAGS).stdout
    assert read_blur_flags(run_piped(report, "render", "a.mp4", "-", "-o", "-").stdout) == [
        1,
        1,
        0,
        0,
    ]
    failed = run_piped(clip[:900], "blur", "-", "-o", "-", *HIDE_FLAGS)
    assert (failed.returncode, failed.stdout) == (1, b"")
    assert failed.stderr.startswith(b"vidmod: -: damaged")
    assert run_piped(clip, "blur", "-", "-o", "-", "--json").returncode == 2


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("s3://media/in/a.mp4", True),
        ("s3://media/in/day 1/a..b.mp4", True),
        ("s3://media/inner/a.mp4", False),
        ("s3://media/in/../private/a.mp4", False),
        ("s3://media/in/", False),
        ("s3://own/shop/a.mp4", True),
        ("s3://own/other/a.mp4", False),
        ("https://CDN.example:443/v/a.mp4?sig=1", True),
        ("http://cdn.example/v/a.mp4", False),
        ("https://cdn.example:8443/v/a.mp4", False),
        ("https://cdn.example.other.example/v/a.mp4", False),
        ("https://cdn.example@other.example/v/a.mp4", False),
        ("https://cdn.example/v/../private", False),
        ("https://cdn.example/v/%2e%2e/private", False),
        ("https://cdn.example/v/..%2fprivate", False),
        ("media/in/a.mp4", False),
        ("-", False),
    ],
)
def test_allowlist_accepts_only_urls_under_a_prefix(url, allowed):
    prefixes = UrlAllowlist.from_urls(
        ["s3://media/in", "s3://own/{key}/", "https://cdn.example/v/"]
    )
    assert prefixes.for_owner("shop").is_allowed(url) == allowed
    assert not UrlAllowlist().is_allowed(url)
