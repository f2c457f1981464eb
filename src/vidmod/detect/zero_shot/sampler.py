"""Selects the frames to encode: one per shot and about one per second, but no duplicates.

New content shortens that interval. Its absence never lengthens it, because a thumbnail can miss an
exposure that is small, or that has the colors of its surroundings.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.settings import NoveltySettings, SamplingSettings
from vidmod.detect.shots import THUMBNAIL_SIZE, ShotDetector
from vidmod.media import Frame
from vidmod.media.geometry import get_slices
from vidmod.utils.arrays import Image
from vidmod.utils.geometry import Box, get_area, get_mask_box


class SamplePoint(NamedTuple):
    time: float
    frame: Frame | None  # None if the image is that of the previous sample
    moved_area: Box | None = None  # bounds all motion since the previous sample
    recent_frames: Sequence[Frame] = ()  # up to `frame`, with no abrupt change between them
    is_abrupt: bool = False  # whether a cut or a spike occurred since the previous sample
    replaced_area: Box | None = None  # a rectangle whose content has changed abruptly since then
    is_cut: bool = False  # whether `frame` may start a shot


def _compute_difference(a: Image, b: Image) -> Image:
    return np.asarray(cv2.absdiff(a, b).max(axis=2))


def _find_maximum_rectangle(values: NDArray[np.float64]) -> Box | None:
    """Return the rectangle of the square array `values` with the largest sum, if it is positive."""
    if values.max() <= 0:
        return None
    integral = cv2.integral(values)
    bands = integral[None] - integral[:, None]  # by top, bottom and column
    bands[np.tril_indices(len(bands))] = 0
    sums = np.triu(bands[:, :, None] - bands[..., None])
    top, bottom, left, right = (
        int(i) / len(values) for i in np.unravel_index(sums.argmax(), sums.shape)
    )
    return left, top, right, bottom


def _has_new_colors(reference: Image, thumbnail: Image, settings: NoveltySettings) -> bool:
    """Return True if part of `thumbnail` has colors that `reference` lacks nearby.

    Unlike a difference, this tolerates motion, so it can be sensitive to a small area.
    """
    size, radius, weight = (settings.size,) * 2, settings.radius, settings.chroma_weight

    def convert_planes(image: Image) -> NDArray[np.int16]:
        small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        planes = np.array(cv2.split(cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb)), np.int16)
        planes[1:] *= weight
        return planes

    padded = np.pad(convert_planes(reference), [(0, 0), (radius,) * 2, (radius,) * 2], "edge")
    shifted = sliding_window_view(padded, size, (1, 2)).reshape(3, -1, *size)
    distances = abs(shifted - convert_planes(thumbnail)[:, None]).max(axis=0).min(axis=0)
    mask, window = (distances > settings.level).astype(np.float32), (settings.window_side,) * 2
    fractions = cv2.blur(mask, window, borderType=cv2.BORDER_CONSTANT)
    return bool(fractions.max() >= settings.min_fraction)


class AdaptiveSampler:
    def __init__(self, settings: SamplingSettings, is_cached: Callable[[Frame], bool]) -> None:
        """A changed frame that `is_cached` is always selected, since encoding it costs nothing."""
        self.latency_seconds = settings.max_interval_seconds + 1 / SAMPLE_RATE
        self._settings, self._is_cached, self._shot_detector = settings, is_cached, ShotDetector()
        self._previous: Image | None = None  # the thumbnail of the last pushed frame
        self._reference: Image | None = None  # the thumbnail of the last selected frame
        self._sample_time = self._frame_time = 0.0  # of the last sample and the last pushed frame
        # The fraction of each cell's pixels that differ between the last two frames.
        self._changes = np.zeros((settings.cell_count,) * 2)
        self._has_spiked = False  # whether that has risen sharply since the last selected frame
        self._motion_mask = np.zeros((THUMBNAIL_SIZE, THUMBNAIL_SIZE), bool)
        self._skipped: Frame | None = None  # the last frame, if it changed but was not selected
        self._replaced_area: Box | None = None
        self._recent_frames: list[Frame] = []

    def push(self, frame: Frame) -> Iterator[SamplePoint]:
        settings = self._settings
        if self._skipped and frame.time - self._skipped.time > settings.min_interval_seconds:
            yield self._select_frame(self._skipped)  # it was held on screen
        self._shot_detector.push(frame)
        self._frame_time, thumbnail = frame.time, self._shot_detector.thumbnail
        previous, self._previous, self._skipped = self._previous, thumbnail, frame
        if previous is None or self._reference is None:
            self._recent_frames = [frame]
            yield self._select_frame(frame)
            return

        difference = _compute_difference(self._reference, thumbnail)
        self._motion_mask |= difference > settings.motion_level
        is_abrupt = self._detect_spike(previous, thumbnail) | self._shot_detector.may_start_shot
        recent_frames = [] if is_abrupt else self._recent_frames
        self._recent_frames = [*recent_frames, frame][-settings.recent_frame_count :]
        self._has_spiked |= is_abrupt
        changed_fraction = (difference > settings.change_level).mean()
        is_fast = self._has_spiked or changed_fraction > settings.fast_fraction
        interval = settings.min_interval_seconds if is_fast else settings.max_interval_seconds
        elapsed = frame.time - self._sample_time
        if difference.max() <= settings.duplicate_level:
            self._skipped = None
            if elapsed >= settings.max_interval_seconds:
                yield self._repeat_sample()
        elif (
            self._shot_detector.may_start_shot
            or self._is_cached(frame)
            or elapsed >= interval
            or (
                elapsed >= settings.min_interval_seconds
                and settings.novelty
                and _has_new_colors(self._reference, thumbnail, settings.novelty)
            )
        ):
            yield self._select_frame(frame)

    def flush(self) -> Iterator[SamplePoint]:
        if self._skipped:
            yield self._select_frame(self._skipped)
        elif self._frame_time > self._sample_time:
            yield self._repeat_sample()

    def _repeat_sample(self) -> SamplePoint:
        self._sample_time = self._frame_time
        return SamplePoint(self._frame_time, None)

    def _detect_spike(self, previous: Image, thumbnail: Image) -> bool:
        settings, before = self._settings, self._changes
        is_changed = _compute_difference(previous, thumbnail) > settings.change_level
        count = settings.cell_count
        self._changes = is_changed.reshape(count, -1, count, THUMBNAIL_SIZE // count).mean((1, 3))
        limit = settings.spike_offset + settings.spike_ratio * before.mean()
        if area := self._find_local_spike(self._changes - before):
            self._replaced_area = max(area, self._replaced_area or area, key=get_area)
            return True
        return bool(self._changes.mean() > min(limit, settings.spike_fraction))

    def _find_local_spike(self, rises: NDArray[np.float64]) -> Box | None:
        settings, (min_area, max_area) = self._settings, self._settings.local_spike_areas
        area = _find_maximum_rectangle(rises - settings.local_spike_offset)
        if not (area and min_area <= get_area(area) <= max_area):
            return None
        if min(area[2] - area[0], area[3] - area[1]) < settings.local_spike_side:
            return None
        is_local = rises[get_slices(rises, area)].sum() >= settings.local_spike_share * rises.sum()
        return area if is_local else None

    def _select_frame(self, frame: Frame) -> SamplePoint:
        moved_area = get_mask_box(self._motion_mask) if self._motion_mask.any() else None
        point = SamplePoint(
            frame.time,
            frame,
            moved_area,
            self._recent_frames,
            self._has_spiked,
            self._replaced_area,
            self._shot_detector.may_start_shot,
        )
        self._sample_time, self._reference = frame.time, self._previous
        self._has_spiked, self._skipped, self._replaced_area = False, None, None
        self._motion_mask[:] = False
        return point
