"""Decodes packets into timed frames. Scanning and writing share this code, so times agree."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import cast

import av

from vidmod.media.codec_logs import is_decode_error
from vidmod.media.geometry import UPRIGHT, Orientation, Size
from vidmod.media.packets import Packet, to_fraction
from vidmod.media.planes import COLOR_TAGS, reorient_frame
from vidmod.media.read.container import get_decoder_options
from vidmod.media.read.demux import Demuxer, translate_read_errors
from vidmod.media.read.source import check_duration, check_pixels, make_corruption_error
from vidmod.media.syntax import hvcc
from vidmod.options.models import Limits
from vidmod.utils.geometry import Box
from vidmod.utils.resources import get_core_count

MAX_THREADS = 16
DECODE_FAILURE = "a frame cannot be decoded"
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # the native decoders ignore alpha
MPEG_SEQUENCE_HEADER = b"\0\0\1\xb3"
PROGRESSIVE = 1  # AV_FIELD_PROGRESSIVE


@dataclass(frozen=True)
class TimedFrame:
    """A frame and its display interval, in seconds from the first frame."""

    frame: av.VideoFrame
    start: float
    end: float


def set_thread_count(context: av.VideoCodecContext, count: int | None = None) -> None:
    """Set `count` threads; by default half the cores, which leaves the rest to an encoder."""
    context.thread_type = av.codec.context.ThreadType.AUTO
    context.thread_count = min(count or max(get_core_count() // 2, 1), MAX_THREADS)


def get_frame_pts(frame: av.VideoFrame) -> int | None:
    """Return the decoder's best estimate, which a frame that vidmod created has in `pts`."""
    return frame.pts if frame.best_effort_timestamp is None else frame.best_effort_timestamp


def get_display_matrix(frame: av.VideoFrame) -> tuple[int, ...] | None:
    data = frame.side_data.get("DISPLAYMATRIX")
    return struct.unpack("9i", bytes(data)) if data else None


def get_orientation(frame: av.VideoFrame, default: Orientation) -> Orientation:
    matrix = get_display_matrix(frame)
    return Orientation.from_matrix(matrix) if matrix else default


