"""Computes PDQ hashes, and the signals that describe a file in a list."""

import json
from typing import NamedTuple

import numpy as np
import pdqhash

from vidmod.detect.blocklist.crops import Crop, to_square_gray, trim_borders
from vidmod.errors import InputError
from vidmod.media import MediaSource
from vidmod.media.geometry import resize_image
from vidmod.utils.arrays import Image
from vidmod.utils.progress import Progress

PDQ_SIZE = 64  # PDQ reduces every image to this square
MIN_QUALITY = 30  # of 100; nearly uniform images have similar hashes, whatever they show
MIN_LISTED_FRACTION = 0.7  # of a crop that its content must fill, for the crop to be listed too
DUPLICATE_DISTANCE = 10  # in bits; a hash this close to a recently listed one is omitted
DUPLICATE_WINDOW = 16  # the number of hashes that count as recent

_MIRROR_SIGNS = np.tile([1, -1], 128)  # mirroring negates the DCT's odd horizontal frequencies


class ImageHash(NamedTuple):
    bits: bytes
    mirrored_bits: bytes
    quality: int


def hash_image(gray: Image) -> ImageHash | None:
    """Return the PDQ hash of `gray`, or None if its quality is below `MIN_QUALITY`."""
    reduced = resize_image(gray, (PDQ_SIZE, PDQ_SIZE))
    coefficients, quality = pdqhash.compute_float(np.dstack([reduced] * 3))
    if quality < MIN_QUALITY:
        return None
    both = np.stack([coefficients, coefficients * _MIRROR_SIGNS])
    bits, mirrored_bits = np.packbits(both > np.sort(both)[:, 127:128], axis=1)
    return ImageHash(bits.tobytes(), mirrored_bits.tobytes(), quality)


def compute_signals(source: MediaSource, progress: Progress) -> list[str]:
    """Return the lines that list `source`: `pdq` signals for a still, or else one `vpdq` signal.

    Every frame is hashed, because a scan of a trimmed copy may sample any of them.
    """
    frames: list[tuple[ImageHash, float]] = []
    for frame in source.read_frames(None):
        progress("Hashing", frame.time, source.media.duration or None)
        gray = to_square_gray(frame)
        crops = list(trim_borders(gray, Crop()))
        # A wide border dominates a hash, which would match other content in such a border.
        for crop in (c for c in crops if crops[-1].area >= MIN_LISTED_FRACTION * c.area):
            if (image_hash := hash_image(crop.get_pixels(gray))) and all(
                _count_different_bits(image_hash.bits, other.bits) > DUPLICATE_DISTANCE
                for other, _ in frames[-DUPLICATE_WINDOW:]
            ):
                frames.append((image_hash, frame.time))
    if not frames:
        detail = "has too little detail for a perceptual hash, so it cannot be listed"
        raise InputError(detail, path=source.path, code="low_hash_quality")
    if source.media.is_still:
        return [f"pdq {image_hash.bits.hex()}" for image_hash, _ in frames]
    return ["vpdq " + json.dumps([f"{h.bits.hex()},{h.quality},{time:.3f}" for h, time in frames])]


def _count_different_bits(first: bytes, second: bytes) -> int:
    return (int.from_bytes(first) ^ int.from_bytes(second)).bit_count()
