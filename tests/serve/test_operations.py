"""Review operations, segment ids, thumbnails and revisions, without a server."""

import shutil

import pytest
from fastapi import HTTPException
from pydantic import ValidationError

import vidmod
from tests import clips, reports
from tests.serve.servers import decode_image
from vidmod.options.models import Options
from vidmod.pipeline.records import hash_redactions
from vidmod.report import WHOLE_FRAME, Region, Report, Rule, ScoredRange, Segment
from vidmod.report.explanation import explain_decision
from vidmod.report.review_decisions import get_utc_now, list_segment_ids
from vidmod.serve import page_tasks
from vidmod.serve.queue.tasks import JobFiles
from vidmod.serve.routes.edits import Edits
from vidmod.utils.progress import ignore_progress

LEFT_BOX, RIGHT_BOX = (0.05, 0.1, 0.45, 0.9), (0.6, 0.1, 0.95, 0.9)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("operations") / "in.mp4"
    return clips.write_video(path, 6, size=(128, 96), fps=10, audio=None)


@pytest.fixture(scope="module")
def report(video):
    return vidmod.decide(reports.create_scored_report(video, (0.5, 2, 0.9), (3.5, 4.5, 0.8)))


def save_operations(report, *operations, by="kim", **fields):
    """Return the edited `report` as the next request would load it."""
    edited = Edits(operations=list(operations), **fields).apply_to(report, by)
    return Report.model_validate_json(edited.to_json()).normalize()


def index_segments(report):
    return dict(zip(list_segment_ids(report), report.segments, strict=True))


def create_add(id, start, end):
    return {"op": "add", "id": id, "fields": {"category": "violence", "start": start, "end": end}}


def create_update(id, **fields):
    return {"op": "update", "id": id, "fields": fields}


def create_restore(id, segment, saved):
    return {"op": "restore", "id": id, "segment": segment, "replaces": saved.origin.digest}


def test_ids_survive_edits_that_reorder_segments(report):
    first, second = list_segment_ids(report)
    report = save_operations(report, create_add("a", 0, 1), create_add("b", 0, 1))
    assert list_segment_ids(report) == ["a", "b", first, second]
    report = save_operations(report, create_update(second, start=0.2, category="weapons"))
    report = save_operations(
        report, create_update("a", start=5, end=6), thresholds={"violence": 0.6}
    )
    assert [id for id in list_segment_ids(report) if id in ("a", "b", second)] == ["b", second, "a"]
    segments = index_segments(save_operations(report, {"op": "dismiss", "id": second}))
    dismissed = segments.pop(second)
    assert (dismissed.status, dismissed.category, dismissed.end) == ("dismissed", "violence", 4.5)
    assert dismissed.start > 3 and all(segment.is_redacted for segment in segments.values())


def test_full_segment_list_keeps_the_ids_of_decisions(report):
    added, *rest = (report := save_operations(report, create_add("a", 0, 1))).segments
    report = save_operations(report, segments=[added.replace(start=5, end=6), *rest])
    assert index_segments(report)["a"].start == 5
    with pytest.raises(ValidationError):
        Edits(operations=[create_add("b", 0, 1)], segments=[])


def test_concurrent_decisions_are_both_kept_and_a_repeat_changes_nothing(report):
    id, detection = next(iter(index_segments(report).items()))
    operations = create_restore(id, detection, detection), {"op": "dismiss", "id": id}
    merged = save_operations(
        save_operations(report, create_update(id, end=3), by="ann"), *operations
    )
    decisions = {(s.by, s.status, s.end) for s in merged.segments if s.by}
    assert decisions == {("ann", "accepted", 3), ("kim", "dismissed", 2)}
    assert index_segments(merged)[id].by == "kim"
    assert save_operations(merged, *operations) == merged


def test_lower_of_two_concurrent_thresholds_is_kept(report):
    operation = {"op": "set_threshold", "category": "violence", "replaces": 0.5}
    for value, expected in [(0.7, 0.7), (0.9, 0.7), (0.6, 0.6)]:
        report = save_operations(report, operation | {"threshold": value})
        assert report.rules["violence"].threshold == expected


