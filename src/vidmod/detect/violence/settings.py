"""The values that affect violence scores. As in `detect.settings`, a default never changes."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vidmod.report import UnitInterval
from vidmod.utils.schema import Schema


class ExposureSettings(Schema):
    """Levels are of luma, from 0 to 255. The defaults disable both corrections."""

    # A frame is amplified if the mean of its brightest pixels is below this level.
    min_highlight_level: NonNegativeFloat = 0
    gain_exponent: PositiveFloat = 1.5  # of the ratio of those two levels
    max_gain: Annotated[float, Field(ge=1)] = 8
    # The weight of the previous gain, if their ratio is small. A varying gain looks like motion.
    gain_smoothing: UnitInterval = 0.9
    max_smoothed_ratio: Annotated[float, Field(ge=1)] = 1.4
    # A frame flickers if its mean level falls below this fraction of the previous frame's.
    flicker_ratio: UnitInterval = 0
    min_flicker_correlation: UnitInterval = 0.4  # with the previous frame; else it is another shot
    max_black_level: NonNegativeInt = 8
    max_black_fraction: UnitInterval = 0.35  # a flickering frame with more is skipped
    max_flash_interval_seconds: NonNegativeFloat = 0.7


class ShotSettings(Schema):
    """Distances are those of `shots.compute_distance`."""

    min_threshold: PositiveFloat = 9  # the distance that marks a boundary between static shots
    neighbor_weight: NonNegativeFloat = 1.5  # of the largest adjacent distance, which is added
    max_threshold: PositiveFloat = 60  # camera movement rarely reaches this distance


class PanelSettings(Schema):
    """Sides and areas are fractions of the frame's."""

    max_count: NonNegativeInt = 9
    min_side: Annotated[float, Field(ge=0.05, le=1)] = 0.18
    min_area: UnitInterval = 0.05
    max_area: UnitInterval = 0.8
    max_aspect: PositiveFloat = 2.8  # in pixels; a longer rectangle is a caption band
    min_edge_coverage: UnitInterval = 0.7  # the fraction of each side that must be an edge
    border_penalty: UnitInterval = 0.05  # added to that for each side on the frame's border
    area_penalty: NonNegativeFloat = 0.3  # ranks the cells of a grid before its rows
    smoothing: UnitInterval = 0.5  # the weight of the gradients from earlier in the shot
    min_sharp_fraction: UnitInterval = 0.15  # of a panel's pixels; blurred or plain bars have fewer
    edge_ratio: PositiveFloat = 1.5  # of an edge's gradient to its neighbors'
    edge_floors: tuple[float, float] = (3, 1)  # added levels of brightness and of change
    # The fraction of each dividing line of a regular grid that must be an edge. None ignores grids.
    min_grid_coverage: UnitInterval | None = None


class ContactSettings(Schema):
    """A gap is the horizontal distance between two people, as a fraction of their height."""

    # The range in which people are detected. A higher motion logit runs the encoders anyway.
    motion_logits: tuple[float, float] = (-3, 0.5)
    min_height: UnitInterval = 0.2  # fraction of the area
    min_shared_height: UnitInterval = 0.6  # with less, one person is behind the other
    max_initial_gap: NonNegativeFloat = 1.2
    max_contact_gap: NonNegativeFloat = 0.12
    context_scale: PositiveFloat = 1.15  # of the crop to the box of both people


class ProposalSettings(Schema):
    max_static_difference: NonNegativeFloat = 8  # the levels by which compression changes a still
    static_logit: float = -4  # replaces the network's logit if no pixel changes by more
    max_still_change: UnitInterval = 0.02  # the fraction of a still that a timer or caption changes
    roi_threshold: UnitInterval = 0.3  # fraction of the peak attention
    min_roi_side: UnitInterval = 0.18  # fraction of the area's shorter side
    max_roi_aspect: PositiveFloat = 1.3
    # Of the crop to the ROI; limbs move most, but whole bodies classify better.
    context_scale: PositiveFloat = 2.2
    contact: ContactSettings | None = None


