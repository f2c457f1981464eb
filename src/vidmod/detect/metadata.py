"""`model.json`: the metadata of a model directory. The field names are its keys."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from vidmod.detect.settings import ModelSettings
from vidmod.errors import ModelError
from vidmod.options.categories import get_category
from vidmod.report import UnitInterval
from vidmod.utils.files import write_text
from vidmod.utils.schema import Schema

METADATA_FILE = "model.json"
GRAPH_FILE = "model.onnx"


class ModelMetadata(Schema):
    format: Literal[1, 2] = 1  # 2 adds `settings`
    kind: Literal["frames", "motion", "cascade"]
    name: str
    classes: list[str]
    categories: dict[str, str] = Field({}, description="Report categories by class")
    thresholds: dict[str, UnitInterval] = Field({}, description="By category")
    doubts: dict[str, UnitInterval] = Field({}, description="Review thresholds by category")
    unvalidated: list[str] = Field([], description="Categories whose recall was not measured")
    graph: str = Field(GRAPH_FILE, description="Relative to the directory")
    input_size: int
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[float, float, float] = (1, 1, 1)
    licence: str
    metrics: dict[str, Any] = {}
    recipe: dict[str, Any] = Field({}, description="How it was trained")
    settings: ModelSettings = ModelSettings()

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.read(directory / METADATA_FILE, ModelError)

    def save(self, directory: Path) -> None:
        """Write the latest format to `directory`, with every setting spelled out."""
        content = self.replace(format=2).model_dump_json(indent=2)
        write_text(directory / METADATA_FILE, content + "\n")

    def get_threshold(self, category: str) -> float:
        return self.thresholds.get(category, 0.5)

    def get_still_threshold(self, category: str) -> float:
        """Return the threshold of `category` for a still image."""
        has_objects = self.kind == "cascade" and get_category(category).object_prompts
        factor = self.settings.objects.still_threshold_factor if has_objects else 1
        return factor * self.get_threshold(category)
