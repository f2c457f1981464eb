"""The append-only log of actions on each job. It outlives the job, so it holds no filename."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from vidmod.storage.sqlite import Database

SERVER = "vidmod"  # the actor of automatic actions
DEDUPLICATION_WINDOW = timedelta(minutes=10)

AuditAction = Literal[
    "uploaded",
    "viewed",
    "ruled",
    "noted",
    "blocklisted",
    "rendered",
    "downloaded",
    "retried",
    "deleted",
    "done",
    "failed",
    "transfer_failed",
]


class AuditEvent(BaseModel):
    time: datetime
    who: str = Field(description=f"A key's name, or `{SERVER}` for the server itself")
    action: AuditAction = Field(description="`viewed` refers to the unredacted input")
    detail: str | None
    note: str | None = Field(description="The reviewer's text, for `noted`")


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_event(
        self,
        id: str,
        actor: str,
        action: AuditAction,
        detail: str | None = None,
        note: str | None = None,
    ) -> None:
        now = datetime.now(UTC).isoformat()
        query = "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)"
        self._database.write(query, id, now, actor, action, detail, note)

    def add_event_once(
        self, id: str, actor: str, action: AuditAction, detail: str | None = None
    ) -> None:
        """Add an event unless an equal one is recent: a player sends many range requests."""
        since = datetime.now(UTC) - DEDUPLICATION_WINDOW
        recent = {(e.who, e.action, e.detail) for e in self.list_events(id) if e.time > since}
        if (actor, action, detail) not in recent:
            self.add_event(id, actor, action, detail)

    def list_events(self, id: str) -> list[AuditEvent]:
        rows = self._database.read("SELECT * FROM history WHERE job = ? ORDER BY rowid", id)
        return [AuditEvent.model_validate(dict(row)) for row in rows]

    def has_event(self, id: str, action: AuditAction) -> bool:
        return any(event.action == action for event in self.list_events(id))
