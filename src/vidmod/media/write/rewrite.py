"""Writes a redacted video by stream copy, splicing or re-encoding, and describes the result."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path

import av

from vidmod.errors import OutputError
from vidmod.media.codecs.bitstream import SpliceError
from vidmod.media.editing import FrameEditor, SubtitleMasks
from vidmod.media.packets import Packet, replace_payload
from vidmod.media.read.account import HIDDEN_FRAMES, SECOND_VIEW, list_unread_data
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.timeline import DiscardFilter
from vidmod.media.syntax.mp4 import QUICKTIME_MUXERS
from vidmod.media.write import audit, header_patches
from vidmod.media.write.cuts import EPSILON_SECONDS, TimelineEdits
from vidmod.media.write.mux import Muxer, UnsupportedStreamError, open_output
from vidmod.media.write.output_format import OutputFormat
from vidmod.media.write.packet_index import PacketIndex
from vidmod.media.write.plan import WritePlan, plan_write
from vidmod.media.write.reencode import Reencoder, create_reencoder
from vidmod.media.write.splicer import Splicer
from vidmod.options.models import Limits, WriteOptions
from vidmod.report import OutputInfo
from vidmod.utils.intervals import IntervalIndex
from vidmod.utils.process import release_free_memory
from vidmod.utils.progress import Progress

CAPTION_CODECS = ("h264", "hevc", "mpeg2video")  # whose encoders preserve closed captions

type PacketFilter = Copier | Splicer | Reencoder


class Copier:
    """Passes source packets through, with a valid DTS."""

    def __init__(self, packets: PacketIndex) -> None:
        self._dts = iter(packets.dts if packets.has_ordered_pts else ())

    def push(self, packet: Packet) -> Iterator[Packet]:
        if (dts := next(self._dts, None)) is not None:
            packet.dts = int(dts)
        yield packet

    def flush(self) -> Iterator[Packet]:
        return iter(())


class VideoWriter:
    """Writes `source`, edited by `editor`, to `temporary_path`, which will be renamed `output`."""

    def __init__(
        self,
        source: Path,
        output: Path,
        temporary_path: Path,
        editor: FrameEditor,
        options: WriteOptions,
        limits: Limits,
        progress: Progress,
        subtitle_masks: SubtitleMasks | None = None,
    ) -> None:
        self.subtitle_masks = subtitle_masks
        self.source, self.output, self.temporary_path = source, output, temporary_path
        self.editor, self.options, self.limits, self.progress = editor, options, limits, progress
        with Demuxer(source, limits) as demuxer:
            self.track = VideoStreamInfo.from_demuxer(demuxer)
        with Demuxer(source, limits, probe=False) as demuxer:
            self.packets = PacketIndex.from_demuxer(demuxer, self.track)
            self.edits = TimelineEdits.from_editor(editor, demuxer, self.packets)
            self._plan_output(demuxer)

    def write_output(self) -> OutputInfo:
        """Write the file. If the source's container rejects the video, retry with Matroska."""
        try:
            return self._execute_plan()
        except (UnsupportedStreamError, audit.IncompleteOutputError) as error:
            if self.format.is_requested or self.format.muxer == "matroska":
                raise OutputError(
                    f"cannot be written as {self.format.muxer} ({error});"
                    " use an output path with another extension, such as .mkv",
                    path=self.output,
                    code="unsupported_container",
                ) from None
        with Demuxer(self.source, self.limits) as demuxer:
            self._plan_output(demuxer, use_fallback=True)
        return self.write_output()

    def _plan_output(self, demuxer: Demuxer, *, use_fallback: bool = False) -> None:
        suffix, has_gaps = self.output.suffix, self.packets.has_gaps
        self.format = OutputFormat(demuxer, suffix, has_gaps=has_gaps, use_fallback=use_fallback)
        if self.options.reencode:
            self.plan = WritePlan(reencode_reason="it was asked for")
        else:
            self.plan = plan_write(demuxer, self.packets, self.format, self.editor)

    def _execute_plan(self) -> OutputInfo:
        reason = self.plan.reencode_reason
        if reason or self.plan.ranges:
            release_free_memory()  # of the scan's frames, which the encoder's would add to
        try:
            if not reason:
                try:
                    return self._splice_video() if self.plan.ranges else self._copy_video()
                except (SpliceError, audit.IncompleteOutputError) as error:
                    reason = str(error)
            return self._reencode_video(reason)
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # such as a full disk, which the caller reports
                raise
            raise UnsupportedStreamError(str(error.strerror).lower()) from None

    def _copy_video(self) -> OutputInfo:
        packets, display_pts = self.packets, self.packets.display_pts
        with Demuxer(self.source, self.limits) as demuxer:
            add_video = partial(Muxer.add_copied_video, packets=packets)
            muxer = self._write_file(demuxer, Copier(packets), add_video)
        if self.format.muxer in QUICKTIME_MUXERS and packets.pts.max() > display_pts[-2]:
            seconds = int(display_pts[-1] - display_pts[0]) * self.track.time_base
            header_patches.set_edit_duration(self.temporary_path, seconds)
        result = OutputInfo(path=str(self.output), method="copied")
        return self._finish_output(result, muxer, self._count_kept_frames())

    def _splice_video(self) -> OutputInfo:
        packets, bitstream, cuts = self.packets, self.packets.bitstream, self.edits.cuts
        with Demuxer(self.source, self.limits) as demuxer:
            splicer = Splicer(demuxer, packets, self.plan.ranges, self.editor, cuts)
            add_video = partial(
                Muxer.add_spliced_video, packets=packets, extradata=splicer.extradata
            )
            muxer = self._write_file(demuxer, splicer, add_video)
        splicer.verifier.verify_output(self.source, self.temporary_path, self.limits, cuts)
        if not bitstream.keeps_frame_metadata:
            if self.track.has_side_data("DYNAMIC_HDR_PLUS"):
                muxer.record_drop("HDR10+ metadata of new frames")
            elif bitstream.has_captions:
                muxer.record_drop("closed captions of new frames")
        result = OutputInfo(path=str(self.output), method="spliced")
        return self._finish_output(result, muxer, self._count_kept_frames())

    def _reencode_video(self, reason: str) -> OutputInfo:
        packets, bitstream, cuts = self.packets, self.packets.bitstream, self.edits.cuts
        with Demuxer(self.source, self.limits) as demuxer:
            reencoder = create_reencoder(demuxer, packets, self.format, self.editor, cuts)
            encoder = reencoder.encoder
            add_video = partial(Muxer.add_encoded_video, packets=packets, encoder=encoder)
            muxer = self._write_file(demuxer, reencoder, add_video)
        if bitstream.is_multilayer:
            muxer.record_drop(SECOND_VIEW)
        if bitstream.has_captions and reencoder.settings.codec not in CAPTION_CODECS:
            muxer.record_drop("closed captions")
        result = OutputInfo(path=str(self.output), method="reencoded", reason=reason)
        result = result.replace(changed=list(reencoder.changed))
        return self._finish_output(result, muxer, reencoder.frame_count)

    def _count_kept_frames(self) -> int:
        shown_pts = self.packets.pts[~self.packets.is_discarded].tolist()
        cuts = self.edits.cuts
        return len(shown_pts) - (sum(map(cuts.is_cut, shown_pts)) if cuts else 0)

    def _verify_output(self, muxer: Muxer, frame_count: int) -> None:
        """Check that the written file displays `frame_count` frames, and has all audio tracks."""
        audio_count = len(muxer.written_audio)
        # Other containers may split a packet into fields, and hide no frames.
        max_count = frame_count if self.format.muxer in QUICKTIME_MUXERS else math.inf
        audit.verify_packets(self.temporary_path, self.limits, frame_count, max_count, audio_count)

    def _finish_output(self, result: OutputInfo, muxer: Muxer, frame_count: int) -> OutputInfo:
        """Verify the written file, and return `result` with all that it dropped or changed."""
        self._verify_output(muxer, frame_count)
        if result.method != "copied" and self.packets.is_discarded.any():
            muxer.record_drop(HIDDEN_FRAMES)
        dropped, changed = muxer.dropped, self.format.changed + muxer.changed + result.changed
        if result.method == "reencoded" or self.format.is_conversion:
            features, changes = audit.compare_video(self.temporary_path, self.limits, self.track)
            dropped, changed = dropped + features, changed + changes
        if tags := muxer.expected_tags:
            dropped = dropped + audit.find_dropped_tags(self.temporary_path, self.limits, tags)
        if self.edits.audio_filter and not muxer.transcodes_audio:
            result = result.replace(no_audio=True)
        if self.edits.audio_filter and self._has_unmuted_subtitles(muxer):
            result = result.replace(has_unmuted_subtitles=True)
        cuts_skipped = self.edits.cuts_skipped or None
        return result.replace(dropped=dropped, changed=changed, cuts_skipped=cuts_skipped)

    def _has_unmuted_subtitles(self, muxer: Muxer) -> bool:
        ranges = muxer.subtitle_ranges
        if self.packets.bitstream.has_captions and "closed captions" not in muxer.dropped:
            ranges = [(-math.inf, math.inf)]
        kept = (each for cue in ranges for each in self.edits.cuts.iter_kept_ranges(*cue))
        # Subtitles that were searched for the listed words need no warning about those words.
        is_searched = self.subtitle_masks is not None
        muted_ranges = (r for r in self.editor.muted_ranges if not (is_searched and r.is_word))
        muted = IntervalIndex(muted_ranges, lambda each: (each.start, each.end))
        return any(muted.find_overlapping(start, end - EPSILON_SECONDS) for start, end in kept)

    def _write_file(
        self, demuxer: Demuxer, filter: PacketFilter, add_video: Callable[[Muxer], av.VideoStream]
    ) -> Muxer:
        video, name, path = demuxer.video, self.format.muxer, self.temporary_path
        # Without "unofficial", the muxer omits the Dolby Vision and spherical video boxes.
        options = self.format.muxer_options | {"strict": "unofficial"}
        ambisonics = header_patches.read_ambisonic_boxes(demuxer)
        aspect = self.track.pixel_aspect or 1
        if needs_aspect_patch := aspect != 1 and name in ("matroska", "webm"):
            options["write_crc32"] = "0"
        with open_output(path, name, faststart=not ambisonics, **options) as container:
            muxer = Muxer(
                demuxer, self.format, container, self.options, self.edits, self.subtitle_masks
            )
            streams = demuxer.tracks.streams  # MXF requires the video stream to be first
            for source in sorted(streams, key=lambda each: name == "mxf" and each is not video):
                if source is not video:
                    muxer.add_other_stream(source)
                    continue
                muxer.map_stream(video, stream := add_video(muxer))
                if needs_aspect_patch:
                    title = stream.metadata.get("title", "")
                    stream.metadata["title"] = title + header_patches.TITLE_PADDING
            audio_indices = [index for index, s in muxer.streams.items() if s.type == "audio"]
            self._write_packets(demuxer, filter, muxer)
        if needs_aspect_patch:
            frame = self.track.first_frame
            header_patches.set_pixel_aspect(path, frame.width, frame.height, Fraction(aspect))
        if ambisonics and name in QUICKTIME_MUXERS:
            boxes = {n: ambisonics[i] for n, i in enumerate(audio_indices) if i in ambisonics}
            header_patches.add_ambisonic_boxes(path, boxes)
        elif ambisonics:
            muxer.record_drop("ambisonic layout")
        return muxer

    def _write_packets(self, demuxer: Demuxer, filter: PacketFilter, muxer: Muxer) -> None:
        video, total_count, read_count = demuxer.video, len(self.packets.pts), 0
        is_reencode = isinstance(filter, Reencoder)
        should_scrub = not (is_reencode or self.options.keep_location)
        discards = DiscardFilter(keeps_lead=self.format.muxer in QUICKTIME_MUXERS)
        for packet in demuxer.read_packets():
            if not demuxer.is_video(packet):
                track_index = demuxer.tracks.get_index(packet.stream)
                for kept in discards.push(packet, track_index):
                    muxer.write_packet(track_index, kept)
                continue
            if is_reencode and packet.stream is video:  # only records what re-encoding removes
                self._scrub_packet(packet)
            for new in filter.push(packet):
                muxer.write_packet(video.index, self._scrub_packet(new) if should_scrub else new)
            read_count += 1
            if read_count % 16 == 0:
                self.progress("Writing", read_count, total_count)
        for new in filter.flush():
            muxer.write_packet(video.index, new)
        for track_index, packet in discards.flush():
            muxer.write_packet(track_index, packet)
        muxer.flush()
        self.progress("Writing", total_count, total_count)
        unread = list_unread_data(demuxer, self.track)
        for description in (*self.packets.bitstream.dropped, *discards.dropped, *unread):
            muxer.record_drop(description)
        if demuxer.began_mid_gop:
            muxer.record_drop("frames before the first keyframe")

    def _scrub_packet(self, packet: Packet) -> Packet:
        data = scrubbed = bytes(packet)
        with suppress(ValueError):  # a corrupt packet, which only salvage mode lets through
            scrubbed = self.packets.bitstream.scrub_payload(data)
        return packet if scrubbed == data else replace_payload(packet, scrubbed)
