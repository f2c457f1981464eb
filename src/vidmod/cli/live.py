"""The `live` command."""

import json
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer
from typer import Argument, Option

from vidmod.cli.commands import CommandSet, exclude_options
from vidmod.cli.parameters import Webhooks, WebhookSecret
from vidmod.cli.terminal import ExitStatus, InterruptedExit, print_message, require_extra
from vidmod.errors import OptionName, UsageError, VidmodError
from vidmod.options.models import Options

if TYPE_CHECKING:
    from vidmod.live.channel import Channel
    from vidmod.live.events import Event
    from vidmod.media.stream import StreamAddress

app = CommandSet("Moderation")

WEBHOOK_DRAIN_TIMEOUT_SECONDS = 10
WARNINGS_BY_EVENT = {
    "disconnected": "{address}: {cause}; reconnecting",
    "failed": "{camera}: inference failed and is restarting: {cause}",
    "unjudged": "{camera}: not analyzed in time from {start:g} s; any output is covered and muted",
    "caught_up": "{camera}: analyzed again from {start:g} s",
    "unreadable": "{camera}: the input is corrupt or missing from {start:g} s",
    "dropped": "{camera}: {track} is dropped, and is not analyzed",
    "rejected": "{camera}: rejected by the policy, so the stream ends at {start:g} s",
}


@app.register(
    "live",
    "live rtsp://camera/stream rtmp://server/live/key --delay 5",
    "live --camera door=rtsp://door/stream --camera yard=rtsp://yard/stream --events events.jsonl",
    options=exclude_options(
        "words",
        "transcript",
        "contacts",
        "follow",
        "reencode",
        "keep_location",
        "max_hours",
        "max_streams",
        "salvage",
    ),
)
def moderate_streams(
    options: Options,
    source: Annotated[
        str | None,
        Argument(
            metavar="[INPUT]",
            description="An RTSP, RTMP, SRT, HLS or UDP URL, a file, or - for stdin.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        Argument(
            metavar="[OUTPUT]",
            description="An RTMP or SRT URL, a .m3u8 or other file, or - for stdout. Without it,"
            " the input is only analyzed.",
        ),
    ] = None,
    delay: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            description="How long frames are buffered for analysis.  [default: 5]",
        ),
    ] = None,
    camera: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]INPUT",
            description="Also analyze this input, with no output. Repeatable.",
        ),
    ] = None,
    bitrate: Annotated[
        int | None,
        Option(metavar="KBIT/S", ge=50, le=500_000, description="The maximum video bitrate."),
    ] = None,
    events: Annotated[
        Path | None,
        Option(metavar="FILE", description="Append the JSON events to this file, not to stdout."),
    ] = None,
    webhook: Webhooks = None,
    webhook_secret: WebhookSecret = None,
    metrics: Annotated[
        str | None, Option(metavar="[HOST:]PORT", description="Serve metrics for Prometheus.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", description="Save a JSON report on exit.")
    ] = None,
) -> None:
    """Relay a stream with a short delay and violence hidden, or only analyze it."""
    from vidmod.live.channel import Channel
    from vidmod.live.outputs import describe_exposed_ranges, load_replaced_report, prepare_outputs
    from vidmod.live.settings import LiveSettings
    from vidmod.media.stream import StreamAddress
    from vidmod.storage.sqlite import Database
    from vidmod.webhooks import Outbox, Receiver

    sources = _parse_sources(([] if source is None else [source]) + (camera or []))
    target = None if output is None else StreamAddress.parse_output(output)
    if report and len(sources) > 1:
        raise UsageError(
            t"describes one input; for several, use {OptionName('events')}", option="report"
        )
    input_paths = [_get_path(address, "/dev/stdin") for address in sources.values()]
    if isinstance(policy := options.decide.policy, str) and Path(policy).is_file():
        input_paths.append(Path(policy))
    prepare_outputs(
        list(filter(None, input_paths)), target, report, events, force=options.write.force
    )
    replaced_report = load_replaced_report(report) if report else None
    receivers = Receiver.from_urls(webhook or [], webhook_secret)
    settings = LiveSettings.from_options(options, delay, bitrate)
    event_queue: SimpleQueue[Event] = SimpleQueue()
    channels = [
        Channel(name, address, None if index else target, settings, event_queue.put)
        for index, (name, address) in enumerate(sources.items())
    ]
    if metrics:
        with require_extra("serve"):
            from vidmod.live.metrics import serve_metrics
        serve_metrics(metrics, channels)
    uses_stderr = output == "-" and not events
    descriptor = (sys.stderr if uses_stderr else sys.stdout).fileno()
    with (
        open(events or descriptor, "ab", buffering=0, closefd=bool(events)) as file,
        Outbox(Database(None), receivers) as outbox,
    ):
        event_log = _EventLog(file)

        def handle_event(event: Event) -> None:
            event_log.write_event(event)
            outbox.add_message(f"live.{event['event']}", event)
            if not uses_stderr and (warning := WARNINGS_BY_EVENT.get(str(event["event"]))):
                _print_warning(warning.format(**event))

        signal_number = _run_channels(channels, event_queue, handle_event)
        if report:
            (result := channels[0].create_report()).save(report)
            for note in describe_exposed_ranges(result, replaced_report):
                _print_warning(note)
        if undelivered_count := outbox.drain(WEBHOOK_DRAIN_TIMEOUT_SECONDS):
            _print_warning(f"{undelivered_count} webhooks were not delivered")
    exit_status = _get_exit_status(channels, signal_number)
    raise typer.Exit(exit_status or (ExitStatus.FAILED if event_log.has_failed else 0))


