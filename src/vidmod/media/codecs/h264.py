"""H.264 splicing, only at IDR frames: packets after other keyframes may reference earlier ones."""

from vidmod.media.codecs.bitstream import AccessPoint
from vidmod.media.codecs.nal_bitstream import NalBitstream
from vidmod.media.syntax import avcc

EXTRA_LAYER_TYPES = (20, 21)  # MVC and SVC slices
ALLOWED_IDS = range(31)  # an avcC record holds at most 31 SPS units


class H264Bitstream(NalBitstream):
    SYNTAX = avcc
    SLICE_TYPES = range(1, 6)
    PARAMETER_SET_TYPES, SEI_TYPES = (avcc.SPS, avcc.PPS), (avcc.SEI,)
    DELIMITER_TYPE = 9
    UNSPECIFIED_TYPES = range(24, 32)
    SEI_HEADER = bytes([avcc.SEI])

    def get_reencode_reason(self, muxer: str) -> str | None:
        if self.track.has_dolby_vision:
            return "it is Dolby Vision"
        return super().get_reencode_reason(muxer)

    def get_encoder_params(self) -> dict[str, str]:
        ids = self._find_free_ids()
        return {"sps_id": str(ids[0])} if ids else {}

    def _needs_out_of_band_sets(self) -> bool:
        return True  # `avc1` needs that, and `avc3` allows it

    def _get_access_point(self, nal_type: int) -> AccessPoint | None:
        return AccessPoint.CLOSED if nal_type == avcc.IDR else None

    def _is_extra_layer(self, unit: bytes) -> bool:
        return self._get_type(unit) in EXTRA_LAYER_TYPES

    def _find_free_ids(self) -> tuple[int, ...] | None:
        # x264 uses the same ID for its SPS and its PPS.
        free = self._filter_unused(avcc.SPS, self._filter_unused(avcc.PPS, ALLOWED_IDS))
        return (min(free),) if free and len(self._extradata_sets) < 255 else None
