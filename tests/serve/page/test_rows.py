"""Each row of the segment list acts on its own segment, after any edit that reorders the rows."""

import pytest

from tests.serve.page.review_server import load_report
from vidmod.utils.timecode import parse_time

pytestmark = [pytest.mark.browser, pytest.mark.server]

ROW_TEXTS = "[...document.querySelectorAll('#segments .secondary')].map((n) => n.innerText)"
START_HANDLE = '.handle[data-edge="start"]'


def click_row(tab, index):
    selector = f"#segments li:nth-child({index + 1}) .item"
    tab.get_property(selector, "scrollIntoView({ block: 'nearest' })")
    tab.click(selector)
    tab.wait_for_expression(f"document.querySelector('{selector}').ariaCurrent === 'true'")
    tab.wait_for_frame()


def check_rows(tab, expected_starts):
    """Wait for rows with `expected_starts`, and check that each selects and shows its segment."""

    def list_starts():
        return [parse_time(text.split()[0]) for text in tab.evaluate(ROW_TEXTS)]

    tab.wait_for_value(list_starts, pytest.approx(expected_starts, abs=0.11))
    for index, start in enumerate(list_starts()):
        click_row(tab, index)
        assert parse_time(tab.get_property("[name=start]", "value")) == pytest.approx(
            start, abs=0.01
        )
        shown_time = parse_time(tab.get_property("#timecode", "innerText").split()[0])
        assert shown_time == pytest.approx(start, abs=0.11)


def test_every_row_selects_its_segment_after_each_reordering_edit(review, tab, video_path):
    job_id = review.get_job_id(video_path.name)
    tab.open(review.get_job_url(video_path.name))
    tab.press("Home n")  # add before the others
    check_rows(tab, [0, 0.38, 3.38])
    x, y = tab.get_point(START_HANDLE)  # drag the last start past another
    tab.drag((x, y), (round(x - 3.18 / 6 * tab.get_property("#track", "clientWidth")), y))
    check_rows(tab, [0, 0.2, 0.38])
    tab.press("Control+z")
    check_rows(tab, [0, 0.38, 3.38])
    tab.press("Control+Shift+z")
    tab.reload()  # restore unsaved edits
    tab.wait_for_frame()
    check_rows(tab, [0, 0.2, 0.38])
    click_row(tab, 0)
    tab.fill("[name=start]", "1")  # type a start
    tab.press("Enter")
    check_rows(tab, [0.2, 0.38, 1])
    click_row(tab, 0)
    tab.press("d")  # a dismissal returns to its detection's range
    check_rows(tab, [0.38, 1, 3.38])
    fields = {"category": "manual", "start": 0, "end": 0.3}
    review.put_report(job_id, operations=[{"op": "add", "id": "other", "fields": fields}])
    tab.poll_server()  # another window adds a segment
    check_rows(tab, [0, 0.38, 1, 3.38])
    tab.press("] " * 9)  # the threshold removes the undecided detection
    check_rows(tab, [0, 1, 3.38])
    tab.press("Control+z")
    click_row(tab, 0)
    tab.press("d")  # remove the first
    check_rows(tab, [0.38, 1, 3.38])

    tab.save()
    segments = [(s.status, s.end) for s in load_report(video_path).segments]
    assert segments == [("detected", 2), ("manual", 2), ("dismissed", 4.5)]
