"""`heads.npz`: the prompt embeddings and linear heads that turn encoder outputs into logits."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from vidmod.detect.networks.video_encoder import TOKEN_WIDTH
from vidmod.errors import ModelError
from vidmod.utils.arrays import Floats
from vidmod.utils.files import write_atomically

HEADS_FILE = "heads.npz"
LOGIT_SCALE = 112.7  # SigLIP 2's factor from cosine similarities to logits
# The stored keys, with the fields of `PromptEmbeddings` and of `Heads` that they hold.
_PROMPT_FIELDS = {"groups": "groups", "texts": "texts", "vectors": "vectors"}
_HEAD_FIELDS = {
    "fight": "image_head",
    "motion": "motion_weight",
    "still": "still_head",
    "sport": "sport_head",
    "where": "localization_head",
    "closer": "video_head",
    "directions": "pca_basis",
    "propose": "proposal_threshold",
}


@dataclass(frozen=True)
class PromptEmbeddings:
    """Text prompts in named groups. The group `ordinary` holds the default negative prompts."""

    groups: NDArray[np.str_]
    texts: NDArray[np.str_]
    vectors: Floats

    @cached_property
    def _by_group(self) -> dict[str, Floats]:
        scaled = LOGIT_SCALE * self.vectors.astype(np.float32)
        return {name: scaled[self.groups == name].T for name in set(self.groups.tolist())}

    def compute_logit(self, embeddings: Floats, group: str) -> Floats:
        """Return, for each of `embeddings`, the log-sum-exp of its logits over `group`."""
        logits = embeddings @ self._by_group[group]
        peak = logits.max(axis=-1)
        return np.asarray(peak + np.log(np.exp(logits - peak[..., None]).sum(axis=-1)))

    def compute_margin(self, embeddings: Floats, group: str, negative: str = "") -> Floats:
        """Return the logit of `group` less that of `negative`, `not <group>` or `ordinary`."""
        negative = negative or (f"not {group}" if f"not {group}" in self._by_group else "ordinary")
        return self.compute_logit(embeddings, group) - self.compute_logit(embeddings, negative)

    def compute_features(self, embeddings: Floats) -> Floats:
        """Return the input of the linear heads: `embeddings`, two margins and a bias term."""
        margins = [self.compute_margin(embeddings, group) for group in ("fight", "combat_sport")]
        extra = np.stack([*margins, np.ones_like(margins[0])], axis=-1)
        return np.concatenate([embeddings, extra], axis=-1)


@dataclass(frozen=True)
class Heads:
    """The weights of linear heads, each of which outputs a logit."""

    prompts: PromptEmbeddings
    image_head: Floats  # violence, from a proposal's image features
    motion_weight: Floats  # of the motion logit, which is added to the image head's
    still_head: Floats  # violence in a still image, from `prompts.compute_features`
    sport_head: Floats  # boxing or wrestling, from the same features
    localization_head: Floats  # whether a patch is in the fight, from its vector and a bias term
    video_head: Floats | None = None  # violence, from image and video features and the motion logit
    pca_basis: Floats = field(default_factory=lambda: np.empty((TOKEN_WIDTH, 0), np.float32))
    # The minimum motion logit at which the encoders run.
    proposal_threshold: Floats = field(default_factory=lambda: np.array([-2], np.float32))

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            with np.load(path := directory / HEADS_FILE) as stored:
                prompts = {name: stored[key] for key, name in _PROMPT_FIELDS.items()}
                heads = {_HEAD_FIELDS[k]: stored[k] for k in stored if k not in _PROMPT_FIELDS}
            return cls(PromptEmbeddings(**prompts), **heads)
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise ModelError(f"cannot be read: {error}", path=path, code="invalid_heads") from None

    def save(self, directory: Path) -> None:
        arrays = {key: getattr(self.prompts, name) for key, name in _PROMPT_FIELDS.items()}
        arrays |= {key: getattr(self, name) for key, name in _HEAD_FIELDS.items()}
        with write_atomically(directory / HEADS_FILE) as path, path.open("wb") as file:
            np.savez_compressed(file, **{key: a for key, a in arrays.items() if a is not None})
