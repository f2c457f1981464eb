"""Conversion between YUV samples and the 8-bit RGB that models and options use."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, ColorTrc

from vidmod.utils.arrays import Pixels

type Color = tuple[int, int, int]

# The red and blue luma coefficients (Kr, Kb), by H.273 matrix code.
BT709, BT601, BT2020 = (0.2126, 0.0722), (0.299, 0.114), (0.2627, 0.0593)
MATRICES = {1: BT709, 4: BT601, 5: BT601, 6: BT601, 7: BT709, 9: BT2020, 10: BT2020}
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
PQ, HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
WHITE_NITS = 203  # HDR reference white (ITU-R BT.2408)
KNEE = 0.6  # luminance above this fraction of reference white is compressed, not clipped
GAMMA = 2.4
LUT_SIZE = 1024  # entries in the lookup table of a transfer function


@dataclass(frozen=True)
class YuvFormat:
    """The bit depth, range, matrix and transfer function of YUV samples."""

    bits: int
    full_range: bool
    matrix: tuple[float, float]
    transfer: int

    @classmethod
    def from_frame(cls, frame: VideoFrame) -> Self:
        # Players assume BT.709 for untagged video of 720p or more.
        default = BT709 if min(frame.width, frame.height) >= 720 else BT601
        return cls(
            bits=frame.format.components[0].bits,
            full_range=frame.color_range == ColorRange.JPEG or "yuvj" in frame.format.name,
            matrix=MATRICES.get(frame.colorspace, default),
            transfer=frame.color_trc,
        )

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    def to_gray(self, luma: Pixels) -> Pixels:
        table = _get_gray_lut(self)
        return cv2.LUT(luma, table) if self.bits == 8 else table.take(luma, mode="clip")

    def to_rgb(self, yuv: Pixels) -> Pixels:
        matrix = _get_rgb_matrix(self)
        if self.is_hdr:
            return tone_map(cv2.transform(yuv.astype(np.float32), matrix), self.transfer)
        return cv2.transform(yuv, matrix * 255).clip(0, 255).astype(np.uint8, copy=False)

    def encode_color(self, color: Color) -> list[int]:
        """Return the Y, U and V samples that are displayed as `color`."""
        signal = np.array(color) / 255
        if self.is_hdr:
            linear = np.linalg.solve(BT2020_TO_BT709, signal**GAMMA)
            signal = np.interp(linear, _get_hdr_lut(self.transfer), np.linspace(0, 1, LUT_SIZE))
        matrix = _get_rgb_matrix(self)
        yuv = np.linalg.solve(matrix[:, :3], signal - matrix[:, 3])
        return [round(sample) for sample in yuv.clip(0, 2**self.bits - 1)]


@cache
def _get_rgb_matrix(yuv_format: YuvFormat) -> Pixels:
    """Return the affine transform from Y, U, V samples to R, G, B in [0, 1]."""
    red, blue = yuv_format.matrix
    green = 1 - red - blue
    u, v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, 0, v], [1, -u * blue / green, -v * red / green], [1, u, 0]])
    scale = 2 ** (yuv_format.bits - 8)
    offset = np.array([0 if yuv_format.full_range else 16, 128, 128]) * scale
    matrix /= 2**yuv_format.bits - 1 if yuv_format.full_range else np.array([219, 224, 224]) * scale
    return np.column_stack([matrix, -matrix @ offset])


@cache
def _get_gray_lut(yuv_format: YuvFormat) -> Pixels:
    luma = np.arange(2**yuv_format.bits, dtype=np.uint16)
    neutral = np.full_like(luma, 2 ** (yuv_format.bits - 1))
    return np.ascontiguousarray(yuv_format.to_rgb(np.dstack([luma, neutral, neutral]))[0, :, 1])


@cache
def _get_hdr_lut(transfer: int) -> Pixels:
    """Return the luminance of each HDR signal level (ITU-R BT.2100); reference white is 1."""
    signal = np.linspace(0, 1, LUT_SIZE)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return np.asarray(nits / WHITE_NITS, np.float32)


def tone_map(signal: Pixels, transfer: int) -> Pixels:
    """Convert a BT.2020 HDR `signal` in [0, 1] with the H.273 code `transfer` to 8-bit SDR."""
    indices = (signal * (LUT_SIZE - 1) + 0.5).astype(np.int32)
    linear = _get_hdr_lut(transfer).take(indices, mode="clip")
    linear = cv2.transform(linear, BT2020_TO_BT709).clip(0)
    excess = (linear - KNEE).clip(0) / (1 - KNEE)
    linear = linear.clip(max=KNEE) + (1 - KNEE) * excess / (1 + excess)
    return np.asarray(linear ** (1 / GAMMA) * 255 + 0.5, np.uint8)
