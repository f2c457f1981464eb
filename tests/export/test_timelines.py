import shutil
import subprocess
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import opentimelineio as otio
import pytest

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.export.segments import INJECTION_TEXT, SEGMENTS
from vidmod.errors import InputError, UsageError
from vidmod.export.convert import export_text, find_input
from vidmod.export.edl import make_reel_name
from vidmod.report import Report, Segment

NTSC = Fraction(30_000, 1001)
for_each_format = pytest.mark.parametrize("format", ["otio", "cmx3600"])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    video = clips.write_video(
        tmp_path_factory.mktemp("edl") / "Match day 2.mp4",
        4,
        draw=partial(clips.draw_gray_level, step=2),
    )
    return vidmod.scan(video, detect="none").replace(segments=SEGMENTS)


def export_timeline(report, format, rate=25, **options):
    adapter, settings = ("cmx_3600", {"rate": rate}) if format == "cmx3600" else ("otio_json", {})
    return otio.adapters.read_from_string(
        export_text(report, format, **options), adapter, **settings
    )


def get_clip_ranges(track):
    return [
        (clip.source_range.start_time.value, clip.duration().value)
        for clip in track.find_clips()
        if clip.enabled
    ]


def create_manual_segment(start, end, **fields):
    return Segment(category="manual", start=start, end=end, **fields)


@for_each_format
def test_timeline_is_split_and_marked_at_segments(report, format):
    video_track, audio_track = export_timeline(report, format).tracks
    # 1.5 s and 2.5 s fall inside frames 37 and 62, which count as marked.
    assert (
        get_clip_ranges(video_track)
        == get_clip_ranges(audio_track)
        == [(0, 25), (25, 12), (37, 13), (50, 13), (63, 37)]
    )
    assert [len(clip.markers) for clip in video_track] == [0, 1, 2, 1, 0]
    assert (audio_track.kind, audio_track[0].media_reference.target_url) == ("Audio", report.input)
    assert get_clip_ranges(export_timeline(report, format, timecode="01:00:00:00").tracks[0])[
        1
    ] == (90_025, 12)
    segment = Segment(category=INJECTION_TEXT, start=1, end=2)
    injected_report = report.replace(input=INJECTION_TEXT, segments=[segment])
    assert len(get_clip_ranges(export_timeline(injected_report, format).tracks[0])) == 3
    with pytest.raises(UsageError, match=r"`timecode`: .*HH:MM:SS:FF"):
        export_timeline(report, format, timecode="noon")


@for_each_format
def test_timeline_applies_padding_cuts_and_mutes(report, format):
    cut = create_manual_segment(1, 1.8, style="cut", pad=(0, 0.2))
    segments = [cut, create_manual_segment(3, 3.4, sound="mute")]
    video_track, audio_track = export_timeline(report.replace(segments=segments), format).tracks
    assert get_clip_ranges(video_track) == [(0, 25), (50, 25), (75, 10), (85, 15)]
    assert get_clip_ranges(audio_track) == [(0, 25), (50, 25), (85, 15)]
    assert audio_track.range_of_child_at_index(len(audio_track) - 1).start_time.value == 60


@for_each_format
def test_timeline_uses_source_timecode_and_omits_missing_audio(tmp_path, format):
    video = clips.write_video(
        tmp_path / "a.mov", 1, audio=None, metadata={"timecode": "10:00:00:00"}
    )
    (video_track,) = export_timeline(vidmod.scan(video, detect="none"), format).tracks
    assert get_clip_ranges(video_track) == [(900_000, 25)]


