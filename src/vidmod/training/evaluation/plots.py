"""Plots of results. Each public function draws one figure and saves it as `path`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from vidmod.media import save_image
from vidmod.training.evaluation.metrics import Array, ConfidenceInterval
from vidmod.utils.arrays import Image

type CaptionedImage = tuple[str, Image]
type Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]  # x and y values, by series
type BarChart = Mapping[str, Mapping[str, ConfidenceInterval]]  # by series, then by x tick


def _create_axes(columns: int, rows: int = 1, size: tuple[float, float] = (5.5, 3.6)) -> list[Axes]:
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    for axes in figure.subplots(rows, columns, squeeze=False).flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure.axes


def _save_figure(axes: Axes, path: Path) -> None:
    canvas = FigureCanvasAgg(axes.get_figure(root=True))
    canvas.draw()  # type: ignore[no-untyped-call]
    save_image(np.asarray(canvas.buffer_rgba())[..., :3], path)  # type: ignore[no-untyped-call]


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def plot_bars(path: Path, charts: Mapping[str, BarChart], x_label: str, y_label: str) -> None:
    """Plot proportions with error bars. `charts` is keyed by title."""
    columns = min(len(charts), 2)
    grid = _create_axes(columns, -(-len(charts) // columns), (6.4, 3.6))
    for axes, (title, chart) in zip(grid, charts.items(), strict=False):
        width = 0.8 / len(chart)
        for index, (name, intervals) in enumerate(chart.items()):
            value, low, high = np.array(list(intervals.values())).T
            positions = np.arange(len(intervals)) + (index + 0.5) * width - 0.4
            errors = np.clip([value - low, high - value], 0, None)
            axes.bar(positions, value, width, yerr=errors, label=name, ecolor="0.3")
            axes.set_xticks(range(len(intervals)), list(intervals))
        axes.set(title=title, xlabel=x_label, ylabel=y_label, ylim=(0, 1))
    if any(chart):  # a series without a name needs no legend
        grid[0].legend(loc="lower right", fontsize="small")
    _save_figure(grid[0], path)


def plot_histories(path: Path, histories: Mapping[str, Sequence[Mapping[str, float]]]) -> None:
    """Plot the training loss and validation accuracy per epoch of each model in `histories`."""
    grid = _create_axes(2)
    for axes, key in zip(grid, ("training_loss", "validation_accuracy"), strict=True):
        for name, history in histories.items():
            axes.plot(range(1, len(history) + 1), [e[key] for e in history], ".-", label=name)
        axes.set(xlabel="epoch", ylabel=key.replace("_", " "))
        axes.locator_params("x", integer=True)
    grid[0].legend(fontsize="small")
    _save_figure(grid[0], path)


def plot_unit_curves(path: Path, charts: Mapping[tuple[str, str], Curves]) -> None:
    """Plot curves in the unit square. `charts` is keyed by the x and y labels."""
    grid = _create_axes(len(charts), size=(4.6, 4.4))
    for axes, ((x_label, y_label), series) in zip(grid, charts.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="0.85")
        for name, points in series.items():
            axes.plot(*points, label=_escape_mathtext(name), clip_on=False)
        axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1))
        axes.legend(loc="lower right", fontsize="small")
    _save_figure(grid[0], path)


def plot_costs(path: Path, charts: Mapping[str, Mapping[str, float]]) -> None:
    """Plot horizontal bars. `charts` is keyed by unit, then by backbone."""
    grid = _create_axes(len(charts), size=(5.5, 2.4))
    for axes, (unit, values) in zip(grid, charts.items(), strict=True):
        axes.bar_label(axes.barh(list(values), list(values.values())), fmt="%.1f", padding=2)
        axes.set(xlabel=unit, ylabel="backbone")
        axes.invert_yaxis()
    _save_figure(grid[0], path)


def plot_confusion_matrix(path: Path, classes: Sequence[str], matrix: Array) -> None:
    [axes] = _create_axes(1, size=(6, 5))
    axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(matrix):
        color = "white" if fraction > 0.5 else "black"
        axes.text(column, row, f"{fraction:.2f}", ha="center", va="center", color=color)
    axes.set_xticks(range(len(classes)), map(_escape_mathtext, classes), rotation=30, ha="right")
    axes.set_yticks(range(len(classes)), map(_escape_mathtext, classes))
    axes.set(xlabel="predicted class", ylabel="true class")
    _save_figure(axes, path)


def plot_coverage(path: Path, intersection_ratios: Array, hidden_fractions: Array) -> None:
    charts = {"boxes covered": intersection_ratios, "frame hidden": hidden_fractions}
    for axes, (name, fractions) in zip(_create_axes(2), charts.items(), strict=True):
        axes.hist(fractions, bins=10, range=(0, 1), edgecolor="white")
        axes.set(xlabel=f"fraction of the {name}", ylabel="images")
    _save_figure(axes, path)


def plot_images(path: Path, rows: Sequence[Sequence[CaptionedImage]], inches: float = 2.6) -> None:
    """Plot `rows` of images in a grid, each below its caption and about `inches` wide."""
    columns = max(map(len, rows))
    grid = _create_axes(columns, len(rows), (inches, inches * 0.9))
    for axes in grid:
        axes.set_axis_off()
    for index, row in enumerate(rows):
        for axes, (caption, image) in zip(grid[index * columns :], row, strict=False):
            axes.imshow(image)
            axes.set_title(_escape_mathtext(caption), fontsize="medium")
    _save_figure(grid[0], path)
