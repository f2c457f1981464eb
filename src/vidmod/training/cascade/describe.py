"""Adds a zero-shot category to the default model."""

import re
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from vidmod.detect.networks.heads import Heads, PromptEmbeddings
from vidmod.detect.zero_shot.classifier import HARD_NEGATIVE_GROUP
from vidmod.errors import UsageError
from vidmod.options.categories import BLOCKLIST, CATEGORIES
from vidmod.training.cascade.model_directory import load_base_model, save_derived_model
from vidmod.training.cascade.prompts import embed_prompts

MAX_NEGATIVE_SIMILARITY = 0.92  # the cosine above which a prompt is a synonym of a description
DESCRIBED_THRESHOLD, DESCRIBED_REVIEW_THRESHOLD = 0.5, 0.2
RESERVED_NAMES = {"all", "none", "manual", "explicit_nudity", BLOCKLIST, *CATEGORIES}


def append_category(old: PromptEmbeddings, new: PromptEmbeddings) -> PromptEmbeddings:
    """Return `old`, the single group of `new`, and that group's negative prompts."""
    # The category needs its own negative prompts: "a dog" cannot be a negative for dogs.
    is_synonym = (old.vectors.astype(float) @ new.vectors.T).max(axis=1) > MAX_NEGATIVE_SIMILARITY
    mask = np.isin(old.groups, ["ordinary", HARD_NEGATIVE_GROUP]) & ~is_synonym
    negatives = PromptEmbeddings(
        np.full(mask.sum(), f"not {new.groups[0]}"), old.texts[mask], old.vectors[mask]
    )
    return PromptEmbeddings(
        *map(np.concatenate, zip(*map(astuple, (old, new, negatives)), strict=True))
    )


def add_category(
    name: str, descriptions: Sequence[str], output_directory: Path, model: str | Path = "default"
) -> None:
    """Copy `model` to `output_directory`, with a category `name` that matches `descriptions`."""
    base = load_base_model(model, output_directory)
    heads = Heads.load(base.directory)
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        detail = f"{name!r}: a category's name consists of lower-case letters, digits and _"
        raise UsageError(detail, code="invalid_category_name")
    if name in {*base.categories, *heads.prompts.groups, *RESERVED_NAMES}:
        raise UsageError(f"{name!r} is already in use; choose another name", code="category_exists")
    if not all(description.strip() for description in descriptions):
        raise UsageError("a description is empty", code="empty_description")

    prompts = append_category(heads.prompts, embed_prompts({name: descriptions}))
    save_derived_model(
        base,
        output_directory,
        replace(heads, prompts=prompts),
        {name: list(descriptions)},
        thresholds=base.metadata.thresholds | {name: DESCRIBED_THRESHOLD},
        doubts=base.metadata.doubts | {name: DESCRIBED_REVIEW_THRESHOLD},
        unvalidated=[*base.metadata.unvalidated, name],
    )
