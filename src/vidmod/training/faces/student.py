"""The face network: a probability and a box for each cell of a grid with a stride of 8 pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidmod.detect.faces.network import FACE_SIZE_RANGE, STRIDE
from vidmod.training.faces.augmentation import LabeledImage, get_face_sizes
from vidmod.training.mobilenet import load_mobilenet
from vidmod.utils.arrays import Floats, Pixels

CHANNELS = 48
SCORE_RANGE = 0.12, 0.45  # the teacher's scores that map to the targets 0 and 1


def _build_block(in_channels: int, kernel_size: int) -> nn.Module:
    convolution = nn.Conv2d(in_channels, CHANNELS, kernel_size, 1, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(CHANNELS), nn.ReLU())


class FaceStudent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        backbone, stem = load_mobilenet()
        self.stem, self.early, self.middle = (
            stem[:3].requires_grad_(False),
            stem[3],
            backbone.blocks[2],
        )
        self.fine, self.coarse = _build_block(64, 1), _build_block(96, 1)
        self.neck, self.head = _build_block(CHANNELS, 3), nn.Conv2d(CHANNELS, 5, 3, 1, 1)
        self.head.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 1, 1]))
        self.to(memory_format=torch.channels_last)

    def forward(self, rgb: Tensor) -> Tensor:
        """Return per cell the probability, the center's offset and the log size, both in cells."""
        cells = self.predict_logits(rgb)
        return torch.cat([cells[..., :1].sigmoid(), cells[..., 1:]], -1)

    def predict_scores(self, rgb: Pixels) -> Floats:
        """Return each cell's probability in one image, during training."""
        with torch.no_grad():
            scores: Floats = self.eval()(torch.from_numpy(rgb[None]))[0, ..., 0].numpy()
        self.train().stem.eval()
        return np.ascontiguousarray(scores)

    def predict_logits(self, rgb: Tensor) -> Tensor:
        early = self.early(self.stem(((rgb.float() - 116) / 57).permute(0, 3, 1, 2)))
        coarse = functional.interpolate(self.coarse(self.middle(early)), scale_factor=2.0)
        cells: Tensor = self.head(self.neck(self.fine(early) + coarse))
        return cells.permute(0, 2, 3, 1)


def _build_targets(image: LabeledImage) -> Floats:
    """Return per cell the probability, its weight, the box's weight and the four box targets."""
    grid_size = len(image.rgb) // STRIDE
    cell_centers = np.mgrid[:grid_size, :grid_size][::-1].transpose(1, 2, 0) + 0.5
    targets = np.zeros((grid_size, grid_size, 7), np.float32)
    targets[..., 1] = 1
    for face, size in zip(image.faces, get_face_sizes(image.faces), strict=True):
        offsets, extent = face[:2] / STRIDE - cell_centers, face[2:4] / STRIDE
        distances = ((offsets / (extent / 5).clip(0.45)) ** 2).sum(axis=2)
        centerness = np.exp((distances.min() - distances) / 2)
        if size < 0.8 * FACE_SIZE_RANGE[0]:
            targets[centerness > 0.1, 1] = 0
            continue
        # A larger face is left to the next level of the image pyramid.
        ramp = np.interp(size / FACE_SIZE_RANGE[1], (1, 1.4), (1, 0))
        confidence = ramp * np.interp(face[4], SCORE_RANGE, (0, 1))
        probability = confidence * centerness
        is_best = (probability > targets[..., 0]) & (centerness > 0.05)
        targets[is_best, 0] = probability[is_best]
        targets[is_best, 2] = probability[is_best] / np.sqrt(centerness.sum())
        targets[is_best, 3:5], targets[is_best, 5:] = offsets[is_best], np.log(extent)
    return targets


def compute_loss(student: FaceStudent, batch: Sequence[LabeledImage]) -> Tensor:
    cells = student.predict_logits(torch.from_numpy(np.stack([image.rgb for image in batch])))
    targets = torch.from_numpy(np.stack([_build_targets(image) for image in batch]))
    logits, probabilities, box_weights = cells[..., 0], targets[..., 0], targets[..., 2]
    # The quality focal loss (Li et al., 2020), which takes soft targets.
    weights = targets[..., 1] * (logits.sigmoid() - probabilities).abs() ** 1.5
    errors = functional.binary_cross_entropy_with_logits(logits, probabilities, reduction="none")
    box_errors = (cells[..., 1:] - targets[..., 3:]).abs()
    box_errors = (box_errors[..., :2] / targets[..., 5:].exp()).sum(-1) + box_errors[..., 2:].sum(
        -1
    )
    return ((weights * errors).sum() + 0.5 * (box_weights * box_errors).sum()) / len(batch)
