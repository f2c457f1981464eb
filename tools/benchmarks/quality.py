"""Luma SSIM outside the mask on the frames that vidmod re-encoded, and a baseline's on the same.

python -m benchmarks.quality REPORT SOURCE OUTPUT BASELINE
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import av
import cv2
import numpy as np

from vidmod.options.models import StyleOptions
from vidmod.redact import Redactor
from vidmod.report import Report

FRAME_STRIDE = 7  # coprime with the GOP length, so every frame type is sampled
MARGIN_PIXELS = 16  # around the mask; covers the SSIM window and the encoder's blocks


@dataclass(frozen=True)
class Comparison:
    frame_count: int
    reencoded_count: int
    ssim: float | None = None  # None if no re-encoded frame has a pixel outside the mask
    baseline_ssim: float | None = None

    def __str__(self) -> str:
        counts = f"{self.reencoded_count} of {self.frame_count} frames re-encoded"
        if self.ssim is None:
            return f"{counts}, so no SSIM outside the mask"
        return f"{counts}, SSIM outside the mask {self.ssim:.4f} (ffmpeg {self.baseline_ssim:.4f})"


def read_luma_planes(path: str) -> Iterator[np.ndarray]:
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for frame in container.decode(video=0):
            plane = frame.planes[0]
            yield np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def compute_ssim(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the SSIM map, with the window and constants of Wang et al. (2004)."""
    a, b = np.float32(a), np.float32(b)
    x, y, xx, yy, xy = (cv2.GaussianBlur(v, (11, 11), 1.5) for v in (a, b, a * a, b * b, a * b))
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    means = x * x + y * y
    return (2 * x * y + c1) * (2 * (xy - x * y) + c2) / ((means + c1) * (xx + yy - means + c2))


def compare_outputs(report: Report, *paths: str) -> Comparison:
    """Compare the videos at `paths`: the source, vidmod's output and the baseline's output."""
    redactor, changed_count, scores = Redactor(report.get_redactions(), StyleOptions()), 0, []
    for index, (source, *outputs) in enumerate(zip(*map(read_luma_planes, paths), strict=True)):
        if np.array_equal(source, outputs[0]):
            continue
        changed_count += 1
        if changed_count % FRAME_STRIDE == 1:
            # A frame is redacted if a segment overlaps any part of its duration.
            times = (index + np.array([0, 0.999])) / report.media.frame_rate
            mask = np.any([redactor.render_matte(source.shape[::-1], time) for time in times], 0)
            outside = cv2.dilate(np.uint8(mask), np.ones((2 * MARGIN_PIXELS + 1,) * 2)) == 0
            if outside.any():
                scores.append([compute_ssim(source, output)[outside].mean() for output in outputs])
    return Comparison(index + 1, changed_count, *(np.mean(scores, 0) if scores else ()))


if __name__ == "__main__":
    print(f"note: {compare_outputs(Report.load(sys.argv[1]), *sys.argv[2:])}")
