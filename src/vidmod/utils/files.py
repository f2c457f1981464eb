"""Helpers for local files: atomic writes, fingerprints, hashes, JSON and CSV."""

import csv
import hashlib
import io
import json
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vidmod.errors import InputError, OptionName, OutputError, VidmodError
from vidmod.utils.progress import iter_cancelable


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a JSON object. A duplicate key would silently override the first value."""
    if len(unique := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} is given twice")
    return unique


def read_json(path: Path, error_type: type[VidmodError]) -> object:
    """Parse the JSON file at `path`, raising `error_type` if it is unreadable or invalid."""
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys)
    except OSError as error:
        raise error_type(str(error.strerror), path=path) from None
    except ValueError as error:
        raise error_type(f"not valid JSON: {error}", path=path) from None


@contextmanager
def convert_write_errors(path: object) -> Iterator[None]:
    """Convert an `OSError` in the block to an `OutputError` about `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot be written: {error.strerror or error}", path=path) from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` only if the block succeeds."""
    if path.parent.parts and re.fullmatch("s3:|https?:", path.parts[0]):  # Path drops one slash
        raise OutputError("this can only be written to a local file", path=path)
    temporary_path = path.parent / f".vidmod-{secrets.token_hex(6)}.part"
    with convert_write_errors(path):
        if path.exists() and not path.is_file():
            detail = "is a directory, pipe or device, so it is not replaced"
            raise OutputError(detail, path=path, code="not_regular_file")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def check_overwrite(output: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse an `output` that is in `inputs`, is not a regular file, or exists without `force`."""
    if output.exists():
        if any(path.exists() and output.samefile(path) for path in inputs):
            detail = "is the input, which is never replaced"
            raise OutputError(detail, path=output, code="output_is_input")
        if not output.is_file():
            raise OutputError("is not a regular file", path=output, code="not_regular_file")
    if os.path.lexists(output) and not force:
        raise create_exists_error(output)


def create_exists_error(output: object) -> OutputError:
    """Return the error for an `output` that only the option `force` may replace."""
    detail = t"already exists; use {OptionName('force')} to replace it"
    return OutputError(detail, path=output, code="output_exists")


def get_fingerprint(path: Path, *, strict: bool = False) -> str | None:
    """Return a fingerprint of the size and modification time of `path`, or None if it is absent.

    A `strict` fingerprint adds the change time, which no tool can restore but a move alters.
    """
    with suppress(OSError):
        status = path.stat()
        fingerprint = f"{status.st_size} {status.st_mtime_ns}"
        return f"{fingerprint} {status.st_ctime_ns}" if strict else fingerprint
    return None


@contextmanager
def ensure_unchanged(path: Path, fingerprint: str | None) -> Iterator[None]:
    """Raise `InputError` after the block, even a failed one, if `path` has a new `fingerprint`."""
    try:
        yield
    except Exception:
        if get_fingerprint(path, strict=True) == fingerprint:
            raise
    else:
        if get_fingerprint(path, strict=True) == fingerprint:
            return
    raise InputError("changed while it was being read; try again when it is complete", path=path)


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    try:
        with path.open("rb") as file:
            digest = hashlib.sha256()
            for chunk in iter_cancelable(iter(lambda: file.read(2**20), b"")):
                digest.update(chunk)
            return digest.hexdigest()
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from None


def make_printable(text: str | os.PathLike[str]) -> str:
    """Replace the undecodable bytes of a file name, which JSON cannot hold."""
    return os.fspath(text).encode(errors="replace").decode()


def format_csv_rows(rows: Iterable[Iterable[object]], *, digits: int) -> str:
    """Format `rows` as CSV in which a spreadsheet reads no cell as a formula."""

    def escape_cell(cell: object) -> object:
        if isinstance(cell, str) and (
            cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        ):
            return f"'{cell}"
        return round(cell, digits) if isinstance(cell, float) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(escape_cell, row) for row in rows)
    return text.getvalue()


def get_relative_path(path: Path, start: Path | str) -> str:
    """Return `path` relative to `start`, or absolute if they are on different Windows drives."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)  # noqa: PTH100 - `Path.absolute` keeps `..`


def get_common_directory(paths: Iterable[Path]) -> str:
    """Return the deepest directory that contains those `paths` that are on the first's drive."""
    parents = [path.absolute().parent for path in paths]
    return os.path.commonpath([parent for parent in parents if parent.drive == parents[0].drive])
