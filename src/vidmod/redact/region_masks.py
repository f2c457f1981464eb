"""Rasterizes a region and its feathered edge, and composites redacted pixels through it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from vidmod.media.alpha import blend_images
from vidmod.media.geometry import UPRIGHT, Orientation, Size, get_size, get_slices
from vidmod.redact.styles import Slices
from vidmod.report import Box, RedactionSettings, Region
from vidmod.report.regions import get_octagon_points
from vidmod.utils.arrays import Pixels
from vidmod.utils.geometry import map_points_to_frame
from vidmod.utils.outlines import Polygon, decode_outline

_CORNER_POINTS = np.array([[[0, 0]], [[1, 0]], [[1, 1]], [[0, 1]]])  # clockwise from the top left
_ARC_ANGLES = (np.arange(2, 6)[:, None] + np.linspace(0, 1, 65)) * math.pi / 2
# A quarter circle of radius 1 for each corner, relative to that corner.
_ARCS = np.stack([np.cos(_ARC_ANGLES), np.sin(_ARC_ANGLES)], -1) + 1 - 2 * _CORNER_POINTS
FEATHER_CELLS = 10  # across the feathered edge, in the grid on which its opacity is computed
MAX_GRID_CELLS = 512  # along a side of that grid, however thin the edge
SILHOUETTE_GRID_CELLS = 160  # along the frame's shorter side
SILHOUETTE_FALLOFF_FRACTION = 0.8  # of the feather; rounding and smoothing take the rest
ROUNDING_LEVEL = 112  # of 255; below half, so that the rounded edge lies outside most vertices
DEFAULT_SETTINGS = RedactionSettings()
_DISTANCES = np.linspace(0, 1, 256)
# Smoothstep from 255 to 0. A discontinuous slope would be visible as a line.
_FALLOFF = np.round(255 * (1 - _DISTANCES**2 * (3 - 2 * _DISTANCES))).astype(np.uint8)


@dataclass(frozen=True)
class RegionMask:
    """An area of a stored frame: `box`, or within it `polygons` or the frame-sized `mask`.

    The area is enlarged by `margin`, fades out over `feather` beyond that, and excludes
    `keep_clear`. Both distances are in fractions of the width and of the height.
    """

    box: Box
    polygons: list[Polygon] | None = None
    mask: Pixels | None = None
    margin: tuple[float, float] = (0, 0)
    feather: tuple[float, float] = (0, 0)
    keep_clear: Box | None = None
    is_silhouette: bool = False  # if so, the feather is rounded, and needs no room beyond `box`
    _opacities: dict[Size, Pixels] = field(default_factory=dict, init=False)

    @classmethod
    def from_region(
        cls,
        region: Region,
        time: float,
        size: Size,
        orientation: Orientation = UPRIGHT,
        settings: RedactionSettings = DEFAULT_SETTINGS,
    ) -> Self:
        """Return the mask of `region` at `time`, for a frame that is stored with `size`."""
        polygons = _get_polygons(region, time)
        if polygons is not None and orientation != UPRIGHT:
            polygons = [
                np.array([orientation.to_stored_point(*p) for p in each]) for each in polygons
            ]
        x_scale, y_scale = (min(size) / side for side in size)
        margin = settings.margin or 0
        keep_clear = None if settings.style in ("card", "cut") else settings.keep_clear
        return cls(
            orientation.to_stored_box(region.get_box_at(time)),
            polygons,
            margin=(margin * x_scale, margin * y_scale),
            feather=(region.feather * x_scale, region.feather * y_scale),
            keep_clear=keep_clear and orientation.to_stored_box(keep_clear),
            is_silhouette=region.shape == "silhouette",
        )

    @property
    def is_empty(self) -> bool:
        return self.polygons == []

    def get_bounds(self, plane: Pixels) -> Slices:
        """Return the slices of `plane` that may change, including the feathered edge."""
        return get_slices(plane, self._outer_box)

    def composite_onto(self, plane: Pixels, redacted: Pixels) -> None:
        """Blend `redacted`, one color or an image of `get_bounds`, into `plane` in place."""
        clear = plane[get_slices(plane, self.keep_clear)] if self.keep_clear else plane[:0]
        original = clear.copy()
        target = plane[self.get_bounds(plane)]
        redacted = np.broadcast_to(redacted, target.shape)
        if any(self.feather):
            target[:] = blend_images(target, redacted, self._get_opacity(plane))
        elif self.polygons is None and self.mask is None:
            target[:] = redacted
        else:
            inside = self._fill_interior(np.zeros(target.shape[:2], np.uint8), plane) > 0
            np.copyto(target, redacted, where=inside[..., None] if plane.ndim > 2 else inside)
        clear[:] = original

    @cached_property
    def interior_grid(self) -> Pixels:
        """The area without its feather, as 255 on a small grid that covers `get_bounds`."""
        low, high = np.reshape(self._outer_box, (2, 2))
        feather_cells: float = FEATHER_CELLS
        if self.is_silhouette:  # its grid is smoothed, so a thin edge needs fewer cells
            feather_cells = min(max(max(self.feather) * SILHOUETTE_GRID_CELLS, 4), FEATHER_CELLS)
        cell_size = np.divide(self.feather, feather_cells).clip(min=1e-9)
        cells = np.ceil((high - low) / cell_size).clip(1, MAX_GRID_CELLS).astype(int)
        grid, scale = np.zeros(cells[::-1], np.uint8), cells / (high - low)
        if self.polygons is None:
            corners = np.array(get_octagon_points(_expand_box(self.box, self.margin)))
            _fill_polygons(grid, [(corners - low) * scale], 0)
        else:
            polygons = [(each - low) * scale for each in self.polygons]
            _fill_polygons(grid, polygons, max(scale * self.margin))
        return grid

    @cached_property
    def _outer_box(self) -> Box:
        box = _expand_box(self.box, self.margin)
        return box if self.is_silhouette else _expand_box(box, self.feather)

    def _get_opacity(self, plane: Pixels) -> Pixels:
        """Return the opacity over `get_bounds`, which planes of one size share."""
        if (size := get_size(plane)) not in self._opacities:
            opacity = cv2.resize(self._feather_grid, get_size(plane[self.get_bounds(plane)]))
            self._opacities[size] = self._fill_interior(opacity, plane)
        return self._opacities[size]

    def _fill_interior(self, opacity: Pixels, plane: Pixels) -> Pixels:
        """Set `opacity`, which covers `get_bounds`, to 255 for the fully redacted pixels."""
        rows, columns = self.get_bounds(plane)
        if self.mask is not None:
            opacity[self.mask[rows, columns]] = 255
        elif self.polygons is not None:
            origin, scale = (columns.start, rows.start), np.array(get_size(plane))
            polygons = [each * scale - origin for each in self.polygons]
            _fill_polygons(opacity, polygons, max(scale * self.margin))
        else:
            box_rows, box_columns = get_slices(plane, _expand_box(self.box, self.margin))
            inner = opacity[box_rows.start - rows.start :, box_columns.start - columns.start :]
            inner[: box_rows.stop - box_rows.start, : box_columns.stop - box_columns.start] = 255
        return opacity

    @cached_property
    def _feather_grid(self) -> Pixels:
        """The opacity over `get_bounds`. It is smooth, so one small grid serves every plane."""
        low, high = np.reshape(self._outer_box, (2, 2))
        width = (np.multiply(self.feather, get_size(self.interior_grid)) / (high - low)).min()
        interior = self.interior_grid
        if self.is_silhouette:
            interior = _round_corners(interior, width)
            width *= SILHOUETTE_FALLOFF_FRACTION
        distance = cv2.distanceTransform(~interior, cv2.DIST_L2, cv2.DIST_MASK_5)
        opacity = cv2.LUT(cv2.convertScaleAbs(distance, alpha=255 / width), _FALLOFF)
        return np.asarray(cv2.blur(opacity, (3, 3)) if self.is_silhouette else opacity)


class MaskCache:
    """Reuses the last mask and its rasters, because an outline lasts for several frames."""

    def __init__(self) -> None:
        self._entry: tuple[object, RegionMask] | None = None

    def intern_mask(self, mask: RegionMask) -> RegionMask:
        """Return the previous mask if it equals `mask`, which is from `from_region`."""
        points = None if mask.polygons is None else [each.tobytes() for each in mask.polygons]
        key = mask.box, points, mask.margin, mask.feather, mask.keep_clear, mask.is_silhouette
        if not (entry := self._entry) or entry[0] != key:
            self._entry = entry = key, mask
        return entry[1]


def _expand_box(box: Box, distances: tuple[float, float]) -> Box:
    (left, top, right, bottom), (x, y) = box, distances
    return max(left - x, 0), max(top - y, 0), min(right + x, 1), min(bottom + y, 1)


def _round_corners(mask: Pixels, radius: float) -> Pixels:
    """Return `mask` with its notches filled and its straight edges bowed. It never shrinks."""
    window, blurred = (2 * round(radius) + 1,) * 2, mask
    for _ in range(2):  # two box filters approximate a Gaussian
        blurred = cv2.blur(blurred, window, borderType=cv2.BORDER_CONSTANT)
    return cv2.max(mask, cv2.threshold(blurred, ROUNDING_LEVEL, 255, cv2.THRESH_BINARY)[1])


def _get_polygons(region: Region, time: float) -> list[Polygon] | None:
    """Return the polygons of `region` at `time`, or None if it fills its box."""
    box = region.get_box_at(time)
    if (outline := region.get_outline_at(time)) is not None:
        return decode_outline(outline, box)
    if region.shape == "ellipse":
        points = _CORNER_POINTS + _ARCS * np.reshape(region.get_radii_at(time), (4, 1, 1))
        return [box[:2] + points.reshape(-1, 2) * np.subtract(box[2:], box[:2])]
    if region.shape == "polygon":
        return [np.array(map_points_to_frame(region.outline, box))]
    return [np.array(octagon)] if (octagon := region.get_octagon_at(time)) else None


def _fill_polygons(image: Pixels, polygons: list[Polygon], margin_pixels: float) -> None:
    points = [np.round((polygon - 0.5) * 16).astype(np.int32) for polygon in polygons]
    cv2.fillPoly(image, points, 255, shift=4)
    if margin_pixels:
        cv2.polylines(image, points, True, 255, math.ceil(2 * margin_pixels), shift=4)
