import runpy
import shutil

import onnx
import pytest

from tests.conftest import ROOT
from vidmod.detect.models import BUNDLED_MODELS, Model


@pytest.mark.model
def test_motion_model_is_measured_with_its_own_network(tmp_path):
    directory = shutil.copytree(BUNDLED_MODELS["offline"], tmp_path / "model")
    network = onnx.load(directory / "model.onnx")
    [bias] = (tensor for tensor in network.graph.initializer if tensor.name == "1.bias")
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) - 20, bias.name))
    onnx.save(network, directory / "model.onnx")
    scan_video = runpy.run_path(ROOT / "tools/measure_default.py")["scan_video"]
    for name, has_segments in ("offline", True), (directory, False):
        result = scan_video(None, ROOT / "samples/brawl.mp4", Model.find(name), tmp_path)
        assert bool(result.segments) == has_segments
