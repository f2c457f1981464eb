"""Trains a frame classifier on a dataset's own split, and writes its model directory."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vidmod.detect.metadata import METADATA_FILE, ModelMetadata
from vidmod.errors import OptionName, OutputError
from vidmod.training.data import labels
from vidmod.training.data.dataset import Dataset
from vidmod.training.data.provenance import write_training_digests
from vidmod.training.frame_classifier.export import GradCamClassifier, export_model
from vidmod.training.frame_classifier.predictions import Predictions
from vidmod.training.frame_classifier.recipe import Recipe
from vidmod.training.frame_classifier.trainer import Trainer

WORK_DIRECTORY_NAME = ".work"  # in the output directory; an interrupted run resumes from it
logger = logging.getLogger(__name__)


def check_model_directory(
    directory: Path, force: bool, resumed_run: tuple[Recipe, Dataset] | None = None
) -> None:
    """Raise if `directory` has a model, unless `force` is set or `resumed_run` produced it."""
    if directory.is_file():
        raise OutputError("is a file, but a model is a directory", path=directory)
    if force or not (directory / METADATA_FILE).exists():
        return
    if resumed_run:
        stored, (recipe, dataset) = ModelMetadata.load(directory).recipe, resumed_run
        if any(stored == _describe_run(form, dataset) for form in recipe.list_stored_forms()):
            return
    template = t"already contains a model; use {OptionName('force')} to replace it"
    raise OutputError(template, path=directory, code="output_exists")


def _describe_run(recipe: Recipe, dataset: Dataset) -> dict[str, object]:
    return recipe.model_dump(mode="json") | {"dataset": dataset.digest}


def train_model(
    trainer: Trainer, output: Path, category_overrides: Mapping[str, str]
) -> tuple[ModelMetadata, Predictions]:
    """Run `trainer`, write the model to `output`, and return its metadata and test predictions."""
    dataset, recipe = trainer.dataset, trainer.recipe
    categories = labels.resolve_categories(dataset.classes, category_overrides)
    history, predictions = trainer.fit([sample.split for sample in dataset.samples])
    metrics = predictions.compute_metrics(labels.get_violence_indices(dataset.classes, categories))
    metadata = ModelMetadata(
        kind="frames",
        name=recipe.backbone.name,
        classes=dataset.classes,
        categories=categories,
        thresholds=labels.get_default_thresholds(dataset.classes, categories),
        input_size=recipe.input_size,
        mean=recipe.backbone.mean,
        std=recipe.backbone.std,
        licence="The terms of its pretrained weights and of its training images",
        metrics={
            "test": {name: interval.value for name, interval in metrics.items()},
            "test_images": len(predictions.samples),
            "best_epoch": history.index(history.best_epoch) + 1,
            "validation_accuracy": history.best_epoch.validation_accuracy,
            "history": [epoch._asdict() for epoch in history],
        },
        recipe=_describe_run(recipe, dataset),
    )
    device = next(trainer.network.parameters()).device
    export_model(GradCamClassifier(trainer.network.cpu(), recipe.input_size), metadata, output)
    trainer.network.to(device)
    pairs = zip(dataset.samples, dataset.image_digests, strict=True)
    digests = [d for s, digest in pairs if s.split != "test" for d in (digest, s.video_sha256)]
    write_training_digests(output, digests)
    logger.info("wrote %s", output)
    return metadata, predictions


def remove_work_directory(output: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(output / WORK_DIRECTORY_NAME)
