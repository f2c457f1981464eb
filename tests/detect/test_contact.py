"""The onset of contact between two people, who are drawn as white rectangles."""

import cv2
import numpy as np
import pytest

from vidmod.detect.violence import contact
from vidmod.detect.violence.proposals import compute_proposal
from vidmod.detect.violence.settings import ContactSettings, ProposalSettings
from vidmod.media import Frame
from vidmod.training.cascade.features import iter_snippets
from vidmod.utils.geometry import WHOLE_FRAME, get_overlap

SETTINGS = ProposalSettings(contact=ContactSettings())
STANDING = (60, 40, 90, 140)  # in pixels of a 320x180 frame


@pytest.fixture(autouse=True)
def stub_person_network(monkeypatch):
    def find_rectangles(image):
        mask = (image[..., 0] > 200).astype(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return [[contour[:, 0] / len(mask)] for contour in contours]

    monkeypatch.setattr(contact, "find_people", find_rectangles)


def propose(lefts, others=(STANDING,), motion_logit=-2, settings=SETTINGS):
    """Return the proposal of a snippet in which one person is at each of `lefts` in turn."""

    def run_motion_network(windows):
        return np.full(len(windows), motion_logit), np.zeros((len(windows), 7, 7), np.float32)

    frames = []
    for index, left in enumerate(lefts):
        image = np.full((180, 320, 3), 90, np.uint8)
        for box in [*others, (left, 40, left + 30, 140)]:
            cv2.rectangle(image, box[:2], box[2:], (255,) * 3, -1)
        frames.append(Frame.from_array(image, index / 8))
    [snippet] = iter_snippets(frames)
    return compute_proposal(snippet, WHOLE_FRAME, run_motion_network, settings)


APPROACH = [140, 135, 130, 125, 120, 115, 110, 105, 100, 95]
BLOW = [130, 125, 120, 110, 100, 95, 100, 110, 120, 130]


@pytest.mark.parametrize("lefts", [APPROACH, BLOW])
def test_crop_of_a_contact_contains_both_people(lefts):
    proposal = propose(lefts)
    assert proposal.is_contact
    for box in (STANDING, (lefts[0], 40, lefts[0] + 30, 140)):
        assert get_overlap(np.divide(box, (320, 180) * 2), proposal.crop_box) > 0.99


@pytest.mark.parametrize(
    "arguments",
    [
        {"lefts": APPROACH, "others": []},
        {"lefts": APPROACH[::-1]},
        {"lefts": [left + 30 for left in APPROACH]},
        {"lefts": APPROACH, "others": [(60, 0, 90, 60)]},
        {"lefts": APPROACH, "motion_logit": 2},
        {"lefts": APPROACH, "settings": ProposalSettings()},
    ],
    ids=["alone", "separating", "apart", "behind", "strong motion", "disabled"],
)
def test_other_motion_is_not_a_contact(arguments):
    assert not propose(**arguments).is_contact
