"""A spliced track has its parameter sets and sequence headers where its container requires them."""

import av
import numpy as np
import pytest

from tests import clips
from vidmod.media.codecs.hevc import HevcBitstream
from vidmod.media.codecs.nal_bitstream import NalBitstream
from vidmod.media.syntax import avcc, hvcc, nal, obu

PARAMETER_SET_TYPES = {"h264": (7, 8), "hevc": (32, 33, 34)}
HIDE = "0.5-0.7@0,0,0.5,1"


def read_track(path):
    """Return a video's tag, its extradata's NAL units, and its in-band parameter set count."""
    with av.open(path) as container:
        context = container.streams.video[0].codec_context
        framing = nal.Framing.from_extradata(context.name, context.extradata)
        units = [
            unit for packet in container.demux(video=0) for unit in framing.split(bytes(packet))
        ]
        types = [nal.get_type(unit, context.name) for unit in units]
        count = sum(nal_type in PARAMETER_SET_TYPES[context.name] for nal_type in types)
        syntax = hvcc if context.name == "hevc" else avcc
        return context.codec_tag, syntax.parse_extradata(context.extradata), count


def assert_only_range_is_redacted(source, output):
    pairs = zip(clips.read_frames(source), clips.read_frames(output), strict=True)
    for index, (old, new) in enumerate(pairs):
        assert (clips.measure_detail(new, (0, 0, 0.45, 1)) < 4) == (12 <= index < 18), index
        assert clips.measure_error(*(clips.crop_image(i, (0.6, 0, 1, 1)) for i in (old, new))) < 5


def write_hvc1(directory, params, **settings):
    hev1 = clips.write_video(
        directory / "hev1.mp4",
        1.6,
        codec="libx265",
        params=f"keyint=11:scenecut=0:{params}",
        audio=None,
        **{"size": (160, 128)} | settings,
    )
    return clips.run_ffmpeg("-i", hev1, "-c copy -tag:v hvc1", directory / "in.mp4")


@pytest.mark.parametrize("suffix", [".ts", ".mp4"])
def test_avc1_splice_has_no_in_band_parameter_sets(tmp_path, redact_file, suffix):
    source = clips.write_video(tmp_path / "in.ts", audio=None)
    if suffix == ".mp4":
        source = clips.run_ffmpeg("-i", source, "-c copy", tmp_path / "in.mp4")
    assert read_track(source)[2] > 0
    output, result = redact_file(source, HIDE, suffix=".mp4")
    assert result.method == "spliced"
    assert read_track(output)[::2] == ("avc1", 0)
    assert_only_range_is_redacted(source, output)


@pytest.mark.parametrize(("suffix", "tag"), [(".mp4", "avc3"), (".mov", "avc3"), (".3gp", "avc1")])
def test_size_change_has_in_band_sets_only_under_avc3(tmp_path, redact_file, suffix, tag):
    source, sizes = tmp_path / "in.ts", [(160, 120), (96, 64)]
    parts = [clips.write_video(source, 0.6, size=size, audio=None).read_bytes() for size in sizes]
    source.write_bytes(b"".join(parts))
    output, result = redact_file(source, HIDE, suffix=suffix)
    actual_tag, _, set_count = read_track(output)
    assert (result.method, actual_tag, set_count > 0) == ("reencoded", tag, tag == "avc3")
    assert clips.read_frames(output)[-1].shape[0] == (64 if tag == "avc3" else 120)


def test_reencoded_splice_is_avc1(tmp_path, redact_file):
    spliced, _ = redact_file(clips.write_video(tmp_path / "in.mp4", 1, audio=None), HIDE)
    assert read_track(redact_file(spliced, reencode=True)[0])[::2] == ("avc1", 0)


@pytest.mark.parametrize("ranges", [[], [HIDE]])
def test_conversion_keeps_hvc1(tmp_path, redact_file, ranges):
    source = write_hvc1(tmp_path, "")
    assert read_track(redact_file(source, *ranges, suffix=".mov")[0]) == read_track(source)


def test_hvc1_with_unsupported_coding_tool_is_reencoded(tmp_path, redact_file):
    source = write_hvc1(tmp_path, "lossless=1")
    output, result = redact_file(source, HIDE)
    assert result.method == "reencoded"
    assert read_track(output)[::2] == ("hvc1", 0)
    assert_only_range_is_redacted(source, output)


@pytest.mark.parametrize("name", ["in.mp4", "in.webm"])
def test_av1_track_has_one_sequence_header(tmp_path, redact_file, name):
    pattern = "-f lavfi -i testsrc=96x64 -frames:v 30 -g 10 -pix_fmt yuv420p"
    encoder = "-c:v libaom-av1 -usage realtime -cpu-used 8"
    output, result = redact_file(clips.run_ffmpeg(pattern, encoder, tmp_path / name), HIDE)
    assert result.method == "reencoded"
    with av.open(output) as container:
        config_units = container.streams.video[0].codec_context.extradata[4:]
    units = obu.iter_units(b"".join([config_units, *clips.read_packets(output)]))
    assert len({unit.payload for unit in units if unit.type == obu.SEQUENCE_HEADER}) == 1


@pytest.mark.parametrize(
    ("params", "settings"),
    [
        ("", {}),
        ("repeat-headers=1:open-gop=0", {"size": (156, 118)}),
        ("bframes=0:ref=1:aq-mode=0:cutree=0:no-deblock=1:temporal-mvp=0:ctu=16", {}),
        ("bframes=1:weightp=1:weightb=1:log2-max-poc-lsb=4:signhide=1:deblock=-2,1", {}),
        ("ctu=64:rect=1:amp=1:sao=1:max-tu-size=16:tu-intra-depth=2:temporal-layers=2", {}),
        (  # the tools of an iPhone
            "min-cu-size=8:tu-inter-depth=2:scaling-list=default:sao=1:qg-size=8:crqpoffs=-12"
            ":strong-intra-smoothing=0:pools=2:wpp=1",
            {"pix_fmt": "yuv420p10le"},
        ),
    ],
)
def test_hvc1_splice_shares_parameter_sets(tmp_path, redact_file, monkeypatch, params, settings):
    source = write_hvc1(tmp_path, params, **settings)
    output, result = redact_file(source, HIDE)
    assert (result.method, result.reason) == ("spliced", None)
    assert read_track(output) == ("hvc1", read_track(source)[1], 0)
    assert_only_range_is_redacted(source, output)
    clips.run_ffmpeg(
        "-xerror -i", output, "-c copy -bsf:v hevc_metadata -f null -"
    )  # a strict parser
    if "size" not in settings:  # the slices must decode exactly as with x265's own parameter sets
        monkeypatch.setattr(HevcBitstream, "merge_extradata", NalBitstream.merge_extradata)
        expected, result = redact_file(source, HIDE, to=tmp_path / "expected.mp4")
        assert (result.method, result.reason) == ("spliced", None)
        assert np.array_equal(clips.read_frames(output), clips.read_frames(expected))
