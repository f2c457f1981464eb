"""The warning card: centered text on a solid background."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from io import BytesIO

import numpy as np
import pymupdf_fonts
from PIL import Image, ImageDraw, ImageFont, features

from vidmod.errors import UsageError
from vidmod.media.alpha import blend_images
from vidmod.media.color import Color
from vidmod.media.geometry import Orientation, Size, get_size, resize_image
from vidmod.media.planes import FramePlanes
from vidmod.utils.arrays import Pixels

DEFAULT_TEXT = "Sensitive content hidden"
FONT_VARIABLE = "VIDMOD_CARD_FONT"
TITLE_SAFE = 0.8  # fraction of the width and of the height
LINE_COUNT = 12  # at the largest font size, along the frame's shorter side
WORD = re.compile(r"\s*\S{1,24}")  # longer words may be split: some scripts have no spaces
MISSING_GLYPH = "\uffff"  # a noncharacter, which every font draws as its placeholder


def draw_card(frame: FramePlanes, text: str, background: Color) -> None:
    """Fill `frame` with `background`, and draw `text` on it in black or white."""
    is_light = np.dot(background, (0.2126, 0.7152, 0.0722)) > 140
    text_color = (0, 0, 0) if is_light else (255, 255, 255)
    colors = frame.encode_color(background), frame.encode_color(text_color)
    size = get_size(frame.planes[0])
    for index, plane in enumerate(frame.planes):
        plane[:] = colors[0][index]
        opacity = _render_plane_mask(text, size, frame.orientation, get_size(plane))
        rows = opacity.any(1)
        foreground = np.broadcast_to(np.asarray(colors[1][index], plane.dtype), plane[rows].shape)
        if rows.any():
            plane[rows] = blend_images(plane[rows], foreground, opacity[rows])


def check_text(text: str) -> None:
    """Raise `UsageError` if `text` needs a missing glyph, or unavailable right-to-left layout."""
    font = _load_font(24)
    placeholder = bytes(font.getmask(MISSING_GLYPH))
    for character in text:
        has_glyph = unicodedata.category(character)[0] in "LNPS"  # not a space, mark or control
        if has_glyph and bytes(font.getmask(character)) == placeholder:
            raise UsageError(
                f"the card's font has no {character!r};"
                f" set {FONT_VARIABLE} to a font file that does",
                option="card_text",
                code="missing_glyph",
            )
        if unicodedata.bidirectional(character) in ("R", "AL") and not features.check("raqm"):
            detail = "right-to-left text needs the FriBiDi library; install it"
            raise UsageError(detail, option="card_text", code="missing_fribidi")


@lru_cache(16)
def _render_plane_mask(text: str, size: Size, orientation: Orientation, plane_size: Size) -> Pixels:
    upright = _render_text(text, orientation.orient_size(size))
    flipped = upright[:: -1 if orientation.flip_y else 1, :: -1 if orientation.flip_x else 1]
    stored = flipped.T if orientation.swap else flipped
    return resize_image(np.ascontiguousarray(stored), plane_size)


def _render_text(text: str, size: Size) -> Pixels:
    """Return the opacity of `text`, centered in `size` at the largest font size that fits."""
    image = Image.new("L", size)
    draw, center = ImageDraw.Draw(image), (size[0] / 2, size[1] / 2)
    height = max(min(size) / LINE_COUNT, 1)
    while True:
        font = _load_font(height)
        lines = "\n".join(_wrap_text(text, font, size[0] * TITLE_SAFE))
        left, top, *_ = draw.textbbox(center, lines, font, "mm", height / 4, "center")
        if min(left / size[0], top / size[1]) >= (1 - TITLE_SAFE) / 2 or height < 2:
            draw.text(center, lines, 255, font, "mm", height / 4, "center")
            return np.asarray(image)
        height *= 0.9


def _wrap_text(text: str, font: ImageFont.FreeTypeFont, width: float) -> Iterator[str]:
    for paragraph in text.splitlines():
        line = ""
        for word in WORD.findall(paragraph):
            if line and font.getlength(line + word) > width:
                yield line
                line = ""
            line = (line + word).lstrip()
        yield line


def _load_font(height: float) -> ImageFont.FreeTypeFont:
    path = os.environ.get(FONT_VARIABLE)
    try:
        return ImageFont.truetype(path or BytesIO(_read_default_font()), height)
    except OSError as error:
        detail = f"{FONT_VARIABLE}: {path} cannot be read as a font: {error}"
        raise UsageError(detail, code="invalid_font") from None


@cache
def _read_default_font() -> bytes:
    return bytes(pymupdf_fonts.myfont("figo"))
