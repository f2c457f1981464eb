"""Samples a video, decoding no more frames than the samples need.

Skipping frames leaves a decoder's own threads waiting on one another. So a video with frequent
keyframes is split into chunks, which several workers decode in round-robin order.
"""

import math
from bisect import bisect
from collections import deque
from collections.abc import Container, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from itertools import cycle, islice, pairwise, repeat
from pathlib import Path
from typing import Any

import av

from vidmod.media.codec_logs import ffmpeg_log
from vidmod.media.frame import DecodedFrame, Frame, MiddleReader
from vidmod.media.read.account import PacketAccount, read_account
from vidmod.media.read.decode import (
    Decoder,
    TimedFrame,
    TimestampNormalizer,
    VideoStreamInfo,
    get_frame_pts,
)
from vidmod.media.read.demux import Demuxer
from vidmod.media.read.keyframes import find_suspect_ranges
from vidmod.media.read.recordings import map_file
from vidmod.media.read.salvage import LossTracker
from vidmod.media.read.schedule import MAX_REORDER_PACKETS, schedule_packets
from vidmod.media.read.seek import EPSILON, FrameCursor, read_frames_from
from vidmod.media.read.source import EncodingInfo, MediaSource, is_sampled
from vidmod.media.syntax import mpegts
from vidmod.options.models import Limits
from vidmod.report import MediaInfo
from vidmod.utils.progress import Progress, ignore_progress
from vidmod.utils.resources import get_core_count

MAX_WORKERS = 4
MAX_CHUNK_PACKETS = 320  # with longer chunks, workers would mostly wait
PREFETCH_BYTES = 100 * 2**20  # of decoded frames, per worker
MIN_PREFETCH = 8  # unless they exceed PREFETCH_BYTES


