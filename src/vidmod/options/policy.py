"""Policies: which categories to check, and what to do about each."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from vidmod.errors import UsageError, describe_unknown
from vidmod.options.categories import ALIASES, BLOCKLIST, CATEGORIES, SPEECH, SUBTITLES
from vidmod.options.models import Contact, PolicyLike, StrPath
from vidmod.report import WHOLE_FRAME, Action, RedactionSettings, Rule
from vidmod.utils.schema import Schema

PRESET_DIRECTORY = Path(__file__).parents[1] / "configs" / "policies"
_SHORTHANDS: dict[str, tuple[Action, dict[str, object]]] = {
    "card": ("cover", {"style": "card"}),
    "cut": ("cover", {"style": "cut"}),
    "mute": ("blur", {"sound": "mute", "keep_clear": WHOLE_FRAME}),
    "bleep": ("blur", {"sound": "bleep", "keep_clear": WHOLE_FRAME}),
    "mask": ("blur", {"sound": "keep", "keep_clear": WHOLE_FRAME}),
}


def _expand_shorthand(rule: Any) -> Any:
    """Expand a bare action, and one of `_SHORTHANDS` as the rule's action or as a tier."""
    rule = {"action": rule} if isinstance(rule, str) else rule
    if not isinstance(rule, Mapping):
        return rule
    tiers = rule["tiers"] if isinstance(rule.get("tiers"), Mapping) else {}
    names = [rule.get("action"), *tiers]
    if not (name := next((name for name in _SHORTHANDS if name in names), None)):
        return rule
    action, settings = _SHORTHANDS[name]
    if sum(other in ("blur", "cover", *_SHORTHANDS) for other in names) > 1:
        raise ValueError(f"tiers share one style, so {name} combines only with flag and reject")
    if conflicts := [key for key, value in settings.items() if rule.get(key, value) != value]:
        raise ValueError(f"{name} already sets `{conflicts[0]}`; use {action} to choose another")
    if name in tiers:
        tiers = {action if key == name else key: score for key, score in tiers.items()}
        return {**rule, **settings, "tiers": tiers}
    return {**rule, **settings, "action": action}


def _check_rule(rule: Rule) -> Rule:
    if set(rule.actions) <= {"allow", "flag"} and rule.get_settings() != RedactionSettings():
        raise ValueError(f"{rule.action} hides nothing, so it takes no redaction settings")
    if rule.tiers:
        if rule.action == "allow" or rule.threshold is None:
            raise ValueError(
                "a rule with `tiers` needs a `threshold`, and an action other than allow"
            )
        tiers = sorted(rule.tiers.items(), key=lambda tier: tier[1])
        for (mild, low), (strict, high) in pairwise([(rule.action, rule.threshold), *tiers]):
            if high <= low or get_args(Action).index(strict) <= get_args(Action).index(mild):
                raise ValueError(
                    f"{strict} from {high:g} cannot follow {mild} from {low:g};"
                    " each tier needs a stricter action and a higher score"
                )
    return rule


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Refuse a repeated key, which would otherwise silently cancel the first rule."""
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"{key!r} is given twice")
        return super().construct_mapping(node, deep)


@lru_cache(maxsize=8)
def _parse_yaml(content: bytes) -> object:
    """Cached, because an archive loads its policy for each file and YAML parsing is slow."""
    return yaml.load(content, _UniqueKeyLoader)


def _read_policy(name: StrPath) -> tuple[str, object]:
    presets = {path.stem: path for path in PRESET_DIRECTORY.glob("*.yaml")}
    path = presets.get(str(name), Path(name))
    try:
        return str(path), _parse_yaml(path.read_bytes())
    except FileNotFoundError:
        detail = f"no such file, and {describe_unknown('policy', str(name), presets)}"
        raise UsageError(detail, option="policy", code="unknown_policy") from None
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(" ".join(str(error).split()), path=path, code="invalid_policy") from None


class Policy(Schema):
    """The content of a policy file."""

    format: Literal[2] = 2
    detect: tuple[str, ...] | None = None
    words: Path | None = None  # in a file, relative to its directory
    contacts: tuple[Contact, ...] | None = None
    doubts: Literal["list", "hide"] = "list"
    categories: dict[
        str, Annotated[Rule, BeforeValidator(_expand_shorthand), AfterValidator(_check_rule)]
    ]

    @model_validator(mode="before")
    @classmethod
    def _accept_format_1(cls, data: Any) -> Any:
        """Format 2 only adds keys, actions and categories."""
        return data | {"format": 2} if isinstance(data, dict) and data.get("format") == 1 else data

    @field_validator("categories")
    @classmethod
    def _resolve_aliases(cls, rules: dict[str, Rule]) -> dict[str, Rule]:
        resolved = {ALIASES.get(name, name): rule for name, rule in rules.items()}
        if len(resolved) < len(rules):
            raise ValueError("'nudity' and 'explicit_nudity' are one category; keep one")
        for name, rule in resolved.items():
            if name != SUBTITLES and rule.sound == "keep" and not rule.hides_pixels:
                raise ValueError(f"mask applies only to {SUBTITLES}, and would hide no {name}")
        return resolved

    @classmethod
    def load(cls, policy: PolicyLike, known: Collection[str] = ()) -> Self:
        """Load a preset, a file or a dict. Its categories must be built in or in `known`."""
        source, data = (
            ("policy", dict(policy)) if isinstance(policy, Mapping) else _read_policy(policy)
        )
        loaded = cls.parse(data, UsageError, source)
        names = {*CATEGORIES, BLOCKLIST, *known}
        if unknown_names := loaded.categories.keys() - names:
            detail = describe_unknown("category", min(unknown_names), names)
            raise UsageError(detail, path=source, code="unknown_category")
        if loaded.words:
            return loaded.replace(words=Path(source).parent / loaded.words)
        return loaded

    @property
    def requested_categories(self) -> tuple[str, ...]:
        """The categories to check besides the model's defaults, so that every rule applies."""
        if self.detect is not None:
            return self.detect
        return tuple(name for name, rule in self.categories.items() if rule.action != "allow")

    def get_rules(self, categories: Iterable[str], custom: Collection[str] = ()) -> dict[str, Rule]:
        """Return each category's rule. A custom one defaults to `cover`, which needs no regions.

        `custom` lists the custom categories that have the name of a built-in one.
        """
        default = Policy.load("default")
        rules = {c: rule for c, rule in default.categories.items() if c not in custom}
        if self != default:
            speech = self.categories.get(SPEECH)
            if speech and {"blur", "cover"}.isdisjoint(speech.actions) and SUBTITLES not in custom:
                rules[SUBTITLES] = Rule(action=speech.action)
            rules |= self.categories
        selected = {category: rules.get(category, Rule(action="cover")) for category in categories}
        return {
            category: rule
            if "doubts" in rule.model_fields_set
            else rule.replace(doubts=self.doubts)
            for category, rule in selected.items()
        }
