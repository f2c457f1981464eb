"""Streams whose tracks appear or change midway."""

import os

import pytest

from tests import clips
from tests.live import helpers
from tests.live.helpers import draw_fights, find_leaks, get_events, is_red, run_channel
from tests.waiting import wait_until
from vidmod.media.stream import source as source_module

OTHER_PROGRAM = "-streamid 0:300 -streamid 1:301 -mpegts_pmt_start_pid 4100 -mpegts_service_id 7"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A harmless transport stream without audio, and a fight with audio."""
    directory = tmp_path_factory.mktemp("parts")
    harmless = clips.write_video(directory / "harmless.ts", 3, audio=None)
    return harmless, clips.write_video(directory / "fight.ts", 2, draw=draw_fights((0, 2)))


def join_parts(parts, arguments, directory):
    second = clips.run_ffmpeg("-i", parts[1], arguments, directory / "second.ts")
    (path := directory / "in.ts").write_bytes(parts[0].read_bytes() + second.read_bytes())
    return path


@pytest.mark.parametrize(
    "arguments",
    [f"-c copy {OTHER_PROGRAM}", "-c copy -streamid 0:300", "-c copy", "-c:v mpeg2video -q 2"],
    ids=["program", "pid", "audio", "codec"],
)
def test_changed_transport_stream_is_followed(parts, open_input, tmp_path, arguments):
    source = join_parts(parts, arguments, tmp_path)
    channel = run_channel(open_input(source), output := tmp_path / "out.mkv", delay=30)
    is_lossy = "mpeg2video" in arguments
    expected = [False] * (74 if is_lossy else 75) + [True] * 50
    assert list(map(is_red, clips.read_frames(output))) == expected
    assert channel.create_report().is_salvaged == is_lossy
    assert not find_leaks(output) and channel.create_report().verdict == "flagged"
    assert helpers.measure_peak(output, 0, 2.8) < 0.01 < helpers.measure_peak(output, 3.5, 4.5)


def test_new_program_is_followed_before_the_input_ends(parts, tmp_path, monkeypatch):
    monkeypatch.setattr(source_module, "STALL_BYTES", 2**19)
    second = clips.run_ffmpeg("-i", parts[1], f"-c copy {OTHER_PROGRAM}", tmp_path / "second.ts")
    data = second.read_bytes() * (2**19 // second.stat().st_size + 2)
    os.mkfifo(fifo := tmp_path / "fifo")
    channel = helpers.start_channel(fifo, None, delay=30)
    with fifo.open("wb") as pipe:
        pipe.write(parts[0].read_bytes() + data)
        wait_until(lambda: get_events(channel, "start"))
    helpers.join_channel(channel)


def test_audio_that_a_file_output_cannot_gain_is_reported(parts, tmp_path):
    source = helpers.stream_through_fifo(join_parts(parts, "-c copy", tmp_path), tmp_path)
    channel = run_channel(source, tmp_path / "out.mkv", delay=1)
    assert [event["track"] for event in get_events(channel, "dropped")] == ["audio track"]


@pytest.mark.parametrize("name", ["in.ts", "in.mkv"])
def test_second_video_track_is_never_clean(parts, open_input, tmp_path, name):
    source = clips.run_ffmpeg("-i", parts[0], "-map 0 -map 0 -c copy", tmp_path / name)
    channel = run_channel(open_input(source), None, delay=30)
    report = channel.create_report()
    assert (report.verdict, report.media.unread) == ("unchecked", ["video track 1"])
    assert len(get_events(channel, "dropped")) == 1 and channel.frame_count == 75


@pytest.mark.parametrize(
    "arguments", ["-f mp4", "-f mp4 -movflags frag_keyframe+empty_moov", "-f matroska", "-f flv"]
)
def test_joined_file_is_read_whole(parts, tmp_path, arguments):
    files = (clips.run_ffmpeg("-i", part, "-c:v copy", arguments, tmp_path / "a") for part in parts)
    (source := tmp_path / "in.mp4").write_bytes(b"".join(file.read_bytes() for file in files))
    report = run_channel(source, output := tmp_path / "out.mkv", delay=30).create_report()
    assert list(map(is_red, clips.read_frames(output))) == [False] * 75 + [True] * 50
    assert not find_leaks(output)
    assert (report.verdict, report.media.lost, report.media.unread) == ("flagged", [], None)


def test_appended_video_is_never_clean(parts, open_input, tmp_path):
    source = clips.run_ffmpeg("-i", parts[0], "-c copy -movflags faststart", tmp_path / "in.mp4")
    source.write_bytes(source.read_bytes() + parts[1].read_bytes())
    report = run_channel(open_input(source), None, delay=30).create_report()
    assert (report.verdict, report.media.unread) == ("unchecked", ["a video in the trailer"])


def test_realtime_output_of_a_silent_input_has_audio(tmp_path):
    source = clips.write_video(tmp_path / "in.ts", 0.5, audio=None)
    run_channel(source, playlist := tmp_path / "out.m3u8", delay=0.6)
    assert helpers.measure_peak(playlist, 0, 0.5) == 0
