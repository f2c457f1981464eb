import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests import clips
from tools.benchmarks import quality
from tools.benchmarks.inputs import InputCache, InputSpec
from tools.benchmarks.timing import TOOLS_DIRECTORY, BenchmarkError, ResourceUsage, measure_command
from vidmod import blur

pytestmark = pytest.mark.slow
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs an ffmpeg binary")


@pytest.fixture
def footage(tmp_path):
    """A bright fight, and a dark harmless clip."""
    for name, level in ("fight_720p", 200), ("street", 40):
        pixels = np.full((120, 160, 3), level, np.uint8)
        clips.write_video(
            tmp_path / f"{name}.mp4", 1, draw=lambda index, size, pixels=pixels: pixels
        )
    return tmp_path


@needs_ffmpeg
@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9"])
def test_a_built_video_matches_its_spec(footage, codec):
    spec = InputSpec(5, height=72, violent_fraction=0.2, codec=codec, gop_length=50)
    path = InputCache(footage, footage / "cache").get_path(spec)
    bright = [index for index, frame in enumerate(clips.read_frames(path)) if frame.mean() > 120]
    assert bright == spec.violent_frames == list(range(60, 90))
    assert clips.read_times(path) == pytest.approx(np.arange(150) / 30, abs=0.002)
    assert clips.read_packets(path, "audio")


def test_cpu_time_includes_child_processes(tmp_path):
    child = "import time\nwhile time.process_time() < 0.3: pass"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert measure_command([sys.executable, "-c", parent], tmp_path / "run").cpu_seconds >= 0.3


def test_a_failed_command_raises_with_its_last_error_line(tmp_path):
    with pytest.raises(BenchmarkError, match="status 1: no such model"):
        measure_command(
            [sys.executable, "-c", "raise SystemExit('no such model')"], tmp_path / "run"
        )


def test_extrapolation_counts_startup_once():
    one_second, three_seconds = ResourceUsage(5 + 2, 5 + 4, 100), ResourceUsage(5 + 6, 5 + 12, 110)
    assert three_seconds.extrapolate(one_second, (61 - 3) / 2) == (5 + 122, 5 + 244, 110)


def test_ssim_excludes_the_mask_and_copied_frames(tmp_path):
    source = clips.write_video(tmp_path / "in.mp4", 3)
    blurred = clips.write_video(
        tmp_path / "soft.mp4", 3, draw=lambda index, size: cv2.blur(clips.make_image(index), (5, 5))
    )
    report = blur(source, detect="none", hide="1.2-1.8@0,0,0.5,1", style="fill")
    comparison = quality.compare_outputs(report, *map(str, [source, report.output.path, blurred]))
    assert 15 <= comparison.reencoded_count <= 25
    assert comparison.ssim > 0.97
    assert comparison.baseline_ssim < 0.8


@needs_ffmpeg
def test_the_table_reports_cases_that_were_not_measured(footage):
    options = ["--seconds", "0.5", "--repeat", "1", "--model", "offline", "--cache", footage / "c"]
    command = [
        sys.executable,
        Path(TOOLS_DIRECTORY, "bench.py"),
        "headline",
        "vgg16",
        "--footage",
        footage,
    ]
    result = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    header, _, headline, vgg16 = (line.split("|")[1:-1] for line in result.stdout.splitlines()[2:])
    row = {name.strip(): cell.strip() for name, cell in zip(header, headline, strict=True)}
    assert row["Baseline"] == "ffmpeg re-encode"
    assert (
        "too few frames were redacted" in row["Target"]
    )  # flat colors are not detected as violence
    assert "0 of 15 frames re-encoded" in row["Notes"]
    assert (len(vgg16), vgg16[-1].strip()) == (len(header), "not measured: needs --vgg16")
    assert result.returncode == 1
