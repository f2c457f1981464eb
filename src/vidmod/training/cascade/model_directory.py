"""Writes self-contained cascade model directories, which later releases can still load."""

from pathlib import Path
from typing import Any

from vidmod.detect.metadata import GRAPH_FILE, METADATA_FILE, ModelMetadata
from vidmod.detect.models import Model
from vidmod.detect.networks.heads import HEADS_FILE, Heads
from vidmod.detect.networks.image_encoder import IMAGE_ENCODER_FILE
from vidmod.detect.networks.object_detector import OBJECT_DETECTOR_FILE
from vidmod.detect.networks.video_encoder import VIDEO_ENCODER_FILE
from vidmod.errors import OutputError, UsageError
from vidmod.training.data.provenance import record_training_files
from vidmod.utils.files import hash_file, write_atomically


def load_base_model(name: str | Path, output_directory: Path) -> Model:
    """Find the cascade model `name`, and fail before any work if `output_directory` is in use."""
    base = Model.find(name)
    if base.metadata.kind != "cascade":
        detail = "is not the default model or one derived from it, so it cannot be extended"
        raise UsageError(detail, path=name, code="not_cascade_model")
    is_file = output_directory.exists() and not output_directory.is_dir()
    if is_file or (output_directory / METADATA_FILE).exists():
        detail = "already exists; choose another directory"
        raise OutputError(detail, path=output_directory, code="output_exists")
    return base


def save_model(
    directory: Path,
    metadata: ModelMetadata,
    heads: Heads,
    motion_graph: Path,
    graph_directory: Path,
) -> None:
    """Write a model to `directory`, copying `motion_graph` and the graphs in `graph_directory`."""
    names = [
        IMAGE_ENCODER_FILE,
        OBJECT_DETECTOR_FILE,
        *([] if heads.video_head is None else [VIDEO_ENCODER_FILE]),
    ]
    for source, name in [(motion_graph, GRAPH_FILE), *((graph_directory / n, n) for n in names)]:
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(source.read_bytes())
    heads.save(directory)
    # A model's identity is the hash of its metadata, which must therefore depend on the heads.
    recipe = metadata.recipe | {"heads": hash_file(directory / HEADS_FILE)[:16]}
    metadata.replace(graph=GRAPH_FILE, recipe=recipe).save(directory)


def save_derived_model(
    base: Model, directory: Path, heads: Heads, recipe: dict[str, Any], **fields: Any
) -> None:
    """Copy `base` to `directory` with new `heads`, added `recipe` entries and metadata `fields`."""
    name = directory.resolve().name
    metadata = base.metadata.replace(name=name, recipe=base.metadata.recipe | recipe, **fields)
    save_model(directory, metadata, heads, base.directory / base.metadata.graph, base.directory)
    record_training_files(directory, [], base.directory)
