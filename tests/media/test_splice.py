"""Splicing, stream copy and re-encoding across codecs, GOP structures and containers."""

import os
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest

import vidmod
from tests import clips
from vidmod.media.syntax import avcc, hvcc

LEFT, RIGHT = (0, 0, 0.45, 1), (0.6, 0, 1, 1)
OPEN_HEVC = {"codec": "libx265", "params": "keyint=23:scenecut=0:bframes=3:b-adapt=0"}


def assert_redacted_only_in(source, output, spans):
    before, after = clips.read_frames(source), clips.read_frames(output)
    times = clips.read_times(source)
    assert clips.read_times(output) == pytest.approx(times, abs=0.0011)
    for (start, end), old, new in zip(
        pairwise([*times, times[-1] + 0.011]), before, after, strict=True
    ):
        if any(a < end - 0.002 and start < b for a, b in spans):
            assert clips.measure_detail(new, LEFT) < 4, start
            crops = clips.crop_image(old, RIGHT), clips.crop_image(new, RIGHT)
            assert clips.measure_error(*crops) < 5, start
        elif not any(a < end + 0.1 and start < b for a, b in spans):
            assert clips.measure_error(old, new) < 5, start


@pytest.mark.parametrize("seed", range(24))
def test_h264_splice_with_random_ranges_and_gop_structure(tmp_path, redact_file, seed):
    rng = np.random.default_rng(seed)
    params = {
        "keyint": rng.choice([1, 5, 12, 30, 999]),
        "bframes": rng.choice([0, 1, 3, 8]),
        "b-adapt": 0,
        "b-pyramid": rng.choice(["none", "strict", "normal"]),
        "open-gop": int(rng.random() < 0.2),
        "ref": rng.integers(1, 6),
        "cabac": rng.integers(2),
        "slices": rng.integers(1, 3),
        "sps-id": rng.choice([0, 1, 7]),
        "aud": rng.integers(2),
    }
    steps = rng.choice([0.012, 0.04, 0.11], 60) if rng.random() < 0.4 else np.full(60, 0.04)
    times = [0, *np.cumsum(steps).round(3)]
    source = clips.write_video(
        tmp_path / f"in{rng.choice(['.mp4', '.mp4', '.mkv', '.flv', '.mov'])}",
        size=(96, 64),
        times=times,
        params=":".join(f"{key}={value}" for key, value in params.items()),
        pix_fmt=rng.choice(["yuv420p", "yuv420p", "yuv420p10le"]),
    )
    starts = rng.uniform(0, times[-1] - 0.01, rng.integers(1, 4)).round(3) + 0.0005
    spans = [(start, start + rng.choice([0.003, 0.1, 0.7])) for start in starts]

    output, result = redact_file(source, *(f"{a:.4f}-{b:.4f}@0,0,0.5,1" for a, b in spans))

    assert (result.method, result.reason) == ("spliced", None)
    assert_redacted_only_in(source, output, spans)
    assert clips.read_packets(output, "audio") == clips.read_packets(source, "audio")
    if not params["open-gop"]:
        old, new, gop = clips.read_packets(source), clips.read_packets(output), params["keyint"]
        for first in range(0, len(times), gop):
            start, end = times[first], [*times, np.inf][min(first + gop, len(times))]
            if not any(a < end and start < b for a, b in spans):
                assert new[first : first + gop] == old[first : first + gop]


