"""Converts heat maps and detected boxes to the moving regions of a segment."""

from bisect import bisect_left, bisect_right
from itertools import groupby, pairwise

import numpy as np

from vidmod.options.categories import get_category
from vidmod.postprocess.heat import MAX_MAP_AGE_SECONDS, HeatTimeline, enclose_boxes
from vidmod.postprocess.heat_map_masks import MASK_FUNCTIONS
from vidmod.postprocess.shapes import get_octagons
from vidmod.postprocess.silhouettes import MAX_DETECTION_AGE_SECONDS, build_silhouette_region
from vidmod.postprocess.tracks import build_tracks, simplify_keyframes
from vidmod.report import WHOLE_FRAME, Box, HeatMap, Keyframe, Mask, Region, ScoreSeries
from vidmod.report.score_series import FrameDetections
from vidmod.utils.geometry import map_to_frame, union_boxes

OBJECT_MARGIN = 0.03  # of the frame, on each side of a tracked object, whose box is already padded
MAX_OBJECT_SPEED = 1.0  # in frame widths per second, assumed after an object's last detection


def _create_keyframes(times: list[float], boxes: list[Box]) -> list[Keyframe]:
    pairs = zip(times, boxes, strict=True)
    return simplify_keyframes([Keyframe(time=round(time, 3), box=box) for time, box in pairs])


def _track_objects(frames: list[FrameDetections], end: float) -> list[Region]:
    """Return regions for tracked objects, padded by their motion, which may overshoot."""
    times, padded = [frame.time for frame in frames], []
    for index, frame in enumerate(frames):
        window = frames[max(index - 1, 0) : index + 2]
        unions = [union_boxes(other.boxes) for other in window if other.boxes]
        displacement = np.ptp(unions or [WHOLE_FRAME], axis=0).reshape(2, 2).min(axis=0)
        x_margin, y_margin = (OBJECT_MARGIN + displacement / 4).tolist()
        padded.append([shape.pad(x_margin, y_margin) for shape in get_octagons(frame)])
    if 0 < (age := end - times[-1]) <= MAX_DETECTION_AGE_SECONDS:
        times.append(end)
        margin = age * MAX_OBJECT_SPEED
        padded.append([shape.pad(margin, margin) for shape in padded[-1]])
    return build_tracks(times, padded)


def _track_sample_run(series: ScoreSeries, run: list[int]) -> Region:
    """Return one box over the consecutive samples `run`, which encloses all motion between them.

    The position is unknown outside the run, so the region is inactive there.
    """
    times = [series.times[index] for index in run]
    boxes = [
        enclose_boxes(
            [
                box
                for index in run[max(position - 1, 0) : position + 2]
                for box in series.boxes[index]
            ]
        )
        for position in range(len(run))
    ]
    return Region(keyframes=_create_keyframes(times, boxes), start=times[0], end=times[-1])


def _track_sample_boxes(series: ScoreSeries, indices: list[int]) -> list[Region]:
    if len(series.times) == 1:
        return [Region.from_box(box) for box in series.boxes[0]]
    runs = [[i for _, i in run] for _, run in groupby(enumerate(indices), lambda p: p[1] - p[0])]
    return [_track_sample_run(series, run) for run in runs if len(run) > 1]


def _trace_mask_polygons(mask: Mask, times: list[float], maps: list[HeatMap]) -> list[Region]:
    """Return the polygons of each heat map, active while that map is the nearest in time."""
    boundaries = [0, *((a + b) / 2 for a, b in pairwise(times)), np.inf]
    return [
        shape.replace(
            keyframes=[Keyframe(time=time, box=map_to_frame(heat.area, shape.keyframes[0].box))],
            start=max(start, time - MAX_MAP_AGE_SECONDS),
            end=min(end, time + MAX_MAP_AGE_SECONDS),
        )
        for time, heat, (start, end) in zip(times, maps, pairwise(boundaries), strict=True)
        for shape in MASK_FUNCTIONS[mask](heat.to_array())
    ]


def compute_regions(
    series: ScoreSeries, start: float, end: float, threshold: float, mask: Mask
) -> list[Region]:
    """Return the regions of the segment of `series` from `start` to `end`, shaped by `mask`.

    A sample's boxes and heat map are used only if its score reaches half of `threshold`.
    """
    indices = range(bisect_left(series.times, start), bisect_right(series.times, end))
    confident = [i for i in indices if series.scores[i] >= threshold / 2]
    first = bisect_left(series.sightings, start, key=lambda frame: frame.time)
    stop = bisect_left(series.sightings, end + 0.001, key=lambda frame: frame.time)
    frames = series.sightings[first:stop]
    if get_category(series.category).object_prompts and any(frame.boxes for frame in frames):
        if len(series.times) == 1:
            return [Region(keyframes=[shape.to_keyframe(0)]) for shape in get_octagons(frames[0])]
        return _track_objects(frames, end)
    if boxed := [i for i in confident if series.boxes.get(i)]:
        return _track_sample_boxes(series, boxed)
    heat = HeatTimeline(series, start, end, threshold)
    if not heat.maps:
        return []
    if mask in MASK_FUNCTIONS:
        return _trace_mask_polygons(mask, heat.times, heat.maps)
    regions = []
    if mask == "people" and frames:
        regions.append(build_silhouette_region(series, start, end, heat))
        if not get_category(series.category).keeps_heat_hidden:
            return regions
    # The box grows before the heat moves, so interpolation never exposes the heat.
    sample_times = [series.times[i] for i in indices]
    keyframes = _create_keyframes(sample_times, list(map(heat.get_box, sample_times)))
    return [*regions, Region(keyframes=keyframes)]
