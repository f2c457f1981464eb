"""Accounts for every packet of a video: it is a frame of the scanned track, or is listed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from av.stream import AttachmentStream, Disposition, Stream

from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer, OpenRecording
from vidmod.media.read.layout import COVER_ART, FURTHER_VIDEO
from vidmod.media.read.recordings import MIN_UNREAD_BYTES, count_trailer_bytes, find_video, map_file
from vidmod.media.read.references import ReferenceChecker
from vidmod.options.models import Limits
from vidmod.utils.progress import Progress, ignore_progress

MAX_UNSAMPLED_SECONDS = 0.25  # of frames that need no mention: no more than between two samples
HIDDEN_FRAMES, SECOND_VIEW = "frames that the input held but never showed", "second view"
REWOUND_FRAMES = "frames whose timestamps do not advance"
TRAILING_VIDEO = "a video in the trailer"
FONT_SIGNATURE = re.compile(
    rb"\0\x01\0\0|OTTO|true|ttcf|wOF[F2]|(\x80\x01....)?%!(PS-Adobe)?Font", re.S
)


@dataclass(frozen=True)
class PacketAccount:
    keyframe_flags: dict[float, bool]  # by increasing start time; empty without timestamps
    stale_times: set[float]  # of the frames that are known to lack a reference frame
    unread: list[str]  # the visual content that sampling the main video track does not cover


def read_account(
    path: Path, limits: Limits, info: VideoStreamInfo, progress: Progress = ignore_progress
) -> PacketAccount:
    """Read every packet of the file at `path`, whose main track is `info`, without decoding."""
    flags: dict[int, bool] = {}
    unread: dict[str, None] = {}
    stale_timestamps: list[int] = []
    get_checker, is_stale = cache(partial(_create_checker, info=info)), False
    max_dts, rewound_count, has_timestamps = None, 0, True
    with Demuxer(path, limits) as demuxer:
        demuxer.skip_other_media()
        duration, has_pts = demuxer.duration, demuxer.has_reliable_pts
        for packet in demuxer.read_packets():
            if not demuxer.is_video(packet):
                if packet.stream and packet.stream.type == "video":
                    unread[describe_video(packet.stream)] = None
                continue
            checker = get_checker(packet.stream)
            follows_loss = bool(checker and checker.follows_loss(packet))
            is_stale = follows_loss or (is_stale and not packet.is_keyframe)
            if (timestamp := packet.pts if has_pts else packet.dts) is None:
                has_timestamps = False
            elif not packet.is_discard:
                flags[timestamp] = packet.is_keyframe
                if is_stale:
                    stale_timestamps.append(timestamp)
                progress("Listing frames", info.to_seconds(timestamp), duration)
                if (dts := packet.dts) is not None and (max_dts is None or dts > max_dts):
                    max_dts, rewound_count = dts, 0
                elif dts is not None:  # such frames last one tick, so no sample falls on them
                    rewound_count += 1
                    if rewound_count > _get_max_unsampled_count(info):
                        unread[REWOUND_FRAMES] = None
        unread |= dict.fromkeys(list_unread_data(demuxer, info))
    if not has_timestamps:
        flags = {}
    elif flags and not has_pts:
        info = replace(info, start_pts=min(flags))
    times = {info.to_seconds(t): flags[t] for t in sorted(flags) if t >= info.start_pts}
    return PacketAccount(times, set(map(info.to_seconds, stale_timestamps)), list(unread))


def _get_max_unsampled_count(info: VideoStreamInfo) -> float:
    return max(MAX_UNSAMPLED_SECONDS * info.rate, 2)


def _create_checker(stream: Stream, info: VideoStreamInfo) -> ReferenceChecker | None:
    if not (context := stream.codec_context) or context.name != "h264":
        return None
    return ReferenceChecker(context.extradata or b"", is_interlaced=info.is_interlaced)


def describe_video(stream: Stream) -> str:
    """Describe a video `stream` other than the main one."""
    return "cover art" if stream.disposition & COVER_ART else FURTHER_VIDEO


def list_unread_data(demuxer: Demuxer, info: VideoStreamInfo) -> list[str]:
    """Describe the visual content that is in no displayed packet. Call after the last packet."""
    unread: list[str] = []
    for recording in demuxer.recordings:
        video = recording.video
        unread += [*recording.layout.unread, *_list_trailer(recording, demuxer.format)]
        if video and video.disposition & Disposition.multilayer:
            unread.append(SECOND_VIEW)
        if video and demuxer.format == "mov":
            entries = video.index_entries
            # An edit list repeats some samples in the index, and omits others.
            stored_count = max(video.frames, len({entry.pos for entry in entries}))
            shown_count = len({entry.pos for entry in entries if not entry.is_discard})
            if stored_count - shown_count > _get_max_unsampled_count(info):
                unread.append(HIDDEN_FRAMES)
    return unread + list_unread_attachments(demuxer.tracks.streams)


def list_unread_attachments(streams: Iterable[Stream]) -> list[str]:
    attachments = (each for each in streams if isinstance(each, AttachmentStream))
    return [] if all(is_font(a) or _is_plain_text(a) for a in attachments) else ["attachments"]


def is_font(attachment: AttachmentStream) -> bool:
    """Return True if `attachment` is a font. Its MIME type may be missing or wrong."""
    return FONT_SIGNATURE.match(attachment.data) is not None


def _is_plain_text(attachment: AttachmentStream) -> bool:
    is_visual = (attachment.mimetype or "").startswith(("image/", "video/"))
    return not is_visual and b"\0" not in attachment.data


def _list_trailer(recording: OpenRecording, format: str) -> list[str]:
    source = recording.layout.source
    span = source.to_file_offset(recording.data_end), source.span[1]
    with map_file(source.path) as data:
        if recording.data_end and find_video(data, span, includes_mpegts=format != "mpegts"):
            return [TRAILING_VIDEO]
        is_long = count_trailer_bytes(data, source, format) >= MIN_UNREAD_BYTES
    return ["trailing data"] if is_long else []