@pytest.mark.parametrize("seed", range(30))
def test_hevc_splice_with_random_ranges_and_gop_structure(tmp_path, redact_file, seed):
    rng = np.random.default_rng(seed)
    params = {
        "keyint": rng.choice([4, 7, 11, 999]),
        "scenecut": 0,
        "bframes": rng.choice([0, 1, 3, 3]),
        "b-adapt": 0,
        "open-gop": int(rng.random() < 0.7),
        "repeat-headers": int(rng.random() < 0.3),
        "ctu": rng.choice([16, 64]),
        "hash": 1,
        "log2-max-poc-lsb": 4,  # so that picture order counts often collide
        "aud": rng.integers(2),
        "temporal-layers": rng.choice([0, 0, 2]),
    }
    source = clips.write_video(
        tmp_path / f"in{rng.choice(['.mp4', '.mkv', '.mov'])}",
        size=(96, 64),
        codec="libx265",
        params=":".join(f"{key}={value}" for key, value in params.items()),
        pix_fmt=rng.choice(["yuv420p", "yuv420p10le"]),
        audio=None,
    )
    starts = rng.uniform(0, 1.95, rng.integers(1, 6)).round(3) + 0.0005
    spans = [(start, start + rng.choice([0.003, 0.003, 0.1, 0.4])) for start in starts]

    output, result = redact_file(source, *(f"{a:.4f}-{b:.4f}@0,0,0.5,1" for a, b in spans))

    assert (result.method, result.reason) == ("spliced", None)
    assert_redacted_only_in(source, output, spans)
    copied = set(clips.read_packets(source))
    with av.open(output) as container:  # a copied frame must still match its checksum
        video = container.streams.video[0]
        video.codec_context.options = {"err_detect": "crccheck+explode"}
        assert len(list(container.decode(video))) == 50
    assert copied & set(clips.read_packets(output)) or params["keyint"] == 999


@pytest.mark.slow
def test_hd_hevc_splice_with_size_not_a_multiple_of_block_size(tmp_path, redact_file):
    params = "keyint=4:min-cu-size=8"
    source = clips.write_video(
        tmp_path / "in.mp4", 0.5, size=(728, 728), codec="libx265", params=params
    )
    output, result = redact_file(source, "0.17-0.3@0,0,0.5,1")
    assert result.method == "spliced"
    assert_redacted_only_in(source, output, [(0.17, 0.3)])


def test_open_gop_splice_reencodes_only_leading_frames(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "in.mp4", 3, **OPEN_HEVC)
    output, _ = redact_file(source, "1.5-1.6")
    is_equal = [
        np.array_equal(a, b) for a, b in zip(*map(clips.read_frames, (source, output)), strict=True)
    ]
    assert is_equal == [True] * 36 + [False] * 10 + [True] * 29
    with av.open(output) as container:  # Apple's players need every set in the extradata
        extradata = container.streams.video[0].codec_context.extradata
    nal_types = [hvcc.get_nal_type(unit) for unit in hvcc.parse_extradata(extradata)]
    assert nal_types[:6] == [32, 32, 33, 33, 34, 34]


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "gop"),
    [
        ("a.webm", "libvpx-vp9", "yuv420p", 10),
        ("a.mp4", "libvpx-vp9", "yuv420p", 10),
        ("a.webm", "libvpx", "yuv420p", 10),
        ("a.mp4", "libsvtav1", "yuv420p", 10),
        ("a.mkv", "libsvtav1", "yuv420p10le", 10),
        ("a.mov", "prores_ks", "yuv422p10le", 1),
        ("a.avi", "mjpeg", "yuvj422p", 1),
        ("a.mov", "v210", "yuv422p10le", 1),
        ("a.mov", "rawvideo", "uyvy422", 1),
    ],
)
def test_other_codecs_splice_whole_gops(tmp_path, redact_file, name, codec, pix_fmt, gop):
    """In these codecs, a packet may contain a later, hidden frame."""
    options = {"g": str(gop)} | ({"qmin": "2", "b": "5M"} if codec == "libvpx" else {})
    options |= {"preset": "11"} if codec == "libsvtav1" else {}  # gives vidmod's sequence header
    source = clips.write_video(
        tmp_path / name, 1.2, codec=codec, pix_fmt=pix_fmt, audio=None, options=options
    )
    output, result = redact_file(source, "0.68-0.72@0,0,0.5,1")
    assert (result.method, result.reason, result.dropped, result.changed) == (
        "spliced",
        None,
        [],
        [],
    )
    assert_redacted_only_in(source, output, [(0.68, 0.72)])
    pairs = enumerate(zip(clips.read_packets(source), clips.read_packets(output), strict=True))
    replaced = [n for n, (old, new) in pairs if old != new]
    assert (replaced[0], replaced[-1]) == ((17, 17) if gop == 1 else (10, 19))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_av1_encoder_leaves_no_real_time_thread(tmp_path):
    source, policies = clips.write_video(tmp_path / "a.mp4", 0.8, codec="libsvtav1"), set()

    def record_policies(stage, done, total):
        for task in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                policies.add(os.sched_getscheduler(int(task.name)))

    vidmod.blur(source, detect="none", hide="0-1", progress=record_policies)
    assert os.SCHED_FIFO not in policies
    assert policies


