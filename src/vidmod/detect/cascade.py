"""The default model: a motion network, image and video encoders, and an object detector."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from vidmod.detect.base import BLANK_FRAME, Scorer
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.heads import Heads
from vidmod.detect.networks.image_encoder import IMAGE_ENCODER_FILE, EmbeddingCache, ImageEncoder
from vidmod.detect.networks.motion import load_motion_network
from vidmod.detect.networks.object_detector import OBJECT_DETECTOR_FILE, ObjectDetector
from vidmod.detect.networks.video_encoder import VIDEO_ENCODER_FILE, VideoEncoder
from vidmod.detect.violence.classifier import CascadeClassifier, FeatureExtractor
from vidmod.detect.violence.proposals import MotionProposal
from vidmod.detect.violence.scorer import ViolenceScorer
from vidmod.detect.zero_shot.classifier import PromptClassifier
from vidmod.detect.zero_shot.scorer import ZeroShotScorer
from vidmod.media import Frame
from vidmod.options.categories import get_category
from vidmod.options.models import Device
from vidmod.report import ScoreSeries
from vidmod.utils.geometry import WHOLE_FRAME


class _CombinedScorer:
    """Runs `scorers` on the same frames, and returns only the series of `categories`."""

    def __init__(self, scorers: list[Scorer], categories: Collection[str]) -> None:
        self._scorers, self._categories = scorers, categories
        self.latency_seconds = max(scorer.latency_seconds for scorer in scorers)

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        series = (s for scorer in self._scorers for s in scorer.push(frames))
        return [s for s in series if s.category in self._categories]

    def flush(self) -> list[ScoreSeries]:
        series = (s for scorer in self._scorers for s in scorer.flush())
        return [s for s in series if s.category in self._categories]


class CascadeModel:
    """A `Detector`. Weights that only some categories need are downloaded on first use."""

    def __init__(self, directory: Path, device: Device = "auto") -> None:
        self.metadata = ModelMetadata.load(directory)
        self.motion_graph = directory / self.metadata.graph
        self.motion_network = load_motion_network(directory, self.metadata)
        self.heads = Heads.load(directory)
        self.image_encoder = ImageEncoder(directory / IMAGE_ENCODER_FILE, device)
        self._directory, self._device = directory, device

    @cached_property
    def object_detector(self) -> ObjectDetector:
        graph = self._directory / OBJECT_DETECTOR_FILE
        return ObjectDetector(graph, self._device, self.metadata.settings.objects)

    @cached_property
    def _video_encoder(self) -> VideoEncoder | None:
        is_used = self.heads.video_head is not None
        return VideoEncoder(self._directory / VIDEO_ENCODER_FILE, self._device) if is_used else None

    @property
    def feature_extractor(self) -> FeatureExtractor:
        return self._create_extractor(self.image_encoder.with_cache(None))

    def _create_extractor(self, encoder: ImageEncoder) -> FeatureExtractor:
        heads = self.heads
        return FeatureExtractor(heads.prompts, encoder, self._video_encoder, heads.pca_basis)

    def create_scorer(self, categories: Collection[str], cache: EmbeddingCache | None) -> Scorer:
        encoder = self.image_encoder.with_cache(cache)
        zero_shot = [c for c in categories if get_category(c).scorer != "fights"]
        scorers: list[Scorer] = []
        if len(zero_shot) < len(categories):
            extractor = self._create_extractor(encoder)
            classifier = CascadeClassifier(extractor, self.heads, self.metadata)
            scorers.append(ViolenceScorer(self.motion_network, classifier, self.metadata))
        if zero_shot:
            needs_boxes = any(get_category(name).object_prompts for name in zero_shot)
            detector = self.object_detector if needs_boxes else None
            prompts = self.heads.prompts
            scorers.append(ZeroShotScorer(encoder, prompts, self.metadata, zero_shot, detector))
        return _CombinedScorer(scorers, categories)

    def warm_up(self, categories: Collection[str]) -> None:
        self.create_scorer(categories, None)
        self.classify_frame(BLANK_FRAME)
        if any(get_category(c).scorer == "fights" for c in categories) and self._video_encoder:
            proposal = MotionProposal(WHOLE_FRAME, 0, [BLANK_FRAME], None)
            self.feature_extractor.extract_video_features(proposal)

    def classify_frame(self, frame: Frame, cache: EmbeddingCache | None = None) -> dict[str, float]:
        embedding = self.image_encoder.with_cache(cache).embed_frame(frame)
        classifier = PromptClassifier(self.heads.prompts, self.metadata.settings.prompts)
        return classifier.classify_nudity(embedding.vector)
