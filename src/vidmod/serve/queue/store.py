"""The table of jobs. Each transition commits together with its audit event and its webhook."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from vidmod.report import Action, Report, Verdict
from vidmod.report.explanation import explain_decision
from vidmod.serve.queue import migrations
from vidmod.serve.queue.audit_log import SERVER, AuditLog
from vidmod.serve.queue.job import Job, JobRequest, State
from vidmod.storage.sqlite import Database, SpaceProvider
from vidmod.webhooks import Outbox, Receiver

CLAIM_SECONDS = 600
Order = Literal["newest", "oldest", "score", "reviewed"]
_ORDER_CLAUSES = {
    "newest": "rowid DESC",
    "oldest": "rowid",
    "score": "reviewed IS NOT NULL, score DESC, created",
    "reviewed": "reviewed DESC, ended DESC",
}
_WAS_EDITED = "EXISTS (SELECT 1 FROM history WHERE job = id AND action = 'ruled')"
_LACKS_OUTPUT = "wants_output AND output IS NULL AND decision IS NOT 'reject'"
_AWAITS_REVIEW = (
    "reviewed IS NULL"
    f" AND (verdict IS 'flagged' OR doubts > 0 OR {_LACKS_OUTPUT} AND {_WAS_EDITED})"
)
_WAS_DOWNLOADED = "EXISTS (SELECT 1 FROM history WHERE job = id AND action = 'downloaded')"


@dataclass(frozen=True)
class JobFilter:
    state: State | None = None
    verdict: Verdict | None = None
    decision: Action | None = None
    owner: str | None = None
    reviewed: bool | None = None
    search: str | None = None  # part of a name, or a whole id or SHA-256
    borderline: bool | None = None
    sha256: str | None = None


ALL_JOBS = JobFilter()


class JobStore:
    """Thread-safe. It locks its file, so that two servers never run the same jobs.

    A transition returns the changed job, or None if the job has been deleted.
    """

    def __init__(
        self,
        path: Path,
        receivers: Sequence[Receiver] = (),
        provide_space: SpaceProvider = nullcontext,
    ) -> None:
        self.database = Database(path, provide_space)
        migrations.migrate_database(self.database, path)
        self.audit_log = AuditLog(self.database)
        self.outbox = Outbox(self.database, receivers)

    def close(self) -> None:
        self.database.close()

    def get_job(self, id: str) -> Job | None:
        return self._select_first("id = ?", id)

    def find_by_idempotency_key(self, key: str | None, owner: str) -> Job | None:
        return self._select_first("idempotency_key = ? AND owner = ?", key, owner)

    def find_expired_job(self, ended_before: float, *, or_downloaded: bool = False) -> Job | None:
        """Return the oldest finished job that no reviewer and no pending transfer needs."""
        condition = (
            f"ended IS NOT NULL AND NOT ({_AWAITS_REVIEW}) AND NOT unsent_edits"
            f" AND claimed_until < ? AND (ended < ? OR ? AND {_WAS_DOWNLOADED}) ORDER BY ended"
        )
        return self._select_first(condition, time.time(), ended_before, or_downloaded)

    def list_jobs(
        self,
        order: Order = "newest",
        job_filter: JobFilter = ALL_JOBS,
        limit: int = -1,
        offset: int = 0,
    ) -> list[Job]:
        condition, values = _build_condition(job_filter)
        query = f"{condition} ORDER BY {_ORDER_CLAUSES[order]} LIMIT ? OFFSET ?"
        return self._select(query, *values, limit, offset)

    def list_jobs_with_unsent_edits(self) -> list[Job]:
        return self._select("unsent_edits")

    def list_scanned_jobs(self) -> list[tuple[str, str | None, float | None]]:
        """Return the id, the output and the Unix end time of each job that has a report."""
        rows = self.database.read("SELECT id, output, ended FROM jobs WHERE verdict IS NOT NULL")
        return [(id, output, ended) for id, output, ended in rows]

    def list_unexplained_ids(self) -> list[str]:
        """Return the ids of the jobs that an earlier release scanned, newest first."""
        condition = "verdict IS NOT NULL AND explanation IS NULL ORDER BY rowid DESC"
        return [id for (id,) in self.database.read(f"SELECT id FROM jobs WHERE {condition}")]

    def list_ids(self) -> set[str]:
        return {id for (id,) in self.database.read("SELECT id FROM jobs")}

    def count_jobs(self, job_filter: JobFilter = ALL_JOBS) -> int:
        condition, values = _build_condition(job_filter)
        [(count,)] = self.database.read(f"SELECT count(*) FROM jobs WHERE {condition}", *values)
        return int(count)

    def get_total_bytes(self, measure_job: Callable[[str], int]) -> int:
        """Return the size of all jobs' files, calling `measure_job` only for changed jobs."""
        changed = self.database.read("SELECT id, ended FROM jobs WHERE bytes IS NULL")
        sizes = [(measure_job(id), id, ended) for id, ended in changed]
        query = "UPDATE jobs SET bytes = ? WHERE id = ? AND ended IS ?"
        self.database.run_transaction(lambda: [self.database.write(query, *size) for size in sizes])
        return int(self.database.read("SELECT total(bytes) FROM jobs")[0][0])

    def invalidate_size(self, id: str) -> None:
        self._update(id, bytes=None)

    def add_job(self, id: str, request: JobRequest) -> Job:
        columns = asdict(request) | {
            "id": id,
            "folded_name": migrations.fold_name(request.name),
            "options": json.dumps(request.options),
            "max_thresholds": json.dumps(request.max_thresholds),
            "created": datetime.now(UTC).isoformat(),
        }

        def insert_job() -> Job:
            self.audit_log.add_event(id, request.owner, "uploaded")
            placeholders = ", ".join("?" * len(columns))
            query = f"INSERT INTO jobs ({', '.join(columns)}) VALUES ({placeholders}) RETURNING *"
            return Job.model_validate(dict(self.database.write(query, *columns.values())[0]))

        return self.database.run_transaction(insert_job)

    def start_job(self) -> Job | None:
        """Start the oldest queued job that is due. Jobs that need only a render go first."""
        condition = "state = 'queued' AND due <= ? ORDER BY verdict IS NULL, rowid"
        job = self._select_first(condition, time.time())
        return job and self._update(job.id, state="running", attempts=job.attempts + 1, error=None)

    def requeue_job(
        self, id: str, attempts: int, error: str | None = None, due: float = 0
    ) -> Job | None:
        """Queue a job to start at the Unix time `due`, with `attempts` counted against it."""
        return self._update(
            id, state="queued", attempts=attempts, error=error, due=due, ended=None, bytes=None
        )

    def record_scan(self, id: str, report: Report) -> Job | None:
        return self._update(id, **_summarize_report(report), **_describe_report(report))

    def record_explanation(self, id: str, report: Report) -> Job | None:
        return self._update(id, **_describe_report(report))

    def record_output(self, id: str, output: str | None) -> Job | None:
        return self._update(id, output=output)

    def finish_job(self, id: str, error: str | None = None) -> Job | None:
        """Mark a job as failed with `error`, or else as done."""
        state: Literal["done", "failed"] = "done" if error is None else "failed"

        def update_job() -> Job | None:
            if job := self._update(id, state=state, error=error, ended=time.time(), bytes=None):
                self.audit_log.add_event(id, SERVER, state, job.decision)
                self.outbox.add_message(f"job.{state}", job.model_dump(mode="json"))
            return job

        return self.database.run_transaction(update_job)

    def withdraw_output(self, id: str) -> Job | None:
        return self._commit_edit(id, output=None)

    def record_edits(self, id: str, report: Report) -> Job | None:
        return self._commit_edit(id, **_summarize_report(report), **_describe_report(report))

    def reconcile_job(self, id: str, report: Report, output: str | None) -> None:
        """Record `report` and `output` as an edit, if the job's row differs from them."""
        self.record_explanation(id, report)
        columns = _summarize_report(report) | {"output": output}
        condition = " AND ".join(f"{column} IS ?" for column in columns)
        if job := self._select_first(f"id = ? AND NOT ({condition})", id, *columns.values()):
            self._commit_edit(id, **columns | ({"ended": None} if job.is_busy else {}))

    def request_render(self, id: str) -> Job | None:
        """Withdraw a finished job's output, and queue the job."""
        queued = {"state": "queued", "attempts": 0, "error": None, "due": 0, "ended": None}
        return self._commit_edit(id, wants_output=True, output=None, **queued)

    def mark_edits_sent(self, job: Job) -> None:
        """Subtract `job.unsent_edits`, so that edits made since `job` was read remain unsent."""
        query = "UPDATE jobs SET unsent_edits = unsent_edits - ? WHERE id = ?"
        self.database.write(query, job.unsent_edits, job.id)

    def record_transfer(self, id: str, error: str | None = None, code: str | None = None) -> None:
        """Set the `error` of a finished job whose edits were not sent, or clear a done job's."""

        def update_job() -> None:
            job = self.get_job(id)
            if not job or job.error == error or job.is_busy or not (error or job.state == "done"):
                return
            if error:
                self.audit_log.add_event(id, SERVER, "transfer_failed", code)
            if job := self._update(id, error=error):
                self.outbox.add_message("job.changed", job.model_dump(mode="json"))

        self.database.run_transaction(update_job)

    def claim_job(self, reviewer: str, id: str | None = None) -> Job | None:
        """Claim job `id`, or by default the most urgent job, unless another reviewer has it."""

        def update_job() -> Job | None:
            now = time.time()
            if id:
                condition = "id = ? AND (claimed_until < ? OR claimed_by = ?)"
                job = self._select_first(condition, id, now, reviewer)
            else:
                condition = (
                    f"{_AWAITS_REVIEW} AND state IN ('done', 'failed') AND claimed_until < ?"
                )
                job = self._select_first(f"{condition} ORDER BY {_ORDER_CLAUSES['score']}", now)
            expiry = now + CLAIM_SECONDS
            return job and self._update(job.id, claimed_by=reviewer, claimed_until=expiry)

        return self.database.run_transaction(update_job)

    def release_claim(self, id: str) -> Job | None:
        return self._update(id, claimed_until=0)

    def release_claims(self, reviewer: str, claimed_before: float) -> None:
        """Release the claims that `reviewer` made before the Unix time `claimed_before`."""
        query = "UPDATE jobs SET claimed_until = 0 WHERE claimed_by = ? AND claimed_until <= ?"
        if claimed_before + CLAIM_SECONDS > time.time():  # otherwise they have expired
            self.database.write(query, reviewer, claimed_before + CLAIM_SECONDS)

    def delete_job(self, id: str, actor: str, reason: str | None = None) -> None:
        def delete_row() -> None:
            if self.database.write("DELETE FROM jobs WHERE id = ? RETURNING id", id):
                self.audit_log.add_event(id, actor, "deleted", reason)
                self.outbox.add_message("job.deleted", {"id": id})

        self.database.run_transaction(delete_row)

    def _commit_edit(self, id: str, **columns: object) -> Job | None:
        """Change a finished job, restart its retention period, and schedule its transfers."""

        def update_job() -> Job | None:
            if (before := self.get_job(id)) is None:
                return None
            changes: dict[str, Any] = {"ended": time.time(), "bytes": None}
            if before.output_url or before.report_url:
                changes["unsent_edits"] = before.unsent_edits + 1
            after = self._update(id, **changes | columns)
            if after and _get_outcome(after) != _get_outcome(before):
                self.outbox.add_message("job.changed", after.model_dump(mode="json"))
            return after

        return self.database.run_transaction(update_job)

    def _update(self, id: str, **columns: object) -> Job | None:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        query = f"UPDATE jobs SET {assignments} WHERE id = ? RETURNING *"
        rows = self.database.write(query, *columns.values(), id)
        return Job.model_validate(dict(rows[0])) if rows else None

    def _select(self, condition: str, *values: object) -> list[Job]:
        rows = self.database.read(f"SELECT * FROM jobs WHERE {condition}", *values)
        return [Job.model_validate(dict(row)) for row in rows]

    def _select_first(self, condition: str, *values: object) -> Job | None:
        return next(iter(self._select(f"{condition} LIMIT 1", *values)), None)


