"""Splicing for H.264 and HEVC, whose slices reference parameter sets by ID.

Re-encoded frames use parameter sets with unused IDs, so the source's sets remain valid. A keyframe
with in-band sets carries all of them: Firefox and FFmpeg treat those as the complete list, and
Firefox recreates its decoder whenever the list changes, which can break a seek.

ISO/IEC 14496-15 forbids in-band sets in some types of MP4 track, so a splice removes them there.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from types import ModuleType

from vidmod.media.codecs.bitstream import (
    LOCATION,
    PRIVATE_DATA,
    AccessPoint,
    Bitstream,
)
from vidmod.media.metadata.coordinates import mask_coordinate_bytes
from vidmod.media.packets import CAPTION_PREFIX, Packet, replace_payload
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.syntax import nal
from vidmod.media.syntax.mp4 import QUICKTIME_MUXERS

REGISTERED_SEI, UNREGISTERED_SEI = 4, 5  # captions and HDR10+; arbitrary vendor data
PERSISTENT_SEI = (45, 47, 137, 144, 147, 148)  # stereo layout, orientation and static HDR metadata
ENCODER_VERSIONS = (b"x264 - core", b"x265 (build")  # decoders read these to work around old bugs
PIXEL_FORMATS = ("yuv420p", "yuvj420p", "yuv420p10le", "yuv422p", "yuvj422p", "yuv422p10le")


class NalBitstream(Bitstream, ABC):
    can_truncate_gop = keeps_frame_metadata = needs_global_header = True
    repeats_parameter_sets = False  # at each keyframe, even if the source has none in-band

    SYNTAX: ModuleType  # `avcc` or `hvcc`
    SLICE_TYPES: Container[int]
    PARAMETER_SET_TYPES: tuple[int, ...]
    DELIMITER_TYPE: int
    SEI_TYPES: tuple[int, ...]  # the prefix SEI type comes first
    UNSPECIFIED_TYPES: Container[int]
    TRAILING_TYPES: Container[int] = ()  # inherited by a re-encoded frame, after its slices
    SEI_HEADER: bytes

    def __init__(self, track: VideoStreamInfo, extradata: bytes) -> None:
        super().__init__(track, extradata)
        self.framing = nal.Framing.from_extradata(track.codec, extradata)
        self._extradata_sets = self._filter_sets(self.SYNTAX.parse_extradata(extradata))
        self._source_sets = set(self._extradata_sets)  # `inspect_packet` adds the in-band sets
        self._encoder_sets: list[bytes] = []
        self._active_sets = {self._get_set_key(unit): unit for unit in self._extradata_sets}
        self._has_in_band_sets = not self.framing.length_size
        self._forbids_in_band_sets = False
        self._persistent_sei: dict[int, bytes] = {}
        self._inherited_by_pts: dict[int | None, tuple[list[nal.SeiMessage], list[bytes]]] = {}

    @property
    def may_change_format(self) -> bool:
        # A previously spliced file has several SPS units, but all of them are in its extradata.
        has_new_sps = self._count_sps(self._source_sets - {*self._extradata_sets}) > 0
        return self.has_extradata_change or (has_new_sps and self._count_sps(self._source_sets) > 1)

    def inspect_packet(self, packet: Packet) -> AccessPoint | None:
        access_point = None
        for unit in self.framing.split(bytes(packet)):
            self.is_multilayer |= self._is_extra_layer(unit)
            if (nal_type := self._get_type(unit)) in self.PARAMETER_SET_TYPES:
                self._source_sets.add(unit)
                self._has_in_band_sets = True
            elif nal_type in self.SEI_TYPES:
                self.has_captions |= CAPTION_PREFIX in unit
            access_point = access_point or self._get_access_point(nal_type)
        return access_point

    def scrub_payload(self, data: bytes) -> bytes:
        """Remove all vendor data, because vendors store coordinates in proprietary formats."""
        units = self.framing.split(data)
        kept = [scrubbed for unit in units if (scrubbed := self._scrub_unit(unit))]
        return data if kept == units else self.framing.join(kept)

    def get_reencode_reason(self, muxer: str) -> str | None:
        profile, pixel_format = self.track.profile, self.track.first_frame.format.name
        if pixel_format not in PIXEL_FORMATS or "4:4:4" in profile:
            return f"its profile is {profile}"
        if self.may_change_format:
            return "its format changes on the way"
        if muxer == "mpegts":  # Shaka Packager keeps one set of each type, and loses other frames
            return "packagers cannot read a splice in MPEG-TS"
        self._forbids_in_band_sets = muxer in QUICKTIME_MUXERS and self._needs_out_of_band_sets()
        if self._forbids_in_band_sets and self._source_sets - {*self._extradata_sets}:
            return "its packets have parameter sets that its header lacks"
        if self._find_free_ids() is None or self.framing.length_size not in (0, 4):
            return "its header has no room for new settings"
        return None

    def merge_extradata(self, encoder_extradata: bytes) -> bytes:
        units = self._filter_sets(nal.ANNEX_B.split(encoder_extradata))
        self._encoder_sets = [self._assign_free_ids(unit) for unit in units]
        if not self.framing.length_size:
            return self.extradata + nal.ANNEX_B.join(self._encoder_sets)
        return bytes(self.SYNTAX.add_parameter_sets(self.extradata, self._encoder_sets))

    def record_replaced(self, packet: Packet) -> None:
        units = self.framing.split(bytes(packet))
        self._inherited_by_pts[packet.pts] = (
            [message for message in self._update_state(units) if message[0] == REGISTERED_SEI],
            [unit for unit in units if self._get_type(unit) in self.TRAILING_TYPES],
        )

    def adapt_copied(self, packet: Packet) -> Packet:
        if not (self._has_in_band_sets or packet.is_keyframe):
            return packet
        self._update_state(units := self.framing.split(bytes(packet)))
        units = [unit for unit in units if self._get_type(unit) not in self.PARAMETER_SET_TYPES]
        parameter_sets = self._get_in_band_sets(packet)
        if not (units and (parameter_sets or self._forbids_in_band_sets)):
            return packet
        index = 1 if self._get_type(units[0]) == self.DELIMITER_TYPE else 0
        units[index:index] = parameter_sets
        return replace_payload(packet, self.framing.join(units))

    def adapt_encoded(self, packet: Packet) -> Packet:
        messages, trailing_units = self._inherited_by_pts.pop(packet.pts, ([], []))
        units = self._get_in_band_sets(packet)
        if packet.is_keyframe:
            messages = [*self._persistent_sei.items(), *messages]
        if messages:
            units.append(self.SEI_HEADER + nal.build_sei(messages))
        for unit in nal.ANNEX_B.split(bytes(packet)):
            if self._get_type(unit) in self.SLICE_TYPES:
                units.append(self._adapt_slice(unit))
        return replace_payload(packet, self.framing.join(units + trailing_units))

    def _get_in_band_sets(self, packet: Packet) -> list[bytes]:
        if self._forbids_in_band_sets:
            return []
        if packet.is_keyframe and (self._has_in_band_sets or self.repeats_parameter_sets):
            return sorted([*self._active_sets.values(), *self._encoder_sets], key=self._get_type)
        return []

    def _update_state(self, units: list[bytes]) -> list[nal.SeiMessage]:
        """Record the parameter sets and persistent SEI in `units`, and return their prefix SEI."""
        self._active_sets |= {self._get_set_key(unit): unit for unit in self._filter_sets(units)}
        sei_units = (unit for unit in units if self._get_type(unit) == self.SEI_TYPES[0])
        messages = [message for unit in sei_units for message in self._parse_sei(unit)]
        self._persistent_sei.update(message for message in messages if message[0] in PERSISTENT_SEI)
        return messages

    def _scrub_unit(self, unit: bytes) -> bytes | None:
        if (nal_type := self._get_type(unit)) in self.UNSPECIFIED_TYPES:
            self._record_vendor_data(unit)
            return None
        if nal_type not in self.SEI_TYPES:
            return unit
        messages, kept = self._parse_sei(unit), []
        for payload_type, payload in messages:
            if payload_type != UNREGISTERED_SEI or payload.startswith(ENCODER_VERSIONS, 16):
                kept.append((payload_type, payload))
            else:
                self._record_vendor_data(payload)
        if kept == messages:
            return unit
        return unit[: len(self.SEI_HEADER)] + nal.build_sei(kept) if kept else None

    def _record_vendor_data(self, data: bytes) -> None:
        self._record_drop(LOCATION if mask_coordinate_bytes(data) != data else PRIVATE_DATA)

    def _get_type(self, unit: bytes) -> int:
        return nal.get_type(unit, self.track.codec)

    def _parse_sei(self, unit: bytes) -> list[nal.SeiMessage]:
        return list(nal.parse_sei(unit[len(self.SEI_HEADER) :]))

    def _count_sps(self, units: Iterable[bytes]) -> int:
        return sum(self._get_type(unit) == self.SYNTAX.SPS for unit in units)

    def _filter_sets(self, units: Iterable[bytes]) -> list[bytes]:
        return [unit for unit in units if self._get_type(unit) in self.PARAMETER_SET_TYPES]

    def _get_set_key(self, unit: bytes) -> tuple[int, int]:
        try:
            return self._get_type(unit), self.SYNTAX.get_parameter_set_id(unit)
        except ValueError:  # the ID is corrupt, so no slice can reference this set
            return self._get_type(unit), -1

    def _filter_unused(self, nal_type: int, ids: Iterable[int]) -> set[int]:
        used = set(map(self._get_set_key, self._source_sets))
        return {id for id in ids if (nal_type, id) not in used}

    def _assign_free_ids(self, unit: bytes) -> bytes:
        """Return the encoder's parameter set or slice `unit` with the IDs of `_find_free_ids`."""
        return unit

    def _adapt_slice(self, unit: bytes) -> bytes:
        return self._assign_free_ids(unit)

    @abstractmethod
    def _needs_out_of_band_sets(self) -> bool:
        """Return True if the track's type in an MP4 allows parameter sets only in its header."""

    @abstractmethod
    def _find_free_ids(self) -> tuple[int, ...] | None: ...

    @abstractmethod
    def _get_access_point(self, nal_type: int) -> AccessPoint | None: ...

    @abstractmethod
    def _is_extra_layer(self, unit: bytes) -> bool: ...
