"""Encodes image frames in each supported format."""

import re
import struct
import zlib
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from itertools import count
from typing import Any

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base

from vidmod.media.geometry import get_size
from vidmod.media.images import repack
from vidmod.media.images.metadata import ImageMetadata
from vidmod.media.images.read import ImageFile, ImageFrame, swap_red_and_blue
from vidmod.media.syntax.chunks import build_png_chunk, iter_png_chunks
from vidmod.media.syntax.jpeg import EXIF_PREFIX
from vidmod.utils.arrays import Pixels

QUALITY = 92
HEIF_QUALITY = 68  # x265's quality scale is steeper
TRANSPARENT_INDEX = 255  # in a GIF's palette
PHOTOMETRIC = {"L": 1, "RGB": 2, "CMYK": 5}
HEIF_INFO_KEYS = (
    *("nclx_profile", "icc_profile_type", "pixel_aspect_ratio", "tiling", "content_light_level"),
    *("mastering_display_colour_volume", "ambient_viewing_environment", "chroma", "bit_depth"),
)


@dataclass(frozen=True)
class EncodeRequest:
    """The frames and metadata to encode, and the file that they came from."""

    source: ImageFile
    format: str
    frames: list[ImageFrame]
    metadata: ImageMetadata
    profile: bytes | None

    @property
    def keeps_format(self) -> bool:
        """Whether the output has the source's format, and so can reuse its encoder settings."""
        return self.format == self.source.format

    @property
    def loop_count(self) -> int:
        """How often an animation plays; 0 means forever."""
        return int(self.source.info.get("loop", self.source.format == "GIF"))

    @property
    def is_high_depth(self) -> bool:
        return self.frames[0].max_value != 255


def encode_image(request: EncodeRequest) -> bytes:
    if request.format == "HEIF":
        return _encode_heif(request)
    if request.format == "TIFF":
        return _encode_tiff(request)
    data = _encode_with_opencv(request) if request.is_high_depth else _encode_with_pillow(request)
    if request.format == "PNG":
        return repack.repack_png(
            data, request.metadata, request.source.data if request.keeps_format else None
        )
    if request.format == "JPEG":
        return repack.repack_jpeg(data, request.metadata)
    nclx = request.source.nclx
    if request.format == "AVIF" and nclx and request.frames[0].transfer is not None:
        # Neither encoder accepts primaries or a transfer function, and both are only tags.
        return re.sub(rb"(?s)(?<=colrnclx)....", lambda _: nclx, data)
    return data


def _encode_with_pillow(request: EncodeRequest) -> bytes:
    source, info = request.source, request.source.info
    images = [frame.to_pillow() for frame in request.frames]
    first, *rest = images = list(map(_to_palette, images)) if request.format == "GIF" else images
    options: dict[str, Any] = {"icc_profile": request.profile}
    options |= {"exif": request.metadata.exif_bytes, "xmp": request.metadata.xmp}
    if "dpi" in info:
        options["dpi"] = info["dpi"]
    if rest:
        options |= {"save_all": True, "append_images": rest}
        options["duration"] = [frame.delay_ms for frame in request.frames]
        # A GIF without a loop count plays once.
        if "loop" in info or request.format != "GIF":
            options["loop"] = request.loop_count
    match request.format:
        case "JPEG" if request.keeps_format:  # the same tables limit the generation loss
            options["qtables"] = source.header.quantization
            options["subsampling"] = JpegImagePlugin.get_sampling(source.header)
            options["progressive"] = bool(info.get("progressive"))
        case "JPEG" | "AVIF":
            options |= {"quality": QUALITY, "speed": 8}
        case "WEBP":
            lossless = source.format in ("PNG", "GIF") or (
                request.keeps_format and b"VP8L" in source.data[:4096]
            )
            # Next to a blurred region, the slower methods smear detail at any quality.
            options |= {"lossless": lossless, "quality": QUALITY, "method": 2}
        case "GIF" if any(image.has_transparency_data for image in images):
            options["disposal"] = 2  # otherwise earlier frames would show through
    file = BytesIO()
    first.save(file, request.format, **options)
    return file.getvalue()


def _to_palette(image: Image.Image) -> Image.Image:
    """Convert `image` for a GIF. Given an alpha channel, Pillow would choose a coarse palette."""
    mask = image.getchannel("A").point(lambda a: 255 * (a < 128)) if "A" in image.mode else None
    if mask is None or not mask.getbbox():
        return image.convert("RGB")
    indexed = image.convert("RGB").quantize(TRANSPARENT_INDEX)
    indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
    indexed.paste(TRANSPARENT_INDEX, mask=mask)
    indexed.info["transparency"] = TRANSPARENT_INDEX
    return indexed


def _to_uint16(frame: ImageFrame, max_value: int = 65535) -> Pixels:
    if frame.max_value == max_value:
        return frame.pixels
    return (
        (frame.pixels * np.float32(max_value / frame.max_value))
        .round()
        .clip(0, max_value)
        .astype(np.uint16)
    )


