"""Known media: the list file, matching under edits, and every interface that scans."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pdqhash
import pytest
from typer.testing import CliRunner

import vidmod
from tests import clips, reports
from tests.assertions import raises_code
from tests.serve.servers import Server
from vidmod.cli import app
from vidmod.jobs.run import run_archive
from vidmod.options.models import Options
from vidmod.pipeline.known_media import rescan_blocklist
from vidmod.pipeline.stages import can_reuse_scores
from vidmod.report.explanation import explain_decision
from vidmod.serve.keys import KeyStore
from vidmod.serve.queue import tasks
from vidmod.utils.files import get_fingerprint
from vidmod.utils.progress import ignore_progress

SIZE, FPS = (320, 240), 10
KNOWN_SEED, OTHER_SEED = 1, 2


def draw_scene(seed, index=0, size=SIZE):
    """Return a textured image that pans with `index`, and shares nothing with another `seed`."""
    generator = np.random.default_rng(seed)
    coarse, fine = (
        cv2.resize(generator.random((n, 2 * n), np.float32), (2 * SIZE[0], SIZE[1]), None, 0, 0, 2)
        for n in (10, 60)
    )
    gray = (20 + 170 * coarse + 45 * fine).clip(0, 255).astype(np.uint8)
    panned = gray[:, 3 * index : 3 * index + SIZE[0]]
    return cv2.cvtColor(cv2.resize(panned, size, interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)


def paste_known(background, index):
    background[50:170, 122:282] = draw_scene(KNOWN_SEED, index, (160, 120))
    return background


EDITS = {
    "scaled": lambda index: draw_scene(KNOWN_SEED, index, (128, 72)),
    "mirrored": lambda index: draw_scene(KNOWN_SEED, index)[:, ::-1],
    "border": lambda index: paste_known(np.full((240, 320, 3), 255, np.uint8), index),
    "inset": lambda index: paste_known(draw_scene(OTHER_SEED, 2 * index) // 2, index),
}


def write_video(path, seconds, draw):
    size = draw(0).shape[1::-1]
    return clips.write_video(
        path, seconds, size=size, fps=FPS, draw=lambda index, _: draw(index), audio=None
    )


def scan(source, blocklist, **keywords):
    return vidmod.scan(source, detect="none", blocklist=blocklist, **keywords)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def known_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("known") / "known.mp4"
    return write_video(path, 3, lambda index: draw_scene(KNOWN_SEED, index))


@pytest.fixture(scope="module")
def blocklist(known_video):
    vidmod.add_to_blocklist(path := known_video.with_name("known.txt"), known_video)
    return path


@pytest.fixture(scope="module")
def long_video(known_video):
    """Nine seconds, with frames 3 to 22 of the known video from 3.5 s to 5.5 s."""

    def draw_frame(index):
        is_known = 35 <= index < 55
        return draw_scene(KNOWN_SEED, index - 32) if is_known else draw_scene(OTHER_SEED, index)

    return write_video(known_video.with_name("long.mp4"), 9, draw_frame)


@pytest.mark.parametrize("edit", EDITS)
def test_edited_excerpt_and_still_are_rejected(blocklist, edit, tmp_path):
    excerpt = write_video(tmp_path / "excerpt.mp4", 1.5, lambda index: EDITS[edit](index + 7))
    for source in excerpt, np.ascontiguousarray(EDITS[edit](7)):
        report = scan(source, blocklist)
        [segment] = report.segments
        assert (segment.category, segment.start, report.decision) == ("blocklist", 0, "reject")
        assert segment.end == report.media.duration


def test_other_content_in_the_same_border_is_clean(tmp_path):
    first, second, black = np.full((3, 240, 320, 3), 255, np.uint8)
    first[60:180, 80:240], second[60:180, 80:240] = (
        draw_scene(seed, size=(160, 120)) // 2 for seed in (KNOWN_SEED, OTHER_SEED)
    )
    vidmod.add_to_blocklist(path := tmp_path / "list.txt", first)
    assert scan(first, path).decision == "reject"
    assert scan(second, path).verdict == scan(black * 0, path).verdict == "clean"
    with raises_code("low_hash_quality"):
        vidmod.add_to_blocklist(path, black * 0)


def test_policy_covers_or_cuts_a_known_clip_in_a_longer_video(blocklist, long_video, tmp_path):
    report = scan(long_video, blocklist, vote="clip", threshold=1)  # neither applies to a list
    assert report.decision == "reject"
    for rule in "cover", "cut":
        keywords = {"policy": {"categories": {"blocklist": rule}}}
        keywords |= {"style": "fill"} if rule == "cover" else {}
        vidmod.render(long_video, report, tmp_path / f"{rule}.mp4", **keywords)
    filled = clips.find_filled_frames(tmp_path / "cover.mp4")
    assert set(range(35, 55)) <= set(filled) <= set(range(22, 66))
    assert len(clips.read_frames(tmp_path / "cut.mp4")) == 9 * FPS - len(filled)


@pytest.mark.parametrize("edit", ["overlay", "dark"])
def test_match_extends_over_the_rest_of_its_clip(edit, tmp_path):
    def draw_frame(index):
        if not 30 <= index < 100:
            return draw_scene(OTHER_SEED, index % 100)
        image = draw_scene(KNOWN_SEED, index - 30)
        if 60 <= index < 70:
            return image
        if edit == "dark":
            return image // 32
        return cv2.addWeighted(image, 0.53, draw_scene(3, 100 - index), 0.47, 0)

    known = write_video(tmp_path / "known.mp4", 7, lambda index: draw_scene(KNOWN_SEED, index))
    entry = vidmod.add_to_blocklist(path := tmp_path / "list.txt", known)
    report = scan(write_video(tmp_path / "upload.mp4", 13, draw_frame), path)
    [series], [segment] = report.traces, report.segments
    assert all(6 <= t < 7 for t, s in zip(series.times, series.scores, strict=True) if s >= 0.5)
    assert 1.9 < segment.start <= 3 and 10 <= segment.end < 11.1
    assert entry.id in report.reason and entry.id in explain_decision(report).text
    assert "known.mp4" not in report.to_json()  # it may be another submitter's file name


def test_review_checks_an_existing_report_against_the_current_list(known_video, tmp_path):
    files = tasks.JobFiles(tmp_path, known_video, tmp_path / "report.json")
    reports.create_scored_report(known_video, (0, 1, 0.9)).save(files.report)
    invoke("blocklist", "add", path := tmp_path / "list.txt")

    def reopen_report():
        tasks.scan_job(files, "a.mp4", Options.from_keywords(blocklist=path), ignore_progress)
        report = vidmod.Report.load(files.report)
        assert report.checked == ["violence", "blocklist"] and len(report.models) == 1
        return sorted(segment.action for segment in report.segments)

    assert reopen_report() == ["blur"]
    vidmod.add_to_blocklist(path, known_video)
    assert reopen_report() == ["blur", "reject"]


def test_blocklist_scores_do_not_make_a_live_report_reusable(known_video, blocklist):
    options = Options.from_keywords(blocklist=blocklist)
    report = reports.create_scored_report(known_video, (0, 1, 0.9))
    for traces, expected in (report.traces, True), ([], False):
        checked = rescan_blocklist(
            known_video, report.replace(traces=traces), options, ignore_progress
        )
        assert can_reuse_scores(known_video, checked, options, None) == expected


def test_report_does_not_replace_the_list(known_video, blocklist, tmp_path):
    path = shutil.copy(blocklist, tmp_path)
    options = "--detect", "none", "--blocklist", path, "--report", path, "--force"
    assert invoke("scan", known_video, *options).exit_code == 1
    assert vidmod.read_blocklist(path) == vidmod.read_blocklist(blocklist)


def test_archive_is_scanned_again_when_the_list_changes(known_video, tmp_path):
    (archive := tmp_path / "archive").mkdir()
    shutil.copy(known_video, archive)
    invoke("blocklist", "add", path := tmp_path / "list.txt")

    def run_once():
        options = {"detect": "none", "blocklist": path}
        [report] = run_archive(archive, tmp_path / "out", options=options)
        return report.decision, get_fingerprint(tmp_path / "out/known.mp4")

    decision, fingerprint = run_once()
    assert fingerprint and run_once() == (decision, fingerprint) == ("allow", fingerprint)
    vidmod.add_to_blocklist(path, known_video)
    assert run_once() == ("reject", None)


@pytest.mark.server
def test_service_uses_additions_at_once_and_submitters_cannot_opt_out(known_video, tmp_path):
    invoke("blocklist", "add", path := tmp_path / "list.txt")
    key = KeyStore(tmp_path).add_key("app", "submitter")
    with Server("serve", "--data", tmp_path, "--detect", "none", "--blocklist", path) as server:
        client, content = server(key), known_video.read_bytes()
        assert client.wait_for_job(client.submit(content))["decision"] == "allow"
        vidmod.add_to_blocklist(path, known_video)
        job = client.wait_for_job(client.submit(content, detect="none", threshold="1"))
        assert job["decision"] == "reject"
        edited = write_video(tmp_path / "edited.mp4", 1, EDITS["inset"])
        assert scan(edited, path, threshold="blocklist=1").decision == "allow"
        job = client.wait_for_job(client.submit(edited.read_bytes(), threshold="blocklist=1"))
        assert job["decision"] == "reject"


@pytest.mark.slow
def test_stream_ends_before_a_known_clip(blocklist, long_video, cli, tmp_path):
    output = tmp_path / "out.ts"
    result = cli("live", long_video, output, "--detect", "blocklist", "--blocklist", blocklist)
    assert result.returncode == 3, result.stderr
    assert 0 < len(clips.read_frames(output)) <= 35


def test_commands_add_list_and_remove(known_video, long_video, tmp_path):
    path, photo, text = tmp_path / "list.txt", tmp_path / "a\nb.png", tmp_path / "notes.mp4"
    cv2.imwrite(photo, draw_scene(3))
    text.write_text("not a video")
    assert invoke("blocklist", "add", path, known_video, text, photo, known_video).exit_code == 1
    video_line, photo_line = invoke("blocklist", "list", path).stdout.splitlines()
    assert video_line.endswith("'known.mp4'") and photo_line.endswith(r"'a\nb.png'")
    assert invoke("blocklist", "list", path, long_video).stdout.splitlines() == [video_line]
    content = path.read_bytes()
    with raises_code("entry_not_found"):
        invoke("blocklist", "remove", path, known_video, "unknown.mp4")
    assert path.read_bytes() == content
    invoke("blocklist", "remove", path, known_video, photo_line.split()[0])
    assert path.read_text() == "# vidmod blocklist format 1\n"
    assert scan(known_video, path).verdict == "clean"


def test_hashes_are_exchanged_with_the_reference_implementation(tmp_path):
    image, path = draw_scene(KNOWN_SEED, size=(640, 480)), tmp_path / "list.txt"
    reference = np.packbits(pdqhash.compute(image)[0]).tobytes().hex()
    [listed] = vidmod.add_to_blocklist(path, image).hashes
    assert path.read_text().splitlines()[-1] == f"pdq {listed}"
    assert (int(listed, 16) ^ int(reference, 16)).bit_count() <= 16
    frames = json.dumps([f"{reference},100,0.0", f"{'0f' * 32},80,1e+03"])
    for line in f"pdq {reference}", reference.upper(), f"{reference},100", f"vpdq {frames}":
        path.write_bytes(f"\ufeff# from a partner\r\n\r\n{line}\r\n".encode())
        assert scan(image, path).decision == "reject"
    [entry] = vidmod.read_blocklist(path)
    vidmod.remove_from_blocklist(path, entry.id)
    assert path.read_text() == "# from a partner\n\n"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"pdq 0f0f\n", "invalid_blocklist"),
        (b'vpdq ["' + b"0f" * 32 + b',100,0.0", "0f', "invalid_blocklist"),
        (b"video_md5 " + b"0f" * 16, "invalid_blocklist"),
        (b"\xff\xd8\xff", "invalid_blocklist"),
        (b"# vidmod blocklist format 2\n", "unsupported_format"),
    ],
)
def test_invalid_list_is_refused_and_left_unchanged(content, code, tmp_path):
    (path := tmp_path / "list.txt").write_bytes(content)
    with raises_code(code):
        scan(draw_scene(3), path)
    with raises_code(code):
        vidmod.add_to_blocklist(path, draw_scene(3))
    assert path.read_bytes() == content


def test_missing_or_empty_list_is_an_error(known_video, tmp_path):
    with raises_code("blocklist_not_found"):
        scan(known_video, tmp_path / "absent.txt")
    (tmp_path / "empty.txt").touch()
    with raises_code("empty_blocklist"):
        scan(known_video, tmp_path / "empty.txt")
    with raises_code("blocklist_required"):
        vidmod.scan(known_video, policy={"categories": {"blocklist": "cut"}})


def test_concurrent_writers_lose_no_entry_and_readers_see_their_own(tmp_path):
    def add_and_scan(seed):
        vidmod.add_to_blocklist(tmp_path / "list.txt", draw_scene(seed))
        return scan(draw_scene(seed), tmp_path / "list.txt").decision

    with ThreadPoolExecutor(4) as executor:
        assert set(executor.map(add_and_scan, range(8))) == {"reject"}
    assert len(vidmod.read_blocklist(tmp_path / "list.txt")) == 8


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (240, 320)])
def test_tiny_image_or_thin_line_is_clean(blocklist, shape):
    image = np.zeros((*shape, 3), np.uint8)
    image[shape[0] // 2] = 255
    assert scan(image, blocklist).verdict == "clean"
