"""Fits the linear heads on the encoders' features, by weighted logistic regression."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit

from vidmod.detect.networks.heads import Heads, PromptEmbeddings
from vidmod.detect.networks.video_encoder import TOKEN_WIDTH
from vidmod.training.cascade.corpus import EVERYDAY, compute_balancing_weights, get_category
from vidmod.training.cascade.features import ClipFeatures, EncodedProposal
from vidmod.training.data.clips import Clip, get_source_set
from vidmod.utils.arrays import Floats

type Block = tuple[int, float]  # a column count, and a gain: a higher one is regularized less

PCA_SIZE = 96  # principal components of the video encoder's tokens
EMBEDDING_BLOCK, MOTION_BLOCK, BIAS_BLOCK = (768, 1.0), (1, 0.05), (1, 0.0)
IMAGE_BLOCKS = [EMBEDDING_BLOCK, (2, 0.4), BIAS_BLOCK]  # the two are prompt margins
# The tokens' mean, standard deviation and covariance.
VIDEO_BLOCKS = [
    (TOKEN_WIDTH, 0.3),
    (TOKEN_WIDTH, 0.7),
    (math.comb(PCA_SIZE + 1, 2), 1.0),
    BIAS_BLOCK,
]
IMAGE_HEAD_BLOCKS = [*IMAGE_BLOCKS * 2, MOTION_BLOCK]
# Image features get a lower gain, because with few scenes they overfit to the scene.
VIDEO_HEAD_BLOCKS = [(n, gain * 0.6) for n, gain in IMAGE_BLOCKS * 2]
VIDEO_HEAD_BLOCKS += [*VIDEO_BLOCKS, MOTION_BLOCK]
PROPOSAL_THRESHOLD = -1.0
PROPOSAL_MARGIN = 1.0  # by which the motion logit of an unseen clip may be below the labeled ones
# Inverse regularization strengths. The initial fit only finds each clip's violent snippets.
INITIAL_FIT_C, FINAL_FIT_C, REFIT_C = 2.0, 12.0, 5.0
# Added to calibrated logits: fights are rarer in use than in training, and sport is more common.
FIGHT_OFFSET, STILL_OFFSET, SPORT_OFFSET = -0.15, 0.3, 0.6
SET_WEIGHTS = {"wild": 2.5, EVERYDAY: 7.0, "cctv": 1.4, "vioperu": 1.4, "hockey": 0.5, "film": 0.5}


@dataclass(frozen=True)
class HeadDataset:
    """Each field has one entry per row."""

    rows: Floats
    labels: NDArray[np.bool_] | Floats
    weights: Floats
    folds: NDArray[np.str_]
    clip_indices: NDArray[np.intp]

    @classmethod
    def from_clips(cls, clip_rows: Sequence[tuple[Clip, Sequence[Floats]]], positive: str) -> Self:
        """Label the category `positive`. A clip's total weight grows as sqrt(its row count)."""
        clips = [clip for clip, _ in clip_rows]
        factors = [SET_WEIGHTS.get(get_source_set(clip), 1) for clip in clips]
        weights = compute_balancing_weights(clips) * factors
        counts = np.array([len(rows) for _, rows in clip_rows])
        return cls(
            np.array([row for _, rows in clip_rows for row in rows], np.float32),
            np.repeat([get_category(clip) == positive for clip in clips], counts),
            np.repeat(weights / weights.mean() / counts.clip(1) ** 0.5, counts).astype(np.float32),
            np.repeat([clip.columns.get("fold", "") for clip in clips], counts),
            np.repeat(np.arange(len(clips)), counts),
        )

    def reweight_positives(self, logits: Floats) -> Self:
        """Move each positive clip's weight to its rows with high `logits`; the others are calm."""
        odds, indices = np.where(self.labels, np.exp(logits), 1), self.clip_indices
        mean_odds = np.bincount(indices, odds)[indices] / np.bincount(indices)[indices]
        return replace(self, weights=(self.weights * odds / mean_odds).astype(np.float32))

    def select_rows(self, mask: NDArray[np.bool_]) -> HeadDataset:
        return HeadDataset(*(column[mask] for column in vars(self).values()))


def fit_logistic(
    dataset: HeadDataset, blocks: Sequence[Block], c: float, base_logits: ArrayLike = 0
) -> Floats:
    """Return the coefficients of a term that is added to `base_logits`.

    `c` is the inverse regularization strength. The first column of ones receives the bias.
    """
    rows, labels, weights = dataset.rows, dataset.labels, dataset.weights
    mean, stds = rows.mean(axis=0), np.split(rows.std(axis=0), np.cumsum([n for n, _ in blocks]))
    scale = np.concatenate(
        [
            gain / np.sqrt(count) / (std + 0.1 * std.mean() + 1e-6)
            for (count, gain), std in zip(blocks, stds, strict=False)
        ],
        dtype=np.float32,
    )
    inputs = np.column_stack([(rows - mean) * scale, np.ones(len(rows), np.float32)])

    def compute_loss(x: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = (inputs @ x.astype(np.float32)).astype(float) + base_logits
        loss = weights @ (np.logaddexp(0, logits) - labels * logits)
        gradient = (weights * (expit(logits) - labels)).astype(np.float32) @ inputs
        return loss + x @ x / c / 2, gradient + x / c

    start = np.zeros(inputs.shape[1])
    solution = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-5}).x
    coefficients = scale * solution[:-1]
    coefficients[_find_bias_column(rows)] += solution[-1] - mean @ coefficients
    return np.asarray(coefficients, np.float32)


