import numpy as np
import pytest

from vidmod.errors import InputError
from vidmod.training.data.boxes import compute_coverage, read_boxes


def test_read_boxes_groups_by_file_and_frame_and_accepts_decimal_commas(tmp_path):
    table = tmp_path / "boxes.csv"
    table.write_text("Path;Frame;Left;Top;Right;Bottom\na.mp4;5;0,1;0;0,5;1\na.mp4;;0;0;1;1\n")
    assert read_boxes(table) == {tmp_path / "a.mp4": {5: [(0.1, 0, 0.5, 1)], 0: [(0, 0, 1, 1)]}}


@pytest.mark.parametrize("row", ["0,10,10,200,150", "0,.5,0,.4,1", "1.000,0,0,1,1", "0,x,0,1,1"])
def test_read_boxes_rejects_invalid_values_with_the_line_number(tmp_path, row):
    (tmp_path / "boxes.csv").write_text(f"path,frame,left,top,right,bottom\na.mp4,{row}\n")
    with pytest.raises(InputError, match="line 2"):
        read_boxes(tmp_path / "boxes.csv")


def test_coverage_counts_overlapping_boxes_once():
    hidden = np.zeros((100, 100), bool)
    hidden[:, :25] = True
    assert compute_coverage(hidden, [(0, 0, 0.5, 0.5), (0, 0, 0.25, 0.5)]) == (0.5, 0.25)
