from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import vidmod
from tests import clips
from tests.conftest import ROOT
from tests.detect.plates import draw_plate, get_crossing_box
from vidmod import media
from vidmod.detect.models import Model
from vidmod.detect.networks import hub
from vidmod.detect.networks.object_detector import ObjectBoxes, letterbox_frame
from vidmod.detect.people import scorer as people
from vidmod.detect.settings import ModelSettings, PromptSettings
from vidmod.detect.tracking.propagation import BoxPropagator
from vidmod.detect.zero_shot.classifier import PromptClassifier
from vidmod.detect.zero_shot.weapons import ObjectSearch
from vidmod.media.geometry import get_slices
from vidmod.options.models import StyleOptions
from vidmod.postprocess.shapes import Octagon
from vidmod.redact import Redactor
from vidmod.report import WHOLE_FRAME
from vidmod.report.score_series import FrameDetections
from vidmod.training.data.boxes import compute_coverage, read_boxes
from vidmod.training.data.dataset import read_first_frame
from vidmod.utils.geometry import pad_box, union_boxes

STILL = ROOT / "samples/brawl.jpg"
SETTINGS = Model.find("default").metadata.settings


@pytest.fixture
def pistol(shared):
    path = shared / "data/images/weapon/138.jpg"
    [box] = read_boxes(shared / "data/weapon_boxes.csv")[path.resolve()][0]
    return read_first_frame(path), box


def create_search(detector):
    model = Model.find("default").load("cpu")
    classifier = PromptClassifier(model.heads.prompts, PromptSettings())
    return ObjectSearch("weapons", model.image_encoder, classifier, detector, ModelSettings())


def refine_logit(search, logit):
    logits, shapes = search.refine_logits(read_first_frame(STILL), {WHOLE_FRAME: logit})
    return logits[WHOLE_FRAME], shapes


@pytest.mark.model
def test_graph_matches_the_reference_detector():
    import torch
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    square, _ = letterbox_frame(read_first_frame(STILL))
    source = {"pretrained_model_name_or_path": hub.OWL.repository, "revision": hub.OWL.revision}
    words = [["gun", "handgun", "rifle", "knife"]]
    inputs = OwlViTProcessor.from_pretrained(**source)(
        text=words, images=square, return_tensors="pt"
    )
    with torch.no_grad():
        expected = OwlViTForObjectDetection.from_pretrained(**source)(**inputs)
    logits, boxes = Model.find("default").load("cpu").object_detector.network(square[None])
    assert np.median(abs(logits - expected.logits.numpy())) < 0.5
    assert np.median(abs(boxes - expected.pred_boxes.numpy())) < 0.005


@pytest.mark.model
def test_high_frame_logit_is_flagged_without_boxes():
    class FailingDetector:
        def detect_objects(self, frame, area, query_indices):
            return [ObjectBoxes(-6, [(0, 0, 0.1, 0.1)])]

    logit, shapes = refine_logit(create_search(FailingDetector()), 4)
    assert logit > 0
    assert shapes == []


class ScriptedDetector:
    """Returns `results` in order, repeating the last, and records the searched areas."""

    def __init__(self, *results):
        self.results, self.areas = list(results), []

    def detect_objects(self, frame, area, query_indices):
        self.areas.append(area)
        return [self.results.pop(0) if self.results[1:] else self.results[0]]


@pytest.mark.model
def test_small_people_trigger_a_zoomed_search(monkeypatch):
    person, gun = (0.6, 0.4, 0.7, 0.7), (0.7, 0.5, 0.75, 0.55)
    monkeypatch.setattr(people, "detect_people", lambda _: FrameDetections(time=0, boxes=[person]))
    detector = ScriptedDetector(ObjectBoxes(-6, [(0, 0, 0.1, 0.1)]), ObjectBoxes(20, [gun]))
    logit, shapes = refine_logit(create_search(detector), -3)
    assert (logit > 0, shapes) == (True, [Octagon(gun)])
    whole, near = detector.areas
    assert whole == WHOLE_FRAME
    assert union_boxes([near, person]) == near and near[2] - near[0] < 0.3


@pytest.mark.model
def test_each_candidate_view_is_searched_unless_its_object_is_found():
    left, right, other = (0, 0, 0.5, 0.5), (0.5, 0, 1, 0.5), (0, 0.5, 0.5, 1)
    redundant = 0, 0, 0.3, 0.3
    guns = [(0.1, 0.1, 0.2, 0.2), (0.7, 0.1, 0.8, 0.2)]
    detector = ScriptedDetector(*(ObjectBoxes(20, [gun]) for gun in guns))
    logits, shapes = create_search(detector).refine_logits(
        read_first_frame(STILL), {WHOLE_FRAME: -9, left: -1, right: -3, other: -5, redundant: -1}
    )
    assert (detector.areas, shapes) == ([left, right], list(map(Octagon, guns)))
    assert [view for view, logit in logits.items() if logit > 0] == [left, right]


