"""AV1 splicing. A packet may contain later, hidden frames, so whole GOPs are replaced.

MP4 and Matroska allow one sequence header in a track, so the encoder must reproduce the source's.
"""

from collections.abc import Iterable

from vidmod.media.codecs.bitstream import (
    PRIVATE_DATA,
    AccessPoint,
    Bitstream,
    SpliceError,
)
from vidmod.media.packets import CAPTION_PREFIX, Packet
from vidmod.media.syntax import obu

PUBLIC_METADATA = range(1, 6)  # types: HDR, scalability, ITU-T T.35 and timecode


class Av1Bitstream(Bitstream):
    _sequence_headers: frozenset[bytes] = frozenset()  # of the source

    def inspect_packet(self, packet: Packet) -> AccessPoint | None:
        units = list(obu.iter_units(bytes(packet)))
        metadata = (unit.payload for unit in units if unit.type == obu.METADATA)
        self.has_captions |= any(CAPTION_PREFIX in payload for payload in metadata)
        self._sequence_headers |= (headers := _get_sequence_headers(units))
        return AccessPoint.CLOSED if packet.is_keyframe and headers else None

    def adapt_encoded(self, packet: Packet) -> Packet:
        if len(self._sequence_headers | _get_sequence_headers(obu.iter_units(bytes(packet)))) > 1:
            raise SpliceError("new frames would need another sequence header")
        return packet

    def scrub_payload(self, data: bytes) -> bytes:
        scrubbed = b""
        for unit in obu.iter_units(data):
            if unit.type != obu.METADATA or int.from_bytes(unit.payload[:1]) in PUBLIC_METADATA:
                scrubbed += unit.data
            else:
                self._record_drop(PRIVATE_DATA)
        return scrubbed

    def get_reencode_reason(self, muxer: str) -> str | None:
        return "it is Dolby Vision" if self.track.has_dolby_vision else None


def _get_sequence_headers(units: Iterable[obu.Unit]) -> set[bytes]:
    return {unit.payload for unit in units if unit.type == obu.SEQUENCE_HEADER}
