"""The `serve` command."""

import logging
import os
import re
from importlib import import_module
from typing import Annotated

from pydantic import TypeAdapter
from typer import Option

from vidmod.cli import parameters
from vidmod.cli.commands import CommandSet, exclude_options
from vidmod.cli.terminal import require_extra
from vidmod.options.models import Options
from vidmod.serve.config import Config
from vidmod.storage import UrlAllowlist

SECTION = "HTTP service"
DEFAULT_PORT = 8000
app = CommandSet(SECTION)


def _parse_port(value: str | int) -> int:
    """Ignore `VIDMOD_PORT=tcp://ADDRESS:PORT`, which Kubernetes sets for a Service `vidmod`."""
    if value == os.environ.get("VIDMOD_PORT") and re.match("(tcp|udp|sctp)://", str(value)):
        return DEFAULT_PORT
    return TypeAdapter(int).validate_python(value)


@app.register(
    "serve",
    "serve --detect all --workers 2",
    "serve --data /srv/vidmod --keep-days 30 --read-from s3://uploads/",
    options=exclude_options("hide", "follow", "force"),
    context_settings={"auto_envvar_prefix": "VIDMOD"},
)
def run_service(
    options: Options,
    data: parameters.DataDirectory = parameters.DEFAULT_DATA_DIRECTORY,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            description="The address to listen on. Any but loopback needs a token or an API key.",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(
            metavar="N",
            parser=_parse_port,
            ge=0,
            le=65535,
            description="The port; 0 selects a free one.",
        ),
    ] = DEFAULT_PORT,
    token: Annotated[
        str | None, Option(metavar="SECRET", description="An administrator's API key.")
    ] = None,
    workers: Annotated[
        int,
        Option(
            metavar="N", ge=1, description="The number of jobs, and of images, run in parallel."
        ),
    ] = Config.workers,
    ray: parameters.RayAddress = None,
    max_queue: Annotated[
        int, Option(metavar="N", ge=1, description="Answer 429 when this many jobs are queued.")
    ] = Config.max_queued,
    max_upload: Annotated[
        float, Option(metavar="MB", gt=0, description="The maximum size of a job's input.")
    ] = Config.max_upload_megabytes,
    max_image: Annotated[
        float, Option(metavar="MB", gt=0, description="The maximum size of a /v1/images upload.")
    ] = Config.max_image_megabytes,
    time_limit: parameters.TaskTimeout = Config.job_timeout_seconds,
    image_time_limit: Annotated[
        float, Option(metavar="SECONDS", gt=0, description="The timeout of a /v1/images request.")
    ] = Config.image_timeout_seconds,
    stall_limit: Annotated[
        float, Option(metavar="SECONDS", gt=0, description="Refuse an upload that pauses longer.")
    ] = Config.stall_seconds,
    keep_days: Annotated[
        float | None, Option(metavar="N", ge=0, description="Delete finished jobs that are older.")
    ] = None,
    keep_megabytes: Annotated[
        float | None,
        Option(metavar="MB", ge=0, description="Delete the oldest jobs above this total size."),
    ] = None,
    read_from: Annotated[
        list[str] | None,
        Option(metavar="PREFIX", description="Allow ?input= under this URL. Repeatable."),
    ] = None,
    write_to: Annotated[
        list[str] | None,
        Option(metavar="PREFIX", description="Allow results under this s3:// URL. Repeatable."),
    ] = None,
    webhook: parameters.Webhooks = None,
    webhook_secret: parameters.WebhookSecret = None,
) -> None:
    """Moderate uploads over HTTP, with a job queue and a review page.

    Every option can be set in the environment: --max-queue is VIDMOD_MAX_QUEUE.
    """
    with require_extra("serve"):
        from vidmod.serve import launch, logs
        from vidmod.webhooks import Receiver
    if ray:
        with require_extra("ray"):
            import_module("ray")

    config = Config(
        data,
        options,
        workers=workers,
        max_queued=max_queue,
        max_upload_megabytes=max_upload,
        max_image_megabytes=max_image,
        job_timeout_seconds=time_limit,
        image_timeout_seconds=image_time_limit,
        stall_seconds=stall_limit,
        keep_days=keep_days,
        keep_megabytes=keep_megabytes,
        ray=ray,
        read_from=UrlAllowlist.from_urls(read_from or ()),
        write_to=UrlAllowlist.from_urls(write_to or (), writable=True),
        receivers=Receiver.from_urls(webhook or (), webhook_secret),
    )
    logs.configure_logging()
    log = logging.getLogger("vidmod.serve")
    launch.serve(
        config,
        launch.Address(host, port, token),
        lambda url: log.info("serving at %s (the API is described at %sdocs)", url, url),
    )
