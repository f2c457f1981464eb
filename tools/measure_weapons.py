"""Print the table of firearm videos in docs/guides/masks.md, and draw contact sheets of the masks.

    python tools/measure_weapons.py DATA WORK

WORK receives the reports and the contact sheets. The sheets show the footage, so do not share them.
"""

from pathlib import Path

import numpy as np
from default_corpus import parse_arguments
from measure_masks import (
    COLUMNS,
    read_redacted_frames,
    sample_evenly,
    save_contact_sheets,
    scan_cached,
)

from vidmod.training.data.clips import read_clips
from vidmod.training.data.tables import format_markdown


def measure_firearms(data_directory: Path, work_directory: Path) -> None:
    rows, tiles, videos = [], [], read_clips(data_directory / "untrimmed.csv")
    for clip in (video for video in videos if video.label == "weapon"):
        report = scan_cached(clip.path, "weapons", work_directory)
        frames = list(read_redacted_frames(clip.path, report).values())
        tiles += sample_evenly(frames, 2 * COLUMNS) if frames else []
        time = len(frames) / report.media.frame_rate / report.media.duration
        area = np.mean([mask.mean() for _, mask in frames] or 0)
        rows.append({"video": clip.path.stem, "time hidden": time, "frame hidden": area})
    save_contact_sheets(work_directory / "firearms", tiles)
    print(format_markdown(rows))


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["data", "work"])
    measure_firearms(arguments.data, arguments.work)
