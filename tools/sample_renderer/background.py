"""The static background: textured boxes that are ray-traced once, and the camera's view."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from .vectors import Array, lerp, normalize, sample_noise, smoothstep

WIDTH, HEIGHT, FOCAL_PIXELS = 960, 540, 1020
CAMERA_POSITION = np.float32([2.7, 3.1, 5.3])
_FORWARD = normalize(np.float32([0.1, 0.85, -0.1]) - CAMERA_POSITION)
_RIGHT = normalize(np.cross(_FORWARD, (0, 1, 0)))
VIEW_MATRIX = np.float32([_RIGHT, np.cross(_FORWARD, _RIGHT), _FORWARD])  # right, down, ahead
SUN_DIRECTION = np.float32(normalize([-0.68, 0.7, 0.24]))
SUNLIGHT, SKYLIGHT = np.float32([1.45, 1.28, 1.05]), np.float32([0.46, 0.51, 0.6])

type Texture = Callable[[Array, Array], Array]


def _tint_color(color: Array, shade: Array) -> Array:
    return np.float32(color) * shade[..., None].clip(0.1)


def _layout_blocks(
    u: Array, v: Array, length: float, height: float, joint: float
) -> tuple[Array, Array]:
    """Return a random value for each block of a running bond, and a mask of the joints."""
    row = np.floor(v / height)
    along = u / length + row / 2
    joints = (along % 1 < joint / length) | (v / height % 1 < joint / height)
    return sample_noise(np.floor(along), row), np.float32(joints)


def _shade_asphalt(u: Array, v: Array) -> Array:
    grit = sample_noise(u * 60, v * 60)
    shade = 1 + 0.12 * sample_noise(u * 0.7, v * 0.7, 6) + 0.13 * grit
    shade *= 1 - 0.35 * smoothstep(sample_noise(u * 1.3 + 40, v * 1.3, 4), 1.2, 2.2)
    shade *= 1 - 0.3 * (abs(sample_noise(u * 0.3 + 7, v * 0.3, 6)) < 0.014)
    shade *= 1 - 0.2 * ((abs(u + 2.6) < 0.5 + 0.01 * grit) & (v > -0.6))
    drain = np.hypot(u - 2.1, v + 0.6)
    shade *= np.where(drain < 0.32, 0.5 + 0.2 * np.sin(u * 70) * np.sin(v * 70) * (drain < 0.28), 1)
    lines = (abs(abs(v + 1.72) - 0.08) < 0.035) * smoothstep(
        sample_noise(u * 6, v * 9, 4), -1.4, 0.4
    )
    color = lerp(_tint_color((0.135, 0.132, 0.128), shade), (0.42, 0.33, 0.08), 0.8 * lines)
    return lerp(color, (0.35, 0.3, 0.2), smoothstep(sample_noise(u * 19, v * 19), 2.7, 2.9))


def _shade_paving(u: Array, v: Array) -> Array:
    slab, joints = _layout_blocks(u, v, 0.6, 0.45, 0.018)
    shade = (1 + 0.07 * slab + 0.07 * sample_noise(u * 2, v * 2, 6)) * (1 - 0.55 * joints)
    return _tint_color((0.24, 0.228, 0.205), shade)


def _shade_bricks(u: Array, v: Array) -> Array:
    brick, joints = _layout_blocks(u, v, 0.225, 0.075, 0.012)
    color = lerp(_tint_color((0.25, 0.115, 0.075), 1 + 0.2 * brick), (0.27, 0.25, 0.22), joints)
    return _tint_color(
        color, (1 + 0.2 * sample_noise(u * 1.5, v * 0.6, 6)) * (0.6 + 0.4 * smoothstep(v, 0, 0.9))
    )


def _make_paint(*color: float, ribs: float = 0) -> Texture:
    def shade_paint(u: Array, v: Array) -> Array:
        shade = (
            1 + 0.09 * sample_noise(u * 5, v * 1.5, 5) + 0.12 * sample_noise(u * 1.1, v * 1.4, 3)
        )
        return _tint_color(color, shade * (1 - 0.5 * np.sin(v * ribs) ** 8))

    return shade_paint


def _shade_shutter(u: Array, v: Array) -> Array:
    graffiti = (abs(sample_noise(u * 5 + v * 2, v * 3.5)) < 0.16) * (
        np.hypot((u + 2.6) / 2, v - 1) < 0.36
    )
    return lerp(_make_paint(0.3, 0.32, 0.33, ribs=38)(u, v), (0.02, 0.025, 0.05), 0.8 * graffiti)


_IRON, _STONE = _make_paint(0.025, 0.025, 0.028), _make_paint(0.36, 0.34, 0.3)
_FRAME, _CARD = _make_paint(0.5, 0.5, 0.47), _make_paint(0.33, 0.22, 0.12)
# Each box is (x0, x1, y0, y1, z0, z1). None is in front of a character, so none occludes one.
BOXES: list[tuple[tuple[float, ...], Texture]] = [
    ((-30, 30, -1, 0, -30, 30), _shade_asphalt),
    ((-30, 30, 0, 0.11, -4, -2.15), _shade_paving),
    ((-30, 30, 0, 0.12, -2.15, -2.02), _STONE),
    ((-30, 30, 0, 6, -4, -3.4), _shade_bricks),
    ((-3.9, -1.4, 0.11, 2.5, -3.4, -3.37), _shade_shutter),
    *(((x, x + 0.1, 0.11, 2.5, -3.4, -3.3), _IRON) for x in (-4, -1.4)),
    ((-0.62, 0.42, 0.11, 2.25, -3.4, -3.38), _FRAME),
    ((-0.55, 0.35, 0.25, 2.18, -3.4, -3.37), _make_paint(0.03, 0.06, 0.1)),
    ((0.22, 0.27, 1.1, 1.3, -3.4, -3.32), _FRAME),
    ((-0.28, 0.08, 1.55, 1.78, -3.4, -3.36), _make_paint(0.55, 0.5, 0.2, ribs=50)),
    ((-0.75, 0.55, 0.11, 0.25, -3.4, -3.05), _STONE),
    *(((x, x + 0.09, 0.11, 6, -3.38, -3.29), _IRON) for x in (0.85, -4.6)),
    ((1.2, 2.45, 0.24, 1.2, -3.25, -2.45), _make_paint(0.03, 0.07, 0.048)),
    ((1.16, 2.49, 1.2, 1.28, -3.3, -2.4), _IRON),
    ((1.6, 2.05, 0.75, 0.98, -2.45, -2.445), _make_paint(0.45, 0.45, 0.42, ribs=45)),
    *(((x, x + 0.07, 0.11, 0.24, -2.65, -2.5), _IRON) for x in (1.28, 2.3)),
    ((-5.6, -4.95, 0.11, 0.55, -3.3, -2.8), _CARD),
    ((-5.5, -5.1, 0.55, 0.82, -3.3, -2.95), _CARD),
    ((-7.7, -6.1, 1, 2.4, -3.4, -3.38), _make_paint(0.02, 0.028, 0.035)),
    ((-7.8, -6, 0.9, 1, -3.4, -3.28), _STONE),
    *(((x, x + 0.06, 1, 2.4, -3.4, -3.35), _FRAME) for x in (-7.72, -6.93, -6.14)),
    *(((x, x + 0.1, 0.11, 1, -2.35, -2.25), _IRON) for x in (-6.2, -4.3)),
]


def _trace_rays(origins: Array, rays: Array) -> tuple[Array, Array]:
    """Return each ray's distance and the index of the box that it hits. Axis 0 is x, y, z."""
    inverse = 1 / (rays + np.float32(1e-9))
    nearest, box_indices = (
        np.full(rays.shape[1:], np.inf, np.float32),
        np.zeros(rays.shape[1:], int),
    )
    for index, (span, _) in enumerate(BOXES):
        a, b = ((np.float32(span[end::2])[:, None, None] - origins) * inverse for end in (0, 1))
        entry = np.minimum(a, b).max(0)
        hit = (entry > 0) & (entry < np.maximum(a, b).min(0)) & (entry < nearest)
        nearest[hit], box_indices[hit] = entry[hit], index
    return nearest, box_indices


