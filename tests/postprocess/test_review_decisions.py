"""Review decisions survive every way of loading a report and deriving it again."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vidmod
from tests import clips, reports
from vidmod.errors import InputError
from vidmod.export.convert import export_text
from vidmod.postprocess import heat
from vidmod.postprocess.derivation import apply_review
from vidmod.report import Region, Report, Rule, Segment
from vidmod.report.review_decisions import index_decisions

FLAG, REJECT = ({"categories": {"violence": action}} for action in ("flag", "reject"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("decisions") / "in.mp4"
    return clips.write_video(path, 12, size=(64, 48), fps=5, audio=None)


@pytest.fixture(scope="module")
def report(source):
    return reports.create_scored_report(source, (2, 4, 0.99), (7, 9, 0.7))


def edit_segment(report, index=0, **changes):
    segments = list(report.segments)
    segments[index] = segments[index].replace(**changes)
    return report.replace(segments=segments)


def list_redactions(report):
    return [(s.start, s.end, s.action, s.regions) for s in report.segments if s.is_redacted]


def decide_from_file(report, directory):
    report.save(directory / "report.json")
    return vidmod.decide(directory / "report.json")


ROUTES = {
    "object": lambda report, _: vidmod.decide(report),
    "file": decide_from_file,
    "text": lambda report, _: vidmod.decide(Report.model_validate_json(report.to_json())),
    "policy": lambda report, _: vidmod.decide(report, policy="default"),
}
EDITS = {
    "longer": {"end": 5.5},
    "shorter": {"start": 2.5, "end": 3.5},
    "action": {"action": "cover"},
    "region": {"regions": [Region.from_box((0, 0, 0.9, 0.9))]},
    "dismissed": {"status": "dismissed"},
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("edit", EDITS)
def test_edit_becomes_one_review_decision(report, tmp_path, route, edit):
    changed = edit_segment(report, **EDITS[edit])
    result = ROUTES[route](changed, tmp_path)
    assert (
        list_redactions(result)
        == list_redactions(changed)
        == list_redactions(apply_review(report, changed.segments, {}, "kim"))
    )
    assert len(result.rulings) == 1
    assert vidmod.decide(result) == result


def test_extending_a_segment_keeps_the_next_detection(report):
    extended = vidmod.decide(edit_segment(report, end=11.5))
    restored = vidmod.decide(edit_segment(extended, end=report.segments[0].end))
    assert report.segments[1] in extended.segments
    assert list_redactions(restored) == list_redactions(report)


def test_copied_segment_keeps_its_detection(report):
    copy = report.segments[0].replace(start=11, end=12)
    assert len(vidmod.decide(report.replace(segments=[*report.segments, copy])).segments) == 3


def test_partial_dismissal_keeps_the_remainder_redacted(report):
    changed = edit_segment(report, end=3, status="dismissed")
    for result in (changed.normalize(), vidmod.decide(changed)):
        assert list_redactions(result)[0][:2] == (3, report.segments[0].end)


def test_deletion_dismisses_in_a_file_but_not_in_a_request(report):
    assert (
        list_redactions(vidmod.decide(report.replace(segments=report.segments[1:])))
        == list_redactions(report)[1:]
    )
    assert apply_review(report, report.segments[1:], {}, "kim") == report


def test_omitting_a_segment_from_a_request_reverts_its_decision(report):
    reviewed = apply_review(report, edit_segment(report, status="dismissed").segments, {}, "kim")
    expected = report.replace(removed_decisions=list(index_decisions(reviewed)))
    assert apply_review(reviewed, reviewed.segments[1:], {}, "kim") == expected


def test_only_an_explicit_action_overrides_the_policy(report):
    reviewed = edit_segment(
        edit_segment(vidmod.decide(report, policy=FLAG), action="blur"), 1, status="accepted"
    )
    for policy, second in ((FLAG, "flag"), (REJECT, "reject"), (FLAG, "flag")):
        reviewed = vidmod.decide(reviewed, policy=policy)
        assert [segment.action for segment in reviewed.segments] == ["blur", second]


def test_changing_the_category_keeps_the_action(report):
    report = report.replace(rules=report.rules | {"combat_sport": Rule(action="flag")})
    assert list_redactions(
        vidmod.decide(edit_segment(report, category="combat_sport"))
    ) == list_redactions(report)


def test_threshold_override_lasts_until_the_policy_threshold_changes(report):
    reviewed = apply_review(vidmod.decide(report, threshold=0.9), None, {"violence": 0.6}, "kim")
    assert len(vidmod.decide(reviewed, policy="default", threshold=0.9).segments) == 2
    assert len(vidmod.decide(reviewed).segments) == 2
    assert len(vidmod.decide(reviewed, threshold=0.8).segments) == 1


def test_changed_constants_create_no_review_decisions(report, monkeypatch):
    monkeypatch.setattr(heat, "BOX_MARGIN", 0.2)
    rederived = vidmod.decide(report)
    assert rederived.segments != report.segments
    assert rederived.rulings == []


def test_segment_digest_is_stable():
    segment = Segment(
        category="violence", start=1, end=2.5, regions=[Region.from_box((0, 0, 1, 0.5))]
    )
    assert segment.compute_digest() == "bcefce6852477c4c"


def test_reason_names_the_author_of_a_dismissal(report, source):
    dismissed = [segment.replace(status="dismissed") for segment in report.segments]
    result = apply_review(report, dismissed, {}, "kim")
    assert (result.verdict, result.rulings[0].by) == ("clean", "kim")
    assert result.rulings[0].decided
    assert "0.99" in result.reason and result.reason.endswith("dismissed by kim")
    assert "dismissed by kim" in export_text(result, "html", source)
    manually_edited = vidmod.decide(edit_segment(result, end=4.2))
    assert manually_edited.reason.startswith("violence scored 0.99")
    assert manually_edited.rulings[0].by == "an edit of the report"


def test_duplicate_json_key_is_an_error(report, tmp_path):
    (path := tmp_path / "report.json").write_text(report.to_json()[:-1] + ', "segments": []}')
    with pytest.raises(InputError, match="'segments' is given twice"):
        Report.load(path)


def test_number_formatting_is_not_an_edit(report, tmp_path):
    data = json.loads(
        report.to_json(), parse_float=lambda n: int(f) if (f := float(n)) % 1 == 0 else f
    )
    (path := tmp_path / "report.json").write_text(json.dumps(data, sort_keys=True))
    assert vidmod.decide(path) == report


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([*EDITS]), st.floats(0.05, 1))))
def test_review_decisions_survive_any_threshold(report, steps):
    for index, edit, threshold in steps:
        if index < len(report.segments) and report.segments[index].start < 2.5:
            report = edit_segment(report, index, **EDITS[edit])
        reviewed = [
            segment for segment in report.normalize().segments if segment.status != "detected"
        ]
        report = vidmod.decide(report, threshold=threshold)
        assert all(segment in report.segments for segment in reviewed)
        assert len(report.rulings) == len(reviewed)
