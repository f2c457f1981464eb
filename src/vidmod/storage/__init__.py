"""File locations: local paths, S3 objects, HTTP URLs and pipes."""

from vidmod.storage.http import HttpFile
from vidmod.storage.locations import (
    Location,
    LocationLike,
    create_temporary_path,
    exists,
    format_location,
    get_fingerprint,
    get_relative_name,
    move_file,
    open_local_copy,
    parse_location,
    remove_file,
    stage_file,
)
from vidmod.storage.pipe import Pipe
from vidmod.storage.prefixes import UrlAllowlist
from vidmod.storage.remote import RemoteFile, TransferError, UnreachableError
from vidmod.storage.s3 import S3Object

__all__ = [
    "HttpFile",
    "Location",
    "LocationLike",
    "Pipe",
    "RemoteFile",
    "S3Object",
    "TransferError",
    "UnreachableError",
    "UrlAllowlist",
    "create_temporary_path",
    "exists",
    "format_location",
    "get_fingerprint",
    "get_relative_name",
    "move_file",
    "open_local_copy",
    "parse_location",
    "remove_file",
    "stage_file",
]
