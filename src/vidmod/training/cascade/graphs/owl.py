"""OWL-ViT, which predicts a box for each patch and its logit for each text query."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import logit
from transformers import AutoTokenizer, OwlViTForObjectDetection

from vidmod.detect.networks import hub
from vidmod.detect.networks.object_detector import INPUT_SIZE
from vidmod.training.cascade.graphs.builder import GraphBuilder
from vidmod.utils.arrays import Floats

PATCH = 32
GRID = INPUT_SIZE // PATCH
MEAN = np.reshape([0.48145466, 0.4578275, 0.40821073], (3, 1, 1)) * 255
STD = np.reshape([0.26862954, 0.26130258, 0.27577711], (3, 1, 1)) * 255
_VISION = "owlvit.vision_model"


@torch.no_grad()
def _embed_queries(queries: Sequence[str]) -> Floats:
    tokenizer = AutoTokenizer.from_pretrained(hub.OWL.repository, revision=hub.OWL.revision)
    model = OwlViTForObjectDetection.from_pretrained(hub.OWL.repository, revision=hub.OWL.revision)
    tokens = tokenizer(list(queries), padding="max_length", max_length=16, return_tensors="pt")
    vectors = model.owlvit.text_projection(model.owlvit.text_model(**tokens).pooler_output)
    return np.asarray(torch.nn.functional.normalize(vectors))


def _compute_anchors() -> Floats:
    """Return each patch's center and size as logits, to which the box head adds its output."""
    rows, columns = np.mgrid[1 : GRID + 1, 1 : GRID + 1].reshape(2, -1)
    ones = np.ones_like(rows)
    return np.asarray(logit((np.column_stack([columns, rows, ones, ones]) / GRID + 1e-4) / 1.0002))


class ObjectDetectorGraph(GraphBuilder):
    source, input_size, epsilon = hub.OWL, INPUT_SIZE, 1e-5

    def __init__(self, queries: Sequence[str]) -> None:
        super().__init__()
        self._queries = _embed_queries(queries)

    def add_activation(self, x: str) -> str:
        return self.add_op("Mul", x, self.add_op("Sigmoid", self.add_op("Mul", x, 1.702)))

    def build_network(self, pixels: str) -> dict[str, str]:
        kernel, class_token, positions = (
            self.add_weight(f"{_VISION}.embeddings.{name}")
            for name in ("patch_embedding.weight", "class_embedding", "position_embedding.weight")
        )
        x = self.add_op("Div", self.add_op("Sub", pixels, MEAN), STD)
        x = self.add_patch_embedding(x, PATCH, kernel)
        zeros = self.add_op("Mul", self.add_slice(x, 0, 1, axis=1), 0)  # sets the batch size
        x = self.add_op("Concat", self.add_op("Add", zeros, class_token), x, axis=1)
        x = self.add_norm(self.add_op("Add", x, positions), f"{_VISION}.pre_layernorm")
        x = self.add_norm(self.add_encoder(x, f"{_VISION}.encoder"), f"{_VISION}.post_layernorm")
        patches, pooled = self.add_slice(x, 1, 1 + GRID**2, axis=1), self.add_slice(x, 0, 1, axis=1)
        x = self.add_norm(self.add_op("Mul", patches, pooled), "layer_norm")
        return {"logits": self._add_class_head(x), "boxes": self._add_box_head(x)}

    def _add_class_head(self, x: str) -> str:
        vectors, shift, scale = (
            self.add_affine(x, *self.add_parameters(f"class_head.{name}"))
            for name in ("dense0", "logit_shift", "logit_scale")
        )
        products = self.add_matmul(vectors, self.add_const(self._queries))
        cosines = self.add_op("Div", products, self.add_int_op("ReduceL2", vectors, -1))
        scale = self.add_op("Add", self.add_op("Elu", scale), 1)
        return self.add_op("Mul", self.add_op("Add", cosines, shift), scale)

    def _add_box_head(self, x: str) -> str:
        """Predict each box's center and size, in fractions of the image."""
        for name in ("dense0", "dense1"):
            x = self.add_op("Gelu", self.add_affine(x, *self.add_parameters(f"box_head.{name}")))
        x = self.add_affine(x, *self.add_parameters("box_head.dense2"))
        return self.add_op("Sigmoid", self.add_op("Add", x, _compute_anchors()))
