"""The `blocklist add`, `blocklist list` and `blocklist remove` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from vidmod.cli.commands import CommandSet, SectionedGroup
from vidmod.cli.terminal import ExitStatus, print_message, show_progress
from vidmod.errors import InputError
from vidmod.options.models import Options

if TYPE_CHECKING:
    from vidmod.detect.blocklist.list_file import BlocklistEntry

app = CommandSet(
    "Commands",
    cls=SectionedGroup,
    description="Manage a list of known videos and images, for --blocklist.",
    no_args_is_help=True,
)

ListPath = Annotated[Path, Argument(metavar="LIST", description="The list, a text file.")]
LIMIT_OPTIONS = ["max_pixels", "max_hours", "max_streams"]


@app.register("add", "blocklist add known.txt removed.mp4 photos/", options=LIMIT_OPTIONS)
def add_files(
    options: Options,
    path: ListPath,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[FILE...]", description="Files, directories, s3:// or https:// URLs."),
    ] = None,
) -> None:
    """Add the hashes of videos and images to a list, which is created if necessary."""
    from vidmod import api
    from vidmod.detect.blocklist.list_file import edit_lines
    from vidmod.jobs.discovery import FileDiscovery

    with edit_lines(path):  # refuses a bad list before anything is hashed
        pass
    discovery = FileDiscovery(inputs or [])
    errors = [InputError(detail, path=name) for name, detail in discovery.errors.items()]
    with show_progress() as progress:
        for name in discovery.media:
            try:
                entry = api.add_to_blocklist(path, name, progress=progress, **options.to_keywords())
                print(_format_entry(entry), flush=True)
            except InputError as error:
                errors.append(error)
    if skipped := discovery.skipped:
        print_message(f"skipped {len(skipped)} non-media files, such as {skipped[0]}")
    for failure in errors:
        print_message(failure)
    if errors:
        raise typer.Exit(ExitStatus.FAILED)


@app.register("list", "blocklist list known.txt", "blocklist list known.txt upload.mp4")
def list_entries(
    path: ListPath,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[FILE...]", description="Print only the entries that these files match."),
    ] = None,
) -> None:
    """Print the id, date, hash count and name of each entry."""
    from vidmod import api

    if not (entries := api.read_blocklist(path, inputs or [])):
        print_message(f"{path} has no {'matching ' if inputs else ''}entries")
    for entry in entries:
        print(_format_entry(entry))


@app.register("remove", "blocklist remove known.txt removed.mp4")
def remove_entries(
    path: ListPath,
    keys: Annotated[
        list[str],
        Argument(metavar="FILE...", description="Listed files, or their entries' names or ids."),
    ],
) -> None:
    """Remove entries from a list."""
    from vidmod import api

    for entry in api.remove_from_blocklist(path, *keys):
        print(f"removed {_format_entry(entry)}")


def _format_entry(entry: BlocklistEntry) -> str:
    source = entry.source
    date, name = (f"{source.added:%Y-%m-%d}", repr(source.name)) if source else ("imported", "")
    return f"{entry.id}  {date:10}  {len(entry.hashes):6}  {name}".rstrip()
