"""The chunks of PNG files and the blocks of GIF files."""

import zlib
from collections.abc import Iterator


def iter_png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the bytes of each chunk. Raise `ValueError` if one is truncated."""
    offset, chunk_id = 8, b""
    while chunk_id != b"IEND" and offset < len(data):
        chunk_id = data[offset + 4 : offset + 8]
        end = offset + 12 + int.from_bytes(data[offset : offset + 4])
        if end > len(data):
            raise ValueError("truncated")
        yield chunk_id, data[offset:end]
        offset = end


def build_png_chunk(body: bytes) -> bytes:
    return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


def iter_gif_blocks(data: bytes) -> Iterator[bytes]:
    """Yield the header and each block, up to the terminator or the first unknown block."""

    def get_palette_size(flags: bytes) -> int:
        return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0

    offset = 13 + get_palette_size(data[10:11])
    yield data[:offset]
    while (block_id := data[offset : offset + 1]) in (b",", b"!"):
        start = offset
        offset += 11 + get_palette_size(data[start + 9 : start + 10]) if block_id == b"," else 2
        while size := int.from_bytes(data[offset : offset + 1]):
            offset += 1 + size
        offset += 1
        yield data[start:offset]
    if block_id == b";":
        yield block_id
