"""Fit the default model's prompts and settings for nudity, weapons, blood and described categories.

    python tools/fit_categories.py DATA UPLOADS WORK

It rewrites them in the bundled model, and leaves everything that scores fights. It reads neither
the `test` split nor the photos of weapons. WORK is the cache of measure_categories.py, and keeps
the extracted frames; put more harmless frames in WORK/frames to fit on those too.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from default_corpus import parse_arguments
from measure_categories import (
    MODEL_DIRECTORIES,
    cache_network_outputs,
    embed_cached,
    find_stand_ins,
    list_harmless_uploads,
    load_model,
    scan_frames,
)
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from vidmod import media
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.networks.heads import HEADS_FILE, Heads
from vidmod.detect.networks.motion import sigmoid
from vidmod.detect.settings import (
    Calibration,
    NoveltySettings,
    ObjectSettings,
    PromptSettings,
    SamplingSettings,
    ViewSettings,
)
from vidmod.detect.violence.settings import PanelSettings
from vidmod.detect.zero_shot.classifier import PromptClassifier
from vidmod.detect.zero_shot.weapons import ObjectSearch
from vidmod.media import Frame
from vidmod.training.cascade.describe import DESCRIBED_THRESHOLD
from vidmod.training.cascade.prompts import load_builtin_prompts
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.dataset import read_first_frame
from vidmod.utils.files import hash_file
from vidmod.utils.geometry import WHOLE_FRAME

DIRECTORY = MODEL_DIRECTORIES["default"]
UNFITTED_SETTINGS = {
    "sampling": SamplingSettings(
        local_spike_offset=0.35, local_spike_side=0.15, novelty=NoveltySettings()
    ),
    "views": ViewSettings(
        max_panel_count=9,
        max_crop_count=3,
        panels=PanelSettings(min_grid_coverage=0.5),
        min_person_pixels=32,
        min_person_side=0.1,
        max_crop_area=0.24,
    ),
    "prompts": PromptSettings(
        confirmation_range=(-1.5, 3), min_peak_contrast=6.5, max_filled_area=0.3
    ),
    "objects": ObjectSettings(
        candidate_logit=-3.25,
        min_zoom_logit=-2,
        min_logit_after_cut=-3,
        separate_prompts=("knife",),
        min_separate_logit=-5.5,
        confirmation_range=(-1, 3),
        min_crop_logit=0,
        still_threshold_factor=0.45,
    ),
}
PROMPT_CATEGORIES = "nudity", "suggestive_nudity", "explicit_artwork", "blood"
HARMLESS_FRAME_COUNT = 260
FRAMES_PER_FIREARM_VIDEO = 5
MARGINAL_LOGIT = 3  # within which a loss can change a decision
WEAPON_PRIOR = 0.2  # among the frames that the object detector searches
# The review threshold is this far below the threshold, in logits before calibration. It is what the
# hard negatives take from a false alarm, so most of what they suppress remains a doubt.
REVIEW_MARGIN = 1.2


def extract_frames(clips: list[Clip], count: int, directory: Path) -> list[Path]:
    """Return the images in `directory`. A missing one is filled with `count` frames per clip."""
    for clip in [] if directory.exists() else clips:
        with media.open_media(clip.path) as source:
            times = list(source.media.duration * (np.arange(count) + 0.5) / count)
            for frame in source.sample_frames(4):
                if times and frame.time >= times[0]:
                    path = directory / f"{clip.path.stem}-{times.pop(0):.2f}.png"
                    media.save_image(frame.to_thumbnail(960), path)
    return sorted(filter(media.is_media_file, directory.iterdir()))


def create_classifier(model: CascadeModel) -> PromptClassifier:
    return PromptClassifier(model.heads.prompts, model.metadata.settings.prompts)


def fit_fusion(model: CascadeModel, firearms: list[Path], harmless: list[Path]) -> ObjectSettings:
    """Fit the logistic regression on the frames that a scan would search.

    Its only input is the crop's margin. Given that, the detector's logit predicts nothing, and a
    weight on the view's margin loses knives, which are too small to affect it.
    """
    settings, classifier = model.metadata.settings.objects, create_classifier(model)
    encoder, rows, labels, sources = model.image_encoder, [], [], []
    search = ObjectSearch(
        "weapons", encoder, classifier, model.object_detector, model.metadata.settings
    )
    for path in firearms + harmless:
        frame = read_first_frame(path)
        margin = classifier.compute_margin(encoder.embed_frame(frame).vector, "weapons")
        if margin >= settings.candidate_logit:
            areas = filter(None, [WHOLE_FRAME, search.find_zoom_area(frame)])
            rows.append([max(m for area in areas for _, m in search.inspect_area(frame, area))])
            labels.append(path in firearms)
            sources.append(path.stem.rpartition("-")[0])
    regression, labels = LogisticRegression(class_weight="balanced"), np.array(labels)
    options = {"groups": sources, "cv": LeaveOneGroupOut(), "method": "decision_function"}
    is_flagged = cross_val_predict(regression, rows, labels, **options) + logit(WEAPON_PRIOR) >= 0
    for label, name in ((True, "firearm"), (False, "harmless")):
        hits = is_flagged[labels == label]
        print(f"{name} frames flagged, each video held out: {hits.sum()} of {len(hits)}")
    regression.fit(rows, labels)
    return settings.replace(
        fusion_weights=(0, 0, round(regression.coef_.item(), 2)),
        fusion_bias=round(float(regression.intercept_[0] + logit(WEAPON_PRIOR)), 2),
    )


def fit_calibration(
    model: CascadeModel, released: CascadeModel, stand_ins: dict[str, list[Path]], paths: list[Path]
) -> tuple[float, float]:
    """Return the slope of Platt scaling, and the mean logit that marginal stand-ins have lost.

    The slope separates `stand_ins` from the harmless frames at `paths`. The loss is relative to
    the `released` model, so adding it back keeps their recall.
    """

    def compute_logit(each: CascadeModel, frame: Frame, concept: str) -> float:
        return logit(
            np.clip(scan_frames(each, [frame], [concept])[concept].max_score, 1e-4, 0.9999)
        )

    frames = [(read_first_frame(p), concept) for concept, each in stand_ins.items() for p in each]
    before, after = ([compute_logit(m, *item) for item in frames] for m in (released, model))
    vectors = [model.image_encoder.embed_frame(read_first_frame(path)).vector for path in paths]
    classifier = create_classifier(model)
    negatives = [classifier.compute_margin(*pair) for pair in product(vectors, stand_ins)]
    labels = [True] * len(after) + [False] * len(negatives)
    regression = LogisticRegression(class_weight="balanced").fit(np.c_[after + negatives], labels)
    losses = np.subtract(before, after)[np.abs(before) < MARGINAL_LOGIT]
    return round(regression.coef_.item(), 2), max(float(losses.mean()), 0)


def main() -> None:
    arguments = parse_arguments(__doc__, ["data", "uploads", "work"])
    data, work = arguments.data, arguments.work
    cache_network_outputs(work)
    uploads = list_harmless_uploads(data, arguments.uploads, "train")[:HARMLESS_FRAME_COUNT]
    videos = [clip for clip in read_clips(data / "untrimmed.csv") if clip.label == "weapon"]
    harmless = extract_frames(uploads, 1, work / "frames")
    firearms = extract_frames(videos, FRAMES_PER_FIREARM_VIDEO, work / "firearms")

    prompts = embed_cached(load_builtin_prompts(), work)
    replace(Heads.load(DIRECTORY), prompts=prompts).save(DIRECTORY)
    metadata, model = ModelMetadata.load(DIRECTORY), load_model(DIRECTORY, work)
    settings = metadata.settings.replace(**UNFITTED_SETTINGS)
    model.metadata = model.metadata.replace(settings=settings)
    objects = fit_fusion(model, firearms, harmless)
    released = load_model(MODEL_DIRECTORIES["0.2.0"], work)
    scale, loss = fit_calibration(model, released, find_stand_ins(data, for_tuning=True), harmless)

    def calibrate_threshold(threshold: float) -> Calibration:
        bias = logit(threshold) - scale * (logit(threshold) - loss)
        return Calibration(scale=scale, bias=round(float(bias), 2))

    thresholds = {name: metadata.thresholds[name] for name in PROMPT_CATEGORIES}
    calibrations = {name: calibrate_threshold(value) for name, value in thresholds.items()}
    doubts = {n: round(sigmoid(logit(t) - scale * REVIEW_MARGIN), 2) for n, t in thresholds.items()}
    prompt_settings = settings.prompts.replace(
        calibrations=calibrations | {"weapons": Calibration()},
        default_calibration=calibrate_threshold(DESCRIBED_THRESHOLD),
    )
    metadata.replace(
        settings=settings.replace(prompts=prompt_settings, objects=objects),
        doubts=metadata.doubts | doubts | {"weapons": objects.review_threshold},
        recipe=metadata.recipe | {"heads": hash_file(DIRECTORY / HEADS_FILE)[:16]},
    ).save(DIRECTORY)
    print(objects.fusion_weights, objects.fusion_bias, scale, loss, doubts)


if __name__ == "__main__":
    main()
