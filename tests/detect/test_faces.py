"""The category faces, with the bundled network."""

import itertools
import json
import math

import cv2
import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.faces import SIZE, draw_face_mask, draw_faces, write_face_video
from vidmod.detect.faces.scorer import FaceScorer
from vidmod.detect.faces.tracker import FaceSample, FaceTracker
from vidmod.export.clips import get_labeled_clips
from vidmod.live.settings import LiveSettings
from vidmod.options.models import Options
from vidmod.postprocess.derivation import inherit_decisions
from vidmod.redact.redactor import rasterize_regions
from vidmod.report import Keyframe, Region, Report

CROSSING = [[(40 + 5 * i, 90, 40), (280 - 5 * i, 95, 44, 0.6, 0.7, 0.9)] for i in range(50)]


def render_filled(source, report, directory):
    """Return for each frame of the rendered `report` the pixels that are filled."""
    output = directory / f"filled{source.suffix}"
    vidmod.render(source, report, output, style="fill", color="#ff00ff", force=True)
    return [
        abs(frame - np.array([255, 0, 255])).max(axis=2) < 110
        for frame in clips.read_frames(output)
    ]


def find_exposed_frames(filled, faces):
    pairs = enumerate(zip(filled, faces, strict=True))
    return [i for i, (mask, face) in pairs if face and not mask[draw_face_mask(*face[:3])].all()]


@pytest.fixture(scope="module")
def crossing(tmp_path_factory):
    source = write_face_video(tmp_path_factory.mktemp("faces") / "crossing.mp4", CROSSING)
    return source, vidmod.scan(source, detect="faces")


@pytest.mark.parametrize(
    ("size", "face"),
    [
        (SIZE, (100, 90, 20)),
        (SIZE, (160, 90, 170)),  # taller than the frame
        (SIZE, (14, 20, 50)),  # cut off by two edges
        ((2100, 60), (1024, 30, 24)),  # between two tiles
    ],
)
def test_face_in_a_still_image_is_fully_covered(tmp_path, size, face):
    Image.fromarray(draw_faces([face], size)).save(source := tmp_path / "in.png")
    [filled] = render_filled(source, report := vidmod.scan(source, detect="faces"), tmp_path)
    expected = draw_face_mask(*face, size)
    assert len(report.segments) == 1
    assert filled[expected].all()
    assert filled.sum() < 4.5 * expected.sum()


@pytest.mark.parametrize("width", [40, 130])
def test_blur_removes_the_features_and_keeps_the_shading(tmp_path, width):
    Image.fromarray(image := draw_faces([(160, 90, width)])).save(source := tmp_path / "in.png")
    vidmod.blur(source, output := tmp_path / "out.png", detect="faces")
    [blurred], mask = clips.read_frames(output), draw_face_mask(160, 90, 0.9 * width)

    def measure_features(rgb):
        gray = rgb.mean(axis=2)
        return (gray - cv2.GaussianBlur(gray, None, width / 16))[mask].std()

    assert measure_features(blurred) < 0.05 * measure_features(image)
    assert np.ptp(blurred.mean(axis=2)[mask]) > 15


def test_ellipse_of_an_earlier_release_ignores_corners():
    plain, cut = (
        Region(keyframes=[Keyframe(time=0, box=(0, 0, 1, 1), corners=corners)], shape="ellipse")
        for corners in (None, (0.3, 0, 0, 0))
    )
    assert np.array_equal(rasterize_regions([plain], SIZE), rasterize_regions([cut], SIZE))


@pytest.mark.parametrize("size", [(1, 1), (3, 200), SIZE])
def test_image_without_faces_is_clean(tmp_path, size):
    Image.fromarray(clips.make_image(size=size)).save(source := tmp_path / "in.png")
    assert vidmod.scan(source, detect="faces").verdict == "clean"


def test_face_is_covered_as_it_enters_swerves_and_leaves(tmp_path):
    faces = [(-30 + 9 * i, 90 + 40 * math.sin(i / 3), 36) for i in range(44)]
    source = write_face_video(tmp_path / "in.mp4", [[face] for face in faces])
    report = vidmod.scan(source, detect="faces")
    assert len(report.segments) == 1
    assert find_exposed_frames(render_filled(source, report, tmp_path), faces) == []


def test_moving_face_is_covered_between_the_last_sample_and_a_cut(tmp_path):
    faces = [(20 + 11 * i, 90, 36) for i in range(25)]
    backgrounds = [(150, 170, 150)] * 25 + [(20, 40, 200)] * 6
    source = write_face_video(tmp_path / "in.mp4", [[f] for f in faces] + [[]] * 6, backgrounds)
    filled = render_filled(source, vidmod.scan(source, detect="faces"), tmp_path)
    assert find_exposed_frames(filled[:25], faces) == []


