"""Finds listed words in the text subtitle tracks of a video, whether or not they are spoken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from vidmod.detect.words.list_file import load_word_list
from vidmod.detect.words.matching import WordList
from vidmod.media import Frame, MediaSource
from vidmod.media.read.subtitles import TimedCue, read_subtitles
from vidmod.media.read.video import VideoSource
from vidmod.options.categories import SUBTITLES
from vidmod.options.models import ScanOptions
from vidmod.report import ScoreSeries
from vidmod.report.score_series import CueSpan, DetectedRange
from vidmod.report.segments import EPSILON_SECONDS
from vidmod.utils.intervals import IntervalIndex

THRESHOLD = 0.5
VERSION = 1  # increment it if the same file would give other matches


def describe_settings(options: ScanOptions) -> str:
    return str(VERSION)


def create_scorer(options: ScanOptions, source: MediaSource | None) -> SubtitleScorer:
    return SubtitleScorer(load_word_list(options.words), source)


@dataclass
class SubtitleScorer:
    """A `Scorer` that ignores the frames, and reads the subtitles of `source` at the end."""

    words: WordList
    source: MediaSource | None
    latency_seconds = 0.0

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        return []

    def flush(self) -> list[ScoreSeries]:
        ranges = []
        if isinstance(self.source, VideoSource):
            tracks, unread = read_subtitles(self.source)
            self.source.record_unread(unread)
            ranges = [item for cues in tracks for item in self._find_words(cues)]
        return [ScoreSeries(category=SUBTITLES, times=[], scores=[], ranges=ranges)]

    def _find_words(self, cues: list[TimedCue]) -> Iterator[DetectedRange]:
        """Yield the matches in one track. A phrase that spans several `cues` has one in each."""
        offsets = accumulate((len(cue.text) + 1 for cue in cues), initial=0)
        index = IntervalIndex(
            zip(offsets, cues, strict=False), lambda item: (item[0], item[0] + len(item[1].text))
        )
        for entry, start, stop in self.words.find_in_text("\n".join(cue.text for cue in cues)):
            for offset, cue in index.find_overlapping(start, stop):
                span = CueSpan(id=cue.id, start=max(start - offset, 0), stop=stop - offset)
                # Consecutive cues must not touch, or they would merge into one segment.
                first = max(round(cue.start, 3), 0)
                last = round(max(cue.end - EPSILON_SECONDS, first + EPSILON_SECONDS), 3)
                yield DetectedRange(start=first, end=last, score=1, label=entry, cue=span)
