"""Fits the intervals between encoder runs, from how fast an encoder's result becomes stale.

Between runs, a scan adds the new motion logit to the last encoder logit. The error of that estimate
is modeled as a random walk, and the encoders run again when it could reach the threshold.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from vidmod.detect.networks.heads import Heads
from vidmod.detect.violence.settings import ScheduleSettings
from vidmod.training.cascade.feature_cache import FeatureCache

MAX_CROSSING_PROBABILITY = 1 / 8  # that a new run would reach the threshold; it sets the cost
MARGIN_BOUNDS = (-4, -3.5, -3, -2.5)


class EncoderRun(NamedTuple):
    time: float
    motion_logit: float
    encoder_logit: float


def run_encoder_densely(cache: FeatureCache, heads: Heads) -> Iterator[list[EncoderRun]]:
    """Yield, for each shot, the image head's result for every proposal of the whole frame."""
    runs: list[EncoderRun] = []
    for snippet, (*_, proposal) in cache.snippets:
        if snippet.boundary:
            yield runs
            runs = []
        if proposal.cams and proposal.logit >= heads.proposal_threshold.item():
            logit = float(cache.extract_image_features(proposal) @ heads.image_head)
            runs.append(EncoderRun(proposal.time, proposal.logit, logit))
    yield runs


def fit_schedule(
    shots: Iterable[Sequence[EncoderRun]], schedule: ScheduleSettings
) -> ScheduleSettings:
    """Return `schedule` with intervals below the threshold that are fitted to the runs in `shots`.

    They stay within the range of its own. Above the threshold, a stale result reveals nothing.
    """
    changes = [np.subtract(b, a) for runs in shots for a, b in combinations(runs, 2)]
    seconds, motion_changes, errors = np.transpose(changes)
    # A change of the motion logit triggers a run by itself, so its share is fitted and left out.
    terms = np.column_stack([np.ones_like(seconds), seconds, motion_changes**2])
    (noise_variance, variance_per_second, _), _ = nnls(terms, errors**2)
    (_, longest), *_, last = schedule.intervals_by_margin
    variances = np.square(np.divide(MARGIN_BOUNDS, ndtri(MAX_CROSSING_PROBABILITY)))
    intervals = (variances - noise_variance) / max(variance_per_second, 1e-6)
    fitted = zip(MARGIN_BOUNDS, intervals.clip(last[1], longest).round(1).tolist(), strict=True)
    return schedule.replace(intervals_by_margin=(*fitted, last))
