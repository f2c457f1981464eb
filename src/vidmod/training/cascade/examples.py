"""Fits labeled examples for the categories that text prompts score, by kernel regression.

The kernel is zero between dissimilar images, so examples of one label alone are enough: unlike a
linear head, they cannot shift the scores of other content.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from vidmod import media
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.networks.heads import Heads, PromptEmbeddings
from vidmod.detect.zero_shot.examples import LabeledExamples, compute_kernel, get_example_group
from vidmod.detect.zero_shot.scorer import ZeroShotScorer
from vidmod.errors import InputError
from vidmod.options.categories import get_category
from vidmod.pipeline.scan_session import read_samples
from vidmod.training.data.clips import Clip
from vidmod.utils.arrays import Floats

# Per clip, those with the highest logits. A positive clip may show its category only briefly.
MAX_POSITIVE_VIEWS, MAX_NEGATIVE_VIEWS = 3, 32
LOGIT_MARGIN = 2.5  # from the threshold, beyond which an example has no loss
REGULARIZATION = 0.05
MIN_WEIGHT = 0.01  # of an example that is stored


@dataclass(frozen=True)
class ClipViews:
    """The views that a scan of `clip` scored for one category, by descending logit."""

    clip: Clip
    vectors: Floats
    logits: Floats
    threshold: float


class _RecordingScorer(ZeroShotScorer):
    def __init__(self, model: CascadeModel, categories: Collection[str]) -> None:
        needs_boxes = any(get_category(name).object_prompts for name in categories)
        detector = model.object_detector if needs_boxes else None
        encoder = model.image_encoder.with_cache(None)
        super().__init__(encoder, model.heads.prompts, model.metadata, categories, detector)
        self.views = defaultdict[str, list[tuple[float, Floats]]](list)

    def compute_logit(self, vector: Floats, margin: float, category: str) -> float:
        value = super().compute_logit(vector, margin, category)
        self.views[category].append((value, vector.copy()))  # a view would keep the patches
        return value


def extract_views(
    clip: Clip, model: CascadeModel, categories: Collection[str]
) -> dict[str, ClipViews]:
    """Scan `clip`, or only its events if it has any, and return its views by category."""
    scorer = _RecordingScorer(model, categories)
    with media.open_media(clip.path) as source:
        try:
            events = [event.to_segment(source.media) for event in clip.events]
        except ValueError as error:
            raise InputError(str(error), path=clip.path, code="invalid_event") from None
        for frame in read_samples(source):
            if not events or any(e.start < frame.end and frame.time < e.end for e in events):
                scorer.push([frame])
    if not scorer.views:
        raise InputError("has no frame in its events", path=clip.path, code="invalid_event")
    result = {}
    for series in scorer.flush():
        views = sorted(scorer.views[series.category], key=lambda view: -view[0])
        logits, vectors = map(np.array, zip(*views, strict=True))
        result[series.category] = ClipViews(clip, vectors, logits, series.threshold)
    return result


def fit_examples(
    heads: Heads, category: str, items: Sequence[tuple[ClipViews, bool]], min_similarity: float
) -> Heads:
    """Return `heads` with examples that move each of `items` to the side of its label."""
    if not items:
        return heads
    labels = [label for _, label in items]
    selected = [(c, slice(MAX_POSITIVE_VIEWS if y else MAX_NEGATIVE_VIEWS)) for c, y in items]
    vectors = np.concatenate([c.vectors[rows] for c, rows in selected])
    margins = [c.logits[rows] - logit(np.clip(c.threshold, 0.01, 0.99)) for c, rows in selected]
    signs = np.repeat(np.where(labels, 1.0, -1.0), list(map(len, margins)))
    shortfalls = LOGIT_MARGIN - signs * np.concatenate(margins)
    kernel = compute_kernel(vectors, vectors, min_similarity) * np.outer(signs, signs)

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        gains = kernel @ weights
        # A squared hinge: the logistic loss's bounded gradient cannot correct a confident error.
        residuals = (shortfalls - gains).clip(0)
        loss = (residuals @ residuals + REGULARIZATION * weights @ gains) / 2
        return loss, REGULARIZATION * gains - kernel @ residuals

    start, bounds = np.zeros(len(signs)), [(0, None)] * len(signs)
    weights = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    is_used = weights >= MIN_WEIGHT
    groups = np.array([get_example_group(category, is_positive=sign > 0) for sign in signs])[
        is_used
    ]
    scaled = (vectors * weights[:, None])[is_used].astype(heads.prompts.vectors.dtype)
    columns = zip(astuple(heads.prompts), (groups, np.full(len(groups), ""), scaled), strict=True)
    return replace(heads, prompts=PromptEmbeddings(*map(np.concatenate, columns)))


def compute_view_score(
    views: ClipViews, category: str, base: Heads, heads: Heads, min_similarity: float
) -> float:
    """Return the highest score that `heads` gives to `views`, whose logits are from `base`."""
    old, new = (
        LabeledExamples(h.prompts, category, min_similarity).compute_offset(views.vectors)
        for h in (base, heads)
    )
    return float(expit(views.logits - old + new).max())
