"""SigLIP 2's image encoder, which outputs an embedding of the image and one of each patch."""

from vidmod.detect.networks import hub
from vidmod.detect.networks.motion import INPUT_SIZE
from vidmod.training.cascade.graphs.builder import WIDTH, GraphBuilder

PATCH = 16
_INPUT, _HEAD = "vision_model.embeddings", "vision_model.head"


class ImageEncoderGraph(GraphBuilder):
    source, input_size, epsilon = hub.SIGLIP, INPUT_SIZE, 1e-6

    def add_activation(self, x: str) -> str:
        return self.add_op("Gelu", x, approximate="tanh")

    def build_network(self, pixels: str) -> dict[str, str]:
        x = self.add_op("Sub", self.add_op("Div", pixels, 127.5), 1)
        x = self.add_patch_embedding(x, PATCH, *self.add_parameters(f"{_INPUT}.patch_embedding"))
        x = self.add_op("Add", x, self.add_weight(f"{_INPUT}.position_embedding.weight"))
        x = self.add_encoder(x, "vision_model.encoder")
        return {"embeddings": self._add_pooling(self.add_norm(x, "vision_model.post_layernorm"))}

    def _add_pooling(self, tokens: str) -> str:
        def add_projection(x: str, index: int) -> str:
            packed = [self.add_weight(f"{_HEAD}.attention.in_proj_{n}") for n in ("weight", "bias")]
            parameters = (self.add_slice(p, WIDTH * index, WIDTH * (index + 1)) for p in packed)
            return self.add_affine(x, *parameters)

        probe, value = self.add_weight(f"{_HEAD}.probe"), add_projection(tokens, 2)
        pooled = self.add_attention(add_projection(probe, 0), add_projection(tokens, 1), value)
        # Row 0 is the pooled output. Each other row is the output of attending to one patch only.
        rows = self.add_op("Concat", pooled, value, axis=1)
        [rows] = self.add_linear(rows, f"{_HEAD}.attention.out_proj")
        return self.add_mlp(rows, f"{_HEAD}.mlp", f"{_HEAD}.layernorm")
