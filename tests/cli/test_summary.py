from vidmod.cli.summary import format_summary
from vidmod.report import (
    MediaInfo,
    OutputInfo,
    RedactionSettings,
    Region,
    Report,
    ScoredRange,
    Segment,
)
from vidmod.report.media_info import UnreadableRange

VIDEO = MediaInfo(kind="video", width=8, height=8, duration=70, frame_rate=25)
OUTPUT = OutputInfo(path="out.mp4", method="spliced")
FIGHT = Segment(category="violence", start=1, end=3, score=0.9, status="detected")
GUN = FIGHT.replace(category="weapons", start=65, end=99, action="flag")


def get_lines(*segments, **changes):
    report = Report(input="a.mp4", verdict="flagged", checked=["violence"], media=VIDEO)
    return format_summary(
        report.replace(**{"segments": segments, "output": OUTPUT} | changes)
    ).splitlines()


def test_first_line_warns_of_visible_detections():
    assert get_lines(GUN)[0] == "a.mp4: flagged, but nothing is hidden: weapons is only reported"
    assert "nothing would be hidden" in get_lines(GUN, output=None)[0]
    assert (
        get_lines(FIGHT)[0]
        == get_lines(FIGHT, GUN.replace(status="dismissed"))[0]
        == "a.mp4: flagged"
    )
    many = get_lines(*[FIGHT] * 20, GUN)
    assert "not everything is hidden" in many[0]
    assert many[2] == "  found    weapons  1:05.0-1:10.0  score 0.90  not hidden"
    assert "and 9 more" in many[-2]


def test_summary_shows_the_style_and_the_padded_range():
    boxed = FIGHT.replace(regions=[Region.from_box((0, 0, 0.5, 1))])
    muted = get_lines(boxed, treatment=RedactionSettings(sound="mute", pad=(0.5, 1)))
    assert muted[2].endswith("0:00.5-0:04.0  score 0.90  50% of the frame hidden, muted")
    assert get_lines(boxed.replace(style="card", sound="bleep"))[2].endswith("card shown, bleeped")
    assert get_lines(cut := boxed.replace(style="cut"))[2].endswith("cut out")
    covered = OUTPUT.replace(cuts_skipped=True)
    assert get_lines(cut, output=covered)[2].endswith("whole frame hidden")


def test_summary_lists_unreadable_ranges_decisions_changes_and_notes():
    assert get_lines(
        FIGHT.replace(status="dismissed", by="kim\x1b[2J\n", label="a hug"),
        media=VIDEO.replace(
            lost=[UnreadableRange(start=4, end=5), UnreadableRange(start=9, end=9)]
        ),
        doubts=[ScoredRange(category="blood", start=7, end=8, score=0.4)],
        output=OUTPUT.replace(dropped=["location", "cover art"], changed=["sound re-encoded"]),
        notes=["replaced out.mp4"],
    )[2:] == [
        "  unread   0:04.0-0:05.0",
        "           0:09.0",
        "  doubtful blood  0:07.0-0:08.0  score 0.40  not hidden",
        r"  ruled    violence  0:01.0-0:03.0  score 0.90  dismissed by kim\x1b[2J\n as a hug",
        "  wrote    out.mp4 (only the changed parts re-encoded)",
        "  changed  sound re-encoded",
        "  dropped  location, cover art",
        "  note     replaced out.mp4",
    ]


def test_rejected_input_shows_no_redaction_style():
    nudity = FIGHT.replace(category="nudity", action="reject")
    changes = {"decision": "reject", "reason": "why", "treatment": RedactionSettings(style="cut")}
    assert get_lines(FIGHT, nudity, output=None, **changes)[2:] == [
        "  found    violence  0:01.0-0:03.0  score 0.90",
        "           nudity  0:01.0-0:03.0  score 0.90  action: reject",
        "  rejected why",
    ]


def test_summary_shows_the_mean_hidden_fraction():
    half = Region.from_box((0, 0, 0.5, 1))

    def describe_area(*regions, **settings):
        return get_lines(FIGHT.replace(regions=regions, **settings))[2].split("  ")[-1]

    assert describe_area(half.replace(end=2)) == "75% of the frame hidden"
    assert describe_area(half, margin=0.25) == "75% of the frame hidden"
    assert describe_area(keep_clear=(0, 0.75, 1, 1)) == "75% of the frame hidden"
    assert describe_area(Region.from_box((0, 0, 0.01, 0.01))) == "1% of the frame hidden"
    assert describe_area(keep_clear=(0, 0, 0.01, 0.01)) == "99% of the frame hidden"
    assert describe_area(keep_clear=(0, 0, 1, 1)) == "0% of the frame hidden"


def test_summary_lists_when_a_followed_target_was_lost():
    region = Region.from_box((0, 0, 0.5, 1)).replace(lost=[(1.5, 3)])
    segment = Segment(category="manual", start=1, end=3, regions=[region])
    assert "  lost     0:01.5-0:03.0  the followed target may be visible" in get_lines(segment)
    assert not any("lost" in line for line in get_lines(segment.replace(action="cover")))


def test_summary_lists_unread_content_and_subtitles_over_muted_audio():
    lines = get_lines(
        media=VIDEO.replace(unread=["cover art"]), output=OUTPUT.replace(has_unmuted_subtitles=True)
    )
    assert lines[2:4] == [
        "  unread   cover art",
        "  visible  subtitles may still spell out what was muted",
    ]
