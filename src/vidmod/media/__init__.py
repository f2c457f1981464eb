"""Reads and writes videos and images. No other package uses a codec."""

from vidmod.media.editing import FrameEditor
from vidmod.media.files import (
    SUFFIXES,
    check_output,
    get_output_name,
    is_media_file,
    open_media,
    write_media,
)
from vidmod.media.frame import Frame
from vidmod.media.planes import FramePlanes
from vidmod.media.read.source import MediaSource
from vidmod.media.write.create import save_image, save_lossless_image, write_frames

__all__ = [
    "SUFFIXES",
    "Frame",
    "FrameEditor",
    "FramePlanes",
    "MediaSource",
    "check_output",
    "get_output_name",
    "is_media_file",
    "open_media",
    "save_image",
    "save_lossless_image",
    "write_frames",
    "write_media",
]
