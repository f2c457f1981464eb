"""Runs a channel on a file or a pipe, with a stub detector."""

import hashlib
import math
import os
import threading
import time
from functools import partial

import av
import pytest

from tests import clips
from tests.live import helpers
from tests.live.helpers import (
    RedDetector,
    call_once_at,
    create_plan,
    draw_fights,
    find_leaks,
    get_events,
    is_black,
    is_red,
    is_sharp,
    join_channel,
    run_channel,
    start_channel,
    stream_through_fifo,
)
from tests.media.damage import draw_marker, find_fourth_keyframe, remove_packet
from tests.waiting import wait_until
from vidmod.errors import InputError
from vidmod.live import deadline_clock
from vidmod.live.inference import MIN_CONTEXT_SECONDS, InferenceWorker
from vidmod.media.frame import ArrayFrame
from vidmod.options.models import Options
from vidmod.pipeline.scan_session import ScanSession


@pytest.fixture(scope="module")
def fight(tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "in.ts"
    return clips.write_video(path, 10, draw=draw_fights((4, 6)))


@pytest.fixture
def strict_deadlines(monkeypatch):
    """Make a pipe's frames expire while the models run, as a camera's do."""
    monkeypatch.setattr(deadline_clock, "MAX_PAUSE_SECONDS", 0)


def test_only_the_fight_is_redacted_from_its_first_frame(fight, open_input, tmp_path):
    output = tmp_path / "out.mp4"
    channel = run_channel(open_input(fight), output, delay=3, sound="mute", pad="0.3,0")
    frames = clips.read_frames(output)
    assert len(frames) == 250
    assert not any(map(is_sharp, frames[94:150])) and all(map(is_sharp, frames[:85] + frames[160:]))
    assert helpers.measure_peak(output, 3.8, 6) < 0.01 < helpers.measure_peak(output, 7, 8)
    [start], [end] = get_events(channel, "start"), get_events(channel, "end")
    assert start["started"] == end["started"] < end["ended"]
    assert 3.8 < end["start"] <= 4 and 6 <= end["end"] < 6.2
    report = channel.create_report()
    assert (report.verdict, len(report.segments), report.is_salvaged) == ("flagged", 1, False)


def test_margin_and_keep_clear_apply(tmp_path):
    source, output = clips.write_video(tmp_path / "in.ts", 1), tmp_path / "out.ts"
    run_channel(
        source, output, hide="0-9@0.5,0,1,1", style="fill", margin=0.4, keep_clear="0,0.5,1,1"
    )
    for frame in clips.read_frames(output):
        assert is_black(clips.crop_image(frame, (0.3, 0, 1, 0.4)))
        assert is_sharp(clips.crop_image(frame, (0.5, 0.55, 1, 1)))


def test_fight_on_the_last_frame_is_redacted(open_input, tmp_path):
    source = clips.write_video(tmp_path / "in.ts", 2, draw=draw_fights((1.95, 2)))
    run_channel(open_input(source), output := tmp_path / "out.ts")
    assert is_red(clips.read_frames(output)[-1]) and not find_leaks(output)


def raise_error():
    raise RuntimeError("out of memory")


@pytest.mark.usefixtures("strict_deadlines")
@pytest.mark.parametrize("failure", ["stall", "crash"])
def test_unanalyzed_frames_are_covered_until_the_context_is_sufficient(tmp_path, failure):
    source = clips.write_video(tmp_path / "in.ts", 16, draw=draw_fights((4, 6)))

    def stall():
        wait_until(lambda: channel.unanalyzed_frame_count > 80)

    session_starts = []

    class RecordingDetector(RedDetector):
        def score_frame(self, frame):
            if frame.time == 0:  # a session counts from 0, but leaves `reference_time` unchanged
                session_starts.append(frame.reference_time)
            return super().score_frame(frame)

    plan = create_plan(
        RecordingDetector(call_once_at(4, stall if failure == "stall" else raise_error))
    )
    output = tmp_path / "out.mkv"
    channel = start_channel(stream_through_fifo(source, tmp_path), output, plan)
    join_channel(channel)
    frames = clips.read_frames(output)
    covered = [index for index, frame in enumerate(frames) if is_black(frame)]
    assert len(frames) == 400 and not find_leaks(output)
    assert covered[0] <= 100 and len(covered) == channel.unanalyzed_frame_count
    assert all(map(is_sharp, frames[-25:]))
    [loss] = channel.create_report().media.lost
    assert loss.end >= session_starts[1] + MIN_CONTEXT_SECONDS - 0.001 > 6
    assert helpers.measure_peak(output, loss.start + 0.05, loss.end - 0.05) < 0.01
    assert len(get_events(channel, "unjudged")) == len(get_events(channel, "caught_up")) == 1
    assert len(get_events(channel, "failed")) == (failure == "crash")


def test_session_restarts_at_the_newest_frames_after_a_drop():
    clock, snapshots = deadline_clock.DeadlineClock(can_pause=False), []
    create_session = partial(ScanSession, create_plan(), Options())
    worker = InferenceWorker(clock, create_session, lambda: 0, snapshots.append, pytest.fail)
    for index in range(100):
        frame = ArrayFrame(index / 25, (160, 120), clips.make_image(), end=(index + 1) / 25)
        worker.put_frame(frame, math.inf if index else 0)
    worker.close()
    worker.run()
    assert snapshots[-1].analyzed_ranges[0][0] > 3.9 + MIN_CONTEXT_SECONDS


def test_pipe_with_data_ready_waits_for_slow_models(fight, tmp_path):
    def exceed_delay():
        end_time = time.monotonic() + 2
        wait_until(lambda: time.monotonic() > end_time)

    plan = create_plan(RedDetector(call_once_at(4, exceed_delay)))
    channel = run_channel(stream_through_fifo(fight, tmp_path), output := tmp_path / "out.ts", plan)
    assert (channel.frame_count, channel.unanalyzed_frame_count) == (250, 0)
    assert not find_leaks(output)


def test_pipe_that_waits_for_data_keeps_its_deadlines(tmp_path):
    data, release = clips.write_video(tmp_path / "in.ts", 2).read_bytes(), threading.Event()
    os.mkfifo(fifo := tmp_path / "fifo")
    plan = create_plan(RedDetector(lambda time: release.wait()))
    channel = start_channel(fifo, tmp_path / "out.ts", plan)
    with fifo.open("wb", 0) as pipe:
        pipe.write(data)
        wait_until(lambda: channel.unanalyzed_frame_count)
        release.set()
    assert join_channel(channel).create_report().verdict == "unchecked"


@pytest.mark.usefixtures("strict_deadlines")
def test_hanging_models_release_no_frame_and_give_no_clean_verdict(tmp_path):
    source, release = clips.write_video(tmp_path / "in.ts", 2), threading.Event()
    plan = create_plan(RedDetector(lambda time: release.wait()))
    channel = run_channel(stream_through_fifo(source, tmp_path), tmp_path / "out.ts", plan)
    release.set()
    frames = clips.read_frames(tmp_path / "out.ts")
    assert len(frames) == 50 and all(map(is_black, frames))
    assert channel.create_report().verdict == "unchecked"


def test_file_to_file_has_no_deadline_and_stores_the_hash(fight, tmp_path):
    channel = run_channel(fight, output := tmp_path / "out.ts", delay=1e-6)
    assert not any(map(is_black, clips.read_frames(output))) and not find_leaks(output)
    report = channel.create_report()
    assert (
        not report.is_salvaged and report.sha256 == hashlib.sha256(fight.read_bytes()).hexdigest()
    )


def test_partly_analyzed_file_is_not_clean_and_has_no_hash(tmp_path):
    source, started = clips.write_video(tmp_path / "in.ts", 10), threading.Event()
    plan = create_plan(RedDetector(lambda time: started.wait() and channel.stop()))
    channel = start_channel(source, None, plan)
    started.set()
    report = join_channel(channel).create_report()
    assert (report.verdict, report.sha256) == ("unchecked", None)


def test_file_that_changes_during_analysis_is_not_written(tmp_path):
    source = clips.write_video(tmp_path / "in.ts", 2)
    plan = create_plan(RedDetector(call_once_at(0, lambda: os.utime(source, (0, 0)))))
    channel = start_channel(source, tmp_path / "out.ts", plan)
    wait_until(lambda: not channel.is_running)
    assert isinstance(channel.error, InputError) and not (tmp_path / "out.ts").exists()
    assert channel.create_report().verdict == "unchecked"


def test_reject_ends_the_output_before_the_fight(fight, open_input, tmp_path):
    channel = run_channel(open_input(fight), tmp_path / "out.ts", create_plan(action="reject"))
    frames = clips.read_frames(tmp_path / "out.ts")
    assert 90 < len(frames) <= 100 and not any(map(is_red, frames))
    assert channel.is_rejected and get_events(channel, "rejected")


def test_channel_without_output_emits_events(fight, open_input):
    channel = run_channel(open_input(fight), None, create_plan(action="reject"))
    assert len(get_events(channel, "end")) == 1 and channel.frame_count == 250


def test_pause_in_a_fight_repeats_the_redacted_frame(tmp_path):
    data = clips.write_video(tmp_path / "in.ts", 6, draw=draw_fights((2, 4))).read_bytes()
    os.mkfifo(fifo := tmp_path / "fifo")
    channel = start_channel(fifo, output := tmp_path / "out.ts", delay=2)
    with fifo.open("wb", 0) as pipe:
        pipe.write(data[: len(data) // 2])
        wait_until(lambda: channel.frame_count > 60)
        wait_until(lambda: len(clips.read_packets(output)) > channel.frame_count + 15)
        pipe.write(data[len(data) // 2 :])
    join_channel(channel)
    times = clips.read_times(output)
    assert len(times) > 160 and times == sorted(set(times)) and not find_leaks(output)
    assert (channel.frame_count, channel.unanalyzed_frame_count) == (150, 0)


def test_audio_stays_synchronized_across_discontinuities_and_size_changes(open_input, tmp_path):
    parts = [("160x120", 2**33 / 90_000 - 3), ("320x180", 5000), ("160x120", 20)]
    paths = [
        helpers.write_sync_video(tmp_path / f"{offset}.ts", size=size, offset=offset)
        for size, offset in parts
    ]
    (source := tmp_path / "in.ts").write_bytes(b"".join(path.read_bytes() for path in paths))
    run_channel(open_input(source), output := tmp_path / "out.mp4", delay=3)
    frames, offsets = clips.read_frames(output), helpers.measure_audio_offsets(output)
    assert len(frames) == 300 and clips.read_times(output)[-1] == pytest.approx(12, abs=0.15)
    assert {frame.shape for frame in frames} == {(120, 160, 3)}
    assert is_black(frames[150][:10]) and not is_black(frames[150][20:100])
    assert len(offsets) == 12 and max(map(abs, offsets)) < 0.04


def test_packet_loss_drops_only_the_affected_frames(fight, tmp_path):
    data = fight.read_bytes()
    datagrams = [data[offset : offset + 1316] for offset in range(0, len(data), 1316)]
    del datagrams[22::23]
    (tmp_path / "in.ts").write_bytes(b"".join(datagrams))
    run_channel(tmp_path / "in.ts", output := tmp_path / "out.ts")
    times = clips.read_times(output)
    assert len(times) > 150 and times[-1] > 9.5 and not find_leaks(output)


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts"])
@pytest.mark.parametrize("damage", [None, "zeroed", "truncated"])
def test_only_intact_input_is_clean(open_input, tmp_path, name, damage):
    options = {"movflags": "faststart"} if name == "in.mp4" else None
    source = clips.write_video(tmp_path / name, 4, audio=None, container_options=options)
    with av.open(source) as container:
        offset = next(
            p.pos for p in container.demux() if p.is_keyframe and p.pts * p.time_base > 1.9
        )
    data = bytearray(source.read_bytes())
    if damage == "zeroed":
        data[offset + 376 : offset + 1504] = bytes(1128)
    elif damage == "truncated":
        del data[offset + 700 :]
    source.write_bytes(data)
    channel = run_channel(open_input(source), None, delay=30)
    report = channel.create_report()
    assert report.verdict == ("unchecked" if damage else "clean")
    assert bool(get_events(channel, "unreadable")) == bool(damage)
    if damage:
        assert 1.5 < report.media.lost[0].start <= 2.05


def test_manual_range_is_redacted_until_the_next_intact_keyframe(open_input, tmp_path):
    source = clips.write_video(tmp_path / "in.ts", 4, audio=None)
    with av.open(source) as container:
        packets = [(packet.pos, packet.is_keyframe) for packet in container.demux() if packet.size]
    assert packets[50][1]
    data = source.read_bytes()
    source.write_bytes(data[: packets[50][0]] + data[packets[51][0] :])
    run_channel(open_input(source), output := tmp_path / "out.ts", hide=["1-2"], style="fill")
    for seconds, frame in zip(clips.read_times(output), clips.read_frames(output), strict=True):
        assert is_black(frame) == (0.99 < seconds < 2.99), seconds


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.ts", {}),
        ("in.mkv", {}),
        ("in.ts", {"codec": "mpeg2video", "options": {"g": "25", "sc_threshold": "1000000000"}}),
        (
            "in.ts",
            {
                "codec": "mpeg2video",
                "options": {"g": "24", "bf": "2", "sc_threshold": "1000000000"},
            },
        ),
        ("in.webm", {"codec": "libvpx-vp9", "options": {"g": "25"}}),
    ],
)
def test_redaction_outlasts_a_keyframe_lost_before_a_remux(open_input, tmp_path, name, options):
    source = clips.write_video(tmp_path / name, 5, draw=draw_marker, audio=None, **options)
    source = remove_packet(source, find_fourth_keyframe, "remux")
    run_channel(open_input(source), output := tmp_path / "out.ts", hide=["2-3"], style="fill")
    frames = clips.read_frames(output)
    assert max(clips.measure_detail(frame, (0.3, 0.3, 0.7, 0.8)) for frame in frames) < 2.5
    assert not any(map(is_black, frames[:45] + frames[-20:]))


def test_replaced_output_is_removed_even_if_no_frame_is_written(tmp_path):
    source = clips.write_video(tmp_path / "in.ts", 2, draw=draw_fights((0, 2)))
    (output := tmp_path / "out.ts").write_bytes(source.read_bytes())
    assert run_channel(source, output, create_plan(action="reject")).is_rejected
    assert not output.exists()


def test_replaced_playlist_leaves_none_of_its_segments(tmp_path):
    source, playlist = clips.write_video(tmp_path / "in.ts", 1), tmp_path / "cam.m3u8"
    run_channel(source, playlist, delay=0.6)
    [segment] = tmp_path.glob("cam-*.ts")
    (unlisted := tmp_path / segment.name.replace("-0.ts", "-7.ts")).touch()
    (foreign := tmp_path / "cam-0123456789ab-0.ts").touch()
    run_channel(source, playlist, delay=0.6)
    assert (segment.exists(), unlisted.exists(), foreign.exists()) == (False, False, True)
    assert len(clips.read_frames(playlist)) >= 25


def test_playlist_segments_replace_no_file(tmp_path):
    source = clips.write_video(tmp_path / "cam1.ts", 2.2)
    (tmp_path / "cam0.ts").write_text("neighbor")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run_channel(source, playlist := tmp_path / "cam.m3u8", delay=0.6)
    assert {path: path.read_bytes() for path in before} == before
    assert len(clips.read_frames(playlist)) >= 55


def test_rotated_video_is_written_upright(tmp_path):
    source = clips.write_video(tmp_path / "in.mp4", 1, rotation=(90, False), audio=None)
    helpers.start_ffmpeg("-i", source, upright := tmp_path / "upright.mkv").wait()
    run_channel(source, output := tmp_path / "out.ts")
    assert clips.measure_error(clips.read_frames(output)[5], clips.read_frames(upright)[5]) < 6
