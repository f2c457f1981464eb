"""Exports a report as an Amazon Rekognition content moderation response."""

import json
import math
from collections.abc import Iterable
from typing import Any

from vidmod.export.text import get_active_segments
from vidmod.options.categories import MODEL_CATEGORIES, get_category
from vidmod.report import MediaInfo, Report, Segment

type Json = dict[str, Any]


def format_response(report: Report, media: MediaInfo) -> str:
    """Return `DetectModerationLabels` JSON for a still, and `GetContentModeration` otherwise."""
    body = _build_image_response(report) if media.is_still else _build_video_response(report, media)
    # This is the only free-text field, and an empty result is meaningless without the categories.
    body["ModerationModelVersion"] = (
        f"vidmod ({', '.join(report.models) or 'no model'}),"
        f" checked for {', '.join(report.checked) or 'nothing'}"
    )
    return json.dumps(body, indent=2) + "\n"


def _build_image_response(report: Report) -> Json:
    segments = get_active_segments(report)
    labels = _merge_entries(label for segment in segments for label in _get_labels(segment))
    types = _merge_entries(type for segment in segments for type in _get_content_types(segment))
    return {"ModerationLabels": labels, "ContentTypes": types}


def _build_video_response(report: Report, media: MediaInfo) -> Json:
    detections = []
    for segment in get_active_segments(report):
        start = math.floor(segment.start * 1000)
        end = max(math.ceil(min(segment.end, media.duration) * 1000), start)
        detections += [
            {
                "Timestamp": start,
                "ModerationLabel": label,
                "StartTimestampMillis": start,
                "EndTimestampMillis": end,
                "DurationMillis": end - start,
                "ContentTypes": _get_content_types(segment),
            }
            for label in _get_labels(segment)
        ]
    metadata = {
        "DurationMillis": round(media.duration * 1000),
        "FrameRate": media.frame_rate,
        "FrameHeight": media.height,
        "FrameWidth": media.width,
    }
    return {
        "JobStatus": "SUCCEEDED",
        "VideoMetadata": {name: value for name, value in metadata.items() if value is not None},
        "ModerationLabels": detections,
        "GetRequestMetadata": {"SortBy": "TIMESTAMP", "AggregateBy": "SEGMENTS"},
    }


def _get_labels(segment: Segment) -> list[Json]:
    """Return the labels of `segment` with their ancestors, because clients filter on level 1."""
    category = get_category(segment.category)
    paths = category.export_labels
    if category.name not in MODEL_CATEGORIES:
        paths = ((category.name,),)
    elif not paths and segment.is_redacted:  # a redacted segment must not appear clean
        paths = get_category(category.family).export_labels
    return [
        _make_entry(name, segment) | {"ParentName": parent, "TaxonomyLevel": level}
        for names in paths
        for level, (parent, name) in enumerate(zip(("", *names), names, strict=False), 1)
    ]


def _get_content_types(segment: Segment) -> list[Json]:
    name = get_category(segment.category).export_type
    return [_make_entry(name, segment)] if name else []


def _make_entry(name: str, segment: Segment) -> Json:
    return {"Confidence": round(segment.score * 100, 2), "Name": name}


def _merge_entries(entries: Iterable[Json]) -> list[Json]:
    """Return the entry with the highest confidence for entry name."""
    ascending = sorted(entries, key=lambda entry: entry["Confidence"])
    return list({entry["Name"]: entry for entry in ascending}.values())
