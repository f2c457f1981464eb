"""Corrects a base model's fight heads on mined examples, and fits their fusion and schedule.

Every choice is made on logits from heads that were fitted without the example's source.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from scipy.special import logit as compute_logit

from vidmod.detect.networks.heads import Heads
from vidmod.detect.violence.settings import ViolenceSettings
from vidmod.training.cascade.heads import (
    IMAGE_BLOCKS,
    MOTION_BLOCK,
    VIDEO_BLOCKS,
    Block,
    HeadDataset,
    fit_logistic,
)
from vidmod.training.cascade.mining import MinedClip
from vidmod.utils.arrays import Floats

FOLD_COUNT = 8
CANDIDATE_CS, CANDIDATE_VIDEO_GAINS = (10, 30, 100), (0.3, 0.6, 1)
CANDIDATE_OFFSETS = np.linspace(-3, 3, 61)
CONTACT_BLOCK = 1, 0.15
# The video encoder runs if its predicted logit is this many standard errors from the threshold.
UNCERTAIN_ERROR_COUNT = 2


def assign_source_folds(clips: Sequence[MinedClip]) -> list[str]:
    """Return the fold of each of `clips`. All clips of one source are in the same fold."""
    sources = [mined.source for mined in clips]
    names = sorted(set(sources))
    return [str(names.index(source) % FOLD_COUNT) for source in sources]


@dataclass(frozen=True)
class _Correction:
    """The problem of correcting `prior`. The last column of its rows marks a contact."""

    dataset: HeadDataset
    prior: Floats

    @classmethod
    def from_clips(cls, clips: Sequence[MinedClip], prior: Floats, *, with_video: bool) -> Self:
        pairs = [
            (index, np.append(row, np.float32(example.proposal.is_contact)))
            for index, mined in enumerate(clips)
            for example in mined.examples
            if (row := example.video_row if with_video else example.image_row) is not None
        ]
        indices, rows = map(np.array, zip(*pairs, strict=True))
        labels = np.array([mined.is_violent for mined in clips])[indices]
        weights = (np.bincount(indices)[indices] ** -0.5).astype(np.float32)
        folds = np.array(assign_source_folds(clips))[indices]
        prior = np.append(prior, np.float32(0))
        dataset = HeadDataset(rows, labels, weights, folds, indices)
        return cls(dataset.reweight_positives(rows @ prior / 2), prior)

    def fit_head(self, blocks: Sequence[Block], c: float, held_out: Collection[str] = ()) -> Floats:
        dataset = self.dataset.select_rows(~np.isin(self.dataset.folds, list(held_out)))
        blocks = [*blocks, MOTION_BLOCK, CONTACT_BLOCK]
        return self.prior + fit_logistic(dataset, blocks, c, dataset.rows @ self.prior)

    def predict_held_out(self, blocks: Sequence[Block], c: float) -> Floats:
        rows, folds = self.dataset.rows, self.dataset.folds
        logits = np.zeros(len(rows), np.float32)
        for fold in np.unique(folds):
            logits[folds == fold] = rows[folds == fold] @ self.fit_head(blocks, c, [fold])
        return logits

    def compute_loss(self, logits: Floats) -> float:
        return float(
            self.dataset.weights @ (np.logaddexp(0, logits) - self.dataset.labels * logits)
        )

    def compute_peaks(self, logits: Floats, clip_count: int) -> Floats:
        """Return the highest of `logits` in each clip."""
        peaks = np.full(clip_count, -np.inf, np.float32)
        np.maximum.at(peaks, self.dataset.clip_indices, logits)
        return peaks


def _get_blocks(video_gain: float) -> list[Block]:
    return IMAGE_BLOCKS * 2 + [(count, gain * video_gain) for count, gain in VIDEO_BLOCKS]


class HeadRefiner:
    """Chooses the regularization, the operating point and the video encoder's range for `clips`."""

    def __init__(self, clips: Sequence[MinedClip], base: Heads, threshold: float) -> None:
        assert base.video_head is not None
        self._base, threshold_logit = base, float(compute_logit(threshold))
        image_prior = np.append(base.image_head, base.motion_weight)
        self._image = _Correction.from_clips(clips, image_prior, with_video=False)
        self._video = video = _Correction.from_clips(clips, base.video_head, with_video=True)
        candidates = {
            (c, gain): video.predict_held_out(_get_blocks(gain), c)
            for c, gain in product(CANDIDATE_CS, CANDIDATE_VIDEO_GAINS)
        }
        self.c, self.video_gain = min(candidates, key=lambda k: video.compute_loss(candidates[k]))
        video_logits = candidates[self.c, self.video_gain]

        # Contact has its own operating point, because only staged scenes have examples of it.
        is_violent = np.array([mined.is_violent for mined in clips])
        is_contact = np.array([any(e.proposal.is_contact for e in c.examples) for c in clips])
        peaks = video.compute_peaks(video_logits, len(clips)) - threshold_logit
        self.offset, self.contact_offset = (
            _fit_offset(peaks[mask], is_violent[mask]) for mask in (~is_contact, is_contact)
        )

        has_video = [e.video_row is not None for mined in clips for e in mined.examples]
        image_logits = self._image.predict_held_out(IMAGE_BLOCKS * 2, self.c)[has_video]
        self.uncertain_logits = _fit_uncertain_logits(
            image_logits + self.offset, video_logits + self.offset, threshold_logit
        )

    def fit_model(
        self, settings: ViolenceSettings, held_out: Collection[str] = ()
    ) -> tuple[Heads, ViolenceSettings]:
        """Return the heads and the fitted `settings`, without using the folds in `held_out`."""
        image_head = self._image.fit_head(IMAGE_BLOCKS * 2, self.c, held_out)
        video_head = self._video.fit_head(_get_blocks(self.video_gain), self.c, held_out)
        for head in (image_head, video_head):
            head[-3] += self.offset  # the bias precedes the motion logit and the contact
        heads = replace(
            self._base,
            image_head=image_head[:-2],
            motion_weight=image_head[-2:-1],
            video_head=video_head[:-1],
        )
        contact_offset = float(video_head[-1]) + self.contact_offset - self.offset
        return heads, settings.replace(
            schedule=settings.schedule.replace(uncertain_logits=self.uncertain_logits),
            fusion=settings.fusion.replace(
                contact_offset=round(contact_offset, 2),
                continuation_offset=round(max(-self.offset, 0), 2),
            ),
        )


def _fit_offset(margins: Floats, is_violent: NDArray[np.bool_]) -> float:
    """Return the offset of `margins` that minimizes the expected number of wrong clips."""
    scores = expit(margins + CANDIDATE_OFFSETS[:, None])
    error_counts = np.where(is_violent, 1 - scores, scores).sum(axis=1)
    return float(CANDIDATE_OFFSETS[error_counts.argmin()])


def _fit_uncertain_logits(
    image_logits: Floats, video_logits: Floats, threshold_logit: float
) -> tuple[float, float]:
    """Return the range of `image_logits` in which `video_logits` may be on either side."""
    slope, intercept = np.polyfit(image_logits, video_logits, 1)
    radius = UNCERTAIN_ERROR_COUNT * np.std(video_logits - slope * image_logits)
    low, high = (threshold_logit + np.array([-radius, radius]) - intercept) / slope
    return round(float(low), 2), round(float(high), 2)
