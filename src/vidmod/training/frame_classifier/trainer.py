"""The resumable training loop of both published methods."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from vidmod.errors import InputError, ModelError, UsageError, describe_unknown
from vidmod.options.models import Device
from vidmod.training.data.dataset import Dataset
from vidmod.training.data.splits import SPLITS, Split
from vidmod.training.frame_classifier.checkpoint import Checkpoint, Epoch, History
from vidmod.training.frame_classifier.features import BATCH_SIZE, Batches, FeatureCache, ViewLoader
from vidmod.training.frame_classifier.network import Classifier, load_backbone
from vidmod.training.frame_classifier.predictions import Predictions
from vidmod.training.frame_classifier.recipe import Recipe, instantiate_target
from vidmod.training.precision import has_bfloat16
from vidmod.utils.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingContext:
    """The paths and device of a run. They are not in the recipe: Hydra cannot parse every path."""

    work_directory: Path  # for checkpoints and, without `cache_path`, the feature cache
    cache_path: Path | None = None
    weights_paths: Mapping[str, Path] = field(default_factory=dict)  # by backbone name
    device: Device = "auto"
    progress: Progress = ignore_progress


class Trainer:
    """Trains `recipe` on `dataset`. `fit` can be called repeatedly, with different splits."""

    def __init__(self, dataset: Dataset, recipe: Recipe, context: TrainingContext) -> None:
        self.dataset, self.recipe, self._context = dataset, recipe, context
        self._group_indices([sample.split for sample in dataset.samples])  # fails before a download
        self._device = _select_device(context.device)
        is_auto_bfloat16 = recipe.precision == "auto" and has_bfloat16(self._device.type)
        self._uses_bfloat16 = recipe.precision == "bfloat16" or is_auto_bfloat16
        self._loader = ViewLoader(dataset, recipe, self._device)
        self._loss = instantiate_target(recipe.loss)
        self._labels = torch.tensor([dataset.classes.index(s.label) for s in dataset.samples])

        backbone, size = recipe.backbone, recipe.input_size
        context.progress(f"Loading {backbone.name}", 0, None)
        torch.manual_seed(recipe.seed)
        source = load_backbone(backbone, context.weights_paths.get(backbone.name))
        network = Classifier(source, backbone, recipe.head, len(dataset.classes), size)
        self.network = network
        self._weights_digest = _hash_weights(network.normalise, network.trunk, network.neck)
        network.to(self._device, memory_format=torch.channels_last).requires_grad_(False)
        blocks = network.get_blocks()
        if names := recipe.rates.keys() - blocks.keys():
            raise UsageError(
                f"rates: {backbone.name}: {describe_unknown('block', min(names), blocks)}"
            )
        self._trainable = nn.ModuleDict({n: blocks[n] for n in recipe.rates}).requires_grad_()
        self._initial_state = deepcopy(self._trainable.state_dict())

        key = self._weights_digest, recipe.head.kind, recipe.augmentation, size, self._uses_bfloat16
        path = context.cache_path or context.work_directory / "features.sqlite"
        extract = self._extract_features
        self._cache = FeatureCache(path, self._loader, extract, repr(key), context.progress)

    def fit(self, splits: Sequence[Split]) -> tuple[History, Predictions]:
        """Train, or resume, with the samples in `splits`, and test the best epoch's weights."""
        recipe, indices = self.recipe, self._group_indices(splits)
        path = self._find_checkpoint(splits)
        checkpoint = Checkpoint.load(path)
        if len(checkpoint.history) > recipe.epochs:
            checkpoint = Checkpoint()
        history, validation = checkpoint.history, indices["validation"]
        self._trainable.load_state_dict(checkpoint.latest or self._initial_state)
        optimizer = self._create_optimizer(checkpoint.optimizer)

        while not history.is_finished(recipe):
            factor = history.get_next_rate_factor(recipe)
            for group, rate in zip(optimizer.param_groups, recipe.rates.values(), strict=True):
                group["lr"] = rate * factor
            stage = f"{recipe.backbone.name}, epoch {len(history) + 1} of {recipe.epochs}"
            loss = self._train_epoch(len(history), indices["train"], optimizer, stage)
            logits, truth = self._predict_logits(validation), self._labels[validation]
            accuracy = (logits.argmax(1) == truth).float().mean().item()
            history.append(epoch := Epoch(loss, self._loss(logits, truth).item(), accuracy, factor))
            if not math.isfinite(loss + epoch.validation_loss):
                raise ModelError(f"training diverged in epoch {len(history)}; lower `rates`")
            logger.info("%s: training loss %.3f, validation accuracy %.3f", stage, loss, accuracy)

            checkpoint.latest = deepcopy(self._trainable.state_dict())
            if history.best_epoch is epoch:
                checkpoint.best = checkpoint.latest
            checkpoint.optimizer = {
                f"{index}.{name}": value
                for index, state in optimizer.state_dict()["state"].items()
                for name, value in state.items()
            }
            checkpoint.save(path)

        self._trainable.load_state_dict(checkpoint.best)
        test = indices["test"]
        samples, truth = [self.dataset.samples[i] for i in test], self._labels[test].numpy()
        probabilities = self._predict_logits(test).softmax(1).numpy()
        return history, Predictions(self.dataset.classes, samples, truth, probabilities)

    def _find_checkpoint(self, splits: Sequence[Split]) -> Path:
        """Return this run's checkpoint path, which may have the name an earlier release gave it."""
        paths = []
        for recipe in self.recipe.list_stored_forms():
            settings = recipe.model_dump(exclude={"epochs", "stop_after"})  # a run can be extended
            key = sha256(f"{self._weights_digest}{settings}{self.dataset.digest}{splits}".encode())
            paths.append(self._context.work_directory / f"{key.hexdigest()[:16]}.safetensors")
        return next(filter(Path.exists, paths), paths[0])

    def _group_indices(self, splits: Sequence[Split]) -> dict[Split, list[int]]:
        """Return the sample indices of each split. Raise if they cannot be trained on."""
        source, samples, classes = self.dataset.source, self.dataset.samples, self.dataset.classes
        if len(classes) < 2:
            raise InputError(f"training needs at least two classes, not {classes}", path=source)
        indices = {name: [i for i, split in enumerate(splits) if split == name] for name in SPLITS}
        if missing := set(classes) - {samples[index].label for index in indices["train"]}:
            raise InputError(f"the train split has no image of {min(missing)!r}", path=source)
        if empty := [name for name in SPLITS if not indices[name]]:
            message = f"the {empty[0]} split is empty; a class needs 3 source groups"
            raise InputError(message, path=source, code="empty_split")
        return indices

    def _create_optimizer(self, saved_state: dict[str, Tensor]) -> Optimizer:
        groups = [{"params": block.parameters()} for block in self._trainable.values()]
        try:
            optimizer = instantiate_target(self.recipe.optimizer | {"_partial_": True})(groups)
        except (TypeError, ValueError) as error:
            raise UsageError(f"optimizer: {error}") from None
        state = optimizer.state_dict()
        for key, value in saved_state.items():
            index, name = key.split(".")
            state["state"].setdefault(int(index), {})[name] = value
        optimizer.load_state_dict(state)
        return optimizer

    def _train_epoch(
        self, epoch: int, indices: list[int], optimizer: Optimizer, stage: str
    ) -> float:
        """Return the mean loss. Each epoch is seeded separately, so resuming changes no result."""
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, epoch])
        torch.manual_seed(rng.integers(2**32))
        batches = [*map(list, batched(rng.permutation(indices).tolist(), recipe.batch_size))]
        if len(batches) > 1 and len(batches[-1]) == 1:  # batch normalization needs two images
            batches[-2:] = [[*batches[-2], *batches[-1]]]
        labels = add_label_noise(self._labels, recipe.label_noise, recipe.seed).to(self._device)
        view = epoch % recipe.views if recipe.uses_feature_cache else epoch

        self._trainable.train()
        total_loss = 0.0
        for step, logits in enumerate(self._generate_logits(batches, view)):
            self._context.progress(stage, step, len(batches))
            loss = self._loss(logits, labels[batches[step]])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item() * len(logits)
        self._trainable.eval()
        return total_loss / len(indices)

    def _predict_logits(self, indices: list[int]) -> Tensor:
        batches = list(batched(indices, BATCH_SIZE))
        with torch.no_grad():
            return torch.cat(list(self._generate_logits(batches, None))).cpu()

    def _generate_logits(self, batches: Batches, view: int | None) -> Iterator[Tensor]:
        if self.recipe.uses_feature_cache:
            features = self._cache.load_batches(batches, view)
        else:
            features = map(self._extract_features, self._loader.load_batches(batches, view))
        return (self.network.head(batch.to(self._device)) for batch in features)

    def _extract_features(self, images: Tensor) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_bfloat16):
            return self.network.extract_features(self.network.normalise(images)).float()


def add_label_noise(labels: Tensor, fraction: float, seed: int) -> Tensor:
    """Return `labels` with about `fraction` of them, chosen by `seed`, changed to another class."""
    rng, class_count = np.random.default_rng(seed), int(labels.max()) + 1
    offsets = rng.integers(1, class_count, len(labels))
    offsets[rng.random(len(labels)) >= fraction] = 0
    return (labels + torch.from_numpy(offsets)) % class_count


def _select_device(name: Device) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UsageError("torch finds no CUDA device; use cpu", option="device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _hash_weights(*modules: nn.Module) -> str:
    digest = sha256()
    for tensor in nn.ModuleList(modules).state_dict().values():
        digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()
