"""The server's configuration. The command line imports it for its help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vidmod.errors import format_flag
from vidmod.options.models import DecideOptions, Options, StyleOptions
from vidmod.storage import UrlAllowlist

if TYPE_CHECKING:
    from vidmod.webhooks import Receiver

MEGABYTE = 1_000_000
# A policy is a path on the server, so a client cannot choose one. Tracking has its own route.
QUERY_OPTIONS = {"detect", *DecideOptions.model_fields, *StyleOptions.model_fields}
QUERY_OPTIONS -= {"policy", "follow"}


def format_parameter(option: str) -> str:
    """Return the query parameter of `option`, or its flag if only the operator can set it."""
    return option if option in QUERY_OPTIONS else format_flag(option)


@dataclass(frozen=True)
class Config:
    data_directory: Path
    options: Options = field(default_factory=Options)  # a job may override `QUERY_OPTIONS`
    uploads: bool = True  # without them, the queue holds only the files that `review` adds
    admin_name: str = "admin"  # the token's name in review decisions and the audit log
    workers: int = 1
    ray: str | None = None
    max_queued: int = 100
    max_upload_megabytes: float = 2000
    max_image_megabytes: float = 50
    job_timeout_seconds: float = 3600
    image_timeout_seconds: float = 30
    stall_seconds: float = 30
    keep_days: float | None = None
    keep_megabytes: float | None = None
    read_from: UrlAllowlist = field(default_factory=UrlAllowlist)
    write_to: UrlAllowlist = field(default_factory=UrlAllowlist)
    receivers: tuple[Receiver, ...] = ()
