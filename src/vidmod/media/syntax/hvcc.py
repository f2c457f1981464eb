"""HEVC extradata (the hvcC configuration record) and parameter set IDs."""

from itertools import groupby

from vidmod.media.syntax import nal

VPS, SPS, PPS = 32, 33, 34  # NAL unit types
RANDOM_ACCESS = range(16, 22)  # the types of IRAP pictures
IDR_TYPES = (19, 20)
LEVEL_OFFSET, ARRAY_COUNT_OFFSET, ARRAYS_OFFSET = 12, 22, 23  # bytes into the record
PROFILE_BITS = 88


def get_nal_type(unit: bytes) -> int:
    return nal.get_type(unit, "hevc")


def parse_extradata(extradata: bytes) -> list[bytes]:
    """Return the NAL units in `extradata`, which is an hvcC record or Annex B data."""
    if not nal.Framing.from_extradata("hevc", extradata).length_size:
        return nal.ANNEX_B.split(extradata)
    units, offset = [], ARRAYS_OFFSET
    for _ in range(int.from_bytes(extradata[ARRAY_COUNT_OFFSET:offset])):
        unit_count = int.from_bytes(extradata[offset + 1 : offset + 3])
        array, offset = nal.read_unit_array(extradata, offset + 3, unit_count)
        units += array
    return units


def add_parameter_sets(record: bytes, parameter_sets: list[bytes]) -> bytes:
    """Return the hvcC `record` with `parameter_sets` added and its level raised to match."""
    all_units, arrays = sorted(parse_extradata(record) + parameter_sets, key=get_nal_type), []
    for nal_type, group in groupby(all_units, get_nal_type):
        units = list(group)  # array_completeness is 0, because keyframes repeat the sets
        arrays.append(
            bytes([nal_type]) + len(units).to_bytes(2) + nal.EXTRADATA_FRAMING.join(units)
        )
    levels = [nal.unescape_rbsp(unit)[14] for unit in parameter_sets if get_nal_type(unit) == SPS]
    prefix = bytearray(record[:ARRAY_COUNT_OFFSET])
    prefix[LEVEL_OFFSET] = max(prefix[LEVEL_OFFSET], *levels)
    return b"".join([prefix, bytes([len(arrays)]), *arrays])


def count_temporal_layers(extradata: bytes) -> int | None:
    sps = (unit for unit in parse_extradata(extradata) if get_nal_type(unit) == SPS and unit[2:])
    return max(((unit[2] >> 1 & 7) + 1 for unit in sps), default=None)


def get_parameter_set_id(unit: bytes) -> int:
    bits, nal_type = nal.unpack_bits(unit[:160]), get_nal_type(unit)
    if nal_type == VPS:
        return int(bits[16:20], 2)
    return nal.read_exp_golomb(bits, find_sps_id_offset(bits) if nal_type == SPS else 16)[0]


def set_parameter_set_ids(unit: bytes, vps_id: int, sps_id: int, pps_id: int) -> bytes:
    """Return `unit`, a parameter set or slice whose IDs are all 0, with the given IDs.

    `pps_id` must be even, from 16 to 30. Its Exp-Golomb code is then one byte longer than that of
    0 and also ends with a 1, so the rest of a slice keeps its byte alignment and its escaping.
    """
    nal_type = get_nal_type(unit)
    sps_code, pps_code = nal.encode_exp_golomb(sps_id), nal.encode_exp_golomb(pps_id)
    if nal_type < VPS:
        bits, offset = f"{unit[2]:08b}", 2 if nal_type in RANDOM_ACCESS else 1
        bits = bits[:offset] + pps_code + bits[offset + 1 :]
        return unit[:2] + int(bits, 2).to_bytes(2) + unit[3:]
    bits = nal.unpack_bits(unit)
    if nal_type == PPS:
        return nal.pack_bits(bits[:16] + pps_code + sps_code + bits[18:])
    bits = f"{bits[:16]}{vps_id:04b}{bits[20:]}"
    if nal_type == SPS:
        offset = find_sps_id_offset(bits)
        bits = bits[:offset] + sps_code + bits[offset + 1 :]
    return nal.pack_bits(bits)


def find_sps_id_offset(bits: str) -> int:
    """Return the bit offset after profile_tier_level, whose size depends on the sub-layers."""
    offset = 24 + PROFILE_BITS + 8
    if sub_layer_count := int(bits[20:23], 2):
        flags = bits[offset : offset + 2 * sub_layer_count]
        offset += 16 + PROFILE_BITS * flags[::2].count("1") + 8 * flags[1::2].count("1")
    return offset
