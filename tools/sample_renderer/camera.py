"""Renders frames: shading, shadow mapping, motion blur, lens distortion and sensor noise."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from . import background
from .background import (
    CAMERA_POSITION,
    FOCAL_PIXELS,
    HEIGHT,
    SKYLIGHT,
    SUN_DIRECTION,
    SUNLIGHT,
    VIEW_MATRIX,
    WIDTH,
)
from .body import Body, build_body
from .motion import Character
from .vectors import Array, normalize, smoothstep

FPS, SHUTTER_SECONDS = 25, 1 / 45
_SUN_RIGHT = normalize(np.cross(SUN_DIRECTION, (0, 1, 0)))
_SUN_VIEW = np.float32([_SUN_RIGHT, np.cross(SUN_DIRECTION, _SUN_RIGHT), -SUN_DIRECTION])
_SHADOW_MAP_SIZE, _SHADOW_TEXEL = 768, 0.012


def _project_points(points: Array, jitter: tuple[float, float] = (0, 0)) -> tuple[NDArray, Array]:
    """Return each point's flat pixel index and depth. Off-screen points clamp to the border."""
    x, y, depth = VIEW_MATRIX @ (points - CAMERA_POSITION[:, None])
    column = (
        (x / depth * FOCAL_PIXELS + (WIDTH / 2 + jitter[0])).clip(0, WIDTH - 1).astype(np.int32)
    )
    row = (y / depth * FOCAL_PIXELS + (HEIGHT / 2 + jitter[1])).clip(0, HEIGHT - 1).astype(np.int32)
    return row * WIDTH + column, depth


def _build_depth_buffer(cells: NDArray, depth: Array, size: int) -> Array:
    depth_buffer = np.full(size, 99, np.float32)
    np.minimum.at(depth_buffer, cells, depth)
    return depth_buffer


def _compute_sun_visibility(points: Array, visible: Array) -> Array:
    def project_from_sun(points: Array) -> tuple[NDArray, Array]:
        x, y, depth = _SUN_VIEW @ points
        x, y = (
            np.int32(a / _SHADOW_TEXEL + _SHADOW_MAP_SIZE / 2).clip(0, _SHADOW_MAP_SIZE - 1)
            for a in (x, y)
        )
        return y * _SHADOW_MAP_SIZE + x, depth

    depth_buffer = _build_depth_buffer(*project_from_sun(points), _SHADOW_MAP_SIZE**2)
    cells, depth = project_from_sun(visible)
    offsets = (0, 1, -1, _SHADOW_MAP_SIZE, -_SHADOW_MAP_SIZE)
    return np.mean(
        [depth < depth_buffer.take(cells + step, mode="clip") + 0.035 for step in offsets], 0
    )


def _shade_ground(points: Array) -> Array:
    shadow = np.ones((HEIGHT, WIDTH), np.float32)
    shadow.flat[
        _project_points(points - SUN_DIRECTION[:, None] * (points[1] / SUN_DIRECTION[1]))[0]
    ] = 0
    below = _project_points(points * np.float32([[1], [0], [1]]))[0]
    overhead = np.exp(-3 * _build_depth_buffer(below, points[1], shadow.size).clip(0, 5)).reshape(
        shadow.shape
    )
    sun, sky = background.render_background()
    shadow = cv2.GaussianBlur(cv2.erode(shadow, np.ones((2, 2))), (0, 0), 2)
    sky_visibility = 1 - cv2.stackBlur(overhead, (31, 15)).clip(0, 0.8)
    return cv2.multiply(sun, cv2.merge([shadow] * 3)) + cv2.multiply(
        sky, cv2.merge([sky_visibility] * 3)
    )


