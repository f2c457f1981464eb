"""Encodes frames with the size, pixel format and color metadata of their source video."""

import os
import re
import struct
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, cast

import av
from av.codec.context import Flags, ThreadType
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from vidmod.media.geometry import Size
from vidmod.media.packets import Packet
from vidmod.media.planes import COLOR_TAGS
from vidmod.media.read.decode import MAX_THREADS, VideoStreamInfo
from vidmod.media.syntax import obu
from vidmod.utils.resources import get_core_count

# With these options, x264's `ultrafast` preset matches `veryfast` in about half the time.
# A constant QP skips the lookahead and keeps grain. I-frames get a lower QP, B-frames a higher.
X264_QP = 21
X264_OPTIONS = {
    "i_qfactor": "0.4",
    "b_qfactor": "2.5",
    "partitions": "i8x8",
    "coder": "cabac",
    "deblock": "0:0",
    "subq": "2",
    "8x8dct": "1",
    "flags": "+loop",
}
VPX_OPTIONS = {"deadline": "realtime", "cpu-used": "7", "lag-in-frames": "0"}
ENCODERS: dict[str, tuple[str, dict[str, str]]] = {
    "h264": ("libx264", {"preset": "ultrafast", "qp": str(X264_QP), **X264_OPTIONS}),
    "hevc": ("libx265", {"preset": "superfast", "crf": "21"}),
    "av1": ("libsvtav1", {"preset": "11", "crf": "24"}),
    "vp9": ("libvpx-vp9", {**VPX_OPTIONS, "crf": "20", "b": "0", "row-mt": "1"}),
    "vp8": ("libvpx", {**VPX_OPTIONS, "crf": "8", "qmax": "20", "b": "50M"}),
    "prores": ("prores_aw", {}),
}
# FFmpeg's other encoders either accept a fixed quantizer or are lossless.
DEFAULT_OPTIONS = {"flags": "+qscale", "global_quality": "236", "qmin": "2", "strict": "-2"}
X264_PROFILES = {"Constrained Baseline": "baseline", "Baseline": "baseline", "Main": "main"}
PRORES_PROFILES = {"apco": "0", "apcs": "1", "apcn": "2", "apch": "3", "ap4h": "4", "ap4x": "5"}
# The DNxHD encoder selects the compression ID, which each frame header stores, by bit rate.
DNXHD_MBPS_BY_ID = {1235: 175, 1237: 115, 1238: 175, 1241: 185, 1242: 120, 1243: 185, 1244: 120}
DNXHD_MBPS_BY_ID |= {1250: 90, 1251: 90, 1252: 60, 1253: 36, 1258: 42, 1259: 63, 1260: 80}
# From this shorter side up, x265 omits its smallest blocks and uses a lower CRF for the same SSIM.
# That takes a third less time and a sixth more space. Smaller videos would lose more quality.
HD_MIN_SIDE, X265_HD_PARAMS = 720, {"min_cu_size": "16", "crf": "20"}
KEYFRAME_INTERVAL_SECONDS = 4
MAX_PENDING_FRAMES = 8  # lets decoding and redaction run in parallel with encoding


@dataclass(frozen=True)
class EncoderSettings:
    codec: str
    global_header: bool  # whether the codec parameters go in extradata instead of packets
    reorder_depth: int
    encoder_params: dict[str, str] = field(default_factory=dict)
    is_splice: bool = False


class FrameFormat(NamedTuple):
    """The properties of a frame that an open encoder cannot change."""

    size: Size
    pixel_format: str
    color_tags: tuple[int, ...]


class Encoder:
    """Encodes a sequence that references no other frames, in the format of `sample_frame`.

    Some codecs accept only a constant frame rate, so the codec receives consecutive frame indices
    as timestamps, and each packet gets its frame's PTS and duration afterwards.
    """

    def __init__(
        self, settings: EncoderSettings, track: VideoStreamInfo, sample_frame: av.VideoFrame
    ) -> None:
        self.track, self.frame_format = track, get_frame_format(sample_frame)
        self.is_interlaced = sample_frame.interlaced_frame
        self.repeats_headers = "repeat_headers" in settings.encoder_params
        self.context = _open_encoder(settings, track, sample_frame)
        self.extradata = self.context.extradata
        if settings.codec == "av1" and settings.global_header:
            self.extradata = _probe_av1_config(_open_encoder(settings, track, sample_frame))
        self._reformatter = VideoReformatter()
        self._executor = ThreadPoolExecutor(1, "vidmod-encode")  # exits when `self` is collected
        self._pending: deque[Future[list[Packet]]] = deque()
        self._frame_count = 0
        self._timing_by_index: dict[int, tuple[int, int]] = {}

    def encode(self, frame: av.VideoFrame) -> Iterator[Packet]:
        context = self.context
        self._timing_by_index[self._frame_count] = frame.pts or 0, frame.duration
        is_rgb_to_yuv = frame.format.is_rgb and context.colorspace == Colorspace.ITU709
        frame = self._reformatter.reformat(
            frame,
            context.width,
            context.height,
            context.pix_fmt,
            dst_colorspace=Colorspace.ITU709 if is_rgb_to_yuv else None,
            dst_color_range=context.color_range,
        )
        frame.pts, frame.duration, frame.time_base = self._frame_count, 1, context.time_base
        frame.pict_type = PictureType.NONE
        self._frame_count += 1
        return self._submit_frame(frame, MAX_PENDING_FRAMES)

    def flush(self) -> Iterator[Packet]:
        return self._submit_frame(None, max_pending=0)

    def _submit_frame(self, frame: av.VideoFrame | None, max_pending: int) -> Iterator[Packet]:
        self._pending.append(self._executor.submit(self.context.encode, frame))
        while len(self._pending) > max_pending:
            for packet in self._pending.popleft().result():
                packet.pts, packet.duration = self._timing_by_index.pop(packet.pts or 0)
                packet.time_base = self.track.time_base
                yield packet


