"""H.264 extradata (the avcC configuration record) and parameter set IDs."""

from vidmod.media.syntax import nal

IDR, SEI, SPS, PPS = 5, 6, 7, 8  # NAL unit types


def parse_extradata(extradata: bytes) -> list[bytes]:
    """Return the NAL units in `extradata`, which is an avcC record or Annex B data."""
    if not nal.Framing.from_extradata("h264", extradata).length_size:
        return nal.ANNEX_B.split(extradata)
    return _parse_record(extradata)[0]


def add_parameter_sets(record: bytes, parameter_sets: list[bytes]) -> bytes:
    """Return the avcC `record` with `parameter_sets` added and its level raised to match."""
    existing, end = _parse_record(record)
    units = existing + parameter_sets
    sps, pps = ([unit for unit in units if nal.get_type(unit) == type] for type in (SPS, PPS))
    level = max(unit[3:4] for unit in sps)
    sps_array = bytes([0xE0 | len(sps)]) + nal.EXTRADATA_FRAMING.join(sps)
    pps_array = bytes([len(pps)]) + nal.EXTRADATA_FRAMING.join(pps)
    return record[:3] + level + bytes([record[4]]) + sps_array + pps_array + record[end:]


def get_parameter_set_id(unit: bytes) -> int:
    bit_offset = 32 if nal.get_type(unit) == SPS else 8
    return nal.read_exp_golomb(nal.unpack_bits(unit[:12]), bit_offset)[0]


def _parse_record(record: bytes) -> tuple[list[bytes], int]:
    """Return the SPS and PPS units of `record`, and the offset at which they end."""
    sps, end = nal.read_unit_array(record, 6, int.from_bytes(record[5:6]) & 31)
    pps, end = nal.read_unit_array(record, end + 1, int.from_bytes(record[end : end + 1]))
    return sps + pps, end
