"""Indexes a video's packets without decoding them, and finds the ranges to re-encode."""

from array import array
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vidmod.media.codecs.bitstream import AccessPoint, Bitstream
from vidmod.media.codecs.registry import create_bitstream
from vidmod.media.editing import FrameEditor
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer

type Timestamps = NDArray[np.int64]
type Flags = NDArray[np.bool_]

NO_TIMESTAMP = -(2**62)
MAX_REORDER_DEPTH = 2  # frames that the encoder may delay to produce B-frames


@dataclass(frozen=True)
class ReencodeRange:
    """Packets [`start`, `end`) are replaced, which requires decoding from `decode_start`."""

    decode_start: int
    start: int
    end: int
    kept_keyframe: int | None = None  # an open-GOP keyframe that is copied after the new packets


@dataclass(frozen=True)
class PacketIndex:
    """The timestamps and GOP structure of a video stream. Arrays are in decode order."""

    track: VideoStreamInfo
    pts: Timestamps
    stored_dts: Timestamps
    is_discarded: Flags  # stored but never displayed, as after a trim by edit list
    gop_starts: list[int]
    open_gop_starts: set[int]
    bitstream: Bitstream
    last_duration: int  # of the last displayed frame, in ticks

    @classmethod
    def from_demuxer(cls, demuxer: Demuxer, track: VideoStreamInfo) -> Self:
        bitstream, has_pts = create_bitstream(demuxer, track), demuxer.has_reliable_pts
        pts, dts, discarded = array("q"), array("q"), array("b")
        starts, open_starts, last_frame = [0], set(), (NO_TIMESTAMP, 0)
        for index, packet in enumerate(demuxer.read_video_packets()):
            pts.append(NO_TIMESTAMP if packet.pts is None else packet.pts)
            dts.append(NO_TIMESTAMP if packet.dts is None else packet.dts)
            is_preroll = has_pts and NO_TIMESTAMP < pts[-1] < track.start_pts
            discarded.append(packet.is_discard or is_preroll)
            if not discarded[-1]:
                last_frame = max(last_frame, (pts[-1], packet.duration or 0))
            bitstream.has_extradata_change |= index > 0 and packet.has_sidedata("new_extradata")
            if packet.stream is not demuxer.video:  # `bitstream` cannot parse another recording
                bitstream.has_extradata_change = True
                continue
            try:
                if (access_point := bitstream.inspect_packet(packet)) and index:
                    starts.append(index)
                    if access_point is AccessPoint.OPEN:
                        open_starts.add(index)
            except ValueError as error:
                demuxer.report_corruption(str(error))
        arrays = np.array(pts), np.array(dts), np.array(discarded, bool)
        last_duration = last_frame[1] or track.frame_ticks
        return cls(track, *arrays, starts, open_starts, bitstream, last_duration)

    @property
    def gops(self) -> list[tuple[int, int]]:
        return list(pairwise([*self.gop_starts, len(self.pts)]))

    @cached_property
    def is_leading(self) -> Flags:
        """Flags the packets that follow an open-GOP keyframe but are displayed before it."""
        is_leading = np.zeros_like(self.is_discarded)
        for start, end in self.gops:
            if start in self.open_gop_starts:
                is_leading[start:end] = self.pts[start:end] < self.pts[start]
        return is_leading

    @property
    def has_gaps(self) -> bool:
        """Whether the DTS jumps further than repeated fields would explain."""
        indices = np.flatnonzero(self.stored_dts > NO_TIMESTAMP)
        max_steps = (np.diff(indices) + 1) * self.track.frame_ticks
        return bool((np.diff(self.stored_dts[indices]) > max_steps).any())

    @cached_property
    def display_pts(self) -> Timestamps:
        """The sorted PTS of the displayed frames, followed by the end of the last one."""
        pts = np.sort(self.pts[~self.is_discarded])
        later_pts = self.pts[self.pts > pts[-1]]
        return np.append(pts, later_pts.min() if len(later_pts) else pts[-1] + self.last_duration)

    @cached_property
    def has_ordered_pts(self) -> bool:
        """Whether every packet has a unique PTS, and no two GOPs overlap in time."""
        min_pts = np.minimum.reduceat(self.pts, self.gop_starts)
        max_pts = np.maximum.reduceat(self.pts, self.gop_starts)
        is_unique = len(np.unique(self.pts)) == len(self.pts)
        return bool(min_pts[0] > NO_TIMESTAMP and is_unique and (max_pts[:-1] < min_pts[1:]).all())

    @property
    def reorder_depth(self) -> int:
        """The largest number of positions by which a frame is decoded after its display order."""
        return int((np.argsort(self.pts) - np.arange(len(self.pts))).max())

    @cached_property
    def dts(self) -> Timestamps:
        """`stored_dts` if it is complete and valid, otherwise the latest valid DTS values."""
        stored = self.stored_dts
        if stored[0] > NO_TIMESTAMP and (np.diff(stored) > 0).all() and (stored <= self.pts).all():
            return stored
        preroll = self.pts.min() - self.track.frame_ticks * np.arange(self.reorder_depth, 0, -1)
        return np.concatenate([preroll, np.sort(self.pts)])[: len(self.pts)]

    def flag_redacted(self, editor: FrameEditor) -> Flags:
        """Return True for each displayed packet whose frame `editor` redacts."""
        times = map(self.track.to_seconds, map(int, self.display_pts))
        by_time = np.fromiter((editor.should_redact(*span) for span in pairwise(times)), bool)
        flags, is_displayed = np.zeros_like(self.is_discarded), ~self.is_discarded
        flags[is_displayed] = by_time[np.searchsorted(self.display_pts, self.pts[is_displayed])]
        return flags

    def find_reencode_ranges(self, is_changed: Flags) -> list[ReencodeRange]:
        """Return the smallest ranges that replace every packet flagged in `is_changed`."""
        ranges: list[ReencodeRange] = []

        def add_range(new: ReencodeRange) -> None:
            if ranges and ranges[-1].end == new.start:
                new = replace(new, decode_start=ranges[-1].decode_start, start=ranges.pop().start)
            ranges.append(new)

        for previous_start, (start, end) in zip([0, *self.gop_starts], self.gops, strict=False):
            leading_end = start
            if start in self.open_gop_starts:
                leading_end += 1 + int(self.is_leading[start:end].sum())
                decode_start = previous_start if leading_end > start + 1 else start
                if is_changed[start]:
                    add_range(ReencodeRange(decode_start, start, end))
                    continue
                # Leading frames reference the previous GOP, so they are replaced along with it.
                follows_range = ranges and ranges[-1].end == start and not ranges[-1].kept_keyframe
                if follows_range or is_changed[start:leading_end].any():
                    add_range(ReencodeRange(decode_start, start, leading_end, kept_keyframe=start))
            if (flags := is_changed[leading_end:end]).any():
                copy_count = self._count_copyable(self.pts[leading_end:end], int(flags.argmax()))
                add_range(ReencodeRange(start, leading_end + copy_count, end))
        return ranges

    def _count_copyable(self, pts: Timestamps, max_count: int) -> int:
        """Return the length of the longest prefix of `pts` that is displayed before the rest."""
        can_split = np.maximum.accumulate(pts)[:-1] < np.minimum.accumulate(pts[::-1])[-2::-1]
        splits = np.flatnonzero(can_split[:max_count])
        return int(splits[-1]) + 1 if len(splits) and self.bitstream.can_truncate_gop else 0

    def get_timestamps(self, packets: ReencodeRange) -> tuple[Timestamps, Timestamps]:
        """Return the sorted PTS and DTS of the frames that replace `packets`."""
        indices = slice(packets.start, packets.end)
        order = np.argsort(self.pts[indices])
        is_encoded = ~self.is_discarded[indices][order]
        is_encoded[-1] &= packets.kept_keyframe is None  # that keyframe is displayed last
        return self.pts[indices][order][is_encoded], self.dts[indices][is_encoded]

    def find_max_reorder_depth(self, ranges: list[ReencodeRange]) -> int:
        """Return the encoder's largest reorder depth that keeps DTS <= PTS in all `ranges`."""
        timestamps = list(map(self.get_timestamps, ranges))
        for depth in range(min(MAX_REORDER_DEPTH, self.track.reorder_depth), 0, -1):
            if all((dts[depth:] <= pts[:-depth]).all() for pts, dts in timestamps):
                return depth
        return 0


def get_preroll_dts(track: VideoStreamInfo, reorder_depth: int) -> list[int]:
    """Return the first `reorder_depth` DTS values. Each later one is an earlier frame's PTS."""
    return [track.start_pts - track.frame_ticks * count for count in range(reorder_depth, 0, -1)]
