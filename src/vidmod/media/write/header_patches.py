"""Edits a finished file's header, for the fields that PyAV cannot pass to a muxer."""

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from vidmod.media.read.demux import Demuxer
from vidmod.media.syntax import ebml
from vidmod.media.syntax.mp4 import Data, find_boxes, find_tracks

TITLE_PADDING = " " * 64  # reserves space in a Matroska track entry for the display size
DISPLAY_IDS = (ebml.DISPLAY_WIDTH, ebml.DISPLAY_HEIGHT, ebml.DISPLAY_UNIT)
MIN_AMBISONIC_CHANNELS = 4
STSD_PATH = (b"mdia", b"minf", b"stbl", b"stsd")


def set_pixel_aspect(path: Path, width: int, height: int, aspect: Fraction) -> None:
    """Set the display size of the Matroska video track, whose title ends with `TITLE_PADDING`."""
    x, y = (width * aspect / height).as_integer_ratio()
    scale = math.ceil(height / y)  # keeps the exact ratio, at about the frame's size
    sizes = {ebml.DISPLAY_WIDTH: x * scale, ebml.DISPLAY_HEIGHT: y * scale}
    with _map_file(path) as data:
        parent = 0, len(data)
        for child_id in (ebml.SEGMENT, ebml.TRACKS):
            parent = next(span for id, span in ebml.iter_elements(data, parent) if id == child_id)
        for _, (start, end) in ebml.iter_elements(data, parent):
            fields = ebml.parse_elements(data[start:end])
            if (video := dict(fields).get(ebml.VIDEO)) is None:
                continue
            kept = [field for field in ebml.parse_elements(video) if field[0] not in DISPLAY_IDS]
            added = [(id, size.to_bytes(8)) for id, size in sizes.items()]
            title = dict(fields)[ebml.NAME].removesuffix(TITLE_PADDING.encode())
            changes = {ebml.NAME: title, ebml.VIDEO: ebml.build_elements(kept + added)}
            fields = [(id, changes.get(id, payload)) for id, payload in fields]
            entry = ebml.build_elements([field for field in fields if field != (ebml.NAME, b"")])
            void_size = end - start - len(entry) - 9
            void = bytes([ebml.VOID]) + (1 << 56 | void_size).to_bytes(8) + bytes(void_size)
            data[start:end] = entry + void


def set_edit_duration(path: Path, seconds: Fraction) -> None:
    """Set the duration of an MP4's last video edit, so that later frames are not displayed."""
    with _map_file(path) as data:
        header = next(find_boxes(data, (0, len(data)), b"moov", b"mvhd"))[0]
        (timescale,) = struct.unpack_from(">I", data, header + (20 if data[header] else 12))
        for track in find_tracks(data, b"vide"):
            start, end = next(find_boxes(data, track, b"edts", b"elst"))
            format, offset = (">Q", end - 20) if data[start] else (">I", end - 12)
            struct.pack_into(format, data, offset, max(int(seconds * timescale), 1))


def read_ambisonic_boxes(demuxer: Demuxer) -> dict[int, bytes]:
    """Return the SA3D boxes, which FFmpeg drops, by stream index."""
    streams = demuxer.container.streams.audio
    channel_counts = [stream.codec_context.channels for stream in streams if stream.codec_context]
    if demuxer.format != "mov" or max(channel_counts, default=0) < MIN_AMBISONIC_CHANNELS:
        return {}
    with _map_file(demuxer.path, writable=False) as data:
        boxes = find_ambisonic_boxes(data)
    return {stream.index: box for stream, box in zip(streams, boxes, strict=False) if box}


def find_ambisonic_boxes(data: Data) -> list[bytes]:
    """Return the SA3D box of each audio track in `data`, or `b""` for a track without one."""
    boxes = []
    for track in find_tracks(data, b"soun"):
        start, end = next(find_boxes(data, track, *STSD_PATH), (0, 0))
        offset = data.find(b"SA3D", start + 4, end) - 4
        size = int.from_bytes(data[offset : offset + 4])
        is_valid = offset > 0 and 8 <= size <= end - offset
        boxes.append(bytes(data[offset : offset + size]) if is_valid else b"")
    return boxes


def add_ambisonic_boxes(path: Path, boxes: Mapping[int, bytes]) -> None:
    """Insert `boxes`, keyed by audio track index, into an MP4 that ends with its `moov` box."""
    with _map_file(path) as data:
        moov_offset = next(find_boxes(data, (0, len(data)), b"moov"))[0] - 8
        moov = bytearray(data[moov_offset:])
    for index, box in boxes.items():
        parents = [list(find_tracks(moov, b"soun"))[index]]
        for box_type in STSD_PATH:
            parents.append(next(find_boxes(moov, parents[-1], box_type)))
        sample_entry, end = parents[-1][0] + 8, parents[-1][1]
        moov[end:end] = box
        for offset in (0, sample_entry, *(start - 8 for start, _ in parents)):
            size = int.from_bytes(moov[offset : offset + 4]) + len(box)
            moov[offset : offset + 4] = size.to_bytes(4)
    with path.open("r+b") as file:
        file.seek(moov_offset)
        file.write(moov)


@contextmanager
def _map_file(path: Path, *, writable: bool = True) -> Iterator[mmap.mmap]:
    mode, access = ("r+b", mmap.ACCESS_WRITE) if writable else ("rb", mmap.ACCESS_READ)
    with path.open(mode) as file, mmap.mmap(file.fileno(), 0, access=access) as data:
        yield data
