"""Fetches the files of an HLS stream for FFmpeg's demuxer, and selects one variant.

FFmpeg would fetch every variant, and does not apply its TLS options to segments and keys.
"""

import base64
import io
import os
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing
from urllib.parse import urljoin, urlsplit
from urllib.request import urlopen

import av
import httpx

from vidmod.media.stream.connection import IO_TIMEOUT_SECONDS, find_ca_file

MAX_PLAYLIST_BYTES = 2**24
URI_ATTRIBUTE = re.compile(r'(?<=[:,]URI=")[^"]*')


class HlsError(OSError):
    """A failed request. Its `errno` is the HTTP status, if there was a response."""


class HlsFetcher:
    """Provides the `io_open` callback of `av.open` for the playlist at `url`.

    No exception may pass through FFmpeg, so a failure sets `error`, and all later files are empty.
    They are also empty while `should_stop` returns True. Once `on_loss` is set, a segment that
    the server does not deliver calls it instead, and is skipped.
    """

    def __init__(self, url: str, should_stop: Callable[[], bool]) -> None:
        self.error: HlsError | None = None
        self.on_loss: Callable[[], None] | None = None
        self._url, self._playlist_urls, self._should_stop = url, {url}, should_stop
        context = ssl.create_default_context(
            cafile=find_ca_file(), capath=os.environ.get("SSL_CERT_DIR")
        )
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which most private authorities fail
        self._client = httpx.Client(
            verify=context,
            timeout=IO_TIMEOUT_SECONDS,
            follow_redirects=True,
            event_hooks={"request": [self._check_scheme]},
        )

    def close(self) -> None:
        self._client.close()

    def open_file(self, url: str, flags: int, options: dict[str, str]) -> _ChunkReader:
        """Return the content of `url`, given the `options` that the demuxer has set for it."""
        return _ChunkReader(self._fetch_file(url, options))

    def _fetch_file(self, url: str, options: dict[str, str]) -> Iterator[bytes]:
        if self.error or self._should_stop():
            return
        try:
            if url in self._playlist_urls:
                yield self._fetch_playlist(url).encode()
            elif url.startswith("data:"):
                yield urlopen(url).read()
            elif url.startswith(("crypto+", "crypto:")):
                data = b"".join(self._fetch_range(url[len("crypto+") :], options))
                yield _decrypt_segment(data, options["key"], options["iv"])
            else:
                yield from self._fetch_range(url, options)
        except (httpx.HTTPError, httpx.InvalidURL, av.FFmpegError, OSError, ValueError) as cause:
            error = _convert_error(cause)
            if self.on_loss and error.errno and url not in self._playlist_urls:
                self.on_loss()
            else:
                self.error = error

    def _fetch_range(self, url: str, options: dict[str, str]) -> Iterator[bytes]:
        headers = {}
        if end_offset := int(options.get("end_offset", 0)):
            headers["Range"] = f"bytes={options.get('offset', 0)}-{end_offset - 1}"
        with closing(self._send_request(url, headers)) as response:
            if headers and response.status_code != httpx.codes.PARTIAL_CONTENT:
                raise HlsError(None, "the server ignores the playlist's byte ranges")
            yield from response.iter_bytes()

    def _fetch_playlist(self, url: str) -> str:
        """Return the playlist at `url` with one variant at most, and with absolute URLs."""
        data = bytearray()
        with closing(self._send_request(url, {})) as response:
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_PLAYLIST_BYTES:
                    raise HlsError(None, "not a video or a playlist")
        lines = list(filter(None, map(str.strip, data.decode("utf-8-sig", "replace").splitlines())))
        if not (lines and lines[0].startswith("#EXTM3U")):
            raise HlsError(None, "not a video or a playlist")
        base_url = str(response.url)
        lines = [
            URI_ATTRIBUTE.sub(lambda match: urljoin(base_url, match[0]), line)
            if line.startswith("#")
            else urljoin(base_url, line)
            for line in lines
        ]
        if selected := select_variant(lines):
            lines = selected
            self._playlist_urls |= {lines[-1], *URI_ATTRIBUTE.findall("\n".join(lines))}
        return "\n".join(lines) + "\n"

    def _send_request(self, url: str, headers: dict[str, str]) -> httpx.Response:
        request = self._client.build_request("GET", url, headers=headers)
        response = self._client.send(request, stream=True)
        if response.headers.get("www-authenticate", "").lower().startswith("digest"):
            response.close()
            auth = httpx.DigestAuth(request.url.username, request.url.password)
            response = self._client.send(request, stream=True, auth=auth)
        if not response.is_success:
            response.close()
            raise HlsError(response.status_code, f"server returned {response.status_code}")
        return response

    def _check_scheme(self, request: httpx.Request) -> None:
        if urlsplit(self._url).scheme == "https" and request.url.scheme != "https":
            raise HlsError(None, "an https playlist refers to a URL without TLS")


class _ChunkReader:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), io.BytesIO()

    def read(self, size: int = -1, /) -> bytes:
        if data := self._chunk.read(size):
            return data
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.read(size)


def select_variant(lines: list[str]) -> list[str] | None:
    """Reduce the `lines` of a multivariant playlist to its best variant, or return None.

    The result keeps the variant's default audio rendition, and its other camera angles.
    """
    variants = [
        (line, uri)
        for index, line in enumerate(lines)
        if line.startswith("#EXT-X-STREAM-INF:")
        and (uri := next((later for later in lines[index:] if not later.startswith("#")), None))
    ]
    if not variants:
        return None
    tag, uri = max(variants, key=lambda variant: _rank_variant(variant[0]))

    def find_renditions(kind: str) -> list[str]:
        return [
            line
            for line in lines
            if line.startswith("#EXT-X-MEDIA:")
            and _get_attribute(line, "TYPE") == kind
            and _get_attribute(line, "GROUP-ID") == _get_attribute(tag, kind)
        ]

    audio = sorted(find_renditions("AUDIO"), key=lambda line: "DEFAULT=YES" not in line)[:1]
    angles = [line for line in find_renditions("VIDEO") if _get_attribute(line, "URI") != uri]
    return ["#EXTM3U", *audio, *angles, tag, uri]


def _rank_variant(tag: str) -> tuple[int, bool, int]:
    height = int(_get_attribute(tag, "RESOLUTION").partition("x")[2] or 0)
    has_aac = "mp4a.40" in _get_attribute(tag, "CODECS")
    return height, bool(height) and has_aac, int(_get_attribute(tag, "BANDWIDTH") or 0)


def _get_attribute(tag: str, name: str) -> str:
    attributes = dict(re.findall(r'([A-Z0-9-]+)=("[^"]*"|[^,]*)', tag))
    return str(attributes.get(name, "")).strip('"')


def _decrypt_segment(data: bytes, key: str, iv: str) -> bytes:
    """Decrypt AES-128 `data` with FFmpeg's crypto protocol. `key` and `iv` are hexadecimal."""
    url = f"crypto:data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    options = {"key": key, "iv": iv, "protocol_whitelist": "crypto,data"}
    with av.open(url, format="data", container_options=options) as container:
        return b"".join(map(bytes, container.demux()))


def _convert_error(error: Exception) -> HlsError:
    """Describe `error` without its message, which may contain a URL with credentials."""
    if isinstance(error, HlsError):
        return error
    if isinstance(error, httpx.TimeoutException):
        return HlsError(None, f"timed out after {IO_TIMEOUT_SECONDS} s")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return HlsError(None, "the certificate is not trusted for this host")
    if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
        return HlsError(None, "the connection failed")
    return HlsError(None, "the playlist or one of its files is invalid")
