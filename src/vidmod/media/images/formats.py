"""Identifies image formats by file suffix, signature and structure."""

import re
from collections.abc import Iterator
from io import BytesIO

from PIL.ExifTags import Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

FORMATS = {
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif"], "JPEG"),
    **dict.fromkeys([".png", ".apng"], "PNG"),
    **dict.fromkeys([".heic", ".heif", ".hif"], "HEIF"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    ".webp": "WEBP",
    ".gif": "GIF",
    ".avif": "AVIF",
    ".bmp": "BMP",
}
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM....\x00\x00\x00\x00",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}avi[fs])",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "RAW": rb"IIR[OS]|MMOR|IIU\x00|FUJIFILMCCD-RAW|....ftypcrx |II....HEAPCCDR|\x00MRM|FOVb",
}
RAW_PHOTOMETRICS = (32803, 34892)  # a color filter array, and linear raw
CR2_SIGNATURE = b"CR\2"  # follows the TIFF header


def identify_format(header: bytes) -> str | None:
    """Return the image format of a file that starts with `header`, or None."""
    return next((name for name, regex in SIGNATURES.items() if re.match(regex, header, re.S)), None)


def is_camera_raw(tiff_data: bytes) -> bool:
    """Return True if `tiff_data` has sensor data, of which a TIFF decoder reads only a preview."""
    return tiff_data.startswith(CR2_SIGNATURE, 8) or any(
        Base.DNGVersion in tags or tags.get(Base.PhotometricInterpretation) in RAW_PHOTOMETRICS
        for tags in iter_tiff_directories(tiff_data)
    )


def is_reduced_image(tags: ImageFileDirectory_v2) -> bool:
    return bool(tags.get(Base.NewSubfileType, 0) & 1)


def iter_tiff_directories(data: bytes, *, pages: bool = True) -> Iterator[ImageFileDirectory_v2]:
    """Yield each sub-image's directory in `data`, and each page's too if `pages` is True."""
    header, file = data[: 16 if b"+" in data[2:4] else 8], BytesIO(data)
    pending, visited = [(ImageFileDirectory_v2(header).next, True)], {0}
    while pending:
        offset, is_page = pending.pop()
        if offset in visited or offset >= len(data):
            continue
        visited.add(offset)
        file.seek(offset)
        tags = ImageFileDirectory_v2(header)
        tags.load(file)
        children = tags.get(Base.SubIFDs, ())
        children = children if isinstance(children, tuple) else (children,)
        pending += [(tags.next, is_page), *((child, False) for child in children)]
        if pages or not is_page:
            yield tags
