"""The command line. Commands import the pipeline only when they run, so that help is quick."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

from vidmod import __version__
from vidmod.cli import blocklist, detector, export, keys, live, moderate, research, review, serve
from vidmod.cli.commands import SectionedGroup
from vidmod.cli.terminal import ExitStatus, InterruptedExit, print_message
from vidmod.errors import RejectedError, UsageError, VidmodError
from vidmod.utils import process

STATUS_BY_ERROR = {UsageError: ExitStatus.USAGE, RejectedError: ExitStatus.REJECTED}

app = typer.Typer(
    cls=SectionedGroup,
    description="Find violence, nudity, weapons and blood in videos and images, and hide them."
    " Run `vidmod COMMAND --help` for a command's options.\n\nThe exit status is 0 on success, 1 if"
    " an input failed, 2 for invalid usage, and 3 if the policy rejected an input."
    " `scan` exits with 3 only with `--check`, and then also for a flagged or unchecked input.",
    epilog="vidmod blur clip.mp4\nvidmod scan uploads/ --detect all\nvidmod review clip.mp4",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (moderate, live, review, export, serve, detector, research):
    app.add_typer(module.app)
app.add_typer(blocklist.app, name="blocklist", rich_help_panel=moderate.SECTION)
app.add_typer(keys.app, name="keys", rich_help_panel=serve.SECTION)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, description="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`, and exit with an `ExitStatus`."""
    process.configure_process()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(ExitStatus.TERMINATED))
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except InterruptedExit as exit_request:
        print_message(f"interrupted; {exit_request.outcome}")
        raise
    except SystemExit as exit_request:
        if exit_request.code in (ExitStatus.INTERRUPTED, ExitStatus.TERMINATED):
            print_message("interrupted; no unfinished output was kept")
        raise
    except VidmodError as error:
        print_message(error)
        sys.exit(STATUS_BY_ERROR.get(type(error), ExitStatus.FAILED))
    except OSError as error:
        print_message(f"{error.filename or 'cannot write the results'}: {error.strerror or error}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes stdout again
        sys.exit(ExitStatus.FAILED)
    finally:
        gc.freeze()  # skips the garbage collection at exit
