"""The base class of non-local files. Its methods have the names that `Path` uses."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Self

from vidmod.errors import InputError, UsageError, VidmodError


class TransferError(VidmodError):
    """A server refused a transfer. The file may or may not exist."""

    code = "transfer_failed"


class UnreachableError(TransferError):
    """A server was unreachable or failing. A retry may succeed."""

    code = "unreachable"


@dataclass(frozen=True)
class RemoteFile(ABC):
    """A file at `url`. It is not `os.PathLike`, so it cannot be mistaken for a local path."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str | PurePath) -> Self:
        tail = name.as_posix() if isinstance(name, PurePath) else name
        return replace(self, url=f"{self.url.removesuffix('/')}/{tail}")

    @property
    def parent(self) -> Self:
        return replace(self, url=self.url.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def is_file(self) -> bool:
        return self.get_fingerprint() is not None

    def is_dir(self) -> bool:
        return False

    def get_fingerprint(self, *, strict: bool = False) -> str | None:
        """Return a value that changes when the file does, or None if the file is absent.

        A `strict` one also changes if a tool preserves the metadata of a file that it rewrites.
        By default, each call returns a new value, so the file never counts as unchanged.
        """
        return secrets.token_hex()

    @abstractmethod
    def download(self, destination: Path) -> None:
        """Copy the complete file to `destination`."""

    def check_writable(self) -> None:
        raise UsageError("cannot be written; give a path, an s3:// URL or -", path=self)

    def upload(self, path: Path, *, overwrite: bool = True) -> None:
        """Upload `path`. Without `overwrite`, raise `output_exists` if the file exists."""
        self.check_writable()

    def unlink(self) -> None:
        self.check_writable()

    def check_size(self, size: int, max_bytes: float) -> None:
        if size > max_bytes:
            raise InputError(f"is over the limit of {max_bytes / 1e6:g} MB", path=self)