def _encode_with_opencv(request: EncodeRequest) -> bytes:
    """Encode a PNG or AVIF with more than 8 bits per sample."""
    bits = 16 if request.format == "PNG" else 10 if request.source.bit_depth == 10 else 12
    frames = [_to_uint16(frame, 2**bits - 1) for frame in request.frames]
    frames = [
        swap_red_and_blue(each[..., [0, 0, 0, 1]] if each.shape[2] == 2 else each)
        for each in frames
    ]
    if len({each.shape for each in frames}) > 1:
        raise ValueError("its frames differ in size")
    tags = {
        cv2.IMAGE_METADATA_EXIF: request.metadata.exif_bytes.removeprefix(EXIF_PREFIX),
        cv2.IMAGE_METADATA_XMP: request.metadata.xmp,
        cv2.IMAGE_METADATA_ICCP: request.profile,
    }
    arrays = {key: np.frombuffer(data, np.uint8) for key, data in tags.items() if data}
    options = [cv2.IMWRITE_PNG_COMPRESSION, 3]
    if request.format == "AVIF":
        options = [cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_QUALITY, QUALITY]
    if request.format == "AVIF" and len(frames) > 1:
        animation = cv2.Animation(request.loop_count)
        animation.frames = frames
        animation.durations = [round(frame.delay_ms) or 100 for frame in request.frames]
        results = [cv2.imencodeanimation(".avif", animation, options)]
    else:
        suffix, keys, values = f".{request.format.lower()}", list(arrays), list(arrays.values())
        results = [cv2.imencodeWithMetadata(suffix, each, keys, values, options) for each in frames]
    if not all(success for success, _ in results):
        raise ValueError("the encoder failed")
    files = [data.tobytes() for _, data in results]
    return _build_apng(request, files) if len(files) > 1 else files[0]


def _build_apng(request: EncodeRequest, files: list[bytes]) -> bytes:
    """Join the PNG `files` into an animation, which OpenCV would reduce to 8 bits."""
    headers = [chunk for id, chunk in iter_png_chunks(files[0]) if id not in (b"IDAT", b"IEND")]
    bodies, sequence = [struct.pack(">4s2I", b"acTL", len(files), request.loop_count)], count()
    for index, (frame, file) in enumerate(zip(request.frames, files, strict=True)):
        delay = Fraction(frame.delay_ms / 1000).limit_denominator(1000).as_integer_ratio()
        size = get_size(frame.pixels)
        bodies.append(struct.pack(">4s3I8x2H2x", b"fcTL", next(sequence), *size, *delay))
        pixels = b"".join(chunk[8:-4] for id, chunk in iter_png_chunks(file) if id == b"IDAT")
        bodies.append((b"fdAT" + next(sequence).to_bytes(4) if index else b"IDAT") + pixels)
    return b"".join([files[0][:8], *headers, *map(build_png_chunk, [*bodies, b"IEND"])])


def _encode_tiff(request: EncodeRequest) -> bytes:
    """Write one strip per page. Pillow cannot encode 16-bit color; OpenCV drops the ICC profile."""
    file = BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for frame in request.frames:
            pixels = (
                _to_uint16(frame)
                if request.is_high_depth and not request.keeps_format
                else frame.pixels
            )
            rows, columns, channels = pixels.shape
            strip = zlib.compress(pixels.astype(pixels.dtype.newbyteorder("<")).tobytes(), 3)
            tags = TiffImagePlugin.ImageFileDirectory_v2()
            if frame is request.frames[0]:
                tags.update(request.metadata.exif)
                tags.update({Base.XMLPacket: request.metadata.xmp} if request.metadata.xmp else {})
            tags.update(
                {
                    Base.ImageWidth: columns,
                    Base.ImageLength: rows,
                    Base.BitsPerSample: (8 * pixels.itemsize,) * channels,
                    Base.SampleFormat: ("uif".index(pixels.dtype.kind) + 1,) * channels,
                    Base.SamplesPerPixel: channels,
                    Base.Compression: 8,  # deflate
                    Base.PhotometricInterpretation: PHOTOMETRIC[frame.mode.rstrip("A")],
                    Base.RowsPerStrip: rows,
                    Base.StripOffsets: 0,  # relative to the end of the directory
                    Base.StripByteCounts: len(strip),
                }
            )
            if frame.has_alpha:
                tags[Base.ExtraSamples] = 2
            if request.profile:
                tags[Base.InterColorProfile] = request.profile
            tags.save(writer)
            writer.write(strip)
            writer.newFrame()
    return file.getvalue()


def _encode_heif(request: EncodeRequest) -> bytes:
    import pillow_heif  # slow to import

    frame, file = request.frames[0], BytesIO()
    pixels = _to_uint16(frame) if request.is_high_depth else frame.pixels
    options = {
        key: request.source.info[key]
        for key in HEIF_INFO_KEYS
        if request.keeps_format and key in request.source.info
    }
    # The encoder reads the color description from top-level keys, not from `nclx_profile`.
    options |= options.get("nclx_profile") or {}
    if nclx := request.source.nclx:
        options["color_primaries"] = int.from_bytes(nclx[:2])
        options["transfer_characteristics"] = int.from_bytes(nclx[2:])
    pillow_heif.encode(
        frame.mode + (";16" if request.is_high_depth else ""),
        get_size(pixels),
        pixels.tobytes(),
        file,
        quality=HEIF_QUALITY,
        enc_params={"preset": "ultrafast"},
        exif=request.metadata.exif_bytes or None,
        xmp=request.metadata.xmp or None,
        icc_profile=request.profile,
        **options,
    )
    return file.getvalue()
