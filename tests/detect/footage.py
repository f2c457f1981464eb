"""Reads real footage, and scans it after a transformation."""

from functools import cache

import av
import numpy as np

import vidmod
from tests import clips

FPS = 30


@cache
def read_footage(path, start, seconds):
    """Return `seconds` of RGB frames from `start`, at 30 fps and 640x360."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    times = [frame.time - frames[0].time for frame in frames]
    indices = np.searchsorted(times, start + np.arange(seconds * FPS) / FPS, "right") - 1
    return [frames[i].to_ndarray(width=640, height=360, format="rgb24") for i in indices]


def scan_images(directory, images, transform=lambda image: image, fps=FPS, crf=20, **options):
    def draw_frame(index, size):
        return transform(images[index * FPS // fps])

    path = clips.write_video(
        directory / "upload.mp4",
        len(images) / FPS,
        size=draw_frame(0, None).shape[1::-1],
        fps=fps,
        draw=draw_frame,
        audio=None,
        options={"preset": "ultrafast", "crf": str(crf)},
    )
    return vidmod.scan(path, **options)
