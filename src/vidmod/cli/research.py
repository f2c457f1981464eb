"""The commands that train and examine the published single-frame classifiers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vidmod.cli.commands import CommandSet
from vidmod.cli.parameters import LabeledVideos
from vidmod.cli.terminal import print_message, run_training_command
from vidmod.errors import OptionName, UsageError, describe_unknown
from vidmod.options.models import Options
from vidmod.utils.progress import Progress

if TYPE_CHECKING:
    from vidmod.training.frame_classifier.trainer import TrainingContext

app = CommandSet("Research on frame classifiers")

TRAINING_OPTIONS = ["device", "force"]

DatasetPath = Annotated[
    Path,
    Argument(
        metavar="DATASET",
        description="The output of `vidmod sample`, or a directory of images for each class.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    Argument(
        metavar="[KEY=VALUE]...",
        description="Hydra overrides of the training recipe, such as backbone=resnet18 epochs=1.",
    ),
]
OutputDirectory = Annotated[
    Path, Option("-o", "--output", metavar="DIR", description="The directory for the results.")
]
ClassCategories = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS=CATEGORY",
        description="Report this class as this category, such as nsfw=nudity. Repeatable.",
    ),
]
WeightFiles = Annotated[
    list[str] | None,
    Option(
        metavar="BACKBONE=FILE",
        description="Read pretrained weights from this file instead of downloading. Repeatable.",
    ),
]
FeatureCachePath = Annotated[
    Path | None,
    Option(metavar="FILE", description="Cache extracted features in this file, for later runs."),
]


def _parse_pairs(option: str, values: Sequence[str] | None) -> dict[str, str]:
    """Split each NAME=VALUE of `option`. A class name or a file name may itself contain `=`."""
    split = str.rpartition if option == "category" else str.partition
    pairs = {}
    for text in values or ():
        name, _, value = split(text, "=")
        if not (name and value):
            detail = f"takes NAME=VALUE, not {text!r}"
            raise UsageError(detail, option=option, code="invalid_option")
        pairs[name] = value
    return pairs


def _create_context(
    output: Path,
    cache: Path | None,
    weights: Sequence[str] | None,
    options: Options,
    progress: Progress,
) -> TrainingContext:
    from vidmod.training.frame_classifier.recipe import CONFIG_DIRECTORY
    from vidmod.training.frame_classifier.train import WORK_DIRECTORY_NAME
    from vidmod.training.frame_classifier.trainer import TrainingContext

    paths = {k: Path(path).expanduser() for k, path in _parse_pairs("weights", weights).items()}
    backbones = [path.stem for path in (CONFIG_DIRECTORY / "backbone").glob("*.yaml")]
    if unknown_names := paths.keys() - backbones:
        detail = describe_unknown("backbone", min(unknown_names), backbones)
        raise UsageError(detail, option="weights", code="invalid_option")
    work_directory = output / WORK_DIRECTORY_NAME
    return TrainingContext(work_directory, cache, paths, options.scan.device, progress)


@app.register("sample", "sample videos/ -o frames --count 5", options=["force"])
def sample_frames(
    options: Options,
    videos: LabeledVideos,
    output: OutputDirectory,
    rate: Annotated[
        float | None, Option(metavar="FPS", description="Frames to take a second.  [default: 1]")
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", description="Take N evenly spaced frames a video instead.")
    ] = None,
    size: Annotated[
        int, Option(metavar="PIXELS", description="The maximum length of a frame's short side.")
    ] = 512,
    split: Annotated[
        str, Option(metavar="A,B,C", description="The ratio of train, validation and test data.")
    ] = "74,13,13",
    seed: Annotated[int, Option(metavar="N", description="The random seed of the split.")] = 0,
    keep_duplicates: Annotated[
        bool, Option("--keep-duplicates", description="Keep near-duplicate frames.")
    ] = False,
    leakage: Annotated[
        bool,
        Option("--leakage", description="Split by frame, not by source, which inflates accuracy."),
    ] = False,
) -> None:
    """Create an image dataset from labeled videos, split by source."""
    if rate is not None and count is not None:
        raise UsageError(t"give {OptionName('rate')} or {OptionName('count')}, not both")
    with run_training_command() as progress:
        from vidmod.training.data.sampling import SamplingOptions, sample_videos
        from vidmod.training.data.tables import format_markdown

        fields = {
            "rate": 1 if rate is None else rate,
            "count": count,
            "size": size,
            "split": split.split(","),
            "seed": seed,
            "keep_duplicates": keep_duplicates,
            "leakage": leakage,
            "force": options.write.force,
        }
        manifest = sample_videos(
            videos, output, SamplingOptions.parse(fields, UsageError), progress
        )
        print(format_markdown(manifest.count_samples()))
        group_count = len({sample.group for sample in manifest.samples})
        print_message(f"{group_count} source groups; {manifest.duplicates} near-duplicates dropped")


@app.register("train", "train frames -o model backbone=resnet18 epochs=1", options=TRAINING_OPTIONS)
def train_classifier(
    options: Options,
    dataset: DatasetPath,
    output: OutputDirectory,
    overrides: Overrides = None,
    weights: WeightFiles = None,
    category: ClassCategories = None,
    cache: FeatureCachePath = None,
) -> None:
    """Train a frame classifier. Repeat the command to resume."""
    with run_training_command() as progress:
        from vidmod.training.frame_classifier.recipe import compose_recipe

        # Checked before the slow import of torch.
        recipe, categories = compose_recipe(overrides or []), _parse_pairs("category", category)

        from vidmod.training.data.dataset import Dataset
        from vidmod.training.data.labels import get_violence_indices
        from vidmod.training.data.tables import format_markdown
        from vidmod.training.frame_classifier import train
        from vidmod.training.frame_classifier.trainer import Trainer

        train.check_model_directory(output, options.write.force)
        context = _create_context(output, cache, weights, options, progress)
        trainer = Trainer(Dataset.load(dataset, progress), recipe, context)
        metadata, predictions = train.train_model(trainer, output, categories)
        train.remove_work_directory(output)
        predictions.warn_if_few_groups()
        violence_indices = get_violence_indices(metadata.classes, metadata.categories)
        print(
            "\n\n".join(map(format_markdown, predictions.build_tables(violence_indices).values()))
        )
        if not metadata.categories:
            print_message(
                "no class maps to a category; to blur with this model, retrain with --category"
            )


@app.register("benchmark", "benchmark frames -o comparison --folds 5", options=TRAINING_OPTIONS)
def benchmark_backbones(
    options: Options,
    dataset: DatasetPath,
    output: OutputDirectory,
    overrides: Overrides = None,
    backbones: Annotated[
        str, Option(metavar="NAMES", description="The backbones to compare, separated by commas.")
    ] = "alexnet,resnet18,inception_v3,vgg16",
    folds: Annotated[
        int | None,
        Option(metavar="N", ge=3, description="Cross-validate, so that every image is tested."),
    ] = None,
    leakage: Annotated[
        bool, Option("--leakage", description="Also measure with a random split by frame.")
    ] = False,
    weights: WeightFiles = None,
    category: ClassCategories = None,
    cache: FeatureCachePath = None,
) -> None:
    """Train and compare several backbones. Repeat the command to resume."""
    if any(override.startswith("backbone=") for override in overrides or []):
        raise UsageError(t"choose what to compare with {OptionName('backbones')}, not backbone=")
    with run_training_command() as progress:
        from vidmod.training.data.dataset import Dataset
        from vidmod.training.frame_classifier.benchmark import run_benchmark
        from vidmod.training.frame_classifier.recipe import compose_recipe

        names = [name.strip() for name in backbones.split(",")]
        recipes = [compose_recipe([*(overrides or []), f"backbone={name}"]) for name in names]
        tables = run_benchmark(
            Dataset.load(dataset, progress),
            recipes,
            output,
            _create_context(output, cache, weights, options, progress),
            categories=_parse_pairs("category", category),
            folds=folds,
            leakage=leakage,
            force=options.write.force,
        )
        print(tables)


@app.register("ablate", "ablate model frames -o ablation", options=[*TRAINING_OPTIONS, "mask"])
def ablate_kernels(
    options: Options,
    model: Annotated[Path, Argument(metavar="MODEL", description="The output of `vidmod train`.")],
    dataset: DatasetPath,
    output: OutputDirectory,
    kernel: Annotated[
        list[int] | None,
        Option(
            metavar="N",
            ge=1,
            description="A blur size in pixels. Repeatable.  [default: 10, 20, 25, 35, 50]",
        ),
    ] = None,
) -> None:
    """Blur violent test images at each kernel size, and classify them again.

    This command's default mask is outline.
    """
    with run_training_command() as progress:
        from vidmod.training.frame_classifier.ablation import DEFAULT_KERNEL_SIZES, run_ablation

        options = options.override(mask=options.decide.mask or "outline")
        kernel_sizes = kernel or DEFAULT_KERNEL_SIZES
        print(run_ablation(model, dataset, output, kernel_sizes, options, progress))


@app.register("experiment", "experiment loss frames -o results epochs=5", options=TRAINING_OPTIONS)
def run_experiment(
    options: Options,
    name: Annotated[
        str, Argument(metavar="NAME", description="augmentation, loss, head, depth or all.")
    ],
    dataset: DatasetPath,
    output: OutputDirectory,
    overrides: Overrides = None,
    skip: Annotated[
        list[str] | None,
        Option(metavar="ARM", description="Skip a configuration, such as resnet152. Repeatable."),
    ] = None,
    weights: WeightFiles = None,
) -> None:
    """Reproduce an experiment of the nudity thesis. Repeat the command to resume."""
    with run_training_command() as progress:
        from vidmod.training.data.dataset import Dataset
        from vidmod.training.frame_classifier.experiments import run_experiments

        context = _create_context(output, None, weights, options, progress)
        images, force = Dataset.load(dataset, progress), options.write.force
        print(
            run_experiments(name, images, output, context, overrides or [], skip or [], force=force)
        )


@app.register("explain", "explain clip.mp4 -o heat.mp4", options=[*TRAINING_OPTIONS, "model"])
def explain_prediction(
    options: Options,
    source: Annotated[Path, Argument(metavar="INPUT", description="An image or a video.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", description="An image, or an .mp4 file.")
    ],
    target: Annotated[
        str | None,
        Option(
            "--class",
            metavar="NAME",
            description="The class or category to explain. By default, the most probable one.",
        ),
    ] = None,
) -> None:
    """Draw a model's heat map over the input. The result is not redacted."""
    with run_training_command() as progress:
        from vidmod.training.explain import write_explanation

        print(write_explanation(source, output, options, target, progress))


@app.register(
    "import-model", "import-model OWNER/NAME -o model --category nsfw=nudity", options=["force"]
)
def import_model(
    options: Options,
    name: Annotated[
        str,
        Argument(
            metavar="NAME", description="A timm or transformers model's hub name or directory."
        ),
    ],
    output: OutputDirectory,
    category: ClassCategories = None,
) -> None:
    """Convert a pretrained image classifier to a directory for --model."""
    with run_training_command() as progress:
        from vidmod.training.frame_classifier.hub import import_classifier
        from vidmod.training.frame_classifier.train import check_model_directory

        check_model_directory(output, options.write.force)
        progress(f"Importing {name}", 0, None)
        metadata = import_classifier(name, output, _parse_pairs("category", category))
        print("\n".join(f"{label}: {flagged}" for label, flagged in metadata.categories.items()))
