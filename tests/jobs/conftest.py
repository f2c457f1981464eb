import pytest
from PIL import Image

from tests import clips


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A working directory whose in/ has two videos and an image, at three depths."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in/day 1/night").mkdir(parents=True)
    clips.write_video(tmp_path / "in/a.mp4", 1)
    clips.write_video(tmp_path / "in/day 1/b.MP4", 1.2)
    Image.fromarray(clips.make_image()).save(tmp_path / "in/day 1/night/c.png")
    return tmp_path
