"""The codec interface of the video writer, and its implementations that parse no packets."""

import re
from enum import Enum, auto

from vidmod.media.geometry import Size
from vidmod.media.metadata.coordinates import mask_coordinate_bytes
from vidmod.media.packets import CAPTION_PREFIX, Packet
from vidmod.media.read.decode import VideoStreamInfo

LOCATION, PRIVATE_DATA = "location", "private data in the video stream"  # `Output.dropped` values
MPEG_USER_DATA = re.compile(rb"\x00\x00\x01\xb2[^\x00]+")


class SpliceError(Exception):
    """The video must be re-encoded instead of spliced. The message becomes `Output.reason`."""


class AccessPoint(Enum):
    """The type of a random access point: a packet at which decoding can start."""

    CLOSED = auto()  # no later packet references an earlier one
    OPEN = auto()  # its leading frames may reference the previous GOP


class Bitstream:
    """The state of one video stream, whose packets are inspected and then copied or replaced."""

    can_truncate_gop = False  # whether a GOP's first packets contain no data of later frames
    keeps_frame_metadata = False  # whether a re-encoded frame keeps its captions and HDR10+
    needs_global_header = False  # whether the encoder must put its parameters in extradata

    def __init__(self, track: VideoStreamInfo, extradata: bytes) -> None:
        self.track, self.extradata = track, extradata
        self.is_multilayer = self.has_captions = self.has_extradata_change = False
        self.dropped: list[str] = []  # what `scrub_payload` has removed

    @property
    def may_change_format(self) -> bool:
        return self.has_extradata_change

    def inspect_packet(self, packet: Packet) -> AccessPoint | None:
        """Update the stream's flags and classify `packet`. Raise `ValueError` if it is corrupt."""
        if self.track.codec == "mpeg2video" and not self.has_captions:
            self.has_captions = CAPTION_PREFIX in bytes(packet)
        return None

    def scrub_payload(self, data: bytes) -> bytes:
        """Return the packet payload `data` without metadata that may contain a location."""
        if self.track.codec not in ("mpeg1video", "mpeg2video", "mpeg4"):
            return data
        scrubbed = MPEG_USER_DATA.sub(lambda match: mask_coordinate_bytes(match[0]), data)
        if scrubbed != data:
            self._record_drop(LOCATION)
        return scrubbed

    def get_reencode_reason(self, muxer: str) -> str | None:
        """Return why a splice written by `muxer` may be unsafe, or None if it is safe.

        A splice is then prepared for `muxer`.
        """
        return f"{self.track.codec} cannot be spliced"

    def get_encoder_params(self) -> dict[str, str]:
        return {}

    def get_coded_size(self) -> Size | None:
        """Return the size to which new frames must be padded, or None if any size is valid."""
        return None

    def merge_extradata(self, encoder_extradata: bytes) -> bytes:
        """Return extradata that describes both the copied and the re-encoded packets."""
        return self.extradata

    def record_replaced(self, packet: Packet) -> None:
        """Save the metadata of source `packet` that its re-encoded replacement inherits."""

    def adapt_copied(self, packet: Packet) -> Packet:
        """Return source `packet` in a form that decodes next to re-encoded packets."""
        return packet

    def adapt_encoded(self, packet: Packet) -> Packet:
        """Return the encoder's `packet` in a form that decodes next to source packets."""
        return packet

    def adapt_open_keyframe(self, keyframe: Packet) -> Packet:
        """Return open-GOP `keyframe` in a form that can follow re-encoded packets."""
        return keyframe

    def _record_drop(self, description: str) -> None:
        if description not in self.dropped:
            self.dropped.append(description)


class VpxBitstream(Bitstream):
    """VP8 and VP9. A packet may contain a later, hidden frame, so whole GOPs are replaced."""

    def inspect_packet(self, packet: Packet) -> AccessPoint | None:
        return AccessPoint.CLOSED if packet.is_keyframe else None

    def get_reencode_reason(self, muxer: str) -> str | None:
        return None


class IntraBitstream(Bitstream):
    """Intra-only codecs, such as ProRes and DNxHD."""

    def inspect_packet(self, packet: Packet) -> AccessPoint | None:
        return AccessPoint.CLOSED

    def get_reencode_reason(self, muxer: str) -> str | None:
        return None

    def merge_extradata(self, encoder_extradata: bytes) -> bytes:
        if encoder_extradata and encoder_extradata != self.extradata:
            raise SpliceError("new frames would need another header")
        return self.extradata
