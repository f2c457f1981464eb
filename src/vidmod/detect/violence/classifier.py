"""Scores motion proposals, and runs the costly encoders only where they can change the result."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.heads import Heads, PromptEmbeddings
from vidmod.detect.networks.image_encoder import ImageEmbedding, ImageEncoder
from vidmod.detect.networks.motion import INPUT_SIZE, sigmoid
from vidmod.detect.networks.video_encoder import VideoEncoder, extract_tubes, pool_tokens
from vidmod.detect.violence.proposals import MotionProposal
from vidmod.detect.violence.settings import FusionSettings
from vidmod.detect.violence.snippets import Snippet
from vidmod.media.geometry import get_slices
from vidmod.report import HeatMap
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import WHOLE_FRAME, Box, get_area, get_mutual_overlap, get_overlap

type Proposals = Sequence[MotionProposal]  # one per panel, then one for the whole frame


@dataclass(frozen=True)
class Prediction:
    proposal: MotionProposal
    violence_score: float
    sport_score: float = 0
    heat_map: HeatMap | None = None  # replaces the proposal's Grad-CAM


class FeatureSource(Protocol):
    """A `FeatureExtractor`, or its cached outputs during training."""

    def embed_still(self, proposal: MotionProposal, /) -> ImageEmbedding: ...
    def extract_image_features(self, proposal: MotionProposal, /) -> Floats: ...
    def extract_video_features(self, proposal: MotionProposal, /) -> Floats: ...


class FeatureExtractor:
    def __init__(
        self,
        prompts: PromptEmbeddings,
        image_encoder: ImageEncoder,
        video_encoder: VideoEncoder | None,
        pca_basis: Floats,
    ) -> None:
        self._image_encoder, self._video_encoder = image_encoder, video_encoder
        self._prompts, self._pca_basis = prompts, pca_basis
        self.has_video_encoder = video_encoder is not None

    def embed_still(self, proposal: MotionProposal) -> ImageEmbedding:
        return self._image_encoder.embed_area(proposal.frames[-1], proposal.area)

    def extract_image_features(self, proposal: MotionProposal) -> Floats:
        """Return the features of `proposal.crop_box`, then those of its patches by attention."""
        area, weights = proposal.crop_box, proposal.attention
        if not self._video_encoder:  # such heads were fitted on the whole panel
            area, weights = proposal.area, np.full((INPUT_SIZE, INPUT_SIZE), 1e-9, np.float32)
            crop = weights[get_slices(weights, proposal.crop_box)]
            crop[:] = cv2.resize(proposal.attention, crop.shape[::-1])
            weights = weights[get_slices(weights, area)]
        frame = proposal.frames[len(proposal.frames) * 3 // 5]
        embedding = self._image_encoder.embed_area(frame, area)
        vectors = np.stack([embedding.vector, embedding.pool_patches(weights)])
        return self._prompts.compute_features(vectors).ravel()

    def extract_video_features(self, proposal: MotionProposal) -> Floats:
        assert self._video_encoder
        tubes, weights = extract_tubes(proposal.frames, proposal.crop_box, proposal.attention)
        return pool_tokens(self._video_encoder.compute_tokens(tubes), weights, self._pca_basis)


class SnippetClassifier(Protocol):
    def classify_snippet(self, snippet: Snippet, proposals: Proposals) -> list[Prediction]:
        """Score the `proposals` of `snippet`. Snippets must arrive in time order."""


@dataclass
class _PanelState:
    """The state of one panel, or of the whole frame, within a shot."""

    area: Box
    encoder_logit: float
    sport_logit: float
    logit: float | None = None  # in the previous snippet
    was_still: bool = False  # in the previous snippet
    inference_time: float = -np.inf  # of the last encoder run, which set the following fields
    motion_logit: float = 0
    crop_box: Box = WHOLE_FRAME
    dispute_count: int = 0  # consecutive runs with at least `disputed_logit`
    motion_weight: float = 1

    def fuse_logit(self, motion_logit: float) -> float:
        return self.encoder_logit + self.motion_weight * motion_logit

    def smooth_logit(self, logit: float, smoothing: float) -> float:
        """Store `logit`, and return its weighted mean with the previous one."""
        previous, self.logit = self.logit, logit
        return logit if previous is None else smoothing * previous + (1 - smoothing) * logit


def _match_states(
    proposals: Proposals, states: Sequence[_PanelState], settings: FusionSettings
) -> list[_PanelState]:
    """Return, for each of `proposals`, the one of `states` with the same area, or a new state."""

    def create_state(box: Box) -> _PanelState:
        return _PanelState(box, settings.default_encoder_logit, settings.default_sport_logit)

    def find_state(box: Box) -> _PanelState:
        for state in states:
            if get_mutual_overlap(state.area, box) > settings.min_panel_overlap:
                return state
        return create_state(box)

    frame_state = states[-1] if states else create_state(proposals[-1].area)
    return [*(find_state(proposal.area) for proposal in proposals[:-1]), frame_state]


class MotionClassifier:
    """Scores proposals by their smoothed motion logit alone."""

    def __init__(self, settings: FusionSettings) -> None:
        self._settings = settings
        self._states: list[_PanelState] = []

    def classify_snippet(self, snippet: Snippet, proposals: Proposals) -> list[Prediction]:
        states = [] if snippet.boundary else self._states
        self._states = _match_states(proposals, states, self._settings)
        return [
            Prediction(p, sigmoid(state.smooth_logit(p.logit, self._settings.smoothing)))
            for p, state in zip(proposals, self._states, strict=True)
        ]


class CascadeClassifier:
    """Fuses the motion logit with the latest result of the image or the video encoder."""

    def __init__(self, features: FeatureSource, heads: Heads, metadata: ModelMetadata) -> None:
        self._features, self._heads, settings = features, heads, metadata.settings.violence
        self._schedule, self._fusion, self._stills = (
            settings.schedule,
            settings.fusion,
            settings.stills,
        )
        threshold = min(max(metadata.thresholds["violence"], 1e-3), 1 - 1e-3)
        self._threshold_logit = float(np.log(threshold / (1 - threshold)))
        self._states: list[_PanelState] = []
        self._still_cache: deque[tuple[Image, float, float, HeatMap | None]] = deque(maxlen=16)

    def classify_snippet(self, snippet: Snippet, proposals: Proposals) -> list[Prediction]:
        schedule, fusion = self._schedule, self._fusion
        self._states = _match_states(proposals, [] if snippet.boundary else self._states, fusion)
        predictions: list[Prediction] = []
        covered: list[Box] = []
        for proposal, state in zip(proposals, self._states, strict=True):
            thumbnail = proposal.still_thumbnail
            if thumbnail is not None and self._is_photo(snippet, proposal, state):
                violence, sport, heat_map = self._classify_still(proposal, thumbnail)
                offset = self._get_still_offset(snippet, proposal)
                logits = violence + offset, sport + offset
                predictions.append(_to_prediction(proposal, *logits, heat_map))
            state.was_still = thumbnail is not None
            is_proposed = proposal.logit >= self._heads.proposal_threshold.item()
            # Motion inside a panel is classified there, without its surroundings.
            overlap = max((get_overlap(proposal.motion_roi, a) for a in covered), default=0)
            if not proposal.cams or overlap > schedule.max_roi_overlap:
                state.logit = None
            elif (
                is_proposed
                or proposal.is_contact
                or self._has_margin(state, schedule.active_margin)
            ):
                covered.append(proposal.area)
                if proposal.is_contact or self._should_run_encoders(proposal, state):
                    self._run_encoders(proposal, state)
                smoothing = (
                    0 if proposal.is_contact else fusion.smoothing
                )  # a blow lasts one snippet
                logit = state.smooth_logit(state.fuse_logit(proposal.logit), smoothing)
                logit = self._add_continuation_offset(logit)
                predictions.append(_to_prediction(proposal, logit, state.sport_logit))
            else:
                state.logit, logit = None, fusion.default_encoder_logit + proposal.logit
                predictions.append(_to_prediction(proposal, logit, fusion.default_sport_logit))
        return predictions

    def _add_continuation_offset(self, logit: float) -> float:
        fusion, deficit = self._fusion, max(self._threshold_logit - logit, 0)
        return logit + min(
            fusion.continuation_offset, (1 - fusion.min_continuation_slope) * deficit
        )

    def _has_margin(self, state: _PanelState, margin: float) -> bool:
        return state.logit is not None and state.logit >= self._threshold_logit + margin

    def _should_run_encoders(self, proposal: MotionProposal, state: _PanelState) -> bool:
        """Return True if `state.encoder_logit` has expired, or the motion logit has changed."""
        schedule, motion_logit = self._schedule, proposal.logit
        margin = state.fuse_logit(motion_logit) - self._threshold_logit
        rise = motion_logit - state.motion_logit
        if margin >= 0:
            is_stale = rise < -schedule.motion_fall
        else:
            is_stale = rise > schedule.motion_rise or self._is_disputed(proposal, state)
        longest = schedule.confident_interval_seconds
        if motion_logit >= schedule.strong_motion_logit:
            longest = schedule.strong_motion_interval_seconds
        intervals = (seconds for bound, seconds in schedule.intervals_by_margin if margin < bound)
        return is_stale or proposal.time - state.inference_time >= next(intervals, longest)

    def _is_disputed(self, proposal: MotionProposal, state: _PanelState) -> bool:
        """Return True if the motion suggests a fight, and the encoders have not overruled it."""
        schedule = self._schedule
        is_overruled = state.dispute_count >= schedule.runs_to_overrule or (
            schedule.conclusive_logit is not None
            and state.encoder_logit <= schedule.conclusive_logit
            and get_overlap(proposal.motion_roi, state.crop_box) > schedule.max_roi_overlap
        )
        return proposal.logit >= schedule.disputed_logit and not is_overruled

    def _run_encoders(self, proposal: MotionProposal, state: _PanelState) -> None:
        heads, features = self._heads, self._features.extract_image_features(proposal)
        schedule, sport = (
            self._schedule,
            float(features[: len(heads.sport_head)] @ heads.sport_head),
        )
        smoothing = 0 if state.inference_time < 0 else self._fusion.sport_smoothing
        state.sport_logit = smoothing * state.sport_logit + (1 - smoothing) * sport
        state.inference_time, state.motion_logit = proposal.time, proposal.logit
        state.crop_box, is_disputed = proposal.crop_box, proposal.logit >= schedule.disputed_logit
        state.dispute_count = state.dispute_count + 1 if is_disputed else 0
        state.encoder_logit = float(features @ heads.image_head)
        state.motion_weight = heads.motion_weight.item()
        low, high = schedule.uncertain_logits
        high = schedule.ongoing_max_logit if self._has_margin(state, 0) else high
        is_uncertain = proposal.is_contact or low < state.fuse_logit(proposal.logit) < high
        if heads.video_head is not None and is_uncertain:
            features = np.concatenate([features, self._features.extract_video_features(proposal)])
            state.encoder_logit = float(features @ heads.video_head[:-1])
            state.motion_weight = float(heads.video_head[-1])
            if proposal.is_contact:
                state.encoder_logit += self._fusion.contact_offset

    def _classify_still(
        self, proposal: MotionProposal, thumbnail: Image
    ) -> tuple[float, float, HeatMap | None]:
        """Return the violence logit, the sport logit and the heat map, cached by `thumbnail`."""
        for cached, violence, sport, heat_map in self._still_cache:
            if cv2.absdiff(cached, thumbnail).mean() < self._stills.max_duplicate_difference:
                return violence, sport, heat_map
        heads, embedding = self._heads, self._features.embed_still(proposal)
        features = heads.prompts.compute_features(embedding.vector)
        logits = embedding.patches @ heads.localization_head[:-1] + heads.localization_head[-1]
        heat_map = HeatMap.from_array((0.5 + np.tanh(logits / 2) / 2) ** 2, embedding.area)
        violence, sport = float(features @ heads.still_head), float(features @ heads.sport_head)
        self._still_cache.appendleft((thumbnail, violence, sport, heat_map))
        return violence, sport, heat_map

    def _is_photo(self, snippet: Snippet, proposal: MotionProposal, state: _PanelState) -> bool:
        """Return False if the still `proposal` is only a pause in the motion, or a small panel."""
        is_panel = proposal.area != snippet.areas[-1]
        if is_panel and get_area(proposal.area) < self._stills.min_panel_area:
            return False
        is_opening = proposal.time < self._stills.opening_seconds
        return not proposal.cams or snippet.is_held or state.was_still or is_opening

    def _get_still_offset(self, snippet: Snippet, proposal: MotionProposal) -> float:
        if snippet.is_brief or proposal.area != snippet.areas[-1]:
            return self._stills.brief_offset
        return self._stills.nearly_still_offset if proposal.cams and not snippet.is_held else 0


def _to_prediction(
    proposal: MotionProposal, logit: float, sport_logit: float, heat_map: HeatMap | None = None
) -> Prediction:
    # Only a sport score over 0.5 lowers the violence score, so an ambiguous fight is hidden.
    sport_score = sigmoid(sport_logit)
    violence_score = round(sigmoid(logit) * min(1, 2 * (1 - sport_score)), 4)
    return Prediction(proposal, violence_score, sport_score, heat_map)
