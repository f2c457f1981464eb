"""Concurrent writers of one S3 object, and proxies that alter the store's responses."""

import http.client
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

import vidmod
from tests.assertions import raises_code
from tests.serve.servers import Server
from tests.stores import run_web_server
from tests.waiting import wait_until
from vidmod.errors import OutputError
from vidmod.jobs.run import run_archive
from vidmod.serve.queue import transfers
from vidmod.serve.queue.tasks import JobFiles
from vidmod.storage import S3Object, UrlAllowlist, s3
from vidmod.utils.progress import ignore_progress

pytestmark = pytest.mark.server


@pytest.fixture
def proxy(bucket, monkeypatch):
    """A proxy that capitalizes header names, as Go's HTTP library does."""
    store_address = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc
    behavior = SimpleNamespace(delete_status=None, drops_metadata=False)

    def forward(request):
        if request.command == "DELETE" and behavior.delete_status:
            return behavior.delete_status, {}, b""
        with closing(http.client.HTTPConnection(store_address)) as connection:
            connection.request(request.command, request.path, request.body, dict(request.headers))
            response = connection.getresponse()
            headers = {name.title(): value for name, value in response.getheaders()}
            headers.pop("Transfer-Encoding", None)
            if behavior.drops_metadata:
                headers.pop("X-Amz-Meta-Vidmod-Stamp", None)
            return response.status, headers, response.read()

    with run_web_server(forward) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        s3._get_client.cache_clear()
        yield behavior


def publish_job(bucket, job_id, content):
    """Publish the output of a service job, and return a function that withdraws it."""
    Path(job_id).write_bytes(content)
    job = SimpleNamespace(id=job_id, output=job_id, output_url=f"{bucket.url}/a", report_url=None)
    arguments = job, JobFiles.from_directory(Path()), UrlAllowlist.from_urls([bucket.url])
    transfers.upload_results(*arguments, ignore_progress)
    job.output = None
    return lambda was_published=True: transfers.propagate_edits(*arguments, was_published)


def test_job_output_is_removed_behind_a_proxy(bucket, proxy):
    withdraw = publish_job(bucket, "job", b"unredacted")
    assert bucket.list_keys() == ["a"]
    withdraw()
    assert bucket.list_keys() == []


def test_archive_output_is_recognized_behind_a_proxy(bucket, proxy, clip):
    bucket["in/a.mp4"], output = clip, f"{bucket.url}/out/a.mp4"
    for hide, expected_notes in [("0-0.5", []), ("0-1", [f"replaced {output}"])]:
        options = {"detect": "none", "hide": hide}
        [report] = run_archive(f"{bucket.url}/in/", f"{bucket.url}/out/", options=options)
        assert (report.verdict, report.notes) == ("unchecked", expected_notes)


@pytest.mark.parametrize(("status", "code"), [(204, "removal_failed"), (403, "transfer_failed")])
def test_failed_removal_is_reported(bucket, proxy, status, code):
    withdraw = publish_job(bucket, "job", b"unredacted")
    proxy.delete_status = status
    with raises_code(code):
        withdraw()


def test_lost_metadata_is_reported(bucket, proxy):
    withdraw = publish_job(bucket, "job", b"unredacted")
    proxy.drops_metadata = True
    with raises_code("removal_failed"):
        withdraw()
    bucket.client.delete_object(Bucket=bucket.name, Key="a")
    with raises_code("metadata_lost"):
        publish_job(bucket, "job", b"unredacted")


def test_withdrawal_keeps_the_object_of_another_writer(bucket):
    withdraw = publish_job(bucket, "job", b"unredacted")
    bucket["a"] = b"foreign"
    withdraw(was_published=False)
    assert bucket["a"] == b"foreign"
    bucket.client.delete_object(Bucket=bucket.name, Key="a")
    publish_job(bucket, "other", b"other")
    withdraw()
    assert bucket["a"] == b"other"


@pytest.mark.parametrize(
    ("fault", "code"),
    [({"delete_status": 403}, "transfer_failed"), ({"drops_metadata": True}, "removal_failed")],
)
def test_job_shows_a_failed_removal_until_it_succeeds(bucket, proxy, clip, tmp_path, fault, code):
    def receive_webhook(request):
        message = json.loads(request.body)
        errors.append((message["type"], message["data"]["error"]))
        return 200, {}, b""

    errors, env = [], {"VIDMOD_WEBHOOK_SECRET": "whsec_" + "a" * 32}
    command = "serve", "--data", tmp_path / "data", "--detect", "none", "--write-to", bucket.url
    with (
        run_web_server(receive_webhook) as url,
        Server(*command, "--webhook", url, env=env) as server,
    ):
        id = server.submit(clip, output=f"{bucket.url}/a.mp4", report=f"{bucket.url}/a.json")
        assert server.wait_for_job(id)["error"] is None
        vars(proxy).update(fault)
        segments = [{"category": "violence", "start": 0, "end": 1}]
        server.http.put(f"/v1/jobs/{id}/report", json={"segments": segments}).raise_for_status()
        error = wait_until(lambda: server.get_job(id)["error"])
        assert f"{bucket.url}/a.mp4" in error
        if not proxy.drops_metadata:
            assert json.loads(bucket["a.json"])["segments"]
        wait_until(lambda: ("job.changed", error) in errors)
        assert (
            f'"action":"transfer_failed","detail":"{code}"'
            in server.http.get(f"/v1/jobs/{id}/history").text
        )

        vars(proxy).update(delete_status=None, drops_metadata=False)
        wait_until(lambda: server.get_job(id)["error"] is None)
        assert bucket.list_keys() == ["a.json"]
        assert json.loads(bucket["a.json"])["segments"]


def run_concurrently(monkeypatch, *writers):
    """Start each upload after all writers have checked the object. Return the error codes."""
    barrier = threading.Barrier(len(writers), timeout=60)

    def upload(*args, real=S3Object.upload, **kwargs):
        barrier.wait()
        real(*args, **kwargs)

    def get_error_code(writer):
        try:
            writer()
        except OutputError as error:
            return error.code
        return None

    monkeypatch.setattr(S3Object, "upload", upload)
    with ThreadPoolExecutor(len(writers)) as executor:
        return list(executor.map(get_error_code, writers))


@pytest.mark.parametrize("size", [1, 9 * 2**20], ids=["one part", "multipart"])
def test_one_of_two_jobs_with_one_output_fails(bucket, monkeypatch, size):
    contents = [b"1" * size, b"2" * size]
    codes = run_concurrently(
        monkeypatch,
        lambda: publish_job(bucket, "first", contents[0]),
        lambda: publish_job(bucket, "second", contents[1]),
    )
    assert set(codes) == {None, "output_exists"}
    assert bucket["a"] == contents[codes.index(None)]


def test_one_of_two_calls_with_one_output_fails(bucket, clip, monkeypatch):
    def blur():
        vidmod.blur(clip, f"{bucket.url}/a.mp4", detect="none")

    assert set(run_concurrently(monkeypatch, blur, blur)) == {None, "output_exists"}
