import cv2
import numpy as np

from vidmod.detect.networks.motion import INPUT_SIZE, compute_differences, find_content_area
from vidmod.report import WHOLE_FRAME

NOISE = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
SCENE = cv2.resize(NOISE, (320, 320), interpolation=cv2.INTER_CUBIC) // 2 + 60


def crop_scene(shift=0):
    return SCENE[20 : 20 + INPUT_SIZE, 20 + shift : 20 + shift + INPUT_SIZE].copy()


def test_differences_remove_camera_motion_and_keep_object_motion():
    before, after = crop_scene(), crop_scene(6)
    after[100:130, 100:130] = 255
    [change] = abs(compute_differences([before, after]).astype(int) - 128)
    assert change[100:130, 100:130].mean() > 60
    assert change[10:80, 10:200].mean() < 8


def test_content_area_excludes_only_symmetric_bars():
    image = crop_scene()
    image[:56] = 0
    assert find_content_area([image]) == WHOLE_FRAME
    image[-56:] = 0
    assert find_content_area([image]) == (0, 0.25, 1, 0.75)
    assert find_content_area([image * 0]) == WHOLE_FRAME
