"""What a report records for an appeal: the release, the times, the hashes and the redactions."""

import hashlib
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.cli import app
from vidmod.report import Segment
from vidmod.report.review_decisions import get_utc_now
from vidmod.utils.files import hash_file


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (64, 48), "white").save(path := tmp_path / "photo.png")
    return path


def test_report_has_the_release_the_times_and_both_hashes(photo, tmp_path):
    start, output = get_utc_now(), tmp_path / "out.png"
    report = vidmod.blur(photo, output, detect="none", hide="0-1", style="fill")
    assert report.vidmod_version == report.output.vidmod_version == vidmod.__version__
    assert start <= report.scanned <= report.output.rendered <= datetime.now(UTC)
    assert report.sha256 == hashlib.sha256(photo.read_bytes()).hexdigest()
    assert report.output.sha256 == hashlib.sha256(output.read_bytes()).hexdigest() != report.sha256


def test_render_keeps_the_time_and_the_release_of_the_scan(photo, tmp_path):
    scan = {"vidmod_version": "0.0.1", "scanned": datetime(2020, 1, 1, tzinfo=UTC)}
    report = vidmod.scan(photo, detect="none").replace(**scan)
    result = vidmod.render(photo, report, tmp_path / "out.png")
    assert result.model_dump(include=set(scan)) == scan
    assert result.output.vidmod_version == vidmod.__version__


@pytest.mark.parametrize("name", ["final.json", "scan.json"])
def test_saved_report_reproduces_the_manual_redactions(tmp_path, monkeypatch, name):
    video = clips.write_video(tmp_path / "in.mp4", 0.6)
    vidmod.scan(video, detect="none").save(tmp_path / "scan.json")
    monkeypatch.chdir(tmp_path)
    arguments = f"render in.mp4 scan.json -o out.mp4 --report {name} --style fill"
    arguments += " --hide 0-0.2@0,0,0.5,1 --follow 0.1@0.6,0.2,0.9,0.6"
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    saved = vidmod.Report.load(name)
    assert [s.status for s in saved.segments] == ["manual", "manual"]
    assert (saved.input, saved.folder) == ("in.mp4", str(tmp_path))
    assert saved.output.sha256 == hash_file(tmp_path / "out.mp4")
    assert bool(vidmod.Report.load("scan.json").segments) == (name == "scan.json")
    vidmod.render(video, name, "again.mp4")
    expected, actual = (clips.read_frames(tmp_path / n) for n in ("out.mp4", "again.mp4"))
    assert expected[0][:, :70].max() < 10 and np.array_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "force", "code"),
    [
        ("other.json", False, "output_exists"),
        ("photo.png", True, "output_is_input"),
        ("./out.png", True, "report_is_output"),
        (".", True, "not_regular_file"),
        ("other.json/report.json", True, "write_failed"),
    ],
)
def test_unwritable_report_is_refused_before_the_render(photo, tmp_path, name, force, code):
    (tmp_path / "other.json").write_text("{}")
    report, before = vidmod.scan(photo, detect="none"), sorted(tmp_path.iterdir())
    with raises_code(code):
        location = f"{tmp_path}/{name}"
        vidmod.render(photo, report, tmp_path / "out.png", save_report=location, force=force)
    assert sorted(tmp_path.iterdir()) == before


def test_rejection_by_a_handwritten_report_is_saved_with_the_input_hash(photo, tmp_path):
    segment = Segment(category="weapons", start=0, end=1, action="reject")
    report = vidmod.Report(input="photo.png", verdict="flagged", segments=[segment])
    with raises_code("rejected"):
        vidmod.render(photo, report, tmp_path / "out.png", save_report=tmp_path / "final.json")
    saved = vidmod.Report.load(tmp_path / "final.json")
    assert (saved.decision, saved.output, saved.sha256) == ("reject", None, hash_file(photo))
