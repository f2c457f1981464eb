"""Parameters that several commands share, other than the fields of the option models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_DATA_DIRECTORY = Path("vidmod-jobs")

LabeledVideos = Annotated[
    Path,
    Argument(
        metavar="VIDEOS",
        description="A directory with one subdirectory for each class, or a CSV file with the"
        " columns path,label[,group].",
    ),
]
DataDirectory = Annotated[
    Path,
    Option(metavar="DIR", envvar="VIDMOD_DATA", description="The service's jobs and API keys."),
]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", description="Process files on this Ray cluster.")
]
TaskTimeout = Annotated[
    float,
    Option(metavar="SECONDS", gt=0, description="The timeout of each scan, render or export."),
]
Webhooks = Annotated[
    list[str] | None, Option(metavar="URL", description="Post each event to this URL. Repeatable.")
]
WebhookSecret = Annotated[
    str | None,
    Option(
        metavar="whsec_...",
        envvar="VIDMOD_WEBHOOK_SECRET",
        description="The key that signs webhooks.",
    ),
]
