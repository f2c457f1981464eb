import cv2
import numpy as np
import pytest

from tests import clips
from tests.assertions import raises_code
from vidmod import redact
from vidmod.errors import UsageError
from vidmod.media import FramePlanes
from vidmod.media.geometry import Orientation
from vidmod.options.models import Options, StyleOptions
from vidmod.report import Keyframe, Region, Segment

BOX = (0.25, 0.25, 0.75, 0.75)
SIZE = 160, 120
TRIANGLE = Region(
    keyframes=[Keyframe(time=0, box=BOX)], shape="polygon", outline=[(0, 0), (1, 0), (0, 1)]
)


def make_redactor(*segments, **options):
    return redact.Redactor(
        [Segment(category="test", **s) for s in segments], Options.from_keywords(**options).style
    )


@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
@pytest.mark.parametrize(
    ("region", "fraction"),
    [
        (Region.from_box(BOX), 1),
        (Region.from_box(BOX).replace(shape="ellipse"), np.pi / 4),
        (TRIANGLE, 0.5),
        (Region(keyframes=[Keyframe(time=0, box=BOX, corners=(0.8, 0, 0.6, 0.2))]), 0.48),
    ],
)
def test_only_the_shape_changes(style, region, fraction):
    before = clips.make_image()
    after = redact.redact_image(before, [region], StyleOptions(style=style))
    inside = redact.rasterize_regions([region], SIZE)
    assert fraction <= inside.mean() * 4 < fraction + 0.04
    assert (after[~inside] == before[~inside]).all()
    assert (after != before).any(2)[inside].mean() > 0.97
    assert (after == redact.redact_image(before, inside, StyleOptions(style=style))).all()
    assert (before == clips.make_image()).all()


@pytest.mark.parametrize("kernel", [10, 25, 50, 200])
def test_numeric_kernel_is_a_box_blur(kernel):
    before = cv2.resize(clips.make_image(size=(40, 30)), (640, 480))
    after = redact.redact_image(before, [Region.from_box(BOX)], StyleOptions(kernel=kernel))
    expected = cv2.blur(before, (kernel, kernel))
    assert clips.measure_error(clips.crop_image(after, BOX), clips.crop_image(expected, BOX)) == 0


def test_blocks_are_as_large_as_the_kernel():
    before = clips.make_image()
    after = redact.redact_image(
        before, [Region.from_box(BOX)], StyleOptions(style="pixelate", kernel=25)
    )
    for rows, columns in [np.s_[30:55, 40:65], np.s_[80:90, 115:120]]:
        assert abs(after[rows, columns] - before[rows, columns].mean((0, 1))).max() <= 0.5


@pytest.mark.parametrize("style", ["blur", "pixelate"])
def test_automatic_kernel_is_resolution_independent(style):
    scene = clips.make_image(size=(128, 72))
    results = []
    for size in [(426, 240), (3840, 2160)]:
        redacted = redact.redact_image(
            cv2.resize(scene, size), [Region.from_box(BOX)], StyleOptions(style=style)
        )
        results.append(cv2.resize(redacted, (128, 72), interpolation=cv2.INTER_AREA))
        assert (
            clips.measure_detail(results[-1], (0.27, 0.28, 0.73, 0.72))
            < clips.measure_detail(scene) / 3
        )
    assert clips.measure_error(*results) < 3


@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
@pytest.mark.parametrize("kernel", ["auto", 1, 10**9])
def test_extreme_sizes_keep_a_flat_image_flat(style, kernel):
    regions = [Region.from_box((0.999, 0.999, 1, 1)), Region.from_box((0, 0, 1, 0.001)), TRIANGLE]
    for size in [(1, 1), (3, 200), SIZE]:
        before = np.full((size[1], size[0], 3), 77, np.uint8)
        after = redact.redact_image(
            before, regions, StyleOptions(style=style, kernel=kernel, color=(77, 77, 77))
        )
        assert (after == before).all()


@pytest.mark.parametrize("tag", range(1, 9))
def test_region_follows_the_orientation(tag):
    orientation = Orientation.from_exif(tag)
    stored = np.zeros(orientation.orient_size(SIZE)[::-1], np.uint8)
    region = TRIANGLE.replace(keyframes=[Keyframe(time=0, box=(0, 0.1, 0.5, 0.6))])
    redactor = make_redactor({"start": 0, "end": 1, "regions": [region]}, style="fill")
    redactor.redact_planes(FramePlanes([stored], lambda color: [1], orientation), 0, 1)
    assert (
        orientation.to_upright(stored) != redact.rasterize_regions([region], SIZE)
    ).mean() < 0.005


def test_a_region_follows_its_keyframes():
    keyframes = [Keyframe(time=1, box=(0, 0, 0.2, 1)), Keyframe(time=2, box=(0.8, 0, 1, 1))]
    moving = make_redactor({"start": 0, "end": 3, "regions": [Region(keyframes=keyframes)]})
    columns = [
        np.flatnonzero(moving.render_mask((10, 1), time)).tolist() for time in (0, 1.5, 2.9, 3)
    ]
    assert columns == [[0, 1], [4, 5], [8, 9], []]


def test_frame_is_redacted_if_its_interval_overlaps():
    brief = make_redactor({"start": 1.01, "end": 1.02}, {"start": 0, "end": 9, "action": "flag"})
    frames = [(0.96, 1), (1, 1.04), (1.04, 1.08), (0, 5)]
    assert [brief.should_redact(*frame) for frame in frames] == [False, True, False, True]
    assert brief.render_mask(SIZE, 1, 1.04).all()

    early, late = Region.from_box((0, 0, 0.5, 1)), Region.from_box((0.5, 0, 1, 1)).replace(start=2)
    held = make_redactor({"start": 0, "end": 3, "regions": [early, late]})
    assert (held.render_mask(SIZE, 0, 1).mean(), held.render_mask(SIZE, 1, 3).mean()) == (0.5, 1)


