"""The progress callback that long operations take, and their cancellation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from vidmod.errors import CanceledError

type Progress = Callable[[str, float, float | None], None]
"""Called with the name of a stage, the amount completed, and the total or None if unknown."""

_cancel_event = ContextVar[Event | None]("cancel_event", default=None)
_scan_progress = ContextVar[Progress]("scan_progress")


def ignore_progress(stage: str, completed: float, total: float | None) -> None:
    """Do nothing. This is the default `Progress`."""


@contextmanager
def enable_cancellation(event: Event | None, progress: Progress) -> Iterator[Progress]:
    """Make `check_canceled` test `event` in the block, and yield a `progress` that calls it."""

    def report_and_check(stage: str, completed: float, total: float | None) -> None:
        progress(stage, completed, total)
        check_canceled()

    with _cancel_event.set(event):
        check_canceled()
        yield report_and_check


@contextmanager
def publish_progress(progress: Progress) -> Iterator[None]:
    """Make `report_progress` call `progress` in the block."""
    with _scan_progress.set(progress):
        yield


def report_progress(stage: str, completed: float, total: float | None) -> None:
    """Report the progress of a scorer whose work does not advance with the frames."""
    _scan_progress.get(ignore_progress)(stage, completed, total)
    check_canceled()


def check_canceled() -> None:
    """Raise `CanceledError` if the current context's operation has been canceled."""
    if (event := _cancel_event.get()) and event.is_set():
        raise CanceledError("the operation was canceled")


def iter_cancelable[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items`, and call `check_canceled` before each."""
    for item in items:
        check_canceled()
        yield item
