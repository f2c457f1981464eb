"""Finds the parts of each audio channel that no earlier channel has, to transcribe them once.

A downmix would lose a word that is in one quiet channel, or in two with opposite phase.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidmod.detect.speech.whisper import SAMPLE_RATE
from vidmod.utils.arrays import Floats

SILENCE_AMPLITUDE = 1e-3
FFT_SAMPLES = 512
BLOCK_SHAPE = 4, 2, FFT_SAMPLES  # spectra, the FFT frames that each one sums, and samples
BLOCK_SAMPLES = int(np.prod(BLOCK_SHAPE))
BLOCK_SECONDS = BLOCK_SAMPLES / SAMPLE_RATE
BAND_STARTS = np.unique(np.geomspace(3, FFT_SAMPLES // 2, 21).astype(int))[:-1]  # FFT bins
MAX_BAND_GAIN = 3  # the factor by which a band's gain may differ from that of the whole channel
# A fraction of a block's power. A word that is added to other speech leaves about 0.3 at the same
# level, and 0.1 at 6 dB below it. Independent noise 10 dB below the speech leaves up to 0.02.
MAX_DUPLICATE_RESIDUAL = 0.05
NOISE_PERCENTILE, NOISE_MARGIN = 10, 3  # of the blocks' residuals; a factor


class AudioChannel(NamedTuple):
    samples: Floats
    is_distinct: NDArray[np.bool_]  # for each block: whether it differs from every earlier channel


def select_channels(samples: Floats) -> Iterator[AudioChannel]:
    """Yield the channels of `samples` that are neither silent nor duplicates throughout.

    Spectra are compared, because two microphones record the same speech with different phases.
    """
    selected: list[Floats] = []
    for channel in samples:
        if np.abs(channel).max(initial=0) <= SILENCE_AMPLITUDE:
            continue
        spectra = _compute_spectra(channel)
        is_distinct = np.ones(len(spectra), bool)
        for other in selected:
            is_distinct &= _compare_blocks(spectra, other)
        if is_distinct.any():
            selected.append(spectra)
            yield AudioChannel(channel, is_distinct)


def _compute_spectra(samples: Floats) -> Floats:
    """Return the magnitudes of `samples`, of shape (blocks, spectra, bands)."""
    frames = np.pad(samples, (0, -len(samples) % BLOCK_SAMPLES)).reshape(-1, *BLOCK_SHAPE)
    power = np.abs(np.fft.rfft(frames * np.hanning(FFT_SAMPLES))) ** 2
    return np.sqrt(np.add.reduceat(power.sum(axis=2), BAND_STARTS, axis=-1))


def _compare_blocks(spectra: Floats, other: Floats) -> NDArray[np.bool_]:
    """Return whether each block of `spectra` differs from that of `other`, after equalization."""
    products = (spectra * other).sum(axis=(0, 1))
    powers = (other**2).sum(axis=(0, 1)) + np.finfo(float).eps
    gain = products.sum() / powers.sum()
    band_gains = np.clip(products / powers, gain / MAX_BAND_GAIN, gain * MAX_BAND_GAIN)
    residuals = ((spectra - band_gains * other) ** 2).sum(axis=(1, 2))
    energies = (spectra**2).sum(axis=(1, 2))
    # Pauses differ by their background noise alone, which is no reason to transcribe them again.
    noise_floor = np.minimum(
        NOISE_MARGIN * np.percentile(residuals, NOISE_PERCENTILE),
        MAX_DUPLICATE_RESIDUAL * energies.mean(),
    )
    return np.asarray(residuals > MAX_DUPLICATE_RESIDUAL * energies + noise_floor)
