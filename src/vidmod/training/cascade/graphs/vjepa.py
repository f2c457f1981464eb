"""The first layers of V-JEPA 2's encoder, on a subset of patch tubes with their grid positions."""

import numpy as np
from onnx import TensorProto

from vidmod.detect.networks.video_encoder import (
    FRAME_COUNT,
    GRID_SIZE,
    PATCH_SIZE,
    TOKEN_WIDTH,
    TUBE_COUNT,
    VJEPA,
)
from vidmod.training.cascade.graphs.builder import HEAD_WIDTH, GraphBuilder

LAYERS = 20  # of 24; depth helps more than extra tubes, but the last layers add no accuracy
PAIRS = FRAME_COUNT // 2
TOKEN_SIZE = 3 * 2 * PATCH_SIZE**2  # input values per token
TUBE_SIZE = PAIRS * TOKEN_SIZE
MEAN = np.repeat([0.485, 0.456, 0.406], TOKEN_SIZE // 3) * 255
STD = np.repeat([0.229, 0.224, 0.225], TOKEN_SIZE // 3) * 255
FREQUENCIES = np.tile(10000 ** -(np.arange(10) / 10), 2)  # of the rotary embedding, per axis


class VideoEncoderGraph(GraphBuilder):
    source, epsilon, width = VJEPA, 1e-6, TOKEN_WIDTH

    def get_input_shape(self) -> tuple[int, ...]:
        return 1, TUBE_COUNT, TUBE_SIZE + 1

    def add_activation(self, x: str) -> str:
        return self.add_op("Gelu", x)

    def add_preprocessing(self, pixels: str) -> str:
        return pixels

    def build_network(self, pixels: str) -> dict[str, str]:
        positions = self.add_slice(pixels, TUBE_SIZE, TUBE_SIZE + 1, axis=2)
        self._rotation = self._add_rope_tables(self.add_op("Cast", positions, to=TensorProto.INT32))
        x = self.add_reshape(self.add_slice(pixels, 0, TUBE_SIZE, axis=2), 1, -1, TOKEN_SIZE)
        x = self.add_op("Div", self.add_op("Sub", x, MEAN), STD)
        kernel, bias = self.add_parameters("encoder.embeddings.patch_embeddings.proj")
        x = self.add_affine(x, self.add_reshape(kernel, self.width, TOKEN_SIZE), bias)
        for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
            attended = self._add_self_attention(self.add_norm(x, f"{layer}.norm1"), layer)
            x = self.add_mlp(self.add_op("Add", x, attended), f"{layer}.mlp", f"{layer}.norm2")
        ones = np.ones(self.width)
        return {"tokens": self.add_op("LayerNormalization", x, ones, epsilon=self.epsilon)}

    def _add_rope_tables(self, positions: str) -> list[str]:
        """Look up the rotary embedding's cosine and sine for the tokens at `positions`."""
        row, column, time = np.mgrid[:GRID_SIZE, :GRID_SIZE, :PAIRS].reshape(
            3, GRID_SIZE * GRID_SIZE, PAIRS, 1
        )
        angles = np.concatenate([axis * FREQUENCIES for axis in (time, row, column)], axis=2)
        angles = np.pad(angles, [(0, 0), (0, 0), (0, HEAD_WIDTH - angles.shape[2])])
        tables = (self.add_op("Gather", f(angles), positions) for f in (np.cos, np.sin))
        return [self.add_reshape(table, 1, -1, 1, HEAD_WIDTH) for table in tables]

    def _add_rope(self, x: str) -> str:
        x, (cosine, sine) = self.add_reshape(x, 0, 0, -1, HEAD_WIDTH), self._rotation
        quarter_turn = np.kron(np.eye(HEAD_WIDTH // 2), [[0, 1], [-1, 0]])
        rotated = self.add_op("Mul", self.add_op("MatMul", x, quarter_turn), sine)
        x = self.add_op("Add", self.add_op("Mul", x, cosine), rotated)
        return self.add_reshape(x, 0, 0, -1)

    def _add_self_attention(self, x: str, layer: str) -> str:
        names = (f"{layer}.attention.{part}" for part in ("query", "key", "value"))
        query, key, value = self.add_linear(x, *names)
        attended = self.add_attention(self._add_rope(query), self._add_rope(key), value)
        return self.add_linear(attended, f"{layer}.attention.proj")[0]
