"""Head refinement, on features in which one column separates fights from dances."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from vidmod.detect.models import BUNDLED_MODELS
from vidmod.detect.networks.heads import Heads
from vidmod.detect.violence.proposals import MotionProposal
from vidmod.detect.violence.settings import ViolenceSettings
from vidmod.training.cascade import refinement
from vidmod.training.cascade.mining import MinedClip, MinedExample, Quota, select_clips
from vidmod.training.data.clips import Clip
from vidmod.utils.geometry import WHOLE_FRAME

BUNDLED_HEADS = Heads.load(BUNDLED_MODELS["default"])
IMAGE_WIDTH, VIDEO_WIDTH = len(BUNDLED_HEADS.image_head), len(BUNDLED_HEADS.video_head)
BIAS_COLUMNS = [IMAGE_WIDTH // 2 - 1, IMAGE_WIDTH - 1, -2]


def create_clip(index):
    is_violent, rng = bool(index % 2), np.random.default_rng(index)
    row = rng.normal(0, 0.01, VIDEO_WIDTH).astype(np.float32)
    row[:200] += 0.05 if is_violent else -0.05
    row[BIAS_COLUMNS] = 1
    proposal = MotionProposal(WHOLE_FRAME, 1, [], None, is_contact=index % 4 < 2)
    label = "violent" if is_violent else "nonviolent"
    clip = Clip(Path(f"{index}.mp4"), label, str(index), {"set": f"set {index % 3}"})
    example = MinedExample(proposal, np.append(row[:IMAGE_WIDTH], row[-1]), row)
    return MinedClip(clip, Quota("clips", "", label, 1, 1), [example])


def test_refined_heads_reject_false_alarms_of_a_held_out_source(monkeypatch):
    monkeypatch.setattr(refinement, "CANDIDATE_VIDEO_GAINS", [1])
    video_head = np.zeros(VIDEO_WIDTH, np.float32)
    video_head[-2] = 3  # the base model flags every clip
    base = replace(BUNDLED_HEADS, image_head=np.zeros(IMAGE_WIDTH, "f4"), video_head=video_head)
    clips = [create_clip(index) for index in range(24)]
    folds = refinement.assign_source_folds(clips)
    assert folds == ["0", "1", "2"] * 8
    with threadpool_limits(1):
        refiner = refinement.HeadRefiner(clips, base, threshold=0.5)
        heads, settings = refiner.fit_model(ViolenceSettings(), held_out=["0"])
    for mined in clips[::3]:
        [example] = mined.examples
        offset = settings.fusion.contact_offset if example.proposal.is_contact else 0
        assert (example.video_row @ heads.video_head + offset > 0) == mined.is_violent
    low, high = settings.schedule.uncertain_logits
    assert low < high and (low, high) != pytest.approx(ViolenceSettings().schedule.uncertain_logits)


def test_mining_never_selects_the_test_split(tmp_path):
    rows = [f"{split}.mp4,violent,phone,{split}" for split in ("train", "test")]
    for name in ("clips", "uploads", "harmless"):
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,kind,split", *rows]))
    selected = select_clips([Quota("uploads", "phone", "violent", 9, 1)], tmp_path, Path("footage"))
    assert [clip.path for clip, _ in selected] == [Path("footage/train.mp4")]
