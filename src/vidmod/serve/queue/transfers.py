"""Downloads a job's input from the operator's storage, and uploads its results.

Each uploaded object has its job's ID as its fingerprint. No other object is replaced or removed.
"""

import logging
from contextlib import suppress
from pathlib import Path

from vidmod.errors import OutputError, UsageError, VidmodError
from vidmod.serve.queue.disk import sync_paths
from vidmod.serve.queue.job import Job
from vidmod.serve.queue.tasks import JobFiles
from vidmod.storage import HttpFile, S3Object, UrlAllowlist, format_location, parse_location
from vidmod.utils.files import write_atomically
from vidmod.utils.progress import Progress

log = logging.getLogger(__name__)


def download_input(
    url: str, path: Path, allowed: UrlAllowlist, max_bytes: float, progress: Progress
) -> None:
    """Download at most `max_bytes` from `url`, which must be `allowed`, to `path`."""
    _check_allowed(url, allowed)
    progress("Fetching", 0, None)
    with write_atomically(path) as temporary_path:
        match parse_location(url):
            case S3Object() as source:
                source.download(temporary_path, max_bytes)
            case HttpFile() as source:
                source.download(temporary_path, max_bytes, allowed.is_allowed)
        sync_paths(temporary_path)


def upload_results(job: Job, files: JobFiles, allowed: UrlAllowlist, progress: Progress) -> None:
    """Upload the output and the report of `job` to its URLs, which must be `allowed`."""
    progress("Publishing", 0, None)
    if job.output and job.output_url:
        _upload_file(files.directory / job.output, job.output_url, job, allowed)
    if job.report_url:
        _upload_file(files.report, job.report_url, job, allowed)


def propagate_edits(job: Job, files: JobFiles, allowed: UrlAllowlist, was_published: bool) -> None:
    """Remove the output of `job` if an edit has invalidated it, then upload its edited report.

    If the job `was_published`, an object with no fingerprint may be its own, which is an error.
    """
    try:
        if job.output_url and not job.output:
            _remove_output(S3Object(job.output_url), job, was_published)
    except VidmodError:
        # The failed removal is the error to report, and a retry repeats both steps.
        with suppress(VidmodError):
            _update_report(job, files, allowed, was_published)
        raise
    _update_report(job, files, allowed, was_published)


def _update_report(job: Job, files: JobFiles, allowed: UrlAllowlist, was_published: bool) -> None:
    url = job.report_url
    if url and allowed.is_allowed(url) and not _is_foreign(S3Object(url), job, was_published):
        _upload_file(files.report, url, job, allowed)


def _remove_output(target: S3Object, job: Job, was_published: bool) -> None:
    if _is_foreign(target, job, was_published):
        return
    if (fingerprint := target.get_fingerprint()) == job.id:
        target.unlink()
    elif fingerprint:
        detail = "may be this job's withdrawn output, but lacks its ID; remove it"
        raise OutputError(detail, path=target, code="removal_failed")


def _is_foreign(target: S3Object, job: Job, was_published: bool) -> bool:
    if (fingerprint := target.get_fingerprint()) in (None, job.id):
        return False
    # Without its metadata, an object's fingerprint is the strict one.
    is_foreign = not was_published or fingerprint != target.get_fingerprint(strict=True)
    if is_foreign:
        log.warning("%s: not changed, because job %s did not write it", target, job.id)
    return is_foreign


def _upload_file(path: Path, url: str, job: Job, allowed: UrlAllowlist) -> None:
    _check_allowed(url, allowed)
    target = S3Object(url)
    if (fingerprint := target.get_fingerprint()) not in (None, job.id):
        detail = "already exists; remove it, then retry the job"
        raise OutputError(detail, path=url, code="output_exists")
    target.upload(path, overwrite=fingerprint is not None, fingerprint=job.id)
    if target.get_fingerprint() != job.id:
        detail = "lost its metadata or was replaced, so an edit could not remove it; remove it"
        raise OutputError(detail, path=url, code="metadata_lost")


def _check_allowed(url: str, allowed: UrlAllowlist) -> None:
    if not allowed.is_allowed(url):
        raise UsageError("the server no longer allows this URL", path=format_location(url))
