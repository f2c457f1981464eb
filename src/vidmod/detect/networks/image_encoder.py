"""SigLIP 2's image encoder, whose embeddings are comparable with those of text prompts."""

from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from vidmod.detect.networks import hub
from vidmod.detect.networks.motion import INPUT_SIZE, find_content_area
from vidmod.media import Frame
from vidmod.options.models import Device
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import WHOLE_FRAME, Box

IMAGE_ENCODER_FILE = "tower.onnx"


@dataclass(frozen=True)
class ImageEmbedding:
    area: Box  # the part of the frame that was encoded
    vector: Floats  # a unit vector for all of `area`
    patches: Floats  # unit vectors by row and column

    @classmethod
    def from_tokens(cls, area: Box, tokens: Floats) -> Self:
        side = round((len(tokens) - 1) ** 0.5)
        return cls(area, tokens[0], tokens[1:].reshape(side, side, -1))

    def pool_patches(self, weights: Floats) -> Floats:
        """Return the normalized mean of `patches`, weighted by the map `weights` over `area`."""
        patch_weights = cv2.resize(weights, self.patches.shape[:2], interpolation=cv2.INTER_AREA)
        mean = np.tensordot(patch_weights, self.patches, 2)
        return np.asarray(mean / np.linalg.norm(mean))


type EmbeddingCache = WeakKeyDictionary[Frame, ImageEmbedding]  # per detector and scan session


def preprocess_encoder_input(frame: Frame) -> tuple[Box, Image]:
    """Return the area of `frame` inside its black bars, and that area at the input size."""
    area = find_content_area([frame.to_gray(INPUT_SIZE, INPUT_SIZE)])
    return area, frame.to_rgb(INPUT_SIZE, INPUT_SIZE, area)


class ImageEncoder:
    def __init__(self, graph: Path, device: Device) -> None:
        self.network = hub.HubNetwork(graph, hub.SIGLIP, device)
        self._cache: EmbeddingCache | None = None

    def with_cache(self, cache: EmbeddingCache | None) -> Self:
        """Return a copy that shares the network and keeps embeddings in `cache`, or a new one."""
        encoder = copy(self)
        encoder._cache = WeakKeyDictionary() if cache is None else cache
        return encoder

    def is_cached(self, frame: Frame) -> bool:
        return frame in (self._cache or ())

    def embed_frame(self, frame: Frame) -> ImageEmbedding:
        """Embed `frame` without its black bars. All categories share the cached result."""
        cache = {} if self._cache is None else self._cache
        if frame not in cache:
            area, image = preprocess_encoder_input(frame)
            cache[frame] = ImageEmbedding.from_tokens(area, self.compute_tokens(image))
        return cache[frame]

    def embed_area(self, frame: Frame, area: Box) -> ImageEmbedding:
        if area == find_content_area([frame.to_gray(INPUT_SIZE, INPUT_SIZE)]):
            return self.embed_frame(frame)
        return self.embed_crop(frame, area)

    def embed_view(self, frame: Frame, view: Box) -> ImageEmbedding:
        """Embed `view` of `frame`. `WHOLE_FRAME` stands for the frame without its black bars."""
        return self.embed_frame(frame) if view == WHOLE_FRAME else self.embed_crop(frame, view)

    def embed_crop(self, frame: Frame, box: Box) -> ImageEmbedding:
        """Embed `box` of `frame`, bypassing the cache."""
        image = frame.to_rgb(INPUT_SIZE, INPUT_SIZE, box)
        return ImageEmbedding.from_tokens(box, self.compute_tokens(image))

    def compute_tokens(self, image: Image) -> Floats:
        """Return the unit vector of the whole `image`, followed by that of each patch."""
        [[tokens]] = self.network(image[None])
        return np.asarray(tokens / np.linalg.norm(tokens, axis=-1, keepdims=True))
