"""Measure the blocklist's recall, false matches and cost, as docs/guides/blocklist.md reports them.

    python tools/measure_blocklist.py DATA WORK train|test recall|false|speed...

Needs ffmpeg. Tune on `train` only. WORK caches the edited excerpts, which show the footage, and
the hashes; delete its `hashes` directory after a change to the hashing.
"""

import argparse
import csv
import hashlib
import json
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import vidmod
from vidmod import media
from vidmod.detect.blocklist import hashing, list_file, matching
from vidmod.pipeline.scan_session import read_samples
from vidmod.utils.progress import ignore_progress

EXCERPT_SECONDS, CLIP_COUNT, LIST_SIZE = 5, 30, 100_000
MAX_LISTED_SECONDS = 20
DISTANCES = 31, 40, 48, 56  # in bits; false matches are counted at each
_FIT = "scale=w={0}:h={1}:force_original_aspect_ratio=decrease:force_divisible_by=2"
_INSET = f"[1]scale=854:480,setsar=1[b];[0]{_FIT.format(384, 270)}{{}}[i];[b][i]overlay={{}}"
EDITS = {
    "re-encoded": "[0]" + _FIT.format(640, 640),
    "scaled": "[0]" + _FIT.format(256, 256),
    "mirrored": "[0]" + _FIT.format(640, 640) + ",hflip",
    "black border": "[0]" + _FIT.format(560, 400) + ",pad=640:640:-1:-1",
    "white border": "[0]" + _FIT.format(480, 480) + ",pad=iw+60:ih+140:30:100:white",
    "blurred border": "[0]split[a][i];[a]scale=64:64,boxblur=4,scale=640:640,setsar=1[b];"
    f"[i]{_FIT.format(640, 560)}[f];[b][f]overlay=(W-w)/2:(H-h)/2",
    "inset": _INSET.format("", "W-w-38:42"),
    "mirrored inset": _INSET.format(",hflip,fps=24", "102:H-h-70"),
}

type Row = dict[str, str]


class QueryRecorder(matching.HashIndex):
    """An empty index that records the hashes for which a scan searches."""

    def __init__(self) -> None:
        super().__init__([])
        self.queries: list[str] = []

    def find_neighbors(self, bits: bytes) -> tuple[np.ndarray, np.ndarray]:
        self.queries.append(bits.hex())
        return super().find_neighbors(bits)


def compute_queries(path: Path) -> list[str]:
    scorer = matching.BlocklistScorer(recorder := QueryRecorder())
    with media.open_media(path) as source:
        for frame in read_samples(source):
            scorer.push([frame])
    scorer.flush()
    return list(dict.fromkeys(recorder.queries))


def compute_listed_hashes(path: Path) -> list[str]:
    with media.open_media(path) as source:
        signals = hashing.compute_signals(source, ignore_progress)
    return [value for _, hashes in list_file.parse_signals(signals, path) for value in hashes]


def load_hashes(compute: Callable[[Path], list[str]], path: Path, work: Path) -> list[str]:
    """Return the cached `compute(path)`, which is empty if the file is refused."""
    cache = work / "hashes" / f"{compute.__name__}-{path.stem}.json"
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        try:
            cache.write_text(json.dumps(compute(path)))
        except vidmod.VidmodError as error:
            print(error)
            return []
    return json.loads(cache.read_text())


