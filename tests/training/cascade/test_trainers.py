"""Each training procedure, run for a few steps on generated clips in which a red square fights."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

import vidmod
from tests import clips
from tests.conftest import ROOT
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.models import BUNDLED_DIRECTORY
from vidmod.detect.networks import hub
from vidmod.detect.networks.heads import Heads
from vidmod.detect.networks.motion import compute_differences
from vidmod.detect.networks.runtime import Network
from vidmod.detect.networks.video_encoder import FRAME_COUNT, TOKEN_WIDTH, TUBE_COUNT
from vidmod.media import save_image
from vidmod.training.cascade import motion_network, motion_trainer, trainer
from vidmod.training.cascade.corpus import (
    UPLOADS,
    Corpus,
    CrossValidationSplit,
    assign_folds,
    get_category,
)
from vidmod.training.data.provenance import DIGESTS_FILENAME
from vidmod.training.segmenter import teacher
from vidmod.training.segmenter import trainer as person_trainer
from vidmod.utils.files import hash_file
from vidmod.utils.geometry import get_mask_box
from vidmod.utils.progress import ignore_progress

pytestmark = pytest.mark.slow

FOLDS = "012"  # calibration needs two folds besides the held-out one
SQUARE_COLORS = {"violent": (255, 0, 0), "combat_sport": (0, 0, 255), "nonviolent": (0, 255, 0)}


def draw_frame(label, seed, index=0):
    """A square that jumps between frames in a fight, and otherwise drifts."""
    image = clips.make_image(seed * 7, (128, 96))
    jump = np.random.default_rng([seed, index]).integers(24, size=2)
    left, top = np.add((36, 20), (index, 12) if label == "nonviolent" else jump)
    image[top : top + 32, left : left + 32] = SQUARE_COLORS[label]
    return image


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    tables = {name: ["path,label,group,set,fold"] for name in ("clips", "harmless", "stills")}
    tables["boxes"] = ["path,frame,left,top,right,bottom"]
    videos = [("clips", label) for label in SQUARE_COLORS] + [("harmless", "nonviolent")]
    for seed, (table, label) in enumerate(videos * len(FOLDS)):
        fold = FOLDS[seed // len(videos)]
        frames = [draw_frame(label, seed, index) for index in range(16)]
        path = directory / f"{seed}.mp4"
        clips.write_video(path, size=(128, 96), fps=8, draw=lambda i, _, f=frames: f[i], audio=None)
        save_image(frames[0], directory / f"{seed}.png")
        save_image(clips.make_image(seed), directory / "images" / "photo" / f"{seed}.png")
        tables[table].append(f"{seed}.mp4,{label},{seed},wild,{fold}")
        tables["stills"].append(f"{seed}.png,{label},{seed},fight,{fold}")
        if label == "violent":
            tables["boxes"].append(f"{seed}.mp4,8,0.28,0.2,0.72,0.8")
    for name, lines in tables.items():
        (directory / f"{name}.csv").write_text("\n".join(lines))
    return Corpus(directory, directory)


@pytest.fixture(autouse=True)
def single_thread():
    """Avoid thread pools, which are many times slower when other tests occupy the cores."""
    with threadpool_limits(1):
        yield
    torch.set_flush_denormal(False)  # MotionTrainer enables it for the whole thread


@pytest.fixture
def cascade_trainer(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "FOLD_SPLITS", [CrossValidationSplit(fold) for fold in FOLDS])
    return trainer.CascadeTrainer(corpus, tmp_path, ROOT / "samples", ignore_progress)


@pytest.mark.model
def test_motion_training_writes_a_usable_model_without_the_held_out_fold(
    cascade_trainer, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "MOTION_EXAMPLE_COUNT", 72)
    monkeypatch.setattr(motion_network, "BATCH_SIZE", 8)
    for split in ("all", "fold-1", "fold-2"):  # existing models are not trained again
        shutil.copytree(BUNDLED_DIRECTORY / "offline", tmp_path / split / "offline")
    cascade_trainer.train_motion_networks()

    model = tmp_path / "fold-0" / "offline"
    assert ModelMetadata.load(tmp_path / "all" / "offline") == ModelMetadata.load(
        BUNDLED_DIRECTORY / "offline"
    )
    assert 0 < ModelMetadata.load(model).recipe["examples"] < 72
    assert {path.stem.split("-")[2] for path in tmp_path.glob("stem-features-*.pt")} == {"1", "2"}
    fight, _, harmless = cascade_trainer.corpus.clips[:3]
    scores = [vidmod.scan(clip.path, model=model).scores["violence"] for clip in (fight, harmless)]
    assert scores[0] > scores[1]


@pytest.mark.model
def test_fine_tuning_raises_the_logit_of_a_missed_fight(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(motion_network, "BATCH_SIZE", 8)
    monkeypatch.setattr(motion_trainer, "CALIBRATION_EXAMPLE_COUNT", 16)
    graph = BUNDLED_DIRECTORY / "offline" / "model.onnx"
    videos = corpus.videos + assign_folds(corpus.clips[2::3], UPLOADS)
    tuned = motion_trainer.fine_tune_network(graph, videos, {}, tmp_path, 48, ignore_progress)
    frames = (cv2.resize(draw_frame("violent", 0, i)[..., 1], (224, 224)) for i in range(4))
    window = compute_differences(list(frames))[None]
    [tuned_logit], _ = torch.nn.Sequential(*tuned)(torch.from_numpy(window))
    assert tuned_logit > Network(graph, "cpu")(window)[0].item() + 0.5


@pytest.mark.model
def test_fine_tuning_ignores_the_cached_examples_of_another_run(corpus, tmp_path, monkeypatch):
    datasets = []
    monkeypatch.setattr(motion_trainer, "CALIBRATION_EXAMPLE_COUNT", 2)
    monkeypatch.setattr(motion_trainer, "train_epoch", lambda _, d, rate: datasets.append(d) or [])
    graph = BUNDLED_DIRECTORY / "offline" / "model.onnx"
    videos = corpus.videos + assign_folds(corpus.clips[2:3], UPLOADS)
    for count in (6, 9):
        motion_trainer.fine_tune_network(graph, videos, {}, tmp_path, count, ignore_progress)
    assert list(map(len, datasets)) == [6, 9]


def run_stub_encoder(batch):
    """Return pixels as the video encoder's tokens, or projected colors as image embeddings."""
    if batch.shape[1] == TUBE_COUNT:
        return [
            np.float32(
                batch[..., :-1].reshape(1, TUBE_COUNT * FRAME_COUNT // 2, -1)[..., -TOKEN_WIDTH:]
                / 255
            )
        ]
    colors = cv2.resize(batch[0], (4, 4), interpolation=cv2.INTER_AREA).reshape(-1, 3) / 255
    rows = np.insert(np.vstack([colors.mean(axis=0), colors]), 3, 1, axis=1)
    return [np.float32([rows @ np.random.default_rng(0).normal(size=(4, 768))])]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_head_training_separates_held_out_clips_and_is_published(
    cascade_trainer, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "TITLE_CARD_COUNT", 2)
    monkeypatch.setattr(trainer, "AUGMENTED_SNIPPET_COUNTS", {"violence": 20, "harmless": 30})
    for split in ("all", "fold-0", "fold-1", "fold-2"):
        shutil.copytree(BUNDLED_DIRECTORY / "offline", tmp_path / split / "offline")
    for split in ("fold-1", "fold-2"):
        shutil.copytree(BUNDLED_DIRECTORY / "default", tmp_path / split / "default")
    for graph in (BUNDLED_DIRECTORY / "default").glob("*.onnx"):
        shutil.copy(graph, tmp_path)
    cascade_trainer.prompts = Heads.load(BUNDLED_DIRECTORY / "default").prompts
    monkeypatch.setattr(hub, "HubNetwork", lambda *_: run_stub_encoder)
    cascade_trainer.train_heads()

    model = tmp_path / "fold-0" / "default"
    scores = {
        get_category(features.clip): features.compute_score(
            Heads.load(model), ModelMetadata.load(model)
        )
        for features in cascade_trainer.clip_features
        if features.snippets and features.clip in corpus.clips[:3]
    }
    assert scores["violence"] > scores["harmless"]

    for name in ("offline", "default"):
        (figures := tmp_path / "figures" / f"{name}-out-of-fold").mkdir(parents=True)
        header = "set,category,accuracy,AUC,recall,false alarms a clip"
        (figures / "detection.csv").write_text(f"{header}\nwild,violence,1,0.98765,1,0")
    cascade_trainer.publish_models(tmp_path / "published")
    published = tmp_path / "published" / "default"
    metadata = ModelMetadata.load(published)
    assert metadata.metrics["out of fold"]["wild"]["auc"] == 0.988
    assert hash_file(published / metadata.graph) == hash_file(
        BUNDLED_DIRECTORY / "offline" / "model.onnx"
    )
    assert hash_file(published / "heads.npz")[:16] == metadata.recipe["heads"]
    assert hash_file(corpus.stills[0].path)[:16] in (published / DIGESTS_FILENAME).read_text()


def find_red_pixels(rgb):
    return (rgb[..., 0] > 200) & (rgb[..., 1] < 60)


def detect_red_square(rgb):
    if not (mask := find_red_pixels(rgb)).any():
        return np.empty(0, np.float32), np.empty((0, 4), np.float32)
    return np.float32([0.9]), np.float32([get_mask_box(mask)])


@pytest.mark.model
def test_person_network_learns_the_teachers_masks(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "detect_people", detect_red_square)
    monkeypatch.setattr(
        teacher, "segment_people", lambda rgb, boxes: [find_red_pixels(rgb)] * len(boxes)
    )
    monkeypatch.setattr(person_trainer, "STEP_COUNT", 16)
    monkeypatch.setattr(person_trainer, "BATCH_SIZE", 4)
    person_trainer.train_person_network(corpus, tmp_path, tmp_path / "model.onnx", ignore_progress)

    image = cv2.resize(draw_frame("violent", seed=99), (224, 224))
    outputs = Network(tmp_path / "model.onnx", "cpu")(image[None])
    bundled = Network(BUNDLED_DIRECTORY / "people" / "model.onnx", "cpu")(image[None])
    assert [output.shape for output in outputs] == [output.shape for output in bundled]
    [bodies], is_square = outputs[2], find_red_pixels(image[4::8, 4::8])
    assert bodies[is_square].mean() > bodies[~is_square].mean() + 0.1


def test_person_training_excludes_groups_that_masks_are_measured_on(corpus, monkeypatch):
    monkeypatch.setattr(person_trainer, "HELD_OUT_FOLDS", {"1"})
    counts = person_trainer.select_frame_counts(corpus)
    assert [counts.get(clip.path) for clip in corpus.clips] == [8, 4, 1, None, 4, 1, 8, 4, 1]
