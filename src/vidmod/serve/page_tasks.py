"""The review page's previews and exports. They decode untrusted files, so they run in workers."""

import io
import math
import shutil
import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from vidmod import media, redact
from vidmod.detect import tracking
from vidmod.errors import InputError, create_missing_extra_error
from vidmod.export import clips, convert
from vidmod.export.formats import FORMATS
from vidmod.media.read.video import read_frame_times, read_frames_between
from vidmod.media.write.preview import is_browser_playable, write_preview
from vidmod.options.categories import BLOCKLIST
from vidmod.options.models import Limits, Options
from vidmod.pipeline import known_media, stages
from vidmod.report import Box, Report, Segment
from vidmod.report.segments import EPSILON_SECONDS
from vidmod.serve.queue.job_queue import format_client_error
from vidmod.serve.queue.tasks import JobFiles
from vidmod.utils.geometry import fit_box
from vidmod.utils.progress import Progress

STILL_PREVIEW_PIXELS = 2048
THUMBNAIL_PIXELS = 128
THUMBNAIL_SECONDS = 3  # the time of its frame, because many videos begin with black frames
UNREVIEWED_SIGMA_PIXELS = 3  # keeps a thumbnail's layout and colors, and removes its details
MAX_THUMBNAIL_SECONDS = 30  # the search for a frame that is not cut ends here


def is_playable(files: JobFiles, options: Options, progress: Progress) -> bool:
    with _open_source(files, options) as source:
        return is_browser_playable(source)


def create_preview(
    files: JobFiles, convert: bool, options: Options, progress: Progress
) -> tuple[Path, str]:
    """Return the path and media type of a browser-playable file with the report's timestamps."""
    with _open_source(files, options) as source:
        if source.media.is_still:
            path = files.directory / "preview.jpg"
            frame = next(source.sample_frames(None))
            media.save_image(frame.to_thumbnail(STILL_PREVIEW_PIXELS), path)
            return path, "image/jpeg"
        if not convert and is_browser_playable(source):
            return files.source, f"video/{source.encoding.suffix[1:]}"
        write_preview(source, path := files.directory / "preview.mp4", progress=progress)
        return path, "video/mp4"


def create_thumbnail(files: JobFiles, options: Options, progress: Progress) -> bytes:
    """Return a JPEG of one frame of the result.

    The whole frame is blurred where the report suggests that it shows something. Until a person
    has reviewed the file, the rest is softened, because the models miss some content.
    """
    report = Report.load(files.report)
    stages.check_report(files.source, report, options.limits)
    redactions = stages.resolve_redactions(files.source, report, options.limits)
    with _open_source(files, options) as source:
        duration = (report.media or source.media).duration
        ranges = _list_unsafe_ranges(report)
        covers = [Segment(category="manual", start=start, end=end) for start, end in ranges]
        redactor = redact.Redactor(redactions + covers, options.style)
        for frame in source.sample_frames(1):
            progress("Making a thumbnail", 0, None)
            is_late_enough = frame.time >= min(THUMBNAIL_SECONDS, duration / 2)
            is_cut = redactor.should_cut(frame.time, frame.end)
            if (is_late_enough and not is_cut) or frame.time >= MAX_THUMBNAIL_SECONDS:
                break
        pixels = frame.to_thumbnail(THUMBNAIL_PIXELS).copy()
    redactor.redact_planes(
        media.FramePlanes([pixels], lambda color: [color]), frame.time, frame.end
    )
    if not report.reviewed:
        cv2.GaussianBlur(pixels, (0, 0), UNREVIEWED_SIGMA_PIXELS, dst=pixels)
    media.save_image(pixels, jpeg := io.BytesIO(), quality=80)
    return jpeg.getvalue()


def crop_frame(
    files: JobFiles, time: float, box: Box, options: Options, progress: Progress
) -> bytes:
    """Return a small JPEG of the unredacted square around `box`, in the frame at `time`."""
    with _open_source(files, options) as source:
        frame = next(read_frames_between(source, time + EPSILON_SECONDS, math.inf), None)
        if not frame:
            raise InputError(f"the file has no frame at {time:g} s", code="time_out_of_range")
        corners = np.reshape(box, (2, 2))
        side_pixels = min((np.ptp(corners, axis=0) * frame.size).max(), *frame.size)
        square = fit_box(corners.mean(axis=0), side_pixels / np.array(frame.size))
        pixels = frame.to_rgb(THUMBNAIL_PIXELS, THUMBNAIL_PIXELS, square)
    media.save_image(pixels, jpeg := io.BytesIO(), quality=80)
    return jpeg.getvalue()


