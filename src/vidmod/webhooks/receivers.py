"""A webhook endpoint, and one signed delivery attempt."""

import base64
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Self

import httpx
from standardwebhooks import Webhook

from vidmod.errors import UsageError

MIN_SECRET_BYTES = 24  # the minimum in the Standard Webhooks specification
RESPONSE_TIMEOUT_SECONDS = 15
MAX_RETRY_AFTER_SECONDS = 24 * 60 * 60


@dataclass(frozen=True)
class DeliveryFailure:
    cause: str
    retry_after_seconds: float = 0
    is_gone: bool = False  # HTTP 410: the receiver accepts no more messages


@dataclass(frozen=True)
class Receiver:
    url: str = field(repr=False)  # may contain a password
    secret: bytes = field(repr=False)

    @classmethod
    def from_urls(cls, urls: Iterable[str], secret: str | None) -> tuple[Self, ...]:
        """Return a receiver for each distinct URL. Raise `UsageError` for an invalid argument."""
        return tuple(cls(_validate_url(url), _decode_secret(secret)) for url in dict.fromkeys(urls))

    @property
    def id(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:16]

    @property
    def host(self) -> str:
        return httpx.URL(self.url).netloc.decode()

    def send_message(self, client: httpx.Client, id: str, body: str) -> DeliveryFailure | None:
        """POST `body`, without following redirects. Return None if the receiver accepts it."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self.secret).sign(id, now, body),
        }
        try:
            with client.stream(
                "POST", self.url, content=body, headers=headers, timeout=RESPONSE_TIMEOUT_SECONDS
            ) as response:
                if response.is_success:
                    return None
                return DeliveryFailure(
                    f"HTTP status {response.status_code}",
                    _parse_retry_after(response.headers.get("retry-after", "")),
                    is_gone=response.status_code == httpx.codes.GONE,
                )
        except httpx.HTTPError as error:
            return DeliveryFailure(str(error) or type(error).__name__)


def _parse_retry_after(value: str) -> float:
    """Return the delay in seconds for a number or an HTTP date, or 0 if `value` is neither."""
    try:
        if value.isdecimal():
            seconds = float(value)
        else:
            date = parsedate_to_datetime(value)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except ValueError, OverflowError:
        return 0
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)


def _validate_url(url: str) -> str:
    with suppress(httpx.InvalidURL):
        if (parts := httpx.URL(url)).scheme in ("http", "https") and parts.host:
            return url
    raise UsageError(f"{url} is not an HTTP or HTTPS URL", option="webhook", code="invalid_url")


def _decode_secret(secret: str | None) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode((secret or "").removeprefix("whsec_"), validate=True)
        if len(key) >= MIN_SECRET_BYTES:
            return key
    raise UsageError(
        f"webhooks need a secret of {MIN_SECRET_BYTES} bytes or more, in base64:"
        " export VIDMOD_WEBHOOK_SECRET=whsec_$(openssl rand -base64 32)",
        code="weak_secret",
    )
