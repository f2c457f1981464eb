"""Standard input and output, which are both named `-`."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from vidmod.errors import UsageError
from vidmod.storage.remote import RemoteFile

# A worker process inherits the file descriptors, but not `sys.stdin`.
STDIN, STDOUT = 0, 1


@dataclass(frozen=True)
class Pipe(RemoteFile):
    url: str = "-"

    @property
    def name(self) -> str:
        return ""

    def get_fingerprint(self, *, strict: bool = False) -> None:
        """Return None: a pipe has no existing content to replace."""

    def download(self, destination: Path) -> None:
        if os.isatty(STDIN):
            raise UsageError("-: is a terminal; pipe a file in")
        with os.fdopen(STDIN, "rb", closefd=False) as pipe, destination.open("wb") as file:
            shutil.copyfileobj(pipe, file)

    def check_writable(self) -> None:
        pass

    def upload(self, path: Path, *, overwrite: bool = True) -> None:
        sys.stdout.flush()
        with path.open("rb") as content, os.fdopen(STDOUT, "wb", closefd=False) as pipe:
            shutil.copyfileobj(content, pipe)
