"""Time vidmod and baseline programs as whole processes, and print a Markdown table.

    python tools/bench.py                      # the headline: blur against an ffmpeg re-encode
    python tools/bench.py all --repeat 1
    python tools/bench.py scan clip --model offline --seconds 10

Inputs are built once from --footage: 16:9 MP4 files, of which those named fight* are violent.
They are scaled to each size, at 30 frames a second, and given an audio track. Requires ffmpeg.
The cases are in tools/benchmarks/cases.py.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from benchmarks.cases import BLUR, CASES, Case
from benchmarks.inputs import FPS, InputCache, InputSpec
from benchmarks.timing import TOOLS_DIRECTORY, BenchmarkError, ResourceUsage, measure_command

COLUMNS = ("Case", "Input", "Wall s", "CPU s", "Peak MB", "Baseline", "Baseline wall s",
           "Baseline CPU s", "Baseline MB", "Speedup", "CPU speedup", "Target",
           "Notes")  # fmt: skip
QUALITY = "python -m benchmarks.quality"


@cache
def get_encoder_options(codec: str) -> list[str]:
    """Return vidmod's encoder settings for `codec` as ffmpeg options, without importing vidmod."""
    script = "import json, vidmod.media.write.encode as e; print(json.dumps(e.ENCODERS))"
    name, settings = json.loads(subprocess.check_output([sys.executable, "-c", script]))[codec]
    if codec != "vp9":
        settings["bf"] = "3"  # vidmod adds this for a source with B-frames, as these have
    options = (argument for key, value in settings.items() for argument in (f"-{key}:v", value))
    return ["-c:v", name, *options]