@pytest.mark.parametrize("has_scores", [True, False])
def test_restore_reverts_a_saved_dismissal(report, has_scores):
    report = report if has_scores else report.replace(traces=[])
    id, detection = next(iter(index_segments(report).items()))
    dismissed = save_operations(report, {"op": "dismiss", "id": id})
    restore = create_restore(id, detection, index_segments(dismissed)[id])
    assert save_operations(dismissed, restore).segments == report.segments


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "accept", "id": "unknown"},
        {"op": "dismiss", "id": "a"},
        {"op": "set_threshold", "category": "unknown", "threshold": 0.5},
        create_add("a", 0, 1),
        create_update("a", start=2),
        create_update("a", end=7),
        create_update("a", action=None),
        create_update("a", style="card", card_text="\U00013000"),
    ],
)
def test_invalid_operation_is_identified_by_index(report, operation):
    with pytest.raises(HTTPException) as caught:
        save_operations(report, create_add("a", 0, 1), operation)
    assert (caught.value.status_code, caught.value.headers) == (400, {"Vidmod-Operation": "1"})


def test_added_box_is_hidden_under_an_audio_only_rule(report):
    rule = Rule(action="blur", sound="mute", keep_clear=WHOLE_FRAME)
    operation = create_add("a", 0, 1)
    operation["fields"]["regions"] = [Region.from_box(LEFT_BOX)]
    report = save_operations(report.replace(rules={"violence": rule}), operation)
    assert [s.status for s in report.get_redactions() if s.hides_pixels] == ["manual"]


def test_only_a_changed_redaction_reopens_a_review(report):
    id = list_segment_ids(report)[0]
    reviewed = save_operations(report, reviewed=True)
    assert save_operations(reviewed, {"op": "accept", "id": id}).reviewed
    assert not save_operations(reviewed, {"op": "dismiss", "id": id}).reviewed
    assert save_operations(reviewed, {"op": "dismiss", "id": id}, reviewed=True).reviewed


@pytest.mark.parametrize(
    ("segment_fields", "report_fields", "expected_visibility"),
    [
        ({}, {}, [False, True]),
        ({"status": "dismissed"}, {}, [True, True]),
        ({"action": "flag"}, {}, [False, False]),
        ({"style": "cut"}, {}, [False, False]),
        ({}, {"doubts": [ScoredRange(category="weapons", start=0, end=6)]}, [False, False]),
        ({"keep_clear": WHOLE_FRAME}, {}, [False, False]),
        ({"action": "reject", "end": 1}, {}, [False, False]),
        ({"status": "dismissed"}, {"reviewed": None}, [False, False]),
    ],
)
def test_thumbnail_hides_everything_that_was_found_or_unchecked(
    video, report, tmp_path, segment_fields, report_fields, expected_visibility
):
    files = JobFiles.from_directory(tmp_path)
    shutil.copy(video, files.source)
    regions = [Region.from_box((0, 0, 0.5, 1))]
    segment = Segment(category="violence", start=0, end=6, regions=regions).replace(
        **segment_fields
    )
    report = report.replace(segments=[segment], detections=[], reviewed=get_utc_now())
    report.replace(**report_fields).save(files.report)
    image = decode_image(page_tasks.create_thumbnail(files, Options(), ignore_progress))
    assert [
        clips.measure_detail(image, box) > 4 for box in (LEFT_BOX, RIGHT_BOX)
    ] == expected_visibility


def test_note_changes_no_redaction_and_survives_a_new_threshold(report):
    id = list_segment_ids(report)[0]
    accepted = save_operations(report, {"op": "accept", "id": id}, reviewed=True)
    noted = save_operations(accepted, create_update(id, note="a real fight"))
    assert noted.reviewed and hash_redactions(noted) == hash_redactions(accepted)
    assert vidmod.decide(noted, threshold=0.95).segments[0].note == "a real fight"


@pytest.mark.parametrize(
    ("tier", "sound", "expected"),
    [
        ("cut", None, "cut it out"),
        ("mute", None, "leave the picture visible and mute the audio"),
        ("blur", "bleep", "hide it and bleep the audio"),
    ],
)
def test_explanation_gives_each_tier_its_own_effect(report, tier, sound, expected):
    rule = {"action": "flag", "threshold": 0.4, "tiers": {tier: 0.85}}
    decided = vidmod.decide(report, policy={"categories": {"violence": rule}})
    decided = decided.replace(treatment=decided.treatment.replace(sound=sound))
    expected = f"to flag it from a score of 0.4, and to {expected} from 0.85"
    assert explain_decision(decided).rule == expected


def test_explanation_names_the_tier_that_applied(report):
    rule = {"action": "flag", "threshold": 0.4, "tiers": {"reject": 0.85}}
    explanation = explain_decision(vidmod.decide(report, policy={"categories": {"violence": rule}}))
    assert (explanation.category, explanation.threshold) == ("violence", 0.85)
    assert explanation.rule == "to flag it from a score of 0.4, and to reject the file from 0.85"
    assert explanation.text.startswith(
        "The file is rejected.\nAn automatic check found violence from 0:00"
    )
