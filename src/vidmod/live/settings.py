"""Validates the options of a stream, and determines its minimum delay."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.optional import OptionalDetector
from vidmod.errors import OptionName, UsageError
from vidmod.live.inference import FLUSH_MARGIN_SECONDS
from vidmod.media import Frame
from vidmod.options import manual_ranges
from vidmod.options.models import Options
from vidmod.pipeline import stages
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.pipeline.scan_session import ScanSession
from vidmod.redact import Redactor
from vidmod.report import RedactionSettings, Segment
from vidmod.report.document import MIN_VISIBLE_SECONDS

DEFAULT_DELAY_SECONDS, MAX_DELAY_SECONDS = 5.0, 600.0
INFERENCE_SECONDS = FLUSH_MARGIN_SECONDS + 0.2


@dataclass(frozen=True)
class LiveSettings:
    options: Options
    plan: ScanPlan
    manual_segments: tuple[Segment, ...]
    delay_seconds: float
    bitrate_kbps: int | None = None

    @classmethod
    def from_options(
        cls, options: Options, delay_seconds: float | None, bitrate_kbps: int | None = None
    ) -> Self:
        """Validate `options` and `delay_seconds`, and warm up the models for the first frames."""
        plan = ScanPlan.from_options(options.scan, options.decide)
        for detector, _ in plan.assignments:
            if isinstance(detector, OptionalDetector) and not detector.package.supports_live:
                raise UsageError(
                    f"the category {detector.category} is not checked in live streams; record the"
                    " stream, and run `vidmod blur` on the file",
                    code="unsupported_live",
                )
        manual_segments = tuple(manual_ranges.to_segments(options.decide.hide, None))
        if options.decide.vote == "clip":
            detail = "clip needs the whole input, and a stream has no end"
            raise UsageError(detail, option="vote", code="unsupported_live")
        for rule in (RedactionSettings(), *plan.rules.values()):
            if (redaction := options.style.with_defaults(rule)).style == "cut":
                raise UsageError(
                    t"a cut would consume a stream's delay; use {OptionName('style')} card",
                    code="unsupported_live",
                )
            Redactor([Segment(category="any", start=0, end=1)], redaction)  # validates card text
        min_delay = _measure_min_delay(plan, options)
        if delay_seconds is None:
            delay_seconds = max(DEFAULT_DELAY_SECONDS, min_delay)
        elif not min_delay <= delay_seconds <= MAX_DELAY_SECONDS:
            raise UsageError(
                f"must be from {min_delay:g} seconds, the latency of these models and options,"
                f" to {MAX_DELAY_SECONDS:g}, not {delay_seconds:g}",
                option="delay",
                code="invalid_delay",
            )
        return cls(options, plan, manual_segments, delay_seconds, bitrate_kbps)


def _measure_min_delay(plan: ScanPlan, options: Options) -> float:
    stages.load_models(options)
    session, blank = ScanSession(plan, options), np.zeros((64, 64, 3), np.uint8)
    for start, end in pairwise(np.linspace(0, 1, SAMPLE_RATE + 1).tolist()):
        session.push([replace(Frame.from_array(blank, start), end=end)])
    session.flush()
    delay = session.max_latency_seconds + INFERENCE_SECONDS
    if any(
        "cover" in rule.actions or options.style.with_defaults(rule).style == "card"
        for rule in plan.rules.values()
    ):
        delay += MIN_VISIBLE_SECONDS  # a gap is joined only once the segment after it is known
    return math.ceil(delay * 10) / 10
