"""Detects the moment at which two people come into contact, as they do in a single blow."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from vidmod.detect.people.network import INPUT_SIZE, find_people
from vidmod.detect.violence.settings import ContactSettings
from vidmod.media import Frame
from vidmod.utils.geometry import Box, boxes_intersect, union_boxes
from vidmod.utils.outlines import get_polygon_box


def find_contact(
    frames: Sequence[Frame], area: Box, roi: Box, settings: ContactSettings
) -> Box | None:
    """Return the box of two people at `roi` who are apart in the first of `frames`, and then touch.

    `roi` and the result are in fractions of `area`. A crowd, whose people touch, is ignored.
    """
    width, height = np.subtract(area[2:], area[:2]) * frames[0].size

    def find_closest_pair(frame: Frame) -> tuple[float, Box]:
        """Return the smallest gap between two people, relative to their height, and their box."""
        people = find_people(frame.to_rgb(INPUT_SIZE, INPUT_SIZE, area))
        pairs = []
        for a, b in combinations(map(get_polygon_box, people), 2):
            shared_height, box = min(a[3], b[3]) - max(a[1], b[1]), union_boxes([a, b])
            is_level = shared_height > settings.min_shared_height * (box[3] - box[1])
            if is_level and shared_height >= settings.min_height and boxes_intersect(box, roi):
                gap = max(a[0], b[0]) - min(a[2], b[2])
                pairs.append((gap * width / (shared_height * height), box))
        return min(pairs, default=(np.inf, roi))

    initial_gap, initial_box = find_closest_pair(frames[0])
    if settings.max_contact_gap < initial_gap <= settings.max_initial_gap:
        for gap, box in map(find_closest_pair, frames[:1:-2]):
            if gap <= settings.max_contact_gap:
                return union_boxes([initial_box, box])
    return None
