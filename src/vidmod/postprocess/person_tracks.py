"""Links the people detected in consecutive frames into tracks, by the overlap of their boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vidmod.postprocess.shapes import get_octagons
from vidmod.report.score_series import FrameDetections
from vidmod.utils.geometry import Box
from vidmod.utils.outlines import Polygon, decode_outline

MIN_IOU = 0.2  # between a track's last box and a detection that continues it
MAX_GAP_SECONDS = 0.75  # without a detection, after which a track ends


@dataclass(frozen=True, eq=False)
class Person:
    """One person in one frame."""

    frame_index: int
    time: float
    box: Box
    polygons: list[Polygon]


type Track = list[Person]


def link_tracks(frames: Sequence[FrameDetections]) -> list[Track]:
    """Return the tracks in `frames`, which belong to one shot. Each detection is in one track."""
    tracks: list[Track] = []
    active: list[Track] = []
    for frame_index, frame in enumerate(frames):
        active = [track for track in active if frame.time - track[-1].time <= MAX_GAP_SECONDS]
        people = list(_get_people(frame_index, frame))
        ious = compute_ious([track[-1].box for track in active], [person.box for person in people])
        unmatched = dict(enumerate(people))
        while ious.size and ious.max() >= MIN_IOU:
            track_index, person_index = divmod(int(ious.argmax()), len(people))
            active[track_index].append(unmatched.pop(person_index))
            ious[track_index] = ious[:, person_index] = 0
        new_tracks = [[person] for person in unmatched.values()]
        active += new_tracks
        tracks += new_tracks
    return tracks


def compute_ious(rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
    """Return the intersection over union of each box of `rows` with each box of `columns`."""
    a, b = np.reshape(rows, (-1, 1, 4)), np.reshape(columns, (1, -1, 4))
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersections = sides.clip(0).prod(axis=-1)
    a_areas, b_areas = ((each[..., 2:] - each[..., :2]).prod(axis=-1) for each in (a, b))
    return np.asarray(intersections / (a_areas + b_areas - intersections))


def _get_people(frame_index: int, frame: FrameDetections) -> Iterable[Person]:
    """Reports before format 3 have octagons in place of outlines."""
    for index, octagon in enumerate(get_octagons(frame)):
        if frame.outlines and frame.outlines[index].strip():
            polygons = decode_outline(frame.outlines[index], octagon.box)
        else:
            polygons = [np.array(octagon.get_points())]
        yield Person(frame_index, frame.time, octagon.box, polygons)
