"""A user's labeled images, which raise or lower the logits of similar ones.

`adapt` stores an example among a model's prompts, as its embedding times its weight.
"""

import numpy as np

from vidmod.detect.networks.heads import PromptEmbeddings
from vidmod.utils.arrays import Floats


def get_example_group(category: str, *, is_positive: bool) -> str:
    return f"{'positive' if is_positive else 'negative'} examples of {category}"


def compute_kernel(vectors: Floats, examples: Floats, min_similarity: float) -> Floats:
    """Return how much each of the unit vectors `examples` affects each of `vectors`, up to 1."""
    return np.asarray((vectors @ examples.T - min_similarity).clip(0) / (1 - min_similarity))


class LabeledExamples:
    """The examples of `category` in `prompts`. There may be none."""

    def __init__(self, prompts: PromptEmbeddings, category: str, min_similarity: float) -> None:
        self._min_similarity = min_similarity
        is_positive = prompts.groups == get_example_group(category, is_positive=True)
        mask = is_positive | (prompts.groups == get_example_group(category, is_positive=False))
        scaled = prompts.vectors[mask].astype(np.float32)
        norms = np.linalg.norm(scaled, axis=1)
        self._vectors = scaled / norms[:, None]
        self._weights = np.where(is_positive[mask], norms, -norms)

    def compute_offset(self, vectors: Floats) -> Floats:
        """Return the term that is added to the logit of each of the embeddings `vectors`."""
        kernel = compute_kernel(vectors, self._vectors, self._min_similarity)
        return np.asarray(kernel @ self._weights)
