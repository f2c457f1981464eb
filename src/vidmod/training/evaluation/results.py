"""The result tables of a detector on labeled clips, with confidence intervals by source group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from vidmod.training.data.boxes import Coverage
from vidmod.training.data.clips import Clip, get_source_set
from vidmod.training.data.labels import find_category
from vidmod.training.data.tables import Table, format_markdown, write_csv
from vidmod.training.evaluation import events, metrics
from vidmod.training.evaluation.events import compute_event_metrics
from vidmod.training.evaluation.metrics import Array, bootstrap_metric, compute_mean
from vidmod.utils.files import write_text


@dataclass(frozen=True)
class ScannedClip:
    """The measured result of scanning one labeled clip."""

    clip: Clip
    duration_seconds: float  # 0 for an image
    scores: dict[str, float]
    flagged_categories: set[str]  # those whose score reaches the threshold
    segment_categories: list[str]  # the category of each segment
    coverages: list[tuple[Coverage, float]]  # per boxed frame, with the fraction of it in boxes
    sha256: str = ""
    sweeps: dict[str, events.Sweep] = field(default_factory=dict)  # by category; videos only
    event_counts: dict[str, events.EventCounts] = field(default_factory=dict)  # at the threshold

    @property
    def true_category(self) -> str | None:
        """The category that the clip's label names, or None for a harmless clip."""
        return find_category(self.clip.label, [*self.scores, "combat_sport"])


type Scans = Sequence[ScannedClip]


def compute_auc(truth: Array, scores: Array) -> float:
    """Return the area under the ROC curve. scikit-learn's function is too slow to bootstrap."""
    pair_count = truth.sum() * (~truth).sum()
    u_statistic = rankdata(scores)[truth].sum() - np.arange(truth.sum() + 1).sum()
    return float(u_statistic / pair_count) if pair_count else np.nan


def compute_calibration_error(truth: Array, scores: Array) -> float:
    """Return the expected calibration error of `scores`, over ten bins."""
    bins = (scores * 10).astype(int).clip(max=9)
    return float(abs(np.bincount(bins, scores - truth)).sum() / len(scores))


def compute_detection_metrics(
    groups: Sequence[str], truth: Array, scores: Array, flagged: Array
) -> dict[str, object]:
    """Return clip-level metrics. `truth` and `flagged` are boolean, with an entry per clip."""
    group_count = min(len(set(np.array(groups)[side])) for side in (truth, ~truth))
    arguments = groups, truth, flagged
    return {
        "positive": int(truth.sum()),
        "harmless": int((~truth).sum()),
        "accuracy": bootstrap_metric(metrics.compute_accuracy, *arguments),
        "AUC": bootstrap_metric(compute_auc, groups, truth, scores, trial_count=group_count),
        "recall": bootstrap_metric(metrics.compute_recall, *arguments),
        "false alarms a clip": bootstrap_metric(metrics.compute_false_alarm_rate, *arguments),
    }


def group_by_source_set(scans: Scans) -> Iterator[tuple[str, Scans]]:
    """Yield each source set's name and scans, and then `all`, unless there is exactly one set."""
    names = sorted({get_source_set(scan.clip) for scan in scans} - {"all"})
    yield from ((name, [s for s in scans if get_source_set(s.clip) == name]) for name in names)
    if len(names) != 1:
        yield "all", scans


def generate_subsets(scans: Scans) -> Iterator[tuple[str, str, Scans, Array, Array]]:
    """Yield (category, set name, scans, truth, scores), of that category's and harmless clips."""
    for category in scans[0].scores:
        relevant = [scan for scan in scans if scan.true_category in (category, None)]
        for name, subset in group_by_source_set(relevant):
            truth = np.array([scan.true_category == category for scan in subset], bool)
            if truth.any():
                yield category, name, subset, truth, np.array([s.scores[category] for s in subset])


def _get_groups(scans: Scans) -> list[str]:
    return [scan.clip.group for scan in scans]


