"""Measures whether blurring the Grad-CAM region stops a frame from being classified as violent."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vidmod.detect.frame_classifier import FrameModel
from vidmod.errors import InputError, ModelError
from vidmod.media import Frame
from vidmod.options.models import Options
from vidmod.redact import rasterize_regions, redact_image
from vidmod.report import Region
from vidmod.training.data.dataset import Dataset, warn_if_few_groups
from vidmod.training.data.labels import get_violence_indices
from vidmod.training.evaluation import plots
from vidmod.training.evaluation.metrics import bootstrap_metric, compute_recall
from vidmod.training.evaluation.results import save_table
from vidmod.training.frame_classifier.evaluate import get_regions, match_classes, select_test_set
from vidmod.utils.files import check_overwrite
from vidmod.utils.progress import Progress, ignore_progress

DEFAULT_KERNEL_SIZES = (10, 20, 25, 35, 50)


def run_ablation(
    model_directory: Path,
    dataset_path: Path,
    output: Path,
    kernel_sizes: Sequence[int],
    options: Options,
    progress: Progress = ignore_progress,
) -> str:
    """Blur each violent test image with each of `kernel_sizes`, and classify it again.

    The control blurs a random box of equal area. Save the table and plot in `output`, and return
    the table.
    """
    check_overwrite(output / "ablation.csv", [], force=options.write.force)
    styles = {str(size): options.style.replace(kernel=size) for size in [*kernel_sizes, "auto"]}
    model = FrameModel(model_directory, options.scan.device)
    dataset = Dataset.load(dataset_path, progress)
    if not (positive := get_violence_indices(model.metadata.classes, model.metadata.categories)):
        message = f"has no violence class among {', '.join(model.metadata.classes)}"
        raise ModelError(message, path=model_directory, code="no_violence_class")
    indices = match_classes(dataset, model.metadata)
    samples = [s for s in select_test_set(dataset, model_directory) if indices[s.label] in positive]
    if not samples:
        raise InputError("has no violent test image", path=dataset_path, code="empty_split")

    rng, scores, areas = np.random.default_rng(0), [], []
    for index, sample in enumerate(samples):
        progress("Blurring and classifying", index, len(samples))
        frame = dataset.read_frame(sample)
        image, prediction = frame.to_rgb(*frame.size), model.predict_frame(frame)
        regions = get_regions(model, prediction, "violence", options.decide.mask or "outline")
        area = float(rasterize_regions(regions, frame.size).mean())
        control = [create_random_region(area, rng)]
        blurred = [redact_image(image, regions, style) for style in styles.values()]
        blurred.append(redact_image(image, control, styles["auto"]))
        predictions = [
            prediction,
            *(model.predict_frame(Frame.from_array(each)) for each in blurred),
        ]
        scores.append([model.score_category(each, "violence")[0] for each in predictions])
        areas.append([0, *[area] * len(styles), rasterize_regions(control, frame.size).mean()])

    names, scores_by_blur = ["none", *styles, "random"], np.transpose(scores)
    is_negative = scores_by_blur < model.metadata.get_threshold("violence")
    was_flagged, groups = ~is_negative[0], [sample.group for sample in samples]
    warn_if_few_groups({"flagged violence": np.array(groups)[was_flagged].tolist()})
    flip_rates = [bootstrap_metric(compute_recall, groups, was_flagged, row) for row in is_negative]
    table = [
        {
            "kernel": name,
            "images": len(samples),
            "now non-violent": int(is_negative[row].sum()),
            "flagged before": int(was_flagged.sum()),
            "flipped": int(is_negative[row, was_flagged].sum()),
            "share flipped": flip_rates[row],
            "mean score": float(scores_by_blur[row].mean()),
            "frame hidden": float(np.mean(areas, axis=0)[row]),
        }
        for row, name in enumerate(names)
    ]
    charts = {model.metadata.name: {"": dict(zip(names, flip_rates, strict=True))}}
    labels = "blur kernel (pixels)", "fraction of flagged frames flipped"
    plots.plot_bars(output / "ablation.png", charts, *labels)
    return save_table(output / "ablation", table)


def create_random_region(area: float, rng: np.random.Generator) -> Region:
    """Return a box of random aspect ratio and position that covers the fraction `area`."""
    area = max(area, 1e-6)
    width = math.exp(rng.uniform(math.log(area), 0) / 2) * area**0.25
    height = min(area / width, 1)
    left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
    return Region.from_box((left, top, min(left + width, 1), min(top + height, 1)))
