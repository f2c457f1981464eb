"""Syntax that H.264 and HEVC share: NAL unit framing, escaping, Exp-Golomb codes and SEI."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

START_CODE = b"\0\0\1"
type SeiMessage = tuple[int, bytes]  # payload type and payload


@dataclass(frozen=True)
class Framing:
    """Delimits NAL units by a prefix of `length_size` bytes, or by start codes if that is 0."""

    length_size: int

    @classmethod
    def from_extradata(cls, codec: str, extradata: bytes) -> Self:
        offset = 4 if codec == "h264" else 21
        is_record = len(extradata) > offset and extradata[0] == 1
        return cls((extradata[offset] & 3) + 1 if is_record else 0)

    def split(self, data: bytes) -> list[bytes]:
        """Return the NAL units in `data`. Raise `ValueError` if the last one is truncated."""
        if not self.length_size:
            return [unit for part in data.split(START_CODE)[1:] if (unit := part.rstrip(b"\0"))]
        units, offset = [], 0
        while (start := offset + self.length_size) <= len(data):
            offset = start + int.from_bytes(data[offset:start])
            if offset > len(data):
                raise ValueError("a frame is shorter than its declared length")
            if offset > start:
                units.append(data[start:offset])
        return units

    def join(self, units: Iterable[bytes]) -> bytes:
        if not self.length_size:
            return b"".join(b"\0" + START_CODE + unit for unit in units)
        return b"".join(len(unit).to_bytes(self.length_size) + unit for unit in units)


ANNEX_B, EXTRADATA_FRAMING = Framing(0), Framing(2)


def get_type(unit: bytes, codec: str = "h264") -> int:
    return unit[0] & 31 if codec == "h264" else unit[0] >> 1 & 63


def read_unit_array(record: bytes, offset: int, count: int) -> tuple[list[bytes], int]:
    """Return up to `count` length-prefixed NAL units at `offset`, and the offset after them."""
    units = []
    while count and offset + 2 <= len(record):
        start = offset + 2
        offset, count = start + int.from_bytes(record[offset:start]), count - 1
        units.append(record[start:offset])
    return [unit for unit in units if unit], offset


def unescape_rbsp(data: bytes) -> bytes:
    return data.replace(b"\0\0\3", b"\0\0")


def escape_rbsp(data: bytes) -> bytes:
    """Insert emulation prevention bytes, so that `data` contains no start code."""
    return re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", data)


def unpack_bits(unit: bytes) -> str:
    return "".join(f"{byte:08b}" for byte in unescape_rbsp(unit))


def pack_bits(bits: str) -> bytes:
    """Reverse `unpack_bits`. The last 1 in `bits` must be the stop bit."""
    bits = bits.rstrip("0")
    bits += "0" * (-len(bits) % 8)
    return escape_rbsp(int(bits, 2).to_bytes(len(bits) // 8))


def read_exp_golomb(bits: str, offset: int) -> tuple[int, int]:
    """Return the value coded at `offset` and the offset after it, or raise `ValueError`."""
    first_one = bits.index("1", offset)
    end = 2 * first_one - offset + 1
    return int(bits[first_one:end], 2) - 1, end


def encode_exp_golomb(value: int) -> str:
    return f"{value + 1:0{2 * (value + 1).bit_length() - 1}b}"


def encode_signed_exp_golomb(value: int) -> str:
    return encode_exp_golomb(2 * value - 1 if value > 0 else -2 * value)


class BitReader:
    """Reads the fields of NAL unit `unit` in order. Raises `ValueError` at its end."""

    def __init__(self, unit: bytes) -> None:
        self.bits, self.offset = unpack_bits(unit), 0

    def read_bits(self, count: int) -> str:
        start, self.offset = self.offset, self.offset + count
        if self.offset > len(self.bits):
            raise ValueError("a header is truncated")
        return self.bits[start : self.offset]

    def read_flag(self) -> int:
        return int(self.read_bits(1))

    def read_unsigned(self) -> int:
        value, self.offset = read_exp_golomb(self.bits, self.offset)
        return value

    def read_signed(self) -> int:
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -code // 2

    def read_code(self) -> str:
        """Return the bits of the next Exp-Golomb code."""
        return encode_exp_golomb(self.read_unsigned())


def parse_sei(payload: bytes) -> Iterator[SeiMessage]:
    """Yield the messages in `payload`, an SEI unit without its header, even if truncated."""
    data, offset = unescape_rbsp(payload).rstrip(b"\0"), 0

    def read_integer() -> int:
        nonlocal offset
        start = offset
        while offset < len(data) - 1 and data[offset] == 255:
            offset += 1
        offset += 1
        return sum(data[start:offset])

    while offset < len(data) - 1:
        payload_type, size = read_integer(), read_integer()
        yield payload_type, data[offset : offset + size]
        offset += size


def build_sei(messages: Iterable[SeiMessage]) -> bytes:
    def encode_integer(value: int) -> bytes:
        return b"\xff" * (value // 255) + bytes([value % 255])

    parts = (encode_integer(type) + encode_integer(len(data)) + data for type, data in messages)
    return escape_rbsp(b"".join(parts) + b"\x80")
