"""Report revisions (ETags), so that no client acts on a report that it has not seen."""

import hashlib
from typing import Annotated

from fastapi import Depends, HTTPException, Query

from vidmod.report import Report
from vidmod.serve.context import CurrentService, ScannedJob, translate_errors
from vidmod.serve.queue.job import Job

Revision = Annotated[str | None, Query(description="The report's ETag; a mismatch returns 412")]


def compute_revision(report: Report) -> str:
    """Return the ETag of `report`. It excludes the fields that rendering changes."""
    content = report.model_dump_json(exclude={"output", "notes", "traces"})
    return f'"{hashlib.sha256(content.encode()).hexdigest()[:32]}"'


def check_revision(job: Job, report: Report, revision: str | None) -> None:
    """Respond with 412 unless `revision`, in the syntax of `If-Match`, matches `report`.

    A proxy that compresses the report alters its ETag: nginx prepends `W/`, and Apache appends
    `-gzip`. The hash still identifies the report, so only that is compared.
    """
    if revision not in (None, "*") and compute_revision(report).strip('"') not in (revision or ""):
        raise HTTPException(412, f"{job.name}: its report was changed elsewhere; read it again")


def load_report(job: ScannedJob, service: CurrentService, revision: Revision = None) -> Report:
    files = service.queue.get_files(job.id)
    with translate_errors(files, job.name):
        report = Report.load(files.report)
    check_revision(job, report, revision)
    return report


CurrentReport = Annotated[Report, Depends(load_report)]


def check_output(job: ScannedJob, service: CurrentService, revision: Revision = None) -> None:
    """Respond with 409 if `revision` or the local output is stale; any program may edit files."""
    local = service.queue.get_files(job.id).local_output
    if local or revision is not None:
        report = load_report(job, service, revision)
        if local and local.get_status(report) in ("outdated", "foreign"):
            raise HTTPException(409, f"{job.name}: has no current output; render it")
