"""Named API keys. They have their own file, so they can be changed while the server runs."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock

from vidmod.errors import UsageError, VidmodError, describe_unknown
from vidmod.serve.queue.disk import sync_paths
from vidmod.utils.files import get_fingerprint, write_atomically
from vidmod.utils.schema import Schema

Role = Literal["submitter", "reviewer", "admin"]
RESERVED_NAMES = ("admin", "vidmod")  # the principals of the token and of the server itself


class Key(Schema):
    name: str
    role: Role
    digest: str
    created: datetime
    revoked: datetime | None = None


class _KeyFile(Schema):
    format: Literal[1] = 1
    keys: list[Key] = []


def derive_session(secret: str) -> str:
    """Return the session cookie for `secret`. A <video> element cannot send a header."""
    return hmac.new(secret.encode(), b"session", "sha256").hexdigest()


def hash_session(session: str) -> str:
    """Return the stored digest of `session`. A key has 256 random bits, so SHA-256 suffices."""
    return hashlib.sha256(session.encode()).hexdigest()


class KeyStore:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "keys.json"
        self._cache: tuple[str | None, list[Key]] = (None, [])

    def list_keys(self) -> list[Key]:
        """Return all keys, including revoked ones. The file is read again if it has changed."""
        if (fingerprint := get_fingerprint(self._path, strict=True)) != self._cache[0]:
            keys = _KeyFile.read(self._path, VidmodError).keys if fingerprint else []
            self._cache = fingerprint, keys
        return self._cache[1]

    def add_key(self, name: str, role: Role) -> str:
        """Create a key with `name` and `role`, and return its secret, which is not stored."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise UsageError(f"{name!r}: a name is up to 64 letters, digits and . @ - _")
        secret = f"vidmod_{secrets.token_urlsafe(32)}"
        digest = hash_session(derive_session(secret))
        key = Key.parse(
            {"name": name, "role": role, "digest": digest, "created": datetime.now(UTC)}, UsageError
        )
        with self._edit_keys() as keys:
            if name in (*RESERVED_NAMES, *(other.name for other in keys if not other.revoked)):
                raise UsageError(f"the name {name!r} is taken; choose another, or revoke its key")
            keys.append(key)
        return secret

    def revoke_key(self, name: str) -> None:
        with self._edit_keys() as keys:
            indices = {key.name: index for index, key in enumerate(keys) if not key.revoked}
            if name not in indices:
                raise UsageError(
                    describe_unknown("key", name, indices) if indices else f"{self._path}: no keys"
                )
            keys[indices[name]] = keys[indices[name]].replace(revoked=datetime.now(UTC))

    @contextmanager
    def _edit_keys(self) -> Iterator[list[Key]]:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            yield (keys := list(self.list_keys()))
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_text(_KeyFile(keys=keys).model_dump_json(indent=2), "utf-8")
                sync_paths(temporary_path)
            sync_paths(self._path.parent)
