"""`vidmod evaluate`: selects the evaluator for a model and its labeled data."""

import mimetypes
from pathlib import Path
from typing import Any

from vidmod.detect.models import Model
from vidmod.errors import InputError
from vidmod.options.models import Options
from vidmod.training.data.boxes import read_boxes
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.dataset import MANIFEST_FILENAME, Dataset, warn_if_few_groups
from vidmod.training.data.provenance import warn_if_trained_on
from vidmod.training.evaluation.evaluator import scan_clips, summarize_clips
from vidmod.training.evaluation.events import DEFAULT_FALSE_ALARMS_PER_HOUR
from vidmod.training.frame_classifier.evaluate import evaluate_dataset
from vidmod.utils.files import check_overwrite
from vidmod.utils.progress import Progress, ignore_progress


def evaluate_model(
    data: Path,
    output: Path | None = None,
    boxes_path: Path | None = None,
    progress: Progress = ignore_progress,
    max_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
    force: bool = False,
    **options: Any,
) -> str:
    """Scan the labeled clips in `data` with `options`, and return the result tables as Markdown.

    The tables and plots are also saved in the directory `output`. `boxes_path` adds mask coverage.
    A frame classifier on images gets the tables of the published methods instead.
    """
    if output:
        for name in ("labels.csv", "summary.csv"):
            check_overwrite(output / name, [], force=force)
    parsed = Options.from_keywords(**options)
    model, clips = Model.find(parsed.scan.model, option=None), _read_test_clips(data)
    is_image = (mimetypes.guess_type(clips[0].path)[0] or "").startswith("image/")
    has_policy = options.keys() & {"detect", "policy", "threshold"}
    if model.metadata.kind == "frames" and is_image and not has_policy:
        mask, device = parsed.decide.mask or "box", parsed.scan.device
        return evaluate_dataset(model.directory, data, output, boxes_path, mask, progress, device)
    boxes = read_boxes(boxes_path) if boxes_path else {}
    if boxes_path and not any(clip.path.resolve() in boxes for clip in clips):
        message = "lists none of the clips; its paths are relative to its own directory"
        raise InputError(message, path=boxes_path, code="no_matching_boxes")
    scans = scan_clips(clips, boxes, progress, **options)
    digests = [(scan.sha256, scan.clip.columns.get("video_sha256", "")) for scan in scans]
    warn_if_trained_on(model.directory, digests)
    groups: dict[str, list[str]] = {}
    for scan in sorted(scans, key=lambda scan: scan.true_category or ""):
        groups.setdefault(scan.true_category or "harmless", []).append(scan.clip.group)
    warn_if_few_groups(groups)
    return summarize_clips(scans, output, max_alarms_per_hour)


def _read_test_clips(data: Path) -> list[Clip]:
    if not (data / MANIFEST_FILENAME).is_file():
        return read_clips(data)
    dataset = Dataset.load(data)
    return [
        Clip(dataset.get_path(s), s.label, s.group, {"video_sha256": s.video_sha256})
        for s in [s for s in dataset.samples if s.split == "test"] or dataset.samples
    ]
