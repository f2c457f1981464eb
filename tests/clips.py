"""Small real media files for tests, written and read without vidmod's own reader and writer."""

import shutil
import subprocess
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from vidmod.media.write.encode import preserve_scheduling_policy

SAMPLE_RATE = 48_000


def make_image(index=0, size=(160, 120)):
    """Return an RGB image with fine detail everywhere, shifted right by `index` pixels."""
    width, height = size
    cells = np.random.default_rng(0).integers(30, 226, (height // 4 + 1, width // 4 + 1, 1))
    tint = np.linspace([-25, 0, 25], [25, 0, -25], width)
    gray = cells.repeat(4, 0).repeat(4, 1)[:height, :width]
    return (np.roll(gray, index, 1) + tint).astype(np.uint8)


def draw_gray_level(index, size, step=5):
    """Return a uniform frame whose level rises by `step` per frame, from 20 and modulo 200."""
    return np.full((*size[::-1], 3), 20 + index * step % 200, np.uint8)


def write_video(
    path,
    seconds=2,
    *,
    size=(160, 120),
    fps=25,
    draw=make_image,
    times=None,
    codec="libx264",
    pix_fmt="yuv420p",
    params="",
    options=None,
    audio="aac",
    rotation=None,
    metadata=None,
    format=None,
    container_options=None,
):
    """Write the frames `draw(index, size)` at `fps` or at `times`, with a tone. H.264 has 1 s GOPs.

    `params` are x264 or x265 parameters; `rotation` is (degrees counterclockwise, mirrored).
    """
    if times is None:
        times = [Fraction(index) / fps for index in range(round(seconds * fps))]
        time_base = 1 / Fraction(fps)
    else:
        seconds, time_base = times[-1], Fraction(1, 90_000)
    default_options = {
        # Different from vidmod's settings, so that a wrong parameter set corrupts the output.
        "libx264": {
            "preset": "veryfast",
            "crf": "16",
            "x264-params": f"keyint={round(fps)}:scenecut=0:cabac=0:8x8dct=0:{params}",
        },
        "libx265": {"preset": "ultrafast", "crf": "16", "x265-params": f"log-level=none:{params}"},
        "libsvtav1": {"preset": "10", "crf": "20"},
        "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "16"},
    }.get(codec, {"qmax": "3"})
    with av.open(f"file:{path}", "w", format, container_options=container_options) as container:
        container.metadata.update(metadata or {})
        stream = container.add_stream(
            codec, fps, default_options | (options or {}), time_base=time_base
        )
        context = stream.codec_context
        context.width, context.height, context.pix_fmt, context.thread_count = *size, pix_fmt, 1
        if rotation:
            stream.set_display_rotation(rotation[0], hflip=rotation[1])
        audio_stream = container.add_stream(audio, SAMPLE_RATE, layout="mono") if audio else None
        with preserve_scheduling_policy():
            container.start_encoding()
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw(index, size)), "rgb24")
            frame.pts, frame.time_base = round(time / time_base), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_stream:
            wave = np.sin(np.arange(int(seconds * SAMPLE_RATE) + 1, dtype=np.float32) / 20) / 5
            tone = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
            tone.sample_rate, tone.pts = SAMPLE_RATE, 0
            container.mux(audio_stream.encode(tone) + audio_stream.encode(None))
    return path


def read_frames(path):
    """Return every frame in RGB, in its stored orientation."""
    with av.open(f"file:{path}") as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def find_filled_frames(path):
    """Return the indices of the black frames."""
    return [index for index, frame in enumerate(read_frames(path)) if frame.max() < 10]


def read_times(path):
    """Return each frame's presentation time, in seconds from the first."""
    with av.open(f"file:{path}") as container:
        timestamps = [frame.time for frame in container.decode(video=0)]
    return [timestamp - timestamps[0] for timestamp in timestamps]


def read_packets(path, kind="video"):
    """Return the payload of each packet of the first stream of type `kind`."""
    with av.open(f"file:{path}") as container:
        return [bytes(packet) for packet in container.demux(**{kind: 0}) if packet.size]


def run_ffmpeg(*arguments):
    """Run ffmpeg, assert that it logs no error, and return its last argument. Strings are split."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    words = [w for part in arguments for w in (part.split() if isinstance(part, str) else [part])]
    result = subprocess.run(
        ["ffmpeg", "-nostdin", "-v", "error", "-y", *words], capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")
    return arguments[-1]


def insert_sei(source, target, message):
    """Copy raw H.264 or HEVC, adding to each frame the SEI `message(index)`: (type, payload)."""
    header = b"\x06" if source.suffix == ".h264" else b"\x4e\x01"
    with target.open("wb") as file:
        for index, packet in enumerate(read_packets(source)):
            (kind, body), offset = message(index), packet.rindex(b"\0\0\1")
            nal_unit = b"\0\0\1" + header + bytes([kind, len(body)]) + body + b"\x80"
            file.write(packet[:offset] + nal_unit + packet[offset:])
    return target


def crop_image(pixels, box):
    height, width = pixels.shape[:2]
    left, top, right, bottom = np.multiply(box, (width, height, width, height)).round().astype(int)
    return pixels[top:bottom, left:right]


def measure_detail(pixels, box=(0, 0, 1, 1)):
    """Return the mean gradient in `box`: about 16 for `make_image`, under 2 after redaction."""
    gray = cv2.cvtColor(np.ascontiguousarray(crop_image(pixels, box)), cv2.COLOR_RGB2GRAY).astype(
        float
    )
    return (abs(np.diff(gray, axis=0)).mean() + abs(np.diff(gray, axis=1)).mean()) / 2


def measure_error(a, b):
    """Return the mean absolute difference of two images."""
    return abs(np.asarray(a, float) - np.asarray(b, float)).mean()
