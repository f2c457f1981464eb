"""The training configuration: composed by Hydra from `configs/`, then validated."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from hydra.utils import instantiate
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from vidmod.errors import UsageError, describe_unknown
from vidmod.report import UnitInterval
from vidmod.utils.schema import Schema

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
# This package's names in releases 0.1.0 and 0.2.0, which stored them in the loss's `_target_`.
_LEGACY_PACKAGES = ("vidmod.learn", "vidmod.learn.published")
_PACKAGE = "vidmod.training.frame_classifier"


class Backbone(Schema):
    name: str
    architecture: Literal["alexnet", "vgg16", "inception_v3", "resnet18", "resnet50", "resnet152"]
    weights: str = Field(description="A hub repository, `torchvision` or `random`")
    hidden_layers: bool = Field(True, description="Keep AlexNet's or VGG's hidden layers")
    input_size: PositiveInt
    batch_size: PositiveInt
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)


class Head(Schema):
    kind: Literal["linear", "concat"]
    width: PositiveInt = 512
    dropout: tuple[UnitInterval, UnitInterval] = (0, 0)


class Augmentation(Schema):  # its repr, with the class name, is part of feature cache keys
    steps: list[dict[str, Any]]


class Recipe(Schema):
    """See `configs/train.yaml`. The field names and their order are part of checkpoint names."""

    backbone: Backbone
    head: Head
    augmentation: Augmentation
    loss: dict[str, Any]
    optimizer: dict[str, Any]
    rates: dict[str, PositiveFloat] = Field(min_length=1)  # learning rates, by block
    epochs: PositiveInt
    batch_size: PositiveInt
    slow_after: PositiveInt | None
    stop_after: PositiveInt | None
    input_size: int = Field(gt=0, le=2048)
    views: NonNegativeInt
    precision: Literal["auto", "float32", "bfloat16"]
    label_noise: UnitInterval
    seed: int = Field(ge=0, lt=2**32)

    @model_validator(mode="after")
    def _check_batch_size(self) -> Self:
        if self.batch_size < 2 and (self.head.kind == "concat" or set(self.rates) != {"head"}):
            raise ValueError("batch_size must be at least 2 to train batch normalization")
        return self

    @property
    def uses_feature_cache(self) -> bool:
        """Features are constant between epochs only if every block below the head is frozen."""
        return self.views > 0 and set(self.rates) == {"head"}

    def list_stored_forms(self) -> list[Self]:
        """Return this recipe, followed by its equivalents as earlier releases stored them."""
        _, package, suffix = str(self.loss.get("_target_")).partition(_PACKAGE)
        targets = [legacy + suffix for legacy in _LEGACY_PACKAGES if package]
        return [self, *(self.replace(loss=self.loss | {"_target_": each}) for each in targets)]


def compose_recipe(overrides: Sequence[str] = ()) -> Recipe:
    """Apply the `KEY=VALUE` `overrides` to the defaults. The last value of a repeated key wins."""
    for override in overrides:
        if "=" not in override and not override.startswith("~"):
            raise UsageError(f"{override!r} is not KEY=VALUE, such as epochs=1")
    try:
        with initialize_config_dir(str(CONFIG_DIRECTORY), version_base=None):
            config = OmegaConf.to_container(compose("train", list(overrides)), resolve=True)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise UsageError(describe_unknown(group, name, error.options or [])) from None
    except (HydraException, OmegaConfBaseException) as error:
        for key in (re.split("[.=]", override)[0] for override in overrides):
            if key.isidentifier() and key not in (keys := ["recipe", *Recipe.model_fields]):
                raise UsageError(describe_unknown("key", key, keys)) from None
        raise UsageError(f"{' '.join(overrides)}: {str(error).splitlines()[0]}") from None
    return Recipe.parse(config, UsageError)


def instantiate_target(config: dict[str, Any]) -> Any:
    """Call the `_target_` of `config` with its other entries as keyword arguments."""
    try:
        return instantiate(config, _convert_="all")
    except HydraException as error:
        raise UsageError(" ".join(str(error).splitlines()[:2])) from None
