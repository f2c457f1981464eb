"""The page's modules under Node.js: randomized edits, and parity with the Python implementation."""

import json
import random
from contextlib import suppress

import cv2
import numpy as np
import pytest

import vidmod
from tests import clips, reports
from tests.reports import get_regions_at
from tests.serve.page.review_server import ReviewServer
from tests.silhouettes import create_diamond, create_keyframe
from vidmod.options.models import StyleOptions
from vidmod.options.policy import Policy
from vidmod.redact import Redactor
from vidmod.report import Keyframe, MediaInfo, RedactionSettings, Region, Report, Rule, Segment
from vidmod.report.media_info import UnreadableRange
from vidmod.report.segments import WORD_CATEGORIES
from vidmod.utils import timecode
from vidmod.utils.outlines import decode_outline

FRAME_SIZE = 160, 90
SAMPLE_TIMES = [step / 4 for step in range(40)]
TIME_INPUTS = ["2:40", "160", "0:02:40.5", " 7s ", ".5", "5.", "1:2:3", "61:00"]
TIME_INPUTS += ["1:60", "-1", "1e3", "", "2,5", "1:", "٣", "NaN", "0x10", "1 2"]


@pytest.mark.server
def test_random_edits_preserve_the_page_guarantees(run_node_script, tmp_path):
    video = clips.write_video(tmp_path / "in.mp4", 24, size=(32, 32), fps=1, audio=None)
    report = reports.create_scored_report(
        video, (1, 4, 0.9), (4, 7, 0.35), (7, 9, 0.7), (14, 17, 0.6)
    )
    weapons = reports.create_scored_report(video, (2, 3, 0.8), (11, 15, 0.6), (20, 24, 0.4)).traces[
        0
    ]
    traces = [*report.traces, weapons.replace(category="weapons")]
    rules = report.rules | {"weapons": Rule(action="cover")}
    report = report.replace(traces=traces, rules=rules, checked=list(rules))
    vidmod.decide(report).save(f"{video}.vidmod.json")
    with ReviewServer(video) as review:
        [job] = review.wait_for_all_jobs()
        inputs = {"serverUrl": review.url, "token": review.token, "jobId": job["id"]}
        inputs["user"] = job["owner"]
        counts = run_node_script(
            "random-edits.mjs", inputs | {"seeds": list(range(1, 9)), "stepCount": 30}
        )
    rare_events = ("dismiss", "markOut", "removeBox", "widen", "exported", "error 412", "restored")
    assert all(counts[event] >= 2 for event in rare_events), counts


def create_random_report(rng):
    def create_time():
        return rng.choice([rng.choice(SAMPLE_TIMES), rng.uniform(0, 9)])

    def create_settings():
        return {
            "style": rng.choice([None] * 8 + ["blur", "fill", "card", "cut"]),
            "sound": rng.choice([None, None, "keep", "mute"]),
            "pad": rng.choice([None, None, None, (0, 0), (1.5, 0.25)]),
            "margin": rng.choice([None] * 5 + [0, 0.1]),
            "keep_clear": rng.choice([None] * 5 + [create_box()]),
        }

    def create_box():
        left, top = rng.uniform(0, 0.5), rng.uniform(0, 0.5)
        return left, top, left + rng.uniform(0.1, 0.5), top + rng.uniform(0.1, 0.5)

    def create_box_keyframe():
        corners = rng.choice([None, None, [rng.uniform(0.01, 0.5) for _ in range(4)]])
        return Keyframe(time=create_time(), box=create_box(), corners=corners, radii=corners)

    def create_outline_keyframe():
        x, y = rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7)
        polygons = [
            create_diamond(x, y, 0.3),
            create_diamond(x, y, 0.2),
            create_diamond(0.1, y, 0.1),
        ]
        keyframe = create_keyframe(create_time(), *polygons[: rng.randint(0, 3)])
        return rng.choice([keyframe] * 5 + [create_box_keyframe()])

    def create_region():
        start, end = sorted([create_time(), create_time()])
        shape = rng.choice(["box"] * 3 + ["silhouette"] * 3 + ["ellipse", "polygon"])
        create = create_outline_keyframe if shape == "silhouette" else create_box_keyframe
        keyframes = [create() for _ in range(rng.randint(1, 4))]
        time_range = {"start": rng.choice([None, start]), "end": rng.choice([None, end + 0.25])}
        outline = [(0, 0), (1, 0.3), (0.4, 1)] if shape == "polygon" else []
        return Region(keyframes=keyframes, shape=shape, outline=outline, **time_range)

    def create_unreadable_range():
        start = create_time()
        source = rng.choice([None, (max(start - 1, 0), start + 1)])
        return UnreadableRange(start=start, end=start + rng.choice([0, 1]), source=source)

    def create_segment():
        return Segment(
            category=rng.choice(["violence", "without_rule"]),
            start=(start := create_time()),
            end=start + rng.choice([0.25, 1, 4.1]),
            action=rng.choice(["blur"] * 6 + ["cover", "flag", "allow", "reject"]),
            status=rng.choice(["detected", "accepted", "manual", "dismissed"]),
            regions=[create_region() for _ in range(rng.randint(0, 3))],
            **create_settings(),
        )

    lost = [create_unreadable_range() for _ in range(rng.choice([0, 0, 1, 2]))]
    width, height = FRAME_SIZE
    return Report(
        input="in.mp4",
        media=MediaInfo(
            kind="video",
            width=width,
            height=height,
            duration=10,
            lost=lost[:1],
            suspect=lost[1:] or None,
        ),
        verdict="flagged",
        segments=[create_segment() for _ in range(3)],
        rules={"violence": Rule(action="blur", **create_settings())},
        treatment=RedactionSettings(**create_settings()),
    )


