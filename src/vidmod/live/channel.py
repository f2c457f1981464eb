"""Relays one stream from its input to its output, on receive, inference and send threads."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

from vidmod.errors import InputError, OptionName, UsageError
from vidmod.live.deadline_clock import DeadlineClock
from vidmod.live.delay_buffer import HEADROOM_SECONDS, BufferedFrame, DelayBuffer
from vidmod.live.events import Event, EventEmitter
from vidmod.live.inference import DetectionSnapshot, InferenceWorker
from vidmod.live.outputs import remove_output
from vidmod.live.playout import Playout
from vidmod.live.settings import LiveSettings
from vidmod.media.stream import (
    AudioBlock,
    AudioBuffer,
    Publisher,
    ReconnectingEndpoint,
    StreamAddress,
    StreamFrame,
    StreamReader,
)
from vidmod.pipeline.scan_session import ScanSession
from vidmod.postprocess import derivation
from vidmod.report import MediaInfo, Report, Segment
from vidmod.report.media_info import UnreadableRange
from vidmod.utils.files import ensure_unchanged, get_fingerprint, hash_file
from vidmod.utils.resources import get_memory_bytes

EXTRA_AUDIO_SECONDS = 60  # for an input whose video pauses while its audio continues
INFERENCE_JOIN_TIMEOUT_SECONDS = 1


class Channel:
    """Redacts `source` into `output`, or only analyzes it if `output` is None.

    A video file whose output need not run in real time is processed offline: it is analyzed to
    its end, without deadlines, and then read again for the output.
    """

    def __init__(
        self,
        name: str,
        source: StreamAddress,
        output: StreamAddress | None,
        settings: LiveSettings,
        on_event: Callable[[Event], None],
    ) -> None:
        self.name, self._settings = name, settings
        self.frame_count = self.unanalyzed_frame_count = 0
        self.connection_counts: Counter[str] = Counter()
        self.is_connected = dict.fromkeys(["input", "output"] if output else ["input"], False)
        self.error: Exception | None = None
        self.is_rejected = False
        self._emitter = EventEmitter(name, on_event)
        self._input = self._create_endpoint("input", source)
        self._output = output and self._create_endpoint("output", output)
        self._file = source.path if source.is_video_file else None
        self._fingerprint = get_fingerprint(self._file, strict=True) if self._file else None
        is_paced = bool(output and output.is_realtime)
        self._is_offline = bool(self._file) and not is_paced
        self._stop_event, self._stop_lock = threading.Event(), threading.RLock()
        self._reader = StreamReader(
            self._input,
            settings.options.limits,
            self._stop_event,
            partial(self._emitter.emit_timed_event, "unreadable"),
            self._report_dropped_track,
            is_paced=is_paced,
        )
        self._clock = DeadlineClock(can_pause=not (is_paced or source.scheme))
        self._buffer = DelayBuffer(settings.delay_seconds, self._clock, is_paced=is_paced)
        self._audio = AudioBuffer(settings.delay_seconds + EXTRA_AUDIO_SECONDS)
        options = settings.options
        if not output:  # events and reports have no regions, so the cheapest mask suffices
            options = replace(options, decide=options.decide.replace(mask="box"))
        self._create_session = partial(ScanSession, settings.plan, options)
        self._worker = InferenceWorker(
            self._clock,
            self._create_session,
            lambda: self._buffer.output_time,
            self._apply_snapshot,
            lambda cause: self._emitter.emit_event("failed", cause=cause),
        )
        self._base_report = settings.plan.create_report(
            input=str(source),
            rules=settings.plan.rules,
            treatment=settings.options.style.get_settings(),
            detections=[],
        )
        self._media: MediaInfo | None = None
        self._last_frame: StreamFrame | None = None
        self._unanalyzed_ranges: list[UnreadableRange] = []
        self._was_analyzed = True
        # Servers such as YouTube require audio, and a live input may gain it later.
        self._has_audio = is_paced
        receive = self._process_file if self._is_offline else self._receive_stream
        self._receive_thread, self._inference_thread, self._send_thread = (
            threading.Thread(target=self._run_task, args=[task], daemon=True)
            for task in (receive, self._worker.run, self._send_frames)
        )

    @property
    def is_running(self) -> bool:
        return self._send_thread.is_alive()

    @property
    def is_output_incomplete(self) -> bool:
        """Whether the output has no frame, or lacks part of a file that is processed offline."""
        if not (self._output and self._last_frame and self.frame_count):
            return bool(self._output)
        return self._is_offline and self._buffer.output_time < self._last_frame.time

    @property
    def lag_seconds(self) -> float:
        """The stream time by which analysis trails the input."""
        return max(self._buffer.input_time - self._buffer.snapshot.finalized_until, 0)

    def start(self) -> None:
        for thread in (self._receive_thread, self._inference_thread, self._send_thread):
            thread.start()

    def stop(self) -> None:
        """Close the input. Buffered frames are still analyzed and sent."""
        with self._stop_lock:
            self._stop_event.set()
            self._buffer.close()
            self._worker.close()

    def create_report(self) -> Report:
        """Return the report of the stream so far, without score series and regions."""
        report, snapshot = self._base_report.replace(checked=[]), self._buffer.snapshot
        if self._media and (last_frame := self._last_frame):
            unchecked = list(self._unanalyzed_ranges)
            end_time = round(last_frame.end, 3)
            is_input_cut = not self._reader.is_exhausted and (self._file or self.error)
            if is_input_cut or (self._was_analyzed and not snapshot.is_analyzed(last_frame.time)):
                start_time = min(round(snapshot.finalized_until, 3), end_time)
                unchecked.append(UnreadableRange(start=start_time, end=end_time))
            lost = sorted(self._reader.unreadable_ranges + unchecked, key=lambda loss: loss.start)
            suspect = self._reader.keyframe_monitor.suspect_ranges
            report = self._base_report.replace(
                # With a hash, `render` would accept the report, and publish unchecked frames.
                sha256=None if unchecked else self._hash_file(),
                media=self._media.replace(
                    duration=last_frame.end,
                    lost=lost,
                    suspect=suspect or None,
                    unread=self._reader.list_unread() or None,
                ),
                scores=snapshot.max_scores,
                segments=self._emitter.segments,
                doubts=self._emitter.borderline_segments,
            )
        return derivation.add_manual_segments(report.normalize(), self._settings.manual_segments)

    def _hash_file(self) -> str | None:
        if self._file:
            with suppress(InputError), ensure_unchanged(self._file, self._fingerprint):
                return hash_file(self._file)
        return None

    def _run_task(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:  # raised by the main thread, once the buffer has drained
            self.error = self.error or error
        self.stop()

    def _receive_stream(self) -> None:
        for frame in self._read_frames(self._reader):
            self._buffer.wait_for_capacity()
            deadline = self._clock.get_time() + self._settings.delay_seconds
            with self._stop_lock:
                if not self._stop_event.is_set():
                    self._record_frame(frame)
                    self._buffer_frame(frame, deadline)
                    self._worker.put_frame(frame, deadline)

    def _process_file(self) -> None:
        assert self._file
        session = self._create_session()
        with ensure_unchanged(self._file, self._fingerprint):
            session.push(self._read_ended_frames())
        session.flush()
        self._apply_snapshot(DetectionSnapshot().add_session(session, (0, session.end_time)))
        if not self._output:
            return
        limits = self._settings.options.limits
        reader = StreamReader(self._input, limits, self._stop_event, is_paced=False)
        for frame in self._read_frames(reader):
            # The detections apply only to the content that was analyzed.
            with ensure_unchanged(self._file, self._fingerprint):
                self._buffer.wait_for_capacity()
            self._buffer_frame(frame, math.inf if frame.time < session.end_time else 0)

    def _read_ended_frames(self) -> Iterator[StreamFrame]:
        """Yield each frame once the next has given its end time."""
        frames = (item for item in self._reader if isinstance(item, StreamFrame))
        for frame, _ in pairwise(chain(frames, [None])):
            assert frame
            self._record_frame(frame)
            if not self._output:
                self.frame_count += 1
            yield frame

    def _read_frames(self, reader: StreamReader) -> Iterator[StreamFrame]:
        items = iter(reader)
        while True:
            with self._clock.track_activity("read"):
                item = next(items, None)
            if item is None:
                return
            if isinstance(item, AudioBlock):
                self._audio.add_block(item)
            else:
                yield item

    def _buffer_frame(self, frame: StreamFrame, deadline: float) -> None:
        buffered = BufferedFrame(frame.time, frame.end, deadline, frame if self._output else None)
        with self._stop_lock:
            if not self._stop_event.is_set():
                self._buffer.put_frame(buffered)

    def _record_frame(self, frame: StreamFrame) -> None:
        if self._output and not self._last_frame:
            self._check_memory(frame)
            remove_output(self._output.address)  # only now, so that bad input removes nothing
        self._emitter.sync_clock(frame.time)
        if frame.has_audio and not self._has_audio:
            self._has_audio = True
            if self._output and self.frame_count:  # a file's tracks are fixed by its header
                self._report_dropped_track("audio track")
        self._last_frame, (width, height) = frame, frame.size
        self._media = self._media or MediaInfo(
            kind="video", width=width, height=height, duration=0, frame_rate=frame.frame_rate
        )

    def _report_dropped_track(self, name: str) -> None:
        self._emitter.emit_event("dropped", track=name)

    def _check_memory(self, frame: StreamFrame) -> None:
        delay, (width, height) = self._settings.delay_seconds, frame.size
        frame_bytes = sum(plane.buffer_size for plane in frame.stored.planes)
        required_bytes = frame_bytes * float(frame.frame_rate) * (delay + HEADROOM_SECONDS)
        if required_bytes > get_memory_bytes():
            raise UsageError(
                t"a delay of {delay:g} s at {width}x{height} needs {required_bytes / 1e9:.1f} GB,"
                t" which exceeds the available memory; reduce {OptionName('delay')}",
                code="invalid_delay",
            )

    def _apply_snapshot(self, snapshot: DetectionSnapshot) -> None:
        self.is_rejected |= any(segment.action == "reject" for segment in snapshot.segments)
        self._buffer.set_snapshot(snapshot)
        self._emitter.process_snapshot(snapshot)

    def _send_frames(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._finish_analysis)
            playout: Playout | None = None
            previous_snapshot: DetectionSnapshot | None = None
            segments: list[Segment] = []
            while not self._buffer.is_drained:
                released = self._buffer.take_frame(playout.seconds_until_repeat if playout else 1)
                if not released:
                    if playout and not self._is_offline:
                        playout.repeat_frame(self._buffer.next_frame_time)
                    continue
                buffered, snapshot = released
                if snapshot is not previous_snapshot:
                    previous_snapshot = snapshot
                    all_segments = [*snapshot.segments, *self._settings.manual_segments]
                    segments = self._base_report.replace(segments=all_segments).get_redactions()
                frame = buffered.frame
                if frame and any(s.action == "reject" and s.start < frame.end for s in segments):
                    self._emitter.emit_timed_event("rejected", frame.time)
                    break
                self._count_frame(buffered, is_analyzed := snapshot.is_analyzed(buffered.time))
                if frame:
                    playout = playout or stack.enter_context(closing(self._create_playout(frame)))
                    with self._clock.track_activity("write"):
                        playout.write_frame(frame, segments if is_analyzed else None)

    def _create_playout(self, first_frame: StreamFrame) -> Playout:
        assert self._output
        publisher = Publisher(
            self._output, first_frame, self._settings.bitrate_kbps, has_audio=self._has_audio
        )
        return Playout(publisher, self._audio, self._settings.options.style, first_frame)

    def _finish_analysis(self) -> None:
        self.stop()
        self._inference_thread.join(INFERENCE_JOIN_TIMEOUT_SECONDS)
        if self._is_offline:  # the receive thread may still be running the models
            self._receive_thread.join(INFERENCE_JOIN_TIMEOUT_SECONDS)
        self._emitter.close_segments()

    def _count_frame(self, frame: BufferedFrame, is_analyzed: bool) -> None:
        self.frame_count += 1
        if not is_analyzed:
            self.unanalyzed_frame_count += 1
            start = frame.time if self._was_analyzed else self._unanalyzed_ranges.pop().start
            self._unanalyzed_ranges.append(
                UnreadableRange(start=round(start, 3), end=round(frame.end, 3))
            )
        if is_analyzed != self._was_analyzed:
            self._was_analyzed = is_analyzed
            self._emitter.emit_timed_event("caught_up" if is_analyzed else "unjudged", frame.time)

    def _create_endpoint(self, side: str, address: StreamAddress) -> ReconnectingEndpoint:
        def on_change(cause: str | None) -> None:
            self.is_connected[side] = cause is None
            fields = {"side": side, "address": str(address)}
            if cause is None:
                self.connection_counts[side] += 1
                self._emitter.emit_event("connected", **fields)
            else:
                self._emitter.emit_event("disconnected", **fields, cause=cause)

        return ReconnectingEndpoint(address, on_change)
