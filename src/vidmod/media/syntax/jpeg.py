"""JPEG marker segments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
SIGNATURE = START + b"\xff"
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any other 0xFF belongs to the scan data
SOI, EOI, SOS, APP0, APP1, APP2, APP13, COMMENT = 0xD8, 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xED, 0xFE
SOF_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
# The segments that may follow a scan: DHT, DAC, SOS, DQT, DNL, DRI, APPn, COM and EOI.
INTERSCAN_MARKERS = {0xC4, 0xCC, *range(SOS, 0xDE), *range(APP0, 0xF0), COMMENT, EOI}
EXIF_PREFIX = b"Exif\0\0"
MAX_PAYLOAD_BYTES = 0xFFFD
MAX_FRAME_GAP_BYTES = 4096  # cameras write padding or headers between Motion JPEG frames


class MarkerSegment(NamedTuple):
    marker: int
    start: int
    end: int  # for SOS, the end of the scan data

    def get_payload(self, data: bytes) -> bytes:
        return data[self.start + 4 : self.end]


def iter_segments(data: bytes, offset: int = 0) -> Iterator[MarkerSegment]:
    """Yield the segments of the image at `offset`, up to and including its EOI marker."""
    while match := MARKER.search(data, offset):
        start, marker = match.start(), match[0][1]
        offset = start + 2
        if marker not in (SOI, EOI):
            offset = min(offset + max(int.from_bytes(data[offset : offset + 2]), 2), len(data))
        if marker == SOS:
            offset = match.start() if (match := MARKER.search(data, offset)) else len(data)
        yield MarkerSegment(marker, start, offset)
        if marker == EOI:
            return


def build_segment(marker: int, payload: bytes) -> bytes:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"{len(payload)} bytes of metadata do not fit in a JPEG segment")
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def has_end_marker(data: bytes) -> bool:
    return data.endswith(END) or any(segment.marker == EOI for segment in iter_segments(data))


def find_end(data: bytes, offset: int = 0) -> int:
    """Return the end of the image at `offset`: its EOI marker, or the first foreign marker."""
    has_scan = False
    for segment in iter_segments(data, offset):
        if has_scan and segment.marker not in INTERSCAN_MARKERS:
            break
        has_scan |= segment.marker == SOS
        offset = segment.end
    return offset


def is_motion_jpeg(data: bytes) -> bool:
    """Return True if `data` repeats an image size, unlike a photo with a preview or gain map."""
    if data.find(SIGNATURE, 1) < 0:
        return False
    sizes: list[bytes] = []
    offset = 0
    while offset >= 0 and len(sizes) < 8:
        size = b""
        for segment in iter_segments(data, offset):
            offset = segment.end
            if segment.marker == APP2 and segment.get_payload(data).startswith(b"MPF\0"):
                return False  # a multi-picture index, which only photos have
            if segment.marker in SOF_MARKERS:
                size = segment.get_payload(data)[1:5]
        if size in sizes:
            return True
        sizes.append(size)
        offset = data.find(SIGNATURE, offset, offset + MAX_FRAME_GAP_BYTES)
    return False
