"""Copies an image's compressed pixels losslessly into a file that has only allowlisted chunks.

Each function raises `ValueError` for an invalid or unknown structure, and for an animation with a
blended frame: the decoder discards the colors of its transparent pixels, so they are not scanned.
"""

from collections.abc import Callable

from vidmod.media.images.metadata import ImageMetadata
from vidmod.media.syntax import jpeg
from vidmod.media.syntax.chunks import build_png_chunk, iter_gif_blocks, iter_png_chunks

XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
JPEG_COLOR_PREFIXES = (b"ICC_PROFILE\0", b"Adobe")
PNG_COLOR_CHUNKS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"pHYs")
PNG_PIXEL_CHUNKS = (b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT")
WEBP_CHUNKS = (b"VP8X", b"ICCP", b"ANIM", b"ANMF", b"ALPH", b"VP8 ", b"VP8L")
WEBP_NO_BLEND_FLAG = 0x02
GIF_BLOCK_PREFIXES = (b",", b";", b"!\xf9", b"!\xff\x0bNETSCAPE", b"!\xff\x0bICCRGBG1")


def repack_jpeg(data: bytes, metadata: ImageMetadata) -> bytes:
    headers: list[bytes] = []
    parts = []
    for segment in jpeg.iter_segments(data):
        marker, body = segment.marker, segment.get_payload(data)
        if marker == jpeg.APP0 and body.startswith(b"JFIF\0") and not headers:
            headers.append(jpeg.build_segment(marker, body[:12] + b"\0\0"))  # thumbnail size 0x0
        elif marker < jpeg.APP0 or (marker < 0xF0 and body.startswith(JPEG_COLOR_PREFIXES)):
            parts.append(data[segment.start : segment.end])
    if parts[:1] != [jpeg.START] or parts[-1] != jpeg.END:
        raise ValueError("the SOI or EOI marker is missing")
    extras = [
        (jpeg.APP1, metadata.exif_bytes),
        (jpeg.APP1, metadata.xmp and XMP_PREFIX + metadata.xmp),
        (jpeg.APP13, metadata.iptc),
    ]
    headers += [jpeg.build_segment(marker, body) for marker, body in extras if body]
    return b"".join([jpeg.START, *headers, *parts[1:]])


def repack_png(data: bytes, metadata: ImageMetadata, color_source: bytes | None = None) -> bytes:
    """Repack `data`. `color_source` is another PNG whose color chunks replace those of `data`."""
    (_, header), *chunks = iter_png_chunks(data)
    if any(chunk_id == b"fcTL" and chunk[-5] for chunk_id, chunk in chunks):  # blend_op
        raise ValueError("a frame is blended")
    source_chunks = iter_png_chunks(color_source or data)
    extras = [chunk for chunk_id, chunk in source_chunks if chunk_id in PNG_COLOR_CHUNKS]
    if exif := metadata.exif_bytes:
        extras.append(build_png_chunk(b"eXIf" + exif.removeprefix(jpeg.EXIF_PREFIX)))
    texts = {key.encode(): text.encode() for key, text in metadata.texts.items()}
    for key, text in (texts | {b"XML:com.adobe.xmp": metadata.xmp}).items():
        extras += [build_png_chunk(b"iTXt" + key + bytes(5) + text)] if text else []
    pixels = (chunk for chunk_id, chunk in chunks if chunk_id in PNG_PIXEL_CHUNKS)
    return b"".join([data[:8], header, *extras, *pixels, build_png_chunk(b"IEND")])


def repack_webp(data: bytes, metadata: ImageMetadata) -> bytes:
    parts, offset, end = [], 12, 8 + int.from_bytes(data[4:8], "little")
    while offset < end:
        size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        if offset + 8 + size > len(data):
            raise ValueError("truncated")
        chunk_id, body = data[offset : offset + 4], data[offset + 8 : offset + 8 + size]
        is_blended = chunk_id == b"ANMF" and not int.from_bytes(body[15:16]) & WEBP_NO_BLEND_FLAG
        if is_blended and body[16:20] != b"VP8 ":  # which is opaque unless ALPH precedes it
            raise ValueError("a frame is blended")
        if chunk_id in WEBP_CHUNKS:
            parts.append(_build_riff_chunk(chunk_id, body))
        offset += 8 + size + size % 2
    if parts and parts[0].startswith(b"VP8X") and parts[0][8:]:  # its flags list the other chunks
        exif, xmp = metadata.exif_bytes.removeprefix(jpeg.EXIF_PREFIX), metadata.xmp
        flags = parts[0][8] & ~0x0C | (0x08 if exif else 0) | (0x04 if xmp else 0)
        parts[0] = parts[0][:8] + bytes([flags]) + parts[0][9:]
        extras = (b"EXIF", exif), (b"XMP ", xmp)
        parts += [_build_riff_chunk(chunk_id, body) for chunk_id, body in extras if body]
    return _build_riff_chunk(b"RIFF", b"WEBP" + b"".join(parts))


def repack_gif(data: bytes, metadata: ImageMetadata) -> bytes:
    header, *blocks = iter_gif_blocks(data)
    if blocks[-1:] != [b";"]:
        raise ValueError("the GIF terminator is missing")
    return header + b"".join(block for block in blocks if block.startswith(GIF_BLOCK_PREFIXES))


REPACKERS: dict[str, Callable[[bytes, ImageMetadata], bytes]] = {
    "JPEG": repack_jpeg,
    "PNG": repack_png,
    "WEBP": repack_webp,
    "GIF": repack_gif,
}


def _build_riff_chunk(chunk_id: bytes, body: bytes) -> bytes:
    return chunk_id + len(body).to_bytes(4, "little") + body + b"\0" * (len(body) % 2)
