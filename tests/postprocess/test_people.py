import numpy as np
import pytest

from tests.reports import buffer_series, rasterize_segment
from vidmod.options.models import StyleOptions
from vidmod.postprocess.regions import compute_regions
from vidmod.postprocess.segmenter import Segmenter
from vidmod.redact import Redactor
from vidmod.report import WHOLE_FRAME, HeatMap, Rule, Segment
from vidmod.report.score_series import FrameDetections, ScoreBuffer

LEFT, MIDDLE, RIGHT = ((x, 0.3, x + 0.12, 0.7) for x in (0.08, 0.44, 0.8))


def create_heat_map(*columns):
    cells = np.zeros((7, 7))
    cells[1:6, columns] = 1
    return HeatMap.from_array(cells)


def create_series(get_boxes, heat_map, seconds=3, area=WHOLE_FRAME):
    """`get_boxes(time)` returns a frame's boxes, or None if the detector did not run."""
    frames = ((index / 8, get_boxes(index / 8)) for index in range(seconds * 8))
    sightings = [
        FrameDetections(time=time, boxes=boxes, area=area)
        for time, boxes in frames
        if boxes is not None
    ]
    buffer = ScoreBuffer("violence", sightings=sightings)
    for time in np.arange(0.188, seconds, 0.375):
        buffer.append(time, 0.9, heat_map)
    return buffer.to_series()


def create_people_segment(series, mask="people"):
    return Segment(
        category="violence", start=0, end=3, regions=compute_regions(series, 0, 3, 0.5, mask)
    )


def covers_box(mask, box):
    left, top, right, bottom = (round(100 * edge) for edge in box)
    return mask[top:bottom, left:right].all()


def test_bystander_between_two_fights_stays_visible():
    segment = create_people_segment(
        create_series(lambda _: [LEFT, MIDDLE, RIGHT], create_heat_map(0, 1, 5, 6))
    )
    for time in (0, 1.5, 2.99):
        mask = rasterize_segment(segment, time)
        assert covers_box(mask, LEFT) and covers_box(mask, RIGHT)
        assert not mask[:, 44:56].any()


def test_side_bars_do_not_make_a_fighter_count_as_small():
    panel, fighter = (0.34, 0, 0.66, 1), (0.46, 0.4, 0.54, 0.7)
    heat_map = HeatMap.from_array(np.ones((7, 7)), panel)
    segment = create_people_segment(create_series(lambda _: [fighter], heat_map, area=panel))
    mask = rasterize_segment(segment, 1.5)
    assert covers_box(mask, fighter) and not mask[:25].any()


def test_converging_and_diverging_people_stay_covered():
    def get_boxes(time):
        gap = 0.3 * abs(time - 1.5) / 1.5
        return [(0.38 - gap, 0.3, 0.5 - gap, 0.7), (0.5 + gap, 0.3, 0.62 + gap, 0.7)]

    segment = create_people_segment(create_series(get_boxes, create_heat_map(*range(7))))
    for time in np.arange(0, 3, 1 / 30):
        assert all(covers_box(rasterize_segment(segment, time), box) for box in get_boxes(time))
        assert not rasterize_segment(segment, time).all()


@pytest.mark.parametrize(
    "get_boxes",
    [
        lambda time: [] if 1 <= time < 2 else [LEFT],
        lambda time: [RIGHT] if 1 <= time < 2 else [LEFT],
        lambda time: [LEFT] if time < 0.75 else None,
        lambda time: [LEFT] if time > 2.25 else None,
        lambda time: None,
    ],
    ids=["lost", "only a bystander", "stops early", "starts late", "no detections"],
)
def test_missing_person_detections_fall_back_to_the_box(get_boxes):
    series = create_series(get_boxes, create_heat_map(0, 1))
    for time in np.arange(1, 1.9, 0.05):
        mask = rasterize_segment(create_people_segment(series), time)
        assert covers_box(mask, LEFT)
        if 1.25 <= time <= 1.75:  # the mask takes a few frames to grow from the person to the heat
            assert mask[rasterize_segment(create_people_segment(series, "box"), time)].all()
        assert not mask.all()


def test_selection_propagates_before_and_after_the_heat_maps():
    def get_moving_box(time):
        left = 0.14 + 0.25 * max(abs(time - 1.5) - 0.3, 0)
        return left, 0.3, left + 0.12, 0.7

    series = create_series(lambda time: [LEFT, get_moving_box(time), RIGHT], create_heat_map(0, 1))
    series = series.replace(scores=[0.9 * (abs(time - 1.5) < 0.3) for time in series.times])
    for time in np.arange(0, 2.9, 0.1):
        mask = rasterize_segment(create_people_segment(series), time)
        assert covers_box(mask, get_moving_box(time))
        assert not mask[:, 80:].any()


