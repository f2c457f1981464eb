"""Sampling, views and confirmation, with a stub encoder that scores pure red pixels."""

from itertools import batched

import numpy as np
import pytest

from tests import clips
from tests.detect.encoders import RED, RedEncoder, create_red_scorer, draw_grid
from tests.reports import buffer_series, find_segments
from vidmod.detect.base import BATCH_SIZE
from vidmod.detect.models import Model
from vidmod.detect.people import scorer as people
from vidmod.detect.settings import Calibration, ModelSettings, PromptSettings
from vidmod.detect.zero_shot.sampler import SamplePoint
from vidmod.detect.zero_shot.views import ViewSelector
from vidmod.media import Frame
from vidmod.media.geometry import get_slices
from vidmod.postprocess.heat import HeatTimeline
from vidmod.report.score_series import FrameDetections
from vidmod.utils.geometry import WHOLE_FRAME, get_overlap

SETTINGS = Model.find("default").metadata.settings
BACKGROUND = clips.make_image(size=(640, 360)) // 8
CROWD = [(0.02 + 0.215 * i, 0.4, 0.12 + 0.215 * i, 0.7 - 0.001 * i) for i in range(5)]


def score_images(images, times=None, encoder=None, **options):
    scorer = create_red_scorer(encoder := encoder or RedEncoder(), **options)
    chunks = []
    times = times or np.arange(len(images)) / 8
    for frames in batched(map(Frame.from_array, images, times, strict=True), BATCH_SIZE):
        chunks += scorer.push(frames)
    return encoder.times, buffer_series(chunks + scorer.flush()).to_series()


@pytest.mark.parametrize("speed", [0, 1, 9], ids=["fixed", "drifting", "fast"])
@pytest.mark.parametrize("first", range(8, 16))
def test_half_second_insert_is_fully_covered(first, speed):
    images = [clips.make_image(index * speed) for index in range(32)]
    for image in images[first : first + 4]:
        image[:] = RED
    [segment] = find_segments(score_images(images)[1], 0.5, 4)
    assert segment.start <= (first - 1) / 8
    assert segment.end >= (first + 4) / 8


def test_small_insert_in_a_static_scene_is_detected():
    images = [clips.make_image() for _ in range(32)]
    for image in images[9:13]:
        image[:30, :40] = RED
    assert find_segments(score_images(images)[1], 0.5, 4)


def test_static_image_is_encoded_once():
    inference_times, series = score_images([clips.make_image()] * 80)
    assert inference_times == [0]
    assert np.diff(series.times).max() <= 1


