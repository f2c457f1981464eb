"""Labels frames for distillation: DETR detects people, and SAM 2 segments them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DetrForObjectDetection, Sam2Config, Sam2Model

from vidmod import media
from vidmod.media.geometry import get_slices
from vidmod.training.precision import CPU_DTYPE, autocast_cpu
from vidmod.training.quiet import silence_transformers
from vidmod.utils.files import hash_file, write_atomically

DETR, DETR_REVISION = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
SAM, SAM_REVISION = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
COCO_PERSON_CLASS = 1
CONFIDENT_PROBABILITY = 0.5
MIN_PROBABILITY = 0.12  # for a partial mask, since DETR gives occluded people low probabilities
MAX_MASK_COUNT = 20  # per frame
DETR_PIXEL_COUNT, SAM_SIZE = 125_000, 384
IMAGENET_MEAN, IMAGENET_STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


@dataclass(frozen=True)
class LabeledFrame:
    rgb: NDArray[np.uint8]
    boxes: NDArray[np.float32]  # a row per person, in fractions of the frame
    bodies: NDArray[np.uint8]  # per pixel, the confidence that it is a person's, up to 255


@cache
@silence_transformers()
def _load_detr() -> torch.nn.Module:
    model = DetrForObjectDetection.from_pretrained(DETR, revision=DETR_REVISION)
    return model.eval().to(memory_format=torch.channels_last)


@cache
@silence_transformers()
def _load_sam() -> torch.nn.Module:
    config = Sam2Config.from_pretrained(SAM, revision=SAM_REVISION)
    config.vision_config.backbone_feature_sizes = [[SAM_SIZE // step] * 2 for step in (4, 8, 16)]
    config.prompt_encoder_config.image_size = SAM_SIZE
    return Sam2Model.from_pretrained(SAM, revision=SAM_REVISION, config=config).eval().to(CPU_DTYPE)


def _normalize_image(rgb: NDArray[np.generic]) -> torch.Tensor:
    normalized = (rgb - np.array(IMAGENET_MEAN)) / IMAGENET_STD
    return torch.from_numpy(normalized)[None].float().permute(0, 3, 1, 2)


@torch.inference_mode()
def detect_people(
    rgb: NDArray[np.uint8], pixel_count: int = DETR_PIXEL_COUNT
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the probabilities and boxes of the people in `rgb` that reach MIN_PROBABILITY."""
    scale = (pixel_count / (rgb.shape[0] * rgb.shape[1])) ** 0.5
    with autocast_cpu():
        outputs = _load_detr()(_normalize_image(cv2.resize(rgb, None, fx=scale, fy=scale)))
    probabilities = outputs.logits[0].float().softmax(-1)[:, COCO_PERSON_CLASS].numpy()
    is_person = probabilities >= MIN_PROBABILITY
    centers, sizes = np.hsplit(outputs.pred_boxes[0].float().numpy()[is_person], 2)
    boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1)
    return probabilities[is_person], boxes


@torch.inference_mode()
def segment_people(rgb: NDArray[np.uint8], boxes: NDArray[np.float32]) -> list[NDArray[np.bool_]]:
    """Return the mask of the person in each of `boxes`, at the size of `rgb`."""
    if not len(boxes):
        return []
    pixels = _normalize_image(cv2.resize(rgb, (SAM_SIZE, SAM_SIZE))).to(CPU_DTYPE)
    prompts = torch.from_numpy(boxes[None] * SAM_SIZE)
    outputs = _load_sam()(pixels, input_boxes=prompts, multimask_output=False)
    logits = outputs.pred_masks[0, :, 0].float().numpy()
    return [cv2.resize(mask, rgb.shape[1::-1]) > 0 for mask in logits]


def label_frame(rgb: NDArray[np.uint8]) -> LabeledFrame:
    """Label `rgb`. Beyond MAX_MASK_COUNT, small or uncertain people get their box as a mask."""
    probabilities, boxes = detect_people(rgb)
    weights = (probabilities / CONFIDENT_PROBABILITY).clip(max=1)
    order = np.argsort(-(weights**2) * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    bodies = np.zeros(rgb.shape[:2], np.float32)
    masks = segment_people(rgb, boxes[order[:MAX_MASK_COUNT]])
    for rank, index in enumerate(order):
        has_mask = rank < len(masks)
        region = masks[rank] if has_mask else get_slices(bodies, boxes[index].tolist())
        bodies[region] = np.maximum(bodies[region], weights[index] * (1 if has_mask else 0.6))
    confident_boxes = boxes[probabilities >= CONFIDENT_PROBABILITY]
    return LabeledFrame(rgb, confident_boxes, (255 * bodies).astype(np.uint8))


def label_video(path: Path, count: int, cache_directory: Path) -> Iterator[LabeledFrame]:
    """Label `count` evenly spaced frames of the first 8 s of `path`, or load the cached labels."""
    digest = hash_file(path)[:16]
    cache_paths = [cache_directory / f"{digest}-{index}-of-{count}.npz" for index in range(count)]
    if not all(cache_path.exists() for cache_path in cache_paths):
        with media.open_media(path) as source:
            frames = list(islice(source.sample_frames(3), 24))
        for index, cache_path in enumerate(cache_paths):
            rgb = frames[int((index + 0.5) / count * len(frames))].to_thumbnail(512)
            with write_atomically(cache_path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, **vars(label_frame(rgb)))
    for cache_path in cache_paths:
        with np.load(cache_path) as arrays:
            yield LabeledFrame(**arrays)
