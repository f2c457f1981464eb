"""A real two-node Ray cluster, which uses only loopback addresses."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests import clips
from tests.conftest import ROOT
from tests.jobs.tasks import get_core_counts, run_forever
from tests.serve.servers import Server, decode_image, encode_photo
from tests.stores import bucket, store  # noqa: F401
from tests.waiting import wait_until
from vidmod.utils.resources import WORKER_BYTES

ray = pytest.importorskip("ray")

pytestmark = pytest.mark.server

OPTIONS = ("--model", "offline", "--hide", "0-0.5", "--json")


@pytest.fixture(scope="module")
def cluster(request):
    from ray.cluster_utils import Cluster

    if shutil.which("weed"):  # the nodes must start with its address and keys
        request.getfixturevalue("store")
    # Ray's Unix sockets need a shorter path than pytest's temporary directories have.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as directory:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback, on any system
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # The dashboard process queries cloud metadata addresses even when it is disabled.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **options: None)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)  # for tasks defined in tests
        patch.setenv("RAY_TMPDIR", directory)
        # A dead node refuses the checks at once. A busy node keeps the default timeout for each.
        patch.setenv("RAY_health_check_initial_delay_ms", "1000")
        patch.setenv("RAY_health_check_period_ms", "300")
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
        nodes = Cluster(initialize_head=True, head_node_args=node)
        try:
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


def find_writing_worker(node, output_directory):
    """Return the worker process of `node` that has a partial output open, if any."""
    if not any(output_directory.rglob("*.part")):  # polling the open files would take a whole core
        return None
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in raylet.children(recursive=True):
        try:
            if any(
                file.path.endswith(".part") and ".work" in file.path
                for file in process.open_files()
            ):
                return process
        except psutil.NoSuchProcess:
            continue
    return None


def parse_reproducible_fields(lines):
    """Return the reports in `lines` without their times and their outputs' hashes."""
    reports = [json.loads(line) | {"scanned": None} for line in lines.splitlines()]
    for report in reports:
        (report.get("output") or {}).update(rendered=None, sha256=None)
    return reports


