"""An SQLite database that one process locks, and that its threads share."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from vidmod.errors import OutputError, UsageError

type SpaceProvider = Callable[[], AbstractContextManager[object]]


class DiskError(OutputError):
    """The disk is full or failing. The transaction was rolled back, and may be retried."""


class Database:
    """A database at `path`, or in memory if that is None. Each commit is synced to disk.

    If the disk is full, a transaction is retried once inside `provide_space`.
    """

    def __init__(self, path: Path | None, provide_space: SpaceProvider = nullcontext) -> None:
        self._lock, self._provide_space = threading.RLock(), provide_space
        try:
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=1, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            # Deleted rows are overwritten, and no write-ahead log retains them.
            self._connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE;"
                "PRAGMA secure_delete = ON; PRAGMA cache_size = -65536; BEGIN EXCLUSIVE; COMMIT;"
            )
        except sqlite3.Error as error:
            is_locked = error.sqlite_errorname == "SQLITE_BUSY"
            detail = "in use by another vidmod; choose another directory" if is_locked else error
            raise UsageError(str(detail), path=path) from None

    def define_function(self, name: str, function: Callable[[str], str]) -> None:
        self._connection.create_function(name, 1, function, deterministic=True)

    def read(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    def write(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self.run_transaction(lambda: self.read(query, *values))

    def run_transaction[T](self, changes: Callable[[], T]) -> T:
        """Call `changes` in one transaction. A retry calls it again."""
        with self._lock:
            if self._connection.in_transaction:
                return changes()
            try:
                return self._commit(changes)
            except DiskError:
                with self._provide_space():
                    return self._commit(changes)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _commit[T](self, changes: Callable[[], T]) -> T:
        try:
            with self._connection:
                self._connection.execute("BEGIN")
                return changes()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith(
                ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
            ):
                raise DiskError(f"the change cannot be stored: {error}") from None
            raise
