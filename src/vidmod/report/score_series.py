"""Model outputs: scores over time, with heat maps and per-frame detections."""

import base64
import math
from bisect import bisect_left
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from vidmod.report.regions import Corners, Outline, Region, Seconds, UnitInterval
from vidmod.report.segments import TrackId
from vidmod.utils.geometry import WHOLE_FRAME, Box
from vidmod.utils.schema import Schema

if TYPE_CHECKING:  # the command line imports this module for its help
    import numpy as np
    from numpy.typing import NDArray

MIN_HEAT_MAP_SCORE = 0.1


class HeatMap(Schema):
    """A low-resolution localization map, scaled to its peak."""

    columns: int = Field(gt=0)
    cells: str = Field(description="One byte per cell, row-major, in base64")
    area: Box = Field(WHOLE_FRAME, description="The part of the frame that the map spans")

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        if not self.to_array().size:
            raise ValueError("a heat map needs at least one cell")
        return self

    @classmethod
    def from_array(cls, heat: NDArray[np.floating], area: Box = WHOLE_FRAME) -> Self | None:
        """Quantize the positive part of `heat`, which spans `area`. Return None if it has none."""
        peak = heat.max()
        if not peak > 0:
            return None
        cells = (heat.clip(0) / peak * 255).round().astype("uint8")
        return cls(
            columns=heat.shape[1], cells=base64.b64encode(cells.tobytes()).decode(), area=area
        )

    def to_array(self) -> NDArray[np.float32]:
        import numpy as np

        cells = np.frombuffer(base64.b64decode(self.cells), np.uint8)
        return (cells.reshape(-1, self.columns) / 255).astype(np.float32)


class FrameDetections(Schema):
    """The boxes of the people or objects that were detected in one frame."""

    time: Seconds
    boxes: list[Box]
    corners: list[Corners] | None = Field(None, description="For each box")
    outlines: list[Outline] | None = Field(None, description="For each box of a person")
    area: Box | None = Field(None, description="The part of the frame searched for people")

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, items in (("corners", self.corners), ("outlines", self.outlines)):
            if items is not None and len(items) != len(self.boxes):
                raise ValueError(f"`{name}` must have one item for each of `boxes`")
        return self


class BlocklistMatch(Schema):
    """The samples that show one entry of a blocklist."""

    # The entry's name is omitted, because it may be that of another submitter's file.
    entry: str = Field(description="The id that `vidmod blocklist list` prints")
    start: Seconds = Field(description="The time of the first sample")
    end: Seconds = Field(description="The time of the last sample")
    score: UnitInterval


class CueSpan(Schema):
    """Characters in the displayed text of one subtitle cue."""

    id: str = Field(description="A digest of the cue")
    start: int = Field(ge=0)
    stop: int = Field(ge=0, description="Exclusive")


class DetectedRange(Schema):
    """One face, word or other item, from the time at which it appears until it ends."""

    start: Seconds
    end: Seconds
    score: UnitInterval
    label: str | None = Field(None, description="What matched, such as an entry of the word list")
    regions: list[Region] = []
    cue: CueSpan | None = Field(None, exclude_if=lambda cue: cue is None)
    track: TrackId = None
    peak_time: Seconds | None = Field(None, description="When a track scores highest")


class ScoreSeries(Schema):
    """One category's scores over time, stored so that a threshold can change without a rescan."""

    category: str
    times: list[Seconds]
    scores: list[UnitInterval]
    maps: dict[int, HeatMap] = Field({}, description="By sample index, except for low scores")
    boxes: dict[int, list[Box]] = Field({}, description="Detected objects, by sample index")
    sightings: list[FrameDetections] = Field([], description="Per frame, near high scores")
    cuts: list[tuple[Seconds, Seconds]] | None = Field(
        None,
        description="The earliest and the latest time at which each new shot may begin, which are"
        " equal where its first frame is known; null if the model does not detect cuts",
    )
    matches: list[BlocklistMatch] = Field(
        [], description="Only for the category blocklist", exclude_if=lambda matches: not matches
    )
    ranges: list[DetectedRange] | None = Field(
        None,
        description="If present, the segments are derived from these and not from `scores`",
        exclude_if=lambda ranges: ranges is None,
    )
    transcript: list[DetectedRange] = Field(
        [], description="Every spoken word, with `--transcript`", exclude_if=lambda words: not words
    )
    threshold: UnitInterval = Field(0.5, description="The model's; a policy may override it")
    doubt: UnitInterval | None = Field(None, description="The review threshold")
    window: Seconds = Field(0, description="The width of the median filter; 0 disables it")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if len(self.times) != len(self.scores) or self.times != sorted(self.times):
            raise ValueError("`times` must be sorted, and as long as `scores`")
        if (frame_times := [frame.time for frame in self.sightings]) != sorted(frame_times):
            raise ValueError("`sightings` must be sorted by time")
        if (bounds := [time for cut in self.cuts or [] for time in cut]) != sorted(bounds):
            raise ValueError("`cuts` must be sorted")
        return self


