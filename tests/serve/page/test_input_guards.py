"""Pointer and keyboard input changes only the intended segment or job."""

import time

import pytest

from tests.reports import get_regions_at
from tests.serve.page.review_server import list_ranges, load_report

pytestmark = [pytest.mark.browser, pytest.mark.server]

FIRST_DETECTION, SECOND_DETECTION = ("detected", 0.38, 2), ("detected", 3.38, 4.5)
MIN_REVIEW_MS = 800  # the page rejects "Done" this soon after it opens a job
END_HANDLE = '.handle[data-edge="end"]'


def get_reviewed_names(review):
    return {job["name"] for job in review.list_jobs() if job["reviewed"]}


def test_dragging_an_edge_over_another_detection_leaves_it_unchanged(review, tab, video_path):
    tab.open(review.get_job_url(video_path.name))
    x, y = tab.get_point(END_HANDLE)
    pixels_per_second = tab.get_property("#track", "clientWidth") / 6
    tab.drag((x, y), (round(x + 3 * pixels_per_second), y))
    tab.save()
    assert list_ranges(load_report(video_path)) == [("accepted", 0.38, 5), SECOND_DETECTION]
    tab.drag(tab.get_point(END_HANDLE), (round(x - pixels_per_second / 2), y))
    tab.save()
    assert list_ranges(load_report(video_path)) == [("accepted", 0.38, 1.5), SECOND_DETECTION]


def test_shortcuts_do_not_edit_an_offscreen_segment(review, tab, video_path):
    tab.open(review.get_job_url(video_path.name))
    tab.press("Home > > > >")
    tab.wait_for_frame()
    tab.press("d i o a c")
    tab.wait_for_text("#toast", "Another segment is on screen")
    assert "unsaved" not in tab.get_property("#summary", "innerText")
    tab.press("> o < < o")  # overshoot the end, then correct it
    tab.save()
    assert list_ranges(load_report(video_path)) == [("accepted", 0.38, 3.1), SECOND_DETECTION]
    tab.press("> s")
    tab.wait_for_frame()
    tab.press("d")
    tab.save()
    assert list_ranges(load_report(video_path))[1] == ("dismissed", 3.38, 4.5)


def test_typed_time_is_committed_to_its_segment_before_other_actions(review, tab, video_path):
    tab.open(review.get_job_url(video_path.name))
    tab.fill("[name=end]", "2.5")
    tab.press("Control+s")
    tab.wait_for_text("#toast", "Saved")
    assert list_ranges(load_report(video_path)) == [("accepted", 0.38, 2.5), SECOND_DETECTION]
    tab.fill("[name=end]", "3")
    tab.click("#track .segment[data-status=detected]")
    tab.save()
    assert list_ranges(load_report(video_path)) == [("accepted", 0.38, 3), SECOND_DETECTION]


def test_time_fields_are_validated_and_a_tiny_drag_is_a_click(review, chromium):
    tab, path = chromium, review.directory / "long.mp4"
    tab.open(review.get_job_url(path.name))
    for selector in (".segment", END_HANDLE, '.handle[data-edge="start"]'):
        x, y = tab.get_point(selector)
        tab.drag((x, y), (x - 1, y), (x + 2, y + 1))
    for field, text, message in [
        ("start", "5:00", "before the end"),
        ("end", "2,5", "not a time"),
    ]:
        tab.fill(f"[name={field}]", text)
        tab.press("Control+s")
        tab.wait_for_text("#toast", message)
        tab.press("Escape")
    assert "unsaved" not in tab.get_property("#summary", "innerText")
    tab.fill("[name=end]", "2:40")
    tab.press("Enter")
    tab.save()
    assert list_ranges(load_report(path)) == [("accepted", 99.88, 160)]


def test_removing_a_drawn_box_keeps_the_detection(review, chromium, video_path):
    chromium.open(review.get_job_url(video_path.name))
    chromium.drag(chromium.get_point("#boxes", 0.6, 0.6), chromium.get_point("#boxes", 0.9, 0.9))
    chromium.save()
    chromium.press("Escape")
    chromium.wait_for_text("#dismiss", "Remove")
    chromium.double_click("#dismiss")
    chromium.save()
    assert list_ranges(load_report(video_path)) == [FIRST_DETECTION, SECOND_DETECTION]


