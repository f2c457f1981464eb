"""Print the figures in docs/guides/faces.md, for vidmod and for deface at its defaults.

    python tools/measure_faces.py DATA FOOTAGE WORK [STAGE...]

FOOTAGE has the files that DATA's faces_and_words.csv and uploads.csv list. WORK caches deface's
detections. Install deface without its OpenCV build, which would replace vidmod's:

    pip install --no-deps deface && pip install scikit-image imageio-ffmpeg
"""

import csv
import os
import pickle
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import groupby, islice, pairwise
from pathlib import Path

import numpy as np
from deface.centerface import CenterFace
from default_corpus import parse_arguments

import vidmod
from vidmod import media
from vidmod.detect.faces.ellipses import ELLIPSE_SCALE
from vidmod.media.geometry import Size
from vidmod.postprocess.person_tracks import compute_ious, link_tracks
from vidmod.redact import Redactor
from vidmod.redact.redactor import rasterize_regions
from vidmod.report import Keyframe, Region
from vidmod.report.score_series import FrameDetections
from vidmod.training.data.tables import format_markdown

STAGES = ["photos", "videos", "speed"]
MIN_FACE_PIXELS = 20  # on the longer side
MIN_HIDDEN_FRACTION = 0.9  # of the ellipse in a face's box
PEER_THRESHOLD, PEER_MASK_SCALE = 0.2, 1.6  # its `--mask-scale 1.3` adds 0.3 on each side
MIN_REFERENCE_SCORE, MIN_REFERENCE_SECONDS = 0.5, 0.5  # of deface's detections in a track
VIDEO_KINDS, VIDEO_COUNT = ("film", "phone", "phone shorts"), 4
MAX_VIDEO_SECONDS, MAX_VIDEO_PIXELS, MAX_FRAME_COUNT = 6, 640 * 480, 50


