"""A classifier's predictions on labeled images, and their metrics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from vidmod.training.data.dataset import Sample, warn_if_few_groups
from vidmod.training.data.tables import Table
from vidmod.training.evaluation import metrics
from vidmod.training.evaluation.metrics import CLASS_METRICS, Array, ConfidenceInterval, Metric


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    samples: list[Sample]
    truth: Array  # the class index of each sample
    probabilities: Array  # of shape (samples, classes)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        samples = [sample for part in parts for sample in part.samples]
        truth = np.concatenate([part.truth for part in parts])
        probabilities = np.concatenate([part.probabilities for part in parts])
        return cls(parts[0].classes, samples, truth, probabilities)

    @property
    def predicted(self) -> Array:
        return np.asarray(self.probabilities.argmax(axis=1))

    def aggregate_by_video(self) -> Self:
        """Return one prediction per video, by majority vote. Mean probability breaks ties."""
        rows_by_video = defaultdict(list)
        for index, sample in enumerate(self.samples):
            rows_by_video[sample.video].append(index)
        votes, videos = np.eye(len(self.classes))[self.predicted], rows_by_video.values()
        totals = np.array([votes[r].sum(0) + self.probabilities[r].mean(0) / 2 for r in videos])
        first_rows, fractions = [rows[0] for rows in videos], totals / totals.sum(1, keepdims=True)
        samples = [self.samples[row] for row in first_rows]
        return replace(self, samples=samples, truth=self.truth[first_rows], probabilities=fractions)

    def compute_metrics(self, positive: Sequence[int] = ()) -> dict[str, ConfidenceInterval]:
        """Return accuracy, precision, recall and F1, for the `positive` classes or averaged."""
        functions: dict[str, Metric] = {"accuracy": metrics.compute_accuracy}
        functions |= {n: partial(_apply_metric, m, positive) for n, m in CLASS_METRICS.items()}
        return {n: self._bootstrap(m, self.truth, self.predicted) for n, m in functions.items()}

    def compute_top_k_accuracy(self, k: int) -> ConfidenceInterval:
        top_k = np.argsort(-self.probabilities, axis=1, kind="stable")[:, :k]
        return self._bootstrap(metrics.compute_mean, (top_k == self.truth[:, None]).any(axis=1))

    def compute_confusion(self) -> tuple[list[str], Array]:
        """Return the classes that occur and their confusion matrix, normalized by true class."""
        present = np.union1d(self.truth, self.predicted)
        counts = (self.truth == present[:, None]) @ (self.predicted[:, None] == present).astype(int)
        return [self.classes[i] for i in present], counts / counts.sum(1, keepdims=True).clip(1)

    def build_tables(self, positive: Sequence[int] = ()) -> dict[str, Table]:
        """Return the summary, per-class and confusion tables. See `compute_metrics`."""
        units = {"frame": self}
        if len((videos := self.aggregate_by_video()).samples) < len(self.samples):
            units["video"] = videos
        summary = [
            {"per": unit, "count": len(each.samples), **each.compute_metrics(positive)}
            | ({"top-2": each.compute_top_k_accuracy(2)} if len(self.classes) > 2 else {})
            for unit, each in units.items()
        ]
        per_class = [
            {"class": self.classes[index], "images": int((self.truth == index).sum())}
            | {
                name: self._bootstrap(metric, self.truth == index, self.predicted == index)
                for name, metric in CLASS_METRICS.items()
            }
            for index in np.union1d(self.truth, self.predicted)
        ]
        names, matrix = self.compute_confusion()
        confusion = [
            {"true / predicted": name} | dict(zip(names, row, strict=True))
            for name, row in zip(names, matrix.tolist(), strict=True)
        ]
        return {"summary": summary, "classes": per_class, "confusion": confusion}

    def to_table(self) -> Table:
        return [
            {"path": sample.path, "label": sample.label, "predicted": self.classes[row.argmax()]}
            | {"probability": float(row.max())}
            for sample, row in zip(self.samples, self.probabilities, strict=True)
        ]

    def warn_if_few_groups(self) -> None:
        groups, truth = np.array([sample.group for sample in self.samples]), self.truth
        warn_if_few_groups({self.classes[i]: groups[truth == i].tolist() for i in set(truth)})

    def _bootstrap(self, metric: Metric, *columns: Array) -> ConfidenceInterval:
        return metrics.bootstrap_metric(metric, [sample.group for sample in self.samples], *columns)


def _apply_metric(metric: Metric, positive: Sequence[int], truth: Array, predicted: Array) -> float:
    if positive:
        return metric(np.isin(truth, positive), np.isin(predicted, positive))
    per_class = [metric(truth == index, predicted == index) for index in np.unique(truth)]
    return float(np.nan_to_num(per_class).mean())
