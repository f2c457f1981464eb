"""The values that affect a model's scores. `model.json` stores them, so they are in its identity.

Never change a default: it is the behavior of every directory that was written without that key.
A new method gets a setting whose default disables it, and the bundled `model.json` enables it.
"""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from vidmod.detect.violence.settings import PanelSettings, ViolenceSettings
from vidmod.report import UnitInterval
from vidmod.utils.schema import Schema


class NoveltySettings(Schema):
    """When a frame shows new content, and is therefore sampled at the minimum interval."""

    # A pixel is new if the previous sample lacks its color, within `level`, up to `radius` away.
    size: PositiveInt = 32  # pixels per side of the compared images
    radius: NonNegativeInt = 3
    level: NonNegativeInt = 16
    chroma_weight: PositiveInt = 2  # relative to luma
    # A frame is new if any square window of this side has this fraction of new pixels.
    window_side: PositiveInt = 4
    min_fraction: UnitInterval = 0.4


class SamplingSettings(Schema):
    """Which frames are classified. Levels are differences between 8-bit thumbnails."""

    max_interval_seconds: PositiveFloat = 0.85
    # The interval during fast change, so that any half second contains a sample.
    min_interval_seconds: PositiveFloat = 0.32
    duplicate_level: int = 6  # up to which a frame repeats the previous sample
    motion_level: int = 12  # above which a pixel has moved; noise stays below it
    change_level: int = 24  # above which a pixel counts in the following fractions
    # A spike is a changed fraction above `spike_ratio` times the previous one plus `spike_offset`.
    spike_ratio: float = 2
    spike_offset: float = 0.02
    spike_fraction: UnitInterval = 0.5  # above which any change between two frames is a spike
    # A rectangle spikes by itself if its changed fraction rises by more than this, as when an inset
    # appears or one panel cuts.
    local_spike_offset: UnitInterval = 1
    local_spike_areas: tuple[UnitInterval, UnitInterval] = (0.04, 0.5)  # the range of its area
    local_spike_side: UnitInterval = 0  # its minimum side, which excludes a moving edge
    local_spike_share: UnitInterval = 0.7  # its minimum share of the rise in the whole frame
    fast_fraction: UnitInterval = 0.4  # since the previous sample, above which change is fast
    cell_count: Literal[4, 8, 16, 32] = 16  # per side of the grid on which spikes are located
    recent_frame_count: PositiveInt = 3  # from which a sample's panels are detected
    novelty: NoveltySettings | None = None


class ViewSettings(Schema):
    """Which parts of a sample are classified besides the whole frame."""

    max_panel_count: NonNegativeInt = 0
    panels: PanelSettings = PanelSettings()
    # Crops of people are limited by a token bucket of this capacity and refill interval.
    max_crop_count: NonNegativeInt = 0
    crop_interval_seconds: PositiveFloat = 5
    crop_scale: PositiveFloat = 1.2  # of a crop's side to the person's longer side
    min_crop_pixels: PositiveFloat = 112  # per side
    # A person's longer side must reach both; a smaller box is a fragment, such as hair or a foot.
    min_person_pixels: float = 0
    min_person_side: UnitInterval = 0  # as a fraction of the frame's shorter side
    max_crop_area: UnitInterval = 0.3  # as a fraction of the panel or frame around it
    inside_overlap: UnitInterval = 0.5  # of a person or an object, above which it is in a view
    min_overlap: UnitInterval = 0.7  # of two boxes that show the same content
    revisit_seconds: PositiveFloat = 4  # after which such content is classified again
    follow_ratio: UnitInterval = 0.25  # of the threshold: from it, the best view is followed

    @property
    def is_enabled(self) -> bool:
        return bool(self.max_panel_count or self.max_crop_count)


class Calibration(Schema):
    """An affine map of a logit."""

    scale: PositiveFloat = 1
    bias: float = 0

    def apply(self, logit: float) -> float:
        return self.scale * logit + self.bias


