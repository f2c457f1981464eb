"""The `review` command."""

import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vidmod.cli.commands import CommandSet, exclude_options
from vidmod.cli.parameters import TaskTimeout
from vidmod.cli.terminal import print_message, require_extra
from vidmod.options.models import Options

app = CommandSet("Review and export")


@app.register(
    "review",
    "review clip.mp4",
    "review uploads/ -o safe/ --report reports/ --detect all",
    options=exclude_options("hide", "follow", "force"),
)
def review_files(
    options: Options,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", description="Local files or directories.")
    ],
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="FILE|DIR",
            description="The output. By default, NAME.blurred.EXT beside the input.",
        ),
    ] = None,
    report: Annotated[
        str | None,
        Option(
            metavar="FILE|DIR",
            description="The report to open or create. By default, NAME.EXT.vidmod.json.",
        ),
    ] = None,
    browser: Annotated[bool, Option(description="Open the page in a browser.")] = True,
    host: Annotated[
        str, Option(metavar="ADDRESS", description="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            ge=0,
            le=65535,
            description="The port; 0 selects a free one. By default, derived from the directory.",
        ),
    ] = None,
    token: Annotated[
        str | None,
        Option(
            metavar="SECRET",
            envvar="VIDMOD_TOKEN",
            description="The page's access token. By default, a random one.",
        ),
    ] = None,
    time_limit: TaskTimeout = 86_400,
) -> None:
    """Check and correct the detections on a local web page."""
    import webbrowser

    with require_extra("serve"):
        from vidmod.serve import review as server

    def open_page(address: str, redirect_path: Path) -> None:
        print_message(f"the review page is at {address} (Ctrl-C ends it)")
        if browser:  # some browsers do not return until they are closed
            url = redirect_path.as_uri()
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    server.review(
        inputs,
        output,
        report,
        host=host,
        port=port,
        token=token,
        options=options,
        job_timeout_seconds=time_limit,
        ready=open_page,
    )
