"""A full disk, retention limits, and a data directory from release 0.1.0."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests import clips
from tests.serve.servers import Server, encode_photo
from tests.waiting import wait_until
from vidmod.errors import VidmodError
from vidmod.jobs.executor import ProcessExecutor
from vidmod.options.models import Options
from vidmod.report import Segment
from vidmod.serve import page_tasks
from vidmod.serve.config import Config
from vidmod.serve.queue import disk, tasks
from vidmod.serve.queue.job import JobRequest
from vidmod.serve.queue.job_queue import JobQueue
from vidmod.serve.queue.maintenance import DAY_SECONDS, backfill_jobs, enforce_retention
from vidmod.serve.queue.store import JobFilter
from vidmod.utils.files import hash_file
from vidmod.utils.progress import ignore_progress

pytestmark = pytest.mark.server

RELEASED = Path(__file__).parents[1] / "released/0.1.0/service"
SEGMENT = {"category": "violence", "start": 0, "end": 1}


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("requires permission to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill_disk(directory):
    with suppress(OSError), (directory / "filler").open("ab", 0) as filler:
        while True:
            filler.write(bytes(2**16))
    assert shutil.disk_usage(directory).free == 0


def test_a_full_disk_returns_507_and_the_server_recovers_unattended(small_disk, clip):
    command = "serve", "--data", small_disk / "data", "--detect", "none"
    with Server(*command) as server:
        finished_ids = [server.wait_for_job(server.submit(clip))["id"] for _ in range(3)]
        for worker in (workers := psutil.Process(server.process.pid).children()):
            worker.suspend()
        interrupted_id = server.submit(clip)
        wait_until(lambda: server.get_job(interrupted_id)["state"] == "running")
        fill_disk(small_disk)
        for worker in workers:
            worker.resume()
        assert "No space left" in wait_until(lambda: server.get_job(interrupted_id)["error"])
        assert server.get_job(interrupted_id)["state"] == "queued"
        fill_disk(small_disk)
        for route, content in (("jobs", clip), ("jobs", iter([clip])), ("images", clip)):
            response = server.http.post(f"/v1/{route}", content=content)
            assert response.status_code == 507 and response.headers["Retry-After"]
        url = f"/v1/jobs/{finished_ids[0]}"
        before = server.get_job(finished_ids[0]), server.http.get(f"{url}/report").json()
        for edits in ({"reviewed": True}, {"segments": [SEGMENT]}):
            assert server.http.put(f"{url}/report", json=edits).status_code == 507
        assert (server.get_job(finished_ids[0]), server.http.get(f"{url}/report").json()) == before
        assert [server.http.get(path).status_code for path in ("/health", "/ready")] == [200, 503]
        assert server.http.get(f"/v1/jobs/{finished_ids[0]}/output").status_code == 200
        assert server.http.delete(f"/v1/jobs/{finished_ids[0]}").status_code == 204
        server.process.kill()
    fill_disk(small_disk)
    with Server(*command) as server:
        for id in finished_ids[1:]:
            fill_disk(small_disk)
            assert server.http.delete(f"/v1/jobs/{id}").status_code == 204
        (small_disk / "filler").unlink()
        assert server.wait_for_job(interrupted_id)["state"] == "done"
        assert server.http.get("/ready").status_code == 200


def test_an_edit_on_a_full_disk_keeps_a_local_output(small_disk, tmp_path_factory, clip):
    paths = [small_disk / name for name in ("clip.mp4", "clip.json", "output.mp4")]
    paths[0].write_bytes(clip)
    queue = JobQueue(Config(tmp_path_factory.mktemp("data")))
    with closing(queue.store):
        id = queue.add_local_file("clip.mp4", *paths).id
        tasks.scan_job(
            queue.get_files(id), "clip.mp4", Options.from_keywords(detect="none"), ignore_progress
        )
        queue.store.record_output(
            id, tasks.render_job(queue.get_files(id), Options(), ignore_progress)
        )
        queue.finish_job(id)
        before = queue.get_job(id), [path.read_bytes() for path in paths]
        fill_disk(small_disk)
        with pytest.raises(VidmodError, check=disk.is_full):
            queue.save_edits(id, lambda r: r.replace(segments=[Segment(**SEGMENT)]), render=True)
        assert (queue.get_job(id), [path.read_bytes() for path in paths]) == before


def test_a_full_disk_is_recognized_from_each_writer_in_a_worker(small_disk, tmp_path_factory, clip):
    options, all_tasks = {"detect": "none", "hide": "0-1"}, []
    for index, content in enumerate(
        [clip, encode_photo(), encode_photo("JPEG"), encode_photo("TIFF")]
    ):
        (directory := small_disk / str(index)).mkdir()
        files = tasks.JobFiles(
            directory, directory / "input", tmp_path_factory.mktemp("r") / "r.json"
        )
        files.source.write_bytes(content)
        tasks.scan_job(files, "name", Options.from_keywords(**options), ignore_progress)
        all_tasks += [
            partial(tasks.render_job, files, Options()),
            partial(tasks.render_job, files, Options.from_keywords(reencode=True)),
            partial(page_tasks.create_preview, files, True, Options()),
        ]
    fill_disk(small_disk)
    with closing(ProcessExecutor(1)) as executor:
        errors = [executor.submit(task, 600).exception() for task in all_tasks]
    assert [error for error in errors if not disk.is_full(error)] == []


@pytest.mark.parametrize(
    ("limit", "expected_deleted"),
    [
        ({}, []),
        ({"keep_days": 2}, ["old", "reviewed"]),
        ({"keep_megabytes": 0.0085}, ["reviewed"]),
        ({"keep_megabytes": 0}, ["downloaded", "old", "reviewed"]),
    ],
)
def test_retention_keeps_jobs_that_await_review(tmp_path, limit, expected_deleted):
    def make_columns(days, **columns):
        return {
            "state": "done",
            "verdict": "clean",
            "ended": time.time() - days * DAY_SECONDS,
        } | columns

    jobs = {
        "flagged": make_columns(9, verdict="flagged"),
        "borderline": make_columns(9, doubts=1),
        "claimed": make_columns(9, claimed_until=time.time() + 60),
        "unsent edits": make_columns(9, unsent_edits=1),
        "reviewed": make_columns(8, verdict="flagged", reviewed="2020-01-01T00:00:00Z"),
        "old": make_columns(3),
        "fresh": make_columns(0),
        "downloaded": make_columns(0),
        "queued": {},
    }
    queue, ids = JobQueue(Config(tmp_path, **limit)), {}
    with closing(queue.store):
        for name, columns in jobs.items():
            with queue.create_temporary_directory() as directory:
                (directory / "input").write_bytes(bytes(1000))
                ids[name] = queue.add_upload(directory, JobRequest(name, "admin")).id
            if columns:
                queue.store._update(ids[name], **columns)
        queue.store.audit_log.add_event(ids["downloaded"], "admin", "downloaded")
        enforce_retention(queue)
        assert (
            sorted(name for name, id in ids.items() if not queue.store.get_job(id))
            == expected_deleted
        )
        assert (
            sorted(n for n, id in ids.items() if not queue.get_files(id).directory.exists())
            == expected_deleted
        )
        assert all(
            queue.store.audit_log.list_events(ids[name])[-1].action == "deleted"
            for name in expected_deleted
        )
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            queue.store.database.write("DELETE FROM history")


def test_the_data_directory_of_a_killed_0_1_0_server_is_migrated(tmp_path):
    def get_redacted_flags(name):
        output = server.http.get(f"/v1/jobs/{jobs[name]['id']}/output").raise_for_status()
        (tmp_path / "output").write_bytes(output.content)
        return [
            int(clips.measure_detail(frame) < 4) for frame in clips.read_frames(tmp_path / "output")
        ]

    data = shutil.copytree(RELEASED, tmp_path / "data")
    with closing(sqlite3.connect(shutil.copy(data / "jobs.sqlite", tmp_path))) as database:
        database.row_factory = sqlite3.Row
        stored = [dict(row) for row in database.execute("SELECT * FROM jobs")]
    assert [row["state"] for row in stored] == ["done", "done", "failed", "running", "queued"]

    with Server("serve", "--data", data, "--detect", "none") as server:
        jobs = {job["name"]: job for job in server.wait_for_all_jobs()}
        for row in stored[:3]:
            columns = ("id", "state", "error", "verdict", "decision", "score", "output")
            assert [jobs[row["name"]][column] for column in columns] == [
                row[column] for column in columns
            ]
        assert [get_redacted_flags("running.mp4"), get_redacted_flags("queued.mp4")] == [
            [1, 1, 0, 0],
            [1, 0, 0, 0],
        ]
        assert server.http.get("/v1/jobs?search=üBUNG").json()["total"] == 1
        assert server.http.post("/v1/claims").json()["name"] == "Flagged Übung.mp4"

        reviewed = f"/v1/jobs/{jobs['reviewed.mp4']['id']}"
        history = server.http.get(f"{reviewed}/history").json()
        assert [event["action"] for event in history] == ["uploaded", "ruled"]
        server.http.post(f"{reviewed}/render").raise_for_status()
        assert server.wait_for_job(jobs["reviewed.mp4"]["id"])["reviewed"]
        assert get_redacted_flags("reviewed.mp4") == [0, 0, 1, 1]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_released_jobs_get_hashes_and_explanations(tmp_path, release):
    data = shutil.copytree(RELEASED.parents[1] / release / "service", tmp_path / "data")
    with closing((queue := JobQueue(Config(data))).store) as store:
        store.database.write(
            "UPDATE jobs SET sha256 = NULL, explanation = NULL"
        )  # as if not copied
        ids = store.list_unexplained_ids()
        backfill_jobs(queue, iter(ids))
        assert len(ids) >= 2 and not store.list_unexplained_ids()
        for id in ids:
            sha256 = hash_file(queue.get_files(id).source)
            [job] = [
                job for job in store.list_jobs(job_filter=JobFilter(sha256=sha256)) if job.id == id
            ]
            assert (
                sha256 in job.explanation.text and "version: not recorded" in job.explanation.text
            )
            assert store.audit_log.list_events(id)[0].note is None
