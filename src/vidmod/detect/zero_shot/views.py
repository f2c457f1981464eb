"""Selects the views of a sample: its panels, and crops of people too small for a classifier."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from vidmod.detect.networks.motion import INPUT_SIZE, find_content_area
from vidmod.detect.panels import PanelDetector
from vidmod.detect.people import scorer as people
from vidmod.detect.settings import ViewSettings
from vidmod.detect.zero_shot.sampler import SamplePoint
from vidmod.media import Frame
from vidmod.media.geometry import expand_to_square
from vidmod.postprocess.heat import compute_max_heat
from vidmod.report import HeatMap
from vidmod.utils.geometry import (
    WHOLE_FRAME,
    Box,
    boxes_intersect,
    get_area,
    get_mutual_overlap,
    get_overlap,
    map_from_frame,
    union_boxes,
)


def merge_heat_maps(heat_maps: Sequence[HeatMap | None]) -> HeatMap | None:
    """Return the maximum of `heat_maps`. A view without a map leaves the evidence unlocated."""
    known = [heat_map for heat_map in heat_maps if heat_map]
    if len(known) < len(heat_maps):
        return None
    if len(known) == 1:
        return known[0]
    area = union_boxes(heat_map.area for heat_map in known)
    heat = compute_max_heat(m.replace(area=map_from_frame(area, m.area)) for m in known)
    # A report stores one map per sample, so the grid is halved, keeping each block's peak.
    return HeatMap.from_array(heat.reshape(len(heat) // 2, 2, -1, 2).max(axis=(1, 3)), area)


def _contains_center(box: Box, other: Box) -> bool:
    return all(box[i] < (other[i] + other[i + 2]) / 2 < box[i + 2] for i in (0, 1))


class ViewSelector:
    """Selects views for successive samples of one input, at a bounded cost.

    A panel is selected whenever it changes. People take turns, the longest unclassified first.
    A view that `follow_views` accepts is selected again regardless of cost.
    """

    def __init__(self, settings: ViewSettings) -> None:
        self._settings, self._panel_detector = settings, PanelDetector(settings.panels)
        self._detected: list[Box] = []  # the views that reached a threshold in the last sample
        self._followed: list[Box] = []
        self._history: list[tuple[float, Box]] = []  # the selected views, with their times
        self._tokens, self._time = float(settings.max_crop_count), 0.0

    def select_views(self, point: SamplePoint) -> list[Box]:
        """Return the areas of `point.frame` to classify in addition to the whole frame."""
        settings = self._settings
        if not (settings.is_enabled and point.frame):
            return []
        refill = (point.time - self._time) / settings.crop_interval_seconds
        self._tokens, self._time = min(self._tokens + refill, settings.max_crop_count), point.time
        oldest = point.time - settings.revisit_seconds * max(settings.max_crop_count, 1)
        self._history = [(time, box) for time, box in self._history if time > oldest]
        if point.is_abrupt:
            self._panel_detector, self._history = PanelDetector(settings.panels), []

        grays = [frame.to_gray(INPUT_SIZE, INPUT_SIZE) for frame in point.recent_frames]
        content_area, (width, height) = find_content_area(grays), point.frame.size
        panels = self._panel_detector.detect_panels(grays, content_area, width / height)
        if point.replaced_area and not self._find_match(point.replaced_area, panels):
            panels.insert(0, point.replaced_area)  # a new inset may have no sharp edges
        panels = panels[: settings.max_panel_count]
        views = [
            panel
            for panel in panels
            if self._is_due(panel)
            or self._find_match(panel, self._detected)
            or (point.moved_area and boxes_intersect(panel, point.moved_area))
        ]
        crops = self._find_crops(point.frame, [*panels, content_area])
        for crop in sorted(crops, key=self._get_last_time):
            if self._find_match(crop, self._followed + self._detected):
                views.append(crop)
            elif self._tokens >= 1 and self._is_due(crop):
                views.append(crop)
                self._tokens -= 1
        # The panel detector and the person network both miss single frames.
        views += [box for box in self._followed if not self._find_match(box, views)]
        self._history += [(point.time, box) for box in views]
        self._followed, self._detected = [], []
        return views

    def follow_views(self, scores: Mapping[Box, float], threshold: float) -> None:
        """Select in the next sample the views whose `scores` reach `threshold`, or the best one.

        The best one is followed only if it comes close. Of two views of one subject, the better
        one is kept, because overlapping crops would otherwise accumulate; the other is selected
        only if it is still a panel or a person's crop. `scores` are of one category, and a view
        that is followed for another category never displaces a detection.
        """
        settings, ranked = self._settings, sorted(scores, key=lambda view: -scores[view])
        self._detected += [view for view in ranked if scores[view] >= threshold]
        selected: list[Box] = []
        for view in ranked:
            ratio = settings.follow_ratio if view == ranked[0] else 1
            others = selected if scores[view] >= threshold else self._followed + selected
            is_new = not any(_contains_center(box, view) for box in others)
            if view != WHOLE_FRAME and scores[view] >= ratio * threshold and is_new:
                selected.append(view)
        del selected[settings.max_panel_count + settings.max_crop_count :]
        self._followed += [view for view in selected if view not in self._followed]

    def _find_crops(self, frame: Frame, containers: Sequence[Box]) -> Iterator[Box]:
        """Yield squares that include each person who is small in all of `containers`."""
        settings, crops = self._settings, list[Box]()
        min_side = max(settings.min_person_pixels, settings.min_person_side * min(frame.size))
        for person in sorted(people.detect_people(frame).boxes, key=get_area, reverse=True):
            if (np.subtract(person[2:], person[:2]) * frame.size).max() < min_side:
                continue
            crop = expand_to_square(
                person, frame.size, settings.crop_scale, settings.min_crop_pixels
            )
            areas = [
                get_area(c) for c in containers if get_overlap(person, c) > settings.inside_overlap
            ]
            is_small = get_area(crop) <= settings.max_crop_area * min(areas, default=1)
            if is_small and all(get_overlap(person, c) < settings.min_overlap for c in crops):
                crops.append(crop)
                yield crop

    def _find_match(self, box: Box, others: Iterable[Box]) -> Box | None:
        limit = self._settings.min_overlap
        matches = (b for b in others if get_mutual_overlap(box, b) >= limit)
        return next(matches, None)

    def _get_last_time(self, view: Box) -> float:
        times = (time for time, box in self._history if self._find_match(view, [box]))
        return max(times, default=-np.inf)

    def _is_due(self, view: Box) -> bool:
        return self._time - self._get_last_time(view) >= self._settings.revisit_seconds