def test_gop_is_copied_up_to_first_changed_frame(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "in.mp4", 3, params="bframes=0")
    output, _ = redact_file(source, "1.6-1.7")
    is_equal = [
        a == b for a, b in zip(clips.read_packets(source), clips.read_packets(output), strict=True)
    ]
    assert is_equal == [True] * 40 + [False] * 10 + [True] * 25


def test_unredacted_video_is_stream_copied(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "in.mp4", codec="libx265")
    output, result = redact_file(source)
    assert result.method == "copied"
    assert clips.read_packets(output) == clips.read_packets(source)


def test_every_keyframe_decodes_after_seek(tmp_path, redact_file):
    output, _ = redact_file(clips.write_video(tmp_path / "in.mp4", 4), "1.3-1.5", "3-3.2")
    expected = clips.read_frames(output)
    with av.open(output) as container:
        stream = container.streams.video[0]
        keyframes = [packet.pts for packet in container.demux(stream) if packet.is_keyframe]
        assert len(keyframes) == 5
        for pts in reversed(keyframes):
            container.seek(pts, stream=stream)
            frame = next(container.decode(stream))
            assert frame.pts == pts
            assert (frame.to_ndarray(format="rgb24") == expected[round(frame.time * 25)]).all()


@pytest.mark.parametrize("settings", [{}, OPEN_HEVC])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_spliced_output_can_be_spliced_again(tmp_path, redact_file, suffix, settings):
    source = clips.write_video(tmp_path / f"in{suffix}", 4, **settings)
    once, _ = redact_file(source, "1.2-1.4@0,0,0.5,1")
    twice, result = redact_file(once, "2.2-2.4@0,0,0.5,1")
    assert result.method == "spliced"
    assert_redacted_only_in(source, twice, [(1.2, 1.4), (2.2, 2.4)])


@pytest.mark.parametrize(
    ("codec", "module", "function_name", "faulty_function"),
    [
        ("libx264", avcc, "add_parameter_sets", lambda record, sets: record),  # omits the new sets
        ("libx264", avcc, "get_parameter_set_id", lambda unit: 31),  # reuses the source's IDs
        ("libx265", hvcc, "set_parameter_set_ids", lambda nal, *_: nal[: 99 if nal[0] > 63 else 9]),
    ],
)
def test_invalid_splice_falls_back_to_reencode(
    tmp_path, redact_file, monkeypatch, codec, module, function_name, faulty_function
):
    monkeypatch.setattr(module, function_name, faulty_function)
    source = clips.write_video(tmp_path / "in.mp4", 3, codec=codec)
    output, result = redact_file(source, "1.2-1.4@0,0,0.5,1")
    assert result.method == "reencoded"
    assert "splice" in result.reason
    assert_redacted_only_in(source, output, [(1.2, 1.4)])


