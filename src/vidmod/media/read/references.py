"""Detects a lost H.264 reference frame, which FFmpeg conceals silently, from `frame_num`."""

from contextlib import suppress

from vidmod.media.packets import Packet
from vidmod.media.syntax import avcc, nal

NON_IDR_SLICE = 1
PROFILES_WITHOUT_CHROMA_FORMAT = (66, 77, 88)  # Baseline, Main and Extended
CHROMA_444 = 3


class ReferenceChecker:
    """Follows `frame_num`, which counts the reference frames since the last IDR frame."""

    def __init__(self, extradata: bytes, *, is_interlaced: bool) -> None:
        self._framing = nal.Framing.from_extradata("h264", extradata)
        self._valid_steps = (0, 1) if is_interlaced else (1,)  # both fields share one number
        self._sps_ids: dict[int, int] = {}  # by PPS ID
        self._bit_counts: dict[int, int] = {}  # of `frame_num`, by SPS ID
        self._last_number: int | None = None
        with suppress(ValueError, IndexError):
            for unit in avcc.parse_extradata(extradata):
                self._read_parameter_set(unit)

    def follows_loss(self, packet: Packet) -> bool:
        """Return True if a reference frame is missing before `packet`, the next in decode order."""
        with suppress(ValueError, LookupError):  # the decoder reports invalid packets
            for unit in self._framing.split(bytes(packet)):
                if nal.get_type(unit) in (NON_IDR_SLICE, avcc.IDR):
                    return self._has_number_gap(unit) and not packet.is_keyframe
                self._read_parameter_set(unit)
        return False

    def _has_number_gap(self, unit: bytes) -> bool:
        bits = nal.unpack_bits(unit[:12])
        (_, _, pps_id), offset = _read_codes(bits, 8, 3)
        bit_count, last = self._bit_counts[self._sps_ids[pps_id]], self._last_number
        number = int(bits[offset : offset + bit_count], 2)
        is_reference = unit[0] & 0x60
        self._last_number = number if is_reference else number - 1
        return last is not None and (number - last) % 2**bit_count not in self._valid_steps

    def _read_parameter_set(self, unit: bytes) -> None:
        if nal.get_type(unit) == avcc.PPS:
            (pps_id, sps_id), _ = _read_codes(nal.unpack_bits(unit[:12]), 8, 2)
            self._sps_ids[pps_id] = sps_id
        elif nal.get_type(unit) == avcc.SPS:
            self._bit_counts[avcc.get_parameter_set_id(unit)] = _read_frame_number_size(unit)


def _read_frame_number_size(sps: bytes) -> int:
    """Return `log2_max_frame_num` (ITU-T H.264, 7.3.2.1.1)."""
    bits = nal.unpack_bits(sps)
    _, offset = nal.read_exp_golomb(bits, 32)
    if sps[1] not in PROFILES_WITHOUT_CHROMA_FORMAT:
        chroma_format, offset = nal.read_exp_golomb(bits, offset)
        if chroma_format == CHROMA_444:
            offset += 1  # separate_colour_plane_flag, which FFmpeg does not support
        offset = _read_codes(bits, offset, 2)[1] + 2  # the bit depths, and two flags
        if bits[offset - 1] == "1":
            for index in range(12 if chroma_format == CHROMA_444 else 8):
                offset = _skip_scaling_list(bits, offset, 16 if index < 6 else 64)
    return min(nal.read_exp_golomb(bits, offset)[0] + 4, 16)


def _skip_scaling_list(bits: str, offset: int, length: int) -> int:
    is_present, offset, scale = bits[offset] == "1", offset + 1, 8
    while is_present and scale and length:
        code, offset = nal.read_exp_golomb(bits, offset)
        scale, length = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256, length - 1
    return offset


def _read_codes(bits: str, offset: int, count: int) -> tuple[list[int], int]:
    values = []
    for _ in range(count):
        value, offset = nal.read_exp_golomb(bits, offset)
        values.append(value)
    return values, offset
