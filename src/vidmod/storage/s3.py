"""Objects in S3, or in a compatible store. boto3 finds the credentials."""

import math
import mimetypes
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from vidmod.errors import InputError, OutputError, UsageError
from vidmod.storage.remote import RemoteFile, TransferError, UnreachableError
from vidmod.utils import files

SCHEME = "s3://"
FINGERPRINT_KEY = "vidmod-stamp"  # S3 cannot preserve a modification time, so metadata does
CONNECT_TIMEOUT_SECONDS = 10
MAX_CONNECTIONS = 32
AWS_ENDPOINT_PATTERN = r"\.(amazonaws\.com(\.cn)?|api\.aws)/?$"

_conditional_uploads: list[tuple[str, str]] = []  # the bucket and key of each one in progress


@dataclass(frozen=True)
class S3Object(RemoteFile):
    """As in AWS's own tools, the key is everything after the bucket, without escapes."""

    @property
    def bucket(self) -> str:
        return self.url.removeprefix(SCHEME).partition("/")[0]

    @property
    def key(self) -> str:
        return self.url.removeprefix(SCHEME).partition("/")[2]

    @property
    def has_canonical_key(self) -> bool:
        """Whether the key has no empty, `.` or `..` part, which a path would resolve."""
        return not {"", ".", ".."} & set(self.key.replace("\\", "/").split("/"))

    def is_dir(self) -> bool:
        if not self.key or self.key.endswith("/"):
            return True
        if self.suffix or self.is_file():
            return False
        with self._open_client() as s3:
            listing = s3.list_objects_v2(Bucket=self.bucket, Prefix=f"{self.key}/", MaxKeys=1)
        return bool(listing.get("Contents"))

    def list_objects(self) -> Iterator[tuple[S3Object, str]]:
        """Yield each object under this prefix, with its key relative to the prefix."""
        prefix = (self / "").key
        with self._open_client() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
            for key in (entry["Key"] for page in pages for entry in page.get("Contents", ())):
                if not key.endswith("/"):  # a directory marker
                    yield S3Object(f"{SCHEME}{self.bucket}/{key}"), key.removeprefix(prefix)

    def get_fingerprint(self, *, strict: bool = False) -> str | None:
        """Return the fingerprint that `upload` stored. If `strict` or absent, size and ETag."""
        with suppress(InputError):
            head = self._fetch_head()
            # Metadata names are HTTP header names, whose case a proxy may change.
            metadata = {name.lower(): str(value) for name, value in head["Metadata"].items()}
            size_and_etag = f"{head['ContentLength']} {head['ETag']}"
            return size_and_etag if strict else metadata.get(FINGERPRINT_KEY, size_and_etag)
        return None

    def download(self, destination: Path, max_bytes: float = math.inf) -> None:
        if max_bytes < math.inf:
            self.check_size(self._fetch_head()["ContentLength"], max_bytes)
        with self._open_client() as s3, destination.open("wb") as file:
            s3.download_fileobj(self.bucket, self.key, file)

    def download_start(self, destination: Path, size: int) -> None:
        """Download the bytes from offset 0 to offset `size`."""
        with self._open_client() as s3, destination.open("wb") as file:
            if self._fetch_head()["ContentLength"]:  # an empty object has no range
                response = s3.get_object(Bucket=self.bucket, Key=self.key, Range=f"bytes=0-{size}")
                with closing(response["Body"]) as body:
                    shutil.copyfileobj(body, file)

    def check_writable(self) -> None:
        pass

    def upload(self, path: Path, *, overwrite: bool = True, fingerprint: str | None = None) -> None:
        """Upload `path` atomically, with `fingerprint`, which defaults to the file's own.

        Without `overwrite` the write is conditional, so of concurrent uploads only one succeeds.
        """
        fingerprint = fingerprint or files.get_fingerprint(path)
        media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
        arguments = {"ContentType": media_type, "Metadata": {FINGERPRINT_KEY: fingerprint}}
        if not overwrite:
            _conditional_uploads.append((self.bucket, self.key))
        try:
            with self._open_client() as s3, path.open("rb") as file:
                from boto3.s3.transfer import TransferConfig

                # The optional CRT client would bypass `_add_write_condition`.
                config = TransferConfig(preferred_transfer_client="classic")
                s3.upload_fileobj(file, self.bucket, self.key, arguments, Config=config)
        except OutputError:
            if self.get_fingerprint() != fingerprint:  # a retry conflicts with its first attempt
                raise
        finally:
            if not overwrite:
                _conditional_uploads.remove((self.bucket, self.key))

    def unlink(self) -> None:
        """Delete the object, and verify that it no longer exists."""
        with self._open_client() as s3:
            s3.delete_object(Bucket=self.bucket, Key=self.key)
        if self.is_file():
            raise TransferError("still exists after its deletion", path=self, code="removal_failed")

    def _fetch_head(self) -> Any:
        with self._open_client() as s3:
            return s3.head_object(Bucket=self.bucket, Key=self.key)

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        try:
            from boto3.exceptions import Boto3Error
            from botocore import exceptions
            from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError
        except ModuleNotFoundError:
            raise UsageError(
                "needs boto3; in vidmod's checkout, run: pip install '.[s3]'", path=self
            ) from None
        transient_errors = (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        )
        try:
            yield _get_client()
        except exceptions.ClientError as error:
            raise self._convert_error(error.response) from None
        except (
            *transient_errors,
            Boto3Error,
            RetriesExceededError,
            S3DownloadFailedError,
        ) as error:
            raise UnreachableError(str(error), path=self) from None
        except exceptions.NoCredentialsError:
            raise UsageError(
                "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", path=self
            ) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise TransferError(" ".join(str(error).split()), path=self) from None

    def _convert_error(self, response: dict[str, Any]) -> Exception:
        status, error = response["ResponseMetadata"]["HTTPStatusCode"], response["Error"]
        if error.get("Code") in ("404", "NoSuchKey"):
            return InputError("no such object", path=self)
        if status == 412 or error.get("Code") == "ConditionalRequestConflict":
            return OutputError("was created by another writer", path=self, code="output_exists")
        remedy = "; check the credentials and their permissions" if status == 403 else ""
        error_type = UnreachableError if status >= 500 or status == 429 else TransferError
        return error_type(f"{error.get('Message') or status}{remedy}", path=self)


def _add_write_condition(params: dict[str, Any], **_: object) -> None:
    """Add `If-None-Match`, which boto3's managed uploads do not accept as an argument."""
    if (params["Bucket"], params["Key"]) in _conditional_uploads:
        params["IfNoneMatch"] = "*"


@cache
def _get_client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=CONNECT_TIMEOUT_SECONDS, max_pool_connections=MAX_CONNECTIONS)
    session = boto3.Session()
    client = session.client("s3", config=config)
    if not re.search(AWS_ENDPOINT_PATTERN, client.meta.endpoint_url):
        # Google Cloud Storage and other stores reject boto3's default `x-amz-checksum-*` headers.
        # Without them, the signature includes the SHA-256 of the payload.
        checksums = Config(
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        client = session.client("s3", config=config.merge(checksums))
    for operation in ("PutObject", "CompleteMultipartUpload"):
        client.meta.events.register(f"provide-client-params.s3.{operation}", _add_write_condition)
    return client
