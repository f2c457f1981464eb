"""Face tracks on the review page: each has a thumbnail, and a button that leaves it visible."""

import io

import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.faces import SIZE, draw_face_mask, write_face_video
from tests.serve.page.review_server import ReviewServer, get_output_path, load_report
from vidmod.detect.faces.ellipses import create_region
from vidmod.detect.faces.tracker import TrackPoint
from vidmod.report import Rule, ScoreSeries
from vidmod.report.score_series import DetectedRange

pytestmark = [pytest.mark.browser, pytest.mark.server]

FACES = [(80, 90, 50), (240, 90, 50, 0.5, 0.7, 1.3)]  # the second is blue


def create_track(x, y, width):
    region = create_region([TrackPoint(0, np.array([x, y, width, 1.2 * width]), 0.9)], SIZE)
    return DetectedRange(start=0, end=0.8, score=0.9, regions=[region], track=str(x), peak_time=0.4)


@pytest.fixture
def video_path(tmp_path):
    return write_face_video(tmp_path / "faces.mp4", [FACES] * 20)


@pytest.fixture
def review(video_path):
    series = ScoreSeries(
        category="faces", times=[], scores=[], ranges=[create_track(*f[:3]) for f in FACES]
    )
    report = vidmod.scan(video_path, detect="none")
    report = report.replace(
        checked=["faces"], traces=[series], rules={"faces": Rule(action="blur")}
    )
    vidmod.decide(report).save(f"{video_path}.vidmod.json")
    with ReviewServer(video_path, "--detect", "none") as server:
        server.wait_for_all_jobs()
        yield server


def test_one_click_leaves_one_person_visible(review, chromium, video_path):
    job_id = review.get_job_id(video_path.name)
    chromium.open(review.get_job_url(video_path.name))
    chromium.wait_for_count("#segments .thumbnail img", 2)
    rows = chromium.page.locator("#segments li").all()
    thumbnails = (Image.open(io.BytesIO(row.locator("img").screenshot())) for row in rows)
    centers = [clips.crop_image(np.array(t), (0.3, 0.3, 0.7, 0.7)) for t in thumbnails]
    is_blue = [center[..., 2].mean() > center[..., 0].mean() for center in centers]
    assert sorted(is_blue) == [False, True]
    toggle = rows[is_blue.index(True)].locator(".toggle")
    toggle.dblclick()
    chromium.wait_for_count("#boxes .box", 1)
    chromium.save()
    review.render_and_wait(job_id)
    original, output = (clips.read_frames(p)[10] for p in (video_path, get_output_path(video_path)))
    hidden, shown = (draw_face_mask(*face[:3]) for face in FACES)
    assert clips.measure_error(original[shown], output[shown]) < 5
    assert clips.measure_error(original[hidden], output[hidden]) > 20

    chromium.page.get_by_role("button", name="Hide", exact=True).click()
    chromium.wait_for_count("#boxes .box", 2)
    chromium.save()
    assert len(load_report(video_path).get_redactions()) == 2
