"""The scan, decide and render stages for one local file. They keep no state."""

import re
from collections import deque
from pathlib import Path

from vidmod import __version__, media, redact
from vidmod.detect.tracking import track_box
from vidmod.errors import InputError, OptionName, UsageError
from vidmod.options import manual_ranges
from vidmod.options.categories import SPEECH, get_category
from vidmod.options.models import DEFAULT_LIMITS, DecideOptions, Limits, Options, StrPath
from vidmod.pipeline.scan_plan import DEFAULT_MASK, ScanPlan, resolve_rules
from vidmod.pipeline.scan_session import scan_file
from vidmod.postprocess import derivation
from vidmod.report import OutputInfo, RedactionSettings, Region, Report, Segment, Vote
from vidmod.report.review_decisions import get_utc_now
from vidmod.report.verdict import update_verdict
from vidmod.utils.files import hash_file, make_printable
from vidmod.utils.geometry import WHOLE_FRAME, Box, map_to_frame
from vidmod.utils.progress import Progress, ignore_progress, iter_cancelable

DEFAULT_VOTE: Vote = "window"
DURATION_TOLERANCE_FRAMES = 1.5
_STREAM_NAME = re.compile(r"-$|(?!s3:|https?:)\w+://")


def run_scan(
    path: StrPath,
    options: Options,
    progress: Progress = ignore_progress,
    previous: Report | None = None,
) -> Report:
    """Scan the file at `path`.

    `previous` is a report of the same content. Its review decisions are kept, and its scores are
    reused if this scan would compute the same ones.
    """
    plan = ScanPlan.from_options(options.scan, options.decide)
    if previous and can_reuse_scores(path, previous, options, plan):
        report = _complete_media(path, previous, options.limits)
    else:
        report = scan_file(path, plan, options, progress)
    report = report.replace(
        input=make_printable(path),
        folder=get_base_directory(path),
        rules=plan.rules,
        vote=options.decide.vote or DEFAULT_VOTE,
        mask=options.decide.mask or DEFAULT_MASK,
        treatment=_get_settings(report, options),
        segments=[],
        rulings=[],
        output=None,
    )
    report = derivation.inherit_decisions(report, previous or report)
    report = derivation.add_manual_segments(report, _create_manual_segments(path, report, options))
    _check_segment_times(report)
    return report


def get_base_directory(path: StrPath) -> str | None:
    """Return the `folder` of a report whose input is at `path`."""
    return None if Path(path).is_absolute() else make_printable(Path.cwd())


def can_reuse_scores(
    path: StrPath, previous: Report, options: Options, plan: ScanPlan | None
) -> bool:
    """Return True if `previous` is a complete scan of `path` under `plan`, or any plan if None."""
    if plan and (
        (previous.models, previous.checked) != (plan.model_identities, list(plan.rules))
        or previous.is_salvaged != options.limits.salvage
    ):
        return False
    return (
        not options.write.force
        and previous.media is not None
        # A live report has no scores, except those that `rescan_blocklist` adds.
        and {series.category for series in previous.traces} >= set(previous.checked)
        and _matches_media(path, previous, options.limits)
    )


def apply_decide_options(report: Report, options: DecideOptions) -> Report:
    """Derive the detections of `report` again, under the `options` that are set."""
    report = derivation.apply_rules(report, resolve_rules(report, options))
    if options.policy is not None:  # a new policy overrides earlier options, as for thresholds
        report = report.replace(treatment=RedactionSettings())
    report = report.replace(vote=options.vote or report.vote, mask=options.mask or report.mask)
    return derivation.derive_segments(report)


def apply_render_options(path: StrPath, report: Report, options: Options) -> Report:
    """Check `report` against `path`, and apply `options`. Unaffected detections stay unchanged."""
    check_report(path, report, options.limits)
    report = _complete_media(path, report, options.limits)
    if options.decide.replace(hide=(), follow=()) != DecideOptions():
        report = apply_decide_options(report, options.decide)
    segments = _create_manual_segments(path, report, options)
    report = derivation.add_manual_segments(report, segments, "render --hide")
    _check_segment_times(report)
    return report.replace(treatment=_get_settings(report, options).with_defaults(report.treatment))


def render_output(
    path: Path,
    report: Report,
    output_path: Path,
    options: Options,
    progress: Progress = ignore_progress,
    fingerprint: str | None = None,
) -> OutputInfo:
    """Write `path` to `output_path` with the redactions of `report`.

    `fingerprint` is the strict fingerprint that `path` had when it matched `report`.
    """
    redactor = redact.Redactor(resolve_redactions(path, report, options.limits), options.style)
    limits = options.limits.replace(salvage=report.is_salvaged)
    output = media.write_media(
        path,
        output_path,
        redactor,
        options.write,
        limits,
        progress,
        fingerprint=fingerprint,
        subtitle_masks=report.get_subtitle_masks(),
    )
    return output.replace(
        sha256=hash_file(output_path), vidmod_version=__version__, rendered=get_utc_now()
    )


def resolve_redactions(path: Path, report: Report, limits: Limits) -> list[Segment]:
    """Return the redactions of `report`, decoding `path` if its unreadable ranges lack `source`.

    Such ranges are from a live run or an earlier release, and may end too early.
    """
    if report.media and not all(lost.source for lost in report.media.lost):
        with media.open_media(path, limits.replace(salvage=True)) as source:
            _read_to_end(source)
            report = report.replace(media=source.media)
    return report.get_redactions()


