"""Vectors, rotations and noise."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[np.floating]


def normalize(vectors: ArrayLike) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def smoothstep(x: ArrayLike, start: float = 0, end: float = 1) -> Array:
    """Return the cubic Hermite interpolation of `x` from 0 at `start` to 1 at `end`."""
    t = np.clip((x - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)


def lerp(a: ArrayLike, b: ArrayLike, weight: ArrayLike) -> Array:
    """Interpolate linearly from vectors `a` to `b`, with one `weight` per vector."""
    return a + np.subtract(b, a) * np.asarray(weight)[..., None]


def make_rotation(yaw: float = 0, pitch: float = 0, roll: float = 0) -> Array:
    """Return a rotation matrix. Positive degrees turn left, pitch forward and roll right."""
    y, x, z = (
        cv2.Rodrigues(v)[0] for v in np.eye(3)[[1, 0, 2]] * np.radians([[yaw], [pitch], [roll]])
    )
    return y @ x @ z


_LATTICE = np.random.default_rng(1).standard_normal((256, 256)).astype(np.float32)


def sample_noise(u: Array, v: Array, octaves: int = 1) -> Array:
    """Return value noise at 2-D arrays `u` and `v`, with about unit variance and wavelength."""
    u, v = np.float32(u), np.float32(v)
    return sum(
        cv2.remap(
            _LATTICE,
            (u * 2**k + 17 * k) % 256,
            v * 2**k % 256,
            cv2.INTER_CUBIC,
            None,
            cv2.BORDER_WRAP,
        )
        * 0.6**k
        for k in range(octaves)
    )
