from types import SimpleNamespace

import numpy as np
import pytest

from tests import clips
from vidmod.detect.base import BLANK_FRAME
from vidmod.detect.models import Model
from vidmod.detect.networks.motion import load_motion_network
from vidmod.media import Frame
from vidmod.report import WHOLE_FRAME
from vidmod.training.cascade import head_augmentation
from vidmod.training.cascade.head_augmentation import CameraAugmentation, CompositeAugmentation
from vidmod.training.data.clips import Clip


def test_crop_of_augmented_frame_matches_that_region_of_the_whole():
    frame, rng = Frame.from_array(clips.make_image(size=(640, 480))), np.random.default_rng(0)
    cameras = [CameraAugmentation.from_rng(WHOLE_FRAME, 0.6, rng) for _ in range(8)]
    assert {camera.is_mirrored for camera in cameras} == {True, False}
    for augmented in (camera.augment_frame(frame) for camera in cameras):
        left, right = np.split(augmented.to_gray(40, 20).astype(int), 2, axis=1)
        crop = augmented.to_gray(20, 20, (0, 0, 0.5, 1))
        assert abs(crop - left).mean() < abs(crop - right).mean() / 3


def test_composite_keeps_aspect_ratio_on_each_background():
    frame, rng = Frame.from_array(clips.make_image(size=(240, 320))), np.random.default_rng(0)
    augmentations = [
        CompositeAugmentation.from_rng(frame.size, BLANK_FRAME, rng) for _ in range(12)
    ]
    assert {augmentation.background is None for augmentation in augmentations} == {True, False}
    for augmentation in augmentations:
        composite, box = augmentation.augment_frame(frame), augmentation.inset_box
        width, height = np.subtract(box[2:], box[:2]) * composite.size
        assert width / height == pytest.approx(3 / 4) and height < composite.size[1]
        assert clips.measure_error(composite.to_rgb(24, 32, box), frame.to_rgb(24, 32)) < 8


def test_each_snippet_is_a_distinct_crop_of_the_motion(tmp_path, monkeypatch):
    monkeypatch.setattr(head_augmentation, "LOW_MOTION_KEEP_PROBABILITY", 1)
    monkeypatch.setattr(head_augmentation, "COMPOSITE_PROBABILITY", 0)
    noise = "color=red:40x40:d=2,noise=c0s=60:allf=t[red];[0][red]overlay=100:70"
    path = clips.run_ffmpeg(
        "-f lavfi -i color=gray:320x180:d=2 -filter_complex", noise, tmp_path / "a.mp4"
    )
    extractor = SimpleNamespace(
        has_video_encoder=True,
        extract_image_features=lambda proposal: proposal.frames[-1].to_gray(
            8, 8, proposal.motion_roi
        ),
        extract_video_features=lambda proposal: proposal.frames[-1].to_gray(
            8, 8, proposal.crop_box
        ),
    )
    model = Model.find("offline")
    network = load_motion_network(model.directory, model.metadata)
    clip, rng = Clip(path, "violent", ""), np.random.default_rng(0)
    features = head_augmentation.extract_augmented_features(
        clip, 6, BLANK_FRAME, network, extractor, rng
    )
    assert len({item.proposal.crop_box for item in features.encoded}) == 6
    for item in features.encoded:  # red is darker than the gray around it
        assert item.image_features.mean() < item.video_features.mean() < item.video_features.max()
