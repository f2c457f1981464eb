"""Durability across a power failure, and operation on a full disk."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import EDQUOT, ENOSPC
from pathlib import Path

from vidmod.storage.sqlite import DiskError

RESERVE_BYTES, RELEASE_BYTES = 4 * 2**20, 2**19


def sync_paths(*paths: Path) -> None:
    """Flush each file or directory in `paths` to the disk."""
    for path in paths:
        if os.name == "nt" and path.is_dir():  # which Windows cannot open
            continue
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_full(error: BaseException) -> bool:
    return isinstance(error, DiskError) or getattr(error, "errno", None) in (ENOSPC, EDQUOT)


def get_directory_bytes(directory: Path) -> int:
    total_bytes = 0
    for path in directory.glob("*"):
        with suppress(FileNotFoundError):
            total_bytes += path.stat().st_size
    return total_bytes


class SpaceReserve:
    """A file that reserves space for the database, so that a full disk loses no transition."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()

    def allocate(self, extra_bytes: int = 0) -> bool:
        """Fill the reserve. Return False unless as much again, plus `extra_bytes`, is free."""
        with self._lock:
            required_bytes = 2 * RESERVE_BYTES - self._get_size() + extra_bytes
            has_space = shutil.disk_usage(self._path.parent).free >= required_bytes
            return has_space and self._grow_to(RESERVE_BYTES)

    @contextmanager
    def release_space(self) -> Iterator[None]:
        """Free `RELEASE_BYTES` within the block. Another writer may take whatever is freed."""
        with self._lock:
            if size := self._get_size():
                os.truncate(self._path, max(size - RELEASE_BYTES, 0))
            try:
                yield
            finally:
                self._grow_to(size)

    def _get_size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def _grow_to(self, size: int) -> bool:
        if (missing_bytes := size - self._get_size()) > 0:
            with suppress(OSError), self._path.open("ab") as file:
                file.write(os.urandom(missing_bytes))  # zeros may be compressed
        return self._get_size() >= size
