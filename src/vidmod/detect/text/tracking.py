"""Follows each match backward and forward in time, for as long as its pixels are visible."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from vidmod.detect.text.matching import TextMatch
from vidmod.detect.text.ocr import TextLine
from vidmod.detect.text.patches import Patch
from vidmod.detect.words.matching import remove_accents, split_words
from vidmod.postprocess.tracks import simplify_keyframes
from vidmod.report import Keyframe, Region
from vidmod.report.score_series import DetectedRange
from vidmod.utils.arrays import Pixels

HISTORY_SAMPLES = 40  # how far a match is followed backward, as when it has scrolled in
VELOCITY_SAMPLES = 3  # a match is first followed forward, because a partial view needs a velocity
MAX_STEP = 0.25  # of the frame's longer side, between two samples
NEAR_RADIUS = 0.25  # in text heights, around the predicted position
# Another word in the same font may reach the weak correlation, so that counts only briefly.
WEAK_CORRELATION, STRONG_CORRELATION, STEADY_CORRELATION = 0.55, 0.75, 0.9
MAX_WEAK_SAMPLES = 6  # a track also bridges so many without the text, as in a flash or motion blur
MIN_VISIBLE_FRACTION = 0.85  # text that has scrolled further out is assumed to keep its velocity
MAX_SHARED_FRACTION = 0.5  # of another word's characters; more may be a misreading of the same word
MARGIN = 0.08  # in text heights


class Sample(NamedTuple):
    """A frame, and the time range of the frames before and after it that were not sampled."""

    time: float
    start: float
    end: float
    gray: Pixels
    lines: Sequence[TextLine]  # those that were read


class _Position(NamedTuple):
    """Where the text is in one sample. If it was not found there, `patch` is a prediction."""

    time: float
    start: float
    end: float
    patch: Patch
    correlation: float


@dataclass(eq=False)
class _Track:
    label: str
    text: str
    score: float
    positions: list[_Position]  # in the order of tracking
    earlier_samples: list[Sample] = field(default_factory=list)  # not yet followed; latest first
    velocity: tuple[float, float] = (0, 0)  # in pixels per second
    is_replaced: bool = False  # whether other text was read at the last position

    @property
    def is_lost(self) -> bool:
        return all(p.correlation < STRONG_CORRELATION for p in self.positions[-MAX_WEAK_SAMPLES:])

    def follow(self, sample: Sample) -> None:
        """Add the position in `sample`, which is next to the last one in either direction."""
        last, gray = self.positions[-1], sample.gray
        seconds = sample.time - last.time
        step = np.multiply(self.velocity, seconds).round().astype(np.int64)
        predicted = last.patch.move_to(last.patch.origin + step)
        near_radius = math.ceil(NEAR_RADIUS * predicted.size.min())
        patch, correlation = predicted.search(gray, near_radius)
        visible_fraction = predicted.get_overlap(Patch(gray, np.zeros(2, np.int64)))
        if visible_fraction >= MIN_VISIBLE_FRACTION:
            self.is_replaced = self._is_other_text(sample, patch, correlation)
            if self.is_replaced or correlation < STRONG_CORRELATION:
                far = last.patch.search(gray, round(MAX_STEP * max(gray.shape)))
                if far[1] >= STRONG_CORRELATION and not self._is_other_text(sample, *far):
                    (patch, correlation), self.is_replaced = far, False
        elif visible_fraction and correlation < STRONG_CORRELATION:
            patch, correlation = predicted, WEAK_CORRELATION
        if self.is_replaced:
            correlation = 0
        if correlation < WEAK_CORRELATION:
            patch = predicted
        elif seconds:
            self.velocity = tuple((patch.origin - last.patch.origin) / seconds)
        self.positions.append(_Position(sample.time, sample.start, sample.end, patch, correlation))

    def _is_other_text(self, sample: Sample, patch: Patch, correlation: float) -> bool:
        """Return True if `patch` shows another word, which may correlate strongly with this one."""
        if correlation >= STEADY_CORRELATION:
            return False
        texts = (line.get_text_inside(patch.edges) for line in sample.lines if line.is_legible)
        if not (visible := _normalize_text("".join(texts))):
            return self.is_replaced
        blocks = SequenceMatcher(None, visible, _normalize_text(self.text)).get_matching_blocks()
        return sum(block.size for block in blocks) <= MAX_SHARED_FRACTION * len(visible)

    def confirm(self, position: _Position, match: TextMatch) -> None:
        """Adopt the `position` that was read, unless the tracked one is as good and steadier."""
        self.score, self.text, self.is_replaced = max(self.score, match.score), match.text, False
        tracked = self.positions[-1]
        excess = (position.patch.edges - tracked.patch.edges) * [-1, -1, 1, 1]
        is_covered = excess.max() <= MARGIN * tracked.patch.size.min()
        if not is_covered or tracked.correlation < STEADY_CORRELATION:
            self.positions[-1] = position

    def infer_velocity(self, position: _Position) -> tuple[float, float] | None:
        """Return the velocity that leads to `position`, if this track was found only once.

        Over a busy background, moving text correlates too weakly to be found without a prediction.
        """
        first, *others = (p for p in self.positions if p.correlation >= WEAK_CORRELATION)
        if others or first.time >= position.time:
            return None
        return tuple((position.patch.origin - first.patch.origin) / (position.time - first.time))

    def follow_backward(self) -> None:
        """Prepend the positions in `earlier_samples`."""
        backward = replace(self, positions=self.positions[:1], is_replaced=False)
        for sample in self.earlier_samples:
            if not backward.is_lost:
                backward.follow(sample)
        self.positions[:1], self.earlier_samples = reversed(backward.positions), []

    def to_range(self, frame_shape: tuple[int, ...]) -> DetectedRange:
        """Return the range, which reaches the adjacent samples in which the text is absent."""
        self.follow_backward()
        found = [i for i, p in enumerate(self.positions) if p.correlation >= WEAK_CORRELATION]
        start = _floor_time(self.positions[found[0]].start)
        positions = self.positions[max(found[0] - 1, 0) : found[-1] + 2]
        last = positions[-1]
        end = last.end if last.correlation >= WEAK_CORRELATION else last.time
        end = max(_floor_time(end), start + 0.001)
        keyframes = _create_keyframes(positions, frame_shape)
        region = Region(keyframes=keyframes, start=start, end=end)
        score = round(min(self.score, 1), 3)
        return DetectedRange(start=start, end=end, score=score, label=self.label, regions=[region])


class MatchTracker:
    """Converts the matches of some samples to ranges that cover all the frames between them."""

    def __init__(self) -> None:
        self._history = deque[Sample](maxlen=HISTORY_SAMPLES)
        self._tracks: list[_Track] = []
        self._ranges: list[DetectedRange] = []

    def push(self, sample: Sample) -> None:
        """Follow the open tracks into `sample`."""
        self._ranges += [t.to_range(sample.gray.shape) for t in self._tracks if t.is_lost]
        self._tracks = [track for track in self._tracks if not track.is_lost]
        for track in self._tracks:
            track.follow(sample)
            if len(track.positions) == VELOCITY_SAMPLES:
                track.follow_backward()
        self._history.append(sample)

    def add_matches(self, matches: Iterable[TextMatch]) -> None:
        """Confirm or start a track for each of `matches`, which are in the last sample."""
        sample, *earlier_samples = reversed(self._history)
        unconfirmed = list(self._tracks)
        for match in matches:
            label, patch = match.label, Patch.crop(sample.gray, match.quad)
            position = _Position(sample.time, sample.start, sample.end, patch, 1)
            for track in unconfirmed:
                if track.label == label and track.positions[-1].patch.get_overlap(patch) > 0.5:
                    track.confirm(position, match)
                    unconfirmed.remove(track)
                    break
            else:
                velocities = (t.infer_velocity(position) for t in unconfirmed if t.label == label)
                velocity = min(
                    filter(None, velocities), key=lambda v: math.hypot(*v), default=(0, 0)
                )
                self._tracks.append(
                    _Track(label, match.text, match.score, [position], earlier_samples, velocity)
                )

    def flush(self) -> list[DetectedRange]:
        """Return the ranges of all tracks."""
        ranges = [track.to_range(self._history[-1].gray.shape) for track in self._tracks]
        return sorted(self._ranges + ranges, key=lambda item: item.start)


def _normalize_text(text: str) -> str:
    return remove_accents("".join(split_words(text)))


def _create_keyframes(positions: list[_Position], frame_shape: tuple[int, ...]) -> list[Keyframe]:
    edges = np.array([position.patch.edges for position in positions])
    # Interpolation is exact only at a constant velocity, so a deviation from it is a margin.
    times = np.array([[position.time] for position in positions])
    weights = (times[1:-1] - times[:-2]) / np.maximum(times[2:] - times[:-2], 1e-6)
    deviations = np.zeros(edges.shape)
    deviations[1:-1] = 2 * abs(edges[:-2] + (edges[2:] - edges[:-2]) * weights - edges[1:-1])
    margins = deviations.reshape(-1, 2, 2).max(axis=1)
    margins += [[MARGIN * position.patch.size.min()] for position in positions]
    size = frame_shape[::-1]
    lows, highs = (edges[:, :2] - margins) / size, (edges[:, 2:] + margins) / size
    # An edge that is clipped to the frame would lag, so its neighbors in time are clipped too.
    for bounds, is_outside in (lows, lows < 0), (highs, highs > 1):
        limits = bounds.clip(0, 1)
        bounds[1:] = np.where(is_outside[:-1], limits[:-1], bounds[1:])
        bounds[:-1] = np.where(is_outside[1:], limits[1:], bounds[:-1])
    # A box that has left the frame keeps an area at the edge.
    boxes = np.hstack([lows.clip(0, 0.999), highs.clip(0.001, 1)]).round(4).tolist()
    pairs = zip(positions, boxes, strict=True)
    return simplify_keyframes([Keyframe(time=round(p.time, 3), box=box) for p, box in pairs])


def _floor_time(seconds: float) -> float:
    """Round down, because a range that ends just after a frame's start would include it."""
    return math.floor(seconds * 1000 + 1e-6) / 1000
