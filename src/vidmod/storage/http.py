"""Files at http:// and https:// URLs, which are read-only."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from vidmod.errors import InputError
from vidmod.storage.remote import RemoteFile, TransferError, UnreachableError
from vidmod.utils.progress import iter_cancelable

READ_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class HttpFile(RemoteFile):
    def __str__(self) -> str:
        """Return the URL without its password and query, which in a signed URL is a secret."""
        return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", self.url)[0], count=1)

    @property
    def name(self) -> str:
        return re.split(r"[/\\\0]", unquote(str(self)))[-1].strip(".") or "download"

    def download(
        self,
        destination: Path,
        max_bytes: float = math.inf,
        is_allowed: Callable[[str], bool] = bool,
    ) -> None:
        """Download at most `max_bytes`. The URL and every redirect must pass `is_allowed`."""
        import httpx

        def check_request(request: httpx.Request) -> None:
            if not is_allowed(str(request.url)):
                raise TransferError("redirects to a URL that may not be read", path=self)
            if request.url.scheme != "https" and self.url.lower().startswith("https:"):
                raise TransferError("redirects to a URL that is not https", path=self)

        client = httpx.Client(
            follow_redirects=True,
            timeout=READ_TIMEOUT_SECONDS,
            event_hooks={"request": [check_request]},
        )
        try:
            with client, client.stream("GET", self.url) as response, destination.open("wb") as file:
                self._check_status(response.status_code, response.reason_phrase)
                self.check_size(int(response.headers.get("content-length", 0)), max_bytes)
                for chunk in iter_cancelable(response.iter_bytes()):
                    self.check_size(file.tell() + len(chunk), max_bytes)
                    file.write(chunk)
        except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
            raise UnreachableError(f"cannot be fetched: {error}", path=self) from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise TransferError(f"cannot be fetched: {error}", path=self) from None

    def _check_status(self, status: int, phrase: str) -> None:
        detail = f"the server answered {status} {phrase}"
        if status in (404, 410):
            raise InputError(detail, path=self)
        if status >= 500 or status in (408, 429):
            raise UnreachableError(detail, path=self)
        if status != 200:
            raise TransferError(detail, path=self)
