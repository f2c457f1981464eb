"""Muting, bleeping and cutting. The `ffmpeg` command creates the inputs and checks the outputs."""

import json
import re
import struct
import subprocess

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import vidmod
from tests import clips
from vidmod.report import Segment

pytestmark = pytest.mark.slow

RATE = 48_000
CHIRP = "aevalsrc=0.3*sin(2*PI*(200+150*t)*t):s=48000:d={}"  # a chirp, so each time is unique
H264 = "-c:v libx264 -preset veryfast -g 25 -sc_threshold 0"
VARIABLE_RATE = "-vf select='lt(n,25)+gt(n,35)*mod(n,3)' -fps_mode passthrough"
CUES = [(0.2, 0.6, "before"), (0.8, 1.4, "into"), (1.5, 1.9, "within"), (2.8, 3.4, "after")]
CHAPTERS = [(0, 1.3, "One"), (1.3, 2, "Two"), (2, 4, "Three")]
FFMPEG_ARGUMENTS = {
    "aac.mp4": f"{H264} -c:a aac",
    "no_b_frames.mp4": f"{H264} -bf 0 -c:a aac -ar 44100 -ac 2",
    "open_gop.mp4": f"{H264} -x264-params open-gop=1:b-adapt=0 -c:a aac",
    "uneven.mp4": f"{VARIABLE_RATE} {H264} -c:a aac",
    "late.mp4": f"{H264} -c:a aac -output_ts_offset 10",
    "hevc.mov": "-c:v libx265 -preset ultrafast -x265-params log-level=none -c:a alac",
    "prores.mov": "-c:v prores_aw -c:a pcm_s24le -ac 8",
    "flac.mkv": f"{H264} -c:a flac",
    "dts.mkv": f"{H264} -c:a dca -ac 6 -strict -2",
    "opus.webm": "-c:v libvpx -deadline realtime -c:a libopus -ac 6",
    "vorbis.webm": "-c:v libvpx -deadline realtime -c:a libvorbis",
    "ac3.ts": f"{H264} -c:a ac3 -ac 6",
    "mp2.mpg": "-c:v mpeg2video -q:v 3 -bf 2 -c:a mp2",
    "mp3.avi": "-c:v mpeg4 -q:v 3 -c:a libmp3lame",
    "g711.avi": "-c:v mjpeg -c:a pcm_mulaw -ar 8000",
}


