"""The `download`, `evaluate`, `tune`, `adapt` and `describe` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vidmod.cli.commands import CommandSet
from vidmod.cli.parameters import LabeledVideos
from vidmod.cli.summary import format_suggestions
from vidmod.cli.terminal import ExitStatus, print_message, run_training_command
from vidmod.errors import InputError
from vidmod.options.models import Options

app = CommandSet("Models")

NewModelDirectory = Annotated[
    Path, Option("-o", "--output", metavar="DIR", description="The new model's directory.")
]


@app.register("download", "download", "download --detect speech")
def download_models(
    detect: Annotated[
        str, Option(metavar="LIST", description="The categories whose models to download.")
    ] = "all",
) -> None:
    """Download the models' weights now, or verify and repair them."""
    from vidmod.detect.networks import hub
    from vidmod.pipeline import stages

    hub.invalidate_cache()
    stages.load_models(Options.from_keywords(detect=detect))
    print(f"the models are ready in {hub.get_cache_directory()}")


@app.register(
    "evaluate",
    "evaluate default clips/ -o results/",
    "evaluate default recordings.csv --budget 1",
    options=["detect", "device", "policy", "threshold", "vote", "mask", "force"],
)
def run_evaluation(
    options: Options,
    model: Annotated[
        str, Argument(metavar="MODEL", description="default, offline or a model directory.")
    ],
    data: Annotated[
        Path,
        Argument(
            metavar="VIDEOS|DATASET",
            description="A directory with one subdirectory for each class, a CSV file, or the"
            " output of `vidmod sample`.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", description="Save the tables and plots here."),
    ] = None,
    boxes: Annotated[
        Path | None,
        Option(
            metavar="CSV",
            description="Measure how much of these boxes the masks cover. The columns are"
            " path[,frame],left,top,right,bottom.",
        ),
    ] = None,
    budget: Annotated[
        float,
        Option(metavar="N", ge=0, description="Report the threshold for N false alarms an hour."),
    ] = 3,
) -> None:
    """Measure a model's accuracy on labeled videos or images."""
    with run_training_command() as progress:
        from vidmod.training.evaluate import evaluate_model

        keywords = options.override(model=model).to_keywords()
        print(evaluate_model(data, output, boxes, progress, budget, **keywords))


@app.register("tune", "tune reports/", "tune vidmod-jobs/ --miss-cost 10 --json")
def tune_thresholds(
    locations: Annotated[
        list[str],
        Argument(
            metavar="REPORT|DIR...",
            description="Reports, or directories or s3:// prefixes that contain them, such as a"
            " service's data directory.",
        ),
    ],
    miss_cost: Annotated[
        float,
        Option(metavar="N", gt=0, description="The number of false alarms that one miss is worth."),
    ] = 5,
    json: Annotated[
        bool, Option("--json", description="Print each category as one line of JSON.")
    ] = False,
) -> None:
    """Suggest each category's threshold from the review decisions in stored reports."""
    from vidmod.pipeline.report_discovery import iter_reports
    from vidmod.pipeline.tuning import suggest_thresholds

    errors: list[InputError] = []
    suggestions = suggest_thresholds(iter_reports(locations, errors.append), miss_cost)
    for error in errors:
        print_message(error)
    if not suggestions:
        raise InputError("found no report with scores", code="no_reports")
    lines = (suggestion.model_dump_json() for suggestion in suggestions)
    print("\n".join(lines) if json else format_suggestions(suggestions))
    if errors:
        raise typer.Exit(ExitStatus.FAILED)


@app.register("adapt", "adapt clips/ -o ours/", options=["model", "device"])
def run_adaptation(options: Options, videos: LabeledVideos, output: NewModelDirectory) -> None:
    """Fit the default model to your own labeled clips and images, in any category."""
    with run_training_command() as progress:
        from vidmod.training.cascade.adapt import adapt_model
        from vidmod.training.data.tables import format_markdown

        table = adapt_model(videos, output, options.scan.model, options.scan.device, progress)
        print(f"{format_markdown(table)}\n\nwrote {output}; use it with --model")


@app.register(
    "describe", 'describe smoking "a photo of a person smoking" -o ours/', options=["model"]
)
def describe_category(
    options: Options,
    name: Annotated[str, Argument(metavar="NAME", description="The new category's name.")],
    prompts: Annotated[
        list[str],
        Argument(metavar="PROMPT...", description="Captions of images that show the category."),
    ],
    output: NewModelDirectory,
) -> None:
    """Create a model with an additional category, which text prompts define."""
    with run_training_command():
        from vidmod.training.cascade.describe import add_category

        add_category(name, prompts, output, options.scan.model)
        print(f"wrote {output}; use it with --model and --detect {name}")