class VideoSource(MediaSource):
    def __init__(self, path: Path, limits: Limits) -> None:
        super().__init__(path, limits)
        self._gap_offsets: list[int] = []
        with Demuxer(path, limits) as demuxer:
            self.track = VideoStreamInfo.from_demuxer(demuxer)
            self._can_seek, self.is_joined = demuxer.has_reliable_pts, demuxer.is_joined
            for layout in (each.layout for each in demuxer.recordings):
                if demuxer.format == "mpegts" and layout.video_id is not None:
                    with map_file(path) as data:
                        span = layout.source.span
                        self._gap_offsets += mpegts.find_gaps(data, span, layout.video_id)
            if self._gap_offsets:
                demuxer.report_corruption("part of the stream is missing")
            width, height = self.track.size
            self.media = MediaInfo(
                kind="video",
                width=width,
                height=height,
                duration=demuxer.duration,
                frame_rate=float(self.track.rate),
                timecode=demuxer.timecode,
                crop=self.track.crop,
            )
            self.encoding = EncodingInfo(
                demuxer.suffix,
                self.track.codec,
                self.track.first_frame.format.name,
                float(self.track.start_pts * self.track.time_base),
            )

    def _decode_frames(self, rate: float | None) -> Generator[Frame]:
        size, orientation = self.track.size, self.track.orientation
        end, last = 0.0, None
        frames = self._salvage_frames() if self.limits.salvage else self._read_intact(rate)
        cursor, get_middle_reader = self._create_cursor(), cache(self._create_middle_reader)
        with closing(frames):
            for timed in frames:
                # A skipped frame is at no tick, so extending its predecessor changes no sample.
                end = timed.end
                frame = DecodedFrame(timed.start, size, timed.frame, orientation, end=end)
                if self._can_seek:
                    frame.read_between = cursor.read_between
                    frame.read_middle = lambda start, end: get_middle_reader(rate)(start, end)
                else:
                    frame.read_between = lambda start, end: None
                if last and self._is_keyframe_after(last, frame):
                    yield replace(frame, keyframe_pair=(last, frame))
                else:
                    yield frame
                last = frame
        account = self._account
        suspect_ranges = find_suspect_ranges(account.keyframe_flags, account.stale_times, end)
        self.media = self.media.replace(
            duration=end, suspect=suspect_ranges or None, unread=account.unread
        )

    def find_unread(self) -> list[str]:
        return self._account.unread

    def _is_keyframe_after(self, last: DecodedFrame, frame: DecodedFrame) -> bool:
        is_next = (frame.time - last.time) * self.track.rate < 1.5
        return is_next and frame.stored.key_frame and not last.stored.key_frame

    @cached_property
    def _account(self) -> PacketAccount:
        return read_account(self.path, self.limits, self.track)

    def _create_cursor(self, needed_times: Container[float] | None = None) -> FrameCursor:
        def open_frames(start: float) -> Generator[Frame]:
            frames = read_frames_from(self.path, self.limits, self.track, start, needed_times)
            self._readers.append(frames)
            return frames

        return FrameCursor(open_frames)

    def _create_middle_reader(self, rate: float | None) -> MiddleReader:
        """Return a reader that decodes only the frames halfway between samples, and references."""
        times = list(self._account.keyframe_flags)
        indices = [i for i, span in enumerate(pairwise(times)) if is_sampled(*span, rate)]
        cursor = self._create_cursor({times[(a + b + 1) // 2] for a, b in pairwise(indices)})

        def read_middle(start: float, end: float) -> Frame | None:
            skipped = times[bisect(times, start + EPSILON) : bisect(times, end - EPSILON)]
            return cursor.read_frame(skipped[len(skipped) // 2]) if skipped else None

        return read_middle

    def _read_intact(self, rate: float | None) -> Generator[TimedFrame]:
        error_count = ffmpeg_log.count_decode_errors()
        with closing(self._merge_chunks(rate)) as frames:
            yield from TimestampNormalizer(self.track, self.path, self.limits).flush(frames)
        # A multithreaded decoder may return a frame before flagging it as corrupt. The log has
        # every error but no file name, so a logged error requires a strict second pass.
        if ffmpeg_log.count_decode_errors() != error_count:
            with Demuxer(self.path, self.limits) as demuxer:
                decoder = Decoder(demuxer, threads=1, strict=True)
                deque(decoder.decode_all(demuxer.read_video_packets()), 0)

    def _salvage_frames(self) -> Generator[TimedFrame]:
        """Decode every frame, as the writer will, so that `media.lost` lists all corruption."""
        with Demuxer(self.path, self.limits) as demuxer:
            tracker = LossTracker(demuxer, self.track)
            normalizer = TimestampNormalizer(self.track, self.path, self.limits)
            decoder = Decoder(demuxer, self.track.orientation)
            decoded = (frame for frame in decoder.decode_all(tracker.read_packets()))
            with _prefetch(decoded, MIN_PREFETCH) as frames:
                yield from tracker.record_frames(normalizer.flush(frames))
            demuxer.check_last_frame()
            self.media = self.media.replace(lost=tracker.find_unreadable_ranges(self._gap_offsets))

    def _merge_chunks(self, rate: float | None) -> Generator[av.VideoFrame]:
        """Yield, in order, at least the frames that the schedule needs, and the last frame."""
        per_chunk = self._count_chunk_samples(rate) if rate and get_core_count() > 1 else None
        count = min(get_core_count(), MAX_WORKERS) if per_chunk else 1
        max_depth = PREFETCH_BYTES // sum(p.buffer_size for p in self.track.first_frame.planes)
        # A worker decodes the rest of its chunk while the first frames are consumed.
        lead_count = math.ceil((per_chunk or 0) * (count - 1) / count)
        depth = max(min(max(lead_count, MIN_PREFETCH), max_depth), 2)
        threads = max(get_core_count() // count, 1)
        with ExitStack() as stack:
            tasks = (self._decode_chunks(rate, index, count, threads) for index in range(count))
            workers = [stack.enter_context(_prefetch(task, depth)) for task in tasks]
            for worker in cycle(workers):
                for frame in worker:
                    if frame is None:
                        break
                    yield frame
                else:
                    return

    def _count_chunk_samples(self, rate: float) -> int | None:
        """Return the first chunk's needed packet count, or None if splitting would not help."""
        with Demuxer(self.path, self.limits, probe=False) as demuxer:
            needed_count = 0
            for item in islice(schedule_packets(demuxer, self.track, rate), MAX_CHUNK_PACKETS):
                if item.chunk:
                    return needed_count or None
                needed_count += item.is_needed
        return None

    def _decode_chunks(
        self, rate: float | None, index: int, count: int, threads: int
    ) -> Generator[av.VideoFrame | None]:
        """Yield the frames of every `count`th chunk from `index`, with None after each chunk."""
        unneeded_pts: deque[int | None] = deque(maxlen=3 * MAX_REORDER_PACKETS)

        def filter_frames(frames: list[av.VideoFrame]) -> Iterator[av.VideoFrame]:
            for frame in frames:
                # If FFmpeg corrected a packet's PTS, the schedule was wrong about it.
                if frame.pts not in unneeded_pts or get_frame_pts(frame) != frame.pts:
                    yield frame

        with Demuxer(self.path, self.limits, probe=False) as demuxer:
            decoder, own_chunk = Decoder(demuxer, self.track.orientation, threads=threads), None
            for item in schedule_packets(demuxer, self.track, rate):
                chunk = item.chunk if count > 1 else 0
                if own_chunk is not None and chunk < own_chunk:
                    continue  # a leading frame of another worker's chunk
                is_borrowed = item.is_shared and own_chunk == chunk - 1
                if own_chunk not in (None, chunk) and not is_borrowed:
                    yield from filter_frames(decoder.drain())
                    yield (own_chunk := None)
                if chunk % count == index:
                    own_chunk = chunk
                if own_chunk is not None:
                    if is_borrowed or not item.is_needed:
                        unneeded_pts.append(item.packet.pts)
                    yield from filter_frames(decoder.decode(item.packet, is_needed=item.is_needed))
            if own_chunk is not None:  # this worker has the last chunk
                frames = decoder.drain()
                demuxer.check_last_frame()
                yield from filter_frames(frames)
                yield None


def read_frame_times(source: MediaSource, progress: Progress = ignore_progress) -> list[float]:
    """Return each frame's start time, or an empty list if a video's packets have no timestamps."""
    if not isinstance(source, VideoSource):
        return [frame.time for frame in source.sample_frames(None)]
    return list(read_account(source.path, source.limits, source.track, progress).keyframe_flags)


def read_frames_between(source: MediaSource, start: float, end: float) -> Iterator[Frame]:
    """Yield each frame of `source` that is on screen between `start` and `end` seconds."""
    frames: Iterator[Frame]
    if isinstance(source, VideoSource):
        frames = read_frames_from(source.path, source.limits, source.track, start)
    else:
        frames = source.sample_frames(None)
    for frame in frames:
        if frame.end > start:
            yield frame
        if frame.end >= end:
            return


@contextmanager
def _prefetch[Item](items: Generator[Item], depth: int) -> Iterator[Iterator[Item]]:
    """Yield an iterator over `items`, which a thread computes up to `depth` items in advance."""
    sentinel: Any = object()
    executor = ThreadPoolExecutor(1, "vidmod-decode")  # one worker runs its calls in order
    try:
        results = executor.map(next, repeat(items), repeat(sentinel), buffersize=depth)
        yield iter(results.__next__, sentinel)
    finally:
        executor.shutdown(cancel_futures=True)
        items.close()
