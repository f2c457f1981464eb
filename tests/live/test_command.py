import json
import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.conftest import ROOT
from tests.waiting import wait_until
from vidmod.errors import UsageError
from vidmod.live.settings import LiveSettings
from vidmod.media.stream import StreamAddress
from vidmod.options.models import Options

BRAWL = ROOT / "samples" / "brawl.mp4"
SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.mark.model
@pytest.mark.usefixtures("cache_inference")
def test_pipe_to_pipe_hides_what_blur_hides(tmp_path):
    remux = ["ffmpeg", "-v", "fatal", "-i", BRAWL, "-c", "copy", "-f", "mpegts", "-"]
    stream = subprocess.run(remux, capture_output=True, check=True).stdout
    command = [sys.executable, "-m", "vidmod", "live", "-", "-", "--style", "fill", "--delay", "30"]
    result = subprocess.run(command, input=stream, capture_output=True, check=True)
    (tmp_path / "live.ts").write_bytes(result.stdout)
    [segment] = vidmod.blur(BRAWL, tmp_path / "blur.mp4", style="fill").segments
    [end] = [e for e in map(json.loads, result.stderr.splitlines()) if e["event"] == "end"]
    assert (end["start"], end["end"]) == pytest.approx((segment.start, segment.end), abs=0.13)
    pairs = zip(
        clips.read_frames(tmp_path / "live.ts"),
        clips.read_frames(tmp_path / "blur.mp4"),
        strict=True,
    )
    assert sum(clips.measure_error(a[::8, ::8], b[::8, ::8]) > 4 for a, b in pairs) <= 4


@pytest.mark.model
def test_several_cameras_send_signed_webhooks(cli):
    webhooks = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            webhooks.append(Webhook(SECRET).verify(body, dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        result = cli(
            *("live", "--camera", f"yard={BRAWL}", "--delay", 30),
            *("--camera", f"gate={BRAWL.with_stem('harmless')}"),
            *("--webhook", f"http://127.0.0.1:{receiver.server_port}"),
            env=os.environ | {"VIDMOD_WEBHOOK_SECRET": SECRET},
        )
        receiver.shutdown()
    assert result.returncode == 0, result.stderr
    assert [hook["data"] for hook in webhooks] == list(map(json.loads, result.stdout.splitlines()))
    assert [hook["data"]["camera"] for hook in webhooks if hook["type"] == "live.start"] == ["yard"]


@pytest.mark.model
def test_delay_must_cover_the_latency_of_models_and_padding():
    min_delay = LiveSettings.from_options(Options.from_keywords(pad="3,0"), None).delay_seconds - 3
    assert LiveSettings.from_options(Options(), min_delay + 0.01).delay_seconds <= 5
    assert LiveSettings.from_options(Options(), None).delay_seconds == 5
    with raises_code("invalid_delay"):
        LiveSettings.from_options(Options(), min_delay - 0.01)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--style", "cut"], 2, "--style card"),
        (["--vote", "clip"], 2, "no end"),
        (["out.avi"], 2, "must end in"),
        (["in%v.m3u8"], 2, "cannot contain %"),
        (["ftp://host/key"], 2, "cannot write ftp://"),
        (["in.ts", "--force"], 1, "is the input"),
        (["--events", "in.ts"], 1, "is the input"),
        (["--report", "./in.ts", "--force"], 1, "is the input"),
        (["o.mp4", "--report", "o.mp4", "--force"], 1, "is another output"),
        (["o.mp4", "--events", "new/../o.mp4"], 1, "is another output"),
        (["--events", "log", "--report", "log"], 1, "is another output"),
        (["o.m3u8", "--report", "o.m3u8.tmp"], 1, "is another output"),
        (["existing.ts"], 1, "already exists"),
        (["out.ts"], 1, "in.ts: cannot be read"),
        (["existing.ts", "--force"], 1, "in.ts: cannot be read"),
    ],
)
def test_invalid_arguments_change_no_file(
    run_live, monkeypatch, tmp_path, arguments, status, message
):
    for name in ("in.ts", "existing.ts"):
        (tmp_path / name).write_text("no video")
    monkeypatch.chdir(tmp_path)
    result = run_live("in.ts", *arguments)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert {path.read_text() for path in tmp_path.iterdir()} == {"no video"}


