"""Masks GPS coordinates in text, in the notations of drones, dashcams and people."""

import re

_NUMBER = r"[-+]?\d{1,5}\.\d"
_PRECISE = r"[-+]?\d{1,3}\.\d{4,20}"  # few other values have four decimal places
_DEGREES = r"\d{1,3} ?(?:°|º|deg) ?\d{1,2}(?:\.\d{1,20})? ?['\u2032\u2019](?: ?[\d.]{1,20})?"
COORDINATES = re.compile(
    "|".join(
        [
            r"(?P<style>\{\\[^}]{0,400}\})",  # an ASS style override, whose numbers are kept
            rf"(?i:(?:gps|\b)(?:lat(?:itude)?|lng|lon(?:g|gt?itude)?))\W{{1,5}}{_NUMBER}{{3,20}}",
            rf"(?i:\b(?:gps|home|geo))\W{{1,4}}{_NUMBER}{{2,20}}\W{{1,3}}{_NUMBER}{{2,20}}",
            r"[-+]\d{2,6}\.\d{1,20}[-+]\d{1,7}\.\d{2,20}",  # ISO 6709
            rf"{_PRECISE}(?:°? ?[,;/] ?| |%2C){_PRECISE}",
            rf"{_NUMBER}{{3,20}} ?°?[ ,]?[NSEW]\b",
            rf"\b[NSEW]:? ?{_NUMBER}{{3,20}}",
            _DEGREES,
        ]
    )
)
_DIGIT_MASK = str.maketrans("0123456789", "*" * 10)


def mask_coordinates(text: str) -> str:
    """Replace each digit of a coordinate in `text` with `*`, which preserves the length."""
    return COORDINATES.sub(lambda match: match["style"] or match[0].translate(_DIGIT_MASK), text)


def mask_coordinate_bytes(data: bytes) -> bytes:
    return mask_coordinates(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