@pytest.mark.parametrize(("left", "is_kept"), [(0.52, True), (0.1, False)])
@pytest.mark.model
def test_weak_detection_counts_only_at_the_previous_position(left, is_kept):
    faint = left, 0.5, left + 0.1, 0.6
    search = create_search(
        ScriptedDetector(ObjectBoxes(20, [(0.5, 0.5, 0.6, 0.6)]), ObjectBoxes(-4, [faint]))
    )
    assert refine_logit(search, -3)[0] > 0
    logit, shapes = refine_logit(search, -5)
    assert (-1 < logit < 0, Octagon(faint) in shapes) == (is_kept, is_kept)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.model
def test_diagonal_rifle_leaves_two_corners_visible(shared, tmp_path, is_mirrored):
    with media.open_media(shared / "data/untrimmed/firearm-05b2fed9.mp4") as source:
        frame = next(frame for frame in source.sample_frames(2) if frame.time >= 5)
        rgb = frame.to_rgb(*frame.size)
    step = -1 if is_mirrored else 1
    media.save_image(rgb[:, ::step].copy(), tmp_path / "in.png")
    report = vidmod.scan(tmp_path / "in.png", detect="weapons")
    mask = Redactor(report.segments, StyleOptions()).render_mask((100, 100), 0)[:, ::step]
    assert all(mask[y, x] for x, y in np.linspace((25, 78), (97, 20), 20).astype(int))
    assert mask.mean() < 0.4


@pytest.mark.parametrize("size", [(900, 500), (400, 700)], ids=["wide", "tall"])
@pytest.mark.model
def test_pistol_mask_is_tight_in_a_photo(tmp_path, pistol, size):
    frame, box = pistol
    media.save_image(frame.to_rgb(*size), tmp_path / "in.png")
    report = vidmod.scan(tmp_path / "in.png", detect="weapons")
    covered = compute_coverage(
        Redactor(report.segments, StyleOptions()).render_mask(size, 0), [box]
    )
    assert covered.intersection_ratio > 0.8
    assert covered.hidden_fraction < 0.15


@pytest.mark.parametrize("has_knife", [True, False])
@pytest.mark.model
def test_self_defense_class_is_flagged_only_with_a_knife(shared, tmp_path, has_knife):
    path = shared / "data/images/knife/weapon/96a5a00c.jpg"
    [box] = read_boxes(shared / "data/still_boxes.csv")[path.resolve()][0]
    frame = read_first_frame(path)
    image = frame.to_rgb(*frame.size)
    if not has_knife:
        mask = np.zeros(image.shape[:2], np.uint8)
        mask[get_slices(mask, pad_box(box, 0.01, 0.01))] = 1
        image = cv2.inpaint(image, mask, 3, cv2.INPAINT_TELEA)
    media.save_image(image, tmp_path / "in.png")
    assert bool(vidmod.scan(tmp_path / "in.png", detect="weapons").segments) == has_knife


@pytest.mark.parametrize("period", [0.88, 1.5, 4], ids=["sampling interval", "fast", "slow"])
@pytest.mark.model
def test_moving_pistol_is_covered_between_samples(tmp_path, pistol, period):
    frame, box = pistol
    gun, size = frame.to_rgb(150, 100, box), (640, 360)

    def get_corner(index):
        return round(120 + 110 * np.sin(index / 25 / period * 2 * np.pi)), 60

    def draw_frame(index, _):
        x, y = get_corner(index)
        return np.pad(gun, [(y, 260 - y), (x, 490 - x), (0, 0)], constant_values=200)

    path = clips.write_video(tmp_path / "in.mp4", 4, size=size, draw=draw_frame)
    redactor, hidden = Redactor(vidmod.scan(path, detect="weapons").segments, StyleOptions()), []
    for index in range(100):
        expected = (np.array([[0, 0], [150, 100]]) + get_corner(index)) / size
        covered = compute_coverage(redactor.render_mask(size, index / 25), [expected.ravel()])
        assert covered.intersection_ratio > 0.99
        hidden.append(covered.hidden_fraction)
    assert np.mean(hidden) < 0.5


def test_box_is_propagated_under_camera_motion():
    propagator, sightings = BoxPropagator(lambda _: [], SETTINGS.objects), []
    for index in range(15):
        expected = get_crossing_box(2 * index)
        scene = np.roll(draw_plate(get_crossing_box(0)), round(2 * index / 50 * 320), axis=1)
        propagator.add_frames([media.Frame.from_array(scene, index / 8)])
        if index % 7 == 0:
            sightings += propagator.propagate_shapes(
                index / 8, [Octagon(expected)] * (index < 14), WHOLE_FRAME, True
            )
    assert [sighting.time for sighting in sightings] == [index / 8 for index in range(15)]
    for index, sighting in enumerate(sightings):
        assert union_boxes(sighting.boxes) == pytest.approx(get_crossing_box(2 * index), abs=0.02)


