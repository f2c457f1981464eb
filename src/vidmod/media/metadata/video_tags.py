"""Filters the metadata tags of a video container, stream or chapter."""

import re
from collections.abc import Callable, Mapping

from vidmod.media.metadata.coordinates import mask_coordinates
from vidmod.media.metadata.xmp_iptc import Xmp

LOCATION_KEYS = re.compile(r"location|gps|xyz|latitude|longitude|coordinates|iso6709", re.I)
IMAGE_KEYS = re.compile(r"picture|cover|thumb|artwork", re.I)
STALE_KEYS = re.compile(
    r"(major|compatible)_brands?|minor_version|duration.*|number_of_.*|bps.*|_statistics_.*", re.I
)


def filter_tags(
    tags: Mapping[str, str], on_drop: Callable[[str], None], *, keep_location: bool
) -> dict[str, str]:
    """Return the `tags` to write. Call `on_drop` with a description of each removal."""
    kept: dict[str, str] = {}
    for key, value in tags.items():
        if "xmp" in key.lower():  # XMP may contain thumbnails and coordinates
            on_drop("XMP")
            kept = Xmp.from_packet(value.encode(errors="surrogateescape")).to_video_tags() | kept
        elif not keep_location and LOCATION_KEYS.search(key):
            on_drop("location")
        elif IMAGE_KEYS.search(key):
            on_drop("cover art")
        elif not STALE_KEYS.fullmatch(key):
            kept[key] = value
    masked = kept if keep_location else {key: mask_coordinates(text) for key, text in kept.items()}
    if masked != kept:
        on_drop("location")
    return masked
