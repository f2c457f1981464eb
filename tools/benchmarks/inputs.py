"""Builds and caches benchmark inputs from a directory of footage.

A video is planned frame by frame and split into GOPs. Each distinct GOP is encoded once, and the
GOPs are concatenated by stream copy, so a long video costs little more than a short one.
"""

import hashlib
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from os import cpu_count
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import Literal

FPS = 30
HARMLESS_SHOT_FRAMES, FIGHT_SHOT_FRAMES = 8 * FPS, 6 * FPS  # a shorter clip is looped
ENCODERS = {
    "h264": "-c:v libx264 -preset veryfast -crf 23 -x264-params scenecut=0:stitchable=1",
    "hevc": "-c:v libx265 -preset ultrafast -crf 25 -tag:v hvc1"
    " -x265-params scenecut=0:log-level=none:info=0",
    "vp9": "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 33 -b:v 0",
    "av1": "-c:v libsvtav1 -preset 11 -crf 35",
}
# Explicit, so that every GOP has the same extradata.
COLOR_OPTIONS = (
    "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -chroma_sample_location left"
)

type Shot = tuple[Path, int, int]  # a clip, its first frame, and a number of frames


@dataclass(frozen=True)
class InputSpec:
    seconds: float = 120
    height: int = 720
    violent_fraction: float = 0.1
    codec: str = "h264"
    gop_length: int = 2 * FPS
    kind: Literal["video", "photo", "photos", "clips", "labeled"] = "video"

    @property
    def frame_count(self) -> int:
        return max(round(self.seconds * FPS), 1)

    @property
    def violent_frames(self) -> list[int]:
        """The indices of the violent frames: one range in the middle of each minute."""
        count = max(round(self.seconds / 60), 1)
        period = self.frame_count / count
        start, end = (1 - self.violent_fraction) / 2, (1 + self.violent_fraction) / 2
        bounds = [(round(period * (i + start)), round(period * (i + end))) for i in range(count)]
        return [index for first, stop in bounds for index in range(first, stop)]

    def __str__(self) -> str:
        description = {
            "video": f"{self.seconds:g} s",
            "photo": "one photo",
            "photos": f"{self.seconds * 8:,.0f} photos",
            "clips": f"{self.seconds / 2:,.0f} clips of 2 s",
            "labeled": f"{self.seconds:g} labeled clips of 2 s",
        }[self.kind]
        details = [] if self.codec == "h264" else [self.codec.upper()]
        if self.gop_length != 2 * FPS:
            details.append(f"keyframe every {self.gop_length}")
        return ", ".join(
            [description, f"{self.height}p", *details, f"{self.violent_fraction:.0%} violent"]
        )


def _run_ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments)], check=True)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


