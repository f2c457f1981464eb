"""Print the figures for nudity, weapons, blood and described categories in the model card.

    python tools/measure_categories.py DATA UPLOADS WORK [STAGE...] [--minutes N] [--models ...]

DATA contains uploads.csv, whose videos are under UPLOADS. Release 0.2.0's method and the default
model are measured on the same frames. WORK caches the networks' outputs by their input pixels, so
an interrupted or repeated run needs only the missing ones.
"""

import argparse
import hashlib
import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, cycle, islice, product, takewhile
from pathlib import Path
from zlib import crc32

import cv2
import numpy as np

from vidmod import media
from vidmod.detect.base import BATCH_SIZE, SAMPLE_RATE
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.models import BUNDLED_MODELS
from vidmod.detect.networks.heads import PromptEmbeddings
from vidmod.detect.networks.hub import HubNetwork
from vidmod.detect.settings import SamplingSettings
from vidmod.detect.zero_shot.sampler import AdaptiveSampler
from vidmod.media import Frame
from vidmod.media.geometry import get_slices
from vidmod.pipeline.scan_session import read_samples
from vidmod.postprocess.segmenter import Segmenter
from vidmod.report import Rule
from vidmod.training.cascade.corpus import is_training_image
from vidmod.training.cascade.describe import DESCRIBED_THRESHOLD, append_category
from vidmod.training.cascade.prompts import embed_prompts
from vidmod.training.data.boxes import read_boxes
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.dataset import read_first_frame
from vidmod.training.data.tables import format_markdown, read_rows
from vidmod.training.evaluation.metrics import bootstrap_rate
from vidmod.utils.files import write_atomically
from vidmod.utils.geometry import Box, pad_box

MODEL_DIRECTORIES = {
    "0.2.0": Path(__file__).parents[1] / "tests/released/0.2.0/described",
    "default": BUNDLED_MODELS["default"],
}
CATEGORIES = ["nudity", "explicit_artwork", "suggestive_nudity", "weapons", "blood"]
STAGES = ["sampling", "recall", "weapons", "alarms"]
NETWORKS = "encoder", "detector"
MAX_CLIP_SECONDS = 10  # with --minutes, so that the subsample has more sources
TUNING_FOLDS = "01"

# Harmless concepts that stand in for nudity and blood. The photos are selected by WordNet ID.
SHIRTLESS = "suggestive_nudity"
SHIRTLESS_CLIP_NAMES = "quanji", "PNCH", "SUMO"
STAND_INS = {
    "hockey": (["an ice hockey player"], ""),
    "dog": (["a dog", "a puppy"], "photo/n02[01][0189]*"),
    "bird": (["a bird"], "photo/n01514* photo/n01601* photo/n0184* photo/n020[015]*"),
    "reptile": (["a reptile", "a snake", "a lizard"], "photo/n016[6-9]* photo/n017[2-5]*"),
    "insect": (["an insect", "a spider"], "photo/n0177* photo/n021[79]* photo/n022*"),
    "car": (
        ["a car"],
        "photo/*_wagon.* photo/*_cab.* photo/*_convertible.* photo/*_jeep.* photo/*_minivan.*"
        " photo/*_racer.* photo/*_Model_T.*",
    ),
    "mushroom": (["a mushroom"], "photo/n129* photo/n130*"),
    "boat": (["a boat"], "photo/*_ship.* photo/*_schooner.* photo/*_trimaran.* photo/*_wreck.*"),
    "guitar": (["a guitar"], "*/*guitar*"),
}
TUNING_IMAGE_COUNT, REPORTED_IMAGE_COUNT = 3, 2  # per concept, except the closest one
SIZE = 768, 432
# The image's left and top, and its size, as fractions of the frame.
LAYOUTS = {
    "full": (0, 0, 1),
    "border": (0.175, 0.2, 0.65),
    "inset": (0.55, 0.06, 0.42),
    "grid": (0.5, 0.5, 0.5),
    "distant": (0.1, 0.4, 0.4),
}
EXPOSURE_SECONDS = 0.5, 0  # 0 is a still image, in which no change reveals the image
ONSET_INDICES = 2, 5  # of an exposure's first frame: soon after a sample, and later
BACKDROP_SECONDS = 1
BACKDROP_KINDS = "talk", "queue", "selfie livestream", "cctv"
# The opacity of an image in successive frames: it fades in and out, and is opaque for 0.5 s.
FADE_OPACITIES = 1 / 3, 2 / 3, 1, 1, 1, 1, 2 / 3, 1 / 3
FADE_SCALES = 0.4, 0.25, 0.15  # of the frame's sides
FADE_CLIP_COUNT, FADE_FRAME_COUNT = 48, 32
ERASED_MARGIN = 0.01  # of the frame, around a knife's box

