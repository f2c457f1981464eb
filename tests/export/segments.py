"""The segments that the export tests share."""

from datetime import UTC, datetime

from vidmod.report import Keyframe, Region, Segment

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)

MOVING_REGION = Region(
    keyframes=[Keyframe(time=1, box=(0, 0, 0.5, 0.5)), Keyframe(time=2, box=(0.5, 0.5, 1, 1))]
)

SEGMENTS = [
    Segment(category="weapons", start=1.5, end=2.5, score=0.6, action="flag", status="detected"),
    Segment(
        category="violence", start=1, end=2, score=0.87, regions=[MOVING_REGION], status="accepted"
    ),
    Segment(category="violence", start=3, end=3.5, score=0.55, status="dismissed", decided=NOON),
    Segment(category="blood", start=3.5, end=4, score=0.7, action="allow", status="detected"),
]

INJECTION_TEXT = '=SUM(1) <b>"&" -->\n\n002 AX V C'
