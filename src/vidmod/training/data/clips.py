"""Lists labeled videos or images, from a directory per class or from a CSV file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vidmod.errors import InputError
from vidmod.media import Frame, open_media
from vidmod.options.manual_ranges import DASH, ManualRange
from vidmod.report import Box
from vidmod.training.data.splits import SPLIT_ALIASES
from vidmod.training.data.tables import Row, read_rows

# Every other file is opened as media, so that an unsupported format is reported, not ignored.
_SIDECAR_SUFFIXES = {".csv", ".db", ".ini", ".json", ".md", ".srt", ".txt", ".vtt", ".xml", ".xmp"}
type FrameBoxes = Mapping[int, Sequence[Box]]  # by frame index


@dataclass(frozen=True)
class Clip:
    """A labeled video or image."""

    path: Path
    label: str  # in lower case
    group: str  # clips of one group have the same source, so they must be in the same split
    columns: dict[str, str] = field(default_factory=dict)  # the other CSV columns
    events: tuple[ManualRange, ...] = ()  # when the label applies, if known


def get_source_set(clip: Clip) -> str:
    """Return the name of the dataset that `clip` comes from: its `set` column, or `all`."""
    return clip.columns.get("set") or "all"


def read_clips(path: Path) -> list[Clip]:
    """List the clips under `CLASS/` or `SPLIT/CLASS/` in the directory `path`, or in a CSV file.

    The CSV columns are `path,label[,group][,events]`. A clip without a group gets its own group.
    The media files are not opened.
    """
    if not path.is_dir():
        return _read_csv(path)
    children = _list_subdirectories(path)
    if children and all(child.name.lower() in SPLIT_ALIASES for child in children):
        clips = [clip for child in children for clip in _list_clips(child, path, split=child.name)]
    else:
        clips = _list_clips(path, path)
    if not clips:
        message = "needs a directory per class, such as Violence/ and NonViolence/"
        raise InputError(message, path=path, code="no_clips")
    return clips


def read_boxed_frames(path: Path, boxes: FrameBoxes) -> Iterator[tuple[Frame, Sequence[Box]]]:
    """Yield each frame of the file `path` that has an entry in `boxes`, with its boxes."""
    if boxes:
        with open_media(path) as source:
            frames = enumerate(source.sample_frames(None))
            yield from ((frame, boxes[index]) for index, frame in frames if index in boxes)


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _list_subdirectories(parent: Path) -> list[Path]:
    try:
        children = sorted(parent.iterdir())
    except OSError as error:
        raise InputError(str(error.strerror), path=parent) from None
    return [child for child in children if child.is_dir() and not _is_hidden(Path(child.name))]


def _list_clips(parent: Path, root: Path, **columns: str) -> list[Clip]:
    return [
        Clip(path, class_directory.name.lower(), path.relative_to(root).as_posix(), columns)
        for class_directory in _list_subdirectories(parent)
        for path in sorted(class_directory.rglob("*"))
        if not (path.is_dir() or path.suffix.lower() in _SIDECAR_SUFFIXES)
        and not _is_hidden(path.relative_to(root))
    ]


def _read_csv(path: Path) -> list[Clip]:
    """Return one clip per file. Rows that repeat a file add their events to its clip."""
    clips: dict[Path, Clip] = {}
    for row in read_rows(path, ["path", "label"]):
        columns = dict(row.cells)
        name, label = columns.pop("path"), columns.pop("label").lower()
        group = columns.pop("group", "") or name.replace("\\", "/")
        clip = clips.get(row.get_path()) or Clip(row.get_path(), label, group, columns)
        if (clip.label, clip.group) != (label, group):
            message = f"{name} is already listed with another label or group"
            raise row.create_error(message, "conflicting_rows")
        new_events = [event for event in _parse_events(row) if event not in clip.events]
        clips[clip.path] = replace(clip, events=(*clip.events, *new_events))
    return list(clips.values())


def _parse_events(row: Row) -> list[ManualRange]:
    """Parse the `events` column, such as `2-6; 1:10-1:15`, and the `start` and `end` columns."""
    start, end = (row.cells.get(name, "").replace(",", ".") for name in ("start", "end"))
    cell = re.sub(rf"\s*{DASH.pattern}\s*", "-", row.cells.get("events", ""))
    texts = re.findall(r"[^\s,;|]+", cell)
    if start or end:
        texts.append(f"{start}-{end}")
    try:
        events = [ManualRange.from_text(text) for text in texts]
        for event in events:
            if not event.needs_media:
                event.to_segment(None)  # validates the range
    except ValueError as error:
        message = f"events must have the form 2-6; 1:10-1:15, but {error}"
        raise row.create_error(message, "invalid_event") from None
    return events