def run_ffprobe(path, *arguments):
    command = ["ffprobe", "-v", "error", "-of", "json", *arguments, path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def draw_frame_index(index, size):
    """Return a frame whose left edge encodes `index` as binary bars."""
    pixels = clips.make_image(index, size).copy()
    for bit in range(8):
        pixels[8 * bit : 8 * bit + 8, :32] = 255 * (index >> bit & 1)
    return pixels


def read_frame_indices(path):
    return [
        sum(1 << bit for bit in range(8) if frame[8 * bit + 4, 16, 1] > 127)
        for frame in clips.read_frames(path)
    ]


def read_audio(path, track=0):
    """Return the decoded samples, and the time of each relative to the first video frame."""
    with av.open(str(path)) as container:
        video_start = next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        start = next(container.decode(audio=track)).time
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", rate=RATE)
        blocks = [b for frame in container.decode(audio=track) for b in resampler.resample(frame)]
    channel_count = blocks[0].layout.nb_channels
    samples = np.concatenate([block.to_ndarray().reshape(-1, channel_count) for block in blocks])
    return samples, start - video_start + np.arange(len(samples)) / RATE


def slice_audio(audio, start, end):
    samples, times = audio
    part = samples[(start <= times) & (times < end)]
    assert len(part) > (end - start) * RATE * 0.98
    return part


def measure_lag(before, source_time, after, output_time):
    """Return the delay from `output_time` to where `after` has the audio of `source_time`."""
    expected = slice_audio(before, source_time, source_time + 0.2).sum(1)
    actual = slice_audio(after, output_time - 0.1, output_time + 0.3).sum(1)
    correlation = np.correlate(actual, expected)
    assert correlation.max() > 0.8 * expected @ expected
    return correlation.argmax() / RATE - 0.1


@pytest.fixture(scope="module")
def make_source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("edits")
    video = clips.write_video(
        directory / "picture.mp4", 4, size=(96, 64), draw=draw_frame_index, audio=None
    )

    def write_source(name, arguments=None, *inputs, seconds=4):
        if not (directory / name).exists():
            sources = "-i", video, "-f", "lavfi", "-i", CHIRP.format(seconds), *inputs
            arguments = (
                (arguments or FFMPEG_ARGUMENTS[name]).replace("(n,", "(n\\,").replace("'", "")
            )
            clips.run_ffmpeg(*sources, arguments, directory / name)
        return directory / name

    return write_source


@pytest.mark.parametrize("name", FFMPEG_ARGUMENTS)
def test_mute_silences_range_and_keeps_sync(make_source, redact_file, name):
    source = make_source(name)
    output, _ = redact_file(source, "1.2-2.1@0.5,0,1,1", sound="mute")
    before, after = read_audio(source), read_audio(output)
    assert after[0].shape[1] == before[0].shape[1]
    assert abs(slice_audio(after, 1.2, 2.1)).max() < 0.005
    assert abs(slice_audio(after, 1.15, 1.18)).max() > 0.1
    assert abs(slice_audio(after, 2.12, 2.15)).max() > 0.1
    for time in (0.3, 3):
        assert abs(measure_lag(before, time, after, time)) < 0.002
    assert read_frame_indices(output) == read_frame_indices(source)


@pytest.mark.parametrize("name", FFMPEG_ARGUMENTS)
def test_cut_keeps_audio_and_video_in_sync(make_source, redact_file, name):
    source = make_source(name)
    output, result = redact_file(source, "0.5-0.7", "1.7-3.1", style="cut")
    times = clips.read_times(source)
    ends = [*times[1:], 4]
    kept = [
        (number, start, end)
        for number, start, end in zip(read_frame_indices(source), times, ends, strict=True)
        if not (start < 0.7 and end > 0.5) and not (start < 3.1 and end > 1.7)
    ]
    assert read_frame_indices(output) == [number for number, _, _ in kept]
    output_times = clips.read_times(output)
    assert np.diff(output_times) == pytest.approx(
        [end - start for _, start, end in kept[:-1]], abs=0.002
    )
    before, after = read_audio(source), read_audio(output)
    for index in (4, 14, -9):
        assert abs(measure_lag(before, kept[index][1], after, output_times[index])) < 0.002
    assert after[1][-1] == pytest.approx(output_times[-1], abs=0.15)
    assert result.changed[0].endswith(" s cut, in 2 ranges")
    assert (result.method == "spliced") == (name not in ("ac3.ts", "mp2.mpg", "mp3.avi"))
    clips.run_ffmpeg("-i", output, "-f null -")


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ("0-0.5", range(13, 100)),
        ("0-1", range(25, 100)),
        ("1-3", [*range(25), *range(75, 100)]),
        ("2.5-4", range(62)),
        ("0.04-4", [0]),
        ("0-3.96", [99]),
    ],
)
@pytest.mark.parametrize("reencode", [False, True])
def test_cut_at_start_end_or_gop_boundary(make_source, redact_file, span, expected, reencode):
    source = make_source("long_sound.mp4", FFMPEG_ARGUMENTS["aac.mp4"], seconds=5)
    output, result = redact_file(source, span, style="cut", reencode=reencode)
    assert read_frame_indices(output) == list(expected)
    assert result.method == ("reencoded" if reencode else "spliced")
    streams = run_ffprobe(output, "-show_streams")["streams"]
    assert [float(stream["start_time"]) for stream in streams] == [0, 0]
    durations = [len(expected) / 25, len(expected) / 25 + (99 in expected)]
    assert [float(stream["duration"]) for stream in streams] == pytest.approx(durations, abs=0.03)


def test_cut_copies_unaffected_gops(make_source, redact_file):
    source = make_source("aac.mp4")
    output, _ = redact_file(source, "1.2-2.2", style="cut")
    before, after = clips.read_packets(source), clips.read_packets(output)
    assert (after[:25], after[-25:]) == (before[:25], before[-25:])


