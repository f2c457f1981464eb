"""Weights come from a loopback server that can disconnect, ignore ranges or corrupt data."""

import gc
import hashlib
import os
import random
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from unittest.mock import Mock

import numpy as np
import onnx
import openvino
import pytest

from vidmod.detect.networks import hub
from vidmod.detect.networks.compiled_cache import load_compiled_model
from vidmod.detect.networks.runtime import ARM_SETTINGS
from vidmod.errors import ModelError

CONTENT = random.Random(0).randbytes(9000)
BYTE_RANGES = range(1000, 3000), range(5000, 7000)
WEIGHTS = CONTENT[1000:3000] + CONTENT[5000:7000]
CHECKPOINT = replace(hub.OWL, byte_ranges=BYTE_RANGES, sha256=hashlib.sha256(WEIGHTS).hexdigest())


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if server.error_statuses:
            self.send_response(server.error_statuses.pop())
            self.send_header("Retry-After", "30")
            self.end_headers()
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = server.content[first : last + 1] if server.has_ranges else server.content
        self.send_response(206 if server.has_ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        body = body[: min(server.response_limit, server.total_limit - server.bytes_sent)]
        server.bytes_sent += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.content, server.has_ranges, server.error_statuses = CONTENT, True, []
        server.bytes_sent, server.response_limit, server.total_limit = 0, 10**6, 10**6
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_, **__: url)
        monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path / "assets")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def corrupt_file(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 255
    path.unlink()
    path.write_bytes(content)
    os.utime(path, (1, 1))


@pytest.mark.parametrize("response_limit", [10**6, 700], ids=["steady", "disconnecting"])
def test_only_the_byte_ranges_are_downloaded_once(server, response_limit):
    server.response_limit = response_limit
    for _ in range(2):
        assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS
    assert server.bytes_sent == len(WEIGHTS)


def test_interrupted_download_resumes(server):
    server.total_limit = 2500
    with pytest.raises(ModelError, match="vidmod download"):
        CHECKPOINT.download_weights()
    server.total_limit = 10**6
    assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS
    assert server.bytes_sent == len(WEIGHTS)


@pytest.mark.parametrize("status", [429, 503])
def test_rate_limited_download_is_retried_after_the_requested_delay(server, monkeypatch, status):
    monkeypatch.setattr("time.sleep", (delays := []).append)
    server.error_statuses = [status] * 100
    with pytest.raises(ModelError, match="vidmod download"):
        CHECKPOINT.download_weights()
    server.error_statuses = [status] * 2
    assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS
    assert min(delays) >= 30


def test_download_works_without_range_support(server):
    server.has_ranges = False
    assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS


def test_corrupt_download_is_reported_and_discarded(server):
    server.content = CONTENT[::-1]
    with pytest.raises(ModelError, match="checksum mismatch"):
        CHECKPOINT.download_weights()
    server.content = CONTENT
    assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS


def test_corrupt_weights_are_downloaded_again_or_reported(server):
    corrupt_file(CHECKPOINT.download_weights())
    server.total_limit = server.bytes_sent
    with pytest.raises(ModelError, match=f"damaged in .*{hub.WEIGHTS_FILE}.*vidmod download"):
        CHECKPOINT.download_weights()
    server.total_limit = 10**6
    assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS


def test_invalidate_cache_detects_corruption_with_unchanged_mtime(server):
    before = (path := CHECKPOINT.download_weights()).stat()
    corrupt_file(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    hub.invalidate_cache()
    assert CHECKPOINT.download_weights().read_bytes() == WEIGHTS


@pytest.fixture
def run_graph(server, tmp_path):
    """Return a function that loads a graph, checks its output, and returns its directory."""
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[1,9999] x) => (float[1,9999] y)'
        "{ y = Add(x, w) }"
    )
    weights = np.arange(9999, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, graph := tmp_path / "graph.onnx")

    def check_output():
        network = hub.HubNetwork(graph, CHECKPOINT, "cpu")
        for _ in range(2):
            assert np.array_equal(network(np.zeros((1, 9999), np.float32))[0][0], weights)
            gc.collect()
        return network.graph.parent

    return check_output


@pytest.mark.parametrize("pattern", ["*.onnx", hub.COMPILED_PATTERN])
def test_corrupt_graph_or_compiled_blob_is_regenerated(run_graph, pattern):
    for _ in range(2):
        [generated] = run_graph().glob(pattern)
        corrupt_file(generated)


def test_graph_is_compiled_once(run_graph, monkeypatch):
    run_graph()
    monkeypatch.setattr("openvino.Core.compile_model", None)
    run_graph()


@pytest.mark.parametrize(
    ("settings", "blob_count"), [({"INFERENCE_NUM_THREADS": 3}, 1), (ARM_SETTINGS, 2)]
)
def test_other_precision_needs_another_blob(run_graph, tmp_path, settings, blob_count):
    [graph], directory = run_graph().glob("*.onnx"), tmp_path / "compiled"
    for each in ({}, settings):
        load_compiled_model(openvino.Core(), graph, each, directory)
    assert len(list(directory.glob(hub.COMPILED_PATTERN))) == blob_count


@pytest.mark.parametrize("method", ["CompiledModel.export_model", "Core.import_model"])
def test_graph_runs_if_openvino_cannot_cache_it(run_graph, monkeypatch, method):
    failing_method = Mock(side_effect=RuntimeError("unsupported operation"))
    monkeypatch.setattr(f"openvino.{method}", failing_method)
    run_graph()
    assert failing_method.called


def test_infer_request_outlives_its_cached_model(run_graph):
    [graph] = run_graph().glob("*.onnx")
    request = load_compiled_model(openvino.Core(), graph, {}, graph.parent).create_infer_request()
    gc.collect()
    assert np.array_equal(request.infer([np.zeros((1, 9999), np.float32)])[0][0], np.arange(9999))


@pytest.mark.parametrize("content", [b"", b"not a compiled graph" * 9])
def test_invalid_blob_without_a_digest_is_replaced(run_graph, content):
    [blob] = run_graph().glob(hub.COMPILED_PATTERN)
    hub.remove_verified(blob)
    blob.write_bytes(content)
    run_graph()
    assert blob.stat().st_size > 9999 * 4
