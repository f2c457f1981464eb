"""Redacts the regions of segments, in the planes of a frame of any pixel format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vidmod.media.editing import AudioFilter
from vidmod.media.geometry import Size, get_size
from vidmod.media.planes import FramePlanes
from vidmod.options.categories import SPEECH, Category, get_category
from vidmod.options.models import StyleOptions
from vidmod.redact import audio, card, kernels, styles
from vidmod.redact.region_masks import MaskCache, RegionMask
from vidmod.report import MediaInfo, Region, Segment
from vidmod.report.regions import RegionIndex
from vidmod.report.segments import EPSILON_SECONDS
from vidmod.utils.geometry import get_mask_box
from vidmod.utils.intervals import IntervalIndex

AREA_SAMPLE_COUNT, AREA_SAMPLE_PIXELS = 32, 512  # times per segment; the longer side of each mask
STYLE_ORDER = (None, "blur", "pixelate", "fill", "cut", "card")  # drawing order


@dataclass(frozen=True)
class _IndexedSegment:
    """A segment with its regions indexed by time, and its style options resolved."""

    start: float
    end: float
    regions: RegionIndex
    options: StyleOptions
    category: Category

    @classmethod
    def from_segment(cls, segment: Segment, options: StyleOptions) -> _IndexedSegment:
        options = options.replace(**dict(segment.get_settings()))
        category = get_category(segment.category)
        return cls(segment.start, segment.end, segment.index_regions(), options, category)

    def find_regions(self, start: float, end: float) -> list[tuple[Region, float]]:
        """Return each region in [`start`, `end`) with the time at which to draw it."""
        first, last = max(start, self.start), min(end, self.end) - EPSILON_SECONDS
        return [(r, max(first, r.start or 0)) for r in self.regions.find_regions(first, last)]


class Redactor:
    """A `FrameEditor` for `segments`, as the report resolves them. `options` are the defaults.

    Only a segment's own `keep_clear` applies, because a cover over unchecked frames has none.
    A frame that should be cut, but that the writer keeps, is filled with a solid color.
    """

    def __init__(self, segments: Sequence[Segment], options: StyleOptions) -> None:
        options = options.replace(keep_clear=None)
        segments = [segment.with_defaults(options) for segment in segments if segment.is_redacted]
        indexed = (_IndexedSegment.from_segment(s, options) for s in segments if s.hides_pixels)
        self._segments = IntervalIndex(indexed, lambda segment: (segment.start, segment.end))
        self._mask_cache = MaskCache()
        self.cuts = [(s.start, s.end) for s in segments if s.style == "cut"]
        self.muted_ranges = [
            audio.MutedRange(s.start, s.end, s.sound == "bleep", s.category == SPEECH)
            for s in segments
            if s.sound in ("mute", "bleep") and s.style != "cut"
        ]
        self.edits_audio = bool(self.cuts or self.muted_ranges)
        for text in {s.card_text for s in segments if s.style == "card"}:
            card.check_text(text or "")

    @classmethod
    def for_masks(cls, segments: Sequence[Segment]) -> Self:
        """Return a redactor that only renders masks and mattes, and so needs no card font."""
        return cls([segment.replace(card_text="") for segment in segments], StyleOptions())

    def _find_segments(self, start: float, end: float) -> list[_IndexedSegment]:
        """Return the segments that overlap [`start`, `end`), in drawing order."""
        segments = self._segments.find_overlapping(start, end - EPSILON_SECONDS)
        return sorted(segments, key=lambda segment: STYLE_ORDER.index(segment.options.style))

    def should_redact(self, start: float, end: float) -> bool:
        return bool(self._find_segments(start, end))

    def should_cut(self, start: float, end: float) -> bool:
        return any(segment.options.style == "cut" for segment in self._find_segments(start, end))

    def make_audio_filter(
        self, duration: float, cuts: Sequence[tuple[float, float]]
    ) -> AudioFilter:
        """Return the audio filter. A range at the first or last frame includes audio beyond it."""
        ranges = [
            replace(
                muted,
                start=muted.start if muted.start > 0 else -math.inf,
                end=muted.end
                if muted.is_word or muted.end < duration - EPSILON_SECONDS
                else math.inf,
            )
            for muted in self.muted_ranges
        ]
        return partial(audio.mute_ranges, ranges=ranges + [audio.MutedRange(*cut) for cut in cuts])

    def redact_planes(self, frame: FramePlanes, start: float, end: float) -> None:
        """Redact, in place, every region that applies at any time in [`start`, `end`)."""
        for segment in self._find_segments(start, end):
            regions = segment.find_regions(start, end)
            _redact_regions(frame, regions, segment.options, self._mask_cache, segment.category)

    def render_matte(self, size: Size, start: float, end: float | None = None) -> NDArray[np.uint8]:
        """Return the redaction's opacity, from 0 to 255, for an upright frame of `size`."""
        return _render_matte(self._get_masks(size, start, end or start), size)

    def render_mask(self, size: Size, start: float, end: float | None = None) -> NDArray[np.bool_]:
        """Return the fully redacted pixels of an upright frame of `size`."""
        return _render_mask(self._get_masks(size, start, end or start), size)

    def _get_masks(self, size: Size, start: float, end: float) -> list[RegionMask]:
        return [
            RegionMask.from_region(region, time, size, settings=segment.options)
            for segment in self._find_segments(start, end)
            for region, time in segment.find_regions(start, end)
        ]


