"""Fits the default model to a user's labeled clips and images, one category at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from vidmod import media
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.networks.heads import Heads
from vidmod.errors import InputError
from vidmod.options.categories import get_category
from vidmod.options.models import Device
from vidmod.training.cascade import examples, still_heads
from vidmod.training.cascade.features import ClipFeatures, extract_features
from vidmod.training.cascade.heads import (
    refit_heads,
)
from vidmod.training.cascade.model_directory import load_base_model, save_derived_model
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.dataset import TrainingWarning, warn_skipped
from vidmod.training.data.labels import parse_label
from vidmod.training.data.provenance import record_training_files
from vidmod.training.data.tables import Table
from vidmod.training.evaluation.results import compute_detection_metrics
from vidmod.utils.progress import Progress, ignore_progress

MAX_FOLD_COUNT = 5
MIN_GROUP_COUNT = 2  # of each label, for a linear head

type Labeled[Item] = list[tuple[Item, bool]]


@dataclass(frozen=True)
class _Task[Item: (ClipFeatures, examples.ClipViews)]:
    """The extracted clips of one category, and the functions that fit and score them."""

    category: str
    items: Labeled[Item]
    fit_heads: Callable[[Heads, Labeled[Item]], Heads]
    compute_score: Callable[[Item, Heads], float]
    thresholds: list[float]  # one per item

    def cross_validate(self, base: Heads) -> Table:
        """Return the metrics of `base`, and of heads that did not see the scored clip's group."""
        items, labels = self.items, np.array([label for _, label in self.items])
        groups = [item.clip.group for item, _ in items]
        before = np.array([self.compute_score(item, base) for item, _ in items])
        after = np.zeros(len(items))
        if (count := min(*_count_groups(groups, labels), MAX_FOLD_COUNT)) >= MIN_GROUP_COUNT:
            splitter = StratifiedGroupKFold(count, shuffle=True, random_state=0)
            splits = list(splitter.split(after, labels, groups))
        else:
            folds = np.unique(groups, return_inverse=True)[1] % MAX_FOLD_COUNT
            splits = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in set(folds)]
        for training, held_out in splits:
            heads = self.fit_heads(base, [items[index] for index in training])
            after[held_out] = [self.compute_score(items[index][0], heads) for index in held_out]
        return [
            {"category": self.category, "held out": name}
            | compute_detection_metrics(groups, labels, scores, scores >= self.thresholds)
            for name, scores in (("before", before), ("after", after))
        ]


def adapt_model(
    dataset_path: Path,
    output_directory: Path,
    model: str | Path = "default",
    device: Device = "auto",
    progress: Progress = ignore_progress,
) -> Table:
    """Fit `model` to each category that `dataset_path` labels, and save it in `output_directory`.

    Returns:
        For each category, the metrics before adaptation, and the cross-validated metrics after it.
    """
    base = load_base_model(model, output_directory)
    datasets = _assign_clips(read_clips(dataset_path), list(base.metadata.thresholds))
    fights = {c: d for c, d in datasets.items() if get_category(c).scorer == "fights"}
    prompted = {c: d for c, d in datasets.items() if c not in fights}
    errors: list[InputError] = []
    for category, dataset in list(fights.items()):
        try:
            _check_groups(category, dataset)
        except InputError as error:
            errors.append(error)
            del fights[category]
    tasks: list[_Task[Any]] = []
    if fights or prompted:
        cascade = CascadeModel(base.directory, device)
        tasks += _create_fight_tasks(cascade, fights, errors, progress)
        tasks += _create_example_tasks(cascade, prompted, progress)
    for failure in errors:
        failure.path = str(dataset_path)
    if not tasks:
        empty = InputError("has no readable clip", path=dataset_path, code="no_clips")
        raise errors[0] if errors else empty
    for failure in errors:
        warnings.warn(f"not adapted: {failure.format_detail()}", TrainingWarning, stacklevel=1)

    progress("Fitting", 0, None)
    table = [row for task in tasks for row in task.cross_validate(cascade.heads)]
    heads = cascade.heads
    for task in tasks:
        heads = task.fit_heads(heads, task.items)
    metrics = {"adapted": [{name: str(value) for name, value in row.items()} for row in table]}
    recipe = {"adapted_from": base.identity}
    save_derived_model(base, output_directory, heads, recipe, metrics=metrics)
    paths = {item.clip.path for task in tasks for item, _ in task.items}
    record_training_files(output_directory, paths, base.directory)
    return table


def _assign_clips(clips: Sequence[Clip], categories: Sequence[str]) -> dict[str, Labeled[Clip]]:
    """Return the clips of each category that a label names. Harmless clips count for all.

    A label says nothing about other categories: a dismissed fight may show a weapon.
    """
    datasets: dict[str, Labeled[Clip]] = {}
    meanings = []
    for clip in clips:
        if (name := clip.columns.get("category")) and name not in categories:
            warn_skipped(f"{clip.path}: the model has no category {name!r}")
            continue
        meanings.append((clip, *(meaning := parse_label(clip.label, categories))))
        if meaning[0]:
            datasets[meaning[0]] = []
    if not any(category == "combat_sport" and not label for _, category, label in meanings):
        datasets.pop("combat_sport", None)  # its head also lowers violence scores
    datasets = datasets or {"violence": []}
    for name, dataset in datasets.items():
        for clip, category, label in meanings:
            if category in (name, None):
                dataset.append((clip, label))
            elif (name, category, label) == ("combat_sport", "violence", True):
                dataset.append((clip, False))
    return datasets


