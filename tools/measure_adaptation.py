"""Print the table in docs/guides/learning.md: what ten dismissed false alarms teach.

    python tools/measure_adaptation.py DATA FOOTAGE WORK [CASE...]

Each case scans one frame per example, dismisses ten alarms, exports them as labeled clips, adapts
the default model, and scans held-out examples again. FOOTAGE has the files that DATA's uploads.csv
lists. WORK receives the frames, reports and models.
"""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from default_corpus import parse_arguments

import vidmod
from vidmod import media
from vidmod.detect.models import Model
from vidmod.export.clips import TABLE, write_clips
from vidmod.report import Report
from vidmod.training.cascade.adapt import adapt_model
from vidmod.training.cascade.corpus import read_restored_clips, sample_clips
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.tables import format_markdown

CASE_NAMES = ["boxers", "knives", "dance-stills"]
DISMISSAL_COUNT = 10
MAX_SIDE_PIXELS = 640
POLICY = {"categories": {"suggestive_nudity": "flag"}}


@dataclass(frozen=True)
class Case:
    category: str
    alarms: list[Clip]  # of one kind; those that the default model does not flag are ignored
    positives: list[Clip]  # on which recall is measured
    accepted_count: int = 0  # of `positives` that are reviewed too, as violence requires


def list_cases(data: Path, footage: Path) -> dict[str, Case]:
    def select_clips(clips: list[Clip], count: int, **columns: str) -> list[Clip]:
        rows = (c for c in clips if columns.items() <= (c.columns | {"label": c.label}).items())
        return sample_clips(rows, count)

    clips, stills = read_clips(data / "clips.csv"), read_clips(data / "stills.csv")
    uploads = read_restored_clips(data / "uploads.csv", footage)
    firearms = [image for image in read_clips(data / "images") if image.label == "weapon"]
    dances = select_clips(uploads, 64, split="train", kind="partner dance")
    return {
        # There are no positives of this category, so its recall cannot be measured.
        "boxers": Case("suggestive_nudity", select_clips(clips, 62, label="combat_sport"), []),
        "knives": Case(
            "weapons",
            select_clips(stills, 32, set="knife", label="weapon"),
            sample_clips(firearms, 16),
        ),
        "dance-stills": Case(
            "violence", dances, select_clips(clips, 40, set="wild", label="violent"), 10
        ),
    }


def split_by_group(clips: Sequence[Clip], training: Sequence[Clip]) -> list[Clip]:
    """Return the `clips` of other groups than `training`, or other files if there is one group."""
    if len({clip.group for clip in clips}) == 1:
        return [clip for clip in clips if clip not in training]
    return [clip for clip in clips if clip.group not in {other.group for other in training}]


class CaseMeasurement:
    def __init__(self, case: Case, directory: Path) -> None:
        self.case, self.directory = case, directory

    def extract_frame(self, clip: Clip) -> Path:
        if not (path := self.directory / f"{clip.path.stem}.png").exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            with media.open_media(clip.path) as source:
                time = min(1, max(source.media.duration - 2, 0))  # in seconds
                frame = next(frame for frame in source.sample_frames(None) if frame.end > time)
                media.save_lossless_image(frame.to_thumbnail(MAX_SIDE_PIXELS), path)
        return path

    def scan_clip(self, clip: Clip, model: Path | str = "default") -> Report:
        """Return the report of `clip`, with only the segments of the case's category."""
        image, category = self.extract_frame(clip), self.case.category
        path = image.with_name(f"{image.stem}.{Model.find(model).identity}.json")
        if not path.exists():
            vidmod.scan(image, model=model, detect=category, policy=POLICY).save(path)
        report = Report.load(path)
        return report.replace(segments=[s for s in report.segments if s.category == category])

    def iter_flagged(self, clips: Sequence[Clip], model: Path | str = "default") -> Iterator[Clip]:
        return (clip for clip in clips if self.scan_clip(clip, model).segments)

    def select_training_clips(self, clips: Sequence[Clip], count: int) -> list[Clip]:
        """Return `count` flagged `clips`, group by group, so that other groups remain."""
        groups = list(dict.fromkeys(clip.group for clip in clips))
        ordered = sorted(clips, key=lambda clip: groups.index(clip.group))
        return list(islice(self.iter_flagged(ordered), count))

    def measure_case(self) -> dict[str, object]:
        case, model, dataset = self.case, self.directory / "model", self.directory / "clips"
        dismissed = self.select_training_clips(case.alarms, DISMISSAL_COUNT)
        accepted = self.select_training_clips(case.positives, case.accepted_count)
        if len(dismissed) < DISMISSAL_COUNT:
            return {"dismissed": f"only {len(dismissed)} alarms"}
        inputs = []
        for clips, status in ((dismissed, "dismissed"), (accepted, "accepted")):
            for report in map(self.scan_clip, clips):
                segments = [segment.replace(status=status) for segment in report.segments]
                inputs.append((report.replace(segments=segments), Path(report.input)))
        shutil.rmtree(model, ignore_errors=True)
        write_clips(inputs, dataset)
        adapt_model(dataset / TABLE, model)

        row: dict[str, object] = {"dismissed": len(dismissed), "accepted": len(accepted)}
        for name, clips in (
            ("alarms", split_by_group(case.alarms, dismissed)),
            ("positives", split_by_group(case.positives, accepted)),
        ):
            before, after = (len(list(self.iter_flagged(clips, m))) for m in ("default", model))
            row[f"held-out {name}"] = f"{before} -> {after} of {len(clips)}"
        return row


def main() -> None:
    arguments = parse_arguments(__doc__, ["data", "footage", "work"], CASE_NAMES)
    cases = list_cases(arguments.data, arguments.footage)
    table = [
        {"case": name, "category": cases[name].category}
        | CaseMeasurement(cases[name], arguments.work / name).measure_case()
        for name in arguments.stages or CASE_NAMES
    ]
    print(format_markdown(table))


if __name__ == "__main__":
    main()
