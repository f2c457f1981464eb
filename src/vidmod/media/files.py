"""The entry points that open and write a file, whether it is a video or an image."""

import os
import stat
from pathlib import Path

from vidmod.errors import InputError, NotMediaError, OutputError
from vidmod.media.editing import FrameEditor, SubtitleMasks
from vidmod.media.images import FORMATS, ImageFile, ImageSource, identify_format, write_image
from vidmod.media.read.container import DEMUXERS
from vidmod.media.read.recordings import map_file
from vidmod.media.read.source import MediaSource
from vidmod.media.read.video import VideoSource
from vidmod.media.syntax import heif, jpeg
from vidmod.media.write.output_format import MUXERS
from vidmod.media.write.rewrite import VideoWriter
from vidmod.options.models import DEFAULT_LIMITS, Limits, WriteOptions
from vidmod.report import OutputInfo
from vidmod.utils.files import check_overwrite, ensure_unchanged, get_fingerprint, write_atomically
from vidmod.utils.progress import Progress, ignore_progress

FALLBACK_SUFFIXES = {".dav": DEMUXERS["dhav"]}  # output suffixes for read-only formats
SUFFIXES = frozenset([*MUXERS, *FORMATS, *FALLBACK_SUFFIXES])
MOTION_JPEG_BYTES = 2**25  # enough for the first two frames
COMMON_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".jpg", ".png", ".webp", ".gif", ".tif")


def open_media(path: Path, limits: Limits = DEFAULT_LIMITS) -> MediaSource:
    """Open the video or image at `path`. Its content, not its name, determines the format."""
    format = _read_image_format(path)
    return ImageSource(path, format, limits) if format else VideoSource(path, limits)


def is_media_file(path: Path) -> bool:
    """Return True if `path` is a video or an image, or is unreadable and so might be one."""
    try:
        with open_media(path):
            return True
    except InputError as error:
        return not isinstance(error, NotMediaError)


def get_output_name(name: str) -> str:
    """Return `name`, with another suffix if its format cannot be written."""
    stem, dot, suffix = name.rpartition(".")
    return stem + FALLBACK_SUFFIXES.get(dot + suffix.lower(), dot + suffix)


def check_output(source: Path, output: Path, *, force: bool = False) -> None:
    """Raise the `OutputError` that writing `source` to `output` would, before any work is done."""
    kind, suffixes = ("an image", FORMATS) if _read_image_format(source) else ("a video", MUXERS)
    try:
        if output.is_dir():
            raise OutputError("is a directory", path=output, code="output_is_directory")
        check_overwrite(output, [source], force=force)
        directory = next(parent for parent in output.absolute().parents if parent.exists())
    except OSError as error:
        raise OutputError(f"cannot be written: {error.strerror}", path=output) from None
    if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        detail = f"cannot be written: {directory} is not a writable directory"
        raise OutputError(detail, path=output, code="directory_not_writable")
    if output.suffix.lower() not in (source.suffix.lower(), *suffixes):
        examples = ", ".join(suffix for suffix in COMMON_SUFFIXES if suffix in suffixes)
        detail = f"not a name for {kind}; use a suffix such as {examples}"
        raise OutputError(detail, path=output, code="unsupported_suffix")


def write_media(
    source: Path,
    output: Path,
    editor: FrameEditor,
    options: WriteOptions,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress = ignore_progress,
    *,
    fingerprint: str | None = None,
    subtitle_masks: SubtitleMasks | None = None,
) -> OutputInfo:
    """Write `source` to `output` atomically, with the redactions of `editor`.

    Args:
        fingerprint: The strict fingerprint of `source` when it was scanned; by default, now.
        subtitle_masks: The text to mask. Unless it is None, unreadable subtitles are dropped.

    Raises:
        InputError: `source` is unreadable, or has changed.
        OutputError: `output` cannot be written.
    """
    check_output(source, output, force=options.force)
    with (
        write_atomically(output) as temp_path,
        ensure_unchanged(source, fingerprint or get_fingerprint(source, strict=True)),
    ):
        if format := _read_image_format(source):
            image = ImageFile(source, format, limits)
            result = write_image(image, output, temp_path, editor, options)
        else:
            writer = VideoWriter(
                source, output, temp_path, editor, options, limits, progress, subtitle_masks
            )
            result = writer.write_output()
        check_output(source, output, force=options.force)  # it may have been created meanwhile
    return result


def _read_image_format(path: Path) -> str | None:
    """Return the image format of `path`, or None if it may be a video."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise NotMediaError("not a regular file", path=path, code="not_regular_file")
        with path.open("rb") as file:
            header = file.read(64)
            is_jpeg = header.startswith(jpeg.SIGNATURE)
            if is_jpeg and jpeg.is_motion_jpeg(header + file.read(MOTION_JPEG_BYTES)):
                return None
        if (format := identify_format(header)) == "HEIF":
            with map_file(path) as data:
                if heif.has_only_tracks(data):  # libheif decodes only items
                    return None
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from None
    if not header:
        raise NotMediaError("the file is empty", path=path, code="empty_file")
    return format
