"""The packets and program tables of an MPEG transport stream (ISO/IEC 13818-1)."""

import heapq
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vidmod.media.syntax.ebml import ByteRange
from vidmod.media.syntax.mp4 import Data

SYNC_BYTE = b"G"  # the first byte of every transport packet
PACKET_SIZES = (188, 192, 204)  # the larger ones add a timestamp or parity bytes
BLOCK_PACKETS = 8192
SYNC_SEARCH_BYTES = 2**16  # FFmpeg searches as far for the first packet
PAT_PID, NULL_PID = 0, 0x1FFF
PAT_TABLE_ID, PMT_TABLE_ID = 0, 2
VIDEO_PES_PREFIX = 0x000001E  # the start code, and the first four bits of `stream_id`
# MPEG's CRC is zlib's with the opposite bit order.
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass(frozen=True)
class PacketBlock:
    """Consecutive transport packets. Each array has one element, or one row, per packet."""

    rows: NDArray[np.uint8]
    offset: int
    packet_size: int
    gap_offset: int | None  # where sync was lost, if this block is the first after it

    @cached_property
    def pids(self) -> NDArray[np.int64]:
        return (self.rows[:, 1] & 31).astype(np.int64) << 8 | self.rows[:, 2]

    @cached_property
    def is_unit_start(self) -> NDArray[np.bool_]:
        return self.rows[:, 1] & 0x40 > 0

    @cached_property
    def payload_starts(self) -> NDArray[np.int64]:
        return np.where(self.rows[:, 3] & 0x20, self.rows[:, 4].astype(np.int64) + 5, 4)

    def get_range(self, index: int) -> ByteRange:
        start = self.offset + self.packet_size * int(index)
        return start, start + self.packet_size


