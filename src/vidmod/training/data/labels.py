"""Maps class labels to the categories that a report flags."""

import re
from collections.abc import Collection, Mapping, Sequence

from vidmod.errors import UsageError, describe_unknown
from vidmod.options.categories import ALIASES, MODEL_CATEGORIES

_CATEGORY_BY_NAME = {name: name for name in MODEL_CATEGORIES} | ALIASES
_VIOLENCE_WORDS = {"violence", "violent", "fight", "fights", "fighting", "assault", "brawl"}


def is_violence_label(label: str) -> bool:
    """Return True for `Violence` or `1_fight`, and False for `NonViolence` or `no fight`."""
    words = re.findall(r"[^\W\d_]+", label.lower())
    return bool(words) and _VIOLENCE_WORDS.issuperset(words)


def find_category(label: str, extra_categories: Collection[str] = ()) -> str | None:
    """Return the built-in or extra category that `label` names. A plural `s` is optional."""
    name = label.lower().replace(" ", "_").replace("-", "_")
    known = _CATEGORY_BY_NAME | {category: category for category in extra_categories}
    return "violence" if is_violence_label(label) else known.get(name) or known.get(f"{name}s")


def parse_label(label: str, extra_categories: Collection[str] = ()) -> tuple[str | None, bool]:
    """Return the category that `label` names (True) or negates (False), as `not_blood` does."""
    if category := find_category(label, extra_categories):
        return category, True
    prefixes = (prefix for prefix in ("not", "non", "no") if label.lower().startswith(prefix))
    negated = (find_category(label[len(p) :].lstrip(" _-"), extra_categories) for p in prefixes)
    return next(filter(None, negated), None), False


def resolve_categories(classes: Sequence[str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the category of each class that has one: from `overrides`, or else from its name."""
    categories = {name: category for name in classes if (category := find_category(name))}
    class_by_lower_case = {name.lower(): name for name in classes}
    for name, category in overrides.items():
        if name.lower() not in class_by_lower_case:
            raise UsageError(describe_unknown("class", name, classes), code="unknown_class")
        if category not in _CATEGORY_BY_NAME:
            raise UsageError(
                describe_unknown("category", category, MODEL_CATEGORIES), code="unknown_category"
            )
        categories[class_by_lower_case[name.lower()]] = _CATEGORY_BY_NAME[category]
    return categories


def get_default_thresholds(classes: list[str], categories: Mapping[str, str]) -> dict[str, float]:
    """Return, by category, the lowest probability that the top class can have (at least 0.2)."""
    return dict.fromkeys(categories.values(), round(max(1 / len(classes), 0.2), 3))


def get_violence_indices(classes: Sequence[str], categories: Mapping[str, str]) -> list[int]:
    return [index for index, name in enumerate(classes) if categories.get(name) == "violence"]
