"""Re-encodes every frame of a video stream."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import av

from vidmod.media.editing import FrameEditor, redact_frame
from vidmod.media.packets import Packet, to_fraction
from vidmod.media.planes import convert_colors
from vidmod.media.read.decode import Decoder, TimedFrame, TimestampNormalizer, VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.media.syntax.mp4 import QUICKTIME_MUXERS
from vidmod.media.write.cuts import FrameCuts
from vidmod.media.write.encode import Encoder, EncoderSettings, get_frame_format, supports_bit_depth
from vidmod.media.write.mux import UnsupportedStreamError
from vidmod.media.write.output_format import SAMPLE_ENTRY_MUXERS, OutputFormat
from vidmod.media.write.packet_index import MAX_REORDER_DEPTH, PacketIndex, get_preroll_dts

IN_BAND_MUXERS = ("mpegts", "vob", "h264", "hevc")  # they store no codec parameters of their own
FALLBACK_CODECS = ("h264", "vp9", "av1", "mpeg2video", "vp8", "mpeg4", "mjpeg", "hevc", "dvvideo")


class Reencoder:
    """Converts source packets, pushed in decode order, to output packets."""

    def __init__(
        self,
        demuxer: Demuxer,
        track: VideoStreamInfo,
        settings: EncoderSettings,
        editor: FrameEditor,
        cuts: FrameCuts,
        *,
        can_resize: bool,
    ) -> None:
        """Unless the output stream `can_resize`, every frame gets the format of the first.

        With a global header, the container also fixes the color tags and the pixel aspect ratio.
        """
        self.track, self.settings, self.editor, self.cuts = track, settings, editor, cuts
        self.can_resize = can_resize
        self._is_in_band = can_resize and not settings.global_header
        self.changed: dict[str, None] = {}
        self.frame_count = 0
        self.encoder = Encoder(settings, track, track.first_frame)
        self._decoder = Decoder(demuxer, track.orientation)
        self._first_aspect = to_fraction(self._decoder.context.sample_aspect_ratio)
        self._pixel_aspect = track.pixel_aspect
        self._normalizer = TimestampNormalizer(track, demuxer.path, demuxer.limits)
        self._dts_queue = deque(get_preroll_dts(track, settings.reorder_depth))

    def push(self, packet: Packet) -> Iterator[Packet]:
        return self._encode_frames(self._normalizer.push(self._decoder.decode(packet)))

    def flush(self) -> Iterator[Packet]:
        yield from self._encode_frames(self._normalizer.flush(self._decoder.drain()))
        yield from map(self._assign_dts, self.encoder.flush())
        if self._decoder.has_reoriented:
            self.changed["every frame rotated to the orientation of the first"] = None

    def _encode_frames(self, frames: Iterable[TimedFrame]) -> Iterator[Packet]:
        for timed in frames:
            if self.cuts.is_cut(timed.frame.pts or 0):
                continue
            frame = self._conform_colors(timed.frame)
            frame.pts = self.cuts.map_pts(frame.pts or 0)
            yield from map(self._assign_dts, self._adapt_encoder(frame))
            self._dts_queue.append(frame.pts or 0)
            self.frame_count += 1
            frame = redact_frame(frame, self.editor, self.track.orientation, timed.start, timed.end)
            yield from map(self._assign_dts, self.encoder.encode(frame))

    def _conform_colors(self, frame: av.VideoFrame) -> av.VideoFrame:
        first = self.track.first_frame
        has_equal_tags = get_frame_format(frame).color_tags == get_frame_format(first).color_tags
        if self._is_in_band or has_equal_tags:
            return frame
        self.changed["colors converted to those of the first frame"] = None
        return frame if first.format.is_rgb else convert_colors(frame, first)

    def _adapt_encoder(self, frame: av.VideoFrame) -> Iterator[Packet]:
        """Start a new encoder if `frame` needs one, and list what the output cannot signal."""
        encoder, format = self.encoder, get_frame_format(frame)
        # A frame has no pixel aspect, and a decoder's may be that of a later frame of the GOP.
        if frame.key_frame:
            aspect = to_fraction(self._decoder.context.sample_aspect_ratio)
            is_first = (aspect or 1) == (self._first_aspect or 1)
            self._pixel_aspect = self.track.pixel_aspect if is_first else aspect or None
        # Telecined video alternates between interlaced and progressive frames within a GOP.
        changes_scan = frame.key_frame and frame.interlaced_frame != encoder.is_interlaced
        changes_aspect = self._pixel_aspect != encoder.track.pixel_aspect
        if self.can_resize and (format != encoder.frame_format or changes_scan or changes_aspect):
            yield from encoder.flush()
            track = replace(self.track, pixel_aspect=self._pixel_aspect)
            self.encoder = encoder = Encoder(self.settings, track, frame)
        changes = {
            "every frame scaled to the size of the first": format.size != encoder.frame_format.size,
            "every frame converted to the pixel format of the first": (
                format.pixel_format.replace("yuvj", "yuv")
                != encoder.frame_format.pixel_format.replace("yuvj", "yuv")
            ),
            "every frame given the pixel aspect of the first": (
                not self._is_in_band and self._pixel_aspect != self.track.pixel_aspect
            ),
            "interlaced frames encoded as progressive": (
                frame.interlaced_frame and not encoder.is_interlaced
            ),
            "progressive frames encoded as interlaced": changes_scan
            and not self.can_resize
            and encoder.is_interlaced,
        }
        self.changed |= {change: None for change, applies in changes.items() if applies}

    def _assign_dts(self, packet: Packet) -> Packet:
        packet.dts = self._dts_queue.popleft()
        return packet


def create_reencoder(
    demuxer: Demuxer,
    packets: PacketIndex,
    format: OutputFormat,
    editor: FrameEditor,
    cuts: FrameCuts,
) -> Reencoder:
    """Choose a codec that keeps the bit depth, and among those prefer the source's codec."""
    track = packets.track
    codecs = [track.codec] if format.supports_codec(track.codec) else []
    codecs += [name for name in FALLBACK_CODECS if name in format.codecs]
    for codec in sorted(codecs, key=lambda name: not supports_bit_depth(name, track.first_frame)):
        can_reorder = codec in ("h264", "hevc") and format.muxer != "avi"  # AVI stores no PTS
        # A change of frame size requires in-band parameter sets.
        needs_avc1 = format.muxer in QUICKTIME_MUXERS and format.muxer not in SAMPLE_ENTRY_MUXERS
        repeats_headers = codec == "h264" and packets.bitstream.may_change_format and not needs_avc1
        can_resize = repeats_headers or codec in ("vp8", "vp9") or format.muxer in IN_BAND_MUXERS
        reorder_depth = MAX_REORDER_DEPTH if can_reorder else 0
        params = {"repeat_headers": "1"} if repeats_headers else {}
        settings = EncoderSettings(codec, format.has_global_header, reorder_depth, params)
        with suppress(av.FFmpegError, av.codec.codec.UnknownCodecError):
            return Reencoder(demuxer, track, settings, editor, cuts, can_resize=can_resize)
    raise UnsupportedStreamError("none of its encoders accepts this video")
