"""The training procedure of the default and offline models, for each cross-validation split."""

import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from vidmod import media
from vidmod.detect.base import SAMPLE_RATE
from vidmod.detect.metadata import GRAPH_FILE, METADATA_FILE, ModelMetadata
from vidmod.detect.networks.heads import HEADS_FILE, Heads, PromptEmbeddings
from vidmod.detect.networks.image_encoder import (
    IMAGE_ENCODER_FILE,
    ImageEncoder,
    preprocess_encoder_input,
)
from vidmod.detect.networks.motion import load_motion_network
from vidmod.detect.networks.object_detector import OBJECT_DETECTOR_FILE, letterbox_frame
from vidmod.detect.networks.runtime import Network
from vidmod.detect.networks.video_encoder import VIDEO_ENCODER_FILE, VideoEncoder, extract_tubes
from vidmod.detect.violence.classifier import FeatureExtractor
from vidmod.detect.violence.proposals import compute_proposal
from vidmod.options.categories import CATEGORIES
from vidmod.training.cascade import features, head_augmentation, heads
from vidmod.training.cascade.corpus import (
    EVERYDAY,
    FOLD_SPLITS,
    Corpus,
    CrossValidationSplit,
    assign_folds,
    get_category,
)
from vidmod.training.cascade.feature_cache import load_or_compute
from vidmod.training.cascade.features import ClipFeatures
from vidmod.training.cascade.graphs.owl import ObjectDetectorGraph
from vidmod.training.cascade.graphs.siglip import ImageEncoderGraph
from vidmod.training.cascade.graphs.vjepa import VideoEncoderGraph
from vidmod.training.cascade.head_augmentation import extract_augmented_features
from vidmod.training.cascade.model_directory import save_model
from vidmod.training.cascade.motion_trainer import MotionTrainer, compute_sampling_probabilities
from vidmod.training.cascade.prompts import embed_prompts, load_builtin_prompts
from vidmod.training.data.clips import Clip, get_source_set
from vidmod.training.data.dataset import read_first_frame
from vidmod.training.data.provenance import record_training_files
from vidmod.training.data.tables import read_rows
from vidmod.utils.arrays import Floats
from vidmod.utils.files import write_atomically
from vidmod.utils.progress import Progress

MOTION_EXAMPLE_COUNT, TITLE_CARD_COUNT = 110_000, 120
# Multiplied by a clip's sampling probability. Most harmless snippets are too static to encode.
AUGMENTED_SNIPPET_COUNTS = {"violence": 7_000, "harmless": 12_000}
SUBSAMPLING_STRIDES = {"hockey": 3, "speech": 4}  # for datasets of near-duplicate clips
THRESHOLDS = {
    "violence": 0.6,
    "combat_sport": 0.5,
    "nudity": 0.8,
    "suggestive_nudity": 0.5,
    "explicit_artwork": 0.8,
    "weapons": 0.5,
    "blood": 0.6,
}
UNVALIDATED = ["nudity", "suggestive_nudity", "explicit_artwork", "blood"]
CLASSES = ["explicit_nudity", "suggestive_nudity", "explicit_artwork", "neutral_artwork", "neutral"]
PUBLISHED_METRICS = ["accuracy", "auc", "recall", "false alarms a clip"]
_SHORT_SIDE = "min(320,trunc(min(iw,ih)/2)*2)"
_FFMPEG_OPTIONS = (
    f"-t {head_augmentation.MAX_SOURCE_SECONDS} -an -sn -fpsmax 30 -pix_fmt yuv420p"
    " -preset veryfast -crf 27 -f mp4"
    f" -vf scale='if(gt(iw,ih),-2,{_SHORT_SIDE})':'if(gt(iw,ih),{_SHORT_SIDE},-2)':flags=area"
)


def _get_subset_name(clip: Clip) -> str:
    return clip.columns.get("part", clip.columns["set"])


