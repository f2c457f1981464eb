"""Exports review decisions as labeled training clips and images for `vidmod adapt`."""

import hashlib
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise, takewhile
from operator import itemgetter
from pathlib import Path

import numpy as np

from vidmod import media
from vidmod.errors import InputError
from vidmod.export.convert import open_input
from vidmod.export.text import format_table
from vidmod.options.categories import BLOCKLIST, SPEECH, get_category
from vidmod.report import Report, Segment
from vidmod.utils.files import make_printable, write_atomically, write_text
from vidmod.utils.progress import Progress, ignore_progress

TABLE = "clips.csv"
OMISSIONS_FILENAME = "left-out.txt"
COLUMNS = ("path", "label", "group", "input", "start", "end", "decided", "category")
NEGATIVE_PREFIX = "not_"  # before the name of a category, in the label of a dismissed segment
VIOLENCE_LABELS = ("violent", "combat_sport", "nonviolent")
MIN_VIOLENCE_SECONDS = 1.0  # a shorter clip has too little motion for training
MAX_CLIP_SECONDS = 8.0
MIN_HELD_SECONDS = 0.25
MAX_SIDE_PIXELS = 1280

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReviewedClip:
    category: str
    label: str
    start: float
    end: float
    decided: datetime | None


def get_labeled_clips(report: Report) -> list[ReviewedClip]:
    """Return the reviewed time ranges of `report` by category, split into disjoint clips."""
    by_category: dict[str, list[tuple[str, Segment]]] = {}
    for segment in report.segments:
        if label := _get_label(segment):
            by_category.setdefault(_get_clip_category(segment, label), []).append((label, segment))
    return [clip for item in by_category.items() for clip in _split_segments(report, *item)]


def _split_segments(
    report: Report, category: str, labeled: Sequence[tuple[str, Segment]]
) -> Iterator[ReviewedClip]:
    duration = report.media.duration if report.media else math.inf
    boundaries = sorted({min(time, duration) for _, s in labeled for time in (s.start, s.end)})
    if is_still := bool(report.media and report.media.is_still):
        labeled = [(label, s.replace(start=0, end=duration)) for label, s in labeled]
        boundaries = [0, duration]
    min_seconds = MIN_VIOLENCE_SECONDS if category == "violence" and not is_still else 0
    priorities = (*VIOLENCE_LABELS, category, NEGATIVE_PREFIX + category)

    def get_range_label(time_range: tuple[float, float]) -> str | None:
        labels = (label for label, s in labeled if s.start <= time_range[0] < s.end)
        return min(labels, key=priorities.index, default=None)

    for label, group in groupby(pairwise(boundaries), get_range_label):
        ranges = list(group)
        start, end = ranges[0][0], ranges[-1][1]
        if label is None or end - start < min_seconds:
            continue
        times = (s.decided for _, s in labeled if s.decided and s.start < end and start < s.end)
        decided = max(times, default=None)
        edges = np.linspace(start, end, math.ceil((end - start) / MAX_CLIP_SECONDS) + 1).tolist()
        yield from (ReviewedClip(category, label, *edge, decided) for edge in pairwise(edges))


def select_reports(reports: Sequence[Report]) -> tuple[list[int], list[str]]:
    """Return the indices of the `reports` that yield clips, and a line for each omission.

    Of several reports on one video, only the last reviewed is used, so labels cannot conflict.
    """
    labeled = [index for index, report in enumerate(reports) if get_labeled_clips(report)]
    labeled.sort(key=lambda index: _get_review_time(reports[index]))
    index_by_group = {_get_group_id(reports[index]): index for index in labeled}
    omissions = []
    for index, report in enumerate(reports):
        reasons = list(_describe_omissions(report))
        if index in labeled and (latest := index_by_group[_get_group_id(report)]) != index:
            reasons = [f"the same video as {reports[latest].input}, whose decisions are used"]
        omissions += [make_printable(f"{report.input}: {reason}") for reason in reasons]
    return list(index_by_group.values()), omissions


def _describe_omissions(report: Report) -> Iterator[str]:
    """Yield the reason for each review decision of `report` that is in no clip."""
    clips = get_labeled_clips(report)
    for segment in report.segments:
        if segment.status == "detected" or segment.category == "manual":
            continue
        name = f"the decision from {segment.start:g} s to {segment.end:g} s"
        if not (label := _get_label(segment)):
            yield f"{name} is about {segment.category}, which has no clip label"
        elif not any(
            clip.start < segment.end and segment.start < clip.end
            for clip in clips
            if clip.category == _get_clip_category(segment, label)
        ):
            yield f"{name} labels less than {MIN_VIOLENCE_SECONDS:g} s"


