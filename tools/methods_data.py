"""Select the clips for the measurements in docs/guides/methods.md from a list of all clips.

    python tools/methods_data.py CLIPS.csv OUT

CLIPS.csv has the columns path, label, group and set. This writes three inputs for vidmod:
violence.csv, stand_in.csv (each set as a class) and, from a boxes.csv beside CLIPS.csv, the
boxed frames of sources that violence.csv does not use, as boxed/ with boxed.csv.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from vidmod.media import open_media, save_image
from vidmod.training.data.boxes import read_boxes
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.tables import write_csv


def sample_clips(count: int, clips: list[Clip], key: Callable[[Clip], object]) -> list[Clip]:
    """Return up to `count` clips for each value of `key`, chosen with a fixed seed."""
    strata = defaultdict(list)
    for clip in random.Random(0).sample(clips, len(clips)):
        strata[key(clip)].append(clip)
    return sorted(
        (clip for stratum in strata.values() for clip in stratum[:count]), key=lambda c: c.path
    )


def write_clips(path: Path, clips: list[Clip], get_label: Callable[[Clip], str]) -> None:
    write_csv(path, [{"path": c.path, "label": get_label(c), "group": c.group} for c in clips])


def write_boxed_frames(clips: list[Clip], boxes_path: Path, output: Path) -> None:
    boxes, rows = read_boxes(boxes_path), []
    for clip in (clip for clip in clips if clip.path in boxes):
        frame_index, frame_boxes = min(boxes[clip.path].items())
        name = f"boxed/violent/{clip.columns['set']}-{clip.path.stem}.png"
        with open_media(clip.path) as source:
            frame = next(
                f for index, f in enumerate(source.sample_frames(None)) if index == frame_index
            )
            save_image(frame.to_rgb(*frame.size), output / name)
        edges = ("left", "top", "right", "bottom")
        rows += [{"path": name} | dict(zip(edges, box, strict=True)) for box in frame_boxes]
    write_csv(output / "boxed.csv", rows)


def main(csv_path: Path, output: Path) -> None:
    clips = [clip for clip in read_clips(csv_path) if clip.label != "combat_sport"]
    # Balance the labels within each set, so that the set does not predict the label.
    violence = sample_clips(90, clips, lambda clip: (clip.columns["set"], clip.label))
    write_clips(output / "violence.csv", violence, lambda clip: clip.label)
    stand_in = sample_clips(100, clips, lambda clip: clip.columns["set"])
    write_clips(output / "stand_in.csv", stand_in, lambda clip: clip.columns["set"])
    training_groups = {clip.group for clip in violence}
    unseen = [clip for clip in clips if clip.group not in training_groups]
    write_boxed_frames(unseen, csv_path.with_name("boxes.csv"), output)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
