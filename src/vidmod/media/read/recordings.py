"""Splits a file into the recordings that were joined in it.

FFmpeg describes a file by its first header. Each later header, or change of a transport stream's
programs, therefore starts a *recording*, which is opened as a file of its own.
"""

import io
import mmap
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO

from vidmod.media.syntax import ebml, mp4, mpegts
from vidmod.media.syntax.ebml import ByteRange

HEADER_SIZE = 256
MIN_UNREAD_BYTES = 1024  # of unknown data; phones append a few hundred bytes of tags
NOT_PADDING = re.compile(rb"[^\0\xff]")
# The start of a file in each format whose recordings need no parsing to be found.
SIGNATURES = {
    name: re.compile(pattern, re.S)
    for name, pattern in {
        "matroska": rb"\x1a\x45\xdf\xa3.{,40}(?:matroska|webm)",
        "avi": rb"RIFF....AVI LIST",
        "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9",
        "flv": rb"FLV\x01.\0\0\0\x09\0\0\0\0",
        "ivf": rb"DKIF\0\0\x20\0",
        "mxf": rb"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02",
        "nut": rb"nut/multimedia container\0",
        "ogg": rb"OggS\0\x02\0{8}",
        "yuv4mpegpipe": rb"YUV4MPEG2 ",
    }.items()
}
OGG_DATA_PAGE = re.compile(rb"OggS\0[^\x02]")  # the first page of every stream precedes it
TRANSPORT_PAT = re.compile(rb"G\x40\0.\0\0\xb0", re.S)


@dataclass(frozen=True)
class RecordingRanges:
    """The byte ranges of a file that, in order, form one recording."""

    path: Path
    ranges: tuple[ByteRange, ...]
    format: str | None = None  # set if the recording may be too short to identify

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.ranges)

    def read_header(self) -> bytes:
        with self.path.open("rb") as file:
            return io.BufferedReader(RangeReader(file, self.ranges)).read(HEADER_SIZE)

    def to_file_offset(self, position: int) -> int:
        """Convert a `position` in the recording to an offset in the file."""
        for start, end in self.ranges:
            if position < end - start:
                return start + position
            position -= end - start
        return self.ranges[-1][1]

    @property
    def span(self) -> ByteRange:
        """The longest range. Any others only complete the packets and headers at its ends."""
        return max(self.ranges, key=lambda span: span[1] - span[0])


class RangeReader(io.RawIOBase):
    """Presents `ranges` of `file` as one seekable file."""

    def __init__(self, file: BinaryIO, ranges: tuple[ByteRange, ...]) -> None:
        self._file, self._ranges, self._position = file, ranges, 0
        self._ends = list(accumulate(end - start for start, end in ranges))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._ends[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if (index := bisect_right(self._ends, self._position)) == len(self._ends):
            return 0
        remaining = self._ends[index] - self._position
        self._file.seek(self._ranges[index][1] - remaining)
        data = self._file.read(min(len(buffer), remaining))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def map_file(path: Path) -> Iterator[mp4.Data]:
    with path.open("rb") as file:
        if not file.read(1):  # an empty file cannot be mapped
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def split_file(path: Path, format: str) -> list[RecordingRanges]:
    """Return the recordings of the file at `path`, which FFmpeg identifies as `format`."""
    with map_file(path) as data:
        if format == "mpegts":
            return [RecordingRanges(path, ranges, format) for ranges in mpegts.split_programs(data)]
        if format == "mov":
            return [RecordingRanges(path, ranges) for ranges in mp4.split_recordings(data)]
        starts, signature = [0], SIGNATURES.get(format)
        while signature and (match := signature.search(data, _skip_own_data(data, starts[-1]))):
            starts.append(match.start())
        return [RecordingRanges(path, (span,)) for span in pairwise([*starts, len(data)])]


def find_video(data: mp4.Data, span: ByteRange, *, includes_mpegts: bool = False) -> int | None:
    """Return the offset of the first video file that starts in `span` of `data`."""
    signatures = [*SIGNATURES.values(), *([TRANSPORT_PAT] if includes_mpegts else [])]
    starts = [match.start() for each in signatures if (match := each.search(data, *span))]
    if match := mp4.SIGNATURE.search(data, max(span[0], 5), span[1]):  # not that of `data` itself
        starts.append(match.start() - 4)
    return min(starts, default=None)


def count_trailer_bytes(data: mp4.Data, source: RecordingRanges, format: str) -> int:
    """Return the size, without padding, of what follows the last box or element of `source`."""
    start, end = source.ranges[-1]
    if format == "mov":
        start = mp4.find_end(data, (start, end))
    elif (
        format == "matroska" and (size := ebml.get_segment_end(source.read_header())) > HEADER_SIZE
    ):
        start += size
    else:  # the format declares no end
        return 0
    content = NOT_PADDING.search(data, start, end)
    return end - content.start() if content else 0


def _skip_own_data(data: mp4.Data, start: int) -> int:
    """Return an offset up to which any signature belongs to the recording at `start`."""
    header = bytes(data[start : start + HEADER_SIZE])
    if SIGNATURES["matroska"].match(header):  # it may have a video as an attachment
        return start + max(ebml.get_segment_end(header), 1)
    if SIGNATURES["ogg"].match(header) and (page := OGG_DATA_PAGE.search(data, start)):
        return page.start()
    return start + 1
