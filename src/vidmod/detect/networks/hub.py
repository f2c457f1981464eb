"""Pretrained networks. vidmod ships their graphs, and downloads their weights from Hugging Face.

The hub's client downloads only whole files and cannot resume, so byte ranges are requested here.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from string.templatelib import Template
from threading import Lock
from typing import Any

from filelock import FileLock
from numpy.typing import NDArray

from vidmod.detect.networks.runtime import Network
from vidmod.errors import ModelError, OptionName, OutputError
from vidmod.options.models import Device
from vidmod.utils.arrays import Floats
from vidmod.utils.files import get_fingerprint, hash_file, write_atomically, write_text

CHECKPOINT_FILE = "model.safetensors"
WEIGHTS_FILE = "image-tower.bin"
COMPILED_PATTERN = "*.blob"  # OpenVINO's cache of a compiled graph with its weights


@dataclass(frozen=True)
class HubCheckpoint:
    """A checkpoint on the Hugging Face hub. Inference uses only its `byte_ranges`."""

    repository: str
    revision: str
    gigabytes: float  # of the whole checkpoint
    byte_ranges: tuple[range, ...]
    sha256: str  # of those bytes
    needed_by: str  # the feature that needs them, for error messages
    alternative: Template  # how to work without them, for error messages

    def download_checkpoint(self) -> Path:
        """Return the path of the whole checkpoint, which only training and `describe` need."""
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repository, CHECKPOINT_FILE, revision=self.revision))
        except Exception as error:
            raise ModelError(
                f"all of {self.repository} ({self.gigabytes} GB) is needed, and could not be"
                f" downloaded ({type(error).__name__}); try again when online",
                code="download_failed",
            ) from None

    def download_weights(self) -> Path:
        """Return the path of the `byte_ranges`, and download them if missing or corrupt."""
        path = get_cache_directory() / self.revision / WEIGHTS_FILE
        if verify_file(path, self.sha256):
            return path
        with self.translate_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not verify_file(path, self.sha256):  # another process may have finished it
                    self._replace_weights(path)
        return path

    @contextmanager
    def translate_errors(self, path: Path) -> Iterator[None]:
        """Raise a `ModelError` with a remedy for any failure to download or write `path`."""
        try:
            yield
        except Exception as error:
            if isinstance(error, ModelError) and error.code == "download_failed":
                raise
            reason = str(error) if isinstance(error, ModelError) else type(error).__name__
            remedy = "run `vidmod download` when online, which resumes"
            if isinstance(error, OSError) and error.strerror:
                reason = f"{path.parent}: {error.strerror}"
                remedy = "set HF_HOME to another directory"
            state = f"is damaged in {path} and " if path.exists() else ""
            gigabytes = sum(map(len, self.byte_ranges)) / 1e9
            message = (
                t"{self.needed_by} needs {gigabytes:.2f} GB of {self.repository}, which {state}"
                t"could not be downloaded ({reason}); {remedy}, or "
            )
            raise ModelError(message + self.alternative, code="download_failed") from None

    def _replace_weights(self, path: Path) -> None:
        from huggingface_hub import hf_hub_url

        url = hf_hub_url(self.repository, CHECKPOINT_FILE, revision=self.revision)
        partial_path = path.with_suffix(".partial")
        for _ in range(2):  # the corrupt bytes may be those of an earlier, interrupted run
            _download_ranges(url, self.byte_ranges, partial_path, self.repository)
            if hash_file(partial_path) == self.sha256:
                for compiled in path.parent.glob(COMPILED_PATTERN):
                    remove_verified(compiled)
                partial_path.replace(path)
                return
            partial_path.unlink()
        raise ModelError("checksum mismatch")


SIGLIP = HubCheckpoint(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    gigabytes=1.5,
    byte_ranges=(range(1_129_264_008, 1_500_800_904),),
    sha256="18961e504f32bb65c0c1bb0ae3d0b23b7b2d587c733644d3df1be655b4a52fb5",
    needed_by="the default model",
    alternative=t"use {OptionName('model')} offline, the less accurate bundled network alone",
)
OWL = HubCheckpoint(
    "google/owlvit-base-patch32",
    "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    gigabytes=0.6,
    byte_ranges=(range(56_424, 6_380_672), range(259_968_132, 611_411_076)),
    sha256="b67e8caf7aed6f95822114801a76722442e05bcc14b0545d16a2b9aa493f1cf8",
    needed_by="weapon detection",
    alternative=t"leave weapons out of {OptionName('detect')}",
)


class HubNetwork:
    """A graph with external weights, which are downloaded at once and compiled on first use."""

    def __init__(self, graph: Path, checkpoint: HubCheckpoint, device: Device) -> None:
        try:
            content = graph.read_bytes()
        except OSError as error:
            raise ModelError(str(error.strerror), path=graph) from None
        # An ONNX graph can refer only to weights in its own directory.
        name = f"{hashlib.sha256(content).hexdigest()[:16]}.onnx"
        self.graph = checkpoint.download_weights().with_name(name)
        if not self.graph.exists() or self.graph.read_bytes() != content:
            with write_atomically(self.graph) as temporary_path:
                temporary_path.write_bytes(content)
        self._device, self._lock = device, Lock()
        self._network: Network | None = None

    def __call__(self, batch: NDArray[Any]) -> list[Floats]:
        with self._lock:
            self._network = self._network or self._load_network()
        return self._network(batch)

    def _load_network(self) -> Network:
        directory = self.graph.parent
        for compiled in directory.glob(COMPILED_PATTERN):
            if not verify_file(compiled):
                try:
                    remove_verified(compiled)
                except OSError:
                    return Network(self.graph, self._device)
        network = Network(self.graph, self._device, cache_directory=directory)
        for compiled in directory.glob(COMPILED_PATTERN):
            verify_file(compiled)  # records the digest of a new file
        return network


def get_cache_directory() -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "vidmod")


def invalidate_cache() -> None:
    """Force all weights to be hashed and compiled again on their next use."""
    with suppress(OSError):
        for compiled in get_cache_directory().glob(f"*/{COMPILED_PATTERN}"):
            remove_verified(compiled)
        for record_path in get_cache_directory().glob("*/*.checked"):
            record_path.unlink()


def remove_verified(path: Path) -> None:
    """Remove `path`, and the digest that `verify_file` recorded for it."""
    path.unlink(missing_ok=True)
    path.with_name(f"{path.name}.checked").unlink(missing_ok=True)


def verify_file(path: Path, expected_digest: str | None = None) -> bool:
    """Return True if the SHA-256 of `path` is `expected_digest`, by default the first one recorded.

    The file is hashed only if its fingerprint has changed since it last passed.
    """
    if (fingerprint := get_fingerprint(path)) is None:
        return False
    record_path = path.with_name(f"{path.name}.checked")
    known_digest = known_fingerprint = ""
    with suppress(OSError):
        known_digest, _, known_fingerprint = record_path.read_text(errors="replace").partition(" ")
    if known_fingerprint == fingerprint and expected_digest in (None, known_digest):
        return True
    if (digest := hash_file(path)) != (expected_digest or known_digest or digest):
        return False
    with suppress(OutputError):  # the cache may be read-only
        write_text(record_path, f"{digest} {fingerprint}")
    return True


def _download_ranges(url: str, byte_ranges: Sequence[range], path: Path, title: str) -> None:
    """Append to `path` the missing part of `byte_ranges`, retrying while requests make progress."""
    from huggingface_hub.utils.tqdm import tqdm

    total, range_offset = sum(map(len, byte_ranges)), 0
    style = {"desc": title, "unit": "B", "unit_scale": True, "delay": 1, "disable": None}
    with (
        path.open("ab") as file,
        tqdm(total=total, initial=file.tell(), **style) as bar,  # type: ignore[no-untyped-call]
    ):
        for byte_range in byte_ranges:
            while missing := byte_range[file.tell() - range_offset :]:
                size_before = file.tell()
                try:
                    for chunk in _iter_chunks(url, missing):
                        bar.update(file.write(chunk))
                    if file.tell() == size_before:
                        raise EOFError
                except Exception:
                    if file.tell() == size_before:
                        raise
            range_offset += len(byte_range)


def _iter_chunks(url: str, byte_range: range) -> Iterator[bytes]:
    from huggingface_hub import constants
    from huggingface_hub.utils import (  # type: ignore[attr-defined]
        build_hf_headers,
        http_stream_backoff,
    )

    start, stop, timeout = byte_range.start, byte_range.stop, constants.HF_HUB_DOWNLOAD_TIMEOUT
    extra_headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    headers = build_hf_headers(headers=extra_headers)
    # This retries a 429 or a 5xx and honors `Retry-After`. Without a network, it fails at once.
    with http_stream_backoff(
        "GET", url, headers=headers, timeout=timeout, retry_on_exceptions=()
    ) as response:
        response.raise_for_status()
        position = start if response.status_code == 206 else 0  # a mirror may ignore `Range`
        for chunk in response.iter_bytes():
            yield chunk[max(start - position, 0) : stop - position]
            if (position := position + len(chunk)) >= stop:
                return
