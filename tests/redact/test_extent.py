"""The `margin` and `keep_clear` settings."""

import cv2
import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.silhouettes import create_diamond, create_keyframe, create_silhouette
from vidmod.errors import UsageError
from vidmod.media import FramePlanes
from vidmod.media.geometry import Orientation
from vidmod.options.models import Options, StyleOptions
from vidmod.options.policy import Policy
from vidmod.redact import Redactor, rasterize_regions, redact_image
from vidmod.report import MediaInfo, RedactionSettings, Region, Report, Rule, Segment
from vidmod.report.media_info import UnreadableRange

SIZE = 160, 120
BOX = Region.from_box((0.3, 0.3, 0.7, 0.7))
SHAPES = [
    BOX,
    BOX.replace(feather=0.05),
    BOX.replace(shape="ellipse"),
    create_silhouette(create_keyframe(0, create_diamond(0.5, 0.5, 0.2))),
]


def create_redactor(*regions, **settings):
    segment = Segment(category="test", start=0, end=1, regions=regions, **settings)
    return Redactor([segment], StyleOptions())


@pytest.mark.parametrize("region", SHAPES)
def test_margin_enlarges_a_shape_equally_on_all_sides(region):
    outside = ~rasterize_regions([region], SIZE)
    distances = cv2.distanceTransform(outside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    redactor = create_redactor(region, margin=0.1)  # 12 pixels
    mask = redactor.render_mask(SIZE, 0)
    assert distances[~mask].min() >= 11
    assert distances[mask].max() <= (17 if region.shape == "box" else 14)
    assert (redactor.render_matte(SIZE, 0)[mask] == 255).all()


@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
@pytest.mark.parametrize("region", SHAPES)
def test_keep_clear_leaves_only_its_box_unchanged(region, style):
    before = clips.make_image()
    options = StyleOptions(style=style, margin=0.1)
    expected = redact_image(before, [region], options)
    assert (expected[60:] != before[60:]).any()
    expected[60:] = before[60:]
    options = options.replace(keep_clear=(0, 0.5, 1, 1))
    assert (redact_image(before, [region], options) == expected).all()


@pytest.mark.parametrize("tag", range(1, 9))
def test_both_settings_follow_the_orientation(tag):
    orientation = Orientation.from_exif(tag)
    stored = np.zeros(orientation.orient_size(SIZE)[::-1], np.uint8)
    redactor = create_redactor(BOX, style="fill", margin=0.1, keep_clear=(0, 0, 0.5, 0.25))
    redactor.redact_planes(FramePlanes([stored], lambda color: [1], orientation), 0, 1)
    assert (orientation.to_upright(stored) == redactor.render_mask(SIZE, 0)).all()


@pytest.mark.parametrize("style", ["card", "cut"])
def test_keep_clear_does_not_apply_to_a_card_or_a_cut(style):
    assert create_redactor(style=style, keep_clear=(0, 0, 1, 0.5)).render_mask(SIZE, 0).all()


def test_keep_clear_of_one_rule_does_not_uncover_another_category():
    rules = {"violence": {"action": "blur", "keep_clear": "0,0.5,1,1"}, "blood": "blur"}
    report = Report(
        input="in.mp4",
        verdict="flagged",
        rules=Policy.load({"categories": rules}).get_rules(rules),
        segments=[
            Segment(category="blood", start=0, end=1),
            Segment(category="violence", start=0, end=2),
        ],
    )
    redactor = Redactor(report.get_redactions(), StyleOptions())
    assert [redactor.render_mask(SIZE, time).mean() for time in (0.5, 1.5)] == [1, 0.5]


def test_keep_clear_does_not_apply_to_an_unreadable_range():
    options = StyleOptions(keep_clear=(0, 0.5, 1, 1))
    lost = [UnreadableRange(start=2, end=3, source=(1, 3))]
    report = Report(
        input="in.mp4",
        verdict="flagged",
        media=MediaInfo(kind="video", width=160, height=120, duration=5, lost=lost),
        segments=[Segment(category="violence", start=0, end=5)],
        treatment=options.get_settings(),
    )
    redactor = Redactor(report.get_redactions(), options)
    assert [redactor.render_mask(SIZE, time).mean() for time in (1.5, 2.5)] == [0.5, 1]


def test_a_report_keeps_both_settings_for_the_next_render(cli, tmp_path):
    Image.new("RGB", (100, 100), "white").save(source := tmp_path / "in.png")
    flags = ["--detect", "none", "--hide", "0-1@0.4,0.4,0.6,0.6", "--style", "fill"]
    flags += ["--margin", "0.1", "--keep-clear", "0,0.6,1,1", "--report", tmp_path / "in.json"]
    cli("blur", source, *flags)
    expected = np.full((100, 100, 3), 255)
    expected[30:60, 30:70] = 0
    assert (np.array(Image.open(tmp_path / "in.blurred.png")) == expected).all()
    vidmod.render(source, tmp_path / "in.json", output := tmp_path / "wide.png", margin=0.2)
    expected[20:60, 20:80] = 0
    assert (np.array(Image.open(output)) == expected).all()


@pytest.mark.parametrize(
    "keywords",
    [{"margin": value} for value in (-0.1, 0.6, "nan", "wide")]
    + [{"keep_clear": value} for value in ("", "0,0,1", "0,0,640,360", "1,0,0,1", (0, 0, 0, 1))],
)
def test_invalid_values_are_refused(keywords):
    with raises_code("invalid_option", UsageError):
        Options.from_keywords(**keywords)


def test_unset_values_do_not_change_what_output_records_hash():
    assert repr(Rule(action="blur")) == (
        "Rule(style=None, sound=None, pad=None, card_text=None, action='blur', threshold=None,"
        " doubts='list')"
    )
    assert StyleOptions().model_dump_json() == (
        '{"style":null,"sound":null,"pad":null,"card_text":null,"kernel":"auto","color":[0,0,0]}'
    )
    assert "margin=0.1" in repr(RedactionSettings(margin=0.1))
    assert '"keep_clear":[0.0,' in StyleOptions(keep_clear="0,0,1,0.5").model_dump_json()
