"""The report: the result of a scan as plain data, and the only input that rendering needs.

Times are seconds from the first frame. Positions are fractions of the displayed frame.
"""

from vidmod.report.document import Mask, Report, Rule, Verdict, Vote
from vidmod.report.media_info import MediaInfo, OutputInfo
from vidmod.report.redaction_settings import RedactionSettings, Sound, Style
from vidmod.report.regions import Keyframe, Region, Seconds, UnitInterval
from vidmod.report.score_series import MIN_HEAT_MAP_SCORE, HeatMap, ScoreSeries
from vidmod.report.segments import Action, ReviewDecision, ScoredRange, Segment, ThresholdOverride
from vidmod.utils.geometry import WHOLE_FRAME, Box

__all__ = [
    "MIN_HEAT_MAP_SCORE",
    "WHOLE_FRAME",
    "Action",
    "Box",
    "HeatMap",
    "Keyframe",
    "Mask",
    "MediaInfo",
    "OutputInfo",
    "RedactionSettings",
    "Region",
    "Report",
    "ReviewDecision",
    "Rule",
    "ScoreSeries",
    "ScoredRange",
    "Seconds",
    "Segment",
    "Sound",
    "Style",
    "ThresholdOverride",
    "UnitInterval",
    "Verdict",
    "Vote",
]