class PromptSettings(Schema):
    """How the similarities between an image and the text prompts become a score."""

    # A margin in this range is averaged with that of a closer crop around its evidence.
    confirmation_range: tuple[float, float] | None = None
    confirmation_scale: UnitInterval = 0.7  # of that crop's sides to the view's
    # A peak of patch margins this far above their median gets a crop, which counts as a view.
    min_peak_contrast: float | None = None
    peak_scale: UnitInterval = 0.45  # of that crop's sides to the frame's
    peak_floor: UnitInterval = 0.5  # of the peak: lower patches do not move the crop's center
    calibrations: dict[str, Calibration] = Field({}, description="By category")
    default_calibration: Calibration = Calibration()  # of the others, such as described ones
    max_class_ratio: PositiveFloat = 2  # of a nudity score to the probability of its own class
    max_filled_area: UnitInterval = 0  # of the frame; all of a view up to this size is evidence
    # The cosine up to which a labeled example has no effect. `adapt` fits its weights to it.
    min_example_similarity: float = Field(0.65, lt=1)
    heat_sigma: PositiveFloat = 0.8  # of the heat map's blur, in patches
    heat_exponent: PositiveFloat = 3


class ObjectSettings(Schema):
    """How the object detector refines the score of a view, and locates weapons."""

    candidate_logit: float = -4  # the view's logit from which the detector runs
    low_candidate_logit: float = -6  # the same after a detection, and in a first frame
    presence_ratio: UnitInterval = 0.5  # of the threshold, from which an object stays tracked
    max_unconfirmed_seconds: float = 2  # of such tracking without a new detection
    min_same_overlap: UnitInterval = 0.5  # of two boxes that need only one crop
    # The logistic regression on the logits of the view, the detector and the best box's crop.
    fusion_weights: tuple[float, float, float] = (0.4, 1.2, 1.4)
    fusion_bias: float = 2.6
    max_logit_reduction: float = 2  # by which a search can lower the view's logit
    min_detector_logit: float = -2  # from which the detector's boxes are used
    min_crop_logit: float = 1  # from which the best box is used regardless
    redetected_logit: float = -0.5  # the minimum for an object at its previous position
    max_union_ratio: float = 4  # of the union of such an object's two boxes to the smaller one
    # Such an object's own minimum after a cut, since the detector always returns a box.
    min_logit_after_cut: float | None = None
    # The best box of each of these detector prompts gets its own crop, from `min_separate_logit`.
    # Otherwise a knife is lost to any box that faintly resembles a gun, whose logits are higher.
    separate_prompts: tuple[str, ...] = ()
    min_separate_logit: float = -5
    crop_scale: PositiveFloat = 1.25  # of the crop's side to the best box's longer side
    min_crop_side: UnitInterval = 0.25  # as a fraction of the frame's shorter side
    # A crop's logit in this range is averaged with that of a wider crop, which shows its use.
    confirmation_range: tuple[float, float] | None = None
    context_scale: PositiveFloat = 2  # `crop_scale` and `min_crop_side` of the wider crop
    min_context_side: UnitInterval = 0.35
    zoom_scale: PositiveFloat = 1.1  # the same two of the second search, around people
    min_zoom_side: UnitInterval = 0.3
    zoom_margin: UnitInterval = 0.009  # of the frame, around the people's boxes
    zoom_person_count: PositiveInt = 2
    # The view or the first search must reach this, except where `low_candidate_logit` applies.
    min_zoom_logit: float | None = None
    max_zoom_area: UnitInterval = 0.6  # the fraction of the frame from which it is skipped
    still_threshold_factor: UnitInterval = 0.65  # a still has fewer chances of a false alarm
    review_threshold: UnitInterval = 0.2  # unless the model's `doubts` has one
    min_relative_probability: UnitInterval = 0.4  # of a further box, to the best box's
    nms_iou: UnitInterval = 0.3
    box_margin: UnitInterval = 0.027  # of the frame, around a small box; large ones are accurate
    min_corner_area: UnitInterval = 0.12  # of the frame; a smaller box keeps its empty corners
    min_rotated_logit: float = -3.5  # for the detection that finds the empty corners
    corner_margin: UnitInterval = 0.12  # the fraction of a box's sides kept at an empty corner


class ModelSettings(Schema):
    sampling: SamplingSettings = SamplingSettings()
    views: ViewSettings = ViewSettings()
    prompts: PromptSettings = PromptSettings()
    objects: ObjectSettings = ObjectSettings()
    violence: ViolenceSettings = ViolenceSettings()