class CascadeTrainer:
    """Writes models to `work_directory`/SPLIT/NAME, and reuses whatever that directory contains.

    `samples_directory` contains the rendered videos brawl.mp4 and harmless.mp4.
    """

    def __init__(
        self, corpus: Corpus, work_directory: Path, samples_directory: Path, progress: Progress
    ) -> None:
        self.corpus, self.work_directory, self.progress = corpus, work_directory, progress
        self._samples_directory = samples_directory

    def train_motion_networks(self) -> None:
        """Train the offline model of each split."""
        if missing := list(self._find_missing_models("offline")):
            videos, boxes, count = self.corpus.videos, self.corpus.boxes, MOTION_EXAMPLE_COUNT
            trainer = MotionTrainer(videos, boxes, self.work_directory, count, self.progress)
            for split, directory in missing:
                trainer.train_model(directory, split.is_training_clip)

    def train_heads(self) -> None:
        """Fit the default model of each split. This needs the offline models, and ffmpeg."""
        for split, directory in self._find_missing_models("default"):
            self.progress(f"Fitting {split}", 0, None)
            fitted, offline = self.fit_heads(split.is_training_clip), directory.with_name("offline")
            metadata = ModelMetadata.load(offline).replace(
                kind="cascade",
                name="default",
                classes=CLASSES,
                thresholds=THRESHOLDS,
                doubts={"violence": 0.15},
                unvalidated=UNVALIDATED,
            )
            save_model(directory, metadata, fitted, offline / GRAPH_FILE, self.work_directory)

    def publish_models(self, output_directory: Path) -> None:
        """Copy the models trained on all folds, with their metrics. They share one motion graph."""
        default_files = [HEADS_FILE, IMAGE_ENCODER_FILE, VIDEO_ENCODER_FILE, OBJECT_DETECTOR_FILE]
        for model, files in {"offline": [GRAPH_FILE], "default": default_files}.items():
            source, target = self.work_directory / "all" / model, output_directory / model
            table = self.work_directory / "figures" / f"{model}-out-of-fold" / "detection.csv"
            metrics = {
                row.cells["set"]: {n: round(float(row.cells[n]), 3) for n in PUBLISHED_METRICS}
                for row in read_rows(table, ["set", *PUBLISHED_METRICS])
                if row.cells["category"] == "violence"
            }
            graph = GRAPH_FILE if model == "offline" else f"../offline/{GRAPH_FILE}"
            ModelMetadata.load(source).replace(graph=graph, metrics={"out of fold": metrics}).save(
                target
            )
            for name in files:
                shutil.copy(source / name, target)
            paths = [clip.path for clip in self.corpus.videos]
            if model == "default":
                paths += [image.path for image in self._images]
                paths += self._samples_directory.iterdir()
            record_training_files(target, paths)

    def fit_heads(self, is_training_clip: Callable[[Clip], bool]) -> Heads:
        patches = np.concatenate([rows for clip, rows in self._patches if is_training_clip(clip)])
        selected = [f for f in self.clip_features if is_training_clip(f.clip)]
        return heads.fit_heads(self.prompts, self._pca_basis, selected, patches)

    def _find_missing_models(self, name: str) -> Iterator[tuple[CrossValidationSplit, Path]]:
        for split in [*FOLD_SPLITS, CrossValidationSplit()]:
            if not (
                (directory := self.work_directory / str(split) / name) / METADATA_FILE
            ).exists():
                yield split, directory

    def _load_motion_network(self, split: CrossValidationSplit) -> Network:
        directory = self.work_directory / str(split) / "offline"
        return load_motion_network(directory, ModelMetadata.load(directory))

    @cached_property
    def prompts(self) -> PromptEmbeddings:
        return embed_prompts(load_builtin_prompts())

    @cached_property
    def image_encoder(self) -> ImageEncoder:
        if not (path := self.work_directory / IMAGE_ENCODER_FILE).exists():
            clips = self.corpus.clips[::30] + self.corpus.training_images[::12]
            frames = [read_first_frame(clip.path) for clip in clips]
            detector = ObjectDetectorGraph(CATEGORIES["weapons"].object_prompts)
            detector.write_quantized(
                path.with_name(OBJECT_DETECTOR_FILE), (letterbox_frame(f)[0] for f in frames)
            )
            ImageEncoderGraph().write_quantized(
                path, (preprocess_encoder_input(f)[1] for f in frames)
            )
        return ImageEncoder(path, "cpu")

    @cached_property
    def video_encoder(self) -> VideoEncoder:
        if not (path := self.work_directory / VIDEO_ENCODER_FILE).exists():
            inputs = map(self._extract_tubes, self.corpus.clips[::130])
            VideoEncoderGraph().write_quantized(path, inputs)
        return VideoEncoder(path, "cpu")

    @cached_property
    def _pca_basis(self) -> Floats:
        tokens = (
            self.video_encoder.compute_tokens(self._extract_tubes(c))
            for c in self.corpus.clips[::5]
        )
        path = self.work_directory / "pca-basis.pickle"
        return load_or_compute(path, lambda: heads.fit_pca_basis(tokens))

    def _extract_tubes(self, clip: Clip) -> np.ndarray:
        with media.open_media(clip.path) as source:
            snippet = next(features.iter_snippets(source.sample_frames(SAMPLE_RATE)))
            network = self._load_motion_network(FOLD_SPLITS[0])
            settings = features.BASE_SETTINGS.snippets.proposals
            proposal = compute_proposal(snippet, snippet.areas[-1], network, settings)
            return extract_tubes(proposal.frames, proposal.crop_box, proposal.attention)[0]

    @cached_property
    def _images(self) -> list[Clip]:
        """Labeled stills, frames of the samples, harmless photos and artwork, and title cards."""
        rng, titles, rendered = np.random.default_rng(0), [], []
        for index in range(TITLE_CARD_COUNT):
            path = self.work_directory / "titles" / f"{index}.png"
            media.save_image(head_augmentation.draw_title_card(rng), path)
            titles.append(Clip(path, "title", path.name))
        # brawl.mp4 is the only rendered fight in the training data.
        for name, label, start in (("brawl", "violent", 3), ("harmless", "nonviolent", 0)):
            with media.open_media(self._samples_directory / f"{name}.mp4") as source:
                for frame in (f for f in source.sample_frames(3) if start <= f.time < start + 3):
                    path = self.work_directory / "drawn" / f"{name}-{frame.time:.1f}.png"
                    media.save_image(frame.to_rgb(*frame.size), path)
                    rendered.append(Clip(path, label, "samples", {"set": "drawn", "fold": "0"}))
        return self.corpus.stills + rendered + assign_folds(self.corpus.training_images + titles)

    @cached_property
    def _patches(self) -> list[tuple[Clip, Floats]]:
        boxes, extract = self.corpus.boxes, features.extract_patch_features
        clips = [clip for clip in self.corpus.clips if clip.path.resolve() in boxes]
        clips = [c for i, c in enumerate(clips) if get_source_set(c) != "hockey" or i % 5 == 0]
        return [(c, extract(c, boxes[c.path.resolve()], self.image_encoder)) for c in clips]

    @cached_property
    def clip_features(self) -> list[ClipFeatures]:
        """Each clip's features, from a motion network that was not trained on it, as in a scan."""
        videos, sparse = self.corpus.videos, features.extract_sparse_features
        result = self._load_features("images", FOLD_SPLITS[0], self._images, sparse)
        strides = (SUBSAMPLING_STRIDES.get(_get_subset_name(clip), 1) for clip in videos)
        subsampled = [videos[i] for i, stride in enumerate(strides) if i % stride == 0]
        sampled = [clip for clip in videos if self._snippet_counts[clip.path]]
        for split in FOLD_SPLITS:
            held_out = [clip for clip in subsampled if not split.is_training_clip(clip)]
            slowed = [
                replace(clip, columns=clip.columns | {"set": "wild, slowed"})
                for index, clip in enumerate(held_out)
                if _get_subset_name(clip) in ("wild", "tvhi")
                and (get_category(clip) == "violence" or index % 3 == 0)
            ]
            augmented = [c for c in sampled if not split.is_training_clip(c)]
            for suffix, clips, extract in (
                ("", held_out, sparse),
                ("-slowed", slowed, features.extract_slowed_features),
                ("-augmented", augmented, self._extract_augmented),
            ):
                result += self._load_features(f"{split}{suffix}", split, clips, extract)
        return result

    def _load_features(
        self,
        name: str,
        split: CrossValidationSplit,
        clips: Sequence[Clip],
        extract: Callable[[Clip, Network, FeatureExtractor], ClipFeatures],
    ) -> list[ClipFeatures]:
        def extract_all() -> Iterator[ClipFeatures]:
            network = self._load_motion_network(split)
            extractor = FeatureExtractor(
                self.prompts, self.image_encoder, self.video_encoder, self._pca_basis
            )
            for index, clip in enumerate(clips):
                self.progress(name, index, len(clips))
                yield extract(clip, network, extractor)

        return load_or_compute(self.work_directory / f"{name}.pickle", lambda: list(extract_all()))

    @cached_property
    def _snippet_counts(self) -> dict[Path, int]:
        videos = self.corpus.videos
        totals = [AUGMENTED_SNIPPET_COUNTS.get(get_category(clip), 0) for clip in videos]
        counts = np.random.default_rng(0).poisson(totals * compute_sampling_probabilities(videos))
        return dict(zip((clip.path for clip in videos), counts, strict=True))

    def _extract_augmented(
        self, clip: Clip, network: Network, extractor: FeatureExtractor
    ) -> ClipFeatures:
        rng = np.random.default_rng(list(clip.path.name.encode()))
        count, fold = self._snippet_counts[clip.path], clip.columns["fold"]
        others = [video for video in self.corpus.everyday_videos if video.columns["fold"] == fold]
        background = read_first_frame(others[rng.integers(len(others))].path)
        if get_source_set(clip) == EVERYDAY:
            clip = self._compress_video(clip)
        return extract_augmented_features(clip, count, background, network, extractor, rng)

    def _compress_video(self, video: Clip) -> Clip:
        """Encode `video` like the labeled clips, so that sharpness does not predict the label."""
        if not (path := self.work_directory / "degraded" / video.path.name).exists():
            command = [
                "ffmpeg",
                "-v",
                "error",
                "-y",
                "-i",
                str(video.path),
                *_FFMPEG_OPTIONS.split(),
            ]
            with write_atomically(path) as temporary_path:
                subprocess.run([*command, temporary_path], check=True)
        return replace(video, path=path)
