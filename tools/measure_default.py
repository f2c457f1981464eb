"""Print the model card's figures, on the `test` split of the uploads.

    python tools/measure_default.py DATA FOOTAGE WORK [--models NAME...] [--violence-only]

DATA contains uploads.csv, whose paths are relative to FOOTAGE. WORK caches the networks' outputs,
so an interrupted run resumes, and a model with other heads is measured in little time. The layouts
need ffmpeg. The other categories are measured last, by measure_categories.py.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import vidmod
from vidmod import media
from vidmod.cli.terminal import show_progress
from vidmod.detect.models import Model
from vidmod.media.geometry import get_slices
from vidmod.options.models import StyleOptions
from vidmod.postprocess.segmenter import Segmenter
from vidmod.redact import Redactor
from vidmod.report import Rule, ScoreSeries, Segment
from vidmod.training.cascade.corpus import get_category, read_restored_clips, sample_clips
from vidmod.training.cascade.feature_cache import FeatureCache
from vidmod.training.data.clips import Clip
from vidmod.training.data.tables import format_markdown
from vidmod.training.evaluation import layouts
from vidmod.training.evaluation.metrics import bootstrap_rate
from vidmod.utils.geometry import WHOLE_FRAME, Box
from vidmod.utils.progress import Progress

MAX_BRAWL_COUNT = 24  # the sport brawls are all from one source video
LAYOUT_FIGHT_COUNT, LAYOUT_HARMLESS_COUNT = 8, 4  # all of them phone videos
LAYOUTS = ["original", "grid", *layouts.LIGHTING_FILTERS]
GRID_KINDS = {"cctv", "queue", "crowd"}  # of the videos in a grid's other tiles
MIN_COVERAGE = 0.1  # the fraction of a fight's box that a mask covers in a redacted frame
STEP_SECONDS = 0.1


@dataclass(frozen=True)
class ScanResult:
    clip: Clip
    duration_seconds: float
    segments: list[Segment]
    has_borderline: bool

    def measure_redacted_time(self, box: Box, max_seconds: float) -> float:
        """Return the fraction of the first `max_seconds` in which the `box` mask covers `box`."""
        redactor = Redactor(self.segments, StyleOptions())
        times = np.arange(0, min(self.duration_seconds, max_seconds), STEP_SECONDS)
        masks = (redactor.render_mask((48, 48), time, time + 1e-3) for time in times)
        return float(np.mean([m[get_slices(m, box)].mean() >= MIN_COVERAGE for m in masks]))


def compute_scores(path: Path, model: Model, cache_directory: Path) -> ScoreSeries:
    if model.metadata.kind == "cascade":
        return FeatureCache(path, model.load("cpu"), cache_directory).compute_scores()
    if model.directory == Model.find("offline").directory:  # it has the default model's network
        cache = FeatureCache(path, Model.find("default").load("cpu"), cache_directory)
        return cache.compute_motion_scores(model.metadata)
    return vidmod.scan(path, model=model.directory, detect="violence", device="cpu").traces[0]


def scan_video(clip: Clip, path: Path, model: Model, work_directory: Path) -> ScanResult:
    series = compute_scores(path, model, work_directory / "features")
    with media.open_media(path) as source:
        duration = source.media.duration
    segmenter = Segmenter(series, Rule(action="cover"))
    segmenter.push(series)
    segmenter.flush(duration)
    has_borderline = bool(segmenter.get_borderline_segments())
    return ScanResult(clip, duration, segmenter.get_segments(), has_borderline)


def format_count(hits: Sequence[object]) -> str:
    return f"{sum(map(bool, hits))} of {len(hits)}"


def group_by_kind(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    kinds = sorted({clip.columns["kind"] for clip in clips})
    return {kind: [clip for clip in clips if clip.columns["kind"] == kind] for kind in kinds}


class ViolenceMeasurement:
    """Each `measure_*` method returns the values of its figures by name."""

    def __init__(
        self, clips: Sequence[Clip], model: Model, work_directory: Path, progress: Progress
    ) -> None:
        self._model, self._work_directory, self._progress = model, work_directory, progress
        self.harmless = sample_clips(c for c in clips if get_category(c) == "harmless")
        self.fights = group_by_kind(sample_clips(c for c in clips if get_category(c) == "violence"))
        self.fights["sport brawl"] = self.fights["sport brawl"][:MAX_BRAWL_COUNT]

    def _scan_clips(
        self, name: str, clips: Sequence[Clip], get_path: Callable[[Clip], Path] = lambda c: c.path
    ) -> list[ScanResult]:
        results = []
        for index, clip in enumerate(clips):
            self._progress(name, index, len(clips))
            results.append(scan_video(clip, get_path(clip), self._model, self._work_directory))
        return results

    def measure_recall(self) -> dict[str, object]:
        figures: dict[str, object] = {}
        for kind, clips in self.fights.items():
            results = self._scan_clips(kind, clips)
            figures[f"Fights found: {kind}"] = format_count([r.segments for r in results])
            hits = [r.segments or r.has_borderline for r in results]
            figures[f"Fights found or borderline: {kind}"] = format_count(hits)
        return figures

    def measure_false_alarms(self, clip_count: int | None) -> dict[str, object]:
        results = self._scan_clips("Harmless", self.harmless[:clip_count])
        counts = np.array([len(r.segments) for r in results])
        hours = np.array([r.duration_seconds for r in results]) / 3600
        kinds = np.array([r.clip.columns["kind"] for r in results])
        rate = bootstrap_rate([r.clip.group for r in results], counts, hours)
        figures = {
            "False alarms an hour": rate,
            "Harmless clips flagged or borderline": format_count(
                [r.segments or r.has_borderline for r in results]
            ),
        }
        for name, mask in {"all": kinds != "", **{k: kinds == k for k in np.unique(kinds)}}.items():
            minutes = 60 * hours[mask].sum()
            figures[f"False alarms: {name}"] = f"{counts[mask].sum()} in {minutes:.1f} min"
        return figures

    def write_layout(self, layout: str, clip: Clip, index: int) -> tuple[Path, Box]:
        """Return the video that shows `clip` in `layout`, and the box of `clip` in it."""
        path = self._work_directory / "layouts" / f"{layout}-{clip.path.stem}.mp4"
        if layout == "original":
            return clip.path, WHOLE_FRAME
        if layout != "grid":
            return path, layouts.write_lighting(clip.path, layout, path)
        others = [c.path for c in self.harmless if c.columns["kind"] in GRID_KINDS]
        others = [others[(3 * index + offset) % len(others)] for offset in range(3)]
        return path, layouts.write_grid(clip.path, others, index % 4, path)

    def measure_layout(self, layout: str) -> dict[str, object]:
        fights = self.fights["phone"][:LAYOUT_FIGHT_COUNT]
        clips = fights + group_by_kind(self.harmless)["phone shorts"][:LAYOUT_HARMLESS_COUNT]
        videos = {c.path: self.write_layout(layout, c, index) for index, c in enumerate(clips)}
        results = self._scan_clips(layout, clips, lambda clip: videos[clip.path][0])
        fractions = [
            result.measure_redacted_time(videos[result.clip.path][1], layouts.MAX_SECONDS)
            for result in results[: len(fights)]
        ]
        flagged = format_count([result.segments for result in results[len(fights) :]])
        return {
            f"Fight time redacted: {layout}": float(np.mean(fractions)),
            f"Harmless clips flagged: {layout}": flagged,
        }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "footage", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--models", nargs="+", default=["default", "offline"], help="to compare")
    parser.add_argument("--harmless-count", type=int, help="scan only this many harmless clips")
    parser.add_argument("--violence-only", action="store_true")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    clips = read_restored_clips(arguments.data / "uploads.csv", arguments.footage)
    clips = [clip for clip in clips if clip.columns["split"] == "test"]
    columns = {}
    with show_progress() as progress:
        for name in arguments.models:
            model = Model.find(name)
            measurement = ViolenceMeasurement(clips, model, arguments.work, progress)
            figures = measurement.measure_recall()
            figures |= measurement.measure_false_alarms(arguments.harmless_count)
            for layout in LAYOUTS:
                figures |= measurement.measure_layout(layout)
            # The split has no film fights or single blows; refine_default.py measures those.
            held_out = model.metadata.metrics.get("held out", {})
            columns[name] = figures | {f"Cross-validated: {k}": v for k, v in held_out.items()}
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    rows = [{"figure": n} | {model: f.get(n, "") for model, f in columns.items()} for n in names]
    print(format_markdown(rows), flush=True)
    if not arguments.violence_only:
        tool = Path(__file__).with_name("measure_categories.py")
        directories = arguments.data, arguments.footage, arguments.work / "categories"
        subprocess.run([sys.executable, tool, *directories], check=True)


if __name__ == "__main__":
    main()
