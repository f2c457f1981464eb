import pytest

from tests import clips
from tests.stores import bucket, site, store  # noqa: F401


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return clips.write_video(
        tmp_path_factory.mktemp("clip") / "a.mp4", 1, fps=4, audio=None
    ).read_bytes()


@pytest.fixture
def read_blur_flags(tmp_path):
    """A function that returns 1 for each blurred frame of a video's bytes, and otherwise 0."""

    def read_flags(content):
        (tmp_path / "video").write_bytes(content)
        return [
            int(clips.measure_detail(frame) < 2) for frame in clips.read_frames(tmp_path / "video")
        ]

    return read_flags
