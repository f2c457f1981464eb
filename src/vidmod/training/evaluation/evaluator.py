"""Measures a model on labeled videos or images by scanning them as `vidmod scan` does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from vidmod import api
from vidmod.errors import InputError
from vidmod.options.models import StyleOptions
from vidmod.redact import Redactor, rasterize_regions
from vidmod.report import Region, Report
from vidmod.training.data.boxes import compute_coverage
from vidmod.training.data.clips import Clip, FrameBoxes, read_boxed_frames
from vidmod.training.data.dataset import warn_skipped
from vidmod.training.data.tables import format_markdown, write_csv
from vidmod.training.evaluation import events, plots, results
from vidmod.training.evaluation.results import ScannedClip
from vidmod.utils.progress import Progress, ignore_progress


def measure_clip(clip: Clip, report: Report, boxes: FrameBoxes) -> ScannedClip:
    """Compare `report` with the label and events of `clip`, and its masks with `boxes`."""
    redactor, coverages = Redactor(report.get_redactions(), StyleOptions()), []
    for frame, expected in read_boxed_frames(clip.path, boxes):
        box_fraction = rasterize_regions(
            [Region.from_box(box) for box in expected], frame.size
        ).mean()
        coverage = compute_coverage(redactor.render_mask(frame.size, frame.time), expected)
        coverages.append((coverage, float(box_fraction)))
    duration = report.media.duration if report.media and not report.media.is_still else 0
    scores = report.scores
    flagged = {s.category for s in report.traces if scores[s.category] >= report.get_threshold(s)}
    categories = [segment.category for segment in report.segments]
    scan = ScannedClip(clip, duration, scores, flagged, categories, coverages, report.sha256 or "")
    event_ranges = _resolve_event_ranges(scan, report)
    for series in report.traces if duration else []:
        true_ranges = (event_ranges or None) if scan.true_category == series.category else []
        sweep = events.sweep_thresholds(report, series, true_ranges, duration)
        scan.sweeps[series.category] = sweep
        scan.event_counts[series.category] = sweep[report.get_threshold(series)]
    return scan


def _resolve_event_ranges(scan: ScannedClip, report: Report) -> list[events.EventRange]:
    clip, duration = scan.clip, scan.duration_seconds
    try:
        if clip.events and not scan.true_category:
            raise ValueError(f"its label {clip.label!r} is not a category")
        segments = [event.to_segment(report.media) for event in clip.events]
        if late := [segment.start for segment in segments if segment.start >= duration]:
            raise ValueError(f"one starts at {late[0]:g} s, after the end at {duration:g} s")
    except ValueError as error:
        raise InputError(f"has events, but {error}", path=clip.path, code="invalid_event") from None
    return [(segment.start, min(segment.end, duration)) for segment in segments]


def scan_clips(
    clips: Sequence[Clip],
    boxes: Mapping[Path, FrameBoxes],
    progress: Progress = ignore_progress,
    **options: Any,
) -> list[ScannedClip]:
    """Scan `clips` with `options` and measure each. Skip an unreadable one with a warning."""
    scans = []
    for index, clip in enumerate(clips):
        progress("Evaluating", index, len(clips))
        try:
            report = api.scan(clip.path, **options)
            scans.append(measure_clip(clip, report, boxes.get(clip.path.resolve(), {})))
        except InputError as error:
            warn_skipped(error.format_with_flags())
    if not scans:
        raise InputError("none of the clips could be read", code="no_clips")
    return scans


def summarize_clips(
    scans: Sequence[ScannedClip],
    output: Path | None = None,
    max_alarms_per_hour: float = events.DEFAULT_FALSE_ALARMS_PER_HOUR,
) -> str:
    """Return the result tables of `scans`, and save them with the scores and plots in `output`."""
    tables = results.build_tables(scans)
    if output:
        for name, table in tables.items():
            results.save_table(output / name, table)
        scores = [{"path": str(s.clip.path), "label": s.clip.label} | s.scores for s in scans]
        write_csv(output / "scores.csv", scores)
        _save_plots(scans, output)
    recommendations = events.recommend_thresholds(tables.get("thresholds", []), max_alarms_per_hour)
    return "\n\n".join([*map(format_markdown, tables.values()), *recommendations])


def _save_plots(scans: Sequence[ScannedClip], output: Path) -> None:
    roc, calibration = {}, {}
    for category, set_name, _, truth, scores in results.generate_subsets(scans):
        if not truth.all():
            name = f"{category}: {set_name}"
            roc[name] = roc_curve(truth, scores)[:2]
            calibration[name] = calibration_curve(truth, scores, n_bins=5)[::-1]
    if roc:
        charts = {("false alarm rate", "recall"): roc, ("score", "fraction positive"): calibration}
        plots.plot_unit_curves(output / "detection.png", charts)
    if coverages := [coverage for scan in scans for coverage, _ in scan.coverages]:
        plots.plot_coverage(output / "coverage.png", *np.array(coverages).T)
