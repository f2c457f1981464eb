"""Exports the lists with which Kodi and mpv skip or mute parts of the original file."""

from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from vidmod.errors import InputError
from vidmod.export.edit_list import LinkedSource
from vidmod.media.write.silence import encode_silence
from vidmod.report import MediaInfo, Report
from vidmod.report.document import MIN_VISIBLE_SECONDS
from vidmod.utils.intervals import IntervalIndex

KODI_ACTIONS = {"skip": 0, "mute": 1}
MPV_LEAD_SECONDS = 0.0005  # mpv may drop a frame whose timestamp is exactly on a boundary
KODI_GAP_SECONDS = 0.002  # Kodi drops an edit that touches another, in truncated milliseconds

type PlaybackAction = Literal["play", "mute", "skip"]


class PlaybackRange(NamedTuple):
    start: float
    end: float
    action: PlaybackAction


def split_playback(report: Report, media: MediaInfo) -> list[PlaybackRange]:
    """Return consecutive ranges that span `media`. A player cannot blur, so it skips instead."""
    if media.kind != "video":
        detail = "is an image, and a player's list applies only to a video"
        raise InputError(detail, path=report.input, code="not_video")
    redactions = report.get_redactions()
    # The frame that is on screen at a segment's start has an earlier timestamp.
    margin = 1 / (media.frame_rate or 25)
    hidden = IntervalIndex(
        (s for s in redactions if s.hides_pixels), lambda s: (s.start - margin, s.end + margin)
    )
    muted = IntervalIndex(
        (s for s in redactions if s.sound in ("mute", "bleep")), lambda s: (s.start, s.end)
    )
    edges: list[tuple[float, PlaybackAction]] = [(0.0, "skip")]
    for start, end in hidden.find_gaps(0, media.duration):
        if end - start >= min(MIN_VISIBLE_SECONDS, media.duration):
            edges.append((start, "mute"))
            for first, last in muted.find_gaps(start, end):
                edges += (first, "play"), (last, "mute")
            edges.append((end, "skip"))
    ranges = (
        PlaybackRange(round(start, 3), round(end, 3), action)
        for (start, action), (end, _) in pairwise([*edges, (media.duration, "skip")])
    )
    runs = (list(run) for _, run in groupby((r for r in ranges if r.start < r.end), lambda r: r[2]))
    return [run[0]._replace(end=run[-1].end) for run in runs]


def format_kodi(report: Report, media: MediaInfo) -> str:
    """Return an MPlayer EDL, which Kodi reads from NAME.edl beside the video."""
    lines = []
    for start, end, action in split_playback(report, media):
        if action == "mute":
            start, end = start + KODI_GAP_SECONDS, end - KODI_GAP_SECONDS
        if action != "play" and start < end:
            lines.append(f"{start:.3f} {end:.3f} {KODI_ACTIONS[action]}\n")
    return "".join(lines)


def format_mpv(report: Report, source: LinkedSource) -> str:
    """Return an mpv EDL, which mpv plays as one file that has only the remaining ranges."""
    ranges = [r for r in split_playback(report, source.media) if r.action != "skip"]
    if not ranges:
        detail = "is hidden from start to end, so there is nothing to play"
        raise InputError(detail, path=report.input, code="nothing_to_play")
    lines = ["# mpv EDL v0", "!no_chapters"]
    for start, end, action in ranges:
        length = f"{end - start:.3f}"
        offset = max(source.start_seconds + start - MPV_LEAD_SECONDS, 0)
        line = f"{_quote_value(source.target_url)},{offset:.4f},{length}"
        if action == "mute" and source.channel_counts:
            # The format has no mute, so a nested list pairs the video with embedded silence.
            silence = f";!new_stream;hex://{encode_silence(end - start).hex()},0,{length}"
            nested = f"edl://!delay_open,media_type=video;{line}"
            lines.append(
                f"{_quote_value(nested + silence * len(source.channel_counts))},0,{length}"
            )
        else:
            lines.append(f"{line},layout=this")  # which offers this file's tracks
    return "\n".join(lines) + "\n"


def _quote_value(value: str) -> str:
    return f"%{len(value.encode())}%{value}"
