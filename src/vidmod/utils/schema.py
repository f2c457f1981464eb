"""The base class of all stored and user-supplied values, with one-line validation errors."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from vidmod.errors import VidmodError, describe_unknown
from vidmod.utils.files import read_json


def describe_invalid_value(error: ValidationError) -> str:
    """Return the cause of the first failure in `error`, with the value if it is a scalar."""
    first = error.errors()[0]
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    is_scalar = isinstance(first["input"], str | int | float)
    return f"{first['msg']}, not {first['input']!r:.60}" if is_scalar else first["msg"]


class Schema(BaseModel):
    """A frozen, validated value. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := data.keys() - cls.model_fields.keys()):
            raise ValueError(describe_unknown("key", min(map(str, unknown)), cls.model_fields))
        return data

    @classmethod
    def parse(cls, data: object, error_type: type[VidmodError], source: Path | str = "") -> Self:
        """Validate `data`, or raise `error_type` with `source`, the invalid key and the cause."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            detail, location = describe_invalid_value(error), error.errors()[0]["loc"]
            raise cls._create_error(error_type, detail, location, source) from None

    @classmethod
    def _create_error(
        cls,
        error_type: type[VidmodError],
        detail: str,
        location: tuple[int | str, ...],
        source: Path | str,
    ) -> VidmodError:
        key = ".".join(map(str, location))
        return error_type(f"{key}: {detail}" if key else detail, path=source or None)

    @classmethod
    def read(cls, path: Path, error_type: type[VidmodError]) -> Self:
        return cls.parse(read_json(path, error_type), error_type, path)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes`, which are not validated."""
        return self.model_copy(update=changes)