def scale_boxes(boxes: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    centers, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2 * scale
    return np.c_[centers - radii, centers + radii]


def draw_ellipses(boxes: np.ndarray, size: Size) -> np.ndarray:
    keyframes = (Keyframe(time=0, box=box) for box in boxes.clip(0, 1).tolist())
    return rasterize_regions([Region(keyframes=[k], shape="ellipse") for k in keyframes], size)


def is_hidden(box: np.ndarray, mask: np.ndarray) -> bool:
    return mask[draw_ellipses(box[None], mask.shape[::-1])].mean() >= MIN_HIDDEN_FRACTION


def is_large(box: np.ndarray, size: Size) -> bool:
    return ((box[2:] - box[:2]) * size).max() >= MIN_FACE_PIXELS


class FaceMeasurement:
    def __init__(self, data_directory: Path, footage_directory: Path, work_directory: Path) -> None:
        self.data_directory, self.footage_directory = data_directory, footage_directory
        self.work_directory, self.load_peer = work_directory, cache(CenterFace)
        work_directory.mkdir(parents=True, exist_ok=True)

    def read_table(self, name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((self.data_directory / name).read_text().splitlines()))

    def run_peer(self, path: Path) -> list[tuple[float, np.ndarray]]:
        """Return each frame's time, and deface's rows: a box in fractions, and a score."""
        if not (cache_path := self.work_directory / f"{path.stem}.pickle").exists():
            frames = []
            with media.open_media(path) as source:
                for frame in islice(source.sample_frames(None), MAX_FRAME_COUNT):
                    rows, _ = self.load_peer()(frame.to_rgb(*frame.size), PEER_THRESHOLD)
                    rows = rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)]
                    frames.append((frame.time, rows / [*frame.size, *frame.size, 1]))
            cache_path.write_bytes(pickle.dumps(frames))
        return pickle.loads(cache_path.read_bytes())

    def measure_photos(self) -> None:
        counts = defaultdict(Counter)
        photos = [row for row in self.read_table("faces_and_words.csv") if row["kind"] == "faces"]
        for row in photos:
            report = vidmod.scan(path := self.footage_directory / row["path"], detect="faces")
            size, [(_, peer_rows)] = (report.media.width, report.media.height), self.run_peer(path)
            labels = np.array([box.split() for box in row["annotation"].split(";")], float)
            ellipses = np.reshape([s.regions[0].get_box_at(0) for s in report.segments], (-1, 4))
            results = {
                "vidmod": (
                    scale_boxes(ellipses, 1 / np.array(ELLIPSE_SCALE)),
                    Redactor.for_masks(report.segments).render_mask(size, 0),
                ),
                "deface": (
                    peer_rows[:, :4],
                    draw_ellipses(scale_boxes(peer_rows[:, :4], PEER_MASK_SCALE), size),
                ),
            }
            for name, (boxes, mask) in results.items():
                ious = compute_ious(labels, boxes)
                for label, iou in zip(labels, ious.max(axis=1, initial=0), strict=True):
                    if is_large(label, size):
                        counts[name].update(faces=1, found=int(iou >= 0.5))
                        counts[name].update(hidden=int(is_hidden(label, mask)))
                counts[name]["false positives"] += int((ious.max(axis=0) < 0.1).sum())
                counts[name]["area hidden"] += mask.mean() / len(photos)
        print(format_markdown([{"": name, **row} for name, row in counts.items()]), end="\n\n")

    def iter_videos(self) -> Iterator[Path]:
        """Yield short and small videos, each from another source, since deface is slow."""
        rows = {
            row["group"]: row
            for row in self.read_table("uploads.csv")
            if row["split"] == "test" and row["kind"] in VIDEO_KINDS
            if float(row["seconds"]) <= MAX_VIDEO_SECONDS
        }
        for row in sorted(rows.values(), key=lambda row: row["blob"]):
            with media.open_media(path := self.footage_directory / row["path"]) as source:
                if source.media.width * source.media.height <= MAX_VIDEO_PIXELS:
                    yield path

    def measure_videos(self) -> None:
        """Count the frames that expose a face, in tracks of deface's confident detections."""
        counts = defaultdict(Counter)
        for path in islice(self.iter_videos(), VIDEO_COUNT):
            report, frames = vidmod.scan(path, detect="faces"), self.run_peer(path)
            size = report.media.width, report.media.height
            redactor = Redactor.for_masks(report.segments)
            references = interpolate_references(frames, report.traces[0].cuts)
            for time, rows in frames:
                boxes = [box for box in references[time] if is_large(box, size)]
                masks = {
                    "vidmod": redactor.render_mask(size, time + 0.001),
                    "deface": draw_ellipses(scale_boxes(rows[:, :4], PEER_MASK_SCALE), size),
                }
                for name, mask in masks.items():
                    exposed_count = sum(not is_hidden(box, mask) for box in boxes)
                    counts[name].update(frames=1, faces=len(boxes), exposed=int(exposed_count))
                    counts[name]["area hidden"] += mask.mean() / len(frames) / VIDEO_COUNT
        print(format_markdown([{"": name, **row} for name, row in counts.items()]), end="\n\n")

    def measure_speed(self) -> None:
        path, rows = self.data_directory / "hd/fight_720p.mp4", []
        commands = {
            "vidmod": ["vidmod", "blur", "--detect", "faces", "--force"],
            "deface": ["deface.deface"],
        }
        for name, command in commands.items():
            output, before = self.work_directory / f"{name}.mp4", os.times()
            subprocess.run([sys.executable, "-m", *command, path, "-o", output], check=True)
            _, _, user, system, elapsed = np.subtract(os.times(), before)
            rows.append({"": name, "CPU seconds": user + system, "wall seconds": elapsed})
        print(format_markdown(rows), end="\n\n")


def interpolate_references(
    frames: list[tuple[float, np.ndarray]], cuts: list[tuple[float, float]]
) -> dict[float, list[np.ndarray]]:
    """Return by time the boxes of the tracks in `frames`, including those in their gaps."""
    references = defaultdict(list)
    detections = (
        FrameDetections(time=time, boxes=rows[rows[:, 4] >= MIN_REFERENCE_SCORE, :4].tolist())
        for time, rows in frames
    )
    for _, group in groupby(detections, lambda d: sum(latest <= d.time for _, latest in cuts)):
        for track in link_tracks(shot := list(group)):
            if track[-1].time - track[0].time < MIN_REFERENCE_SECONDS:
                continue
            for before, after in pairwise(track):
                gap = shot[before.frame_index : after.frame_index]
                boxes = np.linspace(before.box, after.box, len(gap), endpoint=False)
                for frame, box in zip(gap, boxes, strict=True):
                    references[frame.time].append(box)
    return references


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["data", "footage", "work"], STAGES)
    measurement = FaceMeasurement(arguments.data, arguments.footage, arguments.work)
    for stage in arguments.stages or STAGES:
        getattr(measurement, f"measure_{stage}")()
