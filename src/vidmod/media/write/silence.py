"""Encodes silent audio compactly, for a playlist to embed."""

import io
import math

import av
import numpy as np

SAMPLE_RATE = 48_000
BLOCK_SAMPLES = 32_768  # a silent block takes about 15 bytes, whatever its length


def encode_silence(seconds: float) -> bytes:
    """Return a stereo FLAC file that is silent for at least `seconds`."""
    with av.open(
        file := io.BytesIO(), "w", "flac", options={"metadata_header_padding": "0"}
    ) as flac:
        options = {"frame_size": str(BLOCK_SAMPLES)}
        stream = flac.add_stream("flac", SAMPLE_RATE, options, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 2 * BLOCK_SAMPLES), np.int16))
        frame.sample_rate = SAMPLE_RATE
        for frame.pts in range(0, math.ceil(seconds * SAMPLE_RATE) + 1, BLOCK_SAMPLES):
            flac.mux(stream.encode(frame))
        flac.mux(stream.encode(None))
    return file.getvalue()
