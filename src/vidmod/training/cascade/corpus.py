"""The default model's training data: categories, sample weights and cross-validation splits."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from vidmod.training.data.boxes import read_boxes
from vidmod.training.data.clips import Clip, get_source_set, read_clips
from vidmod.training.data.labels import find_category

EVERYDAY = "everyday"  # the dataset of long harmless videos, which is never left out
UPLOADS = "uploads"  # the dataset that only fine-tuning uses
BALANCING_EXPONENT = 0.6  # 0 weights all clips equally, and 1 all (dataset, category) pairs


def get_category(clip: Clip) -> str:
    """Return `violence`, `combat_sport` or `harmless`."""
    category = find_category(clip.label, ["combat_sport"])
    return category if category in ("violence", "combat_sport") else "harmless"


def compute_balancing_weights(clips: Sequence[Clip]) -> NDArray[np.float64]:
    """Return a weight per clip, with mean 1, so that a clip's dataset predicts its label less."""
    strata = [(get_source_set(clip), get_category(clip)) for clip in clips]
    sizes = Counter(strata)
    weights = np.array([sizes[stratum] ** -BALANCING_EXPONENT for stratum in strata])
    return np.asarray(weights / weights.mean())


def is_training_image(image: Clip) -> bool:
    return crc32(image.path.name.encode()) % 2 == 0


@dataclass(frozen=True)
class CrossValidationSplit:
    """Holds out the clips of `fold`, or none if `fold` is None."""

    fold: str | None = None

    def __str__(self) -> str:
        return "all" if self.fold is None else f"fold-{self.fold}"

    def is_training_clip(self, clip: Clip) -> bool:
        return self.fold is None or clip.columns["fold"] != self.fold


FOLD_SPLITS = [CrossValidationSplit(fold) for fold in "01234"]


def assign_folds(images: Sequence[Clip], dataset: str | None = None) -> list[Clip]:
    """Assign `images` to the folds in rotation, and to `dataset` (by default, their label)."""
    return [
        replace(image, columns={"set": dataset or image.label, "fold": str(i % len(FOLD_SPLITS))})
        for i, image in enumerate(images)
    ]


def sample_clips(clips: Iterable[Clip], count: int | None = None) -> list[Clip]:
    """Return `count` of `clips`, or all of them, in a fixed pseudorandom order."""
    return sorted(clips, key=lambda clip: crc32(clip.path.name.encode()))[:count]


def read_restored_clips(table_path: Path, footage_directory: Path) -> list[Clip]:
    """List the clips of the CSV file `table_path`, whose paths are in `footage_directory`."""
    return [
        replace(clip, path=footage_directory / clip.path.relative_to(table_path.parent))
        for clip in read_clips(table_path)
    ]


class Corpus:
    """The labeled videos and images in `data_directory`.

    It contains clips.csv, harmless.csv and stills.csv (path, label, group, set, fold), boxes.csv
    and images/. The paths in harmless.csv are relative to `everyday_directory`.
    """

    def __init__(self, data_directory: Path, everyday_directory: Path) -> None:
        self.clips = read_clips(data_directory / "clips.csv")
        self.boxes = read_boxes(data_directory / "boxes.csv")
        self.everyday_videos = [
            replace(clip, columns=clip.columns | {"set": EVERYDAY, "part": clip.columns["set"]})
            for clip in read_restored_clips(data_directory / "harmless.csv", everyday_directory)
        ]
        self.videos = self.clips + self.everyday_videos
        self.stills = [
            replace(clip, columns=clip.columns | {"set": "stills"})
            for clip in read_clips(data_directory / "stills.csv")
            if clip.columns["set"] == "fight"
        ]
        images = read_clips(data_directory / "images")
        images = [image for image in images if image.label in ("photo", "artwork")]
        self.training_images = [image for image in images if is_training_image(image)]
        self.test_images = [image for image in images if not is_training_image(image)]
