"""Registers commands with Typer: derives their flags from the option models, and formats help."""

import inspect
import re
from collections.abc import Callable, Collection
from textwrap import indent
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from typer.core import TyperCommand, TyperGroup

from vidmod.errors import UsageError, format_flag
from vidmod.options.models import OPTIONS, Options
from vidmod.utils.schema import describe_invalid_value

type HelpSections = dict[str, list[tuple[str, str]]]
"""Rows of a term and its description, by section title."""

_RANGE_WORDS = {"<=x<=": " to ", "x>=": "at least ", "x>": "above "}  # for Typer's notation


class CommandSet(typer.Typer):
    """Commands that `vidmod --help` lists under one title."""

    def __init__(self, title: str, **settings: Any) -> None:
        super().__init__(rich_help_panel=title, **settings)
        self._title = title

    def register(
        self, name: str, *examples: str, options: Collection[str] = (), **settings: Any
    ) -> Callable[[Callable[..., None]], None]:
        """Return a decorator that makes a function the command `name`.

        Args:
            name: The command's name.
            examples: Command lines for the help, without the leading `vidmod`.
            options: Keys of `OPTIONS`. Each gets a flag, and the function receives their validated
                values in its parameter `options`.
            settings: Keywords of `Typer.command`.
        """

        def add_command(function: Callable[..., None]) -> None:
            epilog = "\n".join(f"vidmod {example}" for example in examples)
            self.command(
                name, cls=SectionedCommand, epilog=epilog, rich_help_panel=self._title, **settings
            )(_add_flags(function, options) if options else function)

        return add_command


def _add_flags(function: Callable[..., None], names: Collection[str]) -> Callable[..., None]:
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in names}
        keywords = {name: value for name, value in values.items() if value not in (None, False, [])}
        function(options=Options.from_keywords(**keywords), **arguments)

    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "options"]
    parameters += [_create_parameter(name) for name in OPTIONS if name in names]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__doc__ = function.__doc__
    return run_command


def _create_parameter(name: str) -> inspect.Parameter:
    """Return the parameter of option `name`. Values stay text, so only the model validates them."""
    spec = OPTIONS[name]
    value_type = spec.value_type if spec.value_type in (bool, list[str]) else str
    description = spec.description + (" Repeatable." if value_type == list[str] else "")
    if value_type is str and isinstance(spec.default, str | int | float):
        description += f"  [default: {spec.default}]"
    flag = typer.Option(
        format_flag(name),
        metavar=spec.metavar,
        description=description,
        rich_help_panel=spec.section,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, flag],
    )


def exclude_options(*names: str) -> list[str]:
    """Return the names of all options except `names`."""
    return [name for name in OPTIONS if name not in names]


def get_help_sections(context: Any) -> HelpSections:
    """Return the help of the parameters and subcommands of a Typer context's command."""
    sections: HelpSections = {"Arguments": [], "Options": []}
    for parameter in context.command.get_params(context):
        if parameter.param_type_name == "argument":
            sections["Arguments"].append((parameter.metavar, parameter.help))
        else:
            rows = sections.setdefault(parameter.rich_help_panel or "Options", [])
            term, text = parameter.get_help_record(context)
            rows.append((term, re.sub("|".join(_RANGE_WORDS), lambda m: _RANGE_WORDS[m[0]], text)))
    for name, command in getattr(context.command, "commands", {}).items():
        summary = command.help.partition("\n")[0]
        sections.setdefault(command.rich_help_panel, []).append((name, summary))
    return {title: rows for title, rows in sections.items() if rows}


class _SectionedHelp:
    """Typer's plain help has one section for all options, and reflows the examples."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in get_help_sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if examples := ctx.command.epilog:
            with formatter.section("Examples"):
                formatter.write(indent(f"{examples}\n", "  "))


class SectionedCommand(_SectionedHelp, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Report a flag's invalid value in one line, as the option models do."""
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            flag = max(error.param.opts, key=len) if error.param else ""
            if not (flag.startswith("--") and isinstance(error.__cause__, ValidationError)):
                raise
            detail = describe_invalid_value(error.__cause__)
            raise UsageError(detail, option=flag[2:], code="invalid_option") from None

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Show each argument's metavar as it is, without Typer's added brackets."""
        arguments = [p for p in self.params if p.param_type_name == "argument"]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]


class SectionedGroup(_SectionedHelp, TyperGroup):
    pass
