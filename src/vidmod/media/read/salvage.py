"""Finds the time ranges of a corrupt video that are missing, or decoded from stale references."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from av.video.frame import PictureType

from vidmod.media.packets import Packet
from vidmod.media.read.decode import TimedFrame, VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.report.media_info import UnreadableRange

# An undecoded part of a frame keeps the pixels of its recycled buffer, even across a keyframe.
BUFFER_REUSE_FRAMES = 32


class _StaleRange(NamedTuple):
    """Frames in [`start`, `end`) may show pixels of frames in [`source_start`, `source_end`)."""

    start: float
    end: float
    source_start: float
    source_end: float


class LossTracker:
    """Maps corrupt packets, identified by their index in the video stream, to time ranges."""

    def __init__(self, demuxer: Demuxer, info: VideoStreamInfo) -> None:
        self._demuxer = demuxer
        self._frame_seconds = info.to_seconds(info.start_pts + info.frame_ticks)
        # For each packet: its byte offset and keyframe flag.
        self._offsets, self._is_keyframe = array("q"), array("b")
        self._starts = array("d")  # for each decoded frame, in presentation order
        self._max_indices = array("q")  # the highest packet index presented up to each frame
        self._keyframes: list[tuple[int, int]] = []  # packet index and frame index
        self._end = 0.0

    def read_packets(self) -> Iterator[Packet]:
        """Yield the video packets, each with its index in `opaque`, which its frame inherits."""
        for index, packet in enumerate(self._demuxer.read_video_packets()):
            packet.opaque = index
            self._is_keyframe.append(packet.is_keyframe)
            self._offsets.append(self._demuxer.video_offset)
            yield packet

    def record_frames(self, frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
        """Yield `frames` unchanged, and record their times."""
        for timed in frames:
            index = timed.frame.opaque if isinstance(timed.frame.opaque, int) else 0
            # With intra refresh, a packet that is flagged as a keyframe still has references.
            is_predicted = timed.frame.pict_type in (PictureType.P, PictureType.B)
            if self._is_keyframe[index] and not is_predicted:
                self._keyframes.append((index, len(self._starts)))
            self._max_indices.append(max([index, *self._max_indices[-1:]]))
            self._starts.append(timed.start)
            self._end = timed.end
            yield timed

    def find_unreadable_ranges(self, gap_offsets: Iterable[int]) -> list[UnreadableRange]:
        """Return the merged ranges from each corrupt packet to the next intact keyframe."""
        indices = {max(bisect_left(self._offsets, offset) - 1, 0) for offset in gap_offsets}
        indices.update(self._demuxer.corrupt_indices)
        ranges = list(map(self._get_stale_range, sorted(indices)))
        if self._demuxer.truncation:
            end = max(self._end, self._demuxer.duration)
            ranges.append(_StaleRange(self._end, end, self._end, end))
        merged: list[_StaleRange] = []
        for current in ranges:
            if merged and current.start <= merged[-1].end + self._frame_seconds / 2:
                last = merged.pop()
                end, source_end = max(last.end, current.end), current.source_end
                current = last._replace(end=end, source_end=max(last.source_end, source_end))
            merged.append(current)
        rounded = np.round(merged, 3).tolist()
        return [UnreadableRange(start=start, end=end, source=rest) for start, end, *rest in rounded]

    def _get_stale_range(self, packet_index: int) -> _StaleRange:
        first = bisect_left(self._max_indices, packet_index)
        start = self._get_start(first)
        if first:  # the previous frame stays on screen in place of any missing frames
            start = min(start, self._starts[first - 1] + self._frame_seconds)
        earlier = bisect_left(self._keyframes, packet_index, key=lambda keyframe: keyframe[0])
        later = bisect_right(self._keyframes, packet_index, key=lambda keyframe: keyframe[0])
        # A long-term reference can be any frame since the previous keyframe.
        source = min(self._keyframes[earlier - 1][1] if earlier else 0, first - BUFFER_REUSE_FRAMES)
        source_start = self._get_start(max(source, 0))
        if later == len(self._keyframes):
            return _StaleRange(start, self._end, source_start, self._end)
        key_index, stop = self._keyframes[later]
        # The leading frames of an open GOP are also predicted from the keyframe that follows them.
        source_stop = stop + 1 if self._max_indices[stop] > key_index else stop
        return _StaleRange(start, self._starts[stop], source_start, self._get_start(source_stop))

    def _get_start(self, frame_index: int) -> float:
        return self._starts[frame_index] if frame_index < len(self._starts) else self._end
