"""Measure the category `text`, and print the tables in docs/guides/text.md.

    python tools/measure_text.py DATA FOOTAGE WORK [train|test|scenes]...

DATA has uploads.csv and faces_and_words.csv, and FOOTAGE the files that they list. `train` and
`test` burn captions into harmless uploads of that split, in WORK. Tune on `train` only.
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pymupdf_fonts
from default_corpus import parse_arguments
from PIL import Image, ImageDraw, ImageFont

import vidmod
from vidmod import media
from vidmod.media.geometry import get_slices
from vidmod.media.write.create import write_frames
from vidmod.redact import Redactor
from vidmod.training.data.tables import format_markdown, read_rows

LISTED_WORDS = ["banana", "walrus", "pickle", "jam", "quilt", "fig", "marmalade", "otter"]
OTHER_WORDS = ["we", "never", "said", "that", "you", "could", "bring", "this", "home", "again"]
FONTS = ["figo", "figbo", "notos", "notosbi", "ubuntu", "spacemo"]
FRAME_RATE, FRAME_COUNT = 25, 100
DRAW_SEED = 300  # of the clips and captions; change it after fixing a failure that `test` showed
PHOTO_STEP = 4  # every fourth photo is measured
MIN_COVERED_FRACTION = 0.99  # of a word's pixels
MIN_COVERED_BOX_FRACTION = 0.8  # of a labeled box, which includes background


@dataclass(frozen=True)
class CaptionStyle:
    height: float = 0.05  # of the frame's shorter side
    frame_count: int = 37  # for which each caption is visible
    has_outline: bool = True
    fade_frame_count: int = 0
    velocity: tuple[float, float] = (0, 0)  # in frame sides per second
    origin: tuple[float, float] = (0.05, 0.8)


STYLES = {
    "Subtitles": CaptionStyle(),
    "Without an outline": CaptionStyle(has_outline=False),
    "Half a second each": CaptionStyle(height=0.07, frame_count=12),
    "Fading in and out": CaptionStyle(fade_frame_count=8),
    "Small": CaptionStyle(height=0.028),
    "Ticker": CaptionStyle(frame_count=FRAME_COUNT, velocity=(-0.45, 0), origin=(1, 0.88)),
    "Rolling credits": CaptionStyle(frame_count=FRAME_COUNT, velocity=(0, -0.3), origin=(0.2, 1)),
}


def draw_captions(
    background: Path, style: CaptionStyle, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each captioned frame, and the mask of its listed word."""
    rng = random.Random(seed)
    with media.open_media(background) as source:
        scale = rng.choice([360, 720]) / min(source.media.width, source.media.height)
        size = [2 * round(side * scale / 2) for side in (source.media.width, source.media.height)]
        frames = [frame.to_rgb(*size) for frame in islice(source.read_frames(None), FRAME_COUNT)]
    font_file = BytesIO(pymupdf_fonts.myfont(rng.choice(FONTS)))
    font = ImageFont.truetype(font_file, style.height * min(size))
    color = rng.choice([(255, 255, 255), (255, 230, 0)])
    for index, pixels in enumerate(islice(cycle(frames), FRAME_COUNT)):
        caption_index, age = divmod(index, style.frame_count)
        if age == 0:
            transform = rng.choice([str.lower, str.upper, str.title])
            before, after = (" ".join(rng.sample(OTHER_WORDS, rng.randint(1, 2))) for _ in "ab")
            word = rng.choice(OTHER_WORDS if caption_index % 2 else LISTED_WORDS)
            before, word, after = map(transform, (f"{before} ", word, f" {after}."))
        x, y = (np.add(style.origin, np.multiply(style.velocity, age / FRAME_RATE)) * size).tolist()
        opacity = min(min(age + 1, style.frame_count - age) / (style.fade_frame_count + 1), 1)
        image, mask = Image.fromarray(pixels), Image.new("L", size)
        outline = {"stroke_width": max(font.size / 16, 1), "stroke_fill": "black"}
        ImageDraw.Draw(image).text(
            (x, y), before + word + after, color, font, **(outline if style.has_outline else {})
        )
        if word.lower() in LISTED_WORDS:
            ImageDraw.Draw(mask).text((x + font.getlength(before), y), word, 255, font)
        yield np.array(Image.blend(Image.fromarray(pixels), image, opacity)), np.array(mask) > 127


