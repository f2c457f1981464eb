"""Creates images, H.264 clips and ProRes mattes from NumPy arrays."""

import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from numpy.typing import NDArray
from PIL import Image

from vidmod.errors import InputError, OutputError, UsageError
from vidmod.media.geometry import Size, resize_image
from vidmod.media.planes import get_planes
from vidmod.media.read.source import TOLERANCE_SECONDS
from vidmod.media.write.mux import open_output
from vidmod.utils.files import write_atomically

TIME_BASE = Fraction(1, 90_000)
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
MATTE_PIXEL_FORMAT, PRORES_4444_PROFILE = "yuva444p10le", "4"
MIN_MATTE_TIMESCALE = 10_000  # ticks per second
# Conversions of 8-bit matte values to 10-bit samples.
LUMA_LUT = np.linspace(64, 940, 256).round().astype(np.uint16)
ALPHA_LUT = np.linspace(0, 1023, 256).round().astype(np.uint16)
NEUTRAL_CHROMA = 512


def save_image(
    pixels: NDArray[np.uint8], file: Path | IO[bytes], *, format: str = "JPEG", quality: int = 90
) -> None:
    """Save RGB, RGBA or gray `pixels`. A path is written atomically, in its suffix's format."""
    if not isinstance(file, Path):
        Image.fromarray(pixels).save(file, format, quality=quality)
    elif (suffix_format := Image.registered_extensions().get(file.suffix.lower())) in Image.SAVE:
        with write_atomically(file) as temporary_path:
            Image.fromarray(pixels).save(temporary_path, suffix_format, quality=quality)
    else:
        detail = f"{file.suffix!r} is not an image extension; use .png or .jpg"
        raise OutputError(detail, path=file, code="unsupported_extension")


def save_lossless_image(image: Image.Image | NDArray[np.uint8], path: Path) -> None:
    """Save every frame of `image`, with its EXIF data, to `path` as PNG or TIFF."""
    if isinstance(image, np.ndarray):
        has_valid_shape = image.ndim == 2 or image.shape[2:] in ((3,), (4,))
        if image.dtype != np.uint8 or not has_valid_shape or not image.size:
            raise UsageError(
                "an array must be one uint8 image of shape (height, width), (height, width, 3) or"
                f" (height, width, 4); got {image.dtype} of shape {image.shape}",
                code="invalid_array",
            )
        image = Image.fromarray(image)
    try:
        format = "PNG" if image.mode in PNG_MODES and image.format != "TIFF" else "TIFF"
        image.save(path, format, save_all=True, exif=image.getexif(), compress_level=1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {error}", path=path) from None


def write_frames(
    path: Path, frames: Iterable[tuple[float, NDArray[np.uint8]]], *, crf: int = 20
) -> None:
    """Write `frames`, pairs of increasing seconds and RGB or gray pixels, as an H.264 MP4.

    Every frame is scaled to the size of the first, rounded up to even dimensions.
    """
    with write_atomically(path) as temporary_path, open_output(temporary_path, "mp4") as container:
        # Without B-frames, packets are in display order, so each lasts until the next.
        options = {"preset": "veryfast", "crf": str(crf), "bf": "0", "g": "60"}
        stream = container.add_stream("libx264", options=options, time_base=TIME_BASE)
        context = stream.codec_context
        context.thread_type = av.codec.context.ThreadType.FRAME
        set_bt709(context)
        reformatter = av.video.reformatter.VideoReformatter()
        last_pts, duration = None, TIME_BASE.denominator // 25
        for seconds, pixels in frames:
            pts = round(seconds * TIME_BASE.denominator)
            if last_pts is None:
                context.height, context.width = (side + side % 2 for side in pixels.shape[:2])
            else:
                duration = max(pts - last_pts, 1)
                pts = last_pts + duration
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24"),
                context.width,
                context.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                src_color_range=ColorRange.JPEG,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts, frame.time_base, last_pts = pts, context.time_base, pts
            container.mux(stream.encode(frame))
        if last_pts is None:
            raise OutputError("there are no frames to write", path=path, code="no_frames")
        for packet in stream.encode(None):
            packet.duration = duration
            container.mux(packet)


def write_prores_matte(
    path: Path,
    mattes: Iterable[tuple[float, float, NDArray[np.uint8]]],
    size: Size,
    frame_rate: float,
    timecode: str | None = None,
) -> None:
    """Write `mattes` (start seconds, end seconds, mask) to the luma and alpha of ProRes 4444."""
    size = size[0] + size[0] % 2, size[1] + size[1] % 2
    rate = Fraction(frame_rate).limit_denominator(1001)
    timescale = rate.numerator * math.ceil(MIN_MATTE_TIMESCALE / rate.numerator)

    def to_pts(seconds: float) -> int:
        """Snap rounded times to the frame grid, because video editors expect a constant rate."""
        snapped = round(seconds * frame_rate) / rate
        return round(
            timescale * (snapped if abs(snapped - seconds) < TOLERANCE_SECONDS else seconds)
        )

    with write_atomically(path) as temporary_path, open_output(temporary_path, "mov") as container:
        stream = container.add_stream("prores_aw", rate)
        stream.time_base = time_base = Fraction(1, timescale)
        stream.metadata.update({"timecode": timecode} if timecode else {})
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt = size, MATTE_PIXEL_FORMAT
        context.thread_count = 1  # so that `encode` returns each packet immediately
        context.options = {"profile": PRORES_4444_PROFILE}
        set_bt709(context)
        container.start_encoding()
        previous, data = None, b""
        for start, end, matte in mattes:
            if to_pts(end) <= to_pts(start):  # a reordered frame of a corrupt video
                continue
            # ProRes is intra-only, so an unchanged matte reuses the previous packet's data.
            if previous is None or not np.array_equal(matte, previous):
                previous, data = matte, bytes(context.encode(_make_matte_frame(matte, size))[0])
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, True
            packet.pts = packet.dts = to_pts(start)
            packet.duration = to_pts(end) - to_pts(start)
            container.mux_one(packet)


def set_bt709(target: av.VideoCodecContext | av.VideoFrame) -> None:
    target.colorspace, target.color_range = Colorspace.ITU709, ColorRange.MPEG
    target.color_primaries, target.color_trc = ColorPrimaries.BT709, ColorTrc.BT709


def _make_matte_frame(matte: NDArray[np.uint8], size: Size) -> av.VideoFrame:
    matte, frame = resize_image(matte, size), av.VideoFrame(*size, MATTE_PIXEL_FORMAT)
    set_bt709(frame)
    luma, cb, cr, alpha = get_planes(frame)
    luma[:], alpha[:] = cv2.LUT(matte, LUMA_LUT), cv2.LUT(matte, ALPHA_LUT)
    cb[:] = cr[:] = NEUTRAL_CHROMA
    return frame
