import opentimelineio as otio
import pytest

from vidmod.errors import UsageError
from vidmod.options import manual_ranges
from vidmod.options.models import Options
from vidmod.report import MediaInfo
from vidmod.utils import timecode

VIDEO = MediaInfo(kind="video", width=8, height=8, duration=4000, frame_rate=25)


def parse_range(text, **media):
    (segment,) = manual_ranges.to_segments(
        Options.from_keywords(hide=text).decide.hide, VIDEO.replace(**media)
    )
    return segment.start, segment.end


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2-6.5", (2, 6.5)),
        ("0:02 \N{EN DASH} 1:06.5", (2, 66.5)),
        ("2s-1:00:00", (2, 3600)),
        ("-0:06", (0, 6)),
        ("1:02-", (62, 4000)),
        ("-@0,0,0.5,1", (0, 4000)),
        ("00:00:02:05-00:01:00:00", (2.2, 60)),
    ],
)
def test_time_range_formats(text, expected):
    assert parse_range(text) == expected


def test_timecode_is_relative_to_the_file_start_timecode():
    assert parse_range("10:00:02:00-10:00:03:00", timecode="10:00:00:00") == (2, 3)
    assert parse_range("00:00:02:00-00:00:03:00", timecode="10:00:00:00") == (2, 3)
    assert parse_range("23:59:59:00-00:00:03:00", timecode="23:59:58:00") == (1, 5)
    ntsc = {"timecode": "01:00:00;00", "frame_rate": 30000 / 1001}
    assert parse_range("01:01:00;02-01:10:00:00", **ntsc) == pytest.approx((60.06, 599.9994))


@pytest.mark.parametrize("rate", [30000 / 1001, 60000 / 1001])
def test_drop_frame_timecode_matches_opentimelineio(rate):
    converter = timecode.Timecode(rate, is_drop_frame=True)
    for frame in [*range(1790, 1810), *range(3590, 3610), *range(0, 250_000, 997)]:
        label = otio.opentime.RationalTime(frame, rate).to_timecode(rate, True)
        assert (converter.format_label(frame), converter.get_frame_index(label)) == (label, frame)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5", "is not START-END"),
        ("6-2", "starts at 6 s, but it ends at 2 s"),
        ("0:75-2:00", "'0:75' is not a time"),
        ("5000-", "the input ends at 4000 s"),
        ("00:00:01:25-9", "names no frame at 25 frames a second"),
        ("02:00:00:00-", "is not in the input, which lasts 1:06:40.0 from 00:00:00:00"),
        ("00:00:01;00-9", "is drop-frame"),
        ("1-2@10,10,200,200", "fractions of the frame"),
        ("1-2@0.5,0,0.2,1", "has no area"),
        ("1-2@left", "is not a box"),
    ],
)
def test_error_names_the_option_and_the_cause(text, cause):
    with pytest.raises(UsageError, match=f"^`hide`: .*{cause}"):
        parse_range(text)


def test_padding_accepts_one_or_two_numbers():
    pads = [Options.from_keywords(pad=pad).style.pad for pad in (1, "0.5s, 2s", ",2", [1, 2])]
    assert pads == [(1, 1), (0.5, 2), (0, 2), (1, 2)]
    for invalid in ("-1", "0:01", "1,2,3", "nan"):
        with pytest.raises(UsageError, match=r"^`pad`: .* is not BEFORE,AFTER in seconds"):
            Options.from_keywords(pad=invalid)
