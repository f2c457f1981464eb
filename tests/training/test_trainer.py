import re
import shutil
from copy import deepcopy
from hashlib import sha256

import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import get_model

from tests.assertions import raises_code
from tests.training.helpers import TINY_MODEL_OVERRIDES, write_image_dataset
from vidmod.detect.metadata import ModelMetadata
from vidmod.errors import ModelError
from vidmod.training.data.dataset import Dataset
from vidmod.training.frame_classifier.export import load_classifier
from vidmod.training.frame_classifier.network import Classifier, create_empty_network, load_backbone
from vidmod.training.frame_classifier.recipe import compose_recipe
from vidmod.training.frame_classifier.train import check_model_directory, train_model
from vidmod.training.frame_classifier.trainer import Trainer, TrainingContext, add_label_noise

pytestmark = pytest.mark.slow

NUDITY = ["recipe=nudity", "batch_size=8"]


def create_trainer(image_directory, work_directory, *overrides, **context):
    recipe = compose_recipe([*TINY_MODEL_OVERRIDES, "epochs=3", *overrides])
    return Trainer(
        Dataset.load(image_directory),
        recipe,
        TrainingContext(work_directory, device="cpu", **context),
    )


def run_training(trainer):
    return trainer.fit([sample.split for sample in trainer.dataset.samples])


@pytest.mark.parametrize(
    ("overrides", "trainable"),
    [
        (["views=0"], {"head"}),
        (NUDITY, {"trunk.layer2", "trunk.layer3", "trunk.layer4", "head"}),
    ],
)
@pytest.mark.usefixtures("narrow_resnets")
def test_blocks_without_a_rate_are_frozen_including_batch_norm(
    image_directory, tmp_path, overrides, trainable
):
    trainer = create_trainer(image_directory, tmp_path, *overrides, "epochs=1")
    before = deepcopy(trainer.network.state_dict())
    run_training(trainer)
    changed = [k for k, v in trainer.network.state_dict().items() if not v.equal(before[k])]
    assert {".".join(key.split(".")[: 1 + key.startswith("trunk")]) for key in changed} == trainable


@pytest.mark.usefixtures("narrow_resnets")
def test_feature_cache_matches_uncached_training(image_directory, tmp_path):
    uncached = run_training(create_trainer(image_directory, tmp_path, "views=0"))[1].probabilities
    assert run_training(create_trainer(image_directory, tmp_path, "views=3"))[
        1
    ].probabilities == pytest.approx(uncached, abs=1e-4)
    assert run_training(create_trainer(image_directory, tmp_path, "seed=1"))[
        1
    ].probabilities != pytest.approx(uncached, abs=1e-4)


@pytest.mark.usefixtures("narrow_resnets")
def test_each_view_is_extracted_once(image_directory, tmp_path):
    def count_forward_passes(*overrides):
        trainer, inputs = create_trainer(image_directory, tmp_path, "epochs=15", *overrides), []
        trainer.network.trunk.register_forward_hook(lambda _, batch, __: inputs.extend(batch[0]))
        run_training(trainer)
        return len(inputs)

    splits = [sample.split for sample in Dataset.load(image_directory).samples]
    assert count_forward_passes() == len(splits) + 2 * splits.count("train")
    assert count_forward_passes("rates.head=0.01") == 0
    assert count_forward_passes("input_size=40") > 0


@pytest.mark.parametrize("overrides", [[], NUDITY])
@pytest.mark.usefixtures("narrow_resnets")
def test_resumed_run_matches_an_uninterrupted_run(image_directory, tmp_path, overrides):
    def interrupt(stage, done, total):
        if "epoch 3" in stage and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(
            create_trainer(image_directory, tmp_path / "a", *overrides, progress=interrupt)
        )
    stages = set()
    resumed = run_training(
        create_trainer(
            image_directory, tmp_path / "a", *overrides, progress=lambda s, *_: stages.add(s)
        )
    )
    uninterrupted = run_training(create_trainer(image_directory, tmp_path / "b", *overrides))
    assert {stage for stage in stages if "epoch" in stage} == {"resnet18, epoch 3 of 3"}
    assert resumed[0] == uninterrupted[0]
    assert (resumed[1].probabilities == uninterrupted[1].probabilities).all()


@pytest.mark.usefixtures("narrow_resnets")
def test_best_epoch_weights_are_tested(image_directory, tmp_path):
    history, predictions = run_training(
        create_trainer(image_directory, tmp_path, "epochs=6", "label_noise=1")
    )
    best = max(
        range(6), key=lambda n: (history[n].validation_accuracy, -history[n].validation_loss)
    )
    _, expected = run_training(
        create_trainer(image_directory, tmp_path, f"epochs={best + 1}", "label_noise=1")
    )
    assert best < 5 and (predictions.probabilities == expected.probabilities).all()