def _find_bias_column(rows: Floats) -> int:
    return int((rows == 1).all(axis=0).argmax())


def _fit_calibrated(dataset: HeadDataset, blocks: Sequence[Block], offset: float) -> Floats:
    """Fit a head, apply Platt scaling from out-of-fold logits, and add `offset` to its bias."""
    initial = fit_logistic(dataset, blocks, INITIAL_FIT_C)
    dataset = dataset.reweight_positives(dataset.rows @ initial)
    logits = np.ones((len(dataset.rows), 2), np.float32)
    for fold in np.unique(dataset.folds):
        held_out = dataset.folds == fold
        coefficients = fit_logistic(dataset.select_rows(~held_out), blocks, FINAL_FIT_C)
        logits[held_out, 0] = dataset.rows[held_out] @ coefficients
    slope, intercept = fit_logistic(replace(dataset, rows=logits), [(1, 1.0), BIAS_BLOCK], 100)
    coefficients = fit_logistic(dataset, blocks, FINAL_FIT_C) * slope
    coefficients[_find_bias_column(dataset.rows)] += intercept + offset
    return np.asarray(coefficients)


def _build_fight_dataset(features: Sequence[ClipFeatures], *, with_video: bool) -> HeadDataset:
    def build_row(item: EncodedProposal) -> Floats:
        video_features: ArrayLike = item.video_features if with_video else []
        return np.concatenate([item.image_features, video_features, [item.proposal.logit]])

    selected = (f for f in features if get_category(f.clip) != "combat_sport")
    clip_rows = [(f.clip, list(map(build_row, f.encoded))) for f in selected]
    return HeadDataset.from_clips(clip_rows, "violence")


def _fit_still_head(
    features: Sequence[ClipFeatures], prompts: PromptEmbeddings, positive: str, offset: float
) -> Floats:
    """Fit a head for the category `positive` on whole frames and up to two crops per clip."""

    def build_rows(clip: ClipFeatures) -> list[Floats]:
        whole_frames = [prompts.compute_features(still.vector) for _, still in clip.stills]
        return whole_frames + [np.split(e.image_features, 2)[0] for e in clip.encoded[:2]]

    if positive == "violence":
        features = [f for f in features if get_category(f.clip) != "combat_sport"]
    dataset = HeadDataset.from_clips([(f.clip, build_rows(f)) for f in features], positive)
    return _fit_calibrated(dataset, IMAGE_BLOCKS, offset)


def refit_heads(heads: Heads, features: Sequence[ClipFeatures]) -> Heads:
    """Fit the fight heads to `features`, regularized toward `heads`."""

    def refit_head(prior: Floats, blocks: Sequence[Block], *, with_video: bool) -> Floats:
        dataset = _build_fight_dataset(features, with_video=with_video)
        if not len(dataset.rows):
            return prior
        # A gain of 0 fixes the motion logit's coefficient, which few clips cannot determine.
        return prior + fit_logistic(dataset, [*blocks[:-1], (1, 0)], REFIT_C, dataset.rows @ prior)

    image_prior = np.append(heads.image_head, heads.motion_weight)
    image_head = refit_head(image_prior, IMAGE_HEAD_BLOCKS, with_video=False)
    if heads.video_head is not None:
        heads = replace(
            heads, video_head=refit_head(heads.video_head, VIDEO_HEAD_BLOCKS, with_video=True)
        )
    violent = (f.encoded for f in features if get_category(f.clip) == "violence")
    peak_logits = [max(e.proposal.logit for e in encoded) for encoded in violent if encoded]
    # The user's violent clips may have motion logits below the proposal threshold.
    threshold = heads.proposal_threshold.clip(
        max=np.quantile(peak_logits or [0], 0.1) - PROPOSAL_MARGIN
    )
    return replace(
        heads, image_head=image_head[:-1], proposal_threshold=threshold.astype(np.float32)
    )


def fit_pca_basis(snippet_tokens: Iterable[Floats]) -> Floats:
    """Return the principal components of the variation within a snippet, half whitened."""
    centered = np.concatenate([tokens - tokens.mean(axis=0) for tokens in snippet_tokens])
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    leading = np.argsort(-variances)[:PCA_SIZE]
    return np.asarray(axes[:, leading] / variances[leading] ** 0.25, np.float16)


def fit_heads(
    prompts: PromptEmbeddings, pca_basis: Floats, features: Sequence[ClipFeatures], patches: Floats
) -> Heads:
    """Fit all heads. `features` covers videos and images; `patches` has a row per image patch."""
    image_head, video_head = (
        _fit_calibrated(_build_fight_dataset(features, with_video=with_video), blocks, FIGHT_OFFSET)
        for with_video, blocks in ((False, IMAGE_HEAD_BLOCKS), (True, VIDEO_HEAD_BLOCKS))
    )
    ones = np.ones(len(patches), np.float32)
    rows, coverage = np.column_stack([patches[:, :-1], ones]), patches[:, -1]
    patch_dataset = HeadDataset(rows, coverage, ones, ones.astype(str), ones.astype(np.intp))
    return Heads(
        prompts,
        image_head=image_head[:-1],
        motion_weight=image_head[-1:],
        proposal_threshold=np.array([PROPOSAL_THRESHOLD], np.float32),
        video_head=video_head,
        pca_basis=pca_basis,
        still_head=_fit_still_head(features, prompts, "violence", STILL_OFFSET),
        sport_head=_fit_still_head(features, prompts, "combat_sport", SPORT_OFFSET),
        localization_head=fit_logistic(patch_dataset, [EMBEDDING_BLOCK, BIAS_BLOCK], 0.3),
    )
