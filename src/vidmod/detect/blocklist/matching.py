"""Searches a list for the hashes of frames, and finds the time range of each known clip."""

import hashlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.blocklist import list_file
from vidmod.detect.blocklist.crops import Crop, find_insets, to_square_gray, trim_borders
from vidmod.detect.blocklist.hashing import ImageHash, hash_image
from vidmod.detect.blocklist.list_file import BlocklistEntry
from vidmod.media import Frame
from vidmod.media.read.source import is_sampled
from vidmod.options.categories import BLOCKLIST
from vidmod.report import ScoreSeries
from vidmod.report.score_series import BlocklistMatch
from vidmod.utils.arrays import Image
from vidmod.utils.files import get_fingerprint

MATCH_RATE = 4  # frames per second that are hashed
INSET_SECONDS = 1.0  # insets are detected once in this time, from all of its frames
MATCH_DISTANCE = 40  # in bits, of 256
MAX_DISTANCE = 2 * MATCH_DISTANCE  # the score falls linearly from 1 to 0 at this distance
THRESHOLD = 1 - MATCH_DISTANCE / MAX_DISTANCE
MAX_PREFIX_DISTANCE = 18  # of 64 bits

EXTENSION_DISTANCE = 72  # a match extends over neighboring frames this near to the same entry
MAX_GAP_SECONDS = 5.0  # between two such frames
HISTORY_SECONDS = 30  # the maximum by which a match extends backward


class HashIndex:
    """Searches the hashes of `entries`."""

    def __init__(self, entries: Sequence[BlocklistEntry]) -> None:
        self.entries = entries
        text = "".join(value for entry in entries for value in entry.hashes)
        self._words = np.frombuffer(bytes.fromhex(text), np.uint64).reshape(-1, 4)
        self._offsets = np.cumsum([0, *(len(entry.hashes) for entry in entries)])
        # The lowest frequencies change least in an edit, so they select the candidates.
        self._prefixes = self._words[:, -1].copy()

    def find_neighbors(self, bits: bytes) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """Return the entry index and the distance of each hash that may be near `bits`."""
        query = np.frombuffer(bits, np.uint64)
        rows = np.flatnonzero(np.bitwise_count(self._prefixes ^ query[-1]) <= MAX_PREFIX_DISTANCE)
        distances = np.bitwise_count(self._words[rows] ^ query).sum(axis=1)
        return np.searchsorted(self._offsets, rows, "right") - 1, distances

    def measure_distance(self, bits: bytes, entry_index: int) -> int:
        """Return the Hamming distance from `bits` to the nearest hash of one entry."""
        words = self._words[self._offsets[entry_index] : self._offsets[entry_index + 1]]
        return int(np.bitwise_count(words ^ np.frombuffer(bits, np.uint64)).sum(axis=1).min())


@dataclass
class _HashedFrame:
    time: float
    gray: Image
    _hashes: dict[Crop, ImageHash | None] = field(default_factory=dict)

    def compute_queries(self, outer_crops: Iterable[Crop]) -> Iterator[tuple[Crop, bytes]]:
        """Yield the hash and the mirrored hash of `outer_crops`, and inside their borders."""
        for crop in sorted({c for outer in outer_crops for c in trim_borders(self.gray, outer)}):
            if crop not in self._hashes:
                self._hashes[crop] = hash_image(crop.get_pixels(self.gray))
            if image_hash := self._hashes[crop]:
                yield from ((crop, image_hash.bits), (crop, image_hash.mirrored_bits))


@dataclass
class _OpenMatch:
    """A match that later frames may extend. `crop` and `distance` are of its nearest frame."""

    entry_index: int
    crop: Crop
    distance: int
    start: float
    last_near_time: float


