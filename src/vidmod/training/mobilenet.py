"""MobileNetV4-small, the backbone of the motion, person and face networks, and its CPU training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import timm
import torch
from torch import nn

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"


def load_mobilenet() -> tuple[nn.Module, nn.Module]:
    """Return the pretrained backbone, and its layers up to stride 8 (64 channels)."""
    backbone = timm.create_model(BACKBONE, pretrained=True, num_classes=0)
    backbone.to(memory_format=torch.channels_last)
    return backbone, nn.Sequential(backbone.conv_stem, backbone.bn1, *backbone.blocks[:2])


@contextmanager
def freeze_depthwise(network: nn.Module) -> Iterator[None]:
    """Freeze the depthwise convolutions of `network`, which dominate training time on a CPU.

    A stride of 2 is replaced by a slice of the output, whose backward pass is ten times as fast.
    """
    with ExitStack() as undo:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                undo.callback(layer.requires_grad_, layer.weight.requires_grad)
                layer.requires_grad_(False)
                if layer.stride == (2, 2):
                    undo.callback(setattr, layer, "stride", layer.stride)
                    undo.enter_context(layer.register_forward_hook(lambda *a: a[2][..., ::2, ::2]))
                    layer.stride = 1, 1
        yield
