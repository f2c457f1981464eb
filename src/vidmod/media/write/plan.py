"""Chooses the cheapest safe way to write a video: copy, splice or re-encode."""

from dataclasses import dataclass, field

import numpy as np
from av.stream import Disposition

from vidmod.media.editing import FrameEditor
from vidmod.media.read.account import MAX_UNSAMPLED_SECONDS
from vidmod.media.read.demux import Demuxer
from vidmod.media.syntax.mp4 import QUICKTIME_MUXERS
from vidmod.media.write.output_format import OutputFormat
from vidmod.media.write.packet_index import NO_TIMESTAMP, PacketIndex, ReencodeRange


@dataclass(frozen=True)
class WritePlan:
    """The packet ranges to splice, or the reason to re-encode. Neither means a stream copy."""

    ranges: list[ReencodeRange] = field(default_factory=list)
    reencode_reason: str | None = None


def plan_write(
    demuxer: Demuxer, packets: PacketIndex, format: OutputFormat, editor: FrameEditor
) -> WritePlan:
    """Return the plan that writes `packets` in `format` with the redactions of `editor`."""
    codec, bitstream = packets.track.codec, packets.bitstream
    if demuxer.limits.salvage:  # a packet that the scan could not decode must not be copied
        return WritePlan(reencode_reason="it is damaged")
    if bitstream.is_multilayer or demuxer.video.disposition & Disposition.multilayer:
        return WritePlan(reencode_reason="it holds a second view, which was dropped")
    if demuxer.tracks.has_parameter_change(demuxer.video):
        return WritePlan(reencode_reason="its format changes on the way")
    if demuxer.has_reliable_pts and (packets.pts == NO_TIMESTAMP).any():  # muxers reject those
        return WritePlan(reencode_reason="its frames have no reliable times")
    loses_pts = format.muxer == "avi" and not demuxer.video.codec_context.codec.intra_only
    can_remux = demuxer.has_reliable_pts and not loses_pts
    if not format.supports_codec(codec) or (format.is_conversion and not can_remux):
        return WritePlan(reencode_reason=f"its {codec} video cannot be copied into {format.muxer}")
    if has_valid_pts := demuxer.has_reliable_pts and packets.has_ordered_pts:
        is_changed = packets.flag_redacted(editor)
    else:  # only decoding shows which packet contains which frame
        is_changed = np.full(len(packets.pts), editor.should_redact(0, np.inf))
    if not is_changed.any() and _can_keep_discarded(packets, format):
        return WritePlan()
    conditions = {
        "it is interlaced": packets.track.is_interlaced,
        "its format changes on the way": bitstream.has_extradata_change,
        "its frames have no reliable times": not has_valid_pts,
    }
    stream_reason = next((reason for reason, applies in conditions.items() if applies), None)
    if reason := bitstream.get_reencode_reason(format.muxer) or stream_reason:
        discard_reason = "it held frames that were never shown, which had to go"
        return WritePlan(reencode_reason=reason if is_changed.any() else discard_reason)
    return WritePlan(packets.find_reencode_ranges(is_changed | packets.is_discarded))


def _can_keep_discarded(packets: PacketIndex, format: OutputFormat) -> bool:
    """Discarded frames are not scanned, so a copy keeps only a few, and only if none can play."""
    pts = packets.pts[packets.is_discarded]
    if not len(pts):
        return True
    is_at_ends = ((pts < packets.display_pts[0]) | (pts > packets.display_pts[-2])).all()
    keeps_edit_list = format.muxer in QUICKTIME_MUXERS or not format.is_conversion
    is_short = len(pts) <= MAX_UNSAMPLED_SECONDS * packets.track.rate
    return bool(is_short and is_at_ends and keeps_edit_list)
