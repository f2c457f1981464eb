"""Mutes or bleeps time ranges of audio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FADE_SECONDS = 0.01  # long enough to avoid a click
BLEEP_HERTZ = 1000
BLEEP_LEVEL = 0.125  # -18 dBFS, the level of a line-up tone


@dataclass(frozen=True)
class MutedRange:
    """Audio is fully muted from `start` to `end`. The fades lie outside that range."""

    start: float
    end: float
    has_bleep: bool = False
    is_word: bool = False  # found in the audio, and so independent of the frames


def mute_ranges(
    samples: NDArray[np.floating], rate: int, start: float, ranges: Sequence[MutedRange]
) -> NDArray[np.floating]:
    """Return `samples`, of shape (channels, count) and starting at `start` seconds, muted.

    The result depends only on each sample's time, so a stream may be split into blocks anywhere.
    """
    end = start + samples.shape[-1] / rate
    active = [r for r in ranges if r.start - FADE_SECONDS < end and start < r.end + FADE_SECONDS]
    if not active:
        return samples
    # Aligned to the sample grid, so that the tone's phase does not depend on the block.
    times = (round(start * rate) + np.arange(samples.shape[-1])) / rate
    gain, tone = np.ones_like(times), np.zeros_like(times)
    for muted in active:
        distance = np.maximum(muted.start - times, times - muted.end) / FADE_SECONDS
        range_gain = (1 - np.cos(math.pi * distance.clip(0, 1))) / 2
        gain = np.minimum(gain, range_gain)
        if muted.has_bleep:
            tone = np.maximum(tone, 1 - range_gain)
    bleep = BLEEP_LEVEL * tone * np.sin(math.tau * BLEEP_HERTZ * times)
    return np.asarray(samples * gain + bleep, samples.dtype)
