"""Loads augmented training images, and caches the features that a frozen backbone gives them."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import batched
from pathlib import Path

import albumentations
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from vidmod.detect.frame_classifier import preprocess_frame
from vidmod.errors import OutputError
from vidmod.media import Frame
from vidmod.training.data.dataset import Dataset
from vidmod.training.frame_classifier.recipe import Recipe, instantiate_target
from vidmod.utils import resources
from vidmod.utils.progress import Progress

CACHE_VERSION = 1  # part of every key; increase it when the computation of features changes
BATCH_SIZE = 16  # for inference
type Batches = Sequence[Sequence[int]]  # of sample indices


class ViewLoader:
    """Loads a view of an image: a numbered augmentation, or the original for the view None.

    A view is deterministic, given the image, the view number and the recipe.
    """

    def __init__(self, dataset: Dataset, recipe: Recipe, device: torch.device) -> None:
        self._dataset, self._recipe, self._device = dataset, recipe, device
        steps = [instantiate_target(step) for step in recipe.augmentation.steps]
        self._augment = albumentations.Compose(steps) if steps else None

    def get_key(self, index: int, view: int | None) -> str:
        """Return a key that identifies the pixels, given the augmentation and the input size."""
        digest, is_original = self._dataset.image_digests[index], view is None or not self._augment
        return digest if is_original else f"{digest}/{self._recipe.seed}/{view}"

    def __getitem__(self, item: tuple[int, int | None]) -> Tensor:
        index, view = item
        frame = self._dataset.read_frame(self._dataset.samples[index])
        if view is not None and self._augment:
            seed = sha256(self.get_key(index, view).encode()).digest()[:4]
            self._augment.set_random_seed(int.from_bytes(seed))
            frame = Frame.from_array(self._augment(image=frame.to_rgb(*frame.size))["image"])
        return torch.from_numpy(np.array(preprocess_frame(frame, self._recipe.input_size)))

    def load_batches(self, batches: Batches, view: int | None) -> Iterator[Tensor]:
        # On a CPU the network uses every core, so worker processes would not help.
        workers = (
            0 if self._device.type == "cpu" else min(resources.get_core_count(), 8, len(batches))
        )
        items = [[(index, view) for index in batch] for batch in batches]
        generator = torch.Generator()  # so that loading does not consume dropout's random numbers
        loader = DataLoader(self, batch_sampler=items, num_workers=workers, generator=generator)
        return (images.to(self._device) for images in loader)


@dataclass(frozen=True)
class FeatureCache:
    """An SQLite cache. Keys are content hashes, so runs, splits and backbones can share a file."""

    path: Path
    loader: ViewLoader
    extract_features: Callable[[Tensor], Tensor]
    extractor_key: str  # must change whenever the features of a view would change
    progress: Progress

    def load_batches(self, batches: Batches, view: int | None) -> Iterator[Tensor]:
        """Compute and store the missing features of `view`, then yield those of each batch."""
        keys = {index: self._get_key(index, view) for batch in batches for index in batch}
        with self._open_database() as database:
            query = "SELECT 1 FROM features WHERE key = ?"
            missing = [i for i in sorted(keys) if not database.execute(query, [keys[i]]).fetchone()]
            pending = list(batched(missing, BATCH_SIZE))
            stage = "Caching features" if view is None else f"Caching features of view {view + 1}"
            for step, images in enumerate(self.loader.load_batches(pending, view)):
                self.progress(stage, step, len(pending))
                with torch.no_grad(), database:
                    features = self.extract_features(images).cpu().numpy()
                    rows = zip((keys[i] for i in pending[step]), map(bytes, features), strict=True)
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

            query = "SELECT value FROM features WHERE key = ?"
            for batch in batches:
                blobs = [database.execute(query, [keys[index]]).fetchone()[0] for index in batch]
                yield torch.from_numpy(np.stack([np.frombuffer(b, np.float32) for b in blobs]))

    def _get_key(self, index: int, view: int | None) -> bytes:
        text = f"{CACHE_VERSION}/{self.extractor_key}/{self.loader.get_key(index, view)}"
        return sha256(text.encode()).digest()

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        schema = "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value)"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database:
                database.execute(schema)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise OutputError(f"cannot store the feature cache: {error}", path=self.path) from None
