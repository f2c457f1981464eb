"""Transcribes one window of audio with Whisper, and aligns each word with it."""

import json
import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidmod.detect.speech.checkpoint import PREPROCESSOR_FILE, TOKENIZER_FILE
from vidmod.utils import resources
from vidmod.utils.arrays import Floats

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 30 * SAMPLE_RATE
FFT_SAMPLES, HOP_SAMPLES = 400, 160
ENCODER_FRAME_SECONDS = 0.02
BEAM_SIZE = 5
MAX_TOKEN_COUNT = 224
MAX_TOKENS_PER_SECOND, EXTRA_TOKEN_COUNT = 10, 24  # a longer output is a repetition loop
MAX_COMPRESSION_RATIO = 2.4  # the same, by the rule in OpenAI's implementation
# A transcript with a lower mean log probability is a hallucination, typically over music.
MIN_SPEECH_SCORE, MIN_NO_SPEECH_SCORE, MAX_NO_SPEECH_PROBABILITY = -2, -1, 0.6
WORD_BOUNDARY = re.compile(r"[\s,.?!;]")  # punctuation is separate, because it spans the pause
UNSPACED_LANGUAGES = {f"<|{code}|>" for code in ("zh", "ja", "th", "lo", "km", "my")}


class SpokenWord(NamedTuple):
    text: str
    start: float  # in seconds; a pause before the word may be included
    end: float
    probability: float


class Whisper:
    """The thread-safe model in `directory`, which `download_model` returns."""

    def __init__(self, directory: Path) -> None:
        import ctranslate2
        from tokenizers import Tokenizer

        self._model = ctranslate2.models.Whisper(
            str(directory), compute_type="int8", intra_threads=resources.get_thread_count()
        )
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
        filters = json.loads((directory / PREPROCESSOR_FILE).read_bytes())["mel_filters"]
        self._mel_filters = np.array(filters, np.float32)

    def transcribe_window(self, samples: Floats) -> tuple[list[SpokenWord], bool]:
        """Return the words in at most 30 s of `samples`, and whether decoding ended normally."""
        from ctranslate2 import StorageView

        model, get_id = self._model, self._tokenizer.token_to_id
        encoded = model.encode(StorageView.from_array(self._compute_features(samples)[None]))
        language, _ = model.detect_language(encoded)[0][0]
        prompt = list(map(get_id, ("<|startoftranscript|>", language, "<|transcribe|>")))
        max_count = round(MAX_TOKENS_PER_SECOND * len(samples) / SAMPLE_RATE) + EXTRA_TOKEN_COUNT
        max_count = min(max_count, MAX_TOKEN_COUNT)
        # CTranslate2 generates at most half of `max_length`.
        [result] = model.generate(
            encoded,
            [[*prompt, get_id("<|notimestamps|>")]],
            beam_size=BEAM_SIZE,
            max_length=2 * max_count,
            return_scores=True,
            return_no_speech_prob=True,
        )
        tokens = [token for token in result.sequences_ids[0] if token < get_id("<|endoftext|>")]
        text = self._tokenizer.decode(tokens).encode()
        is_repetitive = len(text) > MAX_COMPRESSION_RATIO * len(zlib.compress(text))
        is_complete = len(tokens) < max_count and not is_repetitive
        is_speech = result.no_speech_prob < MAX_NO_SPEECH_PROBABILITY
        if not tokens or result.scores[0] < (
            MIN_SPEECH_SCORE if is_speech else MIN_NO_SPEECH_SCORE
        ):
            return [], is_complete
        [aligned] = model.align(encoded, prompt, [tokens], len(samples) // HOP_SAMPLES)
        token_indices, frame_indices = np.array(aligned.alignments).T
        first_steps = np.searchsorted(token_indices, np.arange(len(tokens) + 1))
        times = frame_indices[first_steps.clip(max=len(frame_indices) - 1)] * ENCODER_FRAME_SECONDS
        words = [
            SpokenWord(
                self._tokenizer.decode(tokens[start:stop]),
                float(times[start]),
                float(times[stop]),
                float(np.mean(aligned.text_token_probs[start:stop])),
            )
            for start, stop in pairwise([*self._find_word_starts(tokens, language), len(tokens)])
        ]
        return words, is_complete

    def _find_word_starts(self, tokens: list[int], language: str) -> Iterator[int]:
        """Yield the index of the first token of each word. A character may span several tokens."""
        start = 0
        for index in range(len(tokens)):
            previous, text = map(self._tokenizer.decode, (tokens[start:index], [tokens[index]]))
            is_whole = not previous.endswith("\N{REPLACEMENT CHARACTER}")
            if (
                not index
                or WORD_BOUNDARY.match(text)
                or (is_whole and language in UNSPACED_LANGUAGES)
            ):
                yield (start := index)

    def _compute_features(self, samples: Floats) -> Floats:
        """Return the log-mel spectrogram of `samples`, padded to a whole window."""
        padded = np.pad(samples, (0, WINDOW_SAMPLES - len(samples)))
        padded = np.pad(padded, FFT_SAMPLES // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES][:-1]
        power = np.abs(np.fft.rfft(frames * np.hanning(FFT_SAMPLES + 1)[:-1])) ** 2
        levels = np.log10(np.maximum(self._mel_filters @ power.T, 1e-10))
        return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)
