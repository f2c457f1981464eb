"""Classification metrics and their confidence intervals."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaincinv

type Array = NDArray[Any]
type Metric = Callable[..., float]  # returns NaN where it is undefined
RESAMPLE_COUNT = 1000


class ConfidenceInterval(NamedTuple):
    """An estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "n/a"
        low, high = math.floor(self.low * 100 + 1e-6), math.ceil(self.high * 100 - 1e-6)
        return f"{self.value:.3f} ({low / 100:.2f}-{high / 100:.2f})"


def bootstrap_metric(
    metric: Metric, groups: ArrayLike, *columns: ArrayLike, trial_count: int = 0
) -> ConfidenceInterval:
    """Estimate the proportion `metric(*columns)`, resampling whole `groups` with replacement.

    If all resamples agree, as for 0 of 8, return the Wilson interval for `trial_count` trials. Its
    default is the number of groups for which the metric is defined.
    """
    value, low, high = interval = _resample_groups(metric, groups, *columns)
    if np.isnan(value) or high - low > 1e-9:
        return interval
    arrays, names = [np.asarray(column) for column in columns], np.asarray(groups)
    per_group = (metric(*(array[names == name] for array in arrays)) for name in np.unique(names))
    weight = 1.96**2 / (trial_count or max(sum(not np.isnan(each) for each in per_group), 1))
    half_width = math.sqrt(weight * value * (1 - value) + weight**2 / 4) / (1 + weight)
    center = (value + weight / 2) / (1 + weight)
    return ConfidenceInterval(value, max(center - half_width, 0), min(center + half_width, 1))


def bootstrap_rate(groups: ArrayLike, counts: Array, exposures: Array) -> ConfidenceInterval:
    """Estimate `counts` per unit of `exposures`, with at least the exact Poisson interval."""
    value, low, high = interval = _resample_groups(compute_ratio, groups, counts, exposures)
    if np.isnan(value):
        return interval
    count = counts.sum()
    poisson = np.nan_to_num(gammaincinv([count, count + 1], [0.025, 0.975])) / exposures.sum()
    return ConfidenceInterval(value, min(low, float(poisson[0])), max(high, float(poisson[1])))


def _resample_groups(metric: Metric, groups: ArrayLike, *columns: ArrayLike) -> ConfidenceInterval:
    """Rows of one group are correlated, so resampling single rows gives too narrow an interval."""
    arrays = [np.asarray(column) for column in columns]
    names, group_indices = np.unique(np.asarray(groups), return_inverse=True)
    if np.isnan(value := float(metric(*arrays))):
        return ConfidenceInterval(value, value, value)
    rng, values = np.random.default_rng(0), []
    for _ in range(RESAMPLE_COUNT):
        draw_counts = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        rows = np.arange(len(group_indices)).repeat(draw_counts[group_indices])
        values.append(metric(*(array[rows] for array in arrays)))
    return ConfidenceInterval(value, *np.nanpercentile(values, [2.5, 97.5]).tolist())


def compute_ratio(numerators: Array, denominators: Array) -> float:
    return float(numerators.sum() / denominators.sum()) if denominators.sum() else np.nan


def compute_mean(values: Array) -> float:
    return float(values.mean()) if values.size else np.nan


def compute_accuracy(truth: Array, predicted: Array) -> float:
    return compute_mean(truth == predicted)


# The remaining metrics take boolean arrays.


def compute_precision(truth: Array, predicted: Array) -> float:
    return compute_mean(truth[predicted])


def compute_recall(truth: Array, predicted: Array) -> float:
    return compute_mean(predicted[truth])


def compute_false_alarm_rate(truth: Array, predicted: Array) -> float:
    return compute_mean(predicted[~truth])


def compute_f1(truth: Array, predicted: Array) -> float:
    return compute_mean(np.concatenate([truth[predicted], predicted[truth]]))


CLASS_METRICS = {"precision": compute_precision, "recall": compute_recall, "f1": compute_f1}
