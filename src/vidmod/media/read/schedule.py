"""Decides, before decoding, which packets a scan needs and where chunks can be split."""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vidmod.media.packets import Packet
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.source import is_sampled
from vidmod.media.syntax import avcc, hvcc, nal

MAX_REORDER_PACKETS = 32  # more than any codec reorders
MIN_CHUNK_PACKETS = 24
# The NAL unit types of a sequence parameter set, and of random access points.
NAL_TYPES = {"h264": (avcc.SPS, (avcc.IDR,)), "hevc": (hvcc.SPS, hvcc.RANDOM_ACCESS)}
SPLITTABLE_CODECS = (*NAL_TYPES, "vp8", "vp9")


@dataclass(frozen=True, slots=True)
class ScheduledPacket:
    packet: Packet
    is_needed: bool  # whether its frame may be sampled, or is at a GOP boundary
    chunk: int  # chunks decode independently, and are presented in order
    is_shared: bool  # a keyframe that the previous chunk needs for its leading frames


def schedule_packets(
    demuxer: Demuxer, info: VideoStreamInfo, rate: float | None
) -> Iterator[ScheduledPacket]:
    start_points = _StartPointFinder(demuxer, info)
    # An interlaced frame may span two packets, and one field cannot be skipped alone.
    can_skip = demuxer.has_reliable_pts and not info.is_interlaced
    chunk, length, chunk_pts = 0, 0, None
    for packet, following, has_leading in _look_ahead(demuxer.read_video_packets()):
        pts, is_needed = packet.pts, True
        if can_skip and pts is not None and following is not None and not packet.is_corrupt:
            is_needed = is_sampled(info.to_seconds(pts), info.to_seconds(following.pts), rate)
            is_needed |= packet.is_keyframe != following.is_keyframe
        length += 1
        if start_points.can_start_at(packet) and length > MIN_CHUNK_PACKETS:
            chunk, length, chunk_pts = chunk + 1, 1, pts
            yield ScheduledPacket(packet, is_needed, chunk, has_leading)
        elif chunk_pts is not None and pts is not None and pts < chunk_pts:
            yield ScheduledPacket(packet, is_needed, chunk - 1, False)
        else:
            chunk_pts = None
            yield ScheduledPacket(packet, is_needed, chunk, False)


class _StartPointFinder:
    """Identifies the packets at which a new decoder can start."""

    def __init__(self, demuxer: Demuxer, info: VideoStreamInfo) -> None:
        self.codec = info.codec
        self.can_split = demuxer.has_reliable_pts and info.codec in SPLITTABLE_CODECS
        self.can_split &= not demuxer.tracks.has_parameter_change(demuxer.video)
        extradata = demuxer.video.codec_context.extradata or b""
        self.framing = nal.Framing.from_extradata(info.codec, extradata)
        self.uses_extradata = True  # until the stream has in-band parameter sets

    def can_start_at(self, packet: Packet) -> bool:
        if not (self.can_split and packet.is_keyframe and packet.pts is not None):
            return False
        if self.codec not in NAL_TYPES:
            return not packet.is_discard
        try:
            types = {nal.get_type(unit, self.codec) for unit in self.framing.split(bytes(packet))}
        except ValueError:  # the decoder reports invalid packets
            return False
        sps_type, start_points = NAL_TYPES[self.codec]
        if sps_type in types or packet.has_sidedata("new_extradata"):
            self.uses_extradata = False
        has_parameters = self.uses_extradata or sps_type in types
        return has_parameters and not types.isdisjoint(start_points) and not packet.is_discard


class _FrameTime(NamedTuple):
    pts: int
    is_keyframe: bool


def _look_ahead(packets: Iterable[Packet]) -> Iterator[tuple[Packet, _FrameTime | None, bool]]:
    """Yield each packet, the frame presented after it, and whether leading frames follow it."""
    pending: deque[Packet] = deque()
    times: list[_FrameTime] = []

    def pop_packet(*, is_certain: bool) -> tuple[Packet, _FrameTime | None, bool]:
        packet = pending.popleft()
        if packet.pts is None:
            return packet, None, False
        index = bisect_right(times, (packet.pts, True))
        has_leading = bool(pending) and pending[0].pts is not None and pending[0].pts < packet.pts
        return packet, times[index] if is_certain and index < len(times) else None, has_leading

    for packet in packets:
        pending.append(packet)
        if packet.pts is not None and not packet.is_discard:
            insort(times, _FrameTime(packet.pts, packet.is_keyframe))
            del times[: -3 * MAX_REORDER_PACKETS]
        if len(pending) > MAX_REORDER_PACKETS:
            yield pop_packet(is_certain=True)
    while pending:  # decoding all of the last packets detects truncation
        yield pop_packet(is_certain=len(pending) > 4)
