"""Find the fight in a video and hide it."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from vidmod.errors import VidmodError

# These libraries report usage over the network unless told not to before their import.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    NO_ALBUMENTATIONS_UPDATE="1",
)
# Behind a mirror, this may be set to years. The hub's client overflows on more than 24 days.
if (_timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT", "")).isdecimal():
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(_timeout), 24 * 60 * 60))

if TYPE_CHECKING:
    from vidmod.api import (
        add_to_blocklist,
        blur,
        decide,
        read_blocklist,
        remove_from_blocklist,
        render,
        scan,
    )
    from vidmod.report import Report

__version__ = "0.3.0"
__all__ = [
    "Report",
    "VidmodError",
    "__version__",
    "add_to_blocklist",
    "blur",
    "decide",
    "read_blocklist",
    "remove_from_blocklist",
    "render",
    "scan",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `vidmod --help` does not load NumPy and PyAV."""
    if name in __all__:
        return getattr(import_module("vidmod.api"), name)
    raise AttributeError(f"module 'vidmod' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
