"""The URL prefixes that an operator allows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from vidmod.errors import UsageError
from vidmod.storage.http import HttpFile
from vidmod.storage.locations import parse_location
from vidmod.storage.s3 import S3Object

OWNER_PLACEHOLDER = "{key}"  # in a prefix, is replaced by the name of the caller's API key


@dataclass(frozen=True)
class UrlAllowlist:
    """Each prefix is a directory: `s3://media/in` allows `in/a.mp4`, but not `inner/a.mp4`."""

    prefixes: tuple[str, ...] = ()

    @classmethod
    def from_urls(cls, urls: Iterable[str], *, writable: bool = False) -> Self:
        prefixes = tuple(f"{prefix.removesuffix('/')}/" for prefix in urls)
        for prefix in prefixes:
            example_url = f"{prefix.replace(OWNER_PLACEHOLDER, 'key')}file"
            if "?" in prefix or not _canonicalize_url(example_url):
                raise UsageError("not a prefix such as s3://bucket/directory/", path=prefix)
            if writable and not isinstance(parse_location(prefix), S3Object):
                raise UsageError("only an s3:// prefix can be written to", path=prefix)
        return cls(prefixes)

    def for_owner(self, name: str) -> Self:
        return type(self)(
            tuple(prefix.replace(OWNER_PLACEHOLDER, name) for prefix in self.prefixes)
        )

    def is_allowed(self, url: str) -> bool:
        allowed = (
            _canonicalize_url(f"{prefix}file").removesuffix("file") for prefix in self.prefixes
        )
        return _canonicalize_url(url).startswith(tuple(filter(None, allowed)))


def _canonicalize_url(url: str) -> str:
    """Return `url` as it will be requested, or "" if a server might resolve it to another."""
    import httpx

    location = parse_location(url)
    if isinstance(location, S3Object):
        return location.url if location.bucket and location.has_canonical_key else ""
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL, UnicodeError:
        return ""
    has_parent_part = re.search(r"(^|[/\\])\.\.([/\\;]|$)", unquote(parts.path))
    if not isinstance(location, HttpFile) or not parts.raw_host or has_parent_part:
        return ""
    return f"{parts.scheme}://{parts.netloc.decode()}{parts.raw_path.decode()}"
