import pytest

from tests.training.helpers import TINY_MODEL_OVERRIDES, read_csv, run_cli, write_image_dataset
from vidmod.detect.frame_classifier import FrameModel
from vidmod.detect.metadata import ModelMetadata
from vidmod.training.frame_classifier import train

pytestmark = pytest.mark.slow


@pytest.mark.model
def test_benchmark_continues_after_a_backbone_without_weights_and_records_it(
    sampled_dataset, tmp_path
):
    result = run_cli(
        *("benchmark", sampled_dataset, "-o", tmp_path, "input_size=96", "epochs=5"),
        *("--backbones", "vgg16,resnet18", "--weights", f"vgg16={tmp_path}/gone.pth"),
        *("--folds", 3, "--leakage"),
    )
    assert result.status == 1 and "skipped vgg16" in result.err
    *table, skipped = read_csv(tmp_path / "results.csv")
    assert (skipped["backbone"], skipped["accuracy"]) == ("vgg16", "")
    assert skipped["skipped"].startswith("no weights for vgg16")
    assert "no weights for vgg16" in (tmp_path / "results.md").read_text()
    assert [(row["split"], row["per"], row["backbone"]) for row in table] == [
        (split, unit, "resnet18")
        for split in ("by group", "random frames")
        for unit in ("frame", "video")
    ]
    assert all(float(row["f1 high"]) >= float(row["f1"]) > 0.75 for row in table)
    assert len({row["path"] for row in read_csv(tmp_path / "predictions-resnet18.csv")}) == 72
    assert 44 < float(read_csv(tmp_path / "costs.csv")[0]["megabytes"]) < 46
    for name in ("results.png", "curves.png", "costs.png", "gallery-resnet18.jpg"):
        assert (tmp_path / name).exists()
    rerun = run_cli("benchmark", sampled_dataset, "-o", tmp_path, "--backbones", "alexnet")
    assert rerun.status and "results.csv: already exists; use --force" in rerun.err
    assert read_csv(tmp_path / "results.csv") == [*table, skipped]


@pytest.mark.usefixtures("narrow_resnets")
def test_single_experiment_starts_from_the_published_winners(tmp_path):
    labels = (
        "neutral",
        "neutral_artwork",
        "explicit_artwork",
        "suggestive_nudity",
        "explicit_nudity",
    )
    image_directory = write_image_dataset(tmp_path / "images", 6, labels)
    overrides = [*TINY_MODEL_OVERRIDES, "epochs=1", "batch_size=8"]
    result = run_cli(
        "experiment", "head", image_directory, "-o", tmp_path, *overrides, "--skip", "linear"
    )
    assert result.status == 0, result.err
    model = FrameModel(tmp_path / "models/aggressive-label_smoothing-concat-resnet18")
    assert model.categories == ["explicit_artwork", "nudity", "suggestive_nudity"]
    [row] = read_csv(tmp_path / "head/results.csv")
    assert float(row["top-2"]) >= float(row["top-1"])
    assert len(read_csv(tmp_path / "head/concat-confusion.csv")) == 5


@pytest.mark.usefixtures("narrow_resnets")
def test_each_experiment_varies_one_key_of_the_previous_winner(
    image_directory, tmp_path, monkeypatch
):
    saved = []
    monkeypatch.setattr(
        train, "export_model", lambda _, metadata, path: saved.append(metadata.save(path))
    )
    overrides = [*TINY_MODEL_OVERRIDES[1:], "epochs=1", "batch_size=8"]
    skips = [f"--skip={arm}" for arm in ("none", "cross_entropy", "resnet50", "resnet152")]
    assert (
        run_cli("experiment", "all", image_directory, "-o", tmp_path, *overrides, *skips).status
        == 0
    )
    winners = []
    for name in ("augmentation", "loss", "head", "depth"):
        table = read_csv(tmp_path / name / "results.csv")
        [winner] = [row for row in table if row["winner"]]
        assert float(winner["validation"]) == max(float(row["validation"]) for row in table)
        winners.append(winner[name])
    assert ModelMetadata.load(tmp_path / "models" / "-".join(winners)).name == "resnet18"
    assert len(saved) == 5  # of seven arms, two repeat a winner