def _build_detection_table(scans: Scans) -> Table:
    table = []
    for category, name, subset, truth, scores in generate_subsets(scans):
        groups = _get_groups(subset)
        flagged = np.array([category in scan.flagged_categories for scan in subset])
        counts = [scan.event_counts.get(category) for scan in subset]
        alarm_counts = np.array([each.false_alarm_count if each else 0 for each in counts])
        hours = np.array([each.harmless_seconds / 3600 if each else 0 for each in counts])
        table.append(
            {"category": category, "set": name}
            | compute_detection_metrics(groups, truth, scores, flagged)
            | {"false alarms an hour": metrics.bootstrap_rate(groups, alarm_counts, hours)}
            | {"calibration error": compute_calibration_error(truth, scores)}
        )
    return table


def _build_event_table(scans: Scans) -> Table:
    return [
        {"category": category, "set": name, "events": sum(len(s.clip.events) for s in timed)}
        | compute_event_metrics(_get_groups(timed), [s.event_counts[category] for s in timed])
        for category, name, subset, *_ in generate_subsets(scans)
        if (timed := [scan for scan in subset if scan.clip.events and scan.event_counts])
    ]


def _build_threshold_table(scans: Scans) -> Table:
    """Pool all sets, for violence and each labeled category, if there is harmless video."""
    table: list[Mapping[str, object]] = []
    for category in scans[0].scores:
        videos = [s for s in scans if s.true_category in (category, None) and category in s.sweeps]
        is_relevant = category == "violence" or any(scan.true_category for scan in videos)
        if is_relevant and any(scan.event_counts[category].harmless_seconds for scan in videos):
            sweeps = [scan.sweeps[category] for scan in videos]
            table += events.build_threshold_table(category, _get_groups(videos), sweeps)
    return table


def _build_label_table(scans: Scans) -> Table:
    """List each label's category, and the fraction of its clips that each category flags."""
    table: list[dict[str, object]] = []
    for name, subset in group_by_source_set(scans):
        for label in sorted({scan.clip.label for scan in subset}):
            clips = [scan for scan in subset if scan.clip.label == label]
            groups, flagged = _get_groups(clips), [bool(s.segment_categories) for s in clips]
            hits = {c: [c in s.flagged_categories for s in clips] for c in clips[0].scores}
            table.append(
                {"set": name, "label": label, "read as": clips[0].true_category or "harmless"}
                | {"count": len(clips), "flagged": bootstrap_metric(compute_mean, groups, flagged)}
                | {category: float(np.mean(values)) for category, values in hits.items()}
            )
    return table


def _build_coverage_table(scans: Scans) -> Table:
    table, names = [], ("boxes covered", "frame hidden", "frame in boxes")
    for set_name, subset in group_by_source_set([scan for scan in scans if scan.coverages]):
        flagged = [scan for scan in subset if scan.segment_categories]
        for selection, clips in (("all", subset), ("flagged", flagged)):
            if rows := [(s.clip.group, *c, area) for s in clips for c, area in s.coverages]:
                groups, *columns = zip(*rows, strict=True)
                means = (bootstrap_metric(compute_mean, groups, column) for column in columns)
                row = {"set": set_name, "clips": selection, "frames": len(rows)}
                table.append(row | dict(zip(names, means, strict=True)))
    return table


def build_tables(scans: Scans) -> dict[str, Table]:
    """Return each result table that has rows, by name."""
    tables = {
        "labels": _build_label_table(scans),
        "detection": _build_detection_table(scans),
        "events": _build_event_table(scans),
        "coverage": _build_coverage_table(scans),
        "thresholds": _build_threshold_table(scans),
    }
    return {name: table for name, table in tables.items() if table}


def save_table(stem: Path, table: Table) -> str:
    """Write `stem`.csv, with three columns per interval, and `stem`.md. Return the Markdown."""

    def expand_cell(name: str, value: object) -> Iterator[tuple[str, object]]:
        if isinstance(value, metrics.ConfidenceInterval):
            return zip([name, f"{name} low", f"{name} high"], value, strict=True)
        return iter([(name, value)])

    rows = [dict(cell for item in row.items() for cell in expand_cell(*item)) for row in table]
    write_csv(stem.with_name(f"{stem.name}.csv"), rows)
    text = format_markdown(table)
    write_text(stem.with_name(f"{stem.name}.md"), text + "\n")
    return text