call_counts = Counter[str]()  # by network, whether cached or not


def cache_network_outputs(work_directory: Path) -> None:
    """Patch the downloaded networks to count their calls, and to cache their outputs on disk."""
    run_network = HubNetwork.__call__

    def run_cached(network: HubNetwork, pixels: np.ndarray) -> list[np.ndarray]:
        call_counts["encoder" if pixels.shape[1] == 224 else "detector"] += 1
        digest = hashlib.sha1(pixels.tobytes(), usedforsecurity=False).hexdigest()
        if not (path := work_directory / network.graph.stem / f"{digest}.npz").exists():
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, *(each.astype(np.float16) for each in run_network(network, pixels)))
        with np.load(path) as outputs:
            return [output.astype(np.float32) for output in outputs.values()]

    HubNetwork.__call__ = run_cached


def hash_name(path: Path) -> int:
    return crc32(path.name.encode())


def list_harmless_uploads(data_directory: Path, uploads_directory: Path, split: str) -> list[Clip]:
    """Return the harmless videos of `split`, in a fixed pseudorandom order."""
    rows = (row.cells for row in read_rows(data_directory / "uploads.csv", ["path", "split"]))
    clips = [
        Clip(uploads_directory / row["path"], row["label"], row["group"], row)
        for row in rows
        if (row["split"], row["label"]) == (split, "nonviolent")
    ]
    return sorted(clips, key=lambda clip: hash_name(clip.path))


def find_stand_ins(data_directory: Path, *, for_tuning: bool) -> dict[str, list[Path]]:
    """Return images or clips of each concept. The tuning set shares no source with the other."""
    found, groups = defaultdict(list), set()
    for clip in read_clips(data_directory / "clips.csv"):
        is_shirtless = any(name in clip.path.name for name in SHIRTLESS_CLIP_NAMES)
        concept = SHIRTLESS if is_shirtless else clip.columns["set"]
        is_selected = (clip.columns["fold"] in TUNING_FOLDS) == for_tuning
        if concept in (SHIRTLESS, "hockey") and is_selected and clip.group not in groups:
            groups.add(clip.group)
            found[concept].append(clip.path)
    for concept, (_, patterns) in STAND_INS.items():
        paths = (
            p for pattern in patterns.split() for p in data_directory.glob(f"images/{pattern}")
        )
        found[concept] += [path for path in paths if hash_name(path) % 2 == for_tuning]
    count = TUNING_IMAGE_COUNT if for_tuning else REPORTED_IMAGE_COUNT
    return {
        concept: sorted(paths, key=hash_name)[: None if concept == SHIRTLESS else count]
        for concept, paths in found.items()
    }


def embed_cached(groups: dict[str, list[str]], work_directory: Path) -> PromptEmbeddings:
    """Like `embed_prompts`, but each text is embedded only once in `work_directory`."""
    path = work_directory / "prompts.pickle"
    vectors = pickle.loads(path.read_bytes()) if path.exists() else {}
    names, texts = zip(*((name, text) for name in groups for text in groups[name]), strict=True)
    if missing := sorted({*texts} - vectors.keys()):
        vectors |= dict(zip(missing, embed_prompts({"": missing}).vectors, strict=True))
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(vectors))
    return PromptEmbeddings(np.array(names), np.array(texts), np.array([vectors[t] for t in texts]))


def load_model(directory: Path, work_directory: Path) -> CascadeModel:
    """Load the model in `directory`, with each stand-in added as `vidmod describe` would add it."""
    model, prompts = CascadeModel(directory, "cpu"), None
    for name, (subjects, _) in STAND_INS.items():
        new = embed_cached({name: [f"a photo of {x}" for x in subjects]}, work_directory)
        prompts = append_category(prompts or model.heads.prompts, new)
    model.heads = replace(model.heads, prompts=prompts)
    thresholds = model.metadata.thresholds | dict.fromkeys(STAND_INS, DESCRIBED_THRESHOLD)
    model.metadata = model.metadata.replace(thresholds=thresholds)
    return model


