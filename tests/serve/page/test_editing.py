"""Viewing and editing on the review page, in real browsers."""

import pytest
from playwright.sync_api import expect

from tests import clips
from tests.reports import get_regions_at
from tests.serve.page.review_server import (
    VFR_TIMES,
    get_output_path,
    list_ranges,
    load_report,
)
from tests.serve.servers import decode_image
from vidmod.report import WHOLE_FRAME, Region, Rule, Segment
from vidmod.utils.timecode import parse_time

pytestmark = [pytest.mark.browser, pytest.mark.server]

UNDETECTED_BOX, UNREDACTED_BOX = (0.62, 0.57, 0.88, 0.88), (0.05, 0.7, 0.4, 0.95)
GRAY_LEVEL_SCRIPT = """((context) => {
    context.drawImage(document.querySelector("video"), 0, 0);
    return context.getImageData(8, 8, 1, 1).data[0];
})(document.createElement("canvas").getContext("2d"))"""


def render_output(tab, path):
    tab.press("e")
    tab.wait_for_text("#toast", f"Rendered {get_output_path(path).name}")
    return get_output_path(path)


def test_drawn_box_is_redacted_in_the_output(review, tab, video_path):
    tab.open(review.get_job_url(video_path.name))
    tab.click("#track", 2.53 / 6, 0.1)
    tab.wait_for_text("#timecode", "0:02.50")
    tab.drag(tab.get_point("#boxes", 0.6, 0.55), tab.get_point("#boxes", 0.9, 0.9))

    frames = clips.read_frames(render_output(tab, video_path))
    hidden = [
        index
        for index, frame in enumerate(frames)
        if clips.measure_detail(frame, UNDETECTED_BOX) < 3
    ]
    assert hidden == list(range(25, 45))
    assert all(clips.measure_detail(frame, UNREDACTED_BOX) > 10 for frame in frames)
    assert clips.measure_detail(frames[10], (0.15, 0.15, 0.35, 0.35)) < 3, (
        "the detection must stay redacted"
    )


def test_frame_is_blurred_and_muted_by_default(review, chromium, page, video_path):
    def capture_frame():
        return decode_image(page.locator("#frame").screenshot())

    chromium.open(review.get_job_url(video_path.name))
    expect(page.locator("video")).to_have_js_property("muted", True)
    chromium.press(">")
    with_heatmap = capture_frame()
    chromium.press("h")
    blurred = capture_frame()
    red_increase = with_heatmap[..., 0].astype(int) - blurred[..., 0]
    assert clips.crop_image(red_increase, (0.2, 0.2, 0.3, 0.3)).mean() > 20
    assert not clips.crop_image(red_increase, UNDETECTED_BOX).any()

    page.keyboard.down("r")
    original_detail = clips.measure_detail(capture_frame(), UNDETECTED_BOX)
    page.keyboard.up("r")
    assert (
        original_detail > 2 and clips.measure_detail(blurred, UNDETECTED_BOX) < original_detail / 5
    )
    assert clips.measure_detail(capture_frame(), UNDETECTED_BOX) < original_detail / 5

    chromium.press("v g")
    result = capture_frame()
    assert (
        clips.measure_detail(result, UNDETECTED_BOX)
        > original_detail / 2
        > 2 * clips.measure_detail(result, (0.2, 0.2, 0.3, 0.3))
    )
    saturation = [
        clips.crop_image(view, UNDETECTED_BOX).std(axis=2).max() for view in (result, blurred)
    ]
    assert saturation[0] < 1 < saturation[1]


def test_result_view_leaves_cut_corners_unblurred(review, chromium, page, video_path):
    job_id = review.get_job_id(video_path.name)
    first, second = review.get_report(job_id)["segments"]
    keyframe = {"time": 0, "box": (0.1, 0.1, 0.9, 0.9), "corners": (0, 0, 0.9, 0)}
    review.put_report(job_id, segments=[first | {"regions": [{"keyframes": [keyframe]}]}, second])
    chromium.open(review.get_job_url(video_path.name))
    chromium.press("> h v")
    result = decode_image(page.locator("#frame").screenshot(style="#boxes { display: none }"))
    assert (
        clips.measure_detail(result, UNDETECTED_BOX)
        > 2
        > 2 * clips.measure_detail(result, (0.2, 0.2, 0.4, 0.4))
    )

    chromium.press("m k")
    expect(page.locator("#frame")).to_have_attribute("data-view", "blurred")
    expect(page.locator("video")).to_have_js_property("muted", True)


