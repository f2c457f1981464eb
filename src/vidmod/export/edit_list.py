"""Splits an input into timeline clips at segment boundaries, for the EDL and OTIO exports."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from vidmod.errors import UsageError
from vidmod.export.text import collapse_whitespace, get_active_segments
from vidmod.report import MediaInfo, Report, Segment
from vidmod.utils.files import make_printable
from vidmod.utils.timecode import STANDARD_RATES, Timecode, get_standard_rate

TOLERANCE_FRAMES = 0.05  # because reports round their times to the millisecond


@dataclass(frozen=True)
class LinkedSource:
    """The media file that a timeline references."""

    path: Path  # the video editor resolves a relative path
    media: MediaInfo
    channel_counts: list[int]  # of each audio stream
    timecode: str | None  # overrides the file's start timecode
    start_seconds: float = 0  # the first frame's own timestamp

    @property
    def name(self) -> str:
        return collapse_whitespace(make_printable(self.path.name))

    @property
    def target_url(self) -> str:
        """A plain path, because MLT cannot resolve a percent-encoded URL."""
        return make_printable(self.path)

    @property
    def frame_rate(self) -> float:
        return self.media.frame_rate or STANDARD_RATES[0]

    def get_start_timecode(self) -> Timecode:
        """Return `timecode`, or else the file's timecode, at the nearest standard frame rate."""
        rate = get_standard_rate(self.frame_rate)
        if not self.timecode:
            return Timecode.from_metadata(self.media.timecode, rate)
        try:
            return Timecode.from_label(self.timecode, rate)
        except ValueError as error:
            raise UsageError(str(error), option="timecode", code="invalid_timecode") from None


@dataclass(frozen=True)
class TimelineClip:
    """Frames [`start`, `end`) of the input, and the segments that overlap them."""

    start: int
    end: int
    segments: list[Segment]

    @property
    def is_cut(self) -> bool:
        return any(s.is_redacted and s.style == "cut" for s in self.segments)

    @property
    def is_muted(self) -> bool:
        return any(s.is_redacted and s.sound in ("mute", "bleep") for s in self.segments)


def count_frames(media: MediaInfo, frame_rate: float) -> int:
    return max(round(media.duration * frame_rate), 1)


def split_timeline(report: Report, media: MediaInfo, rate: float) -> list[TimelineClip]:
    """Return the clips at frame rate `rate`. Cut clips are omitted, unless all clips are cut."""
    count = count_frames(media, rate)
    segments = report.get_redactions() + [
        s for s in get_active_segments(report) if not s.is_redacted
    ]
    # Round outward, so that no part of a segment falls in an unmarked clip.
    ranges = [
        (start, min(max(math.ceil(s.end * rate - TOLERANCE_FRAMES), start + 1), count), s)
        for s in sorted(segments, key=lambda segment: segment.start)
        if (start := math.floor(s.start * rate + TOLERANCE_FRAMES)) < count
    ]
    edges = sorted({0, count, *(frame for start, end, _ in ranges for frame in (start, end))})
    clips = [
        TimelineClip(first, stop, [s for start, end, s in ranges if start <= first < end])
        for first, stop in pairwise(edges)
    ]
    return [clip for clip in clips if not clip.is_cut] or clips


def get_marker(segment: Segment) -> tuple[str, str]:
    """Return the color and the name of the timeline marker for `segment`."""
    name = f"{collapse_whitespace(segment.category)} {segment.score:.2f}"
    return "RED" if segment.is_redacted else "YELLOW", name
