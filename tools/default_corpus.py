"""The command line and the encoder cache of the tools that train and measure the bundled models."""

import argparse
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from vidmod.detect.networks.image_encoder import ImageEncoder
from vidmod.detect.networks.video_encoder import VideoEncoder
from vidmod.utils.files import write_atomically

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "samples"


def parse_arguments(
    description: str, directories: Sequence[str], stages: Sequence[str] = ()
) -> argparse.Namespace:
    """Parse a path for each of `directories`, followed by any of `stages`."""
    parser = argparse.ArgumentParser(description=description)
    for name in directories:
        parser.add_argument(name, type=Path)
    if stages:
        parser.add_argument("stages", nargs="*", choices=stages)
    return parser.parse_args()


def cache_encoder_outputs(work_directory: Path) -> None:
    """Patch the encoders to cache their outputs on disk, since each split scans the same frames."""

    def add_cache(method: Callable) -> Callable:
        def run_cached(encoder: object, pixels: np.ndarray) -> np.ndarray:
            digest = hashlib.sha256(pixels.tobytes()).hexdigest()[:20]
            if not (path := work_directory / "embeddings" / f"{digest}.npy").exists():
                with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                    np.save(file, method(encoder, pixels).astype(np.float16))
            return np.load(path).astype(np.float32)

        return run_cached

    ImageEncoder.compute_tokens = add_cache(ImageEncoder.compute_tokens)
    VideoEncoder.compute_tokens = add_cache(VideoEncoder.compute_tokens)
