"""Re-encodes an audio stream, with mutes and cuts, in the format closest to the source's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from typing import cast

import av
import numpy as np
from av.container import OutputContainer

from vidmod.media.editing import AudioSamples
from vidmod.media.packets import Packet
from vidmod.media.read.audio import WORKING_FORMAT, AudioBlock, AudioDecoder
from vidmod.media.read.demux import Demuxer
from vidmod.media.write.cuts import TimelineEdits
from vidmod.media.write.output_format import OutputFormat, get_codec_name

FALLBACK_CODECS = ("aac", "opus", "ac3", "mp3", "pcm_s24le", "pcm_s16le")
CHANNEL_BIT_RATE = 96_000  # at 48 kHz; makes a second encoding inaudible
MAX_BIT_RATES = {"ac3": 640_000, "mp2": 384_000, "mp3": 320_000}
ENCODER_OPTIONS = {"aac": {"aac_coder": "fast"}}  # four times faster, and as good at these rates
PROBE_SAMPLE_COUNT = 8192


@dataclass(frozen=True)
class AudioEncoding:
    codec: str
    sample_rate: int
    layout: str
    sample_format: str
    bit_rate: int
    delay_samples: int = 0  # the silence that the encoder prepends

    @property
    def channel_count(self) -> int:
        return av.AudioLayout(self.layout).nb_channels

    def configure_encoder(self, context: av.AudioCodecContext) -> None:
        context.sample_rate, context.layout = self.sample_rate, self.layout
        context.format, context.bit_rate = self.sample_format, self.bit_rate
        context.options = dict(ENCODER_OPTIONS.get(self.codec, {}))

    def make_frame(self, samples: AudioSamples, pts: int) -> av.AudioFrame:
        interleaved, rate = np.ascontiguousarray(samples.T).reshape(1, -1), self.sample_rate
        frame = av.AudioFrame.from_ndarray(interleaved, WORKING_FORMAT, self.layout)
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), pts
        return frame

    def measure_delay(self) -> int:
        context = cast(av.AudioCodecContext, av.CodecContext.create(self.codec, "w"))
        self.configure_encoder(context)
        silence = self.make_frame(np.zeros((self.channel_count, PROBE_SAMPLE_COUNT)), 0)
        first_packet, *_ = context.encode(silence) + context.encode(None)
        return -(first_packet.pts or 0)


def choose_encoding(source: av.AudioStream, format: OutputFormat) -> AudioEncoding | None:
    """Return the first candidate that encodes silence, because encoders have unlisted limits."""
    codecs = [get_codec_name(source)] if format.supports_codec(get_codec_name(source)) else []
    codecs += [codec for codec in FALLBACK_CODECS if codec in format.codecs]
    for downmix, codec in product((False, True), codecs):
        for encoding in _iter_candidates(source, codec, format, downmix=downmix):
            with suppress(av.FFmpegError, ValueError):
                return replace(encoding, delay_samples=encoding.measure_delay())
    return None


def _iter_candidates(
    stream: av.AudioStream, codec: str, format: OutputFormat, *, downmix: bool
) -> Iterator[AudioEncoding]:
    source = stream.codec_context
    try:
        encoder = av.Codec(codec, "w")
    except av.codec.codec.UnknownCodecError:
        return
    if encoder.experimental:
        return
    rates = [format.sample_rate] if format.sample_rate else encoder.audio_rates or [source.rate]
    rate = min((rate for rate in rates if rate >= source.rate), default=max(rates))
    formats = sorted(encoder.audio_formats or [], key=lambda each: -each.bits)
    same_depth = [each for each in formats if source.format and each.bits == source.format.bits]
    bit_rate = CHANNEL_BIT_RATE * (2 if downmix else source.channels) * min(rate, 48_000) // 48_000
    if codec == get_codec_name(stream) and not downmix:
        # The codecs in MAX_BIT_RATES allow only certain bit rates, and the source's is one.
        fixed_bit_rate = codec in MAX_BIT_RATES and source.bit_rate
        bit_rate = fixed_bit_rate or max(bit_rate, source.bit_rate or 0)
    bit_rate = min(bit_rate, MAX_BIT_RATES.get(codec, bit_rate))
    # AAC signals a nonstandard layout in a way that few players support.
    layouts = ([] if codec == "aac" else [source.layout.name]) + [f"{source.channels}c"]
    for layout in ["stereo"] if downmix else layouts:
        yield AudioEncoding(codec, rate, layout, (same_depth or formats)[0].name, bit_rate)


class AudioTranscoder:
    """Converts source packets to output packets. Gaps become silence, which keeps A/V sync."""

    def __init__(
        self,
        demuxer: Demuxer,
        source: av.AudioStream,
        encoding: AudioEncoding,
        container: OutputContainer,
        edits: TimelineEdits,
    ) -> None:
        self.encoding, self.edits = encoding, edits
        stream = container.add_stream(encoding.codec, encoding.sample_rate)
        self.stream = cast(av.AudioStream, stream)
        encoding.configure_encoder(self.stream.codec_context)
        codec = "" if encoding.codec == get_codec_name(source) else f" as {encoding.codec}"
        downmix = " in stereo" if encoding.channel_count != source.codec_context.channels else ""
        self._change = f"sound re-encoded{codec}{downmix}"
        layout, rate = encoding.layout, encoding.sample_rate
        self._decoder = AudioDecoder(demuxer, source, layout, rate, edits.cuts.start_seconds)
        self._output_pts: int | None = None  # in samples
        # AVI has no timestamps that could compensate for the encoder's delay.
        self._skip_count = encoding.delay_samples if container.format.name == "avi" else 0

    @property
    def changed(self) -> list[str]:
        if self._decoder.error_count:
            return [self._change, "sound that could not be decoded is silent"]
        return [self._change]

    def push(self, packet: Packet) -> Iterator[Packet]:
        for block in self._decoder.push(packet):
            yield from self._encode_block(block)

    def flush(self) -> Iterator[Packet]:
        for block in self._decoder.flush():
            yield from self._encode_block(block)
        yield from self.stream.encode(None)

    def _encode_block(self, block: AudioBlock) -> Iterator[Packet]:
        (offset, samples), rate, cuts = block, self.encoding.sample_rate, self.edits.cuts
        if self.edits.audio_filter:
            samples = self.edits.audio_filter(samples, rate, offset / rate)
        for start, end in cuts.iter_kept_ranges(offset / rate, (offset + samples.shape[1]) / rate):
            if self._output_pts is None:
                self._output_pts = round((cuts.start_seconds + cuts.map_seconds(start)) * rate)
            kept = samples[:, round(start * rate) - offset : round(end * rate) - offset]
            skipped = min(self._skip_count, kept.shape[1])
            self._skip_count -= skipped
            if skipped < kept.shape[1]:
                frame = self.encoding.make_frame(kept[:, skipped:], self._output_pts + skipped)
                yield from self.stream.encode(frame)
            self._output_pts += kept.shape[1]
