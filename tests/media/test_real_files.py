"""Real footage in many formats, verified by a checker that shares no code with vidmod."""

import importlib.util
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import av
import numpy as np
import pytest

import vidmod
from tests import clips
from tests.conftest import ROOT
from vidmod.errors import InputError

pytestmark = [pytest.mark.model, pytest.mark.slow, pytest.mark.usefixtures("cache_inference")]

SHARED = ROOT.parent / "shared"
BOX = (0.375, 0.25, 0.5, 0.75)
GREEN = (0, 255, 0)


@cache
def import_tool(name):
    spec = importlib.util.spec_from_file_location(name, SHARED / "tools" / f"{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def list_cases(expect, *, images):
    cases = import_tool("make_awkward").CASES if (SHARED / "tools").is_dir() else []
    suffixes = (".jpg", ".png", ".gif", ".webp")
    return [c.file for c in cases if c.expect == expect and c.file.endswith(suffixes) == images]


@pytest.fixture(scope="module")
def build_edge_case(shared, tmp_path_factory):
    """A function that returns the path of an edge case, which it generates on first use."""
    if not shutil.which("ffmpeg"):
        pytest.skip("the generator and the checker need ffmpeg")
    generator = import_tool("make_awkward")
    directory, work_directory = map(tmp_path_factory.mktemp, ("awkward", "awkward-inputs"))
    generator.prepare(shared / "data/hd/fight_720p.mp4", work_directory)

    @cache
    def build_case(name):
        [case] = [case for case in generator.CASES if case.file == name]
        assert generator.build(case, work_directory, directory / name) is None
        return directory / name

    return build_case


@pytest.fixture(scope="module")
def baseline_report(build_edge_case):
    return vidmod.scan(build_edge_case("plain.mp4"))


def check_fidelity(source, *outputs):
    """Return, for each output, the checker's errors and its frame comparison with `source`."""
    checker = import_tool("check_fidelity")
    before = checker.Media(source)

    def run(output):
        after = checker.Media(output)
        results = [checker.compare(before.videos[0], track) for track in after.videos]
        return list(checker.check(before, after, results)), results[0]

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, outputs))


def fill_box(source, output, start, end):
    time_range = f"{start:.3f}-{end:.3f}@{','.join(map(str, BOX))}"
    return vidmod.blur(source, output, detect="none", hide=time_range, style="fill", color=GREEN)


def assert_box_is_green(output, time):
    """Decode with the ffmpeg program, so that an orientation error in vidmod cannot cancel out."""
    command = ["ffmpeg", "-v", "error", "-i", f"file:{output}", "-map", "0:v:0", "-s", "64x64"]
    command += ["-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    raw = subprocess.run(command, capture_output=True, check=True).stdout
    index = np.searchsorted(np.sort(clips.read_times(output)), time, "right") - 1
    frame = np.frombuffer(raw, np.uint8).reshape(-1, 64, 64, 3)[index].astype(int)
    red, green, blue = median = np.median(clips.crop_image(frame, BOX), (0, 1))
    assert green > max(red, blue) + 15  # pale in HDR, which FFmpeg does not tone-map
    is_green = abs(frame - median).max(2) < (green - max(red, blue)) / 2
    assert clips.crop_image(is_green, BOX).mean() > 0.95
    assert is_green.mean() < 0.13


@pytest.mark.parametrize("name", list_cases("ok", images=False))
def test_edge_case_video_is_redacted_faithfully(build_edge_case, baseline_report, tmp_path, name):
    source = build_edge_case(name)
    filled, detected = (tmp_path / f"{kind}{source.suffix}" for kind in ("hidden", "detected"))
    report = vidmod.blur(source, detected)
    duration = report.media.duration
    fill_box(source, filled, 0.4 * duration, 0.6 * duration)
    assert_box_is_green(filled, duration / 2)

    (errors, _), (more_errors, result) = check_fidelity(source, filled, detected)
    assert errors + more_errors == []
    if duration >= 2:
        assert report.verdict == baseline_report.verdict == "flagged"
        assert any(result.changed)
        assert report.longest_gap <= max(0.25, np.diff(clips.read_times(source)).max() + 0.125)


@pytest.mark.parametrize("name", list_cases("ok", images=True))
def test_edge_case_image_is_redacted_faithfully(build_edge_case, tmp_path, read_samples, name):
    source = build_edge_case(name)
    report = fill_box(source, output := tmp_path / name, 0, 1)
    assert vidmod.scan(source).checked
    assert output.read_bytes()[:3] == source.read_bytes()[:3]
    before, after = read_samples(source, None)[0], read_samples(output, None)[0]
    assert [frame.time for frame in after] == [frame.time for frame in before]
    assert after[0].size == (report.media.width, report.media.height) == (320, 240)
    assert clips.measure_error(after[0].to_rgb(1, 1, BOX), [150] if "grey" in name else GREEN) < 4
    rest = (0.52, 0, 1, 1)
    assert (
        clips.measure_error(after[0].to_rgb(150, 240, rest), before[0].to_rgb(150, 240, rest)) < 1.5
    )


@pytest.mark.parametrize("name", ["fight_720p.mp4", "fight_1080p.mp4"])
def test_hd_fight_is_redacted_faithfully(shared, tmp_path, name):
    vidmod.blur(shared / "data/hd" / name, tmp_path / name)
    [(errors, result)] = check_fidelity(shared / "data/hd" / name, tmp_path / name)
    assert errors == []
    assert all(result.changed[len(result.changed) // 2 :])


@pytest.mark.parametrize("name", list_cases("error", images=False))
def test_corrupt_file_produces_no_output(build_edge_case, tmp_path, name):
    source = build_edge_case(name)
    with pytest.raises(InputError, match=name):
        vidmod.blur(source, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "source", sorted(SHARED.glob("data/devices/*.[mMw][pOoe]*")), ids=lambda path: path.name
)
def test_device_recording_is_redacted_faithfully(shared, tmp_path, source):
    filled, copied = (tmp_path / f"{kind}{source.suffix}" for kind in ("hidden", "copied"))
    duration = vidmod.scan(source).media.duration
    fill_box(source, filled, 0.4 * duration, 0.6 * duration)
    assert_box_is_green(filled, duration / 2)
    written = vidmod.blur(source, copied, detect="none").output

    (errors, _), (more_errors, result) = check_fidelity(source, filled, copied)
    assert errors + more_errors == []
    if "mvhevc" in source.name:
        assert "second view" in written.dropped
    else:
        assert (written.method, result.identical) == ("copied", len(result.changed))
    if "dolby" in source.name:
        with av.open(filled) as container:
            assert all("DOVI_METADATA" in frame.side_data for frame in container.decode(video=0))
    for output in (filled, copied):
        with av.open(output) as container:
            assert "location" not in str(container.metadata)
