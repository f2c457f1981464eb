"""HEVC parameter sets and slice headers (H.265 section 7.3), for the Main and Main 10 profiles.

Parsing raises `ValueError` for invalid data, and for a coding tool that x265 lacks.
"""

from vidmod.media.syntax import hvcc, nal
from vidmod.media.syntax.nal import BitReader, encode_exp_golomb, encode_signed_exp_golomb

MAIN_PROFILES = (1, 2, 3)
B_SLICE, I_SLICE = 0, 2
MAX_HEADER_BYTES = 1024  # enough for the entry points of 270 rows of coding tree blocks


class ParameterSets:
    """The first SPS and PPS in `units`.

    Attributes:
        tools: The values on which slice data depends, by the name of the x265 parameter that sets
            each. The other attributes, except the picture's format, affect only slice headers.
    """

    def __init__(self, units: list[bytes]) -> None:
        by_type = {hvcc.get_nal_type(unit): unit for unit in reversed(units)}
        if not {hvcc.SPS, hvcc.PPS} <= by_type.keys():
            raise ValueError("a parameter set is missing")
        self.tools: dict[str, int | str] = {}
        self._parse_sps(BitReader(by_type[hvcc.SPS]))
        self._parse_pps(BitReader(by_type[hvcc.PPS]))

    def can_decode(self, other: ParameterSets) -> bool:
        """Return True if slice data that was encoded for `other` decodes alike with these sets."""
        return (
            (self.tools, self.size, self.format) == (other.tools, other.size, other.format)
            and self.buffer_size >= other.buffer_size
            and self.reorder_depth >= other.reorder_depth
            and self.poc_bits <= other.poc_bits
            and not (other.has_p_weights or other.has_b_weights)
        )

    def _parse_sps(self, reader: BitReader) -> None:
        tools, read_flag, read_ue = self.tools, reader.read_flag, reader.read_unsigned
        sub_layer_count = int(reader.bits[20:23], 2)
        _reject_if(int(reader.bits[27:32], 2) not in MAIN_PROFILES, "range extensions")
        reader.offset = hvcc.find_sps_id_offset(reader.bits)
        _, chroma_format = read_ue(), read_ue()
        self.size = read_ue(), read_ue()  # as coded, before cropping
        left, _, top, _ = [read_ue() for _ in range(4)] if read_flag() else [0] * 4
        _reject_if(left or top, "a crop at the left or top")
        self.format = chroma_format, read_ue(), read_ue()
        self.poc_bits = read_ue() + 4
        layer_count = sub_layer_count + 1 if read_flag() else 1
        limits = [(read_ue() + 1, read_ue(), read_ue()) for _ in range(layer_count)]
        self.buffer_size, self.reorder_depth, latency_increase = limits[0]
        self.max_latency = self.reorder_depth + latency_increase - 1 if latency_increase else None
        tools["min_cu_size"] = min_block_size = 8 << read_ue()
        tools["ctu"] = self._block_size = min_block_size << read_ue()
        _reject_if(read_ue(), "no 4x4 transform")
        tools["max_tu_size"] = 4 << read_ue()
        tools["tu_inter_depth"], tools["tu_intra_depth"] = read_ue() + 1, read_ue() + 1
        has_scaling_list = read_flag()
        _reject_if(has_scaling_list and read_flag(), "custom scaling lists")
        tools["scaling_list"] = "default" if has_scaling_list else "off"
        read_flag()  # asymmetric partitions, which do not affect the syntax of square ones
        tools["sao"] = read_flag()
        _reject_if(read_flag(), "PCM blocks")
        self.reference_set_count, delta_count = read_ue(), 0
        for index in range(self.reference_set_count):
            if index and read_flag():  # predicted from the previous set
                read_flag(), read_ue()
                delta_count = sum(read_flag() or read_flag() for _ in range(delta_count + 1))
            else:
                delta_count = len(_read_reference_set(reader))
        self.long_term_count = read_ue() if read_flag() else None
        reader.read_bits((self.long_term_count or 0) * (self.poc_bits + 1))
        tools["temporal_mvp"], tools["strong_intra_smoothing"] = read_flag(), read_flag()

    def _parse_pps(self, reader: BitReader) -> None:
        tools, read_flag, read_ue = self.tools, reader.read_flag, reader.read_unsigned
        reader.offset = 16
        self.pps_id, _, _ = read_ue(), read_ue(), read_flag()
        self.has_output_flag, self.extra_bit_count = read_flag(), int(reader.read_bits(3), 2)
        tools["signhide"], self.has_cabac_init = read_flag(), read_flag()
        self.default_reference_counts = [read_ue() + 1, read_ue() + 1]
        self.initial_qp = reader.read_signed()
        tools["constrained_intra"], tools["tskip"] = read_flag(), read_flag()
        if read_flag():
            tools["qg_size"] = self._block_size >> read_ue()
        else:  # the QP is constant within a slice
            tools |= {"aq_mode": 0, "cutree": 0}
        tools["cbqpoffs"], tools["crqpoffs"] = reader.read_signed(), reader.read_signed()
        self.has_slice_chroma_offsets = read_flag()
        self.has_p_weights, self.has_b_weights = read_flag(), read_flag()
        _reject_if(read_flag(), "lossless blocks")
        _reject_if(read_flag(), "tiles")
        tools["wpp"], self.filters_across_slices = read_flag(), read_flag()
        self.has_deblocking_override, tools["deblock"] = 0, "0,0"
        if read_flag():
            self.has_deblocking_override = read_flag()
            if read_flag():
                tools["deblock"] = "false"
            else:
                beta, tc = reader.read_signed(), reader.read_signed()
                tools["deblock"] = f"{tc},{beta}"
        _reject_if(read_flag(), "custom scaling lists")
        self.has_list_modification = read_flag()
        _reject_if(read_ue(), "parallel merge")
        self.has_header_extension = read_flag()


