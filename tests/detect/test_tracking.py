"""Tracks a license plate over a textured background, from a box in one frame."""

import cv2
import numpy as np
import pytest

from tests import clips
from tests.assertions import raises_code
from tests.detect.plates import (
    SIZE,
    draw_plate,
    get_crossing_box,
    get_swerving_box,
    measure_coverage,
    read_scene,
)
from vidmod import media
from vidmod.detect.people import scorer
from vidmod.detect.tracking import track_box
from vidmod.errors import InputError

pytestmark = pytest.mark.slow


def track_plate(tmp_path, get_box, draw_frame=None, seed_index=25):
    draw_frame = draw_frame or (lambda index, _: draw_plate(get_box(index)))
    video = clips.write_video(
        tmp_path / "in.mp4", 2.4, size=SIZE.tolist(), draw=draw_frame, audio=None
    )
    return track_box(video, seed_index / 25, get_box(seed_index))


def test_moving_target_is_covered_forward_and_backward(tmp_path):
    segment = track_plate(tmp_path, get_swerving_box)
    ratios, hidden = measure_coverage(segment, get_swerving_box, range(60))
    assert ratios.min() > 0.98
    assert hidden.max() < 0.08
    assert segment.regions[0].lost is None
    assert (segment.status, segment.start, segment.end) == ("manual", 0, pytest.approx(2.4))


def test_track_ends_at_shot_boundaries_but_not_at_flashes(tmp_path):
    def draw_frame(index, size):
        if index in (17, 33):
            return np.full_like(read_scene(), 255)
        return (
            draw_plate(get_swerving_box(index))
            if 10 <= index < 45
            else clips.make_image(index, size) // 3
        )

    segment = track_plate(tmp_path, get_swerving_box, draw_frame)
    assert (segment.start, segment.end) == pytest.approx((10 / 25, 45 / 25))
    assert (
        measure_coverage(segment, get_swerving_box, set(range(10, 45)) - {17, 33})[0].min() > 0.98
    )


def test_target_is_covered_through_an_occlusion(tmp_path):
    def draw_frame(index, _):
        image = draw_plate(get_crossing_box(index))
        image[:, 130:195] = clips.make_image(0, (65, 180))
        return image

    segment = track_plate(tmp_path, get_crossing_box, draw_frame, seed_index=2)
    assert measure_coverage(segment, get_crossing_box, range(42))[0].min() > 0.95
    assert measure_coverage(segment, get_crossing_box, [35])[1] < 0.08


def test_track_ends_when_target_leaves_the_frame(tmp_path):
    segment = track_plate(tmp_path, get_crossing_box, seed_index=5)
    assert measure_coverage(segment, get_crossing_box, range(45))[0].min() > 0.95
    assert segment.end < 2.1


def test_lost_target_is_reported_and_its_box_grows_to_a_limit(tmp_path):
    def draw_frame(index, _):
        image = draw_plate(get_swerving_box(0))
        image[100:, 100:220] *= index < 5
        return image

    segment = track_plate(tmp_path, get_swerving_box, draw_frame, seed_index=0)
    ratios, hidden = measure_coverage(segment, lambda _: get_swerving_box(0), [2, 7, 30, 59])
    assert ratios.min() == 1
    assert hidden[0] < hidden[1] < hidden[2] == hidden[3] < 0.16
    assert segment.regions[0].lost == [pytest.approx((0.2, 2.4))]


def get_body_box(index):
    left = 0.35 + 0.2 * np.sin(index / 8)
    return left, 0.1, left + 0.08, 0.7


def get_head_box(index):
    left, top, right, _ = get_body_box(index)
    return left + 0.01, top, right - 0.01, 0.22


def find_saturated_people(image):
    """Stand in for the network: each area of a saturated color is a person."""
    mask = (np.ptp(image, axis=2) > 60).view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [[contour[:, 0] / len(mask)] for contour in contours if cv2.contourArea(contour) > 50]


def draw_people(index, *, is_target_visible=True):
    """Draw a blue bystander and a red person, whose texture is too unstable for a template."""
    image = np.full((*SIZE[::-1], 3), 120, np.uint8)
    image[18:162, 270:305] = 0, 0, 200
    if is_target_visible:
        (left, top), (right, bottom) = (np.reshape(get_body_box(index), (2, 2)) * SIZE).astype(int)
        body = image[top:bottom, left:right]
        body[:] = np.random.default_rng(index).integers(0, 100, (*body.shape[:2], 1))
        body[..., 0] += 150
    return image


def test_box_on_a_head_keeps_its_position_on_the_person(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "find_people", find_saturated_people)
    segment = track_plate(tmp_path, get_head_box, lambda index, _: draw_people(index))
    ratios, hidden = measure_coverage(segment, get_head_box, range(60))
    assert ratios.min() > 0.95
    assert hidden.max() < 0.06
    assert measure_coverage(segment, get_body_box, range(60))[0].max() < 0.5
    assert segment.regions[0].lost is None


def test_person_who_disappears_is_reported_and_not_replaced(tmp_path, monkeypatch):
    def draw_frame(index, _):
        return draw_people(index, is_target_visible=index < 30)

    monkeypatch.setattr(scorer, "find_people", find_saturated_people)
    segment = track_plate(tmp_path, get_head_box, draw_frame, seed_index=0)
    [(start, end)] = segment.regions[0].lost
    assert (start, end) == pytest.approx((1.2, segment.end))
    assert segment.regions[0].get_box_at(end)[2] < 0.8


def test_still_image_keeps_its_box_and_rejects_a_later_time(tmp_path):
    media.save_image(draw_plate(get_crossing_box(0)), photo := tmp_path / "in.png")
    assert measure_coverage(track_box(photo, 0, get_crossing_box(0)), get_crossing_box, [0])[0] == 1
    with raises_code("time_out_of_range", InputError):
        track_box(photo, 9, get_crossing_box(0))
