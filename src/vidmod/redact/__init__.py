"""Applies the redactions of a report to frames and audio."""

from vidmod.redact.card import check_text
from vidmod.redact.redactor import (
    Redactor,
    measure_hidden_fraction,
    rasterize_regions,
    redact_image,
)

__all__ = ["Redactor", "check_text", "measure_hidden_fraction", "rasterize_regions", "redact_image"]