def convert_slice(unit: bytes, old: ParameterSets, new: ParameterSets) -> bytes:
    """Return slice `unit`, which x265 encoded for `old`, with a header that references `new`.

    `new.can_decode(old)` must be True. The slice must be a whole picture.
    """
    reader, nal_type = BitReader(unit[:MAX_HEADER_BYTES]), hvcc.get_nal_type(unit)
    read_bits, copy_ue, tools = reader.read_bits, reader.read_code, new.tools
    bits = read_bits(18 if nal_type in hvcc.RANDOM_ACCESS else 17)
    reader.read_unsigned()
    slice_type = reader.read_unsigned()
    bits += encode_exp_golomb(new.pps_id) + "0" * new.extra_bit_count
    bits += encode_exp_golomb(slice_type) + "1" * new.has_output_flag
    reference_count, uses_temporal_mvp = 0, False
    if nal_type not in hvcc.IDR_TYPES:
        bits += read_bits(old.poc_bits)[-new.poc_bits :]
        bits += read_bits(1) + ("0" if new.reference_set_count else "")  # an explicit set follows
        start, reference_count = reader.offset, sum(_read_reference_set(reader))
        bits += reader.bits[start : reader.offset]
        if new.long_term_count is not None:
            bits += encode_exp_golomb(0) * (2 if new.long_term_count else 1)
        if tools["temporal_mvp"]:
            bits += (flag := read_bits(1))
            uses_temporal_mvp = flag == "1"
    bits += (sao_flags := read_bits(2 if tools["sao"] else 0))
    if slice_type != I_SLICE:
        list_count = 2 if slice_type == B_SLICE else 1
        counts = old.default_reference_counts[:list_count]
        if reader.read_flag():
            counts = [reader.read_unsigned() + 1 for _ in counts]
        bits += "1" + "".join(encode_exp_golomb(count - 1) for count in counts)
        if new.has_list_modification and reference_count > 1:
            bits += "0" * list_count
        bits += read_bits(list_count - 1) + "0" * new.has_cabac_init
        if uses_temporal_mvp:
            bits += (is_from_list0 := read_bits(list_count - 1))
            bits += copy_ue() if counts[1 if is_from_list0 == "0" else 0] > 1 else ""
        if new.has_b_weights if slice_type == B_SLICE else new.has_p_weights:
            bits += encode_exp_golomb(0) * 2 + "00" * sum(counts)  # a table without weights
        bits += copy_ue()  # the merge candidate count
    bits += encode_signed_exp_golomb(old.initial_qp + reader.read_signed() - new.initial_qp)
    bits += encode_exp_golomb(0) * 2 if new.has_slice_chroma_offsets else ""
    bits += "0" * new.has_deblocking_override
    if "1" in sao_flags or tools["deblock"] != "false":  # irrelevant with one slice per picture
        read_bits(old.filters_across_slices)
        bits += "1" * new.filters_across_slices
    if tools["wpp"]:
        start = reader.offset
        if entry_point_count := reader.read_unsigned():
            read_bits(entry_point_count * (reader.read_unsigned() + 1))
        bits += reader.bits[start : reader.offset]
    bits += encode_exp_golomb(0) if new.has_header_extension else ""
    if not reader.read_flag() or "1" in read_bits(-reader.offset % 8):
        raise ValueError("the slice header has unexpected fields")
    # A header's last byte is not zero, so the escaping of the slice data stays valid.
    return nal.pack_bits(bits + "1") + unit[len(nal.pack_bits(reader.bits[: reader.offset])) :]


def _read_reference_set(reader: BitReader) -> list[int]:
    """Read an explicit short-term set, and return whether the picture references each entry."""
    flags = []
    for _ in range(reader.read_unsigned() + reader.read_unsigned()):
        reader.read_unsigned()
        flags.append(reader.read_flag())
    return flags


def _reject_if(condition: object, feature: str) -> None:
    if condition:
        raise ValueError(f"it has {feature}")
