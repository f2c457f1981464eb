"""Keeps a box at its position relative to a person, who is identified by track and by color."""

from operator import itemgetter

import cv2
import numpy as np

from vidmod.detect.people.scorer import detect_people
from vidmod.media import Frame
from vidmod.postprocess.person_tracks import Person, link_tracks
from vidmod.report.score_series import FrameDetections
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import Box, fit_box

MIN_COVERAGE = 0.3  # the fraction of a box that a person's outline covers, if it lies on them
MAX_SCALE = 1.5  # of the box, since a person's own box also grows with an outstretched limb
# Similarities are Bhattacharyya coefficients of color histograms, from 0 to 1.
MIN_SIMILARITY = 0.4  # of a person who continues the track
MIN_REIDENTIFY_SIMILARITY = 0.65  # of a person who does not
TRACK_BONUS = 0.1  # by which another person must be more similar than the tracked one
_GRID_SIZE = 128
_HISTOGRAM_BINS = [6, 24, 24, 2]  # of Y, Cr, Cb and the height in a person's box


class PersonAnchor:
    """A box on a person. `update` must receive consecutive frames, in either direction."""

    def __init__(self, frame: Frame, detections: FrameDetections, person: Person, box: Box) -> None:
        self._detections, self._person = detections, person  # as last seen
        self._histogram = _compute_histogram(frame, person)
        self.is_uncertain = False  # from a break in the track until the box is confirmed
        corners = np.reshape(box, (2, 2))
        origin, size = _get_origin_and_size(self._person.box)
        self._relative_corners, self._size = (corners - origin) / size, np.ptp(corners, axis=0)

    def lies_on_person(self, box: Box) -> bool:
        return _compute_coverage(box, self._person) >= MIN_COVERAGE

    def update(self, frame: Frame, confirmed_box: Box | None) -> Box | None:
        """Return the box in `frame`, or None if the person is not found.

        `confirmed_box` is the target's box, if it is known. It overrides the track and the colors.
        """
        detections = detect_people(frame)
        seconds = abs(detections.time - self._detections.time)
        pair = [self._detections.replace(time=0), detections.replace(time=seconds)]
        tracks = [track for track in link_tracks(pair) if track[-1].frame_index == 1]
        if confirmed_box:
            tracks = [t for t in tracks if _compute_coverage(confirmed_box, t[-1]) >= MIN_COVERAGE]
        candidates = []
        for *earlier, person in tracks:
            similarity = float(np.sqrt(_compute_histogram(frame, person) * self._histogram).sum())
            is_linked = bool(earlier) and earlier[0].box == self._person.box
            min_similarity = MIN_SIMILARITY if is_linked else MIN_REIDENTIFY_SIMILARITY
            if confirmed_box or similarity >= min_similarity:
                rank = similarity + TRACK_BONUS if is_linked else similarity
                candidates.append((rank, is_linked, person))
        if not candidates:
            return None
        _, is_linked, person = max(candidates, key=itemgetter(0))
        self.is_uncertain = not confirmed_box and (self.is_uncertain or not is_linked)
        self._detections, self._person = detections, person
        return self._predict_box()

    def _predict_box(self) -> Box:
        origin, person_size = _get_origin_and_size(self._person.box)
        corners = origin + self._relative_corners * person_size
        center, size = corners.mean(axis=0), np.ptp(corners, axis=0)
        size = size.clip(self._size, MAX_SCALE * self._size)
        # A head is in no fixed column of a person's box, so the box shifts onto the outline.
        rows = fit_box(center, np.array([1, size[1]]))
        columns = (np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE
        weights = np.exp(-(((columns - center[0]) / size[0]) ** 2) / 2)
        weights *= _rasterize_person(self._person, rows).mean(axis=0)
        if weights.sum() > 1e-6:
            center[0] = np.average(columns, weights=weights)
        return fit_box(center, size)


def create_anchor(frame: Frame, box: Box) -> PersonAnchor | None:
    """Return an anchor of `box` on the person who covers most of it, or None if it is on nobody."""
    detections = detect_people(frame)
    people = [person for [person] in link_tracks([detections])]
    if not (person := max(people, key=lambda each: _compute_coverage(box, each), default=None)):
        return None
    anchor = PersonAnchor(frame, detections, person, box)
    return anchor if anchor.lies_on_person(box) else None


def _compute_histogram(frame: Frame, person: Person) -> Floats:
    """Return the joint histogram of color and of height within the box of `person`."""
    colors = cv2.cvtColor(frame.to_rgb(_GRID_SIZE, _GRID_SIZE, person.box), cv2.COLOR_RGB2YCrCb)
    heights = np.indices(colors.shape[:2], np.uint8)[0] * (256 // _GRID_SIZE)
    # The edge of an outline is mostly background.
    mask = cv2.erode(_rasterize_person(person, person.box), np.ones((13, 13), np.uint8))
    counts = cv2.calcHist([colors, heights], [0, 1, 2, 3], mask, _HISTOGRAM_BINS, [0, 256] * 4)
    return np.asarray(counts / max(counts.sum(), 1))


def _compute_coverage(box: Box, person: Person) -> float:
    return float(_rasterize_person(person, box).mean())


def _get_origin_and_size(box: Box) -> tuple[Floats, Floats]:
    return np.array(box[:2]), np.subtract(box[2:], box[:2])


def _rasterize_person(person: Person, box: Box) -> Image:
    """Return the mask of `person` on a square grid over `box`."""
    mask, (origin, size) = np.zeros((_GRID_SIZE, _GRID_SIZE), np.uint8), _get_origin_and_size(box)
    for polygon in person.polygons:
        cv2.fillPoly(mask, [((polygon - origin) / size * _GRID_SIZE).astype(np.int32)], 1)
    return mask
