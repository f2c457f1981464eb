"""Selects the `Bitstream` subclass for a codec."""

from vidmod.media.codecs.av1 import Av1Bitstream
from vidmod.media.codecs.bitstream import Bitstream, IntraBitstream, VpxBitstream
from vidmod.media.codecs.h264 import H264Bitstream
from vidmod.media.codecs.hevc import HevcBitstream
from vidmod.media.codecs.mjpeg import MotionJpegBitstream
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer

BITSTREAMS: dict[str, type[Bitstream]] = {
    "h264": H264Bitstream,
    "hevc": HevcBitstream,
    "vp8": VpxBitstream,
    "vp9": VpxBitstream,
    "av1": Av1Bitstream,
    "mjpeg": MotionJpegBitstream,
}


def create_bitstream(demuxer: Demuxer, track: VideoStreamInfo) -> Bitstream:
    context = demuxer.video.codec_context
    default = IntraBitstream if context.codec.intra_only else Bitstream
    return BITSTREAMS.get(track.codec, default)(track, context.extradata or b"")