@pytest.mark.parametrize("suffix", ["", ","], ids=["valid", "syntax error"])
def test_edited_report_is_not_replaced(run_live, tmp_path, suffix):
    source, path = clips.write_video(tmp_path / "in.ts", 2), tmp_path / "report.json"
    report = json.loads(vidmod.scan(source, detect="none").to_json())
    report["segments"].append({"category": "violence", "start": 1, "end": 2})
    path.write_text(text := json.dumps(report) + suffix)
    result = run_live(source, tmp_path / "o.ts", "--report", path, "--force")
    assert (result.returncode, path.read_text()) == (1, text)
    assert not (tmp_path / "o.ts").exists()


def test_rerun_without_hide_lists_the_exposed_range(run_live, tmp_path):
    source = clips.write_video(tmp_path / "in.ts", 2)
    command = source, "--report", tmp_path / "report.json", "--force"
    assert run_live(*command, "--hide", "0-1").returncode == 0
    result = run_live(*command)
    assert (result.returncode, "no longer hidden" in result.stderr) == (0, True)


def test_interrupted_analysis_fails_and_leaves_no_earlier_output(tmp_path, manage_process):
    data = clips.write_video(tmp_path / "part.ts", 2, audio=None).read_bytes()
    (source := tmp_path / "in.ts").write_bytes(data * 300)
    (output := tmp_path / "out.ts").write_bytes(data)
    command = [
        sys.executable,
        "-m",
        "vidmod",
        "live",
        source,
        output,
        "--detect",
        "none",
        "--force",
    ]
    process = manage_process(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    wait_until(lambda: not output.exists())
    process.send_signal(signal.SIGINT)
    assert "no output was written" in process.communicate()[1]
    assert (process.returncode, output.exists()) == (130, False)


def test_output_cannot_be_the_file_redirected_to_stdin(cli, tmp_path):
    (source := tmp_path / "in.ts").write_text("no video")
    with source.open() as stdin:
        result = cli("live", "-", source, "--force", "--detect", "none", stdin=stdin)
    assert result.returncode == 1 and "is the input" in result.stderr


@pytest.mark.parametrize(("failure", "status"), [("full disk", 1), ("closed pipe", 0)])
def test_unwritable_events_lose_neither_the_stream_nor_the_report(tmp_path, failure, status):
    source = clips.write_video(tmp_path / "in.ts", 2)
    output, report_path = tmp_path / "out.ts", tmp_path / "report.json"
    command = [sys.executable, "-m", "vidmod", "live", source, output, "--report", report_path]
    command += ["--detect", "none", *(["--events", "/dev/full"] if failure == "full disk" else [])]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe, check=False).returncode == status
    assert len(clips.read_frames(output)) == 50
    assert vidmod.Report.load(report_path).media.duration == pytest.approx(2)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:SECRET@camera/1",
        "rtsp://admin:SEC@RET@camera/1",
        "rtsp://admin:123/SECRET@camera/1",
        "rtsp://admin:SEC#RET@camera/1",
        "rtsp:/admin:SECRET@camera/1",
        " RTMP://camera/app/SECRET",
        "srt://camera:9000?passphrase=SECRET",
        "rtps://admin:SECRET@camera/1",
    ],
)
def test_no_address_shows_its_secret(url):
    try:
        address = StreamAddress.parse_input(url)
        text = f"{address} {address!r}"
    except UsageError as error:
        text = str(error)
    assert not re.search("SEC|RET|123|admin", text)
