"""Converts the octagons of consecutive frames to regions, one per group that intersects."""

from collections.abc import Sequence
from itertools import chain, pairwise, product

from vidmod.postprocess.shapes import Octagon, merge_intersecting
from vidmod.report import Keyframe, Region
from vidmod.utils.geometry import boxes_intersect


def simplify_keyframes(keyframes: Sequence[Keyframe]) -> list[Keyframe]:
    """Return `keyframes` without those that equal both of their neighbors."""
    shapes = [(keyframe.box, keyframe.corners) for keyframe in keyframes]
    return [
        keyframe
        for index, keyframe in enumerate(keyframes)
        if index == 0 or shapes[index - 1 : index + 2] != [shapes[index]] * 3
    ]


def build_tracks(times: Sequence[float], detections: Sequence[list[Octagon]]) -> list[Region]:
    """Return regions for the `detections` at `times`. None borders a frame without detections.

    A keyframe includes the shapes of the adjacent frames, so interpolation exposes nothing.
    """
    shapes = list(detections)
    for index, (before, after) in enumerate(pairwise(detections)):
        vanished, appeared = _find_unmatched(before, after), _find_unmatched(after, before)
        if vanished and appeared:  # the object may have passed through everything in between
            shapes[index] = [*before, Octagon.from_union(vanished + appeared)]
    keyframes_by_frame = []
    for index, time in enumerate(times):
        adjacent = chain(*shapes[max(index - 1, 0) : index + 2]) if detections[index] else ()
        keyframes_by_frame.append([g.to_keyframe(time) for g in merge_intersecting(adjacent)])
    tracks: list[list[Keyframe]] = []
    track_by_end: dict[Keyframe, list[Keyframe]] = {}
    for current, following in pairwise(keyframes_by_frame):
        for a, b in product(current, following):
            if boxes_intersect(a.box, b.box):
                if (track := track_by_end.pop(a, None)) is None:
                    tracks.append(track := [a])
                track.append(b)
                track_by_end[b] = track
    return [
        Region(keyframes=simplify_keyframes(t), start=t[0].time, end=t[-1].time) for t in tracks
    ]


def _find_unmatched(shapes: Sequence[Octagon], others: Sequence[Octagon]) -> list[Octagon]:
    return [a for a in shapes if not any(boxes_intersect(a.box, b.box) for b in others)]
