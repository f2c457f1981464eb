"""A character's rest pose, as a dense colored point cloud skinned to thirteen bones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from .vectors import Array, lerp, normalize, sample_noise, smoothstep

POINT_SPACING = 0.004  # less than a pixel, so that the points form a closed surface
SIDES = {"left": 1, "right": -1}
JOINTS = {"pelvis": (0, 0.95, 0), "chest": (0, 1.12, 0), "head": (0, 1.53, 0)} | {
    f"{side} {bone}": (sign * x, y, 0)
    for side, sign in SIDES.items()
    for bone, x, y in [
        ("thigh", 0.09, 0.92),
        ("shin", 0.09, 0.50),
        ("foot", 0.09, 0.08),
        ("arm", 0.185, 1.42),
        ("forearm", 0.185, 1.13),
    ]
}

# Cross-sections: height, half width, half depth, and forward offset of the center.
# fmt: off
TORSO = [(.88, .184, .128, 0), (.93, .186, .13, 0), (1.05, .172, .127, .008),
         (1.2, .175, .13, .012), (1.33, .19, .13, .008), (1.42, .2, .105, -.005),
         (1.465, .175, .08, -.012), (1.51, .085, .066, -.014), (1.53, .06, .06, -.012)]
HIPS = [(.79, .03, .04, 0), (.83, .14, .1, -.01), (.9, .172, .118, -.008), (1, .155, .11, 0)]
LEG = [(.06, .052, .06, 0), (.14, .056, .06, 0), (.36, .064, .07, -.008), (.5, .066, .07, .004),
       (.7, .085, .092, .004), (.86, .09, .102, 0), (.95, .07, .08, 0), (.99, .01, .01, 0)]
ARM = [(.765, .006, .01, .01), (.78, .027, .04, .008), (.82, .028, .045, .004),
       (.87, .021, .028, 0), (.93, .027, .031, 0), (1.06, .04, .043, 0), (1.13, .038, .04, 0),
       (1.26, .045, .052, 0), (1.4, .052, .056, 0), (1.45, .04, .046, 0), (1.472, .004, .004, 0)]
HEAD = [(1.47, .06, .06, -.012), (1.535, .053, .056, -.004), (1.555, .056, .078, .018),
        (1.6, .07, .09, .014), (1.66, .077, .097, .006), (1.71, .076, .097, .002),
        (1.75, .058, .078, -.002), (1.772, .028, .04, -.004), (1.778, .002, .002, -.004)]
SHOE = [(0, .002, .002, .06), (.003, .05, .14, .06), (.03, .052, .142, .06),
        (.055, .046, .125, .05), (.075, .042, .08, .014), (.11, .038, .05, 0)]
# fmt: on

type Color = tuple[float, float, float]


@dataclass(frozen=True)
class Appearance:
    """Colors are linear reflectances."""

    skin: Color
    hair: Color
    top: Color
    trousers: Color
    shoes: Color
    shirt: Color | None = None  # visible under an open jacket
    cuff: float = 0.89  # the height at which a sleeve ends
    girth: float = 1


@dataclass(frozen=True)
class Body:
    points: Array
    normals: Array
    colors: Array
    weights: Array  # skinning weights, of shape (points, JOINTS)


type Shader = Callable[[Array, Array, Array, Array], tuple[Array, Array]]
"""Maps x, y, z and the depth of cloth folds to a color and a displacement along the normal."""


def _loft_part(
    sections: list, bones: dict[str, float], shader: Shader, x0: float, girth: float
) -> tuple:
    """Loft a surface through `sections`. `bones` maps each bone to its lowest height, ascending."""
    table = np.array(sections, float)
    length = np.r_[0, np.cumsum(np.linalg.norm(np.diff(table[:, :3], axis=0), axis=1))]
    rows = np.arange(0, length[-1], POINT_SPACING)
    profile = np.stack([np.interp(rows, length, column) for column in table.T], 1)
    y, width, depth, forward = cv2.blur(profile, (1, 7), borderType=cv2.BORDER_REPLICATE).T[
        ..., None
    ]
    circumference = 2 * np.pi * table[:, 1:3].max() * girth
    angle = np.linspace(-np.pi, np.pi, int(circumference / POINT_SPACING))[None]
    x, z = girth * width * np.sin(angle), girth * depth * np.cos(angle) + forward
    y = np.broadcast_to(y, x.shape)

    u = angle * circumference / (2 * np.pi) + 3 * x0 + 0 * y
    folds = sample_noise(u * 9, y * 20 + 0.8 * sample_noise(u * 8, y * 5), 2) * 0.7 + sample_noise(
        u * 18 + y * 12, y * 4
    )
    colors, displacement = shader(x, y, z, folds)
    outward = normalize(np.stack([x, 0 * y, z - forward], -1))
    points = np.stack([x + x0, y, z], -1) + outward * displacement[..., None]
    normals = normalize(np.cross(np.gradient(points, axis=1), np.gradient(points, axis=0)))

    weights = np.zeros((*y.shape, len(JOINTS)))
    for bone, height in bones.items():
        blend = 0.16 if bone == "chest" else 0.045
        weight = smoothstep(y, height - blend, height + blend)
        weights *= 1 - weight[..., None]
        weights[..., list(JOINTS).index(bone)] = weight
    return tuple(a.reshape(y.size, -1) for a in (points, normals, colors, weights))


def _shade_cloth(color: Color | Array, folds: Array) -> Array:
    return np.multiply(color, (1 + 0.1 * folds[..., None]).clip(0.5))


def _make_blob(x: Array, y: Array, center: tuple[float, float], size: tuple[float, float]) -> Array:
    """Return a Gaussian of `size` at `center`, mirrored about x = 0."""
    return np.exp(-(((abs(x) - center[0]) / size[0]) ** 2) - ((y - center[1]) / size[1]) ** 2)


def _build_parts(appearance: Appearance) -> Iterator[tuple]:
    def shade_torso(x: Array, y: Array, z: Array, folds: Array) -> tuple[Array, Array]:
        color, displacement = (
            _shade_cloth(appearance.top, folds),
            0.003 * folds * smoothstep(y, 1.52, 1.3),
        )
        if appearance.shirt:
            gap = (z > 0) * smoothstep(abs(x) + 0.004 * folds, 0.055, 0.045)
            color = lerp(color, _shade_cloth(appearance.shirt, folds), gap)
            displacement += 0.012 * (1 - gap) + 0.012 * smoothstep(y, 1.48, 1.52)
        return color, displacement

    def shade_trousers(x: Array, y: Array, z: Array, folds: Array) -> tuple[Array, Array]:
        fading = 1 + 0.5 * smoothstep(z, 0.03, 0.09) * np.exp(-(((y - 0.62) / 0.2) ** 2))
        fold_gain = 1 + smoothstep(y, 0.25, 0.1) + np.exp(-(((y - 0.5) / 0.08) ** 2))
        return _shade_cloth(appearance.trousers, folds) * fading[
            ..., None
        ], 0.002 * folds * fold_gain

    def shade_arm(x: Array, y: Array, z: Array, folds: Array) -> tuple[Array, Array]:
        sleeve = smoothstep(y, appearance.cuff - 0.004, appearance.cuff + 0.004)
        fingers = smoothstep(y, 0.82, 0.8) * np.sin(z * 300) ** 2
        skin = np.multiply(appearance.skin, 1 - 0.35 * fingers[..., None])
        thumb = 0.016 * (z > 0) * _make_blob(x, y, (0, 0.83), (0.014, 0.022))
        slack = (0.011 + 0.003 * folds) * smoothstep(y, 1.5, 1.36)
        return lerp(skin, _shade_cloth(appearance.top, folds), sleeve), sleeve * slack + thumb

    def shade_head(x: Array, y: Array, z: Array, folds: Array) -> tuple[Array, Array]:
        front, strands = (
            smoothstep(z, 0.02, 0.06),
            sample_noise(x * 160 + z * 90, y * 60 + z * 70, 2),
        )
        hairline = np.interp(z, [-0.08, -0.02, 0.03, 0.075], [1.585, 1.62, 1.675, 1.718])
        hair = smoothstep(y + 0.003 * strands - hairline, -0.005, 0.005)
        eyes = _make_blob(x, y, (0.032, 1.662), (0.016, 0.008))
        dark = (
            0.8 * eyes
            + 0.85 * _make_blob(x, y, (0.034, 1.683), (0.022, 0.005))
            + 0.6 * _make_blob(x, y, (0, 1.594), (0.024, 0.005))
            + 0.3 * smoothstep(y, 1.625, 1.585) * smoothstep(y, 1.53, 1.55)
        )
        nose = front * _make_blob(x, y, (0, 1.635), (0.013, 0.02))
        ears = _make_blob(z + 0.004, y, (0, 1.645), (0.012, 0.022))
        face = lerp(appearance.skin, appearance.hair, (front * dark).clip(0, 1))
        color = lerp(face, _shade_cloth(appearance.hair, 3 * strands), hair * (1 - ears))
        displacement = 0.022 * nose + 0.015 * ears - 0.006 * front * eyes
        return color, displacement + hair * (0.008 + 0.0018 * strands)

    def shade_shoe(x: Array, y: Array, z: Array, folds: Array) -> tuple[Array, Array]:
        return lerp(
            (0.5, 0.5, 0.47), _shade_cloth(appearance.shoes, folds), smoothstep(y, 0.018, 0.024)
        ), 0 * y

    yield _loft_part(TORSO, {"pelvis": -1, "chest": 1.13}, shade_torso, 0, appearance.girth)
    yield _loft_part(HIPS, {"pelvis": -1}, shade_trousers, 0, appearance.girth)
    yield _loft_part(HEAD, {"chest": -1, "head": 1.51}, shade_head, 0, 1)
    for side, sign in SIDES.items():
        leg = {f"{side} shin": -1, f"{side} thigh": 0.5}
        yield _loft_part(LEG, leg, shade_trousers, sign * 0.09, appearance.girth)
        yield _loft_part(SHOE, {f"{side} foot": -1}, shade_shoe, sign * 0.09, 1)
        yield _loft_part(
            ARM,
            {f"{side} forearm": -1, f"{side} arm": 1.13},
            shade_arm,
            sign * 0.185,
            appearance.girth,
        )


def build_body(appearance: Appearance) -> Body:
    return Body(
        *(np.concatenate(a, dtype=np.float32) for a in zip(*_build_parts(appearance), strict=True))
    )