class CaseRunner:
    """Runs one case. Each command gets its own subdirectory of `temporary_directory`."""

    def __init__(
        self, case: Case, inputs: InputCache, args: argparse.Namespace, temporary_directory: Path
    ) -> None:
        self.case, self.inputs, self.args = case, inputs, args
        self.spec = case.spec
        # A labeled input is never shortened, as it must fill three dataset splits.
        if case.spec and args.seconds and case.spec.kind != "labeled":
            self.spec = replace(case.spec, seconds=min(case.spec.seconds, args.seconds))
        self._directories = (temporary_directory / str(number) for number in count())

    def run_command(self, template: str, spec: InputSpec | None) -> tuple[ResourceUsage, Path]:
        source = self.inputs.get_path(spec) if spec else Path()
        values = vars(self.args) | {"tools": TOOLS_DIRECTORY}
        values |= {"input": source, "suffix": source.suffix}
        command = []
        for argument in shlex.split(template):
            if argument == "{encoder}":
                command += get_encoder_options(spec.codec)
            else:
                command.append(argument.format_map(values))
        directory = next(self._directories)
        return measure_command(command, directory), directory

    def run_previous(self, template: str, spec: InputSpec | None) -> ResourceUsage:
        """Run the vidmod command `template` with `--previous`, which must import its own source."""
        template = "env PYTHONPATH= {previous}" + template.removeprefix("vidmod")
        return self.run_command(template, spec)[0]

    def run_baseline(self) -> tuple[ResourceUsage, Path]:
        baseline, spec = self.case.baseline, self.spec
        if not baseline.excerpt_seconds or spec.seconds <= baseline.excerpt_seconds:
            return self.run_command(baseline.command, spec)
        short, long = (
            replace(spec, seconds=baseline.excerpt_seconds * fraction) for fraction in (1 / 3, 1)
        )
        short_usage, _ = self.run_command(baseline.command, short)
        long_usage, directory = self.run_command(baseline.command, long)
        steps = (spec.frame_count - long.frame_count) / (long.frame_count - short.frame_count)
        return long_usage.extrapolate(short_usage, steps), directory

    def measure_row(self) -> list[str]:
        case, spec = self.case, self.spec
        if case.setup:
            self.run_command(case.setup, spec)
        runs, baseline_runs, previous_runs = [], [], []
        for _ in range(self.args.repeat):  # interleaved, so that drifting load affects both
            if case.baseline:
                baseline_runs.append(self.run_baseline())
            if self.args.previous and case.command.startswith("vidmod "):
                previous_runs.append(self.run_previous(case.command, spec))
            runs.append(self.run_command(case.command, spec))
        usage = ResourceUsage.from_median([usage for usage, _ in runs])
        directory = runs[-1][1]
        reports = [json.loads(f"{{{line}") for line in read_output_lines(directory, "{")]
        baseline_directory = baseline_runs[-1][1] if baseline_runs else None
        notes = self.collect_notes(usage, reports, directory, baseline_directory)
        if previous_runs:
            previous = format_usage(ResourceUsage.from_median(previous_runs))
            notes.append("previous: {} s, {} CPU s, {} MB".format(*previous))
        baseline_cells, speedup = [""] * 6, None
        if case.baseline:
            baseline = ResourceUsage.from_median([usage for usage, _ in baseline_runs])
            speedup = baseline.wall_seconds / usage.wall_seconds
            name = case.baseline.name
            if case.baseline.excerpt_seconds and case.baseline.excerpt_seconds < spec.seconds:
                name += f" (extrapolated from {case.baseline.excerpt_seconds:g} s)"
            cpu_speedup = baseline.cpu_seconds / usage.cpu_seconds
            baseline_cells = [name, *format_usage(baseline), f"{speedup:.2f}", f"{cpu_speedup:.2f}"]
        target_summary = describe_targets(case, usage, speedup)
        # A missed detection skips re-encoding, which would inflate the speedup.
        if target_summary and reports:
            redacted_count = len(get_redacted_frames(spec, reports[0]))
            if redacted_count < 0.9 * len(spec.violent_frames):
                target_summary += " (but too few frames were redacted for a valid result)"
        return [*format_usage(usage), *baseline_cells, target_summary, "; ".join(notes)]

    def collect_notes(
        self, usage: ResourceUsage, reports: list, directory: Path, baseline_directory: Path | None
    ) -> list[str]:
        spec, notes = self.spec, read_output_lines(directory, "note: ")
        if spec and spec.kind == "video":
            source = self.inputs.get_path(spec)
            notes += [describe_coverage(spec, report) for report in reports]
            paths = {"input": source, "output": directory / f"output{source.suffix}"}
            if baseline_directory and not self.case.baseline.excerpt_seconds:
                paths["ffmpeg's"] = baseline_directory / f"baseline{source.suffix}"
            if paths["output"].exists():
                notes.append(
                    ", ".join(f"{k} {p.stat().st_size / 1e6:.1f} MB" for k, p in paths.items())
                )
            if self.case.ssim:
                files = shlex.join(map(str, [directory / "stdout", *paths.values()]))
                _, quality_directory = self.run_command(f"{QUALITY} {files}", None)
                notes += read_output_lines(quality_directory, "note: ")
        elif reports:
            flagged = sum(report["verdict"] == "flagged" for report in reports)
            rate = len(reports) / usage.wall_seconds
            notes.append(f"{flagged} of {len(reports)} flagged, {rate:.1f} a second")
        if reports and spec.kind in ("video", "clips"):
            notes.append(
                f"{spec.seconds / usage.wall_seconds:.1f}x real time,"
                f" {1000 * usage.cpu_seconds / spec.seconds:.0f} core-hours per 1,000 hours"
            )
        return notes


def read_output_lines(directory: Path, prefix: str) -> list[str]:
    """Return the lines of `directory`/stdout that start with `prefix`, without it."""
    lines = (directory / "stdout").read_text().splitlines()
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]


def get_redacted_frames(spec: InputSpec, report: dict) -> set[int]:
    ranges = [
        (s["start"], s["end"]) for s in report["segments"] if s["action"] in ("blur", "cover")
    ]
    return {
        i for i in range(spec.frame_count) if any(start <= i / FPS < end for start, end in ranges)
    }


