import json
import shutil

import pytest

from tests import clips
from tests.conftest import ROOT

BRAWL, HARMLESS = ROOT / "samples/brawl.mp4", ROOT / "samples/harmless.mp4"
BRAWL_PHOTO = ROOT / "samples/brawl.jpg"


@pytest.mark.model
def test_blur_redacts_violence_and_prints_a_summary(tmp_path, cli):
    source = shutil.copy(BRAWL, tmp_path)
    result = cli("blur", source, "--style", "fill", "--color", "#00ff00")
    assert (result.returncode, result.stderr) == (0, "")
    assert all(word in result.stdout for word in ("flagged", "violence", "brawl.blurred.mp4"))
    frames = clips.read_frames(tmp_path / "brawl.blurred.mp4")
    centers = [clips.crop_image(frame, (0.45, 0.45, 0.55, 0.55)) for frame in frames]
    # The mask follows the fighters, so it may leave a corner of the center visible.
    hidden = [(abs(center - [0, 255, 0]).max(axis=2) < 40).mean() > 0.5 for center in centers]
    hidden_during_fight = [
        h for h, time in zip(hidden, clips.read_times(BRAWL), strict=True) if 2.7 <= time <= 6.4
    ]
    assert all(hidden_during_fight)
    assert not hidden[0]

    rerun = cli("blur", source)
    assert rerun.returncode == 1
    assert "--force" in rerun.stderr


@pytest.mark.model
def test_scan_prints_json_lines_and_continues_after_an_invalid_input(tmp_path, cli):
    (tmp_path / "bad.mp4").write_text("This link has expired.")
    result = cli("scan", "--json", "--check", tmp_path / "bad.mp4", BRAWL_PHOTO, HARMLESS)
    verdicts = {r["input"]: r["verdict"] for r in map(json.loads, result.stdout.splitlines())}
    assert verdicts == {
        str(tmp_path / "bad.mp4"): "error",
        str(BRAWL_PHOTO): "flagged",
        str(HARMLESS): "clean",
    }
    assert result.returncode == 1


@pytest.mark.model
def test_check_exits_with_3_unless_clean(cli):
    assert [cli("scan", "--check", path).returncode for path in (BRAWL_PHOTO, HARMLESS)] == [3, 0]


def test_check_fails_an_input_that_was_not_checked(cli):
    assert cli("scan", "--check", "--detect", "none", HARMLESS).returncode == 3


def test_render_applies_a_manually_edited_report(tmp_path, cli):
    source, report_path = clips.write_video(tmp_path / "in.mp4", 2), tmp_path / "report.json"
    assert "unchecked" in cli("scan", source, "--detect", "none", "--report", report_path).stdout
    region = {"keyframes": [{"time": 0, "box": [0, 0, 0.5, 1]}]}
    segments = [{"category": "violence", "start": 1, "end": 2, "regions": [region]}]
    report_path.write_text(json.dumps(json.loads(report_path.read_text()) | {"segments": segments}))
    assert cli("render", source, report_path).returncode == 0
    frames = clips.read_frames(tmp_path / "in.blurred.mp4")
    assert (
        clips.measure_detail(frames[30], (0, 0, 0.45, 1))
        < 3
        < clips.measure_detail(frames[30], (0.6, 0, 1, 1))
    )
    assert clips.measure_detail(frames[10], (0, 0, 0.45, 1)) > 10


@pytest.mark.parametrize(
    "arguments",
    [
        "--threshold 5",
        "--kernel 0",
        "--kernel big",
        "--jobs 0",
        "--style smudge",
        "--color green",
        "--hide 3-1",
        "--hide 1-2@0.5,0,0.2,1",
        "--detect nudty",
        "--detect none,violence",
        "--model ofline",
        "--policy strikt",
        "--report clip.mp4",
    ],
)
def test_invalid_option_prints_one_line_and_exits_with_2(tmp_path, cli, arguments):
    result = cli("blur", HARMLESS, "-o", tmp_path / "out.mp4", *arguments.split())
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert arguments.split()[0][2:] in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("audio", ["aac", None])
def test_manual_redaction_summary_says_muted_only_if_there_is_audio(tmp_path, cli, audio):
    source = clips.write_video(tmp_path / "in.mp4", 1, audio=audio)
    options = "--detect", "none", "--hide", "-0:00.5", "--sound", "mute", "--style", "fill"
    result = cli("blur", source, *options, "--report", tmp_path / "report.json")
    assert result.stdout.startswith(f"{source}: redacted manually (no detector ran)\n  found ")
    assert ("muted" in result.stdout) == bool(audio)
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "unchecked"
    frames = clips.read_frames(tmp_path / "in.blurred.mp4")
    assert frames[0].max() < 10 < frames[-1].max()


@pytest.mark.slow
def test_errors_of_worker_processes_name_flags(tmp_path, cli):
    sources = [clips.write_video(tmp_path / name, 0.2) for name in ("a.mp4", "b.mp4")]
    result = cli("scan", *sources, "--detect", "none", "--max-pixels", 9, "--json", "--jobs", 1)
    reasons = [json.loads(line)["reason"] for line in result.stdout.splitlines()]
    assert ["--max-pixels" in reason for reason in reasons] == [True, True]
    assert result.stderr.count("--max-pixels") == 2