def create_report_with_gaps(rng):
    """Return a report whose segments are separated by gaps of about `MIN_VISIBLE_SECONDS`."""
    report, segments, end = create_random_report(rng), [], 0
    for segment in report.segments * 3:
        start = max(end + rng.choice([-0.2, 0.3, 0.45, 0.45, 0.55]), 0)
        end = start + rng.uniform(0.3, 0.8)
        style = rng.choice([None, "card", "cut", "cut"])
        status = rng.choice(["detected", "detected", "manual", "manual", "dismissed"])
        segments.append(segment.replace(start=start, end=end, style=style, status=status))
    return report.replace(segments=rng.sample(segments, len(segments)))


def create_report_with_words(rng):
    report = create_report_with_gaps(rng)
    actions = {name: rng.choice(["bleep", "cut", "cover", "flag"]) for name in WORD_CATEGORIES}
    rules = Policy.load({"categories": actions | {"violence": "mute"}}).categories
    segments = [s.replace(category=rng.choice(list(rules)), regions=[]) for s in report.segments]
    return report.replace(rules=rules, segments=segments)


def rasterize_layers(layers):
    """Return the pixels that the page's `layers` cover."""
    mask = np.zeros(FRAME_SIZE[::-1], np.uint8)
    for layer in layers:
        shape = np.full_like(mask, "polygons" not in layer)
        polygons = [np.multiply(each, FRAME_SIZE) - 0.5 for each in layer.get("polygons", [])]
        points = [np.round(each * 16).astype(np.int32) for each in polygons]
        is_even_odd = layer["fillRule"] == "evenodd"
        if not is_even_odd:  # opposite windings would cancel
            assert all(cv2.contourArea(each, oriented=True) > 0 for each in points)
        for group in [points] if is_even_odd else [[each] for each in points]:
            cv2.fillPoly(shape, group, 1, shift=4)
        left, top, right, bottom = np.round(np.multiply(layer["box"], FRAME_SIZE * 2)).astype(int)
        mask[top:bottom, left:right] |= shape[top:bottom, left:right]
    return mask


def is_nearly_inside(mask, other):
    """Return whether `mask` is inside `other`, apart from rounding along its edges."""
    return not cv2.erode(mask & (1 - other), np.ones((3, 3)), borderValue=0).any()


def test_javascript_regions_and_timecodes_match_python(run_node_script):
    cases = [create_random_report(random.Random(seed)) for seed in range(100)]
    cases += [create_report_with_gaps(random.Random(seed)) for seed in range(30)]
    cases += [create_report_with_words(random.Random(seed)) for seed in range(15)]
    inputs = [json.loads(report.to_json()) for report in cases]
    page = run_node_script(
        "parity.mjs", {"reports": inputs, "times": SAMPLE_TIMES, "texts": TIME_INPUTS}
    )
    comparison_count = 0
    for report, frames in zip(cases, page["boxes"], strict=True):
        hidden = report.get_redactions()
        redactor = Redactor(hidden, StyleOptions())
        for time, drawn in zip(SAMPLE_TIMES, frames, strict=True):
            expected = [(s, region) for s in hidden for region in get_regions_at(s, time)]
            assert len(drawn) == len(expected)
            # Regions have no defined order. The sort is stable, so full-frame boxes keep theirs.
            drawn.sort(key=lambda shown: shown["box"])
            expected.sort(key=lambda pair: pair[1].get_box_at(time))
            for shown, (segment, region) in zip(drawn, expected, strict=True):
                box = region.get_box_at(time)
                assert shown["box"] == pytest.approx(box, abs=1e-12)
                assert (shown.get("style"), shown.get("sound")) == (segment.style, segment.sound)
                if (outline := region.get_outline_at(time)) is not None:
                    assert np.allclose(shown["polygons"], decode_outline(outline, box))
                elif region.shape in ("box", "silhouette"):
                    octagon = region.get_octagon_at(time)
                    assert np.allclose(shown.get("polygons", []), [octagon] if octagon else [])
                comparison_count += 1
            drawn_mask = rasterize_layers(layer for shown in drawn for layer in shown["layers"])
            mask = redactor.render_mask(FRAME_SIZE, time).view(np.uint8)
            assert is_nearly_inside(drawn_mask, mask) and is_nearly_inside(mask, drawn_mask)
    assert comparison_count > 1000

    def parse_or_none(text):
        with suppress(ValueError):
            return timecode.parse_time(text)

    assert page["parsed"] == list(map(parse_or_none, TIME_INPUTS))
    shown = [timecode.parse_time(text) for text in page["formatted"]]
    assert shown == pytest.approx([time * 599.9999 for time in SAMPLE_TIMES], abs=6e-4)
