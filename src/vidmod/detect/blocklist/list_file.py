"""Reads and edits a list file: a ThreatExchange signal file whose comments describe the signals."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from pydantic import AwareDatetime

from vidmod.errors import InputError, UsageError
from vidmod.utils import files
from vidmod.utils.schema import Schema

FORMAT = 1
_HEADER_PREFIX, _SOURCE_PREFIX = "# vidmod blocklist format ", "# source "
_HEADER_LINE = re.compile(rf"{_HEADER_PREFIX}([0-9]{{1,9}})")
_HASH = re.compile("[0-9a-fA-F]{64}")
_PDQ_LINE = re.compile(rf"(?:pdq\s+)?({_HASH.pattern})(?:,\d{{1,3}})?")
_VPDQ_FRAME = rf'\s*"{_HASH.pattern},\d{{1,3}},[\d.e+-]+"\s*'
_VPDQ_LINE = re.compile(rf"(?:vpdq\s+)?\[{_VPDQ_FRAME}(?:,{_VPDQ_FRAME})*+\]")


class SourceFile(Schema):
    """The file from which vidmod computed an entry."""

    name: str
    sha256: str
    added: AwareDatetime


@dataclass(slots=True)
class BlocklistEntry:
    """One known video or image.

    Attributes:
        source: Its file, or None if another tool computed the hashes.
        hashes: Its PDQ hashes, in hexadecimal.
        line_indices: Its lines in the list file.
    """

    source: SourceFile | None
    hashes: list[str] = field(default_factory=list, repr=False)
    line_indices: list[int] = field(default_factory=list, repr=False, compare=False)

    @property
    def id(self) -> str:
        """The start of the SHA-256 of the file, or else of the hashes."""
        text = "".join(self.hashes).lower().encode()
        return (self.source.sha256 if self.source else hashlib.sha256(text).hexdigest())[:12]


def read_lines(path: Path) -> list[str]:
    """Return the lines of the list file at `path`. Raises `UsageError`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        detail = "no such blocklist; create it with `vidmod blocklist add`"
        raise UsageError(detail, path=path, code="blocklist_not_found") from None
    except (OSError, UnicodeDecodeError) as error:
        detail = f"cannot be read as a blocklist, which is UTF-8 text: {error}"
        raise UsageError(detail, path=path, code="invalid_blocklist") from None
    if not text:  # a failed download must not make every input clean
        detail = "is an empty file; fetch it again, or start a list with `vidmod blocklist add`"
        raise UsageError(detail, path=path, code="empty_blocklist")
    return text.removesuffix("\n").split("\n")


def parse_signals(lines: Sequence[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the index and the hashes of each signal in `lines`, which are those of `path`."""
    for index, line in enumerate(map(str.strip, lines)):
        if match := _PDQ_LINE.fullmatch(line):
            yield index, [match[1]]
        elif _VPDQ_LINE.fullmatch(line):
            yield index, [frame[:64] for frame in line.split('"')[1::2]]
        elif (match := _HEADER_LINE.match(line)) and int(match[1]) > FORMAT:
            detail = f"has format {match[1]}, and this release reads {FORMAT}; upgrade vidmod"
            raise UsageError(detail, path=path, code="unsupported_format")
        elif line and not line.startswith("#"):
            detail = (
                f"line {index + 1} is not a `pdq` or `vpdq` signal: {line[:40]!r};"
                " correct it, or start it with # to ignore it"
            )
            raise UsageError(detail, path=path, code="invalid_blocklist")


def parse_entries(lines: Sequence[str], path: Path) -> list[BlocklistEntry]:
    """Return the entries in `lines`. Signals with the same source file form one entry."""
    entries: dict[str, BlocklistEntry] = {}
    for index, hashes in parse_signals(lines, path):
        source = None
        if index and (comment := lines[index - 1].strip()).startswith(_SOURCE_PREFIX + "{"):
            try:
                source = SourceFile.model_validate_json(comment.removeprefix(_SOURCE_PREFIX))
            except ValueError:
                detail = f"line {index} is not a valid source comment; correct it or delete it"
                raise UsageError(detail, path=path, code="invalid_blocklist") from None
        key = source.sha256 if source else "".join(hashes).lower()
        entry = entries.setdefault(key, BlocklistEntry(source))
        entry.hashes += [value for value in hashes if source or not entry.line_indices]
        entry.line_indices += [index - 1, index] if source else [index]
    return list(entries.values())


def read_entries(path: Path) -> list[BlocklistEntry]:
    """Return the entries of the list file at `path`."""
    return parse_entries(read_lines(path), path)


@contextmanager
def edit_lines(path: Path) -> Iterator[list[str]]:
    """Yield the lines of the list at `path`, which is created if absent, and then save them.

    Writers wait for each other, and the file is replaced atomically, so readers need no lock.
    """
    path = path.resolve()  # replacing a symbolic link would leave its target unchanged
    with files.convert_write_errors(path), FileLock(path.with_name(f".{path.name}.lock")):
        header = f"{_HEADER_PREFIX}{FORMAT}"
        lines = read_lines(path) if path.exists() and path.stat().st_size else [header]
        parse_entries(lines, path)  # so that no other type of file is replaced
        yield lines
        with files.write_atomically(path) as temporary_path:
            temporary_path.write_bytes("".join(f"{line}\n" for line in lines or [header]).encode())
            if path.exists():
                shutil.copymode(path, temporary_path)


def add_entry(path: Path, source: SourceFile, signals: Sequence[str]) -> BlocklistEntry:
    """Append the `signals` of `source` to the list at `path`, unless it is listed already."""
    comment = _SOURCE_PREFIX + json.dumps(source.model_dump(mode="json"))
    with edit_lines(path) as lines:
        for entry in parse_entries(lines, path):
            if entry.source and entry.source.sha256 == source.sha256:
                return entry
        lines += (new_lines := [line for signal in signals for line in (comment, signal)])
    return parse_entries(new_lines, path)[0]


def remove_entries(path: Path, keys: Sequence[str]) -> list[BlocklistEntry]:
    """Remove the entry of each of `keys` from the list at `path`: all of them, or none."""
    read_lines(path)  # a missing list is an error, and is not created
    with edit_lines(path) as lines:
        entries = parse_entries(lines, path)
        removed = {entry.id: entry for entry in (_find_entry(entries, key) for key in keys)}
        indices = {index for entry in removed.values() for index in entry.line_indices}
        lines[:] = [line for index, line in enumerate(lines) if index not in indices]
    return list(removed.values())


def _find_entry(entries: Sequence[BlocklistEntry], key: str) -> BlocklistEntry:
    """Return the entry of the file at the path `key`, or else the one with that id or name."""
    sha256 = files.hash_file(Path(key)) if Path(key).is_file() else key
    found = [e for e in entries if e.source and e.source.sha256 == sha256] or [
        e for e in entries if key in (e.id, e.source and e.source.name)
    ]
    if len(found) > 1:
        detail = f"{len(found)} entries have this name; give an id, such as {found[0].id}"
        raise InputError(detail, path=key, code="ambiguous_entry")
    if not found:
        detail = "is not a listed file, name or id; see `vidmod blocklist list`"
        raise InputError(detail, path=key, code="entry_not_found")
    return found[0]
