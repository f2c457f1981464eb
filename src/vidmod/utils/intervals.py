"""An index of half-open time intervals, with overlap queries by binary search."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate


class IntervalIndex[Item]:
    def __init__(
        self, items: Iterable[Item], get_bounds: Callable[[Item], tuple[float, float]]
    ) -> None:
        self._entries = sorted(
            ((*get_bounds(item), item) for item in items), key=lambda entry: entry[0]
        )
        self._starts = [start for start, _, _ in self._entries]
        self._max_ends = list(accumulate((end for _, end, _ in self._entries), max))

    def find_overlapping(self, start: float, end: float) -> list[Item]:
        """Return the items that overlap [`start`, `end`) or contain `start`, by start time."""
        return [item for _, _, item in self._find_entries(start, end)]

    def find_gaps(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Yield the parts of [`start`, `end`) that no item covers."""
        for first, last, _ in self._find_entries(start, end):
            if start < first:
                yield start, first
            start = max(start, last)
        if start < end:
            yield start, end

    def _find_entries(self, start: float, end: float) -> list[tuple[float, float, Item]]:
        stop = max(bisect_right(self._starts, start), bisect_left(self._starts, end))
        candidates = self._entries[bisect_right(self._max_ends, start) : stop]
        return [entry for entry in candidates if entry[1] > start]


def has_time_near(times: Sequence[float], time: float, seconds: float) -> bool:
    """Return True if one of the sorted `times` is at most `seconds` from `time`."""
    return bisect_left(times, time - seconds) < bisect_right(times, time + seconds)
