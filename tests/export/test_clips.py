import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.errors import InputError
from vidmod.export.clips import get_labeled_clips, select_reports, write_clips
from vidmod.report import MediaInfo, Report, Segment
from vidmod.training.data.clips import read_clips


def create_reviewed_segment(start, end, status, **fields):
    return Segment(category="violence", start=start, end=end, status=status, **fields)


def test_clips_cover_only_reviewed_ranges_without_overlap():
    segments = [
        create_reviewed_segment(0, 2, "detected"),
        create_reviewed_segment(2, 6, "dismissed"),
        create_reviewed_segment(4, 7, "manual"),
        create_reviewed_segment(6, 14, "accepted"),
        create_reviewed_segment(20, 20.5, "accepted"),
        Segment(category="weapons", start=3, end=3.5, status="accepted"),
        Segment(category="weapons", start=3, end=5, status="dismissed"),
        Segment(category="combat_sport", start=30, end=35, status="dismissed"),
        *(Segment(category=name, start=0, end=2) for name in ("manual", "blocklist", "../up")),
    ]
    actual = get_labeled_clips(Report(input="a.mp4", verdict="flagged", segments=segments))
    assert [(clip.label, clip.start, clip.end) for clip in actual] == [
        ("nonviolent", 2, 4),
        ("violent", 4, 9),
        ("violent", 9, 14),
        ("weapons", 3, 3.5),
        ("not_weapons", 3.5, 5),
        ("not_combat_sport", 30, 35),
    ]


def test_exported_clips_are_readable_as_training_data(tmp_path, cli):
    first = clips.write_video(tmp_path / "first.mp4", 4, fps=10, draw=clips.draw_gray_level)
    second = clips.write_video(tmp_path / "second.mp4", 2, fps=10)
    decided = {"decided": "2027-01-02T12:00:00Z"}
    segments_by_video = {
        first: [
            create_reviewed_segment(1, 2, "accepted", **decided),
            create_reviewed_segment(2, 4, "dismissed", **decided),
        ],
        second: [create_reviewed_segment(0, 1, "dismissed", label="combat_sport", **decided)],
    }
    for video, segments in segments_by_video.items():
        vidmod.scan(video, detect="none").replace(segments=segments).save(f"{video}.json")

    result = cli("export", *tmp_path.glob("*.json"), "--format", "clips", "-o", tmp_path / "set")
    assert "3 labeled clips" in result.stdout, result.stderr
    by_label = {clip.label: clip for clip in read_clips(tmp_path / "set" / "clips.csv")}
    assert (
        by_label["violent"].group == by_label["nonviolent"].group != by_label["combat_sport"].group
    )
    assert by_label["violent"].columns["decided"] == "2027-01-02T12:00:00+00:00"
    for label, indices in (("violent", range(10, 20)), ("nonviolent", range(20, 40))):
        levels = [frame.mean() for frame in clips.read_frames(by_label[label].path)]
        assert levels == pytest.approx([20 + 5 * index for index in indices], abs=2.4)


def test_stills_held_frames_and_overlapping_categories_are_exported(tmp_path):
    Image.fromarray(clips.make_image()).save(photo := tmp_path / "photo.png")
    slides = clips.write_video(
        tmp_path / "slides.mp4", 3, fps=1, draw=lambda i, size: clips.draw_gray_level(10 * i, size)
    )
    weapons = Segment(category="weapons", start=1.2, end=1.4, status="dismissed")
    segments_by_input = {
        photo: [create_reviewed_segment(0, 0.5, "dismissed")],
        slides: [weapons, weapons.replace(category="blood", status="accepted", end=3)],
    }
    inputs = [
        (vidmod.scan(path, detect="none").replace(segments=segments), path)
        for path, segments in segments_by_input.items()
    ]
    assert write_clips(inputs, tmp_path / "set") == 3
    by_label = {clip.label: clip for clip in read_clips(tmp_path / "set" / "clips.csv")}
    assert np.array_equal(Image.open(by_label["nonviolent"].path), clips.make_image())
    assert by_label["not_weapons"].columns["category"] == "weapons"
    for label, expected in (("not_weapons", [70]), ("blood", [70, 120])):
        levels = [frame.mean() for frame in clips.read_frames(by_label[label].path)]
        assert levels == pytest.approx(expected, abs=5)


def test_every_omitted_decision_is_described():
    def create_report(name, sha256, end, media=None):
        segments = [create_reviewed_segment(0, end, "accepted")]
        return Report(input=name, verdict="flagged", sha256=sha256, segments=segments, media=media)

    still = MediaInfo(kind="image", width=8, height=8, duration=1)
    selected, omissions = select_reports(
        [
            create_report("duplicate.mp4", "a", 2),
            create_report("latest.mp4", "a", 2),
            create_report("photo.jpg", "b", 1, still),
            create_report("short.mp4", "c", 0.5),
        ]
    )
    assert selected == [1, 2]
    assert [line.split(":")[0] for line in omissions] == ["duplicate.mp4", "short.mp4"]


def test_export_without_decisions_raises(tmp_path):
    report = Report(
        input="a.mp4", verdict="flagged", segments=[create_reviewed_segment(0, 2, "detected")]
    )
    with raises_code("no_decisions", InputError):
        write_clips([(report, tmp_path / "a.mp4")], tmp_path)
