"""Tracks one target through consecutive frames, by optical flow and template matching.

Optical flow handles rotation and scale, but drifts, and follows whatever occludes the target.
Template matching corrects both, and finds the target again after an occlusion.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.media import Frame
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import Box

type _Vector = NDArray[np.float64]  # x and y, in pixels

MAX_IMAGE_SIDE = 640
TEMPLATE_SIDE = 28  # pixels per side of a square with a template's area
MIN_MATCH_SCORE, CONFIDENT_MATCH_SCORE = 0.6, 0.8  # correlations with a template
MAX_SPEED = 1.5  # of a target, in the image's longer side per second
TEMPLATE_TIMEOUT_SECONDS = 0.5  # without a match, after which flow replaces the recent template
SEARCH_INTERVAL_SECONDS = 0.1  # between searches of the whole image for the initial template
_FLOW_GRID = np.mgrid[-0.35:0.35:7j, -0.35:0.35:7j].reshape(2, -1).T.copy()


def to_tracker_image(frame: Frame) -> Image:
    scale = min(MAX_IMAGE_SIDE / max(frame.size), 1)
    width, height = (max(round(side * scale), 1) for side in frame.size)
    return frame.to_gray(width, height)


class _TemplateMatch(NamedTuple):
    score: float
    center: _Vector
    size: _Vector


class Tracker:
    def __init__(self, image: Image, box: Box) -> None:
        self.match_score = 1.0  # the correlation of the last box with a template
        self.drift_seconds = 0.0  # for how long the boxes before the last may have been wrong
        self._image, self._image_size = image, np.array(image.shape[::-1], float)
        corners = np.reshape(box, (2, 2)) * self._image_size
        self._center, self._size = corners.mean(axis=0), np.ptp(corners, axis=0).clip(4)
        template_size = self._size * TEMPLATE_SIDE / np.sqrt(self._size.prod())
        self._template_size = template_size.round().clip(4, 4 * TEMPLATE_SIDE).astype(int)
        self._initial_template = self._recent_template = self._extract_patch(self._size)
        # Seconds since the template's update, the last re-detection and the last global search.
        self._template_age = self._redetection_age = self._search_age = 0.0
        self._redetected_size, self._velocity, self._is_lost = self._size, np.zeros(2), False

    def update(self, image: Image, seconds: float) -> Box | None:
        """Return the target's box in `image`, `seconds` from the previous one, or None if lost."""
        previous_image, self._image, start = self._image, image, self._center
        self._template_age += seconds
        self._redetection_age += seconds
        self._search_age += seconds
        radius = min(self._template_age * MAX_SPEED, 1) * self._image_size.max()
        match = self._match_template(self._recent_template, radius, self._size)
        is_leaving = self._get_visible_fraction() < 0.8 and self._is_moving_outward()
        expected = start + self._velocity * seconds
        is_plausible = not (self._is_lost or is_leaving or self._are_apart(match.center, expected))
        is_matched = match.score >= (MIN_MATCH_SCORE if is_plausible else CONFIDENT_MATCH_SCORE)
        guess, levels = (match.center, 1) if is_matched else (expected, 3)
        flow = None if self._is_lost else self._estimate_flow(previous_image, guess, levels)
        if is_leaving and not (flow or is_matched):  # too little is visible to match
            flow = guess, self._size
        if flow:
            self._center, self._size = flow
        if is_matched:
            self._center = match.center
        if flow and seconds:
            self._velocity = (self._velocity + (self._center - start) / seconds) / 2
        initial_score = self._redetect_target()
        self.match_score = max(match.score if is_matched else 0, initial_score)
        self.drift_seconds = self._redetection_age if self._are_apart(self._center, expected) else 0
        if initial_score >= CONFIDENT_MATCH_SCORE:
            is_matched, self._redetection_age = True, 0
        self._is_lost = not (is_matched or flow) or self.is_out_of_frame
        if self._is_lost:
            return None
        if is_matched or self._template_age > TEMPLATE_TIMEOUT_SECONDS:
            weight = min(seconds / TEMPLATE_TIMEOUT_SECONDS, 0.5) if is_matched else 1
            change = self._extract_patch(self._size) - self._recent_template
            self._recent_template, self._template_age = self._recent_template + weight * change, 0
        return tuple(self._get_corners().clip(0, 1).ravel().tolist())

    def move_to(self, box: Box) -> None:
        """Continue from `box` in the last image. The initial template is kept."""
        corners = np.reshape(box, (2, 2)) * self._image_size
        self._center, self._size = corners.mean(axis=0), np.ptp(corners, axis=0).clip(4)
        self._recent_template, self._template_age = self._extract_patch(self._size), 0
        self._velocity, self._is_lost = np.zeros(2), False

    @property
    def is_redetected(self) -> bool:
        """Whether the last box matches the initial template."""
        return self._redetection_age == 0

    @property
    def is_out_of_frame(self) -> bool:
        return self._get_visible_fraction() < 0.02

    def _are_apart(self, a: _Vector, b: _Vector) -> bool:
        return bool((abs(a - b) > self._size / 2).any())

    def _get_corners(self) -> NDArray[np.float64]:
        return np.asarray((self._center + np.outer([-0.5, 0.5], self._size)) / self._image_size)

    def _get_visible_fraction(self) -> float:
        corners = self._get_corners()
        fractions = np.ptp(corners.clip(0, 1), axis=0) / np.ptp(corners, axis=0).clip(0, 1)
        return float(fractions.prod())

    def _is_moving_outward(self) -> bool:
        low, high = self._get_corners()
        return bool(((low < 0) & (self._velocity < 0) | (high > 1) & (self._velocity > 0)).any())

    def _redetect_target(self) -> float:
        """Return the initial template's match score, and move to the match if it is confident."""
        template = self._initial_template
        match = self._match_template(template, self._size.min() / 4, self._size)
        is_search_due = self._is_lost or self._search_age >= SEARCH_INTERVAL_SECONDS
        if match.score < MIN_MATCH_SCORE and is_search_due:
            # Flow shrinks the box during an occlusion, so the last confirmed size is used.
            match = self._match_template(template, self._image_size.max(), self._redetected_size)
            self._search_age = 0
        if match.score >= CONFIDENT_MATCH_SCORE:
            self._center, self._recent_template = match.center, template
            self._size = self._redetected_size = match.size
        return match.score

    def _extract_patch(self, size: _Vector, padding: NDArray[np.int_] | int = 0) -> Floats:
        """Return a target of `size` at template scale, with `padding` pixels on each side."""
        shape = self._template_size + 2 * padding
        extent = (shape * size / self._template_size).round().astype(int).clip(1)
        crop = cv2.getRectSubPix(self._image, extent.tolist(), (self._center - 0.5).tolist())
        return cv2.resize(crop, shape.tolist(), interpolation=cv2.INTER_AREA).astype(np.float32)

    def _match_template(self, template: Floats, radius: float, size: _Vector) -> _TemplateMatch:
        """Return the best match of `template` within `radius` pixels, preferring nearer ones."""
        if template.std() < 2:  # a flat template matches anywhere
            return _TemplateMatch(0, self._center, size)
        step = size / self._template_size
        max_radius = np.maximum(self._center, self._image_size - self._center)
        padding = np.ceil(np.minimum(radius, max_radius) / step).astype(int)
        patch = self._extract_patch(size, padding)
        scores = cv2.matchTemplate(patch, template, cv2.TM_CCOEFF_NORMED)
        dx, dy = (np.arange(-n, n + 1) * pixels for n, pixels in zip(padding, step, strict=True))
        distance = np.hypot(dx, dy[:, None]) / np.sqrt(size.prod())
        row, column = np.unravel_index((scores - 0.1 * np.tanh(distance)).argmax(), scores.shape)
        center = self._center + np.array([dx[column], dy[row]])
        return _TemplateMatch(float(scores[row, column]), center, size)

    def _estimate_flow(
        self, previous_image: Image, guess: _Vector, levels: int
    ) -> tuple[_Vector, _Vector] | None:
        """Return the center and size by median flow, with a forward-backward check."""
        visible = self._get_corners().clip(0, 1) * self._image_size
        start = (visible.mean(axis=0) + _FLOW_GRID * np.ptp(visible, axis=0)).astype(np.float32)
        shift = (guess - self._center).astype(np.float32)
        settings = {"winSize": (11, 11), "maxLevel": levels, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
        end, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            previous_image, self._image, start, start + shift, **settings
        )
        back, back_status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            self._image, previous_image, end, end - shift, **settings
        )
        kept = (status & back_status).ravel().astype(bool) & (abs(back - start).max(axis=1) < 1)
        if kept.mean() < 0.3:
            return None
        start, end = start[kept], end[kept]
        pairs = np.triu_indices(len(start), 1)
        before, after = (np.linalg.norm(p[:, None] - p, axis=2)[pairs] for p in (start, end))
        scale = np.median(after / before.clip(1e-3)).clip(0.8, 1.25)
        center = np.median(end - (start - self._center) * scale, axis=0)
        return center, (self._size * scale).clip(4, 2 * self._image_size)
