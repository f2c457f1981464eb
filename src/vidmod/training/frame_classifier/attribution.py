"""Pixel attributions of a trained classifier, from pytorch-grad-cam and Captum."""

import warnings

import numpy as np
import torch
from captum.attr import GuidedBackprop, IntegratedGradients
from numpy.typing import NDArray
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn

from vidmod.training.frame_classifier.network import Classifier

INTEGRATION_STEPS = 50


def compute_attributions(
    network: Classifier, image: NDArray[np.uint8], class_index: int
) -> dict[str, NDArray[np.float32]]:
    """Return, by method, a map of `image`'s size for `class_index`, in the method's own units."""
    for layer in network.requires_grad_(False).modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = False  # otherwise a hook receives an overwritten gradient
    pixels = torch.tensor(image)[None]
    inputs = network.normalise(pixels).contiguous().requires_grad_()

    grad_cam = GradCAM(network, [network.trunk])  # its `with` block would swallow an IndexError
    try:
        heat_map = grad_cam(inputs, [ClassifierOutputTarget(class_index)])[0]
    finally:
        grad_cam.activations_and_grads.release()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Captum's hook warning
        guided = GuidedBackprop(network).attribute(inputs, target=class_index)
    baseline = network.normalise(torch.zeros_like(pixels)).contiguous()
    integrated = IntegratedGradients(network).attribute(
        inputs, baseline, target=class_index, n_steps=INTEGRATION_STEPS, internal_batch_size=5
    )
    return {
        "Grad-CAM": heat_map,
        "Guided Grad-CAM": guided[0].detach().abs().sum(0).numpy() * heat_map,
        "Integrated Gradients": integrated[0].detach().sum(0).float().numpy(),
    }
