"""Exports a matte: a video that is white in the report's redacted regions and black elsewhere."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

from vidmod import media, redact
from vidmod.errors import OutputError
from vidmod.media.write.create import write_prores_matte
from vidmod.pipeline.stages import resolve_redactions
from vidmod.report import Report
from vidmod.utils import timecode
from vidmod.utils.arrays import Image
from vidmod.utils.progress import Progress

SUFFIXES = {"matte": (".mov", ".mp4"), "prores": (".mov",)}  # for videos, by format


def write_matte(
    report: Report, source: media.MediaSource, format: str, path: Path, progress: Progress
) -> None:
    """Write a matte frame for each frame of `source`, at its display time and size, to `path`."""
    redactor = redact.Redactor.for_masks(resolve_redactions(source.path, report, source.limits))
    info, suffix = source.media, path.suffix.lower()
    size = info.width, info.height

    def render_mattes() -> Iterator[tuple[float, float, Image]]:
        starts = (frame.time for frame in source.sample_frames(None))
        for start, next_start in pairwise(chain(starts, [None])):
            assert start is not None
            progress("Writing the matte", start, info.duration)
            end = next_start or source.media.duration  # exact after the last frame is read
            yield start, end, redactor.render_matte(size, start, end)

    if info.is_still:
        media.save_image(next(render_mattes())[2], path)
    elif suffix not in SUFFIXES[format]:
        detail = f"the {format} format requires the extension {' or '.join(SUFFIXES[format])}"
        raise OutputError(detail, path=path, code="unsupported_extension")
    elif suffix == ".mp4":
        media.write_frames(path, ((start, matte) for start, _, matte in render_mattes()), crf=6)
    else:
        rate = timecode.snap_frame_rate(info.frame_rate or timecode.STANDARD_RATES[0])
        start_timecode = timecode.Timecode.from_metadata(info.timecode, rate)
        write_prores_matte(
            path,
            render_mattes(),
            size,
            rate,
            start_timecode.format_label(0) if info.timecode else None,
        )
