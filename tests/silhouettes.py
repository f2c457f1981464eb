"""Synthetic silhouette regions."""

import numpy as np

from vidmod.report import WHOLE_FRAME, Keyframe, Region
from vidmod.utils.geometry import pad_box
from vidmod.utils.outlines import encode_outline, get_polygon_box

FEATHER = 0.05


def create_diamond(x, y, radius):
    return np.array([(x - radius, y), (x, y - radius), (x + radius, y), (x, y + radius)])


def create_keyframe(time, *polygons):
    box = pad_box(get_polygon_box(polygons), FEATHER, FEATHER) if polygons else WHOLE_FRAME
    return Keyframe(time=time, box=box, outline=encode_outline(polygons, box))


def create_silhouette(*keyframes, **fields):
    return Region(keyframes=keyframes, shape="silhouette", **{"feather": FEATHER} | fields)
