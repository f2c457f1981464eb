import json

import botocore.session
import pytest
from botocore.validate import ParamValidator

from vidmod.export.convert import export_text
from vidmod.options.categories import MODEL_CATEGORIES
from vidmod.report import MediaInfo, Report, Segment

VIDEO = MediaInfo(kind="video", width=8, height=8, duration=4, frame_rate=25)
STILL = MediaInfo(kind="image", width=8, height=8, duration=1)


def export_response(media, *segments):
    """Return the exported response, after validating it against botocore's service model."""
    parsed = [Segment(**{"start": 0, "end": 1, "score": 0.87} | each) for each in segments]
    report = Report(input="a", verdict="flagged", checked=["blood"], media=media, segments=parsed)
    body = json.loads(export_text(report, "rekognition"))
    service = botocore.session.Session().get_service_model("rekognition")
    name = "DetectModerationLabels" if media.is_still else "GetContentModeration"
    errors = ParamValidator().validate(body, service.operation_model(name).output_shape)
    assert not errors.generate_report()
    return body


def get_label_names(**segment):
    return [label["Name"] for label in export_response(STILL, segment)["ModerationLabels"]]


@pytest.mark.parametrize("media", [VIDEO, STILL, VIDEO.replace(kind="image", frame_rate=None)])
def test_every_category_validates_against_botocore(media):
    body = export_response(media, *({"category": name} for name in [*MODEL_CATEGORIES, "manual"]))
    assert "StatusMessage" not in body
    assert body["ModerationModelVersion"].endswith("checked for blood")


def test_label_includes_ancestors_and_is_clamped_to_duration():
    labels = export_response(VIDEO, {"category": "violence", "start": 1, "end": 9})[
        "ModerationLabels"
    ]
    assert [each["ModerationLabel"]["TaxonomyLevel"] for each in labels] == [1, 2, 3]
    assert labels[2] == {
        "Timestamp": 1000,
        "StartTimestampMillis": 1000,
        "EndTimestampMillis": 4000,
        "DurationMillis": 3000,
        "ContentTypes": [],
        "ModerationLabel": {
            "Name": "Physical Violence",
            "ParentName": "Graphic Violence",
            "TaxonomyLevel": 3,
            "Confidence": 87,
        },
    }


def test_still_lists_each_label_once_with_highest_score():
    body = export_response(STILL, {"category": "violence"}, {"category": "weapons", "score": 0.6})
    assert {label["Name"]: label["Confidence"] for label in body["ModerationLabels"]} == {
        "Violence": 87,
        "Graphic Violence": 87,
        "Physical Violence": 87,
        "Weapons": 60,
    }


def test_explicit_artwork_has_illustrated_content_type():
    drawing, types = {"category": "explicit_artwork"}, [{"Confidence": 87, "Name": "Illustrated"}]
    assert get_label_names(**drawing) == ["Explicit", "Explicit Nudity"]
    assert export_response(STILL, drawing)["ContentTypes"] == types
    assert export_response(VIDEO, drawing)["ModerationLabels"][1]["ContentTypes"] == types


def test_only_active_segments_get_rekognition_labels():
    assert "Non-Explicit Nudity" in get_label_names(category="suggestive_nudity")
    assert get_label_names(category="combat_sport", action="flag") == []
    assert get_label_names(category="combat_sport", action="cover")[-1] == "Physical Violence"
    assert get_label_names(category="violence", action="allow") == []
    assert get_label_names(category="violence", status="dismissed") == []
