"""Print the metrics of the `people` mask in docs/guides/masks.md, and draw contact sheets.

    python tools/measure_masks.py DATA FOOTAGE WORK

DATA contains uploads.csv, whose videos are in FOOTAGE. The fights of its `test` split are compared
with silhouettes from DETR and SAM 2. WORK caches the reports and those references, and receives the
contact sheets. The sheets show the footage, so do not publish them.
"""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from default_corpus import parse_arguments

import vidmod
from vidmod import media
from vidmod.options.models import StyleOptions
from vidmod.postprocess.heat import resample_to_frame
from vidmod.redact import Redactor
from vidmod.report import Report, ScoreSeries
from vidmod.training.data.clips import read_clips
from vidmod.training.data.tables import format_markdown
from vidmod.training.segmenter import teacher

SPORT_STRIDE = 5  # the sport brawls come from one source, and outnumber the rest
REFERENCE_FRAMES = 15, 48, 81, 114  # of each clip, whether or not the scan searched them
REFERENCE_PIXEL_COUNT = 250_000
MIN_FIGHTER_HEAT = 0.5  # the mean of the nearest heat map over a silhouette
MAX_VISIBLE_FRACTION = 0.02  # of a fighter: about a hand or a foot
CHANGE_FRAMES, CUT_LEAD_SECONDS = 4, 0.13
MAX_SIDE, TILE_SIZE, COLUMNS, ROWS = 512, (300, 170), 6, 6
RED = 255, 0, 0

type MaskedFrame = tuple[np.ndarray, np.ndarray]


def scan_cached(path: Path, detect: str, work_directory: Path) -> Report:
    report_path = work_directory / "reports" / f"{detect}-{path.parent.name}-{path.stem}.json"
    if not report_path.exists():
        vidmod.scan(path, detect=detect).save(report_path)
    return Report.load(report_path)


def read_redacted_frames(path: Path, report: Report) -> dict[int, MaskedFrame]:
    """Return each frame that `report` redacts, with its fully hidden pixels, by frame index."""
    redactor, frames = Redactor(report.get_redactions(), StyleOptions()), {}
    with media.open_media(path) as source:
        for index, frame in enumerate(source.sample_frames(None)):
            if redactor.should_redact(frame.time, frame.time + 0.002):
                rgb = frame.to_thumbnail(MAX_SIDE)
                frames[index] = rgb, redactor.render_mask(rgb.shape[1::-1], frame.time)
    return frames


def sample_evenly(items: Sequence, count: int) -> list:
    return [items[int((index + 0.5) / count * len(items))] for index in range(count)]