def test_cut_with_edit_list_and_adjacent_blur(make_source, redact_file, tmp_path):
    source = tmp_path / "trimmed.mp4"
    clips.run_ffmpeg("-ss 0.4 -i", make_source("aac.mp4"), "-c copy", source)
    cut = Segment(category="manual", start=1, end=2, style="cut")
    output, _ = redact_file(source, cut, "2.4-2.8@0.5,0,1,1")
    assert read_frame_indices(output) == [*range(10, 35), *range(60, 100)]
    blurred = [
        clips.measure_detail(frame, (0.6, 0, 1, 1)) < 4 for frame in clips.read_frames(output)
    ]
    assert np.flatnonzero(blurred).tolist() == list(range(35, 45))
    assert abs(measure_lag(read_audio(source), 2.5, read_audio(output), 1.5)) < 0.002


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_cut_retimes_all_audio_subtitles_and_chapters(make_source, redact_file, tmp_path, suffix):
    cues, chapters = tmp_path / "cues.srt", tmp_path / "chapters.txt"
    cues.write_text(
        "".join(f"1\n00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{text}\n\n" for a, b, text in CUES)
    )
    chapter = "[CHAPTER]\nTIMEBASE=1/1000\nSTART={:.0f}\nEND={:.0f}\ntitle={}\n"
    chapters.write_text(
        ";FFMETADATA1\n" + "".join(chapter.format(a * 1e3, b * 1e3, t) for a, b, t in CHAPTERS)
    )
    source = make_source(
        f"many{suffix}",
        f"-map 0 -map 1 -map 1 -map 2 -map_chapters 3 {H264} -strict -2"
        " -c:a:0 flac -c:a:1 ac3 -ac:a:1 6"
        f" -metadata:s:a:1 language=tur -c:s {'srt' if suffix == '.mkv' else 'mov_text'}",
        *("-i", cues, "-i", chapters),
    )
    cut = Segment(category="manual", start=1.21, end=2.19, style="cut")
    output, result = redact_file(source, cut, "3-3.4", sound="mute")
    assert not result.dropped
    for track in (0, 1):
        before, after = read_audio(source, track), read_audio(output, track)
        assert abs(measure_lag(before, 2.5, after, 1.5)) < 0.002
        assert abs(slice_audio(after, 2, 2.4)).max() < 0.005
    info = run_ffprobe(output, "-show_streams", "-show_chapters")
    audio_streams = [(s["codec_name"], s["channels"]) for s in info["streams"] if "channels" in s]
    assert audio_streams == [("flac", 1), ("ac3", 6)]
    assert info["streams"][2]["tags"]["language"] == "tur"
    assert [c["tags"]["title"] for c in info["chapters"]] == ["One", "Three"]
    assert float(info["chapters"][1]["start_time"]) == pytest.approx(1.2, abs=0.01)
    text = clips.run_ffmpeg("-copyts -i", output, tmp_path / "output.srt").read_text()
    entries = re.findall(r"00:00:0(\d),(\d+) --> 00:00:0(\d),(\d+)\s+(?:<.*?>)?(\w+)", text)
    assert [cue[-1] for cue in entries] == ["before", "into", "after"]
    times = [int(a + b) / 1000 for cue in entries for a, b in (cue[:2], cue[2:4])]
    assert times == pytest.approx([0.2, 0.6, 0.8, 1.2, 1.8, 2.4], abs=0.012)


def write_pgs_subtitles(path, *cues):
    """Write PGS subtitles, which have no duration. A cue of width 0 clears the screen."""
    with path.open("wb") as file:
        for number, (time, width) in enumerate(cues):
            composition = struct.pack(">HHBHBBBB", 96, 64, 16, number, 128, 0, 0, bool(width))
            pixels = (b"\1" * width + b"\0\0") * 2
            bar = struct.pack(">HBBBHHH", 0, 0, 192, 0, len(pixels) + 4, width, 2) + pixels
            entries = [
                (0x16, composition + bytes(8)),
                (0x14, b"\0\0\1\xeb\x80\x80\xff"),
                (0x15, bar),
            ]
            for segment_type, payload in [
                *(entries if width else [(0x16, composition)]),
                (0x80, b""),
            ]:
                file.write(
                    b"PG"
                    + struct.pack(">IIBH", int(time * 90e3), 0, segment_type, len(payload))
                    + payload
                )
    return path


def test_cut_keeps_packets_that_clear_bitmap_subtitles(make_source, redact_file, tmp_path):
    cues = write_pgs_subtitles(
        tmp_path / "a.sup", (0, 10), (1.25, 0), (1.5, 20), (1.75, 0), (3, 30)
    )
    source = make_source("bitmaps.mkv", f"-map 0 -map 2 {H264} -c:s copy", "-i", cues)
    with av.open(str(redact_file(source, "1-2", style="cut")[0])) as container:
        packets = (packet for packet in container.demux(subtitles=0) if packet.size)
        actual = [(packet.pts, [bar.width for bar in packet.decode()]) for packet in packets]
    assert actual == [(0, [10]), (1000, []), (1000, []), (2000, [30])]


@pytest.mark.parametrize(("suffix", "codec"), [(".mkv", "srt"), (".mp4", "mov_text")])
def test_cut_removes_subtitles_that_overrun_it(make_source, redact_file, tmp_path, suffix, codec):
    cues = [(0.1, 0.3, "kept"), (0.35, 0.8, "early"), (1.2, 1.65, "late"), (1.9, 2.5, "both")]
    (cues_path := tmp_path / "cues.srt").write_text(
        "".join(f"1\n00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{text}\n\n" for a, b, text in cues)
    )
    source = make_source(f"overrun{suffix}", f"-map 0 -map 2 {H264} -c:s {codec}", "-i", cues_path)
    output, _ = redact_file(source, "0.4-0.8", "1.2-1.6", "2-2.4", style="cut")
    text = clips.run_ffmpeg("-i", output, tmp_path / "output.srt").read_text()
    assert [word for _, _, word in cues if word in text] == ["kept"]