def get_frame_format(frame: av.VideoFrame) -> FrameFormat:
    colors = tuple(getattr(frame, tag) for tag in COLOR_TAGS)
    return FrameFormat((frame.width, frame.height), frame.format.name, colors)


def supports_bit_depth(codec: str, frame: av.VideoFrame) -> bool:
    """Return True if `codec` has an encoder that keeps the bit depth of `frame`, up to 10 bits."""
    try:
        encoder = av.Codec(ENCODERS.get(codec, (codec,))[0], "w")
    except av.codec.codec.UnknownCodecError:
        return False
    bits = av.VideoFormat(_choose_pixel_format(encoder, frame.format)).components[0].bits
    return bits >= min(frame.format.components[0].bits, 10)


@contextmanager
def preserve_scheduling_policy() -> Iterator[None]:
    """Undo the real-time policy that SVT-AV1 sets, as root, on this thread and its new threads.

    Those threads, and every thread that they start, would otherwise starve the whole machine.
    """
    if sys.platform != "linux":
        yield
        return
    other_threads = _list_thread_ids() - {threading.get_native_id()}
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        for thread_id in _list_thread_ids() - other_threads:
            with suppress(OSError):  # the thread has exited
                if os.sched_getscheduler(thread_id) == os.SCHED_FIFO:
                    os.sched_setscheduler(thread_id, policy, priority)


def _list_thread_ids() -> set[int]:
    return {int(task.name) for task in Path("/proc/self/task").glob("*")}


def _open_encoder(
    settings: EncoderSettings, track: VideoStreamInfo, frame: av.VideoFrame
) -> av.VideoCodecContext:
    name, options = ENCODERS.get(settings.codec, (settings.codec, DEFAULT_OPTIONS))
    if settings.codec == track.codec == "h264" and frame.format.is_rgb:
        name = "libx264rgb"
    if settings.codec == "av1":
        os.environ.setdefault("SVT_LOG", "0")  # the only way to stop it logging to the terminal
    context = cast(av.VideoCodecContext, av.CodecContext.create(name, "w"))
    rate = min(max(track.nominal_rate, Fraction(1)), Fraction(240)).limit_denominator(1001)
    context.framerate, context.time_base = rate, 1 / rate
    context.gop_size = round(rate * KEYFRAME_INTERVAL_SECONDS)
    context.thread_type, context.thread_count = ThreadType.AUTO, _choose_thread_count(settings)
    context.pix_fmt = pixel_format = _choose_pixel_format(context.codec, frame.format)
    context.width, context.height = frame.width, frame.height
    if settings.codec in ("h264", "hevc") and "444" not in pixel_format:  # needs even dimensions
        context.width += frame.width % 2
        context.height += frame.height % 2 if "420" in pixel_format else 0
    if track.pixel_aspect:
        context.sample_aspect_ratio = track.pixel_aspect
    context.color_primaries, context.color_trc = frame.color_primaries, frame.color_trc
    context.colorspace, context.color_range = frame.colorspace, frame.color_range
    if (frame.format.is_rgb or frame.format.has_palette) and "yuv" in pixel_format:
        context.colorspace, context.color_range = Colorspace.ITU709, ColorRange.MPEG
    if settings.global_header:
        context.flags |= Flags.global_header
    if frame.interlaced_frame:
        context.flags |= Flags.interlaced_dct | Flags.interlaced_me
        context.field_order = track.field_order
    context.max_b_frames = 0
    context.options = {**options, **_get_stream_options(settings, track, frame)}
    with preserve_scheduling_policy():
        context.open()
    return context


