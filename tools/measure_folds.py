"""Cross-validate the base models, scanning each clip with a model that was not trained on it.

    python tools/measure_folds.py DATA EVERYDAY WORK [STAGE...]

The arguments are those of train_default.py, which must run first. The stage `restaged` reads
WORK/restaged/FOLD/LABEL/truth.csv. Each row names a file LAYOUT-NAME.mp4 (`path`) that shows a clip
of that fold and label, with its time ranges (`shown`, as 1-2;4-5) and box (`left` to `bottom`).
"""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from default_corpus import SAMPLES_DIRECTORY, cache_encoder_outputs, parse_arguments
from slices import build_slice_table

import vidmod
from vidmod import media
from vidmod.cli.terminal import show_progress
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.violence.classifier import MotionClassifier
from vidmod.options.models import StyleOptions
from vidmod.postprocess.segmenter import Segmenter
from vidmod.redact import Redactor
from vidmod.report import Report, Rule
from vidmod.training.cascade.corpus import EVERYDAY, FOLD_SPLITS, Corpus, assign_folds, get_category
from vidmod.training.cascade.feature_cache import load_or_compute
from vidmod.training.cascade.features import ClipFeatures, replay_scan
from vidmod.training.cascade.trainer import CascadeTrainer
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.tables import Row, format_markdown, read_rows
from vidmod.training.evaluation.evaluator import scan_clips, summarize_clips
from vidmod.training.evaluation.events import count_events
from vidmod.training.evaluation.metrics import bootstrap_metric, compute_mean
from vidmod.training.evaluation.results import (
    ScannedClip,
    compute_detection_metrics,
    group_by_source_set,
)
from vidmod.utils.progress import Progress

TUNING_FOLDS = {"0", "1"}  # whose errors were inspected to choose the constants
FRAME_RATE = 30  # of restaged files
MIN_COVERAGE = 0.03  # of a clip's box; it is low because portrait video can fill little of the box
STAGES = ["clips", "everyday", "untrimmed", "restaged", "stills", "left_out", "offline", "others"]


def measure_redacted_time(report: Report, truth: Row) -> tuple[float, float]:
    """Return the redacted fraction of the time ranges in `truth`, and the excess in seconds."""
    ranges = [[float(t) for t in text.split("-")] for text in truth.cells["shown"].split(";")]
    left, top, right, bottom = (
        round(float(truth.cells[edge]) * 50) for edge in ("left", "top", "right", "bottom")
    )
    redactor = Redactor([s for s in report.segments if s.category == "violence"], StyleOptions())
    is_covered, excess_frame_count = [], 0
    for time in np.arange(round(report.media.duration * FRAME_RATE)) / FRAME_RATE:
        mask = redactor.render_mask((50, 50), time, time + 1 / FRAME_RATE)
        if any(start <= time + 0.5 / FRAME_RATE < end for start, end in ranges):
            is_covered.append(mask[top:bottom, left:right].mean() >= MIN_COVERAGE)
        elif mask.any():
            excess_frame_count += 1
    return float(np.mean(is_covered)), excess_frame_count / FRAME_RATE


def replay_offline_scan(features: ClipFeatures, metadata: ModelMetadata) -> ScannedClip:
    series = replay_scan(
        features.snippets, MotionClassifier(metadata.settings.violence.fusion), metadata
    )
    seconds = features.duration_seconds
    segmenter = Segmenter(series, Rule(action="flag"))
    segmenter.push(series)
    segmenter.flush(seconds)
    detected = [(segment.start, segment.end) for segment in segmenter.get_segments()]
    scores, categories = {"violence": segmenter.max_score}, ["violence"] * len(detected)
    result = ScannedClip(features.clip, seconds, scores, {*categories}, categories, [])
    expected = None if result.true_category else []
    result.event_counts["violence"] = count_events(detected, expected, seconds)
    return result