def test_bleep_is_pure_tone_and_other_lossless_samples_are_exact(make_source, redact_file):
    source = make_source("prores.mov")
    output, result = redact_file(source, "1-2", sound="bleep")
    before, after = read_audio(source), read_audio(output)
    spectrum = abs(np.fft.rfft(slice_audio(after, 1, 2)[:RATE], RATE, axis=0))
    assert (spectrum.argmax(0) == 1000).all()
    assert np.delete(spectrum, 1000, 0).max() < spectrum.max() / 1000
    for span in ((0, 0.98), (2.02, 4)):
        assert (slice_audio(after, *span) == slice_audio(before, *span)).all()
    assert abs(np.diff(after[0], axis=0)).max() <= abs(np.diff(before[0], axis=0)).max()  # no click
    assert result.changed == ["sound re-encoded"]


def test_mute_of_last_frame_extends_to_trailing_audio(make_source, redact_file):
    output, _ = redact_file(
        make_source("long_sound.mp4", FFMPEG_ARGUMENTS["aac.mp4"], seconds=5), "3-4", sound="mute"
    )
    assert abs(slice_audio(read_audio(output), 3, 5)).max() < 0.005


def test_audio_gap_does_not_shift_later_samples(make_source, redact_file):
    source = make_source("gap.mkv", f"{H264} -af aselect=lt(n,20)+gt(n,60) -c:a pcm_s16le")
    after = read_audio(redact_file(source, "2-2.4", sound="mute")[0])
    assert not slice_audio(after, 0.5, 1.2).any()
    assert not slice_audio(after, 2, 2.4).any()
    assert abs(measure_lag(read_audio(make_source("flac.mkv")), 3, after, 3)) < 0.002


def test_mute_after_channel_layout_change(make_source, redact_file, tmp_path):
    parts = make_source("stereo.ts", f"{H264} -c:a ac3 -ac 2"), make_source("ac3.ts")
    source = tmp_path / "joined.ts"
    source.write_bytes(b"".join(part.read_bytes() for part in parts))
    after = read_audio(redact_file(source, "5-6", sound="mute")[0])
    assert abs(slice_audio(after, 5, 6)).max() < 0.005
    assert abs(slice_audio(after, 6.1, 7)).max() > 0.1


def test_unedited_audio_is_stream_copied(make_source, redact_file):
    source = make_source("aac.mp4")
    output, result = redact_file(source, "1-2", style="card")
    assert clips.read_packets(output, "audio") == clips.read_packets(source, "audio")
    assert result.changed == []


def test_policy_applies_style_per_category(make_source, tmp_path):
    source = make_source("aac.mp4")
    rules = {
        "violence": {"action": "blur", "style": "cut", "pad": [0.2, 0.4]},
        "weapons": {"action": "cover", "style": "card", "sound": "mute"},
    }
    segments = [
        Segment(category=name, start=start, end=start + 0.4, status="detected")
        for name, start in (("violence", 1), ("weapons", 3))
    ]
    report = vidmod.scan(source, detect="none").replace(checked=list(rules), segments=segments)
    vidmod.render(source, report, output := tmp_path / "out.mp4", policy={"categories": rules})
    assert read_frame_indices(output) == [*range(20), *range(45, 75), *[0] * 10, *range(85, 100)]
    assert abs(slice_audio(read_audio(output), 2, 2.4)).max() < 0.005


def test_cut_of_all_frames_gives_black_silent_video(make_source, redact_file):
    output, result = redact_file(make_source("aac.mp4"), "0-4", style="cut")
    assert np.array(clips.read_frames(output)).max() < 3
    assert not read_audio(output)[0].any()
    assert "no frame would remain" in result.changed[0]


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_cut_removes_animation_frames_and_fills_still_image(redact_file, tmp_path, suffix):
    first, *rest = (Image.new("RGB", (32, 32), (40 * n, 200, 0)) for n in range(6))
    first.save(source := tmp_path / f"a{suffix}", save_all=True, append_images=rest, duration=100)
    output, result = redact_file(source, "0-0.1", "0.25-0.35", style="cut", sound="mute")
    with Image.open(output) as image:
        reds = [frame.convert("RGB").getpixel((9, 9))[0] for frame in ImageSequence.Iterator(image)]
    assert reds == pytest.approx([40, 160, 200], abs=8)
    assert result.changed == ["3 of 6 frames cut"]

    first.save(source)
    output, result = redact_file(source, "0-1", style="cut")
    with Image.open(output) as image:
        assert np.array(image.convert("RGB")).max() < 3
    assert "no frame would remain" in result.changed[0]
