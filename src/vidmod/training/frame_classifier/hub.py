"""Converts a third-party image classifier to a model directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.models import Model
from vidmod.detect.settings import ModelSettings
from vidmod.errors import ModelError, OptionName, UsageError
from vidmod.training.data.labels import get_default_thresholds, resolve_categories
from vidmod.training.frame_classifier.export import export_model
from vidmod.training.frame_classifier.network import Normalize
from vidmod.training.quiet import silence_transformers


class _HubClassifier(nn.Module):
    def __init__(self, model: nn.Module, metadata: ModelMetadata) -> None:
        super().__init__()
        self.normalize, self.model = Normalize(metadata.mean, metadata.std), model

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(pixel_values=self.normalize(images)).logits
        is_multi_label = self.model.config.problem_type == "multi_label_classification"
        return logits.sigmoid() if is_multi_label or logits.shape[1] == 1 else logits.softmax(1)


@silence_transformers()
def import_classifier(
    name: str, output: Path, category_overrides: Mapping[str, str]
) -> ModelMetadata:
    """Export the timm or transformers model `name` to `output`, without running any of its code."""
    try:
        model, loading_info = AutoModelForImageClassification.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ModelError(str(error).strip().splitlines()[0], path=name) from None
    if missing := sorted(loading_info["missing_keys"]):
        raise ModelError(f"not a trained classifier: it has no {missing[0]}", path=name)

    classes = [label for _, label in sorted(model.config.id2label.items())]
    if not (categories := resolve_categories(classes, category_overrides)):
        option, labels = OptionName("category"), ", ".join(classes[:10])
        raise UsageError(t"no label is a category; use {option} LABEL=CATEGORY; labels: {labels}")
    input_size, mean, std = _infer_preprocessing(name, processor)
    defaults = Model.find("default").metadata.settings
    metadata = ModelMetadata(
        kind="frames",
        name=Path(name).name,
        classes=classes,
        categories=categories,
        thresholds=get_default_thresholds(classes, categories),
        unvalidated=sorted(set(categories.values())),
        input_size=input_size,
        mean=mean,
        std=std,
        licence=f"That of {Path(name).name}",
        settings=ModelSettings(sampling=defaults.sampling, views=defaults.views),
    )
    export_model(_HubClassifier(model, metadata), metadata, output)
    return metadata


def _infer_preprocessing(name: str, processor: Any) -> tuple[int, Any, Any]:
    """Measure input size, mean and std on solid colors, since processors name them differently."""

    def process_color(*color: float) -> Tensor:
        image = to_pil_image(torch.tensor(color).view(3, 1, 1).expand(3, 256, 256))
        return processor(image, return_tensors="pt")["pixel_values"][0]

    black, white, red = process_color(0.0, 0, 0), process_color(1.0, 1, 1), process_color(1.0, 0, 0)
    std = 1 / (white - black).mean((1, 2))
    mean = -black.mean((1, 2)) * std
    if not torch.allclose(red.mean((1, 2)) * std + mean, torch.tensor([1.0, 0, 0]), atol=0.01):
        raise ModelError("its input is not normalized RGB", path=name)
    mean, std = (tuple(round(value, 5) for value in each.tolist()) for each in (mean, std))
    return max(black.shape[1:]), mean, std