def describe_coverage(spec: InputSpec, report: dict) -> str:
    frames, violent = get_redacted_frames(spec, report), set(spec.violent_frames)
    return (
        f"{len(frames) / FPS:.1f} s {'hidden' if 'output' in report else 'to hide'}, including"
        f" {len(frames & violent) / FPS:.1f} of {len(violent) / FPS:.1f} s of violence"
    )


def format_usage(usage: ResourceUsage) -> list[str]:
    return [f"{usage.wall_seconds:.2f}", f"{usage.cpu_seconds:.1f}", f"{usage.megabytes:.0f}"]


def describe_targets(case: Case, usage: ResourceUsage, speedup: float | None) -> str:
    results = {}
    if case.min_speedup:
        results[f"{case.min_speedup:.3g}x"] = speedup >= case.min_speedup
    if case.max_seconds:
        results[f"{case.max_seconds:g} s"] = usage.wall_seconds <= case.max_seconds
    if case.max_megabytes:
        results[f"{case.max_megabytes:g} MB"] = usage.megabytes <= case.max_megabytes
    return ", ".join(f"{name} {'met' if is_met else 'missed'}" for name, is_met in results.items())


def parse_arguments() -> argparse.Namespace:
    def make_absolute(name: str) -> str:
        """Return the absolute path if `name` exists, as commands run in other directories."""
        return str(Path(name).absolute()) if Path(name).exists() else name

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    names = ", ".join(CASES)
    add("cases", nargs="*", default=["headline"], metavar="CASE", help=f"all, or any of: {names}")
    add("--repeat", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--seconds", type=float, help="shorten every input to this; targets are for full lengths")
    add("--model", type=make_absolute, default="default")
    add("--previous", type=make_absolute, help="the `vidmod` of another release, to time as well")
    add("--vgg16", type=make_absolute, help="a VGG16 from `vidmod train`, for reference and vgg16")
    add("--deface", type=make_absolute, default="deface", help="from `pip install deface`")
    add("--bucket", help="s3://BUCKET/PREFIX, where the s3 case may write")
    add("--footage", type=Path, default=Path("footage"), help="made by tools/bench_footage.py")
    add("--fights", default="fight*", help="which fights to use (default: %(default)s)")
    add("--cache", type=Path, default=Path(gettempdir(), "vidmod-bench"), help="for built inputs")
    add("--build", action="store_true", help="only build the inputs, and print their paths")
    args = parser.parse_args()
    args.cases = list(CASES) if args.cases == ["all"] else args.cases
    for name in set(args.cases) - CASES.keys():
        parser.error(f"unknown case {name!r}; see --help")
    if args.repeat < 1 or (args.seconds is not None and args.seconds <= 0):
        parser.error("--repeat and --seconds must be above 0")
    return args


def main() -> None:
    args = parse_arguments()
    inputs, failed = InputCache(args.footage, args.cache, args.fights), False
    if not args.build:
        print(f"Model: {args.model}. Median of {args.repeat}, on {os.cpu_count()} cores.\n")
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    warmed = set()
    for name in args.cases:
        with TemporaryDirectory() as temporary_directory:
            runner = CaseRunner(case := CASES[name], inputs, args, Path(temporary_directory))
            if args.build:
                print(name, inputs.get_path(runner.spec) if runner.spec else "")
                continue
            try:
                for option in ("vgg16", "bucket"):
                    if f"{{{option}}}" in str(case) and not vars(args)[option]:
                        raise BenchmarkError(f"needs --{option}")
                for model in ("{model}", "{vgg16}"):  # the first run downloads and compiles it
                    if model in case.command and model not in warmed:
                        warm_up = BLUR.replace("{model}", model), CASES["clip"].spec
                        runner.run_command(*warm_up)
                        if args.previous:
                            runner.run_previous(*warm_up)
                        warmed.add(model)
                row = runner.measure_row()
            except BenchmarkError as error:
                row, failed = [*[""] * (len(COLUMNS) - 3), f"not measured: {error}"], True
            print(f"| {' | '.join([name, str(runner.spec or ''), *row])} |", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
