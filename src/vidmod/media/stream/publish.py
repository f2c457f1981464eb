"""Encodes a stream as H.264 and AAC, and writes it to a server, a file or a pipe."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from vidmod.errors import OutputError
from vidmod.media.editing import FrameEditor, redact_frame
from vidmod.media.geometry import UPRIGHT
from vidmod.media.stream.audio import AUDIO_SAMPLE_RATE
from vidmod.media.stream.connection import IO_ERRORS, ReconnectingEndpoint, describe_io_error
from vidmod.media.stream.receive import StreamFrame
from vidmod.media.stream.scale import FrameScaler
from vidmod.media.stream.srt import SrtError
from vidmod.media.stream.url import StreamAddress
from vidmod.utils.resources import get_core_count

KEYFRAME_INTERVAL_SECONDS = 2
MAX_BITS_PER_PIXEL = 0.1  # 6.2 Mbit/s for 1080p at 30 frames a second
MIN_VIDEO_BITRATE, AUDIO_BITRATE = 500_000, 160_000
TIME_BASE = Fraction(1, 90_000)
RUN_ID_BYTES = 6  # in the name of an HLS segment
X264_OPTIONS = {
    "preset": "superfast",
    "crf": "20",
    "bf": "0",
    "forced-idr": "1",
    "x264-params": "keyint=infinite:scenecut=0:sync-lookahead=0:force-cfr=1",
}


class Publisher:
    """Drops frames while a server is unreachable. A failed file or pipe raises `OutputError`."""

    def __init__(
        self,
        endpoint: ReconnectingEndpoint,
        first_frame: StreamFrame,
        bitrate_kbps: int | None,
        *,
        has_audio: bool,
    ) -> None:
        self._has_audio = has_audio
        self._endpoint, self._first_frame = endpoint, first_frame
        self._scaler = FrameScaler(first_frame)
        pixel_rate = self._scaler.size[0] * self._scaler.size[1] * first_frame.frame_rate
        default_bitrate = max(round(MAX_BITS_PER_PIXEL * pixel_rate), MIN_VIDEO_BITRATE)
        self._bitrate = 1000 * bitrate_kbps if bitrate_kbps else default_bitrate
        self._connection: _OutputConnection | None = None

    def write_frame(
        self, frame: StreamFrame, editor: FrameEditor, end_time: float, output_time: float
    ) -> None:
        """Write `frame` at `output_time`, redacted by `editor` as if shown until `end_time`."""
        if not self._connection and self._endpoint.seconds_until_retry:
            return
        image = redact_frame(self._scaler.scale_frame(frame), editor, UPRIGHT, frame.time, end_time)
        if frame.reference_time < frame.time:
            image = redact_frame(image, editor, UPRIGHT, frame.reference_time, frame.time)
        image = self._scaler.pad_frame(image)
        with self._handle_io_errors():
            if not self._connection:
                self._connection = _OutputConnection(self._endpoint, output_time, self._has_audio)
                aspect = self._scaler.pixel_aspect
                self._connection.open(self._first_frame, image, aspect, self._bitrate)
            self._connection.write_frame(image, output_time)

    def write_audio(self, samples: NDArray[np.floating]) -> None:
        """Write the stereo `samples` that follow those written before."""
        if self._connection and samples.size:
            with self._handle_io_errors():
                self._connection.write_audio(samples)

    def close(self) -> None:
        if self._connection:
            with self._handle_io_errors():
                self._connection.close()

    @contextmanager
    def _handle_io_errors(self) -> Iterator[None]:
        try:
            yield
        except IO_ERRORS as error:
            connection, self._connection = self._connection, None
            address = self._endpoint.address
            cause = describe_io_error((connection and connection.abort()) or error)
            if not address.scheme:
                raise OutputError(f"cannot be written: {cause}", path=address) from None
            self._endpoint.mark_disconnected(cause)


class _OutputConnection:
    """Has its own encoders, so that it begins with a keyframe at time 0."""

    def __init__(self, endpoint: ReconnectingEndpoint, start_time: float, has_audio: bool) -> None:
        self._endpoint, self._start_time, self._has_audio = endpoint, start_time, has_audio
        self._resources = ExitStack()
        self._next_keyframe_time = 0.0
        self._video_pts, self._audio_pts = -1, 0

    def open(
        self, first_frame: StreamFrame, image: av.VideoFrame, pixel_aspect: Fraction, bitrate: int
    ) -> None:
        address = self._endpoint.address
        options = self._endpoint.get_protocol_options() | _get_muxer_options(address)
        url = self._resources.enter_context(self._endpoint.open_url("w"))
        self._container = self._resources.enter_context(
            av.open(url, "w", address.format, container_options=options)
        )
        rate_control = {"maxrate": str(bitrate), "bufsize": str(2 * bitrate)}
        self._video = self._container.add_stream(
            "libx264", first_frame.frame_rate, X264_OPTIONS | rate_control, time_base=TIME_BASE
        )
        codec = self._video.codec_context
        codec.width, codec.height, codec.pix_fmt = image.width, image.height, image.format.name
        codec.sample_aspect_ratio, codec.thread_count = pixel_aspect, get_core_count()
        codec.thread_type = av.codec.context.ThreadType.FRAME
        codec.colorspace, codec.color_range = image.colorspace, image.color_range
        codec.color_primaries, codec.color_trc = image.color_primaries, image.color_trc
        if image.interlaced_frame:
            codec.flags |= av.codec.context.Flags.interlaced_dct
        self._audio = None
        if self._has_audio:
            options = {"aac_coder": "fast"}
            self._audio = self._container.add_stream(
                "aac", AUDIO_SAMPLE_RATE, options, layout="stereo", bit_rate=AUDIO_BITRATE
            )

    def write_frame(self, frame: av.VideoFrame, time: float) -> None:
        time -= self._start_time
        # FLV counts milliseconds, which are 90 ticks.
        self._video_pts = max(round(time / TIME_BASE), self._video_pts + 90)
        frame.pts, frame.time_base, frame.pict_type = self._video_pts, TIME_BASE, PictureType.NONE
        frame.duration = round(1 / TIME_BASE / (self._video.codec_context.framerate or 1))
        if time >= self._next_keyframe_time:
            frame.pict_type = PictureType.I
            self._next_keyframe_time = time + KEYFRAME_INTERVAL_SECONDS - 0.001
        self._container.mux(self._video.encode(frame))
        if time > 1:  # not before, since a server may accept a connection and reject the stream
            self._endpoint.mark_connected()

    def write_audio(self, samples: NDArray[np.floating]) -> None:
        if self._audio:
            array = np.ascontiguousarray(samples, np.float32)
            frame = av.AudioFrame.from_ndarray(array, "fltp", "stereo")
            frame.sample_rate, frame.time_base = AUDIO_SAMPLE_RATE, Fraction(1, AUDIO_SAMPLE_RATE)
            frame.pts = self._audio_pts
            self._audio_pts += frame.samples
            self._container.mux(self._audio.encode(frame))

    def close(self) -> None:
        self._container.mux(self._video.encode(None))
        if self._audio:
            self._container.mux(self._audio.encode(None))
        self._resources.close()

    def abort(self) -> SrtError | None:
        """Disconnect, and return the relay's error, which explains a broken pipe."""
        with suppress(*IO_ERRORS):
            try:
                self._resources.close()
            except SrtError as error:
                return error
        return None


