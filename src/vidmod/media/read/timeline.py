"""Places the packets of joined and edited recordings on one timeline."""

from collections import defaultdict, deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import takewhile

import av

from vidmod.media.packets import Packet, to_fraction

MAX_REWIND_SECONDS = 1  # a larger backward jump starts a new recording
MAX_KEYFRAME_REWIND_SECONDS = 0.2  # the same, at a video keyframe
MAX_PAUSE_SECONDS = 1  # before a recording that continues the previous one's timestamps
MAX_PRIMING_PACKETS = 3  # that an audio codec needs before its first, or after its last, sample


class TimestampJoiner:
    """Makes concatenated recordings contiguous. All streams shift alike, so they stay in sync."""

    def __init__(self, max_jump_seconds: float | None) -> None:
        """If `max_jump_seconds` is None, only `start_recording` shifts timestamps."""
        self._max_jump_seconds = max_jump_seconds
        self._offsets = [Fraction(0)]  # of each recording
        self._states: dict[int, tuple[int, int]] = {}  # each track's recording and last DTS
        self._ends: dict[int, tuple[int, int, Fraction]] = {}  # shifted DTS, PTS, and time base

    def start_recording(self, start_seconds: Fraction) -> None:
        """Append the recording that starts at `start_seconds`, unless it continues the timeline."""
        end = max((pts * time_base for _, pts, time_base in self._ends.values()), default=0)
        if self._ends and not abs(start_seconds + self._offsets[-1] - end) < Fraction(1, 1000):
            is_pause = 0 < start_seconds + self._offsets[-1] - end <= MAX_PAUSE_SECONDS
            self._offsets.append(self._offsets[-1] if is_pause else end - start_seconds)
        self._states.clear()

    def shift_packet(self, packet: Packet, track_index: int) -> None:
        recording, dts = len(self._offsets) - 1, packet.dts
        is_media = isinstance(packet.stream, av.VideoStream | av.AudioStream)
        if dts is not None and is_media and not packet.is_discard:
            recording, last_dts = self._states.get(track_index, (recording, dts))
            if self._is_discontinuity(packet, dts - last_dts, recording):
                recording += 1
                if recording == len(self._offsets):
                    end = max(dts * time_base for dts, _, time_base in self._ends.values())
                    self._offsets.append(end - dts * to_fraction(packet.time_base))
            self._states[track_index] = recording, dts
        if recording:
            shift = round(self._offsets[recording] / packet.time_base)
            packet.dts = None if dts is None else dts + shift
            packet.pts = None if packet.pts is None else packet.pts + shift
        if is_media and not packet.is_discard:
            self._record_end(packet, track_index)

    def _is_discontinuity(self, packet: Packet, jump_ticks: int, recording: int) -> bool:
        if self._max_jump_seconds is None:
            return False
        max_rewind: float = MAX_REWIND_SECONDS
        if recording < len(self._offsets) - 1:  # another track is in the next recording already
            max_rewind = 0
        elif packet.is_keyframe and isinstance(packet.stream, av.VideoStream):
            max_rewind = MAX_KEYFRAME_REWIND_SECONDS
        return not -max_rewind <= jump_ticks * float(packet.time_base) <= self._max_jump_seconds

    def _record_end(self, packet: Packet, track_index: int) -> None:
        if (dts := packet.pts if packet.dts is None else packet.dts) is None:
            return
        duration, pts = packet.duration or 1, dts if packet.pts is None else packet.pts
        _, last_end, time_base = self._ends.get(track_index, (0, 0, None))
        if time_base is None or time_base != packet.time_base:
            last_end, time_base = pts, to_fraction(packet.time_base)
        self._ends[track_index] = dts + duration, max(last_end, pts + duration), time_base


class DiscardFilter:
    """Removes the audio and subtitle packets that an edit list hides.

    A muxer ignores the discard flag, so they would be played. Only a codec's priming and padding
    packets are kept.
    """

    def __init__(self, *, keeps_lead: bool) -> None:
        """With `keeps_lead`, audio before time 0 is kept: the output's edit list will hide it."""
        self._keeps_lead = keeps_lead
        self.dropped: list[str] = []
        self._runs: dict[int, deque[Packet]] = defaultdict(
            lambda: deque(maxlen=MAX_PRIMING_PACKETS + 1)
        )
        self._started: set[int] = set()

    def push(self, packet: Packet, track_index: int) -> Iterator[Packet]:
        run = self._runs[track_index]
        is_audio = isinstance(packet.stream, av.AudioStream)
        is_lead = is_audio and track_index not in self._started
        if packet.is_discard and self._keeps_lead and is_lead and (packet.pts or 0) < 0:
            yield packet
            return
        if packet.is_discard:
            run.append(packet)
            if len(run) == run.maxlen or not is_audio:
                self.dropped = ["audio or subtitles that the input held but never played"]
            return
        if is_lead:
            yield from list(run)[-MAX_PRIMING_PACKETS:]
        self._started.add(track_index)
        run.clear()
        yield packet

    def flush(self) -> Iterator[tuple[int, Packet]]:
        """Yield the track index and packet of the padding at the end of each audio track."""
        for track_index, run in self._runs.items():
            if len(run) <= MAX_PRIMING_PACKETS:
                yield from ((track_index, p) for p in run if isinstance(p.stream, av.AudioStream))


def count_hidden_lead_samples(stream: av.AudioStream) -> int:
    """Return the number of samples that `DiscardFilter` removes from the start of `stream`."""
    lead = list(takewhile(lambda entry: entry.is_discard, stream.index_entries))
    ticks = lead[-MAX_PRIMING_PACKETS:][0].timestamp - lead[0].timestamp if lead else 0
    return round(ticks * to_fraction(stream.time_base) * stream.codec_context.rate)
