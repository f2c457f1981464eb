"""The protocols through which the pipeline uses a model."""

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.image_encoder import EmbeddingCache
from vidmod.media import Frame
from vidmod.report import ScoreSeries

SAMPLE_RATE = 8  # frames per second that scorers receive
MIN_HOLD_SECONDS = 0.5  # a frame that is displayed for longer is scored as a still image
BATCH_SIZE = 24  # frames per call of `Scorer.push`
BLANK_FRAME = Frame.from_array(np.zeros((64, 64, 3), np.uint8))


class Scorer(Protocol):
    """Scores one input. Scorers share one decoder, so frames are pushed in presentation order."""

    @property
    def latency_seconds(self) -> float:
        """The maximum time by which the returned samples trail the pushed frames."""

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        """Consume `frames`, and return each category's samples finalized since the last call.

        The batch size affects only speed. The latest threshold applies to the whole series.
        """

    def flush(self) -> list[ScoreSeries]:
        """Return the remaining samples at the end of the input."""


class Detector(Protocol):
    """A loaded model directory. It is thread-safe."""

    @property
    def metadata(self) -> ModelMetadata: ...

    def create_scorer(self, categories: Collection[str], cache: EmbeddingCache | None) -> Scorer:
        """Return a scorer of `categories` for one input, which stores embeddings in `cache`."""

    def warm_up(self, categories: Collection[str]) -> None:
        """Download and compile the networks that `categories` would load on first use."""

    def classify_frame(self, frame: Frame, cache: EmbeddingCache | None = None) -> dict[str, float]:
        """Return the probability of each of `metadata.classes` in `frame`."""