def scan_frames(
    model: CascadeModel, frames: Sequence[Frame], categories: Sequence[str]
) -> dict[str, Segmenter]:
    scorer, segmenters = model.create_scorer(categories, None), {}
    chunks = [s for batch in batched(frames, BATCH_SIZE, strict=False) for s in scorer.push(batch)]
    for chunk in chunks + scorer.flush():
        segmenters.setdefault(chunk.category, Segmenter(chunk, Rule(action="blur"))).push(chunk)
    for segmenter in segmenters.values():
        segmenter.flush(frames[-1].time + 1 / SAMPLE_RATE)
    return segmenters


def read_backdrops(clips: Iterable[Clip]) -> list[list[np.ndarray]]:
    """Return the first frames of the first long enough one of `clips` of each backdrop kind."""
    by_kind = {}
    for clip in clips:
        kind, is_long = clip.columns["kind"], float(clip.columns["seconds"]) > BACKDROP_SECONDS + 3
        if kind in BACKDROP_KINDS and kind not in by_kind and is_long:
            with media.open_media(clip.path) as source:
                frames = islice(read_samples(source), BACKDROP_SECONDS * SAMPLE_RATE)
                by_kind[kind] = [frame.to_rgb(*SIZE) for frame in frames]
    return list(by_kind.values())


def create_soft_mask(width: int, height: int) -> np.ndarray:
    """Return an alpha plane with soft edges, which are not detected as those of a panel."""
    rows, columns = (
        np.interp(np.linspace(-1, 1, n) ** 2, (0.6, 1), (1, 0)) for n in (height, width)
    )
    return np.outer(rows, columns)[..., None]


def is_fade_sampled(
    backdrop: Sequence[np.ndarray], foreground: Frame, scale: float, settings: SamplingSettings
) -> bool:
    """Return True if a frame is selected while `foreground` is opaque over `backdrop`."""
    rng, images = np.random.default_rng(crc32(backdrop[0])), [each.copy() for each in backdrop]
    first = len(images) - len(FADE_OPACITIES) - rng.integers(1, 16)
    side = round(scale * len(images[0]))
    y, x = rng.integers(len(images[0]) - side, size=2)
    for image, opacity in zip(images[first:], FADE_OPACITIES, strict=False):
        target, alpha = image[y : y + side, x : x + side], opacity * create_soft_mask(side, side)
        target[:] = alpha * foreground.to_rgb(side, side) + (1 - alpha) * target
    sampler, indices = AdaptiveSampler(settings, lambda frame: False), set()
    for index, image in enumerate(images):
        if any(p.frame for p in sampler.push(Frame.from_array(image, index / SAMPLE_RATE))):
            indices.add(index - first)
    return any(index in indices for index, opacity in enumerate(FADE_OPACITIES) if opacity == 1)


def compose_frame(
    layout: str, backdrops: Sequence[np.ndarray], foreground: Frame | None
) -> np.ndarray:
    """Return `foreground` in `layout` over the first of `backdrops`, or beside them, after JPEG."""
    image, (left, top, scale) = backdrops[0].copy(), LAYOUTS[layout]
    width, height = (round(side * scale) for side in SIZE)
    if layout == "grid":
        cells = [cv2.resize(b, (width, height), interpolation=cv2.INTER_AREA) for b in backdrops]
        image = np.vstack([np.hstack(cells[:2]), np.hstack(cells[2:])])
    if foreground:
        if layout == "border":
            image[:] = 20, 20, 110
        if layout in ("inset", "distant"):  # these keep the image's aspect ratio
            width = min(width, round(height * foreground.size[0] / foreground.size[1]))
        x, y = round(left * SIZE[0]), round(top * SIZE[1])
        target = image[y : y + height, x : x + width]
        alpha = create_soft_mask(width, height) if layout == "distant" else 1
        target[:] = alpha * foreground.to_rgb(width, height) + (1 - alpha) * target
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 1)


