"""Finds keyframes that were probably lost, which neither containers nor decoders always report."""

from collections import deque
from collections.abc import Container, Mapping
from itertools import pairwise
from statistics import multimode

from vidmod.report.media_info import UnreadableRange

MAX_REORDER_FRAMES = 4  # by which a decoder may displace the gap of a lost keyframe
GOP_HISTORY_LENGTH = 16


class KeyframeMonitor:
    """Lists the ranges from a timestamp gap at which a keyframe was due to the next keyframe.

    An intact variable-rate video can have such a gap, so a range is a reason to extend a
    redaction, and never to report corruption. A keyframe is due every `gop_length` frames; by
    default, at the most common length of the recent GOPs.
    """

    def __init__(self, gop_length: int | None = None) -> None:
        self.suspect_ranges: list[UnreadableRange] = []
        self._gop_length = gop_length
        self._recent_gop_lengths: deque[int] = deque(maxlen=GOP_HISTORY_LENGTH)
        self._frame_count = self._missing_count = 0  # in the current GOP
        self._keyframe_time = self._previous_time = self._frame_seconds = 0.0
        self._suspect_start: float | None = None
        self._is_loss_likely = self._is_loss_certain = False

    def add_frame(self, time: float, *, is_keyframe: bool, is_stale: bool = False) -> float:
        """Add the next frame, and return the earliest `time` whose pixels it may show."""
        interval = time - self._previous_time
        if is_keyframe:
            self.end_gop(time)
        elif self._frame_seconds and (missing_count := round(interval / self._frame_seconds) - 1):
            self._missing_count = max(self._missing_count + missing_count, 0)
            if missing_count > 0 and self._suspect_start is None and self._is_keyframe_due():
                self._suspect_start = self._previous_time + self._frame_seconds
                # Early in a GOP, a gap this long is more often one held frame.
                self._is_loss_likely = self._frame_count >= self._get_gop_length() / 2
        if is_stale:
            self._is_loss_certain = self._is_loss_likely = True
            if self._suspect_start is None:
                self._suspect_start = min(self._previous_time + self._frame_seconds, time)
        self._frame_count += 1
        self._previous_time, self._frame_seconds = time, interval
        if self._suspect_start is not None and (self._is_loss_likely or self._is_gop_too_long()):
            return self._keyframe_time
        return time

    def end_gop(self, end_time: float) -> None:
        """End the GOP at `end_time`. It lost no keyframe unless it is longer than usual."""
        if self._suspect_start is not None and (self._is_loss_certain or self._is_gop_too_long()):
            start, end = round(self._suspect_start, 3), round(end_time, 3)
            source = round(self._keyframe_time, 3), end
            self.suspect_ranges.append(UnreadableRange(start=start, end=end, source=source))
        elif self._frame_count:
            self._recent_gop_lengths.append(self._frame_count)
        self._keyframe_time, self._suspect_start = end_time, None
        self._frame_count = self._missing_count = 0
        self._is_loss_certain = False

    def _get_gop_length(self) -> int:
        return self._gop_length or max(multimode(self._recent_gop_lengths), default=0)

    def _is_gop_too_long(self) -> bool:
        return self._frame_count > self._get_gop_length()

    def _is_keyframe_due(self) -> bool:
        first = self._frame_count - MAX_REORDER_FRAMES
        last = self._frame_count + self._missing_count + MAX_REORDER_FRAMES
        return max(first, 1) <= self._get_gop_length() <= last


def find_suspect_ranges(
    keyframe_flags: Mapping[float, bool], stale_times: Container[float], end_time: float
) -> list[UnreadableRange]:
    """Return the suspect ranges of a whole video, given `keyframe_flags` by increasing time.

    The frames at `stale_times` are known to lack a reference frame.
    """
    indices = [index for index, is_keyframe in enumerate(keyframe_flags.values()) if is_keyframe]
    lengths = [end - start for start, end in pairwise([*indices, len(keyframe_flags)])]
    monitor = KeyframeMonitor(max(multimode(lengths), default=None))
    for time, is_keyframe in keyframe_flags.items():
        monitor.add_frame(time, is_keyframe=is_keyframe, is_stale=time in stale_times)
    monitor.end_gop(end_time)
    return monitor.suspect_ranges
