"""Stratified train, validation and test splits that never divide a source group."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from vidmod.errors import InputError

if TYPE_CHECKING:
    from vidmod.training.data.clips import Clip

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
SPLIT_ALIASES: dict[str, Split] = {split: split for split in SPLITS}
SPLIT_ALIASES |= {"training": "train", "val": "validation", "valid": "validation"}
DEFAULT_FRACTIONS = (0.74, 0.13, 0.13)  # as in the published dataset


def partition_groups(
    groups: Sequence[str], labels: Sequence[str], fractions: Sequence[float], seed: int
) -> list[int]:
    """Return an index into `fractions` for each sample, given its group and label.

    Each class is divided approximately by `fractions`, and is in every partition if it has enough
    groups. The result depends on `seed` and on the group names, but not on their order.
    """
    group_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # samples by label
    for group, label in zip(groups, labels, strict=True):
        group_counts[group][label] += 1
    remaining_groups = Counter(label for counts in group_counts.values() for label in counts)
    assigned: list[Counter[str]] = [Counter() for _ in fractions]

    def compute_cost(index: int, counts: Counter[str]) -> tuple[int, float, int]:
        # A label is scarce if its remaining groups only just fill the partitions that lack it.
        scarce_label_count = sum(
            not assigned[index][label]
            and remaining_groups[label] <= sum(not other[label] for other in assigned)
            for label in counts
        )
        load = sum(count * (assigned[index][label] + count / 2) for label, count in counts.items())
        return -scarce_label_count, load / fractions[index], index

    def get_sort_key(group: str) -> tuple[int, bytes]:
        # Large groups are assigned first, so that small ones can correct the imbalance.
        shuffle_key = sha256(f"{seed}/{group}".encode()).digest()
        return -group_counts[group].total().bit_length(), shuffle_key

    index_by_group = {}
    for group in sorted(group_counts, key=get_sort_key):
        counts = group_counts[group]
        index_by_group[group] = min(compute_cost(i, counts) for i in range(len(fractions)))[-1]
        assigned[index_by_group[group]] += counts
        remaining_groups.subtract(counts.keys())
    return [index_by_group[group] for group in groups]


def split_clips(
    clips: Sequence[Clip],
    source: Path,
    fractions: Sequence[float] = DEFAULT_FRACTIONS,
    seed: int = 0,
) -> list[Split]:
    """Return the split of each clip: from its `split` column, or else by `fractions` and `seed`.

    If the column has no validation split, one is taken from train. `source` is named in errors.
    """
    names = [clip.columns.get("split", "").lower() for clip in clips]
    groups, labels = [clip.group for clip in clips], [clip.label for clip in clips]
    if not any(names):
        return [SPLITS[index] for index in partition_groups(groups, labels, fractions, seed)]
    split_by_group: dict[str, Split] = {}
    for clip, name in zip(clips, names, strict=True):
        if not (split := SPLIT_ALIASES.get(name)):
            message = f"the split is {name!r}, not {', '.join(SPLITS)}"
            raise InputError(message, path=clip.path, code="unknown_split")
        if (other := split_by_group.setdefault(clip.group, split)) != split:
            message = f"{clip.path} is in {split}, but its group {clip.group!r} is also in {other}"
            raise InputError(f"{message}; keep it in one split", path=source, code="divided_group")
    if "validation" not in split_by_group.values():
        indices = partition_groups(groups, labels, fractions[:2], seed)
        for group, index in zip(groups, indices, strict=True):
            if split_by_group[group] == "train":
                split_by_group[group] = SPLITS[index]
    return [split_by_group[group] for group in groups]


def generate_folds(
    groups: Sequence[str], labels: Sequence[str], fold_count: int | None, seed: int
) -> Iterator[list[Split]]:
    """Yield the split of every sample for each of `fold_count` folds, or once if it is None."""
    if not fold_count:
        yield [SPLITS[index] for index in partition_groups(groups, labels, DEFAULT_FRACTIONS, seed)]
        return
    folds = partition_groups(groups, labels, [1] * fold_count, seed)
    for test_fold in sorted(set(folds)):
        splits: list[Split] = ["test"] * len(groups)
        rest = [index for index, fold in enumerate(folds) if fold != test_fold]
        rest_groups, rest_labels = [groups[i] for i in rest], [labels[i] for i in rest]
        split_indices = partition_groups(rest_groups, rest_labels, DEFAULT_FRACTIONS[:2], seed)
        for index, split_index in zip(rest, split_indices, strict=True):
            splits[index] = SPLITS[split_index]
        yield splits
