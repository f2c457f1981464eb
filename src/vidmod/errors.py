"""The exception hierarchy. An error carries fields, and is formatted only where it is shown."""

import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from string.templatelib import Template, convert


class OptionName(str):
    """An option's keyword in a message template. Each interface spells it in its own way."""


def format_flag(option: str) -> str:
    """Return the command-line flag of the keyword `option`, such as `--max-pixels`."""
    return f"--{option.replace('_', '-')}"


def format_keyword(option: str) -> str:
    """Return the Python keyword `option` as a message shows it."""
    return f"`{option}`"


class VidmodError(Exception):
    """The base class of every error that vidmod raises on purpose.

    Attributes:
        detail: The cause and the remedy. A template may contain `OptionName` values.
        code: A stable identifier of the cause, for programs. Each class has a default.
        path: The file or URL concerned, if any.
        option: The keyword of the option that has an invalid value, if any.
        errno: The number of the system error that was being handled, if any.
        notes: What the failed operation changed, such as an output that it removed.
    """

    code = "error"

    def __init__(
        self,
        detail: str | Template,
        *,
        code: str | None = None,
        path: object = None,
        option: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail, self.option = detail, option
        self.code = code or self.code
        self.path = None if path is None else str(path)
        self.errno: int | None = getattr(sys.exception(), "errno", None)
        self.notes: list[str] = []

    def __str__(self) -> str:
        return self.format_message()

    def format_message(self, format_option: Callable[[str], str] = format_keyword) -> str:
        """Return one line with the path and the detail. `format_option` spells option names."""
        return ": ".join(filter(None, [self.path, self.format_detail(format_option)]))

    def format_with_flags(self) -> str:
        """Return the message for the command line."""
        return self.format_message(format_flag)

    def format_detail(self, format_option: Callable[[str], str] = format_keyword) -> str:
        """Return the message without its path."""
        parts = [self.detail] if isinstance(self.detail, str) else self.detail
        text = f"{format_option(self.option)}: " if self.option else ""
        for part in parts:
            if isinstance(part, str):
                text += part
            elif isinstance(part.value, OptionName):
                text += format_option(part.value)
            else:
                text += format(convert(part.value, part.conversion), part.format_spec)
        return "; ".join([text, *self.notes])


class UsageError(VidmodError):
    """An option, policy or configuration is invalid. Nothing was processed."""

    code = "invalid_usage"


class InputError(VidmodError):
    """An input is missing, damaged, unsupported or over a limit."""

    code = "invalid_input"


class NotMediaError(InputError):
    """An input contains no video and no image."""

    code = "not_media"


class OutputError(VidmodError):
    """An output could not be written. No partial file was left under its name."""

    code = "write_failed"


class ModelError(VidmodError):
    """A model could not be found, downloaded or run."""

    code = "model_failed"


class RejectedError(VidmodError):
    """The policy rejects the input, so there is no output to render."""

    code = "rejected"


class CanceledError(VidmodError):
    """The caller canceled the operation. No file was written, replaced or removed."""

    code = "canceled"


def create_missing_extra_error(module: str | None, extra: str) -> UsageError:
    """Return the error for a missing `module`, with the command that installs its `extra`."""
    detail = f"{module} is not installed; in vidmod's checkout, run: pip install '.[{extra}]'"
    return UsageError(detail, code="missing_extra")


def describe_unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message that `name` is not in `known`, with the closest match or all choices."""
    choices = sorted(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {kind} {name!r}; choose from {', '.join(choices)}"
