"""Divides each shot into snippets: about one second of sampled frames, classified together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.networks.motion import WINDOW_STEPS, find_content_area
from vidmod.detect.panels import PanelDetector
from vidmod.detect.shots import SampledFrame, ShotBoundary, ShotDetector
from vidmod.detect.violence.exposure import ExposureCorrector
from vidmod.detect.violence.settings import SnippetSettings
from vidmod.media import Frame
from vidmod.utils.geometry import Box

SNIPPET_STEPS = 3 * WINDOW_STEPS
MAX_SNIPPET_SECONDS = 1.06  # ends a snippet if frames are too sparse to fill it
WINDOW_SECONDS = WINDOW_STEPS / SAMPLE_RATE


@dataclass(frozen=True)
class Snippet:
    """Starts on the previous snippet's last frame, or earlier if it has too few new frames."""

    samples: Sequence[SampledFrame]
    times: list[float]  # at which its score is recorded, about one per new window
    boundary: ShotBoundary | None  # set if it starts a shot
    areas: list[Box]  # the panels, then the frame inside its black bars
    is_held: bool  # whether it represents its last frame, which stays on screen
    is_brief: bool = False  # whether its shot is one of several, and shorter than a window


class SnippetSampler:
    def __init__(self, settings: SnippetSettings) -> None:
        self._corrector = ExposureCorrector(settings.exposure)
        self._shot_detector, self._panel_settings = ShotDetector(settings.shots), settings.panels
        self._start_time = 0.0  # of the incomplete snippet
        self._start_shot(None)

    def push(self, frames: Sequence[Frame]) -> Iterator[Snippet]:
        for frame in frames:
            yield from self._add_frames(self._corrector.push(frame))

    def flush(self) -> Iterator[Snippet]:
        yield from self._add_frames(self._corrector.flush())
        for sample in self._shot_detector.flush():
            yield from self._add_sample(sample)
        yield from self._emit_snippet()

    def _add_frames(self, frames: Sequence[Frame]) -> Iterator[Snippet]:
        for frame in frames:
            for sample in self._shot_detector.push(frame):
                yield from self._add_sample(sample)

    def _start_shot(self, boundary: ShotBoundary | None) -> None:
        self._boundary, self._panel_detector = boundary, PanelDetector(self._panel_settings)
        self._samples: list[SampledFrame] = []
        self._new_times: list[float] = []  # of the samples that are in no emitted snippet

    def _add_sample(self, sample: SampledFrame) -> Iterator[Snippet]:
        if sample.boundary or sample.held_until:
            yield from self._emit_snippet(ends_shot=bool(sample.boundary))
        if sample.boundary:
            self._start_shot(sample.boundary)
        if not self._new_times:
            self._start_time = (self._samples[-1] if self._samples else sample).frame.time
        self._samples = [*self._samples[-SNIPPET_STEPS:], sample]
        self._new_times.append(time := sample.frame.time)
        is_full = len(self._new_times) >= SNIPPET_STEPS < len(self._samples)
        if is_full or sample.held_until or time - self._start_time > MAX_SNIPPET_SECONDS:
            yield from self._emit_snippet(sample.held_until)

    def _emit_snippet(
        self, held_until: float | None = None, *, ends_shot: bool = False
    ) -> Iterator[Snippet]:
        if not self._new_times:
            return
        start, end = self._new_times[0], held_until or self._new_times[-1]
        count = max(math.ceil((end - start) / WINDOW_SECONDS - 0.1), 1)
        centers = start + (np.arange(count) + 0.5) * (end - start) / count
        times = [math.ceil(time * 1000) / 1000 for time in centers]  # up, to stay in the shot
        grays = [sample.gray for sample in self._samples]
        area, (width, height) = find_content_area(grays), self._samples[-1].frame.size
        areas = [*self._panel_detector.detect_panels(grays, area, width / height), area]
        boundary, self._boundary, self._new_times = self._boundary, None, []
        is_brief = bool(boundary or ends_shot) and not held_until and len(grays) <= WINDOW_STEPS
        yield Snippet(self._samples, times, boundary, areas, bool(held_until), is_brief)
