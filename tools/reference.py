"""The speed baseline: decord, VGG16, pytorch-grad-cam and ffmpeg-python.

    python tools/reference.py MODEL INPUT OUTPUT

MODEL is a directory from `vidmod train`. The script classifies every frame, computes its Grad-CAM,
blurs the high-activation area of each violent frame, and re-encodes all frames. It is deliberately
unoptimized: no median filter, no tracking, a constant frame rate and 8-bit color.
It needs the `bench` extra and an ffmpeg binary.
"""

import argparse
import sys
from pathlib import Path

import cv2
import ffmpeg
import numpy as np
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.image import preprocess_image
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from vidmod.detect.metadata import ModelMetadata
from vidmod.training.frame_classifier.export import load_classifier

HEAT_THRESHOLD = 0.2  # of the map's peak
KERNEL_SIZE = 25


def blur_video(model: Path, source: str, output: str, rate: float | None) -> tuple[int, int]:
    """Write `output`, and return the numbers of classified and of blurred frames."""
    import decord  # after torch, because decord's bundled libraries would shadow torch's

    metadata, network = ModelMetadata.load(model), load_classifier(model)
    [violent] = [
        i for i, name in enumerate(metadata.classes) if metadata.categories.get(name) == "violence"
    ]
    cam = GradCAM(network, [network.trunk])

    video = decord.VideoReader(source)
    fps, (height, width, _) = video.get_avg_fps(), video[0].shape
    video.seek(0)
    frame_stream = ffmpeg.input(
        "pipe:", f="rawvideo", pix_fmt="rgb24", s=f"{width}x{height}", r=fps
    )
    settings = {"vcodec": "libx264", "preset": "veryfast", "crf": 20, "pix_fmt": "yuv420p"}
    encoder = (
        ffmpeg.output(frame_stream, ffmpeg.input(source)["a?"], output, acodec="copy", **settings)
        .global_args("-v", "error", "-n")
        .run_async(pipe_stdin=True)
    )

    classified = blurred = 0
    for index in range(len(video)):
        frame = video.next().asnumpy()
        if rate is None or index / fps >= classified / rate:
            resized = cv2.resize(frame, (metadata.input_size,) * 2, interpolation=cv2.INTER_AREA)
            batch = preprocess_image(resized, metadata.mean, metadata.std)
            [heat] = cam(batch, [ClassifierOutputTarget(violent)])
            flagged = cam.outputs.argmax() == violent
            classified += 1
        if flagged:
            mask = cv2.resize(heat, (width, height)) > HEAT_THRESHOLD
            frame = np.where(mask[..., None], cv2.blur(frame, (KERNEL_SIZE, KERNEL_SIZE)), frame)
            blurred += 1
        encoder.stdin.write(frame.tobytes())
    encoder.stdin.close()
    if encoder.wait():
        sys.exit(f"{output}: ffmpeg failed")
    return classified, blurred


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--rate", type=float, help="classify only this many frames per second")
    args = parser.parse_args()
    if Path(args.output).exists():
        sys.exit(f"{args.output}: already exists")
    classified, blurred = blur_video(args.model, args.input, args.output, args.rate)
    print(f"{classified} frames classified, {blurred} blurred")
