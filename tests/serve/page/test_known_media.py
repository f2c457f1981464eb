"""Repeated uploads and appeals: hashes, earlier reviews, the blocklist, notes and explanations."""

import csv
import hashlib
import html
import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import vidmod
from tests.serve.servers import Server
from tests.waiting import wait_until
from vidmod.serve.keys import KeyStore

pytestmark = pytest.mark.server

NOTE = '=1+1 <img src=x> "staged"'
ROLES = {"shop": "submitter", "forum": "submitter", "ann": "reviewer", "bob": "reviewer"}


def create_photo(seed, format="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    Image.fromarray(pixels).resize((160, 120)).save(encoded := io.BytesIO(), format)
    return encoded.getvalue()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    data = tmp_path_factory.mktemp("known_media")
    keys = {name: KeyStore(data).add_key(name, role) for name, role in ROLES.items()}
    (list_path := data / "known.txt").write_text("# vidmod blocklist format 1\n")
    with Server("serve", "--data", data, "--detect", "none", "--blocklist", list_path) as server:
        clients = {name: server(key) for name, key in keys.items()}
        yield SimpleNamespace(**clients, keys=keys, list_path=list_path, seeds=itertools.count())


def upload_photo(client, photo, name="a.png"):
    return client.wait_for_job(client.submit(photo, name))


def get_json(client, path, **params):
    return client.http.get(f"/v1/{path}", params=params).raise_for_status().json()


def save_edits(client, job, **edits):
    return client.http.put(f"/v1/jobs/{job['id']}/report", json=edits)


@pytest.fixture
def overturned(site, tmp_path):
    """A photo, and the shop's job of it, whose rejection Ann has overturned with a note."""
    (path := tmp_path / "a.png").write_bytes(photo := create_photo(next(site.seeds)))
    vidmod.add_to_blocklist(site.list_path, path)
    job = upload_photo(site.shop, photo, "first.png")
    assert (job["decision"], job["explanation"]["threshold"]) == ("reject", 0.5)
    [id] = site.ann.http.post(f"/v1/jobs/{job['id']}/decide", json={}).json()["segment_ids"]
    operations = [{"op": "dismiss", "id": id, "note": NOTE}]
    save_edits(
        site.ann, job, operations=operations, reviewed=True, note="appeal 7"
    ).raise_for_status()
    return photo, site.shop.wait_for_job(job["id"])


def test_job_and_exports_hold_the_record_for_an_appeal(site, overturned):
    photo, job = overturned
    path, explanation = f"/v1/jobs/{job['id']}", job["explanation"]
    hashes = [
        hashlib.sha256(b).hexdigest() for b in (photo, site.shop.http.get(f"{path}/output").content)
    ]
    assert [explanation["input_sha256"], explanation["output_sha256"]] == hashes
    expected = (
        "is allowed",
        "ann dismissed it",
        NOTE,
        "reject the file from a score of 0.5",
        "blocklist@",
    )
    for text in (*expected, *hashes, vidmod.__version__, explanation["scanned"][:10]):
        assert text in explanation["text"]
    page = site.shop.http.get(f"{path}/export/html").text
    assert explanation["text"] in html.unescape(page) and "<img src=x" not in page
    [row] = csv.DictReader(io.StringIO(site.shop.http.get(f"{path}/export/csv").text))
    assert row["note"] == f"'{NOTE}"

    [id] = site.ann.http.post(f"{path}/decide", json={}).json()["segment_ids"]
    save_edits(site.bob, job, operations=[{"op": "accept", "id": id}]).raise_for_status()
    assert NOTE not in site.shop.get_job(job["id"])["explanation"]["text"]
    history = get_json(site.shop, f"jobs/{job['id']}/history")
    assert [(e["who"], e["detail"], e["note"]) for e in history if e["note"]] == [
        ("ann", "dismissed blocklist", NOTE),
        ("ann", None, "appeal 7"),
    ]


def test_earlier_review_is_reused_without_revealing_it_to_another_submitter(site, overturned):
    photo, first = overturned
    own, foreign = upload_photo(site.shop, photo), upload_photo(site.forum, photo)
    sha256 = hashlib.sha256(photo).hexdigest().upper()
    for query in ({"sha256": sha256}, {"search": sha256}):
        assert [
            get_json(c, "jobs", **query)["total"] for c in (site.forum, site.shop, site.bob)
        ] == [1, 2, 3]
    for client, job, expected in [
        (site.forum, foreign, []),
        (site.shop, own, [first]),
        (site.bob, foreign, [first]),
    ]:
        assert get_json(client, f"jobs/{job['id']}/earlier-reviews") == expected
    assert save_edits(site.forum, foreign, copy_from=first["id"]).status_code == 403
    unrelated = upload_photo(site.shop, create_photo(next(site.seeds)))
    assert save_edits(site.bob, unrelated, copy_from=first["id"]).status_code == 409

    for job in (own, own, foreign):
        assert (
            len(save_edits(site.bob, job, copy_from=first["id"], reviewed=True).json()["segments"])
            == 1
        )
        assert site.bob.wait_for_job(job["id"])["output"]
    assert NOTE in site.shop.get_job(own["id"])["explanation"]["text"]
    visible = str(
        [get_json(site.forum, f"jobs/{foreign['id']}{p}") for p in ("", "/report", "/history")]
    )
    assert not any(
        text in visible for text in (first["id"], "first.png", "shop", "'ann'", "staged")
    )


def test_submitter_gets_no_thumbnail_of_an_unfinished_edit(site, overturned):
    job = upload_photo(site.forum, overturned[0])
    save_edits(site.bob, job, copy_from=overturned[1]["id"]).raise_for_status()
    path = f"/v1/jobs/{job['id']}/thumbnail"
    assert [client.http.get(path).status_code for client in (site.forum, site.bob)] == [409, 200]


@pytest.mark.browser
def test_page_copies_decisions_and_saves_notes(site, overturned, chromium, page):
    job = upload_photo(site.forum, overturned[0])
    chromium.open(f"{site.bob.url}#token={site.keys['bob']}&job={job['id']}")
    chromium.wait_for_text("#earlier-review", "as first.png. Decision: allow")
    page.get_by_role("button", name="Copy its decisions").click()
    chromium.wait_for_text("#toast", "were copied")
    chromium.wait_for_text("#segments", "dismissed")
    page.fill("[name=note]", NOTE)
    chromium.press("Enter")
    chromium.save()
    page.get_by_role("button", name="History").click()
    page.fill("#note-form input", "appeal 8")
    chromium.press("Enter")
    chromium.wait_for_text("#history table", "appeal 8")
    for selector in ("#history table", "#explanation"):
        chromium.wait_for_text(selector, NOTE)
    assert site.bob.get_job(job["id"])["decision"] == "allow"


@pytest.mark.browser
def test_blocked_job_is_rejected_with_its_later_copies(site, chromium, page):
    job = upload_photo(site.shop, create_photo(seed := next(site.seeds)))
    path = f"/v1/jobs/{job['id']}"
    assert job["output"] and site.shop.http.post(f"{path}/blocklist").status_code == 403
    chromium.open(f"{site.ann.url}#token={site.keys['ann']}&job={job['id']}")
    wait_until(lambda: chromium.evaluate("1") and site.ann.get_job(job["id"])["claimed_by"])
    assert site.bob.http.post(f"{path}/blocklist").status_code == 423
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Block", exact=True).click()
    chromium.wait_for_text("#summary", "Rejected")
    assert site.shop.http.get(f"{path}/output").status_code == 409
    entry = site.ann.http.post(f"{path}/blocklist").json()["entry"]
    assert [e.id for e in vidmod.read_blocklist(site.list_path)].count(entry) == 1
    assert len(get_json(site.ann, f"jobs/{job['id']}/report")["segments"]) == 1
    assert ("blocklisted", entry) in [
        (e["action"], e["detail"]) for e in get_json(site.ann, f"jobs/{job['id']}/history")
    ]
    assert upload_photo(site.forum, create_photo(seed, "JPEG"))["decision"] == "reject"
