"""Surveys a whole file once, so that every pass over it reads the same recordings and streams."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from vidmod.errors import InputError, NotMediaError
from vidmod.media.read.container import (
    SALVAGE_HINT,
    get_format_name,
    make_stream_limit_error,
    open_container,
)
from vidmod.media.read.recordings import RecordingRanges, map_file, split_file
from vidmod.media.read.source import make_corruption_error, make_limit_error
from vidmod.media.syntax import mp4, mpegts
from vidmod.options.models import Limits
from vidmod.utils.files import get_fingerprint

COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
FURTHER_VIDEO, LATE_TRACKS = "further video tracks", "tracks that start too late to be read"
HEADERLESS_FORMATS = ("flv", "mpeg", "dhav")  # a stream exists only from its first packet
DEEP_PROBE_BYTES = 2**27  # FFmpeg buffers what it probes
SELECTION_PACKETS = 1000
MIN_PACKET_FRACTION = 0.25  # of the densest video stream's packets; a sparser one is a thumbnail


@dataclass(frozen=True)
class RecordingLayout:
    source: RecordingRanges
    probe_bytes: int | None = None  # set if FFmpeg's default would miss a stream
    video_index: int | None = None  # of the main video stream
    video_id: int | None = None
    unread: tuple[str, ...] = ()  # content for which FFmpeg creates no stream


@dataclass(frozen=True)
class FileLayout:
    recordings: tuple[RecordingLayout, ...]
    truncation: str | None  # set, with `limits.salvage`, if a recording cannot be opened


def survey_file(path: Path, limits: Limits) -> FileLayout:
    """Return the layout of the file at `path`, or raise `InputError` if it cannot be read."""
    return _survey_version(path, get_fingerprint(path, strict=True), limits)


def find_recordings(path: Path, limits: Limits) -> tuple[str, list[RecordingRanges]]:
    """Return the demuxer's name for the file at `path`, and the recordings joined in it."""
    whole = RecordingRanges(path, ((0, path.stat().st_size),))
    format = "mov"  # FFmpeg may fail on joined MP4 files
    if whole.read_header()[4:8] != b"ftyp":
        with open_container(whole, limits, probe=False) as (container, _):
            format = get_format_name(container)
    if len(sources := split_file(path, format)) > limits.max_streams:
        cause = f"consists of more than {limits.max_streams} joined recordings"
        raise make_limit_error(path, cause, "max_streams")
    return format, sources


def is_described(stream: Stream) -> bool:
    """Return True if FFmpeg found the parameters that decoding or muxing `stream` needs."""
    if isinstance(stream, av.AudioStream):
        return bool(stream.codec_context and stream.codec_context.rate)
    if isinstance(stream, av.VideoStream):
        return bool(stream.codec_context and stream.codec_context.width)
    return stream.codec_context is not None


@lru_cache(maxsize=8)
def _survey_version(path: Path, fingerprint: str | None, limits: Limits) -> FileLayout:
    format, sources = find_recordings(path, limits)
    with map_file(path) as data:
        if format == "mov" and mp4.has_speed_edit(data):
            detail = "its edit list changes the playback speed; export it with that change applied"
            raise InputError(detail, path=path, code="unsupported_edit_list")
    recordings: list[RecordingLayout] = []
    truncation = None
    for source in sources:
        try:
            previous_id = recordings[-1].video_id if recordings and format == "mpegts" else None
            recordings.append(_survey_recording(source, limits, previous_id))
        except InputError as error:
            if len(sources) == 1 or error.code == "limit_exceeded":
                raise
            truncation = f"the recording at byte {source.span[0]:,} cannot be opened"
    if truncation and not limits.salvage:
        raise make_corruption_error(path, truncation, SALVAGE_HINT)
    if all(recording.video_index is None for recording in recordings):
        raise NotMediaError("has no video track", path=path, code="no_video_stream")
    return FileLayout(tuple(recordings), truncation)


def _survey_recording(
    source: RecordingRanges, limits: Limits, previous_id: int | None
) -> RecordingLayout:
    layout = RecordingLayout(source)
    if _has_late_streams(layout, limits):
        layout = replace(layout, probe_bytes=DEEP_PROBE_BYTES)
        if source.format != "mpegts" and _has_late_streams(layout, limits):
            layout = replace(layout, unread=(LATE_TRACKS,))
    with _open_recording(layout, limits) as container:
        if source.format == "mpegts":
            with map_file(source.path) as data:
                pids = mpegts.find_video_pids(data, source.span)
            if pids - {stream.id for stream in container.streams.video}:
                layout = replace(layout, unread=(FURTHER_VIDEO,))
        if (video := _select_video(container, previous_id)) is None:
            return layout
        if video.codec_context is None:
            detail = "its video codec is not supported; convert it to H.264"
            raise InputError(detail, path=source.path, code="unsupported_codec")
        return replace(layout, video_index=video.index, video_id=video.id)


@contextmanager
def _open_recording(layout: RecordingLayout, limits: Limits) -> Iterator[InputContainer]:
    with open_container(layout.source, limits, probe=False, probe_bytes=layout.probe_bytes) as pair:
        yield pair[0]


def _has_late_streams(layout: RecordingLayout, limits: Limits) -> bool:
    """Return True if a stream has its first packet after the data that FFmpeg probes."""
    with _open_recording(layout, limits) as container:
        format, stream_count = get_format_name(container), len(container.streams)
        if format == "mpegts":
            streams = *container.streams.video, *container.streams.audio
            undescribed = [s for s in streams if s.codec_context and not is_described(s)]
            return any(_iter_streams(container, undescribed))
    if format not in HEADERLESS_FORMATS:
        return False
    # PyAV hides a stream that appears after opening, but FFmpeg logs one that exceeds its limit.
    with (
        _open_recording(layout, limits.replace(max_streams=max(stream_count, 1))) as container,
        av.logging.Capture() as records,
    ):
        for stream in container.streams:
            stream.discard = Discard.all
        with suppress(av.FFmpegError):
            for _ in container.demux():
                pass
    is_exceeded = any("max_streams" in message for _, _, message in records)
    if is_exceeded and stream_count >= limits.max_streams:
        raise make_stream_limit_error(layout.source.path, limits)
    return is_exceeded or not stream_count


def _select_video(container: InputContainer, previous_id: int | None) -> av.VideoStream | None:
    """Prefer a moving stream, then `previous_id`, then the default stream, then the largest."""
    videos = [s for s in container.streams.video if not s.disposition & COVER_ART]
    if len(videos) < 2:
        return next(iter(videos), None)
    counts = Counter(islice(_iter_streams(container, videos), SELECTION_PACKETS))

    def get_rank(video: av.VideoStream) -> tuple[bool, bool, bool, int]:
        is_moving = counts[video] > MIN_PACKET_FRACTION * max(counts.values(), default=0)
        area = video.codec_context.width * video.codec_context.height if video.codec_context else 0
        is_default = bool(video.disposition & Disposition.default)
        return is_moving, video.id == previous_id, is_default, area

    return max(videos, key=get_rank)


def _iter_streams(container: InputContainer, streams: Sequence[Stream]) -> Iterator[Stream]:
    """Yield the stream of each packet of `streams`, until the end or the first error."""
    with suppress(av.FFmpegError):
        packets = container.demux(*streams) if streams else ()
        yield from (packet.stream for packet in packets if packet.size and packet.stream)
