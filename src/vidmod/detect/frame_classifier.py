"""Models that classify each frame independently: trained and imported image classifiers."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidmod.detect.base import BLANK_FRAME, Scorer
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.image_encoder import EmbeddingCache
from vidmod.detect.networks.runtime import Network
from vidmod.detect.zero_shot.sampler import AdaptiveSampler, SamplePoint
from vidmod.detect.zero_shot.views import ViewSelector
from vidmod.errors import ModelError
from vidmod.media import Frame
from vidmod.options.models import Device
from vidmod.report import HeatMap, ScoreSeries
from vidmod.report.score_series import ScoreBuffer
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import WHOLE_FRAME, Box

MEDIAN_WINDOW_SECONDS = {"violence": 1.25}  # any other category counts in a single frame


def preprocess_frame(frame: Frame, size: int, view: Box = WHOLE_FRAME) -> Image:
    """Resize `view` of `frame` to a square of `size` pixels. A center crop could miss content."""
    return frame.to_rgb(size, size, view)


class FramePrediction(NamedTuple):
    probabilities: Floats  # by class
    cams: Floats | None  # Grad-CAM by class, if the graph outputs it


class FrameModel:
    def __init__(self, directory: Path, device: Device = "auto") -> None:
        self.metadata = metadata = ModelMetadata.load(directory)
        if metadata.kind != "frames":
            message = f"a {metadata.kind} model does not classify single frames"
            raise ModelError(message, path=directory, code="not_frame_model")
        by_class = metadata.categories
        self.categories = sorted({by_class[c] for c in metadata.classes if c in by_class})
        self._directory, self._network = directory, Network(directory / metadata.graph, device)

    def predict_frame(self, frame: Frame) -> FramePrediction:
        return self.predict_batch([frame])[0]

    def predict_batch(self, frames: Sequence[Frame]) -> list[FramePrediction]:
        return self._predict([preprocess_frame(f, self.metadata.input_size) for f in frames])

    def predict_views(self, frame: Frame, views: Sequence[Box]) -> list[FramePrediction]:
        size = self.metadata.input_size
        return self._predict([preprocess_frame(frame, size, view) for view in views])

    def _predict(self, images: Sequence[Image]) -> list[FramePrediction]:
        probabilities, *cams = self._network(np.stack(images))
        if probabilities.shape != (len(images), len(self.metadata.classes)):
            message = "the graph does not output one probability per class"
            raise ModelError(message, path=self._directory, code="wrong_output_shape")
        return [
            FramePrediction(row.clip(0, 1), cams[0][index] if cams else None)
            for index, row in enumerate(probabilities)
        ]

    def classify_frame(self, frame: Frame, cache: EmbeddingCache | None = None) -> dict[str, float]:
        probabilities = self.predict_frame(frame).probabilities.tolist()
        return dict(zip(self.metadata.classes, probabilities, strict=True))

    def score_category(
        self, prediction: FramePrediction, category: str
    ) -> tuple[float, HeatMap | None]:
        """Return the score and heat map of `category`: the sums over its classes."""
        probabilities, cams = prediction
        members = [self.metadata.categories.get(name) == category for name in self.metadata.classes]
        heat_map = None if cams is None else HeatMap.from_array(cams[members].sum(axis=0))
        return min(float(probabilities[members].sum()), 1), heat_map

    def warm_up(self, categories: Collection[str]) -> None:
        self.predict_frame(BLANK_FRAME)

    def create_scorer(self, categories: Collection[str], cache: EmbeddingCache | None) -> Scorer:
        scorer_type = _ViewScorer if self.metadata.settings.views.is_enabled else _FrameScorer
        return scorer_type(self, [name for name in self.categories if name in categories])


class _FrameScorer:
    """Classifies the whole of every frame."""

    latency_seconds = 0.0

    def __init__(self, model: FrameModel, categories: list[str]) -> None:
        self._model = model
        self._buffers = [
            ScoreBuffer(c, model.metadata.get_threshold(c), window=MEDIAN_WINDOW_SECONDS.get(c, 0))
            for c in categories
        ]

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        for frame, prediction in zip(frames, self._model.predict_batch(frames), strict=True):
            for buffer in self._buffers:
                score, heat_map = self._model.score_category(prediction, buffer.category)
                buffer.append(frame.time, round(score, 4), heat_map)
        return [buffer.pop_samples() for buffer in self._buffers]

    def flush(self) -> list[ScoreSeries]:
        return []


class _ViewScorer(_FrameScorer):
    """Classifies the frames and views that the default model would. It locates nothing."""

    def __init__(self, model: FrameModel, categories: list[str]) -> None:
        super().__init__(model, categories)
        self._sampler = AdaptiveSampler(model.metadata.settings.sampling, lambda frame: False)
        self._selector = ViewSelector(model.metadata.settings.views)
        self.latency_seconds = self._sampler.latency_seconds
        self._scores: dict[str, float] = {}  # of the last sample, by category

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        return self._score_samples(point for f in frames for point in self._sampler.push(f))

    def flush(self) -> list[ScoreSeries]:
        return self._score_samples(self._sampler.flush())

    def _score_samples(self, points: Iterable[SamplePoint]) -> list[ScoreSeries]:
        for point in points:
            if point.frame:
                self._score_views(point.frame, [WHOLE_FRAME, *self._selector.select_views(point)])
            for buffer in self._buffers:
                buffer.append(point.time, self._scores[buffer.category])
        return [buffer.pop_samples() for buffer in self._buffers]

    def _score_views(self, frame: Frame, views: list[Box]) -> None:
        predictions = self._model.predict_views(frame, views)
        for buffer in self._buffers:
            scores = [self._model.score_category(p, buffer.category)[0] for p in predictions]
            self._scores[buffer.category] = round(max(scores), 4)
            self._selector.follow_views(dict(zip(views, scores, strict=True)), buffer.threshold)