def _sample_lighting(rng: np.random.Generator) -> Array:
    """Return one Monte Carlo sample of the sunlight image and the skylight image."""
    row, column = np.indices((HEIGHT, WIDTH)) + rng.random((2, 1, 1))
    lens = [
        (column - WIDTH / 2) / FOCAL_PIXELS,
        (row - HEIGHT / 2) / FOCAL_PIXELS,
        np.ones_like(row),
    ]
    rays = np.tensordot(VIEW_MATRIX.T, np.float32(lens), 1)
    distance, box_indices = _trace_rays(CAMERA_POSITION[:, None, None], rays)
    points = CAMERA_POSITION[:, None, None] + rays * distance
    far_corners = np.float32([span[1::2] for span, _ in BOXES])[box_indices].transpose(2, 0, 1)
    face = abs(points - far_corners).argmin(0)  # the camera sees only faces towards +x, +y and +z
    normals = np.float32(face == np.arange(3)[:, None, None])
    u, v = np.where(face == 0, points[2], points[0]), np.where(face == 1, points[2], points[1])
    color = np.zeros((HEIGHT, WIDTH, 3), np.float32)
    for index, (_, shade_paint) in enumerate(BOXES):
        if (mask := box_indices == index).any():
            left, top, width, height = cv2.boundingRect(np.uint8(mask))
            crop = np.s_[top : top + height, left : left + width]
            color[mask] = shade_paint(u[crop], v[crop])[mask[crop]]

    points += 0.002 * normals
    scatter = normalize(rng.standard_normal((HEIGHT, WIDTH, 3), np.float32)).transpose(2, 0, 1)
    is_sunlit = np.isinf(_trace_rays(points, SUN_DIRECTION[:, None, None] + 0.05 * scatter)[0])
    sun = is_sunlit * np.tensordot(SUN_DIRECTION, normals, 1).clip(0)
    sky = cv2.blur(
        0.25 + 0.75 * smoothstep(_trace_rays(points, normals + scatter)[0], 0, 2), (3, 3)
    )
    return np.float32([color * sun[..., None] * SUNLIGHT, color * sky[..., None] * SKYLIGHT])


@cache
def render_background() -> Array:
    """Return separate sunlight and skylight images, so that characters can shadow each."""
    rng, samples = np.random.default_rng(0), 8
    return sum(_sample_lighting(rng) for _ in range(samples)) / samples
