"""Caches the networks' outputs on disk, so that a scan can be replayed with other heads."""

import hashlib
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from vidmod import media
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.image_encoder import ImageEmbedding
from vidmod.detect.violence.classifier import CascadeClassifier, FeatureExtractor, MotionClassifier
from vidmod.detect.violence.proposals import MotionProposal, compute_proposal
from vidmod.detect.violence.snippets import Snippet
from vidmod.pipeline.scan_session import read_samples
from vidmod.report import ScoreSeries
from vidmod.training.cascade.features import (
    ProposedSnippet,
    iter_snippets,
    replay_scan,
    strip_frames,
)
from vidmod.utils.arrays import Floats
from vidmod.utils.files import hash_file, write_atomically


def load_or_compute[T](path: Path, compute: Callable[[], T]) -> T:
    """Return the value pickled at `path`, calling `compute` to create it if it is missing."""
    if not path.exists():
        content = pickle.dumps(compute())
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    value: T = pickle.loads(path.read_bytes())
    return value


class FeatureCache:
    """The `FeatureSource` of the first `max_seconds` of the video `path`, scanned by `model`.

    The video is decoded only if an output is missing from `cache_directory`. Models can share that
    directory if they have the same encoders.
    """

    def __init__(
        self, path: Path, model: CascadeModel, cache_directory: Path, max_seconds: float = math.inf
    ) -> None:
        self._path, self._model, self._max_seconds = path, model, max_seconds
        self._settings = model.metadata.settings.violence.snippets
        digests = (hash_file(file)[:16] for file in (model.motion_graph, path))
        self._directory = cache_directory.joinpath(*digests)

    def compute_scores(self) -> ScoreSeries:
        """Return the violence scores of a scan. Its shot boundaries are not refined."""
        model = self._model
        classifier = CascadeClassifier(self, model.heads, model.metadata)
        return replay_scan(self.snippets, classifier, model.metadata)

    def compute_motion_scores(self, metadata: ModelMetadata) -> ScoreSeries:
        """Return the scores of the model in `metadata`, which uses this motion network alone."""
        classifier = MotionClassifier(metadata.settings.violence.fusion)
        return replay_scan(self.snippets, classifier, metadata)

    @cached_property
    def snippets(self) -> list[ProposedSnippet]:
        def propose(snippet: Snippet) -> ProposedSnippet:
            network, settings = self._model.motion_network, self._settings.proposals
            proposals = (compute_proposal(snippet, a, network, settings) for a in snippet.areas)
            return strip_frames(snippet, proposals)

        path = self._get_path("snippets", self._settings.model_dump_json(), self._max_seconds)
        return load_or_compute(path, lambda: list(map(propose, self._decoded_snippets)))

    def embed_still(self, proposal: MotionProposal) -> ImageEmbedding:
        return self._load_output(FeatureExtractor.embed_still, proposal)

    def extract_image_features(self, proposal: MotionProposal) -> Floats:
        return self._load_output(FeatureExtractor.extract_image_features, proposal)

    def extract_video_features(self, proposal: MotionProposal) -> Floats:
        return self._load_output(FeatureExtractor.extract_video_features, proposal)

    def _load_output[T](
        self, extract: Callable[[FeatureExtractor, MotionProposal], T], proposal: MotionProposal
    ) -> T:
        def compute_output() -> T:
            restored = replace(proposal, frames=self._frames_by_time[proposal.time])
            return extract(self._model.feature_extractor, restored)

        # The thumbnail and the logit distinguish frames whose exposure was corrected differently.
        thumbnail = proposal.still_thumbnail
        pixels = proposal.logit if proposal.cams or thumbnail is None else thumbnail.sum()
        key = (f"{x:.4f}" for x in (proposal.time, pixels, *proposal.area, *proposal.crop_box))
        return load_or_compute(self._get_path(extract.__name__, *key), compute_output)

    def _get_path(self, name: str, *key: object) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._directory / f"{name}-{digest}.pickle"

    @cached_property
    def _decoded_snippets(self) -> list[Snippet]:
        with media.open_media(self._path) as source:
            frames = takewhile(lambda frame: frame.time < self._max_seconds, read_samples(source))
            return list(iter_snippets(frames, self._settings))

    @cached_property
    def _frames_by_time(self) -> dict[float, Sequence[media.Frame]]:
        frame_lists = ([s.frame for s in snippet.samples] for snippet in self._decoded_snippets)
        return {frames[-1].time: frames for frames in frame_lists}