def test_segment_is_found_after_nested_segments():
    nested = make_redactor({"start": 0, "end": 10}, {"start": 1, "end": 2}, {"start": 3, "end": 4})
    assert [nested.should_redact(time, time + 0.04) for time in (5, 9.99, 10)] == [
        True,
        True,
        False,
    ]


def test_frame_that_outlasts_its_region_is_fully_redacted():
    region = Region.from_box((0, 0, 0.2, 0.2)).replace(end=1)
    segment = Segment(category="violence", start=0, end=2, regions=[region])
    redactor = redact.Redactor([segment], StyleOptions())
    assert not redactor.render_mask((50, 50), 0, 1).all()
    assert redactor.render_mask((50, 50), 0, 2).all()


@pytest.mark.parametrize("shape", ["box", "ellipse"])
@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
def test_feather_extends_outward_only(shape, style):
    feathered = Region.from_box(BOX).replace(shape=shape, feather=0.1)  # 12 pixels
    redactor = make_redactor({"start": 0, "end": 1, "regions": [feathered]})
    matte, core = (
        redactor.render_matte(SIZE, 0),
        redact.rasterize_regions([feathered.replace(feather=0)], SIZE),
    )
    assert (matte[core] == 255).all()
    assert (redactor.render_mask(SIZE, 0) == core).all()
    for edge in (matte[60, 119:134], matte[89:104, 80]):
        assert (np.diff(edge.astype(int)) <= 0).all()
        assert (80 < edge[6] < 175, edge[-1]) == (True, 0)

    before = clips.make_image()
    after = redact.redact_image(before, [feathered], StyleOptions(style=style))
    assert (after[matte == 0] == before[matte == 0]).all()
    assert clips.measure_detail(after, (0.35, 0.35, 0.65, 0.65)) < clips.measure_detail(before) / 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_feather_matches_the_matte_at_any_depth(dtype, channels):
    plane = np.zeros((*SIZE[::-1], *channels), dtype)
    feathered = Region.from_box((0, 0.02, 0.5, 0.5)).replace(feather=0.1)
    redactor = make_redactor({"start": 0, "end": 1, "regions": [feathered]}, style="fill")
    redactor.redact_planes(FramePlanes([plane], lambda color: [255]), 0, 1)
    assert (
        abs(np.atleast_3d(plane)[..., 0] - redactor.render_matte(SIZE, 0).astype(float)).max() <= 1
    )


@pytest.mark.parametrize(
    ("length", "category"), [(30, "manual"), (120, "manual"), (60, "weapons"), (300, "weapons")]
)
def test_blur_removes_an_object_outline(length, category):
    before = np.full((360, 640, 3), 255, np.uint8)
    barrel = np.s_[100 : 100 + length // 5, 200 : 200 + length]
    grip = np.s_[100 : 100 + length * 2 // 3, 200 + length * 3 // 4 : 200 + length]
    before[barrel] = before[grip] = 0
    box = 195 / 640, 95 / 360, (205 + length) / 640, (105 + length * 2 / 3) / 360
    segment = Segment(category=category, start=0, end=1, regions=[Region.from_box(box)])
    after = before.copy()
    redact.Redactor([segment], StyleOptions()).redact_planes(
        FramePlanes([after], lambda color: [color]), 0, 1
    )
    pistol, inside = (
        before[..., 0] == 0,
        redact.rasterize_regions([Region.from_box(box)], (640, 360)),
    )
    assert after[inside & ~pistol].mean() - after[pistol].mean() < 25  # of 255 before


def render_card(size=(320, 180), orientation=None, **options):
    orientation = orientation or Orientation()
    stored = clips.make_image(size=orientation.orient_size(size)).copy()
    segment = {"start": 0, "end": 1, "regions": [Region.from_box(BOX)]}
    redactor = make_redactor(segment, segment | {"style": "blur"}, style="card", **options)
    redactor.redact_planes(FramePlanes([stored], lambda color: [color], orientation), 0, 1)
    return orientation.to_upright(stored)


@pytest.mark.parametrize("text", [None, "Сцена насилия", "word " * 60, "x" * 300, "two\nlines"])
@pytest.mark.parametrize("size", [(320, 180), (180, 320)])
def test_card_fills_the_frame_and_its_text_fits(text, size):
    drawn = (render_card(size, card_text=text, color="#000080") != (0, 0, 128)).any(2)
    left, top, width, height = cv2.boundingRect(drawn.astype(np.uint8))
    assert 0 < width <= 0.85 * size[0]
    assert height <= 0.85 * size[1]
    assert (left + width / 2, top + height / 2) == pytest.approx(np.divide(size, 2), abs=6)


def test_card_text_is_contrasting_and_upright():
    assert render_card().max() > 220
    assert render_card(color="#ffffff").min() < 35
    assert not render_card(card_text="").any()
    assert (render_card() != render_card(card_text="Another text")).any()
    for tag in range(2, 9):
        assert (render_card(orientation=Orientation.from_exif(tag)) == render_card()).all()


def test_missing_glyph_is_rejected(monkeypatch):
    with pytest.raises(UsageError, match=r"`card_text`: .* no '暴'; set VIDMOD_CARD_FONT"):
        render_card(card_text="暴力")
    with pytest.raises(UsageError, match="no '🔞'"):
        render_card(card_text="“Adults” — only 🔞")
    monkeypatch.setenv("VIDMOD_CARD_FONT", __file__)
    with raises_code("invalid_font", UsageError):
        render_card()
