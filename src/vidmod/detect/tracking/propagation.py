"""Propagates the shapes detected in two successive samples to the frames between them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from vidmod.detect.settings import ObjectSettings
from vidmod.detect.tracking.tracker import Tracker, to_tracker_image
from vidmod.media import Frame
from vidmod.postprocess.shapes import Octagon, create_frame_detections, merge_intersecting
from vidmod.report.score_series import FrameDetections
from vidmod.utils.arrays import Image
from vidmod.utils.geometry import WHOLE_FRAME, Box, pad_box


class BoxPropagator:
    def __init__(
        self, locate_objects: Callable[[Frame], list[Octagon]], settings: ObjectSettings
    ) -> None:
        self._locate_objects, self._timeout = locate_objects, settings.max_unconfirmed_seconds
        self._frames: list[Frame] = []  # from the previous sample on
        self._shapes: Sequence[Octagon] = []  # of the previous sample
        self._is_emitted = False  # whether the previous sample's detections were returned
        self._detection_time = 0.0  # of the last sample with detected shapes

    def add_frames(self, frames: Iterable[Frame]) -> None:
        self._frames += frames

    def propagate_shapes(
        self, time: float, shapes: Sequence[Octagon], moved_area: Box | None, is_present: bool
    ) -> list[FrameDetections]:
        """Return per-frame detections from the previous sample to the one with `shapes` at `time`.

        Objects are tracked forward and backward. Where both tracks are lost, they are detected
        again, or else `moved_area` is used. If `shapes` is empty but the score shows that an object
        `is_present`, the forward track continues.
        """
        frames = [frame for frame in self._frames if frame.time <= time]
        del self._frames[: len(frames) - 1]
        previous, times = self._shapes, [frame.time for frame in frames]
        images = [(f.time, to_tracker_image(f)) for f in frames] if previous or shapes else []
        forward = _track_shapes(previous, images)
        if shapes:
            self._detection_time = time
        elif is_present and forward and time - self._detection_time <= self._timeout:
            shapes = _restore_corners(forward[-1])
        self._shapes = shapes
        was_emitted, self._is_emitted = self._is_emitted, bool(previous or shapes)
        if not self._is_emitted:
            return [create_frame_detections(times[-1], [])] if was_emitted else []
        between: list[list[Octagon]] = []
        if len(frames) > 2:  # even if both samples agree, since the object may move and return
            backward = _track_shapes(shapes, images[:0:-1])
            fallback = [*previous, *shapes, Octagon(moved_area or WHOLE_FRAME)]
            between = [
                a + b if a and b else _restore_corners(a + b) or self._locate_objects(f) or fallback
                for f, a, b in zip(frames[1:], forward, backward[::-1], strict=False)
            ]
        # A sample without detections bounds the hidden range, so it takes its neighbor's shapes.
        by_frame = [list(previous), *between, list(shapes)]
        by_frame[0], by_frame[-1] = by_frame[0] or by_frame[1], by_frame[-1] or by_frame[-2]
        pairs = zip(times, by_frame, strict=False)
        detections = [
            create_frame_detections(t, merge_intersecting(s) if times[1:] else s) for t, s in pairs
        ]
        return detections[1:] if was_emitted else detections


def _restore_corners(shapes: Iterable[Octagon]) -> list[Octagon]:
    """Return full boxes: the tracker misses rotation, so one track cannot confirm empty corners."""
    return [Octagon(shape.box) for shape in shapes]


def _track_shapes(
    shapes: Sequence[Octagon], images: Sequence[tuple[float, Image]]
) -> list[list[Octagon]]:
    """Return `shapes` in each of `images` but the first, or none where any of them is lost."""
    trackers = [Tracker(images[0][1], shape.box) for shape in shapes]
    by_frame: list[list[Octagon]] = []
    for (previous_time, _), (time, image) in pairwise(images):
        seconds = abs(time - previous_time)
        boxes = [tracker.update(image, seconds) for tracker in trackers]
        if any(tracker.drift_seconds > seconds for tracker in trackers):
            by_frame = [[] for _ in by_frame]
        pairs = zip(boxes, shapes, strict=True)
        tracked = [Octagon(pad_box(box, 0.002, 0.002), s.corners) for box, s in pairs if box]
        by_frame.append(tracked if all(boxes) else [])
    return by_frame
