import os
import threading
from bisect import bisect_right
from fractions import Fraction
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from tests import clips
from vidmod import media
from vidmod.media.read.video import read_frames_between

SIZE = 160, 120


def get_displayed_indices(times, end, rate=8):
    ticks = np.arange(0, end - 0.002, 1 / rate)
    return sorted({bisect_right(times, tick + 0.001) - 1 for tick in ticks})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pyramid.mp4", {"params": "bframes=7:b-adapt=0"}),
        ("no_b_frames.mp4", {"params": "bframes=0"}),
        ("open_gop.mkv", {"params": "open-gop=1:bframes=3:b-adapt=0"}),
        ("transport.ts", {}),
        ("hevc.mp4", {"codec": "libx265"}),
        ("open_hevc.mp4", {"codec": "libx265", "params": "keyint=26:bframes=3:b-adapt=0"}),
        ("open_hevc.ts", {"codec": "libx265", "params": "keyint=26:bframes=3:b-adapt=0"}),
        ("layers.mp4", {"codec": "libx265", "params": "temporal-layers=4:keyint=32"}),
        ("interlaced.ts", {"params": "tff=1"}),
        ("short_vp9.webm", {"codec": "libvpx-vp9", "options": {"g": "13"}}),
        ("vp9.webm", {"codec": "libvpx-vp9"}),
        ("mpeg4.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("rgb.mov", {"codec": "qtrle", "pix_fmt": "rgb24"}),
        ("deep.mkv", {"codec": "ffv1", "pix_fmt": "yuv422p10le"}),
        ("full_range.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
    ],
)
@pytest.mark.parametrize("core_count", [1, 2, 3])
def test_sampled_frames_do_not_depend_on_codec(
    tmp_path, read_samples, monkeypatch, name, settings, core_count
):
    monkeypatch.setattr(os, "process_cpu_count", lambda: core_count)
    frames, media_info = read_samples(
        clips.write_video(tmp_path / name, 3, fps=30, audio=None, **settings)
    )
    indices = get_displayed_indices(np.arange(90) / 30, 3)
    assert [frame.time for frame in frames] == pytest.approx(np.divide(indices, 30), abs=0.001)
    for frame, index in zip(frames, indices, strict=True):
        # A neighboring frame is 16 levels away.
        assert clips.measure_error(frame.to_rgb(*SIZE), clips.make_image(index)) < 5
    assert media_info.duration == pytest.approx(3, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.gif"])
def test_read_preceding_returns_frames_between_samples(tmp_path, read_samples, name):
    settings = {"codec": "gif", "pix_fmt": "rgb8"} if name == "a.gif" else {}
    path = clips.write_video(tmp_path / name, 3, audio=None, **settings)
    all_frames, sampled = read_samples(path, None)[0], read_samples(path)[0]
    for index in (1, 8, 9, 20):
        previous_time, frame = sampled[index - 1].time, sampled[index]
        expected = [f for f in all_frames if previous_time < f.time < frame.time]
        assert len(expected) >= 2
        for old, new in zip(expected, frame.read_preceding(previous_time), strict=True):
            assert new.time == pytest.approx(old.time)
            assert (new.to_rgb(*SIZE) == old.to_rgb(*SIZE)).all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pyramid.mp4", {"params": "bframes=7:b-adapt=0:keyint=20", "fps": 30}),
        ("open_gop.mkv", {"params": "open-gop=1:bframes=3:b-adapt=0:keyint=18"}),
        ("hevc.ts", {"codec": "libx265", "params": "keyint=26:bframes=3:b-adapt=0", "fps": 60}),
        ("uneven.mp4", {"params": "b-adapt=0", "times": np.cumsum([0, *[0.02, 0.03, 0.1] * 20])}),
    ],
)
def test_intermediate_frame_is_read_without_its_neighbors(tmp_path, name, settings):
    path = clips.write_video(tmp_path / name, 3, audio=None, **settings)
    with media.open_media(path) as source:
        all_frames, pairs = list(source.sample_frames(None)), [*pairwise(source.sample_frames(8))]
        for previous, frame in [*pairs[1:6], *pairs[17:-1], pairs[0]]:
            if skipped := [f for f in all_frames if previous.time < f.time < frame.time]:
                expected, frame.read_between = skipped[len(skipped) // 2], None
                actual = frame.read_intermediate(previous.time)
                assert actual.time == pytest.approx(expected.time)
                assert (actual.to_rgb(*SIZE) == expected.to_rgb(*SIZE)).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"params": "bframes=7:b-adapt=0:keyint=20"},
        {"params": "open-gop=1:bframes=3:b-adapt=0:keyint=18"},
        {"codec": "libx265", "params": "keyint=26:bframes=3:b-adapt=0"},
        {"params": "bframes=3:b-adapt=0", "times": np.cumsum([0, *[0.02, 0.03, 0.4] * 12])},
    ],
)
def test_range_starts_with_frame_displayed_at_its_start(tmp_path, settings):
    with media.open_media(
        clips.write_video(tmp_path / "a.mp4", 1.5, audio=None, **settings)
    ) as source:
        for expected, following in pairwise(list(source.sample_frames(None))):
            actual = next(read_frames_between(source, expected.time + 0.01, np.inf))
            assert (actual.time, actual.end) == pytest.approx((expected.time, following.time))
            assert (actual.to_rgb(*SIZE) == expected.to_rgb(*SIZE)).all()


