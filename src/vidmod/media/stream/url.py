"""Parses the address of a stream's input or output, and formats it without credentials."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from vidmod.errors import UsageError
from vidmod.utils.files import make_printable

PIPE = "-"
INPUT_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt", "udp", "http", "https")
OUTPUT_FORMATS = {"rtmp": "flv", "rtmps": "flv", "srt": "mpegts", "udp": "mpegts", "rtsp": "rtsp"}
FILE_FORMATS = {
    ".m3u8": "hls",
    ".mp4": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".ts": "mpegts",
    ".flv": "flv",
}


@dataclass(frozen=True)
class StreamAddress:
    """A URL, a file, or `-` for a pipe. `str` gives only the scheme and host of a URL."""

    text: str = field(repr=False)
    scheme: str | None

    @classmethod
    def parse_input(cls, text: str) -> Self:
        """Parse `text` as an address to read, or raise `UsageError`."""
        return cls._parse_text(text, "read", INPUT_SCHEMES)

    @classmethod
    def parse_output(cls, text: str) -> Self:
        """Parse `text` as an address to write, or raise `UsageError`."""
        address = cls._parse_text(text, "write", tuple(OUTPUT_FORMATS))
        if address.path and address.path.suffix.lower() not in FILE_FORMATS:
            detail = f"the file name must end in {', '.join(FILE_FORMATS)}"
            raise UsageError(detail, path=address, code="unsupported_format")
        if address.format == "hls" and "%" in text:  # FFmpeg would expand it to other file names
            detail = "the path of a playlist cannot contain %"
            raise UsageError(detail, path=address, code="invalid_address")
        return address

    @classmethod
    def _parse_text(cls, text: str, verb: str, schemes: tuple[str, ...]) -> Self:
        match = re.match(r"\s*([a-z][a-z0-9+]*):/", text, re.IGNORECASE)
        if not match or len(match[1]) == 1:  # one letter is a Windows drive
            return cls(text, None)
        scheme = match[1].lower()
        if scheme not in schemes:
            detail = f"live cannot {verb} {scheme}://; choose from {', '.join(schemes)}"
            raise UsageError(detail, code="invalid_address")
        address = cls(scheme + text[match.end(1) :].rstrip(), scheme)
        with suppress(ValueError):
            url = urlsplit(address.text)
            if url.port or url.hostname:
                return address
        raise UsageError(
            f"the {scheme} address is not {scheme}://HOST:PORT/PATH;"
            " in a password, write / as %2F, ? as %3F and # as %23",
            code="invalid_address",
        )

    @property
    def path(self) -> Path | None:
        return None if self.scheme or self.text == PIPE else Path(self.text)

    @property
    def is_video_file(self) -> bool:
        """Whether it is a regular file that contains the video itself, unlike a playlist."""
        return bool(self.path and self.path.is_file() and self.path.suffix.lower() != ".m3u8")

    @property
    def format(self) -> str:
        """The name of the FFmpeg muxer that writes this output."""
        if self.path:
            return FILE_FORMATS[self.path.suffix.lower()]
        return OUTPUT_FORMATS[self.scheme] if self.scheme else "mpegts"

    @property
    def is_realtime(self) -> bool:
        """Whether this output must be written at playback speed."""
        return bool(self.scheme) or self.format == "hls"

    def __str__(self) -> str:
        if not self.scheme:
            return make_printable(self.text)
        # An unescaped / or ? in a password ends the host early, which is then part of the secret.
        host = re.split("[/?#]", self.text.partition("://")[2], maxsplit=1)[0]
        is_ambiguous = "@" in self.text and "@" not in host
        return f"{self.scheme}://{'' if is_ambiguous else host.rpartition('@')[2]}"
