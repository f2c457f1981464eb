import cv2
import numpy as np
import pytest

from vidmod.errors import InputError
from vidmod.postprocess.shapes import Octagon, merge_intersecting
from vidmod.postprocess.tracks import build_tracks
from vidmod.report import Keyframe
from vidmod.report.regions import get_octagon_points
from vidmod.report.score_series import FrameDetections


def measure_depth(points, outline):
    """Return the minimum signed distance of `points` inside `outline`."""
    contour = np.array(outline, np.float32)
    return min(cv2.pointPolygonTest(contour, tuple(map(float, p)), True) for p in points)


def test_octagon_contains_its_padded_points_and_serializes():
    random = np.random.default_rng(0)
    for _ in range(300):
        spread = random.choice([0.002, 0.05, 0.4], 2)
        points = (random.random(2) + spread * random.normal(size=(4, 2))).clip(0, 1)
        margin = random.choice([0.001, 0.05])
        shape = Octagon.from_points(points.tolist(), margin, margin)
        moved = [
            (points + margin * np.array(direction)).clip(0, 1)
            for direction in np.mgrid[-1:2, -1:2].T.reshape(-1, 2)
        ]
        assert measure_depth(np.vstack(moved), shape.get_points()) > -0.001
        assert Keyframe.model_validate_json(
            shape.to_keyframe(0).model_dump_json()
        ) == shape.to_keyframe(0)


def test_merged_octagon_cuts_off_empty_corners():
    standing, lying, apart = (0.1, 0.1, 0.3, 0.9), (0.2, 0.7, 0.7, 0.9), (0.8, 0.1, 0.9, 0.5)
    group, other = merge_intersecting(map(Octagon, [standing, apart, lying]))
    assert group.box == (0.1, 0.1, 0.7, 0.9)
    assert group.corners == pytest.approx((0, 0.66, 0, 0), abs=0.011)
    assert other == Octagon(apart)


def test_rotating_object_is_covered_between_detections():
    def get_rod_points(time):
        radius = 0.2 * np.array([np.cos(2 * time), np.sin(2 * time)])
        return np.linspace(-radius, radius, 9) + np.array([0.3 + time / 5, 0.5])

    times = np.arange(17) / 8
    shapes = [[Octagon.from_points(get_rod_points(time).tolist(), 0.01, 0.01)] for time in times]
    [region] = build_tracks(times.tolist(), shapes)
    for time in np.arange(0, 2, 1 / 30):
        outline = region.get_octagon_at(time) or get_octagon_points(region.get_box_at(time))
        assert measure_depth(get_rod_points(time), outline) > 0
    assert cv2.contourArea(np.array(region.get_octagon_at(0.375), np.float32)) < 0.1


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (Keyframe, {"box": (0, 0, 1, 1), "corners": (0.6, 0, 0, 0.6)}, "more than a whole side"),
        (FrameDetections, {"boxes": [(0, 0, 1, 1)], "corners": []}, "one item for each"),
    ],
)
def test_invalid_corners_are_rejected(model, fields, message):
    with pytest.raises(InputError, match=message):
        model.parse({"time": 0, **fields}, InputError)
