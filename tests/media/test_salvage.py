"""A corrupt recording is rejected; with `salvage`, every decodable frame is written."""

import json
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.media.damage import draw_marker, find_fourth_keyframe, remove_packet
from vidmod.errors import InputError
from vidmod.export.convert import export_file
from vidmod.export.edit_list import split_timeline

HEVC = {"codec": "libx265", "params": "keyint=25:scenecut=0:open-gop=0"}
FASTSTART = {"container_options": {"movflags": "faststart"}}
VIDEOS = {
    "h264.ts": {},
    "hevc.ts": HEVC,
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"g": "25"}},
    "h264.mp4": FASTSTART,
    "hevc.mp4": HEVC | FASTSTART,
    "fragments.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "h264.mkv": {},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "25"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "25"}},
    "raw.hevc": HEVC,
    "raw.mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
}


def make_noisy_image(index, size):
    noise = np.random.default_rng(index).integers(0, 29, (size[1], size[0], 1), np.uint8)
    return clips.make_image(index, size) + noise // 2 * 2 - 5


def write_source(directory, name):
    """Write the video `name`. Return its path, and the offset and size of each packet."""
    path = clips.write_video(directory / name, 3, draw=make_noisy_image, audio=None, **VIDEOS[name])
    with av.open(path) as container:
        return path, [(p.pos, p.size) for p in container.demux(video=0) if p.size]


def salvage_file(source):
    with pytest.raises(InputError, match=r"damaged or incomplete .* `salvage`"):
        vidmod.scan(source, detect="none")
    report = vidmod.blur(source, detect="none", salvage=True, hide="0.2-0.4")
    assert (report.output.method, report.output.reason) == ("reencoded", "it is damaged")
    assert vidmod.scan(report.output.path, detect="none", salvage=True).media.lost == []
    frames = clips.read_frames(report.output.path)
    assert [n for n, frame in enumerate(frames[:20]) if clips.measure_detail(frame) < 2] == [
        *range(5, 10)
    ]
    return report, frames


@pytest.mark.parametrize("name", VIDEOS)
def test_truncated_recording_is_salvaged(tmp_path, name):
    source, positions = write_source(tmp_path, name)
    offset, size = positions[50]
    end = offset + size // 2
    source.write_bytes(source.read_bytes()[: end - end % 188])
    report, frames = salvage_file(source)
    assert len(frames) in (50, 51)
    assert clips.measure_error(frames[49], make_noisy_image(49, (160, 120))) < 10
    [loss] = report.media.lost
    assert loss.start == pytest.approx(2, abs=0.081)
    assert loss.start <= loss.end <= 3.01


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "mpeg2.ts"])
@pytest.mark.parametrize("frame", [25, 37])
@pytest.mark.parametrize("length", [7 * 188, 500])
def test_lost_datagram_is_salvaged(tmp_path, name, frame, length):
    source, positions = write_source(tmp_path, name)
    data, offset = source.read_bytes(), positions[frame][0] + 188
    source.write_bytes(data[:offset] + data[offset + length :])
    report, frames = salvage_file(source)
    assert len(frames) >= 70
    assert clips.measure_error(frames[-25], make_noisy_image(50, (160, 120))) < 10
    [loss] = report.media.lost
    assert frame / 25 - 0.25 <= loss.start <= frame / 25 + 0.13
    assert loss.end == 2


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "h264.mkv", "mpeg4.avi"])
def test_overwritten_bytes_are_salvaged(tmp_path, name):
    source, positions = write_source(tmp_path, name)
    data, offset = bytearray(source.read_bytes()), positions[35][0] + 100
    data[offset : offset + 12_000] = np.random.default_rng(0).bytes(12_000)
    source.write_bytes(data)
    report, frames = salvage_file(source)
    assert clips.measure_error(frames[-1], make_noisy_image(74, (160, 120))) < 10
    assert 1.2 <= report.media.lost[0].start < report.media.lost[-1].end <= 2.05


def test_mp4_without_its_last_byte_is_salvaged(tmp_path):
    source = clips.write_video(tmp_path / "in.mp4", 1, **FASTSTART)
    source.write_bytes(source.read_bytes()[:-1])
    report, frames = salvage_file(source)
    assert len(frames) == 25
    assert len(clips.read_packets(report.output.path, "audio")) > 40


@pytest.mark.parametrize("name", VIDEOS)
def test_intact_video_has_no_losses(tmp_path, name):
    report = vidmod.blur(write_source(tmp_path, name)[0], detect="none", salvage=True)
    assert (report.media.lost, report.output.method) == ([], "copied")