def select_clips(rows: list[Row], count: int) -> list[Row]:
    """Return `count` rows of different groups, of which up to half are violent."""
    rows = [r for r in rows if EXCERPT_SECONDS <= float(r["seconds"]) <= MAX_LISTED_SECONDS]
    rows = list({row["group"]: row for row in rows}.values())
    violent = [row for row in rows if row["label"] == "violent"][: count // 2]
    return violent + [row for row in rows if row["label"] != "violent"][: count - len(violent)]


def create_excerpts(row: Row, background: Row, work: Path) -> Path:
    """Return a directory with one excerpt of `row` under each edit."""
    directory = work / "excerpts" / Path(row["path"]).stem
    if not directory.exists():
        (unfinished := directory.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        start = random.Random(directory.name).uniform(0, float(row["seconds"]) - EXCERPT_SECONDS)
        command = ["ffmpeg", "-v", "error", "-y", "-threads", "1", "-ss", str(start)]
        command += ["-i", row["path"], "-threads", "1", "-i", background["path"]]
        for index, (edit, graph) in enumerate(EDITS.items()):
            command += ["-filter_complex", f"{graph}[out{index}]", "-map", f"[out{index}]"]
            command += f"-t {EXCERPT_SECONDS} -preset ultrafast -crf 30 -threads 1".split()
            command.append(str(unfinished / f"{edit}.mp4"))
        subprocess.run([*command, "-filter_complex_threads", "1"], check=True)
        unfinished.rename(directory)
    return directory


def measure_recall(clips: list[Row], work: Path) -> None:
    """Print how many excerpts match under each edit, and the fraction of their time hidden."""
    fractions: dict[str, list[float]] = {edit: [] for edit in EDITS}
    for row, background in zip(clips, clips[-1:] + clips[:-1], strict=True):
        hashes = load_hashes(compute_listed_hashes, Path(row["path"]), work)
        signal = json.dumps([f"{value},100,0" for value in hashes])
        (list_path := work / "clip.txt").write_text(f"vpdq {signal}")
        directory = create_excerpts(row, background, work)
        for edit, values in fractions.items():
            report = vidmod.scan(directory / f"{edit}.mp4", detect="none", blocklist=list_path)
            values.append(sum(s.end - s.start for s in report.segments) / report.media.duration)
    for edit, values in fractions.items():
        matched = list(filter(None, values))
        print(f"{edit:16} {len(matched)} of {len(values)} matched; {np.mean(matched):.3f} hidden")


def measure_false_matches(listed: list[Row], harmless: list[Row], work: Path) -> None:
    """Search each harmless video for the `listed` videos that are not of its own group."""
    hashes = [(r, load_hashes(compute_listed_hashes, Path(r["path"]), work)) for r in listed]
    nearest, seconds = [], 0.0
    for row in harmless:
        if queries := load_hashes(compute_queries, Path(row["path"]), work):
            others = (
                h for other, values in hashes if other["group"] != row["group"] for h in values
            )
            index = matching.HashIndex([list_file.BlocklistEntry(None, list(others))])
            distances = np.concatenate([index.find_neighbors(bytes.fromhex(q))[1] for q in queries])
            nearest.append((int(distances.min(initial=256)), row["path"]))
            seconds += float(row["seconds"])
    hash_count = sum(len(values) for _, values in hashes)
    print(f"{len(nearest)} harmless videos, {seconds / 60:.0f} minutes, {hash_count} listed hashes")
    print("False matches:", {limit: sum(d <= limit for d, _ in nearest) for limit in DISTANCES})
    print("Nearest:", *sorted(nearest)[:8], sep="\n  ")


def measure_speed(clips: list[Row], work: Path) -> None:
    """Compare a default scan's CPU time with what a list of random hashes adds to decoding.

    The difference of two scans with a model would be lost in the model's own variation.
    """
    values = [hashlib.sha256(b"%d" % index).hexdigest() for index in range(LIST_SIZE)]
    (list_path := work / "random.txt").write_text("".join(f"pdq {value}\n" for value in values))
    started = time.process_time()
    matching.Blocklist.read(list_path)
    print(f"Reading {LIST_SIZE} hashes: {time.process_time() - started:.2f} s")
    vidmod.scan(clips[0]["path"])  # loads the model
    totals = np.zeros(3)
    variants = [{}, {"detect": "none"}, {"detect": "none", "blocklist": list_path}]
    for row in clips:
        for column, keywords in enumerate(variants):
            started = time.process_time()
            vidmod.scan(row["path"], **keywords)
            totals[column] += time.process_time() - started
    seconds, added = sum(float(row["seconds"]) for row in clips), totals[2] - totals[1]
    print(f"{seconds:.0f} s of video: scan {totals[0]:.1f} CPU s; the list adds {added:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("split", choices=["train", "test"])
    parser.add_argument("figures", nargs="+", choices=["recall", "false", "speed"])
    parser.add_argument("--clips", type=int, default=CLIP_COUNT, help="the number to excerpt")
    parser.add_argument("--videos", type=int, help="the number to list or search; by default, all")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with (arguments.data / "uploads.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == arguments.split]
    rows = [row | {"path": str(arguments.data / row["path"])} for row in rows]
    random.Random(0).shuffle(rows)
    clips = select_clips(rows, arguments.clips)
    rows = rows[: arguments.videos]
    harmless = [row for row in rows if row["label"] == "nonviolent"]
    if "recall" in arguments.figures:
        measure_recall(clips, arguments.work)
    if "false" in arguments.figures:
        listed = clips + [row for row in rows if row["label"] == "violent" and row not in clips]
        measure_false_matches(listed, harmless, arguments.work)
    if "speed" in arguments.figures:
        measure_speed(harmless[:8], arguments.work)


if __name__ == "__main__":
    main()
