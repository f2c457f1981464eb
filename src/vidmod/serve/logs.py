"""The service's log: JSON lines on stderr, each with the id of the current job."""

import logging
from contextlib import AbstractContextManager
from contextvars import ContextVar

from pythonjsonlogger.json import JsonFormatter

_job_id: ContextVar[str | None] = ContextVar("job", default=None)


def bind_job_id(id: str) -> AbstractContextManager[object]:
    """Add job `id` to every record that is logged within the block."""
    return _job_id.set(id)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    field_names = {"levelname": "level", "name": "logger"}
    fields = ["levelname", "name", "message"]
    handler.setFormatter(JsonFormatter(fields, rename_fields=field_names, timestamp="time"))
    handler.addFilter(_add_job_id)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("vidmod").setLevel(logging.INFO)


def _add_job_id(record: logging.LogRecord) -> bool:
    if id := _job_id.get():
        record.job = id
    return True
