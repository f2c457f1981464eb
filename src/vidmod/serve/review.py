"""`vidmod review`: a temporary, single-user server over local files."""

import getpass
import html
import os
import secrets
import socket
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from vidmod.errors import InputError, UsageError
from vidmod.jobs.archive import plan_jobs
from vidmod.options.models import Options
from vidmod.pipeline import stages
from vidmod.report import Report
from vidmod.serve.config import Config
from vidmod.serve.context import Service
from vidmod.serve.launch import Address, run_server
from vidmod.serve.queue.tasks import check_options
from vidmod.storage import format_location, parse_location
from vidmod.utils.files import get_common_directory, get_relative_path, write_text

PORTS = range(20_000, 30_000)  # below the ephemeral range, and none that browsers block


def review(
    inputs: Sequence[str],
    output: str | None,
    report: str | None,
    *,
    host: str,
    port: int | None,
    token: str | None,
    options: Options,
    job_timeout_seconds: float,
    ready: Callable[[str, Path], None],
) -> None:
    """Serve `inputs`. `output` and `report` are each a file or a directory, as for `blur`.

    `ready` receives the page's URL, and a private HTML file that redirects to it with the token.
    Every local user can read a browser's command line, so the token must not appear there.
    """
    check_options(options)
    secret = secrets.token_urlsafe(24) if token is None else token
    address = Address(host, port or 0, secret)
    jobs = _plan_local_files(inputs, output, report)
    if len(jobs) == 1:  # with several inputs, an invalid one fails only its own job
        _check_input(*jobs[0][:2])
    root = get_common_directory(source for source, _, _ in jobs)
    listener = _listen_on_stable_port(address, root) if port is None else address.create_listener()
    with listener, TemporaryDirectory(prefix="vidmod-") as directory:
        config = Config(
            Path(directory),
            options,
            uploads=False,
            admin_name=_get_user_name(),
            job_timeout_seconds=job_timeout_seconds,
        )
        service = Service(config)
        for source, *paths in jobs:
            service.queue.add_local_file(get_relative_path(source, root), source, *paths)

        def on_ready(page: str) -> None:
            link = f"{page}#token={quote(secret, safe='')}"
            redirect = f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">'
            write_text(redirect_path := Path(directory, "open.html"), redirect)
            ready(page if token else link, redirect_path)

        run_server(service, listener, secret, on_ready)


def _plan_local_files(
    inputs: Sequence[str], output: str | None, report: str | None
) -> list[tuple[Path, Path, Path]]:
    """Return the input, report and output paths of each file."""
    for name in filter(None, (*inputs, output, report)):
        if not isinstance(parse_location(name), Path):
            raise UsageError(
                "review works on local files; use vidmod serve", path=format_location(name)
            )
    jobs, _ = plan_jobs(inputs, output, report, write=True)
    return [
        (
            Path(job.input),
            Path(str(job.report or f"{job.input}.vidmod.json")),
            Path(str(job.output)),
        )
        for job in jobs
    ]


def _listen_on_stable_port(address: Address, directory: str) -> socket.socket:
    """Derive the port from `directory`: open tabs and stored drafts belong to one origin."""
    with suppress(UsageError):
        port = PORTS[zlib.crc32(os.fsencode(os.path.realpath(directory))) % len(PORTS)]
        return replace(address, port=port).create_listener()
    return address.create_listener()


def _get_user_name() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "a reviewer"


def _check_input(source: Path, report: Path) -> None:
    if not source.exists():
        raise InputError("No such file or directory", path=source)
    if report.exists() and (previous := Report.load(report)).verdict != "error":
        stages.check_report(source, previous)
