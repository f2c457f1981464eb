"""The nudity thesis's four experiments. Each varies one recipe key of the previous winner."""

from collections.abc import Collection, Sequence
from pathlib import Path

import yaml

from vidmod.detect.metadata import ModelMetadata
from vidmod.errors import OptionName, UsageError, describe_unknown
from vidmod.training.data.dataset import Dataset
from vidmod.training.data.tables import format_markdown
from vidmod.training.evaluation import plots
from vidmod.training.evaluation.results import save_table
from vidmod.training.frame_classifier.predictions import Predictions
from vidmod.training.frame_classifier.recipe import CONFIG_DIRECTORY, compose_recipe
from vidmod.training.frame_classifier.train import check_model_directory, train_model
from vidmod.training.frame_classifier.trainer import Trainer, TrainingContext
from vidmod.utils.files import check_overwrite
from vidmod.utils.schema import Schema

type _ArmResults = dict[str, tuple[ModelMetadata, Predictions]]


class Experiment(Schema):
    key: str  # the recipe key that is varied
    arms: list[str]  # the values to compare
    baseline: str  # the value in earlier experiments
    published: str  # the thesis's winner


def run_experiments(
    selection: str,
    dataset: Dataset,
    output: Path,
    context: TrainingContext,
    overrides: Sequence[str] = (),
    skipped_arms: Collection[str] = (),
    *,
    force: bool = False,
) -> str:
    """Run the experiment named `selection`, or `all`, and return the result tables.

    A single experiment starts from the published winners of the earlier ones. `all` carries forward
    its own winners, by validation accuracy. Each arm's model is saved under `output/models`.
    """
    experiments = _load_experiments(selection, skipped_arms)
    for name in experiments if selection == "all" else [selection]:
        check_overwrite(output / name / "results.csv", [], force=force)
    overridden = dict(override.partition("=")[::2] for override in overrides)
    settings = {each.key: overridden.get(each.key, each.baseline) for each in experiments.values()}
    trained: dict[Path, tuple[ModelMetadata, Predictions]] = {}

    def train_arm(choices: dict[str, str]) -> Path:
        directory = output / "models" / "-".join(choices.values())
        if directory not in trained:
            recipe = compose_recipe(["recipe=nudity", *overrides, *map("=".join, choices.items())])
            check_model_directory(directory, force, (recipe, dataset))
            trained[directory] = train_model(Trainer(dataset, recipe, context), directory, {})
        return directory

    finished: list[tuple[str, _ArmResults, str]] = []
    for name, experiment in experiments.items():
        if selection not in (name, "all"):
            if not finished and experiment.key not in overridden:
                settings[experiment.key] = experiment.published
            continue
        arms = [arm for arm in experiment.arms if arm not in skipped_arms]
        directories = {arm: train_arm(settings | {experiment.key: arm}) for arm in arms}
        results = {arm: trained[directory] for arm, directory in directories.items()}
        winner = max(arms, key=lambda arm: results[arm][0].metrics["validation_accuracy"])
        settings[experiment.key] = winner
        finished.append((name, results, winner))
    # Results are saved last, so that an interrupted run can resume without `force`.
    sections = [_save_results(*each, output / each[0]) for each in finished]
    results[winner][1].warn_if_few_groups()
    tables = results[winner][1].build_tables()
    sections += [f"Winner: {directories[winner]}", format_markdown(tables["classes"])]
    return "\n\n".join([*sections, format_markdown(tables["confusion"])])


def _load_experiments(selection: str, skipped_arms: Collection[str]) -> dict[str, Experiment]:
    path = CONFIG_DIRECTORY / "experiments.yaml"
    entries = yaml.safe_load(path.read_bytes()).items()
    experiments = {name: Experiment.parse(entry, UsageError, path) for name, entry in entries}
    if selection not in (*experiments, "all"):
        raise UsageError(describe_unknown("experiment", selection, [*experiments, "all"]))
    arms = {arm for experiment in experiments.values() for arm in experiment.arms}
    if unknown_arms := set(skipped_arms) - arms:
        raise UsageError(describe_unknown("arm", min(unknown_arms), arms))
    if empty := [name for name, each in experiments.items() if set(each.arms) <= set(skipped_arms)]:
        raise UsageError(t"{OptionName('skip')} leaves no arm of the {empty[0]} experiment")
    return experiments


def _save_results(name: str, results: _ArmResults, winner: str, output: Path) -> str:
    table, accuracies, histories = [], {}, {}
    for arm, (metadata, predictions) in results.items():
        for title, arm_table in predictions.build_tables().items():
            save_table(output / f"{arm}-{title}", arm_table)
        confusion = predictions.compute_confusion()
        plots.plot_confusion_matrix(output / f"{arm}-confusion.png", *confusion)
        accuracies[arm] = {f"top-{k}": predictions.compute_top_k_accuracy(k) for k in (1, 2)}
        histories[arm] = metadata.metrics["history"]
        table.append(
            {name: arm, "epochs": len(histories[arm])}
            | {"validation": metadata.metrics["validation_accuracy"], **accuracies[arm]}
            | {"mean f1": metadata.metrics["test"]["f1"], "winner": "yes" if arm == winner else ""}
        )
    plots.plot_bars(output / "results.png", {name: accuracies}, "metric", "test accuracy")
    plots.plot_histories(output / "curves.png", histories)
    return save_table(output / "results", table)