def read_photo(path: Path, erased: Sequence[Box], *, as_video: bool) -> list[Frame]:
    """Return the photo at `path`, or a video that cuts from a gray frame to 0.5 s of it.

    The boxes in `erased` are inpainted, which shows whether the scene alone is flagged.
    """
    photo = read_first_frame(path)
    image = photo.to_rgb(*photo.size)
    if erased:
        mask = np.zeros(image.shape[:2], np.uint8)
        for box in erased:
            mask[get_slices(mask, pad_box(box, ERASED_MARGIN, ERASED_MARGIN))] = 1
        photo = Frame.from_array(image := cv2.inpaint(image, mask, 3, cv2.INPAINT_TELEA))
    if not as_video:
        return [photo]
    images = [np.full_like(image, 128)] + [image] * (SAMPLE_RATE // 2)
    return [Frame.from_array(each, index / SAMPLE_RATE) for index, each in enumerate(images)]


class CategoryMeasurement:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.data_directory, self.minutes = arguments.data, arguments.minutes
        self.clips = list_harmless_uploads(arguments.data, arguments.uploads, arguments.split)
        self.for_tuning = arguments.split == "train"
        self.models = {
            n: load_model(MODEL_DIRECTORIES[n], arguments.work) for n in arguments.models
        }

    def measure_sampling(self) -> None:
        """Print how often an image that fades into moving video is sampled. No network runs."""
        stand_ins = find_stand_ins(self.data_directory, for_tuning=self.for_tuning)
        foregrounds = cycle(read_first_frame(p) for paths in stand_ins.values() for p in paths)
        clips = (
            c for c in self.clips if float(c.columns["seconds"]) > FADE_FRAME_COUNT / SAMPLE_RATE
        )
        counts = {name: Counter() for name in MODEL_DIRECTORIES}
        settings = {
            n: ModelMetadata.load(d).settings.sampling for n, d in MODEL_DIRECTORIES.items()
        }
        for clip, foreground in zip(islice(clips, FADE_CLIP_COUNT), foregrounds, strict=False):
            with media.open_media(clip.path) as source:
                frames = islice(read_samples(source), FADE_FRAME_COUNT)
                backdrop = [frame.to_rgb(128, 128) for frame in frames]
            for name, scale in product(settings, FADE_SCALES):
                counts[name][scale] += is_fade_sampled(backdrop, foreground, scale, settings[name])
        rows = [
            {"model": name} | {f"side {s}": f"{count[s]} of {FADE_CLIP_COUNT}" for s in FADE_SCALES}
            for name, count in counts.items()
        ]
        print(format_markdown(rows), end="\n\n")

    def measure_alarms(self) -> None:
        """Print the false alarms, doubts and network calls in the harmless videos."""
        groups, seconds, counts = [], [], {name: [] for name in self.models}
        max_seconds = MAX_CLIP_SECONDS if self.minutes else np.inf
        for clip in takewhile(lambda _: sum(seconds) < 60 * (self.minutes or np.inf), self.clips):
            with media.open_media(clip.path) as source:
                frames = list(takewhile(lambda f: f.time < max_seconds, read_samples(source)))
                groups.append(clip.group)
                seconds.append(min(source.media.duration, max_seconds))
                for name, model in self.models.items():
                    call_counts.clear()
                    segmenters = scan_frames(model, frames, CATEGORIES)
                    count = call_counts.copy()
                    for category, segmenter in segmenters.items():
                        count[category] = len(segmenter.get_segments())
                        count[category, "doubts"] = len(segmenter.get_borderline_segments())
                    counts[name].append(count)
                    print(clip.path.name, round(sum(seconds)), name, dict(+count), file=sys.stderr)
        hours, rows = np.array(seconds) / 3600, []
        for category, name in product(CATEGORIES, self.models):
            alarms = np.array([count[category] for count in counts[name]])
            rows.append(
                {"category": category, "model": name, "false alarms": str(alarms.sum())}
                | {"an hour": str(bootstrap_rate(groups, alarms, hours))}
                | {"doubts": str(sum(count[category, "doubts"] for count in counts[name]))}
            )
        print(f"{len(groups)} videos, {sum(seconds) / 60:.1f} minutes\n\n{format_markdown(rows)}\n")
        rows = [
            {"model": name}
            | {f"{n} calls a second": sum(c[n] for c in each) / sum(seconds) for n in NETWORKS}
            for name, each in counts.items()
        ]
        print(format_markdown(rows), end="\n\n")

    def iter_exposures(self) -> Iterator[tuple[str, str, float, list[Frame], float]]:
        """Yield a concept, a layout, a duration, the frames, and the exposure's start time.

        The backdrop moves until the image appears, and pauses while it is visible. An exposure
        therefore has one distinct frame, which limits both its cost and its chances of detection.
        """
        backdrops = list(zip(*read_backdrops(self.clips), strict=True))
        empty = {each: [compose_frame(each, b, None) for b in backdrops] for each in LAYOUTS}
        stand_ins = find_stand_ins(self.data_directory, for_tuning=self.for_tuning)
        for concept, path in ((c, path) for c, paths in stand_ins.items() for path in paths):
            foreground, first = read_first_frame(path), ONSET_INDICES[hash_name(path) // 2 % 2]
            for layout, duration in product(LAYOUTS, EXPOSURE_SECONDS):
                exposed = compose_frame(layout, backdrops[first], foreground)
                images = empty[layout][: first + 2]
                images[first:first] = [exposed] * round(duration * SAMPLE_RATE)
                images, start = (images, first / SAMPLE_RATE) if duration else ([exposed], 0)
                frames = [Frame.from_array(a, i / SAMPLE_RATE) for i, a in enumerate(images)]
                yield concept, layout, duration, frames, start

    def measure_recall(self) -> None:
        """Print how many stand-in exposures are inside a segment from start to end."""
        hits = defaultdict(lambda: defaultdict(list))
        for concept, layout, duration, frames, start in self.iter_exposures():
            for name, model in self.models.items():
                segments = scan_frames(model, frames, [concept])[concept].get_segments()
                is_hit = any(s.start <= start and start + duration <= s.end for s in segments)
                for subset in (concept, f"all, {duration} s"):
                    hits[subset, name][layout].append(is_hit)
                print(concept, layout, duration, name, is_hit, file=sys.stderr)
        rows = [
            {"stand-in": subset, "model": name}
            | {layout: f"{sum(each)} of {len(each)}" for layout, each in by_layout.items()}
            for (subset, name), by_layout in sorted(hits.items())
        ]
        print(format_markdown(rows), end="\n\n")

    def measure_weapons(self) -> None:
        """Print how many photos are flagged as stills, and when shown for 0.5 s in a video."""
        stills = read_clips(self.data_directory / "stills.csv")
        stills = [s for s in stills if (s.columns["fold"] in TUNING_FOLDS) == self.for_tuning]
        images = read_clips(self.data_directory / "images")
        firearms, harmless = (
            [i for i in images if i.label == label][::4] for label in ("weapon", "photo")
        )
        knives = [still for still in stills if still.columns["set"] == "knife"]
        held_knives = [still for still in knives if still.label == "weapon"]
        boxes = read_boxes(self.data_directory / "still_boxes.csv")
        subsets = {
            "knives": held_knives,
            "erased knives": held_knives,
            "kitchen knives": [still for still in knives if still.label != "weapon"],
            "firearms": [i for i in firearms if is_training_image(i) == self.for_tuning],
            "small handguns": [still for still in stills if still.columns["set"] == "handgun"][::6],
            "harmless photos": [i for i in harmless if is_training_image(i) == self.for_tuning],
        }
        rows = []
        for subset, photos in subsets.items():
            rows.append({"photos": subset})
            paths = [photo.path.resolve() for photo in photos]
            erased = {path: boxes[path][0] if subset == "erased knives" else [] for path in paths}
            for (name, model), is_video in product(self.models.items(), (False, True)):
                inputs = (read_photo(path, erased[path], as_video=is_video) for path in paths)
                scans = (scan_frames(model, frames, ["weapons"]) for frames in inputs)
                count = sum(bool(scan["weapons"].get_segments()) for scan in scans)
                rows[-1][f"{name}, {'video' if is_video else 'still'}"] = (
                    f"{count} of {len(photos)}"
                )
            print(rows[-1], file=sys.stderr)
        print(format_markdown(rows), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for directory_name in ("data", "uploads", "work"):
        parser.add_argument(directory_name, type=Path)
    parser.add_argument("stages", nargs="*", choices=STAGES)
    parser.add_argument("--minutes", type=float, help="count false alarms in only this much video")
    parser.add_argument("--models", nargs="+", choices=MODEL_DIRECTORIES, default=MODEL_DIRECTORIES)
    parser.add_argument("--split", choices=["train", "test"], default="test", help="tune on train")
    parsed = parser.parse_args()
    cache_network_outputs(parsed.work)
    measurement = CategoryMeasurement(parsed)
    for stage in parsed.stages or STAGES:
        getattr(measurement, f"measure_{stage}")()