def test_low_frame_rate_yields_each_frame_once(tmp_path, read_samples):
    frames, _ = read_samples(clips.write_video(tmp_path / "slow.mp4", 2, fps=5))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 5)


def test_clip_shorter_than_sample_interval_yields_two_frames(tmp_path, read_samples):
    frames, _ = read_samples(clips.write_video(tmp_path / "blink.mp4", 0.1, fps=30))
    assert [frame.time for frame in frames] == pytest.approx([0, 2 / 30])


def test_variable_frame_rate_is_sampled_every_quarter_second(tmp_path, read_samples):
    times = [0, *np.cumsum(np.random.default_rng(1).choice([0.011, 0.033, 0.09], 120))]
    path = clips.write_video(tmp_path / "uneven.mp4", times=times)
    frames, media_info = read_samples(path)
    sampled = [frame.time for frame in frames]
    assert sampled == pytest.approx(
        [times[i] for i in get_displayed_indices(times, media_info.duration)], abs=1e-4
    )
    assert np.diff(sampled).max() < 0.25
    assert len(read_samples(path, None)[0]) == len(times)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_and_regions_use_display_orientation(
    tmp_path, read_samples, redact_file, turns, mirrored
):
    path = clips.write_video(tmp_path / "phone.mp4", 0.2, rotation=(90 * turns, mirrored))

    def orient_image(stored):
        return np.rot90(stored, turns)[:, :: -1 if mirrored else 1]

    (frame, *_), media_info = read_samples(path)
    upright, box = orient_image(clips.make_image()), (0, 0.25, 0.5, 0.5)
    assert frame.size == (media_info.width, media_info.height) == upright.shape[1::-1]
    part = clips.crop_image(upright, box)
    assert clips.measure_error(frame.to_rgb(*part.shape[1::-1], box), part) < 4

    output, _ = redact_file(path, "0-1@0,0.25,0.5,0.5", style="fill")
    expected = upright.copy()
    clips.crop_image(expected, box)[:] = 0
    assert clips.measure_error(orient_image(clips.read_frames(output)[0]), expected) < 4
    assert clips.measure_error(read_samples(output)[0][0].to_rgb(*frame.size), expected) < 4


def test_gray_is_full_range_and_antialiased(tmp_path, read_samples):
    def draw_stripes(index, size):
        image = np.zeros((size[1], size[0], 3), np.uint8)
        image[:80, ::2] = image[160:] = 255
        return image

    (frame, *_), _ = read_samples(
        clips.write_video(tmp_path / "a.mp4", 0.1, size=(700, 240), draw=draw_stripes)
    )
    gray = frame.to_gray(33, 12)
    assert gray.dtype == np.uint8
    assert abs(gray[:3].astype(int) - 128).max() < 24
    assert gray[5:7].max() < 3
    assert gray[9:].min() > 252