@dataclass
class ScoreBuffer:
    """A mutable `ScoreSeries`, with the same fields. It shares no list with a frozen one."""

    category: str
    threshold: float = 0.5
    doubt: float | None = None
    window: float = 0
    cuts: list[tuple[float, float]] | None = None
    times: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    maps: dict[int, HeatMap] = field(default_factory=dict)
    boxes: dict[int, list[Box]] = field(default_factory=dict)
    sightings: list[FrameDetections] = field(default_factory=list)
    matches: list[BlocklistMatch] = field(default_factory=list)
    ranges: list[DetectedRange] | None = None
    transcript: list[DetectedRange] = field(default_factory=list)

    @classmethod
    def create_like(cls, series: ScoreSeries) -> Self:
        """Return an empty buffer with the category and the settings of `series`."""
        cuts: list[tuple[float, float]] | None = None if series.cuts is None else []
        return cls(series.category, series.threshold, series.doubt, series.window, cuts)

    def append(self, time: float, score: float, heat_map: HeatMap | None = None) -> None:
        """Add one sample. `heat_map` is kept only if `score` reaches `MIN_HEAT_MAP_SCORE`."""
        if heat_map and score >= MIN_HEAT_MAP_SCORE:
            self.maps[len(self.times)] = heat_map
        self.times.append(time)
        self.scores.append(score)

    def extend(self, series: ScoreSeries) -> None:
        """Add the samples of `series`, which follow the buffered ones, and adopt its threshold."""
        offset = len(self.times)
        self.maps |= {offset + index: heat_map for index, heat_map in series.maps.items()}
        self.boxes |= {offset + index: boxes for index, boxes in series.boxes.items()}
        self.sightings += series.sightings
        self.transcript += series.transcript
        if series.matches:  # a chunk repeats each match that it may have extended
            matches = {(match.entry, match.start): match for match in self.matches + series.matches}
            self.matches = list(matches.values())
        if series.ranges is not None:
            self.ranges = (self.ranges or []) + series.ranges
        if self.cuts is not None:
            self.cuts += series.cuts or []
        self.times += series.times
        self.scores += series.scores
        self.threshold = series.threshold

    def pop_samples(self, count: int | None = None) -> ScoreSeries:
        """Remove and return the first `count` samples, or all of them."""
        count = len(self.times) if count is None else count
        last_time = self.times[count - 1] if count else -1
        next_time = self.times[count] if count < len(self.times) else math.inf
        frame_count = bisect_left(self.sightings, next_time, key=lambda s: s.time) if count else 0
        popped = replace(
            self,
            times=self.times[:count],
            scores=self.scores[:count],
            # A cut belongs to the first sample of the shot that it begins.
            cuts=self.cuts and [cut for cut in self.cuts if cut[1] <= last_time],
            maps={index: value for index, value in self.maps.items() if index < count},
            boxes={index: value for index, value in self.boxes.items() if index < count},
            sightings=self.sightings[:frame_count],
        ).to_series()
        del self.times[:count], self.scores[:count], self.sightings[:frame_count]
        self.matches = [match for match in self.matches if match.end > last_time]
        self.cuts = self.cuts and self.cuts[len(popped.cuts or []) :]
        self.maps = {index - count: value for index, value in self.maps.items() if index >= count}
        self.boxes = {index - count: value for index, value in self.boxes.items() if index >= count}
        return popped

    def to_series(self) -> ScoreSeries:
        """Return a frozen copy of the buffered samples."""
        return ScoreSeries.model_construct(
            **{name: copy(value) for name, value in vars(self).items()}
        )