def test_decisions_survive_threshold_changes_and_are_exported(review, chromium, page, video_path):
    chromium.open(review.get_job_url(video_path.name))
    for keys, count in [("] " * 7, 1), ("Control+z", 2), ("Control+Shift+z", 1), ("[ [", 2)]:
        chromium.press(keys)
        chromium.wait_for_count("#segments .item", count)
    chromium.press("a ArrowDown")
    chromium.wait_for_frame()
    chromium.press("c")
    page.locator("#thresholds input").fill("0.99")

    page.select_option("#format", "csv")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert download.value.suggested_filename == f"{video_path.stem}.csv"
    assert "dismissed" in download.value.path().read_text()
    report = load_report(video_path)
    decisions = [(segment.status, segment.label) for segment in report.segments]
    assert decisions == [("accepted", None), ("dismissed", "combat_sport")]
    assert report.rules["violence"].threshold == 0.99


def test_keyboard_creates_a_keyframed_box(review, chromium, video_path):
    chromium.open(review.get_job_url(video_path.name))
    chromium.press("Home > > . n b " + "ArrowLeft " * 10 + "> " + "ArrowRight " * 20)
    chromium.press("Shift+ArrowDown . o Home > > i")
    chromium.save()
    segment = load_report(video_path).segments[1]
    assert (segment.status, segment.start, segment.end) == ("manual", 2, 3.3)
    keyframes = [(keyframe.time, keyframe.box) for keyframe in segment.regions[0].keyframes]
    assert keyframes == [(2.1, (0.2, 0.3, 0.6, 0.7)), (3.1, (0.4, 0.3, 0.8, 0.71))]


def test_tracking_follows_a_drawn_box(review, chromium, video_path):
    chromium.open(review.get_job_url(video_path.name))
    chromium.press("Home > > .")
    chromium.drag(chromium.get_point("#boxes", 0.3, 0.5), chromium.get_point("#boxes", 0.5, 0.8))
    chromium.press("f")
    chromium.wait_for_expression("document.querySelectorAll('.keyframe').length > 1")
    chromium.save()
    [segment] = [s for s in load_report(video_path).segments if s.status == "manual"]
    for time in (0.5, 2.1, 5.5):  # the content moves one pixel per frame
        left, _, right, _ = get_regions_at(segment, time)[0].get_box_at(time)
        assert (left + right) / 2 == pytest.approx(0.4 + (time - 2.1) / 16, abs=0.03)


def test_tracking_keeps_keyframes_that_were_set_by_hand(review, chromium, video_path):
    chromium.open(review.get_job_url(video_path.name))
    chromium.press("Home > > . b > ArrowRight f")
    chromium.wait_for_text("#toast", "added as a new segment")
    chromium.save()
    tracked, drawn = [s for s in load_report(video_path).segments if s.status == "manual"]
    assert [keyframe.time for keyframe in drawn.regions[0].keyframes] == [2.1, 3.1]
    assert tracked.start < drawn.start


def test_segment_list_shows_when_a_target_was_lost(review, chromium, video_path):
    region = Region.from_box((0, 0, 0.5, 1)).replace(lost=[(1.5, 2)])
    segment = Segment(category="manual", start=0, end=2, regions=[region])
    review.put_report(review.get_job_id(video_path.name), segments=[segment.model_dump()])
    chromium.open(review.get_job_url(video_path.name))
    chromium.wait_for_text("#segments", "target lost 0:01.5")


def test_paused_frame_is_the_one_that_edits_use(review, tab):
    tab.open(review.get_job_url("levels.mp4"))
    tab.press("Space")
    tab.wait_for_expression("document.querySelector('video').currentTime > 0.5")
    tab.press("Space")
    tab.wait_for_frame()
    index = round(parse_time(tab.get_property("#timecode", "innerText").split()[0]) * 10)
    expected_level = pytest.approx(20 + index % 20 * 10, abs=4)
    tab.wait_for_value(lambda: tab.evaluate(GRAY_LEVEL_SCRIPT), expected_level)


def test_card_text_that_the_font_lacks_is_rejected_at_once(review, chromium, page, video_path):
    chromium.open(review.get_job_url(video_path.name))
    page.select_option("[name=style]", "card")
    page.fill("[name=card_text]", "\U00013000")
    chromium.press("Control+s")
    chromium.wait_for_text("#toast", "font has no")
    chromium.save()
    first = load_report(video_path).segments[0]
    assert (first.style, first.card_text) == ("card", None)


def test_keys_seek_to_borderline_segments_and_shots_and_edges_snap_to_shots(
    review, chromium, video_path
):
    chromium.open(review.get_job_url(video_path.name))
    x, y = chromium.get_point('[data-edge="end"]')
    chromium.drag((x, y), (x + 0.76 / 6 * chromium.get_property("#track", "clientWidth"), y))
    chromium.press("u")
    chromium.wait_for_text("#timecode", "0:04.50")
    chromium.wait_for_count(".borderline", 1)
    chromium.press("n Shift+t")
    chromium.wait_for_text("#timecode", "0:02.70")
    chromium.wait_for_count(".borderline", 0)
    chromium.save()
    expected = [("accepted", 0.38, 2.7), ("detected", 3.38, 4.5), ("manual", 4.5, 5.75)]
    assert list_ranges(load_report(video_path)) == expected


