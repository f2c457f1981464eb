"""Random runs, edits and crashes lose no manual redaction and change no foreign file."""

import json
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import vidmod
from tests import clips
from vidmod.errors import VidmodError
from vidmod.jobs.run import run_archive
from vidmod.options.models import Options
from vidmod.postprocess.derivation import apply_review
from vidmod.report import Report, Segment
from vidmod.serve.queue import tasks
from vidmod.utils.progress import ignore_progress

FRAME_COUNT = 8  # one a second, so a frame's index is its time
INPUT, OUTPUT, REPORT = Path("in/a.mp4"), Path("out/a.mp4"), Path("reports/a.mp4.json")
FOREIGN_CONTENT = b"written by another program"

frame_indices = st.integers(0, FRAME_COUNT - 1)
crash_steps = st.none() | st.none() | st.integers(0, 5)
colors = st.sampled_from(["#000000", "#ffffff"])


class Crash(BaseException):
    pass


@contextmanager
def crash_at(step):
    """Fail the rename or deletion number `step`, and every later one, as a killed process would."""
    completed_steps = []

    def intercept(operation):
        def run_or_crash(*args, **kwargs):
            if len(completed_steps) == step:
                raise Crash
            result = operation(*args, **kwargs)
            if not kwargs.get("missing_ok"):
                completed_steps.append(operation)
            return result

        return run_or_crash

    with suppress(Crash), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", intercept(Path.replace))
        patch.setattr(Path, "unlink", intercept(Path.unlink))
        yield


def create_segment_json(index):
    return {"category": "violence", "start": index, "end": index + 1, "style": "fill"}


def read_report_indices():
    segments = json.loads(REPORT.read_bytes())["segments"] if REPORT.exists() else []
    return {int(segment["start"]) for segment in segments}


