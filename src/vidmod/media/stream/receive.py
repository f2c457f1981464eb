"""Decodes a stream through packet loss and reconnections, and lists its unreadable ranges."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from threading import Event

import av
import av.logging
from av.container import InputContainer

from vidmod.errors import InputError
from vidmod.media.codec_logs import ffmpeg_log
from vidmod.media.frame import DecodedFrame
from vidmod.media.geometry import UPRIGHT
from vidmod.media.packets import Packet, to_fraction
from vidmod.media.read.container import get_decoder_options, get_format_name
from vidmod.media.read.decode import get_orientation, set_thread_count
from vidmod.media.read.demux import BROADCAST_FORMATS, MAX_JUMP_SECONDS
from vidmod.media.read.integrity import find_demuxer_error, find_truncation
from vidmod.media.read.keyframes import KeyframeMonitor
from vidmod.media.read.seek import INDEXED_FORMATS
from vidmod.media.read.source import check_pixels
from vidmod.media.stream.audio import AudioBlock, StereoResampler
from vidmod.media.stream.clock import MAX_DRIFT_SECONDS, StreamClock
from vidmod.media.stream.connection import IO_ERRORS, ReconnectingEndpoint, describe_io_error
from vidmod.media.stream.hls import HlsError
from vidmod.media.stream.source import InputConnection
from vidmod.options.models import Limits
from vidmod.report.media_info import UnreadableRange

DEFAULT_FRAME_RATE, MAX_FRAME_RATE = Fraction(25), 240
MAX_LIVE_HLS_GAP_SECONDS = 10  # a segment's length; waiting out more would lose the next ones
MAX_EARLY_AUDIO_FRAMES = 100  # that wait for the first video frame


@dataclass(eq=False, kw_only=True)
class StreamFrame(DecodedFrame):
    """A frame whose `end` is an estimate until the reader has decoded the next frame."""

    frame_rate: Fraction  # as the stream declares
    pixel_aspect: Fraction
    has_audio: bool
    reference_time: float  # of the earliest frame whose pixels error concealment may have copied


class StreamReader:
    """Yields the main video and the first audio track, until they end or `stop_event` is set.

    HLS arrives in bursts, so it is always yielded in real time; a file or a pipe, if `is_paced`.
    `on_unreadable` receives the start time of each range in `unreadable_ranges`, and `on_dropped`
    the name of each track that is not read, once.
    """

    def __init__(
        self,
        endpoint: ReconnectingEndpoint,
        limits: Limits,
        stop_event: Event,
        on_unreadable: Callable[[float], None] = lambda start_time: None,
        on_dropped: Callable[[str], None] = lambda track: None,
        *,
        is_paced: bool,
    ) -> None:
        self.unreadable_ranges: list[UnreadableRange] = []
        self._dropped_tracks: dict[str, str] = {}  # their types, by name
        self._on_dropped = on_dropped
        self._unread_data: list[str] = []
        self.is_exhausted = False  # whether a finite input was read to its end
        self._endpoint, self._address, self._limits = endpoint, endpoint.address, limits
        self._stop_event, self._on_unreadable = stop_event, on_unreadable
        self._is_paced = is_paced and not self._address.scheme
        self._is_file = self._address.is_video_file
        self._clock, self.keyframe_monitor = StreamClock(), KeyframeMonitor()
        self._pacing_origin: float | None = None  # the monotonic time of stream time 0
        self._last_frame: StreamFrame | None = None
        self._orientation = UPRIGHT
        self._reference_time: float | None = None  # the last intact frame's, during corruption
        self._has_recovery_keyframe = False  # whether one was demuxed since the last corruption

    def __iter__(self) -> Iterator[StreamFrame | AudioBlock]:
        address = self._address
        while not self._stop_event.wait(self._endpoint.seconds_until_retry):
            source = InputConnection(
                self._endpoint, self._limits, self._drop_track, self._mark_unreadable
            )
            try:
                with ExitStack() as resources:
                    resources.enter_context(ffmpeg_log)
                    source.open(resources)
                    if not (source.is_recording and self._last_frame):  # or it would restart at 0
                        yield from self._read_source(source, is_continuation=False)
                        while not self._stop_event.is_set() and source.reopen():
                            yield from self._read_source(source, is_continuation=True)
                    if self._stop_event.is_set():
                        return
                    if source.is_recording or not address.scheme:
                        self._check_truncation(source.container)
                        self._unread_data = source.find_unread_data()
                        self.is_exhausted = True
                        self.keyframe_monitor.end_gop(
                            self._last_frame.end if self._last_frame else 0
                        )
                        break
                cause = "the stream ended or changed its tracks"
            except IO_ERRORS as error:
                cause = describe_io_error(error)
                is_denied = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
                is_denied |= isinstance(error, HlsError) and error.errno in (401, 403)
                if not self._last_frame and (is_denied or not address.scheme):
                    raise InputError(f"cannot be read: {cause}", path=address) from None
            if self._last_frame:
                self._mark_unreadable()
            if not address.scheme:
                return
            self._endpoint.mark_disconnected(cause)
        if not (self._last_frame or self._stop_event.is_set()):
            raise InputError("contains no decodable video frame", path=address)

    def list_unread(self) -> list[str]:
        """Describe the visual content that was not read, as `media.unread` does."""
        tracks = [name for name, kind in self._dropped_tracks.items() if kind == "video"]
        return tracks + self._unread_data

    def _drop_track(self, kind: str, index: int) -> None:
        if (name := f"{kind} track {index}") not in self._dropped_tracks:
            self._dropped_tracks[name] = kind
            self._on_dropped(name)

    def _read_source(
        self, source: InputConnection, *, is_continuation: bool
    ) -> Iterator[StreamFrame | AudioBlock]:
        if not (video := source.video):
            if is_continuation:
                self._mark_unreadable()
            return
        self._is_paced |= source.container.format.name == "hls"
        max_gap_seconds, min_loss_seconds = self._get_gap_limits(source)
        self._clock.reset_offsets(max_gap_seconds)
        self._orientation = UPRIGHT
        audio_frames: deque[av.AudioFrame] = deque(maxlen=MAX_EARLY_AUDIO_FRAMES)
        resampler = StereoResampler()
        for decoded in self._decode_packets(source, video, is_continuation):
            if self._stop_event.is_set():
                return
            # A file's timeline must not depend on how fast it is read.
            now = 0 if self._is_file else time.monotonic()
            if isinstance(decoded, av.AudioFrame):
                audio_frames.append(decoded)
            elif frame := self._create_frame(decoded, video, now, bool(source.audio)):
                self._endpoint.mark_connected()
                self._accept_frame(frame, min_loss_seconds)
                self._wait_for_frame_time(frame.time)
                yield frame
            while audio_frames and self._clock.has_video_offset:
                audio = audio_frames.popleft()
                start = self._clock.map_audio_time(audio.time, audio.samples / audio.rate, now)
                yield from resampler.resample_frame(audio, start)

    def _get_gap_limits(self, source: InputConnection) -> tuple[float, float]:
        """Return the longest timestamp gap that is kept, and the longest that is not a loss.

        A longer gap is a discontinuity, unless the wall clock confirms it, which it can only for
        an input that arrives in real time.
        """
        format_name = get_format_name(source.container)
        is_live = bool(self._address.scheme) and not source.is_recording
        if format_name == "hls":  # FFmpeg silently skips an expired segment, or a missing file
            is_fetched = source.is_recording
            max_gap = MAX_JUMP_SECONDS if source.container.duration else MAX_LIVE_HLS_GAP_SECONDS
            return max_gap, math.inf if is_fetched else MAX_DRIFT_SECONDS
        if is_live and format_name not in INDEXED_FORMATS:
            return MAX_DRIFT_SECONDS, MAX_DRIFT_SECONDS
        return MAX_JUMP_SECONDS if format_name in BROADCAST_FORMATS else math.inf, math.inf

    def _decode_packets(
        self, source: InputConnection, video: av.VideoStream, is_continuation: bool
    ) -> Iterator[av.VideoFrame | av.AudioFrame]:
        """Yield corrupt frames too, so that they are analyzed as viewers will see them."""
        # An unpaced file is decoded twice, and only one thread conceals errors reproducibly.
        set_thread_count(video.codec_context, 1 if self._is_file and not self._is_paced else None)
        video.codec_context.options = get_decoder_options(self._limits)
        has_started = False  # errors before the first keyframe are normal on joining a stream
        with ExitStack() as stack:
            stack.callback(video.codec_context.flush_buffers)  # no thread may log afterwards
            error_count = ffmpeg_log.count_decode_errors()
            for packet in self._demux_packets(source.demux_packets()):
                is_video = packet.stream is video
                if is_video and packet.is_keyframe:
                    has_started = self._has_recovery_keyframe = True
                elif is_video and is_continuation and not has_started:
                    self._mark_unreadable()
                try:
                    frames, is_corrupt = packet.decode(), packet.is_corrupt
                except av.FFmpegError:
                    frames, is_corrupt = [], True
                if is_video:
                    previous_count, error_count = error_count, ffmpeg_log.count_decode_errors()
                    is_corrupt |= any(getattr(frame, "is_corrupt", False) for frame in frames)
                    if has_started and (is_corrupt or error_count > previous_count):
                        self._mark_unreadable()
                    has_started |= bool(frames)
                yield from (f for f in frames if isinstance(f, av.VideoFrame | av.AudioFrame))

    def _demux_packets(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        while True:
            with av.logging.Capture() as log_records:
                packet = next(packets, None)
            if find_demuxer_error(log_records) and self._last_frame:
                self._mark_unreadable()
            if packet is None:
                return
            yield packet

    def _create_frame(
        self, decoded: av.VideoFrame, video: av.VideoStream, now: float, has_audio: bool
    ) -> StreamFrame | None:
        check_pixels(Path(str(self._address)), (decoded.width, decoded.height), self._limits)
        rates = (to_fraction(rate) for rate in (video.guessed_rate, video.average_rate) if rate)
        rate = next((rate for rate in rates if rate <= MAX_FRAME_RATE), DEFAULT_FRAME_RATE)
        pts, time_base = decoded.best_effort_timestamp, to_fraction(video.time_base)
        timestamp = float(pts * time_base) if pts is not None and time_base else None
        start = self._clock.map_video_time(timestamp, float(1 / rate), now)
        if start is None:
            return None
        if video.codec_context.name == "mjpeg":
            self._orientation = UPRIGHT  # in other codecs, an encoder may signal it only once
        self._orientation = orientation = get_orientation(decoded, self._orientation)
        aspect = video.codec_context.sample_aspect_ratio or video.sample_aspect_ratio
        pixel_aspect = to_fraction(aspect) or Fraction(1)
        size = max(round(decoded.width * pixel_aspect), 1), decoded.height
        return StreamFrame(
            start,
            orientation.orient_size(size),
            decoded,
            orientation,
            end=start + float(decoded.duration * time_base or 1 / rate),
            frame_rate=rate,
            pixel_aspect=pixel_aspect,
            has_audio=has_audio,
            reference_time=self.keyframe_monitor.add_frame(start, is_keyframe=decoded.key_frame),
        )

    def _accept_frame(self, frame: StreamFrame, min_loss_seconds: float) -> None:
        """End the previous frame at `frame`, and extend or close the current unreadable range."""
        if previous := self._last_frame:
            if frame.time - previous.end > min_loss_seconds and self._reference_time is None:
                self._mark_unreadable()
                self._has_recovery_keyframe = frame.stored.key_frame
            previous.end = frame.time
        self._last_frame = frame
        if self._reference_time is None:
            return
        if frame.stored.key_frame and self._has_recovery_keyframe:
            self._reference_time = None
            self._extend_unreadable(frame.time)
        else:
            frame.reference_time = min(frame.reference_time, self._reference_time)
            self._extend_unreadable(frame.end)

    def _mark_unreadable(self) -> None:
        """Start an unreadable range after the last frame. The next intact keyframe closes it."""
        self._has_recovery_keyframe = False
        if self._reference_time is None:
            frame = self._last_frame
            self._reference_time, start = (frame.time, round(frame.end, 3)) if frame else (0, 0)
            self.unreadable_ranges.append(UnreadableRange(start=start, end=start))
            self._on_unreadable(start)

    def _extend_unreadable(self, end_time: float) -> None:
        start = self.unreadable_ranges[-1].start
        self.unreadable_ranges[-1] = UnreadableRange(
            start=start, end=max(start, round(end_time, 3))
        )

    def _check_truncation(self, container: InputContainer) -> None:
        video = container.streams.best("video")
        if not (self._last_frame and video):
            return
        header_seconds = float((video.duration or 0) * to_fraction(video.time_base))
        if self._is_file and (path := self._address.path):
            with path.open("rb") as file:
                is_truncated = bool(find_truncation(path.stat().st_size, file.read(256), container))
        else:
            missing_seconds = header_seconds - self._last_frame.end
            is_truncated = "mov" in container.format.name and missing_seconds > MAX_DRIFT_SECONDS
        if is_truncated:
            self._mark_unreadable()
            self._extend_unreadable(header_seconds or (container.duration or 0) / av.time_base)

    def _wait_for_frame_time(self, frame_time: float) -> None:
        if self._is_paced:
            now = time.monotonic()
            earliest_origin = now - frame_time - MAX_DRIFT_SECONDS
            self._pacing_origin = max(self._pacing_origin or now, earliest_origin)
            self._stop_event.wait(self._pacing_origin + frame_time - now)