def test_without_heat_maps_all_people_are_redacted():
    series = create_series(lambda _: [LEFT, MIDDLE], create_heat_map(0))
    mask = rasterize_segment(create_people_segment(series.replace(maps={0: series.maps[0]})), 2.6)
    assert covers_box(mask, LEFT) and covers_box(mask, MIDDLE)
    assert not mask[:, 70:].any()


def test_empty_scene_with_a_low_score_stays_visible():
    series = create_series(lambda time: [LEFT] if time < 1 else [], create_heat_map(0, 1))
    series = series.replace(scores=[0.9 * (time < 0.8) for time in series.times])
    assert covers_box(rasterize_segment(create_people_segment(series), 1.2), LEFT)
    assert not rasterize_segment(create_people_segment(series), 2.5).any()


def test_mask_area_changes_gradually_when_a_person_appears():
    large = (0.4, 0.2, 0.8, 0.9)
    series = create_series(lambda t: [LEFT, *[large] * (t >= 2)], create_heat_map(*range(7)))
    segment = create_people_segment(series)
    areas = [rasterize_segment(segment, time).mean() for time in np.arange(0, 3, 1 / 8)]
    assert areas[-1] - areas[0] > 0.28
    assert np.diff(areas).max() < 0.08


@pytest.mark.parametrize(
    "is_present", [lambda t: t < 0.5, lambda t: t > 2.5], ids=["exit", "entry"]
)
def test_mask_of_a_person_who_fills_the_frame_never_jumps(is_present):
    large = (0.3, 0, 1, 1)
    series = create_series(lambda t: [LEFT, *[large] * is_present(t)], create_heat_map(*range(7)))
    segment = create_people_segment(series)
    areas = [rasterize_segment(segment, time).mean() for time in np.arange(0, 3, 1 / 8)]
    assert np.ptp(areas) > 0.5
    assert abs(np.diff(areas)).max() < 0.1


def test_mask_and_its_feather_stay_inside_the_panel():
    panel = 0.3, 0, 0.7, 0.8
    heat_map = create_heat_map(2, 3).replace(area=panel)
    series = create_series(lambda _: [(0.3, 0.2, 0.6, 0.8)], heat_map, area=panel)
    matte = Redactor([create_people_segment(series)], StyleOptions()).render_matte((100, 100), 1.5)
    assert matte[20:80, 30:60].min() == 255
    assert not matte[:, :30].any() and not matte[80:].any()


def test_heat_outside_the_searched_area_stays_hidden():
    series = create_series(lambda _: [], create_heat_map(0, 1), area=(0.5, 0, 1, 1))
    assert covers_box(rasterize_segment(create_people_segment(series), 1.5), LEFT)


def test_mask_does_not_reach_back_across_a_cut():
    series = create_series(lambda t: [LEFT if t < 1.5 else RIGHT], create_heat_map(*range(7)))
    segment = create_people_segment(series.replace(cuts=[(1.5, 1.5)]))
    assert not rasterize_segment(segment, 1.3)[:, 70:].any()
    assert not rasterize_segment(segment, 1.5)[:, :30].any()


def test_empty_corners_of_a_large_person_stay_visible():
    series = create_series(lambda _: [(0.1, 0.1, 0.9, 0.9)], create_heat_map(3))
    with_corners = [frame.replace(corners=[(0.3, 0, 0, 0)]) for frame in series.sightings]
    mask = rasterize_segment(create_people_segment(series.replace(sightings=with_corners)), 1.5)
    assert mask[12, 88] and mask[88, 12] and mask[24, 24]
    assert not mask[15, 15]


def test_chunked_series_gives_the_same_regions():
    series = create_series(
        lambda time: [(0.1 + time / 20, 0.3, 0.25 + time / 20, 0.7)], create_heat_map(0, 1, 2)
    )
    whole, chunked = (Segmenter(series, Rule(action="blur"), mask="people") for _ in range(2))
    whole.push(series)
    buffer = buffer_series([series])
    while buffer.times:
        chunked.push(buffer.pop_samples(1))
        chunked.trim(0)
    whole.flush(3)
    chunked.flush(3)
    assert chunked.get_segments() == whole.get_segments()
    assert whole.get_segments()[0].regions[0].feather
