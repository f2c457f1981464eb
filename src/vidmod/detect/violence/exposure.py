"""Corrects strobe lights and underexposure, which would hide motion or look like shot cuts."""

from dataclasses import dataclass

import cv2
import numpy as np

from vidmod.detect.base import BLANK_FRAME, MIN_HOLD_SECONDS
from vidmod.detect.violence.settings import ExposureSettings
from vidmod.media import Frame
from vidmod.utils.arrays import Image
from vidmod.utils.geometry import WHOLE_FRAME, Box

_THUMBNAIL_SIZE = 48
_HIGHLIGHT_COUNT = _THUMBNAIL_SIZE**2 // 20
_MAX_SKIPPED_SECONDS = 0.3  # a longer gap between samples would exceed the scorer's latency
_LEVELS = np.arange(256, dtype=np.uint8)


@dataclass(eq=False)
class _CorrectedFrame(Frame):
    source: Frame
    table: Image  # the corrected value of each level

    def to_gray(self, width: int, height: int, box: Box = WHOLE_FRAME) -> Image:
        return np.asarray(cv2.LUT(self.source.to_gray(width, height, box), self.table))

    def to_rgb(self, width: int, height: int, box: Box = WHOLE_FRAME) -> Image:
        return np.asarray(cv2.LUT(self.source.to_rgb(width, height, box), self.table))

    def read_preceding(self, since: float) -> list[Frame] | None:
        frames = self.source.read_preceding(since)
        return frames and [_apply_table(frame, self.table) for frame in frames]


def _apply_table(frame: Frame, table: Image) -> Frame:
    return _CorrectedFrame(frame.time, frame.size, frame, table, end=frame.end)


def _match_histogram(gray: Image, reference: Image) -> Image:
    """Return the lookup table that gives `gray` the distribution of levels of `reference`."""
    counts = np.bincount(gray.ravel(), minlength=len(_LEVELS))
    ranks = (counts.cumsum() - counts / 2).astype(int).clip(max=gray.size - 1)
    return np.asarray(np.sort(reference.ravel())[ranks])


def _compute_correlation(a: Image, b: Image) -> float:
    """Correlate two thumbnails at a resolution so low that motion hardly affects the result."""
    rows = np.array([cv2.resize(x, (8, 8), interpolation=cv2.INTER_AREA).ravel() for x in (a, b)])
    return float(np.corrcoef(rows)[0, 1]) if rows.std(axis=1).all() else 0


class ExposureCorrector:
    """Corrects the samples of one input, in time order. A well-exposed frame is not changed."""

    def __init__(self, settings: ExposureSettings) -> None:
        self._settings, self._gain = settings, 1.0
        self._lit_frame, self._lit_table = BLANK_FRAME, _LEVELS  # the last one that was not black
        self._thumbnail = np.zeros((_THUMBNAIL_SIZE,) * 2, np.uint8)  # of that frame, no flicker
        self._output_time = self._flash_time = -np.inf
        self._previous_level = np.inf
        self._pending: list[tuple[Frame, Image]] = []  # with their thumbnails

    def push(self, frame: Frame) -> list[Frame]:
        """Return the frames to score: `frame`, a brighter view of it or of the last flash, or none.

        A frame that may be flicker is returned later, when the following ones have shown that.
        """
        settings = self._settings
        if not (settings.flicker_ratio or settings.min_highlight_level):
            return [frame]
        gray = frame.to_gray(_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
        if self._previous_level < settings.flicker_ratio * (level := float(gray.mean())):
            self._flash_time = frame.time
        self._previous_level = level
        if level >= settings.flicker_ratio * self._thumbnail.mean():
            return [*self.flush(is_flicker=True), self._emit_frame(frame, gray)]
        is_lit = self._thumbnail > settings.max_black_level  # so that bars do not count
        is_unlit = gray <= settings.max_black_level
        is_black = (is_lit & is_unlit).sum() > settings.max_black_fraction * is_lit.sum()
        is_blank = is_black and np.count_nonzero(~is_unlit) < _HIGHLIGHT_COUNT
        is_similar = _compute_correlation(gray, self._thumbnail) >= settings.min_flicker_correlation
        is_strobe = frame.time - self._flash_time <= settings.max_flash_interval_seconds
        if is_strobe and is_similar and not is_black:
            self._pending.append((frame, gray))
            return self.flush(is_flicker=True)
        # Between flashes, only highlights remain, which hardly correlate with the lit frame.
        is_redundant = is_blank or (is_strobe and is_black)
        can_wait = (
            frame.time - self._output_time <= _MAX_SKIPPED_SECONDS
            # A longer gap would count as a hold of the previous frame, not of this one.
            and frame.end - self._output_time <= MIN_HOLD_SECONDS
        )
        if can_wait and (is_redundant or is_similar):
            if not is_redundant:  # it may start a darker shot, whose boundary a correction hides
                self._pending.append((frame, gray))
            return []
        frames = self.flush(is_flicker=is_strobe)
        if is_strobe and is_redundant and frame.end - frame.time <= MIN_HOLD_SECONDS:
            self._output_time, lit = frame.time, self._lit_frame
            flash = _CorrectedFrame(frame.time, lit.size, lit, self._lit_table, end=frame.end)
            return [*frames, flash]
        return [*frames, self._emit_frame(frame, gray)]

    def flush(self, *, is_flicker: bool = False) -> list[Frame]:
        """Return the pending frames, with the last lit frame's levels if they are flicker."""
        pending, self._pending = self._pending, []
        return [self._emit_frame(frame, gray, is_flicker=is_flicker) for frame, gray in pending]

    def _emit_frame(self, frame: Frame, gray: Image, *, is_flicker: bool = False) -> Frame:
        table = _match_histogram(gray, self._thumbnail) if is_flicker else _LEVELS
        self._thumbnail, self._output_time = table[gray], frame.time
        table = self._amplify_levels(table, self._thumbnail)
        self._lit_frame, self._lit_table = frame, table
        return frame if np.array_equal(table, _LEVELS) else _apply_table(frame, table)

    def _amplify_levels(self, table: Image, gray: Image) -> Image:
        settings, levels = self._settings, np.sort(gray.ravel())
        black, highlight = float(levels[0]), max(levels[-_HIGHLIGHT_COUNT:].mean(), 1)
        ratio = settings.min_highlight_level / highlight
        gain = np.clip(ratio**settings.gain_exponent, 1, settings.max_gain)
        max_ratio, smoothing = settings.max_smoothed_ratio, settings.gain_smoothing
        if gain > 1 and 1 / max_ratio < gain / self._gain < max_ratio:
            gain = smoothing * self._gain + (1 - smoothing) * gain
        self._gain = float(gain)
        return np.asarray((black + (table - black) * gain).round().clip(0, 255), np.uint8)
