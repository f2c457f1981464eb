"""Parses and formats times: seconds, clock times and SMPTE timecode."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

CLOCK_PATTERN = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?", re.ASCII)
TIMECODE_PATTERN = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d\d\d?)", re.ASCII)
STANDARD_RATES = (30, 25, 24, 50, 60, 48, 30000 / 1001, 24000 / 1001, 60000 / 1001)
RATE_TOLERANCE = 0.01  # the relative deviation of a phone's average frame rate


def get_standard_rate(rate: float) -> float:
    return min(STANDARD_RATES, key=lambda standard: abs(standard - rate))


def snap_frame_rate(rate: float) -> float:
    """Return the standard frame rate within `RATE_TOLERANCE` of `rate`, or else `rate`."""
    standard = get_standard_rate(rate)
    return standard if abs(rate / standard - 1) < RATE_TOLERANCE else rate


@dataclass(frozen=True)
class Timecode:
    """Converts between frame indices and timecode labels, at `rate` frames per second.

    Drop-frame timecode skips labels in nine of every ten minutes, to track the clock.
    """

    rate: float
    is_drop_frame: bool = False
    start_frame: int = 0  # frames since midnight

    @classmethod
    def from_label(cls, label: str, rate: float) -> Self:
        is_drop_frame = ";" in label
        return cls(rate, is_drop_frame, cls(rate, is_drop_frame).parse_label(label))

    @classmethod
    def from_metadata(cls, label: str | None, rate: float) -> Self:
        """Start at a file's `label`, or at zero if it is absent or invalid for `rate`."""
        with suppress(ValueError):
            return cls.from_label(label or "", rate)
        return cls(rate)

    @property
    def _nominal_rate(self) -> int:
        return max(round(self.rate), 1)

    @property
    def _drop_count(self) -> int:
        """The number of labels that a minute skips."""
        return self._nominal_rate // 15 if self.is_drop_frame else 0

    def parse_label(self, label: str) -> int:
        """Return the number of frames from midnight to `label`."""
        if not (match := TIMECODE_PATTERN.fullmatch(label)):
            raise ValueError(f"{label!r} is not timecode: HH:MM:SS:FF, such as 01:00:00:00")
        hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
        if self.is_drop_frame and self._nominal_rate % 30:
            raise ValueError(f"{label} is drop-frame, which {self.rate:.5g} frames a second is not")
        is_dropped = minutes % 10 and not seconds and frames < self._drop_count
        if frames >= self._nominal_rate or is_dropped:
            raise ValueError(f"{label} names no frame at {self.rate:.5g} frames a second")
        minutes += 60 * hours
        dropped = self._drop_count * (minutes - minutes // 10)
        return (60 * minutes + seconds) * self._nominal_rate + frames - dropped

    def format_label(self, index: int) -> str:
        """Return the label of the frame at `index`."""
        frames, minute = self.start_frame + index, 60 * self._nominal_rate - self._drop_count
        tens, rest = divmod(frames, 10 * minute + self._drop_count)
        frames += self._drop_count * (9 * tens + max(rest - self._drop_count, 0) // minute)
        seconds, frames = divmod(frames, self._nominal_rate)
        clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{';' if self.is_drop_frame else ':'}{frames:02}"

    def get_frame_index(self, label: str) -> int:
        """Return the index of the frame `label`. A label before `start_frame` counts from zero."""
        frame = Timecode(self.rate, self.is_drop_frame or ";" in label).parse_label(label)
        if frame >= self.start_frame:
            return frame - self.start_frame
        began_before_midnight = self.format_label(0).startswith("23")
        day = round(24 * 3600 * (self.rate if self.is_drop_frame else self._nominal_rate))
        return frame + day - self.start_frame if began_before_midnight else frame


def parse_time(text: str) -> float | str:
    """Parse `62.5`, `1:02.5` or `0:01:02.5` as seconds. Timecode needs a rate, so stays text."""
    text = text.strip()
    if TIMECODE_PATTERN.fullmatch(text):
        return text
    if match := CLOCK_PATTERN.fullmatch(text):
        parts = [float(part) for part in match.groups() if part]
        if all(part < 60 for part in parts[1:]):
            return round(sum(part * 60**power for power, part in enumerate(reversed(parts))), 9)
    raise ValueError(f"{text!r} is not a time, such as 62.5, 1:02.5 or the timecode 00:01:02:12")


def format_time(seconds: float) -> str:
    """Format `seconds` to one decimal, as a clock time that `parse_time` accepts."""
    minutes, seconds = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{seconds:04.1f}" if hours else f"{minutes}:{seconds:04.1f}"
