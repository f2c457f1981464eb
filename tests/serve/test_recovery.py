import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests import clips
from tests.conftest import ROOT
from tests.serve.servers import Server
from tests.waiting import wait_until
from vidmod.jobs.executor import MAX_ATTEMPTS
from vidmod.report import Report, Segment
from vidmod.serve.config import Config
from vidmod.serve.queue.job import JobRequest
from vidmod.serve.queue.job_queue import JobQueue


@pytest.mark.server
def test_uploads_survive_a_kill_a_full_disk_and_a_receiver_outage():
    command = [sys.executable, ROOT / "tools/stress_serve.py", "--uploads", "84", "--clients", "8"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "accepted: 84;" in result.stdout and "no connection" in result.stdout


@pytest.mark.server
def test_a_killed_server_leaves_no_worker(tmp_path):
    with Server("serve", "--data", tmp_path, "--detect", "none") as server:
        workers = psutil.Process(server.process.pid).children()
        assert workers
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, workers)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class SimulatedCrash(BaseException):
    pass


def raise_crash(*args, **kwargs):
    raise SimulatedCrash


def add_job(queue, name="clip.mp4"):
    with queue.create_temporary_directory() as directory:
        (directory / "input").write_bytes(b"content")
        return queue.add_upload(directory, JobRequest(name, "admin")).id


def test_a_job_that_keeps_crashing_the_server_fails(tmp_path):
    queue = JobQueue(Config(tmp_path))
    id, next_id = add_job(queue, "huge.mp4"), add_job(queue)
    for _ in range(MAX_ATTEMPTS):
        assert queue.start_job().id == id
        queue.store.close()
        queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        assert queue.start_job().id == next_id
        assert queue.get_job(id).error == "huge.mp4: the server stopped while reading it, 3 times"


@pytest.mark.parametrize("database", ["missing", "backup"])
def test_files_that_the_database_does_not_list_are_kept(tmp_path, caplog, database):
    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        ids = [add_job(queue)]
        shutil.copy(tmp_path / "jobs.sqlite", tmp_path / "backup")
        ids.append(add_job(queue))
    (tmp_path / "jobs/notes").mkdir()
    (tmp_path / "jobs.sqlite").rename(tmp_path / "latest")
    if database == "backup":
        (tmp_path / "backup").rename(tmp_path / "jobs.sqlite")
    JobQueue(Config(tmp_path)).store.close()
    [record] = caplog.records
    assert record.jobs == sorted(ids[1:] if database == "backup" else ids)
    assert (tmp_path / "jobs/notes").exists()

    (tmp_path / "latest").replace(tmp_path / "jobs.sqlite")
    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        assert queue.store.list_ids() == set(ids)
        assert [queue.get_files(id).source.read_bytes() for id in ids] == [b"content"] * 2


@pytest.mark.server
def test_a_restored_backup_neither_discards_edits_nor_serves_a_withdrawn_output(tmp_path, clip):
    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        id = add_job(queue)
    queue.get_files(id).source.write_bytes(clip)
    command, url = ("serve", "--data", tmp_path, "--detect", "none"), f"/v1/jobs/{id}"
    shutil.copy(tmp_path / "jobs.sqlite", tmp_path / "before_scan")
    with Server(*command) as server:
        assert server.wait_for_job(id)["output"]
        shutil.copy(tmp_path / "jobs.sqlite", tmp_path / "before_edit")
        segments = [{"category": "violence", "start": 0, "end": 2}]
        server.http.put(f"{url}/report", json={"segments": segments}).raise_for_status()

    shutil.copy(tmp_path / "before_edit", tmp_path / "jobs.sqlite")
    with Server(*command) as server:
        assert server.http.get(f"{url}/output").status_code == 409
        job = server.get_job(id)
        assert (job["decision"], job["output"]) == (
            server.http.get(f"{url}/report").json()["decision"],
            None,
        )
        server.http.put(f"{url}/report", json={"reviewed": True}).raise_for_status()
        assert server.wait_for_job(id)["output"]
        assert server.http.get(f"{url}/output").status_code == 200

    shutil.copy(tmp_path / "before_scan", tmp_path / "jobs.sqlite")
    with Server(*command) as server:
        assert server.wait_for_job(id)["state"] == "done"
        (tmp_path / "output.mp4").write_bytes(server.http.get(f"{url}/output").content)
    assert max(map(clips.measure_detail, clips.read_frames(tmp_path / "output.mp4"))) < 4


def test_rows_of_a_restored_backup_are_updated_from_their_files(tmp_path):
    def reject_input(report):
        segment = Segment(category="violence", start=0, end=1, action="reject")
        return report.replace(segments=[segment]).normalize()

    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        edited_id, deleted_id, unchanged_id = ids = [add_job(queue) for _ in range(3)]
        for id in ids:
            report = Report(input="clip.mp4", verdict="clean").normalize()
            report.save(queue.get_files(id).report)
            queue.record_scan(id, report)
            queue.finish_job(id)
        shutil.copy(tmp_path / "jobs.sqlite", tmp_path / "backup")
        queue.save_edits(edited_id, reject_input, render=False)
        queue.delete_job(deleted_id, "admin")
        queue.get_files(unchanged_id).report.touch()
        expected = queue.store.list_scanned_jobs()[-1]
    (tmp_path / "backup").replace(tmp_path / "jobs.sqlite")
    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        assert queue.get_job(edited_id).decision == "reject"
        assert queue.get_job(deleted_id).state == "failed"
        assert queue.store.list_scanned_jobs()[-1] == expected  # its retention did not restart


def test_a_crash_does_not_lose_an_added_job_or_keep_a_deleted_one(tmp_path, monkeypatch, caplog):
    queue = JobQueue(Config(tmp_path))
    with closing(queue.store), monkeypatch.context() as patch:
        deleted_id = add_job(queue)
        patch.setattr(shutil, "rmtree", raise_crash)
        patch.setattr(Path, "rename", raise_crash)
        with pytest.raises(SimulatedCrash):
            queue.delete_job(deleted_id, "admin")
        with pytest.raises(SimulatedCrash):
            add_job(queue)
    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        [added_id] = queue.store.list_ids()
    assert list(tmp_path.rglob("input")) == [tmp_path / "jobs" / added_id / "input"]
    assert not caplog.records


def test_a_crash_during_an_edit_withdraws_the_output_before_the_report_changes(
    tmp_path, monkeypatch
):
    def add_segment(report):
        return report.replace(segments=[Segment(category="violence", start=0, end=1)])

    def crash_after_rename(path, target, replace=Path.replace):
        replace(path, target)
        if target == report_path:
            raise SimulatedCrash

    queue = JobQueue(Config(tmp_path))
    with closing(queue.store):
        id = add_job(queue)
        report_path = queue.get_files(id).report
        Report(input="clip.mp4", verdict="clean").save(report_path)
        queue.store.record_output(id, "output.mp4")
        queue.finish_job(id)
        monkeypatch.setattr(Path, "replace", crash_after_rename)
        with pytest.raises(SimulatedCrash):
            queue.save_edits(id, add_segment, render=False)
        assert Report.load(report_path).segments
        assert queue.get_job(id).output is None
