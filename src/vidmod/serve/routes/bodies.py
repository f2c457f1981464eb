"""Reads an upload from a multipart form or a raw body."""

import hashlib
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from anyio import open_file, to_thread
from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile

CHUNK_BYTES = 2**20
MAX_NAME_LENGTH = 255
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
# The routes read their own bodies, so that a full queue returns 429 before the upload.
OPENAPI_CONTENT = {
    "multipart/form-data": {"schema": _FORM},
    "application/octet-stream": {"schema": _BINARY},
}


@dataclass(frozen=True)
class Upload:
    name: str | None
    digest: str


async def receive_upload(request: Request, path: Path | None, *, durable: bool = False) -> Upload:
    """Hash the body and stream it to `path`, if given. With `durable`, flush it to the disk."""
    digest = hashlib.sha256()
    async with (
        _open_body(request) as (chunks, name),
        await open_file(path or os.devnull, "wb") as file,
    ):
        async for chunk in chunks:
            digest.update(chunk)
            await file.write(chunk)
        if durable and path:
            await file.flush()
            await to_thread.run_sync(os.fsync, file.wrapped.fileno())
    return Upload(name, digest.hexdigest())


def sanitize_name(name: str | None) -> str:
    """Return the last path component of `name`, without control characters, for display."""
    printable = re.sub(r"[\x00-\x1f\x7f]", " ", name or "")
    return re.split(r"[/\\]", printable)[-1].strip()[-MAX_NAME_LENGTH:] or "upload"


@asynccontextmanager
async def _open_body(request: Request) -> AsyncIterator[tuple[AsyncIterator[bytes], str | None]]:
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        yield request.stream(), None
        return
    async with request.form(max_files=1) as form:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise HTTPException(400, "the form has no file in a field named 'file'")
        if extra_fields := form.keys() - {"file"}:
            raise HTTPException(
                400, f"{min(extra_fields)!r} is in the form; options go in the query"
            )
        yield _read_chunks(file), file.filename


async def _read_chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(CHUNK_BYTES):
        yield chunk
