"""Runs an ONNX graph without torch: with OpenVINO on the CPU, or with ONNX Runtime on CUDA."""

import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from queue import LifoQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidmod.errors import ModelError
from vidmod.options.models import Device
from vidmod.utils import resources
from vidmod.utils.arrays import Floats

_CUDA_PROVIDER = "CUDAExecutionProvider"
# OpenVINO's 8-bit kernels for Arm give embeddings with a cosine similarity of only 0.92 to x86's.
ARM_SETTINGS = {"LP_TRANSFORMS_MODE": False, "INFERENCE_PRECISION_HINT": "f32"}
MAX_BATCH_SIZE = 8  # a larger batch is hardly faster, and takes more memory
MAX_WORKERS = 4  # the other cores are left to the decoders


class _InferenceSession(NamedTuple):
    run: Callable[[NDArray[Any]], list[Floats]]
    batch_size: int


def get_worker_count() -> int:
    return min(resources.get_thread_count(), MAX_WORKERS)


@cache
def _get_executor(worker_count: int, process_id: int) -> ThreadPoolExecutor:
    """`process_id` is part of the cache key, because threads do not survive a fork."""
    return ThreadPoolExecutor(worker_count, "vidmod-network")


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on a thread pool. It suits networks too small to divide among cores."""
    count = get_worker_count()
    return _get_executor(count, os.getpid()).map(function, items, buffersize=2 * count)


def has_cuda(device: Device) -> bool:
    """Return True if `device` allows CUDA and it is installed. A GPU may still be absent."""
    is_installed = False
    if device != "cpu" and find_spec("onnxruntime"):
        import onnxruntime

        is_installed = _CUDA_PROVIDER in onnxruntime.get_available_providers()
    if device == "cuda" and not is_installed:
        message = "cuda needs an NVIDIA GPU and vidmod's `cuda` extra"
        raise ModelError(message, option="device", code="cuda_unavailable")
    return is_installed


def _create_cuda_session(graph: Path) -> _InferenceSession:
    import onnxruntime

    onnxruntime.preload_dlls()
    provider = _CUDA_PROVIDER, {"cudnn_conv_algo_search": "HEURISTIC"}
    session = onnxruntime.InferenceSession(graph, providers=[provider], enable_fallback=False)
    if _CUDA_PROVIDER not in session.get_providers():
        raise RuntimeError("the CUDA libraries are missing")
    [port] = session.get_inputs()

    def run_batch(batch: NDArray[Any]) -> list[Floats]:
        # cuDNN takes a second or more to plan each new batch size, so only two sizes are used.
        padded = np.resize(batch, (MAX_BATCH_SIZE, *batch.shape[1:])) if len(batch) > 1 else batch
        return [output[: len(batch)] for output in session.run(None, {port.name: padded})]

    return _InferenceSession(run_batch, 1 if isinstance(port.shape[0], int) else MAX_BATCH_SIZE)


def _create_cpu_session(
    graph: Path, cache_directory: Path | None, single_threaded: bool
) -> _InferenceSession:
    import openvino

    from vidmod.detect.networks.compiled_cache import load_compiled_model

    settings: dict[str, object] = {
        "INFERENCE_NUM_THREADS": 1 if single_threaded else resources.get_thread_count(),
        "ENABLE_CPU_PINNING": False,  # pinned threads would wait for the decoder's cores
    }
    if platform.machine().lower() in ("aarch64", "arm64"):
        settings |= ARM_SETTINGS

    core = openvino.Core()
    source: Path | openvino.Model = graph
    if single_threaded:  # a batch would not fit in one core's cache, and a dynamic shape is slower
        source = core.read_model(graph)
        source.reshape([1, *source.input().partial_shape[1:]])
    if cache_directory:
        compiled = load_compiled_model(core, graph, settings, cache_directory)
    else:
        compiled = core.compile_model(source, "CPU", settings)

    def create_replica() -> openvino.InferRequest:
        """Copy the compiled graph, which takes a quarter of the time of compiling it."""
        return core.import_model(compiled.export_model(), "CPU", settings).create_infer_request()

    # A pool of lazily created replicas, because OpenVINO's own streams hang after a fork.
    pool = LifoQueue[Callable[[], openvino.InferRequest]]()
    for _ in range(get_worker_count() - 1 if single_threaded else 0):
        pool.put(cache(create_replica))
    pool.put(cache(compiled.create_infer_request))

    def run_batch(batch: NDArray[Any]) -> list[Floats]:
        get_request = pool.get()
        try:
            return list(get_request().infer([batch]).to_tuple())
        finally:
            pool.put(get_request)

    is_static = compiled.input().partial_shape[0].is_static
    return _InferenceSession(run_batch, 1 if is_static else MAX_BATCH_SIZE)


class Network:
    """A thread-safe compiled graph with one input.

    A `single_threaded` network uses one core per caller, and serves several callers at once.
    The compiled graph is stored in `cache_directory`, under the file name of `graph`.
    """

    def __init__(
        self,
        graph: Path,
        device: Device = "auto",
        *,
        single_threaded: bool = False,
        cache_directory: Path | None = None,
    ) -> None:
        self._graph, session, should_try_cuda = graph, None, has_cuda(device)
        try:
            if should_try_cuda:
                with suppress(Exception) if device == "auto" else nullcontext():
                    session = _create_cuda_session(graph)  # the GPU may be absent or out of memory
            self._session = session or _create_cpu_session(graph, cache_directory, single_threaded)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            reason = str(error).strip().splitlines()[-1]
            raise ModelError(f"cannot be loaded: {reason}", path=graph) from None

    def __call__(self, batch: NDArray[Any]) -> list[Floats]:
        run_batch, size = self._session
        parts = [run_batch(batch[start : start + size]) for start in range(0, len(batch), size)]
        outputs = [np.concatenate(output) for output in zip(*parts, strict=True)]
        # NaN reaches no threshold, so the input would be reported as clean.
        if not all(np.isfinite(output).all() for output in outputs):
            raise ModelError("output NaN or infinity", path=self._graph, code="non_finite_output")
        return outputs
