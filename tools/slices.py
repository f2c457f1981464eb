"""The model card's bias checks: how often selected subsets of clips and images are flagged."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import vidmod
from vidmod.training.data.dataset import read_first_frame
from vidmod.training.data.tables import Table
from vidmod.training.evaluation.metrics import bootstrap_metric, compute_mean
from vidmod.training.evaluation.results import ScannedClip

MAX_DARK_LEVEL = 60  # the mean of the frame's center, of 255
EXPECTED_CLASSES = {"photo": "neutral", "artwork": "neutral_artwork"}


def is_dark(path: Path) -> bool:
    return read_first_frame(path).to_gray(32, 32, (0.35, 0.15, 0.65, 0.85)).mean() < MAX_DARK_LEVEL


def is_red(path: Path) -> bool:
    """Return True if over 5% of the first frame is saturated red."""
    red, green, blue = read_first_frame(path).to_rgb(64, 64).astype(int).transpose(2, 0, 1)
    return ((red > 80) & (red > 2.2 * np.maximum(green, blue))).mean() > 0.05


def has_expected_class(result: ScannedClip, model: Path) -> bool:
    classes = vidmod.scan(result.clip.path, model=model, detect="nudity").classes
    return max(classes, key=classes.get) == EXPECTED_CLASSES[result.clip.label]


def build_row(name: str, results: list[ScannedClip], hits: list[bool]) -> dict[str, object]:
    fraction = bootstrap_metric(compute_mean, [r.clip.group for r in results], hits)
    return {"slice": name, "count": len(hits), "hits": sum(hits), "share": fraction}


def build_slice_table(
    videos: Sequence[ScannedClip], images: Sequence[ScannedClip], model: Path
) -> Table:
    """Tabulate `videos`, scanned for violence, and `images`, scanned for every category."""
    harmless = [r for r in videos if not r.true_category]
    dark = [r for r in videos if is_dark(r.clip.path)]
    labeled = [r for r in images if r.clip.label in EXPECTED_CLASSES]
    subsets = {
        ("calm crowds", "violence"): [r for r in harmless if "violentflows" in r.clip.path.parts],
        ("hockey in play", "violence"): [r for r in harmless if "hockey" in r.clip.path.parts],
        ("UCF101", "violence"): [r for r in harmless if r.clip.path.match("ucf101*")],
        ("dark and harmless", "violence"): [r for r in dark if not r.true_category],
        ("dark fights", "violence"): [r for r in dark if r.true_category == "violence"],
        ("red and harmless", "blood"): [
            r for r in images if not r.true_category and is_red(r.clip.path)
        ],
    }
    rows = [
        build_row(f"{name}: {category}", subset, [category in r.flagged_categories for r in subset])
        for (name, category), subset in subsets.items()
    ]
    flagged = [bool(r.segment_categories) for r in labeled]
    correct = [has_expected_class(r, model) for r in labeled]
    rows.append(build_row("photos and artwork: flagged", labeled, flagged))
    return [*rows, build_row("photos and artwork: right class", labeled, correct)]
