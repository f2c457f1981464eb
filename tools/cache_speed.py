"""Time training with and without the feature cache, on the same recipe and images.

    python tools/cache_speed.py DATASET [KEY=VALUE...]

It measures CPU time, so other processes do not affect the result.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from vidmod.training.data.dataset import Dataset
from vidmod.training.data.tables import format_markdown
from vidmod.training.frame_classifier.recipe import compose_recipe
from vidmod.training.frame_classifier.trainer import Trainer, TrainingContext


def measure_training(dataset: Dataset, overrides: list[str]) -> dict[str, object]:
    recipe = compose_recipe(overrides)
    with TemporaryDirectory() as work_directory:
        start = time.process_time()
        trainer = Trainer(dataset, recipe, TrainingContext(Path(work_directory), device="cpu"))
        history, predictions = trainer.fit([sample.split for sample in dataset.samples])
        seconds = time.process_time() - start
    return {
        "views": recipe.views or "no cache",
        "seconds": seconds,
        "validation": max(epoch.validation_accuracy for epoch in history),
        "test": predictions.compute_top_k_accuracy(1),
    }


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    dataset = Dataset.load(Path(sys.argv[1]))
    print(
        format_markdown(
            [measure_training(dataset, [*sys.argv[2:], *extra]) for extra in ([], ["views=0"])]
        )
    )
