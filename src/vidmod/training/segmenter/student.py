"""The person network: a probability and a box per grid cell, and a body mask on a finer grid."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from vidmod.detect.people.network import INPUT_SIZE
from vidmod.report import WHOLE_FRAME
from vidmod.training.mobilenet import load_mobilenet
from vidmod.training.precision import autocast_cpu
from vidmod.training.segmenter.teacher import IMAGENET_MEAN, IMAGENET_STD, LabeledFrame

GRID = INPUT_SIZE // 16
CHANNELS, MASK_CHANNELS = 96, 32
_CENTERS = (np.mgrid[:GRID, :GRID][::-1].reshape(2, -1).T.astype(np.float32) + 0.5) / GRID


def _build_block(in_channels: int, kernel_size: int, out_channels: int = CHANNELS) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, 1, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


def _upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


class Student(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        backbone, stem = load_mobilenet()
        self.stem, self.middle = stem.requires_grad_(False), backbone.blocks[2]
        self.deep = nn.Sequential(backbone.blocks[3], _build_block(128, 3))
        self.neck = nn.Sequential(_build_block(2 * CHANNELS, 1), _build_block(CHANNELS, 3))
        self.box_head = nn.Conv2d(CHANNELS, 5, 3, 1, 1)
        self.coarse, self.fine = (_build_block(n, 1, MASK_CHANNELS) for n in (CHANNELS, 64))
        mask_block = _build_block(MASK_CHANNELS, 3, MASK_CHANNELS)
        self.mask_head = nn.Sequential(mask_block, nn.Conv2d(MASK_CHANNELS, 1, 1))
        self.box_head.bias = nn.Parameter(torch.full([5], -2.0))
        self.to(memory_format=torch.channels_last)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # Normalizing each channel separately would be far slower.
        pixels = rgb.float().sub_(IMAGENET_MEAN[1]).mul_(1 / IMAGENET_STD[1])
        with autocast_cpu(self.training):
            early = self.stem(pixels.permute(0, 3, 1, 2))
            middle = self.middle(early)
            features = self.neck(torch.cat([middle, _upsample_2x(self.deep(middle))], 1))
            mask_logits = self.mask_head(self.fine(early) + _upsample_2x(self.coarse(features)))
        cells = self.box_head(features.float()).flatten(2).transpose(1, 2)
        centers, distances = torch.from_numpy(_CENTERS), cells[..., 1:].sigmoid()
        boxes = torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], -1)
        return cells[..., 0].sigmoid(), boxes, mask_logits[:, 0].float().sigmoid()


def _build_mask_target(bodies: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Downsample `bodies` to the fine grid, dilating first so that thin limbs are kept."""
    dilated = cv2.dilate(bodies, np.ones((5, 5), np.uint8)).astype(np.float32) / 255
    target = cv2.resize(dilated, (2 * GRID, 2 * GRID), interpolation=cv2.INTER_AREA)
    return np.asarray(target).clip(0, 1)


def _build_box_targets(boxes: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
    """Return each cell's highest centerness among `boxes`, and the box that has it."""
    if not len(boxes):
        return np.zeros(GRID**2, np.float32), np.full((GRID**2, 4), WHOLE_FRAME, np.float32)
    half_sizes = ((boxes[:, 2:] - boxes[:, :2]) / 2).clip(1 / GRID)
    offsets = abs(_CENTERS[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2) / half_sizes
    centerness = (1.5 * (1 - offsets**2).clip(0).prod(axis=2) ** 2).astype(np.float32)
    return centerness.max(axis=1).clip(0, 1), boxes[centerness.argmax(axis=1)]


def compute_loss(student: Student, batch: Sequence[LabeledFrame]) -> Tensor:
    rows = [(v.rgb, *_build_box_targets(v.boxes), _build_mask_target(v.bodies)) for v in batch]
    rgb, centerness, boxes, masks = (torch.from_numpy(np.stack(x)) for x in zip(*rows, strict=True))
    probabilities, predicted_boxes, predicted_masks = student(rgb)
    # Dividing by box size keeps a large person's many cells from outweighing a small one's few.
    weights = centerness / (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp(min=0.01).sqrt()
    box_loss: Tensor = (generalized_box_iou_loss(predicted_boxes, boxes) * weights).sum()
    center_loss = functional.binary_cross_entropy(probabilities, centerness)
    # Body cells have twice the weight, because a false negative leaves a person visible.
    mask_loss = functional.binary_cross_entropy(predicted_masks, masks, 1 + masks)
    return 3 * center_loss + box_loss / weights.sum().clamp(min=1) + 3 * mask_loss
