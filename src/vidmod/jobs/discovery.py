"""Finds the videos and images in directories and under S3 prefixes."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vidmod import media, storage
from vidmod.errors import InputError
from vidmod.pipeline.records import RECORD_DIRECTORY
from vidmod.storage import Location, S3Object, TransferError

PROBE_BYTES = 2**20  # read from an object whose suffix does not give its type
S3_THREAD_COUNT = 16


class FileDiscovery:
    """The files that `inputs` name or contain."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.media: dict[str, Path] = {}  # the path of each within an output directory
        self.skipped: list[Location] = []
        self.errors: dict[str, str] = {}  # messages by the name that cannot be listed or used
        for name in inputs:
            location = storage.parse_location(name)
            if not location.is_dir():
                self.media.setdefault(name, Path(location.name))
            elif isinstance(location, S3Object):
                self._add_prefix(
                    location, Path((location / "").parent.name if len(inputs) > 1 else "")
                )
            elif isinstance(location, Path):
                self._add_directory(
                    location, Path(location.resolve().name if len(inputs) > 1 else "")
                )

    def _add_directory(self, directory: Path, output_prefix: Path) -> None:
        for path in self._walk_directory(directory):
            self._add_file(path, output_prefix / path.relative_to(directory), _is_media(path))

    def _add_prefix(self, prefix: S3Object, output_prefix: Path) -> None:
        listed = {}
        for entry, relative_key in prefix.list_objects():
            if not entry.has_canonical_key:
                self.errors[entry.url] = "its key has an empty, . or .. part; rename it"
            elif RECORD_DIRECTORY not in relative_key.split("/"):
                listed[entry] = relative_key
        with ThreadPoolExecutor(S3_THREAD_COUNT) as threads:
            for entry, is_media in zip(listed, threads.map(_is_media, listed), strict=True):
                self._add_file(entry, output_prefix / listed[entry], is_media)

    def _add_file(self, file: Location, relative: Path, is_media: bool) -> None:
        if is_media:
            self.media.setdefault(str(file), relative)
        else:
            self.skipped.append(file)

    def _walk_directory(self, directory: Path) -> Iterator[Path]:
        """Yield every file and directory link. Following a link could loop or leave the archive."""

        def record_error(error: OSError) -> None:
            self.errors[error.filename] = str(error.strerror)

        for parent, directories, names in os.walk(directory, onerror=record_error):
            directories[:] = sorted(name for name in directories if not _is_internal(name))
            links = [name for name in directories if Path(parent, name).is_symlink()]
            yield from (Path(parent, name) for name in sorted(names + links))


def _is_internal(name: str) -> bool:
    return name == RECORD_DIRECTORY or name.startswith(".vidmod-")


def _is_media(file: Path | S3Object) -> bool:
    """Return True if `file` has media content, or a media suffix, so that damage is reported."""
    # macOS leaves a ._NAME beside each file on other systems' disks.
    if file.name.startswith("._") or _is_internal(file.name):
        return False
    if file.suffix.lower() in media.SUFFIXES:
        return True
    if isinstance(file, Path):
        return media.is_media_file(file)
    with storage.create_temporary_path("start", file) as start:
        try:
            file.download_start(start, PROBE_BYTES)
        except InputError, TransferError:  # its job meets the error again, and reports it
            return True
        return media.is_media_file(start)
