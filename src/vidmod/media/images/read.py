"""Decodes an image file into frames at their stored bit depth."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from vidmod.errors import InputError
from vidmod.media.alpha import flatten_alpha
from vidmod.media.codec_logs import image_warnings
from vidmod.media.color import HLG, PQ, Color, tone_map
from vidmod.media.geometry import Orientation, Size, get_size
from vidmod.media.images import formats
from vidmod.media.planes import FramePlanes
from vidmod.media.read.integrity import PROBE_BYTES
from vidmod.media.read.recordings import find_video
from vidmod.media.read.source import (
    check_duration,
    check_pixels,
    make_corruption_error,
    make_limit_error,
)
from vidmod.media.syntax import jpeg
from vidmod.options.models import Limits
from vidmod.utils.arrays import Pixels
from vidmod.utils.progress import iter_cancelable

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by channel count
TOTAL_PIXELS_FACTOR = 4  # the limit for all frames together, as a multiple of `max_pixels`
DECODE_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
    struct.error,
)


@dataclass(frozen=True)
class ImageFrame:
    """A still image, or one frame or page of several, in its stored orientation."""

    pixels: Pixels  # rows, columns, channels
    mode: str  # a value of MODES, or CMYK, at any bit depth
    max_value: float  # the sample value of white
    orientation: Orientation
    transfer: int | None  # the H.273 code of the transfer function, if the file has one
    delay_ms: float = 0  # as stored; `start` and `end` are in seconds, as displayed
    start: float = 0
    end: float = 1

    @property
    def size(self) -> Size:
        return self.orientation.orient_size(get_size(self.pixels))

    @property
    def has_alpha(self) -> bool:
        return self.mode.endswith("A")

    def to_planes(self) -> FramePlanes:
        """Return a writable view of all channels, alpha included, as one interleaved plane."""

        def encode_color(color: Color) -> list[list[float]]:
            pixel = Image.new("RGB", (1, 1), color).convert(self.mode)
            values = np.atleast_1d(np.array(pixel)[0, 0]) / 255 * self.max_value
            return [(values if self.max_value == 1 else values.round()).tolist()]

        plane = self.pixels[..., 0] if self.mode == "L" else self.pixels
        return FramePlanes([plane], encode_color, self.orientation)

    def to_rgb(self) -> Pixels:
        """Return opaque, tone-mapped 8-bit RGB, in the stored orientation."""
        if self.mode == "CMYK":
            return np.array(self.to_pillow().convert("RGB"))
        color = self.pixels[..., :-1] if self.has_alpha else self.pixels
        if color.shape[2] == 1:
            color = color.repeat(3, 2)
        if self.transfer in (PQ, HLG):
            rgb = tone_map(color.astype(np.float32) / self.max_value, self.transfer)
        else:
            rgb = _to_uint8(color, self.max_value)
        if self.has_alpha:
            return flatten_alpha(rgb, _to_uint8(self.pixels[..., -1], self.max_value))
        return rgb

    def to_pillow(self) -> Image.Image:
        """Return an 8-bit copy."""
        size = get_size(self.pixels)
        return Image.frombytes(self.mode, size, _to_uint8(self.pixels, self.max_value).tobytes())


class ImageFile:
    """An image file whose header has been read."""

    def __init__(self, path: Path, format: str, limits: Limits) -> None:
        self.path, self.format, self.limits = path, format, limits
        with self._translate_errors():
            self.data, self.trailer = path.read_bytes(), b""  # only a JPEG's trailer is split off
            if format == "RAW" or (format == "TIFF" and formats.is_camera_raw(self.data)):
                detail = "camera raw is not supported; export it as JPEG or TIFF"
                raise InputError(detail, path=path, code="camera_raw")
            self.header = self._open_decoder()
            self.info: dict[Any, Any] = dict(self.header.info)
            check_pixels(path, self.header.size, limits)
            self.exif = self._read_exif()
            if format == "JPEG":
                self.data, self.trailer = _split_jpeg(self.data)
            # Without an EOI marker, the scan data may end with the first bytes of the trailer.
            self.has_exact_end = not self.trailer or self.data.endswith(jpeg.END)
            if format == "JPEG" and not self.data.endswith(jpeg.END):
                self.data = _append_end_marker(self.data)

    @property
    def orientation(self) -> Orientation:
        """The orientation of the decoded pixels. The TIFF and HEIF decoders apply it themselves."""
        is_applied = self.format in ("TIFF", "HEIF")
        return Orientation.from_exif(None if is_applied else self.exif.get(Base.Orientation))

    @property
    def nclx(self) -> bytes | None:
        """The H.273 primaries and transfer codes of a HEIF, AVIF or PNG file, two bytes each."""
        if self.format == "PNG" and (offset := self.data.find(b"\0\0\0\4cICP", 0, 2**16)) > 0:
            return struct.pack(">2H", *self.data[offset + 8 : offset + 10])
        if self.format == "AVIF" and (offset := self.data.find(b"colrnclx", 0, 2**16)) > 0:
            return self.data[offset + 8 : offset + 12]
        if profile := self.info.get("nclx_profile"):
            return struct.pack(
                ">2H", profile["color_primaries"], profile["transfer_characteristics"]
            )
        return None

    @property
    def bit_depth(self) -> int:
        if self.format == "PNG":
            return max(self.data[24], 8)
        if self.format == "AVIF" and (offset := self.data.find(b"av1C")) > 0:
            return {0x40: 10, 0x60: 12}.get(self.data[offset + 6] & 0x60, 8)
        if self.format == "TIFF":
            return int(np.max(self.header.tag_v2.get(Base.BitsPerSample, 8), initial=8))
        return int(self.info.get("bit_depth", 8))

    def read_frames(self, *, min_side: int | None = None) -> Iterator[ImageFrame]:
        """Yield every displayed frame. A JPEG may be downscaled, to at least `min_side` pixels."""
        with self._translate_errors():
            image, start, pixels = self._open_decoder(), 0.0, 0
            if min_side and self.format == "JPEG":
                image.draft(None, (min_side, min_side))
            # An APNG's default image and a HEIF's secondary images are not displayed.
            first = int(bool(self.info.get("default_image")))
            frame_count = 1 if self.format == "HEIF" else getattr(image, "n_frames", 1)
            animation = self._decode_high_depth_animation(first, frame_count)
            for index in iter_cancelable(range(first, frame_count)):
                if frame_count > 1:
                    image.seek(index)
                check_pixels(self.path, image.size, self.limits)
                self._check_total_pixels(pixels := pixels + math.prod(image.size))
                frame = self._decode_frame(image, index, animation)
                if frame_count > 1:
                    if self.format == "AVIF":
                        image.load()  # sets the duration
                    frame = self._set_timing(frame, image.info.get("duration") or 0, start)
                check_duration(self.path, start, self.limits)
                start = frame.end
                yield frame

    def _check_total_pixels(self, pixel_count: int) -> None:
        if pixel_count > TOTAL_PIXELS_FACTOR * self.limits.max_pixels:
            limit = f"{TOTAL_PIXELS_FACTOR} times the limit of {self.limits.max_pixels:,}"
            cause = f"its frames have more than {limit} pixels"
            raise make_limit_error(self.path, cause, "max_pixels")

    def _set_timing(self, frame: ImageFrame, delay_ms: float, start: float) -> ImageFrame:
        # Browsers display a frame of 10 ms or less for 100 ms. A TIFF page counts as 1 s.
        seconds = 1 if self.format == "TIFF" else delay_ms / 1000 if delay_ms > 10 else 0.1
        return replace(frame, delay_ms=delay_ms, start=start, end=round(start + seconds, 6))

    def _open_decoder(self) -> Any:
        file = BytesIO(self.data)
        if self.format == "HEIF":
            import pillow_heif  # slow to import

            return pillow_heif.open_heif(file, convert_hdr_to_8bit=False)
        # `Image.open` refuses a 200-megapixel photo, and reads a JPEG's appended images as frames.
        decoder_class = {"JPEG": JpegImageFile, "PNG": PngImageFile}.get(self.format)
        return decoder_class(file) if decoder_class else Image.open(file, formats=[self.format])

    def _read_exif(self) -> Image.Exif:
        exif = Image.Exif()
        try:
            if self.format == "TIFF":
                return Image.open(BytesIO(self.data)).getexif()
            exif.load(self.info.get("exif") or b"")
            exif.get(Base.Orientation)
        except DECODE_ERRORS:  # viewers ignore invalid metadata
            return Image.Exif()
        return exif

    def _decode_frame(self, image: Any, index: int, animation: list[Pixels]) -> ImageFrame:
        pixels: Pixels
        if self.format == "HEIF":
            pixels = np.array(image)
        elif self.bit_depth > 8 and not (self.format == "TIFF" and image.mode == "CMYK"):
            pixels = animation.pop(0) if animation else self._decode_high_depth_page(index)
            pixels = self._convert_high_depth(pixels)
        else:
            alpha = "A" if image.has_transparency_data else ""
            color_mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            mode = "CMYK" if image.mode == "CMYK" else color_mode + alpha
            pixels = np.array(image.convert(mode) if image.mode != mode else image)
        pixels = np.atleast_3d(pixels)
        max_value = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        if self.format == "AVIF":
            max_value = 2**self.bit_depth - 1
        return ImageFrame(
            pixels,
            "CMYK" if image.mode == "CMYK" else MODES[pixels.shape[2]],
            max_value,
            self.orientation,
            int.from_bytes(self.nclx[2:]) if self.nclx else None,
        )

    def _decode_high_depth_animation(self, first: int, end: int) -> list[Pixels]:
        """Return frames [`first`, `end`) if the file is an animation of more than 8 bits."""
        if end == 1 or self.format == "TIFF" or self.bit_depth == 8:
            return []
        self._check_total_pixels(end * math.prod(self.header.size))
        success, animation = cv2.imdecodeanimation(self._get_opencv_buffer())
        if not success or len(animation.frames) != end - first:
            raise ValueError("its frames cannot be decoded")
        return list(animation.frames)

    def _decode_high_depth_page(self, index: int) -> Pixels:
        data = self._get_opencv_buffer()
        success, pages = cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, range=(index, index + 1))
        if not success:
            raise ValueError("its pixels cannot be decoded")
        return pages[0]

    def _get_opencv_buffer(self) -> Pixels:
        """Return the file for OpenCV, which is used because Pillow reduces color to 8 bits."""
        if self.format == "PNG":
            self._open_decoder().verify()  # otherwise libpng prints its errors to stderr
        return np.frombuffer(self.data, np.uint8)

    def _convert_high_depth(self, pixels: Pixels) -> Pixels:
        if pixels.dtype not in (np.uint16, np.float32):
            raise InputError(f"{pixels.dtype} samples are not supported", path=self.path)
        if pixels.ndim == 2 and "transparency" in self.info:  # OpenCV ignores a gray color key
            is_opaque = pixels != self.info["transparency"]
            return np.dstack([pixels, np.where(is_opaque, 65535, 0).astype(np.uint16)])
        return swap_red_and_blue(pixels)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with image_warnings:
                yield
        except MemoryError:
            raise InputError("there is not enough memory to read it", path=self.path) from None
        except Image.DecompressionBombError:
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            detail = f"over the limit of {limit:,} pixels for {self.format}"
            raise InputError(detail, path=self.path, code="limit_exceeded") from None
        except UnidentifiedImageError:
            raise make_corruption_error(self.path, "its header is unreadable") from None
        except (*DECODE_ERRORS, cv2.error) as error:
            raise make_corruption_error(self.path, " ".join(str(error).split())) from None


def _split_jpeg(data: bytes) -> tuple[bytes, bytes]:
    """Return the first image in `data` and its trailer, even if no EOI marker separates them."""
    scans = (each.start for each in jpeg.iter_segments(data) if each.marker == jpeg.SOS)
    end = jpeg.find_end(data[: find_video(data, (next(scans, 0), len(data)))])
    return data[:end], data[end:]


def _append_end_marker(data: bytes) -> bytes:
    """Append a missing EOI marker. If the pixels depend on bytes after `data`, it is truncated."""
    data = data.removesuffix(b"\xff")
    plain, padded = (JpegImageFile(BytesIO(data + tail + jpeg.END)) for tail in (b"", PROBE_BYTES))
    if plain.tobytes() != padded.tobytes():
        raise ValueError("truncated")
    return data + jpeg.END


def swap_red_and_blue(pixels: Pixels) -> Pixels:
    """Convert `pixels` between RGB and OpenCV's BGR order."""
    channels = np.atleast_3d(pixels).shape[2]
    return pixels if channels < 3 else np.ascontiguousarray(pixels[..., [2, 1, 0, 3][:channels]])


def _to_uint8(pixels: Pixels, max_value: float) -> Pixels:
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    return np.asarray((pixels * np.float32(255 / max_value) + 0.5).clip(0, 255), np.uint8)
