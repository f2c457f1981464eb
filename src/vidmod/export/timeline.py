"""Exports a report as an OpenTimelineIO timeline."""

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange
from opentimelineio.schema import Clip, ExternalReference, Marker, Timeline, Track, TrackKind

from vidmod.export.edit_list import LinkedSource, count_frames, get_marker, split_timeline
from vidmod.report import Report

MARKER_FIELDS = {"category", "score", "action", "status", "style", "sound"}


def format_otio(report: Report, linked: LinkedSource) -> str:
    rate, timecode = linked.frame_rate, linked.get_start_timecode()
    offset = round(timecode.start_frame * rate / timecode.rate)

    def make_range(start: int, end: int) -> TimeRange:
        return TimeRange(RationalTime(offset + start, rate), RationalTime(end - start, rate))

    def make_clip(start: int, end: int) -> Clip:
        file = ExternalReference(linked.target_url, make_range(0, count_frames(linked.media, rate)))
        return Clip(linked.name, file, make_range(start, end))

    video = Track("V1", kind=TrackKind.Video)
    audio = [Track(f"A{n + 1}", kind=TrackKind.Audio) for n in range(len(linked.channel_counts))]
    for clip in split_timeline(report, linked.media, rate):
        video.append(item := make_clip(clip.start, clip.end))
        for segment in clip.segments:
            color, name = get_marker(segment)
            metadata = segment.model_dump(mode="json", include=MARKER_FIELDS, exclude_none=True)
            item.markers.append(Marker(name, item.source_range, color, {"vidmod": metadata}))
        for track in audio:
            track.append(item := make_clip(clip.start, clip.end))
            item.enabled = not clip.is_muted
    return str(otio.adapters.write_to_string(Timeline(linked.name, [video, *audio]), "otio_json"))
