"""A stub detector, and helpers that run a channel and measure its output."""

import os
import subprocess
import threading
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np

from tests import clips
from tests.waiting import wait_until
from vidmod.live.channel import Channel
from vidmod.live.settings import LiveSettings
from vidmod.media.stream import StreamAddress
from vidmod.options import manual_ranges
from vidmod.options.models import Options
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.report import Rule, ScoreSeries

FPS = 25
RED = np.array([30, -30, -30])


def draw_fights(*fights):
    """Return a `draw` function whose image is red during the (start, end) ranges `fights`."""

    def draw(index, size):
        is_fight = any(start <= index / FPS < end for start, end in fights)
        return (clips.make_image(index, size) + RED * is_fight).clip(0, 255).astype(np.uint8)

    return draw


def is_red(rgb):
    return float(rgb[..., 0].mean() - rgb[..., 1].mean()) > 30


def is_black(rgb):
    return rgb.max() < 20


def is_sharp(rgb):
    return clips.measure_detail(rgb) > 6


def find_leaks(path):
    """Return the indices of the frames that show a fight unredacted."""
    frames = clips.read_frames(path)
    return [index for index, frame in enumerate(frames) if is_red(frame) and is_sharp(frame)]


class RedDetector:
    """Scores a red frame as violence, and calls `on_frame` with each sample's time."""

    latency_seconds, identity = 0, "red"
    metadata = SimpleNamespace(unvalidated=[])

    def __init__(self, on_frame=lambda time: None, **series_settings):
        self.on_frame, self.series_settings = on_frame, series_settings

    def load(self, device):
        return self

    def create_scorer(self, categories, cache):
        return self

    def push(self, frames):
        times = [frame.time for frame in frames]
        for time in times:
            self.on_frame(time)
        scores = [self.score_frame(frame) for frame in frames]
        return [
            ScoreSeries(category="violence", times=times, scores=scores, **self.series_settings)
        ]

    def score_frame(self, frame):
        return float(is_red(frame.to_rgb(16, 16)))

    def flush(self):
        return []


def create_plan(detector=None, action="blur", category="violence"):
    return ScanPlan([(detector or RedDetector(), [category])], {category: Rule(action=action)})


def start_channel(source, output, plan=None, *, delay=1.5, **keywords):
    """Start a channel, by default with `RedDetector`. It collects its events in `events`."""
    options, events = Options.from_keywords(**keywords), []
    manual_segments = tuple(manual_ranges.to_segments(options.decide.hide, None))
    settings = LiveSettings(options, plan or create_plan(), manual_segments, delay)
    target = output and StreamAddress.parse_output(str(output))
    address = StreamAddress.parse_input(str(source))
    channel = Channel("test", address, target, settings, events.append)
    channel.events = events
    channel.start()
    return channel


def join_channel(channel):
    wait_until(lambda: not channel.is_running)
    if channel.error:
        raise channel.error
    return channel


def run_channel(*arguments, **keywords):
    return join_channel(start_channel(*arguments, **keywords))


def stream_through_fifo(path, directory):
    """Return a FIFO in `directory` that delivers the file at `path` once."""
    os.mkfifo(fifo := directory / "fifo")

    def write_data():
        with suppress(BrokenPipeError):
            fifo.write_bytes(path.read_bytes())

    threading.Thread(target=write_data, daemon=True).start()
    return fifo


def get_events(channel, name):
    return [event for event in channel.events if event["event"] == name]


def call_once_at(start_time, action):
    """Return an `on_frame` callback that calls `action` at the first sample from `start_time`."""
    called = threading.Event()

    def on_frame(time):
        if time >= start_time and not called.is_set():
            called.set()
            action()

    return on_frame


def start_ffmpeg(*arguments, **options):
    command = ["ffmpeg", "-nostdin", "-v", "fatal", "-y", *map(str, arguments)]
    return subprocess.Popen(command, **options)


def read_amplitudes(path):
    """Return the times of the audio samples, from the first video frame, and their amplitudes."""
    with av.open(str(path)) as container:
        origin = next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        blocks = list(container.decode(audio=0))
    times = [b.time - origin + np.arange(b.samples) / b.sample_rate for b in blocks]
    return np.concatenate(times), np.concatenate([abs(b.to_ndarray()[0]) for b in blocks])


def measure_peak(path, start, end):
    times, amplitudes = read_amplitudes(path)
    return amplitudes[(start <= times) & (times < end)].max()


def write_sync_video(path, *, seconds=4, size="160x120", offset=0):
    """Write a white flash with a simultaneous beep in the middle of every second."""
    is_on = "between(mod(t,1),0.519,0.6)"
    start_ffmpeg(
        *("-f", "lavfi", "-i", f"color=gray:{size}:{FPS},drawbox=c=white:t=fill:enable='{is_on}'"),
        *("-f", "lavfi", "-i", f"aevalsrc='sin(6000*t)*{is_on}':s=44100"),
        *("-t", seconds, "-g", FPS, "-pix_fmt", "yuv420p", "-c:v", "libx264", "-c:a", "aac"),
        *("-preset", "veryfast", "-aac_coder", "fast", "-output_ts_offset", offset, path),
    ).wait()
    return path


def measure_audio_offsets(path):
    """Return, for each flash, the seconds by which the nearest beep follows it."""
    is_white = [int(frame[60, 80].mean() > 200) for frame in clips.read_frames(path)]
    flash_times = np.array(clips.read_times(path))[np.diff(is_white, prepend=1) > 0]
    times, amplitudes = read_amplitudes(path)
    loud_times = times[amplitudes > 0.2]
    beep_times = loud_times[np.diff(loud_times, prepend=-1) > 0.2]
    return [min(beep_times - flash_time, key=abs) for flash_time in flash_times]
