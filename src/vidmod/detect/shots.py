"""Detects shot boundaries between two samples, and refines them to the exact frame on request."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

import cv2
import numpy as np
from cv2.typing import MatLike

from vidmod.detect.base import MIN_HOLD_SECONDS
from vidmod.detect.networks.motion import INPUT_SIZE
from vidmod.detect.violence.settings import ShotSettings
from vidmod.media import Frame
from vidmod.utils.arrays import Image

THUMBNAIL_SIZE = 64  # pixels per side
_SIZE = 32  # pixels per side of the compared region
# The distance fades in over this range. A step would turn motion before a fixed camera into spikes.
_CHANGED_FRACTION_RAMP = 0.12, 0.2


def _create_thumbnail(frame: Frame) -> Image:
    return frame.to_rgb(THUMBNAIL_SIZE, THUMBNAIL_SIZE)


def compute_distance(before: Image, after: Image) -> float:
    """Return the geometric mean of the layout and color distances of two RGB thumbnails.

    Motion changes the layout but keeps the colors, and lighting does the opposite, whereas a
    boundary changes both. Only the changed region is compared, so that bars do not mask a boundary.
    """
    difference = cv2.absdiff(*(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (before, after)))
    changed = cv2.compare(difference, 8, cv2.CMP_GT)  # type: ignore[call-overload]
    left, top, width, height = cv2.boundingRect(changed)
    weight = np.interp(cv2.countNonZero(changed) / changed.size, _CHANGED_FRACTION_RAMP, (0, 1))
    if not weight:
        return 0.0
    crops = (rgb[top : top + height, left : left + width] for rgb in (before, after))
    a, b = (cv2.cvtColor(cv2.resize(crop, (_SIZE, _SIZE)), cv2.COLOR_RGB2YCrCb) for crop in crops)
    return float(weight) * math.sqrt(_compare_layouts(a[..., 0], b[..., 0]) * _compare_colors(a, b))


def _compare_layouts(before: MatLike, after: MatLike) -> float:
    """Return the distance of two luma planes in gray levels, discounting shifts and lighting."""
    a, b = before.astype(np.float32), after.astype(np.float32)
    quadrants = np.stack([a, b]).reshape(2, 2, _SIZE // 2, 2, _SIZE // 2).swapaxes(2, 3)
    levels = np.sort(quadrants.reshape(2, 4, -1))
    is_flat = min(a.std(), b[5:-5, 5:-5].std()) < 1
    correlation = 0 if is_flat else cv2.matchTemplate(a, b[5:-5, 5:-5], cv2.TM_CCOEFF_NORMED).max()
    return float((abs(a - b).mean() + abs(levels[0] - levels[1]).mean()) * max(1 - correlation, 0))


def _compare_colors(before: MatLike, after: MatLike) -> float:
    """Return the Hellinger distance of the histograms of two YCrCb images, from 0 to 100."""
    # The fine luma bins serve monochrome video.
    a, b = (cv2.calcHist([x], [0, 1, 2], None, [32, 16, 16], [0, 256] * 3) for x in (before, after))
    return 100 * cv2.compareHist(a, b, cv2.HISTCMP_HELLINGER)


@dataclass(frozen=True)
class ShotBoundary:
    before: Frame  # the last sample of the old shot
    after: Frame  # the first sample of the new shot

    def get_time_range(self, *, exact: bool) -> tuple[float, float]:
        """Return the earliest and latest start of the new shot. `exact` may decode more frames."""
        starts = (exact and self._find_start_frames()) or [self.before, self.after]
        earliest, latest = (math.floor(starts[i].time * 1000 + 1e-6) / 1000 for i in (0, -1))
        return earliest, latest

    def _find_start_frames(self) -> list[Frame]:
        # Encoders put a keyframe on a boundary, and the frame before it is the slowest to seek to.
        if (pair := self.after.keyframe_pair) and self._find_transitions(pair) == [pair[1]]:
            return [pair[1]]
        between = self.after.read_preceding(self.before.time)
        return [] if between is None else self._find_transitions(between)

    def _find_transitions(self, between: Sequence[Frame]) -> list[Frame]:
        """Return the frames that follow a large change. A dissolve has several, in both shots."""
        frames = [self.before, *between, self.after]
        thumbnails = map(_create_thumbnail, frames)
        distances = np.array([compute_distance(a, b) for a, b in pairwise(thumbnails)])
        return list(compress(frames[1:], distances >= distances.max() / 2))


@dataclass(frozen=True)
class SampledFrame:
    frame: Frame
    boundary: ShotBoundary | None = None  # set if this sample starts a shot
    held_until: float | None = None  # set if it is displayed for longer than `MIN_HOLD_SECONDS`

    @cached_property
    def gray(self) -> Image:
        """The whole frame at the motion network's input size."""
        return self.frame.to_gray(INPUT_SIZE, INPUT_SIZE)


class ShotDetector:
    """Returns each frame one sample late, when its distance to the next sample is known."""

    def __init__(self, settings: ShotSettings | None = None) -> None:
        self._settings = settings or ShotSettings()
        self.thumbnail: Image = np.empty((0, 0, 3), np.uint8)  # of the last pushed frame
        self._frames: list[Frame] = []  # the previous frame, then the pending one
        self._distance = 0.0  # between those two
        self._history: list[float] = []  # two distances, since a low frame rate repeats frames

    @property
    def may_start_shot(self) -> bool:
        """Whether the last pushed frame is a boundary, unless the next differs from it as much."""
        return self._is_boundary(next_distance=0)

    def push(self, frame: Frame) -> list[SampledFrame]:
        """Add the next sample, `frame`, and return the previous one, if any."""
        thumbnail, distance, samples = _create_thumbnail(frame), 0.0, []
        if self._frames:
            distance = compute_distance(self.thumbnail, thumbnail)
            is_held = frame.time - self._frames[-1].time > MIN_HOLD_SECONDS
            samples = [
                self._emit_pending(0 if is_held else distance, frame.time if is_held else None)
            ]
        self._frames = [*self._frames[-1:], frame]
        self.thumbnail, self._distance = thumbnail, distance
        return samples

    def flush(self) -> list[SampledFrame]:
        """Return the last sample, if any."""
        return [self._emit_pending(0, None)] if self._frames else []

    def _is_boundary(self, next_distance: float) -> bool:
        settings, neighbor_distance = self._settings, max([next_distance, *self._history])
        threshold = settings.min_threshold + settings.neighbor_weight * neighbor_distance
        return self._distance > min(threshold, settings.max_threshold)

    def _emit_pending(self, next_distance: float, held_until: float | None) -> SampledFrame:
        is_boundary = self._is_boundary(next_distance)
        if held_until:
            self._history = []
        elif is_boundary:  # the new shot's motion is unknown, and an occlusion takes time to clear
            self._history = [self._distance / 2]
        else:
            self._history = [*self._history[-1:], self._distance]
        boundary = ShotBoundary(*self._frames) if is_boundary else None
        return SampledFrame(self._frames[-1], boundary, held_until)
