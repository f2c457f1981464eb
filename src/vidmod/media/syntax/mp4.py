"""The box structure of MP4 and QuickTime files."""

import mmap
import re
import struct
from collections.abc import Iterator

from vidmod.media.syntax.ebml import ByteRange

Data = bytes | bytearray | mmap.mmap

QUICKTIME_MUXERS = ("mp4", "mov", "3gp", "3g2")  # FFmpeg's muxers that write these boxes
SIGNATURE = re.compile(rb"ftyp(?<=\0\0\0.ftyp)[ -~]{4}", re.S)  # four bytes into a file
BOX_TYPE = re.compile(rb"[ -~]{4}")
NORMAL_RATE = 0x10000  # 1 in 16.16 fixed point


def iter_boxes(data: Data, parent: ByteRange) -> Iterator[tuple[bytes, int, ByteRange]]:
    """Yield the type, offset and payload range of each child of `parent`."""
    offset, parent_end = parent
    while offset + 8 <= parent_end:
        size, start = int.from_bytes(data[offset : offset + 4]), offset + 8
        if size == 1:  # a 64-bit size follows the type
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        end = min(offset + size, parent_end) if size else parent_end
        if end < start:
            return
        yield bytes(data[offset + 4 : offset + 8]), offset, (start, end)
        offset = end


def find_boxes(data: Data, parent: ByteRange, box_type: bytes, *path: bytes) -> Iterator[ByteRange]:
    """Yield the payload range of each `box_type` in `parent`, or of its descendants at `path`."""
    for child_type, _, payload in iter_boxes(data, parent):
        if child_type == box_type:
            yield from find_boxes(data, payload, *path) if path else [payload]


def find_tracks(data: Data, handler_type: bytes) -> Iterator[ByteRange]:
    """Yield the `trak` boxes of `handler_type`, such as `vide` or `soun`."""
    for track in find_boxes(data, (0, len(data)), b"moov", b"trak"):
        handlers = find_boxes(data, track, b"mdia", b"hdlr")
        if any(data[start + 8 : start + 12] == handler_type for start, _ in handlers):
            yield track


def find_end(data: Data, span: ByteRange) -> int:
    """Return the offset after the last valid top-level box in `span`."""
    end = span[0]
    for box_type, offset, payload in iter_boxes(data, span):
        overruns = offset + int.from_bytes(data[offset : offset + 4]) > span[1]
        if not BOX_TYPE.match(box_type) or (overruns and box_type != b"mdat"):
            break
        end = payload[1]
    return end


def has_speed_edit(data: Data) -> bool:
    """Return True if an edit list plays video or audio at another rate, or freezes a frame."""
    for track in (*find_tracks(data, b"vide"), *find_tracks(data, b"soun")):
        for start, end in find_boxes(data, track, b"edts", b"elst"):
            entry = struct.Struct(">Qqi" if data[start : start + 1] == b"\1" else ">Iii")
            offsets = range(start + 8, end - entry.size + 1, entry.size)
            edits = (entry.unpack_from(data, offset) for offset in offsets)
            rates = [rate for _, media_time, rate in edits if media_time >= 0]
            # A single edit with a rate of 0 or 1/65536 is a muxer's error, which players ignore.
            if set(rates) - {NORMAL_RATE} and rates not in ([0], [1]):
                return True
    return False


def split_recordings(data: Data) -> list[tuple[ByteRange, ...]]:
    """Return the byte ranges of each file, or series of fragments, that was joined in `data`.

    Fragments whose time restarts without a new `moov` get the ranges of the previous header.
    """
    parts: list[tuple[ByteRange, ...]] = []
    prefix: tuple[ByteRange, ...] = ()
    start, file_offset, header = 0, None, None
    times: dict[bytes, int] = {}  # of each track's last fragment
    for box_type, offset, payload in _iter_top_level_boxes(data):
        if box_type == b"ftyp":
            file_offset = offset
        elif box_type == b"moov":
            is_fragmented = any(find_boxes(data, payload, b"mvex"))
            if header and (boundary := file_offset or (offset if is_fragmented else None)):
                parts.append((*prefix, (start, boundary)))
                prefix, start = (), boundary
            header, file_offset, times = (start, payload[1]), None, {}
        elif box_type == b"moof" and header:
            new_times = dict(_iter_fragment_times(data, payload))
            if any(time <= times.get(track_id, -1) for track_id, time in new_times.items()):
                parts.append((*prefix, (start, offset)))
                prefix, start, times = (header,), offset, {}
            times |= new_times
    return [*parts, (*prefix, (start, len(data)))]


def _iter_top_level_boxes(data: Data) -> Iterator[tuple[bytes, int, ByteRange]]:
    """Like `iter_boxes`, but resume at a file that was appended to a truncated box."""
    start: int | None = 0
    while start is not None:
        last_offset, is_complete = start, False
        for box_type, offset, payload in iter_boxes(data, (start, len(data))):
            if not BOX_TYPE.match(box_type):
                break
            yield box_type, offset, payload
            size = int.from_bytes(data[offset : offset + 4])
            last_offset, is_complete = offset, size == 1 or offset + size == payload[1]
            is_complete &= payload[1] == len(data)
        match = None if is_complete else SIGNATURE.search(data, last_offset + 8)
        start = match.start() - 4 if match else None


def _iter_fragment_times(data: Data, moof: ByteRange) -> Iterator[tuple[bytes, int]]:
    """Yield the track ID and decode time of each track fragment that has samples."""
    for fragment in find_boxes(data, moof, b"traf"):
        runs = find_boxes(data, fragment, b"trun")
        if any(any(data[start + 4 : start + 8]) for start, _ in runs):
            boxes = (find_boxes(data, fragment, box_type) for box_type in (b"tfhd", b"tfdt"))
            for (header, _), (start, end) in zip(*boxes, strict=False):
                yield bytes(data[header + 4 : header + 8]), int.from_bytes(data[start + 4 : end])
