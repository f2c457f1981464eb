"""Time the review page in Chromium, on a video that is looped to one hour.

    python -m tools.bench_page VIDEO

The video is scanned once, and its scores are looped with it. Needs the `dev` extra.
"""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

import vidmod
from vidmod.report.score_series import ScoreBuffer, ScoreSeries
from vidmod.utils.files import hash_file

DURATION_SECONDS = 3600
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
FRAME_READY = "#workspace:not([hidden]) #loading[hidden]"


def loop_series(series: ScoreSeries, period_seconds: float, count: int) -> ScoreSeries:
    buffer = ScoreBuffer.create_like(series)
    for offset in (index * period_seconds for index in range(count)):
        times = [seconds + offset for seconds in series.times]
        cuts = [(earliest + offset, latest + offset) for earliest, latest in series.cuts or []]
        detections = [frame.replace(time=frame.time + offset) for frame in series.sightings]
        buffer.extend(series.replace(times=times, cuts=cuts, sightings=detections))
    return buffer.to_series()


def write_looped_video(input_path: str, output_path: Path) -> None:
    """Write `input_path`, looped to DURATION_SECONDS, to `output_path` with a matching report."""
    report = vidmod.scan(input_path)
    period_seconds = report.media.duration
    count = round(DURATION_SECONDS / period_seconds)
    arguments = "-stream_loop", str(count - 1), "-i", input_path, "-c", "copy"
    subprocess.run(["ffmpeg", "-v", "error", *arguments, output_path], check=True)
    looped = report.replace(
        input=str(output_path),
        sha256=hash_file(output_path),
        media=report.media.replace(duration=count * period_seconds),
        traces=[loop_series(series, period_seconds, count) for series in report.traces],
    )
    vidmod.decide(looped).save(f"{output_path}.vidmod.json")


@contextmanager
def run_review_server(directory: str) -> Iterator[str]:
    """Run `vidmod review` on `directory`, and yield its URL, which includes the token."""
    command = [sys.executable, "-m", "vidmod", "review", directory, "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(m[0] for line in process.stderr if (m := re.search(r"http://\S+", line)))
        finally:
            process.terminate()


@contextmanager
def measure_step(label: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"| {label} | {time.perf_counter() - start:.2f} |", flush=True)


def main() -> None:
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        write_looped_video(sys.argv[1], Path(directory, "hour.mp4"))
        executable = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=executable, args=[LOOPBACK_ONLY])
        page = browser.new_page()
        page.set_default_timeout(120_000)
        with run_review_server(directory) as url:
            page.goto(url)
            page.wait_for_selector(FRAME_READY, state="attached")  # the job is ready
            print("| Step | Seconds |\n|---|---|")
            with measure_step("Load the page and show the first frame"):
                page.reload()
                page.wait_for_selector(FRAME_READY, state="attached")
            with measure_step("Go to the next segment and dismiss it"):
                page.keyboard.press("ArrowDown")
                page.wait_for_selector(FRAME_READY, state="attached")
                page.keyboard.press("d")
                page.wait_for_selector("#summary:has-text('unsaved')")
            with measure_step("Save"):
                page.keyboard.press("Control+s")
                page.wait_for_selector("#summary:not(:has-text('unsaved'))")


if __name__ == "__main__":
    main()
