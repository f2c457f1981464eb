"""Reports with synthetic scores for real files, so that review and export tests need no model."""

import numpy as np

import vidmod
from vidmod.postprocess.segmenter import Segmenter
from vidmod.redact import rasterize_regions
from vidmod.report import HeatMap, Rule, ScoreSeries
from vidmod.report.score_series import ScoreBuffer


def find_segments(series, threshold, duration, vote="window"):
    segmenter = Segmenter(series, Rule(action="blur", threshold=threshold), vote)
    segmenter.push(series)
    segmenter.flush(duration)
    return segmenter.get_segments()


def create_scored_report(path, *events):
    """Return a report of `path` that scores 0.02, except in the (start, end, score) `events`.

    The heat maps peak in the top left of the frame.
    """
    report = vidmod.scan(path, detect="none")
    times = np.arange(0, report.media.duration, 1 / 8).tolist()
    scores = [max([0.02, *(s for start, end, s in events if start <= t < end)]) for t in times]
    heat = np.zeros((8, 8))
    heat[1:3, 1:3] = 1
    maps = {index: HeatMap.from_array(heat) for index, score in enumerate(scores) if score > 0.1}
    series = ScoreSeries(category="violence", times=times, scores=scores, maps=maps)
    rules = {"violence": Rule(action="blur")}
    return vidmod.decide(report.replace(checked=["violence"], traces=[series], rules=rules))


def buffer_series(traces):
    """Return a `ScoreBuffer` with the samples of `traces`, which are of one category."""
    buffer = ScoreBuffer.create_like(traces[0])
    for series in traces:
        buffer.extend(series)
    return buffer


def get_regions_at(segment, time):
    """Return the regions of `segment` that are redacted at `time`."""
    is_active = segment.is_redacted and segment.start <= time < segment.end
    return segment.index_regions().find_regions(time, time) if is_active else []


def rasterize_segment(segment, time, size=100):
    return rasterize_regions(get_regions_at(segment, time), (size, size), time)
