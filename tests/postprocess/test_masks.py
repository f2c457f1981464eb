import numpy as np
import pytest

from vidmod.postprocess.heat_map_masks import MASK_FUNCTIONS, MASK_SIZE
from vidmod.redact import rasterize_regions


def draw_squares(*specs):
    heat = np.zeros((MASK_SIZE, MASK_SIZE), np.float32)
    for left, top, side, value in specs:
        heat[top : top + side, left : left + side] = value
    return heat


def rasterize_mask(name, heat, size=(MASK_SIZE, MASK_SIZE)):
    return rasterize_regions(MASK_FUNCTIONS[name](heat), size)


def test_outline_mask_equals_the_thresholded_map():
    heat = draw_squares((20, 30, 40, 1), (120, 30, 20, 0.3), (120, 130, 60, 0.1))
    assert np.array_equal(rasterize_mask("outline", heat), heat > 0.2)


def test_thesis_mask_erodes_twice_and_dilates_ten_times():
    # At the edge of a square, the box filter gives 102, which is just above the threshold.
    expected = draw_squares((80 - 9, 60 - 9, 50 + 18, 1)) > 0
    assert (
        rasterize_mask("thesis", draw_squares((80, 60, 50, 1))) != expected
    ).sum() < 40  # rounded corners


def test_thesis_mask_keeps_only_large_blobs_over_the_threshold():
    heat = draw_squares((10, 10, 60, 1), (140, 10, 56, 1), (10, 150, 30, 1), (130, 130, 80, 0.35))
    mask = rasterize_mask("thesis", heat)
    assert [mask[40, 40], mask[40, 170], mask[165, 25], mask[170, 170]] == [1, 1, 0, 0]
    assert MASK_FUNCTIONS["thesis"](draw_squares((100, 100, 3, 1))) == []


def test_circle_mask_encloses_its_blob():
    heat = draw_squares((80, 60, 50, 1))
    square, circle = rasterize_mask("thesis", heat), rasterize_mask("thesis-circle", heat)
    assert circle[square].mean() > 0.999
    assert circle.sum() / square.sum() == pytest.approx(1.5, abs=0.12)


@pytest.mark.parametrize("name", MASK_FUNCTIONS)
def test_mask_reaches_the_edge_of_a_large_frame(name):
    heat = np.zeros((7, 7), np.float32)
    heat[-3:, -3:] = 1
    assert rasterize_mask(name, heat, (1920, 1080))[-300:, -500:].all()
