"""Links the faces in the samples of one shot into tracks, by position and coarse color."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import cv2
import numpy as np

from vidmod.media.geometry import get_size, resize_image
from vidmod.utils.arrays import Floats, Image

EXTENSION_SECONDS = 0.5  # before a track's first detection and after its last
MAX_GAP_SECONDS = 1.5  # without a detection, after which a track ends
FLOW_PIXELS = 640  # the longer side of the images on which optical flow is computed
PATCH_SIZE = 4  # pixels per side of a face's colors, which is far too few to identify anyone
# Limits on what continues a track. Each is 1 in the cost of a match.
MAX_DISTANCE = 1.25  # from the predicted center, in face sizes
MAX_LOG_SIZE_RATIO = 0.7
MAX_COLOR_DISTANCE = 42  # in levels of 255
COLOR_GAP_FACTOR = 3  # per second of a gap; it divides the color distance that is surely one face
GAP_COST = 0.3  # per second since the last detection
MIN_COST_MARGIN = 0.15  # between two tracks that compete for a detection
MIN_RIVAL_SCORE = 0.5
_FLOW_GRID = np.mgrid[-0.3:0.3:4j, -0.3:0.3:4j].reshape(2, -1).T  # in face sizes from the center


class FaceSample(NamedTuple):
    """The detections in one frame."""

    time: float
    faces: Floats  # as from `detect_faces`
    patches: Floats  # the colors of each face
    gray: Image
    gray_scale: float  # from the frame to `gray`

    @classmethod
    def from_image(cls, time: float, rgb: Image, faces: Floats) -> Self:
        patches = np.empty((len(faces), PATCH_SIZE, PATCH_SIZE, 3), np.float32)
        for patch, (x, y, width, height, _) in zip(patches, faces.tolist(), strict=True):
            crop = cv2.getRectSubPix(rgb, (round(width) + 1, round(height) + 1), (x, y))
            patch[:] = resize_image(crop, (PATCH_SIZE, PATCH_SIZE))
        scale = min(FLOW_PIXELS / max(get_size(rgb)), 1)
        width, height = (max(round(side * scale), 1) for side in get_size(rgb))
        gray = resize_image(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (width, height))
        return cls(time, faces, patches, gray, scale)


class TrackPoint(NamedTuple):
    time: float
    box: Floats  # center x, center y, width and height, in pixels
    score: float = 0  # 0 if optical flow predicted the box


@dataclass(eq=False)
class FaceTrack:
    points: list[TrackPoint]  # one per sample
    patch: Floats
    last_detection: TrackPoint
    velocity: Floats = field(default_factory=lambda: np.zeros(2, np.float32))  # pixels per second
    best_score: float = 0
    doubtful_gaps: list[tuple[int, int]] = field(default_factory=list)  # indices of detections

    def predict_centers(self) -> list[Floats]:
        """Return the center by optical flow, at constant velocity, and without any motion."""
        point, center = self.points[-1], self.last_detection.box[:2]
        elapsed_seconds = point.time - self.last_detection.time
        return [point.box[:2], center + self.velocity * elapsed_seconds, center]

    def add_detection(self, point: TrackPoint, patch: Floats) -> None:
        """Replace the last predicted point with `point`, and correct the others in the gap."""
        last, predicted = self.last_detection, self.points.pop()
        drift, motion = point.box - predicted.box, point.box - last.box
        # Flow follows a head that turns away, but it also follows whatever passes before a face.
        is_flow_valid = np.hypot(*drift[:2]) < min(np.hypot(*motion[:2]), point.box[2])
        index = len(self.points) - 1
        while (skipped := self.points[index]).time > last.time:
            weight = (skipped.time - last.time) / (point.time - last.time)
            box = skipped.box + weight * drift if is_flow_valid else last.box + weight * motion
            self.points[index], index = TrackPoint(skipped.time, box), index - 1
        gap_seconds = self.points[-1].time - last.time
        color_distance = abs(patch - self.patch).mean()
        if (
            gap_seconds
            and color_distance * (1 + COLOR_GAP_FACTOR * gap_seconds) > MAX_COLOR_DISTANCE
        ):
            self.doubtful_gaps.append((index, len(self.points)))
        self.points.append(point)
        self.velocity = motion[:2] / (point.time - last.time)
        self.last_detection, self.patch = point, (self.patch + patch) / 2
        self.best_score = max(self.best_score, point.score)

    def split_points(self) -> list[list[TrackPoint]]:
        """Split `points` at `doubtful_gaps`, where the person may change. Both parts span a gap."""
        parts, start = [], 0
        for before, after in self.doubtful_gaps:
            parts.append([*self.points[start:after], self.points[after]._replace(score=0)])
            start = before + 1
        return [*parts, self.points[start:]]

    def trim_predictions(self) -> Self:
        """Drop the points that follow the first one at the end of the extension."""
        end = self.last_detection.time + EXTENSION_SECONDS
        while len(self.points) > 1 and self.points[-2].time >= end:
            self.points.pop()
        return self


class FaceTracker:
    """Tracks the faces of one shot. In doubt it starts a new track, so none has two people."""

    def __init__(self) -> None:
        self.sample_count = 0
        self._tracks: list[FaceTrack] = []
        self._history: deque[FaceSample] = deque()

    def push(self, sample: FaceSample) -> list[FaceTrack]:
        """Add the next `sample`, and return the tracks that have ended."""
        if self._tracks:
            boxes = [track.points[-1].box for track in self._tracks]
            boxes = _propagate_boxes(boxes, self._history[-1], sample)
            for track, box in zip(self._tracks, boxes, strict=True):
                track.points.append(TrackPoint(sample.time, box))
        while len(self._history) > 1 and sample.time - self._history[1].time >= EXTENSION_SECONDS:
            self._history.popleft()
        new_tracks = self._start_tracks(sample, self._match_faces(sample))
        self._history.append(sample)
        self.sample_count += 1
        ended = [t for t in self._tracks if sample.time - t.last_detection.time > MAX_GAP_SECONDS]
        self._tracks = [track for track in self._tracks if track not in ended] + new_tracks
        return [track.trim_predictions() for track in ended]

    def flush(self) -> list[FaceTrack]:
        return [track.trim_predictions() for track in self._tracks]

    def _match_faces(self, sample: FaceSample) -> list[int]:
        """Add faces to tracks by ascending cost, and return the indices of the other faces."""
        unmatched = list(range(len(sample.faces)))
        if not (self._tracks and unmatched):
            return unmatched
        costs = _compute_costs(self._tracks, sample)
        is_rival = np.array([track.best_score >= MIN_RIVAL_SCORE for track in self._tracks])
        while np.isfinite(cost := costs.min()):
            track_index, face_index = divmod(int(costs.argmin()), len(sample.faces))
            is_close = is_rival & (costs[:, face_index] < cost + MIN_COST_MARGIN)
            costs[:, face_index] = np.inf
            if is_close.sum() < 2:
                costs[track_index] = np.inf
                unmatched.remove(face_index)
                point = _create_point(sample, face_index)
                self._tracks[track_index].add_detection(point, sample.patches[face_index])
            else:  # one face is passing over another, and neither track may take the wrong one
                costs[is_close] = np.inf
                for index in np.flatnonzero(is_close):
                    self._tracks[index].patch = np.full_like(sample.patches[0], np.inf)
        return unmatched

    def _start_tracks(self, sample: FaceSample, face_indices: list[int]) -> list[FaceTrack]:
        """Return a track for each face, extended backward through the recent samples."""
        tracks, later = [], sample
        for index in face_indices:
            point = _create_point(sample, index)
            tracks.append(FaceTrack([point], sample.patches[index], point, best_score=point.score))
        for earlier in reversed(self._history) if tracks else ():
            boxes = _propagate_boxes([track.points[0].box for track in tracks], later, earlier)
            for track, box in zip(tracks, boxes, strict=True):
                track.points.insert(0, TrackPoint(earlier.time, box))
            later = earlier
        return tracks


def _create_point(sample: FaceSample, index: int) -> TrackPoint:
    return TrackPoint(sample.time, sample.faces[index, :4], float(sample.faces[index, 4]))


def _compute_costs(tracks: Sequence[FaceTrack], sample: FaceSample) -> Floats:
    """Return the cost of continuing each track with each face, or infinity beyond the limits."""
    faces, boxes = sample.faces, np.array([track.last_detection.box for track in tracks])
    face_sizes, track_sizes = (np.sqrt(each[:, 2] * each[:, 3]) for each in (faces, boxes))
    centers = np.array([track.predict_centers() for track in tracks])
    distances = np.linalg.norm(faces[:, :2] - centers[:, :, None], axis=3).min(axis=1)
    terms = np.array(
        [
            distances / (MAX_DISTANCE * track_sizes[:, None]),
            abs(np.log(face_sizes / track_sizes[:, None])) / MAX_LOG_SIZE_RATIO,
            [abs(sample.patches - track.patch).mean(axis=(1, 2, 3)) for track in tracks],
        ]
    )
    terms[2] /= MAX_COLOR_DISTANCE
    gaps = [[GAP_COST * (track.points[-2].time - track.last_detection.time)] for track in tracks]
    costs = np.linalg.norm(terms, axis=0) + np.array(gaps, np.float32)
    return np.where(costs < 1.2, costs, np.inf)


def _propagate_boxes(
    boxes: Sequence[Floats], source: FaceSample, target: FaceSample
) -> list[Floats]:
    """Move each of `boxes` by the median optical flow inside it, from `source` to `target`."""
    moved = np.array(boxes, np.float32)
    points = (moved[:, None, :2] + moved[:, None, 2:] * _FLOW_GRID) * source.gray_scale
    points = points.reshape(-1, 2).astype(np.float32)
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        source.gray, target.gray, points, points.copy(), winSize=(13, 13), maxLevel=3
    )
    flows = ((found - points) / source.gray_scale).reshape(len(boxes), -1, 2)
    is_found = status.reshape(len(boxes), -1, 1) > 0
    counts, ordered = is_found.sum(axis=1), np.sort(np.where(is_found, flows, np.inf), axis=1)
    middle = np.stack([(counts - 1) // 2, counts // 2], axis=1)
    medians = np.take_along_axis(ordered, middle, axis=1).mean(axis=1)
    moved[:, :2] += np.where(counts >= len(_FLOW_GRID) / 4, medians, 0)
    return list(moved)
