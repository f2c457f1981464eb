import numpy as np
import pytest
from sklearn import metrics as oracle

from tests.training.helpers import read_csv
from vidmod.training.data.dataset import Sample
from vidmod.training.evaluation import metrics
from vidmod.training.evaluation.results import save_table
from vidmod.training.frame_classifier.predictions import Predictions


def create_predictions(truth, probabilities, videos=None):
    videos = list(map(str, videos or range(len(truth))))
    samples = [Sample(path="", label="", group=v, split="test", video=v) for v in videos]
    classes = list("abcde"[: len(probabilities[0])])
    return Predictions(classes, samples, np.array(truth), np.array(probabilities))


@pytest.mark.parametrize(("classes", "positive", "average"), [(2, [1], "binary"), (5, [], "macro")])
def test_metrics_match_scikit_learn(classes, positive, average):
    rng = np.random.default_rng(1)
    predictions = create_predictions(
        rng.integers(classes, size=60), rng.dirichlet([1] * classes, 60)
    )
    truth, predicted = predictions.truth, predictions.predicted
    expected = oracle.precision_recall_fscore_support(truth, predicted, average=average)[:3]
    values = [interval.value for interval in predictions.compute_metrics(positive).values()]
    assert values == pytest.approx([oracle.accuracy_score(truth, predicted), *expected])
    confusion = oracle.confusion_matrix(truth, predicted, normalize="true")
    assert predictions.compute_confusion()[1] == pytest.approx(confusion)
    if classes > 2:
        assert predictions.compute_top_k_accuracy(2).value == oracle.top_k_accuracy_score(
            truth, predictions.probabilities
        )


def test_video_prediction_is_the_majority_vote():
    frames = [[0.45, 0.55], [0.45, 0.55], [1, 0], [0.6, 0.4], [0.1, 0.9]]
    videos = create_predictions([1] * 5, frames, "aaabb").aggregate_by_video()
    assert videos.predicted.tolist() == [1, 1]


def test_intervals_widen_when_rows_share_a_group():
    correct = np.repeat([True, False] * 5, 40)
    ungrouped = metrics.bootstrap_metric(metrics.compute_mean, np.arange(400), correct)
    grouped = metrics.bootstrap_metric(metrics.compute_mean, np.arange(400) // 40, correct)
    assert ungrouped == pytest.approx((0.5, 0.45, 0.55), abs=0.01)
    assert grouped == pytest.approx((0.5, 0.2, 0.8), abs=0.01)


def test_saved_table_expands_intervals_and_escapes_formulas(tmp_path):
    save_table(
        tmp_path / "t", [{"class": "=1+1", "f1": metrics.ConfidenceInterval(0.5, 0.25, 0.75)}]
    )
    rows = read_csv(tmp_path / "t.csv")
    assert rows == [{"class": "'=1+1", "f1": "0.5", "f1 low": "0.25", "f1 high": "0.75"}]
