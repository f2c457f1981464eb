import numpy as np
import pytest
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.image import scale_cam_image
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from tests.training.helpers import draw_scene
from vidmod.detect.frame_classifier import FrameModel, preprocess_frame
from vidmod.detect.metadata import GRAPH_FILE, ModelMetadata
from vidmod.media import Frame
from vidmod.training.frame_classifier.export import GradCamClassifier, export_model
from vidmod.training.frame_classifier.network import Classifier, create_empty_network, load_backbone
from vidmod.training.frame_classifier.recipe import compose_recipe

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def narrow_hidden_layers(monkeypatch):
    """Give the hidden layers of AlexNet and VGG 256 units. At 4096, they take up to 500 MB."""
    initialize = torch.nn.Linear.__init__

    def initialize_narrow(layer, *sizes, **options):
        initialize(layer, *(256 if size == 4096 else size for size in sizes), **options)

    monkeypatch.setattr(torch.nn.Linear, "__init__", initialize_narrow)


def create_untrained_network(recipe):
    torch.manual_seed(0)
    source = load_backbone(recipe.backbone)
    network = Classifier(source, recipe.backbone, recipe.head, 3, recipe.input_size)
    for layer in network.head:
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.running_var.uniform_(0.5, 2)
            layer.weight.data.normal_()
    network.head[-1].weight.data.normal_(std=0.01)
    return network


@pytest.mark.parametrize(
    "overrides",
    [
        "backbone=alexnet",
        "backbone=vgg16 input_size=112",
        "backbone=resnet18 input_size=160",
        "backbone=inception_v3 input_size=203",
        "backbone=resnet18 head=concat input_size=160",
    ],
)
def test_exported_heat_maps_match_pytorch_grad_cam(tmp_path, overrides):
    recipe = compose_recipe([*overrides.split(), "backbone.weights=random"])
    network, size, frame = (
        create_untrained_network(recipe),
        recipe.input_size,
        Frame.from_array(draw_scene(0, True)),
    )
    pixels = torch.tensor(preprocess_frame(frame, size))[None]
    closed_form = GradCamClassifier(network, size)
    card = ModelMetadata(kind="frames", name="n", classes=list("abc"), input_size=size, licence="")
    export_model(closed_form, card, tmp_path)
    prediction = FrameModel(tmp_path, "cpu").predict_frame(frame)
    (tmp_path / GRAPH_FILE).unlink()
    probabilities, maps = (output[0].detach().numpy() for output in closed_form(pixels))

    oracle = GradCAM(network.requires_grad_(False), [network.trunk])
    image = network.normalise(pixels).requires_grad_()
    expected = np.concatenate([oracle(image, [ClassifierOutputTarget(n)]) for n in range(3)])
    assert expected.max() > 0.99
    scaled = scale_cam_image(scale_cam_image(maps, (size, size)))
    assert abs(scaled - expected).max() < 0.01
    assert probabilities == pytest.approx(oracle.outputs.softmax(1)[0].detach().numpy(), abs=1e-4)
    # The runtime may compute in bfloat16.
    assert abs(prediction.cams - maps).mean() < 0.03 * maps.max()
    assert prediction.probabilities == pytest.approx(probabilities, abs=0.03)


@pytest.mark.parametrize("name", ["alexnet", "inception_v3", "resnet18"])
def test_backbone_matches_the_torchvision_network(name):
    recipe = compose_recipe([f"backbone={name}", "backbone.weights=random", "input_size=96"])
    source = load_backbone(recipe.backbone).eval()
    network = Classifier(source, recipe.backbone, recipe.head, 2, 96)
    last, image = (
        source.classifier[-1] if name == "alexnet" else source.fc,
        torch.rand(1, 3, 96, 96),
    )
    assert torch.allclose(last(network.extract_features(image)), source(image))
    assert source.state_dict().keys() == create_empty_network(name).state_dict().keys()
