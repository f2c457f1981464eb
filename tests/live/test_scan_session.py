"""Files and streams share one `ScanSession`, so they must give the same results."""

from itertools import pairwise

import numpy as np
import pytest

from tests import clips
from tests.detect.encoders import RedEncoder, create_red_scorer
from tests.live.helpers import (
    RED,
    RedDetector,
    create_plan,
    is_black,
    is_sharp,
    run_channel,
    stream_through_fifo,
)
from vidmod.detect.networks.image_encoder import ImageEncoder
from vidmod.detect.people import scorer as people_scorer
from vidmod.media import Frame
from vidmod.options.models import Options
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.pipeline.scan_session import ScanSession, scan_file
from vidmod.postprocess import derivation
from vidmod.report import ScoreSeries
from vidmod.utils.progress import ignore_progress

GOP_LENGTH = 25  # of `clips.write_video`


@pytest.fixture(autouse=True)
def disable_keepalive(monkeypatch):
    """On a busy machine, a repeated frame would shift the indices of the output's frames."""
    monkeypatch.setattr("vidmod.live.playout.MIN_PAUSE_SECONDS", 60)


def scan_segments(path, plan):
    report = scan_file(path, plan, Options(), ignore_progress).replace(rules=plan.rules)
    return derivation.derive_segments(report).segments


def get_bounds(segments):
    return [time for segment in segments for time in (segment.start, segment.end)]


def write_variable_rate_video(path, times, red_indices):
    def draw(index, size):
        image = clips.make_image(index, size)
        return (image + RED).clip(0, 255).astype(np.uint8) if index in red_indices else image

    return clips.write_video(path, times=times, draw=draw, audio=None)


@pytest.mark.parametrize("transport", ["file", "pipe"])
@pytest.mark.parametrize(
    ("window", "suffix", "seed"), [(0, ".mkv", 0), (0.8, ".ts", 1), (0.8, ".mkv", 2)]
)
def test_variable_rate_video_gives_the_same_segments(tmp_path, transport, window, suffix, seed):
    steps = np.random.default_rng(seed).choice(
        [0.011, 0.04, 0.09, 2.3], 149, p=[0.3, 0.4, 0.27, 0.03]
    )
    times = [0, *np.cumsum(steps).tolist()]
    source = write_variable_rate_video(tmp_path / f"in{suffix}", times, range(60, 100))
    plan = create_plan(RedDetector(window=window))
    expected = scan_segments(source, plan)
    stream = source if transport == "file" else stream_through_fifo(source, tmp_path)
    report = run_channel(stream, output := tmp_path / "out.mkv", plan, delay=5).create_report()
    assert expected and get_bounds(report.segments) == pytest.approx(
        get_bounds(expected), abs=0.002
    )
    assert not report.is_salvaged
    frames = zip(pairwise([*times, times[-1] + 0.04]), clips.read_frames(output), strict=True)
    last_redacted_gop = -1
    for index, ((start, end), frame) in enumerate(frames):
        overlap = max(min(end, s.end) - max(start, s.start) for s in expected)
        if overlap > 0.002:
            assert not is_sharp(frame)
            last_redacted_gop = index // GOP_LENGTH
        # A held frame can look like a lost keyframe, so a stream may redact until the next one.
        elif overlap < -0.002 and index // GOP_LENGTH > last_redacted_gop:
            assert is_sharp(frame)


def test_file_scan_samples_the_last_frame(tmp_path):
    times = (np.arange(50) / 25).tolist()  # the last tick is at 1.875 s
    source = write_variable_rate_video(tmp_path / "in.mp4", times, [49])
    [segment] = scan_segments(source, create_plan())
    assert segment.start <= 1.96 < segment.end


@pytest.mark.parametrize("transport", ["file", "pipe"])
@pytest.mark.parametrize("hold_seconds", [0.8, 3])
def test_manual_range_redacts_a_long_held_frame(tmp_path, transport, hold_seconds):
    times = [index / 25 + (hold_seconds if index > 25 else 0) for index in range(50)]
    source = write_variable_rate_video(tmp_path / "in.mkv", times, [])
    stream = source if transport == "file" else stream_through_fifo(source, tmp_path)
    run_channel(stream, output := tmp_path / "out.mkv", delay=5, hide=["1.4-1.6"], style="fill")
    assert [i for i, frame in enumerate(clips.read_frames(output)) if is_black(frame)] == [25]


class FaintWeaponDetector(RedDetector):
    """Uses the real zero-shot scorer, with a score between the two weapon thresholds."""

    def create_scorer(self, categories, cache):
        self.scorer = create_red_scorer(RedEncoder())
        return self

    def push(self, frames):
        return self.replace_scores(self.scorer.push(frames))

    def flush(self):
        return self.replace_scores(self.scorer.flush())

    def replace_scores(self, traces):
        return [trace.replace(scores=[0.4] * len(trace.times)) for trace in traces]


@pytest.mark.parametrize("speed", [0, 3], ids=["static", "moving"])
def test_static_scene_lowers_the_weapon_threshold_in_files_and_streams(tmp_path, speed):
    source = clips.write_video(
        tmp_path / "in.ts", 8, draw=lambda index, size: clips.make_image(speed * index, size)
    )
    plan = create_plan(FaintWeaponDetector(), category="weapons")
    assert len(scan_segments(source, plan)) == (speed == 0)
    stream = stream_through_fifo(source, tmp_path)
    run_channel(stream, output := tmp_path / "out.ts", plan, delay=4, style="fill")
    assert {bool(is_black(frame)) for frame in clips.read_frames(output)} == {speed == 0}


def test_stored_series_does_not_change_with_its_session():
    session = ScanSession(create_plan(), Options())
    session.push([Frame.from_array(clips.make_image())])
    [series] = session.get_score_series()
    session.push([Frame.from_array(clips.make_image(), 1)])
    session.flush()
    assert series == ScoreSeries(category="violence", times=[0], scores=[0])
    assert session.get_score_series()[0].times == [0, 1]


@pytest.mark.model
def test_embeddings_are_cached_within_a_session_only(monkeypatch):
    images, embed = [], ImageEncoder.compute_tokens
    monkeypatch.setattr(
        ImageEncoder,
        "compute_tokens",
        lambda encoder, image: images.append(image) or embed(encoder, image),
    )
    options, frame = (
        Options.from_keywords(detect="nudity,blood"),
        Frame.from_array(clips.make_image()),
    )
    for session_count in (1, 2):
        session = ScanSession(ScanPlan.from_options(options.scan, options.decide), options)
        session.push([frame])
        session.flush(is_still=True)
        assert session.classify_last_sample()
        assert len(images) == session_count * len({image.tobytes() for image in images}) > 0


@pytest.mark.parametrize(
    ("output_name", "mask", "is_expected"),
    [("out.ts", "people", True), ("out.ts", "box", False), (None, "people", False)],
)
def test_stream_detects_people_only_for_a_rendered_mask(
    tmp_path, monkeypatch, output_name, mask, is_expected
):
    images = []
    monkeypatch.setattr(people_scorer, "find_people", lambda image: images.append(image) or [])
    source = write_variable_rate_video(tmp_path / "in.ts", np.arange(50) / 25, range(20, 40))
    output = output_name and tmp_path / output_name
    channel = run_channel(stream_through_fifo(source, tmp_path), output, delay=5, mask=mask)
    assert len(channel.create_report().segments) == 1
    assert bool(images) == is_expected
