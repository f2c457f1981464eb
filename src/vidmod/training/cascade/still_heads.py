"""Refits the heads that score a single frame: violence in a still image, and combat sport."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from vidmod.detect.networks.heads import Heads
from vidmod.training.cascade.features import ClipFeatures
from vidmod.training.cascade.heads import IMAGE_BLOCKS, REFIT_C, HeadDataset, fit_logistic
from vidmod.utils.arrays import Floats

CROP_COUNT = 2  # that represent a video among still images

type LabeledFeatures = Sequence[tuple[ClipFeatures, bool]]


def _build_still_rows(features: ClipFeatures, heads: Heads) -> list[Floats]:
    """Return the inputs of a single-frame head: the crops with the most motion, or the stills."""
    encoded = sorted(features.encoded, key=lambda item: -item.proposal.logit)[:CROP_COUNT]
    crops = [np.split(item.image_features, 2)[0] for item in encoded]
    return crops or [heads.prompts.compute_features(still.vector) for _, still in features.stills]


def _refit_head(heads: Heads, prior: Floats, items: LabeledFeatures) -> Floats:
    # `HeadDataset` takes its labels from the clips.
    clip_rows = [
        (replace(f.clip, label="violent" if label else ""), _build_still_rows(f, heads))
        for f, label in items
    ]
    dataset = HeadDataset.from_clips(clip_rows, "violence")
    if len(set(dataset.labels)) < 2:
        return prior
    change = fit_logistic(dataset, IMAGE_BLOCKS, REFIT_C, dataset.rows @ prior)
    # Confident positives barely resist a lower bias, which would lose less confident ones.
    change[-1] -= min((dataset.rows[dataset.labels > 0] @ change).mean(), 0)
    return prior + change


def refit_still_head(heads: Heads, items: LabeledFeatures) -> Heads:
    return replace(heads, still_head=_refit_head(heads, heads.still_head, items))


def refit_sport_head(heads: Heads, items: LabeledFeatures) -> Heads:
    return replace(heads, sport_head=_refit_head(heads, heads.sport_head, items))


def compute_sport_score(features: ClipFeatures, heads: Heads) -> float:
    rows = _build_still_rows(features, heads)
    return float(max((expit(row @ heads.sport_head) for row in rows), default=0))