def test_results_match_a_local_run_when_a_node_dies(cluster, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for index in range(4):
        clips.write_video(f"in/{index}.mp4", 2 + index / 5, size=(320, 240))
    for index in range(4, 10):
        shutil.copy(f"in/{index % 4}.mp4", f"in/{index}.mp4")
    Path("in/bad.mp4").write_bytes(b"not a video")
    local = cli("blur", "in", "-o", "out", *OPTIONS)
    Path("out").rename("local")

    command = ("blur", "in", "-o", "out", *OPTIONS, "--ray", cluster.address)
    with (
        Path("stdout").open("w") as stdout,
        subprocess.Popen([sys.executable, "-m", "vidmod", *command], stdout=stdout) as driver,
    ):
        try:
            [node] = cluster.worker_nodes
            wait_until(lambda: find_writing_worker(node, Path("out"))).kill()
            cluster.remove_node(node, allow_graceful=False)
            assert driver.wait(120) == local.returncode == 1
        finally:
            driver.kill()
    lines = Path("stdout").read_text()
    assert sorted(json.loads(line)["input"] for line in lines.splitlines()) == sorted(
        map(str, Path("in").iterdir())
    )
    assert parse_reproducible_fields(lines) == parse_reproducible_fields(local.stdout)
    outputs = [path for path in Path("out").iterdir() if path.name != ".vidmod"]
    assert len(outputs) == 10
    for path in outputs:  # compare pixels, as x264 is not byte-for-byte deterministic
        assert (
            clips.measure_error(
                clips.read_frames(path), clips.read_frames(Path("local", path.name))
            )
            < 1
        )
    assert not list(Path("out").rglob("*.part"))

    resumed = cli(*command)
    assert resumed.stdout == lines
    assert "(10 already done)" in resumed.stderr


def test_worker_processes_are_reused_between_files(cluster, tmp_path, monkeypatch):
    from vidmod.jobs import cluster as runner
    from vidmod.jobs.archive import FileJob
    from vidmod.jobs.run import run_jobs
    from vidmod.options.models import Options
    from vidmod.utils.progress import ignore_progress

    def record_worker_pids(*args, real=runner._run_on_node):
        result = real(*args)
        workers = [p.pid for p in psutil.Process().children() if "spawn_main" in str(p.cmdline())]
        return type(result)(result.report.replace(reason=str(workers)))

    monkeypatch.setattr(runner, "_run_on_node", record_worker_pids)
    jobs = [FileJob(str(clips.write_video(tmp_path / "clip.mp4", 1)))] * 8
    results = list(
        run_jobs(jobs, Options.from_keywords(model="offline"), ignore_progress, ray=cluster.address)
    )
    processes = {result.report.reason for result in results}
    assert "[]" not in processes
    assert len(processes) <= 2


def test_a_task_reserves_memory_gets_one_core_and_is_killed_by_cancel(cluster, tmp_path):
    from vidmod.jobs.cluster import RayExecutor
    from vidmod.options.models import Options

    def get_reserved_bytes():
        return ray.cluster_resources()["memory"] - ray.available_resources().get("memory", 0)

    pid_path = tmp_path / "pid"
    with closing(RayExecutor(cluster.address, Options.from_keywords(detect="none"))) as executor:
        assert executor.submit(get_core_counts, 60).result()[0] == 1
        future = executor.submit(partial(run_forever, pid_path), 600)
        process = psutil.Process(
            int(wait_until(lambda: pid_path.exists() and pid_path.read_text()))
        )
        wait_until(lambda: get_reserved_bytes() == WORKER_BYTES)
        assert future.cancel()
        with pytest.raises(CancelledError):
            future.result()
        wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


def test_an_s3_prefix_is_processed_and_resumed_on_a_cluster(cluster, bucket, cli):  # noqa: F811
    bucket["in/a.png"] = bucket["in/b.png"] = encode_photo()
    locations = (
        f"{bucket.url}/in/",
        "-o",
        f"{bucket.url}/out/",
        "--report",
        f"{bucket.url}/reports/",
    )
    command = "blur", *locations, "--detect", "none", "--hide", "0-1", "--ray", cluster.address
    first = cli(*command)
    assert first.returncode == 0, first.stderr
    assert clips.measure_detail(decode_image(bucket["out/b.png"])) < 2
    assert "(2 already done)" in cli(*command).stderr


def test_the_service_runs_its_jobs_on_the_cluster(cluster, tmp_path):
    options = "--detect", "none", "--ray", cluster.address
    long_video = (
        clips.write_video(tmp_path / "a.ts", 1, size=(320, 240), audio=None).read_bytes() * 900
    )
    with Server("serve", "--data", tmp_path / "data", *options) as server:
        for worker in (workers := psutil.Process(server.process.pid).children()):
            worker.suspend()
        try:
            id = server.wait_for_job(server.submit(encode_photo(), hide="0-1"))["id"]
            assert (
                clips.measure_detail(decode_image(server.http.get(f"/v1/jobs/{id}/output").content))
                < 2
            )
            running = server.submit(long_video, hide="0-900")
            wait_until(lambda: server.get_job(running)["state"] == "running")
            assert server.http.delete(f"/v1/jobs/{running}").status_code == 204
            assert "not a video" in server.wait_for_job(server.submit(b"words " * 9))["error"]
        finally:
            for worker in workers:
                worker.resume()


def test_an_unreachable_address_prints_one_error_line(cli, tmp_path):
    with socket.socket() as reserved:  # bound, so that no other process can listen on the port
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        result = cli("scan", clips.write_video(tmp_path / "a.mp4", 1), *OPTIONS, "--ray", address)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert "cannot connect" in result.stderr
