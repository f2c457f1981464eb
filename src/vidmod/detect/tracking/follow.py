"""Tracks a box that a user drew on one frame, forward and backward through its shot."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import cv2
import numpy as np

from vidmod import media
from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.shots import SampledFrame, ShotBoundary, ShotDetector
from vidmod.detect.tracking.person_anchor import create_anchor
from vidmod.detect.tracking.tracker import CONFIDENT_MATCH_SCORE, MAX_IMAGE_SIDE, Tracker
from vidmod.errors import InputError
from vidmod.media import Frame
from vidmod.media.read.source import TOLERANCE_SECONDS, FrameSampler
from vidmod.options.models import DEFAULT_LIMITS, Limits
from vidmod.report import Keyframe, Region, Segment
from vidmod.utils.arrays import Image
from vidmod.utils.geometry import WHOLE_FRAME, Box, boxes_intersect, get_area, pad_box, union_boxes
from vidmod.utils.progress import iter_cancelable

MARGIN = 0.1  # fraction of the box's size, added on each side
GROWTH_RATE = 0.4  # fraction of the frame per second on each side, while the target is lost
MAX_GROWTH = 0.1  # fraction of the frame on each side
MAX_DRIFT_SECONDS = 2.0  # of earlier boxes that are discarded when the tracker jumps
MAX_FLASH_SECONDS = 0.25  # a target that reappears this soon after a change is in the same shot
MIN_LOST_SECONDS = 0.25  # a shorter loss between two known boxes is not reported
MAX_OVERLAY_AREA = 0.3  # fraction of the frame
MAX_GAP = 0.05  # fraction of the frame: the largest gap between consecutive boxes of a target
MAX_AREA_RATIO = 3  # of the tracker's box to the person-relative one, since flow can inflate it
MAX_STRAY_SECONDS = 0.15  # off its person, after which the tracker is on the background


class _TrackerFrame(NamedTuple):
    time: float
    rgb: Image
    is_after_cut: bool = False  # the first frame that is certainly in a new shot
    is_before_cut: bool = False  # the last frame that is certainly in the old one

    def to_gray(self) -> Image:
        return np.asarray(cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY))


class _TrackPoint(NamedTuple):
    time: float
    box: Box | None  # None while the target is lost
    is_out_of_frame: bool = False
    person_box: Box | None = None  # the target's box according to its person's track
    is_uncertain: bool = False  # neither an unbroken track nor its appearance confirms the target


def track_box(
    path: str | os.PathLike[str], time: float, box: Box, limits: Limits = DEFAULT_LIMITS
) -> Segment:
    """Return a manual segment that hides the target in `box` at `time` throughout its shot.

    A box on a person moves with that person. While the target has no box, its last one grows by up
    to `MAX_GROWTH`. `Region.lost` has those times, and those at which its identity is uncertain.
    """
    with media.open_media(Path(path), limits) as source, TemporaryFile() as spool:
        frames = _mark_cuts(iter_cancelable(source.sample_frames(None)))
        spooled: list[tuple[_TrackerFrame, int]] = []  # without pixels, and their byte count
        seed, next_frame = next(frames), None
        for frame in frames:
            if frame.time > time + TOLERANCE_SECONDS:
                next_frame = frame
                break
            byte_count = spool.write(cv2.imencode(".jpg", seed.rgb)[1].tobytes())
            spooled.append((seed._replace(rgb=np.empty(0, np.uint8)), byte_count))
            seed = frame
        if not next_frame and time >= (duration := source.media.duration):
            message = f"ends at {duration:g} s, so nothing can be tracked from {time:g} s"
            raise InputError(message, path=path, code="time_out_of_range")
        earlier, _ = _track_frames(seed, box, _read_reversed(spool, spooled))
        later, end = _track_frames(seed, box, chain([next_frame], frames) if next_frame else [])
        end = source.media.duration if end is None else end
    keyframes = [*_create_keyframes(earlier)[:0:-1], *_create_keyframes(later)]
    lost = list(_find_lost_ranges([*earlier[:0:-1], *later], end))
    region = Region(keyframes=_simplify_keyframes(keyframes), lost=lost or None)
    return Segment(category="manual", start=keyframes[0].time, end=end, regions=[region])


def _mark_cuts(frames: Iterable[Frame]) -> Iterator[_TrackerFrame]:
    """Yield every frame, once the shot detector has judged the sample that follows it."""
    sampler, detector, pending = FrameSampler(SAMPLE_RATE), ShotDetector(), deque[_TrackerFrame]()

    def release_frames(samples: Iterable[SampledFrame]) -> Iterator[_TrackerFrame]:
        for sample in samples:
            if sample.boundary and not _may_be_overlay(sample.boundary):
                earliest, latest = sample.boundary.get_time_range(exact=True)
                before = max(sum(frame.time < earliest for frame in pending) - 1, 0)
                after = sum(frame.time < latest for frame in pending)
                pending[before] = pending[before]._replace(is_before_cut=True)
                pending[after] = pending[after]._replace(is_after_cut=True)
            while pending[0].time < sample.frame.time:
                yield pending.popleft()

    for frame in frames:
        pending.append(_TrackerFrame(frame.time, frame.to_thumbnail(MAX_IMAGE_SIDE)))
        if sample := sampler.push(frame):
            yield from release_frames(detector.push(sample))
    if sample := sampler.flush():
        yield from release_frames(detector.push(sample))
    yield from release_frames(detector.flush())
    yield from pending


def _may_be_overlay(boundary: ShotBoundary) -> bool:
    """Return True if so little changes at `boundary` that the target may still be in the scene."""
    before, after = (frame.to_gray(64, 64) for frame in (boundary.before, boundary.after))
    return bool((cv2.absdiff(before, after) > 8).mean() < MAX_OVERLAY_AREA)


def _read_reversed(
    spool: IO[bytes], spooled: list[tuple[_TrackerFrame, int]]
) -> Iterator[_TrackerFrame]:
    """Yield the `spooled` frames as if the video played backward."""
    position = spool.tell()
    for frame, byte_count in iter_cancelable(reversed(spooled)):
        position = spool.seek(position - byte_count)
        rgb = cv2.imdecode(np.frombuffer(spool.read(byte_count), np.uint8), cv2.IMREAD_COLOR)
        yield _TrackerFrame(frame.time, np.asarray(rgb, np.uint8), frame.is_before_cut)


class _TargetTracker:
    """Tracks a target by its appearance and, if it lies on a person, by that person's track."""

    def __init__(self, seed: _TrackerFrame, box: Box) -> None:
        self.tracker, self._time = Tracker(seed.to_gray(), box), seed.time
        self._anchor = create_anchor(Frame.from_array(seed.rgb, seed.time), box)
        self._last_box = box  # the last one that the person or the appearance confirmed
        self._is_confirmed = True  # by the initial template, and by a confident match ever since
        self._stray_seconds = 0.0  # for which the tracker's box has not been on the person

    def update(self, frame: _TrackerFrame) -> _TrackPoint:
        seconds, self._time = abs(frame.time - self._time), frame.time
        tracker, anchor = self.tracker, self._anchor
        box = tracker.update(frame.to_gray(), seconds)
        if not anchor:
            return _TrackPoint(frame.time, box, tracker.is_out_of_frame)
        # A match far from the last box is often another person's head, or the background.
        is_near = box is not None and boxes_intersect(
            box, pad_box(self._last_box, MAX_GAP, MAX_GAP)
        )
        is_continued = self._is_confirmed and tracker.match_score >= CONFIDENT_MATCH_SCORE
        self._is_confirmed = is_near and (tracker.is_redetected or is_continued)
        confirmed_box = box if self._is_confirmed else None
        person_box = anchor.update(Frame.from_array(frame.rgb, frame.time), confirmed_box)
        self._last_box = confirmed_box or person_box or self._last_box
        if confirmed_box:
            self._stray_seconds = 0
            return _TrackPoint(frame.time, confirmed_box)
        if not person_box:
            return _TrackPoint(frame.time, box, tracker.is_out_of_frame, is_uncertain=True)
        if box and get_area(box) > MAX_AREA_RATIO * get_area(person_box):
            box = None
        if box and anchor.lies_on_person(box):
            self._stray_seconds = 0
        elif box and boxes_intersect(box, person_box) and self._stray_seconds < MAX_STRAY_SECONDS:
            self._stray_seconds += seconds
        else:
            tracker.move_to(person_box)
            box, self._stray_seconds = None, 0
        return _TrackPoint(frame.time, box, person_box=person_box, is_uncertain=anchor.is_uncertain)


