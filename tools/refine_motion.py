"""Fine-tune the motion network of a base model on the uploads, and update the bundled models.

    python tools/refine_motion.py DATA FOOTAGE WORK BASE

The arguments are those of refine_default.py, which must run next. FOOTAGE also contains the videos
of harmless.csv. It takes about an hour on one core, and 14 GB in WORK.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from zlib import crc32

import cv2
import numpy as np
from default_corpus import parse_arguments

from vidmod.cli.terminal import show_progress
from vidmod.detect.metadata import GRAPH_FILE, ModelMetadata
from vidmod.detect.models import BUNDLED_MODELS
from vidmod.detect.networks.motion import INPUT_SIZE, WINDOW_STEPS, compute_differences
from vidmod.detect.networks.runtime import Network
from vidmod.training.cascade import corpus
from vidmod.training.cascade.frame_cache import CachedClip
from vidmod.training.cascade.motion_network import export_network
from vidmod.training.cascade.motion_trainer import fine_tune_network
from vidmod.training.data.clips import Clip
from vidmod.training.data.provenance import record_training_files
from vidmod.utils.files import hash_file

EXAMPLE_COUNT = 36_000
MAX_CLIPS_PER_KIND = 70
TRAINING_FIGHT_KINDS = "sport brawl", "hockey"  # the others have too few sources to divide
HELD_OUT_HARMLESS_KINDS = "hug", "handshake"  # their sources are those of the single blows
HELD_OUT_MODULUS = 4  # one harmless source in this many is held out
SUSPECTED_LOGIT = 0


def select_uploads(data_directory: Path, footage_directory: Path) -> list[Clip]:
    by_kind = defaultdict(list)
    for clip in corpus.read_restored_clips(data_directory / "uploads.csv", footage_directory):
        if clip.columns["split"] == "train":
            by_kind[clip.columns["kind"], clip.label].append(clip)
    samples = (corpus.sample_clips(by_kind[key], MAX_CLIPS_PER_KIND) for key in sorted(by_kind))
    return [clip for sample in samples for clip in sample]


def is_held_out(clip: Clip) -> bool:
    if clip.label == "violent":
        return clip.columns["kind"] not in TRAINING_FIGHT_KINDS
    is_held_out_source = crc32(clip.group.encode()) % HELD_OUT_MODULUS == 0
    return is_held_out_source or clip.columns["kind"] in HELD_OUT_HARMLESS_KINDS


def compute_logits(graph: Path, clips: Iterable[Clip], work_directory: Path) -> np.ndarray:
    """Return the logit that the network in `graph` gives to each window of `clips`."""
    network, logits = Network(graph, "cpu", single_threaded=True), []
    for clip in clips:
        frames = CachedClip.from_clip(clip, {}, work_directory / "frames").frames
        grays = [cv2.resize(f, (INPUT_SIZE,) * 2, interpolation=cv2.INTER_AREA) for f in frames]
        windows = batched(compute_differences(grays), WINDOW_STEPS)
        logits += [network(np.array([w]))[0].item() for w in windows if len(w) == WINDOW_STEPS]
    return np.array(logits)


def update_models(graph: Path, clips: Sequence[Clip]) -> None:
    """Record the new `graph` and its training `clips` in the identities of the bundled models."""
    for directory in BUNDLED_MODELS.values():
        metadata = ModelMetadata.load(directory)
        recipe = {"motion": hash_file(graph)[:16], "fine-tuning examples": EXAMPLE_COUNT}
        metadata.replace(recipe=metadata.recipe | recipe, metrics={}).save(directory)
        record_training_files(directory, [clip.path for clip in clips], directory)


def main() -> None:
    arguments = parse_arguments(__doc__, ["data", "footage", "work", "base"])
    base_graph = arguments.base / ModelMetadata.load(arguments.base).graph
    graph, work_directory = BUNDLED_MODELS["offline"] / GRAPH_FILE, arguments.work
    uploads = select_uploads(arguments.data, arguments.footage)
    base_corpus = corpus.Corpus(arguments.data, arguments.footage)
    clips = base_corpus.videos + corpus.assign_folds(
        [clip for clip in uploads if not is_held_out(clip)], corpus.UPLOADS
    )
    with show_progress() as progress:
        stem, head = fine_tune_network(
            base_graph, clips, base_corpus.boxes, work_directory, EXAMPLE_COUNT, progress
        )
    export_network(stem, head, graph)

    # The heads were fitted to the base network, so unseen fights must keep their mean logit.
    fights = [clip for clip in uploads if is_held_out(clip) and clip.label == "violent"]
    before, after = (compute_logits(g, fights, work_directory) for g in (base_graph, graph))
    head.bias.data += before.mean() - after.mean()
    export_network(stem, head, graph)
    update_models(graph, clips)

    harmless = [clip for clip in uploads if is_held_out(clip) and clip.label == "nonviolent"]
    for name, each in {"base": base_graph, "fine-tuned": graph}.items():
        for label, selected in {"fights": fights, "harmless": harmless}.items():
            fraction = np.mean(compute_logits(each, selected, work_directory) > SUSPECTED_LOGIT)
            print(f"{name}: {fraction:.3f} of the windows of {len(selected)} {label} are suspected")


if __name__ == "__main__":
    main()
