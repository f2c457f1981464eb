"""Chooses the output container, and lists the codecs that it supports."""

from functools import cache

import av
from av.stream import Stream

from vidmod.media.read.demux import BROADCAST_FORMATS, Demuxer

MUXERS = {
    **dict.fromkeys([".mp4", ".m4v", ".f4v"], "mp4"),
    **dict.fromkeys([".mov", ".qt"], "mov"),
    **dict.fromkeys([".ts", ".mts", ".m2ts", ".m2t"], "mpegts"),
    **dict.fromkeys([".mpg", ".mpeg", ".vob"], "vob"),
    **dict.fromkeys([".wmv", ".asf"], "asf"),
    **dict.fromkeys([".h264", ".264", ".avc"], "h264"),
    **dict.fromkeys([".hevc", ".265", ".h265"], "hevc"),
    **dict.fromkeys([".mjpeg", ".mjpg"], "mjpeg"),
    ".mkv": "matroska",
    ".ogv": "ogg",
    ".y4m": "yuv4mpegpipe",
    **{f".{m}": m for m in ["webm", "avi", "flv", "3gp", "3g2", "mxf", "nut", "dv", "ivf"]},
}
SAMPLE_ENTRY_MUXERS = ("mp4", "mov")  # 3GP accepts neither `avc3` nor HEVC
# For the muxers whose codec list in FFmpeg is missing or too permissive.
SUPPORTED_CODECS = {
    "mpegts": {"h264", "hevc", "mpeg2video", "aac", "ac3", "eac3", "mp2", "mp3", "opus"},
    "vob": {"mpeg1video", "mpeg2video", "ac3", "mp2", "mp3", "dts", "pcm_dvd"},
    "mxf": {"mpeg2video", "dnxhd", "prores", "pcm_s16le", "pcm_s24le"},
    "ogg": {"vp8", "vorbis", "opus", "flac"},
    "avi": {"h264", "mpeg4", "mjpeg", "ffv1", "mp3", "ac3", "pcm_s16le"},
}
MOV_UNSUPPORTED_CODECS = {"vp8", "vp9", "av1", "opus", "vorbis", "flac", "truehd"}
SUPERSET_MUXERS = {"mp4": "mov", "3gp": "mov", "3g2": "mov", "webm": "matroska"}
READ_ONLY_FORMATS = ("dhav",)
FIXED_SAMPLE_RATES = {"mxf": 48_000, "dv": 48_000}


class OutputFormat:
    """The container that `suffix` requests, else the source's, else one that fits its codecs.

    `has_gaps` means that the video's timestamps jump. `use_fallback` selects Matroska, after the
    source's muxer has rejected the video.
    """

    def __init__(
        self, demuxer: Demuxer, suffix: str, *, has_gaps: bool, use_fallback: bool = False
    ) -> None:
        suffix = suffix.lower()
        source, named = MUXERS[demuxer.suffix], MUXERS.get(suffix)
        self.is_requested = named not in (source, None) and suffix != demuxer.path.suffix.lower()
        if named and self.is_requested:
            self.muxer = named
        else:
            self.muxer = "matroska" if use_fallback else _choose_muxer(demuxer, named, has_gaps)
        is_other_family = self.muxer not in (source, SUPERSET_MUXERS.get(source))
        is_read_only = demuxer.format in READ_ONLY_FORMATS
        self.is_conversion = self.is_requested or is_other_family or is_read_only
        self.changed = []
        if not self.is_requested and (self.muxer != source or self.is_conversion):
            self.changed.append(f"written as {self.muxer}, since its own container cannot be")
        elif self.muxer == "vob" and has_gaps:
            self.changed.append("frames after a pause may come early in MPEG-PS")
        self.codecs, self.sample_rate = _get_codecs(self.muxer), FIXED_SAMPLE_RATES.get(self.muxer)
        self.muxer_options = {}
        if demuxer.suffix == ".m2ts" and not self.is_conversion and suffix != ".ts":
            self.muxer_options["mpegts_m2ts_mode"] = "1"
        has_arbitrary_start = demuxer.format in (*BROADCAST_FORMATS, "dhav")
        if self.is_conversion and has_arbitrary_start:
            self.muxer_options["output_ts_offset"] = f"{-(demuxer.container.start_time or 0)}us"

    @property
    def has_global_header(self) -> bool:
        return bool(av.ContainerFormat(self.muxer, "w").flags & av.format.Flags.global_header.value)

    def supports_codec(self, codec: str) -> bool:
        """Return True if a source stream in `codec` can be stored without transcoding."""
        return not self.is_conversion or codec in self.codecs


def get_codec_name(stream: Stream) -> str:
    assert stream.codec_context
    return stream.codec_context.codec.canonical_name


def _choose_muxer(demuxer: Demuxer, named: str | None, has_gaps: bool) -> str:
    """Cameras, recorders and browsers store codecs that their container does not support."""
    source = MUXERS[demuxer.suffix]
    if source == "vob":  # its muxer timestamps only the first frame of a pack, which loses gaps
        candidates = [source, named, SUPERSET_MUXERS.get(named or ""), "mpegts", "mov"]
        candidates = [muxer for muxer in candidates if muxer != source or not has_gaps]
    elif source in SUPERSET_MUXERS:
        candidates = [source, SUPERSET_MUXERS[source]]
    else:
        return source
    streams = demuxer.video, *demuxer.tracks.audio
    codecs = {get_codec_name(stream) for stream in streams if stream.codec_context}
    return next((muxer for muxer in candidates if muxer and codecs <= _get_codecs(muxer)), source)


@cache
def _get_codecs(muxer: str) -> set[str]:
    with av.open("unwritten", "w", muxer) as container:
        codecs = SUPPORTED_CODECS.get(muxer) or container.supported_codecs
    if muxer == "mp4":  # few players support PCM in MP4
        return {name for name in codecs if not name.startswith("pcm_")}
    return codecs - MOV_UNSUPPORTED_CODECS if muxer == "mov" else codecs