class _EventLog:
    """Writes events as JSON lines to an unbuffered file. No write error ends the stream."""

    def __init__(self, file: BinaryIO) -> None:
        self.has_failed = False
        self._file, self._is_line_open = file, False

    def write_event(self, event: Event) -> None:
        data = f"{'\n' if self._is_line_open else ''}{json.dumps(event)}\n".encode()
        try:
            while data:
                data = data[self._file.write(data) or 0 :]
                self._is_line_open = bool(data)
        except BrokenPipeError:  # the reader needs no more events, as with `| head`
            pass
        except OSError as error:
            if not self.has_failed:
                _print_warning(f"events cannot be written: {error.strerror}; the stream continues")
            self.has_failed = True


def _print_warning(message: str) -> None:
    try:
        print_message(message)
    except OSError:  # stderr is closed or full; the buffered text would fail again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _parse_sources(sources: Sequence[str]) -> dict[str, StreamAddress]:
    """Return the inputs by name. Unnamed ones are numbered, because they may share a host."""
    from vidmod.media.stream import StreamAddress

    if not sources:
        raise UsageError(t"give an INPUT, or {OptionName('camera')}")
    addresses: dict[str, StreamAddress] = {}
    for number, source in enumerate(sources, 1):
        label = None if Path(source).is_file() else re.match(r"([\w -]+)=", source)
        address = StreamAddress.parse_input(source[label.end() :] if label else source)
        name = label[1] if label else f"{address} ({number})" if len(sources) > 1 else str(address)
        if addresses.setdefault(name, address) is not address:
            raise UsageError(f"two cameras are named {name!r}", option="camera")
    return addresses


def _get_path(address: StreamAddress, pipe_path: str) -> Path | None:
    """Return the path of `address`. For `-` it is `pipe_path`, which a shell may redirect."""
    return None if address.scheme else address.path or Path(pipe_path)


def _run_channels(
    channels: Sequence[Channel], event_queue: SimpleQueue[Event], on_event: Callable[[Event], None]
) -> int | None:
    """Run until every channel ends, and return the number of any signal that stopped them.

    The first SIGINT or SIGTERM drains them; a second aborts.
    """
    received: list[int] = []
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def stop_channels(signal_number: int, frame: object) -> None:
        received.append(signal_number)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for channel in channels:
            channel.stop()

    for number in handlers:
        signal.signal(number, stop_channels)
    for channel in channels:
        channel.start()
    while any(channel.is_running for channel in channels) or not event_queue.empty():
        with suppress(Empty):
            on_event(event_queue.get(timeout=0.1))
    return received[0] if received else None


def _get_exit_status(channels: Sequence[Channel], signal_number: int | None) -> int:
    errors = [channel.error for channel in channels if channel.error]
    for error in errors:
        if len(errors) == 1 or not isinstance(error, VidmodError):
            raise error
        print_message(error)
    if errors:
        return ExitStatus.FAILED
    if signal_number and channels[0].is_output_incomplete:
        result = "the output is incomplete" if channels[0].frame_count else "no output was written"
        raise InterruptedExit(signal_number, result)
    return ExitStatus.REJECTED if any(channel.is_rejected for channel in channels) else 0
