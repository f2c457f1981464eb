"""Silhouettes on the review page: how they are drawn, and that no edit changes one."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.serve.page.review_server import load_report
from tests.silhouettes import create_diamond, create_keyframe, create_silhouette
from vidmod.redact import Redactor
from vidmod.report import MediaInfo, RedactionSettings, Report, Segment
from vidmod.report.media_info import UnreadableRange

pytestmark = [pytest.mark.browser, pytest.mark.server]

RING = create_diamond(0.35, 0.5, 0.3), create_diamond(0.35, 0.5, 0.18)
SILHOUETTE = create_silhouette(
    create_keyframe(0, *RING, create_diamond(0.8, 0.3, 0.08)),
    create_keyframe(1, create_diamond(0.6, 0.5, 0.2)),
    start=0,
    end=2,
)


@pytest.fixture
def silhouette_video(review, chromium):
    """A white video that is open on the page, with a silhouette and a later unreadable range."""
    video = review.directory / "white.mp4"
    lost = [UnreadableRange(start=4, end=4.5, source=(1, 4.5))]
    Report(
        input=str(video),
        verdict="flagged",
        media=MediaInfo(kind="video", width=160, height=120, duration=5, frame_rate=10, lost=lost),
        segments=[Segment(category="violence", start=0, end=2, regions=[SILHOUETTE])],
        treatment=RedactionSettings(style="fill", margin=0.04, keep_clear=(0.2, 0.6, 0.4, 1)),
    ).save(f"{video}.vidmod.json")
    chromium.open(review.get_job_url(video.name))
    return video


def test_the_page_draws_the_rendered_mask(chromium, silhouette_video):
    redactor = Redactor.for_masks(load_report(silhouette_video).get_redactions())
    for selector in ("#boxes", "#view-label"):
        chromium.get_property(selector, "style.opacity = 0")
    chromium.press("v")
    for keys, time in [("Home", 0), (">", 1), ("> > >", 4)]:
        chromium.press(keys)
        chromium.wait_for_frame()
        screenshot = Image.open(io.BytesIO(chromium.page.locator("#frame").screenshot()))
        is_black = np.array(screenshot.convert("L")) < 128
        expected = redactor.render_mask(screenshot.size, time)
        assert (is_black != expected).sum() < 0.06 * expected.sum()
    chromium.wait_for_count("#lanes .extension", 1)


def test_no_edit_changes_a_silhouette(chromium, silhouette_video):
    chromium.press("Home x Shift+Delete ArrowRight ArrowRight Control+z Control+z")
    chromium.wait_for_count("#boxes .box", 1)
    chromium.press("x")
    corner = chromium.get_point('.corner[data-edges="2,3"]')
    chromium.drag(corner, chromium.get_point("#boxes", 0.5, 0.5))
    chromium.wait_for_count("#boxes .box", 2)
    chromium.press("x Escape . i > > > o")
    chromium.save()
    added, edited = load_report(silhouette_video).segments
    assert added.regions[0].shape == "box"
    assert (edited.start, edited.end, edited.regions) == (0.1, 3.2, [SILHOUETTE])
    assert Redactor.for_masks([edited]).render_mask((16, 12), 2.5).all()
