"""Scores the category `text`. This is its `ScorerModule`."""

import math
from collections.abc import Collection, Sequence
from importlib.metadata import version

import numpy as np

from vidmod.detect.text.matching import find_matches
from vidmod.detect.text.ocr import OcrModel, load_ocr_model
from vidmod.detect.text.reader import COARSE_PIXELS, MIN_HELD_SECONDS, ScreenReader
from vidmod.detect.text.tracking import MatchTracker, Sample
from vidmod.detect.words.list_file import load_word_list
from vidmod.detect.words.matching import WordList, split_words
from vidmod.errors import UsageError
from vidmod.media import Frame, MediaSource
from vidmod.media.geometry import Size
from vidmod.options.models import Contact, ScanOptions
from vidmod.report import ScoreSeries

THRESHOLD = 0.5  # the recognizer's mean probability for the characters of a match
MAX_PIXELS = 4_000_000
# A video's fine pass has the pixels of 720p, or of 1440p in 4K, where text can be as small.
MIN_FINE_PIXELS, FINE_PIXEL_FRACTION = 1280 * 720, 4 / 9


class TextScorer:
    """Reads the samples, and tracks the matches through them. It returns them all in `flush`."""

    latency_seconds = math.inf

    def __init__(
        self, model: OcrModel, words: WordList, contacts: Collection[Contact], *, is_still: bool
    ) -> None:
        self._model, self._words, self._contacts, self._is_still = model, words, contacts, is_still
        self._reader: ScreenReader | None = None
        self._tracker = MatchTracker()
        self._times: list[float] = []
        self._pending: Frame | None = None  # held back, because the last frame is read in full

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        for frame in frames:
            if self._pending:
                self._score_frame(self._pending, is_last=False)
            self._pending = frame
        return []

    def flush(self) -> list[ScoreSeries]:
        if self._pending:
            self._score_frame(self._pending, is_last=True)
        ranges, scores = self._tracker.flush(), np.zeros(len(self._times))
        for item in ranges:
            visible = scores[slice(*np.searchsorted(self._times, [item.start, item.end]))]
            visible.clip(item.score, out=visible)
        return [
            ScoreSeries(
                category="text",
                times=[round(time, 3) for time in self._times],
                scores=scores.tolist(),
                ranges=ranges,
                threshold=THRESHOLD,
            )
        ]

    def _score_frame(self, frame: Frame, *, is_last: bool) -> None:
        # One size throughout, even if that of the frames changes.
        self._reader = self._reader or self._create_reader(frame.size)
        gray = frame.to_gray(*self._reader.size)
        lines = self._reader.read_lines(frame, gray, is_last=is_last)
        self._tracker.push(Sample(frame.time, self._find_start(frame), frame.end, gray, lines))
        self._tracker.add_matches(find_matches(lines, self._words, self._contacts))
        self._times.append(frame.time)

    def _create_reader(self, size: Size) -> ScreenReader:
        fine_pixels = max(round(FINE_PIXEL_FRACTION * math.prod(size)), MIN_FINE_PIXELS)
        fine_pixels = MAX_PIXELS if self._is_still else fine_pixels
        return ScreenReader(self._model, _scale_size(size), fine_pixels)

    def _find_start(self, frame: Frame) -> float:
        """Return the earliest time at which text that is new in `frame` may have appeared."""
        previous_time = self._times[-1] if self._times else frame.time
        # A frame that is held, such as a slide, must not be redacted for the text of the next.
        if frame.time - previous_time >= MIN_HELD_SECONDS:
            skipped = frame.read_preceding(previous_time)
            if skipped is not None:
                return [*skipped, frame][0].time
        return previous_time


def _scale_size(size: Size) -> Size:
    """Return `size` within `MAX_PIXELS`. A small frame is enlarged, because its text is small."""
    pixel_count = math.prod(size)
    scale = math.sqrt(min(max(pixel_count, COARSE_PIXELS), MAX_PIXELS) / pixel_count)
    return max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)


def describe_settings(options: ScanOptions) -> str:
    return f"2 rapidocr {version('rapidocr')}"


def create_scorer(options: ScanOptions, source: MediaSource | None) -> TextScorer:
    model, words = load_ocr_model(options.device), load_word_list(options.words)
    _check_entries_readable(words, model, options)
    is_still = bool(source and source.media.is_still)
    return TextScorer(model, words, options.contacts or (), is_still=is_still)


def _check_entries_readable(words: WordList, model: OcrModel, options: ScanOptions) -> None:
    """Raise `UsageError` if an entry can never match, because its input would be called clean."""
    for entry in words.entries:
        if missing := set("".join(split_words(entry))) - model.readable_characters:
            detail = (
                f"the category text cannot read {min(missing)!r} in {entry[:60]!r}; remove the"
                " entries in that language, or check them with speech alone"
            )
            raise UsageError(detail, path=options.words, option="words", code="unreadable_word")
