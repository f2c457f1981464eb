"""Samples the frames of one file or stream, scores them, and derives segments from the scores."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from vidmod import media
from vidmod.detect.base import BATCH_SIZE, MIN_HOLD_SECONDS, SAMPLE_RATE, Detector, Scorer
from vidmod.detect.blocklist.matching import Blocklist
from vidmod.detect.networks.image_encoder import EmbeddingCache
from vidmod.detect.networks.runtime import get_worker_count
from vidmod.detect.optional import OptionalDetector
from vidmod.detect.people.scorer import PeopleScorer
from vidmod.errors import InputError
from vidmod.media import Frame, MediaSource
from vidmod.media.read.source import FrameSampler
from vidmod.options.categories import get_category
from vidmod.options.models import Options, StrPath
from vidmod.pipeline.scan_plan import DEFAULT_MASK, ScanPlan
from vidmod.postprocess.segmenter import Segmenter
from vidmod.report import Report, Rule, ScoredRange, ScoreSeries, Segment
from vidmod.utils.files import ensure_unchanged, get_fingerprint, hash_file, make_printable
from vidmod.utils.progress import Progress, iter_cancelable, publish_progress

BATCH_PIXELS_PER_WORKER = 12_500_000


class _ScanSampler:
    """Selects the frames that scorers receive: one at each tick, and the last."""

    def __init__(self) -> None:
        self.last_sample: Frame | None = None
        self._sampler = FrameSampler(SAMPLE_RATE)

    def push(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for sample in filter(None, map(self._sampler.push, frames)):
            self.last_sample = sample
            yield sample

    def flush(self, *, is_still: bool) -> Iterator[Frame]:
        if sample := self._sampler.flush():
            self.last_sample = sample
            yield sample
        # A long-held last frame is repeated near its end, which gives the scorers its duration.
        if (sample := self.last_sample) and not is_still:
            repeat_time = sample.end - 1 / SAMPLE_RATE
            if repeat_time - sample.time > MIN_HOLD_SECONDS:
                yield replace(sample, time=repeat_time)


class _ModelScorer:
    """The state of one model in one session."""

    def __init__(
        self,
        detector: Detector | OptionalDetector | Blocklist,
        rules: Mapping[str, Rule],
        source: MediaSource | None,
        *,
        detects_people: bool,
    ) -> None:
        self.detector, self.categories = detector, list(rules)
        self.embedding_cache: EmbeddingCache = WeakKeyDictionary()
        self.scorer: Scorer = (
            detector.open_scorer(source)
            if isinstance(detector, OptionalDetector)
            else detector.create_scorer(self.categories, self.embedding_cache)
        )
        thresholds = {c: r.threshold for c, r in rules.items() if get_category(c).involves_people}
        if thresholds and detects_people:
            self.scorer = PeopleScorer(self.scorer, thresholds)


class ScanSession:
    """Scans consecutive frames under `plan` and `options`, from `start_time` seconds on.

    A file, `source`, pushes all its frames and flushes. A stream pushes as they arrive, and trims.
    Only `get_score_series` counts seconds from `start_time`; other times are the frames' own.
    """

    def __init__(
        self,
        plan: ScanPlan,
        options: Options,
        start_time: float = 0,
        source: MediaSource | None = None,
    ) -> None:
        self.start_time = self.end_time = start_time
        self.longest_gap_seconds = 0.0  # between two samples
        self._rules, self._mask = plan.rules, options.decide.mask or DEFAULT_MASK
        self._padding_seconds = {
            category: options.style.with_defaults(rule).pad or (0, 0)
            for category, rule in plan.rules.items()
        }
        self._models = [
            _ModelScorer(
                model.load(options.scan.device),
                {category: plan.rules[category] for category in categories},
                source,
                # The report of a file can be rendered with another mask later.
                detects_people=source is not None or self._mask == "people",
            )
            for model, categories in plan.assignments
        ]
        self._sampler = _ScanSampler()
        self._segmenters: dict[str, Segmenter] = {}
        self._sample_time = 0.0
        self._is_flushed = False

    @property
    def finalized_until(self) -> float:
        """The time before which every detection, with its padding, is in `get_segments`."""
        if self._is_flushed or not self._rules:
            return self.end_time
        if self._rules.keys() - self._segmenters.keys():
            return self.start_time
        times = (
            s.finalized_until - self._padding_seconds[c][0] for c, s in self._segmenters.items()
        )
        return self.start_time + max(min(times), 0)

    @property
    def max_latency_seconds(self) -> float:
        """The maximum by which `finalized_until` trails the input. Valid after `flush`."""
        latencies = (
            model.scorer.latency_seconds
            + self._segmenters[c].latency_seconds
            + self._padding_seconds[c][0]
            for model in self._models
            for c in model.categories
        )
        return max((latency + 1 / SAMPLE_RATE for latency in latencies), default=0)

    @property
    def max_post_padding_seconds(self) -> float:
        """The maximum time for which a segment is redacted after its end."""
        return max((after for _, after in self._padding_seconds.values()), default=0)

    def push(
        self, frames: Iterable[Frame], on_progress: Callable[[float], None] = lambda time: None
    ) -> None:
        """Score the next `frames`, and call `on_progress` with the last time of each batch."""
        self._score_samples(self._sampler.push(map(self._rebase_frame, frames)), on_progress)

    def flush(self, *, is_still: bool = False) -> None:
        """End the input, which `is_still` if it is one image, and finalize all of it."""
        self._score_samples(self._sampler.flush(is_still=is_still), lambda time: None)
        for model in self._models:
            self._segment_series(model.scorer.flush())
        for segmenter in self._segmenters.values():
            segmenter.flush(self.end_time - self.start_time)
        self._is_flushed = True

    def trim(self, before_time: float) -> None:
        """Free the scores and segments that affect only the times before `before_time`."""
        for segmenter in self._segmenters.values():
            segmenter.trim(before_time - self.start_time)

    def get_segments(self) -> list[Segment]:
        """Return the detected segments, without padding."""
        return [
            self._restore_times(s).replace(
                regions=[r.shift_time(self.start_time) for r in s.regions]
            )
            for segmenter in self._segmenters.values()
            for s in segmenter.get_segments()
        ]

    def get_borderline_segments(self) -> list[ScoredRange]:
        """Return the time ranges that reached the review threshold but not the threshold."""
        return [
            self._restore_times(d)
            for s in self._segmenters.values()
            for d in s.get_borderline_segments()
        ]

    def get_max_scores(self) -> dict[str, float]:
        """Return the highest filtered score of each category."""
        return {category: segmenter.max_score for category, segmenter in self._segmenters.items()}

    def get_score_series(self) -> list[ScoreSeries]:
        """Return the score series of each category."""
        return [segmenter.get_series() for segmenter in self._segmenters.values()]

    def classify_last_sample(self) -> dict[str, float] | None:
        """Return the last sample's nudity class probabilities, or None if no model checks any."""
        for model in reversed(self._models):
            if self._sampler.last_sample and any(
                get_category(c).class_name for c in model.categories
            ):
                assert not isinstance(model.detector, OptionalDetector | Blocklist)
                return model.detector.classify_frame(
                    self._sampler.last_sample, model.embedding_cache
                )
        return None

    def _rebase_frame(self, frame: Frame) -> Frame:
        self.end_time = frame.end
        return replace(frame, time=frame.time - self.start_time, end=frame.end - self.start_time)

    def _restore_times[Range: ScoredRange](self, item: Range) -> Range:
        return item.replace(start=self.start_time + item.start, end=self.start_time + item.end)

    def _score_samples(
        self, samples: Iterable[Frame], on_progress: Callable[[float], None]
    ) -> None:
        for batch in _batch_frames(samples):
            for model in iter_cancelable(self._models):
                self._segment_series(model.scorer.push(batch))
            for sample in batch:
                gap_seconds, self._sample_time = sample.time - self._sample_time, sample.time
                self.longest_gap_seconds = max(self.longest_gap_seconds, gap_seconds)
            on_progress(self.start_time + self._sample_time)

    def _segment_series(self, chunks: Iterable[ScoreSeries]) -> None:
        for chunk in chunks:
            if chunk.category not in self._segmenters:
                rule = self._rules[chunk.category]
                self._segmenters[chunk.category] = Segmenter(chunk, rule, mask=self._mask)
            self._segmenters[chunk.category].push(chunk)


