"""Re-encodes only the packet ranges that change, and copies all other packets."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, filterfalse

import av
import numpy as np

from vidmod.media.codecs.bitstream import SpliceError
from vidmod.media.editing import FrameEditor, redact_frame
from vidmod.media.packets import Packet
from vidmod.media.planes import COLOR_TAGS, get_planes
from vidmod.media.read.decode import Decoder
from vidmod.media.read.demux import Demuxer
from vidmod.media.write.cuts import FrameCuts
from vidmod.media.write.encode import Encoder, EncoderSettings, get_frame_format, supports_bit_depth
from vidmod.media.write.packet_index import Flags, PacketIndex, ReencodeRange, get_preroll_dts
from vidmod.media.write.splice_verifier import SpliceVerifier


class Splicer:
    """Converts source packets, pushed in decode order, to output packets."""

    def __init__(
        self,
        demuxer: Demuxer,
        packets: PacketIndex,
        ranges: list[ReencodeRange],
        editor: FrameEditor,
        cuts: FrameCuts,
    ) -> None:
        self.packets, self.track, self.editor, self.cuts = packets, packets.track, editor, cuts
        self.bitstream = bitstream = packets.bitstream
        self.verifier = SpliceVerifier(packets, ranges)
        self._ranges, self._can_skip_decode = deque(ranges), _flag_cut_gop_tails(packets, cuts)
        self._next_index = self._range_start_pts = 0
        self._coded_size = bitstream.get_coded_size()
        self._settings = EncoderSettings(
            self.track.codec,
            bitstream.needs_global_header,
            packets.find_max_reorder_depth(ranges),
            bitstream.get_encoder_params(),
            is_splice=True,
        )
        self._encoder: Encoder | None = self._create_encoder()
        self.extradata = bitstream.merge_extradata(self._encoder.context.extradata or b"")
        self._decoder = Decoder(demuxer, self.track.orientation)
        self._pts_queue: deque[int] = deque()  # of the range's frames that are not yet decoded
        self._dts_queue: deque[int] = deque()  # of the range's packets that are not yet encoded
        self._kept_keyframe: Packet | None = None
        self._cut_dts = _generate_cut_dts(packets, cuts)
        self._start_range(ranges[0])

    def push(self, packet: Packet) -> Iterator[Packet]:
        return map(self._close_cut_gaps, self._splice_packet(packet))

    def flush(self) -> Iterator[Packet]:
        if self._next_index != len(self.packets.pts):
            raise SpliceError("the file changed while it was read")
        return iter(())

    def _splice_packet(self, packet: Packet) -> Iterator[Packet]:
        index, self._next_index = self._next_index, self._next_index + 1
        active = self._ranges[0] if self._ranges and index >= self._ranges[0].decode_start else None
        is_replaced, frames = active is not None and index >= active.start, []
        if active and not self._can_skip_decode[index]:
            frames = self._decoder.decode(packet, is_needed=is_replaced)
        if is_replaced:
            self.bitstream.record_replaced(packet)
        else:
            packet.dts = int(self.packets.dts[index])
            self.verifier.record_copied(index, packet)
            yield self.bitstream.adapt_copied(packet)
        if active:
            if index == active.kept_keyframe:
                self._kept_keyframe = packet
            is_last = index == active.end - 1
            for frame in frames + (self._decoder.drain() if is_last else []):
                yield from self._reencode_frame(frame)
            if is_last:
                yield from self._finish_range()

    def _create_encoder(self) -> Encoder:
        with suppress(av.FFmpegError):
            if supports_bit_depth(self.track.codec, self.track.first_frame):
                return Encoder(self._settings, self.track, self._pad_frame(self.track.first_frame))
        raise SpliceError(f"no {self.track.codec} encoder takes its frames")

    def _start_range(self, new: ReencodeRange) -> None:
        pts, dts = (values.tolist() for values in self.packets.get_timestamps(new))
        self._pts_queue, self._dts_queue = deque(filterfalse(self.cuts.is_cut, pts)), deque(dts)
        self._range_start_pts = int(self.packets.pts[new.start : new.end].min())
        self.verifier.start_range()

    def _reencode_frame(self, frame: av.VideoFrame) -> Iterator[Packet]:
        pts, display_pts = frame.pts, self.packets.display_pts
        if pts is not None and (pts < self._range_start_pts or self.cuts.is_cut(pts)):
            return  # its packet was copied, or is cut
        if self._kept_keyframe and pts == self._kept_keyframe.pts:
            return
        if pts is None or not self._pts_queue or pts != self._pts_queue.popleft():
            raise SpliceError("its frames are not decoded in the order of their times")
        self._encoder = self._encoder or self._create_encoder()
        is_changed = get_frame_format(frame) != get_frame_format(self.track.first_frame)
        if is_changed or frame.interlaced_frame or self._decoder.has_reoriented:
            raise SpliceError("its format changes on the way")
        end_pts = int(display_pts[display_pts.searchsorted(pts, "right")])
        frame.duration = end_pts - pts
        start, end = self.track.to_seconds(pts), self.track.to_seconds(end_pts)
        frame = redact_frame(frame, self.editor, self.track.orientation, start, end)
        self.verifier.record_redacted(frame)
        yield from map(self._adapt_encoded, self._encoder.encode(self._pad_frame(frame)))

    def _pad_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return `frame` at the coded size, with its last row and column repeated."""
        if not self._coded_size or self._coded_size == (frame.width, frame.height):
            return frame
        padded = av.VideoFrame(*self._coded_size, frame.format.name)
        for name in ("pts", "duration", *COLOR_TAGS):
            setattr(padded, name, getattr(frame, name))
        for old, new in zip(get_planes(frame), get_planes(padded), strict=True):
            rows, columns = old.shape
            new[:rows, :columns] = old
            new[:rows, columns:] = old[:, -1:]
            new[rows:] = new[rows - 1]
        return padded

    def _finish_range(self) -> Iterator[Packet]:
        if self._pts_queue:
            raise SpliceError("some of its packets hold no frame")
        if self._encoder:
            yield from map(self._adapt_encoded, self._encoder.flush())
        finished, keyframe = self._ranges.popleft(), self._kept_keyframe
        self._encoder = self._kept_keyframe = None
        if self._ranges:
            self._start_range(self._ranges[0])
        if keyframe and finished.kept_keyframe:
            if self._ranges and self._ranges[0].decode_start == finished.kept_keyframe:
                self._decoder.decode(keyframe)
            keyframe = self.bitstream.adapt_copied(self.bitstream.adapt_open_keyframe(keyframe))
            keyframe.dts = int(self.packets.dts[finished.end - 1])
            self.verifier.record_copied(finished.kept_keyframe, keyframe)
            yield keyframe

    def _adapt_encoded(self, packet: Packet) -> Packet:
        packet = self.bitstream.adapt_encoded(packet)
        packet.dts = self._dts_queue.popleft()
        self.verifier.record_encoded(packet)
        return packet

    def _close_cut_gaps(self, packet: Packet) -> Packet:
        if self.cuts:
            packet.pts, packet.dts = self.cuts.map_pts(packet.pts or 0), next(self._cut_dts)
        return packet


def _generate_cut_dts(packets: PacketIndex, cuts: FrameCuts) -> Iterator[int]:
    """Yield the DTS of each packet that remains after `cuts`."""
    reorder_depth = max(packets.reorder_depth, packets.track.reorder_depth)
    kept_pts = filterfalse(cuts.is_cut, packets.display_pts[:-1].tolist())
    yield from chain(get_preroll_dts(packets.track, reorder_depth), map(cuts.map_pts, kept_pts))


def _flag_cut_gop_tails(packets: PacketIndex, cuts: FrameCuts) -> Flags:
    """Return True for each packet that is cut together with all later packets of its GOP."""
    flags = np.zeros(len(packets.pts), bool)
    if cuts and not packets.open_gop_starts:
        for start, end in packets.gops:
            while end > start and cuts.is_cut(int(packets.pts[end - 1])):
                end -= 1
                flags[end] = True
    return flags
