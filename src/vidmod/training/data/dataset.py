"""A labeled image dataset, split by source group."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from vidmod.errors import InputError
from vidmod.media import Frame, open_media
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.splits import SPLITS, Split, split_clips
from vidmod.training.data.tables import Table
from vidmod.utils.files import hash_file, write_text
from vidmod.utils.progress import Progress, ignore_progress
from vidmod.utils.schema import Schema

MANIFEST_FILENAME = "manifest.json"
MIN_GROUP_COUNT = 10  # with fewer groups, a true recall of 0.7 can give a perfect result


class TrainingWarning(UserWarning):
    """A warning that the command line shows, although nothing failed."""


class SkippedInputWarning(TrainingWarning):
    """One input failed, and the operation continues without it."""


def warn_skipped(reason: str) -> None:
    """Issue a `SkippedInputWarning`. `reason` names the input and its error."""
    warnings.warn(f"skipped {reason}", SkippedInputWarning, stacklevel=2)


def warn_if_few_groups(groups_by_label: Mapping[str, Collection[str]]) -> None:
    """Warn if a label was tested on fewer than `MIN_GROUP_COUNT` distinct source groups."""
    counts = {label: len(set(groups)) for label, groups in groups_by_label.items()}
    if few := [f"{n} for {label}" for label, n in counts.items() if n < MIN_GROUP_COUNT]:
        message = f"too few sources were tested for reliable metrics: {', '.join(few)}"
        warnings.warn(f"{message}; give at least {MIN_GROUP_COUNT} of each", TrainingWarning, 2)


class Sample(Schema):
    """One image of a dataset, and the video and time in seconds that it was taken from."""

    path: str  # relative to the dataset directory
    label: str
    group: str
    split: Split
    video: str
    video_sha256: str = ""
    time: float = 0


class DatasetManifest(Schema):
    """The `manifest.json` that `vidmod sample` writes."""

    format: Literal[1] = 1
    samples: list[Sample]
    duplicates: int = 0  # the number of near-duplicate frames that were dropped
    skipped: tuple[str, ...] = ()  # the error message of each unreadable video

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.read(directory / MANIFEST_FILENAME, InputError)

    def save(self, directory: Path) -> None:
        write_text(directory / MANIFEST_FILENAME, self.model_dump_json(indent=1) + "\n")

    def count_samples(self) -> Table:
        """Return the number of samples, with a row per class and a column per split."""
        counts = Counter((sample.label, sample.split) for sample in self.samples)
        labels = sorted({label for label, _ in counts})
        return [{"class": label} | {s: counts[label, s] for s in SPLITS} for label in labels]


@dataclass(frozen=True)
class Dataset:
    source: Path
    samples: list[Sample]
    has_stored_split: bool = True  # False if `load` created the split

    @classmethod
    def load(cls, path: Path, progress: Progress = ignore_progress) -> Self:
        """Read the output of `vidmod sample`, a directory of images per class, or a CSV file."""
        if (path / MANIFEST_FILENAME).is_file():
            return cls(path, DatasetManifest.load(path).samples)
        clips = _select_unique_images(read_clips(path), progress)
        if not clips:
            message = "contains no images; for videos, run `vidmod sample` first"
            raise InputError(message, path=path, code="no_images")
        samples = [
            Sample(path=name, label=clip.label, group=clip.group, split=split, video=name)
            for clip, split in zip(clips, split_clips(clips, path), strict=True)
            for name in [str(clip.path.absolute())]
        ]
        return cls(path, samples, any(clip.columns.get("split") for clip in clips))

    @cached_property
    def classes(self) -> list[str]:
        return sorted({sample.label for sample in self.samples})

    @cached_property
    def image_digests(self) -> list[str]:
        """The SHA-256 of each sample's file, which keys its cached features."""
        return [hash_file(self.get_path(sample)) for sample in self.samples]

    @cached_property
    def digest(self) -> str:
        """A hash of every image, label and split. Model directories store it."""
        pairs = zip(self.image_digests, self.samples, strict=True)
        rows = [(digest, sample.label, sample.split) for digest, sample in pairs]
        return hashlib.sha256(repr(rows).encode()).hexdigest()

    def get_path(self, sample: Sample) -> Path:
        return self.source.absolute() / sample.path

    def read_frame(self, sample: Sample) -> Frame:
        return read_first_frame(self.get_path(sample))


def read_first_frame(path: Path) -> Frame:
    with open_media(path) as source:
        return next(source.sample_frames(None))


def _select_unique_images(clips: Sequence[Clip], progress: Progress) -> list[Clip]:
    """Drop unreadable files, and identical copies, which could leak from train into test.

    Return no clips if the first readable file is a video.
    """
    by_digest: dict[str, Clip] = {}
    for index, clip in enumerate(clips):
        progress("Checking images", index, len(clips))
        try:
            with open_media(clip.path) as source:
                if source.media.kind == "image":
                    next(source.sample_frames(None))
            if source.media.kind == "video" and not by_digest:
                return []
            if source.media.kind == "video":
                raise InputError("is a video; use `vidmod sample` for videos", path=clip.path)
            if (original := by_digest.setdefault(hash_file(clip.path), clip)) is not clip:
                warnings.warn(f"ignored {clip.path}, a copy of {original.path}", TrainingWarning, 2)
        except InputError as error:
            warn_skipped(error.format_with_flags())
    return list(by_digest.values())
