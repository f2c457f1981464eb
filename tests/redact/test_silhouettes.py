"""The rendering of silhouettes."""

import cv2
import numpy as np
import pytest

from tests import clips
from tests.silhouettes import create_diamond, create_keyframe, create_silhouette
from vidmod.media import FramePlanes
from vidmod.options.models import StyleOptions
from vidmod.redact import Redactor, rasterize_regions, redact_image
from vidmod.redact.kernels import compute_silhouette_kernel
from vidmod.report import Segment

SIZE = 640, 360
PERSON = create_diamond(0.5, 0.5, 0.3)


def create_redactor(*keyframes, **fields):
    region = create_silhouette(*keyframes, **fields)
    return Redactor(
        [Segment(category="violence", start=0, end=9, regions=[region])], StyleOptions()
    )


@pytest.mark.parametrize("feather", [0, 0.02, 0.05, 0.5])
@pytest.mark.parametrize("seed", range(4))
def test_the_stored_outline_is_fully_opaque(seed, feather):
    polygons = np.random.default_rng(seed).uniform(0, 1, (3, 5, 2))
    redactor = create_redactor(create_keyframe(0, *polygons), feather=feather)
    inside = redactor.render_mask(SIZE, 0)
    assert 0.1 < inside.mean() < 0.9
    assert (redactor.render_matte(SIZE, 0)[inside] == 255).all()


def test_the_edge_is_smooth_and_ends_inside_the_box():
    matte = create_redactor(create_keyframe(0, PERSON)).render_matte(SIZE, 0).astype(int)
    assert max(abs(np.diff(matte, axis=axis)).max() for axis in (0, 1)) < 45
    assert not matte[: round(0.15 * 360)].any()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_the_surroundings_do_not_bleed_into_the_blur(dtype, channels):
    redactor = create_redactor(create_keyframe(0, PERSON))
    inside = redactor.render_mask(SIZE, 0)
    plane = np.full((*inside.shape, *channels), 250, dtype)
    plane[inside] = 20
    redactor.redact_planes(FramePlanes([plane], lambda color: [color]), 0, 0.04)
    assert 19 < plane[inside].min() <= plane[inside].max() < 50  # a plain blur gives over 150


@pytest.mark.parametrize("radius", [0.08, 0.2, 0.45])
def test_the_blur_removes_detail_of_the_size_of_a_head(radius):
    head_pixels = round(2 * radius * SIZE[1] / 7)
    rows, columns = np.indices(SIZE[::-1]) // head_pixels
    checkerboard = cv2.cvtColor(((rows + columns) % 2 * 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    region = create_silhouette(create_keyframe(0, create_diamond(0.5, 0.5, radius)))
    blurred = redact_image(checkerboard, [region], StyleOptions())
    assert blurred[rasterize_regions([region], SIZE)].std() < checkerboard.std() / 10


def test_the_kernel_ignores_how_scattered_the_people_are():
    def compute_kernel(*centers, radius=0.2):
        polygons = [create_diamond(x, x, radius) for x in centers]
        return compute_silhouette_kernel(create_silhouette(create_keyframe(0, *polygons)), 0, SIZE)

    assert compute_kernel(0.22, 0.78) == pytest.approx(compute_kernel(0.5), abs=1)
    assert compute_kernel(0.5, radius=0.45) > 1.9 * compute_kernel(0.5)


def test_the_kernel_changes_gradually_and_is_never_too_small():
    small, large = create_diamond(0.5, 0.5, 0.1), create_diamond(0.5, 0.5, 0.45)
    keyframes = [create_keyframe(t / 10, large if t == 30 else small) for t in range(60)]
    region = create_silhouette(*keyframes)
    kernels = [compute_silhouette_kernel(region, index / 25, SIZE) for index in range(150)]
    assert abs(np.diff(kernels)).max() <= 2
    assert kernels[77] == compute_silhouette_kernel(create_silhouette(keyframes[30]), 0, SIZE)
    assert kernels[77] > 2 * kernels[0]


@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
def test_an_empty_outline_hides_nothing(style):
    image = clips.make_image()
    options = StyleOptions(style=style, margin=0.2)
    assert (redact_image(image, [create_silhouette(create_keyframe(0))], options) == image).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (200, 3)])
def test_a_tiny_flat_image_stays_flat(size):
    image = np.full((*size[::-1], 3), 77, np.uint8)
    region = create_silhouette(create_keyframe(0, PERSON))
    assert (redact_image(image, [region], StyleOptions()) == image).all()


def test_each_frame_gets_its_own_outline_within_one_box():
    ring = create_keyframe(0, PERSON, create_diamond(0.5, 0.5, 0.2))
    redactor = create_redactor(ring, create_keyframe(1, PERSON))
    for time in (0, 0.5, 1, 0):
        plane = np.zeros(SIZE[::-1], np.uint8)
        plane[180, 320] = 255
        redactor.redact_planes(FramePlanes([plane], lambda color: [color]), time, time + 0.04)
        assert (plane[180, 320] == 255) == (time < 1)
