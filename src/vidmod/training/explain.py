"""Visualizes which pixels caused a model's score. The output shows the input unredacted."""

from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from vidmod.api import scan
from vidmod.detect.frame_classifier import FrameModel, preprocess_frame
from vidmod.detect.models import Model
from vidmod.errors import UsageError, describe_unknown
from vidmod.media import Frame, MediaSource, open_media, write_frames
from vidmod.media.geometry import get_slices
from vidmod.options.models import Options
from vidmod.report import WHOLE_FRAME, Box, ScoreSeries
from vidmod.training.evaluation import plots
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.files import check_overwrite
from vidmod.utils.progress import Progress, ignore_progress

OUTPUT_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".mp4")
MAX_SIDE_PIXELS = 1280
PEAK_FRAME_COUNT = 4  # frames in the image that explains a video


def write_explanation(
    path: Path,
    output: Path,
    options: Options,
    target: str | None = None,
    progress: Progress = ignore_progress,
) -> str:
    """Write an explanation of the file `path` to `output`, and return a one-line summary.

    For an image and a trained frame classifier, it shows three attributions of the class `target`.
    Otherwise it shows a scan's heat maps: on every frame for an .mp4, or else on the peak frames.
    """
    if output.suffix.lower() not in OUTPUT_SUFFIXES:
        message = f"the suffix must be one of {', '.join(OUTPUT_SUFFIXES)}"
        raise UsageError(message, path=output, code="unsupported_format")
    check_overwrite(output, [path], force=options.write.force)
    model, is_video_output = Model.find(options.scan.model), output.suffix.lower() == ".mp4"
    with open_media(path, options.limits) as source:
        is_trained = model.metadata.kind == "frames" and "backbone" in model.metadata.recipe
        if source.media.is_still and is_trained and not is_video_output:
            progress("Computing attributions", 0, None)
            frame = next(source.sample_frames(None))
            return _write_attributions(frame, model.directory, target, output, options)

        category = target and model.metadata.categories.get(target, target)
        detect, device = category or options.scan.detect, options.scan.device
        report = scan(path, progress=progress, model=model.directory, detect=detect, device=device)
        if not report.traces:
            message = "none of its classes has a category, so it has no heat maps"
            raise UsageError(message, path=model.directory, code="no_categories")
        series = max(report.traces, key=lambda each: (each.category == category, max(each.scores)))
        if is_video_output:
            write_frames(output, _render_video(source, series, progress))
        else:
            plots.plot_images(output, [_render_peak_frames(source, series)], inches=4.5)
    return f"{series.category}: peak score {max(series.scores):.2f}, {len(series.maps)} heat maps"


def _blend_heat_map(image: Image, heat_map: Floats, box: Box, strength: float) -> Image:
    """Return `image` with `heat_map` drawn over `box`. Opacity grows with heat and `strength`."""
    result = image.copy()
    crop = result[get_slices(result, box)]
    heat = cv2.resize(heat_map, crop.shape[1::-1]).clip(0, 1)
    colors = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1].copy()
    opacity = np.sqrt(heat) * np.float32(0.6 * strength)
    crop[:] = cv2.blendLinear(colors, np.ascontiguousarray(crop), opacity, 1 - opacity)
    return result


def _write_attributions(
    frame: Frame, model_directory: Path, target: str | None, output: Path, options: Options
) -> str:
    from vidmod.training.frame_classifier.attribution import compute_attributions
    from vidmod.training.frame_classifier.export import load_classifier

    model = FrameModel(model_directory, options.scan.device)
    probabilities = model.classify_frame(frame)
    target = target.lower() if target else max(probabilities, key=probabilities.__getitem__)
    if target not in probabilities:
        raise UsageError(describe_unknown("class", target, probabilities), code="unknown_class")
    network, pixels = (
        load_classifier(model_directory),
        preprocess_frame(frame, model.metadata.input_size),
    )
    maps = compute_attributions(network, pixels, model.metadata.classes.index(target))

    image, summary = frame.to_thumbnail(MAX_SIDE_PIXELS), f"{target}: {probabilities[target]:.2f}"
    panels = [
        (summary, image),
        ("Grad-CAM", _blend_heat_map(image, maps.pop("Grad-CAM"), WHOLE_FRAME, 1)),
    ]
    for method, values in maps.items():
        # Scaling by the maximum would let a few outliers make the panel blank.
        magnitude = (abs(values) / (np.percentile(abs(values), 99.5) or 1)).clip(0, 1)
        gray = cv2.resize((255 * (1 - magnitude)).astype(np.uint8), image.shape[1::-1])
        panels.append((method, np.dstack([gray] * 3)))
    plots.plot_images(output, [panels], inches=4.5)
    return summary


def _render_frame(frame: Frame, series: ScoreSeries, time: float) -> tuple[float, Image]:
    """Return the score at `time`, and `frame` with its heat map, faded below the threshold."""
    index = max(bisect_right(series.times, time + 1e-3) - 1, 0)
    score, image = series.scores[index], frame.to_thumbnail(MAX_SIDE_PIXELS)
    if heat_map := series.maps.get(index):
        strength = min(score / (series.threshold or 1), 1)
        image = _blend_heat_map(image, heat_map.to_array(), heat_map.area, strength)
    return score, image


def _render_video(
    source: MediaSource, series: ScoreSeries, progress: Progress
) -> Iterator[tuple[float, Image]]:
    for frame in source.sample_frames(None):
        progress("Drawing", frame.time, source.media.duration)
        score, image = _render_frame(frame, series, frame.time)
        image, scale = np.ascontiguousarray(image), image.shape[1] / 900
        text, origin = f"{series.category} {score:.2f}", (round(12 * scale), round(36 * scale))
        for gray, thickness in ((0, 6), (255, 2)):  # white text with a black outline
            font, width = cv2.FONT_HERSHEY_SIMPLEX, max(round(thickness * scale), 1)
            cv2.putText(image, text, origin, font, scale, (gray,) * 3, width, cv2.LINE_AA)
        yield frame.time, image


def _render_peak_frames(source: MediaSource, series: ScoreSeries) -> list[plots.CaptionedImage]:
    """Render the highest-scoring frame of each of `PEAK_FRAME_COUNT` equal parts of `series`."""
    parts = np.array_split(np.arange(len(series.times)), min(PEAK_FRAME_COUNT, len(series.times)))
    peak_times = [series.times[max(part, key=series.scores.__getitem__)] for part in parts]
    frame_by_time: dict[float, Frame] = {}
    for frame in source.sample_frames(None):
        if frame.time > peak_times[-1] + 1e-3:
            break
        frame_by_time |= {time: frame for time in peak_times if frame.time <= time + 1e-3}
    panels: list[plots.CaptionedImage] = []
    for time, frame in frame_by_time.items():
        score, image = _render_frame(frame, series, time)
        timestamp = "" if source.media.is_still else f" at {time:.1f} s"
        panels.append((f"{series.category} {score:.2f}{timestamp}", image))
    return panels
