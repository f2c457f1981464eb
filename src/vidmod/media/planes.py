"""Writable views of a frame's planes, in their stored orientation and bit depth."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Colorspace

from vidmod.media.color import BT601, BT709, BT2020, Color, YuvFormat
from vidmod.media.geometry import UPRIGHT, Orientation
from vidmod.utils.arrays import Pixels

PLANAR_YUV = re.compile(r"yuv[aj]?4\d\dp(\d+le)?")
COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
COLORSPACES = {BT709: Colorspace.ITU709, BT601: Colorspace.ITU601, BT2020: Colorspace.BT2020}
SDR_TAG = 1  # the H.273 code of both BT.709's primaries and its transfer function
PLANAR_GRAY = re.compile(r"gray(\d+le)?")


@dataclass(frozen=True)
class FramePlanes:
    """Every channel of a frame, alpha included, for editing in place."""

    planes: Sequence[Pixels]  # the first has the frame's full size
    # Returns the sample value of an opaque RGB color for each plane.
    encode_color: Callable[[Color], Sequence[float | Sequence[float]]]
    orientation: Orientation = UPRIGHT

    @classmethod
    def from_frame(cls, frame: VideoFrame, orientation: Orientation) -> Self:
        """Wrap `frame`, which must be planar and writable."""
        yuv_format = YuvFormat.from_frame(frame)
        max_value = 2**yuv_format.bits - 1

        def encode_color(color: Color) -> list[int]:
            if frame.format.is_rgb:  # stored as green, blue, red
                return [round(color[index] * max_value / 255) for index in (1, 2, 0)] + [max_value]
            return [*yuv_format.encode_color(color), max_value]

        return cls(get_planes(frame), encode_color, orientation)


def to_planar(frame: VideoFrame) -> VideoFrame:
    """Return `frame` in a planar pixel format of its own color model."""
    if frame.format.is_rgb or frame.format.has_palette:
        return frame.reformat(format=_get_planar_format("gbr{}p", frame))
    return frame if PLANAR_GRAY.fullmatch(frame.format.name) else to_planar_yuv(frame)


def to_planar_yuv(frame: VideoFrame) -> VideoFrame:
    """Return `frame` itself if it is planar YUV, as nearly all video is; otherwise a conversion."""
    if PLANAR_YUV.fullmatch(frame.format.name):
        return frame
    name = _get_planar_format("yuv{}444p", frame)
    if frame.format.is_rgb or frame.format.has_palette:
        matrix, color_range = Colorspace.ITU709, ColorRange.MPEG
        return frame.reformat(format=name, dst_colorspace=matrix, dst_color_range=color_range)
    return frame.reformat(format=name)


def convert_colors(frame: VideoFrame, target: VideoFrame) -> VideoFrame:
    """Return `frame` with the color tags of `target`, and samples that look the same under them."""
    frame, new = to_planar_yuv(frame), YuvFormat.from_frame(target)
    old = YuvFormat.from_frame(frame)
    maps_transfer = old.transfer != new.transfer and (old.is_hdr or new.is_hdr)
    if maps_transfer and not old.is_hdr:  # the scaler needs explicit tags
        frame.color_trc = frame.color_primaries = SDR_TAG
    trc, primaries = (target.color_trc, target.color_primaries) if new.is_hdr else (SDR_TAG,) * 2
    result = frame.reformat(
        format=frame.format.name.replace("yuvj", "yuv"),
        src_colorspace=COLORSPACES[old.matrix],
        dst_colorspace=COLORSPACES[new.matrix],
        src_color_range=ColorRange.JPEG if old.full_range else ColorRange.MPEG,
        dst_color_range=ColorRange.JPEG if new.full_range else ColorRange.MPEG,
        dst_color_trc=trc if maps_transfer else None,
        dst_color_primaries=primaries if maps_transfer else None,
    )
    for tag in COLOR_TAGS:
        setattr(result, tag, getattr(target, tag))
    return result


def reorient_frame(frame: VideoFrame, source: Orientation, target: Orientation) -> VideoFrame:
    """Return a frame that `target` displays as `source` displays `frame`."""
    frame = to_planar(frame)
    if source.swap != target.swap:  # only these formats subsample both axes alike
        frame = frame.reformat(format=re.sub("4(22|11|40)", "444", frame.format.name))
    size = target.orient_size(source.orient_size((frame.width, frame.height)))
    result = VideoFrame(*size, frame.format.name)
    for old, new in zip(get_planes(frame), get_planes(result), strict=True):
        new[:] = target.inverse.to_upright(source.to_upright(old))
    for name in (*COLOR_TAGS, "dts", "duration", "time_base", "key_frame", "pict_type", "opaque"):
        if (value := getattr(frame, name)) is not None:
            setattr(result, name, value)
    result.pts = frame.best_effort_timestamp
    return result


def _get_planar_format(template: str, frame: VideoFrame) -> str:
    components = frame.format.components
    # Every palette entry has an alpha value.
    has_alpha = frame.format.has_palette or any(component.is_alpha for component in components)
    return template.format("a" if has_alpha else "") + ("16le" if components[0].bits > 8 else "")


def get_planes(frame: VideoFrame) -> list[Pixels]:
    """Return an array view of each plane of a planar `frame`. The views keep `frame` alive."""
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits <= 8 else "<u2")
    return [
        np.ndarray(
            (plane.height, plane.width),
            dtype,
            memoryview(cast(bytes, plane)),
            strides=(plane.line_size, dtype.itemsize),
        )
        for plane in frame.planes
    ]
