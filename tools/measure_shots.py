"""Compare `ShotDetector` with PySceneDetect, and print the table in docs/reference/segmentation.md.

    python tools/measure_shots.py DATA WORK [train|test]...

Needs the `bench` extra. Tune on `train` only. WORK receives a cache of thumbnails, and a contact
sheet of each detector's false boundaries. The sheets show the footage, so do not publish them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, takewhile
from pathlib import Path

import numpy as np
from default_corpus import parse_arguments
from scenedetect import AdaptiveDetector, ContentDetector, FrameTimecode, SceneDetector

from vidmod import media
from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.shots import THUMBNAIL_SIZE, ShotDetector
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.tables import format_markdown, read_rows

SPLITS = ["train", "test"]
# The model-labelled boundaries inside the clips, as sample indices. Other clips have none.
LABELS_PATH = Path(__file__).with_name("shot_boundaries.csv")
FIGHT_SECONDS, HARMLESS_SECONDS, HARMLESS_CLIP_COUNT = 5.0, 2.5, 60
EXCERPT_SAMPLES, EXCERPT_STRIDE = 6, 12
MIN_SCENE_SECONDS = 0.5  # PySceneDetect's default at 30 frames per second
SHEET_COLUMNS = 6


@dataclass(frozen=True)
class Video:
    images: np.ndarray  # the thumbnail of every frame
    sample_indices: np.ndarray  # into `images`
    boundaries: Sequence[int] = ()  # into `sample_indices`

    @property
    def samples(self) -> np.ndarray:
        return self.images[self.sample_indices]

    def extract_excerpt(self, start: int) -> Video:
        indices = self.sample_indices[start : start + EXCERPT_SAMPLES + 1]
        return Video(self.images[indices[0] : indices[-1]], indices[:-1] - indices[0])

    def concatenate(self, other: Video) -> Video:
        indices = np.concatenate([self.sample_indices, other.sample_indices + len(self.images)])
        images = np.concatenate([self.images, other.images])
        return Video(images, indices, [len(self.sample_indices)])


def select_clips(data_directory: Path, split: str) -> list[Clip]:
    uploads = [c for c in read_clips(data_directory / "uploads.csv") if c.columns["split"] == split]
    fights = [c for c in uploads if c.label == "violent"]
    fights = [c for c in fights if c.columns["kind"] in ("phone", "sport brawl")]
    harmless = [c for c in uploads if c.label == "nonviolent"]
    if split == "train":
        wild = [c for c in read_clips(data_directory / "clips.csv") if c.columns["set"] == "wild"]
        fights = [c for c in wild if c.label == "violent"] + fights[::3]
        harmless = read_clips(data_directory / "harmless.csv")
        harmless = [c for c in harmless if c.columns["set"] == "tvhi"]
    return fights + harmless[:: len(harmless) // HARMLESS_CLIP_COUNT][:HARMLESS_CLIP_COUNT]


def load_video(clip: Clip, boundaries: Sequence[int], work_directory: Path) -> Video:
    if not (path := work_directory / f"{clip.label}-{clip.path.stem}.npz").exists():
        seconds = FIGHT_SECONDS if clip.label == "violent" else HARMLESS_SECONDS
        with media.open_media(clip.path) as source:
            frames = takewhile(lambda frame: frame.time < seconds, source.sample_frames(None))
            pairs = [(f.time, f.to_rgb(THUMBNAIL_SIZE, THUMBNAIL_SIZE)) for f in frames]
        np.savez(path, times=[time for time, _ in pairs], images=[image for _, image in pairs])
    with np.load(path) as cached:
        times, images = cached["times"], cached["images"]
    ticks = np.arange(0, times[-1] + 1e-6, 1 / SAMPLE_RATE) + 1e-6
    return Video(images, np.unique(np.searchsorted(times, ticks, "right") - 1), boundaries)


def join_excerpts(videos: Sequence[Video]) -> dict[str, list[Video]]:
    """Return pairs of uncut excerpts of `videos`, by the relation between the two."""
    starts = [
        (index, start)
        for index, video in enumerate(videos)
        for start in range(0, len(video.sample_indices) - EXCERPT_SAMPLES, EXCERPT_STRIDE)
        if not any(start < boundary <= start + EXCERPT_SAMPLES for boundary in video.boundaries)
    ]
    excerpts = [videos[index].extract_excerpt(start) for index, start in starts]
    sources = np.array([index for index, _ in starts])
    quantiles = np.linspace(0, 1, 18)[1:-1]
    colors = np.array([np.quantile(e.images[0], quantiles, axis=(0, 1)).ravel() for e in excerpts])
    motion = np.array([abs(np.diff(e.samples.astype(np.int16), axis=0)).mean() for e in excerpts])
    is_fast, rng = motion > np.quantile(motion, 2 / 3), np.random.default_rng(0)
    joined = {"unrelated": [], "similar colors": [], "similar and fast": [], "same scene": []}
    for index, (source, start) in enumerate(starts):
        ranked = np.argsort(abs(colors - colors[index]).sum(axis=1))
        ranked = ranked[sources[ranked] != source]
        partners = {"unrelated": rng.choice(ranked), "similar colors": ranked[0]}
        if is_fast[index]:
            partners["similar and fast"] = ranked[is_fast[ranked]][0]
        if (later := (source, start + 2 * EXCERPT_STRIDE)) in starts:
            partners["same scene"] = starts.index(later)
        for name, partner in partners.items():
            joined[name].append(excerpts[index].concatenate(excerpts[partner]))
    return joined


def run_shot_detector(video: Video) -> list[int]:
    detector = ShotDetector()
    frames = [media.Frame.from_array(rgb, i / SAMPLE_RATE) for i, rgb in enumerate(video.samples)]
    samples = [*(sample for frame in frames for sample in detector.push(frame)), *detector.flush()]
    return [index for index, sample in enumerate(samples) if sample.boundary]


def run_scenedetect(create_detector: Callable[..., SceneDetector], video: Video) -> list[int]:
    """Return the first sample index of each new shot. The detector receives every frame."""
    detector, cuts = create_detector(min_scene_len=MIN_SCENE_SECONDS), []
    frame_rate = SAMPLE_RATE * float(np.diff(video.sample_indices).mean())
    for index, rgb in enumerate(video.images):
        timecode = FrameTimecode(index, frame_rate)
        cuts += detector.process_frame(timecode, np.ascontiguousarray(rgb[..., ::-1]))
    cuts += detector.post_process(timecode)
    indices = np.searchsorted(video.sample_indices, [cut.frame_num for cut in cuts])
    return indices[indices < len(video.sample_indices)].tolist()


DETECTORS = {
    "ShotDetector": run_shot_detector,
    "AdaptiveDetector": partial(run_scenedetect, AdaptiveDetector),
    "ContentDetector": partial(run_scenedetect, ContentDetector),
}


def match_boundaries(video: Video, detected: Sequence[int]) -> tuple[int, list[int]]:
    """Return the count of boundaries `detected` within one sample, and the false detections."""
    unmatched = list(detected)
    for boundary in video.boundaries:
        if nearby := [index for index in unmatched if abs(index - boundary) <= 1]:
            unmatched.remove(min(nearby, key=lambda index: abs(index - boundary)))
    return len(detected) - len(unmatched), unmatched


def save_contact_sheet(path: Path, strips: Sequence[np.ndarray]) -> None:
    padding = [np.zeros_like(strips[0])] * (-len(strips) % SHEET_COLUMNS)
    rows = [np.hstack(row) for row in batched([*strips, *padding], SHEET_COLUMNS)]
    media.save_image(np.vstack(rows), path)


def measure_split(data_directory: Path, work_directory: Path, split: str) -> Iterator[dict]:
    labels = {row.cells["clip"]: row.cells["samples"] for row in read_rows(LABELS_PATH, ["clip"])}
    videos = [
        load_video(clip, [int(index) for index in label.split()], work_directory)
        for clip in select_clips(data_directory, split)
        if (label := labels.get(clip.path.stem, "")) != "unlabelled"
    ]
    minutes = sum(len(video.sample_indices) for video in videos) / SAMPLE_RATE / 60
    joined, boundary_count = join_excerpts(videos), sum(len(v.boundaries) for v in videos)
    for name, detect in DETECTORS.items():
        matches = [match_boundaries(video, detect(video)) for video in videos]
        strips = [
            np.hstack(video.samples.take(range(index - 2, index + 2), axis=0, mode="clip"))
            for video, (_, false_indices) in zip(videos, matches, strict=True)
            for index in false_indices
        ]
        if strips:
            save_contact_sheet(work_directory / f"{split}-{name}.png", strips)
        row = {
            "detector": name,
            f"false in {len(videos)} clips, {minutes:.1f} min": len(strips),
            f"original ({boundary_count})": sum(count for count, _ in matches) / boundary_count,
        }
        for relation, pairs in joined.items():
            counts = [match_boundaries(video, detect(video))[0] for video in pairs]
            row[f"{relation} ({len(pairs)})"] = float(np.mean(counts))
        yield row


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["data", "work"], SPLITS)
    arguments.work.mkdir(parents=True, exist_ok=True)
    for split in arguments.stages or SPLITS:
        rows = list(measure_split(arguments.data, arguments.work, split))
        print(f"{split}:\n{format_markdown(rows)}\n")
