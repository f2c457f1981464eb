"""A short gap between two whole-frame redactions must not flash in the output."""

import pytest

import vidmod
from tests import clips
from tests.live import helpers
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.report import Keyframe, Region, Rule, Segment

GAP = {"start": 1.0, "end": 1.24}  # frames 25 to 30
CORNER = [Region(keyframes=[Keyframe(time=0, box=(0, 0, 0.2, 0.2))])]


def render_pair(directory, first, second, *others):
    """Render two detections around `GAP`, and return a character for each output frame."""
    source = clips.write_video(directory / "in.mp4", 2.4, audio=None)
    segments = [
        Segment(category="violence", start=0.4, end=GAP["start"], status="detected", **first),
        Segment(
            **{"category": "blood", "start": GAP["end"], "end": 2, "status": "detected"} | second
        ),
        *others,
    ]
    segments = [s.attach_provenance(s.to_range(), s.action) for s in segments]
    report = vidmod.scan(source, detect="none").replace(segments=segments)
    vidmod.render(source, report, directory / "out.mp4")
    frames = clips.read_frames(directory / "out.mp4")
    return "".join("-" if helpers.is_sharp(frame) else "#" for frame in frames)


CUT, CARD, COVER = {"style": "cut"}, {"style": "card", "card_text": ""}, {"action": "cover"}


@pytest.mark.parametrize(
    ("first", "second", "hidden_count"),
    [(CUT, CUT, 0), (CARD, CARD, 40), (COVER, CARD, 40), (CUT, CARD, 25), (COVER, CUT, 21)],
)
def test_short_gap_is_joined_across_categories(tmp_path, first, second, hidden_count):
    assert render_pair(tmp_path, first, second) == "-" * 10 + "#" * hidden_count + "-" * 10


def test_blurred_frames_between_two_cuts_are_cut(tmp_path):
    cover = Segment(category="nudity", status="detected", **GAP, **COVER)
    assert render_pair(tmp_path, CUT, CUT, cover) == "-" * 20


def test_dismissed_gap_stays_visible(tmp_path):
    dismissed = Segment(category="nudity", status="dismissed", **GAP)
    assert render_pair(tmp_path, CUT, CUT, dismissed) == "-" * 26


def test_long_gap_stays_visible(tmp_path):
    assert render_pair(tmp_path, CUT, CUT | {"start": 1.52}) == "-" * 33


def test_gap_before_a_region_stays_visible(tmp_path):
    assert render_pair(tmp_path, COVER, {"regions": CORNER}) == "-" * 10 + "#" * 15 + "-" * 35


def test_gap_between_manual_ranges_stays_visible(tmp_path):
    source, output = clips.write_video(tmp_path / "in.mp4", audio=None), tmp_path / "out.mp4"
    vidmod.blur(source, output, detect="none", hide=["0-1", "1.24-2"], style="cut")
    assert len(clips.read_frames(output)) == 6


class TimedDetector(helpers.RedDetector):
    """Detects `category` from `start` to `end` seconds."""

    def __init__(self, category, start, end):
        super().__init__()
        self.category, self.start, self.end = category, start, end

    def push(self, frames):
        return [series.replace(category=self.category) for series in super().push(frames)]

    def score_frame(self, frame):
        return float(self.start <= frame.time < self.end)


def test_stream_joins_a_short_gap(tmp_path):
    detectors = [TimedDetector("blood", 1, 2), TimedDetector("nudity", 2.5, 3.5)]
    rules = {detector.category: Rule(action="cover") for detector in detectors}
    plan = ScanPlan([(detector, [detector.category]) for detector in detectors], rules)
    source = clips.write_video(tmp_path / "in.ts", 8, audio=None)
    stream, output = helpers.stream_through_fifo(source, tmp_path), tmp_path / "out.ts"
    channel = helpers.run_channel(stream, output, plan, delay=3)
    first, second = channel.create_report().segments
    assert 0.2 < second.start - first.end < 0.5
    is_sharp = [helpers.is_sharp(frame) for frame in clips.read_frames(output)]
    assert not any(is_sharp[25:87]) and all(is_sharp[:20] + is_sharp[95:])
