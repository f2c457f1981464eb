from itertools import batched
from types import SimpleNamespace

import numpy as np
import pytest

import vidmod
from tests import clips
from tests.conftest import ROOT
from tests.reports import buffer_series, find_segments
from vidmod.detect.people import scorer
from vidmod.detect.people.network import trace_people
from vidmod.media import Frame, open_media
from vidmod.options.categories import get_family_members
from vidmod.options.models import StyleOptions
from vidmod.postprocess.segmenter import Segmenter
from vidmod.redact import Redactor
from vidmod.report import WHOLE_FRAME, HeatMap, Rule
from vidmod.report.score_series import ScoreBuffer
from vidmod.utils.outlines import decode_outline, get_polygon_box

INSET = 0.5, 0.5, 1, 1


class DelayedScorer:
    """Scores a fight in an inset from 4 s to 5 s, with a latency of one second."""

    latency_seconds = 1.0

    def __init__(self, is_fight=lambda time: 4 <= time <= 5):
        self.buffer, self.is_fight = ScoreBuffer("violence", window=0.8, cuts=[]), is_fight

    def push(self, frames):
        for frame in frames:
            heat_map = HeatMap.from_array(np.ones((2, 2)), INSET)
            self.buffer.append(frame.time, float(self.is_fight(frame.time)), heat_map)
        return [self.buffer.pop_samples(max(len(self.buffer.times) - 8, 0))]

    def flush(self):
        return [self.buffer.pop_samples()]


@pytest.mark.parametrize("batch_size", [1, 7, 80])
def test_people_are_detected_only_near_a_fight_and_inside_its_panel(monkeypatch, batch_size):
    person = np.array([[0, 0], [0.5, 0], [0, 1]])
    monkeypatch.setattr(scorer, "find_people", lambda _: [[person]])
    people_scorer = scorer.PeopleScorer(DelayedScorer(), {"violence": None})
    frames = (Frame.from_array(np.zeros((8, 8, 3), np.uint8), index / 8) for index in range(80))
    chunks = [chunk for batch in batched(frames, batch_size) for chunk in people_scorer.push(batch)]
    found = buffer_series(chunks + people_scorer.flush()).sightings
    assert [detections.time for detections in found] == list(np.arange(2.625, 6.8, 0.125))
    assert found[0].area == INSET
    [polygon] = decode_outline(found[0].outlines[0], found[0].boxes[0])
    assert polygon == pytest.approx(np.array([[0.5, 0.5], [0.75, 0.5], [0.5, 1]]), abs=0.005)


def test_a_pause_inside_a_segment_is_searched(monkeypatch):
    monkeypatch.setattr(scorer, "find_people", lambda _: [])
    fight_scorer = DelayedScorer(lambda time: 3 <= time % 4.5 <= 4)
    people_scorer = scorer.PeopleScorer(fight_scorer, {"violence": None})
    frames = [Frame.from_array(np.zeros((8, 8, 3), np.uint8), index / 8) for index in range(80)]
    series = buffer_series(people_scorer.push(frames) + people_scorer.flush()).to_series()
    [segment] = find_segments(series, series.threshold, 10)
    searched_times = {detections.time for detections in series.sightings}
    assert segment.end - segment.start > 7
    assert {frame.time for frame in frames if segment.start <= frame.time} <= searched_times


@pytest.mark.parametrize("panels", [(WHOLE_FRAME, INSET), (INSET, (0, 0, 0.4, 1))])
def test_each_shot_is_searched_in_its_own_panel(monkeypatch, panels):
    monkeypatch.setattr(scorer, "find_people", lambda _: [])
    buffer = ScoreBuffer("violence", window=0.8, cuts=[(2.0, 2.0)])
    for time in np.arange(0.2, 4, 0.5):
        buffer.append(time, 1, HeatMap.from_array(np.ones((2, 2)), panels[int(time >= 2)]))
    fight_scorer = SimpleNamespace(
        latency_seconds=0, push=lambda _: [], flush=lambda: [buffer.pop_samples()]
    )
    people_scorer = scorer.PeopleScorer(fight_scorer, {"violence": None})
    people_scorer.push([Frame.from_array(np.zeros((8, 8, 3), np.uint8), i / 8) for i in range(32)])
    [series] = people_scorer.flush()
    assert [frame.area for frame in series.sightings] == [panels[0]] * 16 + [panels[1]] * 16


def test_a_frame_between_two_samples_is_searched_too(monkeypatch, tmp_path):
    monkeypatch.setattr(scorer, "find_people", lambda _: [])
    people_scorer = scorer.PeopleScorer(DelayedScorer(), {"violence": None})
    with open_media(clips.write_video(tmp_path / "clip.mp4", 8, fps=30)) as source:
        chunks = people_scorer.push(list(source.sample_frames(8))) + people_scorer.flush()
    times = [detections.time for detections in buffer_series(chunks).sightings]
    assert times[0] < 3 and times[-1] > 6
    assert 0 < np.diff(times).min() <= np.diff(times).max() < 0.07