def _list_unsafe_ranges(report: Report) -> list[tuple[float, float]]:
    """Return the time ranges that are rejected, unchecked, borderline, or found and not hidden."""
    is_unchecked = report.verdict == "unchecked" or set(report.checked) <= {BLOCKLIST}
    if report.decision == "reject" or (is_unchecked and not report.reviewed):
        return [(0, sys.float_info.max)]
    visible = [
        s
        for s in report.segments
        if s.status != "dismissed"
        and not (s.is_redacted and s.with_report_defaults(report).hides_pixels)
    ]
    lost = report.media.lost if report.media else []
    ranges = [(s.start, s.end) for s in (*visible, *report.doubts)]
    return ranges + [(r.start, r.end) for r in lost if r.start < r.end]


def write_media_segment(
    files: JobFiles, output: Path, start: float, end: float, options: Options, progress: Progress
) -> None:
    with _open_source(files, options) as source:
        write_preview(source, output, start, end, progress)


def list_frame_times(files: JobFiles, options: Options, progress: Progress) -> list[float]:
    with _open_source(files, options) as source:
        return [round(time, 6) for time in read_frame_times(source, progress)]


def track_box(
    files: JobFiles, time: float, box: Box, options: Options, progress: Progress
) -> Segment:
    return tracking.track_box(files.source, time, box, _get_limits(files, options))


def add_to_blocklist(
    files: JobFiles, name: str, list_path: Path, options: Options, progress: Progress
) -> str:
    """Add the job's input to the list at `list_path` as `name`, and return the entry's id."""
    stages.check_report(files.source, Report.load(files.report), options.limits)
    limits = _get_limits(files, options)
    return known_media.add_file(list_path, files.source, name, limits, progress).id


def is_export_available(format: str) -> bool:
    return format != "otio" or find_spec("opentimelineio") is not None


def export_report(
    files: JobFiles, report: Report, format: str, directory: Path, progress: Progress
) -> Path:
    output = directory / f"export{FORMATS[format].get_suffix(report.media)}"
    # An upload's timeline must link to the client's file name, not to the server's copy.
    link = None if files.output else Path(report.input)
    if not is_export_available(format):
        raise create_missing_extra_error("opentimelineio", "timeline")
    convert.export_file(report, format, output, files.source, link=link, progress=progress)
    return output


def archive_clips(
    jobs: Sequence[tuple[str, JobFiles]], directory: Path, progress: Progress
) -> tuple[Path, list[int], list[str]]:
    """Return the ZIP file, the indices of the `jobs` in it, and a line for each omission."""
    inputs, errors = {}, []
    for index, (name, files) in enumerate(jobs):
        progress("Reading reports", 0, None)
        try:
            if files.report.exists():
                if clips.get_labeled_clips(report := Report.load(files.report)):
                    stages.check_report(files.source, report)
                inputs[index] = report, files.source
        except InputError as error:
            errors.append(format_client_error(error, files, name))
    selected, omissions = clips.select_reports([report for report, _ in inputs.values()])
    clips.write_clips(list(inputs.values()), directory / "clips", progress, errors)
    archive = shutil.make_archive(str(directory / "clips"), "zip", directory, "clips")
    job_indices = list(inputs)
    return Path(archive), [job_indices[index] for index in selected], errors + omissions


def _open_source(files: JobFiles, options: Options) -> media.MediaSource:
    return media.open_media(files.source, _get_limits(files, options))


def _get_limits(files: JobFiles, options: Options) -> Limits:
    return options.limits.replace(salvage=_was_salvaged(files.report))


@lru_cache
def _was_salvaged(report: Path) -> bool:
    """Cached, because no edit changes it and every media segment needs it."""
    return Report.load(report).is_salvaged
