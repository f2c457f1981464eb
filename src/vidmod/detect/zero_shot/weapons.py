"""Refines a weapon score with the object detector, since a pistol covers few encoder patches."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vidmod.detect.networks.image_encoder import ImageEncoder
from vidmod.detect.networks.motion import sigmoid
from vidmod.detect.networks.object_detector import ObjectBoxes, ObjectDetector
from vidmod.detect.people import scorer as people
from vidmod.detect.settings import ModelSettings
from vidmod.detect.zero_shot.classifier import PromptClassifier
from vidmod.media import Frame
from vidmod.media.geometry import expand_to_square
from vidmod.options.categories import get_category
from vidmod.postprocess.shapes import Octagon
from vidmod.report import MIN_HEAT_MAP_SCORE
from vidmod.utils.geometry import (
    WHOLE_FRAME,
    Box,
    boxes_intersect,
    get_area,
    get_mutual_overlap,
    get_overlap,
    pad_box,
    union_boxes,
)


class SearchResult(NamedTuple):
    logit: float
    boxes: list[Box]


class ObjectSearch:
    """Searches successive samples of one input for the objects of `category`."""

    def __init__(
        self,
        category: str,
        encoder: ImageEncoder,
        classifier: PromptClassifier,
        detector: ObjectDetector,
        settings: ModelSettings,
    ) -> None:
        self._category, self._encoder, self._classifier = category, encoder, classifier
        self._detector, self._settings = detector, settings.objects
        self._inside_overlap = settings.views.inside_overlap
        self._previous_boxes: list[Box] | None = None  # None before the first sample
        self._areas = [WHOLE_FRAME]  # in which the previous sample had objects
        self._min_redetected_logit: float | None = None

    @property
    def _is_expected(self) -> bool:
        """Whether this sample is the first, as in a still image, or follows a detection."""
        return self._previous_boxes != []

    def refine_logits(
        self, frame: Frame, logits: Mapping[Box, float], *, is_cut: bool = False
    ) -> tuple[dict[Box, float], list[Octagon]]:
        """Return `logits`, by view, after a search of each likely view, and the objects found.

        `is_cut` is True if `frame` may start a new shot.
        """
        settings, results = self._settings, dict[Box, SearchResult]()
        self._min_redetected_logit = settings.min_logit_after_cut if is_cut else None
        for area, logit in logits.items():
            located = (box for r in results.values() if r.logit >= 0 for box in r.boxes)
            if any(self._is_inside(box, area) for box in located):
                continue  # the objects in this view were found in an earlier one
            is_expected = self._is_expected and area == WHOLE_FRAME
            minimum = settings.low_candidate_logit if is_expected else settings.candidate_logit
            if logit >= minimum:
                results[area] = self._search_view(frame, area, logit)
        found = {a: r.boxes for a, r in results.items() if r.logit >= settings.redetected_logit}
        self._previous_boxes = [box for boxes in found.values() for box in boxes]
        self._areas = list(dict.fromkeys([WHOLE_FRAME, *found]))
        likely = (r for r in results.values() if sigmoid(r.logit) >= MIN_HEAT_MAP_SCORE)
        boxes = [box for result in likely for box in result.boxes]
        shapes = self._create_shapes(frame, boxes)
        if boxes:  # shapes replace the heat map, so a detected view without a box needs one too
            unlocated = (area for area in found if not found[area])
            shapes += [
                Octagon(area)
                for area in unlocated
                if not any(self._is_inside(box, area) for box in boxes)
            ]
        return dict(logits) | {area: result.logit for area, result in results.items()}, shapes

    def locate_objects(self, frame: Frame) -> list[Octagon]:
        """Return the confident detections in `frame`, which lies between two samples."""
        boxes = []
        for area in self._areas:
            vector = self._encoder.embed_view(frame, area).vector
            logit = self._classifier.compute_margin(vector, self._category)
            if logit >= self._settings.candidate_logit:
                result = self._search_view(frame, area, logit)
                boxes += result.boxes if result.logit >= 0 else []
        return self._create_shapes(frame, boxes)

    def inspect_area(self, frame: Frame, area: Box) -> list[tuple[ObjectBoxes, float]]:
        """Return the proposals in `area` of `frame`, each with the margin of its crop."""
        settings, prompts = self._settings, get_category(self._category).object_prompts
        indices = [i for i, prompt in enumerate(prompts) if prompt in settings.separate_prompts]
        first, *others = self._detector.detect_objects(frame, area, indices)
        proposals = [first] + [
            other
            for other in others
            if other.logit >= settings.min_separate_logit
            and get_mutual_overlap(other.boxes[0], first.boxes[0]) < settings.min_same_overlap
        ]
        return [(each, self._score_box(frame, area, each.boxes[0])) for each in proposals]

    def _score_box(self, frame: Frame, area: Box, box: Box) -> float:
        settings = self._settings
        area_pixels = (np.subtract(area[2:], area[:2]) * frame.size).min()

        def score_crop(scale: float, min_side: float) -> float:
            crop = expand_to_square(box, frame.size, scale, min_side * area_pixels)
            vector = self._encoder.embed_crop(frame, crop).vector
            return self._classifier.compute_margin(vector, self._category)

        margin = score_crop(settings.crop_scale, settings.min_crop_side)
        if (limits := settings.confirmation_range) and limits[0] <= margin < limits[1]:
            margin = (margin + score_crop(settings.context_scale, settings.min_context_side)) / 2
        return margin

    def find_zoom_area(self, frame: Frame) -> Box | None:
        """Return the area around the most probable people in `frame`, if it is small."""
        settings = self._settings
        if not (boxes := people.detect_people(frame).boxes[: settings.zoom_person_count]):
            return None
        box = pad_box(union_boxes(boxes), settings.zoom_margin, settings.zoom_margin)
        min_pixels = settings.min_zoom_side * min(frame.size)
        area = expand_to_square(box, frame.size, settings.zoom_scale, min_pixels)
        return area if get_area(area) < settings.max_zoom_area else None

    def _is_inside(self, box: Box, area: Box) -> bool:
        return get_overlap(box, area) > self._inside_overlap

    def _search_view(self, frame: Frame, area: Box, view_logit: float) -> SearchResult:
        logit, boxes = self._search_area(frame, area, view_logit)
        is_confident, min_logit = boxes and logit >= 0, self._settings.min_zoom_logit
        is_likely = self._is_expected or min_logit is None or max(logit, view_logit) >= min_logit
        should_zoom = is_likely and not is_confident and area == WHOLE_FRAME
        if should_zoom and (zoomed := self.find_zoom_area(frame)):
            zoomed_logit, zoomed_boxes = self._search_area(frame, zoomed, view_logit)
            logit, boxes = max(logit, zoomed_logit), zoomed_boxes + boxes
        return SearchResult(max(logit, view_logit - self._settings.max_logit_reduction), boxes)

    def _search_area(self, frame: Frame, area: Box, view_logit: float) -> SearchResult:
        results = [self._fuse_logits(view_logit, *each) for each in self.inspect_area(frame, area)]
        logit = max(result.logit for result in results)
        min_logit = min(logit, self._settings.redetected_logit)
        boxes = (box for result in results if result.logit >= min_logit for box in result.boxes)
        return SearchResult(logit, list(dict.fromkeys(boxes)))

    def _fuse_logits(
        self, view_logit: float, detected: ObjectBoxes, crop_logit: float
    ) -> SearchResult:
        settings = self._settings
        best, features = detected.boxes[0], [view_logit, detected.logit, crop_logit]
        logit = float(np.dot(settings.fusion_weights, features)) + settings.fusion_bias
        is_plausible = self._min_redetected_logit is None or logit >= self._min_redetected_logit
        is_unmoved = any(self._is_same_object(best, b) for b in self._previous_boxes or [])
        if is_redetected := is_plausible and is_unmoved:
            logit = max(logit, settings.redetected_logit)
        if detected.logit >= settings.min_detector_logit:
            return SearchResult(logit, detected.boxes)
        is_used = is_redetected or crop_logit >= settings.min_crop_logit
        return SearchResult(logit, [best] if is_used else [])

    def _is_same_object(self, a: Box, b: Box) -> bool:
        max_area = self._settings.max_union_ratio * min(get_area(a), get_area(b))
        return boxes_intersect(a, b) and get_area(union_boxes([a, b])) <= max_area

    def _create_shapes(self, frame: Frame, boxes: list[Box]) -> list[Octagon]:
        return [
            Octagon(box, self._detector.find_empty_corners(frame, box))
            if get_area(box) >= self._settings.min_corner_area
            else Octagon(box)
            for box in boxes
        ]
