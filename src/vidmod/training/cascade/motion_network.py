"""The motion network, MobileNetV4-small on frame differences, and its training loop."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader, Dataset

from vidmod.detect.networks.motion import INPUT_SIZE, WINDOW_STEPS
from vidmod.training.mobilenet import freeze_depthwise, load_mobilenet
from vidmod.training.onnx_export import export_onnx
from vidmod.training.precision import CPU_DTYPE, autocast_cpu

BATCH_SIZE = 32
LEARNING_RATE = 1e-3


class Stem(nn.Module):
    """The first layers. They are frozen, so their output is computed once per example."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, windows: Tensor) -> Tensor:
        normalized = (windows.float() - 128) / 32
        return self.layers(normalized.contiguous(memory_format=torch.channels_last))

    def calibrate_batch_norm(self, windows: NDArray[np.uint8]) -> None:
        """Replace ImageNet's batch statistics with those of the frame differences in `windows`."""
        torch.optim.swa_utils.update_bn(torch.from_numpy(windows).split(BATCH_SIZE), self)
        self.eval()

    @torch.no_grad()
    def extract_features(self, windows: NDArray[np.uint8]) -> Tensor:
        return self(torch.from_numpy(windows)).half()


class MotionHead(nn.Module):
    """Computes a logit per cell, pooled by log-sum-exp so that one small fight is sufficient.

    The pooling's gradients sum to one, so Grad-CAM's channel weights are proportional to those of
    the last convolution, and Grad-CAM equals the positive part of the map.
    """

    def __init__(self, layers: nn.Module, channel_count: int) -> None:
        super().__init__()
        self.layers = layers
        self.dropout = nn.Dropout2d(0.2)
        self.classifier = nn.Conv2d(channel_count, 1, 1, bias=False)
        self.bias = nn.Parameter(torch.zeros(1))
        nn.init.zeros_(self.classifier.weight)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        with autocast_cpu(self.training):
            features = self.layers(features)
        cam = self.classifier(self.dropout(features.float()))[:, 0]
        pooled = cam.flatten(1).logsumexp(1) - math.log(cam.shape[1] * cam.shape[2])
        return pooled + self.bias, cam


def create_network() -> tuple[Stem, MotionHead]:
    backbone, stem_layers = load_mobilenet()
    return Stem(stem_layers), MotionHead(nn.Sequential(*backbone.blocks[2:]), backbone.num_features)


@torch.no_grad()
def load_network(graph: Path) -> tuple[Stem, MotionHead]:
    """Return the network that was exported as `graph`, with identities as batch normalizations."""
    model = onnx.load(graph).graph
    weights = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in model.initializer}
    *convolutions, classifier = (node for node in model.node if node.op_type == "Conv")
    stem, head = create_network()
    layers = [*stem.modules(), *head.layers.modules()]
    for node, convolution, norm in zip(
        convolutions,
        (layer for layer in layers if isinstance(layer, nn.Conv2d)),
        (layer for layer in layers if isinstance(layer, nn.BatchNorm2d)),
        strict=True,
    ):
        norm.reset_parameters()
        norm.weight.fill_(math.sqrt(1 + norm.eps))
        norm.bias.copy_(weights[node.input[2]])
        convolution.weight.copy_(weights[node.input[1]])
    head.classifier.weight.copy_(weights[classifier.input[1]])
    head.bias.copy_(weights["1.bias"])
    return stem.eval(), head.eval()


@torch.no_grad()
def restore_batch_norm(head: MotionHead, features: Tensor) -> None:
    """Give `head`, from `load_network`, the batch statistics of `features`, and the same output."""

    def set_statistics(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        norm.weight.copy_((norm.running_var + norm.eps).sqrt())
        norm.bias.add_(norm.running_mean)

    with ExitStack() as hooks:
        for layer in head.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(set_statistics))
        head(features)


def train_epoch(
    head: MotionHead, dataset: Dataset[tuple[Tensor, ...]], learning_rate: float = LEARNING_RATE
) -> Iterator[float]:
    """Train `head` for one epoch, yielding the completed fraction after each step.

    Each item of `dataset` is a `MotionExample`'s fields, with the stem's features for its window.
    """
    batches = DataLoader(dataset, BATCH_SIZE, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, total_steps=len(batches), pct_start=0.1
    )
    head.train()
    with freeze_depthwise(head):
        for step, (features, labels, coverage) in enumerate(batches, 1):
            logits, cams = head(features.to(CPU_DTYPE, memory_format=torch.channels_last))
            has_box = coverage.flatten(1).any(dim=1)
            cell_losses = binary_cross_entropy_with_logits(cams, coverage, reduction="none")
            box_loss = cell_losses.mean(dim=(1, 2)).where(has_box, 0).mean()
            # The labels are smoothed because a violent clip also contains calm windows.
            label_loss = binary_cross_entropy_with_logits(logits, labels * 0.94 + 0.03)
            optimizer.zero_grad()
            (label_loss + box_loss).backward()
            optimizer.step()
            scheduler.step()
            yield step / len(batches)
    head.eval()


def export_network(stem: Stem, head: MotionHead, path: Path) -> None:
    names = {"input_names": ["window"], "output_names": ["logit", "cam"]}
    path.write_bytes(
        export_onnx(nn.Sequential(stem, head), (WINDOW_STEPS, INPUT_SIZE, INPUT_SIZE), **names)
    )
