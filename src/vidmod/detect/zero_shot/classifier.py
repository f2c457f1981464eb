"""Turns an image embedding into each category's logit, by comparing it with text prompts."""

import math

import cv2
import numpy as np

from vidmod.detect.networks.heads import PromptEmbeddings
from vidmod.detect.networks.image_encoder import ImageEmbedding
from vidmod.detect.networks.motion import sigmoid
from vidmod.detect.settings import PromptSettings
from vidmod.options.categories import CATEGORIES, get_category
from vidmod.report import HeatMap
from vidmod.utils.arrays import Floats
from vidmod.utils.geometry import Box, fit_box, get_area, map_to_frame

# Negatives besides the `ordinary` prompts, which cannot change because heads are fitted to them.
HARD_NEGATIVE_GROUP = "hard negatives"
_MIN_PROBABILITY = 1e-12


def _center_crop(weights: Floats, area: Box, scale: float) -> Box:
    """Return `scale` times `area`, as close as fits to the centroid of `weights`, which span it."""
    profiles = weights.sum(axis=0) + 1e-9, weights.sum(axis=1) + 1e-9
    center = [np.average(np.arange(len(p)) + 0.5, weights=p) / len(p) for p in profiles]
    # Whole patches let several categories share a crop.
    rounded = np.round(np.multiply(center, len(weights))) / len(weights)
    return map_to_frame(area, fit_box(rounded, np.full(2, scale)))


class PromptClassifier:
    def __init__(self, prompts: PromptEmbeddings, settings: PromptSettings) -> None:
        self._prompts, self._settings = prompts, settings
        self._groups = set(prompts.groups.tolist())

    def compute_margin(self, vector: Floats, category: str) -> float:
        """Return the uncalibrated log-odds that the embedding `vector` shows `category`."""
        target = get_category(category)
        if target.scorer != "nudity":
            positive = self._prompts.compute_logit(vector, category).item()
            return float(positive - self._compute_negative_logit(vector, category))
        classes = self.classify_nudity(vector)
        related = [c for c in CATEGORIES.values() if c.prompt_group == target.prompt_group]
        # Probability that is split between photo and artwork must not leave both under threshold.
        probability = min(
            sum(classes[c.class_name or c.name] for c in related),
            self._settings.max_class_ratio * classes[target.class_name or category],
        )
        return math.log(max(probability, _MIN_PROBABILITY) / max(1 - probability, _MIN_PROBABILITY))

    def calibrate_margin(self, margin: float, category: str) -> float:
        settings = self._settings
        return settings.calibrations.get(category, settings.default_calibration).apply(margin)

    def classify_nudity(self, vector: Floats) -> dict[str, float]:
        """Return the class probabilities of `vector`, from its explicitness and its medium."""
        positives = [self._prompts.compute_logit(vector, g) for g in ("explicit", "suggestive")]
        logits = np.array([*positives, self._compute_negative_logit(vector, "nudity")], float)
        probabilities = np.exp(logits - np.logaddexp.reduce(logits)).clip(0, 1)
        explicit, suggestive, neutral = probabilities.tolist()
        artwork = sigmoid(self._prompts.compute_margin(vector, "artwork", "photograph").item())
        return {
            "explicit_nudity": explicit * (1 - artwork),
            "suggestive_nudity": suggestive,
            "explicit_artwork": explicit * artwork,
            "neutral_artwork": neutral * artwork,
            "neutral": neutral * (1 - artwork),
        }

    def compute_heat_map(self, embedding: ImageEmbedding, category: str) -> HeatMap | None:
        """Mark the patches of `embedding` that match `category` better than they match people."""
        if get_area(embedding.area) <= self._settings.max_filled_area:
            return HeatMap.from_array(np.ones((1, 1)), embedding.area)
        heat = self._compute_contrast(embedding, category).clip(0) ** self._settings.heat_exponent
        return HeatMap.from_array(heat, embedding.area)

    def find_peak_view(self, embedding: ImageEmbedding, category: str) -> Box | None:
        """Return a crop around the patches that suggest `category`, if any stand out."""
        if (min_contrast := self._settings.min_peak_contrast) is None:
            return None
        contrast = self._compute_contrast(embedding, category)
        if contrast.max() < min_contrast:
            return None
        weights = (contrast - self._settings.peak_floor * contrast.max()).clip(0)
        return _center_crop(weights, embedding.area, self._settings.peak_scale)

    def find_confirmation_view(self, embedding: ImageEmbedding, category: str) -> Box:
        """Return a closer crop of `embedding.area`, around the evidence for `category`."""
        weights = (
            self._compute_contrast(embedding, category).clip(0) ** self._settings.heat_exponent
        )
        return _center_crop(weights, embedding.area, self._settings.confirmation_scale)

    def _compute_contrast(self, embedding: ImageEmbedding, category: str) -> Floats:
        group = get_category(category).prompt_group or category
        margins = self._prompts.compute_margin(embedding.patches, group, "people")
        blurred = cv2.GaussianBlur(margins, (0, 0), self._settings.heat_sigma)
        return np.asarray(blurred - np.median(blurred))

    def _compute_negative_logit(self, vector: Floats, category: str) -> float:
        groups = {f"not {category}"} & self._groups or {"ordinary", HARD_NEGATIVE_GROUP}
        logits = [self._prompts.compute_logit(vector, g).item() for g in groups & self._groups]
        return float(np.logaddexp.reduce(sorted(logits)))
