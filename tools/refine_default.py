"""Refine the fight heads of a base model on the uploads, and update the bundled models.

    python tools/refine_default.py DATA FOOTAGE WORK BASE

BASE is the directory of a model from train_default.py, such as the default model of release 0.2.0.
The other arguments are those of measure_default.py. It takes about 20 minutes on one core.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

from default_corpus import parse_arguments

from vidmod.cli.terminal import show_progress
from vidmod.detect.cascade import CascadeModel
from vidmod.detect.metadata import ModelMetadata
from vidmod.detect.models import BUNDLED_MODELS
from vidmod.detect.networks.heads import HEADS_FILE, Heads
from vidmod.detect.violence.settings import (
    ContactSettings,
    ExposureSettings,
    PanelSettings,
    ProposalSettings,
    ScheduleSettings,
    SnippetSettings,
    ViolenceSettings,
)
from vidmod.postprocess.hysteresis import apply_median_filter
from vidmod.training.cascade.feature_cache import FeatureCache
from vidmod.training.cascade.mining import MinedClip, Quota, mine_clip, select_clips
from vidmod.training.cascade.refinement import HeadRefiner, assign_source_folds
from vidmod.training.cascade.schedule import EncoderRun, fit_schedule, run_encoder_densely
from vidmod.training.data.provenance import record_training_files
from vidmod.utils.files import hash_file

SETTINGS = ViolenceSettings(
    snippets=SnippetSettings(
        exposure=ExposureSettings(min_highlight_level=96, flicker_ratio=0.6),
        panels=PanelSettings(min_grid_coverage=0.5),
        proposals=ProposalSettings(contact=ContactSettings()),
    ),
    schedule=ScheduleSettings(conclusive_logit=-7),
)
# The fine-tuned motion network gives single blows lower logits than the base network, which mines.
BUNDLED_SNIPPETS = SETTINGS.snippets.replace(
    proposals=ProposalSettings(contact=ContactSettings(motion_logits=(-3.5, 0.5)))
)
QUOTAS = [
    Quota("uploads", "single blow", "violent", 30, 6, detects_contact=True),
    Quota("uploads", "hug", "nonviolent", 10, 6, detects_contact=True),
    Quota("uploads", "handshake", "nonviolent", 10, 6, detects_contact=True),
    Quota("harmless", "hug", "nonviolent", 30, 4, detects_contact=True),
    Quota("harmless", "highfive", "nonviolent", 25, 4, detects_contact=True),
    Quota("harmless", "handshake", "nonviolent", 10, 4, detects_contact=True),
    Quota("harmless", "partner_exercise", "nonviolent", 4, 6, detects_contact=True),
    Quota("uploads", "partner dance", "nonviolent", 14, 5),
    Quota("uploads", "phone shorts", "nonviolent", 34, 10),
    Quota("uploads", "pets", "nonviolent", 30, 10),
    Quota("uploads", "cctv", "nonviolent", 24, 5),
    Quota("uploads", "gym", "nonviolent", 16, 5),
    Quota("uploads", "phone", "nonviolent", 9, 5),
    Quota("uploads", "cctv", "violent", 7, 5),
    Quota("uploads", "sport brawl", "violent", 10, 5),
    Quota("uploads", "film", "violent", 6, 5),
    Quota("uploads", "phone", "violent", 6, 5),
    Quota("clips", "cctv", "violent", 20, 3),
    Quota("uploads", "tv mix", "nonviolent", 20, 5),
    Quota("uploads", "sport", "nonviolent", 18, 5),
    Quota("uploads", "film", "nonviolent", 16, 8),
    Quota("uploads", "cartoon", "nonviolent", 8, 6),
    Quota("uploads", "concert", "nonviolent", 8, 5),
    Quota("uploads", "music", "nonviolent", 3, 5),
    Quota("uploads", "falls", "nonviolent", 1, 5),
    Quota("uploads", "news", "violent", 2, 5),
    Quota("uploads", "hockey", "violent", 2, 5),
    Quota("clips", "wild", "violent", 19, 3),
    Quota("clips", "wild", "nonviolent", 11, 3),
    Quota("clips", "cctv", "nonviolent", 35, 3),
    Quota("clips", "vioperu", "violent", 5, 3),
    Quota("clips", "vioperu", "nonviolent", 10, 3),
    Quota("clips", "film", "violent", 4, 3),
    Quota("clips", "violentflows", "violent", 4, 3),
    Quota("clips", "violentflows", "nonviolent", 4, 3),
]
HELD_OUT_KINDS = ("single blow", "hug", "handshake", "film")  # the `test` split lacks these
MIN_DRIFT_SECONDS = 8  # of the harmless uploads that fit the schedule, with all uploaded fights


def replace_settings(metadata: ModelMetadata, settings: ViolenceSettings) -> ModelMetadata:
    return metadata.replace(settings=metadata.settings.replace(violence=settings))


def replace_model(model: CascadeModel, heads: Heads, settings: ViolenceSettings) -> CascadeModel:
    """Return a copy of `model` that shares its networks."""
    model = copy(model)
    model.heads, model.metadata = heads, replace_settings(model.metadata, settings)
    return model


def iter_encoder_runs(
    clips: Sequence[MinedClip], heads: Heads, base: CascadeModel, cache_directory: Path
) -> Iterator[list[EncoderRun]]:
    for mined in clips:
        quota = mined.quota
        is_informative = mined.is_violent or quota.max_seconds >= MIN_DRIFT_SECONDS
        if quota.table == "uploads" and is_informative and not quota.detects_contact:
            cache = FeatureCache(mined.clip.path, base, cache_directory, quota.max_seconds)
            yield from run_encoder_densely(cache, heads)


def measure_held_out(
    clips: Sequence[MinedClip],
    refiner: HeadRefiner,
    settings: ViolenceSettings,
    cache_directory: Path,
) -> dict[str, str]:
    """Scan the uploads of `HELD_OUT_KINDS`, each with heads that were fitted without its source."""
    bundled, models, hits = CascadeModel(BUNDLED_MODELS["default"]), {}, defaultdict(list)
    for mined, fold in zip(clips, assign_source_folds(clips), strict=True):
        quota = mined.quota
        is_selected = quota.kind in HELD_OUT_KINDS and (mined.is_violent or quota.detects_contact)
        if quota.table == "uploads" and is_selected:
            if fold not in models:
                models[fold] = replace_model(bundled, *refiner.fit_model(settings, [fold]))
            cache = FeatureCache(mined.clip.path, models[fold], cache_directory, quota.max_seconds)
            series = cache.compute_scores()
            hits[quota.kind].append(apply_median_filter(series).max() >= series.threshold)
    return {f"{kind} flagged": f"{sum(each)} of {len(each)}" for kind, each in hits.items()}


def main() -> None:
    arguments = parse_arguments(__doc__, ["data", "footage", "work", "base"])
    base, cache_directory = CascadeModel(arguments.base), arguments.work / "features"
    models = {False: base, True: replace_model(base, base.heads, SETTINGS)}
    selected, clips = list(select_clips(QUOTAS, arguments.data, arguments.footage)), []
    with show_progress() as progress:
        for index, (clip, quota) in enumerate(selected):
            progress("Mining", index, len(selected))
            clips.append(mine_clip(clip, quota, models[quota.detects_contact], cache_directory))
    refiner = HeadRefiner(clips, base.heads, base.metadata.thresholds["violence"])
    heads, settings = refiner.fit_model(SETTINGS)
    runs = iter_encoder_runs(clips, heads, base, cache_directory)
    schedule = fit_schedule(runs, settings.schedule)
    settings = settings.replace(snippets=BUNDLED_SNIPPETS, schedule=schedule)
    metrics = {"held out": measure_held_out(clips, refiner, settings, cache_directory)}

    directory = BUNDLED_MODELS["default"]
    # The prompts of the other categories are maintained apart from the fight heads.
    replace(heads, prompts=Heads.load(directory).prompts).save(directory)
    metadata = ModelMetadata.load(directory)
    recipe = metadata.recipe | {
        "heads": hash_file(directory / HEADS_FILE)[:16],
        "refinement": {"clips": len(clips), "c": refiner.c, "video_gain": refiner.video_gain},
    }
    replace_settings(metadata, settings).replace(metrics=metrics, recipe=recipe).save(directory)
    record_training_files(directory, [clip.path for clip, _ in selected], directory)
    # The offline model has no encoders, and so no use for contacts.
    offline_settings = ViolenceSettings(
        snippets=SETTINGS.snippets.replace(proposals=ProposalSettings())
    )
    directory = BUNDLED_MODELS["offline"]
    replace_settings(ModelMetadata.load(directory), offline_settings).save(directory)
    print(metrics)


if __name__ == "__main__":
    main()