def _track_frames(
    seed: _TrackerFrame, box: Box, frames: Iterable[_TrackerFrame]
) -> tuple[list[_TrackPoint], float | None]:
    """Return a point for each frame from `seed` on, and the time at which the track ends."""
    target, points, cut_index = _TargetTracker(seed, box), [_TrackPoint(seed.time, box)], None
    for frame in frames:
        if cut_index is None and frame.is_after_cut:
            cut_index = len(points)
        points.append(target.update(frame))
        if cut_index is not None and abs(frame.time - points[cut_index].time) > MAX_FLASH_SECONDS:
            break
        if target.tracker.match_score >= CONFIDENT_MATCH_SCORE:
            cut_index = None
        _mark_lost(points, min(target.tracker.drift_seconds, MAX_DRIFT_SECONDS))
    count = len(points) if cut_index is None else cut_index
    while points[count - 1].is_out_of_frame:
        count -= 1
    merged = [point._replace(box=_merge_boxes(point)) for point in points[:count]]
    return merged, points[count].time if count < len(points) else None


def _merge_boxes(point: _TrackPoint) -> Box | None:
    """Return a box around both estimates, since either may be the right one."""
    boxes = [box for box in (point.box, point.person_box) if box]
    return union_boxes(boxes) if boxes else None


