"""Runs the categories that have a package of their own, independently of the model directory."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol, Self, cast

from vidmod.detect.base import Scorer
from vidmod.errors import create_missing_extra_error
from vidmod.media import MediaSource
from vidmod.options.categories import DetectorPackage, get_category
from vidmod.options.models import ScanOptions


class ScorerModule(Protocol):
    """The module that a `DetectorPackage` names. Importing it must load no network."""

    THRESHOLD: float

    def describe_settings(self, options: ScanOptions) -> str:
        """Return whatever determines the scores, except the word list. A change causes a rescan."""

    def create_scorer(self, options: ScanOptions, source: MediaSource | None) -> Scorer:
        """Load the networks, and return a scorer of `source`: None for a stream or a warm-up."""


@dataclass(frozen=True)
class OptionalDetector:
    """The detector of one such category. A scan plan uses it like a `Model`."""

    category: str
    package: DetectorPackage
    options: ScanOptions

    @classmethod
    def find(cls, category: str, options: ScanOptions) -> Self:
        """Return the detector of `category`. Raises `UsageError` if its extra is not installed."""
        package = get_category(category).package
        assert package
        for name in package.requirements:
            if not find_spec(name):
                raise create_missing_extra_error(name, category)
        return cls(category, package, options)

    @property
    def identity(self) -> str:
        digest = hashlib.sha256(self._module.describe_settings(self.options).encode())
        return f"{self.category}@{digest.hexdigest()[:12]}"

    def get_lowest_threshold(self, category: str) -> float:
        return self._module.THRESHOLD

    def load(self, device: str) -> Self:
        return self

    def warm_up(self, categories: Collection[str]) -> None:
        self.open_scorer(None)

    def open_scorer(self, source: MediaSource | None) -> Scorer:
        return self._module.create_scorer(self.options, source)

    @property
    def _module(self) -> ScorerModule:
        return cast(ScorerModule, import_module(self.package.module))