def _count_groups(groups: Sequence[str], labels: Iterable[bool]) -> list[int]:
    """Return the number of groups with a positive clip, and with a negative one."""
    pairs = set(zip(groups, labels, strict=True))
    return [sum(label == expected for _, label in pairs) for expected in (True, False)]


def _check_groups(category: str, dataset: Labeled[Clip]) -> None:
    counts = _count_groups([clip.group for clip, _ in dataset], (label for _, label in dataset))
    if min(counts) < MIN_GROUP_COUNT:
        raise InputError(
            f"{category} needs clips with it and without it, each from at least {MIN_GROUP_COUNT}"
            f" groups; it has {counts[0]} and {counts[1]}",
            code="too_few_groups",
        )


def _extract_clips[Result](
    datasets: dict[str, Labeled[Clip]],
    extract: Callable[[Clip, list[str]], Result],
    progress: Progress,
) -> dict[str, Labeled[Result]]:
    """Replace each clip by the result of one call of `extract`. Omit an unreadable one."""
    clips: dict[Path, tuple[Clip, list[str]]] = {}
    for category, dataset in datasets.items():
        for clip, _ in dataset:
            clips.setdefault(clip.path, (clip, []))[1].append(category)
    results = {}
    for index, (path, arguments) in enumerate(clips.items()):
        progress("Extracting features", index, len(clips))
        try:
            results[path] = extract(*arguments)
        except InputError as error:
            warn_skipped(error.format_with_flags())
    return {
        category: [(results[clip.path], label) for clip, label in dataset if clip.path in results]
        for category, dataset in datasets.items()
    }


def _create_example_tasks(
    model: CascadeModel, datasets: dict[str, Labeled[Clip]], progress: Progress
) -> Iterator[_Task[examples.ClipViews]]:
    similarity = model.metadata.settings.prompts.min_example_similarity

    def create_task(name: str, items: Labeled[examples.ClipViews]) -> _Task[examples.ClipViews]:
        return _Task(
            name,
            items,
            lambda heads, subset: examples.fit_examples(heads, name, subset, similarity),
            lambda views, heads: examples.compute_view_score(
                views, name, model.heads, heads, similarity
            ),
            [views.threshold for views, _ in items],
        )

    extracted = _extract_clips(
        datasets, lambda clip, names: examples.extract_views(clip, model, names), progress
    )
    for category, dataset in extracted.items():
        if dataset:
            yield create_task(category, [(views[category], label) for views, label in dataset])


def _create_fight_tasks(
    model: CascadeModel,
    datasets: dict[str, Labeled[Clip]],
    errors: list[InputError],
    progress: Progress,
) -> Iterator[_Task[ClipFeatures]]:
    """Yield the tasks that have enough readable clips, and add the others' cause to `errors`."""

    def extract_clip(clip: Clip, _: list[str]) -> ClipFeatures:
        network, settings = model.motion_network, model.metadata.settings.violence.snippets
        return extract_features(clip, network, model.feature_extractor, settings=settings)

    for category, items in _extract_clips(datasets, extract_clip, progress).items():
        thresholds = [model.metadata.thresholds[category]] * len(items)
        try:
            _check_groups(category, [(features.clip, label) for features, label in items])
            if category == "violence":
                yield _create_violence_task(model, items, thresholds)
            else:
                yield _Task(
                    category,
                    items,
                    still_heads.refit_sport_head,
                    still_heads.compute_sport_score,
                    thresholds,
                )
        except InputError as error:
            errors.append(error)


def _create_violence_task(
    model: CascadeModel, items: Labeled[ClipFeatures], thresholds: list[float]
) -> _Task[ClipFeatures]:
    has_motion = len({label for features, label in items if features.encoded}) == 2
    has_images = any(_is_image(f.clip.path) for f, _ in items if not f.encoded)
    if not (has_motion or has_images):
        raise InputError("violence needs images, or moving clips of both labels", code="no_motion")

    def fit_heads(heads: Heads, subset: Labeled[ClipFeatures]) -> Heads:
        if has_motion:
            heads = refit_heads(heads, [features for features, _ in subset])
        if has_images:
            heads = still_heads.refit_still_head(heads, subset)
        return heads

    def compute_score(features: ClipFeatures, heads: Heads) -> float:
        return features.compute_score(heads, model.metadata)

    return _Task("violence", items, fit_heads, compute_score, thresholds)


def _is_image(path: Path) -> bool:
    with media.open_media(path) as source:
        return source.media.is_still