@pytest.mark.parametrize("located", [[], [(0.5, 0.5, 0.6, 0.6)]])
def test_lost_object_is_redetected_or_covered_by_the_moved_area(located):
    propagator, moved = (
        BoxPropagator(lambda _: list(map(Octagon, located)), SETTINGS.objects),
        (0, 0.2, 0.9, 0.8),
    )
    images = [draw_plate(get_crossing_box(0)), *[np.zeros((180, 320, 3), np.uint8)] * 3]
    propagator.add_frames(
        [media.Frame.from_array(image, index / 8) for index, image in enumerate(images)]
    )
    propagator.propagate_shapes(0, [Octagon(get_crossing_box(0))], None, True)
    sightings = propagator.propagate_shapes(3 / 8, [], moved, False)
    assert [each.boxes for each in sightings] == [located or [moved]] * 3


@pytest.mark.parametrize("is_found_again", [True, False])
def test_corners_stay_empty_only_if_both_samples_detect_the_object(is_found_again):
    propagator, shape = (
        BoxPropagator(lambda _: [], SETTINGS.objects),
        Octagon(get_crossing_box(0), (0.6, 0, 0.6, 0)),
    )
    propagator.add_frames(
        [media.Frame.from_array(draw_plate(get_crossing_box(0)), index / 8) for index in range(4)]
    )
    propagator.propagate_shapes(0, [shape], None, True)
    sightings = propagator.propagate_shapes(3 / 8, [shape] * is_found_again, None, True)
    assert [each.corners is not None for each in sightings] == [is_found_again] * 3


def test_detected_panel_without_a_box_is_hidden_beside_a_located_object(monkeypatch):
    left, right, gun = (0, 0, 0.5, 1), (0.5, 0, 1, 1), (0.1, 0.1, 0.2, 0.2)
    results = {left: (ObjectBoxes(20, [gun]), 5), right: (ObjectBoxes(-9, [gun]), -5)}
    search = ObjectSearch("weapons", None, None, None, ModelSettings())
    monkeypatch.setattr(search, "inspect_area", lambda frame, area: [results[area]])
    logits, shapes = search.refine_logits(None, {WHOLE_FRAME: -9, left: 4, right: 4})
    assert logits[right] > 0
    assert shapes == [Octagon(gun), Octagon(right)]


def create_stub_search(detector, compute_crop_margin=lambda box: -5):
    """Return a search with the default settings, in which a crop's embedding is its box."""
    encoder = SimpleNamespace(embed_crop=lambda frame, box: SimpleNamespace(vector=box))
    classifier = SimpleNamespace(compute_margin=lambda box, category: compute_crop_margin(box))
    return ObjectSearch("weapons", encoder, classifier, detector, SETTINGS)


def search_frame(search, time, logit, **options):
    frame = media.Frame.from_array(np.zeros((360, 640, 3), np.uint8), time)
    return search.refine_logits(frame, {WHOLE_FRAME: logit}, **options)


def test_weapon_is_found_directly_after_an_empty_search():
    empty, pistol = (0.1, 0.1, 0.2, 0.2), (0.7, 0.7, 0.8, 0.8)
    detector = ScriptedDetector(ObjectBoxes(-6, [empty]), ObjectBoxes(0, [pistol]))
    search = create_stub_search(detector, lambda box: 4 if box[0] > 0.5 else -4)
    assert search_frame(search, 0, -3)[1] == []
    logits, shapes = search_frame(search, 0.875, -3)  # a pistol hardly affects the view's logit
    assert (logits[WHOLE_FRAME] > 0, shapes) == (True, [Octagon(pistol)])


@pytest.mark.parametrize("is_cut", [False, True])
def test_empty_box_at_the_position_of_a_weapon_stays_hidden_until_a_cut(is_cut):
    box, margins = (0.7, 0.7, 0.8, 0.8), [4]
    detector = SimpleNamespace(detect_objects=lambda *_: [ObjectBoxes(-3, [box])])
    search = create_stub_search(detector, lambda box: margins[-1])
    search_frame(search, 0, -3)
    margins.append(-4)
    _, shapes = search_frame(search, 0.875, -5, is_cut=is_cut)
    assert shapes == ([] if is_cut else [Octagon(box)])


def test_knife_is_found_beside_a_box_with_a_higher_gun_logit():
    knife, clutter = (0.7, 0.7, 0.8, 0.8), (0.1, 0.1, 0.2, 0.2)

    def detect_objects(frame, area, query_indices):
        return [ObjectBoxes(-1, [clutter]), *(ObjectBoxes(-4, [knife]) for _ in query_indices)]

    detector = SimpleNamespace(detect_objects=detect_objects)
    search = create_stub_search(detector, lambda box: 4 if box[0] > 0.5 else -4)
    logits, shapes = search_frame(search, 0, -4)
    assert (logits[WHOLE_FRAME] > 0, shapes) == (True, [Octagon(knife)])
