"""The training state after an epoch, stored without pickles, and the schedule that it implies."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from vidmod.errors import ModelError
from vidmod.training.frame_classifier.recipe import Recipe
from vidmod.utils.files import write_atomically


class Epoch(NamedTuple):
    training_loss: float
    validation_loss: float
    validation_accuracy: float
    rate_factor: float  # the multiplier of the recipe's learning rates


class History(list[Epoch]):
    """The completed epochs, in order."""

    @property
    def best_epoch(self) -> Epoch:
        """The most accurate epoch. Loss breaks ties, which a small validation set makes common."""
        return max(self, key=lambda epoch: (epoch.validation_accuracy, -epoch.validation_loss))

    def is_finished(self, recipe: Recipe) -> bool:
        return len(self) >= recipe.epochs or self._count_plateau_epochs() == recipe.stop_after

    def get_next_rate_factor(self, recipe: Recipe) -> float:
        """Divide the rates by 10 after every `recipe.slow_after` epochs without improvement."""
        factor, plateau = self[-1].rate_factor if self else 1.0, self._count_plateau_epochs()
        should_decay = recipe.slow_after and plateau and plateau % recipe.slow_after == 0
        return factor / 10 if should_decay else factor

    def _count_plateau_epochs(self) -> int:
        accuracies = [epoch.validation_accuracy for epoch in self]
        return len(self) - 1 - accuracies.index(max(accuracies)) if self else 0


@dataclass
class Checkpoint:
    """The file's tensor keys are `FIELD.NAME`, so the three tensor fields cannot be renamed."""

    history: History = field(default_factory=History)
    latest: dict[str, Tensor] = field(default_factory=dict)  # weights of the trainable blocks
    best: dict[str, Tensor] = field(default_factory=dict)  # the same, at the best epoch
    optimizer: dict[str, Tensor] = field(default_factory=dict)  # by `PARAMETER_INDEX.NAME`

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read `path`, or return an empty checkpoint if it does not exist."""
        checkpoint = cls()
        if path.exists():
            try:
                with safe_open(path, "pt") as file:
                    checkpoint.history += map(Epoch._make, json.loads(file.metadata()["history"]))
                    for key in file.keys():  # noqa: SIM118 (not a dict)
                        field_name, name = key.split(".", 1)
                        getattr(checkpoint, field_name)[name] = file.get_tensor(key)
            except SafetensorError as error:
                message = f"is corrupt ({error}); delete it to restart training"
                raise ModelError(message, path=path, code="corrupt_checkpoint") from None
        return checkpoint

    def save(self, path: Path) -> None:
        tensors = {
            f"{field_name}.{name}": tensor.cpu().contiguous().clone()
            for field_name in ("latest", "best", "optimizer")
            for name, tensor in getattr(self, field_name).items()
        }
        with write_atomically(path) as file:
            file.write_bytes(save(tensors, {"format": "1", "history": json.dumps(self.history)}))
