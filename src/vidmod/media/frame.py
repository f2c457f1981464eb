"""A frame as displayed, which converts itself lazily to the arrays that models need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.media.alpha import flatten_alpha
from vidmod.media.color import YuvFormat
from vidmod.media.geometry import UPRIGHT, ImagePyramid, Orientation, Size, get_size, get_slices
from vidmod.media.planes import get_planes, to_planar_yuv
from vidmod.report import WHOLE_FRAME, Box
from vidmod.utils.arrays import Pixels

# Returns the frames strictly between two times, or None if they are unavailable.
type RangeReader = Callable[[float, float], list[Frame] | None]
# Returns the middle one of those frames at a lower cost, or None if it cannot.
type MiddleReader = Callable[[float, float], Frame | None]


@dataclass(eq=False)
class Frame(ABC):
    """A frame that converts its pixels on demand, and stays valid while it is referenced."""

    time: float  # seconds from the first frame
    size: Size
    end: float = field(default=0, kw_only=True)  # the next decoded frame's time; at least `time`
    read_between: RangeReader | None = field(default=None, kw_only=True, repr=False)
    read_middle: MiddleReader | None = field(default=None, kw_only=True, repr=False)
    # The last keyframe since the previous sample, preceded by the frame just before it.
    keyframe_pair: tuple[Frame, Frame] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        self.end = max(self.end, self.time)

    @abstractmethod
    def to_gray(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        """Return the luma of `box` at `width` x `height`: upright, full range and tone-mapped."""

    @abstractmethod
    def to_rgb(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        """Return the pixels of `box` at `width` x `height`: upright, opaque and tone-mapped."""

    def read_preceding(self, since: float) -> list[Frame] | None:
        """Return the frames between time `since` and this frame, or None if they are unavailable.

        A video is decoded again from the preceding keyframe.
        """
        return self.read_between(since, self.time) if self.read_between else None

    def read_intermediate(self, since: float) -> Frame | None:
        """Return the middle frame of `read_preceding(since)`, if there is any."""
        if self.read_middle and (frame := self.read_middle(since, self.time)):
            return frame
        skipped = self.read_preceding(since)
        return skipped[len(skipped) // 2] if skipped else None

    def to_thumbnail(self, max_side: int) -> NDArray[np.uint8]:
        """Return the frame in RGB at its own aspect ratio, at most `max_side` pixels long."""
        scale = min(max_side / max(self.size), 1)
        width, height = (max(round(side * scale), 1) for side in self.size)
        return self.to_rgb(width, height)

    @staticmethod
    def from_array(rgb: NDArray[np.uint8], time: float = 0) -> Frame:
        """Wrap `rgb`, an upright array of shape (height, width, 3), as the frame at `time`."""
        return ArrayFrame(time, get_size(rgb), rgb)


@dataclass(eq=False)
class ArrayFrame(Frame):
    stored: NDArray[np.uint8]
    orientation: Orientation = UPRIGHT

    def to_gray(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        return np.asarray(cv2.cvtColor(self.to_rgb(width, height, box), cv2.COLOR_RGB2GRAY))

    def to_rgb(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        return _crop_and_resize(ImagePyramid(self.stored), self.orientation, (width, height), box)


@dataclass(eq=False)
class DecodedFrame(Frame):
    stored: av.VideoFrame
    orientation: Orientation

    @cached_property
    def _yuv(self) -> tuple[list[ImagePyramid], YuvFormat]:
        frame = to_planar_yuv(self.stored)
        return list(map(ImagePyramid, get_planes(frame))), YuvFormat.from_frame(frame)

    @cached_property
    def _flattened(self) -> Frame | None:
        """The frame with its alpha plane flattened, or None if it is opaque."""
        pyramids, yuv_format = self._yuv
        planes, max_value = [each.pixels for each in pyramids], 2**yuv_format.bits - 1
        if len(planes) < 4 or planes[3].min() >= max_value:
            return None
        yuv = cv2.merge([cv2.resize(plane, planes[0].shape[::-1]) for plane in planes[:3]])
        alpha = cv2.convertScaleAbs(planes[3], alpha=255 / max_value)
        rgb = flatten_alpha(yuv_format.to_rgb(yuv), alpha)
        return ArrayFrame(self.time, self.size, rgb, self.orientation)

    def to_gray(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        if self._flattened:
            return self._flattened.to_gray(width, height, box)
        (luma, *_), yuv_format = self._yuv
        return yuv_format.to_gray(_crop_and_resize(luma, self.orientation, (width, height), box))

    def to_rgb(self, width: int, height: int, box: Box = WHOLE_FRAME) -> NDArray[np.uint8]:
        if self._flattened:
            return self._flattened.to_rgb(width, height, box)
        planes, yuv_format = self._yuv
        crops = [_crop_and_resize(p, self.orientation, (width, height), box) for p in planes[:3]]
        return yuv_format.to_rgb(cv2.merge(crops))


def _crop_and_resize(
    stored: ImagePyramid, orientation: Orientation, size: Size, box: Box
) -> Pixels:
    if box != WHOLE_FRAME:
        pixels = stored.pixels
        stored = ImagePyramid(pixels[get_slices(pixels, orientation.to_stored_box(box))])
    return orientation.to_upright(stored.resize(orientation.orient_size(size)))
