"""Samples frames from labeled videos into an image dataset."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import PositiveFloat, PositiveInt

from vidmod.errors import InputError, OptionName, OutputError, UsageError
from vidmod.media import Frame, MediaSource, open_media, save_image
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.dataset import MANIFEST_FILENAME, DatasetManifest, Sample, warn_skipped
from vidmod.training.data.splits import DEFAULT_FRACTIONS, split_clips
from vidmod.utils.arrays import Image
from vidmod.utils.files import hash_file
from vidmod.utils.progress import Progress, ignore_progress
from vidmod.utils.schema import Schema

THUMBNAIL_SIZE = 32
DUPLICATE_TOLERANCE = 8  # the largest pixel difference between the thumbnails of near-duplicates


class SamplingOptions(Schema):
    rate: PositiveFloat = 1  # frames per second
    count: PositiveInt | None = None  # frames per video; overrides `rate`
    size: PositiveInt = 512  # the maximum length of a stored frame's short side, in pixels
    split: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = DEFAULT_FRACTIONS
    seed: int = 0
    keep_duplicates: bool = False
    leakage: bool = False  # split by frame, not by group, to measure the optimistic bias
    force: bool = False


class _ExtractedFrame(NamedTuple):
    clip: Clip
    time: float
    path: Path


def sample_videos(
    videos: Path, output: Path, options: SamplingOptions, progress: Progress = ignore_progress
) -> DatasetManifest:
    """Write frames of the clips in `videos` as `output/SPLIT/CLASS/*.jpg`, with a manifest.

    An unreadable video is skipped with a `SkippedInputWarning`.
    """
    clips = read_clips(videos)
    split_clips(clips, videos)  # rejects an invalid split column before anything is decoded
    _check_output(videos, output, options.force)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".vidmod-", dir=output.parent) as temporary:
            frames, duplicates, skipped = _extract_frames(clips, Path(temporary), options, progress)
            if not frames:
                raise InputError("none of its videos can be read", path=videos, code="no_clips")
            _remove_old_samples(output)
            samples = _move_into_splits(frames, videos, output, options)
    except OSError as error:
        raise OutputError(f"cannot be written: {error.strerror}", path=output) from None
    manifest = DatasetManifest(samples=samples, duplicates=duplicates, skipped=tuple(skipped))
    manifest.save(output)
    return manifest


def _check_output(videos: Path, output: Path, force: bool) -> None:
    if output.resolve().is_relative_to(videos.resolve()):
        message = f"would be read as a class of {videos}; choose a directory outside it"
        raise UsageError(message, path=output, code="output_inside_input")
    if (output / MANIFEST_FILENAME).exists():
        if not force:
            template = t"already contains a dataset; use {OptionName('force')} to replace it"
            raise OutputError(template, path=output, code="output_exists")
    elif output.exists() and (output.is_file() or any(output.iterdir())):
        message = "is not an empty directory; choose another name"
        raise OutputError(message, path=output, code="output_not_empty")


def _remove_old_samples(output: Path) -> None:
    """Remove the images that the manifest in `output` lists, and no other file."""
    if (output / MANIFEST_FILENAME).exists():
        for sample in DatasetManifest.load(output).samples:
            if (path := output / sample.path).resolve().is_relative_to(output.resolve()):
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()


def _extract_frames(
    clips: list[Clip], directory: Path, options: SamplingOptions, progress: Progress
) -> tuple[list[_ExtractedFrame], int, list[str]]:
    """Save frames in `directory`. Return them, the duplicate count and the read errors."""
    frames, duplicate_count, errors = [], 0, []
    index_by_label: defaultdict[str, _ThumbnailIndex] = defaultdict(_ThumbnailIndex)
    for clip_index, clip in enumerate(clips):
        progress("Sampling", clip_index, len(clips))
        candidates, prefix = [], f"{clip_index:05}-{_sanitize_filename(clip.path.stem)}"
        try:
            with open_media(clip.path) as source:
                for frame_index, frame in enumerate(_select_frames(source, options)):
                    path = directory / f"{prefix}-{frame_index:04}.jpg"
                    scale = min(options.size / min(frame.size), 1)
                    width, height = (round(side * scale) for side in frame.size)
                    save_image(frame.to_rgb(width, height), path, quality=95)
                    thumbnail = frame.to_rgb(THUMBNAIL_SIZE, THUMBNAIL_SIZE)
                    candidates.append((_ExtractedFrame(clip, frame.time, path), thumbnail))
        except InputError as error:
            warn_skipped(error.format_with_flags())
            errors.append(str(error))
            continue
        for candidate, thumbnail in candidates:
            if options.keep_duplicates or index_by_label[clip.label].add_if_new(thumbnail):
                frames.append(candidate)
            else:
                duplicate_count += 1
    return frames, duplicate_count, errors


def _select_frames(source: MediaSource, options: SamplingOptions) -> Iterator[Frame]:
    if options.count is None:
        yield from source.sample_frames(options.rate)
        return
    if not source.media.duration:  # a raw stream's duration is known only after it is decoded
        for _ in source.sample_frames(1):
            pass
    # Take the middle of each of `count` equal intervals, because videos often start with black.
    rate = options.count / source.media.duration
    frames = source.sample_frames(2 * rate)
    for interval, candidates in groupby(frames, lambda frame: math.ceil(frame.time * rate - 0.55)):
        if interval < options.count:
            yield list(candidates)[-1]


def _move_into_splits(
    frames: list[_ExtractedFrame], videos: Path, output: Path, options: SamplingOptions
) -> list[Sample]:
    clips = [Clip(f.path, f.clip.label, f.path.name) if options.leakage else f.clip for f in frames]
    splits = split_clips(clips, videos, options.split, options.seed)
    root = videos if videos.is_dir() else videos.parent
    samples, get_digest = [], cache(hash_file)
    for (clip, time, temporary_path), split in zip(frames, splits, strict=True):
        path = f"{split}/{_sanitize_filename(clip.label)}/{temporary_path.name}"
        (output / path).parent.mkdir(parents=True, exist_ok=True)
        temporary_path.replace(output / path)
        video = clip.path.relative_to(root) if clip.path.is_relative_to(root) else clip.path
        fields = {"label": clip.label, "group": clip.group, "video": video.as_posix()}
        fields["video_sha256"] = get_digest(clip.path)
        samples.append(Sample(path=path, split=split, time=round(time, 4), **fields))
    return samples


def _sanitize_filename(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:50]


class _ThumbnailIndex:
    """Finds near-duplicates by maximum pixel difference, so one small moving person is new."""

    def __init__(self) -> None:
        self._buckets: defaultdict[tuple[int, ...], list[Image]] = defaultdict(list)

    def add_if_new(self, thumbnail: Image) -> bool:
        # Near-duplicates have similar means, so only the adjacent buckets are searched.
        top, bottom = (int(half.mean() // DUPLICATE_TOLERANCE) for half in np.split(thumbnail, 2))
        keys = [(top + i, bottom + j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        others = (other for key in keys for other in self._buckets.get(key, []))
        if any(cv2.norm(thumbnail, other, cv2.NORM_INF) <= DUPLICATE_TOLERANCE for other in others):
            return False
        self._buckets[top, bottom].append(thumbnail)
        return True
