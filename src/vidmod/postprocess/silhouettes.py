"""Builds the `people` mask: the outlines of the people in a fight, with margins, smoothed in time.

Each frame's mask is a signed distance field. It may shrink or grow only at a limited speed, so it
reaches a position before the person does, and does not flicker when a detection is missed.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.postprocess.heat import HEAT_THRESHOLD, HeatTimeline
from vidmod.postprocess.person_tracks import Person, Track, link_tracks
from vidmod.report import WHOLE_FRAME, Box, Keyframe, Region, ScoreSeries
from vidmod.report.score_series import FrameDetections
from vidmod.utils.arrays import Floats
from vidmod.utils.geometry import get_area, get_overlap, pad_box, union_boxes
from vidmod.utils.intervals import has_time_near
from vidmod.utils.outlines import Polygon, encode_outline, get_polygon_box

GRID_SIZE = 128  # samples along each side of the frame; distances are in fractions of it
FEATHER = 0.04  # of the shorter side
# The network misses the limbs of a small person, so the margin depends on the side of their box.
# Sizes and areas of people are relative to the panel, which is the network's whole input.
MARGIN_BY_SIZE = (0.1, 0.4), (0.045, 0.008)
HEAD_MARGIN = 0.04  # of the height of a person, added above, since the network often misses hair
SPEED_MARGIN = 0.15  # of the distance that a person moves between two analyzed frames
MAX_EDGE_SPEED = 0.25  # per second, at which the mask grows ahead of a person and shrinks behind
MAX_AREA_RATE = 0.35  # fraction of the frame per second, by which the hidden area may change
MAX_DEPTH = 0.15  # inside the mask, which limits how long a part of it outlasts its person
INVOLVEMENT_SECONDS = 1.25  # for which a person is hidden before and after they are in the heat
LOST_SECONDS = 0.4  # for which the last outline of a person who is not detected stays hidden
MIN_TRACK_LENGTH = 4  # detections, below which a lost track is taken for a false one
# The smaller the involved people's boxes, the more of the heat is hidden too; above the last, none.
HEAT_LEVEL_BY_AREA = (0.025, 0.045), (HEAT_THRESHOLD, 0.7)
MIN_HOLE_AREA = 0.015  # of the frame
MAX_DETECTION_AGE_SECONDS = 0.2  # how long a search applies if no other follows it


@dataclass
class _MaskFrame:
    """What to hide in one analyzed frame."""

    detections: FrameDetections
    shapes: list[tuple[Polygon, float]] = field(default_factory=list)  # each with its margin
    involved_area: float = 0

    def add_box(self, box: Box) -> None:
        self.shapes.append((np.array(box)[[[0, 1], [2, 1], [2, 3], [0, 3]]], 0))


def build_silhouette_region(
    series: ScoreSeries, start: float, end: float, heat: HeatTimeline
) -> Region:
    """Return the region that hides the people involved in `series` from `start` to `end`."""
    frames = _select_frames(series, start, end)
    cut_times = [latest - 1e-3 for _, latest in series.cuts or []]
    fields: list[Floats] = []
    for _, shot in groupby(frames, lambda frame: bisect_right(cut_times, frame.time)):
        shot_frames = list(shot)
        shot_fields = [_compute_distances(frame) for frame in _choose_shapes(shot_frames, heat)]
        times = [frame.time for frame in shot_frames]
        _limit_edge_speed(shot_fields, times)
        _limit_area_change(shot_fields, times)
        fields += shot_fields
    # A keyframe lasts until the next one, so it includes that frame's mask.
    keyframes = []
    for index, frame in enumerate(frames):
        pair = slice(index, index + 2)
        searched_areas = [each.area or WHOLE_FRAME for each in frames[pair]]
        panel = union_boxes([*searched_areas, heat.get_panel(frame.time)])
        time = max(round(frame.time - 0.001, 3), 0)  # precedes the frame, whose time was rounded
        keyframes.append(_create_keyframe(time, np.min(fields[pair], axis=0) <= 0, panel))
    return Region(keyframes=keyframes, shape="silhouette", feather=FEATHER, start=start, end=end)


def _select_frames(series: ScoreSeries, start: float, end: float) -> list[FrameDetections]:
    """Return the detections from `start` to `end`, and empty ones where there was no search."""
    searched = list(filter(_is_searched, series.sightings))
    searched_times = [frame.time for frame in searched]
    frames = searched[_get_enclosing_slice(searched_times, start, end)]
    for time in series.times[_get_enclosing_slice(series.times, start, end)]:
        if not has_time_near(searched_times, time, MAX_DETECTION_AGE_SECONDS):
            frames.append(FrameDetections(time=time, boxes=[]))
    frames.sort(key=lambda frame: frame.time)
    if frames[0].time > start + MAX_DETECTION_AGE_SECONDS:
        frames.insert(0, FrameDetections(time=start, boxes=[]))
    return frames[_get_enclosing_slice([frame.time for frame in frames], start, end)]


def _is_searched(frame: FrameDetections) -> bool:
    return bool(frame.area or frame.boxes)  # before format 3, no frame has an `area`


def _get_enclosing_slice(times: Sequence[float], start: float, end: float) -> slice:
    """Return the slice of `times` from the last before `start` to the first after `end`."""
    return slice(max(bisect_right(times, start + 1e-3) - 1, 0), bisect_left(times, end) + 1)


def _choose_shapes(frames: Sequence[FrameDetections], heat: HeatTimeline) -> list[_MaskFrame]:
    """Return the shapes to hide in each of `frames`, which belong to one shot."""
    masks = [_MaskFrame(frame) for frame in frames]
    tracks = [_select_involved(track, heat) for track in link_tracks(frames)]
    for track in filter(None, tracks):
        for index, person in enumerate(track):
            searched_area = frames[person.frame_index].area or WHOLE_FRAME
            size = math.sqrt(get_area(person.box) / get_area(searched_area))
            margin = float(np.interp(size, *MARGIN_BY_SIZE))
            margin += SPEED_MARGIN * _get_displacement(track[max(index - 1, 0) : index + 2])
            head_offset = np.array([0, HEAD_MARGIN * (person.box[3] - person.box[1])])
            polygons = [*person.polygons, *(each - head_offset for each in person.polygons)]
            masks[person.frame_index].shapes += [(polygon, margin) for polygon in polygons]
            masks[person.frame_index].involved_area += size**2
    for track in (track for track in tracks if len(track) >= MIN_TRACK_LENGTH):
        for frame_index, person, margin in _find_missed_frames(track, frames):
            masks[frame_index].shapes += [(polygon, margin) for polygon in person.polygons]
    times = [frame.time for frame in frames]
    for mask, time in zip(masks, times, strict=True):
        nearby = masks[_get_enclosing_slice(times, time - 0.1, time + 0.1)]
        involved_area = max(each.involved_area for each in nearby)
        if not _is_searched(mask.detections):
            mask.add_box(heat.get_box(time))
        elif heat.is_detected(time) and involved_area < HEAT_LEVEL_BY_AREA[0][-1]:
            level = round(float(np.interp(involved_area, *HEAT_LEVEL_BY_AREA)), 1)
            mask.add_box(heat.get_box(time, level))
    return masks


def _select_involved(track: Track, heat: HeatTimeline) -> Track:
    """Return the part of `track` in which the person is in the fight, or may be."""
    times = [person.time for person in track if heat.may_include(person.box, person.time)]
    return [person for person in track if has_time_near(times, person.time, INVOLVEMENT_SECONDS)]


def _get_displacement(people: Sequence[Person]) -> float:
    """Return how far a whole box moves per frame. A change of its size is no movement."""
    edge_ranges = np.ptp([person.box for person in people], axis=0).reshape(2, 2)
    return float(np.hypot(*edge_ranges.min(axis=0))) / max(len(people) - 1, 1)


def _find_missed_frames(
    track: Track, frames: Sequence[FrameDetections]
) -> Iterator[tuple[int, Person, float]]:
    """Yield each frame index at which the person was probably missed, with a growing margin."""
    next_indices = [*(person.frame_index for person in track[1:]), len(frames)]
    for person, next_index in zip(track, next_indices, strict=True):
        for index in range(person.frame_index + 1, next_index):
            if frames[index].time - person.time > LOST_SECONDS:
                break
            # In a tangle, a person is often detected as part of another.
            if sum(get_overlap(person.box, box) for box in frames[index].boxes) < 0.5:
                yield index, person, MAX_EDGE_SPEED * (frames[index].time - person.time)


def _compute_distances(frame: _MaskFrame) -> Floats:
    """Return each sample's distance from the mask, which is negative inside it."""
    mask = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8)
    for polygon, margin in frame.shapes:
        points = [(polygon * (GRID_SIZE - 1)).round().astype(np.int32)]
        cv2.fillPoly(mask, points, 1)
        cv2.polylines(mask, points, True, 1, max(round(2 * margin * GRID_SIZE), 1))
    outside = cv2.distanceTransform(1 - mask, cv2.DIST_L2, 3)
    # A mask of the whole frame has no edge, so it grows from the center toward the border.
    padded = np.pad(mask, 1, constant_values=not mask.all())
    depth = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1] / GRID_SIZE
    # Clipping the depth would leave a flat area, all of which would appear or vanish in one frame.
    return np.asarray((outside / GRID_SIZE).clip(max=1) - depth / (1 + depth / MAX_DEPTH))


