"""Render the clips in samples/, or the README's before-and-after figure.

    python tools/make_samples.py           # about a minute on one core
    python tools/make_samples.py figure

Some frames of the samples are training data, so results on them say nothing about accuracy.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
from sample_renderer import background, scenes
from sample_renderer.audio import SAMPLE_RATE, synthesize_audio
from sample_renderer.camera import FPS, Camera

import vidmod
from vidmod.media import save_image

ROOT = Path(__file__).parents[1]


def render_scene(scene: scenes.Scene, path: Path, crf: str) -> None:
    camera = Camera(scene.characters)
    color_tags = "colorprim=bt709:transfer=bt709:colormatrix=bt709"
    settings = {
        "preset": "slow",
        "crf": crf,
        "x264-params": f"keyint={FPS}:scenecut=0:{color_tags}",
    }
    with av.open(path, "w", container_options={"movflags": "faststart"}) as container:
        video = container.add_stream(
            "libx264", FPS, settings, width=background.WIDTH, height=background.HEIGHT
        )
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=64_000)
        for index in range(round(scene.seconds * FPS)):
            frame = av.VideoFrame.from_ndarray(camera.render_frame(index / FPS), "rgb24")
            container.mux(video.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        wave = av.AudioFrame.from_ndarray(synthesize_audio(scene)[None], "flt", "mono")
        wave.sample_rate, wave.pts = SAMPLE_RATE, 0
        container.mux(video.encode(None) + audio.encode(wave) + audio.encode(None))


def render_samples() -> None:
    directory = ROOT / "samples"
    render_scene(scenes.create_brawl(), directory / "brawl.mp4", crf="24")
    render_scene(scenes.create_greeting(), directory / "harmless.mp4", crf="27")
    save_image(
        Camera(scenes.create_brawl().characters).render_frame(4.28),
        directory / "brawl.jpg",
        quality=85,
    )


def _render_row(path: Path, title: str, times: tuple[float, ...]) -> np.ndarray:
    """Return the frames of `path` at `times` in one row, each captioned with `title`."""
    indices = [round(time * FPS) for time in times]
    with av.open(path) as container:
        frames = [
            f.to_ndarray(format="rgb24")
            for i, f in enumerate(container.decode(video=0))
            if i in indices
        ]
    panels = []
    for time, frame in zip(times, frames, strict=True):
        panel = cv2.resize(frame, (560, 315), interpolation=cv2.INTER_AREA)
        panel = np.pad(panel, ((36, 3), (3, 3), (0, 0)), constant_values=24)
        caption = f"{title}, {time:.1f} s"
        cv2.putText(panel, caption, (12, 26), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (235, 235, 235))
        panels.append(panel)
    return np.hstack(panels)


def render_figure() -> None:
    source, times = ROOT / "samples/brawl.mp4", (2.4, 4.28, 6.9)
    with TemporaryDirectory() as directory:
        vidmod.blur(source, output := Path(directory, "brawl.mp4"))
        rows = [_render_row(source, "Before", times), _render_row(output, "After", times)]
    save_image(np.vstack(rows), ROOT / "docs/before-after.jpg", quality=85)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("target", nargs="?", choices=["samples", "figure"], default="samples")
    {"samples": render_samples, "figure": render_figure}[parser.parse_args().target]()
