"""Measure how the peak memory and time of `vidmod blur` grow with a video's length.

    python tools/bench_memory.py [--minutes 6 60] [--size 320x180]

Each video is blurred in a separate process. The offline model scans all of it, and `--hide` redacts
its middle tenth. The threshold is 1, so the work does not depend on the model's scores.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

FPS = 30
LOOP_FRAMES = 300  # frames that are encoded once and then repeated, where GOPs allow it


def make_video(path: Path, minutes: float, size: tuple[int, int], gop: int | None) -> None:
    """Write a scrolling pattern. If `gop` is None, only the first frame is a keyframe."""
    width, height = size
    cells = np.random.default_rng(0).integers(16, 235, (height // 8 + 1, width // 8 + 1), np.uint8)
    pattern = cells.repeat(8, 0).repeat(8, 1)[:height, :width]
    chroma = np.full((height // 2, width), 128, np.uint8)
    settings = {"preset": "ultrafast", "bf": "2", "x264-params": f"keyint={gop or 'infinite'}"}
    frame_count = round(minutes * 60 * FPS)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, settings, width=width, height=height)
        packets = []
        for index in range(LOOP_FRAMES if gop else frame_count):
            planes = np.vstack([np.roll(pattern, index, 1), chroma])
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = index, Fraction(1, FPS)
            packets += stream.encode(frame)
        packets += stream.encode(None)
        timestamps = [(packet.pts, packet.dts) for packet in packets]
        for start in range(0, frame_count, len(packets)):
            for packet, (pts, dts) in zip(packets, timestamps, strict=True):
                packet.pts, packet.dts = start + pts, start + dts
                packet.time_base, packet.duration = Fraction(1, FPS), 1
                container.mux(packet)


def measure_blur(path: Path, minutes: float) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of `vidmod blur` on `path`."""
    hidden_range = f"{minutes * 27}-{minutes * 33}@0.25,0.25,0.75,0.75"
    command = [sys.executable, "-m", "vidmod", "blur", str(path), "--hide", hidden_range, "--force"]
    command += ["--model", "offline", "--threshold", "1"]
    discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=discard_stdout)
    _, status, usage = os.wait4(pid, 0)
    if status:
        sys.exit(f"vidmod failed on {path}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    parser.add_argument("--size", default="320x180")
    args = parser.parse_args()
    width, height = map(int, args.size.split("x"))
    print("| Video | CPU seconds a minute | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for gop, description in [(2 * FPS, "a keyframe every 2 s"), (None, "one GOP")]:
            for minutes in args.minutes:
                path = Path(directory, "video.mp4")
                # Encode in a subprocess, because a child would inherit this process's peak RSS.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(make_video, path, minutes, (width, height), gop).result()
                cpu, peak = measure_blur(path, minutes)
                cells = f"{cpu / minutes:.2f} | {peak:.0f}"
                print(f"| {minutes:g} minutes, {description} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
