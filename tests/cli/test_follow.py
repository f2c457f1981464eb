import pytest

import vidmod
from tests import clips
from tests.detect.plates import SIZE, draw_plate, get_swerving_box, measure_coverage
from vidmod.errors import UsageError


def test_scan_and_render_track_the_same_regions(tmp_path):
    def draw(index, _):
        return draw_plate(get_swerving_box(index))

    video = clips.write_video(tmp_path / "in.mp4", 1, size=SIZE.tolist(), draw=draw, audio=None)
    seed = "00:00:00:10@" + ",".join(map(str, get_swerving_box(10)))
    report = vidmod.scan(video, detect="none", follow=seed)
    [segment] = report.segments
    assert measure_coverage(segment, get_swerving_box, range(25))[0].min() > 0.98
    unmarked = vidmod.scan(video, detect="none")
    [again] = vidmod.render(video, unmarked, follow=[seed]).segments
    assert again.regions == segment.regions


@pytest.mark.parametrize("seed", ["2", "soon@0,0,1,1", "2@0,0,640,360", "1-2@0,0,1,1"])
def test_invalid_tracking_seed_names_the_keyword(seed):
    with pytest.raises(UsageError, match=r"^`follow`: "):
        vidmod.scan("in.mp4", follow=seed)