def test_still_image_has_a_lower_weapon_threshold():
    noise = np.random.default_rng(0).integers(
        12, size=(16, *clips.make_image().shape), dtype=np.uint8
    )
    assert score_images(clips.make_image() // 2 + noise)[1].threshold == 0.325
    assert score_images([clips.make_image(9 * index) for index in range(16)])[1].threshold == 0.5


def test_slow_change_is_encoded_every_second_and_at_the_end():
    inference_times, _ = score_images([clips.make_image() // 4 + 2 * index for index in range(80)])
    assert 10 <= len(inference_times) <= 14
    assert np.diff(inference_times).max() <= 1
    assert inference_times[-1] > 9.5


def test_held_frame_is_encoded():
    plain, marked = clips.make_image(), clips.make_image()
    marked[:8, :8] = RED
    assert find_segments(score_images([plain, marked, plain], times=[0, 0.125, 5])[1], 0.5, 6)


def score_views(images, settings=SETTINGS):
    """Score `images` with an encoder that, like the real one, misses a small part of its input."""
    encoder = RedEncoder(lambda fraction: 50 if fraction > 0.3 else -50)
    return encoder, score_images(images, encoder=encoder, category="blood", settings=settings)[1]


@pytest.fixture
def person_boxes(monkeypatch):
    boxes = []
    monkeypatch.setattr(people, "detect_people", lambda _: FrameDetections(time=0, boxes=boxes))
    return boxes


@pytest.mark.parametrize("first", range(8, 15))
def test_half_second_in_one_panel_is_detected_and_located(first, person_boxes):
    images = [draw_grid(index, [1] if first <= index < first + 4 else []) for index in range(24)]
    _, series = score_views(images)
    [segment] = find_segments(series, 0.5, 3)
    assert segment.start <= first / 8 and segment.end >= (first + 4) / 8
    heat_box = HeatTimeline(series, 0, 3, 0.5).get_box(first / 8)
    assert get_overlap((0.5, 0, 1, 0.25), heat_box) > 0.99 and heat_box[0] > 0.4


def test_default_settings_classify_only_the_whole_frame():
    encoder, series = score_views([draw_grid(index, [1]) for index in range(8)], ModelSettings())
    assert (set(encoder.views), max(series.scores)) == ({WHOLE_FRAME}, 0)


def test_every_detected_panel_is_in_the_heat_map(person_boxes):
    _, series = score_views([draw_grid(index, [0, 3]) for index in range(8)])
    heat_box = HeatTimeline(series, 0, 1, 0.5).get_box(0)
    assert (
        min(get_overlap(box, heat_box) for box in [(0, 0, 0.5, 0.25), (0.5, 0.5, 1, 0.75)]) > 0.99
    )


def draw_crowd(index, red_box=None):
    image = BACKGROUND + 2 * index
    if red_box:
        image[get_slices(image, red_box)] = RED
    return image


@pytest.mark.parametrize("red_index", [2, 4])
def test_each_small_person_gets_a_crop_and_a_detected_one_is_followed(red_index, person_boxes):
    person_boxes += CROWD
    _, series = score_views([draw_crowd(index, person_boxes[red_index]) for index in range(96)])
    [segment] = find_segments(series, 0.5, 12)
    assert segment.start < (10 if red_index > 2 else 0.1) and segment.end == 12


def test_detected_crop_is_followed_when_the_person_is_lost(monkeypatch):
    person = 0.4, 0.4, 0.5, 0.7

    def detect_people(frame):
        return FrameDetections(time=0, boxes=[] if frame.time else [person])

    monkeypatch.setattr(people, "detect_people", detect_people)
    assert min(score_views([draw_crowd(index, person) for index in range(24)])[1].scores) == 1


def test_crops_of_a_crowd_stay_within_the_budget(person_boxes):
    person_boxes += CROWD
    encoder, _ = score_views([draw_crowd(index) for index in range(96)])
    budget = SETTINGS.views.max_crop_count + 12 / SETTINGS.views.crop_interval_seconds
    assert 5 <= sum(view != WHOLE_FRAME for view in encoder.views) <= budget


@pytest.mark.parametrize(
    ("margin", "crop_margin", "expected_logit", "call_count"),
    [(1, -3, -1, 2), (-1, 3, 3, 2), (4, -9, 9, 1), (-3, 9, -5, 1)],
    ids=["refuted", "confirmed", "certain", "absent"],
)
def test_marginal_score_is_averaged_with_a_closer_crop(
    margin, crop_margin, expected_logit, call_count
):
    image = np.zeros((112, 112, 3), np.uint8)
    image[:28, 84:] = RED
    encoder = RedEncoder(
        lambda f: 9 if f > 0.5 else crop_margin if f > 0.1 else margin if f else -9
    )
    prompts = PromptSettings(
        confirmation_range=(-2, 3), calibrations={"blood": Calibration(scale=2, bias=1)}
    )
    options = {"category": "blood", "settings": ModelSettings(prompts=prompts)}
    times, series = score_images([image], encoder=encoder, doubts={"blood": 0.2}, **options)
    assert series.scores == pytest.approx([1 / (1 + np.exp(-expected_logit))], abs=1e-3)
    assert (len(times), series.doubt) == (call_count, 0.2)


def test_marginal_views_do_not_accumulate(person_boxes):
    person_boxes += CROWD
    encoder = RedEncoder(lambda fraction: -1)
    images = [draw_crowd(index) for index in range(96)]
    times, _ = score_images(images, encoder=encoder, category="blood", settings=SETTINGS)
    later_counts = [times.count(time) for time in set(times) if time > 1]
    assert max(later_counts) <= 4


def test_marginal_view_of_one_category_does_not_displace_a_detection_of_another(person_boxes):
    selector, panel, crop = ViewSelector(SETTINGS.views), (0, 0, 0.5, 0.5), (0.1, 0.1, 0.3, 0.3)
    selector.follow_views({panel: 0.2, crop: 0}, threshold=0.5)
    selector.follow_views({panel: 0, crop: 0.9}, threshold=0.5)
    frame = Frame.from_array(BACKGROUND)
    assert crop in selector.select_views(SamplePoint(0, frame, recent_frames=[frame]))


def draw_swaying_scene(index):
    return np.roll(draw_grid(0)[:180, :320], round(12 * np.sin(index)), axis=1)


def test_motion_without_new_content_is_encoded_about_once_a_second(person_boxes):
    encoder, _ = score_views([draw_grid(index) for index in range(43)])
    assert set(np.diff(sorted(set(encoder.times)))) == {7 / 8}


def assert_exposure_is_covered(images, first, count, settings=SETTINGS):
    _, series = score_images(images, category="blood", settings=settings)
    [segment] = find_segments(series, 0.5, len(images) / 8)
    assert first / 8 - 1 < segment.start < first / 8
    assert segment.end >= (first + count) / 8


@pytest.mark.parametrize("first", range(17, 25))
def test_half_second_of_new_content_is_sampled_without_a_spike(first, person_boxes):
    images = [draw_swaying_scene(index) for index in range(32)]
    for image in images[first : first + 4]:
        image[60:80, 100:135] = RED
    never = {"spike_offset": 1, "spike_fraction": 1, "local_spike_offset": 1}
    settings = SETTINGS.replace(sampling=SETTINGS.sampling.replace(**never))
    assert_exposure_is_covered(images, first, 4, settings)


@pytest.mark.parametrize("first", [2, 9, 16, 24, 32])
def test_one_second_exposure_is_detected_however_small(first, person_boxes):
    images = [draw_swaying_scene(index) for index in range(40)]
    for image in images[first : first + 8]:
        image[60:70, 100:116] = RED
    assert_exposure_is_covered(images, first, 8)


@pytest.mark.parametrize("first", range(8, 15))
def test_half_second_exposure_in_the_color_of_its_surroundings_is_detected(first, person_boxes):
    images = [draw_swaying_scene(0) for _ in range(24)]
    for index, image in enumerate(images):
        image[30:150, 80:240] = 250, 4, 4
        image[70:110, 130:190] = RED if first <= index < first + 4 else (0, 0, 200)
    assert_exposure_is_covered(images, first, 4)


@pytest.mark.parametrize("frame_rate", [3, 8])
def test_scores_trail_the_frames_by_at_most_the_declared_latency(frame_rate, person_boxes):
    scorer, times = create_red_scorer(RedEncoder(), "blood", SETTINGS), []
    for index in range(32):  # the scene moves, and then stops
        frame = Frame.from_array(draw_swaying_scene(min(index, 16)), index / frame_rate)
        times += scorer.push([frame])[0].times
        assert frame.time - times[-1] <= scorer.latency_seconds <= 1


def select_views(selector, time=0, image=BACKGROUND):
    frame = Frame.from_array(image, time)
    return selector.select_views(SamplePoint(time, frame, recent_frames=[frame]))


def test_detected_static_view_inside_a_better_one_is_selected_again(person_boxes):
    person_boxes.append((0.1, 0.1, 0.2, 0.4))
    selector, image = ViewSelector(SETTINGS.views.replace(max_crop_area=1)), draw_grid(0)
    panel, *_, crop = select_views(selector, 0, image)
    selector.follow_views({panel: 0.9, crop: 0.8}, threshold=0.5)
    assert select_views(selector, 1, image) == [panel, crop]


def test_fragment_of_a_person_gets_no_crop(person_boxes):
    person_boxes += [(0.1, 0.1, 0.13, 0.15), (0.6, 0.4, 0.7, 0.7)]
    [crop] = select_views(ViewSelector(SETTINGS.views))
    assert get_overlap(person_boxes[1], crop) == pytest.approx(1)


def test_cell_of_a_grid_is_a_view_even_if_it_has_no_detail(person_boxes):
    image = draw_grid(0)
    image[180:, 320:] = 0
    assert (0.5, 0.5, 1, 1) in select_views(ViewSelector(SETTINGS.views), image=image)
