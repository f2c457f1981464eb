"""The options of each stage.

A field here is the only declaration of an option. Its flag, help text, environment variable, query
parameter and docstring entry derive from `OPTIONS`. The command line imports this module for its
help, so it must not import NumPy, OpenCV or PyAV.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
)
from pydantic.fields import FieldInfo

from vidmod.errors import UsageError, VidmodError, describe_unknown
from vidmod.options.categories import ALIASES
from vidmod.options.manual_ranges import ManualRange, TrackingSeed, parse_range
from vidmod.report import Mask, RedactionSettings, Segment, Sound, Style, UnitInterval, Vote
from vidmod.report.redaction_settings import CardText, OptionalBox, OptionalMargin, Padding
from vidmod.utils.schema import Schema

Device = Literal["auto", "cpu", "cuda"]
Contact = Literal["phone", "email"]
StrPath = str | os.PathLike[str]
PolicyLike = StrPath | Mapping[str, Any]


def _declare_option(default: object, metavar: str, description: str) -> Any:
    """Return a field. `metavar` is empty for a boolean or a `Literal`, whose choices are shown."""
    return Field(default, description=description, json_schema_extra={"metavar": metavar})


def _parse_color(color: Any) -> Any:
    if not isinstance(color, str):
        return color
    if not re.fullmatch("#?[0-9a-fA-F]{6}", color):
        raise ValueError(f"{color!r} is not a color such as '#00ff00'")
    return tuple(bytes.fromhex(color.removeprefix("#")))


def _check_kernel(kernel: Any) -> Any:
    if isinstance(kernel, str) and not re.fullmatch("auto|[0-9]+", kernel):
        raise ValueError(f"{kernel!r} is neither 'auto' nor a positive integer")
    return kernel


def _parse_thresholds(value: Any) -> Any:
    """Split text such as `0.5,violence=0.4` into a dict, in which the bare number is for `all`."""
    if isinstance(value, str) and "=" in value:
        items = (item.rpartition("=") for item in value.split(","))
        pairs = [(name.strip() if equals else "all", number) for name, equals, number in items]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        return value
    if len(thresholds := {ALIASES.get(name, name): number for name, number in pairs}) < len(pairs):
        raise ValueError(f"{value!r} gives a category two thresholds")
    return thresholds


Thresholds = Annotated[
    Annotated[UnitInterval, Tag("number")] | Annotated[dict[str, UnitInterval], Tag("dict")],
    Discriminator(lambda value: "dict" if isinstance(value, dict) else "number"),
    BeforeValidator(_parse_thresholds),
]
_Byte = Annotated[int, Field(ge=0, le=255)]


class _StageOptions(Schema):
    title: ClassVar[str]  # of the section in `--help`

    @classmethod
    def _create_error(
        cls,
        error_type: type[VidmodError],
        detail: str,
        location: tuple[int | str, ...],
        source: Path | str,
    ) -> VidmodError:
        option = str(location[0]) if location else None
        return error_type(detail, option=option, code="invalid_option")


class ScanOptions(_StageOptions):
    """Which models run, and for which categories."""

    title = "Models"

    model: str | Path = _declare_option(
        "default", "NAME|DIR", "The model: default, offline (needs no download), or a directory."
    )
    detect: tuple[str, ...] | None = _declare_option(
        None,
        "LIST",
        "The categories to detect, separated by commas: violence, nudity, weapons, blood, or all"
        " for these four; faces, speech, text; or none. By default, violence and the categories"
        " that the policy names.",
    )
    words: Path | None = _declare_option(
        None,
        "FILE",
        "The words and phrases that the categories speech and text detect, one on each line. By"
        " default, the policy's list, or English profanity.",
    )
    contacts: tuple[Contact, ...] | None = _declare_option(
        None,
        "LIST",
        "The contact details that the category text also detects: phone, email, or both, separated"
        " by a comma. By default, those that the policy names.",
    )
    transcript: bool = _declare_option(
        False,
        "",
        "Store every word that the category speech hears in the report, not only matches.",
    )
    blocklist: Path | None = _declare_option(
        None,
        "LIST",
        "Also detect the videos and images in this list of hashes, as the category blocklist.",
    )
    device: Device = _declare_option("auto", "", "Where the models run; auto prefers a GPU.")

    @field_validator("detect", "contacts", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        return re.split(r"\s*,\s*", names.strip()) if isinstance(names, str) else names


class DecideOptions(_StageOptions):
    """How scores become segments. None keeps a report's value, and gives a scan the default."""

    title = "Policy, thresholds and regions"

    policy: str | Path | dict[str, Any] | None = _declare_option(
        None,
        "NAME|FILE",
        "The action for each category: default, strict, newsroom, family or a YAML file.",
    )
    threshold: Thresholds | None = _declare_option(
        None,
        "[CATEGORY=]0..1,...",
        "The score at which a category is flagged, such as 0.4 for all but blocklist and speech,"
        " or violence=0.4,weapons=0.7. A lower value finds more, with more false alarms. By"
        " default, the policy's or the model's value for each category.",
    )
    vote: Vote | None = _declare_option(
        None,
        "",
        "How scores are smoothed over time: window (the default) flags time ranges, and clip gives"
        " one verdict for the whole file.",
    )
    mask: Mask | None = _declare_option(
        None,
        "",
        "The shape of hidden regions: people (the default) follows the people involved, box and"
        " outline enclose the heat map, and thesis and thesis-circle are the published shapes.",
    )
    hide: tuple[Annotated[Segment | ManualRange, BeforeValidator(parse_range)], ...] = (
        _declare_option(
            (),
            "START-END[@L,T,R,B]",
            "Also hide this time range, such as 2-6, 1:30- or 0:12-0:15@0.2,0,0.8,1. The box is"
            " left, top, right and bottom in fractions of the frame; by default, the whole frame.",
        )
    )
    follow: tuple[Annotated[TrackingSeed, BeforeValidator(TrackingSeed.from_text)], ...] = (
        _declare_option(
            (),
            "TIME@L,T,R,B",
            "Also track and hide the object in this box throughout its shot, such as"
            " 0:12@0.4,0.1,0.5,0.3.",
        )
    )

    @field_validator("hide", "follow", mode="before")
    @classmethod
    def _wrap_single_value(cls, values: Any) -> Any:
        return [values] if isinstance(values, str) else values


