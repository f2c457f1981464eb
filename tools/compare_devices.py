"""Scan the same inputs on the CPU and on CUDA, as whole processes, and compare time and verdicts.

    python tools/compare_devices.py clips/ --detect all

Every argument goes to `vidmod scan`. Each device first scans a sample, to compile its models.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import TOOLS_DIRECTORY, ResourceUsage, measure_command

SAMPLE = TOOLS_DIRECTORY.parent / "samples/brawl.mp4"


def run_scan(arguments: list[str], device: str) -> tuple[ResourceUsage, list[dict]]:
    command = [sys.executable, "-m", "vidmod", "scan", "--json", "--device", device]
    with TemporaryDirectory() as root:
        measure_command([*command, str(SAMPLE), "--detect", "all"], Path(root, "warm"))
        usage = measure_command([*command, *arguments], directory := Path(root, "timed"))
        return usage, list(map(json.loads, (directory / "stdout").read_text().splitlines()))


def get_categories(report: dict) -> set[str]:
    return {segment["category"] for segment in report["segments"]}


def main() -> None:
    arguments = [str(Path(a).absolute()) if Path(a).exists() else a for a in sys.argv[1:]]
    (cpu_cost, cpu_reports), (cuda_cost, cuda_reports) = (
        run_scan(arguments, "cpu"),
        run_scan(arguments, "cuda"),
    )
    pairs = list(zip(cpu_reports, cuda_reports, strict=True))
    errors = [max(abs(a["scores"][c] - b["scores"][c]) for c in a["scores"]) for a, b in pairs]
    for name, usage in ("cpu", cpu_cost), ("cuda", cuda_cost):
        print("{}: {:.1f} s, {:.1f} CPU s, {:.0f} MB".format(name, *usage))
    equal_count = sum(get_categories(a) == get_categories(b) for a, b in pairs)
    print(f"same categories in {equal_count} of {len(pairs)}")
    print(f"peak score error per file: mean {sum(errors) / len(errors):.3f}, max {max(errors):.3f}")
    for a, b in pairs:
        for category in get_categories(a) ^ get_categories(b):
            print(f"{a['input']}: {category} {a['scores'][category]}, {b['scores'][category]}")


if __name__ == "__main__":
    main()
