"""The training procedure of the person network. Its only labels are the teachers'."""

from pathlib import Path

import numpy as np
import torch

from vidmod.detect.people.network import INPUT_SIZE
from vidmod.training.cascade.corpus import Corpus
from vidmod.training.mobilenet import freeze_depthwise
from vidmod.training.onnx_export import export_onnx
from vidmod.training.segmenter.augmentation import sample_view
from vidmod.training.segmenter.student import Student, compute_loss
from vidmod.training.segmenter.teacher import LabeledFrame, label_video
from vidmod.utils.files import write_atomically
from vidmod.utils.progress import Progress

STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 8_000, 16, 1.5e-3
HELD_OUT_FOLDS = {"3", "4"}  # of the wild fights, on which masks are tuned and measured
FRAMES_PER_CLIP = {  # by dataset and label; the default is 1
    ("wild", "violent"): 8,
    ("wild", "combat_sport"): 4,
    ("film", "violent"): 5,
    ("cctv", "violent"): 4,
    ("vioperu", "violent"): 2,
    ("violentflows", "violent"): 2,
    ("hockey", "nonviolent"): 0,
}


def select_frame_counts(corpus: Corpus) -> dict[Path, int]:
    """Return the number of frames to label per video, excluding groups that masks are tested on."""
    wild_fights = [c for c in corpus.clips if (c.columns["set"], c.label) == ("wild", "violent")]
    held_out_groups = {
        clip.group
        for clip in corpus.clips
        if (clip.columns["set"] == "cctv" and clip.path.resolve() in corpus.boxes)
        or (clip in wild_fights and clip.columns["fold"] in HELD_OUT_FOLDS)
    }
    return {
        clip.path: count
        for clip in corpus.videos
        if clip.group not in held_out_groups
        if (count := FRAMES_PER_CLIP.get((clip.columns["set"], clip.label), 1))
    }


def train_person_network(
    corpus: Corpus, work_directory: Path, output_path: Path, progress: Progress
) -> None:
    """Distill on `corpus` and write the graph to `output_path`. `work_directory` caches labels."""
    frame_counts = select_frame_counts(corpus)
    frames: list[LabeledFrame] = []
    for index, (path, count) in enumerate(frame_counts.items()):
        progress("Labeling", index, len(frame_counts))
        frames += label_video(path, count, work_directory)

    torch.manual_seed(0)
    student, rng = Student(), np.random.default_rng(0)
    student.train().stem.eval()
    parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=STEP_COUNT, pct_start=0.05
    )
    with freeze_depthwise(student):
        for step in range(STEP_COUNT):
            progress("Distilling", step, STEP_COUNT)
            optimizer.zero_grad()
            compute_loss(student, [sample_view(frames, rng) for _ in range(BATCH_SIZE)]).backward()
            optimizer.step()
            scheduler.step()
    names = {"input_names": ["rgb"], "output_names": ["probabilities", "boxes", "body_map"]}
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(export_onnx(student, (INPUT_SIZE, INPUT_SIZE, 3), **names))
