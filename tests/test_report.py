"""Property-based tests of the report, with deterministic examples."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.reports import get_regions_at
from vidmod.errors import InputError
from vidmod.report import WHOLE_FRAME, HeatMap, Keyframe, Region, Report, ScoreSeries, Segment

seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)

fractions, seconds = st.floats(0, 1), st.floats(0, 86_400)
sides = st.lists(fractions, min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), sides, sides)
keyframes = st.lists(
    st.builds(Keyframe, time=seconds, box=boxes), min_size=1, max_size=5, unique_by=lambda k: k.time
)
regions = st.builds(
    Region,
    keyframes=keyframes,
    shape=st.sampled_from(["box", "ellipse", "polygon"]),
    outline=st.lists(st.tuples(fractions, fractions), min_size=3, max_size=4),
    start=st.none() | seconds,
    end=st.none() | seconds,
)
heat = arrays(
    np.float32, st.tuples(st.integers(1, 4), st.integers(1, 4)), elements=st.integers(-9, 9)
)


@st.composite
def segments(draw):
    start = draw(seconds)
    return Segment(
        category=draw(st.text(max_size=8)),
        start=start,
        end=start + draw(st.floats(0.001, 600)),
        score=draw(fractions),
        regions=draw(st.lists(regions, max_size=2)),
        action=draw(st.sampled_from(["allow", "flag", "blur", "cover", "reject"])),
        status=draw(st.sampled_from(["detected", "accepted", "dismissed", "manual"])),
    )


@st.composite
def score_series(draw):
    times = sorted(draw(st.lists(seconds, max_size=4)))
    maps = {
        index: found for index in range(len(times)) if (found := HeatMap.from_array(draw(heat)))
    }
    return ScoreSeries(
        category="violence", times=times, scores=[draw(fractions) for _ in times], maps=maps
    )


reports = st.builds(
    Report,
    input=st.text(),
    verdict=st.sampled_from(["clean", "flagged", "error", "unchecked"]),
    scores=st.dictionaries(st.text(max_size=8), fractions, max_size=2),
    segments=st.lists(segments(), max_size=2),
    traces=st.lists(score_series(), max_size=2),
    longest_gap=st.none() | seconds,
)


@seeded
@given(report=reports)
@pytest.mark.slow
def test_report_round_trips_through_a_file(tmp_path_factory, report):
    path = tmp_path_factory.getbasetemp() / "round_trip.json"
    report.save(path)
    assert Report.read(path, InputError) == report
    assert Report.load(path) == report.normalize() == report.normalize().normalize()
    assert json.loads(report.to_json()) == json.loads(path.read_bytes())


@seeded
@given(keyframes, seconds)
def test_box_is_interpolated_linearly_and_constant_outside_its_keyframes(keyframes, time):
    region = Region(keyframes=keyframes)
    ordered = sorted(keyframes, key=lambda keyframe: keyframe.time)
    assert all(region.get_box_at(keyframe.time) == keyframe.box for keyframe in keyframes)
    edges = np.transpose([keyframe.box for keyframe in ordered])
    expected = [np.interp(time, [keyframe.time for keyframe in ordered], edge) for edge in edges]
    assert region.get_box_at(time) == pytest.approx(expected, abs=1e-9)


@seeded
@given(segments(), st.floats(0, 0.999))
def test_redacted_segment_always_has_a_region(segment, fraction):
    found = get_regions_at(segment, segment.start + fraction * (segment.end - segment.start))
    assert bool(found) == segment.is_redacted
    if segment.is_redacted and segment.action != "blur":
        assert [region.get_box_at(0) for region in found] == [WHOLE_FRAME]
    assert get_regions_at(segment, segment.end) == []


@seeded
@given(heat)
def test_heat_map_stores_the_positive_part(values):
    stored = HeatMap.from_array(values)
    if values.max() <= 0:
        assert stored is None
    else:
        assert stored.to_array() == pytest.approx(values.clip(0) / values.max(), abs=1 / 255)


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        ({"start": 2, "end": 1}, "must come after"),
        ({"start": 0, "end": 1, "regoins": []}, "did you mean 'regions'"),
        (
            {
                "start": 0,
                "end": 1,
                "regions": [{"keyframes": [{"time": 0, "box": [0.5, 0, 0.5, 1]}]}],
            },
            "no area",
        ),
    ],
)
def test_error_names_the_invalid_edit(tmp_path, segment, message):
    edited = {"input": "a.mp4", "verdict": "flagged", "segments": [{"category": "x", **segment}]}
    (path := tmp_path / "report.json").write_text(json.dumps(edited))
    with pytest.raises(InputError, match=message):
        Report.load(path)
