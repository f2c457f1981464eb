"""The settings of a redaction: its visual style, audio mode, and extent in time and space."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from vidmod.report.regions import Seconds, parse_box
from vidmod.utils.geometry import WHOLE_FRAME, Box
from vidmod.utils.schema import Schema

Style = Literal["blur", "pixelate", "fill", "card", "cut"]
Sound = Literal["keep", "mute", "bleep"]


def _parse_padding(pad: Any) -> Any:
    """Split `pad` into seconds before and after. A single number applies to both."""
    if isinstance(pad, bool) or not isinstance(pad, str | int | float):
        return pad
    sides = [side.strip().removesuffix("s") or "0" for side in str(pad).split(",")]
    if len(sides) > 2 or not all(re.fullmatch(r"[\d.]+(e-\d+)?", side) for side in sides):
        raise ValueError(f"{pad!r} is not BEFORE,AFTER in seconds, as in 0.5,1")
    return sides[0], sides[-1]


Padding = Annotated[tuple[Seconds, Seconds], BeforeValidator(_parse_padding)]
CardText = Annotated[str, Field(max_length=300)]

# Output records hash the settings' JSON and repr. An unset field of these types is in neither, so
# that a record stays current whether or not the release that wrote it had the field.
_OMIT_IF_UNSET = Field(exclude_if=lambda value: value is None)
OptionalMargin = Annotated[Annotated[float, Field(ge=0, le=0.5)] | None, _OMIT_IF_UNSET]
OptionalBox = Annotated[
    Box | None,
    BeforeValidator(lambda box: parse_box(box) if isinstance(box, str) else box),
    _OMIT_IF_UNSET,
]


class RedactionSettings(Schema):
    """Settings that may be unset. A segment overrides the options, which override the rule."""

    style: Style | None = Field(None, description="By default, blur")
    sound: Sound | None = Field(None, description="By default, keep")
    pad: Padding | None = Field(None, description="Extra seconds to redact, before and after")
    card_text: CardText | None = Field(None, description="For the card style")
    margin: OptionalMargin = Field(
        None, description="Enlarges each region on all sides, over the frame's shorter side"
    )
    keep_clear: OptionalBox = Field(
        None, description="A box that blur, pixelate and fill leave unchanged"
    )

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            if value is not None or name not in ("margin", "keep_clear", "tiers"):
                yield name, value

    @property
    def hides_pixels(self) -> bool:
        """False if `keep_clear` exempts the whole frame, so that only the audio can change."""
        return self.keep_clear != WHOLE_FRAME or self.style in ("card", "cut")

    def get_settings(self) -> RedactionSettings:
        return RedactionSettings.model_construct(None, **self._get_set_fields())

    def with_defaults(self, *defaults: RedactionSettings) -> Self:
        """Return a copy with each unset field taken from the first of `defaults` that sets it."""
        values: dict[str, Any] = {}
        layers: tuple[RedactionSettings, ...] = self, *defaults
        for settings in layers:
            values = settings._get_set_fields() | values
        return self.replace(**values)

    def _get_set_fields(self) -> dict[str, Any]:
        items = ((name, getattr(self, name)) for name in RedactionSettings.model_fields)
        return {name: value for name, value in items if value is not None}
