from functools import partial
from typing import get_args

import numpy as np
import pytest

from tests import reports
from vidmod.postprocess.regions import compute_regions
from vidmod.report import WHOLE_FRAME, HeatMap, Mask, Segment
from vidmod.report.score_series import ScoreBuffer

rasterize_segment = partial(reports.rasterize_segment, size=70)  # 10 pixels per heat map cell


def create_heat_map(column, area=WHOLE_FRAME):
    heat = np.zeros((7, 7))
    heat[2:5, column] = 1
    return HeatMap.from_array(heat, area)


def create_heat_segment(maps, mask="box"):
    buffer = ScoreBuffer("violence")
    for index, heat in enumerate(maps):
        buffer.append(index * 0.375, 0.9, heat)
    series = buffer.to_series()
    end = len(maps) * 0.375
    return Segment(
        category="violence", start=0, end=end, regions=compute_regions(series, 0, end, 0.5, mask)
    )


def test_interpolated_box_covers_moving_heat():
    segment = create_heat_segment([create_heat_map(index // 2) for index in range(14)])
    times = np.arange(0, segment.end, 1 / 30)
    for time in times:
        mask = rasterize_segment(segment, time)
        assert mask[35, int(min(time / 0.75, 6.5) * 10)]
        assert mask.mean() < 0.4
    boxes = np.array([segment.regions[0].get_box_at(time) for time in times])
    assert abs(np.diff(boxes, axis=0)).max() < 0.03


@pytest.mark.parametrize("mask", get_args(Mask))
def test_whole_frame_is_redacted_without_a_nearby_map(mask):
    segment = create_heat_segment([create_heat_map(1), *[None] * 14, create_heat_map(5)], mask)
    assert rasterize_segment(segment, 0.1)[35, 15]
    assert not rasterize_segment(segment, 0.1).all()
    assert rasterize_segment(segment, 2.8).all()
    assert rasterize_segment(create_heat_segment([None] * 4, mask), 0.5).all()


def create_object_segment(boxes, mask="box"):
    buffer = ScoreBuffer("weapons")
    for time, detected in enumerate(boxes):
        buffer.append(time, 0.9 if detected else 0, create_heat_map(6))
    series = buffer.to_series().replace(boxes={i: b for i, b in enumerate(boxes) if b})
    end = len(boxes)
    return Segment(
        category="weapons", start=0, end=end, regions=compute_regions(series, 0, end, 0.5, mask)
    )


@pytest.mark.parametrize("name", get_args(Mask))
def test_objects_in_an_image_get_separate_regions(name):
    mask = rasterize_segment(create_object_segment([[(0, 0, 0.2, 0.2), (0.8, 0.8, 1, 1)]], name), 0)
    assert mask[5, 5] and mask[65, 65]
    assert mask.mean() == pytest.approx(0.08)


def test_object_motion_between_samples_is_covered():
    segment = create_object_segment(
        [[(left, 0.4, left + 0.1, 0.5)] for left in (0.1, 0.1, 0.8, 0.8, 0.8)]
    )
    for time in np.arange(1, 2, 0.1):
        assert rasterize_segment(segment, time)[28:35, 7:63].all()
    assert rasterize_segment(segment, 3.5).mean() < 0.05
    assert rasterize_segment(segment, 4.5).all()


def test_whole_frame_is_redacted_while_an_object_appears_or_disappears():
    box = [(0.4, 0.4, 0.5, 0.5)]
    segment = create_object_segment([[], box, box, [], box, []])
    assert [rasterize_segment(segment, time + 0.5).all() for time in range(5)] == [
        True,
        False,
        *[True] * 3,
    ]


def test_map_area_is_converted_to_frame_coordinates():
    mask = rasterize_segment(create_heat_segment([create_heat_map(0, area=(0.3, 0, 0.7, 1))]), 0)
    assert mask[35, 24]
    assert not mask[35, 5]
