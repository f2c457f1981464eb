"""Builds 8-bit vision transformers whose weights are references into a downloaded checkpoint."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from vidmod.detect.networks import hub
from vidmod.detect.networks.runtime import Network
from vidmod.utils.arrays import Floats
from vidmod.utils.files import write_atomically

WIDTH, HEAD_WIDTH, LAYERS = 768, 64, 12
SMOOTHQUANT_ALPHA = 0.8  # the fraction of the activations' range that is migrated to the weights
OUTLIER_COUNT = 16  # channels of an MLP that stay in floating point, if it has outliers
OUTLIER_RATIO = 5  # of its largest activation to that of the remaining channels


class GraphBuilder(ABC):
    """A subclass selects a checkpoint. The `add_` methods take and return ONNX value names."""

    source: ClassVar[hub.HubCheckpoint]
    input_size: ClassVar[int]
    epsilon: ClassVar[float]
    width: ClassVar[int] = WIDTH

    def __init__(self) -> None:
        self._checkpoint = self.source.download_checkpoint()
        with self._checkpoint.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            self._header, self._data_offset = json.loads(file.read(length)), 8 + length
        # The minimum and maximum of each channel, by the name of a linear layer's input.
        self._ranges: dict[str, Floats] = {}

    @abstractmethod
    def build_network(self, pixels: str) -> dict[str, str]:
        """Add the layers that follow `pixels` (0 to 255), and return the outputs by name."""

    @abstractmethod
    def add_activation(self, x: str) -> str: ...

    def get_input_shape(self) -> tuple[int, ...]:
        """Return a static shape: batching is no faster, and a dynamic shape is 20% slower."""
        return 1, self.input_size, self.input_size, 3

    def add_preprocessing(self, pixels: str) -> str:
        return self.add_op("Transpose", pixels, perm=(0, 3, 1, 2))

    def write_quantized(self, path: Path, inputs: Iterable[NDArray[np.uint8]]) -> None:
        """Write the graph to `path`, calibrated on the floating-point activations of `inputs`."""
        float_path = self.source.download_weights().with_name("calibration.onnx")
        names = self._write_graph(float_path, calibrating=True)
        network = Network(float_path, "cpu")
        float_path.unlink()
        for sample in inputs:
            for name, [values] in zip(names, network(sample[None]), strict=True):
                values = np.vstack([values, self._ranges.get(name, values[:1])])
                self._ranges[name] = np.stack([values.min(axis=0), values.max(axis=0)])
        self._write_graph(path, calibrating=False)

    def _write_graph(self, path: Path, *, calibrating: bool) -> list[str]:
        """Write the graph and return its outputs, which are the linear inputs if `calibrating`."""
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: dict[str, onnx.TensorProto] = {}
        self._linear_inputs: list[str] = []
        self._names = (f"t{index}" for index in count())
        pixels = self.add_op("Cast", "rgb", to=TensorProto.FLOAT)
        results = self.build_network(self.add_preprocessing(pixels))
        named = [self.add_op("Identity", value, name=name) for name, value in results.items()]
        outputs = self._linear_inputs if calibrating else named
        graph = helper.make_graph(
            self._nodes,
            self.source.repository,
            [helper.make_tensor_value_info("rgb", TensorProto.UINT8, self.get_input_shape())],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            list(self._tensors.values()),
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(model.SerializeToString())
        return outputs

    def add_op(self, op_type: str, *inputs: ArrayLike, name: str = "", **attributes: Any) -> str:
        """Add a node. Each of `inputs` that is not a value name becomes a float32 constant."""
        names = [x if isinstance(x, str) else self.add_const(x) for x in inputs]
        name = name or next(self._names)
        self._nodes.append(helper.make_node(op_type, names, [name], **attributes))
        return name

    def add_const(self, value: ArrayLike, dtype: type = np.float32) -> str:
        name = next(self._names)
        self._tensors[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def _locate_tensor(self, name: str) -> tuple[list[int], int, int]:
        start, end = self._header[name]["data_offsets"]
        return self._header[name]["shape"], self._data_offset + start, end - start

    def add_weight(self, name: str) -> str:
        shape, start, length = self._locate_tensor(name)
        offset = sum(
            len(range(span.start, min(span.stop, start))) for span in self.source.byte_ranges
        )
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", hub.WEIGHTS_FILE), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        self._tensors[name] = tensor
        return name

    def add_parameters(self, name: str) -> tuple[str, str]:
        return self.add_weight(f"{name}.weight"), self.add_weight(f"{name}.bias")

    def read_tensor(self, name: str) -> Floats:
        shape, start, _ = self._locate_tensor(name)
        return np.memmap(self._checkpoint, np.float32, "r", start, tuple(shape))

    def add_reshape(self, x: str, *shape: int) -> str:
        """Reshape `x`. A 0 in `shape` keeps that dimension."""
        return self.add_int_op("Reshape", x, *shape)

    def add_int_op(self, op_type: str, x: str, *values: int) -> str:
        return self.add_op(op_type, x, self.add_const(values, np.int64))

    def add_slice(self, x: str, start: int, stop: int, axis: int = 0) -> str:
        bounds = (self.add_const([n], np.int64) for n in (start, stop, axis))
        return self.add_op("Slice", x, *bounds)

    def add_norm(self, x: str, layer: str) -> str:
        parameters = self.add_parameters(layer)
        return self.add_op("LayerNormalization", x, *parameters, epsilon=self.epsilon)

    def add_matmul(self, x: str, weight: str) -> str:
        return self.add_op("MatMul", x, self.add_op("Transpose", weight, perm=(1, 0)))

    def add_affine(self, x: str, weight: str, bias: str) -> str:
        return self.add_op("Add", self.add_matmul(x, weight), bias)

    def add_linear(self, x: str, *layers: str, excluded: Sequence[int] = ()) -> list[str]:
        """Apply each of `layers` to `x`; once calibrated, in 8 bits without `excluded` channels."""
        x = self.add_op("Identity", x, name=f"{layers[0]}.input")
        self._linear_inputs.append(x)
        if x in self._ranges:
            return self._add_smoothquant(x, layers, list(excluded))
        return [self.add_affine(x, *self.add_parameters(layer)) for layer in layers]

    def _add_smoothquant(self, x: str, layers: Sequence[str], excluded: list[int]) -> list[str]:
        """Apply SmoothQuant: divide each channel of `x` by a factor, and multiply its weights.

        The tokens become an image of one row, and each layer a 1x1 convolution of it. Without
        VNNI, OpenVINO runs that twice as fast as the same matrix product.
        """
        ranges, alpha = self._ranges[x], SMOOTHQUANT_ALPHA
        peaks = np.max([abs(self.read_tensor(f"{n}.weight")).max(axis=0) for n in layers], axis=0)
        factors = abs(ranges).max(axis=0).clip(1e-3) ** alpha / peaks ** (1 - alpha)
        inverse = 1 / factors
        inverse[excluded] = factors[excluded] = 0
        low, high = (ranges[0] * inverse).min(), (ranges[1] * inverse).max()
        scale = (high - low) / 255
        zero_point = round(-low / scale)
        x = self.add_int_op("Unsqueeze", self.add_op("Mul", x, inverse), 1)
        x = self.add_op("Transpose", x, perm=(0, 3, 1, 2))
        x = self._add_qdq(x, scale, zero_point, np.uint8)
        return [self._add_quantized_conv(x, zero_point * scale, layer, factors) for layer in layers]

    def _add_quantized_conv(self, x: str, offset: float, layer: str, factors: Floats) -> str:
        """Fold the `offset` of `x` into the bias, which OpenVINO would do at every start."""
        weight, bias = self.add_parameters(layer)
        scaled = self.read_tensor(weight) * factors
        scales = abs(scaled).max(axis=1) / 127
        correction = offset * scales * np.round(scaled / scales[:, None]).sum(axis=1)
        kernel = self.add_int_op("Unsqueeze", self.add_op("Mul", weight, factors), 2, 3)
        kernel = self._add_qdq(kernel, scales, np.zeros(len(scales)), np.int8)
        x = self.add_op("Conv", x, kernel, self.add_op("Sub", bias, correction))
        return self.add_int_op("Squeeze", self.add_op("Transpose", x, perm=(0, 2, 3, 1)), 1)

    def _add_qdq(self, x: str, scale: ArrayLike, zero_point: ArrayLike, dtype: type) -> str:
        """Quantize `x` and dequantize it with zero point 0, which adds `zero_point * scale`."""
        scale, zeros = self.add_const(scale), self.add_const(np.zeros_like(zero_point), dtype)
        x = self.add_op("QuantizeLinear", x, scale, self.add_const(zero_point, dtype), axis=0)
        return self.add_op("DequantizeLinear", x, scale, zeros, axis=0)

    def _find_outliers(self, layer: str) -> list[int]:
        """Return the input channels of `layer` whose range would leave the others no precision."""
        if (ranges := self._ranges.get(f"{layer}.input")) is None:
            return []
        peaks = abs(ranges).max(axis=0)
        *outliers, next_largest = np.argsort(-peaks)[: OUTLIER_COUNT + 1]
        return sorted(outliers) if peaks.max() > OUTLIER_RATIO * peaks[next_largest] else []

    def add_mlp(self, x: str, name: str, norm: str) -> str:
        """Add the layer normalization `norm` and the MLP `name`, with a residual connection."""
        normalized, outliers = self.add_norm(x, norm), self._find_outliers(f"{name}.fc2")
        [hidden] = self.add_linear(normalized, f"{name}.fc1")
        [result] = self.add_linear(self.add_activation(hidden), f"{name}.fc2", excluded=outliers)
        if outliers:
            indices = self.add_const(outliers, np.int64)
            first = (self.add_op("Gather", p, indices) for p in self.add_parameters(f"{name}.fc1"))
            second = self.add_op("Gather", self.add_weight(f"{name}.fc2.weight"), indices, axis=1)
            hidden = self.add_activation(self.add_affine(normalized, *first))
            result = self.add_op("Add", result, self.add_matmul(hidden, second))
        return self.add_op("Add", x, result)

    def _split_heads(self, x: str, order: tuple[int, ...] = (0, 2, 1, 3)) -> str:
        x = self.add_reshape(x, 0, 0, self.width // HEAD_WIDTH, HEAD_WIDTH)
        return self.add_op("Transpose", x, perm=order)

    def add_attention(self, query: str, key: str, value: str) -> str:
        scaled = self.add_op("Mul", self._split_heads(query), HEAD_WIDTH**-0.5)
        logits = self.add_op("MatMul", scaled, self._split_heads(key, (0, 2, 3, 1)))
        x = self.add_op("MatMul", self.add_op("Softmax", logits, axis=-1), self._split_heads(value))
        return self.add_reshape(self.add_op("Transpose", x, perm=(0, 2, 1, 3)), 0, 0, self.width)

    def add_patch_embedding(self, pixels: str, size: int, *kernel: str) -> str:
        x = self.add_op("Conv", pixels, *kernel, strides=(size, size))
        return self.add_op("Transpose", self.add_reshape(x, 0, WIDTH, -1), perm=(0, 2, 1))

    def add_encoder(self, x: str, name: str) -> str:
        for layer in (f"{name}.layers.{index}" for index in range(LAYERS)):
            projections = [f"{layer}.self_attn.{part}_proj" for part in "qkv"]
            normalized = self.add_norm(x, f"{layer}.layer_norm1")
            attended = self.add_attention(*self.add_linear(normalized, *projections))
            x = self.add_op("Add", x, *self.add_linear(attended, f"{layer}.self_attn.out_proj"))
            x = self.add_mlp(x, f"{layer}.mlp", f"{layer}.layer_norm2")
        return x
