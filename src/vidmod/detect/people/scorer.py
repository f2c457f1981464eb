"""Adds per-frame person detections to another scorer's series, for the `people` mask."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from vidmod.detect.base import Scorer
from vidmod.detect.networks.runtime import map_parallel
from vidmod.detect.people.network import INPUT_SIZE, find_people
from vidmod.media import Frame
from vidmod.postprocess.hysteresis import EventRange, HysteresisConfig, HysteresisFilter
from vidmod.report import ScoreSeries
from vidmod.report.score_series import FrameDetections
from vidmod.utils.geometry import WHOLE_FRAME, Box, pad_box, union_boxes
from vidmod.utils.outlines import encode_outline, get_polygon_box

CANDIDATE_RATIO = 0.5  # of the threshold: the peak score from which an event is searched
PADDING_SECONDS = 0.5  # around an event, since the segmenter's median filter can shift its ends
MAX_BUFFERED_SECONDS = 4.5  # by which an event can grow backward and still be searched
MAX_INTERVAL_SECONDS = 0.09  # between samples, above which a frame between them is searched too
MAX_BUFFERED_PIXELS = 1920 * 1088  # a larger frame is downscaled before it is buffered


@dataclass(eq=False)
class _BufferedFrame:
    """A frame that all categories share, so that it is decoded and searched once."""

    frame: Frame
    previous_time: float
    detections: dict[Box, FrameDetections] = field(default_factory=dict)  # by searched area

    @cached_property
    def intermediate(self) -> _BufferedFrame | None:
        """The frame halfway from `previous_time`, since a limb can strike and return by then."""
        if self.frame.time - self.previous_time <= MAX_INTERVAL_SECONDS:
            return None
        frame = self.frame.read_intermediate(self.previous_time)
        return _BufferedFrame(_downscale_frame(frame), self.previous_time) if frame else None


type _Request = tuple[_BufferedFrame, Box]  # with the area to search


class PeopleScorer:
    """Buffers frames until `scorer` has scored them, and searches those of likely segments.

    `thresholds` has the policy's threshold, or None, for each category that involves people.
    """

    def __init__(self, scorer: Scorer, thresholds: Mapping[str, float | None]) -> None:
        self._scorer, self.latency_seconds = scorer, scorer.latency_seconds
        self._selectors = {name: _FrameSelector(value) for name, value in thresholds.items()}
        self._last_time = math.inf

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        for frame in frames:
            buffered = _BufferedFrame(_downscale_frame(frame), self._last_time)
            self._last_time = frame.time
            for selector in self._selectors.values():
                selector.frames.append(buffered)
        return [self._add_people(series) for series in self._scorer.push(frames)]

    def flush(self) -> list[ScoreSeries]:
        return [self._add_people(series, is_last=True) for series in self._scorer.flush()]

    def _add_people(self, series: ScoreSeries, *, is_last: bool = False) -> ScoreSeries:
        if not (selector := self._selectors.get(series.category)):
            return series
        requests = selector.iter_requests(series, is_last=is_last)
        return series.replace(sightings=list(map_parallel(_run_request, requests)))


class _FrameSelector:
    """Selects the frames that a segment of one category may include."""

    def __init__(self, threshold: float | None) -> None:
        self.frames: deque[_BufferedFrame] = deque()
        self._threshold = math.inf if threshold is None else threshold
        self._area: Box = WHOLE_FRAME  # the panel that contains the detection
        self._filter: HysteresisFilter | None = None
        self._sample_time = -math.inf  # of the last score
        self._is_contiguous = False  # whether the frame before `frames` was searched

    def iter_requests(self, series: ScoreSeries, *, is_last: bool) -> Iterator[_Request]:
        min_score = CANDIDATE_RATIO * min(series.threshold, self._threshold)
        if not self._filter:
            config = HysteresisConfig.from_series(series)
            config = replace(config, low_ratio=config.low_ratio / CANDIDATE_RATIO)
            self._filter = HysteresisFilter(min_score, config)
        events = self._filter.events
        for index, (time, score) in enumerate(zip(series.times, series.scores, strict=True)):
            cuts = [cut for cut in series.cuts or [] if self._sample_time < cut[1] <= time]
            self._filter.push(time, score, cuts[-1] if cuts else None)
            heat_map = series.maps.get(index) if score >= min_score else None
            area = heat_map.area if heat_map else WHOLE_FRAME if cuts else self._area
            # Between two samples, the people may be in either one's panel.
            if not cuts:
                self._area = union_boxes([self._area, area]) if self._is_contiguous else area
            for cut_start, cut_end in cuts:
                yield from self._request_events(events, cut_start - 1e-3)
                self._area = WHOLE_FRAME
                yield from self._request_events(events, cut_end - 1e-3)
                self._area = area
            yield from self._request_events(events, time)
            self._area = area
            del events[:-1]
            earliest_start = self._filter.get_earliest_start() - PADDING_SECONDS
            self._drop_frames(max(earliest_start, time - MAX_BUFFERED_SECONDS))
            self._sample_time = time
        if is_last and self.frames:
            self._filter.flush(end := self.frames[-1].frame.time)
            yield from self._request_events(events, end)

    def _request_events(self, events: Sequence[EventRange], until: float) -> Iterator[_Request]:
        for event in events:
            self._drop_frames(event.start - PADDING_SECONDS)
            yield from self._request_frames(min(event.end + PADDING_SECONDS, until))

    def _drop_frames(self, until: float) -> None:
        while self.frames and self.frames[0].frame.time <= until:
            self.frames.popleft()
            self._is_contiguous = False

    def _request_frames(self, until: float) -> Iterator[_Request]:
        while self.frames and self.frames[0].frame.time <= until:
            buffered = self.frames.popleft()
            if self._is_contiguous and buffered.intermediate:
                yield buffered.intermediate, self._area
            self._is_contiguous = True
            yield buffered, self._area


def _run_request(request: _Request) -> FrameDetections:
    buffered, area = request
    if area not in buffered.detections:
        buffered.detections[area] = detect_people(buffered.frame, area)
    return buffered.detections[area]


def detect_people(frame: Frame, area: Box = WHOLE_FRAME) -> FrameDetections:
    """Return the boxes and outlines of the people in `area` of `frame`."""
    origin, size = np.array(area[:2]), np.subtract(area[2:], area[:2])
    boxes, outlines = [], []
    for person in find_people(frame.to_rgb(INPUT_SIZE, INPUT_SIZE, area)):
        polygons = [origin + polygon * size for polygon in person]
        boxes.append(pad_box(get_polygon_box(polygons), 0.001, 0.001))
        outlines.append(encode_outline(polygons, boxes[-1]))
    return FrameDetections(time=round(frame.time, 3), boxes=boxes, outlines=outlines, area=area)


def _downscale_frame(frame: Frame) -> Frame:
    if math.prod(frame.size) <= MAX_BUFFERED_PIXELS:
        return frame
    thumbnail = Frame.from_array(frame.to_thumbnail(2 * INPUT_SIZE), frame.time)
    return replace(thumbnail, read_between=frame.read_between, read_middle=frame.read_middle)
