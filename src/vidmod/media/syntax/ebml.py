"""EBML elements, of which Matroska and WebM files consist."""

import mmap
from collections.abc import Iterator

SEGMENT, TRACKS, NAME, VIDEO, VOID = 0x18538067, 0x1654AE6B, 0x536E, 0xE0, 0xEC
DISPLAY_WIDTH, DISPLAY_HEIGHT, DISPLAY_UNIT = 0x54B0, 0x54BA, 0x54B2

type ByteRange = tuple[int, int]


def iter_elements(data: bytes | mmap.mmap, parent: ByteRange) -> Iterator[tuple[int, ByteRange]]:
    """Yield the ID and payload range of each child of `parent`. An unknown size means the rest."""
    offset, end = parent
    while offset + 2 < end:
        size_offset = offset + 9 - data[offset].bit_length()
        width = 9 - int.from_bytes(data[size_offset : size_offset + 1]).bit_length()
        start, unknown_size = size_offset + width, 2 ** (7 * width) - 1
        size = int.from_bytes(data[size_offset:start]) & unknown_size
        id = int.from_bytes(data[offset:size_offset])
        offset = end if size == unknown_size else start + size
        yield id, (start, offset)


def parse_elements(data: bytes) -> list[tuple[int, bytes]]:
    return [(id, data[start:end]) for id, (start, end) in iter_elements(data, (0, len(data)))]


def build_elements(elements: list[tuple[int, bytes]]) -> bytes:
    data = b""
    for id, payload in elements:
        width = (len(payload) + 1).bit_length() // 7 + 1
        size = (1 << 7 * width | len(payload)).to_bytes(width)
        data += id.to_bytes((id.bit_length() + 7) // 8) + size + payload
    return data


def get_segment_end(header: bytes) -> int:
    """Return the file size that `header` declares; at most `len(header)` if it declares none."""
    elements = iter_elements(header, (0, len(header)))
    return next((end for id, (_, end) in elements if id == SEGMENT), 0)