def _mark_lost(points: list[_TrackPoint], seconds: float) -> None:
    """Clear the boxes of the `points` within `seconds` before the last one."""
    for index in range(len(points) - 2, 0, -1):
        if abs(points[-1].time - points[index].time) >= seconds - TOLERANCE_SECONDS:
            break
        points[index] = points[index]._replace(box=None)


def _find_runs(flags: list[bool]) -> list[list[int]]:
    """Return the indices of each run of true `flags`."""
    return [list(run) for flag, run in groupby(range(len(flags)), flags.__getitem__) if flag]


def _find_lost_ranges(points: list[_TrackPoint], end: float) -> Iterator[tuple[float, float]]:
    """Yield the time ranges in which the target is lost. `points` are sorted, and last to `end`."""
    times = [*(point.time for point in points), end]
    for run in _find_runs([not point.box or point.is_uncertain for point in points]):
        start, stop = times[run[0]], times[run[-1] + 1]
        if stop - start >= MIN_LOST_SECONDS or run[0] == 0 or stop == end:
            yield round(start, 3), round(stop, 3)


def _create_keyframes(points: list[_TrackPoint]) -> list[Keyframe]:
    """Pad the boxes. A lost target gets the union of its adjacent boxes, grown by `GROWTH_RATE`."""
    boxes = [np.array(point.box or WHOLE_FRAME) for point in points]
    for run in _find_runs([not point.box for point in points]):
        ends = [end for end in (run[0] - 1, run[-1] + 1) if end < len(points)]
        known = np.array([boxes[end] for end in ends])
        for index in run:
            seconds = min(abs(points[index].time - points[end].time) for end in ends)
            growth = min(GROWTH_RATE * seconds, MAX_GROWTH)
            boxes[index] = np.append(known.min(0)[:2] - growth, known.max(0)[2:] + growth)
    padded = (box + MARGIN * (box - np.roll(box, 2)) for box in boxes)
    return [
        Keyframe(time=point.time, box=box.clip(0, 1).round(4).tolist())
        for point, box in zip(points, padded, strict=True)
    ]


def _simplify_keyframes(keyframes: list[Keyframe]) -> list[Keyframe]:
    """Drop the keyframes that interpolation predicts within `MARGIN / 4`, to make edits easier."""
    times = np.array([keyframe.time for keyframe in keyframes])
    boxes = np.array([keyframe.box for keyframe in keyframes])
    tolerance = MARGIN / 4 * abs(boxes - np.roll(boxes, 2, axis=1))
    kept, stack = {0, len(times) - 1}, [(0, len(times) - 1)]
    while stack:  # the Douglas-Peucker algorithm
        first, last = stack.pop()
        ends, inside = [first, last], slice(first, last + 1)
        linear = np.transpose([np.interp(times[inside], times[ends], e) for e in boxes[ends].T])
        error = (abs(linear - boxes[inside]) / tolerance[inside]).max(axis=1)
        if error.max() > 1 and (worst := first + int(error.argmax())) not in kept:
            kept.add(worst)
            stack += [(first, worst), (worst, last)]
    return [keyframes[index] for index in sorted(kept)]
