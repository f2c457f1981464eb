import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips, reports
from tests.browsers import find_program
from tests.serve.page.review_server import VFR_TIMES, ReviewServer, copy_with_report
from tests.serve.page.tabs import ChromiumTab, FirefoxTab
from tests.serve.servers import encode_photo


@pytest.fixture
def chromium(page):
    page.set_viewport_size({"width": 1024, "height": 600})
    return ChromiumTab(page)


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    if request.param == "chromium":
        yield request.getfixturevalue("chromium")
        return
    tab = FirefoxTab(request.getfixturevalue("firefox"))
    yield tab
    origin = tab.evaluate("location.origin")
    tab.goto(f"{origin}/page/icon.svg")  # unload first, because unloading stores the edits
    tab.evaluate("localStorage.clear()")


@pytest.fixture(scope="session")
def scanned_video(tmp_path_factory):
    """A 6 s video and its report.

    It has detections at 0.38-2 s and 3.38-4.5 s, a shot boundary at 2.7 s, and a borderline
    segment at 4.5-5.75 s.
    """
    video = clips.write_video(tmp_path_factory.mktemp("fights") / "fights.mp4", 6, fps=10)
    report = reports.create_scored_report(video, (0.5, 2, 0.9), (3.5, 4.5, 0.8), (5.25, 5.75, 0.3))
    trace = report.traces[0].replace(doubt=0.25, cuts=[(2.7, 2.7)])
    return video, vidmod.decide(report.replace(traces=[trace]))


@pytest.fixture(scope="session")
def review(tmp_path_factory, scanned_video):
    """A server with one copy of `scanned_video` per test, and inputs in other formats."""
    directory = tmp_path_factory.mktemp("review")
    unused_videos = [
        copy_with_report(*scanned_video, directory / f"fights {index:02}.mp4")
        for index in range(60)
    ]
    video, report = scanned_video
    copy_with_report(
        video, reports.create_scored_report(video, (0.5, 2, 0.95)), directory / "top-score.mp4"
    )
    copy_with_report(
        clips.write_video(video.with_name("other.mp4"), 1), report, directory / "mismatched.mp4"
    )
    long_video = clips.write_video(directory / "long.mp4", 600, size=(32, 32), fps=1, audio=None)
    reports.create_scored_report(long_video, (100, 106, 0.6)).save(f"{long_video}.vidmod.json")
    clips.write_video(
        directory / "hevc.mp4", 40, size=(64, 48), fps=5, codec="libx265", params="keyint=25"
    )
    clips.write_video(directory / "vfr.mp4", times=VFR_TIMES, audio=None)
    clips.write_video(directory / "old.avi", 2, fps=10, codec="mpeg4", audio=None)
    shutil.copy(video, directory / "no suffix")
    first, *rest = (Image.fromarray(clips.make_image(index)) for index in range(20))
    first.save(directory / "loop.gif", append_images=rest, duration=50)  # 1 s, a still's duration
    clips.write_video(
        directory / "levels.mp4",
        60,
        fps=10,
        audio=None,
        draw=lambda index, *_: np.full((120, 160, 3), 20 + index % 20 * 10, np.uint8),
    )
    white = np.full((120, 160, 3), 255, np.uint8)
    clips.write_video(directory / "white.mp4", 5, fps=10, draw=lambda *_: white, audio=None)
    (directory / "still.png").write_bytes(encode_photo())
    with ReviewServer(directory, "--detect", "none") as server:
        server.directory, server.unused_videos = directory, unused_videos
        server.wait_for_all_jobs()
        yield server


@pytest.fixture
def video_path(review):
    return review.unused_videos.pop()


@pytest.fixture
def run_node_script(tmp_path):
    """Return a function that runs `script` with the page's modules, with JSON input and output."""
    directory = shutil.copytree(Path(vidmod.__file__).parent / "serve/static", tmp_path / "page")
    (directory / "package.json").write_text('{"type": "module"}')

    def run_script(script, inputs):
        command = [find_program("node"), shutil.copy(Path(__file__).with_name(script), directory)]
        result = subprocess.run(command, input=json.dumps(inputs), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_script
