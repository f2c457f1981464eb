"""A transactional outbox: stores each webhook until every receiver has accepted it."""

import json
import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Self

import httpx

from vidmod.storage.sqlite import Database, DiskError
from vidmod.webhooks.receivers import DeliveryFailure, Receiver

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS outbox (
        id TEXT NOT NULL,
        receiver TEXT NOT NULL,
        body TEXT NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        due REAL NOT NULL DEFAULT 0,
        UNIQUE (id, receiver)
    )""",
    "CREATE INDEX IF NOT EXISTS outbox_by_turn ON outbox (receiver, due)",
)
INITIAL_BACKOFF_SECONDS = 0.5
MAX_MESSAGE_BACKOFF_SECONDS = 600  # for one rejected message, which does not block later ones
MAX_RECEIVER_BACKOFF_SECONDS = 30  # between requests to a receiver that rejects every message
SHUTDOWN_TIMEOUT_SECONDS = 1

log = logging.getLogger(__name__)


class Outbox:
    """Delivers messages while it is entered. Each receiver has its own thread."""

    def __init__(self, database: Database, receivers: Sequence[Receiver]) -> None:
        self._database, self._receivers = database, receivers
        self._closing = threading.Event()
        self._gone_ids: set[str] = set()  # of the receivers that answered 410
        self._wakeups = {receiver: threading.Event() for receiver in receivers}
        self._threads = [
            threading.Thread(target=self._run_loop, args=[receiver], daemon=True)
            for receiver in receivers
        ]
        database.run_transaction(self._initialize)

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        for wakeup in self._wakeups.values():
            wakeup.set()
        for thread in self._threads:
            thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    @property
    def is_healthy(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    @property
    def pending_count(self) -> int:
        return int(self._database.read("SELECT count(*) FROM outbox")[0][0])

    def add_message(self, type: str, data: Mapping[str, object]) -> None:
        """Queue an event for every receiver, in the caller's transaction if there is one."""
        id = f"msg_{secrets.token_hex(16)}"
        body = json.dumps({"type": type, "timestamp": datetime.now(UTC).isoformat(), "data": data})
        for receiver in self._receivers:
            self._database.write(
                "INSERT INTO outbox (id, receiver, body) VALUES (?, ?, ?)", id, receiver.id, body
            )
            self._wakeups[receiver].set()

    def drain(self, timeout_seconds: float) -> int:
        """Wait up to `timeout_seconds` for delivery, and return the number of pending messages."""
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline:
            rows = self._database.read("SELECT DISTINCT receiver FROM outbox")
            if {row["receiver"] for row in rows} <= self._gone_ids:
                break
            time.sleep(0.05)
        return self.pending_count

    def _initialize(self) -> None:
        """Create the table, and reassign the messages of removed receivers to the current ones."""
        for statement in SCHEMA:
            self._database.write(statement)
        ids = [receiver.id for receiver in self._receivers]
        orphaned = f"FROM outbox WHERE receiver NOT IN ({', '.join('?' * len(ids))})"
        for id in ids:
            insert = "INSERT OR IGNORE INTO outbox (id, receiver, body)"
            self._database.write(f"{insert} SELECT id, ?, body {orphaned}", id, *ids)
        if ids:
            self._database.write(f"DELETE {orphaned}", *ids)

    def _run_loop(self, receiver: Receiver) -> None:
        failures, wakeup = 0, self._wakeups[receiver]
        with httpx.Client() as client:
            while not self._closing.is_set():
                rows = self._database.read(
                    "SELECT * FROM outbox WHERE receiver = ? ORDER BY due, rowid LIMIT 1",
                    receiver.id,
                )
                if not rows or rows[0]["due"] > time.time():
                    wakeup.wait(rows[0]["due"] - time.time() if rows else None)
                    wakeup.clear()
                elif (failure := self._send(rows[0], receiver, client)) is None:
                    failures = 0
                elif failure.is_gone:
                    log.error(
                        "%s answered 410 Gone; its webhooks wait for a restart", receiver.host
                    )
                    self._gone_ids.add(receiver.id)
                    self._closing.wait()
                else:
                    backoff_seconds = _get_backoff_seconds(failures, MAX_RECEIVER_BACKOFF_SECONDS)
                    self._closing.wait(max(backoff_seconds, failure.retry_after_seconds))
                    failures += 1

    def _send(
        self, message: sqlite3.Row, receiver: Receiver, client: httpx.Client
    ) -> DeliveryFailure | None:
        failure = receiver.send_message(client, message["id"], message["body"])
        # While closing, the database may be closed, and a duplicate is harmless.
        if self._closing.is_set() or (failure and failure.is_gone):
            return failure
        where, ids = "id = ? AND receiver = ?", (message["id"], receiver.id)
        try:
            if failure is None:
                self._database.write(f"DELETE FROM outbox WHERE {where}", *ids)
                return None
            backoff_seconds = _get_backoff_seconds(message["attempts"], MAX_MESSAGE_BACKOFF_SECONDS)
            due = time.time() + max(backoff_seconds, failure.retry_after_seconds)
            update = f"UPDATE outbox SET attempts = attempts + 1, due = ? WHERE {where}"
            self._database.write(update, due, *ids)
        except DiskError as error:
            failure = failure or DeliveryFailure(str(error))
        log.warning(
            "the webhook %s to %s will be retried: %s", ids[0], receiver.host, failure.cause
        )
        return failure


def _get_backoff_seconds(failures: int, max_seconds: float) -> float:
    return min(INITIAL_BACKOFF_SECONDS * 2.0 ** min(failures, 20), max_seconds)
