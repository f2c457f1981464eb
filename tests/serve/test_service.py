import base64
import io
import mimetypes
import signal
import sqlite3
import struct
import zipfile
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from tests import clips
from tests.serve.servers import Server, decode_image, encode_photo
from tests.waiting import TIMEOUT_SECONDS, wait_until
from vidmod.serve.access import Authenticator
from vidmod.serve.app import create_app
from vidmod.serve.config import Config
from vidmod.serve.context import Service
from vidmod.serve.keys import KeyStore

pytestmark = pytest.mark.server

LEFT, RIGHT = (0.05, 0.05, 0.45, 0.95), (0.55, 0.05, 0.95, 0.95)
HIDE_LEFT = "0-1@0,0,0.5,1"


def decode_frames(response, tmp_path):
    assert response.status_code == 200, response.text
    (tmp_path / "fetched").write_bytes(response.content)
    return clips.read_frames(tmp_path / "fetched")


def test_a_still_is_moderated_synchronously_and_not_stored(service):
    files = {"file": ("cat.png", encode_photo())}
    body = service.http.post("/v1/images", files=files, params={"hide": HIDE_LEFT}).json()
    image = decode_image(base64.b64decode(body["image"]))
    assert (body["decision"], body["media_type"]) == ("blur", "image/png")
    assert body["report"]["input"] == "cat.png"
    assert clips.measure_detail(image, LEFT) < 2 and clips.measure_detail(image, RIGHT) > 10
    assert not list((service.data / "jobs" / "scratch").iterdir())


def test_a_still_can_be_sent_and_returned_as_a_raw_body(service):
    params = {"hide": "0-1", "style": "fill", "color": "00ff00"}
    response = service.http.post(
        "/v1/images", content=encode_photo("JPEG"), params=params, headers={"Accept": "image/*"}
    )
    assert response.headers["Content-Type"] == "image/jpeg"
    assert response.headers["Vidmod-Decision"] == "blur"
    assert clips.measure_error(decode_image(response.content), (0, 255, 0)) < 3


def test_a_video_becomes_a_job_with_a_report_and_an_output(service, clip, tmp_path):
    id = service.submit(clip, "holiday.MOV", hide=HIDE_LEFT)
    assert service.wait_for_job(id)["decision"] == "blur"
    report = service.http.get(f"/v1/jobs/{id}/report")
    assert report.json()["input"] == "holiday.MOV"
    assert str(service.data) not in report.text
    output = service.http.get(f"/v1/jobs/{id}/output")
    assert 'filename="holiday.blurred.mp4"' in output.headers["Content-Disposition"]
    hidden = [clips.measure_detail(frame, LEFT) < 2 for frame in decode_frames(output, tmp_path)]
    assert hidden == [True] * 10 + [False] * 10


def test_an_edit_withdraws_the_output_until_it_is_rendered_again(service, clip, tmp_path):
    id = service.submit(clip, hide=HIDE_LEFT)
    job = f"/v1/jobs/{id}"
    service.wait_for_job(id)
    revision = {"If-Match": service.http.get(f"{job}/report").headers["ETag"]}
    edits = {"segments": [{"category": "violence", "start": 1.5, "end": 2}]}

    saved = service.http.put(f"{job}/report", json=edits, headers=revision)
    assert saved.json()["segments"][0]["decided"]
    assert service.http.get(f"{job}/output").status_code == 409
    assert service.http.put(f"{job}/report", json={}, headers=revision).status_code == 412

    service.http.put(f"{job}/report", json={"reviewed": True}).raise_for_status()
    assert service.wait_for_job(id)["reviewed"]
    frames = decode_frames(service.http.get(f"{job}/output"), tmp_path)
    # The edit removed the upload's `hide` range, so rendering must not apply it again.
    assert [clips.measure_detail(frame, LEFT) < 2 for frame in frames] == [False] * 15 + [True] * 5


def test_a_reviewer_threshold_overrides_the_upload_threshold(service, clip, tmp_path):
    id = service.submit(clip, detect="violence", threshold=0)
    job = service.wait_for_job(id)
    assert job["verdict"] == "flagged" and job["score"] < 1
    edits = {"thresholds": {"violence": 1}, "reviewed": True}
    assert service.http.put(f"/v1/jobs/{id}/report", json=edits).json()["verdict"] == "clean"
    service.wait_for_job(id)
    frames = decode_frames(service.http.get(f"/v1/jobs/{id}/output"), tmp_path)
    (tmp_path / "original").write_bytes(clip)
    assert clips.measure_error(frames, clips.read_frames(tmp_path / "original")) == 0


