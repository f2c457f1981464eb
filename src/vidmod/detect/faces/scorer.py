"""The scorer of the category faces, which returns one range for each track."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from vidmod.detect.faces.ellipses import create_region, pad_points
from vidmod.detect.faces.network import GRAPH_PATH, detect_faces
from vidmod.detect.faces.tracker import FaceSample, FaceTrack, FaceTracker, TrackPoint
from vidmod.detect.networks.runtime import Network, map_parallel
from vidmod.detect.shots import SampledFrame, ShotDetector
from vidmod.media import Frame, MediaSource
from vidmod.media.geometry import Size
from vidmod.options.models import ScanOptions
from vidmod.report import ScoreSeries
from vidmod.report.review_decisions import hash_text
from vidmod.report.score_series import DetectedRange
from vidmod.utils.files import hash_file

THRESHOLD = 0.5
MIN_TRACK_SCORE = 0.35  # of a track that the report stores
# Of a track's best detections. A false positive seldom recurs.
SCORE_WEIGHTS = 0.6, 0.25, 0.15
VIDEO_SCORE_FACTOR = 0.82  # the best of many samples overrates a false positive
SINGLE_SCORE_FACTOR = 0.625  # so that one detection of 0.8 reaches the threshold
# A smaller frame is enlarged toward this many pixels, by at most `MAX_SCALE`.
VIDEO_PIXELS, STILL_PIXELS, MAX_SCALE = 960 * 540, 2560 * 1440, 2


def describe_settings(options: ScanOptions) -> str:
    return hash_file(GRAPH_PATH)


def create_scorer(options: ScanOptions, source: MediaSource | None) -> FaceScorer:
    return FaceScorer(_load_network(), is_still=bool(source and source.media.is_still))


@cache
def _load_network() -> Network:
    return Network(GRAPH_PATH, "cpu", single_threaded=True)


class FaceScorer:
    """Returns the whole series from `flush`, because a track's score is known only at its end."""

    latency_seconds = float("inf")

    def __init__(self, network: Network, *, is_still: bool) -> None:
        self._network, self._is_still = network, is_still
        self._shot_detector, self._tracker = ShotDetector(), FaceTracker()
        self._pending: deque[FaceSample] = deque()  # until the shot detector returns their frames
        self._times: list[float] = []
        self._ranges: list[DetectedRange] = []
        self._cuts: list[tuple[float, float]] = []
        self._size: Size = (0, 0)  # of the first frame, to which any other is scaled
        self._shot_start = self._end = 0.0

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        if frames and not any(self._size):
            self._size = frames[0].size
        for frame, sample in zip(frames, map_parallel(self._detect_sample, frames), strict=True):
            self._pending.append(sample)
            self._track_samples(self._shot_detector.push(frame))
        return []

    def flush(self) -> list[ScoreSeries]:
        self._track_samples(self._shot_detector.flush())
        self._add_ranges(self._tracker.flush(), self._end)
        times, scores = [round(time, 3) for time in self._times], np.zeros(len(self._times))
        for item in self._ranges:
            covered = scores[bisect_left(times, item.start) : bisect_left(times, item.end)]
            np.maximum(covered, item.score, out=covered)
        series = ScoreSeries(
            category="faces",
            times=times,
            scores=scores.tolist(),
            cuts=self._cuts,
            ranges=sorted(self._ranges, key=lambda item: item.start),
            threshold=THRESHOLD,
        )
        return [series]

    def _detect_sample(self, frame: Frame) -> FaceSample:
        rgb = frame.to_rgb(*self._size)
        pixel_count = STILL_PIXELS if self._is_still else VIDEO_PIXELS
        scale = float(np.clip(np.sqrt(pixel_count / np.prod(self._size)), 1, MAX_SCALE))
        faces = detect_faces(self._network, rgb, scale, mirror=self._is_still)
        return FaceSample.from_image(frame.time, rgb, faces)

    def _track_samples(self, samples: Iterable[SampledFrame]) -> None:
        for sample in samples:
            if sample.boundary:
                earliest, latest = cut = sample.boundary.get_time_range(exact=True)
                self._cuts.append(cut)
                self._add_ranges(self._tracker.flush(), latest)
                self._tracker, self._shot_start = FaceTracker(), earliest
            self._times.append(sample.frame.time)
            self._end = sample.frame.end
            self._add_ranges(self._tracker.push(self._pending.popleft()))

    def _add_ranges(self, tracks: Iterable[FaceTrack], shot_end: float | None = None) -> None:
        for track in tracks:
            if (score := self._score_track(track)) >= MIN_TRACK_SCORE:
                parts = track.split_points()
                self._ranges += (self._create_range(points, score, shot_end) for points in parts)

    def _score_track(self, track: FaceTrack) -> float:
        weights = SCORE_WEIGHTS[: self._tracker.sample_count]
        scores = sorted((point.score for point in track.points), reverse=True)
        score = sum(s * w for s, w in zip(scores, weights, strict=False)) / sum(weights)
        if self._is_still:
            return score
        return max(VIDEO_SCORE_FACTOR * score, SINGLE_SCORE_FACTOR * scores[0])

    def _create_range(
        self, points: list[TrackPoint], score: float, shot_end: float | None
    ) -> DetectedRange:
        """Return the range of `points`. From a shot's first or last sample, it reaches the cut."""
        start, end = points[0].time, points[-1].time
        if start == self._times[-self._tracker.sample_count]:
            start = self._shot_start
        if shot_end is not None and end == self._times[-1]:
            end = shot_end
        region = create_region(pad_points(points, start, end), self._size)
        return DetectedRange(
            start=start,
            end=end,
            score=round(score, 3),
            # A decision survives a rescan only if the whole track is the reviewed one.
            track=hash_text(region.model_dump_json(exclude_defaults=True)),
            peak_time=round(max(points, key=lambda point: point.score).time, 3),
            regions=[region],
        )
