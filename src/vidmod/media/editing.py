"""The interface through which a writer applies redactions to frames and audio."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from vidmod.media.geometry import Orientation
from vidmod.media.planes import FramePlanes, to_planar

CUT_FALLBACK_NOTE = "redacted instead of cut, because no frame would remain"

type AudioSamples = NDArray[np.floating]  # shape (channels, samples)
type AudioFilter = Callable[[AudioSamples, int, float], AudioSamples]  # samples, rate, start time
type SubtitleMasks = Mapping[str, Sequence[tuple[int, int]]]  # spans of characters, by cue id


class MutedSpan(Protocol):
    @property
    def start(self) -> float: ...

    @property
    def end(self) -> float: ...

    @property
    def is_word(self) -> bool: ...


class FrameEditor(Protocol):
    """Edits a frame that is displayed from `start` to `end`, in seconds from the first frame."""

    edits_audio: bool  # whether any range is muted, bleeped or cut

    @property
    def muted_ranges(self) -> Sequence[MutedSpan]: ...

    def should_redact(self, start: float, end: float) -> bool: ...

    def redact_planes(self, frame: FramePlanes, start: float, end: float) -> None: ...

    def should_cut(self, start: float, end: float) -> bool:
        """Return True to remove the frame. `redact_planes` fills one that cannot be removed."""

    def make_audio_filter(
        self, duration: float, cuts: Sequence[tuple[float, float]]
    ) -> AudioFilter:
        """Return the filter that mutes and bleeps the audio, and fades it around `cuts`."""


def redact_frame(
    frame: VideoFrame, editor: FrameEditor, orientation: Orientation, start: float, end: float
) -> VideoFrame:
    """Return `frame`, or a copy, with the regions of [`start`, `end`) redacted by `editor`."""
    if not editor.should_redact(start, end):
        return frame
    frame = to_planar(frame)
    frame.make_writable()  # the decoder may still use the buffer as a reference frame
    editor.redact_planes(FramePlanes.from_frame(frame, orientation), start, end)
    return frame
