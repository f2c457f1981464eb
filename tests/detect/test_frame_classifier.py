import numpy as np
import onnx.parser
import pytest

from tests.assertions import raises_code
from tests.detect.encoders import draw_grid
from tests.reports import buffer_series
from vidmod.detect.frame_classifier import FrameModel
from vidmod.detect.metadata import GRAPH_FILE, ModelMetadata
from vidmod.detect.models import Model
from vidmod.errors import ModelError
from vidmod.media import Frame

# Each channel is a class. Its map is the channel, and its probability the normalized channel mean.
COLOR_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
colors (uint8[1, 4, 4, 3] image) => (float[1, 3] fractions, float[1, 3, 4, 4] maps) {
    values = Cast<to = 1>(image)
    maps = Transpose<perm = [0, 3, 1, 2]>(values)
    means = ReduceMean<axes = [2, 3], keepdims = 0>(maps)
    total = ReduceL1<axes = [1]>(means)
    fractions = Div(means, total)
}
"""


def create_model(directory, batch="1", settings=None, **categories):
    onnx.save(
        onnx.parser.parse_model(COLOR_GRAPH.replace("[1, ", f"[{batch}, ")), directory / GRAPH_FILE
    )
    names = {"classes": ["red", "green", "blue"], "categories": categories}
    names["settings"] = settings or {}
    ModelMetadata(kind="frames", name="colors", input_size=4, licence="", **names).save(directory)
    return FrameModel(directory)


def create_frame(left, right, time=0):
    return Frame.from_array(np.array([[left] * 8 + [right] * 8] * 8, np.uint8), time)


def test_series_has_heat_maps_only_for_high_scores(tmp_path):
    scorer = create_model(tmp_path, red="violence", green="nudity").create_scorer(
        ["violence", "blood"], None
    )
    [series] = scorer.push(
        [create_frame((0, 0, 100), (5, 0, 95)), create_frame((0, 0, 100), (100, 0, 0), 0.5)]
    )
    assert (series.category, series.times, series.window) == ("violence", [0, 0.5], 1.25)
    assert series.scores == pytest.approx([0.025, 0.5], abs=0.005)
    assert list(series.maps) == [1] and series.maps[1].to_array().tolist() == [[0, 0, 1, 1]] * 4


def test_category_score_is_the_sum_of_its_classes(tmp_path):
    classifier, image = (
        create_model(tmp_path, red="nudity", green="nudity"),
        create_frame((50, 0, 50), (0, 50, 50)),
    )
    assert classifier.classify_frame(image) == pytest.approx(
        {"red": 0.25, "green": 0.25, "blue": 0.5}
    )
    scorer = classifier.create_scorer(classifier.categories, None)
    [series] = scorer.push([image])
    assert (series.scores, series.window, series.maps[0].to_array().min()) == ([0.5], 0, 1)


@pytest.mark.parametrize("batch", ["1", "any"])
def test_batch_returns_one_prediction_per_frame(tmp_path, batch):
    frames = [create_frame((red, 0, 100 - red), (0, 0, 100)) for red in range(0, 100, 5)]
    predictions = create_model(tmp_path, batch).predict_batch(frames)
    reds = [prediction.probabilities[0] for prediction in predictions]
    assert reds == pytest.approx(np.arange(20) / 40, abs=0.005)
    assert [prediction.cams[0].max() for prediction in predictions] == list(range(0, 100, 5))


def test_nan_output_is_an_error(tmp_path):
    with raises_code("non_finite_output", ModelError):
        create_model(tmp_path, red="violence").classify_frame(create_frame((0, 0, 0), (0, 0, 0)))


def test_panels_are_classified_only_if_the_settings_enable_them(tmp_path):
    frames = [Frame.from_array(draw_grid(i, [0] if 9 <= i < 13 else []), i / 8) for i in range(24)]

    def score_frames(settings):
        model = create_model(tmp_path, settings=settings, red="nudity")
        scorer = model.create_scorer(["nudity"], None)
        return buffer_series(scorer.push(frames) + scorer.flush())

    whole, paneled = score_frames(None), score_frames(Model.find("default").metadata.settings)
    assert max(whole.scores) < 0.5 < max(paneled.scores)
    assert len(paneled.times) < len(whole.times) / 2 == 12