def _limit_edge_speed(fields: Sequence[Floats], times: Sequence[float]) -> None:
    """Enlarge `fields` in place, so that no edge of the mask moves faster than `MAX_EDGE_SPEED`."""
    forward = list(pairwise(range(len(fields))))
    for source, target in [*forward, *((b, a) for a, b in reversed(forward))]:
        distance = MAX_EDGE_SPEED * abs(times[target] - times[source])
        np.minimum(fields[target], fields[source] + distance, out=fields[target])


def _limit_area_change(fields: Sequence[Floats], times: Sequence[float]) -> None:
    """Enlarge `fields` in place, so that the mask's area changes by at most `MAX_AREA_RATE`."""
    areas, ramp = np.array([(each <= 0).mean() for each in fields]), MAX_AREA_RATE * np.array(times)
    after_peaks = np.maximum.accumulate(areas + ramp) - ramp
    before_peaks = np.maximum.accumulate((areas - ramp)[::-1])[::-1] + ramp
    min_areas = np.maximum(after_peaks, before_peaks)
    for index in np.flatnonzero(min_areas > areas + 1e-3).tolist():
        np.subtract(fields[index], np.quantile(fields[index], min_areas[index]), out=fields[index])


def _create_keyframe(time: float, mask: NDArray[np.bool_], panel: Box) -> Keyframe:
    """Return a keyframe whose box leaves room for the feather, but stays inside `panel`."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # The contour of a hole has a positive area. A small hole may be a limb that was missed.
    contours = [c for c in contours if not 0 < cv2.contourArea(c, True) < MIN_HOLE_AREA * mask.size]
    simplified = (cv2.approxPolyDP(contour, 0.8, True)[:, 0] for contour in contours)
    polygons = [(each / (GRID_SIZE - 1)).clip(panel[:2], panel[2:]) for each in simplified]
    polygons = [each for each in polygons if len(each) >= 3 and np.ptp(each, axis=0).min() > 0.002]
    if not polygons:
        return Keyframe(time=time, box=panel, outline="")
    padded = np.reshape(pad_box(get_polygon_box(polygons), FEATHER, FEATHER), (2, 2))
    box: Box = tuple(padded.clip(panel[:2], panel[2:]).ravel().tolist())
    return Keyframe(time=time, box=box, outline=encode_outline(polygons, box))
