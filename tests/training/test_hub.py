import pytest
import torch
import transformers

from tests.training.helpers import draw_scene, run_cli
from vidmod import scan
from vidmod.detect.frame_classifier import FrameModel, preprocess_frame
from vidmod.detect.models import Model
from vidmod.media import Frame, save_image

pytestmark = pytest.mark.slow

TIMM = "timm/resnet18.tv_in1k"


def save_tiny_vit(directory, model_class):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    config = transformers.ViTConfig(**sizes, initializer_range=0.2, id2label={0: "ok", 1: "NSFW"})
    model_class(config).save_pretrained(directory)
    transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.5, 0.9]).save_pretrained(directory)
    return directory


def test_imported_transformers_model_scores_the_mapped_category(tmp_path):
    source = save_tiny_vit(tmp_path / "vit", transformers.ViTForImageClassification)
    command = ["import-model", source, "-o", tmp_path / "model"]
    assert "labels: ok, NSFW" in run_cli(*command).err
    assert run_cli(*command, "--category", "nsfw=explicit_nudity").status == 0

    image = preprocess_frame(Frame.from_array(draw_scene(0, True)), 32)
    save_image(image, tmp_path / "in.png")
    inputs = transformers.AutoImageProcessor.from_pretrained(source)(image, return_tensors="pt")
    logits = transformers.AutoModelForImageClassification.from_pretrained(source)(**inputs).logits
    report = scan(tmp_path / "in.png", model=tmp_path / "model", threshold=0.01)
    assert report.scores == pytest.approx({"nudity": logits.softmax(1)[0, 1].item()}, abs=0.02)
    assert report.verdict == "flagged"
    imported, default = (Model.find(m).metadata.settings for m in (tmp_path / "model", "default"))
    assert (imported.sampling, imported.views) == (default.sampling, default.views)


@pytest.mark.model
def test_imported_timm_model_keeps_its_preprocessing(tmp_path):
    assert run_cli("import-model", TIMM, "-o", tmp_path, "--category", "rifle=weapons").status == 0
    model = FrameModel(tmp_path)
    assert (model.metadata.input_size, model.categories) == (224, ["weapons"])
    assert model.metadata.mean + model.metadata.std == (0.485, 0.456, 0.406, 0.229, 0.224, 0.225)
    assert model.predict_frame(
        Frame.from_array(draw_scene(0, True))
    ).probabilities.sum() == pytest.approx(1, abs=0.02)


def test_model_without_a_trained_head_is_rejected(tmp_path):
    source = save_tiny_vit(tmp_path / "vit", transformers.ViTModel)
    result = run_cli("import-model", source, "-o", tmp_path / "model", "--category", "nsfw=nudity")
    assert result.status == 1 and "not a trained classifier" in result.err