@pytest.mark.slow
def test_salvaged_report_is_not_clean_and_renders(tmp_path, cli):
    source = clips.write_video(
        tmp_path / "in.mkv", 2, draw=lambda index, size: clips.make_image(0, size)
    )
    assert vidmod.scan(source, model="offline").verdict == "clean"
    source.write_bytes(source.read_bytes()[:-3000])
    result = cli("scan", source, "--model", "offline", "--salvage", "--report", tmp_path / "a.json")
    report = json.loads((tmp_path / "a.json").read_text())
    assert report["verdict"] == "unchecked", result.stderr
    assert report["media"]["lost"]
    assert vidmod.render(source, tmp_path / "a.json").output.reason == "it is damaged"


@pytest.mark.parametrize("settings", [{}, {"progressive": True}])
def test_jpeg_without_eoi_marker_is_accepted(tmp_path, read_samples, redact_file, settings):
    Image.fromarray(clips.make_image()).save(source := tmp_path / "a.jpg", **settings)
    original, data = np.array(Image.open(source)), source.read_bytes()
    source.write_bytes(data[:-2])
    assert (read_samples(source)[0][0].to_rgb(160, 120) == original).all()
    assert (np.array(Image.open(redact_file(source)[0])) == original).all()
    source.write_bytes(data[:-40])
    with raises_code("corrupt_input", InputError):
        read_samples(source)


HOST_SCRIPT = """
import logging, sys, warnings
import av, cv2, numpy, PIL.Image, pydantic

def get_settings():
    libav = logging.getLogger("libav")
    ffmpeg = av.logging.get_level(), av.logging.get_skip_repeated()
    pythons = [*warnings.filters, *logging.root.handlers, *libav.handlers, libav.level]
    return pythons, ffmpeg, cv2.utils.logging.getLogLevel()

logging.disable()
before = get_settings()
import vidmod
from vidmod import media
assert get_settings() == before
vidmod.scan(numpy.zeros((8, 8), "uint8"), detect="none")
try:
    vidmod.scan(sys.argv[1], detect="none")
except vidmod.errors.InputError as error:
    print(error)
assert get_settings() == before
"""


@pytest.mark.slow
def test_host_logging_is_neither_changed_nor_required(tmp_path):
    source, positions = write_source(tmp_path, "hevc.mp4")
    data, offset = bytearray(source.read_bytes()), positions[26][0]
    data[offset + 6 : offset + 12] = b"\xff" * 6  # in a slice header, which the decoder only logs
    source.write_bytes(data)
    result = subprocess.run(
        [sys.executable, "-c", HOST_SCRIPT, source], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "damaged or incomplete" in result.stdout


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("h264.ts", "bytes", {}),
        ("h264.ts", "bytes", {"params": "open-gop=1"}),
        ("hevc.ts", "bytes", {}),
        ("hevc.ts", "bytes", {"params": "keyint=25:scenecut=0"}),
        ("mpeg2.ts", "bytes", {"options": {"g": "25", "sc_threshold": "1000000000"}}),
        ("h264.ts", "remux", {}),
        ("h264.mp4", "remux", {}),
        ("h264.mkv", "remux", {}),
        ("vp9.webm", "remux", {}),
        ("mpeg2.ts", "remux", {"options": {"g": "25", "sc_threshold": "1000000000"}}),
    ],
)
@pytest.mark.parametrize("style", ["blur", "cut"])
def test_redaction_lasts_until_the_next_intact_keyframe(tmp_path, name, method, options, style):
    def draw(index, size):
        return clips.make_image(index, size) if index >= 100 else draw_marker(index, size)

    source = clips.write_video(tmp_path / name, 5, draw=draw, audio=None, **VIDEOS[name] | options)
    source = remove_packet(source, find_fourth_keyframe, method)
    hide = "2-3@0.25,0.2,0.75,0.85"
    salvage = method == "bytes"
    report = vidmod.blur(source, detect="none", salvage=salvage, hide=hide, style=style)
    assert [loss.end for loss in (report.media.lost if salvage else report.media.suspect)] == [4]
    assert report.is_salvaged == salvage
    frames = clips.read_frames(report.output.path)
    details = [clips.measure_detail(frame, (0.3, 0.3, 0.7, 0.8)) for frame in frames]
    assert max(details[:-25]) < 2.5
    assert min(details[-25:]) > 10


@pytest.mark.parametrize("params", ["", "cqm=jvt", "cqm4i=" + ",".join(map(str, range(9, 25)))])
def test_lost_keyframe_at_an_irregular_position_extends_a_redaction(tmp_path, params):
    def draw(index, size):
        return clips.make_image(index, size) if index >= 100 else draw_marker(index, size)

    original = clips.write_video(tmp_path / "a.mp4", 5, draw=draw, audio=None)
    source = clips.run_ffmpeg(
        "-i", original, "-force_key_frames 0.4,1.2,3,4 -preset veryfast -x264-params",
        f"scenecut=0:{params}", tmp_path / "b.mp4",
    )  # fmt: skip
    assert vidmod.scan(source, detect="none").media.suspect is None
    source = remove_packet(source, find_fourth_keyframe, "remux")
    report = vidmod.blur(source, detect="none", hide="2-3@0.25,0.2,0.75,0.85")
    assert [(each.start, each.end) for each in report.media.suspect] == [(3, 4)]
    frames = clips.read_frames(report.output.path)
    assert max(clips.measure_detail(frame, (0.3, 0.3, 0.7, 0.8)) for frame in frames[:-25]) < 2.5


