"""Embeds text prompts with SigLIP 2's text encoder, which inference does not need."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import yaml
from transformers import AutoTokenizer, SiglipTextModel

from vidmod.detect.networks import hub
from vidmod.detect.networks.heads import PromptEmbeddings
from vidmod.detect.zero_shot.classifier import HARD_NEGATIVE_GROUP
from vidmod.errors import ModelError
from vidmod.training.quiet import silence_transformers


def load_builtin_prompts() -> dict[str, list[str]]:
    """Return the prompts of prompts.yaml by group, with its templates expanded."""
    path = Path(__file__).with_name("prompts.yaml")
    groups: dict[str, list[str]] = yaml.safe_load(path.read_bytes())
    art = [f"a {style} of {x}" for x in groups.pop("drawn") for style in ("painting", "cartoon")]
    people, others = ([f"a photo of {x}" for x in groups[name]] for name in ("people", "ordinary"))
    ordinary = people + others + art
    hard = [f"a photo of {x}" for x in groups[HARD_NEGATIVE_GROUP]]
    negatives = {n: ordinary + hard + groups[n] for n in groups if n.startswith("not ")}
    return groups | negatives | {"people": people, "ordinary": ordinary, HARD_NEGATIVE_GROUP: hard}


@silence_transformers()
def embed_prompts(groups: Mapping[str, Sequence[str]]) -> PromptEmbeddings:
    source = hub.SIGLIP
    source.download_checkpoint()
    try:
        tokenizer = AutoTokenizer.from_pretrained(source.repository, revision=source.revision)
        encoder = SiglipTextModel.from_pretrained(source.repository, revision=source.revision)
    except OSError as error:
        detail = "its text encoder could not be downloaded"
        raise ModelError(detail, path=source.repository, code="download_failed") from error
    names, texts = zip(*((name, text) for name in groups for text in groups[name]), strict=True)
    # The encoder was trained on lower-case text, padded to this length.
    tokens = tokenizer(
        [text.lower() for text in texts],
        padding="max_length",
        max_length=64,
        truncation=True,
        return_tensors="pt",
    ).input_ids
    with torch.no_grad():
        vectors = torch.cat([encoder(batch).pooler_output for batch in tokens.split(16)])
    embeddings = torch.nn.functional.normalize(vectors).half().numpy()
    return PromptEmbeddings(np.array(names), np.array(texts), embeddings)