class SnippetSettings(Schema):
    """Everything that precedes the encoders."""

    exposure: ExposureSettings = ExposureSettings()
    shots: ShotSettings = ShotSettings()
    panels: PanelSettings = PanelSettings()
    proposals: ProposalSettings = ProposalSettings()


class ScheduleSettings(Schema):
    """When the encoders run. A margin is a logit less the threshold's logit."""

    # The range of the image stage's logit in which the video encoder runs.
    uncertain_logits: tuple[float, float] = (-2.7, 4)
    ongoing_max_logit: float = 1  # the end of that range during a detected fight
    active_margin: float = -2  # from which a panel is classified even if its motion logit is low
    # Ascending upper bounds of the margin, each with the seconds until the encoders run again.
    intervals_by_margin: tuple[tuple[float, NonNegativeFloat], ...] = (
        (-4, 5.5),
        (-2, 2),
        (0.7, 0.3),
    )
    confident_interval_seconds: NonNegativeFloat = 3.2  # above the last bound
    strong_motion_logit: float = 1.5
    strong_motion_interval_seconds: NonNegativeFloat = 6.5  # above both that and the last bound
    # Changes of the motion logit that run the encoders at once, since a fight may start or end.
    motion_rise: NonNegativeFloat = 1
    motion_fall: NonNegativeFloat = 3
    # One encoder run can be an outlier, so overruling this motion logit takes consecutive runs.
    disputed_logit: float = -0.7
    runs_to_overrule: PositiveInt = 2
    # One run is enough if its logit is this low, for as long as the motion stays in its crop.
    conclusive_logit: float | None = None
    # A motion ROI is classified only in the first panel that contains this fraction of it.
    max_roi_overlap: UnitInterval = 0.6


class FusionSettings(Schema):
    default_encoder_logit: float = -2.5  # where the encoders do not run
    default_sport_logit: float = -6
    contact_offset: float = 0  # added to the logit of two people who come into contact
    # Added to an encoder's logit below the threshold, so that strict heads do not shorten segments.
    continuation_offset: NonNegativeFloat = 0
    min_continuation_slope: Annotated[float, Field(gt=0, le=1)] = (
        0.3  # keeps it below the threshold
    )
    smoothing: UnitInterval = 0.25  # the weight of a panel's logit in the previous snippet
    sport_smoothing: UnitInterval = 2 / 3  # the weight of its sport logit from earlier runs
    min_panel_overlap: UnitInterval = 0.85  # above which panels of successive snippets are the same


class StillSettings(Schema):
    """A still's logit gets an offset, because a video has many more chances of a false alarm."""

    brief_offset: float = -2  # for a brief shot or a panel
    nearly_still_offset: float = -1  # if something moves, as in any calm scene from a fixed camera
    min_panel_area: UnitInterval = 0.1  # fraction of the frame
    opening_seconds: NonNegativeFloat = 1.2  # a shorter file has no second snippet to confirm it
    max_duplicate_difference: NonNegativeFloat = 7  # the mean of two thumbnails, in gray levels


class SeriesSettings(Schema):
    median_window_seconds: Annotated[float, Field(ge=0, le=0.8)] = 0.8  # three samples
    # A shot boundary is refined to the exact frame for this long after a score this high.
    candidate_score: UnitInterval = 0.1
    candidate_seconds: NonNegativeFloat = 3
    min_cam_peak: PositiveFloat = 0.25  # a Grad-CAM with a lower peak is unreliable
    cam_sigma_cells: PositiveFloat = 0.45


class ViolenceSettings(Schema):
    snippets: SnippetSettings = SnippetSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    fusion: FusionSettings = FusionSettings()
    stills: StillSettings = StillSettings()
    series: SeriesSettings = SeriesSettings()