@pytest.mark.parametrize("has_source", [True, False], ids=["current", "release 0.2.0"])
def test_exports_and_output_redact_the_same_lost_range(tmp_path, has_source):
    source = clips.write_video(tmp_path / "a.ts", 5, audio=None)
    source = remove_packet(source, find_fourth_keyframe, "bytes")
    report = vidmod.scan(source, detect="none", salvage=True, hide="2-2.5@0,0,0.5,0.5")
    if not has_source:
        lost = [loss.replace(source=None) for loss in report.media.lost]
        report = report.replace(media=report.media.replace(lost=lost))
    report.save(report_path := tmp_path / "a.json")
    report = vidmod.Report.load(report_path)

    export_file(report, "matte", tmp_path / "matte.mp4", source)
    is_white = [frame.min() > 240 for frame in clips.read_frames(tmp_path / "matte.mp4")]
    frames = clips.read_frames(vidmod.render(source, report, style="fill").output.path)
    assert is_white == [frame.max() < 10 for frame in frames]
    assert all(is_white[-48:-25]) and not any(is_white[:70] + is_white[-25:])
    timeline = split_timeline(report, report.media, 25)
    assert [bool(clip.segments) for clip in timeline] == [False, True, False, True, False]


def test_prores_matte_skips_frames_that_a_loss_reordered(tmp_path):
    source = clips.write_video(
        tmp_path / "a.ts", 8, draw=draw_marker, audio=None, params="keyint=50:scenecut=0"
    )
    source = remove_packet(source, lambda packets: 100, "bytes")
    report = vidmod.scan(source, detect="none", salvage=True, hide="2-4")
    export_file(report, "matte", matte := tmp_path / "matte.mov", source)
    for time, frame in zip(clips.read_times(matte), clips.read_frames(matte), strict=True):
        assert (frame.min() > 240) == (1.99 < time < 5.99), time


def test_loss_of_the_frame_after_a_keyframe_is_detected(tmp_path):
    source = clips.write_video(tmp_path / "a.ts", 5, draw=draw_marker, audio=None)
    source = remove_packet(source, lambda packets: find_fourth_keyframe(packets) + 1, "bytes")
    with raises_code("corrupt_input", InputError):
        vidmod.scan(source, detect="none")
    assert [loss.end for loss in vidmod.scan(source, detect="none", salvage=True).media.lost] == [4]


def test_intra_refresh_point_does_not_end_a_loss(tmp_path):
    source = clips.write_video(tmp_path / "a.ts", 3, params="intra-refresh=1", audio=None)
    source = remove_packet(source, lambda packets: 30, "bytes")
    assert [loss.end for loss in vidmod.scan(source, detect="none", salvage=True).media.lost] == [3]


def test_loss_far_from_any_redaction_is_not_redacted(tmp_path):
    source = clips.write_video(tmp_path / "a.ts", 5, audio=None)
    source = remove_packet(source, find_fourth_keyframe, "bytes")
    report = vidmod.blur(source, detect="none", salvage=True, hide=["0-1", "4-5"])
    frames = clips.read_frames(report.output.path)
    assert min(map(clips.measure_detail, frames[25:-25])) > 8


def test_variable_frame_rate_is_not_a_loss(tmp_path):
    times = [index / 25 for index in range(140) if index % 13]
    source = clips.write_video(tmp_path / "a.ts", times=times, audio=None)
    media = vidmod.scan(source, detect="none", salvage=True).media
    assert (media.lost, media.suspect) == ([], None)


@pytest.mark.parametrize("salvage", [False, True])
def test_suspected_loss_in_an_intact_video_only_extends_redactions(tmp_path, salvage):
    def draw(index, size):
        return (
            clips.make_image(0, size)
            if index // 25 % 2 or index > 75
            else 255 - clips.make_image(0, size)
        )

    times = [index / 25 for index in range(140) if index != 100]
    params = "keyint=100:min-keyint=5:scenecut=40"
    source = clips.write_video(
        tmp_path / "a.mp4", times=times, draw=draw, params=params, audio=None
    )
    report = vidmod.blur(source, detect="none", salvage=salvage)
    assert report.media.suspect
    assert (report.media.lost, report.output.method) == ([], "copied")
