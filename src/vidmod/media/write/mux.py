"""Writes the output container: the video stream, and the other streams and tags that are kept."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer
from av.rational import AVRational
from av.stream import Stream

from vidmod.media.codecs.hevc import OUT_OF_BAND_TAGS
from vidmod.media.editing import SubtitleMasks
from vidmod.media.metadata.coordinates import mask_coordinate_bytes
from vidmod.media.metadata.video_tags import filter_tags
from vidmod.media.packets import Packet, has_subtitle_content, replace_payload, to_fraction
from vidmod.media.read.account import describe_video, is_font
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.layout import is_described
from vidmod.media.read.subtitles import (
    CLOSED_CAPTIONS,
    UNREADABLE_SUBTITLES,
    Cue,
    erase_captions,
    is_text_track,
)
from vidmod.media.read.timeline import count_hidden_lead_samples
from vidmod.media.syntax.mp4 import QUICKTIME_MUXERS
from vidmod.media.write.audio import AudioTranscoder, choose_encoding
from vidmod.media.write.audit import filter_content_tags
from vidmod.media.write.cuts import TimelineEdits
from vidmod.media.write.encode import Encoder
from vidmod.media.write.output_format import SAMPLE_ENTRY_MUXERS, OutputFormat, get_codec_name
from vidmod.media.write.packet_index import PacketIndex
from vidmod.options.models import WriteOptions

ASS_DRAWING = re.compile(rb"\\p[1-9]")  # a vector shape, whose numbers are not coordinates
# The tags for which each muxer has a box. Any other tag needs `use_metadata_tags`.
COMMON_TAGS = {"title", "artist", "album", "date", "comment", "genre", "copyright", "keywords"}
MOV_TAGS = COMMON_TAGS | {"make", "model"}
MP4_TAGS = COMMON_TAGS | {"album_artist", "composer", "grouping", "lyrics", "description", "show"}
MP4_TAGS |= {"synopsis", "episode_id", "network", "media_type", "hd_video", "gapless_playback"}
MP4_TAGS |= {"track", "disc"}
CODEC_PARAMETERS = (
    *("width", "height", "pix_fmt", "framerate", "profile", "level"),
    *("colorspace", "color_range", "color_primaries", "color_trc", "field_order"),
)


class UnsupportedStreamError(Exception):
    """The output container cannot store the video stream. The message gives the cause."""


@contextmanager
def open_output(
    path: Path, muxer: str, *, faststart: bool = True, **options: str
) -> Iterator[OutputContainer]:
    if muxer in QUICKTIME_MUXERS and faststart:
        options["movflags"] = "+faststart" + options.get("movflags", "")
    container = av.open(f"file:{path}", "w", muxer, container_options=options)
    try:
        yield container
    except BaseException:
        with suppress(av.FFmpegError):  # would hide the original error
            container.close()
        raise
    container.close()


class Muxer:
    """Writes video, audio, subtitles, fonts, chapters and tags, but no cover art or location."""

    def __init__(
        self,
        demuxer: Demuxer,
        format: OutputFormat,
        container: OutputContainer,
        options: WriteOptions,
        edits: TimelineEdits,
        subtitle_masks: SubtitleMasks | None,
    ) -> None:
        self.demuxer, self.format, self.container = demuxer, format, container
        self.keep_location, self.edits = options.keep_location, edits
        self._subtitle_masks = subtitle_masks
        self.dropped: list[str] = []
        self.expected_tags: list[tuple[str, str]] = []  # of the container and all its streams
        self.streams: dict[int, Any] = {}  # output streams, by track index
        self.written_audio: set[int] = set()  # the indices of the audio tracks that have packets
        self.subtitle_ranges: list[tuple[float, float]] = []  # in input seconds
        self._transcoders: dict[int, AudioTranscoder] = {}
        self._open_cues: dict[Stream | None, float] = {}  # start times of those without an end
        self._last_dts: dict[int, int] = {}
        self._copy_tags(demuxer.container.metadata, container.metadata)
        native_tags = MP4_TAGS if format.muxer == "mp4" else MOV_TAGS
        if format.muxer in QUICKTIME_MUXERS and dict(self.expected_tags).keys() - native_tags:
            flags = container.container_options.get("movflags", "")
            container.container_options["movflags"] = f"{flags}+use_metadata_tags"
        chapters = list(edits.cuts.map_chapters(demuxer.container.chapters()))
        for chapter in chapters:
            chapter["metadata"] = self._filter_tags(chapter["metadata"])
        container.set_chapters(chapters)
        others = (r.container for r in demuxer.recordings if r.container is not demuxer.container)
        if any(other.chapters() for other in others):
            self.record_drop("chapters of later recordings")

    @property
    def transcodes_audio(self) -> bool:
        return bool(self._transcoders)

    @property
    def changed(self) -> list[str]:
        audio_changes = (change for each in self._transcoders.values() for change in each.changed)
        return list(dict.fromkeys([*self.edits.changed, *audio_changes]))

    def add_copied_video(self, packets: PacketIndex) -> av.VideoStream:
        """Add a copy of the source stream, with container-level data such as its projection."""
        try:
            stream = self.container.add_stream_from_template(self.demuxer.video, opaque=True)
        except ValueError as error:  # FFmpeg demuxes some codecs that it refuses to mux
            raise UnsupportedStreamError(str(error)) from None
        context, track = stream.codec_context, packets.track
        context.framerate = track.rate
        if self.demuxer.is_joined:  # a later recording may need finer timestamps
            stream.time_base = track.time_base
        if track.pixel_aspect:
            context.sample_aspect_ratio = track.pixel_aspect
        if not self.format.is_conversion and track.tag.isalnum():
            context.codec_tag = track.tag
        elif track.tag in OUT_OF_BAND_TAGS:
            self._set_sample_entry(stream, track.tag)
        elif track.codec == "h264" and packets.bitstream.may_change_format:
            self._set_sample_entry(stream, "avc3")
        return stream

    def add_spliced_video(self, packets: PacketIndex, extradata: bytes) -> av.VideoStream:
        stream = self.add_copied_video(packets)
        stream.codec_context.extradata = extradata or None
        return stream

    def add_encoded_video(self, packets: PacketIndex, encoder: Encoder) -> av.VideoStream:
        """Add a stream whose codec parameters describe the packets of `encoder`."""
        context = encoder.context
        codec, track = context.codec.canonical_name, packets.track
        # A copy of the source stream would declare layers that re-encoding removes.
        loses_layers = track.has_dolby_vision or packets.bitstream.is_multilayer
        if codec == get_codec_name(self.demuxer.video) and not loses_layers:
            stream = self.add_copied_video(packets)
        else:  # a stream made from a template opens no encoder of its own
            with av.open("unwritten", "w", self.container.format.name) as unused:
                template: Any = unused.add_stream(context.name, time_base=track.time_base)
                stream = self.container.add_stream_from_template(template, opaque=True)
        stream.set_display_matrix(track.matrix)
        if codec == "hevc":  # Apple's players reject `hev1`
            self._set_sample_entry(stream, "hvc1")
        elif codec == "h264":  # `avc1` forbids in-band parameter sets
            self._set_sample_entry(stream, "avc3" if encoder.repeats_headers else "avc1")
        stream.codec_context.extradata = encoder.extradata
        for name in CODEC_PARAMETERS:
            if (value := getattr(context, name)) is not None:
                setattr(stream.codec_context, name, value)
        if context.sample_aspect_ratio:
            stream.codec_context.sample_aspect_ratio = context.sample_aspect_ratio
        if self.format.muxer == "avi" and self.format.is_conversion:
            stream.time_base = context.time_base  # AVI stores a frame for every tick
        return stream

    def _set_sample_entry(self, stream: av.VideoStream, tag: str) -> None:
        if self.format.muxer in SAMPLE_ENTRY_MUXERS:
            stream.codec_context.codec_tag = tag

    def add_other_stream(self, source: Any) -> None:
        """Add `source`, any stream but the main video, or record that it is dropped."""
        if source.type == "video":
            self.record_drop(describe_video(source))
        elif source.type == "attachment":
            if is_font(source) and self.format.muxer == "matroska":
                self.container.add_attachment(source.name, source.mimetype, source.data)
            else:
                self.record_drop("attachments")
        elif source.type not in ("audio", "subtitle"):
            # FFmpeg regenerates timecode and chapter tracks from the tags and chapters.
            is_binary = source.type == "data" and source.name == "bin_data"
            is_chapter_track = is_binary and self.demuxer.container.chapters()
            if "timecode" not in source.metadata and not is_chapter_track:
                self.record_drop("data tracks")
        elif not is_described(source):
            self.record_drop(f"{source.type} in an unknown format")
        elif (
            source.type == "subtitle"
            and self._subtitle_masks is not None
            and not is_text_track(source)
        ):
            self.record_drop(UNREADABLE_SUBTITLES)
        elif not self._try_copy(source) and not self._try_transcode(source):
            self.record_drop(f"{source.type} in a format that the container cannot hold")

    def map_stream(self, source: Stream, stream: Stream) -> None:
        """Route the packets of `source` to `stream`, and copy its tags and disposition."""
        tags = dict(source.metadata)
        if self.demuxer.format == "mov" and "name" in tags:  # muxers write it only from `title`
            tags.setdefault("title", tags.pop("name"))
        self._copy_tags(tags, stream.metadata)
        stream.disposition = source.disposition
        self.streams[self.demuxer.tracks.get_index(source)] = stream

    def record_drop(self, description: str) -> None:
        if description not in self.dropped:
            self.dropped.append(description)

    def write_packet(self, track_index: int, packet: Packet) -> None:
        """Write `packet` to the stream mapped from `track_index`, if there is one."""
        if track_index in self._transcoders:
            for encoded in self._transcoders[track_index].push(packet):
                self._mux_packets(track_index, encoded)
        elif track_index in self.streams and self.streams[track_index].type == "subtitle":
            self._record_subtitle(packet)
            if masked := self._mask_words(packet):
                subtitles = self.edits.cuts.map_subtitle(masked)
                self._mux_packets(track_index, *map(self._mask_coordinates, subtitles))
        elif track_index in self.streams:
            is_video = self.streams[track_index].type == "video"
            self._mux_packets(track_index, self._mask_captions(packet) if is_video else packet)

    def flush(self) -> None:
        for track_index, transcoder in self._transcoders.items():
            self._mux_packets(track_index, *transcoder.flush())
        self.subtitle_ranges += [(start, math.inf) for start in self._open_cues.values()]

    def _record_subtitle(self, packet: Packet) -> None:
        """Record when `packet` is displayed. Without a duration, that is until the next packet."""
        if packet.pts is None or not self.edits.audio_filter:
            return
        start = float(packet.pts * packet.time_base) - self.edits.cuts.start_seconds
        if (earlier := self._open_cues.pop(packet.stream, None)) is not None:
            self.subtitle_ranges.append((earlier, start))
        if has_subtitle_content(packet):
            if packet.duration:
                end = start + float(packet.duration * packet.time_base)
                self.subtitle_ranges.append((start, end))
            else:
                self._open_cues[packet.stream] = start

    def _mask_words(self, subtitle: Packet) -> Packet | None:
        """Return `subtitle` with its listed words masked, or None if its text is unreadable."""
        if self._subtitle_masks is None:
            return subtitle
        if not (cue := Cue.from_packet(subtitle)):
            self.record_drop(UNREADABLE_SUBTITLES)
            return None
        spans = self._subtitle_masks.get(cue.id)
        return cue.mask_text(spans) if spans else subtitle

    def _mask_captions(self, packet: Packet) -> Packet:
        """Closed captions are not searched for listed words, so masking erases all of them."""
        if self._subtitle_masks is None or (erased := erase_captions(packet)) is None:
            return packet
        self.record_drop(CLOSED_CAPTIONS)
        return erased

    def _mask_coordinates(self, subtitle: Packet) -> Packet:
        """Drones and dashcams record their GPS position in subtitles."""
        assert subtitle.stream
        codec, data = subtitle.stream.codec_context.codec, bytes(subtitle)
        if self.keep_location or not codec.text_sub or ASS_DRAWING.search(data):
            return subtitle
        start = 2 if codec.canonical_name == "mov_text" else 0  # skips the length prefix
        if (masked := data[:start] + mask_coordinate_bytes(data[start:])) == data:
            return subtitle
        self.record_drop("location")
        return replace_payload(subtitle, masked)

    def _try_copy(self, source: Any) -> bool:
        needs_transcode = source.type == "audio" and (
            self.edits.audio_filter
            or self.demuxer.tracks.has_parameter_change(source)
            or self.format.sample_rate not in (None, source.codec_context.rate)
        )
        if self.format.supports_codec(get_codec_name(source)) and not needs_transcode:
            with suppress(ValueError):  # FFmpeg demuxes some codecs that it refuses to mux
                stream = self.container.add_stream_from_template(source, opaque=True)
                drops_lead = source.type == "audio" and self.format.muxer not in QUICKTIME_MUXERS
                if drops_lead and (context := stream.codec_context).initial_padding:
                    padding = context.initial_padding - count_hidden_lead_samples(source)
                    context.initial_padding = max(padding, 0)
                self.map_stream(source, stream)
                return True
        return False

    def _try_transcode(self, source: Any) -> bool:
        if source.type != "audio" or not (encoding := choose_encoding(source, self.format)):
            return False
        transcoder = AudioTranscoder(self.demuxer, source, encoding, self.container, self.edits)
        self.map_stream(source, transcoder.stream)
        self._transcoders[self.demuxer.tracks.get_index(source)] = transcoder
        return True

    def _mux_packets(self, track_index: int, *packets: Packet) -> None:
        stream = self.streams[track_index]
        self.container.start_encoding()  # finalizes the time base of each stream
        for packet in packets:
            packet.stream = stream
            if packet.time_base != stream.time_base:
                packet.rescale_ts(AVRational(to_fraction(stream.time_base)))
            # Some recorders repeat a DTS, which muxers reject.
            if packet.dts is not None and stream.type != "subtitle":
                min_dts = self._last_dts.get(track_index, packet.dts - 1) + 1
                if packet.dts < min_dts:
                    packet.dts = min_dts
                    packet.pts = None if packet.pts is None else max(packet.pts, min_dts)
                self._last_dts[track_index] = packet.dts
            if stream.type == "audio":
                self.written_audio.add(track_index)
            self.container.mux_one(packet)

    def _copy_tags(self, source: Mapping[str, str], destination: dict[str, str]) -> None:
        destination.update(tags := self._filter_tags(source))
        self.expected_tags += filter_content_tags(tags).items()

    def _filter_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        return filter_tags(tags, self.record_drop, keep_location=self.keep_location)
