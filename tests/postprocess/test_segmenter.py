from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reports import buffer_series, find_segments
from vidmod.postprocess.hysteresis import MIN_GAP_SECONDS, apply_median_filter
from vidmod.postprocess.segmenter import Segmenter
from vidmod.report import Rule, ScoreSeries

STEP_SECONDS = 0.375
seeded = settings(derandomize=True, deadline=None)
scores = st.lists(st.floats(0, 1), min_size=1, max_size=60)
thresholds = st.floats(0.05, 0.95)


def create_series(values, window=1.8):
    times = [(index + 0.5) * STEP_SECONDS for index in range(len(values))]
    return ScoreSeries(category="violence", times=times, scores=list(values), window=window)


def segment_scores(values, threshold=0.5, **options):
    return find_segments(create_series(values, **options), threshold, len(values) * STEP_SECONDS)


def test_short_event_in_an_hour_is_found_with_pre_roll():
    times = np.arange(9600) * STEP_SECONDS
    [segment] = segment_scores(np.where((times >= 1800) & (times < 1805), 0.9, 0.02))
    assert 1798.5 < segment.start < 1799.5
    assert 1805.5 < segment.end < 1806.5


def test_spike_is_filtered_and_short_gap_is_merged():
    low, high = [0.0] * 10, [0.9] * 6
    assert segment_scores([*low, 1, 1, *low]) == []
    assert len(segment_scores(low + high + [0] * 5 + high + low)) == 1
    assert len(segment_scores(low + high + low + high + low)) == 2


def test_unfiltered_sample_extends_to_its_neighbors():
    [segment] = segment_scores([0, 0, 0.9, 0, 0], window=0)
    assert (segment.start, segment.end) == pytest.approx(
        (1.5 * STEP_SECONDS, 3.5 * STEP_SECONDS), abs=1e-3
    )


def test_clip_vote_redacts_everything_or_nothing():
    [segment] = find_segments(create_series([0] * 9 + [0.9] * 10), 0.5, 20, "clip")
    assert (segment.start, segment.end) == (0, 20)
    assert find_segments(create_series([0] * 10 + [0.9] * 10), 0.5, 20, "clip") == []


@seeded
@given(scores, thresholds)
def test_median_filter_is_a_strict_majority_of_the_centered_window(values, threshold):
    for index, score in enumerate(apply_median_filter(create_series(values))):
        window_scores = values[max(index - 2, 0) : index + 3]
        assert (score >= threshold) == (
            sum(v >= threshold for v in window_scores) > len(window_scores) / 2
        )


@seeded
@given(scores, thresholds)
def test_segments_are_separated_and_contain_every_flagged_sample(values, threshold):
    result = segment_scores(values, threshold)
    assert all(0 <= segment.start < segment.end <= len(values) * STEP_SECONDS for segment in result)
    assert all(b.start - a.end >= MIN_GAP_SECONDS - 1e-3 for a, b in pairwise(result))
    flagged = np.array(create_series(values).times)[
        apply_median_filter(create_series(values)) >= threshold
    ]
    assert bool(result) == bool(len(flagged))
    assert all(any(s.start <= time < s.end for s in result) for time in flagged)


@seeded
@given(scores, thresholds, thresholds)
def test_lower_threshold_never_redacts_less(values, a, b):
    wide = segment_scores(values, min(a, b))
    for segment in segment_scores(values, max(a, b)):
        assert any(other.start <= segment.start and segment.end <= other.end for other in wide)


def segment_shots(*shots, uncertainty=0):
    """Return the segment bounds for `shots` of scores. Each cut is known within `uncertainty`."""
    ends = np.cumsum([len(shot) for shot in shots]) * STEP_SECONDS
    cuts = [(end - uncertainty, end + uncertainty) for end in ends[:-1].tolist()]
    series = create_series([score for shot in shots for score in shot], window=0.8).replace(
        cuts=cuts
    )
    return [(segment.start, segment.end) for segment in find_segments(series, 0.5, ends[-1])]


def test_short_shot_is_filtered_alone_and_redacted_between_its_cuts():
    assert segment_shots([0] * 8, [0.99], [0] * 8) == [(3, 3.375)]
    assert segment_shots([0] * 8, [0.99] * 4, [0] * 3, [0.99] * 4, [0.2] * 8) == [
        (3, 4.5),
        (5.625, 7.125),
    ]


def test_uncertain_cut_is_redacted_to_its_outer_bound():
    assert segment_shots([0] * 8, [0.9] * 8, [0] * 8, uncertainty=0.125) == [(2.875, 6.125)]


def test_event_extends_over_a_gap_but_not_into_a_low_scoring_shot():
    shot = [0.15] * 10 + [0.9] * 3 + [0] * 8 + [0.15] * 10
    assert segment_shots([0.2] * 8, shot, [0.2] * 8) == [(3, 3 + len(shot) * STEP_SECONDS)]
    assert segment_shots([0.15] * 30) == []


def test_event_continues_into_a_shot_over_the_cross_cut_ratio():
    assert segment_shots([0.9] * 8, [0.3] * 8, [0] * 8) == [(0, 6)]


@seeded
@given(st.lists(scores, min_size=1, max_size=4), thresholds, st.integers(1, 9))
def test_chunked_series_gives_the_same_segments_and_never_shrinks(shots, threshold, size):
    ends = (np.cumsum([len(shot) for shot in shots]) * STEP_SECONDS).tolist()
    series = create_series([score for shot in shots for score in shot], window=0.8)
    series = series.replace(cuts=[(end - 0.1, end) for end in ends[:-1]])
    expected, previous = find_segments(series, threshold, ends[-1]), []
    segmenter = Segmenter(series, Rule(action="blur", threshold=threshold))
    buffer = buffer_series([series])
    while buffer.times:
        segmenter.push(buffer.pop_samples(min(size, len(buffer.times))))
        current = segmenter.get_segments()
        assert all(any(n.start <= b.start and b.end <= n.end for n in current) for b in previous)
        previous = current
    segmenter.flush(ends[-1])
    assert segmenter.get_segments() == expected


@pytest.mark.parametrize("doubts", ["list", "hide"])
def test_borderline_segment_stays_near_its_samples(doubts):
    series = create_series([0.04] * 20 + [0.3] * 3 + [0.04] * 20, window=0.8).replace(
        cuts=[], doubt=0.2
    )
    segmenter = Segmenter(series, Rule(action="blur", threshold=0.65, doubts=doubts))
    segmenter.push(series)
    segmenter.flush(43 * STEP_SECONDS)
    borderline, segments = segmenter.get_borderline_segments(), segmenter.get_segments()
    [candidate], others = (borderline, segments) if doubts == "list" else (segments, borderline)
    assert (others, candidate.score) == ([], 0.3)
    assert 6.5 < candidate.start < 7.5 < 8.6 < candidate.end < 10