def _build_condition(job_filter: JobFilter) -> tuple[str, list[object]]:
    all_terms = {
        "state = ?": job_filter.state,
        "verdict = ?": job_filter.verdict,
        "decision = ?": job_filter.decision,
        "owner = ?": job_filter.owner,
        "(reviewed IS NOT NULL) = ?": job_filter.reviewed,
        "(doubts > 0) = ?": job_filter.borderline,
        "sha256 = ?": job_filter.sha256,
    }
    terms = [term for term, value in all_terms.items() if value is not None]
    values: list[object] = [all_terms[term] for term in terms]
    if search := job_filter.search:
        exact_matches = "SELECT rowid FROM jobs WHERE id = ? OR sha256 = ?"
        terms.append(f"(instr(folded_name, ?) OR rowid IN ({exact_matches}))")
        values += [migrations.fold_name(search), search, search.lower()]
    return " AND ".join(terms) or "true", values


def _summarize_report(report: Report) -> dict[str, object]:
    return {
        "verdict": report.verdict,
        "decision": report.decision,
        "score": max(report.scores.values(), default=None),
        "doubts": len(report.doubts),
        "reviewed": report.reviewed and report.reviewed.isoformat(),
    }


def _describe_report(report: Report) -> dict[str, object]:
    return {"sha256": report.sha256, "explanation": explain_decision(report).model_dump_json()}


def _get_outcome(job: Job) -> tuple[object, ...]:
    return job.verdict, job.decision, job.reviewed, job.output
