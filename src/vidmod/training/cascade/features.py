"""Extracts the networks' outputs for labeled clips, so that heads can be fitted and replayed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import batched, takewhile

import cv2
import numpy as np

from vidmod import media
from vidmod.detect.base import BATCH_SIZE, BLANK_FRAME, SAMPLE_RATE
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.heads import Heads
from vidmod.detect.networks.image_encoder import ImageEmbedding, ImageEncoder
from vidmod.detect.networks.runtime import Network
from vidmod.detect.shots import ShotBoundary
from vidmod.detect.violence.classifier import (
    CascadeClassifier,
    FeatureExtractor,
    SnippetClassifier,
)
from vidmod.detect.violence.proposals import MotionProposal, compute_proposal
from vidmod.detect.violence.scorer import ScoreSeriesBuilder
from vidmod.detect.violence.settings import SnippetSettings, ViolenceSettings
from vidmod.detect.violence.snippets import Snippet, SnippetSampler
from vidmod.pipeline.scan_session import read_samples
from vidmod.postprocess.hysteresis import apply_median_filter
from vidmod.report import ScoreSeries
from vidmod.training.cascade.frame_cache import SLOW_MOTION_RATE, rasterize_boxes
from vidmod.training.data.clips import Clip, FrameBoxes, read_boxed_frames
from vidmod.utils.arrays import Floats
from vidmod.utils.geometry import get_overlap, map_from_frame

BASE_SETTINGS = ViolenceSettings()  # of the models that `CascadeTrainer` trains
MAX_SPARSE_SECONDS, SLOW_MOTION_SECONDS = 30, 2.3
MIN_ENCODED_LOGIT = -1.6  # of the motion network; lower than a scan's proposal threshold

type ProposedSnippet = tuple[Snippet, list[MotionProposal]]
type ProposalFilter = Callable[[ClipFeatures, MotionProposal], bool]


@dataclass(frozen=True)
class EncodedProposal:
    proposal: MotionProposal
    image_features: Floats
    video_features: Floats


@dataclass
class ClipFeatures:
    """Replaces the encoders in a replayed scan, by returning the nearest proposal's features."""

    clip: Clip
    snippets: list[ProposedSnippet] = field(default_factory=list)  # without their frames
    encoded: list[EncodedProposal] = field(default_factory=list)
    stills: list[tuple[MotionProposal, ImageEmbedding]] = field(default_factory=list)
    duration_seconds: float = 0

    def embed_still(self, view: MotionProposal) -> ImageEmbedding:
        return min(self.stills, key=lambda pair: _compute_distance(pair[0], view))[1]

    def extract_image_features(self, view: MotionProposal) -> Floats:
        return self._find_nearest(view).image_features

    def extract_video_features(self, view: MotionProposal) -> Floats:
        return self._find_nearest(view).video_features

    def _find_nearest(self, proposal: MotionProposal) -> EncodedProposal:
        return min(self.encoded, key=lambda other: _compute_distance(other.proposal, proposal))

    def compute_score(self, heads: Heads, metadata: ModelMetadata) -> float:
        """Return the violence score. It equals a scan's if every proposal was encoded."""
        classifier = CascadeClassifier(self, heads, metadata)
        return float(apply_median_filter(replay_scan(self.snippets, classifier, metadata)).max())


def replay_scan(
    snippets: Iterable[ProposedSnippet], classifier: SnippetClassifier, metadata: ModelMetadata
) -> ScoreSeries:
    """Return the violence scores that `classifier` gives to `snippets`."""
    builder = ScoreSeriesBuilder(classifier, metadata)
    for snippet, proposals in snippets:
        builder.add_snippet(snippet, proposals)
    return builder.traces[0]


def _compute_distance(a: MotionProposal, b: MotionProposal) -> float:
    return abs(a.time - b.time) + 2 - get_overlap(a.area, b.area) - get_overlap(b.area, a.area)


def iter_snippets(
    frames: Iterable[media.Frame], settings: SnippetSettings = BASE_SETTINGS.snippets
) -> Iterator[Snippet]:
    sampler = SnippetSampler(settings)
    for batch in batched(frames, BATCH_SIZE):
        yield from sampler.push(batch)
    yield from sampler.flush()


def strip_frames(snippet: Snippet, proposals: Iterable[MotionProposal]) -> ProposedSnippet:
    """Return copies of `snippet` and its `proposals` that reference no pixels."""
    cut = snippet.boundary and ShotBoundary(
        *(replace(BLANK_FRAME, time=f.time) for f in vars(snippet.boundary).values())
    )
    return replace(snippet, samples=[], boundary=cut), [replace(p, frames=[]) for p in proposals]


