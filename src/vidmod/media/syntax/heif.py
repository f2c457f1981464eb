"""The image items of HEIF and AVIF files (ISO/IEC 23008-12)."""

from collections.abc import Iterator
from typing import Literal

from vidmod.media.syntax.ebml import ByteRange
from vidmod.media.syntax.mp4 import Data, find_boxes

METADATA_ITEM_TYPES = (b"Exif", b"mime", b"uri ")
TOP_LEVEL_BOXES = (b"ftyp", b"meta", b"mdat", b"moov", b"free", b"skip")

type ItemRole = Literal["primary", "thumbnail", "auxiliary", "other"]


def list_item_roles(data: bytes) -> set[ItemRole]:
    """Return the roles of the image items in `data`. A tile has the role of its image."""
    start, end = next(find_boxes(data, (0, len(data)), b"meta"), (0, 0))
    meta = start + 4, end
    roles: dict[int, ItemRole] = {}
    for start, end in find_boxes(data, meta, b"iinf"):
        for entry, _ in find_boxes(data, (start + (8 if data[start] else 6), end), b"infe"):
            id_end = entry + (8 if data[entry] > 2 else 6)
            if (item_type := data[id_end + 2 : id_end + 6]) not in METADATA_ITEM_TYPES:
                # A tone map item combines the primary image with its gain map.
                role: ItemRole = "auxiliary" if item_type == b"tmap" else "other"
                roles[int.from_bytes(data[entry + 4 : id_end])] = role
    roles |= {id: "thumbnail" for id, _ in _iter_references(data, meta, b"thmb")}
    roles |= {id: "auxiliary" for id, _ in _iter_references(data, meta, b"auxl")}
    if b"auxiliary:alpha" in data[slice(*meta)] or b"hevc:2015:auxid:1" in data[slice(*meta)]:
        alpha_id = next((id for id, _ in _iter_references(data, meta, b"auxl")), None)
        roles |= {id: "primary" for id in roles if id == alpha_id}  # the decoder reads it
    for start, end in find_boxes(data, meta, b"pitm"):
        roles[int.from_bytes(data[start + 4 : end])] = "primary"
    inputs = list(_iter_references(data, meta, b"dimg"))
    for _ in range(2):  # a grid of tiles may itself be the input of a derived image
        for id, input_id in inputs:
            if roles.get(input_id) == "other":
                roles[input_id] = roles.get(id, "other")
    return set(roles.values())


def has_only_tracks(data: Data) -> bool:
    """Return True if `data` is an image sequence without a primary item."""
    file = 0, len(data)
    metas = ((start + 4, end) for start, end in find_boxes(data, file, b"meta"))
    has_item = any(any(find_boxes(data, meta, b"pitm")) for meta in metas)
    return not has_item and any(find_boxes(data, file, b"moov"))


def find_end(data: bytes) -> int:
    """Return the offset after the last top-level box that belongs to an image file."""
    _, *appended_files = find_boxes(data, (0, len(data)), b"ftyp")
    file = 0, appended_files[0][0] - 8 if appended_files else len(data)
    return max(end for box_type in TOP_LEVEL_BOXES for _, end in find_boxes(data, file, box_type))


def _iter_references(data: bytes, meta: ByteRange, kind: bytes) -> Iterator[tuple[int, int]]:
    """Yield the source and target item IDs of each reference of type `kind`."""
    for iref_start, iref_end in find_boxes(data, meta, b"iref"):
        id_size = 4 if data[iref_start] else 2
        for start, end in find_boxes(data, (iref_start + 4, iref_end), kind):
            source_id = int.from_bytes(data[start : start + id_size])
            for offset in range(start + id_size + 2, end, id_size):
                yield source_id, int.from_bytes(data[offset : offset + id_size])