class ModelMeasurement:
    def __init__(self, data: Path, everyday: Path, work: Path, progress: Progress) -> None:
        self.data_directory, self.work_directory, self.progress = data, work, progress
        self.corpus = Corpus(data, everyday)

    def scan_held_out(self, name: str, clips: Sequence[Clip]) -> list[ScannedClip]:
        def scan_folds() -> Iterator[ScannedClip]:
            for split in FOLD_SPLITS:
                if held_out := [clip for clip in clips if not split.is_training_clip(clip)]:
                    model = self.work_directory / str(split) / "default"
                    yield from scan_clips(held_out, self.corpus.boxes, self.progress, model=model)

        path = self.work_directory / "scans" / f"{name}.pickle"
        return load_or_compute(path, lambda: list(scan_folds()))

    def print_metrics(self, name: str, results: list[ScannedClip], model: str = "default") -> None:
        tables, rows = summarize_clips(results, self.work_directory / "figures" / name), []
        review_threshold = ModelMetadata.load(self.work_directory / "fold-0" / model).doubts[
            "violence"
        ]
        for dataset, members in group_by_source_set(results):
            for category in ("violence", None):
                if subset := [r for r in members if r.true_category == category]:
                    hits = [r.scores["violence"] >= review_threshold for r in subset]
                    rate = bootstrap_metric(compute_mean, [r.clip.group for r in subset], hits)
                    hidden = float(np.mean(["violence" in r.flagged_categories for r in subset]))
                    rows += [
                        {"set": dataset, "of": category, "hidden": hidden, "or in doubt": rate}
                    ]
        print(f"## {name}\n\n{tables}\n\n{format_markdown(rows)}\n", flush=True)

    def print_fold_metrics(self, name: str, results: list[ScannedClip]) -> None:
        self.print_metrics(f"{name}-out-of-fold", results)
        untuned = [r for r in results if r.clip.columns["fold"] not in TUNING_FOLDS]
        self.print_metrics(f"{name}-untouched-folds", untuned)

    def measure_clips(self) -> None:
        self.print_fold_metrics("default", self.scan_held_out("clips", self.corpus.clips))

    def measure_everyday(self) -> None:
        videos = [clip for clip in self.corpus.everyday_videos if clip.columns["part"] != "speech"]
        self.print_fold_metrics("everyday", self.scan_held_out("everyday", videos))

    def measure_untrimmed(self) -> None:
        videos = read_clips(self.data_directory / "untrimmed.csv")
        fights = [video for video in videos if get_category(video) == "violence"]
        self.print_metrics("untrimmed", self.scan_held_out("untrimmed", fights))

    def measure_left_out(self) -> None:
        """Fit heads without each dataset in turn, and replay them on its cached features."""
        trainer = CascadeTrainer(self.corpus, self.work_directory, SAMPLES_DIRECTORY, self.progress)
        metadata, rows = ModelMetadata.load(self.work_directory / "all" / "default"), []
        features = [f for f in trainer.clip_features if get_category(f.clip) != "combat_sport"]
        for name in ("wild", "cctv", "vioperu", "violentflows", "hockey"):
            heads = trainer.fit_heads(lambda c, name=name: not c.columns["set"].startswith(name))
            held_out = [f for f in features if f.clip.columns["set"] == name and f.snippets]
            labels = np.array([get_category(f.clip) == "violence" for f in held_out])
            scores = np.array([f.compute_score(heads, metadata) for f in held_out])
            groups, flagged = (
                [f.clip.group for f in held_out],
                scores >= metadata.thresholds["violence"],
            )
            rows.append({"set": name} | compute_detection_metrics(groups, labels, scores, flagged))
        print(f"## left out\n\n{format_markdown(rows)}\n", flush=True)

    def measure_offline(self) -> None:
        """Replay the cached features, which contain every output of the motion network."""
        results = []
        for split in FOLD_SPLITS:
            metadata = ModelMetadata.load(self.work_directory / str(split) / "offline")
            features = pickle.loads((self.work_directory / f"{split}.pickle").read_bytes())
            results += [replay_offline_scan(f, metadata) for f in features]
        self.print_metrics("offline-out-of-fold", results, "offline")
        counts = [r.event_counts["violence"] for r in results if r.clip.columns["set"] == EVERYDAY]
        hours = sum(count.harmless_seconds for count in counts) / 3600
        print(f"everyday: {sum(count.false_alarm_count for count in counts) / hours:.0f} an hour\n")

    def measure_stills(self) -> None:
        """Scan the middle frame of each wild clip as an image, and the labeled images."""
        stills, clips = [], [c for c in self.corpus.clips if c.columns["set"] == "wild"]
        for index, clip in enumerate(clips):
            self.progress("Frames", index, len(clips))
            if not (path := self.work_directory / "stills" / f"{clip.path.stem}.png").exists():
                with media.open_media(clip.path) as source:
                    middle = source.media.duration / 2 - 0.5
                    frame = next(frame for frame in source.sample_frames(2) if frame.time >= middle)
                    media.save_image(frame.to_rgb(*frame.size), path)
            stills.append(replace(clip, path=path))
        stills += assign_folds(self.corpus.test_images, "photos") + self.corpus.stills
        self.print_metrics("stills", self.scan_held_out("stills", stills))

    def measure_restaged(self) -> None:
        fights, harmless = defaultdict(list), defaultdict(list)
        for table in sorted(self.work_directory.glob("restaged/*/*/truth.csv")):
            fold, label = table.parts[-3:-1]
            model = self.work_directory / f"fold-{fold}" / "default"
            for row in read_rows(table, ["path", "shown"]):
                report = vidmod.scan(row.get_path(), model=model)
                layout = Path(row.cells["path"]).stem.split("-")[0]
                if label == "violent":
                    fights[layout].append(measure_redacted_time(report, row))
                else:
                    harmless[layout].append(report.verdict == "flagged")
        rows = [
            {"layout": layout, "fights": len(results)}
            | dict(zip(("time hidden", "excess seconds"), np.mean(results, axis=0), strict=True))
            | {"harmless flagged": f"{sum(harmless[layout])} of {len(harmless[layout])}"}
            for layout, results in fights.items()
        ]
        print(f"## restaged\n\n{format_markdown(rows)}\n", flush=True)

    def measure_others(self) -> None:
        """Scan the harmless test images for every category, and run the bias checks."""
        model = self.work_directory / "all" / "default"
        images = scan_clips(self.corpus.test_images, {}, self.progress, model=model, detect="all")
        self.print_metrics("all-categories-images", images)
        videos = self.scan_held_out("clips", self.corpus.clips)
        print(format_markdown(build_slice_table(videos, images, model)))


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["data", "everyday", "work"], STAGES)
    cache_encoder_outputs(arguments.work)
    with show_progress() as progress:
        measurement = ModelMeasurement(arguments.data, arguments.everyday, arguments.work, progress)
        for stage in arguments.stages or STAGES:
            getattr(measurement, f"measure_{stage}")()