class InputCache:
    def __init__(self, footage: Path, cache: Path, fights: str = "fight*") -> None:
        """Clips named fight* are violent. Only those that match the glob `fights` are used."""
        clips = sorted(footage.resolve().glob("*.mp4"))
        self._harmless = [clip for clip in clips if not clip.match("fight*")]
        self._fights = [clip for clip in clips if clip not in self._harmless and clip.match(fights)]
        if not (self._fights and self._harmless):
            sys.exit(f"{footage}: needs MP4 files named {fights} (see --fights), and harmless ones")
        sources = [(clip.name, clip.stat().st_size) for clip in clips]
        self._cache = cache.resolve() / _compute_digest([sources, ENCODERS])
        (self._cache / "parts").mkdir(parents=True, exist_ok=True)

    def get_path(self, spec: InputSpec) -> Path:
        """Return the file or directory for `spec`, and build it if it is not cached."""
        name = f"{spec.height}p-{spec.codec}-g{spec.gop_length}"
        name += f"-v{spec.violent_fraction * 100:g}-{spec.seconds:g}s"
        name += f"-{_compute_digest([clip.name for clip in self._fights])}"
        suffix = {"video": ".webm" if spec.codec == "vp9" else ".mp4", "photo": ".jpg"}
        name += suffix.get(spec.kind, f"-{spec.kind}")
        build = self._build_video if spec.kind == "video" else self._build_from_video
        return self._build_cached(name, lambda output: build(spec, output))

    def _build_cached(self, name: str, build: Callable[[Path], object]) -> Path:
        if not (path := self._cache / name).exists():
            with TemporaryDirectory(dir=self._cache) as temporary_directory:
                build(temporary_path := Path(temporary_directory, path.name))
                temporary_path.replace(path)
        return path

    def _plan_gops(self, spec: InputSpec) -> list[tuple[Shot, ...]]:
        def locate_frame(clips: list[Path], length: int, index: int) -> tuple[Path, int]:
            return clips[index // length % len(clips)], index % length

        plan = [
            locate_frame(self._harmless, HARMLESS_SHOT_FRAMES, index)
            for index in range(spec.frame_count)
        ]
        # Shorten the shots so that a short video contains every fight.
        length = min(FIGHT_SHOT_FRAMES, -(-len(spec.violent_frames) // len(self._fights)))
        for count, index in enumerate(spec.violent_frames):
            plan[index] = locate_frame(self._fights, length, count)

        def list_shots(start: int) -> tuple[Shot, ...]:
            numbered = enumerate(plan[start : start + spec.gop_length])
            runs = groupby(numbered, lambda item: (item[1][0], item[1][1] - item[0]))
            frames = [[frame for _, frame in run] for _, run in runs]
            return tuple((*run[0], len(run)) for run in frames)

        return [list_shots(start) for start in range(0, spec.frame_count, spec.gop_length)]

    def _encode_gop(self, spec: InputSpec, shots: tuple[Shot, ...]) -> Path:
        inputs = [argument for clip, *_ in shots for argument in ("-stream_loop", -1, "-i", clip)]
        graph = "".join(
            f"[{n}:v]fps={FPS},trim=start_frame={first}:end_frame={first + count},"
            f"setpts=PTS-STARTPTS,scale={spec.height * 16 // 9}:{spec.height}:out_range=tv,"
            f"format=yuv420p,setsar=1[s{n}];"
            for n, (_, first, count) in enumerate(shots)
        )
        graph += "".join(f"[s{n}]" for n in range(len(shots)))
        graph += f"concat={len(shots)},settb=1/{FPS},setpts=N"
        frame_count = sum(count for *_, count in shots)
        arguments = ["-filter_complex", graph, "-an", "-r", FPS, "-frames:v", frame_count]
        arguments += "-g", spec.gop_length, *COLOR_OPTIONS.split()
        name = f"parts/{_compute_digest([shots, spec.height, spec.codec, spec.gop_length])}.mp4"
        return self._build_cached(
            name,
            lambda output: _run_ffmpeg(*inputs, *arguments, *ENCODERS[spec.codec].split(), output),
        )

    def _build_video(self, spec: InputSpec, output: Path) -> None:
        print(f"building {spec}", file=sys.stderr)
        gops = self._plan_gops(spec)
        with ThreadPoolExecutor(cpu_count()) as pool:
            parts = {gop: pool.submit(self._encode_gop, spec, gop) for gop in dict.fromkeys(gops)}
        # Explicit durations, because MP4 rounds its own to milliseconds and the error accumulates.
        entry = f"file parts/{{}}\nduration {spec.gop_length / FPS:.6f}\n"
        playlist = "".join(entry.format(parts[gop].result().name) for gop in gops)
        playlist_path = self._build_cached(
            f"{_compute_digest(playlist)}.txt", lambda path: path.write_text(playlist)
        )
        noise = ("-f", "lavfi", "-i", "anoisesrc=d=10:c=pink:a=0.05:seed=0", "-ac", 2)
        audio_path = self._build_cached(
            "parts/sound.opus" if spec.codec == "vp9" else "parts/sound.aac",
            lambda path: _run_ffmpeg(*noise, path),
        )
        inputs = "-f", "concat", "-i", playlist_path, "-stream_loop", -1, "-i", audio_path
        _run_ffmpeg(*inputs, "-t", spec.frame_count / FPS, "-c", "copy", output)

    def _build_from_video(self, spec: InputSpec, output: Path) -> None:
        if spec.kind == "labeled":
            for label, fraction in ("violent", 1), ("nonviolent", 0):
                clips = replace(spec, kind="clips", violent_fraction=fraction)
                copytree(self.get_path(clips), output / label)
            return
        source = ("-i", self.get_path(replace(spec, kind="video")))
        if spec.kind == "photo":
            _run_ffmpeg(*source, "-frames:v", 1, "-q:v", 3, output)
            return
        output.mkdir()
        if spec.kind == "photos":
            _run_ffmpeg(*source, "-vf", "fps=8", "-q:v", 3, output / "%04d.jpg")
        else:
            muxer = "-f", "segment", "-segment_time", 2, "-segment_time_delta", 0.1
            _run_ffmpeg(*source, "-c", "copy", *muxer, "-reset_timestamps", 1, output / "%04d.mp4")
