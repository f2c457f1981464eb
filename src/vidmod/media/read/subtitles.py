"""Reads and masks the displayed text of subtitle cues, and finds and erases closed captions."""

import hashlib
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, cycle, islice
from typing import NamedTuple, Self

from av.stream import Stream

from vidmod.media.packets import CAPTION_PREFIX, Packet, replace_payload
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.video import VideoSource

UNREADABLE_SUBTITLES, CLOSED_CAPTIONS = "subtitles that are not UTF-8 text", "closed captions"
MASK_CHARACTER = "*"
DEFAULT_CUE_SECONDS = 1  # for a cue without a duration
_ENTITY = r"(?P<entity>&#?\w{1,32};)"
_SUBRIP = (
    r"(?P<markup></?(?:[bisu]|font)\b[^<>]*>|\{(?:\\|[cfopsy]:)[^{}]*\})"
    rf"|(?P<space>\\[Nnh]|<br\s*/?>)|{_ENTITY}"
)
# By codec. Each pattern matches what is not displayed literally.
_SYNTAX = {
    "subrip": _SUBRIP,
    "text": _SUBRIP,
    "mov_text": _SUBRIP,  # FFmpeg's players interpret this markup too
    "webvtt": rf"(?P<markup><[^>]*>)|{_ENTITY}",
    # The text of an event follows its eight other fields.
    "ass": r"(?P<markup>\A(?:[^,]*,){8}|\{[^}]*\})|(?P<space>\\[Nnh])",
}
_MOV_TEXT_LENGTH_BYTES = 2
_CAPTION_HEADER = re.compile(re.escape(CAPTION_PREFIX) + b"(?P<flags>.).", re.DOTALL)
_CAPTION_CONTAINERS = b"\xb5\0\x31", b"\0\0\1\xb2"  # an ITU-T T.35 message; MPEG-2 user data
_CAPTION_COUNT_MASK, _CAPTION_VALID_BIT = 0x1F, 0x04
_CAPTION_PADDING = b"\xf8\x80\x80"
_NULLS = {0x00, 0x80}  # without and with the parity bit


def is_text_track(stream: Stream) -> bool:
    """Return True if the cues of the subtitle `stream` can be read as text."""
    context = stream.codec_context
    return context is not None and context.codec.canonical_name in _SYNTAX


@dataclass(frozen=True)
class Cue:
    """The text of one subtitle packet."""

    packet: Packet
    pieces: list[tuple[str, str]]  # each as it is stored, and as at most one displayed character
    trailer: bytes | None  # the style boxes of mov_text, which index the stored characters

    @classmethod
    def from_packet(cls, packet: Packet) -> Self | None:
        """Parse `packet`, which belongs to a text track. Return None unless it is UTF-8."""
        assert packet.stream
        codec, data, trailer = packet.stream.codec_context.codec.canonical_name, bytes(packet), None
        if codec == "mov_text":
            stop = _MOV_TEXT_LENGTH_BYTES + int.from_bytes(data[:_MOV_TEXT_LENGTH_BYTES])
            data, trailer = data[_MOV_TEXT_LENGTH_BYTES:stop], data[stop:]
        try:
            matches = re.finditer(f"{_SYNTAX[codec]}|.", data.decode(), re.DOTALL | re.IGNORECASE)
        except UnicodeDecodeError:
            return None
        return cls(packet, [piece for match in matches for piece in _iter_pieces(match)], trailer)

    @property
    def id(self) -> str:
        """A digest of the timestamp and the payload, which is equal in every pass over the file."""
        return hashlib.sha256(b"%r %b" % (self.packet.pts, bytes(self.packet))).hexdigest()[:16]

    @property
    def text(self) -> str:
        return "".join(displayed for _, displayed in self.pieces)

    def mask_text(self, spans: Iterable[tuple[int, int]]) -> Packet:
        """Return a copy of the packet with the half-open `spans` of `text` masked."""
        stored = [piece for piece, _ in self.pieces]
        indices = [index for index, (_, displayed) in enumerate(self.pieces) if displayed]
        for start, stop in spans:
            for index in indices[start:stop]:
                if not self.pieces[index][1].isspace():
                    stored[index] = MASK_CHARACTER
        data = "".join(stored).encode()
        if self.trailer is not None:
            data = len(data).to_bytes(_MOV_TEXT_LENGTH_BYTES) + data + self.trailer
        masked = replace_payload(self.packet, data)
        masked.stream = self.packet.stream
        return masked