def measure_captions(data: Path, footage: Path, work: Path, split: str) -> None:
    rows = [row.cells for row in read_rows(data / "uploads.csv", ["path"])]
    paths = [r["path"] for r in rows if (r["split"], r["label"]) == (split, "nonviolent")]
    paths = random.Random(DRAW_SEED).sample(paths, len(STYLES))
    (words := work / "words.txt").write_text("\n".join(LISTED_WORDS))
    totals = defaultdict[str, Counter](Counter)
    for seed, (path, name) in enumerate(zip(paths, STYLES, strict=True), DRAW_SEED):
        frames, masks = zip(*draw_captions(footage / path, STYLES[name], seed), strict=True)
        video = work / f"{split}-{seed}.mp4"
        write_frames(video, ((i / FRAME_RATE, f) for i, f in enumerate(frames)), crf=26)
        start = time.process_time()
        report = vidmod.scan(video, detect="text", words=words)
        counts = Counter(cpu=time.process_time() - start, seconds=FRAME_COUNT / FRAME_RATE)
        redactor = Redactor.for_masks(report.get_redactions())
        for index, mask in enumerate(masks):
            hidden = redactor.render_mask(mask.shape[::-1], index / FRAME_RATE)
            if mask.any():
                counts.update(listed=1, covered=int(hidden[mask].mean() >= MIN_COVERED_FRACTION))
            else:
                counts.update(other=1, excess=int(hidden.any()))
        print(video.name, name, masks[0].shape, dict(counts), flush=True)
        totals[name].update(counts)
    totals["All"] = sum(totals.values(), Counter())
    table = [
        {
            "Captions": name,
            "Frames with a listed word": counts["listed"],
            "Covered": counts["covered"] / counts["listed"],
            "Other frames redacted": counts["excess"] / counts["other"],
            "CPU seconds per second": counts["cpu"] / counts["seconds"],
        }
        for name, counts in totals.items()
    ]
    print(format_markdown(table))


def measure_scenes(data: Path, footage: Path, work: Path) -> None:
    """List the labeled words of each photo, and count those that are redacted."""
    results, words, start = defaultdict(list), work / "scene-words.txt", time.process_time()
    rows = [row.cells for row in read_rows(data / "faces_and_words.csv", ["path"])]
    rows = [row for row in rows if row["kind"] == "text"][::PHOTO_STEP]
    for row in rows:
        labels = [item.split(maxsplit=4) for item in row["annotation"].split(";")]
        labels = [label for label in labels if len(label) == 5 and label[4].isalnum()]
        if not labels:
            continue
        words.write_text("\n".join(label[4] for label in labels))
        report = vidmod.scan(footage / row["path"], detect="text", words=words)
        size = report.media.width, report.media.height
        hidden = Redactor.for_masks(report.get_redactions()).render_mask(size, 0)
        for *box, _ in labels:
            cells = hidden[get_slices(hidden, tuple(map(float, box)))]
            group = (
                "Under 20" if len(cells) < 20 else "20 to 39" if len(cells) < 40 else "40 or more"
            )
            for name in group, "All":
                results[name].append(cells.mean() >= MIN_COVERED_BOX_FRACTION)
    table = [
        {"Height in pixels": name, "Words": len(hits), "Recall": float(np.mean(hits))}
        for name, hits in results.items()
    ]
    print(format_markdown(table))
    cpu_seconds = (time.process_time() - start) / len(rows)
    print(f"{cpu_seconds:.2f} CPU seconds for each of {len(rows)} photos")


def main() -> None:
    arguments = parse_arguments(__doc__, ["data", "footage", "work"], ["train", "test", "scenes"])
    arguments.work.mkdir(parents=True, exist_ok=True)
    for stage in arguments.stages:
        if stage == "scenes":
            measure_scenes(arguments.data, arguments.footage, arguments.work)
        else:
            measure_captions(arguments.data, arguments.footage, arguments.work, stage)


if __name__ == "__main__":
    main()
