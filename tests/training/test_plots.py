import numpy as np
import pytest

from vidmod.training.evaluation import plots
from vidmod.training.evaluation.metrics import ConfidenceInterval

BARS = {"title": {"vgg16": {"f1": ConfidenceInterval(0.5, 0.4, 0.6)}}}
HISTORIES = {"vgg16": [{"training_loss": 0.7, "validation_accuracy": 0.5}]}


@pytest.mark.parametrize(
    ("plot", "arguments"),
    [
        (plots.plot_bars, [BARS, "metric", "value"]),
        (plots.plot_histories, [HISTORIES]),
        (plots.plot_unit_curves, [{("x", "y"): {"all": ([0, 1], [0, 1])}}]),
        (plots.plot_costs, [{"megabytes": {"vgg16": 545}}]),
        (plots.plot_confusion_matrix, [["a", "b"], np.eye(2)]),
        (plots.plot_coverage, [np.ones(2), np.ones(2)]),
    ],
)
def test_plot_labels_both_axes(plot, arguments, tmp_path, monkeypatch):
    saved_axes = []
    monkeypatch.setattr(plots, "_save_figure", lambda axes, _: saved_axes.extend(axes.figure.axes))
    plot(tmp_path / "plot.png", *arguments)
    assert saved_axes and all(axes.get_xlabel() and axes.get_ylabel() for axes in saved_axes)
