"""AV1 open bitstream units (OBUs)."""

from collections.abc import Iterator
from typing import NamedTuple

SEQUENCE_HEADER, METADATA = 1, 5  # OBU types


class Unit(NamedTuple):
    type: int
    data: bytes  # the header, the size and the payload
    payload: bytes


def iter_units(data: bytes) -> Iterator[Unit]:
    """Yield the OBUs in `data`. Raise `ValueError` if the last one is truncated."""
    offset = 0
    while offset < len(data):
        start, header = offset, data[offset]
        offset += 2 if header & 4 else 1
        size = len(data) - offset
        if header & 2:  # a LEB128 size follows
            size = 0
            for index, byte in enumerate(data[offset : offset + 8]):
                size, offset = size | (byte & 127) << 7 * index, offset + 1
                if byte < 128:
                    break
        if size < 0 or offset + size > len(data):
            raise ValueError("a frame is shorter than its declared length")
        yield Unit(header >> 3 & 15, data[start : offset + size], data[offset : offset + size])
        offset += size
