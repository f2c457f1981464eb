"""Edits to a video's timeline: the frames to cut, the timestamp mapping, and the audio filter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
from av.rational import AVRational

from vidmod.media.editing import CUT_FALLBACK_NOTE, AudioFilter, FrameEditor
from vidmod.media.packets import Packet, has_subtitle_content
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.video import VideoSource
from vidmod.media.write.packet_index import Flags, PacketIndex, Timestamps
from vidmod.utils.intervals import IntervalIndex

if TYPE_CHECKING:
    from av.container import Chapter

EPSILON_SECONDS = 1e-6  # less than one tick of any container
MIN_CUE_SECONDS = 1  # assumed for a subtitle without a duration


class FrameCuts:
    """Maps input times to output times. Seconds count from the first frame.

    A cut that includes the first or the last frame also removes any audio beyond that frame.
    """

    def __init__(self, track: VideoStreamInfo, display_pts: Timestamps, is_cut: Flags) -> None:
        """`display_pts` has the PTS of each frame in `is_cut`, and then the end of the last."""
        self.track = track
        self.start_seconds = float(track.start_pts * track.time_base)
        transitions = np.flatnonzero(np.diff(is_cut, prepend=False, append=False))
        self._edges = np.array([track.to_seconds(int(pts)) for pts in display_pts[transitions]])
        self.durations = np.diff(self._edges)[::2]
        self._cut_before_edge = np.append(0, self.durations.cumsum().repeat(2))[:-1]
        self._min_time = first = self._edges[0] if is_cut[:1].any() else -math.inf
        self._max_time = last = self._edges[-2] if is_cut[-1:].any() else math.inf
        self.ranges: list[tuple[float, float]] = [
            (-math.inf if start == first else start, math.inf if start == last else end)
            for start, end in self._edges.reshape(-1, 2).tolist()
        ]
        self._intervals = IntervalIndex(self.ranges, lambda time_range: time_range)

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def is_cut(self, pts: int) -> bool:
        return self._contains_time(self.track.to_seconds(pts))

    def iter_kept_ranges(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        return self._intervals.find_gaps(start, end)

    def map_seconds(self, seconds: float) -> float:
        """Return the output time of `seconds`. A time inside a cut maps to the cut point."""
        if not self:
            return seconds
        seconds = min(max(seconds, self._min_time), self._max_time)
        return seconds - float(np.interp(seconds, self._edges, self._cut_before_edge))

    def map_pts(self, pts: int, time_base: AVRational | Fraction | None = None) -> int:
        """Return the output timestamp of `pts`. `time_base` defaults to that of the video."""
        if not self:
            return pts
        tick_seconds = float(time_base or self.track.time_base)
        seconds = pts * tick_seconds - self.start_seconds
        return pts - round((seconds - self.map_seconds(seconds)) / tick_seconds)

    def map_chapters(self, chapters: list[Chapter]) -> Iterator[Chapter]:
        """Yield each of `chapters` with its output times, unless all of it is cut."""
        for chapter in chapters:
            start, end = (self.map_pts(chapter[k], chapter["time_base"]) for k in ("start", "end"))
            if start < end or chapter["start"] >= chapter["end"]:
                mapped = chapter.copy()
                mapped["start"], mapped["end"] = start, end
                yield mapped

    def map_subtitle(self, packet: Packet) -> Iterator[Packet]:
        """Yield subtitle `packet` with its output times, unless at least half of it is cut.

        The text of such a cue describes what was cut, and what remains may be too short to read.
        """
        if self and packet.pts is not None:
            start = self.map_pts(packet.pts, packet.time_base)
            seconds = float(packet.pts * packet.time_base) - self.start_seconds
            if packet.duration:
                end = self.map_pts(packet.pts + packet.duration, packet.time_base)
                if end - start <= packet.duration / 2:
                    return
                packet.duration = end - start
            # A cue without a duration lasts until the next, so keep the packets that clear it.
            elif self._is_cue_cut(seconds) and has_subtitle_content(packet):
                return
            packet.pts = packet.dts = start
        yield packet

    def _is_cue_cut(self, start: float) -> bool:
        kept_seconds = self.map_seconds(start + MIN_CUE_SECONDS) - self.map_seconds(start)
        return self._contains_time(start) or kept_seconds <= MIN_CUE_SECONDS / 2

    def _contains_time(self, seconds: float) -> bool:
        return bool(
            self._intervals.find_overlapping(seconds + EPSILON_SECONDS, seconds + EPSILON_SECONDS)
        )


@dataclass(frozen=True)
class TimelineEdits:
    """What a `FrameEditor` changes other than pixels."""

    cuts: FrameCuts
    audio_filter: AudioFilter | None  # None lets the audio packets be copied
    changed: list[str]
    cuts_skipped: bool = False  # because they would have removed every frame

    @classmethod
    def from_editor(cls, editor: FrameEditor, demuxer: Demuxer, packets: PacketIndex) -> Self:
        track = packets.track
        if not editor.edits_audio:
            return cls(FrameCuts(track, np.zeros(1, np.int64), np.zeros(0, bool)), None, [])
        has_valid_pts = demuxer.has_reliable_pts and packets.has_ordered_pts
        display_pts = packets.display_pts if has_valid_pts else _decode_display_pts(demuxer)
        times = [track.to_seconds(pts) for pts in display_pts.tolist()]
        is_cut = np.array([editor.should_cut(start, end) for start, end in pairwise(times)])
        cuts = FrameCuts(track, display_pts, is_cut)
        audio_filter = editor.make_audio_filter(times[-1], cuts.ranges)
        if is_cut.all():
            no_cuts = FrameCuts(track, display_pts, ~is_cut)
            return cls(no_cuts, audio_filter, [CUT_FALLBACK_NOTE], cuts_skipped=True)
        count = "1 range" if len(cuts.ranges) == 1 else f"{len(cuts.ranges)} ranges"
        changed = [f"{cuts.durations.sum():.2f} s cut, in {count}"] if cuts else []
        return cls(cuts, audio_filter, changed)


def _decode_display_pts(demuxer: Demuxer) -> Timestamps:
    with VideoSource(demuxer.path, demuxer.limits) as source:
        seconds = [frame.time for frame in source.sample_frames(None)] + [source.media.duration]
        ticks = np.round(np.array(seconds) / float(source.track.time_base)).astype(np.int64)
        return np.asarray(source.track.start_pts + ticks)
