"""Shot boundaries, snippets and panels, none of which needs a network."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from tests import clips
from vidmod import media
from vidmod.detect.models import Model
from vidmod.detect.networks.motion import INPUT_SIZE, is_still_image
from vidmod.detect.settings import SamplingSettings
from vidmod.detect.violence.scorer import ViolenceScorer
from vidmod.detect.violence.settings import SnippetSettings
from vidmod.detect.violence.snippets import SnippetSampler
from vidmod.detect.zero_shot.sampler import AdaptiveSampler
from vidmod.media import Frame
from vidmod.training.cascade.features import iter_snippets
from vidmod.utils.geometry import get_overlap

WIDTH, HEIGHT = 320, 180
SETTINGS = Model.find("default").metadata.settings.violence.snippets


def draw_scene(seed, time, speed=24):
    """Return a texture that a camera pans over at `speed` pixels per second."""
    random = np.random.default_rng(int(seed))
    texture = cv2.resize(random.integers(0, 220, (10, 18), np.uint8), (900, 500))
    texture += cv2.resize(random.integers(0, 30, (170, 300), np.uint8), (900, 500))
    crop = texture[round(time * speed / 2) :, round(time * speed) :][:HEIGHT, :WIDTH]
    return cv2.cvtColor(crop, cv2.COLOR_GRAY2RGB)


def sample_snippets(draw_frame, seconds=3, rate=8, settings=SETTINGS):
    found, times = SnippetSampler(settings), np.arange(seconds * rate) / rate
    return [
        *found.push([Frame.from_array(draw_frame(time), time) for time in times]),
        *found.flush(),
    ]


def find_boundary_times(draw_frame, **options):
    return [
        snippet.boundary.after.time
        for snippet in sample_snippets(draw_frame, **options)
        if snippet.boundary
    ]


def paste_image(background, image, box):
    left, top, right, bottom = (np.array(box) * [WIDTH, HEIGHT, WIDTH, HEIGHT]).round().astype(int)
    background = background.copy()
    background[top:bottom, left:right] = cv2.resize(image, (right - left, bottom - top))
    return background


@pytest.mark.parametrize("background", [0, 255])
def test_boundary_is_detected_with_and_without_bars(background):
    bars = np.full((HEIGHT, WIDTH, 3), background, np.uint8)
    assert find_boundary_times(lambda t: draw_scene(t >= 1.5, t)) == [1.5]
    assert find_boundary_times(
        lambda t: paste_image(bars, draw_scene(t >= 1.5, t), (0.34, 0, 0.66, 1))
    ) == [1.5]


@pytest.mark.parametrize(
    "draw_frame",
    [
        lambda t: draw_scene(0, t, speed=190),
        lambda t: draw_scene(0, t // 0.25 * 0.25, speed=120),
        lambda t: cv2.convertScaleAbs(draw_scene(0, t), beta=60 * (t >= 1.5)),
    ],
    ids=["swing", "slow camera", "lights on"],
)
def test_camera_and_lighting_changes_are_not_boundaries(draw_frame):
    assert find_boundary_times(draw_frame) == []


def draw_turbulence(time):
    """Return a texture that changes at every sample, as a close-up in fast motion does."""
    step = round(time * 8)
    return draw_scene(step, 0) // 2 + draw_scene(step + 1, 0) // 2


def draw_tinted_shots(time):
    tint, offset = ([1, 0.7, 0.4], 0) if time < 1.5 else ([0.4, 1, 0.7], 5)
    return (draw_turbulence(time + offset) * tint).astype(np.uint8)


def test_boundary_is_detected_between_two_shots_in_fast_motion():
    assert find_boundary_times(draw_turbulence) == []
    assert find_boundary_times(draw_tinted_shots) == [1.5]


def test_motion_after_a_boundary_is_not_another_boundary():
    def draw_frame(time):
        if time < 1.5:
            return draw_scene(9, 0) // 4
        return draw_scene(0, 0) if time == 1.5 else draw_scene(0, 0) // 2 + draw_scene(1, 0) // 2

    assert find_boundary_times(draw_frame) == [1.5]


@pytest.mark.parametrize(
    "draw_frame",
    [draw_tinted_shots, lambda time: draw_scene(time == 1.5, time)],
    ids=["fast motion", "one-sample shot"],
)
@pytest.mark.parametrize("first_index", range(3))
def test_zero_shot_sampler_selects_the_first_frame_of_a_shot(draw_frame, first_index):
    sampler = AdaptiveSampler(SamplingSettings(), lambda frame: False)
    times = np.arange(first_index, 16) / 8
    frames = [Frame.from_array(draw_frame(time), time) for time in times]
    assert 1.5 in [point.time for frame in frames for point in sampler.push(frame) if point.frame]


@pytest.mark.parametrize("first", [34, 35, 36, 37])
@pytest.mark.parametrize(("keyframe", "is_open"), [(30, 0), (34, 0), (36, 0), (36, 1), (37, 1)])
def test_boundary_is_refined_to_the_exact_frame(tmp_path, monkeypatch, first, keyframe, is_open):
    """Samples fall on frames 33 and 37. A boundary at a keyframe needs no further decoding."""

    def draw_frame(index, _):
        return draw_scene(index >= first, index / 30)

    params = f"keyint={keyframe}:open-gop={is_open}:b-adapt=0"
    path = clips.write_video(
        tmp_path / "in.mp4",
        size=(WIDTH, HEIGHT),
        fps=30,
        draw=draw_frame,
        params=params,
        audio=None,
    )
    if first == keyframe:
        monkeypatch.delattr(Frame, "read_preceding")
    with media.open_media(path) as source:
        [boundary] = [
            snippet.boundary
            for snippet in iter_snippets(source.sample_frames(8))
            if snippet.boundary
        ]
        earliest, latest = boundary.get_time_range(exact=False)
        assert earliest < first / 30 < latest + 1e-3
        assert boundary.get_time_range(exact=True) == pytest.approx([first / 30] * 2, abs=1e-3)


@pytest.mark.parametrize("rate", [3, 5, 8])
def test_snippets_respect_shots_and_the_stated_latency(rate):
    found, score_times = SnippetSampler(SETTINGS), [0.0]
    for time in np.arange(6 * rate) / rate:
        for snippet in found.push([Frame.from_array(draw_scene(time >= 2, time), time)]):
            assert len({sample.frame.time >= 2 for sample in snippet.samples}) == 1
            score_times += snippet.times
        assert time - score_times[-1] <= ViolenceScorer.latency_seconds
    assert all(0 < later - earlier < 1 for earlier, later in pairwise(score_times))


def draw_blurred(time):
    return cv2.GaussianBlur(draw_scene(1, time), (0, 0), 8)


def draw_newsroom(time):
    return paste_image(
        draw_scene(2, time, speed=5), np.full((9, 9, 3), 90, np.uint8), (0, 0.82, 1, 0.95)
    )


LAYOUTS = {
    "side bars": (draw_blurred, [(0.34, 0, 0.66, 1)]),
    "border": (lambda _: np.full((HEIGHT, WIDTH, 3), 255, np.uint8), [(0.15, 0.2, 0.85, 0.9)]),
    "inset over a caption": (draw_newsroom, [(0.55, 0.06, 0.97, 0.5)]),
    "split": (draw_blurred, [(0, 0, 0.5, 1), (0.5, 0, 1, 1)]),
    "grid": (draw_blurred, [(x, y, x + 0.5, y + 0.5) for x in (0, 0.5) for y in (0, 0.5)]),
    "none": (lambda time: draw_scene(2, time), []),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_panels_are_detected_in_each_layout(layout):
    background, boxes = LAYOUTS[layout]

    def draw_frame(time):
        image = background(time)
        for seed, box in enumerate(boxes, 3):
            image = paste_image(image, draw_scene(seed, time), box)
        return image

    *panels, _ = sample_snippets(draw_frame, seconds=1)[0].areas
    assert len(panels) <= len(boxes) + (layout == "inset over a caption")
    for box in boxes:
        assert any(min(get_overlap(box, found), get_overlap(found, box)) > 0.9 for found in panels)


@pytest.mark.parametrize("size", [2, 3])
def test_every_cell_of_a_grid_is_a_panel_although_some_are_blank(size):
    edges = list(pairwise(np.linspace(0, 1, size + 1)))
    cells = [(left, top, right, bottom) for top, bottom in edges for left, right in edges]

    def draw_frame(time):
        image = draw_blurred(time)
        for seed, cell in enumerate(cells):
            tile = draw_scene(seed, time)
            image = paste_image(image, tile if seed else cv2.blur(tile, (25, 25)), cell)
        return image

    *panels, _ = sample_snippets(draw_frame, seconds=1)[0].areas
    np.testing.assert_allclose(panels, cells, atol=0.01)


def get_mean_levels(snippets):
    return [sample.gray.mean() for snippet in snippets for sample in snippet.samples]


@pytest.mark.parametrize("ambient_gain", [0, 0.1, 0.4])
@pytest.mark.parametrize("period", [2, 3, 5])
def test_strobe_light_causes_no_boundary_flicker_or_delay(ambient_gain, period):
    def draw_frame(time):
        gain = ambient_gain if (round(time * 8) - 2) % period and time else 1
        return cv2.convertScaleAbs(draw_scene(0, time), alpha=gain)

    snippets = sample_snippets(draw_frame)
    assert not any(snippet.boundary or snippet.is_held for snippet in snippets)
    assert np.ptp(get_mean_levels(snippets)) < 15
    frame_times = sorted({s.frame.time for snippet in snippets for s in snippet.samples})
    assert np.diff(frame_times).max() <= 3 / 8


def test_brief_dark_shot_is_not_mistaken_for_flicker():
    def draw_frame(time):
        return draw_scene(1, time) // 3 if 1.5 <= time < 1.875 else draw_scene(0, time)

    assert find_boundary_times(draw_frame) == [1.5, 1.875]


@pytest.mark.parametrize("gain", [0.07, 0.4])
@pytest.mark.parametrize("shared_fraction", [0, 0.5])
@pytest.mark.parametrize("start", [1.5, 2.75], ids=["in the middle", "at the end"])
def test_dark_shot_of_two_samples_is_not_skipped(gain, shared_fraction, start):
    def draw_frame(time):
        lit, other = draw_scene(0, time), draw_scene(1, time)
        dark = np.uint8(gain * (shared_fraction * lit + (1 - shared_fraction) * other))
        return dark if start <= time < start + 0.25 else lit

    frames = (s.frame for snippet in sample_snippets(draw_frame) for s in snippet.samples)
    assert {getattr(frame, "source", frame).time for frame in frames} == set(np.arange(24) / 8)


@pytest.mark.parametrize("gain", [0.07, 0.4])
def test_cut_to_a_similar_darker_shot_is_within_the_boundary(gain):
    def draw_frame(time):
        if time < 1.5:
            return draw_scene(0, time)
        return np.uint8((draw_scene(0, time) / 2 + draw_scene(1, time) / 2) * [gain, gain, 0])

    boundaries = [snippet.boundary for snippet in sample_snippets(draw_frame) if snippet.boundary]
    assert [b.before.time < 1.5 <= b.after.time for b in boundaries] == [True]


def test_dark_video_is_amplified_only_if_the_model_enables_it():
    def draw_frame(time):
        return draw_scene(0, time) // 10

    snippets = sample_snippets(draw_frame)
    assert min(get_mean_levels(snippets)) > 60
    assert [snippet.areas for snippet in snippets] == [[(0, 0, 1, 1)]] * 3
    assert max(get_mean_levels(sample_snippets(draw_frame, settings=SnippetSettings()))) < 15


def test_well_exposed_frames_are_not_changed():
    frames = [Frame.from_array(draw_scene(step >= 4, step / 8), step / 8) for step in range(8)]
    snippets = iter_snippets(frames, SETTINGS)
    assert [sample.frame for snippet in snippets for sample in snippet.samples] == frames


def test_panned_image_is_still_but_object_motion_is_not():
    def sample_grays(draw_frame):
        return [
            Frame.from_array(draw_frame(step / 8)).to_gray(INPUT_SIZE, INPUT_SIZE)
            for step in range(10)
        ]

    def draw_moving_object(time):
        return cv2.circle(draw_scene(0, 0), (round(60 + 90 * time), 90), 25, (255,) * 3, -1)

    assert is_still_image(sample_grays(lambda time: draw_scene(0, time)), max_change=0.02)
    assert not is_still_image(sample_grays(draw_moving_object), max_change=0.02)


@pytest.mark.parametrize("gain", [0.02, 0.4])
@pytest.mark.parametrize("has_flash", [False, True])
def test_held_dark_frame_is_not_skipped(gain, has_flash):
    lit = draw_scene(0, 0)
    images = [lit // 4 if has_flash else lit, lit, np.uint8(draw_scene(0, 0.25) * gain), lit]
    frames = [
        replace(Frame.from_array(image, time), end=end)
        for image, (time, end) in zip(images, pairwise([0, 0.125, 0.25, 5, 5.125]), strict=True)
    ]
    [snippet] = [snippet for snippet in iter_snippets(frames, SETTINGS) if snippet.is_held]
    held_frame = snippet.samples[-1].frame
    assert getattr(held_frame, "source", held_frame) is frames[2]
