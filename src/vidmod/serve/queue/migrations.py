"""The job database's format. A new database runs the same migrations as an old one."""

from pathlib import Path
from unicodedata import normalize

from vidmod.errors import UsageError
from vidmod.storage.sqlite import Database

FORMAT_1 = (
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        options TEXT NOT NULL,
        wants_output INTEGER NOT NULL,
        created TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        attempts INTEGER NOT NULL DEFAULT 0,
        error TEXT,
        verdict TEXT,
        decision TEXT,
        score REAL,
        reviewed TEXT,
        output TEXT
    )""",
    "CREATE INDEX jobs_by_state ON jobs (state)",
)
_NEW_COLUMNS = (
    "owner TEXT NOT NULL DEFAULT 'admin'",
    "folded_name TEXT",  # for searches that ignore case in any script
    "due REAL NOT NULL DEFAULT 0",  # when a postponed job may start again
    "ended REAL",
    "bytes INTEGER",  # of its files; NULL until they are measured again
    "doubts INTEGER NOT NULL DEFAULT 0",
    "claimed_by TEXT",
    "claimed_until REAL NOT NULL DEFAULT 0",
    "idempotency_key TEXT",
    "request_digest TEXT",
    "input_url TEXT",
    "output_url TEXT",
    "report_url TEXT",
    "unsent_edits INTEGER NOT NULL DEFAULT 0",  # which those two addresses do not show yet
)
FORMAT_2 = (
    *(f"ALTER TABLE jobs ADD COLUMN {column}" for column in _NEW_COLUMNS),
    "UPDATE jobs SET folded_name = fold(name)",
    "UPDATE jobs SET ended = strftime('%s', ifnull(reviewed, created))"
    " WHERE state IN ('done', 'failed')",
    "CREATE INDEX jobs_by_owner ON jobs (owner)",
    # It holds every column that a listing filters by, so that only the jobs shown are read.
    "CREATE INDEX jobs_by_score ON jobs (reviewed IS NOT NULL, score DESC, created,"
    " reviewed, state, verdict, decision, owner, folded_name)",
    "CREATE INDEX jobs_by_end ON jobs (ended)",
    "CREATE INDEX jobs_by_size ON jobs (bytes)",
    "CREATE INDEX jobs_with_edits ON jobs (id) WHERE unsent_edits",
    "CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key, owner)"
    " WHERE idempotency_key IS NOT NULL",
    """CREATE TABLE history (
        job TEXT NOT NULL,
        time TEXT NOT NULL,
        who TEXT NOT NULL,
        action TEXT NOT NULL,
        detail TEXT
    )""",
    "CREATE INDEX history_by_job ON history (job)",
    *(
        f"CREATE TRIGGER history_has_no_{change} BEFORE {change} ON history"
        " BEGIN SELECT raise(ABORT, 'the history is append-only'); END"
        for change in ("update", "delete")
    ),
    "INSERT INTO history SELECT id, created, owner, 'uploaded', NULL FROM jobs",
    "INSERT INTO history SELECT id, reviewed, owner, 'ruled', NULL FROM jobs"
    " WHERE reviewed IS NOT NULL",
)
FORMAT_3 = (
    # `JobQueue.backfill_job` reads these two from the reports of existing jobs.
    "ALTER TABLE jobs ADD COLUMN sha256 TEXT",
    "ALTER TABLE jobs ADD COLUMN explanation TEXT",
    "ALTER TABLE jobs ADD COLUMN max_thresholds TEXT NOT NULL DEFAULT '{}'",
    "CREATE INDEX jobs_by_sha256 ON jobs (sha256)",
    "ALTER TABLE history ADD COLUMN note TEXT",
)
STEPS = (FORMAT_1, FORMAT_2, FORMAT_3)


def migrate_database(database: Database, path: Path) -> None:
    ((format,),) = database.read("PRAGMA user_version")
    if format > len(STEPS):
        raise UsageError("written by a later release of vidmod; upgrade to open it", path=path)

    def apply_migrations() -> None:
        for step in STEPS[format:]:
            for statement in step:
                database.write(statement)
        database.write(f"PRAGMA user_version = {len(STEPS)}")

    database.define_function("fold", fold_name)
    if format < len(STEPS):
        database.run_transaction(apply_migrations)


def fold_name(name: str) -> str:
    return normalize("NFKC", name).casefold()
