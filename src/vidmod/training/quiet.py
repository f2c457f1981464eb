"""Silences a library's logging for one call, and restores the host program's settings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silence_logger(name: str) -> Iterator[None]:
    """Let the logger `name` emit only errors."""
    logger = logging.getLogger(name)
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide transformers' progress bars, and its list of a checkpoint's unused weights."""
    from transformers.utils import logging as transformers_logging

    had_progress_bar = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        with silence_logger("transformers"):
            yield
    finally:
        if had_progress_bar:
            transformers_logging.enable_progress_bar()
