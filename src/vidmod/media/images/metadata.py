"""Filters image metadata with an allowlist of fields that hold no image and no location."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

from vidmod.media.geometry import UPRIGHT
from vidmod.media.images.read import DECODE_ERRORS, ImageFile
from vidmod.media.metadata.coordinates import mask_coordinate_bytes, mask_coordinates
from vidmod.media.metadata.xmp_iptc import (
    DC,
    IPTC_FIELDS,
    MAX_PROPERTY_LENGTH,
    Xmp,
    build_iptc_segment,
    parse_iptc,
)

MAIN_TAGS = {
    *(Base.Orientation, Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.DateTime),
    *(Base.Make, Base.Model, Base.Software, Base.Artist, Base.Copyright, Base.ImageDescription),
}
MAX_BINARY_BYTES = 64  # too small to hold an image
IPTC_RESOURCE = 0x0404
IPTC_LOCATION_FIELDS = {26, 27, 90, 92, 95, 100, 101}
PNG_TEXTS = {"Author": DC + "creator", "Copyright": DC + "rights", "Title": DC + "title"}
NO_METADATA_FORMATS = ("GIF", "BMP")


@dataclass(frozen=True)
class ImageMetadata:
    """The metadata to write, and the names of what was dropped."""

    exif: Image.Exif
    xmp: bytes
    iptc: bytes  # the payload of a JPEG APP13 segment
    texts: dict[str, str]  # PNG text chunks
    dropped: list[str]

    @property
    def exif_bytes(self) -> bytes:
        return self.exif.tobytes() if self.exif else b""


def filter_metadata(image: ImageFile, format: str, *, keep_location: bool) -> ImageMetadata:
    """Return the metadata of `image` that an output in `format` may keep."""
    info, keeps_format = image.info, format == image.format
    exif, dropped = _filter_exif(image, keep_location=keep_location)
    if not keeps_format or image.orientation == UPRIGHT:  # a conversion rotates the pixels
        exif.pop(Base.Orientation, None)

    packet = info.get("xmp") or b""
    xmp = Xmp.from_packet(packet.encode() if isinstance(packet, str) else bytes(packet))
    iptc = parse_iptc(_read_iptc(image))
    fields = {number: iptc[number][:8] for number in IPTC_FIELDS if number in iptc}
    texts = {
        key: info[key][:MAX_PROPERTY_LENGTH] for key in PNG_TEXTS if isinstance(info.get(key), str)
    }
    has_location = any("}GPS" in name for name in xmp.dropped_names)
    has_location |= bool(iptc.keys() & IPTC_LOCATION_FIELDS)
    if not keep_location:
        original = fields, texts
        fields = {number: list(map(mask_coordinates, values)) for number, values in fields.items()}
        texts = {key: mask_coordinates(value) for key, value in texts.items()}
        has_location |= xmp.mask_coordinates() or original != (fields, texts)
    presence = {
        "location": has_location and not keep_location,
        "XMP other than credits" if xmp.properties else "XMP": packet
        and (xmp.dropped_names or not xmp.properties),
        "IPTC other than credits": iptc.keys() - fields.keys(),
        "credits": format in NO_METADATA_FORMATS and (xmp.properties or fields or texts),
        "EXIF": format in NO_METADATA_FORMATS and exif,
        "comments": info.get("comment") or info.get("Comment") or info.get("Description"),
    }
    dropped += [name for name, is_present in presence.items() if is_present and name not in dropped]
    # Other formats store these fields in XMP.
    for number, values in fields.items() if format != "JPEG" else ():
        xmp.add_property(IPTC_FIELDS[number], values)
    for key, value in texts.items() if format != "PNG" else ():
        xmp.add_property(PNG_TEXTS[key], [value])
    return ImageMetadata(
        exif, xmp.to_packet(), build_iptc_segment(fields) if fields else b"", texts, dropped
    )


def _read_iptc(image: ImageFile) -> bytes:
    if image.format == "TIFF":  # TIFF writers disagree about this tag's type
        value = image.header.tag_v2.get(Base.IPTCNAA, b"")
        if isinstance(value, tuple) and all(isinstance(word, int) for word in value):
            order: Any = "little" if image.data.startswith(b"II") else "big"
            value = b"".join((word % 2**32).to_bytes(4, order) for word in value)
        return value if isinstance(value, bytes) else b""
    resources = image.info.get("photoshop")
    return bytes(resources.get(IPTC_RESOURCE, b"")) if isinstance(resources, dict) else b""


def _filter_exif(image: ImageFile, *, keep_location: bool) -> tuple[Image.Exif, list[str]]:
    source, exif, dropped = image.exif, Image.Exif(), []
    try:
        tags: dict[int, Any] = {tag: source[tag] for tag in MAIN_TAGS if tag in source}
        camera, gps = _filter_tags(source.get_ifd(IFD.Exif)), source.get_ifd(IFD.GPSInfo)
        if not keep_location:
            if gps or (tags, camera) != (_mask_tags(tags), _mask_tags(camera)):
                dropped.append("location")
            tags, camera, gps = _mask_tags(tags), _mask_tags(camera), {}
        exif.update(tags)
        if camera:
            exif[IFD.Exif] = camera
        if gps:
            exif[IFD.GPSInfo] = _filter_tags(gps)
        if image.format != "TIFF" and source.get_ifd(IFD.IFD1):
            dropped.append("thumbnail")
        exif.tobytes()
    except (*DECODE_ERRORS, AttributeError):  # a tag has the wrong type
        exif, dropped = Image.Exif(), ["damaged EXIF"]
        if (orientation := source.get(Base.Orientation, 0)) in range(1, 9):
            exif[Base.Orientation] = int(orientation)
    return exif, dropped


def _mask_tags(tags: Mapping[int, Any]) -> dict[int, Any]:
    def mask_value(value: Any) -> Any:
        if isinstance(value, bytes):
            return mask_coordinate_bytes(value)
        return mask_coordinates(value) if isinstance(value, str) else value

    return {tag: mask_value(value) for tag, value in tags.items()}


def _filter_tags(tags: Mapping[int, Any]) -> dict[int, Any]:
    return {
        tag: value
        for tag, value in tags.items()
        if tag not in (IFD.Interop, IFD.MakerNote)
        and not (isinstance(value, bytes | tuple) and len(value) > MAX_BINARY_BYTES)
    }
