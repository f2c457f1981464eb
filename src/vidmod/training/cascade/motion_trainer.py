"""Trains the motion network on any subset of the folds, from one pool of augmented examples."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import ConcatDataset, TensorDataset

from vidmod.detect.metadata import GRAPH_FILE, ModelMetadata
from vidmod.detect.networks.motion import INPUT_SIZE
from vidmod.training.cascade.corpus import (
    EVERYDAY,
    UPLOADS,
    compute_balancing_weights,
    get_category,
)
from vidmod.training.cascade.frame_cache import CachedClip
from vidmod.training.cascade.motion_augmentation import CAM_SIZE, MotionExample, sample_example
from vidmod.training.cascade.motion_network import (
    MotionHead,
    Stem,
    create_network,
    export_network,
    load_network,
    restore_batch_norm,
    train_epoch,
)
from vidmod.training.data.clips import Clip, FrameBoxes, get_source_set
from vidmod.training.mobilenet import BACKBONE
from vidmod.utils.files import write_atomically
from vidmod.utils.progress import Progress

# Hockey has many clips of one scene. CCTV and street fights have few, but are the typical input.
DATASET_WEIGHTS = {"cctv": 1.5, "vioperu": 1.3, "hockey": 0.4, "violentflows": 0.8, EVERYDAY: 2.0}
STRATUM_WEIGHTS = {
    ("wild", "violence"): 2.2,
    ("wild", "combat_sport"): 0.4,
    (UPLOADS, "harmless"): 2.5,
}
CALIBRATION_EXAMPLE_COUNT = 256
FINE_TUNING_LEARNING_RATE = 5e-4
MINING_EXAMPLE_COUNT = 3  # per clip
MIN_MINING_WEIGHT = 0.1  # added to a harmless clip's highest score, so that easy clips remain


def compute_sampling_probabilities(clips: Sequence[Clip]) -> np.ndarray:
    """Return the probability with which each of `clips` is drawn for an example."""
    strata = [(get_source_set(clip), get_category(clip)) for clip in clips]
    factors = [STRATUM_WEIGHTS.get(s, DATASET_WEIGHTS.get(s[0], 1)) for s in strata]
    weights = compute_balancing_weights(clips) * factors
    return np.asarray(weights / weights.sum())


class _ExamplePool:
    """Augmented examples of `clips`. It caches their frames and features in `work_directory`."""

    def __init__(
        self,
        clips: Sequence[Clip],
        boxes: Mapping[Path, FrameBoxes],
        work_directory: Path,
        progress: Progress,
    ) -> None:
        torch.set_flush_denormal(True)
        self._clips, self._work_directory, self._progress = clips, work_directory, progress
        self._cached_clips: list[CachedClip] = []
        # An example mixes clips of one fold only, so that no held-out frame reaches training.
        self._everyday_by_fold: dict[str, list[CachedClip]] = defaultdict(list)
        for index, clip in enumerate(clips):
            progress("Decoding", index, len(clips))
            clip_boxes = boxes.get(clip.path.resolve(), {})
            cached = CachedClip.from_clip(clip, clip_boxes, work_directory / "frames")
            self._cached_clips.append(cached)
            if get_source_set(clip) == EVERYDAY:
                self._everyday_by_fold[clip.columns["fold"]].append(cached)

    def sample_windows(self, clip_indices: Iterable[int], rng: Generator) -> NDArray[np.uint8]:
        return np.array([self._sample_example(index, rng).window for index in clip_indices])

    def load_dataset(
        self, clip_indices: Iterable[int], folds: Iterable[str], stem: Stem
    ) -> ConcatDataset[tuple[Tensor, ...]]:
        """Return an example of each of `clip_indices` in `folds`. Each takes 100 kB on disk."""
        by_fold = defaultdict(list)
        for index in clip_indices:
            by_fold[self._clips[index].columns["fold"]].append(index)
        return ConcatDataset([self._load_fold(fold, by_fold[fold], stem) for fold in sorted(folds)])

    def _sample_example(self, clip_index: int, rng: Generator) -> MotionExample:
        harmless_clips = self._everyday_by_fold[self._clips[clip_index].columns["fold"]]
        harmless_clip = harmless_clips[rng.integers(len(harmless_clips))]
        return sample_example(self._cached_clips[clip_index], harmless_clip, rng)

    def _load_fold(self, fold: str, clip_indices: Sequence[int], stem: Stem) -> TensorDataset:
        # Training and fine-tuning sample different clips, and may share the directory.
        names = [self._clips[index].path.name for index in clip_indices]
        digest = hashlib.sha256(repr(names).encode()).hexdigest()[:16]
        if not (path := self._work_directory / f"stem-features-{fold}-{digest}.pt").exists():
            rng, count = np.random.default_rng(list(fold.encode())), len(clip_indices)
            features = torch.empty((count, 64, INPUT_SIZE // 8, INPUT_SIZE // 8), dtype=torch.half)
            labels, coverage = torch.zeros(count), torch.zeros(count, CAM_SIZE, CAM_SIZE)
            for row, clip_index in enumerate(clip_indices):
                self._progress(f"Augmenting fold {fold}", row, count)
                example = self._sample_example(clip_index, rng)
                features[row] = stem.extract_features(example.window[None])[0]
                labels[row] = example.is_fight
                coverage[row] = torch.from_numpy(example.box_coverage)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                torch.save((features, labels, coverage), file)
        return TensorDataset(*torch.load(path, mmap=True))


class MotionTrainer:
    """Trains networks from ImageNet's weights, on `example_count` examples of `clips`."""

    def __init__(
        self,
        clips: Sequence[Clip],
        boxes: Mapping[Path, FrameBoxes],
        work_directory: Path,
        example_count: int,
        progress: Progress,
    ) -> None:
        self._clips, self._progress = clips, progress
        self._pool = _ExamplePool(clips, boxes, work_directory, progress)
        rng, probabilities = np.random.default_rng(0), compute_sampling_probabilities(clips)
        self._clip_indices = rng.choice(len(clips), example_count, p=probabilities)
        self._stem, _ = create_network()
        windows = self._pool.sample_windows(self._clip_indices[:CALIBRATION_EXAMPLE_COUNT], rng)
        self._stem.calibrate_batch_norm(windows)

    def train_model(self, output_directory: Path, is_training_clip: Callable[[Clip], bool]) -> None:
        """Train for one epoch on the folds that `is_training_clip` selects, and save the model."""
        folds = {clip.columns["fold"] for clip in self._clips if is_training_clip(clip)}
        dataset = self._pool.load_dataset(self._clip_indices, folds, self._stem)
        torch.manual_seed(0)
        _, head = create_network()
        for fraction in train_epoch(head, dataset):
            self._progress(f"Training {output_directory.parent.name}", fraction, 1)
        output_directory.mkdir(parents=True, exist_ok=True)
        export_network(self._stem, head, output_directory / GRAPH_FILE)
        ModelMetadata(
            kind="motion",
            name="offline",
            classes=["violent"],
            thresholds={"violence": 0.7},
            doubts={"violence": 0.6},
            input_size=INPUT_SIZE,
            licence="Apache-2.0; see the model card for the data",
            recipe={"backbone": BACKBONE, "examples": len(dataset)},
        ).save(output_directory)


