"""Write docs/reference/cli.md from the commands' help: python tools/generate_cli_reference.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from vidmod.cli import app
from vidmod.cli.commands import get_help_sections

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "reference" / "cli.md"
HEADER = """# Command-line reference

This page is generated from `vidmod COMMAND --help` by `tools/generate_cli_reference.py`."""


def walk_commands(command: Any, name: str, parent: Any = None) -> Iterator[Any]:
    """Yield a context for `command` and for each command under it."""
    yield (context := command.context_class(command, parent, name))
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from walk_commands(subcommand, subcommand_name, context)


def format_table(title: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {title} | Description |", "|---|---|"]
    for term, description in rows:
        cells = f"`{term}`", re.sub(r"[<>\[\]_*]", r"\\\g<0>", " ".join(description.split()))
        lines.append(f"| {' | '.join(cell.replace('|', r'\|') for cell in cells)} |")
    return "\n".join(lines)


def generate_reference() -> str:
    """Return the page. A table that an earlier command has already shown becomes a link."""
    blocks, first_command_by_table = [HEADER], {}
    for context in walk_commands(get_command(app), "vidmod"):
        command, path = context.command, context.command_path
        usage = " ".join([path, *command.collect_usage_pieces(context)])
        blocks += [f"## {path}", inspect.cleandoc(command.help), f"Usage: `{usage}`"]
        if command.epilog:
            blocks.append(f"```text\n{command.epilog}\n```")
        for title, rows in get_help_sections(context).items():
            if rows := [row for row in rows if row[0] != "--help"]:
                table = format_table(title, rows)
                first = first_command_by_table.setdefault(table, path)
                if first != path and len(rows) > 2:
                    terms = ", ".join(f"`{term.split()[0]}`" for term, _ in rows)
                    table = f"{title}: {terms}, as for [{first}](#{first.replace(' ', '-')})."
                blocks.append(table)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), encoding="utf-8")
