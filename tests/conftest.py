import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import vidmod  # noqa: F401 - before the libraries whose environment it sets
from tests.browsers import browser, firefox  # noqa: F401

ROOT = Path(__file__).parents[1]

_network_outputs = {}


def pytest_configure():
    """Keep the thread pools of torch and NumPy from spinning on another worker's core."""
    os.environ.setdefault("MKL_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keep cached reports out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of real footage and independent checkers, if it is beside the checkout."""
    directory = ROOT.parent / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the footage in ../shared, which is not distributed")
    return directory


@pytest.fixture(scope="session")
def cli():
    """A function that runs the vidmod command in a subprocess."""

    def run_cli(*args, **options):
        command = [sys.executable, "-m", "vidmod", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run_cli


@pytest.fixture
def cache_inference(monkeypatch):
    """Run each pretrained network once per distinct batch. Not for tests of inference itself."""
    from vidmod.detect.networks.hub import HubNetwork

    run_network = HubNetwork.__call__

    def run_cached(network, batch):
        key = network.graph, batch.shape, hashlib.sha256(batch.tobytes()).digest()
        if key not in _network_outputs:
            _network_outputs[key] = run_network(network, batch)
        return [output.copy() for output in _network_outputs[key]]

    monkeypatch.setattr(HubNetwork, "__call__", run_cached)