@pytest.mark.parametrize(
    ("timecode", "mode"), [("01:00:00;00", "DROP"), ("01:00:00:00", "NON-DROP")]
)
def test_ntsc_edl_has_locators_in_record_time(tmp_path, timecode, mode):
    report = vidmod.scan(
        clips.write_video(tmp_path / "a.mp4", 2, fps=NTSC), detect="none", hide="1.001-2"
    )
    edl = export_text(report, "cmx3600", timecode=timecode)
    assert f"FCM: {mode} FRAME" in edl and f" {timecode} " in edl
    assert "* LOC: 00:00:01:00 RED     manual 1.00" in edl
    (marker,) = (
        export_timeline(report, "cmx3600", float(NTSC), timecode=timecode).tracks[0][1].markers
    )
    assert marker.marked_range.start_time.value == 30


@pytest.mark.parametrize(
    ("rate", "mode", "end"),
    [
        (30000 / 1001, "DROP", "01:00:00;00"),
        (24000 / 1001, "NON-DROP", "00:59:56:10"),
        (10, "NON-DROP", "00:59:56:10"),
        (25, "NON-DROP", "01:00:00:00"),
    ],
)
def test_edl_uses_nearest_standard_frame_rate(report, rate, mode, end):
    media = report.media.replace(duration=3600, frame_rate=rate)
    edl = export_text(report.replace(input="offline.mp4", media=media), "cmx3600")
    assert f"FCM: {mode} FRAME" in edl
    assert [line for line in edl.splitlines() if line[:3].isdigit()][-1].endswith(end)


def test_reel_name_derives_from_file_stem(report):
    assert "001  MATCHDA2 B     C " in export_text(report, "cmx3600")
    stems = "C0012", "Überfall", "IMG_20240501_1234", "black", "映像"
    assert list(map(make_reel_name, stems)) == ["C0012", "UBERFALL", "05011234", "AX", "AX"]


def test_input_is_found_from_another_working_directory(report, tmp_path, monkeypatch):
    for directory in ("job/footage", "other/footage"):
        (tmp_path / directory).mkdir(parents=True)
    expected_path = Path(shutil.copy(report.input, tmp_path / "job/footage/a.mp4"))
    monkeypatch.chdir(tmp_path / "job")
    scanned = vidmod.scan("footage/a.mp4", detect="none")
    monkeypatch.chdir(tmp_path / "other")
    clips.write_video("footage/a.mp4", 1)
    assert str(expected_path) in export_text(scanned, "otio")
    moved = scanned.replace(folder=None)
    assert find_input(moved, tmp_path / "job/reports/a.json") == expected_path
    with raises_code("report_mismatch", InputError):
        export_text(moved, "otio")
    assert '"target_url": "my a.mp4"' in export_text(
        moved, "otio", expected_path, link=Path("my a.mp4")
    )


def test_command_requires_input_option_if_input_is_missing(report, tmp_path, cli):
    Report.save(report.replace(input="gone.mp4"), tmp_path / "a.json")
    result = cli("export", tmp_path / "a.json", "--format", "otio")
    assert (result.returncode, result.stdout) == (1, "") and "--input" in result.stderr


@for_each_format
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("melt"), reason="needs MLT's melt")
def test_mlt_renders_timeline_with_audio(report, tmp_path, format):
    timeline = export_timeline(
        report.replace(
            segments=[create_manual_segment(1, 2, style="cut"), create_manual_segment(3, 3.4)]
        ),
        format,
    )
    otio.adapters.write_to_file(timeline, str(tmp_path / "edit.mlt"))
    output = tmp_path / "played.mkv"
    settings = "vcodec=ffv1", "acodec=pcm_s16le", "real_time=0", "width=160", "height=120"
    command = "melt", "-silent", tmp_path / "edit.mlt", "-consumer", f"avformat:{output}", *settings
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    levels = [frame[60, 80].mean() for frame in clips.read_frames(output)]
    source = [frame[60, 80].mean() for frame in clips.read_frames(report.input)]
    assert levels == pytest.approx(source[:25] + source[50:], abs=1.5)
    with av.open(output) as container:
        peaks = [frame.to_ndarray().max() for frame in container.decode(audio=0)]
    assert min(peaks[:-1]) > 3000
