"""The Python interface. Its keywords are the fields of `vidmod.options.models`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from textwrap import fill
from threading import Event
from typing import Literal, TypedDict, Unpack, get_args

from vidmod.detect.blocklist import list_file
from vidmod.detect.blocklist.list_file import BlocklistEntry
from vidmod.errors import RejectedError, describe_unknown
from vidmod.options.models import OPTIONS, Contact, Device, Options, PolicyLike, StrPath
from vidmod.pipeline import known_media, stages
from vidmod.pipeline.endpoints import (
    InputFile,
    InputLike,
    OutputLike,
    is_same_file,
    resolve_output,
    stage_report,
)
from vidmod.pipeline.output_store import OutputStore
from vidmod.report import Mask, Report, Segment, Sound, Style, Vote
from vidmod.storage import S3Object, parse_location
from vidmod.utils.progress import Progress, enable_cancellation, ignore_progress


class DecideKeywords(TypedDict, total=False):
    policy: PolicyLike | None
    threshold: float | str | Mapping[str, float] | None
    vote: Vote | None
    mask: Mask | None


class LimitKeywords(TypedDict, total=False):
    max_pixels: int
    max_hours: float
    max_streams: int


class _InputKeywords(DecideKeywords, LimitKeywords, total=False):
    hide: str | Sequence[str | Segment]
    follow: str | Sequence[str]


class ScanKeywords(_InputKeywords, total=False):
    model: StrPath
    detect: str | Sequence[str] | None
    words: StrPath | None
    contacts: str | Sequence[Contact] | None
    transcript: bool
    blocklist: StrPath | None
    device: Device
    salvage: bool


class RenderKeywords(_InputKeywords, total=False):
    style: Style | None
    sound: Sound | None
    pad: float | tuple[float, float] | str | None
    card_text: str | None
    margin: float | None
    keep_clear: str | tuple[float, float, float, float] | None
    kernel: int | Literal["auto"]
    color: str | tuple[int, int, int]
    force: bool
    reencode: bool
    keep_location: bool


class BlurKeywords(ScanKeywords, RenderKeywords):
    pass


def _expand_keywords[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """List each key of `**keywords` in the signature and docstring, and refuse any other key."""
    signature = inspect.signature(function)
    *parameters, keywords = signature.parameters.values()
    annotations = get_args(keywords.annotation)[0].__annotations__
    lines = [inspect.getdoc(function) or ""]  # which ends with its Args section
    for name in sorted(annotations, key=list(OPTIONS).index):
        default, annotation = OPTIONS[name].default, annotations[name]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
        lines.append(
            fill(f"    {name}: {OPTIONS[name].description}", 96, subsequent_indent=" " * 8)
        )
    signature = signature.replace(parameters=parameters)

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> Result:
        if unknown_names := kwargs.keys() - signature.parameters.keys():
            detail = describe_unknown("keyword", min(unknown_names), signature.parameters)
            raise TypeError(f"{function.__name__}() got an {detail}")
        return function(*args, **kwargs)

    call_function.__signature__ = signature  # type: ignore[attr-defined]
    call_function.__doc__ = "\n".join(lines)
    return call_function


@_expand_keywords
def scan(
    path: InputLike,
    *,
    progress: Progress = ignore_progress,
    cancel: Event | None = None,
    **keywords: Unpack[ScanKeywords],
) -> Report:
    """Analyze a whole video or image, and return a report of what to hide. No file is written.

    Args:
        path: A video or an image: a path, an s3:// or https:// URL, `-` for stdin, bytes, a
            binary file, a Pillow image, or an array of 8-bit gray, RGB or RGBA.
        progress: Called with a stage's name, the amount completed, and the total or None.
        cancel: An event that any thread may set, after which `CanceledError` is raised.
    """
    options = Options.from_keywords(**keywords)
    stages.check_options_used(options)
    with enable_cancellation(cancel, progress) as progress, InputFile(path) as source:
        return stages.run_scan(source.path, options, progress).replace(input=source.name)


@_expand_keywords
def decide(report: Report | StrPath, **keywords: Unpack[DecideKeywords]) -> Report:
    """Derive a report's segments again from its scores. An omitted keyword keeps its value.

    Args:
        report: A report, or its file. Edits to its segments are kept.
    """
    return stages.apply_decide_options(
        _load_report(report), Options.from_keywords(**keywords).decide
    )


@_expand_keywords
def render(
    path: InputLike,
    report: Report | StrPath,
    output: OutputLike = None,
    *,
    save_report: StrPath | None = None,
    progress: Progress = ignore_progress,
    cancel: Event | None = None,
    **keywords: Unpack[RenderKeywords],
) -> Report:
    """Redact the segments of a report, and return it with its `output`. Nothing is scanned.

    If the policy rejects the input, `RejectedError` is raised, and `force` removes an old output.

    Args:
        path: The input that was scanned, in any form that `scan` accepts.
        report: A report, or its file. Edits to its segments are kept.
        output: A path, a directory, an s3:// URL, `-` for stdout, or a binary file. By
            default, NAME.blurred.EXT beside the input.
        save_report: Where to save the returned report, which includes `hide` and `follow`, even
            for a rejected input. It may be the file `report`; another existing file needs `force`.
        progress: As for `scan`.
        cancel: As for `scan`. A canceled call leaves every file as it was.
    """
    options = Options.from_keywords(**keywords)
    location = None if isinstance(report, Report) else parse_location(report)
    if not (isinstance(location, Path | S3Object) and location.is_file()):
        location = None  # a pipe or an HTTP URL cannot be checked for changes
    destination = None if save_report is None else parse_location(save_report)
    is_in_place = is_same_file(location, destination)
    with enable_cancellation(cancel, progress) as progress, InputFile(path) as source:
        target = resolve_output(source.location, output)
        store = OutputStore(source, target, location, saves_report=is_in_place)
        staging = (
            stage_report(destination, source.location, target, force=options.write.force)
            if destination and not is_in_place
            else nullcontext()
        )
        with staging as staged_path, store.lock():
            result = store.read_report_file() if location else _load_report(report)
            result = stages.apply_render_options(source.path, result, options)
            result = result.replace(
                input=source.name, folder=stages.get_base_directory(source.path)
            )
            if destination:  # a hand-written report may lack the hash
                result = result.replace(sha256=result.sha256 or source.sha256)
            result = store.publish_report(result, options, progress)
            if staged_path:
                staged_path.write_bytes(result.to_bytes())
    if result.decision == "reject":
        error = RejectedError(f"rejected by the policy: {result.reason}", path=source.name)
        error.notes += result.notes
        raise error
    return result


@_expand_keywords
def blur(
    path: InputLike,
    output: OutputLike = None,
    *,
    progress: Progress = ignore_progress,
    cancel: Event | None = None,
    **keywords: Unpack[BlurKeywords],
) -> Report:
    """Scan an input, write its redacted output, and return the report.

    If the policy rejects the input, the report has no `output`, and `force` removes an old one.

    Args:
        path: A video or an image, in any form that `scan` accepts.
        output: As for `render`. By default, NAME.blurred.EXT beside the input.
        progress: As for `scan`.
        cancel: As for `render`.
    """
    options = Options.from_keywords(**keywords)
    stages.check_options_used(options)
    with enable_cancellation(cancel, progress) as progress, InputFile(path) as source:
        store = OutputStore(source, resolve_output(source.location, output), settings="")
        with store.lock():
            return store.process_input(options, progress)


@_expand_keywords
def add_to_blocklist(
    blocklist: StrPath,
    path: InputLike,
    *,
    name: str | None = None,
    progress: Progress = ignore_progress,
    **keywords: Unpack[LimitKeywords],
) -> BlocklistEntry:
    """Add a video or image to a list, unless it is there already, and return its entry.

    Other processes may read and edit the list meanwhile.

    Args:
        blocklist: The list file, which is created if it does not exist.
        path: A video or an image, in any form that `scan` accepts.
        name: The entry's name. By default, the file's, without its directory.
        progress: As for `scan`.
    """
    limits = Options.from_keywords(**keywords).limits
    with InputFile(path) as source:
        name = name or Path(source.name).name
        return known_media.add_file(Path(blocklist), source.path, name, limits, progress)


def read_blocklist(blocklist: StrPath, matching: Sequence[InputLike] = ()) -> list[BlocklistEntry]:
    """Return the entries of a list.

    Args:
        blocklist: The list file.
        matching: Videos or images. If any are given, only the entries that they match are returned.
    """
    entries = list_file.read_entries(Path(blocklist))
    matched_ids: set[str] = set()
    for path in matching:
        with InputFile(path) as source:
            matched_ids.update(e.id for e in known_media.find_matches(entries, source.path))
    return [entry for entry in entries if not matching or entry.id in matched_ids]


def remove_from_blocklist(blocklist: StrPath, *keys: StrPath) -> list[BlocklistEntry]:
    """Remove entries from a list, and return them. If one is not found, none is removed.

    Args:
        blocklist: The list file.
        keys: For each entry, the path of the file that was added, or the entry's name or id.
    """
    return list_file.remove_entries(Path(blocklist), list(map(str, keys)))


def _load_report(report: Report | StrPath) -> Report:
    return report.normalize() if isinstance(report, Report) else Report.load(report)
