"""Evaluates a frame classifier on an image dataset: class metrics, and mask coverage of boxes."""

from pathlib import Path

import numpy as np

from vidmod.detect.frame_classifier import FrameModel, FramePrediction
from vidmod.detect.metadata import ModelMetadata
from vidmod.errors import InputError, ModelError, describe_unknown
from vidmod.options.models import Device
from vidmod.postprocess.regions import compute_regions
from vidmod.redact import rasterize_regions
from vidmod.report import WHOLE_FRAME, Box, Mask, Region, ScoreSeries
from vidmod.training.data.boxes import compute_coverage, read_boxes
from vidmod.training.data.dataset import Dataset, Sample
from vidmod.training.data.labels import find_category, get_violence_indices, is_violence_label
from vidmod.training.data.provenance import warn_if_trained_on
from vidmod.training.data.tables import Table, format_markdown, write_csv
from vidmod.training.evaluation import plots
from vidmod.training.evaluation.metrics import Array, bootstrap_metric, compute_mean
from vidmod.training.evaluation.results import save_table
from vidmod.training.frame_classifier.predictions import Predictions
from vidmod.utils.files import hash_file
from vidmod.utils.progress import Progress, ignore_progress


def evaluate_dataset(
    model_directory: Path,
    dataset_path: Path,
    output: Path | None = None,
    boxes_path: Path | None = None,
    mask: Mask = "box",
    progress: Progress = ignore_progress,
    device: Device = "auto",
) -> str:
    """Return the result tables as Markdown, and save them with the plots in `output`.

    With `boxes_path`, also measure how much of its boxes a mask of type `mask` covers.
    """
    model, dataset = FrameModel(model_directory, device), Dataset.load(dataset_path, progress)
    metadata, samples = model.metadata, select_test_set(dataset, model_directory)
    class_indices = match_classes(dataset, metadata)
    boxes = _read_sample_boxes(dataset, samples, boxes_path) if boxes_path else {}
    if boxes and not model.categories:
        message = "none of its classes has a category, so it has no masks"
        raise ModelError(message, path=model_directory, code="no_categories")

    probabilities, coverages = [], []
    for index, sample in enumerate(samples):
        progress("Evaluating", index, len(samples))
        frame = dataset.read_frame(sample)
        prediction = model.predict_frame(frame)
        probabilities.append(prediction.probabilities)
        if index in boxes:
            scores = {name: model.score_category(prediction, name)[0] for name in model.categories}
            category = max(scores, key=scores.__getitem__)
            hidden = rasterize_regions(get_regions(model, prediction, category, mask), frame.size)
            is_flagged = scores[category] >= model.metadata.get_threshold(category)
            coverages.append((*compute_coverage(hidden, boxes[index]), is_flagged))

    truth = np.array([class_indices[sample.label] for sample in samples])
    predictions = Predictions(metadata.classes, samples, truth, np.array(probabilities))
    predictions.warn_if_few_groups()
    tables = predictions.build_tables(get_violence_indices(metadata.classes, metadata.categories))
    if boxes:
        groups = [samples[index].group for index in boxes]
        tables |= _build_coverage_tables(mask, groups, *np.array(coverages).T)
    if output:
        for name, table in tables.items():
            save_table(output / name, table)
        write_csv(output / "predictions.csv", predictions.to_table())
        plots.plot_confusion_matrix(output / "confusion.png", *predictions.compute_confusion())
        if boxes:
            plots.plot_coverage(output / "histogram.png", *np.array(coverages).T[:2])
    return "\n\n".join(map(format_markdown, tables.values()))


def select_test_set(dataset: Dataset, model_directory: Path) -> list[Sample]:
    """Return the test split, or all of an unsplit `dataset` that the model was not trained on."""
    samples, training_digest = (
        dataset.samples,
        ModelMetadata.load(model_directory).recipe.get("dataset"),
    )
    if dataset.has_stored_split or training_digest == dataset.digest:
        samples = [sample for sample in samples if sample.split == "test"]
    if not samples:
        raise InputError("the test split is empty", path=dataset.source, code="empty_split")
    digests = [(hash_file(dataset.get_path(sample)), sample.video_sha256) for sample in samples]
    warn_if_trained_on(model_directory, digests)
    return samples


def match_classes(dataset: Dataset, metadata: ModelMetadata) -> dict[str, int]:
    """Map each label of `dataset` to a model class index, by name or else by category."""
    by_name = {name.lower(): index for index, name in enumerate(metadata.classes)}
    by_category = {metadata.categories.get(name): i for i, name in enumerate(metadata.classes)}
    # If both model and dataset are about violence, a label without a category is the other class.
    is_binary = len(metadata.classes) == 2 and set(by_category) == {"violence", None}
    is_binary &= any(is_violence_label(label.removeprefix("non")) for label in dataset.classes)
    indices = {}
    for label in dataset.classes:
        category = find_category(label)
        if label in by_name:
            indices[label] = by_name[label]
        elif category in by_category and (category or is_binary):
            indices[label] = by_category[category]
        else:
            message = f"{metadata.name}: {describe_unknown('class', label, by_name)}"
            raise InputError(message, path=dataset.source, code="unknown_class")
    return indices


def get_regions(
    model: FrameModel, prediction: FramePrediction, category: str, mask: Mask
) -> list[Region]:
    """Return the regions that `vidmod blur` redacts in an image, if it flags `category`."""
    score, heat = model.score_category(prediction, category)
    series = ScoreSeries(
        category=category, times=[0], scores=[score], maps={0: heat} if heat else {}
    )
    return compute_regions(series, 0, 1, 0, mask) or [Region.from_box(WHOLE_FRAME)]


def _read_sample_boxes(dataset: Dataset, samples: list[Sample], path: Path) -> dict[int, list[Box]]:
    boxes = read_boxes(path)
    per_sample = (boxes.get(dataset.get_path(sample).resolve(), {}).get(0) for sample in samples)
    if by_index := {index: each for index, each in enumerate(per_sample) if each}:
        return by_index
    message = "lists no test image; its paths are relative to its own directory"
    raise InputError(message, path=path, code="no_matching_boxes")


def _build_coverage_tables(
    mask: Mask, groups: list[str], ratios: Array, hidden_fractions: Array, flagged: Array
) -> dict[str, Table]:
    intersection = [
        {
            "mask": mask,
            "drawn on": selection,
            "images": len(groups),
            "intersection ratio": bootstrap_metric(compute_mean, groups, ratios * weights),
            "median": float(np.median(ratios * weights)),
            "frame hidden": bootstrap_metric(compute_mean, groups, hidden_fractions * weights),
        }
        for selection, weights in [("every image", 1), ("flagged images; a miss counts 0", flagged)]
    ]
    counts, edges = np.histogram(ratios, bins=10, range=(0, 1))
    histogram = [
        {"intersection ratio": f"{low:.1f} to {low + 0.1:.1f}", "images": count}
        | {"histogram": "#" * int(np.ceil(30 * count / counts.max()))}
        for low, count in zip(edges, counts, strict=False)
    ]
    return {"intersection": intersection, "histogram": histogram}
