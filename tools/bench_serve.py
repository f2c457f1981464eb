"""Measure the client-side latency of a warm `vidmod serve` for a 1080p photo.

python tools/bench_serve.py [--photo FILE] [options of vidmod serve, such as --detect all]
"""

import argparse
import base64
import io
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2
import httpx
import numpy as np
from benchmarks.servers import Server

from vidmod.media import save_image

WARMUP_COUNT = 5
# A harmless photo is passed through. A flagged one is also blurred and encoded again.
CASES = {"as the model decides": {}, "with a region hidden": {"hide": "0-1@0.25,0.2,0.75,0.9"}}


def generate_photo() -> bytes:
    """Return a JPEG of multi-scale noise, which compresses about as well as a photo."""
    rng = np.random.default_rng(0)
    layers = (
        cv2.resize(rng.normal(0, 4 * step**0.4, (1080 // step, 1920 // step, 3)), (1920, 1080))
        for step in (1, 4, 15, 60, 120)
    )
    save_image((128 + sum(layers)).clip(0, 255).astype(np.uint8), jpeg := io.BytesIO())
    return jpeg.getvalue()


def measure_latency(client: httpx.Client, photo: bytes, options: dict[str, str], count: int) -> str:
    milliseconds = []
    for _ in range(WARMUP_COUNT + count):
        started = time.perf_counter()
        response = client.post("/v1/images", files={"file": ("photo.jpg", photo)}, params=options)
        body = response.json()
        if not response.is_success:
            sys.exit(body["detail"])
        base64.b64decode(body["image"] or "")
        milliseconds.append((time.perf_counter() - started) * 1000)
    warm = milliseconds[WARMUP_COUNT:]
    return (
        f"median {statistics.median(warm):.0f} ms, 95th percentile {np.percentile(warm, 95):.0f} ms"
        f" ({body['decision']}; checked: {', '.join(body['report']['checked']) or 'nothing'})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--photo", type=Path, help="by default, a generated 1920x1080 JPEG")
    parser.add_argument("--count", type=int, default=40, help="timed requests in each case")
    args, serve_options = parser.parse_known_args()
    photo = args.photo.read_bytes() if args.photo else generate_photo()
    print(f"{len(photo) / 1000:.0f} kB, {args.count} sequential requests, {os.cpu_count()} cores")

    with (
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory), serve_options, Path(directory, "log")) as server,
        server.create_client() as client,
    ):
        for case, options in CASES.items():
            print(f"{case}: {measure_latency(client, photo, options, args.count)}")


if __name__ == "__main__":
    main()
