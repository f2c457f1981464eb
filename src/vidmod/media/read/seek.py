"""Decodes a video from a given time, with the same timestamps as a scan from its start."""

import math
from collections.abc import Callable, Container, Generator, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import av

from vidmod.media.frame import DecodedFrame, Frame
from vidmod.media.packets import Packet
from vidmod.media.read.decode import Decoder, TimestampNormalizer, VideoStreamInfo, get_frame_pts
from vidmod.media.read.demux import Demuxer
from vidmod.options.models import Limits
from vidmod.utils.resources import get_core_count

INDEXED_FORMATS = ("mov", "matroska")  # in other formats, timestamps depend on earlier packets
SEEK_MARGIN_SECONDS = 1  # an index lists DTS, which precedes PTS
EPSILON = 1e-6  # less than a tick of any container's time base
MAX_SKIP_SECONDS = 1  # that a cursor reads through, rather than seek


class FrameCursor:
    """Reads from `open_frames(start)`. Consecutive reads at increasing times share one decoder."""

    def __init__(self, open_frames: Callable[[float], Generator[Frame]]) -> None:
        self._open_frames = open_frames
        self._frames: Generator[Frame] | None = None
        self._time = -math.inf  # of the last frame that `_frames` returned

    def read_between(self, start: float, end: float) -> list[Frame]:
        """Return the frames strictly between `start` and `end` seconds."""
        frames = self._read_through(start, end)
        return [frame for frame in frames if start + EPSILON < frame.time < end - EPSILON]

    def read_frame(self, time: float) -> Frame | None:
        """Return the frame that starts at `time` seconds, or None if it was skipped."""
        frames = self._read_through(time, time)
        return next(iter([frame for frame in frames if abs(frame.time - time) < EPSILON]), None)

    def _read_through(self, start: float, end: float) -> Iterator[Frame]:
        if not self._frames or not -EPSILON <= start - self._time <= MAX_SKIP_SECONDS:
            if self._frames:
                self._frames.close()
            self._frames = self._open_frames(start)
        self._time = -math.inf
        for frame in self._frames:
            yield frame
            if frame.time >= end - EPSILON:
                self._time = frame.time
                return


def seek_before(demuxer: Demuxer, info: VideoStreamInfo, start: float) -> None:
    """Seek to a keyframe before `start` seconds, if the file has an index."""
    if demuxer.format in INDEXED_FORMATS and not demuxer.is_joined and start > SEEK_MARGIN_SECONDS:
        pts = info.start_pts + math.floor((start - SEEK_MARGIN_SECONDS) / info.time_base)
        demuxer.container.seek(pts, stream=demuxer.video)


def read_frames_from(
    path: Path,
    limits: Limits,
    info: VideoStreamInfo,
    start: float,
    needed_times: Container[float] | None = None,
) -> Generator[Frame]:
    """Yield the frames of `path` from the one on screen at `start` seconds, or slightly earlier.

    A frame may be omitted if `needed_times` is set and lacks its start time.
    """
    with Demuxer(path, limits, probe=False) as demuxer:
        seek_before(demuxer, info, start)
        frames = _decode_from(demuxer, info, start, needed_times)
        first: av.VideoFrame | None = next(frames, None)
        if first is None:
            return
        first_pts = get_frame_pts(first) or info.start_pts
        normalizer = TimestampNormalizer(replace(info, start_pts=first_pts), path, limits)
        offset = info.to_seconds(first_pts)
        for timed in normalizer.flush(chain([first], frames)):
            time, end = offset + timed.start, offset + timed.end
            yield DecodedFrame(time, info.size, timed.frame, info.orientation, end=end)


def _decode_from(
    demuxer: Demuxer, info: VideoStreamInfo, start: float, needed_times: Container[float] | None
) -> Iterator[av.VideoFrame]:
    """Decode from the last keyframe at or before `start`, skipping earlier non-reference frames."""
    packets = demuxer.read_video_packets()
    decoder = Decoder(demuxer, info.orientation, threads=get_core_count())
    buffered: list[Packet] = []
    for packet in packets:
        if packet.pts is None or info.to_seconds(packet.pts) > start:
            buffered.append(packet)
            break
        if packet.is_keyframe:
            buffered.clear()
        buffered.append(packet)
    keyframe_pts = buffered[0].pts if buffered else None
    # An interlaced frame may span two packets, and one field cannot be skipped alone.
    can_skip = demuxer.has_reliable_pts and not info.is_interlaced
    target_pts = max((p.pts or 0 for p in buffered[:-1] if can_skip), default=-math.inf)
    for packet in chain(buffered, packets):
        # Leading frames may reference frames before the keyframe, which were not decoded.
        if keyframe_pts is None or packet.pts is None or packet.pts >= keyframe_pts:
            is_needed = packet.pts is None or packet.pts >= target_pts
            if can_skip and needed_times is not None and packet.pts is not None:
                is_needed &= info.to_seconds(packet.pts) in needed_times
            yield from decoder.decode(packet, is_needed=is_needed)
    yield from decoder.drain()