def check_options_used(options: Options) -> None:
    """Raise `UsageError` if no category uses an option. A server skips this: its jobs may."""
    if not (options.scan.words or options.scan.contacts or options.scan.transcript):
        return
    plan = ScanPlan.from_options(options.scan, options.decide)
    searched = {identity.partition("@")[0] for identity in plan.searches}
    for option, categories, is_used in (
        ("words", "speech or text", "words" in searched),
        ("contacts", "text", "contacts" in searched),
        ("transcript", SPEECH, SPEECH in plan.rules),
    ):
        if getattr(options.scan, option) and not is_used:
            detail = t"no checked category uses it; add {categories} to {OptionName('detect')}"
            raise UsageError(detail, option=option, code="unused_option")


def load_models(options: Options) -> None:
    """Download and load the models of `options`, so that the first input does not wait."""
    for model, categories in ScanPlan.from_options(options.scan, options.decide).assignments:
        model.load(options.scan.device).warm_up(categories)


def check_report(path: StrPath, report: Report, limits: Limits = DEFAULT_LIMITS) -> None:
    """Raise `InputError` unless `report` describes the file at `path`, which is read in `limits`.

    A hand-written report may omit `sha256` and `media`.
    """
    if report.verdict == "error":
        detail = f"its report is of a scan that failed: {report.reason}"
        raise InputError(detail, path=path, code="failed_report")
    if not report.sha256 and (report.models or (report.media and _STREAM_NAME.match(report.input))):
        detail = f"the report is of a stream ({report.input}) and has no sha256; scan this file"
        raise InputError(detail, path=path, code="stream_report")
    if report.sha256 and report.sha256 != hash_file(Path(path)):
        detail = f"the report was made for another file ({report.input})"
        raise InputError(detail, path=path, code="report_mismatch")
    if not _matches_media(path, report, limits):
        detail = "its size or duration differs from `media` in the report; scan this file"
        raise InputError(detail, path=path, code="report_mismatch")


def _matches_media(path: StrPath, report: Report, limits: Limits) -> bool:
    if not (expected := report.media):
        return True
    with media.open_media(Path(path), limits.replace(salvage=report.is_salvaged)) as source:
        actual = source.media
        if (actual.width, actual.height) != (expected.width, expected.height):
            return False
        # Only a complete scan stores scores, but one without `unread` may have missed a recording.
        if (
            report.sha256
            and report.traces
            and (expected.unread is not None or not source.is_joined)
        ):
            return True
        tolerance_seconds = DURATION_TOLERANCE_FRAMES / (actual.frame_rate or 25)
        if abs(actual.duration - expected.duration) > tolerance_seconds:
            _read_to_end(source)  # the header's duration is only an estimate
        return abs(source.media.duration - expected.duration) <= tolerance_seconds


def _read_to_end(source: media.MediaSource) -> None:
    deque(iter_cancelable(source.read_frames(1)), maxlen=0)


def _complete_media(path: StrPath, report: Report, limits: Limits) -> Report:
    """Return `report` with the `media.unread` and `media.crop` that earlier releases omit."""
    if not report.media or report.media.unread is not None:
        return report
    with media.open_media(Path(path), limits.replace(salvage=report.is_salvaged)) as source:
        info = report.media.replace(unread=source.find_unread(), crop=source.media.crop)
    return update_verdict(report.replace(media=info))


def _create_manual_segments(path: StrPath, report: Report, options: Options) -> list[Segment]:
    def map_region(region: Region) -> Region:
        keyframes = [k.replace(box=_map_cropped_box(report, k.box)) for k in region.keyframes]
        return region.replace(keyframes=keyframes)

    segments = manual_ranges.to_segments(options.decide.hide, report.media)
    return [s.replace(regions=list(map(map_region, s.regions))) for s in segments] + [
        track_box(
            path, seed.get_seconds(report.media), _map_cropped_box(report, seed.box), options.limits
        )
        for seed in options.decide.follow
    ]


def _get_settings(report: Report, options: Options) -> RedactionSettings:
    settings = options.style.get_settings()
    if settings.keep_clear and report.media and report.media.crop:
        return settings.replace(keep_clear=map_to_frame(report.media.crop, settings.keep_clear))
    return settings


def _map_cropped_box(report: Report, box: Box) -> Box:
    """Convert `box` from the area that players show to the whole frame, as the report uses it.

    An edge on the border of that area moves to the frame's, because some players ignore the crop.
    """
    if not (report.media and report.media.crop):
        return box
    edges = zip(box, map_to_frame(report.media.crop, box), WHOLE_FRAME, strict=True)
    left, top, right, bottom = (old if old == border else new for old, new, border in edges)
    return left, top, right, bottom


def _check_segment_times(report: Report) -> None:
    # Audio and subtitles may continue after the last frame.
    visual = (s for s in report.segments if get_category(s.category).family != SPEECH)
    last_start = max((segment.start for segment in visual if segment.is_redacted), default=None)
    if report.media and last_start is not None and last_start >= report.media.duration:
        raise InputError(
            f"ends at {report.media.duration:g} s, so nothing can be hidden from {last_start:g} s",
            path=report.input,
            code="segment_after_end",
        )
