"""The heat maps of one segment, queried by time: where is the evidence for the detection?"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cache

import cv2
import numpy as np

from vidmod.report import WHOLE_FRAME, Box, HeatMap, ScoreSeries
from vidmod.utils.arrays import Floats
from vidmod.utils.geometry import get_area, get_mask_box, map_to_frame, pad_box, union_boxes
from vidmod.utils.intervals import has_time_near

HEAT_THRESHOLD = 0.2  # of a map's maximum
BOX_MARGIN = 0.04  # of the frame, on each side
MAX_BOX_AREA = 0.85  # a larger box would leave only a distracting border
MAX_MAP_AGE_SECONDS = 1.5  # beyond which a map says nothing
SMOOTHING_SECONDS = 0.5  # maps this much further away than the nearest one apply too
SAMPLE_SECONDS = 0.25  # before and after its time, that a sample describes
MIN_INVOLVEMENT = 0.3  # the mean heat in a person's box, or the fraction of all heat in it
GRID_SIZE = 48


class HeatTimeline:
    """The maps of `series` from `start` to `end` whose score reaches half of `threshold`."""

    def __init__(self, series: ScoreSeries, start: float, end: float, threshold: float) -> None:
        samples = range(bisect_left(series.times, start), bisect_right(series.times, end))
        indices = [i for i in samples if i in series.maps and series.scores[i] >= threshold / 2]
        self.times = [series.times[index] for index in indices]
        self.maps = [series.maps[index] for index in indices]
        # Consecutive samples share a map, and many frames share a set of maps.
        self._get_heat_box, self._get_max_heat = cache(_get_heat_box), cache(compute_max_heat)
        self._find_maps = cache(self._select_maps)

    def get_box(self, time: float, level: float = HEAT_THRESHOLD) -> Box:
        """Return the box around the heat above `level` at `time`, or else the whole frame."""
        return enclose_boxes([self._get_heat_box(each, level) for each in self._find_maps(time)])

    def get_panel(self, time: float) -> Box:
        """Return the box around the panels of the maps at `time`, or the whole frame."""
        return union_boxes([each.area for each in self._find_maps(time)] or [WHOLE_FRAME])

    def is_detected(self, time: float) -> bool:
        """Return True if the sample that describes `time` has a map."""
        return has_time_near(self.times, time, SAMPLE_SECONDS)

    def may_include(self, box: Box, time: float) -> bool:
        """Return True if the heat at `time` lies on `box`, or there is no map to exclude it."""
        if not (maps := self._find_maps(time)):
            return True
        heat = self._get_max_heat(maps) + 1e-6
        inside = heat[_get_cells(box)]
        return bool(inside.sum() >= MIN_INVOLVEMENT * min(inside.size, float(heat.sum())))

    def _select_maps(self, time: float) -> frozenset[HeatMap]:
        first = bisect_left(self.times, time - MAX_MAP_AGE_SECONDS)
        last = bisect_right(self.times, time + MAX_MAP_AGE_SECONDS)
        ages = {index: abs(self.times[index] - time) for index in range(first, last)}
        max_age = min(ages.values(), default=0) + SMOOTHING_SECONDS
        return frozenset(self.maps[index] for index, age in ages.items() if age <= max_age)


def enclose_boxes(boxes: list[Box]) -> Box:
    """Return a box around `boxes` with a margin, or the whole frame if there are none."""
    box = pad_box(union_boxes(boxes or [WHOLE_FRAME]), BOX_MARGIN, BOX_MARGIN)
    return WHOLE_FRAME if get_area(box) > MAX_BOX_AREA else box


def resample_to_frame(heat_map: HeatMap) -> Floats:
    """Return `heat_map` on a grid over the whole frame."""
    heat = np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
    inside = heat[_get_cells(heat_map.area)]
    inside[:] = cv2.resize(heat_map.to_array(), inside.shape[::-1])
    return heat


def compute_max_heat(heat_maps: Iterable[HeatMap]) -> Floats:
    """Return the maximum of `heat_maps` on a grid over the whole frame."""
    return np.asarray(np.max([resample_to_frame(each) for each in heat_maps], axis=0))


def _get_heat_box(heat_map: HeatMap, level: float) -> Box:
    heat = cv2.resize(heat_map.to_array(), (64, 64))
    return map_to_frame(heat_map.area, get_mask_box(heat >= level * heat.max()))


def _get_cells(box: Box) -> tuple[slice, slice]:
    left, top = (min(int(edge * GRID_SIZE), GRID_SIZE - 1) for edge in box[:2])
    right, bottom = (math.ceil(edge * GRID_SIZE) for edge in box[2:])
    return slice(top, bottom), slice(left, right)
