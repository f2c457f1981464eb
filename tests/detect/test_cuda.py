"""The CUDA path. All but the first test need an NVIDIA GPU and the `cuda` extra."""

import onnxruntime
import pytest

import vidmod
from tests.assertions import raises_code
from tests.conftest import ROOT
from vidmod.errors import ModelError

HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.mark.skipif(HAS_CUDA, reason="needs a machine without CUDA")
@pytest.mark.model
def test_missing_cuda_is_an_error():
    with raises_code("cuda_unavailable", ModelError):
        vidmod.scan(ROOT / "samples/brawl.jpg", device="cuda")


@pytest.mark.skipif(not HAS_CUDA, reason="needs CUDA")
@pytest.mark.parametrize("name", ["brawl.mp4", "brawl.jpg", "harmless.mp4"])
@pytest.mark.model
def test_cuda_scores_match_cpu_scores(name):
    cpu, cuda = (
        vidmod.scan(ROOT / "samples" / name, detect="all", device=d) for d in ("cpu", "cuda")
    )
    assert cuda.scores == pytest.approx(cpu.scores, abs=0.15)
    assert [s.category for s in cuda.segments] == [s.category for s in cpu.segments]
