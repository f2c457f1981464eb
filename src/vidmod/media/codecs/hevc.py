"""HEVC splicing. Firefox reads only the first parameter set of each type in the extradata.

Where in-band sets are allowed, x265's sets and slices get unused IDs, and every keyframe repeats
all sets. An `hvc1` track, the type that Apple's players require, allows none. There x265 uses the
source's coding tools, and its slice headers are rewritten to reference the source's sets.
"""

from functools import cached_property

from vidmod.media.codecs.bitstream import AccessPoint, SpliceError
from vidmod.media.codecs.nal_bitstream import NalBitstream
from vidmod.media.geometry import Size
from vidmod.media.packets import Packet, replace_payload
from vidmod.media.syntax import hvcc, nal
from vidmod.media.syntax.hevc_headers import ParameterSets, convert_slice

BLA_N_LP, DOLBY_RPU, DOLBY_LAYER = 18, 62, 63  # NAL unit types
NO_OUTPUT_OF_PRIOR_PICS = 0x40  # this slice flag discards the frames that await output
OUT_OF_BAND_TAGS = ("hvc1", "dvh1")
# These remove the slice header fields that `convert_slice` does not parse, and partitions whose
# syntax depends on the SPS. The source's picture order count is a suffix of the longest one.
CONVERTIBLE_PARAMS = {"weightp": 0, "weightb": 0, "rect": 0, "amp": 0, "log2_max_poc_lsb": 16}
B_FRAME_COUNT = 3  # consecutive B-frames that the encoder produces
ALLOWED_IDS = {hvcc.VPS: range(16), hvcc.SPS: range(16), hvcc.PPS: range(16, 31, 2)}


class HevcBitstream(NalBitstream):
    repeats_parameter_sets = True

    SYNTAX = hvcc
    SLICE_TYPES = range(32)
    PARAMETER_SET_TYPES, SEI_TYPES = tuple(ALLOWED_IDS), (39, 40)
    DELIMITER_TYPE = 35
    UNSPECIFIED_TYPES = range(48, DOLBY_RPU)
    TRAILING_TYPES = (DOLBY_RPU,)
    SEI_HEADER = b"\x4e\x01"

    _conversion: tuple[ParameterSets, ParameterSets] | None = None  # the encoder's, the source's

    def get_reencode_reason(self, muxer: str) -> str | None:
        if (reason := super().get_reencode_reason(muxer)) or not self._forbids_in_band_sets:
            return reason
        if self._count_sps(self._extradata_sets) > 1:
            return "its header has several sequence parameter sets"
        try:
            ParameterSets(self._extradata_sets)
        except ValueError as error:
            return f"new frames cannot share its parameter sets: {error}"
        return None

    def get_encoder_params(self) -> dict[str, str]:
        if not self._forbids_in_band_sets:
            return {}
        sets = ParameterSets(self._extradata_sets)
        params = sets.tools | CONVERTIBLE_PARAMS
        has_low_latency = sets.max_latency is not None and sets.max_latency < B_FRAME_COUNT
        if has_low_latency or sets.buffer_size < sets.reorder_depth + B_FRAME_COUNT:
            params["bframes"] = 0
        return {name: str(value) for name, value in params.items()}

    def get_coded_size(self) -> Size | None:
        return ParameterSets(self._extradata_sets).size if self._forbids_in_band_sets else None

    def merge_extradata(self, encoder_extradata: bytes) -> bytes:
        if not self._forbids_in_band_sets:
            return super().merge_extradata(encoder_extradata)
        source_sets = ParameterSets(self._extradata_sets)
        encoder_sets = ParameterSets(nal.ANNEX_B.split(encoder_extradata))
        if not source_sets.can_decode(encoder_sets):
            raise SpliceError("new frames would need other parameter sets")
        self._conversion = encoder_sets, source_sets
        return self.extradata

    def adapt_open_keyframe(self, keyframe: Packet) -> Packet:
        """Mark `keyframe` as a broken link (BLA), which resets references and picture order."""

        def convert_to_bla(unit: bytes) -> bytes:
            if self._get_type(unit) not in hvcc.RANDOM_ACCESS or len(unit) < 3:
                return unit
            return bytes([BLA_N_LP << 1, unit[1], unit[2] & ~NO_OUTPUT_OF_PRIOR_PICS]) + unit[3:]

        units = map(convert_to_bla, self.framing.split(bytes(keyframe)))
        return replace_payload(keyframe, self.framing.join(units))

    def _needs_out_of_band_sets(self) -> bool:
        return self.track.tag in OUT_OF_BAND_TAGS

    def _adapt_slice(self, unit: bytes) -> bytes:
        if not self._conversion:
            return self._assign_free_ids(unit)
        try:
            return convert_slice(unit, *self._conversion)
        except ValueError as error:
            raise SpliceError(f"a new slice cannot be converted: {error}") from None

    def _get_access_point(self, nal_type: int) -> AccessPoint | None:
        if nal_type in hvcc.IDR_TYPES:
            return AccessPoint.CLOSED
        return AccessPoint.OPEN if nal_type in hvcc.RANDOM_ACCESS else None

    def _is_extra_layer(self, unit: bytes) -> bool:
        layer_id = int.from_bytes(unit[:2]) >> 3 & 63
        return layer_id > 0 or self._get_type(unit) == DOLBY_LAYER

    def _find_free_ids(self) -> tuple[int, ...] | None:
        free = [self._filter_unused(nal_type, ids) for nal_type, ids in ALLOWED_IDS.items()]
        return tuple(map(min, free)) if all(free) else None

    @cached_property
    def _encoder_ids(self) -> tuple[int, ...]:
        return self._find_free_ids() or ()

    def _assign_free_ids(self, unit: bytes) -> bytes:
        return hvcc.set_parameter_set_ids(unit, *self._encoder_ids)