def write_clips(
    inputs: Sequence[tuple[Report, Path]],
    directory: Path,
    progress: Progress = ignore_progress,
    errors: Sequence[str] = (),
) -> int:
    """Write the clips of each (report, video) and `TABLE` to `directory`. Return the count.

    `OMISSIONS_FILENAME` lists the decisions that yield no clip, after the caller's `errors`.
    """
    rows = []
    selected, omissions = select_reports([report for report, _ in inputs])
    omissions = [*errors, *omissions]
    for report, path in (inputs[index] for index in selected):
        group = _get_group_id(report)
        # Clips of different categories may overlap, so each category reads the input once.
        for category, clips in groupby(get_labeled_clips(report), lambda clip: clip.category):
            with open_input(report, path) as source:
                for name, clip in _encode_clips(source, list(clips), directory, group, progress):
                    times = clip.start, clip.end, clip.decided and clip.decided.isoformat()
                    rows.append((name, clip.label, group, report.input, *times, category))
    if not rows:
        raise InputError(
            "there are no decisions to export: accept, dismiss or add a segment, and save"
            + (f" ({omissions[0]})" if omissions else ""),
            code="no_decisions",
        )
    write_text(directory / TABLE, format_table(COLUMNS, rows))
    if omissions:
        write_text(directory / OMISSIONS_FILENAME, "".join(f"{line}\n" for line in omissions))
        log.warning("omissions are listed in %s: %d", OMISSIONS_FILENAME, len(omissions))
    else:
        (directory / OMISSIONS_FILENAME).unlink(missing_ok=True)  # from an earlier export
    return len(rows)


def _encode_clips(
    source: media.MediaSource, clips: list[ReviewedClip], root: Path, group: str, progress: Progress
) -> Iterator[tuple[str, ReviewedClip]]:
    def iter_frames() -> Iterator[tuple[ReviewedClip, media.Frame]]:
        for frame in takewhile(lambda f: f.time < clips[-1].end, source.sample_frames(None)):
            progress("Cutting clips", frame.time, clips[-1].end)
            yield from ((clip, frame) for clip in clips if _is_in_clip(frame, clip))

    for clip, pairs in groupby(iter_frames(), itemgetter(0)):
        stem = f"{clip.label}/{group}-{round(clip.start * 1000):08}"
        images = ((max(f.time - clip.start, 0), f.to_thumbnail(MAX_SIDE_PIXELS)) for _, f in pairs)
        if source.media.is_still:
            with write_atomically(root / (name := f"{stem}.png")) as path:
                media.save_lossless_image(next(images)[1], path)
        else:
            media.write_frames(root / (name := f"{stem}.mp4"), images)
        yield name, clip


def _is_in_clip(frame: media.Frame, clip: ReviewedClip) -> bool:
    """A frame from before `clip` is included if it stays on screen, as in a slide show."""
    is_held = frame.end >= min(clip.start + MIN_HELD_SECONDS, clip.end)
    return frame.time < clip.end and (frame.time >= clip.start or is_held)


def _get_label(segment: Segment) -> str | None:
    category, is_dismissed = segment.category, segment.status == "dismissed"
    is_safe_name = re.fullmatch("[a-z][a-z0-9_]*", category)  # a label becomes a directory's name
    if segment.status == "detected" or category in ("manual", BLOCKLIST) or not is_safe_name:
        return None
    if get_category(category).family == SPEECH:  # a clip's frames do not show a word
        return None
    if segment.track:  # a dismissed face is one that may be shown, and is still a face
        return None
    if category != "violence":
        return NEGATIVE_PREFIX + category if is_dismissed else category
    if is_dismissed:
        return "combat_sport" if segment.label == "combat_sport" else "nonviolent"
    return "violent"


def _get_clip_category(segment: Segment, label: str) -> str:
    return "violence" if label in VIOLENCE_LABELS else segment.category


def _get_group_id(report: Report) -> str:
    """Return the video's ID. It is a hash, because text from a report must not become a path."""
    return "v" + hashlib.sha256((report.sha256 or report.input).encode()).hexdigest()[:12]


def _get_review_time(report: Report) -> float:
    return max((s.decided.timestamp() for s in report.segments if s.decided), default=0)