def _batch_frames(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    max_pixels = BATCH_PIXELS_PER_WORKER * get_worker_count()
    for frame in frames:
        batch.append(frame)
        if len(batch) >= min(BATCH_SIZE, max_pixels // math.prod(frame.size)):
            yield batch
            batch = []
    if batch:
        yield batch


def scan_file(path: StrPath, plan: ScanPlan, options: Options, progress: Progress) -> Report:
    """Return a report with the score series of the file at `path`, and no segments yet."""
    file = Path(path)
    with (
        ensure_unchanged(file, get_fingerprint(file, strict=True)),
        media.open_media(file, options.limits) as source,
        ThreadPoolExecutor(1) as executor,
        publish_progress(progress),
    ):
        digest = executor.submit(copy_context().run, hash_file, file)
        session = ScanSession(plan, options, source=source)
        session.push(
            iter_cancelable(source.read_frames(SAMPLE_RATE)),
            lambda time: progress("Scanning", time, source.media.duration or None),
        )
        try:
            session.flush(is_still=source.media.is_still)
        except InputError as error:
            error.path = str(source.path)
            raise
        classes = session.classify_last_sample() if source.media.is_still else None
    return plan.create_report(
        input=make_printable(path),
        sha256=digest.result(),
        media=source.media,
        traces=session.get_score_series(),
        longest_gap=round(session.longest_gap_seconds, 3) if plan.assignments else None,
        classes=classes,
    )


def read_samples(source: MediaSource) -> Iterator[Frame]:
    """Yield the frames of `source` that a scan gives to the scorers."""
    sampler = _ScanSampler()
    yield from sampler.push(source.read_frames(SAMPLE_RATE))
    yield from sampler.flush(is_still=source.media.is_still)