def extract_features(
    clip: Clip,
    motion_network: Network,
    extractor: FeatureExtractor,
    should_encode: ProposalFilter = lambda *_: True,
    should_encode_still: ProposalFilter = lambda _, proposal: proposal.still_thumbnail is not None,
    max_seconds: float = np.inf,
    sample_frames: Callable[[media.MediaSource], Iterable[media.Frame]] = read_samples,
    settings: SnippetSettings = BASE_SETTINGS.snippets,
) -> ClipFeatures:
    """Run `motion_network` on `clip`, and `extractor` on the proposals that the filters select."""
    features = ClipFeatures(clip)
    with media.open_media(clip.path) as source:
        frames = takewhile(lambda frame: frame.time < max_seconds, sample_frames(source))
        for snippet in iter_snippets(frames, settings):
            proposals = [
                compute_proposal(snippet, area, motion_network, settings.proposals)
                for area in snippet.areas
            ]
            features.snippets.append(strip_frames(snippet, proposals))
            for proposal, stored in zip(proposals, features.snippets[-1][1], strict=True):
                if proposal.cams and should_encode(features, stored):
                    features.encoded.append(encode_proposal(proposal, extractor))
                if should_encode_still(features, stored):
                    still = extractor.embed_still(proposal)
                    # Its patches are large, and only localize.
                    still = replace(still, patches=still.patches[:1, :1].copy())
                    features.stills.append((stored, still))
        features.duration_seconds = min(source.media.duration, max_seconds)
    return features


def encode_proposal(proposal: MotionProposal, extractor: FeatureExtractor) -> EncodedProposal:
    video = (
        extractor.extract_video_features(proposal)
        if extractor.has_video_encoder
        else np.empty(0, np.float32)
    )
    return EncodedProposal(
        replace(proposal, frames=[]), extractor.extract_image_features(proposal), video
    )


def _is_new_motion(features: ClipFeatures, proposal: MotionProposal) -> bool:
    """Select high motion logits (in harmless video, the hard negatives), at growing intervals."""
    count = len(features.encoded)
    interval_seconds = 1.0 if count < 3 else 2.0 if count < 6 else 4.0
    is_duplicate = any(
        get_overlap(proposal.motion_roi, earlier.proposal.area) > 0.6
        for earlier in features.encoded
        if proposal.time - earlier.proposal.time < interval_seconds
    )
    return proposal.logit >= MIN_ENCODED_LOGIT - (0 if count else 0.5) and not is_duplicate


def _is_new_still(features: ClipFeatures, proposal: MotionProposal) -> bool:
    """Select each distinct still, and one whole frame of a moving video."""
    if proposal.still_thumbnail is None:
        return not features.stills and proposal is features.snippets[-1][1][-1]
    thumbnails = (
        earlier.still_thumbnail
        for earlier, _ in features.stills
        if earlier.still_thumbnail is not None
    )
    return all(
        cv2.absdiff(other, proposal.still_thumbnail).mean()
        >= BASE_SETTINGS.stills.max_duplicate_difference
        for other in thumbnails
    )


def extract_sparse_features(
    clip: Clip, motion_network: Network, extractor: FeatureExtractor
) -> ClipFeatures:
    """Encode a subset of the proposals, since encoding all takes several times as long."""
    filters = _is_new_motion, _is_new_still
    return extract_features(clip, motion_network, extractor, *filters, MAX_SPARSE_SECONDS)


def extract_slowed_features(
    clip: Clip, motion_network: Network, extractor: FeatureExtractor
) -> ClipFeatures:
    """Encode an excerpt of `clip`, played in slow motion."""

    def sample_frames(source: media.MediaSource) -> Iterator[media.Frame]:
        start = min(source.media.duration / 3, 2)
        for frame in source.sample_frames(SLOW_MOTION_RATE):
            if frame.time >= start:
                yield replace(frame, time=(frame.time - start) * SLOW_MOTION_RATE / SAMPLE_RATE)

    settings = _is_new_motion, lambda *_: False, SLOW_MOTION_SECONDS, sample_frames
    return extract_features(clip, motion_network, extractor, *settings)


def extract_patch_features(clip: Clip, boxes: FrameBoxes, encoder: ImageEncoder) -> Floats:
    """Return a row per patch of the first frame in `boxes`: its embedding, then its coverage."""
    frame, frame_boxes = next(read_boxed_frames(clip.path, boxes))
    embedding = encoder.embed_frame(frame)
    size = len(embedding.patches)
    mask = rasterize_boxes([map_from_frame(embedding.area, box) for box in frame_boxes], size * 8)
    coverage = mask.reshape(size, 8, size, 8).mean(axis=(1, 3), dtype=np.float32) / 255
    return np.dstack([embedding.patches, coverage]).reshape(size * size, -1)
