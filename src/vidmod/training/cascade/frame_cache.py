"""Grayscale frames and fight boxes for the motion network, decoded once and cached on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vidmod import media
from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.networks.motion import INPUT_SIZE, find_content_area
from vidmod.training.cascade.corpus import get_category
from vidmod.training.data.clips import Clip, FrameBoxes, read_boxed_frames
from vidmod.utils.files import hash_file, write_atomically
from vidmod.utils.geometry import Box, map_from_frame

CACHED_SIZE = 288  # larger than the network's input, to allow random crops
SLOW_MOTION_RATE = 26  # frames per second; at SAMPLE_RATE they play as slow motion
MAX_CACHED_SECONDS = 20
MAX_BOX_OFFSET_FRAMES = 3


def rasterize_boxes(boxes: Sequence[Box], size: int) -> NDArray[np.uint8]:
    """Return a `size` by `size` mask that is 255 inside `boxes` and 0 elsewhere."""
    mask = np.zeros((size, size), np.uint8)
    for left, top, right, bottom in np.multiply(boxes, size).round().astype(int):
        mask[top:bottom, left:right] = 255
    return mask


def _write_cache(video_path: Path, cache_path: Path) -> None:
    with media.open_media(video_path) as source:
        frames = islice(source.sample_frames(SAMPLE_RATE), MAX_CACHED_SECONDS * SAMPLE_RATE)
        initial = list(islice(frames, 2 * SAMPLE_RATE))
        area = find_content_area([frame.to_gray(INPUT_SIZE, INPUT_SIZE) for frame in initial[::3]])
        grays = [frame.to_gray(CACHED_SIZE, CACHED_SIZE, area) for frame in chain(initial, frames)]
        slow_frames = list(islice(source.sample_frames(SLOW_MOTION_RATE), 20))[-8:]
    with write_atomically(cache_path) as temporary_path, temporary_path.open("wb") as file:
        np.save(cache_path.with_suffix(".area.npy"), area)
        slow_grays = [frame.to_gray(CACHED_SIZE, CACHED_SIZE, area) for frame in slow_frames]
        np.save(cache_path.with_suffix(".slow.npy"), slow_grays)
        np.save(file, grays)


@dataclass(frozen=True)
class CachedClip:
    is_fight: bool  # includes combat sport, which only the encoders can distinguish
    frames: NDArray[np.uint8]  # at SAMPLE_RATE, without black bars
    slow_frames: NDArray[np.uint8]  # a few at SLOW_MOTION_RATE
    boxes: dict[int, list[Box]]  # by index into `frames`

    @classmethod
    def from_clip(cls, clip: Clip, boxes: FrameBoxes, cache_directory: Path) -> Self:
        """Memory-map the frames of `clip`, decoding them into `cache_directory` if necessary."""
        if not (path := cache_directory / f"{hash_file(clip.path)[:16]}.npy").exists():
            _write_cache(clip.path, path)
        area = tuple(np.load(path.with_suffix(".area.npy")))
        boxes_by_index = {
            round(frame.time * SAMPLE_RATE): [map_from_frame(area, box) for box in frame_boxes]
            for frame, frame_boxes in read_boxed_frames(clip.path, boxes)
        }
        frames, slow = (np.load(p, mmap_mode="r") for p in (path, path.with_suffix(".slow.npy")))
        return cls(get_category(clip) != "harmless", frames, slow, boxes_by_index)

    def get_nearest_boxes(self, index: int) -> list[Box]:
        nearest = min(self.boxes, key=lambda other: abs(other - index), default=None)
        if nearest is None or abs(nearest - index) > MAX_BOX_OFFSET_FRAMES:
            return []
        return self.boxes[nearest]
