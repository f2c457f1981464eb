import numpy as np
import pytest
import torch

from vidmod.errors import UsageError
from vidmod.training.data.dataset import Dataset
from vidmod.training.frame_classifier.checkpoint import Epoch, History
from vidmod.training.frame_classifier.features import ViewLoader
from vidmod.training.frame_classifier.recipe import (
    CONFIG_DIRECTORY,
    compose_recipe,
    instantiate_target,
)

pytestmark = pytest.mark.slow


def test_defaults_are_the_published_values():
    violence, nudity = compose_recipe(), compose_recipe(["recipe=nudity"])
    assert (violence.backbone.name, violence.epochs, violence.batch_size) == ("vgg16", 15, 8)
    assert (violence.rates, violence.optimizer["momentum"]) == ({"head": 0.001}, 0.9)
    assert compose_recipe(["backbone=resnet18"]).batch_size == 4
    assert compose_recipe(["backbone=inception_v3"]).input_size == 299
    assert (nudity.backbone.name, nudity.epochs, nudity.batch_size) == ("resnet152", 200, 64)
    assert nudity.rates == {"layer2": 1e-5, "layer3": 1e-5, "layer4": 1e-4, "head": 1e-3}
    assert (nudity.head.kind, nudity.loss["label_smoothing"]) == ("concat", 0.1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("backbone=vgg", "did you mean 'vgg16'"),
        ("epoch=1", "did you mean 'epochs'"),
        ("epochs=0", "epochs: .*greater than 0"),
        ("+speed=2", "unknown key 'speed'"),
        ("resnet18", "not KEY=VALUE"),
        ("epochs=(1", "epochs="),
    ],
)
def test_invalid_override_gives_a_one_line_error(override, message):
    with pytest.raises(UsageError, match=message) as error:
        compose_recipe([override])
    assert "\n" not in str(error.value)


def test_rates_decay_after_five_plateau_epochs_and_training_stops_after_ten():
    recipe, history = compose_recipe(["recipe=nudity"]), History()
    accuracies = iter([0.5] * 7 + [0.6] * 50)
    while not history.is_finished(recipe):
        history.append(Epoch(0, 0, next(accuracies), history.get_next_rate_factor(recipe)))
    assert [epoch.rate_factor for epoch in history] == pytest.approx(
        [1] * 6 + [0.1] * 7 + [0.01] * 5
    )


def test_symmetric_cross_entropy_matches_its_definition():
    logits, labels = torch.tensor([[2.0, 0, -1], [0, 1, 3]]), torch.tensor([0, 1])
    truth, predicted = torch.eye(3)[labels], logits.softmax(1)
    forward = -(truth * predicted.log()).sum(1).mean()
    reverse = -(predicted * truth.log().clamp(min=-4)).sum(1).mean()
    loss = instantiate_target(compose_recipe(["loss=symmetric"]).loss)
    assert loss(logits, labels) == pytest.approx(0.1 * forward + reverse)


@pytest.mark.parametrize(
    "name", [file.stem for file in (CONFIG_DIRECTORY / "augmentation").iterdir()]
)
def test_views_are_distinct_and_deterministic(image_directory, name):
    recipe = compose_recipe([f"augmentation={name}", "input_size=48"])
    views = ViewLoader(Dataset.load(image_directory), recipe, torch.device("cpu"))
    images = np.array([views[0, view].numpy() for view in range(20)])
    assert images.shape == (20, 48, 48, 3)
    assert len(np.unique(images, axis=0)) == (1 if name == "none" else 20)
    assert np.array_equal(views[0, 3], images[3])
