"""Measure `vidmod live`, with ffmpeg as the camera and MediaMTX as the server.

    python tools/bench_live.py relay VIDEO          # CPU use for one stream in and out
    python tools/bench_live.py cameras VIDEO        # CPU use for several cameras, with no output
    python tools/bench_live.py agreement VIDEO      # recall of what `vidmod blur` redacts
    python tools/bench_live.py soak VIDEO           # latency and memory over two hours

`tools/bench.py --build` builds suitable videos. Other options are passed to vidmod.
"""

import argparse
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

import av
import numpy as np
import psutil

VIDMOD = sys.executable, "-m", "vidmod"
FFMPEG = "ffmpeg", "-v", "fatal"
WARMUP_SECONDS = 12
WIDTH, HEIGHT, FPS = 320, 180, 15  # of the soak test's input
# The last two strips of a frame encode its send time in milliseconds, and the bitwise inverse.
BIT_COUNT, STRIP_HEIGHT = 32, 8


@contextmanager
def run_process(*command: object, **options: object) -> Iterator[psutil.Popen]:
    process = psutil.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def run_media_server(directory: Path) -> Iterator[tuple[str, str]]:
    """Run MediaMTX within the block, and yield its RTSP and RTMP URLs."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        rtsp, rtmp = ("{}:{}".format(*listener.getsockname()) for listener in (a, b))
    settings = {"rtspAddress": rtsp, "rtmpAddress": rtmp, "rtspTransports": ["tcp"]}
    settings |= {"hls": False, "webrtc": False, "srt": False, "paths": {"all_others": None}}
    (directory / "server.yml").write_text(json.dumps(settings))
    with run_process("mediamtx", directory / "server.yml", stdout=subprocess.DEVNULL):
        time.sleep(1)
        yield f"rtsp://{rtsp}", f"rtmp://{rtmp}"


def measure_load(
    video_path: Path, seconds: float, options: list[str], directory: Path, cameras: int
) -> None:
    """Stream `video_path` from a different offset per camera. A single camera is also relayed."""
    with ExitStack() as stack:
        rtsp, rtmp = stack.enter_context(run_media_server(directory))
        for index in range(cameras):
            source = "-nostdin", "-re", "-ss", 14 * index, "-stream_loop", -1, "-i", video_path
            output = "-c", "copy", "-f", "flv", f"{rtmp}/{index}"
            stack.enter_context(run_process(*FFMPEG, *source, *output))
        endpoints = [
            argument for index in range(cameras) for argument in ("--camera", f"{rtsp}/{index}")
        ]
        endpoints = endpoints if cameras > 1 else [f"{rtsp}/0", f"{rtmp}/out"]
        events = directory / "events"
        live = stack.enter_context(
            run_process(*VIDMOD, "live", *endpoints, "--events", events, *options)
        )
        time.sleep(WARMUP_SECONDS)
        before, megabytes = sum(live.cpu_times()[:2]), 0
        for _ in range(round(seconds)):
            time.sleep(1)
            megabytes = max(megabytes, live.memory_info().rss / 1e6)
        cores = (sum(live.cpu_times()[:2]) - before) / seconds
    event_types = [json.loads(line)["event"] for line in events.read_text().splitlines()]
    event_counts = {
        type: event_types.count(type) for type in ("connected", "disconnected", "start", "unjudged")
    }
    print(f"{cores:.2f} cores, {megabytes:.0f} MB, events: {event_counts}")


def measure_agreement(video_path: Path, options: list[str], directory: Path) -> None:
    """Compare the pixels that `live` and `blur` redact, using a solid fill color."""

    def read_fill_masks(path: Path) -> np.ndarray:
        with av.open(path) as container:
            small = (
                f.to_ndarray(width=64, height=36, format="rgb24") for f in container.decode(video=0)
            )
            return np.array([(abs(rgb - [255, 0, 255]).max(axis=-1) < 40) for rgb in small])

    options = [*options, "--style", "fill", "--color", "#ff00ff"]
    subprocess.run(
        [*VIDMOD, "blur", video_path, "-o", directory / "blur.mp4", *options], check=True
    )
    subprocess.run([*VIDMOD, "live", video_path, directory / "live.mp4", *options], check=True)
    blur, live = read_fill_masks(directory / "blur.mp4"), read_fill_masks(directory / "live.mp4")
    expected, actual = blur.mean(axis=(1, 2)) > 0.01, live.mean(axis=(1, 2)) > 0.01
    print(
        f"live hides {(expected & actual).sum()} of the {expected.sum()} frames that blur hides,"
        f" {(blur & live).sum() / blur.sum():.3f} of the pixels,"
        f" and {(actual & ~expected).sum()} frames more"
    )


def run_soak_test(video_path: Path, seconds: float, options: list[str]) -> None:
    with av.open(video_path) as container:
        frames = [
            f.to_ndarray(width=WIDTH, height=HEIGHT, format="gray")
            for f in container.decode(video=0)
        ]
    started = time.monotonic()

    def send_frames(camera: psutil.Popen) -> None:
        for index, frame in zip(count(), cycle(frames[::2])):
            time.sleep(max(started + index / FPS - time.monotonic(), 0))
            bits = round((time.monotonic() - started) * 1000) >> np.arange(BIT_COUNT) & 1
            code = np.array([bits, 1 - bits]) * 255
            frame[-2 * STRIP_HEIGHT :] = code.repeat(STRIP_HEIGHT, 0).repeat(WIDTH // BIT_COUNT, 1)
            camera.stdin.write(frame.tobytes())

    camera_options = (
        f"-f rawvideo -pix_fmt gray -s {WIDTH}x{HEIGHT} -r {FPS} -i - -f lavfi -i sine"
        f" -c:v libx264 -pix_fmt yuv420p -preset ultrafast -tune zerolatency -g {FPS} -f mpegts -"
    ).split()
    with (
        run_process(*FFMPEG, *camera_options, stdin=PIPE, stdout=PIPE, bufsize=0) as camera,
        run_process(*VIDMOD, "live", "-", "-", *options, stdin=camera.stdout, stdout=PIPE) as live,
    ):
        threading.Thread(target=send_frames, args=[camera], daemon=True).start()
        print("| Minute | Delay: median | 99th percentile | MB |\n|---|---|---|---|")
        delays, row = [], 1
        for frame in av.open(f"pipe:{live.stdout.fileno()}", format="mpegts").decode(video=0):
            now = time.monotonic() - started
            luma = frame.to_ndarray(format="gray")
            code = luma[-3 * STRIP_HEIGHT // 2 :: STRIP_HEIGHT, 5 :: WIDTH // BIT_COUNT] > 128
            if (code[0] != code[1]).all():  # otherwise the timestamp was redacted
                delays.append(now - code[0] @ 2 ** np.arange(BIT_COUNT) / 1000)
            if now > row * seconds / 12:
                median, p99 = np.percentile(delays, [50, 99])
                megabytes = live.memory_info().rss / 1e6
                print(
                    f"| {now / 60:.0f} | {median:.2f} | {p99:.2f} | {megabytes:.0f} |", flush=True
                )
                delays, row = [], row + 1
            if now > seconds:
                return


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=["relay", "cameras", "agreement", "soak"])
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=float, help="by default 120, or 7200 for the soak")
    parser.add_argument("--cameras", type=int, default=8, help="default: %(default)s")
    args, options = parser.parse_known_args()
    with TemporaryDirectory() as directory:
        if args.case == "soak":
            run_soak_test(args.video, args.seconds or 7200, options)
        elif args.case == "agreement":
            measure_agreement(args.video, options, Path(directory))
        else:
            cameras = args.cameras if args.case == "cameras" else 1
            measure_load(args.video, args.seconds or 120, options, Path(directory), cameras)


if __name__ == "__main__":
    main()
