"""Exports a report as one HTML file. Every thumbnail is blurred, so the file is safe to share."""

import base64
import io
from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from vidmod import redact
from vidmod.media import Frame, MediaSource, save_image
from vidmod.options.models import StyleOptions
from vidmod.report import WHOLE_FRAME, MediaInfo, Region, Report, Segment
from vidmod.report.explanation import explain_decision
from vidmod.utils.progress import Progress
from vidmod.utils.timecode import format_time

THUMBNAIL_PIXELS = 240
OUTLINE_PIXELS = 480  # along the longer side of the mask that is traced
SAMPLE_RATE = 8  # frames per second


def format_html(report: Report, media: MediaInfo, source: MediaSource, progress: Progress) -> str:
    segments = sorted(report.segments, key=lambda segment: segment.start)
    midpoints = [(s.start + max(min(s.end, media.duration), s.start)) / 2 for s in segments]
    thumbnails = _make_thumbnails(source, midpoints, progress)
    resolved = [s.with_report_defaults(report) for s in segments]
    outlines = [_trace_mask(*pair, media) for pair in zip(resolved, midpoints, strict=True)]
    environment = Environment(
        loader=PackageLoader("vidmod.export", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["clock"] = format_time
    return environment.get_template("report.html.jinja").render(
        name=Path(report.input).name,
        report=report,
        explanation=explain_decision(report),
        media=media,
        has_duration=not media.is_still,
        rows=[*zip(resolved, outlines, thumbnails, strict=True)],
    )


def _trace_mask(segment: Segment, time: float, media: MediaInfo) -> str:
    """Return an SVG path around what `segment` hides at `time`, in fractions of the frame."""
    scale = OUTLINE_PIXELS / max(media.width, media.height)
    size = max(round(media.width * scale), 2), max(round(media.height * scale), 2)
    mask = redact.Redactor.for_masks([segment]).render_mask(size, time)
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = (cv2.approxPolyDP(each, 1, True)[:, 0] / np.subtract(size, 1) for each in contours)
    return "".join(f"M{' '.join(f'{x:.3f},{y:.3f}' for x, y in each)}Z" for each in polygons)


def _make_thumbnails(source: MediaSource, times: list[float], progress: Progress) -> list[str]:
    """Return a data URL of the blurred frame that is displayed at each of `times`."""
    pending = sorted(set(times), reverse=True)
    urls: dict[float, str] = {}
    frames = source.sample_frames(SAMPLE_RATE)
    frame = next(frames)
    while pending:
        next_frame = next(frames, None)
        while pending and (next_frame is None or pending[-1] < next_frame.time):
            urls[pending.pop()] = _make_blurred_url(frame)
        frame = next_frame or frame
        progress("Making thumbnails", frame.time, max(times))
    return [urls[time] for time in times]


def _make_blurred_url(frame: Frame) -> str:
    regions = [Region.from_box(WHOLE_FRAME)]  # the report's regions may have missed something
    pixels = redact.redact_image(frame.to_thumbnail(THUMBNAIL_PIXELS), regions, StyleOptions())
    save_image(pixels, jpeg := io.BytesIO(), quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
