"""Records which files a model was trained on, because metrics on those files are optimistic."""

import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from vidmod.training.data.dataset import TrainingWarning
from vidmod.utils.files import hash_file, write_text

DIGESTS_FILENAME = "trained-on.txt"
DIGEST_LENGTH = 16  # hexadecimal digits of each file's SHA-256


def read_training_digests(model_directory: Path) -> set[str]:
    with suppress(OSError):
        return set((model_directory / DIGESTS_FILENAME).read_text(errors="replace").split())
    return set()


def write_training_digests(model_directory: Path, digests: Iterable[str]) -> None:
    lines = sorted({f"{digest[:DIGEST_LENGTH]}\n" for digest in digests if digest})
    write_text(model_directory / DIGESTS_FILENAME, "".join(lines))


def record_training_files(directory: Path, paths: Iterable[Path], base: Path | None = None) -> None:
    """Record `paths` in the model `directory`, with the training files of the model `base`."""
    inherited = read_training_digests(base) if base else ()
    write_training_digests(directory, [*map(hash_file, paths), *inherited])


def warn_if_trained_on(model_directory: Path, files: Collection[Collection[str]]) -> None:
    """Warn about training data in `files`: each is its own digest and its source video's."""
    known = read_training_digests(model_directory)
    if count := sum(any(digest[:DIGEST_LENGTH] in known for digest in file) for file in files):
        message = f"{count} of these {len(files)} files were in the model's training data"
        warnings.warn(f"{message}, so the metrics are optimistic", TrainingWarning, 2)