def test_hdr_is_tone_mapped_and_keeps_its_metadata(tmp_path, read_samples, redact_file):
    display = "G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(10000000,50)"
    path = clips.write_video(
        tmp_path / "pq.mp4",
        0.2,
        codec="libx265",
        pix_fmt="yuv420p10le",
        params=f"master-display={display}:max-cll=1000,400",
        options={"color_trc": "smpte2084", "color_primaries": "bt2020", "colorspace": "bt2020nc"},
        draw=lambda index, size: np.full((size[1], size[0], 3), 97, np.uint8),
    )
    # BT.2408 puts an 18% gray card at 38% of the PQ signal, and an SDR display at about half.
    frame = read_samples(path)[0][0]
    assert frame.to_gray(8, 8).mean() == pytest.approx(110, abs=4)
    assert frame.to_rgb(8, 8).mean() == pytest.approx(110, abs=4)

    def read_color_metadata(path):
        with av.open(path) as container:
            frame = next(container.decode(video=0))
        side_data_types = "MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"
        tags = frame.format.name, frame.color_trc, frame.color_primaries, frame.colorspace
        return tags, [bytes(frame.side_data[name]) for name in side_data_types]

    output, _ = redact_file(path, "0-1", style="fill", color="#4080a0")
    assert read_color_metadata(output) == read_color_metadata(path)
    assert clips.measure_error(read_samples(output)[0][0].to_rgb(1, 1), [0x40, 0x80, 0xA0]) < 3


@pytest.mark.parametrize("starts", [(0, 0), (5000, 0), (0, 5000)])
def test_concatenated_recordings_have_monotonic_timestamps(
    tmp_path, read_samples, redact_file, starts
):
    offset_options = [{"output_ts_offset": str(start)} for start in starts]
    parts = [
        clips.write_video(tmp_path / "a.ts", container_options=c).read_bytes()
        for c in offset_options
    ]
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    frames, media_info = read_samples(joined, None)
    assert len(frames) == 100
    assert media_info.duration == pytest.approx(4, abs=0.15)
    output, _ = redact_file(joined, "2.9-3.3")
    hidden = [clips.measure_detail(frame) < 2 for frame in clips.read_frames(output)]
    assert hidden[75]
    assert not any(hidden[:60])
    assert (np.diff(clips.read_times(output)) > 0).all()


def test_closing_source_stops_decoder_threads(tmp_path):
    path = clips.write_video(tmp_path / "a.mp4", 4)
    with media.open_media(path) as source:
        frame = next(source.sample_frames(None))
    assert not [thread for thread in threading.enumerate() if "vidmod-decode" in thread.name]
    assert clips.measure_error(frame.to_rgb(*SIZE), clips.make_image()) < 4


def test_write_frames_preserves_timestamps_and_colors(tmp_path, read_samples):
    times = [0, 0.125, 0.5, 0.625]
    images = [cv2.resize(clips.make_image(9 * n), (81, 61)) for n in range(4)]
    media.write_frames(tmp_path / "new.mp4", zip(times, images, strict=True))
    frames, media_info = read_samples(tmp_path / "new.mp4", None)
    assert [frame.time for frame in frames] == times
    assert media_info.duration == Fraction(3, 4)
    for frame, image in zip(frames, images, strict=True):
        assert clips.measure_error(frame.to_rgb(1, 1), image.mean((0, 1))) < 3

    media.write_frames(
        tmp_path / "matte.mp4", [(0, np.repeat([[0, 255]], 32, 1).repeat(32, 0).astype(np.uint8))]
    )
    matte = read_samples(tmp_path / "matte.mp4")[0][0].to_gray(2, 1)
    assert matte.tolist() == [[0, 255]]