def list_output_files(address: StreamAddress) -> list[Path]:
    """Return the path of `address`; for a playlist, also the files of the run that wrote it."""
    if not (path := address.path) or address.format != "hls":
        return [path] if path else []
    paths = [path, Path(f"{path}.tmp")]  # FFmpeg's temporary playlist
    if path.is_file():
        pattern = rf"({re.escape(path.stem)}-[0-9a-f]{{{2 * RUN_ID_BYTES}}})-\d+\.ts(?:\.tmp)?"
        prefixes = set(re.findall(pattern, os.fsdecode(path.read_bytes())))
        for other in path.parent.iterdir():  # a segment outlasts its entry in the playlist
            if (match := re.fullmatch(pattern, other.name)) and match[1] in prefixes:
                paths.append(other)
    return paths


def _get_muxer_options(address: StreamAddress) -> dict[str, str]:
    options = {"flush_packets": "1"}
    if address.scheme == "udp":
        options["pkt_size"] = "1316"
    elif address.format in ("mp4", "mov"):  # a fragmented file plays even if it is truncated
        options["movflags"] = "frag_keyframe+delay_moov+default_base_moof"
    elif address.format == "hls" and address.path:
        # FFmpeg overwrites and deletes segments unchecked, so their names must be unique.
        prefix = f"{address.path.with_suffix('')}-{secrets.token_hex(RUN_ID_BYTES)}"
        options |= {
            "hls_segment_filename": f"file:{prefix}-%d.ts",
            "hls_time": str(KEYFRAME_INTERVAL_SECONDS),
            "hls_list_size": "10",
            "hls_flags": "delete_segments+independent_segments+temp_file",
        }
    return options