def test_widening_a_box_affects_the_whole_detection(review, chromium, video_path):
    chromium.open(review.get_job_url(video_path.name))
    chromium.click(".box .tag")
    chromium.drag(chromium.get_point('[data-edges="2,3"]'), chromium.get_point("#boxes", 0.9, 0.9))
    chromium.save()
    segment = load_report(video_path).segments[0]
    for seconds in (0.4, 1, 1.99):
        assert min(get_regions_at(segment, seconds)[0].get_box_at(seconds)[2:]) > 0.89


def test_double_click_dismisses_one_segment_and_finishes_one_job(review, tab, video_path):
    url, reviewed_before = review.get_job_url(video_path.name), get_reviewed_names(review)
    tab.open(url)
    tab.double_click("#dismiss")
    tab.save()
    assert list_ranges(load_report(video_path)) == [("dismissed", 0.38, 2), SECOND_DETECTION]
    saved_ms = tab.evaluate("performance.now()")
    tab.wait_for_expression(f"performance.now() > {saved_ms + MIN_REVIEW_MS}")
    tab.double_click("[data-command=finishReview]")
    tab.wait_for_text("#toast", "is done")
    assert get_reviewed_names(review) - reviewed_before == {video_path.name}

    tab.open(url)
    tab.wait_for_text("#name", video_path.name)
    tab.wait_for_expression("!document.querySelector('[data-command=reopenJob]').hidden")
    tab.click("[data-command=reopenJob]")
    tab.wait_for_text("#toast", "open for review again")
    assert (
        get_reviewed_names(review) == reviewed_before and load_report(video_path).reviewed is None
    )


def test_newly_opened_job_cannot_be_finished(review, chromium, page, video_path):
    reviewed_before = get_reviewed_names(review)
    page.clock.install()
    chromium.open(review.get_job_url(video_path.name))
    page.clock.pause_at(time.time() + 60)
    chromium.press("Control+Enter")
    chromium.wait_for_text("#toast", "is done")
    chromium.press("Control+Enter")
    chromium.wait_for_text("#toast", "has only just opened")
    assert get_reviewed_names(review) - reviewed_before == {video_path.name}


def test_focused_menu_runs_no_command_and_never_unhides_a_segment(review, tab, video_path):
    tab.open(review.get_job_url(video_path.name))
    for name, keys in [("style", "c"), ("sound", "b ArrowUp"), ("action", "a f d ArrowDown")]:
        tab.get_property(f"[name={name}]", "focus()")
        tab.press(keys)
    tab.save()
    first, second = load_report(video_path).segments
    assert (first.style, first.sound, first.action) == ("cut", "mute", "blur")
    assert (first.status, second.status) == ("accepted", "detected")
    assert tab.get_property("video", "muted")


def test_segment_that_is_not_hidden_is_marked(review, chromium, page, video_path):
    chromium.open(review.get_job_url(video_path.name))
    page.focus("[name=action]")
    page.select_option("[name=action]", "flag")
    for selector in ("#segments [data-status=exposed]", "#summary", "#exposed-label"):
        chromium.wait_for_text(selector, "not hidden")
    chromium.wait_for_count("#lanes [data-status=exposed]", 1)
    chromium.press("ArrowDown")  # the menu has released the focus
    chromium.wait_for_text("#segments [aria-current=true]", "0:03.38")


def test_edge_is_draggable_at_the_end_of_the_file_and_stops_at_a_zoomed_edge(
    review, tab, video_path
):
    tab.open(review.get_job_url(video_path.name))
    tab.fill("[name=end]", "6")
    tab.press("Enter")
    x, y = tab.get_point(END_HANDLE)
    tab.drag((x, y), (round(x - tab.get_property("#track", "clientWidth") * 5 / 6), y))
    tab.wait_for_text("#segments", "0:01.00")
    tab.press("= = =")
    right, _ = tab.get_point("#timeline", 1)
    tab.drag(tab.get_point(END_HANDLE), *((right + offset, y) for offset in range(5, 100, 10)))
    tab.save()
    assert 1.2 < load_report(video_path).segments[0].end < 1.6  # the view spans 0.75 s


def test_undo_works_in_a_saved_field_and_space_holds_the_reveal_button(review, tab, video_path):
    tab.open(review.get_job_url(video_path.name))
    tab.fill("[name=end]", "3")
    tab.press("Control+s")
    tab.wait_for_text("#toast", "Saved")
    tab.press("Control+z")
    tab.save()
    assert list_ranges(load_report(video_path)) == [FIRST_DETECTION, SECOND_DETECTION]
    tab.get_property("#reveal", "focus()")
    for is_down, view in [(True, "original"), (False, "blurred")]:
        tab.set_key(" ", is_down=is_down)
        assert tab.get_property("#frame", "dataset.view") == view