def test_label_noise_changes_the_requested_fraction():
    labels = torch.arange(5000) % 5
    assert (add_label_noise(labels, 0.2, 0) != labels).float().mean() == pytest.approx(
        0.2, abs=0.02
    )
    assert add_label_noise(labels, 0, 0).equal(labels)


def test_too_few_source_groups_are_rejected(tmp_path):
    with raises_code("empty_split"):
        create_trainer(write_image_dataset(tmp_path / "few", 2), tmp_path)


def test_missing_or_mismatched_weights_are_an_error(tmp_path):
    with raises_code("weights_unavailable"):
        load_backbone(compose_recipe(["backbone.weights=not/a/name"]).backbone)
    state = get_model("alexnet").features.state_dict(prefix="features.")
    save_file(state, file := tmp_path / "convolutions.safetensors")
    with pytest.raises(ModelError, match=r"no classifier\.1\.weight"):
        load_backbone(compose_recipe(["backbone=alexnet"]).backbone, file)
    trunk = load_backbone(compose_recipe(["backbone=alexnet_trunk"]).backbone, file)
    assert trunk.features[10].weight.equal(state["features.10.weight"])


def test_resnet152_has_the_architecture_of_the_thesis():
    recipe = compose_recipe(["recipe=nudity", "backbone.weights=random"])
    with torch.device("meta"):  # computes shapes without initializing 60 million weights
        source = create_empty_network(recipe.backbone.architecture)
        network = Classifier(source, recipe.backbone, recipe.head, 5, 32)
        assert network.extract_features(torch.zeros(1, 3, 64, 64)).shape == (1, 4096)
        assert network(torch.zeros(2, 3, 32, 32)).shape == (2, 5)
    assert [len(network.get_blocks()[f"layer{n}"]) for n in (2, 3, 4)] == [8, 36, 3]


def test_train_logs_epochs_and_output_path_and_nothing_at_exit(image_directory, tmp_path, cli):
    result = cli("train", image_directory, "-o", tmp_path, *TINY_MODEL_OVERRIDES, "epochs=2")
    lines = result.stderr.splitlines()
    assert result.returncode == 0 and all(line.startswith("vidmod: ") for line in lines), lines
    metrics = r"training loss \d+\.\d{3}, validation accuracy [01]\.\d{3}"
    assert re.fullmatch(f"vidmod: resnet18, epoch 1 of 2: {metrics}", lines[0])
    assert re.fullmatch(f"vidmod: resnet18, epoch 2 of 2: {metrics}", lines[1])
    assert lines[2] == f"vidmod: wrote {tmp_path}"


@pytest.fixture(scope="module")
def symmetric_run(image_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("symmetric")
    trainer = create_trainer(image_directory, directory / ".work", "loss=symmetric", "epochs=2")
    train_model(trainer, directory, {})
    return trainer, directory


@pytest.mark.parametrize("package", ["vidmod.learn", "vidmod.learn.published"])  # 0.1.0 and 0.2.0
def test_run_with_a_released_loss_target_opens_and_resumes(symmetric_run, tmp_path, package):
    trainer, original = symmetric_run
    dataset, directory = trainer.dataset, shutil.copytree(original, tmp_path / "model")
    loss = {"_target_": f"{package}.losses.SymmetricCrossEntropy", "alpha": 0.1, "beta": 1.0}
    metadata = ModelMetadata.load(directory)
    metadata.replace(recipe=metadata.recipe | {"loss": loss}).save(directory)
    # This is how those releases named a checkpoint.
    settings = trainer.recipe.model_dump(exclude={"epochs", "stop_after"}) | {"loss": loss}
    splits = [sample.split for sample in dataset.samples]
    key = sha256(f"{trainer._weights_digest}{settings}{dataset.digest}{splits}".encode())
    [checkpoint] = directory.glob(".work/*.safetensors")
    checkpoint.rename(checkpoint.with_stem(key.hexdigest()[:16]))

    assert load_classifier(directory).head[-1].weight.equal(trainer.network.head[-1].weight)
    check_model_directory(directory, False, (trainer.recipe, dataset))
    with raises_code("output_exists"):
        check_model_directory(directory, False, (trainer.recipe.replace(seed=1), dataset))
    stages = set()
    context = {"progress": lambda stage, *_: stages.add(stage)}
    run_training(create_trainer(dataset.source, directory / ".work", "loss=symmetric", **context))
    assert {stage for stage in stages if "epoch" in stage} == {"resnet18, epoch 3 of 3"}
