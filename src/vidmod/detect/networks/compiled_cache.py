"""Stores a graph that OpenVINO compiled, and loads it with one copy of its weights in memory.

OpenVINO repacks the weights that it loads. Its own cache leaves the originals resident too, and
only the owner of a memory mapping can release them safely.
"""

import hashlib
import mmap
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import openvino

from vidmod.errors import OutputError
from vidmod.utils.files import write_atomically

DEVICE_PROPERTIES = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"
RUNTIME_SETTINGS = "INFERENCE_NUM_THREADS", "ENABLE_CPU_PINNING"  # which an import can change
RELEASE_INTERVAL_SECONDS = 0.03
WRITE_BYTES = 2**15  # Linux caches a larger write in huge pages, which one read maps entirely

# Never unmapped: small constants point into them, and an infer request may outlive its model.
_imported_tensors: list[openvino.Tensor] = []


def load_compiled_model(
    core: openvino.Core, graph: Path, settings: dict[str, object], directory: Path
) -> openvino.CompiledModel:
    """Return `graph` compiled with `settings`. Its file name identifies it in `directory`."""
    target = [core.get_property("CPU", name) for name in DEVICE_PROPERTIES]
    target += sorted(item for item in settings.items() if item[0] not in RUNTIME_SETTINGS)
    digest = hashlib.sha256(f"{openvino.get_version()} {target}".encode()).hexdigest()
    path = directory / f"{graph.stem}-{digest[:16]}.blob"
    with suppress(OSError, ValueError, RuntimeError):  # it is missing, empty or invalid
        return _import_model(core, path, settings)
    compiled = core.compile_model(graph, "CPU", settings)
    # `directory` may be read-only, and OpenVINO may fail to export or import this graph.
    with suppress(OutputError, OSError, RuntimeError):
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            (stream := compiled.export_model()).seek(0)
            shutil.copyfileobj(stream, file, WRITE_BYTES)
            stream.close()
        return _import_model(core, path, settings)  # which needs a third of the memory
    return compiled


def _import_model(
    core: openvino.Core, path: Path, settings: dict[str, object]
) -> openvino.CompiledModel:
    with path.open("rb") as file:  # a tensor must be writable, although OpenVINO only reads it
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    tensor = openvino.Tensor(np.frombuffer(mapping, np.uint8), shared_memory=True)
    with ThreadPoolExecutor(1) as executor:
        pending = {future := executor.submit(core.import_model, tensor, "CPU", settings)}
        while pending and sys.platform == "linux":
            pending = wait(pending, RELEASE_INTERVAL_SECONDS).not_done
            mapping.madvise(mmap.MADV_DONTNEED)  # a page that is read again is mapped again
    compiled = future.result()
    _imported_tensors.append(tensor)
    return compiled
