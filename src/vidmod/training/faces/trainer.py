"""The training procedure of the face network. Its only labels are the teacher's."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from vidmod.detect.faces.network import INPUT_MULTIPLE
from vidmod.training.faces.augmentation import LabeledImage, MosaicSampler
from vidmod.training.faces.student import FaceStudent, compute_loss
from vidmod.training.faces.teacher import FaceTeacher
from vidmod.training.mobilenet import freeze_depthwise
from vidmod.training.onnx_export import export_onnx
from vidmod.utils.progress import Progress

STEP_COUNT, WARMUP_STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 6_600, 300, 8, 3e-3


def train_face_network(
    image_paths: Sequence[Path],
    teacher_path: Path,
    progress: Progress,
    step_count: int = STEP_COUNT,
) -> bytes:
    """Distill the graph at `teacher_path` on `image_paths`, and return the student's ONNX graph."""
    teacher, images = FaceTeacher(teacher_path), []
    for index, path in enumerate(image_paths):
        progress("Labeling", index, len(image_paths))
        rgb = np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB), np.uint8)
        images.append(LabeledImage(rgb, teacher.label_image(rgb)))

    torch.manual_seed(0)
    student, sampler = FaceStudent(), MosaicSampler(images, np.random.default_rng(0))
    student.train().stem.eval()
    parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP_STEP_COUNT, 1 - step / step_count)
    )
    with freeze_depthwise(student):
        for step in range(step_count):
            progress("Distilling", step, step_count)
            if step > WARMUP_STEP_COUNT:
                sampler.mine_hard_negatives(student.predict_scores)
            optimizer.zero_grad()
            compute_loss(student, [sampler.sample_mosaic() for _ in range(BATCH_SIZE)]).backward()
            optimizer.step()
            scheduler.step()
    return export_student(student)


def export_student(student: FaceStudent) -> bytes:
    sides = {axis: INPUT_MULTIPLE * torch.export.Dim(f"cells_{axis}", max=256) for axis in (1, 2)}
    return export_onnx(student, (64, 96, 3), sides, input_names=["rgb"], output_names=["cells"])
