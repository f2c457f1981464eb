"""Detects corruption that FFmpeg does not report as an error."""

import struct
import zlib
from collections.abc import Iterable

import av

from vidmod.media.codec_logs import LogRecord
from vidmod.media.packets import make_packet
from vidmod.media.planes import get_planes
from vidmod.media.syntax import jpeg
from vidmod.media.syntax.ebml import get_segment_end

PROBE_BYTES = b"\xaa\x55" * 64  # not a marker or start code in any bitstream


def find_demuxer_error(records: Iterable[LogRecord]) -> str | None:
    """Return the first error of the Matroska or FLV demuxer, which log corruption and skip it."""
    for level, name, message in records:
        if level <= av.logging.ERROR and name.startswith(("matroska", "flv")):
            return message.strip()
    return None


def find_truncation(size: int, header: bytes, container: av.container.InputContainer) -> str | None:
    """Describe the truncation if a recording's `header` declares more than `size` bytes."""
    expected_size = 0
    if container.format.name.startswith("mov"):
        last_entries = [s.index_entries[-1] for s in container.streams if len(s.index_entries)]
        expected_size = max((entry.pos + entry.size for entry in last_entries), default=0)
    elif header.startswith(b"RIFF") and header[4:8] != b"\xff" * 4:
        # Muxers differ by a few bytes in what this size includes.
        expected_size = struct.unpack_from("<I", header, 4)[0] - 1
    elif container.format.name.startswith("matroska"):
        expected_size = get_segment_end(header)
    return f"truncated at {size:,} of {expected_size:,} bytes" if size < expected_size else None


def is_last_frame_truncated(stream: av.VideoStream, keyframe: bytes, last: bytes) -> bool:
    """Return True if the `last` packet is incomplete, for codecs whose decoder accepts that."""
    context = stream.codec_context
    if context.name == "mjpeg":
        return not jpeg.has_end_marker(last)
    if context.name != "hevc":
        return False

    def compute_checksums(tail: bytes) -> list[int]:
        decoder = av.CodecContext.create("hevc", "r")
        decoder.extradata, decoder.thread_count = context.extradata, 1
        decoder.options = {"flags": "+output_corrupt"}  # decode without the reference frames
        frames = []
        for data in [last + tail] if keyframe == last else [keyframe, last + tail]:
            frames += decoder.decode(make_packet(data))
        return [
            zlib.crc32(get_planes(frame)[0].tobytes()) for frame in frames + decoder.decode(None)
        ]

    # A complete frame does not depend on the bytes that follow it.
    with av.logging.Capture():
        try:
            return compute_checksums(b"") != compute_checksums(PROBE_BYTES)
        except av.FFmpegError:  # the main decoding pass reports any corruption
            return False
