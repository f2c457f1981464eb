"""Runs the command between a real server, camera and viewer."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime

import httpx
import psutil
import pytest

from tests import clips
from tests.live import helpers
from tests.live.conftest import get_free_port
from tests.live.helpers import start_ffmpeg
from tests.waiting import wait_until
from vidmod.media.stream import srt

pytestmark = [pytest.mark.server, pytest.mark.slow]


@pytest.fixture(scope="module")
def sync_video(tmp_path_factory):
    return helpers.write_sync_video(tmp_path_factory.mktemp("live") / "beeps.mp4", seconds=90)


@pytest.fixture
def start_camera(server, sync_video, manage_process):
    def start():
        manage_process(
            start_ffmpeg(
                "-re", "-i", sync_video, "-c", "copy", "-f", "flv", server.url("rtmp", "in")
            )
        )
        server.wait_for("in")

    return start


class LiveProcess(subprocess.Popen):
    def __init__(self, directory, *arguments):
        self.lines, self.messages = directory / "events.jsonl", directory / "stderr.txt"
        command = [sys.executable, "-m", "vidmod", "live", *map(str, arguments)]
        with self.lines.open("w") as lines, self.messages.open("w") as messages:
            super().__init__([*command, "--detect", "none"], stdout=lines, stderr=messages)

    def get_events(self, event, side):
        assert self.poll() in (None, 0), self.messages.read_text()
        events = map(json.loads, self.lines.read_text().splitlines())
        return [each for each in events if (each["event"], each.get("side")) == (event, side)]

    def interrupt(self):
        self.send_signal(signal.SIGINT)
        assert self.wait(30) == 0, self.messages.read_text()
        return self.lines.read_text() + self.messages.read_text()


def start_recording(server, name, path):
    url = server.url("rtmp", name)
    return start_ffmpeg("-i", url, "-t", 4, "-c", "copy", path)


def test_viewers_receive_redacted_synchronized_streams(
    server, start_camera, manage_process, tmp_path
):
    start_camera()
    processes, recorders = {}, []
    for name, output_protocol in {"rtsp": "rtmp", "srt": "srt", "hls": "rtmp"}.items():
        (directory := tmp_path / name).mkdir()
        addresses = server.url(name, "in"), server.url(output_protocol, name, "publish")
        options = "--hide", "0-999@0,0,0.25,1", "--style", "fill", "--report", directory / "r.json"
        processes[name] = manage_process(LiveProcess(directory, *addresses, "--delay", 1, *options))
    for name, live in processes.items():
        wait_until(lambda live=live: live.get_events("connected", "output"))
        server.wait_for(name)
        recorders.append(manage_process(start_recording(server, name, tmp_path / f"{name}.mkv")))
    assert [recorder.wait(60) for recorder in recorders] == [0, 0, 0]
    for name, live in processes.items():
        all_text = live.interrupt() + (tmp_path / name / "r.json").read_text()
        recording = tmp_path / f"{name}.mkv"
        frames, offsets = clips.read_frames(recording), helpers.measure_audio_offsets(recording)
        assert frames and all(helpers.is_black(f[:, :30]) and f[:, 60:].min() > 100 for f in frames)
        # Over RTSP this server synchronizes audio and video by their arrival times.
        assert offsets and (name == "rtsp" or max(map(abs, offsets)) < 0.04), name
        assert server.password not in all_text and "crew" not in all_text


def test_outage_is_listed_and_both_sides_reconnect(server, start_camera, manage_process, tmp_path):
    addresses, port = (server.url("rtmp", "in"), server.url("rtmp", "out")), get_free_port()
    report_path = tmp_path / "report.json"
    live = manage_process(
        LiveProcess(tmp_path, *addresses, "--delay", 1, "--metrics", port, "--report", report_path)
    )
    wait_until(lambda: live.get_events("disconnected", "input"))
    start_camera()
    wait_until(lambda: live.get_events("connected", "output"))
    server.stop()
    wait_until(lambda: live.get_events("disconnected", "output"))
    server.start()
    start_camera()
    wait_until(
        lambda: (
            len(live.get_events("connected", "input") + live.get_events("connected", "output")) == 4
        )
    )
    assert start_recording(server, "out", recording := tmp_path / "seen.mkv").wait(60) == 0
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert server.password not in live.interrupt() + metrics
    assert any(frame.mean() > 200 for frame in clips.read_frames(recording))
    assert 'side="output"} 2.0' in metrics and "vidmod_live_unjudged_frames_total" in metrics
    lost = json.loads(report_path.read_text())["media"]["lost"]
    assert any(loss["end"] > loss["start"] > 1 for loss in lost)


def test_ctrl_c_drains_the_buffer_into_a_playlist(sync_video, manage_process, tmp_path):
    port, playlist = get_free_port(), tmp_path / "hls" / "live.m3u8"
    live = manage_process(
        LiveProcess(tmp_path, f"udp://127.0.0.1:{port}?localaddr=127.0.0.1", playlist, "--delay", 3)
    )
    manage_process(
        start_ffmpeg(
            "-re", "-i", sync_video, "-c", "copy", "-f", "mpegts", f"udp://127.0.0.1:{port}"
        )
    )
    wait_until(lambda: live.get_events("connected", "output"))
    connect_time = datetime.fromisoformat(
        live.get_events("connected", "input")[0]["time"]
    ).timestamp()
    received_seconds = datetime.now().timestamp() - connect_time
    live.interrupt()
    assert "#EXT-X-ENDLIST" in playlist.read_text()
    assert clips.read_times(playlist)[-1] > received_seconds - 1


def test_a_wrong_password_is_an_error_that_does_not_repeat_it(server, run_live):
    done = run_live(server.url("rtsp", "in").replace("hunter", "gather"))
    assert done.returncode == 1 and "401" in done.stderr and "2secret" not in done.stderr


@pytest.mark.parametrize("is_trusted", [True, False])
def test_only_a_trusted_server_is_given_the_key(server, tmp_path, monkeypatch, is_trusted):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.trust) if is_trusted else "")
    source = clips.write_video(tmp_path / "silent.ts", 3, audio=None)
    channel = helpers.run_channel(source, server.url("rtmps", "out"), delay=0.6)
    assert channel.connection_counts["output"] == is_trusted
    if is_trusted:
        wait_until(lambda: "2 tracks (H264, MPEG-4 Audio)" in server.log.read_text())


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("peer", ["mediamtx", "libsrt"])
def test_wrong_passphrase_is_an_error_that_does_not_repeat_it(
    server, sync_video, manage_process, run_live, monkeypatch, peer, side
):
    monkeypatch.setattr(srt, "MAX_INITIAL_REJECTIONS", 2)
    url = server.url("srt", "encrypted", "read" if side == "input" else "publish")
    if peer == "libsrt":
        url = f"srt://127.0.0.1:{get_free_port()}?passphrase={server.password}"
        manage_process(start_ffmpeg("-i", f"{url}&mode=listener", "-f", "null", "-"))
        url = url.replace("passphrase", "streamid")
    url += "&passphrase=wrong2secret"
    result = run_live(*([url] if side == "input" else [sync_video, url]), "--delay", 1)
    assert result.returncode == 1 and "passphrase" in result.stderr.splitlines()[-1]
    assert "2secret" not in result.stderr


def test_srt_listener_reports_a_rejected_caller_and_dies_with_vidmod(
    sync_video, manage_process, tmp_path
):
    url = f"srt://127.0.0.1:{get_free_port()}?passphrase="
    live = manage_process(LiveProcess(tmp_path, f"{url}right2secret&mode=listener"))

    def is_caller_rejected():
        start_ffmpeg("-i", sync_video, "-c", "copy", "-f", "mpegts", f"{url}wrong2secret").wait()
        return live.get_events("disconnected", "input")

    assert "passphrase" in wait_until(is_caller_rejected)[0]["cause"]
    children = psutil.Process(live.pid).children()
    assert children
    live.kill()

    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_exited, children)))
    assert "2secret" not in live.lines.read_text() + live.messages.read_text()
