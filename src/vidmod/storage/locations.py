"""Operations that work on both local and remote files."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from vidmod.errors import OutputError, UsageError, VidmodError
from vidmod.storage.http import HttpFile
from vidmod.storage.pipe import Pipe
from vidmod.storage.remote import RemoteFile
from vidmod.storage.s3 import S3Object
from vidmod.utils import files

Location = Path | RemoteFile
LocationLike = str | os.PathLike[str] | RemoteFile

_SCHEMES: dict[str, type[RemoteFile]] = {"s3": S3Object, "http": HttpFile, "https": HttpFile}


def parse_location(name: LocationLike) -> Location:
    """Parse `name` as a location. Only a string can be a URL: a `Path` is always local."""
    if not isinstance(name, str):
        return name if isinstance(name, RemoteFile) else Path(name)
    if not (match := re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", name, re.DOTALL)):
        return Pipe() if name == "-" else Path(name)
    if (scheme := match[1].lower()) not in _SCHEMES:
        detail = "only s3://, https:// and http:// URLs are supported"
        raise UsageError(detail, path=HttpFile(name), code="unsupported_scheme")
    return _SCHEMES[scheme](f"{scheme}://{match[2]}")


def format_location(name: LocationLike) -> str:
    """Format `name` for reports and messages: a path as given, a URL without its secrets."""
    location = parse_location(name)
    is_path_string = isinstance(name, str) and isinstance(location, Path)
    return files.make_printable(str(name if is_path_string else location))


def get_relative_name(location: Location, start: Location) -> str:
    """Return `location` relative to `start` if both are in one store, and otherwise absolute."""
    if isinstance(location, Path):
        if isinstance(start, Path):
            return files.get_relative_path(location, start)
        return str(location.absolute())
    if isinstance(location, S3Object) and isinstance(start, S3Object):
        return posixpath.relpath(f"/{location.url}", f"/{start.url}")
    return location.url


def exists(location: Location) -> bool:
    """Return True if anything is at `location`, including a broken symbolic link."""
    return os.path.lexists(location) if isinstance(location, Path) else location.is_file()


def get_fingerprint(location: Location, *, strict: bool = False) -> str | None:
    """Return a value that changes when the file at `location` does, or None if it is absent.

    A `strict` one uses the change time or the ETag, which no tool restores but a move alters.
    """
    if isinstance(location, Path):
        return files.get_fingerprint(location, strict=strict)
    return location.get_fingerprint(strict=strict)


def move_file(path: Path, destination: Location, *, overwrite: bool) -> None:
    """Rename or upload `path`, keeping its fingerprint. After an upload, the caller deletes it."""
    if isinstance(destination, RemoteFile):
        destination.upload(path, overwrite=overwrite)
        return
    with files.convert_write_errors(destination):
        files.check_overwrite(destination, [], force=overwrite)
        path.replace(destination)


def remove_file(location: Location) -> None:
    """Remove the file at `location`, or raise an error with the code `removal_failed`."""
    try:
        location.unlink()
    except OSError as error:
        detail = f"cannot be removed: {error.strerror}"
        raise OutputError(detail, path=location, code="removal_failed") from None


@contextmanager
def open_local_copy(name: LocationLike) -> Iterator[Path]:
    """Yield the path of `name` if it is local, and otherwise that of a temporary copy."""
    if isinstance(location := parse_location(name), Path):
        yield location
        return
    suffix = location.suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,16}", location.suffix) else ""
    with create_temporary_path(f"input{suffix}", location) as path:
        location.download(path)
        yield path


@contextmanager
def stage_file(name: LocationLike) -> Iterator[Path]:
    """Yield a temporary path whose file atomically replaces `name` if the block succeeds."""
    if isinstance(location := parse_location(name), Path):
        with files.write_atomically(location) as path:
            yield path
        return
    location.check_writable()
    with create_temporary_path(f"file{location.suffix}", location) as path:
        yield path
        location.upload(path)


@contextmanager
def create_temporary_path(
    file_name: str, display_name: object, parent: Path | None = None
) -> Iterator[Path]:
    """Yield the path `file_name` in a new temporary directory, which is in `parent` if given.

    An error about that path is raised with `display_name` as its path.
    """
    prefix = ".vidmod-" if parent else "vidmod-"
    with files.convert_write_errors(display_name):
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=prefix, dir=parent) as directory:
            try:
                yield (path := Path(directory, file_name))
            except VidmodError as error:
                if error.path == str(path):
                    error.path = str(display_name)
                raise
