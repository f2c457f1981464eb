"""Synthesizes a scene's audio from filtered noise: traffic, footsteps and impacts."""

import numpy as np

from .scenes import Scene
from .vectors import Array

SAMPLE_RATE = 48_000


def synthesize_audio(scene: Scene) -> Array:
    rng = np.random.default_rng(0)
    times = np.arange(round(scene.seconds * SAMPLE_RATE)) / SAMPLE_RATE

    def make_band_noise(low: float, high: float) -> Array:
        hertz = np.fft.rfftfreq(len(times), 1 / SAMPLE_RATE)
        gain = hertz**2 / (hertz**2 + low**2) / (1 + (hertz / high) ** 2)
        wave = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(times))) * gain)
        return wave / wave.std()

    def make_envelope(onsets: list[float], decay_seconds: float) -> Array:
        return sum(
            (times >= onset) * np.exp(-abs(times - onset) / decay_seconds) for onset in onsets
        )

    steps = [
        s.end for character in scene.characters for foot in character.steps.values() for s in foot
    ]
    wave = 0.012 * make_band_noise(30, 200) * (1 + 0.4 * np.sin(times)) + 0.002 * make_band_noise(
        500, 4000
    )
    wave += 0.04 * make_band_noise(150, 1500) * make_envelope(steps, 0.025)
    wave += 0.3 * make_band_noise(50, 160) * make_envelope(scene.impact_times, 0.06)
    wave += 0.12 * make_band_noise(700, 2500) * make_envelope(scene.impact_times, 0.015)
    wave += (
        0.02
        * make_band_noise(1500, 5000)
        * make_envelope([time - 0.15 for time in scene.impact_times], 0.2)
    )
    echo = np.pad(wave, (SAMPLE_RATE // 35, 0))[: len(wave)]
    return np.float32(np.tanh(wave + 0.3 * echo))
