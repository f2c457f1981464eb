"""Opens one connection to an input, and follows tracks that appear or change in mid-stream.

PyAV skips the packets of every stream that it did not find on opening. So a transport stream is
reopened at the byte where it changes, a live server is reconnected, and otherwise the new track
is reported as dropped. The recordings that are joined in any other file are opened in turn.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any
from urllib.parse import urlsplit

import av
import av.logging
from av.container import InputContainer
from av.stream import Discard

from vidmod.errors import InputError, NotMediaError
from vidmod.media.packets import Packet
from vidmod.media.read.account import TRAILING_VIDEO, describe_video, list_unread_attachments
from vidmod.media.read.container import DEMUXERS, get_decoder_options
from vidmod.media.read.layout import COVER_ART, FURTHER_VIDEO, find_recordings
from vidmod.media.read.recordings import RangeReader, find_video
from vidmod.media.read.video import VideoSource
from vidmod.media.stream.connection import IO_TIMEOUT_SECONDS, ReconnectingEndpoint
from vidmod.media.stream.hls import HlsFetcher
from vidmod.options.models import Limits

OPEN_TIMEOUT_SECONDS = 20
# Without a video packet for this long, or in this many bytes, another video may replace it.
STALL_SECONDS, STALL_BYTES = 3, 2**24
TRANSPORT_PACKET_BYTES = 188
TRANSPORT_STREAM = re.compile(rb".{0,203}?G(.{187}G.{187}|.{191}G.{191}|.{203}G.{203})G", re.S)
FORMATS = ",".join([*DEMUXERS, "rtsp"])
HLS_FORMATS = "hls,mpegts,mov,aac,ac3,eac3,mp3,webvtt"
DEMUXER_OPTIONS = {
    "format_whitelist": FORMATS,
    "analyzeduration": "1000000",  # microseconds
}
# `merge_pmt_versions` follows a stream whose PID changes.
HLS_OPTIONS = {"format_whitelist": HLS_FORMATS, "seg_format_options": "merge_pmt_versions=1"}

type Track = tuple[str, str, str]  # its index, "video" or "audio", and its codec

_log_level_lock = threading.Lock()


class InputConnection:
    """Demuxes the main video of `endpoint`, with the first audio track of its program.

    `on_dropped` receives the type and index of another video track, or of a late track that
    cannot be followed. `on_loss` is called where frames are missing.
    """

    def __init__(
        self,
        endpoint: ReconnectingEndpoint,
        limits: Limits,
        on_dropped: Callable[[str, int], None],
        on_loss: Callable[[], None],
    ) -> None:
        self.video: av.VideoStream | None = None
        self.audio: av.AudioStream | None = None
        self.is_recording = False  # whether it is a finite file on a web server
        self._endpoint, self._address = endpoint, endpoint.address
        self._options = DEMUXER_OPTIONS | get_decoder_options(limits)
        self._limits = limits
        is_remote = bool(self._address.scheme)
        self._timeouts = (OPEN_TIMEOUT_SECONDS, IO_TIMEOUT_SECONDS) if is_remote else None
        self._last_offset = 0  # of the furthest packet
        self._recordings: Iterator[RangeReader] = iter(())  # the unopened ones of a joined file
        self._on_dropped, self._on_loss = on_dropped, on_loss
        self._fetcher: HlsFetcher | None = None
        self._bytes: _ReplayReader | None = None
        self._resume_offset: int | None = None
        self._last_video_time = time.monotonic()

    def open(self, resources: ExitStack) -> None:
        """Connect, and leave it to `resources` to disconnect."""
        address, is_web = self._address, self._address.scheme in ("http", "https")
        options = self._endpoint.get_protocol_options()
        url = resources.enter_context(self._endpoint.open_url("r"))
        is_playlist = (urlsplit(url).path if is_web else url).lower().endswith(".m3u8")
        if not (is_playlist or url.startswith(("rtsp", "rtmp"))):
            raw = self._open_bytes(url)
            reader = _ReplayReader(resources.enter_context(raw), self._is_video_replaced)
            header, has_size = reader.peek_bytes(), (raw.size or 0) > 0
            self.is_recording = is_web and has_size
            is_playlist = (is_web or address.is_video_file) and b"#EXTM3U" in header[:10]
            is_seekable = self.is_recording or address.is_video_file
            if is_playlist or (is_seekable and not TRANSPORT_STREAM.match(header)):
                raw.close()
            else:
                self._bytes = reader
        keywords: dict[str, Any] = {"timeout": None if self._bytes else self._timeouts}
        if is_playlist:
            self._options |= HLS_OPTIONS
        if is_playlist and is_web:
            self._fetcher = HlsFetcher(url, self._is_video_replaced)
            resources.enter_context(closing(self._fetcher))
            self._options |= {"http_persistent": "0", "http_multiple": "0"}
            # A read includes the wait for the next segment.
            keywords = {"format": "hls", "timeout": OPEN_TIMEOUT_SECONDS}
            keywords["io_open"] = self._fetcher.open_file
        elif not self._bytes:
            self._options |= options
        if address.is_video_file and not (is_playlist or self._bytes):
            self._recordings = iter(self._open_recordings(resources))
        self._open_container(self._bytes or next(self._recordings, url), **keywords)
        resources.callback(lambda: self.container.close())  # which `reopen` replaces
        self._raise_read_error()
        if is_web and (is_playlist or not self.is_recording):
            self.is_recording = bool(self.container.duration)
        if self._fetcher:
            self._fetcher.on_loss = self._on_loss

    def reopen(self) -> bool:
        """Continue, and return True, if `demux_packets` stopped at a change or a joined file."""
        if recording := next(self._recordings, None):
            self.video = None
            self.container.close()
            self._open_container(recording)
            return True
        if not self._bytes or self._resume_offset is None:
            return False
        self.video = None
        self.container.close()
        self._bytes.restart_at(self._resume_offset)
        self._resume_offset = None
        self._open_container(self._bytes, format="mpegts")
        return True

    def demux_packets(self) -> Iterator[Packet]:
        """Yield the packets of `video` and `audio`, until the input ends or its tracks change."""
        assert self.video
        streams = list(filter(None, [self.video, self.audio]))
        replay = self._bytes if self.container.format.name == "mpegts" else None
        is_live = bool(self._address.scheme) and not self.is_recording
        offset = 0
        for packet in self.container.demux(*streams, *self._other_videos):
            self._last_offset = max(self._last_offset, packet.pos or 0)
            if packet.stream not in streams:
                if packet.size and packet.stream:
                    self._on_dropped("video", packet.stream.index)
                continue
            is_video = packet.stream is self.video and packet.size
            if is_video and self._bytes:
                offset = packet.pos or offset
                self._bytes.discard_before(offset)
            can_switch = is_video and packet.is_keyframe and (offset if replay else is_live)
            if can_switch and (new_tracks := self._find_new_tracks()):
                self._resume_offset = offset if replay else None
                yield from map(_make_flush_packet, streams)
                if any(int(index) == packet.stream.index for index, _, _ in new_tracks):
                    self._on_loss()  # FFmpeg discards the last frame before a change of codec
                return
            yield packet
            if is_video:
                self._last_video_time = time.monotonic()
        self._raise_read_error()
        new_tracks = self._find_new_tracks()
        if replay and (replay.is_interrupted or any(t[1] == "video" for t in new_tracks)):
            self._resume_offset = offset + TRANSPORT_PACKET_BYTES
        else:
            for index, kind, _ in new_tracks:
                self._on_dropped(kind, int(index))

    def find_unread_data(self) -> list[str]:
        """Describe the visual content that is in no video track. Call at the end of the input."""
        streams, format = self.container.streams, self.container.format.name
        if self._address.is_video_file and self._address.path and format != "hls":
            try:
                with VideoSource(self._address.path, self._limits.replace(salvage=True)) as source:
                    return [each for each in source.find_unread() if each != FURTHER_VIDEO]
            except InputError:
                return ["data with an invalid structure"]
        unread = list({describe_video(s) for s in streams.video if s.disposition & COVER_ART})
        if format != "hls" and self._has_trailing_video():
            unread.append(TRAILING_VIDEO)
        return unread + list_unread_attachments(streams)

    def _has_trailing_video(self) -> bool:
        """Return True if another file may follow the last packet of a pipe or an HTTP recording."""
        if self._bytes:
            tail = self._bytes.read_tail()
        else:
            with self._open_bytes(self._address.text, self._last_offset) as raw:
                tail = _ReplayReader(raw, lambda: False).read_tail()
        is_mpegts = self.container.format.name == "mpegts"
        offset = find_video(tail, (1, len(tail)), includes_mpegts=not is_mpegts)
        return offset is not None or (len(tail) >= STALL_BYTES and not is_mpegts)

    def _open_bytes(self, url: str, offset: int = 0) -> InputContainer:
        options = self._endpoint.get_protocol_options() | {"skip_initial_bytes": str(offset)}
        options |= {"probesize": "32", "raw_packet_size": str(2**16)}
        return av.open(url, format="data", container_options=options, timeout=self._timeouts)

    def _open_recordings(self, resources: ExitStack) -> list[RangeReader]:
        """Return a file for each recording of the input, or none unless it has several."""
        path = self._address.path
        assert path
        with suppress(NotMediaError):  # `open` reports FFmpeg's own error
            if len(sources := find_recordings(path, self._limits)[1]) > 1:
                file = resources.enter_context(path.open("rb"))
                return [RangeReader(file, source.ranges) for source in sources]
        return []

    def _open_container(self, file: Any, **keywords: Any) -> None:
        try:
            self.container: InputContainer = av.open(file, "r", options=self._options, **keywords)
        except av.FFmpegError:
            self._raise_read_error()
            raise
        streams = self.container.streams
        video = streams.best("video")
        if not (isinstance(video, av.VideoStream) and video.codec_context):
            return
        programs = [p.streams for p in self.container.programs if video in p.streams]
        related = programs[0] if programs else tuple(streams)
        self.audio = next((s for s in streams.audio if s.codec_context and s in related), None)
        self._other_videos = [
            stream
            for stream in streams.video
            if stream is not video and not stream.disposition & COVER_ART
        ]
        if self.container.format.name == "hls":  # other programs are variants of the same video
            self._other_videos = [stream for stream in self._other_videos if stream in related]
            for stream in streams:
                if stream not in (video, self.audio, *self._other_videos):
                    stream.discard = Discard.all
        self._tracks = _list_tracks(self.container)
        self.video, self._last_video_time = video, time.monotonic()

    def _find_new_tracks(self) -> set[Track]:
        return _list_tracks(self.container) - self._tracks

    def _is_video_replaced(self) -> bool:
        """Return True if the video has stalled, and the demuxer has found another."""
        if not self.video or (self._fetcher and self.is_recording):
            return False
        if self._bytes and self.container.format.name != "mpegts":
            return False
        is_stalled = time.monotonic() - self._last_video_time > STALL_SECONDS
        if self._bytes:  # a file must give the same frames however slowly it is read
            is_stalled &= not self._address.is_video_file
            is_stalled |= self._bytes.retained_byte_count >= STALL_BYTES
        return is_stalled and (
            bool(self._bytes and self._other_videos)
            or any(kind == "video" for _, kind, _ in self._find_new_tracks())
        )

    def _raise_read_error(self) -> None:
        if (reader := self._fetcher or self._bytes) and reader.error:
            raise reader.error


class _ReplayReader:
    """A file of the bytes of `raw`, which a second demuxer can read from an earlier offset.

    It ends while `should_stop` returns True. No exception may pass through FFmpeg, so a failure
    ends it too, and sets `error`.
    """

    def __init__(self, raw: InputContainer, should_stop: Callable[[], bool]) -> None:
        self.error: av.FFmpegError | None = None
        self.is_interrupted = False
        self._chunks, self._should_stop = filter(None, map(bytes, raw.demux())), should_stop
        self._retained = bytearray()
        self._start_offset = self._offset = 0  # of the first retained byte, and the next to read

    @property
    def retained_byte_count(self) -> int:
        return self._offset - self._start_offset

    def peek_bytes(self) -> bytes:
        self._append_chunk()
        return bytes(self._retained)

    def read_tail(self) -> bytes:
        """Return the retained bytes and those after them, up to about `STALL_BYTES`."""
        while len(self._retained) < STALL_BYTES and self._append_chunk():
            pass
        return bytes(self._retained)

    def read(self, size: int) -> bytes:
        self.is_interrupted = self.is_interrupted or self._should_stop()
        if self.is_interrupted:
            return b""
        self.discard_before(self._offset - STALL_BYTES)
        index = self.retained_byte_count
        if index == len(self._retained):
            self._append_chunk()
        data = bytes(self._retained[index : index + size])
        self._offset += len(data)
        return data

    def discard_before(self, offset: int) -> None:
        if (byte_count := min(offset, self._offset) - self._start_offset) > 0:
            del self._retained[:byte_count]
            self._start_offset += byte_count

    def restart_at(self, offset: int) -> None:
        self.discard_before(offset)
        self._start_offset = self._offset = 0
        self.is_interrupted = False

    def _append_chunk(self) -> bool:
        chunk = b""
        try:
            chunk = next(self._chunks, b"")
        except av.FFmpegError as error:
            self.error = error
        self._retained += chunk
        return bool(chunk)


def _list_tracks(container: InputContainer) -> set[Track]:
    """Return the current tracks, which only FFmpeg's logged summary of `container` shows."""
    with _log_level_lock:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            summary = container.dumps_format().lower()
        finally:
            av.logging.set_level(level)
    return set(re.findall(r"^ {2,4}stream #0:(\d+)\S*: (video|audio): (\w+)", summary, re.M))


def _make_flush_packet(stream: av.stream.Stream) -> Packet:
    packet: Packet = av.Packet()
    packet.stream, packet.time_base = stream, stream.time_base
    return packet
