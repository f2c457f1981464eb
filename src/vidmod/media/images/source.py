"""Presents an image file as a `MediaSource` of one or more frames."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vidmod.media.frame import ArrayFrame, Frame
from vidmod.media.geometry import get_size
from vidmod.media.images.extras import list_extra_content
from vidmod.media.images.formats import FORMATS
from vidmod.media.images.read import ImageFile, ImageFrame
from vidmod.media.read.source import EncodingInfo, MediaSource, is_sampled
from vidmod.options.models import Limits
from vidmod.report import WHOLE_FRAME, Box, MediaInfo

MIN_DECODE_SIDE = 720  # the most that models usually need; a JPEG decodes faster when downscaled


@dataclass(eq=False)
class ReducedFrame(ArrayFrame):
    """A downscaled JPEG that decodes at full size only if a caller requests more pixels."""

    decode_full: Callable[[], NDArray[np.uint8]] = field(kw_only=True)

    def to_rgb(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        reduced_width, reduced_height = self.orientation.orient_size(get_size(self.stored))
        available = reduced_width * (box[2] - box[0]), reduced_height * (box[3] - box[1])
        if width <= available[0] and height <= available[1]:
            return super().to_rgb(width, height, box)
        full_frame = ArrayFrame(self.time, self.size, self.decode_full(), self.orientation)
        return full_frame.to_rgb(width, height, box)


def _to_frame(frame: ImageFrame) -> Frame:
    return ArrayFrame(frame.start, frame.size, frame.to_rgb(), frame.orientation, end=frame.end)


def _select_between(frames: list[ImageFrame], start: float, end: float) -> list[Frame]:
    return [_to_frame(frame) for frame in frames if start < frame.start < end]


class ImageSource(MediaSource):
    def __init__(self, path: Path, format: str, limits: Limits) -> None:
        super().__init__(path, limits)
        self.image = image = ImageFile(path, format, limits)
        width, height = image.orientation.orient_size(image.header.size)
        is_animated = format != "HEIF" and getattr(image.header, "is_animated", False)
        duration = 0 if is_animated else 1
        unread = [extra.description for extra in list_extra_content(image) if extra.is_unread]
        self.media = MediaInfo(
            kind="image", width=width, height=height, duration=duration, unread=unread or None
        )
        suffix = next(suffix for suffix, name in FORMATS.items() if name == format)
        self.encoding = EncodingInfo(suffix, format.lower(), image.header.mode)

    def _decode_frames(self, rate: float | None) -> Generator[Frame]:
        size, end, count = (self.media.width, self.media.height), 0.0, 0
        skipped: list[ImageFrame] = []
        for frame in self.image.read_frames(min_side=MIN_DECODE_SIDE):
            end, count = frame.end, count + 1
            if self.image.format == "JPEG" and frame.size != size:
                decode_full = cache(lambda: next(self.image.read_frames()).to_rgb())
                rgb, orientation = frame.to_rgb(), frame.orientation
                yield ReducedFrame(0, size, rgb, orientation, decode_full=decode_full, end=end)
            elif is_sampled(frame.start, frame.end, rate):
                yield replace(_to_frame(frame), read_between=partial(_select_between, skipped))
                skipped = []
            else:
                skipped.append(frame)
        if skipped:
            yield replace(_to_frame(skipped[-1]), read_between=partial(_select_between, skipped))
        self.media = self.media.replace(duration=end, frame_rate=count / end if count > 1 else None)