class StyleOptions(RedactionSettings, _StageOptions):
    """How segments are redacted. None leaves a setting to the report and the policy."""

    title = "Redaction"

    style: Style | None = _declare_option(
        None,
        "",
        "The redaction: card replaces the whole frame with text, and cut removes the frames. By"
        " default, the policy's style, or blur.",
    )
    sound: Sound | None = _declare_option(
        None, "", "The audio during hidden segments. By default, the policy's setting, or keep."
    )
    pad: Padding | None = _declare_option(
        None, "BEFORE,AFTER", "Extend each hidden segment by these seconds, such as 0.5,1."
    )
    card_text: CardText | None = _declare_option(None, "TEXT", "The text of the card style.")
    margin: OptionalMargin = _declare_option(
        None,
        "FRACTION",
        "Enlarge every region on all sides by this fraction of the frame's shorter side, up to"
        " 0.5. By default, the policy's margin, or 0.",
    )
    keep_clear: OptionalBox = _declare_option(
        None,
        "LEFT,TOP,RIGHT,BOTTOM",
        "Never blur, pixelate or fill this box, in fractions of the frame, such as 0,0.85,1,1 for"
        " a caption. Whatever is inside it stays visible.",
    )
    kernel: Annotated[PositiveInt | Literal["auto"], BeforeValidator(_check_kernel)] = (
        _declare_option(
            "auto", "auto|N", "The blur or block size in pixels; auto scales with the region."
        )
    )
    color: Annotated[tuple[_Byte, _Byte, _Byte], BeforeValidator(_parse_color)] = _declare_option(
        (0, 0, 0), "RRGGBB", "The color of the fill and card styles. By default, black."
    )


class WriteOptions(_StageOptions):
    """How the output is written."""

    title = "Output"

    force: bool = _declare_option(False, "", "Replace existing results, but never the input.")
    reencode: bool = _declare_option(
        False, "", "Re-encode the whole video. By default, unchanged parts are copied losslessly."
    )
    keep_location: bool = _declare_option(
        False, "", "Keep GPS coordinates in the metadata. By default, they are removed."
    )


class Limits(_StageOptions):
    """Which inputs are refused."""

    title = "Input limits"

    max_pixels: PositiveInt = _declare_option(2**28, "N", "Refuse frames with more pixels.")
    max_hours: PositiveFloat = _declare_option(24, "HOURS", "Refuse longer videos.")
    max_streams: PositiveInt = _declare_option(100, "N", "Refuse files with more streams.")
    salvage: bool = _declare_option(
        False, "", "Process the readable parts of a damaged video, and list the unreadable ranges."
    )


DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Options:
    """The options of every stage. Each stage's `model_fields_set` names those that were given."""

    scan: ScanOptions = field(default_factory=ScanOptions)
    decide: DecideOptions = field(default_factory=DecideOptions)
    style: StyleOptions = field(default_factory=StyleOptions)
    write: WriteOptions = field(default_factory=WriteOptions)
    limits: Limits = DEFAULT_LIMITS

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Validate `keywords`, and assign each to its stage. Raises `UsageError`."""
        if unknown_names := keywords.keys() - OPTIONS:
            detail = describe_unknown("option", min(unknown_names), OPTIONS)
            raise UsageError(detail, code="unknown_option")
        stages = {
            name: model.parse(
                {k: keywords[k] for k in model.model_fields if k in keywords}, UsageError
            )
            for name, model in cls.__annotations__.items()
        }
        return cls(**stages)

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that were given, by name."""
        stages = vars(self).values()
        return {name: getattr(stage, name) for stage in stages for name in stage.model_fields_set}

    def override(self, **keywords: Any) -> Self:
        """Return a copy in which the validated `keywords` replace the current values."""
        return self.from_keywords(**self.to_keywords() | keywords)


@dataclass(frozen=True)
class OptionSpec:
    """What an interface needs to know of one option."""

    section: str
    description: str
    metavar: str
    default: object
    value_type: Any  # as an interface that has only text and numbers receives the value

    @classmethod
    def from_field(cls, section: str, info: FieldInfo) -> Self:
        value_type, *other_types = _list_union_members(info.annotation)
        choices = get_args(value_type) if get_origin(value_type) is Literal else ()
        if info.default == ():
            value_type = list[str]
        elif other_types or not (choices or value_type in (bool, int, float)):
            value_type = str
        assert info.description and isinstance(info.json_schema_extra, dict)
        metavar = str(info.json_schema_extra["metavar"]) or "|".join(choices)
        return cls(section, info.description, metavar, info.default, value_type)


def _list_union_members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _list_union_members(get_args(annotation)[0])
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _list_union_members(member)
    elif annotation is not type(None):
        yield annotation


OPTIONS = {
    name: OptionSpec.from_field(model.title, info)
    for model in Options.__annotations__.values()
    for name, info in model.model_fields.items()
}
