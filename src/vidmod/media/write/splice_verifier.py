"""Verifies a splice by decoding the output on both sides of every splice boundary.

An incorrect splice can mux without an error and have the expected frame count.
"""

import zlib
from array import array
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np

from vidmod.errors import InputError
from vidmod.media.codecs.bitstream import SpliceError
from vidmod.media.geometry import resize_image
from vidmod.media.packets import Packet
from vidmod.media.planes import get_planes, to_planar_yuv
from vidmod.media.read.decode import Decoder
from vidmod.media.read.demux import Demuxer
from vidmod.media.write.cuts import FrameCuts
from vidmod.media.write.packet_index import PacketIndex, ReencodeRange
from vidmod.options.models import Limits
from vidmod.utils.arrays import Pixels

CHECK_COUNT = 5  # packets decoded from each keyframe at a boundary: more than one B-frame group
THUMBNAIL_SIZE = (16, 16)
MAX_PIXEL_ERROR = 12 / 255  # in a thumbnail; encoding alone causes one or two levels
MAX_DRIFT_SECONDS = 0.002


class SpliceVerifier:
    """Records what `Splicer` writes, and compares the finished file with it."""

    def __init__(self, packets: PacketIndex, ranges: list[ReencodeRange]) -> None:
        self._packets = packets
        self._written_pts = array("q")
        self._boundary_indices: set[int] = set()  # of source packets
        for each in ranges:
            before = range(each.decode_start, min(each.decode_start + CHECK_COUNT, each.start))
            after = range(each.end, each.end + CHECK_COUNT)
            self._boundary_indices.update(before, [each.kept_keyframe or each.end], after)
        # The PTS of each packet to decode, by its index in the source and in the output.
        self._source_checks: dict[int, int] = {}
        self._output_checks: dict[int, int] = {}
        self._thumbnails_by_pts: dict[int, Pixels] = {}
        self._redacted_count = self._encoded_count = 0

    def start_range(self) -> None:
        self._redacted_count = self._encoded_count = 0

    def record_copied(self, source_index: int, packet: Packet) -> None:
        pts = packet.pts or 0
        if source_index in self._boundary_indices and not self._packets.is_leading[source_index]:
            self._source_checks[source_index] = self._output_checks[len(self._written_pts)] = pts
        self._written_pts.append(pts)

    def record_redacted(self, frame: av.VideoFrame) -> None:
        self._redacted_count += 1
        if self._redacted_count <= 2 * CHECK_COUNT:  # reordering moves later frames forward
            self._thumbnails_by_pts[frame.pts or 0] = _make_thumbnail(frame)

    def record_encoded(self, packet: Packet) -> None:
        self._encoded_count += 1
        if self._encoded_count <= CHECK_COUNT:
            self._output_checks[len(self._written_pts)] = packet.pts or 0
        self._written_pts.append(packet.pts or 0)

    def verify_output(self, source: Path, output: Path, limits: Limits, cuts: FrameCuts) -> None:
        """Raise `SpliceError` unless copied frames equal `source`'s and new ones match theirs."""
        track, unverified, times = self._packets.track, {*self._output_checks.values()}, array("d")
        source_frames = _decode_packets(source, limits, self._source_checks, array("d"))
        try:
            with ThreadPoolExecutor(1) as executor:
                future = executor.submit(dict, ((f.pts, _hash_frame(f)) for f in source_frames))
                hashes = {}
                for frame in _decode_packets(output, limits, self._output_checks, times):
                    if (thumbnail := self._thumbnails_by_pts.get(frame.pts or 0)) is None:
                        hashes[frame.pts] = _hash_frame(frame)
                    elif _get_layout(frame) != _get_layout(track.first_frame):
                        raise SpliceError("new frames would have another format")
                    elif abs(_make_thumbnail(frame) - thumbnail).max() <= MAX_PIXEL_ERROR:
                        unverified.discard(frame.pts or 0)
            expected_hashes = future.result()
        except InputError:
            raise SpliceError("a splice could not be decoded") from None
        if unverified - {pts for pts, value in hashes.items() if expected_hashes.get(pts) == value}:
            raise SpliceError("a splice did not decode to the expected frames")
        expected = np.array(list(map(cuts.map_pts, self._written_pts))) * float(track.time_base)
        if len(times) != len(expected) or np.ptp(np.array(times) - expected) > MAX_DRIFT_SECONDS:
            raise SpliceError("a splice did not preserve the frames' timestamps")


def _decode_packets(
    path: Path, limits: Limits, pts_by_index: Mapping[int, int], times: array[float]
) -> Iterator[av.VideoFrame]:
    """Decode the packets in `pts_by_index` with those PTS. Append all stored times to `times`."""
    with Demuxer(path, limits, probe=False) as demuxer:
        decoder, tick_seconds = Decoder(demuxer), float(demuxer.time_base)
        for index, packet in enumerate(demuxer.read_video_packets()):
            times.append((packet.pts or 0) * tick_seconds)
            if index in pts_by_index:
                if packet.is_keyframe and index - 1 not in pts_by_index:  # simulates a seek
                    yield from decoder.drain()
                packet.pts = pts_by_index[index]
                yield from decoder.decode(packet)
        yield from decoder.drain()


def _get_layout(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name.replace("yuvj", "yuv")


def _make_thumbnail(frame: av.VideoFrame) -> Pixels:
    frame = to_planar_yuv(frame)
    planes = [resize_image(plane, THUMBNAIL_SIZE) for plane in get_planes(frame)]
    return np.array(planes, np.float32) / np.float32(2 ** frame.format.components[0].bits)


def _hash_frame(frame: av.VideoFrame) -> list[int]:
    return [zlib.crc32(plane.tobytes()) for plane in get_planes(to_planar_yuv(frame))]
