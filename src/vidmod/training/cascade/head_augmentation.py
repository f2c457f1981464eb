"""Augmented examples for the linear heads, so that they learn neither the camera nor the layout."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import attrgetter
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.networks.motion import INPUT_SIZE, WINDOW_STEPS, find_content_area
from vidmod.detect.networks.runtime import Network
from vidmod.detect.shots import SampledFrame
from vidmod.detect.violence.classifier import FeatureExtractor
from vidmod.detect.violence.proposals import compute_proposal
from vidmod.detect.violence.snippets import SNIPPET_STEPS, Snippet
from vidmod.media import Frame, open_media
from vidmod.media.geometry import Size, get_slices
from vidmod.report import WHOLE_FRAME, Box
from vidmod.training.cascade.corpus import get_category
from vidmod.training.cascade.features import BASE_SETTINGS, ClipFeatures, encode_proposal
from vidmod.training.data.clips import Clip
from vidmod.utils.arrays import Image
from vidmod.utils.geometry import map_to_frame

MAX_SOURCE_SECONDS = 45  # snippets are sampled from this much of a video
COMPOSITE_PROBABILITY = 0.15
LOW_MOTION_LOGIT, LOW_MOTION_KEEP_PROBABILITY = -2.0, 0.15
COMPOSITE_SIZE, BLURRED_SIZE = (768, 432), (16, 9)
TITLE_TEXTS = (
    "BREAKING NEWS|Street fight|Part 2|WARNING|Viewer discretion advised|Caught on camera|THE END|"
    "Subscribe|Round 1|Police appeal|How to|Knockout|Thanks for watching|CAM 04|2019|Live|"
    "Attack|FIGHT|Brawl at the station|VIOLENCE|Main event|Boxing|SHOCKING FOOTAGE"
)


@dataclass(frozen=True)
class CameraAugmentation:
    crop_box: Box
    is_mirrored: bool
    tone_curve: Image  # a lookup table from each level to red, green and blue
    is_grayscale: bool
    downscale_factor: float

    @classmethod
    def from_rng(cls, area: Box, min_crop: float, rng: Generator) -> Self:
        """Sample an augmentation that keeps at least `min_crop` of each side of `area`."""
        crop_size = rng.uniform(min_crop, 1, 2)
        left, top = rng.uniform(0, 1 - crop_size).tolist()
        levels = np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.normal(0, 0.25))
        gains = np.exp(rng.uniform(-0.6, 0.3) + rng.normal(0, 0.07, 3))
        return cls(
            map_to_frame(area, (left, top, left + crop_size[0], top + crop_size[1])),
            is_mirrored=rng.random() < 0.5,
            tone_curve=(levels * gains * 255 + rng.uniform(-10, 25)).clip(0, 255).astype(np.uint8),
            is_grayscale=rng.random() < 0.15,
            downscale_factor=rng.uniform(1.3, 3) if rng.random() < 0.25 else 1,
        )

    def augment_frame(self, frame: Frame) -> Frame:
        width, height = np.subtract(self.crop_box[2:], self.crop_box[:2]) * frame.size
        return _AugmentedFrame(frame.time, (round(width), round(height)), frame, self)


@dataclass(eq=False)
class _AugmentedFrame(Frame):
    source: Frame
    camera: CameraAugmentation

    def _map_to_source(self, box: Box) -> Box:
        if self.camera.is_mirrored:
            box = 1 - box[2], box[1], 1 - box[0], box[3]
        return map_to_frame(self.camera.crop_box, box)

    def _map_pixels(self, image: Image, lut: Image) -> Image:
        return np.asarray(cv2.LUT(cv2.flip(image, 1) if self.camera.is_mirrored else image, lut))

    def to_gray(self, width: int, height: int, box: Box = WHOLE_FRAME) -> Image:
        image = self.source.to_gray(width, height, self._map_to_source(box))
        return self._map_pixels(image, self.camera.tone_curve[:, 0, 1])

    def to_rgb(self, width: int, height: int, box: Box = WHOLE_FRAME) -> Image:
        columns, rows = (round(side / self.camera.downscale_factor) for side in (width, height))
        image = self.source.to_rgb(columns, rows, self._map_to_source(box))
        image = self._map_pixels(image, self.camera.tone_curve)
        if self.camera.is_grayscale:
            image = np.dstack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] * 3)
        return np.asarray(cv2.resize(image, (width, height)))


@dataclass(frozen=True)
class CompositeAugmentation:
    """Insets a clip into blurred bars, a solid border or another image."""

    inset_box: Box
    background: Image | None  # None selects a blurred copy of each frame

    @classmethod
    def from_rng(cls, frame_size: Size, harmless_frame: Frame, rng: Generator) -> Self:
        """Sample an augmentation that keeps the aspect ratio of `frame_size`."""
        size = np.divide(frame_size, COMPOSITE_SIZE)
        size *= rng.uniform(0.4, 0.9) / size.max()
        left, top = rng.uniform(0, 1 - size).tolist()
        solid = np.full((*COMPOSITE_SIZE[::-1], 3), rng.integers(256, size=3), np.uint8)
        backgrounds = None, solid, *[harmless_frame.to_rgb(*COMPOSITE_SIZE)] * 2
        return cls((left, top, left + size[0], top + size[1]), backgrounds[rng.integers(4)])

    def augment_frame(self, frame: Frame) -> Frame:
        base = frame.to_rgb(*BLURRED_SIZE) if self.background is None else self.background
        composite = np.asarray(cv2.resize(base, COMPOSITE_SIZE), np.uint8)
        inset = composite[get_slices(composite, self.inset_box)]
        inset[:] = frame.to_rgb(inset.shape[1], inset.shape[0])
        return Frame.from_array(composite, frame.time)


def _sample_snippet(frames: Sequence[Frame], rng: Generator) -> list[Frame]:
    """Return a snippet's frames, at about normal speed or slowed, and sometimes truncated."""

    def get_frame(time: float) -> Frame:
        return frames[max(bisect_right(frames, time, key=attrgetter("time")) - 1, 0)]

    def measure_motion(start: float) -> float:
        before, after = (get_frame(start + offsets[count // 2 - n]).to_gray(56, 56) for n in (1, 0))
        return cv2.norm(before, after, cv2.NORM_L1)

    count = (
        SNIPPET_STEPS + 1 if rng.random() < 0.88 else rng.integers(WINDOW_STEPS + 1, SNIPPET_STEPS)
    )
    speed = rng.uniform(0.25, 0.5) if rng.random() < 0.12 else np.exp(rng.normal(0, 0.12))
    offsets = np.arange(count) * speed / SAMPLE_RATE
    starts = rng.uniform(0, max(frames[-1].time - offsets[-1], 0), 2)
    # A static snippet is uninformative in a harmless clip, and probably mislabeled in a fight.
    start = max(starts, key=measure_motion) if rng.random() < 0.7 else starts[0]
    return [get_frame(time) for time in start + offsets]


def extract_augmented_features(
    clip: Clip,
    count: int,
    background: Frame,
    network: Network,
    extractor: FeatureExtractor,
    rng: Generator,
) -> ClipFeatures:
    """Encode up to `count` augmented snippets of `clip`. The result cannot be replayed.

    A composite with `background` is encoded whole, as it is when panel detection fails.
    """
    with open_media(clip.path) as source:
        frames = list(takewhile(lambda f: f.time < MAX_SOURCE_SECONDS, source.sample_frames(None)))
    area = find_content_area(
        [frame.to_gray(INPUT_SIZE, INPUT_SIZE) for frame in frames[:: len(frames) // 6 + 1]]
    )
    features, min_crop = ClipFeatures(clip), 0.55 if get_category(clip) == "harmless" else 0.72
    for _ in range(count):
        camera = CameraAugmentation.from_rng(area, min_crop, rng)
        augmented = list(map(camera.augment_frame, _sample_snippet(frames, rng)))
        if rng.random() < COMPOSITE_PROBABILITY:
            composite = CompositeAugmentation.from_rng(augmented[0].size, background, rng)
            augmented = list(map(composite.augment_frame, augmented))
        samples = [SampledFrame(f) for f in augmented]
        snippet = Snippet(samples, [], None, [WHOLE_FRAME], False)
        settings = BASE_SETTINGS.snippets.proposals
        scale = settings.context_scale * np.exp(rng.uniform(-0.25, 0.25))
        proposal = compute_proposal(
            snippet, WHOLE_FRAME, network, settings.replace(context_scale=scale)
        )
        is_low_motion = proposal.logit < LOW_MOTION_LOGIT
        if proposal.cams and (not is_low_motion or rng.random() < LOW_MOTION_KEEP_PROBABILITY):
            features.encoded.append(encode_proposal(proposal, extractor))
    return features


def draw_title_card(rng: Generator) -> Image:
    """Draw a harmless title card. They are common in edited video, but rare in labeled clips."""
    colors = rng.integers(256, size=(3, 3))
    color, top, bottom = np.where(rng.random((3, 1)) < 0.7, colors, 0)
    fade = np.linspace(0, rng.random() < 0.4, 360)[:, None, None]
    image = (top * (1 - fade) + bottom * fade).repeat(640, axis=1).astype(np.uint8)
    color = color if abs(color - top).max() > 90 else np.where(top < 128, 255, 0)
    scale, font = rng.uniform(0.7, 2.2), int(rng.choice([0, 2, 3, 4]))
    for line, text in enumerate(rng.choice(TITLE_TEXTS.split("|"), rng.integers(4))):
        origin = int(rng.integers(20, 200)), round(110 + 45 * scale * line)
        cv2.putText(image, text, origin, font, scale, color.tolist(), round(2 * scale), cv2.LINE_AA)
    return np.asarray(image)
