"""The input interface that videos and images share, frame sampling, and the input limits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from string.templatelib import Template
from typing import Self

from vidmod.errors import InputError, OptionName
from vidmod.media.frame import Frame
from vidmod.media.geometry import Size
from vidmod.options.models import Limits
from vidmod.report import MediaInfo

TOLERANCE_SECONDS = 0.0012  # some containers round timestamps to the millisecond


@dataclass(frozen=True)
class EncodingInfo:
    """How an input is stored, as determined from its content."""

    suffix: str  # the conventional suffix for this format
    codec: str  # as FFmpeg names it, or an image's format in lower case
    pixel_format: str
    start: float = 0  # the first frame's own timestamp, in seconds


class MediaSource(ABC):
    """An open input. `media.duration` is the header's estimate until sampling has ended."""

    media: MediaInfo
    encoding: EncodingInfo
    is_joined = False  # whether the file consists of several recordings

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self.limits = path, limits
        self._readers: list[Generator[Frame]] = []

    def read_frames(self, rate: float | None) -> Iterator[Frame]:
        """Yield at least the frames that a `FrameSampler` of `rate` selects; all if it is None.

        A truncated or damaged file raises `InputError`, so the end proves that it was read.
        With `limits.salvage`, a video lists its damage in `media.lost` instead.
        """
        self._readers.append(self._decode_frames(rate))
        return self._readers[-1]

    def sample_frames(self, rate: float | None) -> Iterator[Frame]:
        """Yield the frame on screen at each tick k/`rate`, once; every frame if `rate` is None.

        An input that ends before the second tick yields its first frame and its last.
        """
        sampler, sample_count = FrameSampler(rate), 0
        for frame in self.read_frames(rate):
            if sample := sampler.push(frame):
                sample_count += 1
                yield sample
        if sample_count == 1 and (sample := sampler.flush()):
            yield sample

    def find_unread(self) -> list[str] | None:
        """Return the `media.unread` that reading every frame would set, without decoding them."""
        return self.media.unread

    def record_unread(self, descriptions: Iterable[str]) -> None:
        """Add `descriptions` to `media.unread`. Call after the last frame has been read."""
        self.media = self.media.replace(unread=[*(self.media.unread or ()), *descriptions])

    @abstractmethod
    def _decode_frames(self, rate: float | None) -> Generator[Frame]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for reader in self._readers:
            reader.close()


class FrameSampler:
    """Selects the frame on screen at each tick k/`rate`, or every frame if `rate` is None."""

    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._pending: list[Frame] = []  # the frames since the last sample

    def push(self, frame: Frame) -> Frame | None:
        """Return `frame` as a sample, or None if it is on screen at no tick."""
        self._pending.append(frame)
        return self.flush() if is_sampled(frame.time, frame.end, self._rate) else None

    def flush(self) -> Frame | None:
        """Return the last frame as a sample, or None if it is one already."""
        if not self._pending:
            return None
        pending, self._pending = self._pending, []
        pairs = (frame.keyframe_pair for frame in reversed(pending) if frame.keyframe_pair)
        # A shot boundary may lie among the skipped frames, and a stream cannot decode them again.
        read_between = pending[-1].read_between or (lambda start, end: pending[:-1])
        return replace(pending[-1], keyframe_pair=next(pairs, None), read_between=read_between)


def is_sampled(start: float, end: float, rate: float | None) -> bool:
    """Return True if a frame displayed from `start` to `end` is on screen at a tick of `rate`."""
    if rate is None or start == 0:
        return True
    return math.ceil((start - TOLERANCE_SECONDS) * rate) < math.ceil(
        (end - TOLERANCE_SECONDS) * rate
    )


def make_corruption_error(
    path: Path, cause: str, remedy: Template = t"fetch or export it again"
) -> InputError:
    detail = t"damaged or incomplete ({cause}); " + remedy
    return InputError(detail, path=path, code="corrupt_input")


def make_limit_error(path: Path, cause: str, option: str) -> InputError:
    detail = t"{cause}; raise {OptionName(option)} to allow it"
    return InputError(detail, path=path, code="limit_exceeded")


def check_pixels(path: Path, size: Size, limits: Limits) -> None:
    if math.prod(size) > limits.max_pixels:
        cause = f"{size[0]}x{size[1]} is over the limit of {limits.max_pixels:,} pixels"
        raise make_limit_error(path, cause, "max_pixels")


def check_duration(path: Path, seconds: float, limits: Limits) -> None:
    if seconds > limits.max_hours * 3600:
        cause = f"longer than the limit of {limits.max_hours:g} hours"
        raise make_limit_error(path, cause, "max_hours")
