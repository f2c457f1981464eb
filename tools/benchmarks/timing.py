"""Measures the time and memory of a subprocess.

A child's peak RSS starts at its parent's, so this module and bench.py import no large library.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

TOOLS_DIRECTORY = Path(__file__).resolve().parents[1]
ENVIRONMENT = {
    # Inherited thread limits would slow some of the programs and not others.
    **{name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")},
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    "PYTHONDONTWRITEBYTECODE": "",  # an installed package has cached bytecode
    "PYTHONPATH": os.pathsep.join(filter(None, [str(TOOLS_DIRECTORY), os.getenv("PYTHONPATH")])),
    "ORT_DISABLE_TELEMETRY": "1",
}


class BenchmarkError(Exception):
    """A case could not be measured."""


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # of the process and its children
    megabytes: float  # the peak RSS of the largest of those processes

    @classmethod
    def from_median(cls, runs: Sequence[ResourceUsage]) -> ResourceUsage:
        return cls(*map(median, zip(*runs, strict=True)))

    def extrapolate(self, shorter: ResourceUsage, steps: float) -> ResourceUsage:
        """Extend the line from `shorter` to `self` by `steps`, so startup is counted once."""
        wall_seconds, cpu_seconds, _ = (
            a + (a - b) * steps for a, b in zip(self, shorter, strict=True)
        )
        return ResourceUsage(wall_seconds, cpu_seconds, self.megabytes)


def measure_command(command: Sequence[str], directory: Path) -> ResourceUsage:
    """Run `command` in the new `directory`, and save its `stdout` and `stderr` there."""
    directory.mkdir()
    with (
        (directory / "stdout").open("w") as stdout_file,
        (directory / "stderr").open("w") as stderr_file,
    ):
        started = time.perf_counter()
        try:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=stdout_file,
                stderr=stderr_file,
            )
        except FileNotFoundError:
            raise BenchmarkError(f"{command[0]} is not installed") from None
        _, status, rusage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        last_line = (directory / "stderr").read_text().splitlines()[-1:]
        summary = f"{Path(command[0]).name} exited with status {process.returncode}:"
        raise BenchmarkError(" ".join([summary, *last_line]))
    unit = 1 if sys.platform == "darwin" else 1024
    return ResourceUsage(
        wall_seconds, rusage.ru_utime + rusage.ru_stime, rusage.ru_maxrss * unit / 1e6
    )