def _iter_pieces(match: re.Match[str]) -> Iterator[tuple[str, str]]:
    """Yield the `Cue.pieces` of `match`: markup, an entity or one character."""
    stored = match[0]
    if match.lastgroup in ("markup", "space"):
        yield stored, " " if match.lastgroup == "space" else ""
    elif len(displayed := html.unescape(stored)) != 1:  # an unknown entity is displayed literally
        yield from zip(stored, stored, strict=True)
    else:  # a format character, such as a direction mark, is invisible
        yield stored, "" if unicodedata.category(displayed) == "Cf" else displayed


def find_captions(data: bytes) -> list[slice]:
    """Return the slices of the video packet `data` that hold ATSC closed captions.

    Each is a list of triplets: a validity flag with a type, and two bytes of text or commands.
    """
    slices = []
    for match in _CAPTION_HEADER.finditer(data):
        if data.endswith(_CAPTION_CONTAINERS, 0, match.start()):
            size = 3 * (match["flags"][0] & _CAPTION_COUNT_MASK)
            triplets = batched(data[match.end() : match.end() + size], 3, strict=False)
            if any(flags & _CAPTION_VALID_BIT and set(pair) - _NULLS for flags, *pair in triplets):
                slices.append(slice(match.end(), min(match.end() + size, len(data))))
    return slices


def erase_captions(packet: Packet) -> Packet | None:
    """Return the video `packet` with its closed captions replaced by padding, or None without any.

    The length stays the same, so the packet's headers stay valid in every codec.
    """
    if not (slices := find_captions(bytes(packet))):
        return None
    data = bytearray(bytes(packet))
    for span in slices:
        data[span] = islice(cycle(_CAPTION_PADDING), span.stop - span.start)
    return replace_payload(packet, bytes(data))


class TimedCue(NamedTuple):
    id: str
    text: str
    start: float  # in seconds from the first frame
    end: float


def read_subtitles(source: VideoSource) -> tuple[list[list[TimedCue]], list[str]]:
    """Return the cues of each text track of `source`, and describe the subtitles that it omits."""
    tracks: dict[int, list[TimedCue]] = {}
    unread: set[str] = set()
    with Demuxer(source.path, source.limits) as demuxer:
        for packet in demuxer.read_packets():
            assert packet.stream
            if demuxer.is_video(packet):
                if find_captions(bytes(packet)):
                    unread.add(CLOSED_CAPTIONS)
            elif _is_subtitle_track(packet.stream) and not packet.is_discard:
                if is_text_track(packet.stream) and (cue := Cue.from_packet(packet)):
                    start = float((packet.pts or 0) * packet.time_base) - source.encoding.start
                    seconds = float((packet.duration or 0) * packet.time_base)
                    timed = TimedCue(
                        cue.id, cue.text, start, start + (seconds or DEFAULT_CUE_SECONDS)
                    )
                    tracks.setdefault(demuxer.tracks.get_index(packet.stream), []).append(timed)
                else:
                    unread.add(UNREADABLE_SUBTITLES)
    return list(tracks.values()), sorted(unread)


def _is_subtitle_track(stream: Stream) -> bool:
    """FFmpeg presents TTML and WebVTT in MP4 as data."""
    handler = stream.metadata.get("handler_name", "").lower()
    return stream.type == "subtitle" or (
        stream.type == "data"
        and (stream.name == "ttml" or (stream.name != "bin_data" and "subtitle" in handler))
    )
