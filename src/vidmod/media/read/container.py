"""Opens one recording of a local file with FFmpeg, and explains a failure to do so."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from vidmod.errors import InputError, NotMediaError, OptionName
from vidmod.media.codec_logs import LogRecord
from vidmod.media.read.recordings import RangeReader, RecordingRanges
from vidmod.media.read.source import check_pixels, make_corruption_error, make_limit_error
from vidmod.options.models import Limits

# Only self-contained formats: playlists and scripts would open other files.
# Each maps to the suffix of its output.
DEMUXERS = {
    "mov": ".mov",
    "matroska": ".mkv",
    "mpegts": ".ts",
    "mpeg": ".mpg",
    "asf": ".wmv",
    "ogg": ".ogv",
    "yuv4mpegpipe": ".y4m",
    "dhav": ".mov",  # MOV can hold its G.711 audio unchanged
    "mjpeg": ".mjpeg",
    "mpjpeg": ".mjpeg",
    **{name: f".{name}" for name in ("avi", "flv", "mxf", "nut", "dv", "ivf", "h264", "hevc")},
}
# Raw Motion JPEG, which FFmpeg would read as one image, or a camera's multipart HTTP response.
MOTION_JPEG = re.compile(rb"\xff\xd8\xff|\s*--.*(?i:content-type: *image/jpeg)", re.S)
# HLS and M3U, FFmpeg's concat script, PLS, SDP, DASH, Smooth Streaming, ASX, SMIL and XSPF.
PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat |file ['/]|\[playlist\]|v=0\s+o="
    rb"|(<[?!].*?>\s*)*<(MPD|SmoothStreamingMedia|asx|smil|playlist)\b)",
    re.I | re.S,
)
SALVAGE_HINT = t"use {OptionName('salvage')} to keep what can be read"


@contextmanager
def open_container(
    source: RecordingRanges, limits: Limits, *, probe: bool, probe_bytes: int | None = None
) -> Iterator[tuple[InputContainer, list[LogRecord]]]:
    """Yield the container of `source`, and what FFmpeg logged while opening it.

    With `probe`, a few frames are decoded to describe the streams fully. `probe_bytes` replaces
    FFmpeg's limits on the data that it searches for streams.
    """
    path, header = source.path, source.read_header()
    options = {
        "format_whitelist": ",".join(DEMUXERS),
        "protocol_whitelist": "file",
        "export_xmp": "1",
        "max_streams": str(limits.max_streams),
    }
    if not probe and header[4:8] == b"ftyp":  # other containers need a decoder for timestamps
        options["codec_whitelist"] = "none"
    if probe_bytes:
        options |= {"probesize": str(probe_bytes), "analyzeduration": str(2**50)}
    with ExitStack() as stack:
        file: str | RangeReader = f"file:{path}"
        if source.ranges != ((0, path.stat().st_size),):
            file = RangeReader(stack.enter_context(path.open("rb")), source.ranges)
        format = "mjpeg" if MOTION_JPEG.match(header) else source.format
        container = None
        with av.logging.Capture() as records, suppress(av.FFmpegError):
            container = av.open(file, "r", format, get_decoder_options(limits), options)
            stack.enter_context(container)
        log = "".join(message for _, _, message in records)
        if re.search("max_streams|Error stream_count", log):
            raise make_stream_limit_error(path, limits)
        if not container:
            raise _make_open_error(path, header, log)
        # A decoder that rejects a frame size reports that size only in the log.
        has_size = any(s.codec_context and s.codec_context.format for s in container.streams.video)
        if not has_size and (match := re.search(r"Picture size (\d+)x(\d+)", log)):
            check_pixels(path, (int(match[1]), int(match[2])), limits)
        yield container, records


def _make_open_error(path: Path, header: bytes, log: str) -> InputError:
    if header[4:8] == b"ftyp" and re.search("moov atom|error reading header", log):
        return make_corruption_error(
            path, "its index is missing", t"repair it with the recorder's own software"
        )
    if PLAYLIST.match(header):
        detail = "is a playlist, which refers to other files; pass those, or join them into one"
        return NotMediaError(detail, path=path, code="playlist")
    return NotMediaError("not a video or image that vidmod can read", path=path)


def make_stream_limit_error(path: Path, limits: Limits) -> InputError:
    return make_limit_error(path, f"has more than {limits.max_streams} streams", "max_streams")


def get_format_name(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def get_decoder_options(limits: Limits) -> dict[str, Any]:
    """Return options that cap a decoder's frame size, with a margin for its padding."""
    return {"max_pixels": str(min(2 * limits.max_pixels + 2**16, 2**31 - 1))}
