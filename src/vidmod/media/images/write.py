"""Redacts an image and writes it, in its own format or another."""

from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageCms

from vidmod.errors import OutputError
from vidmod.media.codec_logs import image_warnings
from vidmod.media.color import HLG, PQ
from vidmod.media.editing import CUT_FALLBACK_NOTE, FrameEditor
from vidmod.media.geometry import UPRIGHT
from vidmod.media.images.encode import EncodeRequest, encode_image
from vidmod.media.images.extras import list_extra_content
from vidmod.media.images.formats import FORMATS
from vidmod.media.images.metadata import filter_metadata
from vidmod.media.images.read import ImageFile, ImageFrame
from vidmod.media.images.repack import REPACKERS
from vidmod.options.models import WriteOptions
from vidmod.report import OutputInfo

MULTI_FRAME_FORMATS = ("GIF", "WEBP", "PNG", "AVIF", "TIFF")
HIGH_DEPTH_FORMATS = ("PNG", "TIFF", "HEIF", "AVIF")
OPAQUE_FORMATS = ("JPEG", "BMP")
CMYK_FORMATS = ("JPEG", "TIFF")


@image_warnings
def write_image(
    image: ImageFile, output: Path, temp_path: Path, editor: FrameEditor, options: WriteOptions
) -> OutputInfo:
    """Write the redacted `image` to `temp_path`, in the format that the name `output` implies."""
    keeps_suffix = output.suffix.lower() == image.path.suffix.lower()
    format = image.format if keeps_suffix else FORMATS[output.suffix.lower()]
    keeps_format = format == image.format
    metadata = filter_metadata(image, format, keep_location=options.keep_location)
    extras = [extra.description for extra in list_extra_content(image)]
    dropped = list(dict.fromkeys(metadata.dropped + extras))
    can_copy = keeps_format and image.has_exact_end
    can_copy &= not (options.reencode or image.info.get("default_image"))
    if can_copy and format in REPACKERS and not editor.should_redact(0, np.inf):
        with suppress(ValueError):
            temp_path.write_bytes(REPACKERS[format](image.data, metadata))
            return OutputInfo(path=str(output), method="copied", dropped=dropped)

    frames, profile = list(image.read_frames()), image.info.get("icc_profile") or None
    kept = [frame for frame in frames if not editor.should_cut(frame.start, frame.end)]
    cut_count, changed = len(frames) - len(kept), []
    if cut_count:
        changed.append(f"{cut_count} of {len(frames)} frames cut" if kept else CUT_FALLBACK_NOTE)
    frames = kept or frames
    if len(frames) > 1 and format not in MULTI_FRAME_FORMATS:
        detail = f"cannot hold {len(frames)} frames; try .gif, .webp or .tif"
        raise OutputError(detail, path=output, code="single_frame_format")
    for frame in frames:
        editor.redact_planes(frame.to_planes(), frame.start, frame.end)
    original = frames[0]
    high_depth = format in HIGH_DEPTH_FORMATS
    if format == "AVIF" and len(frames) > 1 and (metadata.exif or metadata.xmp or profile):
        high_depth = False  # OpenCV's animation encoder stores no metadata
    frames = [
        _convert_frame(frame, format, profile, high_depth=high_depth, upright=not keeps_format)
        for frame in frames
    ]
    # An ICC profile is valid for only one color model.
    keeps_model = frames[0].mode.rstrip("A") == original.mode.rstrip("A")
    keeps_profile = keeps_model and format not in ("GIF", "BMP")
    losses = {
        "transparency": original.has_alpha and not frames[0].has_alpha,
        "depth beyond 8 bits": original.max_value != frames[0].max_value,
        "colour profile": profile and not keeps_profile,
    }
    request = EncodeRequest(image, format, frames, metadata, profile if keeps_profile else None)
    try:
        data = encode_image(request)
    except (OSError, ValueError, RuntimeError, cv2.error) as error:
        detail = f"cannot be encoded as {format} ({' '.join(str(error).split())}); try .png"
        raise OutputError(detail, path=output, code="encode_failed") from None
    temp_path.write_bytes(data)
    dropped += [name for name, is_lost in losses.items() if is_lost]
    return OutputInfo(
        path=str(output),
        method="reencoded",
        dropped=dropped,
        changed=changed,
        cuts_skipped=None if kept else True,
    )


def _convert_frame(
    frame: ImageFrame, format: str, profile: bytes | None, *, high_depth: bool, upright: bool
) -> ImageFrame:
    """Convert `frame` to a bit depth and mode that `format` supports."""
    if upright:
        pixels = frame.orientation.to_upright(frame.pixels)
        frame = replace(frame, pixels=pixels, orientation=UPRIGHT)
    if frame.max_value != 255 and not high_depth:
        pixels = frame.to_rgb() if frame.mode == "RGB" else np.array(frame.to_pillow())
        is_tone_mapped = frame.mode == "RGB" and frame.transfer in (PQ, HLG)
        transfer = None if is_tone_mapped else frame.transfer
        frame = replace(frame, pixels=np.atleast_3d(pixels), max_value=255, transfer=transfer)
    if frame.mode == "CMYK" and format not in CMYK_FORMATS:
        image = frame.to_pillow()
        with suppress(ImageCms.PyCMSError):  # without a valid profile, `convert` is used
            cmyk, srgb = BytesIO(profile or b""), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, cmyk, srgb, outputMode="RGB") or image
        frame = replace(frame, pixels=np.array(image.convert("RGB")), mode="RGB")
    if frame.mode.startswith("L") and format == "WEBP":
        mode = frame.mode.replace("L", "RGB")
        frame = replace(frame, pixels=np.array(frame.to_pillow().convert(mode)), mode=mode)
    if frame.has_alpha and format in OPAQUE_FORMATS:
        opacity = frame.pixels[..., -1:] / np.float32(255)
        on_white = (frame.pixels[..., :-1] * opacity + 255 * (1 - opacity)).round().astype(np.uint8)
        frame = replace(frame, pixels=on_white, mode=frame.mode[:-1])
    return frame
