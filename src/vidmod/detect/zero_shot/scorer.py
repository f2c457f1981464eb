"""Scores nudity, weapons, blood and described categories in the views of sampled frames."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.heads import PromptEmbeddings
from vidmod.detect.networks.image_encoder import ImageEmbedding, ImageEncoder
from vidmod.detect.networks.motion import sigmoid
from vidmod.detect.networks.object_detector import ObjectDetector
from vidmod.detect.tracking.propagation import BoxPropagator
from vidmod.detect.zero_shot.classifier import PromptClassifier
from vidmod.detect.zero_shot.examples import LabeledExamples
from vidmod.detect.zero_shot.sampler import AdaptiveSampler, SamplePoint
from vidmod.detect.zero_shot.views import ViewSelector, merge_heat_maps
from vidmod.detect.zero_shot.weapons import ObjectSearch
from vidmod.media import Frame
from vidmod.options.categories import get_category
from vidmod.postprocess.shapes import Octagon
from vidmod.report import MIN_HEAT_MAP_SCORE, HeatMap, ScoreSeries
from vidmod.report.score_series import ScoreBuffer
from vidmod.utils.arrays import Floats
from vidmod.utils.geometry import WHOLE_FRAME, Box

type _EmbedView = Callable[[Box], ImageEmbedding]


class _FrameScore(NamedTuple):
    score: float
    heat_map: HeatMap | None = None
    shapes: Sequence[Octagon] = ()


class ZeroShotScorer:
    """Scores `categories`. A sample's score is the highest among the whole frame and its views."""

    def __init__(
        self,
        encoder: ImageEncoder,
        prompts: PromptEmbeddings,
        metadata: ModelMetadata,
        categories: Collection[str],
        detector: ObjectDetector | None = None,
    ) -> None:
        settings = metadata.settings
        self._encoder, self._metadata = encoder, metadata
        self._classifier = PromptClassifier(prompts, settings.prompts)
        similarity = settings.prompts.min_example_similarity
        self._examples = {name: LabeledExamples(prompts, name, similarity) for name in categories}
        objects = [name for name in categories if get_category(name).object_prompts]
        self._searches = {
            name: ObjectSearch(name, encoder, self._classifier, detector, settings)
            for name in objects
            if detector
        }
        self._propagators = {
            name: BoxPropagator(search.locate_objects, settings.objects)
            for name, search in self._searches.items()
        }
        self._sampler = AdaptiveSampler(settings.sampling, encoder.is_cached)
        self._selector = ViewSelector(settings.views)
        self.latency_seconds = self._sampler.latency_seconds
        self._has_motion, self._sample_time = False, 0.0
        self._latest: dict[str, _FrameScore] = {}  # by category
        doubts = dict.fromkeys(objects, settings.objects.review_threshold) | metadata.doubts
        self._buffers = [ScoreBuffer(c, metadata.thresholds[c], doubts.get(c)) for c in categories]

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        for propagator in self._propagators.values():
            propagator.add_frames(frames)
        self._add_samples(sample for frame in frames for sample in self._sampler.push(frame))
        # After one sample, it is not yet known whether anything moves.
        return self._pop_series(is_still=self._sample_time > 0 and not self._has_motion)

    def flush(self) -> list[ScoreSeries]:
        self._add_samples(self._sampler.flush())
        return self._pop_series(is_still=not self._has_motion)

    def compute_logit(self, vector: Floats, margin: float, category: str) -> float:
        """Return the logit of the view that has the embedding `vector` and this `margin`."""
        offset = self._examples[category].compute_offset(vector).item()
        return self._classifier.calibrate_margin(margin, category) + offset

    def _pop_series(self, *, is_still: bool) -> list[ScoreSeries]:
        series = [buffer.pop_samples() for buffer in self._buffers]
        if not is_still:
            return series
        return [s.replace(threshold=self._metadata.get_still_threshold(s.category)) for s in series]

    def _add_samples(self, samples: Iterable[SamplePoint]) -> None:
        for point in samples:
            self._sample_time = point.time
            self._has_motion |= bool(point.moved_area)
            if frame := point.frame:
                views = [WHOLE_FRAME, *self._selector.select_views(point)]
                embed = cache(partial(self._encoder.embed_view, frame))
                for name in (buffer.category for buffer in self._buffers):
                    self._latest[name] = self._score_frame(frame, views, embed, name, point.is_cut)
            for buffer in self._buffers:
                score, heat_map, shapes = self._latest[buffer.category]
                buffer.append(point.time, score, heat_map)
                if propagator := self._propagators.get(buffer.category):
                    ratio = self._metadata.settings.objects.presence_ratio
                    buffer.sightings += propagator.propagate_shapes(
                        point.time, shapes, point.moved_area, score >= ratio * buffer.threshold
                    )

    def _score_frame(
        self, frame: Frame, views: list[Box], embed: _EmbedView, category: str, is_cut: bool
    ) -> _FrameScore:
        classifier, shapes = self._classifier, list[Octagon]()
        if search := self._searches.get(category):
            margins = {v: classifier.compute_margin(embed(v).vector, category) for v in views}
            margins, shapes = search.refine_logits(frame, margins, is_cut=is_cut)
        else:
            margins = self._confirm_margins(views, embed, category)
            is_missing = max(margins.values()) < 0
            if is_missing and (peak := classifier.find_peak_view(embed(WHOLE_FRAME), category)):
                margins |= self._confirm_margins([peak], embed, category)
        logits = {v: self.compute_logit(embed(v).vector, m, category) for v, m in margins.items()}
        scores = {view: sigmoid(logit) for view, logit in logits.items()}
        score, threshold = max(scores.values()), self._metadata.thresholds[category]
        self._selector.follow_views(scores, threshold)
        if score < MIN_HEAT_MAP_SCORE:
            return _FrameScore(score)
        min_score = min(score, self._metadata.settings.views.follow_ratio * threshold)
        located = (embed(view) for view in scores if scores[view] >= min_score)
        heat_map = merge_heat_maps([classifier.compute_heat_map(e, category) for e in located])
        return _FrameScore(score, heat_map, shapes)

    def _confirm_margins(
        self, views: list[Box], embed: _EmbedView, category: str
    ) -> dict[Box, float]:
        """Return the margins of `views`, averaged with a closer crop's where they are marginal.

        The crop is of the same frame, since a brief exposure may be in no other sample. A view
        below a confirmed one cannot decide the score, so it gets no crop.
        """
        classifier, limits = self._classifier, self._metadata.settings.prompts.confirmation_range
        margins = {view: classifier.compute_margin(embed(view).vector, category) for view in views}
        best = -math.inf
        for view, margin in sorted(margins.items(), key=lambda item: -item[1]):
            if limits and max(limits[0], best) <= margin < limits[1]:
                crop = embed(classifier.find_confirmation_view(embed(view), category))
                margins[view] = (margin + classifier.compute_margin(crop.vector, category)) / 2
            best = max(best, margins[view])
        return margins
