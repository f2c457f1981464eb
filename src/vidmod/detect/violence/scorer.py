"""Scores violence: samples snippets, classifies each of their panels, and builds score series."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from vidmod.detect.base import Scorer
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.image_encoder import EmbeddingCache
from vidmod.detect.networks.motion import load_motion_network
from vidmod.detect.networks.runtime import Network, map_parallel
from vidmod.detect.violence.classifier import MotionClassifier, Prediction, SnippetClassifier
from vidmod.detect.violence.proposals import MotionProposal, compute_proposal
from vidmod.detect.violence.settings import SeriesSettings
from vidmod.detect.violence.snippets import Snippet, SnippetSampler
from vidmod.errors import InputError
from vidmod.media import Frame
from vidmod.media.geometry import get_slices
from vidmod.options.models import Device
from vidmod.report import MIN_HEAT_MAP_SCORE, HeatMap, ScoreSeries
from vidmod.report.score_series import ScoreBuffer

_MERGED_CELLS = 21
_SINGLE_FRAME_MESSAGE = "a single frame has no motion, so only the default model can score it"


class ScoreSeriesBuilder:
    """Appends the predictions of `classifier` for successive snippets to a buffer per category."""

    def __init__(self, classifier: SnippetClassifier, metadata: ModelMetadata) -> None:
        self._classifier, self._candidate_time = classifier, -np.inf
        self._settings = metadata.settings.violence.series
        thresholds, window_seconds = metadata.thresholds, self._settings.median_window_seconds
        self.buffers = [
            ScoreBuffer(c, thresholds[c], metadata.doubts.get(c), window_seconds, cuts=[])
            for c in ("violence", "combat_sport")
            if c in thresholds
        ]

    @property
    def traces(self) -> list[ScoreSeries]:
        return [buffer.to_series() for buffer in self.buffers]

    def add_snippet(self, snippet: Snippet, proposals: Sequence[MotionProposal]) -> None:
        settings, predictions = (
            self._settings,
            self._classifier.classify_snippet(snippet, proposals),
        )
        by_category = {
            "violence": [p.violence_score for p in predictions],
            "combat_sport": [p.sport_score for p in predictions],
        }
        if any(s >= settings.candidate_score for scores in by_category.values() for s in scores):
            self._candidate_time = snippet.times[-1]
        exact = snippet.times[0] - self._candidate_time < settings.candidate_seconds
        cuts = [snippet.boundary.get_time_range(exact=exact)] if snippet.boundary else []
        for buffer in self.buffers:
            scores = by_category[buffer.category]
            peak = max(scores, default=0)
            min_score = min(peak, buffer.threshold / 2)
            kept = [p for p, score in zip(predictions, scores, strict=True) if score >= min_score]
            buffer.cuts = [*(buffer.cuts or []), *cuts]
            has_heat_map = peak >= MIN_HEAT_MAP_SCORE
            heat_map = _merge_heat_maps(kept, proposals[-1], settings) if has_heat_map else None
            for time in snippet.times:
                buffer.append(time, peak, heat_map)


def _merge_heat_maps(
    predictions: list[Prediction], whole_frame: MotionProposal, settings: SeriesSettings
) -> HeatMap | None:
    """Return one heat map for all `predictions`. A panel without one is covered entirely."""
    heat_maps = []
    for prediction in predictions:
        heat_map = prediction.heat_map or prediction.proposal.compute_heat_map(settings)
        if not heat_map and prediction.proposal is not whole_frame:
            heat_map = HeatMap.from_array(np.ones((7, 7)), prediction.proposal.area)
        if heat_map:
            heat_maps.append(heat_map)
    if len(heat_maps) < 2:
        return next(iter(heat_maps), None)
    merged = np.zeros((_MERGED_CELLS, _MERGED_CELLS), np.float32)
    for heat_map in heat_maps:
        region = merged[get_slices(merged, heat_map.area)]
        np.maximum(region, cv2.resize(heat_map.to_array(), region.shape[::-1]), out=region)
    return HeatMap.from_array(merged)


class ViolenceScorer:
    latency_seconds = 1.9  # a snippet, the next sample and half a window, at 3 fps or more

    def __init__(
        self, network: Network, classifier: SnippetClassifier, metadata: ModelMetadata
    ) -> None:
        self._network, self._settings = network, metadata.settings.violence.snippets
        self._sampler = SnippetSampler(self._settings)
        self._builder = ScoreSeriesBuilder(classifier, metadata)

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        return self._score_snippets(self._sampler.push(frames))

    def flush(self) -> list[ScoreSeries]:
        return self._score_snippets(self._sampler.flush())

    def _score_snippets(self, snippets: Iterable[Snippet]) -> list[ScoreSeries]:
        for snippet, proposals in map_parallel(self._compute_proposals, snippets):
            self._builder.add_snippet(snippet, proposals)
        return [buffer.pop_samples() for buffer in self._builder.buffers]

    def _compute_proposals(self, snippet: Snippet) -> tuple[Snippet, list[MotionProposal]]:
        network, settings = self._network, self._settings.proposals
        return snippet, [compute_proposal(snippet, a, network, settings) for a in snippet.areas]


class MotionModel:
    """The `Detector` of the offline model, which uses the motion network alone."""

    def __init__(self, directory: Path, device: Device = "auto") -> None:
        self.metadata = ModelMetadata.load(directory)
        self._network = load_motion_network(directory, self.metadata)

    def create_scorer(self, categories: Collection[str], cache: EmbeddingCache | None) -> Scorer:
        classifier = MotionClassifier(self.metadata.settings.violence.fusion)
        return _MotionScorer(self._network, classifier, self.metadata)

    def warm_up(self, categories: Collection[str]) -> None:
        """Do nothing: the constructor compiles the network."""

    def classify_frame(self, frame: Frame, cache: EmbeddingCache | None = None) -> dict[str, float]:
        raise InputError(_SINGLE_FRAME_MESSAGE, code="single_frame")


class _MotionScorer(ViolenceScorer):
    _frame_count = 0

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        self._frame_count += len(frames)
        return super().push(frames)

    def flush(self) -> list[ScoreSeries]:
        if self._frame_count < 2:
            raise InputError(_SINGLE_FRAME_MESSAGE, code="single_frame")
        return super().flush()