def test_track_bridges_an_occlusion_with_few_keyframes(tmp_path):
    faces = [(100 + 2 * i, 90, 40) for i in range(50)]
    frames = [[] if 15 <= i < 40 else [face] for i, face in enumerate(faces)]
    report = vidmod.scan(source := write_face_video(tmp_path / "in.mp4", frames), detect="faces")
    [segment] = report.segments
    assert len(segment.regions[0].keyframes) < len(report.traces[0].times) / 2
    assert find_exposed_frames(render_filled(source, report, tmp_path), faces) == []


def test_track_ends_exactly_at_cuts(tmp_path):
    frames = [[]] * 14 + [[(160, 90, 50)]] * 17 + [[]] * 14
    backgrounds = [(20, 40, 200)] * 14 + [(150, 170, 150)] * 17 + [(200, 200, 20)] * 14
    source = write_face_video(tmp_path / "in.mp4", frames, backgrounds)
    filled = render_filled(source, vidmod.scan(source, detect="faces"), tmp_path)
    assert [index for index, mask in enumerate(filled) if mask.any()] == list(range(14, 31))


@pytest.mark.parametrize("shown_index", [0, 1])
def test_dismissing_one_face_leaves_the_one_that_crosses_it_hidden(
    crossing, tmp_path, monkeypatch, shown_index
):
    source, report = crossing
    monkeypatch.delattr(FaceScorer, "push")
    document = json.loads(report.to_json())
    first_segments = [segment for segment in document["segments"] if segment["start"] == 0]
    first_segments.sort(key=lambda segment: segment["regions"][0]["keyframes"][0]["box"])
    first_segments[shown_index]["status"] = "dismissed"
    (path := tmp_path / "report.json").write_text(json.dumps(document))
    edited = vidmod.decide(Report.load(path), threshold=0.45)
    filled = render_filled(source, edited, tmp_path)
    assert find_exposed_frames(filled, [faces[1 - shown_index] for faces in CROSSING]) == []
    assert not filled[0][draw_face_mask(*CROSSING[0][shown_index][:3])].any()
    assert get_labeled_clips(edited) == []


def test_dismissal_survives_a_rescan_only_if_the_whole_track_is_unchanged(tmp_path):
    original, diverging = (
        vidmod.scan(write_face_video(tmp_path / f"{speed}.mp4", frames), detect="faces")
        for speed in (0, 4)
        for frames in [[[(100 + speed * max(i - 5, 0), 90, 40)] for i in range(15)]]
    )
    dismissed = [segment.replace(status="dismissed") for segment in original.segments]
    reviewed = original.replace(segments=dismissed).normalize()
    assert inherit_decisions(original, reviewed).get_redactions() == []
    assert inherit_decisions(diverging, reviewed).get_redactions() == diverging.get_redactions()
    assert diverging.get_redactions()


def test_dismissing_a_face_leaves_the_next_one_at_its_position_hidden(tmp_path):
    first, second = (160, 90, 50), (160, 90, 50, 0.8, 0.85, 1)
    frames = [[first]] * 10 + [[]] * 15 + [[second]] * 10
    report = vidmod.scan(source := write_face_video(tmp_path / "in.mp4", frames), detect="faces")
    segments = [report.segments[0].replace(status="dismissed"), *report.segments[1:]]
    filled = render_filled(source, report.replace(segments=segments), tmp_path)
    assert not filled[0].any()
    assert find_exposed_frames(filled[25:], [second] * 10) == []


def test_one_clear_detection_hides_a_face(tmp_path, monkeypatch):
    def detect_faces(network, rgb, scale, *, mirror):
        return np.array(
            [[160, 90, 40, 48, 0.82]] if next(indices) == 2 else [], np.float32
        ).reshape(-1, 5)

    indices = itertools.count()
    monkeypatch.setattr("vidmod.detect.faces.scorer.detect_faces", detect_faces)
    source = write_face_video(tmp_path / "in.mp4", [[]] * 20)
    assert len(vidmod.scan(source, detect="faces").segments) == 1


def test_tracks_that_compete_for_one_face_both_end():
    tracker, rgb = FaceTracker(), np.zeros((100, 200, 3), np.uint8)
    for index, centers in enumerate([[60, 140], [75, 125], [90, 110], [100], [90, 110], [75, 125]]):
        faces = np.array([[x, 50, 30, 36, 0.9] for x in centers], np.float32)
        assert tracker.push(FaceSample.from_image(index / 8, rgb, faces)) == []
    detections = [[p.time for p in track.points if p.score] for track in tracker.flush()]
    assert detections[:2] == [[0, 0.125, 0.25]] * 2
    assert sum(map(len, detections)) == 11


def test_stream_is_refused():
    with raises_code("unsupported_live"):
        LiveSettings.from_options(Options.from_keywords(detect="faces"), None)
