"""Exports a report as a CMX 3600 edit decision list (EDL).

OpenTimelineIO's writer supports neither audio nor non-drop-frame timecode at 29.97 fps.
"""

import re
import unicodedata
from dataclasses import replace

from vidmod.export.edit_list import LinkedSource, get_marker, split_timeline
from vidmod.report import Report

MAX_REEL_LENGTH, DEFAULT_REEL = 8, "AX"
RESERVED_REELS = ("BL", "BLACK", "BARS")  # these name signal generators
CHANNEL_CODES = ("V", "B", "AA/V")  # video with 0, 1 or 2 audio channels


def format_cmx3600(report: Report, linked: LinkedSource) -> str:
    source = linked.get_start_timecode()
    if not (linked.timecode or linked.media.timecode):
        source = replace(source, is_drop_frame=source.rate % 1 > 0 and round(source.rate) % 30 == 0)
    record, record_out = replace(source, start_frame=0), 0
    reel = make_reel_name(linked.path.stem)
    lines = [
        f"TITLE: {linked.name}",
        f"FCM: {'' if source.is_drop_frame else 'NON-'}DROP FRAME",
        "",
    ]
    for number, clip in enumerate(split_timeline(report, linked.media, source.rate), 1):
        channels = CHANNEL_CODES[0 if clip.is_muted else min(sum(linked.channel_counts), 2)]
        record_in, record_out = record_out, record_out + clip.end - clip.start
        source_range = f"{source.format_label(clip.start)} {source.format_label(clip.end)}"
        record_range = f"{record.format_label(record_in)} {record.format_label(record_out)}"
        lines += [
            f"{number:03}  {reel:8} {channels:5} C        {source_range} {record_range}",
            f"* FROM CLIP NAME:  {linked.name}",
            f"* FROM CLIP: {' '.join(linked.target_url.splitlines())}",
        ]
        # Locators use record time, with colons even in drop-frame timecode.
        locator = f"* LOC: {record.format_label(record_in).replace(';', ':')}"
        lines += [f"{locator} {color:7} {name}" for color, name in map(get_marker, clip.segments)]
    return "\n".join(lines) + "\n"


def make_reel_name(stem: str) -> str:
    """Shorten `stem` to capitals and digits. Keep its trailing number, which identifies a file."""
    name = re.sub("[^A-Z0-9]", "", unicodedata.normalize("NFKD", stem).upper())
    prefix = name.rstrip("0123456789")
    number = name[len(prefix) :][-MAX_REEL_LENGTH:]
    reel = prefix[: MAX_REEL_LENGTH - len(number)] + number
    return reel if reel and reel not in RESERVED_REELS else DEFAULT_REEL
