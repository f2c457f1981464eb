"""Gives every torchvision backbone the same structure, and loads its ImageNet weights."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import get_model, get_model_weights
from torchvision.models.inception import BasicConv2d

from vidmod.errors import ModelError, OptionName, UsageError
from vidmod.training.frame_classifier.recipe import Backbone, Head

_IMAGENET_HEAD_PREFIXES = ("fc.", "classifier.6.")
# timm stores VGG's hidden layers as convolutions, under other names.
_TIMM_LAYER_NAMES = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}


class Normalize(nn.Module):
    """Converts NHWC RGB bytes to standardized NCHW floats. It is part of the exported graph."""

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std


class ConcatPool(nn.Module):
    def forward(self, feature_maps: Tensor) -> Tensor:
        return torch.cat([feature_maps.mean((2, 3)), feature_maps.amax((2, 3))], dim=1)


class Classifier(nn.Module):
    """The layers of the torchvision network `source`, with a new head.

    `trunk` ends at the last convolution's ReLU, which is Grad-CAM's target layer. `neck` has any
    pretrained hidden layers. Saved graphs name their weights after these attributes.
    """

    def __init__(
        self, source: nn.Module, backbone: Backbone, head: Head, class_count: int, input_size: int
    ) -> None:
        super().__init__()
        self.normalise = Normalize(backbone.mean, backbone.std)
        self.neck = nn.Sequential()
        if hasattr(source, "classifier"):  # AlexNet and VGG
            self.trunk = nn.Sequential(OrderedDict(features=source.features[:-1]))
            self.pool = nn.Sequential(source.features[-1], source.avgpool, nn.Flatten())
            if backbone.hidden_layers and head.kind == "linear":
                self.neck = source.classifier[:-1]
        else:
            blocks = takewhile(lambda child: child[0] != "avgpool", source.named_children())
            self.trunk = nn.Sequential(OrderedDict(blocks))
            self.pool = nn.Sequential(source.avgpool, nn.Flatten())
        if head.kind == "concat":
            self.pool = ConcatPool()
        try:
            with torch.no_grad():
                features = self.eval().extract_features(torch.zeros(1, 3, input_size, input_size))
        except RuntimeError:
            raise UsageError(f"input_size={input_size} is too small for {backbone.name}") from None
        self.head = _create_head(head, features.shape[1], class_count)
        self.eval()

    def extract_features(self, images: Tensor) -> Tensor:
        return self.neck(self.pool(self.trunk(images)))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.extract_features(images))

    def get_blocks(self) -> dict[str, nn.Module]:
        """Return the submodules that have parameters, by their names in `Recipe.rates`."""
        blocks = {**dict(self.trunk.named_children()), "neck": self.neck, "head": self.head}
        return {name: block for name, block in blocks.items() if list(block.parameters())}


def _create_head(head: Head, width: int, class_count: int) -> nn.Sequential:
    layers = []
    if head.kind == "concat":
        layers += [nn.BatchNorm1d(width), nn.Dropout(head.dropout[0]), nn.Linear(width, head.width)]
        layers += [nn.ReLU(), nn.BatchNorm1d(head.width), nn.Dropout(head.dropout[1])]
        width = head.width
    output_layer = nn.Linear(width, class_count)
    # The weights' mean over classes gets no gradient, so random values would stay in Grad-CAM.
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(*layers, output_layer)


def create_empty_network(architecture: str) -> nn.Module:
    """Return the torchvision network `architecture` on the meta device, without weight values."""
    options = {"aux_logits": False, "init_weights": False} if "inception" in architecture else {}
    with torch.device("meta"):
        network = get_model(architecture, **options)
    # Guided backpropagation hooks only ReLU modules, and Inception calls ReLU as a function.
    for name, unit in list(network.named_modules()):
        if isinstance(unit, BasicConv2d):
            layers = OrderedDict(conv=unit.conv, bn=unit.bn, relu=nn.ReLU(inplace=True))
            network.set_submodule(name, nn.Sequential(layers))
    return network


def load_backbone(backbone: Backbone, weights_path: Path | None = None) -> nn.Module:
    """Return the torchvision network, with weights from `weights_path` or `backbone.weights`.

    Missing weights are a `ModelError`. They are random only if `backbone.weights` is `random`.
    """
    network = create_empty_network(backbone.architecture)
    if backbone.weights == "random" and not weights_path:
        return _initialize_randomly(network)
    source, name = weights_path or backbone.weights, backbone.name
    try:
        stored = _convert_timm_names(_read_weights(backbone, weights_path))
    except Exception as error:  # torchvision, the hub and the file readers raise different types
        reason, option = str(error).strip().splitlines()[0], OptionName("weights")
        template = t"no weights for {name} ({reason}); download them and pass {option} {name}=FILE"
        raise ModelError(template, path=source, code="weights_unavailable") from None

    unused = _IMAGENET_HEAD_PREFIXES if backbone.hidden_layers else ("fc.", "classifier.")
    state = {}
    for key, tensor in network.state_dict().items():
        if key.endswith("num_batches_tracked"):
            state[key] = torch.tensor(0)
        elif not key.startswith(unused):
            if key not in stored or stored[key].shape != tensor.shape:
                message = f"is not {name}: it has no {key} of shape {list(tensor.shape)}"
                raise ModelError(message, path=source, code="weights_mismatch")
            state[key] = stored[key].float()
    network.load_state_dict(state, strict=False, assign=True)
    return network


def _initialize_randomly(network: nn.Module) -> nn.Module:
    for layer in network.to_empty(device="cpu").modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return network


def _read_weights(backbone: Backbone, path: Path | None) -> Mapping[str, Tensor]:
    state: Mapping[str, Tensor]
    if not path and backbone.weights == "torchvision":
        weights = get_model_weights(backbone.architecture).IMAGENET1K_V1
        state = weights.get_state_dict(check_hash=True, weights_only=True)
    elif path and path.suffix != ".safetensors":
        state = torch.load(path, map_location="cpu", weights_only=True)
    else:
        state = load_file(path or hf_hub_download(backbone.weights, "model.safetensors"))
    return state


def _convert_timm_names(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    converted = dict(state)
    for key, tensor in state.items():
        layer, _, parameter = key.rpartition(".")
        if name := _TIMM_LAYER_NAMES.get(layer):
            converted[f"{name}.{parameter}"] = tensor.flatten(1) if tensor.ndim > 1 else tensor
    return converted
