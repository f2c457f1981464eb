"""The lists for Kodi and mpv. Real mpv plays the latter."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips, reports
from tests.assertions import raises_code
from vidmod.export.convert import export_file, export_text
from vidmod.options.categories import BLOCKLIST, MODEL_CATEGORIES
from vidmod.options.policy import Policy
from vidmod.report import Segment

FPS, SECONDS, LEVEL_STEP = 5, 8, 5
MUTE = {"sound": "mute", "keep_clear": (0, 0, 1, 1)}


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("films") / "é, 100%; a=b!.mp4"
    return clips.write_video(path, SECONDS, size=(64, 48), fps=FPS, draw=clips.draw_gray_level)


def mark_ranges(path, *ranges):
    segments = [Segment(category="manual", start=a, end=b, **fields) for a, b, fields in ranges]
    return vidmod.scan(path, detect="none", hide=segments)


def play_with_mpv(report, directory):
    """Return the indices of the frames that mpv shows, and whether each 0.1 s has sound."""
    if not shutil.which("mpv"):
        pytest.skip("needs mpv")
    export_file(report, "mpv", directory / "film.edl")
    options = "--no-config --untimed --vo=image --vo-image-format=png --ao=pcm --ao-pcm-file=audio"
    options += " --ao-pcm-waveheader=no --audio-format=s16 --audio-samplerate=8000"
    command = ["mpv", *options.split(), "--audio-channels=mono", "--framedrop=no", "film.edl"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=60)
    levels = [np.mean(Image.open(p).convert("RGB")) for p in sorted(directory.glob("*.png"))]
    samples = np.fromfile(directory / "audio", np.int16)
    blocks = samples[: len(samples) // 800 * 800].reshape(-1, 800)
    return [round((level - 20) / LEVEL_STEP) for level in levels], abs(blocks).mean(axis=1) > 1000


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_mpv_skips_hidden_frames_and_mutes_without_skipping(film, suffix, tmp_path):
    if suffix == ".mkv":
        film = clips.run_ffmpeg("-i", film, "-c copy -output_ts_offset 3", tmp_path / "film.mkv")
    report = mark_ranges(film, (0, 1, MUTE), (2.3, 3.5, {}), (5, 6, MUTE))
    indices, has_sound = play_with_mpv(report, tmp_path)
    assert indices == [*range(11), *range(19, FPS * SECONDS)]  # frames 11 to 17 are hidden
    # The skip takes 1.6 s, so the second mute is from 3.4 s to 4.4 s.
    assert not has_sound[:9].any() and not has_sound[35:43].any()
    assert has_sound[11:33].all() and has_sound[45:62].all()


def test_kodi_edits_neither_overlap_nor_touch(film):
    ranges = (1, 2, {}), (1.5, 3, {"action": "reject"}), (2, 5, MUTE), (5, 6, {"action": "flag"})
    report = mark_ranges(film, *ranges, (7, 7.5, {"style": "card"}))
    assert export_text(report, "kodi") == "0.800 3.200 0\n3.202 4.998 1\n6.800 8.000 0\n"


def test_mute_rule_exports_a_mute(film):
    report = reports.create_scored_report(film, (3, 4, 0.9))
    report = vidmod.decide(report, policy={"categories": {"violence": "mute"}})
    [(start, end, action)] = map(str.split, export_text(report, "kodi").splitlines())
    assert float(start) <= 3 and float(end) > 3.99 and action == "1"


def test_lists_that_cannot_be_played_are_refused(film):
    with raises_code("nothing_to_play"):
        export_text(mark_ranges(film, (0, SECONDS, {})), "mpv")
    with raises_code("not_video"):
        export_text(vidmod.scan(clips.make_image(), detect="none"), "kodi")


def test_family_preset_rejects_nothing():
    rules = Policy.load("family").get_rules([*MODEL_CATEGORIES, BLOCKLIST, "custom"])
    assert {rule.action for rule in rules.values()} == {"flag", "cover"}
    assert rules["nudity"].style == rules[BLOCKLIST].style == "cut"
