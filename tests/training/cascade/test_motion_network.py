import numpy as np
import pytest
import torch
from pytorch_grad_cam import GradCAM
from torch import nn
from torch.utils.data import ConcatDataset, TensorDataset

from vidmod.detect.models import BUNDLED_MODELS
from vidmod.detect.networks.runtime import Network
from vidmod.training.cascade.motion_network import (
    create_network,
    export_network,
    load_network,
    restore_batch_norm,
    train_epoch,
)

pytestmark = [pytest.mark.model, pytest.mark.slow]


class LogitOnly(nn.Sequential):
    def forward(self, windows):
        return super().forward(windows)[0][:, None]


def test_network_learns_and_its_exported_map_equals_grad_cam(tmp_path):
    torch.manual_seed(0)
    windows = np.full((64, 3, 224, 224), 128, np.uint8)
    windows[::2, :, 32:96, 96:160] = np.random.default_rng(0).integers(256, size=(32, 3, 64, 64))
    labels, coverage = (torch.arange(64) % 2 == 0).float(), torch.zeros(64, 7, 7)
    coverage[::2, 1:3, 3:5] = 1
    stem, head = create_network()
    stem.calibrate_batch_norm(windows[:8])
    features = stem.extract_features(windows)
    list(train_epoch(head, ConcatDataset([TensorDataset(features, labels, coverage)] * 4)))
    export_network(stem, head, tmp_path / "model.onnx")
    exported = Network(tmp_path / "model.onnx", "cpu")
    (fight_logit, [cam]), (static_logit, _) = exported(windows[:1]), exported(windows[1:2])
    assert fight_logit > static_logit

    oracle = GradCAM(LogitOnly(stem, head), [head.layers[-1]])
    oracle.get_target_width_height = lambda _: None  # disables resizing of the map
    [expected] = oracle(torch.from_numpy(windows[:1]).float(), targets=None)
    assert cam.max() > 0
    np.testing.assert_allclose(cam.clip(0) / cam.max(), expected, atol=0.05)  # it may run in bf16


def test_loaded_network_keeps_its_logits_in_training_mode():
    graph = BUNDLED_MODELS["offline"] / "model.onnx"
    rng = np.random.default_rng(0)
    windows = rng.normal(128, rng.uniform(0, 30, (8, 3, 7, 7)).repeat(32, 2).repeat(32, 3))
    windows = windows.clip(0, 255).astype(np.uint8)
    expected = Network(graph, "cpu")(windows)[0]
    stem, head = load_network(graph)
    features = stem.extract_features(windows).float()
    restore_batch_norm(head, features)
    head.layers.train()
    assert np.ptp(expected) > 0.4
    np.testing.assert_allclose(head(features)[0].detach(), expected, atol=0.1)
