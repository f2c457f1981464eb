"""Select benchmark footage from the `test` split of the uploads, which no model was trained on.

    python tools/bench_footage.py DATA FOOTAGE OUTPUT

DATA contains uploads.csv, whose paths are relative to FOOTAGE. The selection uses no model's
scores, so it cannot favor one. OUTPUT receives symbolic links.
"""

import argparse
from pathlib import Path

from vidmod import media
from vidmod.training.cascade.corpus import get_category, read_restored_clips
from vidmod.training.data.clips import Clip

MIN_HARMLESS_HEIGHT, MIN_FIGHT_HEIGHT = 720, 352
MIN_HARMLESS_SECONDS = 8
MIN_FRAME_RATE = 20


def is_suitable(clip: Clip, min_height: int) -> bool:
    """Return True if `clip` is about 16:9, with at least `min_height` and `MIN_FRAME_RATE`."""
    with media.open_media(clip.path) as source:
        info = source.media
    is_wide = abs(info.width / info.height - 16 / 9) < 0.05
    return is_wide and info.height >= min_height and (info.frame_rate or 0) >= MIN_FRAME_RATE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("data", "footage", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    selected = {}  # by source video
    for clip in read_restored_clips(args.data / "uploads.csv", args.footage):
        category = get_category(clip)
        is_fight = category == "violence" and clip.columns["kind"] == "phone"  # violent throughout
        is_long = category == "harmless" and float(clip.columns["seconds"]) >= MIN_HARMLESS_SECONDS
        is_new = clip.columns["split"] == "test" and clip.group not in selected
        min_height = MIN_FIGHT_HEIGHT if is_fight else MIN_HARMLESS_HEIGHT
        if is_new and (is_fight or is_long) and is_suitable(clip, min_height):
            selected[clip.group] = ("fight-" if is_fight else "") + clip.path.name, clip.path
    args.output.mkdir(parents=True)
    for name, path in selected.values():
        (args.output / name).symlink_to(path.resolve())
    print(f"{len(selected)} videos in {args.output}")


if __name__ == "__main__":
    main()