def iter_blocks(data: Data, span: ByteRange) -> Iterator[PacketBlock]:
    """Yield the packets in `span` of `data`, skipping any bytes that are out of sync."""
    start, end = span
    patterns = {size: re.compile(b"(?:G.{%d}){5}G" % (size - 1), re.S) for size in PACKET_SIZES}
    matches = ((p.search(data, start, start + SYNC_SEARCH_BYTES), n) for n, p in patterns.items())
    offset, size = min(((m.start(), n) for m, n in matches if m), default=(end, PACKET_SIZES[0]))
    gap_offset = None
    while len(block := data[offset : min(offset + size * BLOCK_PACKETS, end)]) >= 188:
        rows = np.ndarray(((len(block) - 188) // size + 1, 188), np.uint8, block, 0, (size, 1))
        count = int(np.append(rows[:, 0] != ord(SYNC_BYTE), True).argmax())
        yield PacketBlock(rows[:count], offset, size, gap_offset)
        offset, gap_offset = offset + size * count, None
        if count < len(rows):
            resumed = patterns[size].search(data, offset, end)
            offset, gap_offset = resumed.start() if resumed else end, offset


def find_gaps(data: Data, span: ByteRange, video_pid: int) -> Iterator[int]:
    """Yield each byte offset in `span` at which sync, or a packet of `video_pid`, is lost.

    Trailing padding is no gap, and neither is the start of a concatenated recording.
    """
    last, marks_keyframes = np.zeros(0, np.uint8), False
    for block in iter_blocks(data, span):
        if block.gap_offset is not None:
            yield block.gap_offset
        control, length, flags = block.rows[:, 3:6].T
        video = np.flatnonzero((block.pids == video_pid) & (control & 0x10 > 0))
        counters = np.append(last, control[video] & 15)
        is_gap = (np.diff(counters, prepend=counters[:1]) & 15)[len(last) :] > 1
        flags = np.where((control & 0x20 > 0) & (length > 0), flags, 0)
        is_keyframe = flags & 0x40 > 0  # random_access_indicator, which a muxer may omit
        marks_keyframes |= bool(is_keyframe[video].any())
        starts_recording = is_keyframe if marks_keyframes else block.is_unit_start
        is_allowed = starts_recording | (flags & 0x80 > 0)  # discontinuity_indicator
        yield from (block.get_range(row)[0] for row in video[is_gap & ~is_allowed[video]])
        last = counters[-1:]


def find_video_pids(data: Data, span: ByteRange) -> set[int]:
    """Return the PIDs that carry video in `span`, whether or not a table declares them."""
    pids: set[int] = set()
    for block in iter_blocks(data, span):
        rows = np.flatnonzero(block.is_unit_start & (block.payload_starts <= 184))
        prefixes = block.rows[rows[:, None], block.payload_starts[rows, None] + np.arange(4)]
        pids.update(block.pids[rows[prefixes.view(">u4")[:, 0] >> 4 == VIDEO_PES_PREFIX]].tolist())
    return pids


def split_programs(data: Data) -> list[tuple[ByteRange, ...]]:
    """Split `data` wherever the programs, or their PIDs or codecs, change.

    Each result lists the byte ranges of a self-contained stream: the PAT in effect, the packets
    up to the next change, and the remainder of the PES packets that this change interrupts.
    """
    pats = list(_iter_sections(data, [PAT_PID], PAT_TABLE_ID))
    pmt_pids = {pid for section in {section for _, section in pats} for pid in _parse_pat(section)}
    parts: list[tuple[ByteRange, ...]] = []
    pat_range: tuple[ByteRange, ...] = ()
    prefix, start, programs, has_changed = pat_range, 0, None, False
    streams_by_program: dict[bytes, set[tuple[int, int]]] = {}
    for span, section in heapq.merge(pats, _iter_sections(data, pmt_pids, PMT_TABLE_ID)):
        if section[0] == PAT_TABLE_ID:
            has_changed |= programs not in (None, section[8:])
            pat_range, programs = (span,), section[8:]
            continue
        program, streams = section[3:5], _parse_pmt(section)
        if has_changed or streams_by_program.get(program, streams) != streams:
            parts.append((*prefix, (start, span[0]), *_find_continuations(data, span[0])))
            prefix, start, has_changed, streams_by_program = pat_range, span[0], False, {}
        streams_by_program[program] = streams
    return [*parts, (*prefix, (start, len(data)))]


def _iter_sections(
    data: Data, pids: Collection[int], table_id: int
) -> Iterator[tuple[ByteRange, bytes]]:
    """Yield each valid section of `table_id`, without its CRC, and its first packet's range."""
    pending: dict[int, tuple[ByteRange, bytes]] = {}
    for block in iter_blocks(data, (0, len(data))):
        for row in np.flatnonzero(np.isin(block.pids, list(pids))).tolist():
            pid, payload = block.pids[row], block.rows[row, block.payload_starts[row] :].tobytes()
            if payload and block.is_unit_start[row]:
                span, section = block.get_range(row), payload[1 + payload[0] :]
            elif pid in pending:
                span, section = pending[pid][0], pending.pop(pid)[1] + payload
            else:
                continue
            size = 3 + (int.from_bytes(section[1:3]) & 0xFFF)
            if len(section) < size:
                pending[pid] = span, section
            elif zlib.crc32(section[:size].translate(REVERSED_BITS)) == 0xFFFFFFFF:
                is_current = size >= 12 and section[5] & 1
                if is_current and section[0] == table_id:
                    yield span, section[: size - 4]


def _parse_pat(section: bytes) -> list[int]:
    """Return the PID of each PMT."""
    return [int.from_bytes(section[i : i + 2]) & NULL_PID for i in range(10, len(section), 4)]


def _parse_pmt(section: bytes) -> set[tuple[int, int]]:
    """Return the stream type and PID of each elementary stream."""
    streams, offset = set(), 12 + (int.from_bytes(section[10:12]) & 0xFFF)
    while offset + 5 <= len(section):
        streams.add((section[offset], int.from_bytes(section[offset + 1 : offset + 3]) & NULL_PID))
        offset += 5 + (int.from_bytes(section[offset + 3 : offset + 5]) & 0xFFF)
    return streams


def _find_continuations(data: Data, offset: int) -> Iterator[ByteRange]:
    """Yield the packets after `offset` that precede the first unit start of their PID."""
    started_pids = {NULL_PID}
    if block := next(iter_blocks(data, (offset, len(data))), None):
        for row, pid in enumerate(block.pids.tolist()):
            if block.is_unit_start[row]:
                started_pids.add(pid)
            elif pid not in started_pids:
                yield block.get_range(row)