class ArchiveMachine(RuleBasedStateMachine):
    """`applied` holds the frames that a completed operation redacted for a person."""

    def __init__(self, root, clip):
        super().__init__()
        os.chdir(mkdtemp(dir=root))
        os.environ["XDG_STATE_HOME"] = str(Path("state").absolute())
        INPUT.parent.mkdir()
        INPUT.write_bytes(clip)
        self.foreign_files = {INPUT: clip}
        self.applied, self.edited = set(), set()
        self.is_cache_lost = False

    @property
    def may_force(self):
        """`force` permits replacing a foreign file and discarding decisions that are missing."""
        return OUTPUT not in self.foreign_files and not self.is_cache_lost

    def has_report(self):
        return REPORT.exists()

    @initialize(edited_index=st.none() | frame_indices | frame_indices)
    def create_archive(self, edited_index):
        """Most sequences start with an edited report, so that a redaction is at stake."""
        self.rerun(edited_index is not None, "#000000", False, True, None)
        if edited_index is not None:
            self.edit_report(edited_index)

    @rule(
        uses_report=st.booleans(),
        color=colors,
        force=st.booleans(),
        is_archive=st.sampled_from([True, True, False]),
        crash_step=crash_steps,
    )
    def rerun(self, uses_report, color, force, is_archive, crash_step):
        options = {"detect": "none", "color": color, "force": force and self.may_force}
        report_directory = "reports/" if uses_report else None
        with crash_at(crash_step):
            inputs = "in" if is_archive else INPUT
            [report] = run_archive(inputs, "out/", report=report_directory, options=options)
            if report.verdict == "error":
                assert not self.may_force or not is_archive, report.reason
            else:
                assert OUTPUT.exists()
                self.applied |= self.edited if uses_report else set()

    @precondition(has_report)
    @rule(index=frame_indices)
    def edit_report(self, index):
        report = json.loads(REPORT.read_bytes())
        report["segments"].append(create_segment_json(index))
        REPORT.write_text(json.dumps(report))
        self.edited.add(index)

    @precondition(has_report)
    @rule(force=st.booleans(), inputs=st.sampled_from(["in", INPUT]))
    def rerun_with_invalid_edit(self, force, inputs):
        """The run is refused, and the person then corrects the edit."""
        content = REPORT.read_bytes()
        REPORT.write_bytes(invalid_content := content + b",")
        options = {"detect": "none", "force": force and self.may_force}
        [report] = run_archive(inputs, "out/", report="reports/", options=options)
        assert (report.verdict, REPORT.read_bytes()) == ("error", invalid_content)
        REPORT.write_bytes(content)

    @precondition(has_report)
    @rule(deletes_directory=st.booleans(), scans=st.booleans())
    def delete_report(self, deletes_directory, scans):
        """Only the edits that no run has applied may be lost."""
        if deletes_directory:
            shutil.rmtree(REPORT.parent)
        else:
            REPORT.unlink()
        self.edited.clear()
        if scans:
            self.scan(False, None)

    @rule(force=st.booleans(), crash_step=crash_steps)
    def scan(self, force, crash_step):
        options = {"detect": "none", "force": force}
        with crash_at(crash_step):
            [report] = run_archive("in", report="reports/", write=False, options=options)
            assert report.verdict != "error", report.reason

    @precondition(lambda self: self.has_report() and self.may_force)
    @rule(index=frame_indices, crash_step=crash_steps)
    def render(self, index, crash_step):
        """`render` hides only what its report says, and must list what it exposes."""
        expected = read_report_indices() | {index}
        exposed, self.applied = self.applied - expected, self.applied & expected
        with crash_at(crash_step):
            hide = [Segment(**create_segment_json(index))]
            notes = vidmod.render(INPUT, REPORT, OUTPUT, hide=hide, force=True).notes
            for start in exposed:
                assert f"no longer hidden: 0:0{start}.0-0:0{start + 1}.0" in notes
            self.applied = expected

    @rule(color=colors, crash_step=crash_steps)
    def blur_from_python(self, color, crash_step):
        with crash_at(crash_step), suppress(VidmodError):
            vidmod.blur(INPUT, OUTPUT, detect="none", color=color, force=self.may_force)

    @rule(index=frame_indices, crash_step=crash_steps)
    def review(self, index, crash_step):
        """Review with a report file that no rerun reads."""
        directory = Path(mkdtemp(dir="."))
        files = tasks.JobFiles(directory, INPUT, directory / "report.json", OUTPUT)
        with crash_at(crash_step), suppress(VidmodError):
            tasks.scan_job(files, INPUT.name, Options.from_keywords(detect="none"), ignore_progress)
            report = Report.load(files.report)
            segments = [*report.segments, Segment(**create_segment_json(index))]
            files.local_output.withdraw(apply_review(report, segments, {}, "reviewer"))
            if any(Path("out/.vidmod").glob("*.json")):
                self.applied.add(index)

    @rule()
    def delete_cache(self):
        shutil.rmtree("state", ignore_errors=True)
        self.is_cache_lost = True

    @rule()
    def toggle_foreign_output(self):
        if self.foreign_files.pop(OUTPUT, None):
            OUTPUT.unlink()
        else:
            OUTPUT.write_bytes(FOREIGN_CONTENT)
            self.foreign_files[OUTPUT] = FOREIGN_CONTENT

    def teardown(self):
        """End each sequence with reruns that redo the output, with the report and without it."""
        if OUTPUT not in self.foreign_files and not sys.exception():
            for uses_report, color in [(True, "#111111"), (False, "#222222")]:
                self.rerun(uses_report, color, False, True, None)
                self.check_redactions()

    @invariant()
    def check_foreign_files(self):
        assert {path: path.read_bytes() for path in self.foreign_files} == self.foreign_files

    @invariant()
    def check_redactions(self):
        assert self.edited <= read_report_indices()
        if self.applied and OUTPUT.exists() and OUTPUT not in self.foreign_files:
            frames = clips.read_frames(OUTPUT)
            assert [
                index for index in self.applied if clips.measure_detail(frames[index]) > 1
            ] == []


@pytest.mark.slow
def test_no_redaction_is_lost_and_no_foreign_file_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))  # so that it is restored
    path = clips.write_video(tmp_path / "a.mp4", FRAME_COUNT, size=(64, 48), fps=1, audio=None)
    run_state_machine_as_test(
        lambda: ArchiveMachine(tmp_path, path.read_bytes()),
        settings=settings(
            max_examples=40,
            stateful_step_count=20,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
