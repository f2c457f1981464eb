from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from vidmod.detect.models import Model
from vidmod.detect.networks.motion import sigmoid
from vidmod.detect.settings import ModelSettings
from vidmod.detect.violence.classifier import CascadeClassifier
from vidmod.detect.violence.proposals import MotionProposal
from vidmod.detect.violence.settings import FusionSettings, ViolenceSettings
from vidmod.detect.violence.snippets import Snippet
from vidmod.report import WHOLE_FRAME

METADATA = SimpleNamespace(thresholds={"violence": 0.65}, settings=ModelSettings())
HEADS = SimpleNamespace(
    proposal_threshold=np.array(-2),
    motion_weight=np.array(0.5),
    image_head=np.ones(1),
    sport_head=np.zeros(1),
    video_head=None,
)


def classify_snippets(classifier, motion_by_time, **fields):
    results = []
    for time, motion in motion_by_time.items():
        proposal = MotionProposal(WHOLE_FRAME, time, [], None, motion, [np.ones((7, 7))], **fields)
        results += classifier.classify_snippet(
            Snippet([], [time], None, [WHOLE_FRAME], False), [proposal]
        )
    return [prediction.violence_score for prediction in results]


def run_cascade(motion, logits):
    """Return four snippets' scores, and how many of the encoder's `logits` were not used."""
    features = SimpleNamespace(extract_image_features=lambda proposal: np.array([logits.pop(0)]))
    by_time = dict(enumerate(np.broadcast_to(motion, 4), 1))
    return classify_snippets(CascadeClassifier(features, HEADS, METADATA), by_time), len(logits)


def test_one_negative_encoder_result_does_not_overrule_motion():
    results, _ = run_cascade(0.5, [-6, 4, 4, 4])
    assert results[0] < 0.1 and results[2] > 0.65


def test_overruling_takes_two_runs_unless_motion_is_weak():
    assert run_cascade(0.5, [-6] * 4)[1] == 2
    assert run_cascade(-1.5, [-6] * 4)[1] == 3


@pytest.mark.parametrize(
    ("logit", "motion_roi", "call_count"),
    [(-8, (0, 0, 0.4, 0.4), 1), (-8, (0.6, 0.6, 1, 1), 2), (-6, (0, 0, 0.4, 0.4), 2)],
)
def test_one_conclusive_run_overrules_only_the_motion_in_its_crop(logit, motion_roi, call_count):
    features = SimpleNamespace(extract_image_features=Mock(return_value=np.array([logit])))
    classifier = CascadeClassifier(features, HEADS, Model.find("default").metadata)
    crop_box = 0, 0, 0.5, 0.5
    classify_snippets(classifier, {1: 0.5, 2: 0.5}, motion_roi=motion_roi, crop_box=crop_box)
    assert features.extract_image_features.call_count == call_count


def test_confident_result_expires_when_motion_falls():
    assert min(run_cascade([2.5, 2, 2, 2], [6, -6])[0]) > 0.65
    assert run_cascade([2.5, 2, -2, -2], [6, -6])[0][2] < 0.1


def test_confident_result_lasts_longer_during_strong_motion():
    for motion, count in (2.5, 2), (0.5, 3):
        features = SimpleNamespace(extract_image_features=Mock(return_value=np.array([6])))
        results = classify_snippets(
            CascadeClassifier(features, HEADS, METADATA), dict.fromkeys(range(1, 11), motion)
        )
        assert min(results) > 0.65 and features.extract_image_features.call_count == count


def test_video_encoder_confirms_a_new_fight_but_not_an_ongoing_one():
    heads = SimpleNamespace(**vars(HEADS) | {"video_head": np.array([0, 1, 0])})
    for video_logit, is_detected, call_count in (3, True, 1), (-3, False, 3):
        extract_video = Mock(return_value=np.array([video_logit]))
        features = SimpleNamespace(
            extract_image_features=lambda proposal: np.array([3]),
            extract_video_features=extract_video,
        )
        results = classify_snippets(
            CascadeClassifier(features, heads, METADATA), {1: 0, 6: 0, 11: 0}
        )
        assert [score > 0.65 for score in results] == [is_detected] * 3
        assert extract_video.call_count == call_count


def test_contact_runs_both_encoders_despite_weak_motion_and_a_recent_negative_result():
    heads = SimpleNamespace(**vars(HEADS) | {"video_head": np.array([0, 1, 0])})
    features = SimpleNamespace(
        extract_image_features=lambda proposal: np.array([-9]),
        extract_video_features=lambda proposal: np.array([1]),
    )
    settings = ViolenceSettings(fusion=FusionSettings(contact_offset=1))
    metadata = SimpleNamespace(
        thresholds=METADATA.thresholds, settings=ModelSettings(violence=settings)
    )
    classifier = CascadeClassifier(features, heads, metadata)
    assert max(classify_snippets(classifier, {1: -1, 2: -1})) < 0.01
    assert classify_snippets(classifier, {3: -2.8}, is_contact=True) == [sigmoid(2)]