class Decoder:
    """Decodes the main video stream, and reports the corruption that FFmpeg would conceal.

    A file declares one `orientation`. If it is given, frames that have another are converted to it.
    """

    def __init__(
        self,
        demuxer: Demuxer,
        orientation: Orientation | None = None,
        *,
        threads: int | None = None,
        strict: bool = False,
    ) -> None:
        self.demuxer, self._threads, self._is_strict = demuxer, threads, strict
        self._orientation, self.has_reoriented = orientation, False
        self._mpeg_size = b""  # the coded width and height in the last sequence header
        self._open_stream(demuxer.video)

    def _open_stream(self, stream: av.VideoStream) -> None:
        demuxer, threads = self.demuxer, self._threads
        self._stream, self.context = stream, _get_codec_context(stream)
        self._default_orientation = _get_container_orientation(stream)
        if self._orientation and stream is demuxer.video and self.context.name != "mjpeg":
            self._default_orientation = self._orientation  # an encoder may signal it only once
        self._gop_orientation = self._default_orientation
        if demuxer.limits.salvage:  # multithreaded error concealment is not deterministic
            threads, self.context.copy_opaque = 1, True
        set_thread_count(self.context, threads)
        self.context.options = get_decoder_options(demuxer.limits)
        if (
            self._is_strict and self.context.name == "hevc"
        ):  # otherwise it does not report an invalid slice
            self.context.options["err_detect"] = "explode"
        elif demuxer.limits.salvage and self.context.name == "hevc":
            self.context.options["flags"] = "+output_corrupt"
        extradata = self.context.extradata or b""
        # In HEVC, a non-reference frame may still be a reference for a higher temporal layer.
        has_one_layer = self.context.name == "hevc" and hvcc.count_temporal_layers(extradata) == 1
        self._can_skip = has_one_layer or self.context.name == "h264"
        # AVI stores no PTS, and FFmpeg's estimates for these codecs are wrong.
        self._ignores_pts = demuxer.format == "avi" and self.context.name in ("h264", "hevc")

    def decode(self, packet: Packet | None, *, is_needed: bool = True) -> list[av.VideoFrame]:
        """Decode `packet`. Unless it `is_needed`, skip it if it is not a reference frame."""
        path, stream = self.demuxer.path, None if packet is None else packet.stream
        if isinstance(stream, av.VideoStream) and stream is not self._stream:
            frames = self.drain()
            self._open_stream(stream)
            return frames + self.decode(packet, is_needed=is_needed)
        if packet is not None and self._has_new_sequence(packet):
            frames = self.drain()
            return frames + self.decode(packet, is_needed=is_needed)
        if packet is not None and self._ignores_pts:
            packet.pts = None
        if self._can_skip:
            self.context.skip_frame = "DEFAULT" if is_needed else "NONREF"
        with translate_read_errors(path):
            decode = self._decode_leniently if self.demuxer.limits.salvage else self.context.decode
            frames = decode(packet)
        for frame in frames:
            check_pixels(path, (frame.width, frame.height), self.demuxer.limits)
            if frame.is_corrupt:
                index = frame.opaque if isinstance(frame.opaque, int) else None
                self.demuxer.report_corruption(DECODE_FAILURE, index)
        return list(map(self._reorient_frame, frames))

    def _reorient_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        if frame.key_frame:  # which no pass skips, so that all passes agree
            self._gop_orientation = get_orientation(frame, self._default_orientation)
        if not self._orientation or self._orientation == self._gop_orientation:
            return frame
        self.has_reoriented = True
        return reorient_frame(frame, self._gop_orientation, self._orientation)

    def _has_new_sequence(self, packet: Packet) -> bool:
        """Return True at an MPEG-2 size change, where FFmpeg would discard its buffered frame."""
        if not (packet.is_keyframe and self.context.name in ("mpeg1video", "mpeg2video")):
            return False
        previous = self._mpeg_size
        self._mpeg_size = bytes(packet).partition(MPEG_SEQUENCE_HEADER)[2][:3] or previous
        return previous not in (b"", self._mpeg_size)

    def _decode_leniently(self, packet: Packet | None) -> list[av.VideoFrame]:
        with av.logging.Capture() as records:
            try:
                frames = self.context.decode(packet)
            except av.FFmpegError:
                self.demuxer.report_corruption(DECODE_FAILURE)
                return []
        if any(map(is_decode_error, records)):
            self.demuxer.report_corruption(DECODE_FAILURE)
        return frames

    def drain(self) -> list[av.VideoFrame]:
        """Return the buffered frames and reset the decoder. The next packet must be a keyframe."""
        frames = self.decode(None)
        self.context.flush_buffers()
        return frames

    def decode_all(self, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            yield from self.decode(packet)
        yield from self.drain()


def _get_container_orientation(video: av.VideoStream) -> Orientation:
    data = video.codec_context.coded_side_data.get("display_matrix")
    return Orientation.from_matrix(struct.unpack("9i", data)) if data else UPRIGHT


def _get_codec_context(video: av.VideoStream) -> av.VideoCodecContext:
    default = video.codec_context
    if default.name not in ALPHA_DECODERS or "alpha_mode" not in map(str.lower, video.metadata):
        return default
    context = cast(av.VideoCodecContext, av.CodecContext.create(ALPHA_DECODERS[default.name], "r"))
    for tag in COLOR_TAGS:
        setattr(context, tag, getattr(default, tag))
    return context


@dataclass(frozen=True)
class VideoStreamInfo:
    """The properties of a video stream, as of its first frame."""

    first_frame: av.VideoFrame
    start_pts: int
    time_base: Fraction
    rate: Fraction  # average frames per second
    nominal_rate: Fraction  # the rate that the camera was set to
    pixel_aspect: Fraction | None
    matrix: tuple[int, ...] | None
    codec: str
    tag: str
    profile: str
    field_order: int
    reorder_depth: int  # frames that the decoder buffers
    first_bytes: bytes  # of the first packet
    crop_margins: tuple[int, ...]  # top, bottom, left and right, in stored pixels

    @classmethod
    def from_demuxer(cls, demuxer: Demuxer) -> VideoStreamInfo:
        video, context = demuxer.video, demuxer.video.codec_context
        packets = demuxer.read_video_packets()
        first_packets = list(islice(packets, 1))
        first = next(Decoder(demuxer, threads=1).decode_all(chain(first_packets, packets)), None)
        if first is None:
            raise make_corruption_error(demuxer.path, "no frame can be decoded")
        rate = to_fraction(video.average_rate or video.guessed_rate) or Fraction(25)
        guessed = to_fraction(video.guessed_rate) or rate
        return cls(
            first_frame=first,
            start_pts=first.best_effort_timestamp or 0,
            time_base=demuxer.time_base,
            rate=rate,
            nominal_rate=guessed if 0.8 < guessed / rate < 1.25 else rate,
            pixel_aspect=to_fraction(video.sample_aspect_ratio) or None,
            matrix=get_display_matrix(first),
            codec=context.codec.canonical_name,
            tag=context.codec_tag,
            profile=context.profile or "",
            field_order=context.field_order,
            reorder_depth=context.reorder_depth,
            first_bytes=bytes(first_packets[0])[:64],
            crop_margins=struct.unpack(
                "<4I", context.coded_side_data.get("frame_cropping", bytes(16))
            ),
        )

    @property
    def is_interlaced(self) -> bool:
        return self.first_frame.interlaced_frame or self.field_order > PROGRESSIVE

    @property
    def has_dolby_vision(self) -> bool:
        return self.has_side_data("DOVI_RPU_BUFFER") or self.has_side_data("DOVI_METADATA")

    def has_side_data(self, name: str) -> bool:
        return self.first_frame.side_data.get(name) is not None

    @property
    def frame_ticks(self) -> int:
        """The average frame duration, in units of `time_base`."""
        return max(round(1 / self.rate / self.time_base), 1)

    @property
    def orientation(self) -> Orientation:
        return Orientation.from_matrix(self.matrix) if self.matrix else UPRIGHT

    @property
    def size(self) -> Size:
        width = max(round(self.first_frame.width * (self.pixel_aspect or 1)), 1)
        return self.orientation.orient_size((width, self.first_frame.height))

    @property
    def crop(self) -> Box | None:
        """The area of the upright frame that the container tells players to show."""
        top, bottom, left, right = self.crop_margins
        width, height = self.first_frame.width, self.first_frame.height
        if not any(self.crop_margins) or left + right >= width or top + bottom >= height:
            return None
        box = left / width, top / height, 1 - right / width, 1 - bottom / height
        return self.orientation.inverse.to_stored_box(box)

    def to_seconds(self, pts: int) -> float:
        return (pts - self.start_pts) * self.time_base.numerator / self.time_base.denominator


class TimestampNormalizer:
    """Makes timestamps strictly increasing, and buffers each frame until its end is known."""

    def __init__(self, info: VideoStreamInfo, path: Path, limits: Limits) -> None:
        self.info, self.path, self.limits = info, path, limits
        self._pending: av.VideoFrame | None = None
        self._pts = info.start_pts

    def push(self, frames: Iterable[av.VideoFrame]) -> Iterator[TimedFrame]:
        for frame in frames:
            if self._pending is not None:
                pts = get_frame_pts(frame)
                if frame.dts is None and (pts or 0) <= self._pts:
                    pts = None  # drained frames have no DTS with which to correct a wrong PTS
                yield self._emit_frame(self._pending, pts)
            self._pending = frame

    def flush(self, frames: Iterable[av.VideoFrame]) -> Iterator[TimedFrame]:
        """Like `push`, for the last `frames` of the stream."""
        yield from self.push(frames)
        if self._pending is not None:
            yield self._emit_frame(self._pending, None)

    def _emit_frame(self, frame: av.VideoFrame, end: int | None) -> TimedFrame:
        if end is None:
            end = self._pts + (frame.duration if frame.duration > 0 else self.info.frame_ticks)
        start, self._pts = self._pts, max(end, self._pts + 1)
        frame.pts, frame.duration = start, self._pts - start
        timed = TimedFrame(frame, self.info.to_seconds(start), self.info.to_seconds(self._pts))
        check_duration(self.path, timed.start, self.limits)
        return timed
