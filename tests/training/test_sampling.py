import shutil

import pytest

from tests import clips
from tests.assertions import raises_code
from tests.training.helpers import SCENE_SIZE, draw_scene, run_cli, write_image_dataset
from vidmod.training.data.dataset import Dataset, DatasetManifest, TrainingWarning


def write_clip_list(directory, *rows, header="path,label,group"):
    (directory / "clips.csv").write_text("\n".join([header, *rows]))
    return directory / "clips.csv"


def test_count_samples_the_middle_of_equal_intervals(sampled_dataset):
    dataset = Dataset.load(sampled_dataset)
    frames = [sample for sample in dataset.samples if sample.video == "Violence/clip (3).mp4"]
    assert [sample.time for sample in frames] == [0.3, 1.0, 1.6]
    assert len({sample.split for sample in frames}) == 1
    stored = dataset.read_frame(frames[1]).to_rgb(*SCENE_SIZE)
    assert (
        min(range(20), key=lambda index: clips.measure_error(stored, draw_scene(3, True, index)))
        == 10
    )
    assert DatasetManifest.load(sampled_dataset).count_samples()[1] == {
        "class": "violence",
        "train": 18,
        "validation": 9,
        "test": 9,
    }


def test_rate_samples_evenly_and_skips_unreadable_videos(video_directory, tmp_path):
    good = video_directory / "Violence/clip (0).mp4"
    (tmp_path / "broken.mp4").write_bytes(good.read_bytes()[:3000])
    csv_path = write_clip_list(
        tmp_path, f"{good},../Fight,a", "broken.mp4,calm,b", "gone.mp4,calm,c"
    )
    result = run_cli("sample", csv_path, "-o", tmp_path / "set", "--rate", 2)
    assert result.status == 1
    assert "broken.mp4" in result.err and "gone.mp4" in result.err
    assert [sample.time for sample in DatasetManifest.load(tmp_path / "set").samples] == [
        0,
        0.5,
        1,
        1.5,
    ]
    assert len(list(tmp_path.glob("set/train/*/*.jpg"))) == len(list(tmp_path.rglob("*.jpg"))) == 4


def test_duplicates_are_dropped_but_small_motion_is_kept(tmp_path):
    def draw_moving_dot(index, size):
        pixels = draw_scene(1, False)
        pixels[60:66, 4 * index : 4 * index + 4] = 0
        return pixels

    clips.write_video(
        tmp_path / "still.mp4", size=SCENE_SIZE, fps=10, draw=lambda *_: draw_scene(0, False)
    )
    clips.write_video(tmp_path / "speck.mp4", size=SCENE_SIZE, fps=10, draw=draw_moving_dot)
    shutil.copy(tmp_path / "speck.mp4", tmp_path / "copy.mp4")
    csv_path = write_clip_list(tmp_path, "still.mp4,calm", "speck.mp4,calm", "copy.mp4,calm")
    run_cli("sample", csv_path, "-o", tmp_path / "set", "--count", 4)
    manifest = DatasetManifest.load(tmp_path / "set")
    assert [sample.video for sample in manifest.samples] == ["still.mp4"] + ["speck.mp4"] * 4
    assert manifest.duplicates == 7


def test_force_recreates_the_dataset_and_keeps_other_files(
    video_directory, sampled_dataset, tmp_path
):
    directory = shutil.copytree(sampled_dataset, tmp_path / "set")
    (directory / "train/notes.txt").write_text("mine")
    command = ["sample", video_directory, "-o", directory, "--count", 3, "--split", "50,25,25"]
    assert "--force" in run_cli(*command).err
    assert run_cli(*command, "--force").status == 0
    assert Dataset.load(directory).digest == Dataset.load(sampled_dataset).digest
    assert (directory / "train/notes.txt").read_text() == "mine"
    assert (
        "not an empty directory"
        in run_cli("sample", video_directory, "-o", tmp_path, "--force").err
    )


def test_video_spans_splits_only_with_leakage(video_directory, sampled_dataset, tmp_path):
    def count_video_splits(directory):
        return len(
            {(sample.video, sample.split) for sample in DatasetManifest.load(directory).samples}
        )

    run_cli("sample", video_directory, "-o", tmp_path, "--count", 3, "--leakage")
    assert count_video_splits(sampled_dataset) == 24 < count_video_splits(tmp_path)


def test_split_column_cannot_divide_a_group(tmp_path):
    csv_path = write_clip_list(
        tmp_path, "a.mp4,x,g,train", "b.mp4,x,g,test", header="path,label,group,split"
    )
    assert "keep it in one split" in run_cli("sample", csv_path, "-o", tmp_path / "set").err


def test_image_directory_excludes_only_copies_and_unreadable_files(tmp_path):
    write_image_dataset(tmp_path, 3)
    shutil.copy(tmp_path / "fight/0.png", tmp_path / "fight/copy.png")
    (tmp_path / "calm/bad.png").write_bytes((tmp_path / "calm/0.png").read_bytes()[:200])
    with pytest.warns(TrainingWarning) as skipped:
        assert len(Dataset.load(tmp_path).samples) == 6
    assert "bad.png" in str(skipped[0].message) and "copy.png" in str(skipped[1].message)


def test_video_directory_is_rejected_as_a_dataset(video_directory):
    with raises_code("no_images"):
        Dataset.load(video_directory)