class BlocklistScorer:
    """A `Scorer` of the category `blocklist`. It searches whole frames, borders and insets."""

    latency_seconds = INSET_SECONDS

    def __init__(self, index: HashIndex) -> None:
        self._index = index
        self._history = deque[_HashedFrame](maxlen=HISTORY_SECONDS * MATCH_RATE)
        self._pending: list[_HashedFrame] = []  # not yet scored
        self._skipped: Frame | None = None  # the last frame, unless it was selected
        self._matched_crop = Crop()  # it is searched until another one matches
        self._open_matches: dict[int, _OpenMatch] = {}  # by entry index

    def push(self, frames: Sequence[Frame]) -> list[ScoreSeries]:
        series = []
        for frame in frames:
            self._skipped = frame
            if is_sampled(frame.time, max(frame.end, frame.time + 1 / SAMPLE_RATE), MATCH_RATE):
                self._select_frame(frame)
            if self._pending and frame.end - self._pending[0].time >= INSET_SECONDS:
                series.append(self._score_pending())
        return series

    def flush(self) -> list[ScoreSeries]:
        if self._skipped:
            self._select_frame(self._skipped)
        return [self._score_pending()] if self._pending else []

    def _select_frame(self, frame: Frame) -> None:
        self._pending.append(_HashedFrame(round(frame.time, 3), to_square_gray(frame)))
        self._skipped = None

    def _score_pending(self) -> ScoreSeries:
        frames, self._pending = self._pending, []
        self._history += frames
        # An inset stays in position, so one frame suffices to find the crop that matches.
        self._score_frame(frames[len(frames) // 2], find_insets([f.gray for f in frames]))
        scores = [self._score_frame(frame) for frame in frames]
        return ScoreSeries(
            category=BLOCKLIST,
            times=[frame.time for frame in frames],
            scores=scores,
            matches=[self._extend_match(match) for match in list(self._open_matches.values())],
            threshold=THRESHOLD,
            window=1 / SAMPLE_RATE,  # smooths nothing, but gives segments a pre- and a post-roll
        )

    def _score_frame(self, frame: _HashedFrame, insets: Sequence[Crop] = ()) -> float:
        min_distance = MAX_DISTANCE
        for crop, bits in frame.compute_queries([Crop(), self._matched_crop, *insets]):
            entry_indices, distances = self._index.find_neighbors(bits)
            if (distance := int(distances.min(initial=MAX_DISTANCE))) < min_distance:
                min_distance = distance
                self._matched_crop = crop if distance <= MATCH_DISTANCE else self._matched_crop
            for row in np.flatnonzero(distances <= MATCH_DISTANCE):
                self._record_match(int(entry_indices[row]), crop, int(distances[row]), frame.time)
        return _compute_score(min_distance)

    def _record_match(self, entry_index: int, crop: Crop, distance: int, time: float) -> None:
        if not (match := self._open_matches.get(entry_index)):
            match = _OpenMatch(entry_index, crop, distance, time, time)
            earlier_frames = [frame for frame in reversed(self._history) if frame.time < time]
            _, match.start = self._find_boundary(match, earlier_frames)
            self._open_matches[entry_index] = match
        if distance < match.distance:
            match.crop, match.distance = crop, distance
        match.last_near_time = max(match.last_near_time, time)

    def _extend_match(self, match: _OpenMatch) -> BlocklistMatch:
        """Extend `match` over the latest frames, and close it after `MAX_GAP_SECONDS`."""
        later_frames = [frame for frame in self._history if frame.time > match.last_near_time]
        match.last_near_time, end = self._find_boundary(match, later_frames)
        if self._history[-1].time - match.last_near_time > MAX_GAP_SECONDS:
            del self._open_matches[match.entry_index]
        entry, score = self._index.entries[match.entry_index], _compute_score(match.distance)
        return BlocklistMatch(entry=entry.id, start=match.start, end=end, score=score)

    def _find_boundary(
        self, match: _OpenMatch, frames: Iterable[_HashedFrame]
    ) -> tuple[float, float]:
        """Return the time of the last near frame in `frames`, and of the last that `match` spans.

        They differ if frames that have no hash follow, as in a dark scene or a fade.
        """
        near_time = boundary = previous_time = match.last_near_time
        for frame in frames:
            if abs(frame.time - near_time) > MAX_GAP_SECONDS:
                break
            distances = [
                self._index.measure_distance(bits, match.entry_index)
                for _, bits in frame.compute_queries([match.crop])
            ]
            if distances and min(distances) <= EXTENSION_DISTANCE:
                near_time = boundary = frame.time
            elif not distances and boundary == previous_time:
                boundary = frame.time
            previous_time = frame.time
        return near_time, boundary


def _compute_score(distance: int) -> float:
    return round(1 - distance / MAX_DISTANCE, 4)


class Blocklist:
    """The content of a list file. A scan plan uses it like a `Model`, and like its `Detector`."""

    def __init__(self, lines: Sequence[str], path: Path) -> None:
        self._index = HashIndex(list_file.parse_entries(lines, path))
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        self.identity = f"{BLOCKLIST}@{digest[:12]}"

    @staticmethod
    def read(path: Path) -> Blocklist:
        """Return the list at `path`, which is read again only if it has changed."""
        return _read_blocklist(path.absolute(), get_fingerprint(path, strict=True))

    def get_lowest_threshold(self, category: str) -> float:
        return THRESHOLD

    def load(self, device: str) -> Self:
        return self

    def warm_up(self, categories: Collection[str]) -> None:
        pass

    def create_scorer(self, categories: Collection[str], cache: object) -> BlocklistScorer:
        return BlocklistScorer(self._index)


@lru_cache(maxsize=2)
def _read_blocklist(path: Path, fingerprint: str | None) -> Blocklist:
    return Blocklist(list_file.read_lines(path), path)
