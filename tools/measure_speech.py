"""Print the speech metrics in docs/guides/speech.md.

    python tools/measure_speech.py LISTING DATA WORK [--split train|test] [CONDITION...]

LISTING is the directory of faces_and_words.csv and uploads.csv, and DATA has their files. The
reference times are those of wav2vec 2.0, so they are model-labelled. WORK caches them.
"""

import argparse
import csv
import json
import re
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidmod.detect.speech.channels import select_channels
from vidmod.detect.speech.checkpoint import WHISPER, download_model
from vidmod.detect.speech.scorer import find_ranges
from vidmod.detect.speech.transcription import transcribe_channel
from vidmod.detect.speech.whisper import SAMPLE_RATE, SpokenWord, Whisper
from vidmod.detect.words.matching import WordList
from vidmod.training.data.tables import format_markdown
from vidmod.utils.intervals import IntervalIndex

ALIGNER = "facebook/wav2vec2-base-960h"
ALIGNER_FRAME_SECONDS = 0.02
# CTC marks only the peak of each letter, so a word extends by this, or halfway to its neighbor.
REFERENCE_EXTENSION_SECONDS = 0.05
SPLITS = ["train", "test"]  # alternate clips
CONDITIONS = ["clean", "music:10", "pink:20", "pink:10"]  # or any `kind` of uploads.csv
MAX_NOISE_CLIPS = 12
# Words of four letters or more, except numbers, which Whisper writes as digits.
LISTED_WORD = re.compile(r"\b(?!\w*(?:teen|teenth|(?:[fnxh]|nine)t(?:y|ies))\b|nine\b)[a-z]{4,}\b")


class ReferenceWord(NamedTuple):
    text: str
    start: float
    end: float
    is_listed: bool


def read_audio(*arguments: str | Path) -> np.ndarray:
    output = ["-vn", "-ac", "1", "-ar", str(SAMPLE_RATE), "-f", "f32le", "-"]
    command = ["ffmpeg", "-v", "error", *arguments, *output]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, "f4")


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@cache
def load_aligner():
    from transformers import AutoModelForCTC, AutoProcessor

    return AutoProcessor.from_pretrained(ALIGNER), AutoModelForCTC.from_pretrained(ALIGNER)


def recognize_words(samples: np.ndarray) -> list[tuple[str, float, float]]:
    """Return each word that the aligner hears in `samples`, with its start and end."""
    import torch

    processor, model = load_aligner()
    with torch.inference_mode():
        inputs = processor(audio=samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        ids = model(inputs.input_values).logits[0].argmax(-1)
    return convert_offsets(processor.decode(ids, output_word_offsets=True).word_offsets)


def convert_offsets(offsets: list[dict]) -> list[tuple[str, float, float]]:
    starts, ends = (
        np.array([word[key] for word in offsets]) * ALIGNER_FRAME_SECONDS
        for key in ("start_offset", "end_offset")
    )
    gaps = np.minimum((starts[1:] - ends[:-1]) / 2, REFERENCE_EXTENSION_SECONDS)
    starts = (starts - np.append(REFERENCE_EXTENSION_SECONDS, gaps)).clip(0)
    ends = ends + np.append(gaps, REFERENCE_EXTENSION_SECONDS)
    return list(zip((word["word"].lower() for word in offsets), starts, ends, strict=True))


def load_speech(listing: Path, data: Path, work: Path, split: str):
    """Return the clips of `split` joined into one recording, and its reference words.

    The clips omit parts of their transcripts, so a word is listed only if the aligner hears it too.
    """
    rows = [row for row in read_rows(listing / "faces_and_words.csv") if row["kind"] == "speech"]
    clips, words = [], []
    for row in rows[SPLITS.index(split) :: 2]:
        samples, offset = read_audio("-i", data / row["path"]), sum(map(len, clips)) / SAMPLE_RATE
        if not (path := work / f"{row['blob']}.json").exists():
            path.write_text(json.dumps(recognize_words(samples)))
        listed = set(LISTED_WORD.findall(row["annotation"].lower()))
        words += [
            ReferenceWord(text, offset + start, offset + end, text in listed)
            for text, start, end in json.loads(path.read_text())
        ]
        clips.append(samples)
    return np.concatenate(clips), words


def add_noise(speech: np.ndarray, condition: str, listing: Path, data: Path):
    """Mix `speech` with the noise of `condition`, such as `pink:10` for a ratio of 10 dB."""
    if condition == "clean":
        return speech
    kind, decibels = condition.split(":")
    if kind == "pink":
        noise = read_audio("-f", "lavfi", "-i", "anoisesrc=duration=60:color=pink:seed=1")
    else:
        rows = read_rows(listing / "uploads.csv")
        paths = [r["path"] for r in rows if (r["kind"], r["has_sound"]) == (kind, "1")]
        clips = (read_audio("-i", data / path, "-t", "10") for path in paths[:MAX_NOISE_CLIPS])
        noise = np.concatenate([clip / clip.std() for clip in clips if clip.any()])
    noise = np.resize(noise, len(speech))
    return speech + noise * speech.std() / noise.std() * 10 ** (-float(decibels) / 20)


def measure_overlap(word: ReferenceWord, start: float, end: float) -> float:
    return max(min(word.end, end) - max(word.start, start), 0)


def score_windows(windows: list[list[SpokenWord]], reference: list[ReferenceWord]) -> dict:
    """Use each listed word of `reference` as a word list of its own, and score its bleeps."""
    is_covered, lost_seconds, false_count = [], [], 0
    for text in sorted({word.text for word in reference if word.is_listed}):
        words = WordList([text])
        ranges = [item for window in windows for item in find_ranges(window, words)]
        bleeps = IntervalIndex(ranges, lambda item: (item.start, item.end))
        matching = [word for word in reference if words.find_in_text(word.text)]
        false_count += sum(
            not any(measure_overlap(word, item.start, item.end) for word in matching)
            for item in ranges
        )
        for word in (word for word in reference if word.is_listed and word.text == text):
            is_covered.append(not any(bleeps.find_gaps(word.start, word.end)))
            if found := bleeps.find_overlapping(word.start, word.end):
                start, end = found[0].start, max(item.end for item in found)
                others = (other for other in reference if other not in matching)
                lost_seconds.append(sum(measure_overlap(other, start, end) for other in others))
    return {
        "words": len(is_covered),
        "found": len(lost_seconds) / len(is_covered),
        "fully covered": np.mean(is_covered),
        "mean s lost": np.mean(lost_seconds),
        "95th percentile": np.percentile(lost_seconds, 95),
        "false bleeps": false_count,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("listing", "data", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("conditions", nargs="*", default=CONDITIONS)
    arguments = parser.parse_intermixed_args()
    listing, data, split = arguments.listing, arguments.data, arguments.split
    arguments.work.mkdir(parents=True, exist_ok=True)
    speech, reference = load_speech(listing, data, arguments.work, split)
    whisper, rows = Whisper(download_model(WHISPER)), []
    for condition in arguments.conditions:
        samples, start = add_noise(speech, condition, listing, data), time.process_time()
        [channel] = select_channels(samples[None])
        windows = list(transcribe_channel(whisper, channel, 0))
        cost = (time.process_time() - start) * SAMPLE_RATE / len(samples)
        rows.append({"audio": condition, **score_windows(windows, reference), "CPU s/s": cost})
    print(format_markdown(rows))


if __name__ == "__main__":
    main()
