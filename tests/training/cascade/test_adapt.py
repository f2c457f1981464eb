"""`adapt` for the categories that prompts score, for still images, and for combat sport."""

import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from tests.assertions import raises_code
from tests.conftest import ROOT
from vidmod.detect.models import Model
from vidmod.detect.networks.heads import Heads, PromptEmbeddings
from vidmod.detect.zero_shot.examples import LabeledExamples, get_example_group
from vidmod.export.clips import write_clips
from vidmod.training.cascade.adapt import adapt_model
from vidmod.training.data.dataset import SkippedInputWarning, TrainingWarning
from vidmod.training.data.labels import parse_label

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.usefixtures("cache_inference")]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Three images of people who walk, and three of a test pattern."""
    directory, frames = (
        tmp_path_factory.mktemp("images"),
        clips.read_frames(ROOT / "samples/harmless.mp4"),
    )
    for index in range(3):
        people = Image.fromarray(frames[12 * index]).resize((160, 90))  # too small for crops
        people.save(directory / f"people{index}.png")
        Image.fromarray(clips.make_image(5 * index)).save(directory / f"pattern{index}.png")
    return directory


def write_dataset(path, images, **labels_by_stem):
    rows = [
        f"{images}/{stem}{i}.png,{name}" for stem, name in labels_by_stem.items() for i in (0, 1)
    ]
    path.write_text("\n".join(["path,label", *rows]))
    return path


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Weapon", ("weapons", True)),
        ("not_weapons", ("weapons", False)),
        ("NonViolence", ("violence", False)),
        ("nonudity", ("nudity", False)),
        ("no smoking", ("smoking", False)),
        ("normal", (None, False)),
    ],
)
def test_label_names_or_negates_a_category(label, expected):
    assert parse_label(label, ["smoking"]) == expected


def test_decisions_of_one_label_change_only_similar_images(images, tmp_path):
    def scan(name, model):
        return vidmod.scan(images / f"{name}.png", detect="blood", model=model)

    first, second = tmp_path / "first", tmp_path / "second"
    table = adapt_model(write_dataset(tmp_path / "set.csv", images, people="blood"), first)
    assert [(row["category"], row["recall"].value) for row in table] == [("blood", 0), ("blood", 1)]
    assert [scan("people2", model).verdict for model in ("default", first)] == ["clean", "flagged"]

    inputs = []
    for name in ("people0", "people1"):
        report = scan(name, first)
        dismissed = [segment.replace(status="dismissed") for segment in report.segments]
        inputs.append((report.replace(segments=dismissed), images / f"{name}.png"))
    write_clips(inputs, tmp_path / "clips")
    before, after = adapt_model(tmp_path / "clips/clips.csv", second, first)
    assert after["false alarms a clip"].value < before["false alarms a clip"].value == 1
    assert [scan(f"people{index}", second).verdict for index in range(3)] == ["clean"] * 3
    assert scan("pattern0", first).scores["blood"] < 0.05  # the review threshold is 0.32


def test_example_affects_only_its_category_above_the_minimum_similarity():
    groups = np.array([get_example_group("blood", is_positive=False)])
    prompts = PromptEmbeddings(groups, groups, np.array([[4.0, 0]]))
    vectors = np.array([[1, 0], [0.825, 0.565], [0.6, 0.8], [-1, 0]])
    offsets = LabeledExamples(prompts, "blood", 0.65).compute_offset(vectors)
    assert offsets == pytest.approx([-4, -2, 0, 0])
    assert not LabeledExamples(prompts, "weapons", 0.65).compute_offset(vectors).any()


@pytest.mark.parametrize(
    ("category", "head"), [("violence", "still_head"), ("combat_sport", "sport_head")]
)
def test_still_images_refit_only_their_head(images, tmp_path, category, head):
    dataset = write_dataset(
        tmp_path / "set.csv", images, people=category, pattern=f"not_{category}"
    )
    adapt_model(dataset, model := tmp_path / "model")
    for name, sign in (("people2", 1), ("pattern2", -1)):
        before, after = (
            vidmod.scan(images / f"{name}.png", model=m).scores[category]
            for m in ("default", model)
        )
        assert after > before + 0.1 if sign > 0 else after < 0.1
    old, new = (vars(Heads.load(Model.find(m).directory)) for m in ("default", model))
    changed = {k for k in old.keys() - {"prompts"} if not np.array_equal(old[k], new[k])}
    assert changed == {head}


def test_violence_of_one_label_is_not_adapted_and_teaches_no_other_category(images, tmp_path):
    dataset = write_dataset(tmp_path / "set.csv", images, people="nonviolent")
    with raises_code("too_few_groups"):
        adapt_model(dataset, tmp_path / "model")
    write_dataset(dataset, images, people="nonviolent", pattern="not_blood")
    with pytest.warns(TrainingWarning, match="violence"):
        table = adapt_model(dataset, tmp_path / "model")
    assert {(row["category"], row["harmless"]) for row in table} == {("blood", 2)}


def test_clip_of_a_category_that_the_model_lacks_is_not_taken_as_harmless(images, tmp_path):
    rows = [f"{images}/people0.png,smoking,smoking", f"{images}/pattern0.png,not_blood,blood"]
    (dataset := tmp_path / "set.csv").write_text("\n".join(["path,label,category", *rows]))
    with pytest.warns(SkippedInputWarning, match="smoking"):
        assert adapt_model(dataset, tmp_path / "model")[0]["harmless"] == 1
