"""Canceling `scan`, `render` and `blur` with an event."""

import io
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.detect.tracking import track_box
from vidmod.pipeline import output_store
from vidmod.utils.files import hash_file
from vidmod.utils.progress import check_canceled, enable_cancellation, ignore_progress

HIDE = {"hide": "0-", "style": "fill", "force": True}
TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return clips.write_video(tmp_path_factory.mktemp("input") / "in.mp4", 6)


@pytest.fixture(scope="module")
def report(video):
    return vidmod.scan(video, detect="none")


@pytest.fixture
def cancel():
    return threading.Event()


@pytest.fixture
def output(tmp_path, monkeypatch):
    """An earlier output. After the test, it must be unchanged, and the only file."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (path := tmp_path / "out.mp4").write_bytes(b"earlier")
    yield path
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("name", "stage"),
    [("scan", "Scanning"), ("blur", "Scanning"), ("blur", "Writing"), ("render", "Writing")],
)
def test_another_thread_stops_a_running_call(video, report, output, cancel, name, stage):
    started, fractions, content = threading.Event(), [], video.read_bytes()

    def wait_for_cancel(current_stage, completed, total):
        if current_stage == stage:
            fractions.append(completed / total)
            started.set()
            assert cancel.wait(TIMEOUT_SECONDS)

    arguments, keywords = {
        "scan": ([], {"detect": "none"}),
        "blur": ([output], {"detect": "none", **HIDE}),
        "render": ([report, output], {"save_report": output.with_suffix(".json"), **HIDE}),
    }[name]
    keywords |= {"progress": wait_for_cancel, "cancel": cancel}
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(getattr(vidmod, name), content, *arguments, **keywords)
        assert started.wait(TIMEOUT_SECONDS)
        assert vidmod.scan(video, detect="none").sha256 == report.sha256  # is not affected
        cancel.set()
        with raises_code("canceled"):
            future.result()
    [fraction] = fractions
    assert fraction < 0.9


@pytest.mark.parametrize("action", ["cover", "reject"])
def test_late_cancellation_keeps_the_earlier_output(
    video, report, output, cancel, monkeypatch, action
):
    monkeypatch.setattr(output_store, "find_exposed_ranges", lambda *_: cancel.set() or [])
    segment = vidmod.report.Segment(category="weapons", start=0, end=0.1, action=action)
    with raises_code("canceled"):
        vidmod.render(video, report.replace(segments=[segment]), output, force=True, cancel=cancel)


def test_endless_stream_is_no_longer_read(output, cancel):
    class EndlessStream(io.RawIOBase):
        def read(self, size):
            assert not cancel.is_set()
            if size:
                cancel.set()
            return bytes(size)

    with raises_code("canceled"):
        vidmod.blur(EndlessStream(), output, cancel=cancel)


def test_wait_for_another_run_is_canceled(video, report, tmp_path, cancel, monkeypatch):
    report.save(path := tmp_path / "report.json")
    vidmod.render(video, path, tmp_path / "out.mp4", hide="0-0.1")  # which writes a record
    [record] = tmp_path.glob(".vidmod/*.json")
    monkeypatch.setattr(output_store, "check_canceled", lambda: cancel.set() or check_canceled())
    with FileLock(record.with_suffix(".lock")), raises_code("canceled"):
        vidmod.render(video, path, tmp_path / "out.mp4", force=True, cancel=cancel)


@pytest.mark.parametrize("function", [hash_file, lambda path: track_box(path, 0, (0, 0, 0.5, 0.5))])
def test_stages_without_progress_are_canceled(video, cancel, function):
    with enable_cancellation(cancel, ignore_progress), raises_code("canceled"):
        cancel.set()
        function(video)
