"""Compares backbones that are trained with the same recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np

from vidmod.detect.frame_classifier import FrameModel
from vidmod.detect.metadata import GRAPH_FILE, ModelMetadata
from vidmod.errors import InputError, ModelError
from vidmod.training.data.dataset import Dataset, warn_skipped
from vidmod.training.data.labels import get_violence_indices
from vidmod.training.data.splits import generate_folds
from vidmod.training.data.tables import write_csv
from vidmod.training.evaluation import plots
from vidmod.training.evaluation.results import save_table
from vidmod.training.frame_classifier.predictions import Predictions
from vidmod.training.frame_classifier.recipe import Recipe
from vidmod.training.frame_classifier.train import check_model_directory, train_model
from vidmod.training.frame_classifier.trainer import Trainer, TrainingContext
from vidmod.utils.files import check_overwrite

BY_GROUP, BY_FRAME = "by group", "random frames"  # the split strategies
GALLERY_COLUMNS = 6


@dataclass(frozen=True)
class _Result:
    metadata: ModelMetadata
    predictions: dict[str, Predictions]  # by split strategy
    costs: dict[str, float]


def run_benchmark(
    dataset: Dataset,
    recipes: Sequence[Recipe],
    output: Path,
    context: TrainingContext,
    *,
    categories: Mapping[str, str],
    folds: int | None = None,
    leakage: bool = False,
    force: bool = False,
) -> str:
    """Train each of `recipes`, save the models, tables and plots in `output`; return the tables.

    `folds` cross-validates, so that every image is tested once. `leakage` adds a split that ignores
    groups. A backbone that fails gives a `SkippedInputWarning`, and a row with the reason.
    """
    if folds and folds > (group_count := len({sample.group for sample in dataset.samples})):
        message = f"{group_count} source groups are too few for {folds} folds"
        raise InputError(message, path=dataset.source, code="too_few_groups")
    check_overwrite(output / "results.csv", [], force=force)
    for recipe in recipes:
        check_model_directory(output / recipe.backbone.name, force, (recipe, dataset))
    results, skipped = {}, {}
    for recipe in recipes:
        name = recipe.backbone.name
        try:
            trainer = Trainer(dataset, recipe, context)
            metadata, test = train_model(trainer, output / name, categories)
            predictions = {BY_GROUP: _cross_validate(trainer, folds, BY_GROUP) if folds else test}
            if leakage:
                predictions[BY_FRAME] = _cross_validate(trainer, folds, BY_FRAME)
        except ModelError as error:
            warn_skipped(f"{name}: {error.format_with_flags()}")
            skipped[name] = error.format_detail()
            continue
        costs = _measure_costs(trainer, FrameModel(output / name, context.device), output / name)
        results[name] = _Result(metadata, predictions, costs)
        write_csv(output / f"predictions-{name}.csv", predictions[BY_GROUP].to_table())
        _save_gallery(output / f"gallery-{name}.jpg", dataset, metadata, predictions[BY_GROUP])
    if not results:
        raise ModelError("no backbone could be trained")
    next(iter(results.values())).predictions[BY_GROUP].warn_if_few_groups()
    return _save_results(results, skipped, output)


def _cross_validate(trainer: Trainer, fold_count: int | None, strategy: str) -> Predictions:
    samples = trainer.dataset.samples
    groups = [sample.group if strategy == BY_GROUP else sample.path for sample in samples]
    folds = generate_folds(groups, [s.label for s in samples], fold_count, trainer.recipe.seed)
    return Predictions.concatenate([trainer.fit(splits)[1] for splits in folds])


def _measure_costs(trainer: Trainer, model: FrameModel, directory: Path) -> dict[str, float]:
    """Time the exported graph as `vidmod blur` runs it: on one frame, with its heat map."""
    frame = trainer.dataset.read_frame(trainer.dataset.samples[0])
    return {
        "million weights": sum(p.numel() for p in trainer.network.parameters()) / 1e6,
        "megabytes": (directory / GRAPH_FILE).stat().st_size / 1e6,
        "ms a frame": median(repeat(lambda: model.predict_frame(frame), number=1, repeat=15)) * 1e3,
    }


def _save_gallery(
    path: Path, dataset: Dataset, metadata: ModelMetadata, predictions: Predictions
) -> None:
    """Plot the most confident predictions of each outcome, at most one per source group."""
    positive = [i for i, name in enumerate(metadata.classes) if name in metadata.categories] or [0]
    scores, samples = predictions.probabilities[:, positive].sum(axis=1), predictions.samples
    truth, flagged = np.isin(predictions.truth, positive), np.isin(predictions.predicted, positive)
    outcomes = {
        "true positive": truth & flagged,
        "false positive": ~truth & flagged,
        "false negative": truth & ~flagged,
        "true negative": ~truth & ~flagged,
    }
    rows = []
    for outcome, mask in outcomes.items():
        index_by_group: dict[str, int] = {}
        for index in sorted(np.flatnonzero(mask).tolist(), key=lambda i: -abs(scores[i] - 0.5)):
            index_by_group.setdefault(samples[index].group, index)
        indices = list(index_by_group.values())[:GALLERY_COLUMNS]
        frames = {index: dataset.read_frame(samples[index]) for index in indices}
        rows.append([(f"{outcome}: {scores[i]:.2f}", f.to_rgb(*f.size)) for i, f in frames.items()])
    plots.plot_images(path, rows)


def _save_results(results: dict[str, _Result], skipped: dict[str, str], output: Path) -> str:
    metrics = {
        (strategy, unit, name): predictions.compute_metrics(positive)
        for name, result in results.items()
        for positive in [get_violence_indices(result.metadata.classes, result.metadata.categories)]
        for strategy, frames in result.predictions.items()
        for unit, predictions in (("frame", frames), ("video", frames.aggregate_by_video()))
    }
    sections = sorted({(strategy, unit) for strategy, unit, _ in metrics})
    table = [
        {"split": strategy, "per": unit, "backbone": name, **metrics[strategy, unit, name]}
        for strategy, unit in sections
        for name in results
    ]
    table += [{"backbone": name, "skipped": reason} for name, reason in skipped.items()]
    charts = {f"per {u}, split: {s}": {n: metrics[s, u, n] for n in results} for s, u in sections}
    plots.plot_bars(output / "results.png", charts, "metric", "value on the test split")
    histories = {name: result.metadata.metrics["history"] for name, result in results.items()}
    plots.plot_histories(output / "curves.png", histories)
    costs = {u: {n: r.costs[u] for n, r in results.items()} for u in ("megabytes", "ms a frame")}
    plots.plot_costs(output / "costs.png", costs)
    cost_table = [{"backbone": name, **result.costs} for name, result in results.items()]
    return f"{save_table(output / 'results', table)}\n\n{save_table(output / 'costs', cost_table)}"
