"""Files that release 0.2.0 stored load without data loss, and no stored hash or key changes."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import vidmod
from tests import clips
from tests.conftest import ROOT
from tests.serve.servers import Server
from vidmod.detect.networks.heads import Heads
from vidmod.pipeline import records
from vidmod.report import Report, Segment

RELEASE_DIRECTORY = ROOT / "tests/released/0.2.0"
BRAWL = ROOT / "samples/brawl.mp4"
SUBMITTER_KEY = "vidmod_YJdAjg6BNJbUhhydzEddRNonM_23vY58jb1Gdj33HGs"  # of service/keys.json
SEGMENT_WITH_EVERY_FIELD = {
    "category": "violence",
    "start": 1,
    "end": 2.5,
    "score": 0.75,
    "action": "cover",
    "status": "accepted",
    "by": "reviewer",
    "decided": "2027-01-01T00:00:00Z",
    "label": "combat_sport",
    "style": "card",
    "sound": "mute",
    "pad": [0.5, 1],
    "card_text": "Warning",
    "regions": [
        {
            "keyframes": [
                {"time": 1, "box": [0.1, 0.2, 0.3, 0.4], "corners": [0.1, 0.1, 0.2, 0.2]}
            ],
            "shape": "polygon",
            "outline": [[0, 0], [1, 0], [1, 1]],
            "feather": 0.1,
            "start": 1,
            "end": 2,
        }
    ],
}


def test_segment_digest_is_stable():
    assert Segment.model_validate(SEGMENT_WITH_EVERY_FIELD).compute_digest() == "2534c6a0d4f46721"


def test_record_hashes_are_stable():
    report = Report(input="a", verdict="flagged", segments=[SEGMENT_WITH_EVERY_FIELD])
    assert records.hash_redactions(report) == "1d1830a7babebf68c01f7fe12bd72f4d"
    record_path = records.get_record_location(Path("out/a.mp4"))
    assert record_path == Path("out/.vidmod/e6d48eabd560bc608c65a1e97dc9f55c.json")
    assert records.get_file_key(record_path, Path("in/a.mp4")) == "149005c83133a729bcc1adf9b44443c9"


@pytest.mark.parametrize(
    ("name", "segment_digests", "redaction_hash"),
    [
        ("scanned", ["34b51a1a2f0b52dc"], "efeaaf4ca292df3669ae6d1117a42e11"),
        (
            "reviewed",
            ["2dbf87d2cc13af62", "f2b13e7fceba8851", "9df3bd9d4192d421"],
            "bd0766472876e7afef2f8f89ec3b7311",
        ),
    ],
)
def test_stored_report_hashes_are_stable(name, segment_digests, redaction_hash):
    report = Report.load(RELEASE_DIRECTORY / f"reports/{name}.json")
    assert [segment.compute_digest() for segment in report.segments] == segment_digests
    assert records.hash_redactions(report) == redaction_hash


@pytest.mark.parametrize("name", ["scanned", "reviewed", "live"])
def test_report_loads_unchanged(name):
    path = RELEASE_DIRECTORY / f"reports/{name}.json"
    assert json.loads(Report.load(path).to_json()) == json.loads(path.read_bytes()) | {"format": 3}


def test_review_decisions_survive_a_new_threshold():
    report = vidmod.decide(RELEASE_DIRECTORY / "reports/reviewed.json", threshold=1)
    assert [(segment.status, segment.by) for segment in report.segments] == [
        ("dismissed", "reviewer"),
        ("manual", "reviewer"),
    ]


def test_heads_are_saved_under_the_released_keys(tmp_path):
    Heads.load(RELEASE_DIRECTORY / "described").save(tmp_path)
    with (
        np.load(tmp_path / "heads.npz") as saved,
        np.load(RELEASE_DIRECTORY / "described/heads.npz") as released,
    ):
        assert sorted(saved) == [
            *("closer", "directions", "fight", "groups", "motion", "propose"),
            *("sport", "still", "texts", "vectors", "where"),
        ]
        assert all(np.array_equal(saved[key], released[key]) for key in released)


@pytest.mark.parametrize(
    ("input_path", "category", "expected_score"),
    [(RELEASE_DIRECTORY / "archive/in/a.mp4", "pattern", 0.982), (BRAWL, "violence", 0.99)],
)
@pytest.mark.model
@pytest.mark.usefixtures("cache_inference")
def test_model_directory_gives_the_released_scores(input_path, category, expected_score):
    report = vidmod.scan(input_path, model=RELEASE_DIRECTORY / "described", detect=category)
    assert report.scores[category] == pytest.approx(expected_score, abs=0.03)


@pytest.mark.slow
def test_archive_rerun_keeps_the_manual_segment(tmp_path, cli):
    archive = Path(shutil.copytree(RELEASE_DIRECTORY / "archive", tmp_path / "archive"))
    for name in ("a.mp4", "b.mp4"):  # git does not store modification times
        record = json.loads(records.get_record_location(archive / "out" / name).read_bytes())
        [fingerprint] = record["results"].values()
        os.utime(archive / "out" / name, ns=(int(fingerprint.split()[1]),) * 2)
    result = cli(
        *("blur", "in", "-o", "out", "--detect", "none", "--hide", "0-0.08", "--style", "fill"),
        cwd=archive,
        env=os.environ | {"XDG_STATE_HOME": str(archive / "state")},
    )
    assert result.returncode == 0, result.stderr
    assert clips.find_filled_frames(archive / "out/a.mp4") == [0, 1]
    assert clips.find_filled_frames(archive / "out/b.mp4") == [0, 1, *range(10, 15)]


@pytest.mark.server
def test_service_directory_opens_with_its_jobs_keys_and_history(tmp_path):
    data_directory = shutil.copytree(RELEASE_DIRECTORY / "service", tmp_path / "data")
    database_copy = shutil.copy(data_directory / "jobs.sqlite", tmp_path)
    with closing(sqlite3.connect(database_copy)) as database:
        stored_jobs = database.execute("SELECT id, name, owner, state FROM jobs").fetchall()
    assert [state for *_, state in stored_jobs] == ["done", "done", "failed", "running"]

    token = "t" * 16
    with Server("serve", "--data", data_directory, "--detect", "none", token=token) as server:
        admin = server(token)
        jobs = {job["name"]: job for job in admin.wait_for_all_jobs()}
        for job_id, name, owner, state in stored_jobs:
            expected = job_id, owner, "done" if state == "running" else state
            assert (jobs[name]["id"], jobs[name]["owner"], jobs[name]["state"]) == expected
        assert len(server(SUBMITTER_KEY).list_jobs()) == 3

        job_url = f"/v1/jobs/{jobs['reviewed.mp4']['id']}"
        assert "ruled" in [event["action"] for event in admin.http.get(f"{job_url}/history").json()]
        admin.http.post(f"{job_url}/render").raise_for_status()
        assert admin.wait_for_job(jobs["reviewed.mp4"]["id"])["reviewed"]
        (tmp_path / "output.mp4").write_bytes(admin.http.get(f"{job_url}/output").content)
        assert clips.find_filled_frames(tmp_path / "output.mp4") == list(range(10, 20))
