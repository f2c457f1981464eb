from collections import Counter

import numpy as np
import pytest

from vidmod.training.data.splits import DEFAULT_FRACTIONS, generate_folds, partition_groups

GROUPS = [f"g{n}" for n in np.random.default_rng(0).zipf(1.2, 3000) % 300]
LABELS = ["fight" if int(group[1:]) % 3 else "calm" for group in GROUPS]


def test_partition_keeps_groups_whole_and_stratifies_classes():
    parts = partition_groups(GROUPS, LABELS, DEFAULT_FRACTIONS, 0)
    assert len(set(zip(GROUPS, parts, strict=True))) == len(set(GROUPS))
    counts, totals = Counter(zip(LABELS, parts, strict=True)), Counter(LABELS)
    for (label, part), count in counts.items():
        assert count / totals[label] == pytest.approx(DEFAULT_FRACTIONS[part], abs=0.02)


def test_partition_depends_on_the_seed_but_not_the_order():
    parts = partition_groups(GROUPS, LABELS, DEFAULT_FRACTIONS, 0)
    assert partition_groups(GROUPS[::-1], LABELS[::-1], DEFAULT_FRACTIONS, 0) == parts[::-1]
    assert partition_groups(GROUPS, LABELS, DEFAULT_FRACTIONS, 1) != parts


def test_three_groups_per_class_fill_three_splits():
    labels = ["calm"] * 3 + ["fight"] * 3
    assert (
        len(set(zip(labels, partition_groups("abcdef", labels, DEFAULT_FRACTIONS, 0), strict=True)))
        == 6
    )


def test_folds_test_each_sample_once_and_keep_groups_whole():
    folds = list(generate_folds(GROUPS, LABELS, 5, 0))
    assert (np.array(folds) == "test").sum(axis=0).tolist() == [1] * len(GROUPS)
    for splits in folds:
        assert set(splits) == {"train", "validation", "test"}
        assert len(set(zip(GROUPS, splits, strict=True))) == len(set(GROUPS))