def save_contact_sheets(stem: Path, frames: Sequence[MaskedFrame]) -> None:
    for sheet_index, batch in enumerate(batched(frames, COLUMNS * ROWS)):
        sheet = np.zeros((ROWS * TILE_SIZE[1], COLUMNS * TILE_SIZE[0], 3), np.uint8)
        for index, (rgb, mask) in enumerate(batch):
            scale = np.divide(TILE_SIZE, rgb.shape[1::-1]).min()
            size = [round(side * scale) - 2 for side in rgb.shape[1::-1]]
            tile, tile_mask = cv2.resize(rgb, size), cv2.resize(mask.astype(np.uint8), size)
            contours, _ = cv2.findContours(tile_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            top, left = index // COLUMNS * TILE_SIZE[1], index % COLUMNS * TILE_SIZE[0]
            sheet[top:, left:][: size[1], : size[0]] = cv2.drawContours(tile, contours, -1, RED)
        media.save_image(sheet, Path(f"{stem}-{sheet_index}.png"))


def segment_cached(rgb: np.ndarray, cache_path: Path) -> np.ndarray:
    """Return the teachers' silhouette of each person in `rgb`."""
    if not cache_path.exists():
        probabilities, boxes = teacher.detect_people(rgb, REFERENCE_PIXEL_COUNT)
        masks = teacher.segment_people(rgb, boxes[probabilities >= teacher.CONFIDENT_PROBABILITY])
        cache_path.parent.mkdir(exist_ok=True)
        np.savez_compressed(cache_path, masks=np.reshape(masks, (-1, *rgb.shape[:2])).astype(bool))
    return np.load(cache_path)["masks"]


def get_violence_series(report: Report) -> ScoreSeries:
    return next(series for series in report.traces if series.category == "violence")


def select_fighters(people: np.ndarray, report: Report, frame_index: int) -> list[np.ndarray]:
    series = get_violence_series(report)
    time = frame_index / report.media.frame_rate
    nearest = min(series.maps, key=lambda index: abs(series.times[index] - time))
    heat = cv2.resize(resample_to_frame(series.maps[nearest]), people.shape[:0:-1])
    return [each for each in people if each.any() and heat[each].mean() >= MIN_FIGHTER_HEAT]


def measure_clip(path: Path, work_directory: Path, sheets: dict[str, list]) -> dict | None:
    """Return the mean areas over the reference frames of `path`, or None if none is redacted."""
    report = scan_cached(path, "violence", work_directory)
    frames, rows, exposures = read_redacted_frames(path, report), [], []
    for index in (index for index in REFERENCE_FRAMES if index in frames):
        rgb, mask = frames[index]
        people = segment_cached(rgb, work_directory / "references" / f"{path.stem}-{index}.npz")
        selected = select_fighters(people, report, index)
        anyone, fighters = people.any(axis=0), np.any([mask & False, *selected], axis=0)
        rows.append(np.mean([mask, anyone, anyone & mask, fighters, fighters & mask], axis=(1, 2)))
        exposures += [1 - mask[fighter].mean() > MAX_VISIBLE_FRACTION for fighter in selected]
        sheets["references"].append((rgb, anyone))
    if not rows:
        return None
    runs = [i for i in frames if i + COLUMNS in frames]
    fastest = max(runs, key=lambda i: _measure_motion(frames[i], frames[i + 1]))
    sheets["fastest"] += [frames[fastest + offset] for offset in range(COLUMNS)]
    areas = {index: mask.mean() for index, (_, mask) in frames.items()}
    changes = _find_largest_changes(areas, report)
    return {"areas": np.mean(rows, axis=0), "changes": changes, "exposures": exposures}


def _find_largest_changes(areas: dict[int, float], report: Report) -> tuple[float, float]:
    """Return the largest change of area in a shot, and the largest if cuts are included."""
    changes = {
        i: abs(areas[i] - areas[i + CHANGE_FRAMES]) for i in areas if i + CHANGE_FRAMES in areas
    }
    # The keyframe before a cut has the masks of both shots.
    cuts = np.reshape(get_violence_series(report).cuts or [], (-1, 2)) - [CUT_LEAD_SECONDS, 0]
    starts, ends = cuts.T * report.media.frame_rate
    in_shot = [i for i in changes if not ((i < ends + 1) & (starts <= i + CHANGE_FRAMES)).any()]
    return max(changes[i] for i in in_shot), max(changes.values())


def _measure_motion(before: MaskedFrame, after: MaskedFrame) -> float:
    """Return the change inside the mask beyond the change outside, which is the camera's."""
    difference = cv2.absdiff(before[0], after[0])[..., 1]
    return cv2.mean(difference, before[1].view(np.uint8))[0] - 2 * np.median(difference)


def summarize_results(name: str, results: Sequence[dict]) -> dict[str, object]:
    hidden, people, people_hidden, fighters, fighters_hidden = np.mean(
        [result["areas"] for result in results], axis=0
    )
    exposures = [exposure for result in results for exposure in result["exposures"]]
    in_shot_change, change = np.mean([result["changes"] for result in results], axis=0)
    return {
        "fights": f"{len(results)} {name}",
        "hidden": hidden,
        "people": people,
        "hidden / people": hidden / people,
        "fighters covered": fighters_hidden / fighters,
        "people covered": people_hidden / people,
        "fighters partly visible": f"{sum(exposures)} of {len(exposures)}",
        "largest change in a shot": in_shot_change,
        "with cuts": change,
    }


def main() -> None:
    arguments = parse_arguments(__doc__, ["data", "footage", "work"])
    clips = read_clips(arguments.data / "uploads.csv")
    fights = [clip for clip in clips if (clip.columns["split"], clip.label) == ("test", "violent")]
    sheets, results = {"references": [], "fastest": []}, {}
    for kind, stride in (("phone", 1), ("sport brawl", SPORT_STRIDE)):
        selected = [clip.path for clip in fights if clip.columns["kind"] == kind][::stride]
        paths = [arguments.footage / path.relative_to(arguments.data) for path in selected]
        results[kind] = [r for p in paths if (r := measure_clip(p, arguments.work, sheets))]
    results["in all"] = [result for each in results.values() for result in each]
    for name, frames in sheets.items():
        save_contact_sheets(arguments.work / name, frames)
    print(format_markdown([summarize_results(*item) for item in results.items()]))


if __name__ == "__main__":
    main()
