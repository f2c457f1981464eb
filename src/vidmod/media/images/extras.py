"""Lists what an image file holds besides its displayed frames. No output contains any of it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from PIL import Image, JpegImagePlugin
from PIL.ExifTags import Base

from vidmod.media.codec_logs import image_warnings
from vidmod.media.images import formats
from vidmod.media.images.read import DECODE_ERRORS, ImageFile
from vidmod.media.read.recordings import MIN_UNREAD_BYTES, find_video
from vidmod.media.syntax import heif, jpeg
from vidmod.media.syntax.chunks import iter_gif_blocks, iter_png_chunks
from vidmod.media.syntax.mp4 import find_boxes, find_tracks

PHOTOSHOP_LAYERS_TAG = 37724
MAX_TIFF_ENTRY_BYTES = 20
MPF_ENTRIES_TAG = 0xB002
AUXILIARY_JPEG = re.compile(rb"hdr-gain-map|iso:ts:21496|urn:com:apple:photo|apple.com/depthData")


class ExtraContent(NamedTuple):
    description: str
    is_unread: bool  # whether it may show something that the displayed frames do not


VIDEO = ExtraContent("embedded video", True)
SEQUENCE = ExtraContent("image sequence", True)
IMAGES = ExtraContent("further pictures", True)
LAYERS = ExtraContent("layers", True)
THUMBNAIL = ExtraContent("thumbnail", False)
AUXILIARY_IMAGES = ExtraContent("gain or depth maps", False)
AUDIO = ExtraContent("sound", False)


@image_warnings
def list_extra_content(image: ImageFile) -> list[ExtraContent]:
    """Return the content of `image` that `read_frames` does not decode."""
    data = image.data + image.trailer
    extras = [VIDEO] if find_video(data, (0, len(data))) is not None else []
    try:
        if image.info.get("default_image"):  # a viewer without APNG support displays it
            extras.append(IMAGES)
        if image.format in ("HEIF", "AVIF"):
            extras += _list_heif_content(image)
        if image.format == "TIFF":
            extras += _list_tiff_content(image)
        trailer = _get_trailer(image)
        if image.format == "JPEG":
            appended, trailer = _split_appended_jpegs(image)
            extras += appended
    except DECODE_ERRORS:
        return [*dict.fromkeys(extras), ExtraContent("data with an invalid structure", True)]
    if (size := len(trailer.strip(b"\0\xff"))) and VIDEO not in extras:
        is_image = formats.identify_format(trailer.lstrip(b"\0")) is not None
        extras.append(ExtraContent("trailing data", is_image or size >= MIN_UNREAD_BYTES))
    return list(dict.fromkeys(extras))


def _get_trailer(image: ImageFile) -> bytes:
    """Return the bytes that follow the structure of `image`."""
    data = image.data
    match image.format:
        case "PNG":
            return data[8 + sum(len(chunk) for _, chunk in iter_png_chunks(data)) :]
        case "GIF":
            return data[sum(map(len, iter_gif_blocks(data))) :]
        case "WEBP":
            return data[8 + int.from_bytes(data[4:8], "little") :]
        case "BMP":
            return data[int.from_bytes(data[2:6], "little") or len(data) :]
        case "HEIF" | "AVIF":
            return data[heif.find_end(data) :]
        case "TIFF":
            return data[_find_tiff_end(image) :]
    return image.trailer


def _split_appended_jpegs(image: ImageFile) -> tuple[list[ExtraContent], bytes]:
    """Classify the JPEG images that start the trailer, and return them and the rest of it."""
    entries = []
    with suppress(*DECODE_ERRORS):  # without a valid index, every image counts as unread
        entries = (JpegImagePlugin._getmp(image.header) or {}).get(MPF_ENTRIES_TAG, [])
    types = iter([entry["Attribute"]["MPType"] for entry in entries[1:]])
    extras, trailer, offset = [], image.trailer, 0
    while (start := trailer.find(jpeg.SIGNATURE, offset)) >= 0:
        if trailer[offset:start].strip(b"\0\xff"):
            break
        offset = jpeg.find_end(trailer, start)
        if "Thumbnail" in (indexed_type := next(types, "")):
            extras.append(THUMBNAIL)
        else:  # an HDR photo mentions its gain map too, so only the index tells them apart
            is_auxiliary = indexed_type and AUXILIARY_JPEG.search(trailer, start, offset)
            extras.append(AUXILIARY_IMAGES if is_auxiliary else IMAGES)
    return extras, trailer[offset:]


def _list_heif_content(image: ImageFile) -> Iterator[ExtraContent]:
    data = image.data[: heif.find_end(image.data)]
    roles = heif.list_item_roles(data)
    by_role = {"thumbnail": THUMBNAIL, "auxiliary": AUXILIARY_IMAGES, "other": IMAGES}
    yield from (extra for role, extra in by_role.items() if role in roles)
    track_count = sum(
        not any(any(find_boxes(data, track, b"tref", kind)) for kind in (b"auxl", b"thmb"))
        for handler_type in (b"pict", b"vide")
        for track in find_tracks(data, handler_type)
    )
    # libheif decodes the primary item. libavif decodes the first track, unless the major brand
    # is `avif`.
    decodes_track = image.format == "AVIF" and track_count > 0 and data[8:12] != b"avif"
    if track_count > int(decodes_track):
        yield SEQUENCE
    if decodes_track and "primary" in roles:
        primary = Image.open(BytesIO(data[:8] + b"avif" + data[12:]), formats=["AVIF"])
        if primary.tobytes() != Image.open(BytesIO(data), formats=["AVIF"]).tobytes():
            yield IMAGES
    if any(find_tracks(data, b"soun")):
        yield AUDIO


def _list_tiff_content(image: ImageFile) -> Iterator[ExtraContent]:
    for tags in formats.iter_tiff_directories(image.data, pages=False):
        yield THUMBNAIL if formats.is_reduced_image(tags) else IMAGES
    if PHOTOSHOP_LAYERS_TAG in image.exif:
        yield LAYERS


def _find_tiff_end(image: ImageFile) -> int:
    """Return the offset after the last strip, tile, directory or tag value of `image`."""
    data, end = image.data, 0
    for tags in formats.iter_tiff_directories(data):
        for offsets, sizes in (
            (Base.StripOffsets, Base.StripByteCounts),
            (Base.TileOffsets, Base.TileByteCounts),
        ):
            ranges = zip(tags.get(offsets, ()), tags.get(sizes, ()), strict=False)
            end = max([end, *map(sum, ranges)])
        # Writers put long values, such as an ICC profile, directly after their directory.
        end = max(end, (tags.offset or 0) + sum(map(_get_max_tag_bytes, tags.values())))
        for pointer in {Base.ExifOffset, Base.GPSInfo} & {*tags}:  # these directories are short
            end = max(end, tags[pointer] + MIN_UNREAD_BYTES)
    return end


def _get_max_tag_bytes(value: object) -> int:
    """Return an upper bound on the size of a TIFF directory entry with `value`."""
    if isinstance(value, tuple):
        return MAX_TIFF_ENTRY_BYTES + 8 * len(value)
    return MAX_TIFF_ENTRY_BYTES + (len(value) if isinstance(value, bytes | str) else 0)
