"""Resolves the inputs and outputs that callers give: paths, URLs, pipes and in-memory objects."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from vidmod import media, storage
from vidmod.errors import InputError, OutputError, UsageError
from vidmod.options.models import StrPath
from vidmod.storage import Location, Pipe, RemoteFile, S3Object
from vidmod.utils import files
from vidmod.utils.progress import iter_cancelable

InputLike = StrPath | bytes | bytearray | memoryview | IO[bytes] | Image | NDArray[np.uint8]
OutputLike = StrPath | IO[bytes] | None
COPY_BYTES = 2**16


class InputFile(ExitStack):
    """An input that is copied to a local file when first read. Exiting deletes the copy.

    Attributes:
        name: The name for reports and messages.
        location: Where the input is. An in-memory input counts as a pipe.
        local_fingerprint: The strict fingerprint of `path` before it was first read.
    """

    def __init__(self, source: InputLike) -> None:
        super().__init__()
        self._source = source
        self.location: Location = Pipe()
        self.local_fingerprint: str | None = None
        if isinstance(source, str | os.PathLike):
            self.name, self.location = (
                storage.format_location(source),
                storage.parse_location(source),
            )
        else:
            self.name = _format_object_name(source)

    @cached_property
    def path(self) -> Path:
        source = self._source
        if isinstance(source, str | os.PathLike):
            path = self.enter_context(storage.open_local_copy(source))
        else:
            path = self.enter_context(storage.create_temporary_path("input", self.name))
            _write_object(source, path)
        self.local_fingerprint = files.get_fingerprint(path, strict=True)
        return path

    @cached_property
    def sha256(self) -> str:
        return files.hash_file(self.path)


@dataclass(frozen=True)
class _StreamOutput(Pipe):
    """A caller's binary file object, as an output location."""

    stream: IO[bytes] = field(kw_only=True)

    @property
    def suffix(self) -> str:
        return ""

    def upload(self, path: Path, *, overwrite: bool = True) -> None:
        with path.open("rb") as file:
            shutil.copyfileobj(file, self.stream)


def resolve_output(source: Location, output: OutputLike) -> Location:
    """Return the output location for `source`. `output` may be a directory, or None."""
    if output is not None and not isinstance(output, str | os.PathLike):
        return _StreamOutput(_format_object_name(output), stream=output)
    if output and not is_directory_name(output):
        location = storage.parse_location(output)
    elif not source.name:
        raise UsageError("the input has no file name, so give the output one")
    elif output:
        location = storage.parse_location(output) / media.get_output_name(source.name)
    else:
        location = get_default_output(source)
    if isinstance(location, RemoteFile):
        location.check_writable()
    if isinstance(location, Pipe) and os.isatty(storage.pipe.STDOUT):
        raise UsageError("is a terminal; send the output to a file or a program", path=location)
    return location


def get_default_output(source: Location) -> Location:
    """Return NAME.blurred.EXT beside `source`, or in the working directory for an HTTP URL."""
    if not (suffix := source.suffix):
        with (
            suppress(InputError, storage.TransferError),
            storage.open_local_copy(source) as path,
            media.open_media(path) as opened,
        ):
            suffix = opened.encoding.suffix
    directory = source.parent if isinstance(source, Path | S3Object) else Path()
    return directory / media.get_output_name(f"{source.stem}.blurred{suffix}")


def is_same_file(a: Location | None, b: Location | None) -> bool:
    """Return True if `a` and `b` name one file, which need not exist."""
    if isinstance(a, Path) and isinstance(b, Path):
        return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()
    return a is not None and a == b


@contextmanager
def stage_report(
    location: Location, source: Location, output: Location, *, force: bool
) -> Iterator[Path]:
    """Yield a path that becomes `location` after the block. Fail first if it cannot be written."""
    if is_same_file(location, output):
        detail = "cannot hold both the output and the report"
        raise UsageError(detail, path=location, code="report_is_output")
    if not isinstance(location, Pipe) and is_same_file(location, source):
        detail = "is the input, which is never replaced"
        raise OutputError(detail, path=location, code="output_is_input")
    with storage.stage_file(location) as path:
        if not force and storage.exists(location):
            raise files.create_exists_error(location)
        path.touch()
        yield path


def is_directory_name(name: StrPath) -> bool:
    """Return True if `name` is an existing directory or prefix, or ends with a separator."""
    return str(name).endswith(("/", os.sep)) or storage.parse_location(name).is_dir()


def _write_object(source: object, path: Path) -> None:
    if isinstance(source, bytes | bytearray | memoryview):
        path.write_bytes(source)
    elif isinstance(source, Image | np.ndarray):
        media.save_lossless_image(source, path)
    elif hasattr(source, "read") and isinstance(source.read(0), bytes):
        with path.open("wb") as file:
            file.writelines(iter_cancelable(iter(partial(source.read, COPY_BYTES), b"")))
    else:
        raise UsageError(
            "an input is a path, bytes, a binary file, a Pillow image or an array,"
            f" not {type(source).__name__}"
        )


def _format_object_name(value: object) -> str:
    name = getattr(value, "name", None)
    return files.make_printable(name) if isinstance(name, str) else f"<{type(value).__name__}>"
