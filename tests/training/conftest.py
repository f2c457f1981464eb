import pytest

from tests import clips
from tests.training.helpers import SCENE_SIZE, draw_scene, run_cli, write_image_dataset


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    return write_image_dataset(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def video_directory(tmp_path_factory):
    """Twelve videos per class, in the directory layout of the RLVS dataset."""
    root = tmp_path_factory.mktemp("videos")
    for violent, label in enumerate(["NonViolence", "Violence"]):
        (root / label).mkdir()
        for seed in range(12):
            clips.write_video(
                root / label / f"clip ({seed}).mp4",
                size=SCENE_SIZE,
                fps=10,
                audio=None,
                draw=lambda index, _, seed=seed, violent=violent: draw_scene(seed, violent, index),
            )
    return root


@pytest.fixture(scope="session")
def sampled_dataset(video_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sampled") / "my set (1)"
    result = run_cli(
        "sample", video_directory, "-o", directory, "--count", 3, "--split", "50,25,25"
    )
    assert result.status == 0, result.err
    return directory


@pytest.fixture(scope="session")
def trained_model(sampled_dataset, tmp_path_factory):
    """The published recipe on ImageNet's ResNet-18, at a small size."""
    directory = tmp_path_factory.mktemp("trained") / "my model (1)"
    result = run_cli(
        "train", sampled_dataset, "-o", directory, "backbone=resnet18", "input_size=160"
    )
    assert result.status == 0, result.err
    return directory


@pytest.fixture
def narrow_resnets(monkeypatch):
    """Build each ResNet with an eighth of its channels, for tests that use random weights."""
    from torchvision.models.resnet import ResNet

    make_layer = ResNet._make_layer
    monkeypatch.setattr(
        ResNet,
        "_make_layer",
        lambda self, block, planes, *args, **kwargs: make_layer(
            self, block, planes // 8, *args, **kwargs
        ),
    )