def test_fields_set_card_style_and_muted_audio(review, chromium, page, video_path):
    chromium.open(review.get_job_url(video_path.name))
    page.select_option("[name=style]", "card")
    page.select_option("[name=sound]", "mute")
    chromium.fill("[name=card_text]", "Withheld")
    chromium.wait_for_text(".box.full-frame", "a card, muted")
    chromium.save()
    first = load_report(video_path).get_redactions()[0]
    assert (first.style, first.sound, first.card_text) == ("card", "mute", "Withheld")


def test_frame_step_visits_every_variable_rate_frame(review, tab):
    tab.open(review.get_job_url("vfr.mp4"))
    for time in VFR_TIMES[1:]:
        tab.press(".")
        tab.wait_for_text("#timecode", f"0:{time:05.2f} /")


def test_hevc_plays_with_audio_from_any_position_without_a_full_transcode(review, tab):
    tab.open(review.get_job_url("hevc.mp4"))
    tab.click("#track", 38.5 / 40, 0.1)
    tab.press("m Space")
    tab.wait_for_expression("document.querySelector('video').ended")
    tab.wait_for_text("#timecode", "0:39.80")
    assert tab.get_property("video", "buffered.length") == 2, "the middle must not be transcoded"
    assert tab.get_property("video", "webkitAudioDecodedByteCount") or tab.get_property(
        "video", "mozHasAudio"
    )
    tab.click("#track", 25.1 / 40, 0.1)
    tab.wait_for_text("#timecode", "0:25.00")
    tab.wait_for_frame()


@pytest.mark.parametrize(
    ("name", "end"), [("old.avi", "0:01.90 / 0:02.00"), ("loop.gif", "0:00.95 / 0:01.00")]
)
def test_unsupported_format_is_transcoded_for_preview(review, chromium, name, end):
    chromium.open(review.get_job_url(name))
    assert chromium.get_property("video", "videoWidth") == 160
    chromium.press("Space")
    chromium.wait_for_expression("document.querySelector('video').ended")
    chromium.wait_for_text("#timecode", end)


def test_image_render_replaces_a_foreign_file_only_after_confirmation(review, chromium, page):
    path = review.directory / "still.png"
    get_output_path(path).write_text("foreign file")
    chromium.open(review.get_job_url(path.name))
    chromium.wait_for_text("#warning", "still.blurred.png exists")
    chromium.press("b")
    with page.expect_event("dialog") as dialog_info:
        chromium.press("e")
    dialog_info.value.dismiss()
    assert get_output_path(path).read_text() == "foreign file"

    page.on("dialog", lambda dialog: dialog.accept())
    image = decode_image(render_output(chromium, path).read_bytes())
    assert (
        clips.measure_detail(image, (0.32, 0.32, 0.68, 0.68))
        < 2
        < 10
        < clips.measure_detail(image, UNREDACTED_BOX)
    )


def test_small_viewport_shows_all_controls_without_truncation(review, chromium, page):
    chromium.open(review.get_job_url("top-score.mp4"))
    for part in ("#frame", "#timeline", "#segments [aria-current=true]", "#selection"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert chromium.get_property("#frame", "clientHeight") > 280
    labels = "[...document.querySelectorAll('button, label, h1, bdi')]"
    assert (
        chromium.evaluate(
            f"{labels}.filter(n => n.scrollWidth > n.clientWidth).map(n => n.innerText)"
        )
        == []
    )
    page.set_viewport_size({"width": 380, "height": 800})
    assert chromium.evaluate("document.documentElement.scrollWidth") <= 380


def test_muted_detection_and_unread_content_are_marked(review, chromium, video_path):
    report = load_report(video_path)
    rules = {"violence": Rule(action="blur", sound="mute", keep_clear=WHOLE_FRAME)}
    media = report.media.replace(unread=["<b>second video track</b>"])
    report.replace(rules=rules, media=media).save(f"{video_path}.vidmod.json")
    chromium.open(review.get_job_url(video_path.name))
    chromium.wait_for_text("#summary", "not scanned: <b>second video track</b>")
    chromium.wait_for_count('#segments [data-status="exposed"]', 2)
    chromium.press("b")
    chromium.save()
    assert [s.status for s in load_report(video_path).get_redactions() if s.hides_pixels] == [
        "manual"
    ]