def test_a_rejected_job_has_no_output(service, clip):
    id = service.submit(clip)
    service.wait_for_job(id)
    segment = {"category": "violence", "start": 0, "end": 2, "action": "reject"}
    service.http.put(f"/v1/jobs/{id}/report", json={"segments": [segment], "reviewed": True})
    job = service.wait_for_job(id)
    assert (job["state"], job["decision"], job["output"]) == ("done", "reject", None)
    assert "rejected" in service.http.get(f"/v1/jobs/{id}/output").json()["detail"]
    archive = zipfile.ZipFile(io.BytesIO(service.http.get("/v1/clips").content))
    assert b"violent/" in archive.read("clips/clips.csv")


def test_a_corrupt_file_fails_only_its_own_job(service, clip):
    job = service.wait_for_job(service.submit(clip[:2000], "cut.mp4"))
    assert (job["state"], job["verdict"]) == ("failed", None)
    assert job["error"].startswith("cut.mp4: damaged")
    assert service.http.get(f"/v1/jobs/{job['id']}/output").json()["detail"] == job["error"]
    assert service.wait_for_job(service.submit(clip))["state"] == "done"


@pytest.mark.parametrize(
    ("path", "request_", "status", "cause"),
    [
        ("images", {"content": b"not a picture"}, 422, "upload: not a video or image"),
        ("images", {"content": b""}, 422, "empty"),
        ("images", {"content": bytes(1_000_001)}, 413, "limit of 1 MB"),
        ("jobs", {"content": iter([bytes(2**20)] * 3)}, 413, "limit of 3 MB"),
        ("jobs", {"files": {"video": b"x"}}, 400, "'file'"),
        ("jobs", {"files": {"file": b"x"}, "data": {"hide": "0-1"}}, 400, "go in the query"),
        ("jobs?threshold=2", {}, 400, "threshold"),
        ("jobs?treshold=0.2", {}, 400, "did you mean 'threshold'"),
        ("jobs?model=elsewhere", {}, 400, "unknown key 'model'"),
        ("jobs?hide=soon", {}, 400, "START-END"),
        ("jobs?detect=violense", {}, 400, "did you mean 'violence'"),
    ],
)
def test_an_invalid_request_returns_its_cause_and_stores_nothing(
    service, path, request_, status, cause
):
    before = len(service.list_jobs())
    response = service.http.post(f"/v1/{path}", **request_)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert len(service.list_jobs()) == before
    assert not list((service.data / "jobs" / "scratch").iterdir())


def test_a_video_sent_as_a_still_returns_415(service, clip):
    assert service.http.post("/v1/images", content=clip).status_code == 415


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("../../outside.mp4", "outside.mp4"),
        ("a\r\nSet-Cookie: b=c.mp4", "a  Set-Cookie: b=c.mp4"),
        ('Robert\'); DROP TABLE jobs; -- "драка".mp4',) * 2,
    ],
)
def test_an_upload_name_is_treated_as_plain_text(service, clip, name, expected_name):
    id = service.http.post("/v1/jobs", content=clip, params={"name": name}).json()["id"]
    assert service.wait_for_job(id)["name"] == expected_name
    stored = {path.name for path in (service.data / "jobs" / id).iterdir()}
    assert stored == {"input", "report.json", "output.mp4"}
    output = service.http.get(f"/v1/jobs/{id}/output")
    assert output.status_code == 200 and "Set-Cookie" not in output.headers


def test_deleting_a_job_removes_its_files_and_name(service, clip):
    id = service.submit(clip, "very-private-name.mp4")
    service.wait_for_job(id)
    assert service.http.get(f"/v1/jobs/{id}/preview?convert=true").status_code == 200
    assert service.http.delete(f"/v1/jobs/{id}").status_code == 204
    assert service.http.get(f"/v1/jobs/{id}").status_code == 404
    assert not (service.data / "jobs" / id).exists()
    files = [path for path in service.data.rglob("*") if path.is_file()]
    assert not [path for path in files if b"very-private-name" in path.read_bytes()]


