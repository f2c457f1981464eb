"""Mines a base model's hard examples, within a small budget of encoder runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidmod.detect.cascade import CascadeModel
from vidmod.detect.violence.proposals import MotionProposal
from vidmod.training.cascade.corpus import get_category, read_restored_clips, sample_clips
from vidmod.training.cascade.feature_cache import FeatureCache
from vidmod.training.data.clips import Clip, read_clips
from vidmod.utils.arrays import Floats

MIN_MOTION_LOGIT = -1.5
SECONDS_PER_EXAMPLE = 2.6
# In a harmless clip, lower image logits skip the video encoder, and then the clip's other examples.
MIN_VIDEO_LOGIT, MIN_HARD_LOGIT = -3, -4


class Quota(NamedTuple):
    """The first `max_seconds` of `clip_count` clips, whose `kind` or else `set` is `kind`."""

    table: str
    kind: str
    label: str
    clip_count: int
    max_seconds: int
    detects_contact: bool = False


@dataclass(frozen=True)
class MinedExample:
    proposal: MotionProposal
    image_row: Floats  # the input of the image head, then the motion logit
    video_row: Floats | None  # the input of the video head


@dataclass(frozen=True)
class MinedClip:
    clip: Clip
    quota: Quota
    examples: list[MinedExample]

    @property
    def source(self) -> str:
        """The source video of an uploaded fight or a staged scene, or else the collection."""
        columns = self.clip.columns
        if self.quota.table != "uploads":
            return columns["set"]
        if self.is_violent or self.quota.detects_contact:
            return self.clip.group
        return f"{columns['source_repo']} {columns['kind']}"

    @property
    def is_violent(self) -> bool:
        return get_category(self.clip) == "violence"


def select_clips(
    quotas: Sequence[Quota], data_directory: Path, footage_directory: Path
) -> Iterator[tuple[Clip, Quota]]:
    """Yield the clips of each of `quotas`. None is from the `test` split."""
    tables = {"clips": read_clips(data_directory / "clips.csv")} | {
        name: read_restored_clips(data_directory / f"{name}.csv", footage_directory)
        for name in ("uploads", "harmless")
    }
    for quota in quotas:
        clips = (
            clip
            for clip in tables[quota.table]
            if clip.columns.get("split") != "test"
            and (clip.columns.get("kind") or clip.columns["set"]) == quota.kind
            and clip.label == quota.label
        )
        yield from ((clip, quota) for clip in sample_clips(clips, quota.clip_count))


def _select_proposals(cache: FeatureCache, quota: Quota) -> list[MotionProposal]:
    """Return each contact, and then the strongest motion of the snippets that have the most."""
    snippets = [[p for p in proposals if p.cams] for _, proposals in cache.snippets]
    strongest = [max(each, key=lambda p: p.logit) for each in snippets if each]
    strongest = [p for p in strongest if p.logit >= MIN_MOTION_LOGIT and not p.is_contact]
    seconds = max((p.time for each in snippets for p in each), default=0)
    # The base model was trained on the other tables, so they have few hard examples.
    count = math.ceil(seconds / SECONDS_PER_EXAMPLE) if quota.table == "uploads" else 1
    contacts = [proposal for each in snippets for proposal in each if proposal.is_contact]
    return contacts + sorted(strongest, key=lambda p: -p.logit)[: 1 if contacts else count]


def mine_clip(clip: Clip, quota: Quota, model: CascadeModel, cache_directory: Path) -> MinedClip:
    """Encode the proposals of `clip` that are most likely to be a fight or to resemble one."""
    cache = FeatureCache(clip.path, model, cache_directory, quota.max_seconds)
    mined, heads = MinedClip(clip, quota, []), model.heads
    for proposal in _select_proposals(cache, quota):
        features, video_row = cache.extract_image_features(proposal), None
        image_row = np.append(features, np.float32(proposal.logit))
        logit = image_row @ np.append(heads.image_head, heads.motion_weight)
        is_required = mined.is_violent or proposal.is_contact
        if is_required or logit > MIN_VIDEO_LOGIT:
            video_features = cache.extract_video_features(proposal)
            video_row = np.concatenate([features, video_features, image_row[-1:]])
        mined.examples.append(MinedExample(proposal, image_row, video_row))
        if not is_required and logit < MIN_HARD_LOGIT:
            break
    return mined
