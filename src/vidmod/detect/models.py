"""Finds and loads model directories, and assigns each requested category to a model."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import Self

from vidmod.detect.base import Detector
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.frame_classifier import FrameModel
from vidmod.detect.metadata import METADATA_FILE, ModelMetadata
from vidmod.detect.people import network as people_network
from vidmod.detect.violence.scorer import MotionModel
from vidmod.errors import UsageError, describe_unknown
from vidmod.options.categories import CATEGORIES, MODEL_CATEGORIES, get_family_members
from vidmod.options.models import Device
from vidmod.utils.files import hash_file

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "models"
BUNDLED_MODELS = {name: BUNDLED_DIRECTORY / name for name in ("default", "offline")}
_DETECTORS_BY_KIND: dict[str, Callable[[Path, Device], Detector]] = {
    "frames": FrameModel,
    "motion": MotionModel,
    "cascade": CascadeModel,
}
_load_lock = Lock()


@dataclass(frozen=True)
class Model:
    """A model directory whose networks are not loaded."""

    directory: Path
    metadata: ModelMetadata

    @classmethod
    def find(cls, name: str | Path, option: str | None = "model") -> Self:
        """Return the bundled model called `name`, or else the model in the directory `name`."""
        directory = BUNDLED_MODELS.get(str(name), Path(name))
        if not (directory / METADATA_FILE).is_file():
            hint = describe_unknown("model", str(name), BUNDLED_MODELS)
            detail = f"no {directory / METADATA_FILE}, and {hint}"
            raise UsageError(detail, option=option, code="unknown_model")
        return cls(directory.resolve(), ModelMetadata.load(directory))

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys([*self.metadata.thresholds, *self.metadata.categories.values()]))

    @property
    def default_categories(self) -> list[str]:
        return ["violence"] if self.metadata.kind == "cascade" else self.categories

    @property
    def identity(self) -> str:
        """The name and a hash of the metadata, which changes with every training run."""
        digest = hashlib.sha256((self.directory / METADATA_FILE).read_bytes())
        settings = self.metadata.settings
        # The person network chooses these crops.
        if settings.views.max_crop_count or settings.violence.snippets.proposals.contact:
            digest.update(_hash_person_network())
        return f"{self.metadata.name}@{digest.hexdigest()[:12]}"

    def get_lowest_threshold(self, category: str) -> float:
        """Return the lowest default threshold of `category` that any input can get."""
        return self.metadata.get_still_threshold(category)

    def load(self, device: Device) -> Detector:
        with _load_lock:
            return _load_detector(self.directory, self.metadata.kind, device, self.identity)


@cache
def _hash_person_network() -> bytes:
    return hash_file(people_network.GRAPH_PATH).encode()


@lru_cache(maxsize=4)
def _load_detector(directory: Path, kind: str, device: Device, identity: str) -> Detector:
    """`identity` is part of the cache key, so that a retrained model is loaded again."""
    return _DETECTORS_BY_KIND[kind](directory, device)


def find_models(name: str | Path) -> list[Model]:
    """Return the model `name` and, if it is a frame classifier, the default model as a fallback."""
    model = Model.find(name)
    return [model, Model.find("default")] if model.metadata.kind == "frames" else [model]


def assign_categories(models: list[Model], names: Iterable[str]) -> list[tuple[Model, list[str]]]:
    """Assign each of `names`, with its family, to the first of `models` that supports it."""
    known = [*MODEL_CATEGORIES, *(category for model in models for category in model.categories)]
    owners: dict[str, Model] = {}
    for name in (name for item in names for name in (known if item == "all" else [item])):
        if name not in known:
            message = describe_unknown("category", name, {*known, *CATEGORIES, "all"})
            raise UsageError(message, option="detect", code="unknown_category")
        if not (model := next((m for m in models if name in m.categories), None)):
            message = f"the {models[0].metadata.name} model cannot check for {name}"
            raise UsageError(message, code="unsupported_category")
        owners |= {
            c: model for c in get_family_members(name) if c in model.categories and c not in owners
        }
    assignments = ((model, [c for c in owners if owners[c] is model]) for model in models)
    return [(model, categories) for model, categories in assignments if categories]