def _render_subframe(
    bodies: Sequence[Body], poses: Sequence[Array], jitter: tuple[float, float]
) -> Array:
    skins = [
        (pose_matrices.reshape(-1, 12).T @ b.weights.T).reshape(3, 4, -1)
        for b, pose_matrices in zip(bodies, poses, strict=True)
    ]
    clouds = [
        np.einsum("ijn,jn->in", s[:, :3], b.points.T) + s[:, 3]
        for b, s in zip(bodies, skins, strict=True)
    ]
    points = np.concatenate(clouds, 1)
    image = _shade_ground(points[:, ::3])

    pixels, depth = _project_points(points, jitter)
    depth_buffer = _build_depth_buffer(pixels, depth, WIDTH * HEIGHT)
    front = depth == depth_buffer[pixels]
    visibility_masks = np.split(front, np.cumsum([len(body.points) for body in bodies])[:-1])
    normals = normalize(
        np.concatenate(
            [
                np.einsum("ijn,nj->ni", skin[:, :3, mask], body.normals[mask])
                for body, skin, mask in zip(bodies, skins, visibility_masks, strict=True)
            ]
        )
    )
    colors = np.concatenate(
        [body.colors[mask] for body, mask in zip(bodies, visibility_masks, strict=True)]
    )
    visible, pixels, depth = points[:, front], pixels[front], depth[front]

    depth_buffer = depth_buffer.reshape(HEIGHT, WIDTH)
    offsets = np.array([1, -1, WIDTH, -WIDTH])[:, None] * [3, 7, 13]
    depth_gaps = depth - depth_buffer.take(pixels + offsets.reshape(-1, 1), mode="clip")
    occlusion = (smoothstep(depth_gaps, 0.03, 0.1) * smoothstep(depth_gaps, 0.7, 0.3)).mean(0)
    sky = (0.68 + 0.32 * normals[:, 1]) * (1 - occlusion) * (0.75 + 0.2 * visible[1])
    sun = (normals @ SUN_DIRECTION).clip(0) * _compute_sun_visibility(
        points[:, ::2], visible + 0.01 * normals.T
    )
    sheen = 0.02 * (1 - abs(normals @ VIEW_MATRIX[2]))[:, None] ** 2 + 0.003
    image.reshape(-1, 3)[pixels] = (colors + sheen) * (
        sun[:, None] * SUNLIGHT + sky[:, None] * SKYLIGHT
    )

    # A bent joint stretches its points apart; fill each hole from its nearest neighbor.
    holes = np.flatnonzero(depth_buffer > cv2.medianBlur(depth_buffer, 3) + 0.04)
    neighbors = (holes + np.array([[1], [-1], [WIDTH], [-WIDTH]])).clip(0, depth_buffer.size - 1)
    donors = neighbors[depth_buffer.flat[neighbors].argmin(0), np.arange(len(holes))]
    image.reshape(-1, 3)[holes] = image.reshape(-1, 3)[donors]
    return image


class Camera:
    def __init__(self, characters: Sequence[Character]) -> None:
        self._characters, self._bodies = (
            characters,
            [build_body(character.appearance) for character in characters],
        )
        row, column = np.indices((HEIGHT, WIDTH), np.float32)
        x, y = (column - WIDTH / 2) / WIDTH, (row - HEIGHT / 2) / WIDTH
        barrel = WIDTH * (0.93 + 0.18 * (x * x + y * y))
        self._distortion_map = x * barrel + WIDTH / 2, y * barrel + HEIGHT / 2
        self._vignette = cv2.merge([1.15 - 1.1 * (x * x + y * y)] * 3)

    def render_frame(self, time: float) -> NDArray[np.uint8]:
        """Return the RGB frame at `time`, in seconds."""
        jitters = [(-0.33, 0), (0, 0.33), (0.33, -0.33)]
        light = sum(
            _render_subframe(
                self._bodies,
                [a.compute_pose(time + SHUTTER_SECONDS * jitter[0]) for a in self._characters],
                jitter,
            )
            for jitter in jitters
        )
        light = (
            cv2.remap(light, *self._distortion_map, cv2.INTER_LINEAR)
            * self._vignette
            / len(jitters)
        )
        image = cv2.pow(1.4 * light / (light + 0.5), 0.64)
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        sharpened = 0.6 * (gray - cv2.GaussianBlur(gray, (0, 0), 1.8))
        grain = np.random.default_rng(round(time * FPS)).standard_normal(gray.shape, np.float32)
        image = 0.85 * image + cv2.merge([0.15 * gray + sharpened + 0.014 * grain] * 3)
        frame = np.uint8((255 * cv2.GaussianBlur(image, (0, 0), 0.6)).clip(0, 255))
        caption = f"CAM 02  16:41:{int(time) + 7:02}"
        cv2.putText(frame, caption, (20, 32), cv2.FONT_HERSHEY_PLAIN, 1.3, (240, 240, 240))
        return frame