def _probe_av1_config(context: av.VideoCodecContext) -> bytes:
    """Return the sequence header of SVT-AV1's packets, which differs from that in its extradata."""
    frame = av.VideoFrame(context.width, context.height, context.pix_fmt or "")
    frame.pts = 0
    for plane in frame.planes:
        plane.update(bytes(plane.buffer_size))
    units = obu.iter_units(bytes([*context.encode(frame), *context.encode(None)][0]))
    return next(unit.data for unit in units if unit.type == obu.SEQUENCE_HEADER)


def _choose_thread_count(settings: EncoderSettings) -> int:
    """Encoders default to the host's core count, which may exceed a container's CPU quota."""
    if settings.codec == "vp8":  # its threads busy-wait
        return 1
    if settings.codec == "h264" and settings.is_splice:  # redaction needs a core to keep up
        return min(max(get_core_count() - 1, 1), MAX_THREADS)
    return min(
        get_core_count() * 3 // 2, MAX_THREADS
    )  # some threads always wait for a reference frame


def _get_stream_options(
    settings: EncoderSettings, track: VideoStreamInfo, frame: av.VideoFrame
) -> dict[str, str]:
    """Return the encoder options that depend on the source's profile, size and HDR metadata."""
    b_frames = {"bf": "3" if settings.reorder_depth else "0"}
    pyramid = int(settings.reorder_depth > 1)
    display, light = _format_mastering_display(frame), _format_light_level(frame)
    match settings.codec:
        case "h264":
            extra = _drop_unset(mastering_display=display, cll=light) | settings.encoder_params
            params = _join_params(b_pyramid=2 if pyramid else 0, stitchable=1, **extra)
            # x264 encodes higher depths as 10 bits, and each extra bit shifts the QP by 6.
            qp = X264_QP + 12 if frame.format.components[0].bits > 8 else X264_QP
            profile = _drop_unset(profile=X264_PROFILES.get(track.profile))
            return b_frames | profile | {"qp": str(qp), "x264-params": params}
        case "hevc":
            extra = _drop_unset(master_display=display, max_cll=light)
            extra |= X265_HD_PARAMS if min(frame.width, frame.height) >= HD_MIN_SIDE else {}
            extra |= settings.encoder_params
            params = _join_params(
                log_level="none",
                open_gop=0,
                b_pyramid=pyramid,
                info=0,
                pools=get_core_count(),
                **extra,
            )
            return b_frames | {"x265-params": params, "a53cc": "1"}
        case "av1":
            display = _format_mastering_display(frame, xy_scale=1, luminance_scale=1)
            extra = _drop_unset(mastering_display=display, content_light=light)
            return {"svtav1-params": _join_params(lp=min(get_core_count(), 6), **extra)}
        case "prores":
            return _drop_unset(profile=PRORES_PROFILES.get(track.tag))
        case "dnxhd" if mbps := DNXHD_MBPS_BY_ID.get(int.from_bytes(track.first_bytes[40:44])):
            return {"b": f"{mbps}M", "flags": "-qscale"}
        case "dnxhd":
            name = track.profile.lower().replace(" ", "_")
            return {"profile": name.replace("dnxhd", "dnxhr_444")}
    return {}


def _join_params(**values: object) -> str:
    return ":".join(f"{key.replace('_', '-')}={value}" for key, value in values.items())


def _drop_unset(**values: str | None) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}


def _choose_pixel_format(codec: av.Codec, source: av.VideoFormat) -> str:
    supported = [format.name for format in codec.video_formats or [source]]
    candidates = [source.name, source.name.replace("yuvj", "yuv")]
    if source.has_palette:  # FFmpeg cannot convert an edited frame back to a palette
        candidates = ["rgba", "argb", "bgra", "rgb24"]
    ten_bit_name = re.sub(r"p1\dle", "p10le", source.name)
    if any(component.is_alpha for component in source.components):
        candidates += [ten_bit_name, "yuva420p"]
    if source.components[0].bits > 8:
        candidates += [ten_bit_name, "yuv420p10le"]
    candidates += ["yuv420p", "rgb24", supported[0]]
    return next(name for name in candidates if name in supported)


def _format_mastering_display(
    frame: av.VideoFrame, xy_scale: int = 50_000, luminance_scale: int = 10_000
) -> str | None:
    """Return the HDR10 mastering display of `frame`. The default scales are x264's and x265's."""
    if not (data := frame.side_data.get("MASTERING_DISPLAY_METADATA")):
        return None
    values = [num / (den or 1) for num, den in struct.iter_unpack("2i", bytes(data)[:80])]
    scaled = [xy * xy_scale for xy in values[:8]] + [nits * luminance_scale for nits in values[8:]]
    texts = [f"{value:.{4 if xy_scale == 1 else 0}f}" for value in scaled]
    return "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*texts)


def _format_light_level(frame: av.VideoFrame) -> str | None:
    data = frame.side_data.get("CONTENT_LIGHT_LEVEL")
    return "{},{}".format(*struct.unpack_from("2I", bytes(data))) if data else None
