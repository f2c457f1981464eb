"""Finds listed words in every audio track and channel of a video."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

from vidmod.detect.speech import transcription
from vidmod.detect.speech.channels import select_channels
from vidmod.detect.speech.checkpoint import WHISPER, download_model
from vidmod.detect.speech.whisper import SAMPLE_RATE, SpokenWord, Whisper
from vidmod.detect.words.list_file import load_word_list
from vidmod.detect.words.matching import WordList, WordMatch, split_words
from vidmod.media import Frame, MediaSource
from vidmod.media.read.audio import AudioReader
from vidmod.media.read.video import VideoSource
from vidmod.options.categories import SPEECH
from vidmod.options.models import ScanOptions
from vidmod.report import ScoreSeries
from vidmod.report.score_series import DetectedRange
from vidmod.utils.progress import report_progress

THRESHOLD = 0.01  # Whisper is trained on censored text, so it gives profanity low probabilities
VERSION = 1  # increment it if the same file would give other matches
# Whisper's alignment is about 0.1 s early.
LEAD_SECONDS, TRAIL_SECONDS = 0.06, 0.26
PAUSE_SECONDS = 0.12  # a further margin beside punctuation, where the alignment is less exact
CHUNK_SECONDS = 120
UNREADABLE_AUDIO = "audio that could not be decoded"
_CENSORED_WORD = re.compile(r"\W*?(?:(\w*?)(?:\*|__)|(\w{1,2})--)")  # "f***ing", "sh--"


def describe_settings(options: ScanOptions) -> str:
    return f"{VERSION} {WHISPER.sha256} {options.transcript}"


def create_scorer(options: ScanOptions, source: MediaSource | None) -> SpeechScorer:
    words = load_word_list(options.words)
    return SpeechScorer(download_model(WHISPER), words, source, options.transcript)


@cache
def load_whisper(directory: Path, process_id: int) -> Whisper:
    """`process_id` is part of the cache key, because the model's threads do not survive a fork."""
    return Whisper(directory)


@dataclass
class SpeechScorer:
    """A `Scorer` that ignores the frames, and transcribes the audio of `source` at the end."""

    model_directory: Path
    words: WordList
    source: MediaSource | None
    keeps_transcript: bool
    latency_seconds = 0.0

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        return []

    def flush(self) -> list[ScoreSeries]:
        ranges, transcript = [], []
        for window in self._transcribe_audio():
            ranges += find_ranges(window, self.words)
            if self.keeps_transcript:
                transcript += [_create_range([w], w.text.strip()) for w in window]
        series = ScoreSeries(category=SPEECH, times=[], scores=[], threshold=THRESHOLD)
        return [
            series.replace(ranges=_merge_repeats(ranges), transcript=_merge_repeats(transcript))
        ]

    def _transcribe_audio(self) -> Iterator[list[SpokenWord]]:
        if not isinstance(source := self.source, VideoSource):
            return
        reader = AudioReader(source, SAMPLE_RATE, CHUNK_SECONDS, transcription.OVERLAP_SECONDS)
        duration = source.media.duration
        for start, samples in reader:
            progress = "Transcribing", min(max(start, 0), duration), duration
            for channel in select_channels(samples):
                report_progress(*progress)
                whisper = load_whisper(self.model_directory, os.getpid())
                for window in transcription.transcribe_channel(whisper, channel, start):
                    yield window
                    report_progress(*progress)  # the service ends a job that reports none
        if not reader.is_complete:
            source.record_unread([UNREADABLE_AUDIO])


def find_ranges(spoken: Sequence[SpokenWord], words: WordList) -> list[DetectedRange]:
    """Return the time range, with its margins, of each match of `words` in `spoken`."""
    texts = [word.text.strip() for word in spoken]
    ranges = []
    for entry, start, stop in (*words.find_in_tokens(texts), *_match_censored(texts, words)):
        lead_seconds = LEAD_SECONDS + _measure_pause(spoken[:start][-1:])
        trail_seconds = TRAIL_SECONDS + _measure_pause(spoken[stop : stop + 1])
        ranges.append(_create_range(spoken[start:stop], entry, lead_seconds, trail_seconds))
    return ranges


def _measure_pause(neighbors: Sequence[SpokenWord]) -> float:
    """Return the duration of the punctuation in `neighbors`, up to `PAUSE_SECONDS`."""
    return min(sum(w.end - w.start for w in neighbors if not split_words(w.text)), PAUSE_SECONDS)


def _match_censored(texts: list[str], words: WordList) -> Iterator[WordMatch]:
    """Yield the `texts` that Whisper has censored, if an entry starts with their visible prefix."""
    for index, text in enumerate(texts):
        if match := _CENSORED_WORD.match(text.casefold()):
            prefix = match[1] or match[2] or ""
            if any(entry.casefold().startswith(prefix) for entry in words.entries):
                yield WordMatch(text, index, index + 1)


def _create_range(
    spoken: Sequence[SpokenWord], label: str, lead_seconds: float = 0, trail_seconds: float = 0
) -> DetectedRange:
    """A word before the first frame gets a range at 0, which includes all earlier audio."""
    start, end = max(spoken[0].start - lead_seconds, 0), max(spoken[-1].end, 0) + trail_seconds
    score = round(max(fmean(word.probability for word in spoken), THRESHOLD), 3)
    return DetectedRange(start=round(start, 3), end=round(end, 3), score=score, label=label)


def _merge_repeats(ranges: list[DetectedRange]) -> list[DetectedRange]:
    """Sort `ranges`, and merge a word that overlapping windows or several channels repeat."""
    merged: list[DetectedRange] = []
    last_indices: dict[str | None, int] = {}
    for item in sorted(ranges, key=lambda item: item.start):
        index = last_indices.get(item.label)
        if index is not None and item.start < (last := merged[index]).end:
            end, score = max(last.end, item.end), max(last.score, item.score)
            merged[index] = last.replace(end=end, score=score)
        else:
            last_indices[item.label] = len(merged)
            merged.append(item)
    return merged