NUDITY_FAMILY = get_family_members("nudity")
PERSON = np.array([[0.1, 0.05], [0.3, 0.05], [0.3, 0.95], [0.1, 0.95]])
BYSTANDER = PERSON + np.array([0.6, 0])


class SparseScorer:
    """Returns `scores`, by time, for the nudity family, with heat on and beside `PERSON`'s hips."""

    latency_seconds = 1.0

    def __init__(self, scores):
        self.scores, self.buffers = scores, [ScoreBuffer(name) for name in NUDITY_FAMILY]

    def push(self, frames):
        heat = np.zeros((10, 10))
        heat[4:6, 1:4] = 1
        for time in (frame.time for frame in frames if frame.time in self.scores):
            for buffer in self.buffers:
                buffer.append(time, self.scores[time], HeatMap.from_array(heat))
        return self.flush()

    def flush(self):
        return [buffer.pop_samples() for buffer in self.buffers]


def scan_nudity(scores, times, threshold=None, mask="people"):
    """Return the series and the segment of each category of the family."""
    thresholds = dict.fromkeys(NUDITY_FAMILY, threshold)
    people_scorer = scorer.PeopleScorer(SparseScorer(scores), thresholds)
    frames = (Frame.from_array(np.zeros((8, 8, 3), np.uint8), time) for time in times)
    chunks = [chunk for batch in batched(frames, 5) for chunk in people_scorer.push(batch)]
    chunks += people_scorer.flush()
    results = []
    for name in NUDITY_FAMILY:
        series = buffer_series([chunk for chunk in chunks if chunk.category == name])
        segmenter = Segmenter(series, Rule(action="blur", threshold=threshold), mask=mask)
        segmenter.push(series)
        segmenter.flush(times[-1] + 1 / 8)
        [segment] = segmenter.get_segments()
        results.append((series, segment))
    return results


def render_mask(segment, time):
    return Redactor([segment], StyleOptions()).render_mask((100, 100), time)


@pytest.mark.parametrize(
    ("scores", "times", "threshold"),
    [
        ({0: 0.9}, [0], None),  # a still image
        ({t: 0.9 if t in (3, 4) else 0 for t in range(9)}, np.arange(0, 8.1, 1 / 8), None),
        ({t: 0.2 if t in (3, 4) else 0 for t in range(9)}, np.arange(0, 8.1, 1 / 8), 0.15),
    ],
)
def test_nudity_hides_the_whole_person_and_the_heat(monkeypatch, scores, times, threshold):
    monkeypatch.setattr(scorer, "find_people", lambda _: [[PERSON], [BYSTANDER]])
    for _, segment in scan_nudity(scores, times, threshold):
        for time in np.arange(segment.start, segment.end, 1 / 30):
            mask = render_mask(segment, time)
            assert mask[5:95, 10:30].all()
            assert mask[40:60, 30:40].all()
            assert not mask[:, 60:].any()


def test_nudity_without_a_person_hides_at_least_the_box_mask(monkeypatch):
    monkeypatch.setattr(scorer, "find_people", lambda _: [])
    times = np.arange(0, 2.1, 1 / 8)
    people_mask, box_mask = (
        render_mask(scan_nudity({0: 0.9, 1: 0.9, 2: 0.9}, times, mask=mask)[0][1], 0.5)
        for mask in ("people", "box")
    )
    assert box_mask.any() and people_mask[box_mask].all()


def test_each_frame_of_a_sparse_segment_is_searched_once(monkeypatch):
    images = []
    monkeypatch.setattr(scorer, "find_people", lambda image: images.append(image) or [])
    times = np.arange(0, 20.1, 1 / 8).tolist()
    for series, segment in scan_nudity({0: 0, 4: 0, 8: 0.9, 12: 0, 16: 0, 20: 0}, times):
        searched = [detections.time for detections in series.sightings]
        assert (segment.start, segment.end) == (4, 12)
        assert searched == [time for time in times if 3.5 < time <= 12.5]
        assert len(images) == len(searched)


def test_a_person_needs_body_cells_but_no_box():
    bodies = np.zeros((20, 20), np.float32)
    bodies[2:16, 2:6] = bodies[16:, 14:] = 1
    person, unboxed = trace_people([(0.1, 0.1, 0.3, 0.8), (0.6, 0.1, 0.9, 0.4)], bodies)
    assert get_polygon_box(person) == pytest.approx((0.1, 0.1, 0.3, 0.8), abs=0.02)
    assert get_polygon_box(unboxed) == pytest.approx((0.7, 0.8, 1, 1), abs=0.02)


@pytest.mark.model
def test_people_mask_is_smaller_than_box_mask():
    report = vidmod.scan(ROOT / "samples/brawl.mp4", mask="people")
    masks = [
        Redactor(each.segments, StyleOptions()).render_mask((100, 100), 4.4)
        for each in (report, vidmod.decide(report, mask="box"))
    ]
    assert masks[0][45:55, 45:55].all()
    assert masks[0].mean() < masks[1].mean()
    opening = Redactor(report.segments, StyleOptions()).render_mask((100, 100), 1.6)
    assert opening[25:70, 30:37].all()  # the approaching person