@pytest.mark.parametrize(
    ("name", "settings", "options", "reason"),
    [
        ("a.mp4", {}, {"reencode": True}, "asked for"),
        ("a.mp4", {"codec": "libx265"}, {"reencode": True}, "asked for"),
        ("a.ts", {}, {}, "packagers"),
        ("a.mp4", {"pix_fmt": "yuv444p"}, {}, "4:4:4"),
        ("a.mp4", {"params": "tff=1"}, {}, "interlaced"),
        ("a.avi", {"audio": "pcm_s16le"}, {}, "times"),
        ("a.webm", {"codec": "libvpx-vp9", "audio": "libopus"}, {"reencode": True}, "asked"),
        ("a.mov", {"codec": "png", "pix_fmt": "rgb24"}, {}, "png"),
    ],
)
def test_reencode_keeps_source_codec(tmp_path, redact_file, name, settings, options, reason):
    source = clips.write_video(tmp_path / name, 1, **settings)
    output, result = redact_file(source, "0.3-0.5@0,0,0.5,1", **options)
    assert result.method == "reencoded"
    assert reason in result.reason
    is_redacted = [clips.measure_detail(frame, LEFT) < 3 for frame in clips.read_frames(output)]
    assert is_redacted == [False] * 7 + [True] * 6 + [False] * 12
    assert clips.read_packets(output, "audio") == clips.read_packets(source, "audio")
    with av.open(source) as old, av.open(output) as new:
        a, b = (container.streams.video[0].codec_context for container in (old, new))
        assert (a.name, a.pix_fmt) == (b.name, b.pix_fmt)


@pytest.mark.parametrize("after", [".mp4", ".mov", ".mkv", ".webm", ".ts", ".avi"])
@pytest.mark.parametrize(
    ("before", "settings"),
    [(".mp4", {}), (".ts", {}), (".webm", {"codec": "libvpx-vp9", "audio": "libopus"})],
)
def test_output_extension_selects_container(tmp_path, redact_file, before, settings, after):
    source = clips.write_video(tmp_path / f"in{before}", 2, size=(96, 64), **settings)
    output, _ = redact_file(source, "1.2-1.4@0,0,0.5,1", suffix=after)
    assert_redacted_only_in(source, output, [(1.2, 1.4)])
    with av.open(output) as container:
        assert after[1:] in container.format.name.replace("matroska", "mkv")
        audio_seconds = sum(
            frame.samples / frame.sample_rate for frame in container.decode(audio=0)
        )
    assert audio_seconds == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_pixel_aspect_is_preserved(tmp_path, redact_file, read_samples, suffix):
    source = clips.write_video(
        tmp_path / "in.mp4", 0.2, codec="libvpx-vp9", options={"aspect": "3/2"}
    )
    output, _ = redact_file(source, "0-1", suffix=suffix)
    assert read_samples(source)[1].width == read_samples(output)[1].width == 240


@pytest.mark.parametrize(
    ("name", "audio", "brand", "declared_brand"),
    [
        ("camera.mp4", "pcm_s16be", b"qt  ", b"XAVC"),
        ("browser.webm", "libopus", b"matroska", b"webm\0\0\0\0"),
    ],
)
def test_nonstandard_codec_selects_superset_container(
    tmp_path, redact_file, name, audio, brand, declared_brand
):
    source = clips.write_video(
        tmp_path / name, audio=audio, format="mov" if "mp4" in name else "matroska"
    )
    source.write_bytes(source.read_bytes().replace(brand, declared_brand, 2))
    output, result = redact_file(source, "1.2-1.4@0,0,0.5,1")
    assert (result.method, result.dropped) == ("spliced", [])
    assert brand in output.read_bytes()[:64]
    assert_redacted_only_in(source, output, [(1.2, 1.4)])
    assert b"".join(clips.read_packets(output, "audio")) == b"".join(
        clips.read_packets(source, "audio")
    )


@pytest.mark.parametrize("suffix", [".ts", ".mp4"])
def test_resolution_change_is_preserved(tmp_path, redact_file, suffix):
    sizes = [(160, 120), (96, 64)]
    parts = [
        clips.write_video(tmp_path / "a.ts", size=size, audio=None).read_bytes() for size in sizes
    ]
    (source := tmp_path / "in.ts").write_bytes(b"".join(parts))
    output, result = redact_file(source, "1.8-2.4@0,0,0.5,1", suffix=suffix)
    assert result.reason == "its format changes on the way"
    frames = clips.read_frames(output)
    assert [frame.shape[1::-1] for frame in frames] == [sizes[0]] * 50 + [sizes[1]] * 50
    assert [clips.measure_detail(frames[n], LEFT) < 3 for n in (40, 49, 50, 70)] == [0, 1, 1, 0]