def measure_hidden_fraction(segment: Segment, media: MediaInfo | None) -> float:
    """Return the fraction of the frame that the resolved `segment` fully hides, on average."""
    width, height = (media.width, media.height) if media else (1, 1)
    scale = AREA_SAMPLE_PIXELS / max(width, height)
    size = math.ceil(width * scale), math.ceil(height * scale)
    end = (
        min(segment.end, media.duration)
        if media and segment.start < media.duration
        else segment.end
    )
    midpoints = np.linspace(segment.start, end, 2 * AREA_SAMPLE_COUNT + 1)[1::2].tolist()
    redactor = Redactor.for_masks([segment])
    counts = [np.count_nonzero(redactor.render_mask(size, time)) for time in midpoints]
    return float(np.mean(counts)) / math.prod(size)


def redact_image(
    rgb: NDArray[np.uint8], where: Sequence[Region] | NDArray[np.bool_], options: StyleOptions
) -> NDArray[np.uint8]:
    """Return a copy of the upright `rgb` with `where` redacted: regions, or a boolean mask."""
    frame = FramePlanes([rgb.copy()], lambda color: [color])
    if not isinstance(where, np.ndarray):
        _redact_regions(frame, [(region, 0) for region in where], options, MaskCache())
    elif where.any():
        mask = RegionMask(get_mask_box(where), mask=where.astype(bool))
        _apply_style(frame, mask, kernels.compute_box_kernel(mask.box, get_size(rgb)), options)
    return frame.planes[0]


def rasterize_regions(regions: Sequence[Region], size: Size, time: float = 0) -> NDArray[np.bool_]:
    """Return the pixels of an upright frame of `size` that `regions` fully cover at `time`."""
    return _render_mask([RegionMask.from_region(r, time, size) for r in regions], size)


def _render_mask(masks: Sequence[RegionMask], size: Size) -> NDArray[np.bool_]:
    return _render_matte([replace(mask, feather=(0, 0)) for mask in masks], size) > 0


def _render_matte(masks: Sequence[RegionMask], size: Size) -> NDArray[np.uint8]:
    matte = np.zeros(size[::-1], np.uint8)
    for mask in masks:
        if not mask.is_empty:
            mask.composite_onto(matte, np.array(255, np.uint8))
    return matte


def _redact_regions(
    frame: FramePlanes,
    regions: Sequence[tuple[Region, float]],
    options: StyleOptions,
    cache: MaskCache,
    category: Category | None = None,
) -> None:
    size = get_size(frame.planes[0])
    is_object = bool(category and category.has_tight_regions)
    for region, time in regions:
        mask = RegionMask.from_region(region, time, size, frame.orientation, options)
        if mask.is_empty:
            continue
        if category and category.relative_kernel:
            auto_kernel = kernels.compute_relative_kernel(mask.box, size, category.relative_kernel)
        elif mask.is_silhouette and not is_object:
            auto_kernel = kernels.compute_silhouette_kernel(region, time, size)
        else:
            auto_kernel = kernels.compute_box_kernel(mask.box, size, is_object=is_object)
        _apply_style(frame, cache.intern_mask(mask), auto_kernel, options)


def _apply_style(
    frame: FramePlanes, mask: RegionMask, auto_kernel: int, options: StyleOptions
) -> None:
    if options.style == "card":
        text = card.DEFAULT_TEXT if options.card_text is None else options.card_text
        card.draw_card(frame, text, options.color)
        return
    width, height = get_size(frame.planes[0])
    kernel = auto_kernel if options.kernel == "auto" else options.kernel
    for index, plane in enumerate(frame.planes):
        bounds = mask.get_bounds(plane)
        # Chroma planes may be subsampled.
        plane_kernel = (
            min(max(round(kernel * plane.shape[1] / width), 1), 2 * plane.shape[1]),
            min(max(round(kernel * plane.shape[0] / height), 1), 2 * plane.shape[0]),
        )
        if options.style in ("fill", "cut"):
            redacted = np.asarray(frame.encode_color(options.color)[index], plane.dtype)
        elif options.style == "pixelate":
            redacted = styles.apply_pixelation(plane, bounds, plane_kernel)
        elif options.kernel != "auto":
            redacted = styles.apply_box_blur(plane, bounds, plane_kernel)
        elif mask.is_silhouette:
            redacted = styles.apply_masked_blur(plane, bounds, plane_kernel, mask.interior_grid)
        else:
            redacted = styles.apply_gaussian_blur(plane, bounds, plane_kernel)
        mask.composite_onto(plane, redacted)
