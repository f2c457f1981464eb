"""Exit statuses, and the messages and progress that commands print to stderr."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import typer

from vidmod.errors import VidmodError, create_missing_extra_error
from vidmod.utils.progress import Progress, ignore_progress


class ExitStatus(IntEnum):
    FAILED = 1
    USAGE = 2
    REJECTED = 3
    INTERRUPTED = 130  # by SIGINT
    TERMINATED = 143  # by SIGTERM


class InterruptedExit(SystemExit):
    """The exit after `signal_number`, for a command that knows the `outcome` for its output."""

    def __init__(self, signal_number: int, outcome: str) -> None:
        super().__init__(ExitStatus(128 + signal_number))
        self.outcome = outcome


def print_message(message: object) -> None:
    if isinstance(message, VidmodError):
        message = message.format_with_flags()
    print(f"vidmod: {message}", file=sys.stderr)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import to a `UsageError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise create_missing_extra_error(error.name, extra) from None


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a callback that draws one progress bar for all stages, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def update_bar(stage: str, completed: float, total: float | None) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage)
            bar.update(task, completed=completed, total=total)

        yield update_bar


@contextmanager
def _print_log() -> Iterator[None]:
    """Print the training log to stderr. Enter after `show_progress`, which replaces stderr."""
    logger, handler = logging.getLogger("vidmod.training"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("vidmod: %(message)s"))
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def run_training_command() -> Iterator[Progress]:
    """Show progress, logs and warnings. Exit with `FAILED` at the end if an input was skipped."""
    from vidmod.training.data.dataset import SkippedInputWarning, TrainingWarning

    skipped = []

    def print_warning(message: Warning | str, category: type[Warning], *location: object) -> None:
        if category is SkippedInputWarning:
            skipped.append(message)
        print_message(message)

    # `main` freezes the garbage collector, but the types of Triton, which torch imports, are in
    # reference cycles, and nanobind reports each one that is not collected at exit as a leak.
    atexit.register(gc.unfreeze)
    with (
        require_extra("train"),
        warnings.catch_warnings(),
        show_progress() as progress,
        _print_log(),
    ):
        warnings.simplefilter("ignore")  # users cannot act on the libraries' warnings
        warnings.simplefilter("always", TrainingWarning)
        warnings.showwarning = print_warning  # type: ignore[assignment]
        yield progress
    if skipped:
        raise typer.Exit(ExitStatus.FAILED)
