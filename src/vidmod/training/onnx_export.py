"""Exports torch modules to ONNX."""

import warnings
from typing import Any

import torch
from torch import nn

from vidmod.training.quiet import silence_logger


def export_onnx(
    module: nn.Module,
    shape: tuple[int, ...],
    dynamic_axes: Any = None,
    **settings: Any,
) -> bytes:
    """Serialize `module`, whose input is a uint8 batch of any size with items of `shape`.

    `dynamic_axes` maps each further axis whose length may vary to a `torch.export.Dim`.
    """
    axes = {0: "batch"} | (dynamic_axes or {})
    example = torch.zeros(2, *shape, dtype=torch.uint8)  # a batch of 1 would be exported as static
    with warnings.catch_warnings(action="ignore"), silence_logger("torch.onnx"):
        program = torch.onnx.export(
            module.eval(), (example,), dynamic_shapes=(axes,), verbose=False, **settings
        )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    return bytes(model.SerializeToString())
