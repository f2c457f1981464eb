"""Files in the forms that recorders, cameras and editing programs write."""

import subprocess
import sys

import av
import numpy as np
import pytest

import vidmod
from tests import clips
from tests.conftest import ROOT
from vidmod import media

METHOD_OPTIONS = {"copied": {}, "spliced": {"hide": "0.1-0.15"}, "reencoded": {"reencode": True}}


@pytest.fixture(scope="module")
def recordings(shared, tmp_path_factory):
    clips.run_ffmpeg("-version")
    directory, script = tmp_path_factory.mktemp("recordings"), shared / "tools/make_recordings.py"
    subprocess.run([sys.executable, script, ROOT / "samples/brawl.mp4", directory], check=True)
    return directory


@pytest.mark.parametrize("method", METHOD_OPTIONS)
@pytest.mark.parametrize("name", ["nvr_g711.mp4", "nvr_pause.mp4", "nvr.dav"])
def test_cctv_export_keeps_timestamps_and_audio(recordings, name, method):
    result = vidmod.blur(
        recordings / name, detect="none", force=True, **METHOD_OPTIONS[method]
    ).output
    assert result.path.endswith(".blurred.mov" if name == "nvr.dav" else ".blurred.mp4")
    assert (result.method, result.dropped) == (method, [])
    assert [note[:10] for note in result.changed] == ["written as"]
    frames = np.arange(50)
    assert clips.read_times(result.path) == pytest.approx(
        frames / 25 + 5 * ("pause" in name) * (frames >= 38)
    )
    with av.open(result.path) as container:
        assert container.start_time == 0
    if "pause" not in name:
        audio_payloads = (
            b"".join(clips.read_packets(path, "audio")) for path in (recordings / name, result.path)
        )
        assert next(audio_payloads) == next(audio_payloads)


def test_program_stream_keeps_a_timestamp_gap(tmp_path, redact_file):
    original, pause = (
        clips.write_video(tmp_path / "a.mp4", 1),
        "-vf setpts=PTS+5/TB*gt(N\\,12) -vsync vfr",
    )
    source = clips.run_ffmpeg(
        "-i", original, pause, "-an -q:v 20 -g 1 -f vob -v fatal", tmp_path / "in.vob"
    )
    assert clips.read_times(source)[-1] > 5
    for ranges in ([], ["0-0.1"]):
        output, result = redact_file(source, *ranges)
        assert clips.read_times(output) == pytest.approx(clips.read_times(source))
        assert result.changed == ["written as mpegts, since its own container cannot be"]


@pytest.mark.parametrize("method", METHOD_OPTIONS)
def test_ambisonic_layout_is_kept(recordings, tmp_path, method):
    source = recordings / "ambisonic.mp4"
    box = b"SA3D" + source.read_bytes().split(b"SA3D")[1][:28]
    result = vidmod.blur(
        source, output := tmp_path / "a.mp4", detect="none", **METHOD_OPTIONS[method]
    ).output
    assert (result.method, result.dropped) == (method, [])
    assert box in output.read_bytes()
    assert clips.read_packets(output, "audio") == clips.read_packets(source, "audio")
    clips.run_ffmpeg("-i", output, "-f null -")
    assert vidmod.blur(source, tmp_path / "a.mkv", detect="none").output.dropped == [
        "ambisonic layout"
    ]


def test_unreadable_subtitle_stream_is_reported(recordings, redact_file):
    assert redact_file(recordings / "webvtt.mkv")[1].dropped == ["subtitle in an unknown format"]


@pytest.mark.parametrize("name", ["clip", "clip.264", "clip.2024"])
def test_format_is_detected_from_content(tmp_path, name):
    format = "h264" if name.endswith("264") else "mp4"
    source = clips.write_video(tmp_path / name, 0.4, format=format, audio=None)
    assert media.is_media_file(source)
    for output in (None, f"{tmp_path}/out/", tmp_path / "named.264"):
        result = vidmod.blur(source, output, detect="none", hide="0-9").output
        assert [clips.measure_detail(frame) < 2 for frame in clips.read_frames(result.path)] == [
            True
        ] * 10


@pytest.mark.parametrize("name", ["a.mjpeg", "a.jpg", "a"])
@pytest.mark.parametrize("format", ["mjpeg", "mpjpeg"])
def test_motion_jpeg_is_a_video(tmp_path, read_samples, redact_file, name, format):
    source = clips.write_video(
        tmp_path / name, 1, codec="mjpeg", pix_fmt="yuvj420p", format=format, audio=None
    )
    frames, info = read_samples(source, None)
    assert (info.kind, len(frames)) == ("video", 25)
    written = read_samples(
        redact_file(source, "0.4-0.6", to=tmp_path / f"out{source.suffix}")[0], None
    )[0]
    redacted = [
        n for n, frame in enumerate(written) if clips.measure_detail(frame.to_rgb(160, 120)) < 2
    ]
    assert (len(written), redacted) == (25, [*range(10, 15)])


@pytest.mark.parametrize(
    "settings",
    [
        "-s 1280x720 -b:v 60M -pix_fmt yuv422p",
        "-s 1280x720 -b:v 90M -pix_fmt yuv422p10le",
        "-s 1920x1080 -b:v 120M -pix_fmt yuv422p -flags +ildct",
        "-s 320x240 -profile:v dnxhr_sq -pix_fmt yuv422p",
    ],
)
@pytest.mark.parametrize("suffix", [".mov", ".mxf"])
def test_dnxhd_keeps_its_profile_and_audio(tmp_path, redact_file, settings, suffix):
    original = clips.write_video(tmp_path / "plain.mp4", 0.08)
    source = clips.run_ffmpeg(
        "-i", original, "-c:v dnxhd -c:a pcm_s24le", settings, tmp_path / f"in{suffix}"
    )
    output, result = redact_file(source, "0-0.02")
    assert (result.dropped, result.changed) == ([], [])
    assert {p[40:44] for p in clips.read_packets(output)} == {clips.read_packets(source)[0][40:44]}
    assert b"".join(clips.read_packets(output, "audio")) == b"".join(
        clips.read_packets(source, "audio")
    )


def test_audio_is_transcoded_for_mxf(tmp_path, redact_file):
    original = clips.write_video(tmp_path / "plain.mp4", 1)
    source = clips.run_ffmpeg(
        "-i", original, "-map 0:a -map 0:v -c:v copy -ar 44100", tmp_path / "in.mp4"
    )
    output, result = redact_file(source, "0-0.1", suffix=".mxf")
    assert result.dropped == []
    assert result.changed == ["sound re-encoded as pcm_s24le", "video re-encoded as mpeg2video"]
    with av.open(output) as container:
        samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(samples) == pytest.approx(48_000, rel=0.06)
    assert samples[10_000:30_000].std() > 0.1 * 2**31