def fine_tune_network(
    graph: Path,
    clips: Sequence[Clip],
    boxes: Mapping[Path, FrameBoxes],
    work_directory: Path,
    example_count: int,
    progress: Progress,
) -> tuple[Stem, MotionHead]:
    """Train the network in `graph` further, most often on the harmless uploads that it flags."""
    torch.manual_seed(0)
    stem, head = load_network(graph)
    pool, rng = _ExamplePool(clips, boxes, work_directory, progress), np.random.default_rng(0)
    probabilities = compute_sampling_probabilities(clips)
    strata = ((get_source_set(clip), get_category(clip)) for clip in clips)
    mined = [index for index, stratum in enumerate(strata) if stratum == (UPLOADS, "harmless")]
    weights = np.full(len(mined), MIN_MINING_WEIGHT)
    for row, index in enumerate(mined):
        progress("Mining", row, len(mined))
        features = stem.extract_features(pool.sample_windows([index] * MINING_EXAMPLE_COUNT, rng))
        weights[row] += head(features.float())[0].sigmoid().max().item()
    probabilities[mined] *= weights / weights.mean()
    indices = rng.choice(len(clips), example_count, p=probabilities / probabilities.sum())
    dataset = pool.load_dataset(indices, {clip.columns["fold"] for clip in clips}, stem)
    windows = pool.sample_windows(indices[:CALIBRATION_EXAMPLE_COUNT], rng)
    restore_batch_norm(head, stem.extract_features(windows).float())
    for fraction in train_epoch(head, dataset, FINE_TUNING_LEARNING_RATE):
        progress("Fine-tuning", fraction, 1)
    return stem, head
