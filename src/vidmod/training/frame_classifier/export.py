"""Exports a classifier, with Grad-CAM, to a model directory, and loads it back into torch."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from vidmod.detect.metadata import GRAPH_FILE, METADATA_FILE, ModelMetadata
from vidmod.errors import ModelError
from vidmod.training.frame_classifier.network import Classifier, create_empty_network
from vidmod.training.frame_classifier.recipe import Backbone, Head
from vidmod.training.onnx_export import export_onnx
from vidmod.utils.files import write_atomically


class GradCamClassifier(nn.Module):
    """Computes the class probabilities and each class's Grad-CAM in one forward pass.

    Grad-CAM weights a channel by the sum of a logit's gradient over it, which is the derivative of
    the logit with respect to a constant offset of that channel. Pooling preserves such an offset,
    so the Jacobian up to the first hidden ReLU is constant. `forward` backpropagates through the
    few remaining layers explicitly.
    """

    def __init__(self, network: Classifier, input_size: int) -> None:
        super().__init__()
        self.network = network
        layers = [*network.neck, *network.head]
        relu_indices = (index for index, layer in enumerate(layers) if isinstance(layer, nn.ReLU))
        self.first_relu_index = next(relu_indices, len(layers))
        with torch.no_grad():
            channels = network.trunk(torch.zeros(1, 3, input_size, input_size)).shape[1]
            offsets = torch.cat([torch.zeros(1, channels), torch.eye(channels)])
            affine = nn.Sequential(network.pool, *layers[: self.first_relu_index])
            outputs = affine(offsets[:, :, None, None].expand(-1, -1, 3, 3))
        self.register_buffer("jacobian", (outputs[1:] - outputs[0]).T.contiguous())
        self.register_buffer("one_hot", torch.eye(network.head[-1].out_features)[None])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        feature_maps = self.network.trunk(self.network.normalise(images))
        values, activations = self.network.pool(feature_maps), []
        for layer in [*self.network.neck, *self.network.head]:
            values = layer(values)
            activations.append((layer, values))

        gradients = self.one_hot
        for layer, output in reversed(activations[self.first_relu_index :]):
            if isinstance(layer, nn.Linear):
                gradients = gradients @ layer.weight
            elif isinstance(layer, nn.ReLU):
                gradients = gradients * (output > 0)[:, None]
            elif isinstance(layer, nn.BatchNorm1d):
                gradients = gradients * layer.weight / (layer.running_var + layer.eps).sqrt()
        heat_maps = gradients @ self.jacobian @ feature_maps.flatten(2)
        return values.softmax(1), heat_maps.unflatten(2, feature_maps.shape[2:]).relu()


def export_model(module: nn.Module, metadata: ModelMetadata, directory: Path) -> None:
    """Write `module`, which takes batches of RGB bytes, and its `metadata` to `directory`."""
    # Without optimization the weights keep their names and values, which `load_classifier` reads.
    graph = export_onnx(module, (metadata.input_size, metadata.input_size, 3), optimize=False)
    with write_atomically(directory / GRAPH_FILE) as temporary_path:
        temporary_path.write_bytes(graph)
        (directory / METADATA_FILE).unlink(
            missing_ok=True
        )  # old metadata must never describe a new graph
    metadata.save(directory)


def load_classifier(directory: Path) -> Classifier:
    """Rebuild the torch network from a model `directory` that `vidmod train` wrote."""
    metadata, graph_path = ModelMetadata.load(directory), directory / GRAPH_FILE
    if metadata.kind != "frames" or "backbone" not in metadata.recipe:
        raise ModelError("gradients need a model from `vidmod train`", path=directory)
    backbone = Backbone.parse(metadata.recipe["backbone"], ModelError, directory)
    head = Head.parse(metadata.recipe.get("head"), ModelError, directory)
    source = create_empty_network(backbone.architecture).to_empty(device="cpu")
    network = Classifier(source, backbone, head, len(metadata.classes), metadata.input_size)
    weights = {weight.name: weight for weight in onnx.load(graph_path).graph.initializer}
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            if f"network.{name}" not in weights:
                raise ModelError(f"has no {name}, so it is not {backbone.name}", path=graph_path)
            tensor.copy_(torch.tensor(onnx.numpy_helper.to_array(weights[f"network.{name}"])))
    return network