@pytest.mark.parametrize(
    ("format", "start"),
    [("webvtt", b"WEBVTT"), ("cmx3600", b"TITLE: clip.mp4"), ("matte", b"\0\0\0"), ("html", b"<!")],
)
def test_a_job_can_be_exported(service, clip, format, start):
    id = service.wait_for_job(service.submit(clip, hide=HIDE_LEFT))["id"]
    assert service.http.get(f"/v1/jobs/{id}/export/{format}").content.startswith(start)


def test_health_metrics_and_documentation(service):
    def get_metric(name, **labels):
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and s.labels == labels)

    before = get_metric("vidmod_images_total", decision="allow")
    service.http.post("/v1/images", content=encode_photo())
    assert get_metric("vidmod_images_total", decision="allow") == before + 1
    assert get_metric("vidmod_request_seconds_count", handler="moderate_image", status="200") > 0
    done = [job for job in service.wait_for_all_jobs() if job["state"] == "done"]
    assert get_metric("vidmod_jobs", state="done") == len(done)
    assert service.http.get("/health").json() == {"status": "ok"}
    schema = service.http.get("/openapi.json").json()
    assert "/v1/images" in schema["paths"] and "Report" in schema["components"]["schemas"]


def test_a_405_response_lists_the_allowed_methods(service):
    assert service.http.patch("/v1/jobs/any").headers["Allow"] == "DELETE, GET"


def test_scripts_are_served_as_javascript_despite_system_mime_types(tmp_path):
    mimetypes.add_type("text/plain", ".js")  # as the registry of some Windows machines does
    service = Service(Config(tmp_path))
    with closing(service.queue.store):
        app = create_app(service, Authenticator(KeyStore(tmp_path), None, "admin"))
        response = TestClient(app, "http://localhost").get("/page/main.js")
    assert response.headers["Content-Type"].startswith("text/javascript")


def test_a_full_queue_returns_429_and_a_running_job_can_be_deleted(tmp_path, clip):
    one_second = clips.write_video(
        tmp_path / "second.ts", 1, size=(320, 240), audio=None
    ).read_bytes()
    with Server("serve", "--data", tmp_path, "--detect", "none", "--max-queue", 1) as server:
        running = server.submit(one_second * 900, hide="0-900")
        assert 0 < wait_until(lambda: server.get_job(running)["progress"]) <= 1
        queued = server.submit(clip)
        response = server.http.post("/v1/jobs", content=clip)
        assert response.status_code == 429 and response.headers["Retry-After"]
        assert server.http.post("/v1/images", content=encode_photo()).status_code == 200

        assert server.get_job(running)["state"] == "running"
        server.http.delete(f"/v1/jobs/{running}")
        assert server.wait_for_job(queued)["state"] == "done"
        assert not (tmp_path / "jobs" / running).exists()


def test_a_job_over_the_time_limit_fails_with_that_cause(tmp_path, clip):
    with Server("serve", "--data", tmp_path, "--detect", "none", "--time-limit", 0.001) as server:
        error = server.wait_for_job(server.submit(clip))["error"]
    assert error == "clip.mp4: not finished within the time limit of 0.001 s"


def test_shutdown_does_not_wait_for_a_stalled_download(tmp_path, clip):
    padded = clip + struct.pack(">I4s", 30_000_008, b"free") + bytes(30_000_000)
    with Server("serve", "--data", tmp_path, "--detect", "none") as server:
        id = server.wait_for_job(server.submit(padded))["id"]
        with server.http.stream("GET", f"/v1/jobs/{id}/preview") as download:
            assert download.headers["Content-Length"] == str(len(padded))
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(TIMEOUT_SECONDS) == 0


def test_a_locked_or_newer_data_directory_is_rejected(service, cli, tmp_path):
    second = cli("serve", "--data", service.data, "--detect", "none", "--port", 0)
    assert second.returncode == 2 and "in use by another vidmod" in second.stderr
    sqlite3.connect(tmp_path / "jobs.sqlite").execute("PRAGMA user_version = 99").connection.close()
    later = cli("serve", "--data", tmp_path, "--detect", "none", "--port", 0)
    assert later.returncode == 2 and "later release" in later.stderr
