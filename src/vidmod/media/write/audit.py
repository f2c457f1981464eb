"""Reads a finished video, to check its packets and list the input's features that it lacks."""

import re
from collections.abc import Mapping
from pathlib import Path

from vidmod.errors import InputError
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.options.models import Limits

SIDE_DATA_NAMES = {
    "SPHERICAL": "360 degree projection",
    "STEREO3D": "stereo layout",
    "MASTERING_DISPLAY_METADATA": "HDR10 metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "ICC_PROFILE": "colour profile",
}
# Tags that describe the file instead of its content, or that a muxer reformats.
TECHNICAL_KEYS = re.compile(
    r"encoder|handler_name|vendor_id|language|creation_time|timecode|alpha_mode|service_.*"
    r"|location.*|.*uid|.*_umid|operational_pattern_ul|(company|product|application|toolkit)_.*"
    r"|modification_date|software",
    re.I,
)


class IncompleteOutputError(Exception):
    """The output does not contain what was written to it. The message gives the cause."""


def verify_packets(
    output: Path, limits: Limits, min_frame_count: int, max_frame_count: float, audio_count: int
) -> None:
    """Raise `IncompleteOutputError` unless `output` has the expected frames and audio tracks.

    A muxer can discard packets, or expose those that an edit list hid, without an error.
    """
    frame_count, audio_streams = 0, set()
    try:
        with Demuxer(output, limits.replace(salvage=False), probe=False) as demuxer:
            for packet in demuxer.read_packets():
                if demuxer.is_video(packet):
                    frame_count += not packet.is_discard
                elif packet.stream and packet.stream.type == "audio":
                    audio_streams.add(packet.stream)
    except InputError as error:
        if error.code == "limit_exceeded":
            raise
        raise IncompleteOutputError("the output could not be read") from None
    if not min_frame_count <= frame_count <= max_frame_count:
        raise IncompleteOutputError(f"{frame_count} frames were written, not {min_frame_count}")
    if len(audio_streams) < audio_count:
        raise IncompleteOutputError(
            f"{len(audio_streams)} of {audio_count} audio tracks were written"
        )


def filter_content_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in tags.items() if text and not TECHNICAL_KEYS.fullmatch(key)}


def find_dropped_tags(output: Path, limits: Limits, expected: list[tuple[str, str]]) -> list[str]:
    """Describe the `expected` tags that `output` lacks. Containers rename keys, so match values."""
    with Demuxer(output, limits, probe=False) as demuxer:
        owners = demuxer.container, *demuxer.container.streams
        values = {value for owner in owners for value in owner.metadata.values()}
    missing = sorted({key.lower() for key, value in expected if value not in values})
    return [f"tags ({', '.join(missing)})"] if missing else []


def compare_video(
    output: Path, limits: Limits, source: VideoStreamInfo
) -> tuple[list[str], list[str]]:
    """Return the features of `source` that `output` dropped, and those that it changed."""
    with Demuxer(output, limits) as demuxer:
        written = VideoStreamInfo.from_demuxer(demuxer)
    kept, old, new = _list_features(written), source.first_frame, written.first_frame
    old_bits, new_bits = old.format.components[0].bits, new.format.components[0].bits
    changes = {
        f"video re-encoded as {written.codec}": written.codec != source.codec,
        f"{new_bits} bits a sample": new_bits < min(old_bits, 12),
        f"scaled to {new.width}x{new.height}": (new.width, new.height) != (old.width, old.height),
    }
    dropped = [feature for feature in _list_features(source) if feature not in kept]
    return dropped, [change for change, applies in changes.items() if applies]


def _list_features(track: VideoStreamInfo) -> list[str]:
    features = {name: track.has_side_data(key) for key, name in SIDE_DATA_NAMES.items()} | {
        "Dolby Vision metadata": track.has_dolby_vision,
        "transparency": any(each.is_alpha for each in track.first_frame.format.components),
        "rotation": any(vars(track.orientation).values()),
        "crop": track.crop is not None,
        "pixel aspect": (track.pixel_aspect or 1) != 1,
        "interlacing": track.is_interlaced,
    }
    return [name for name, is_present in features.items() if is_present]
