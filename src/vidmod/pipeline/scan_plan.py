"""Resolves scan options: which model checks which categories, and under which rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from vidmod import __version__
from vidmod.detect.blocklist.matching import Blocklist
from vidmod.detect.models import Model, assign_categories, find_models
from vidmod.detect.optional import OptionalDetector
from vidmod.errors import OptionName, UsageError
from vidmod.options.categories import (
    BLOCKLIST,
    MODEL_CATEGORIES,
    SPEECH,
    get_category,
    get_family_members,
)
from vidmod.options.models import Contact, DecideOptions, ScanOptions, Thresholds
from vidmod.options.policy import Policy
from vidmod.report import Mask, Report, Rule
from vidmod.report.review_decisions import get_utc_now

DEFAULT_MASK: Mask = "people"

type Assignment = tuple[Model | OptionalDetector | Blocklist, list[str]]  # with its categories


@dataclass(frozen=True)
class ScanPlan:
    assignments: list[Assignment]
    rules: dict[str, Rule]  # by category
    searches: tuple[str, ...] = ()  # the identities of the word list and contact types in use

    @classmethod
    def from_options(cls, scan: ScanOptions, decide: DecideOptions) -> Self:
        """Validate and resolve `scan` and `decide`, without loading any network."""
        models = find_models(scan.model)
        supported = [category for model in models for category in model.categories]
        policy = Policy.load("default" if decide.policy is None else decide.policy, supported)
        requested = scan.detect or (*models[0].default_categories, *policy.requested_categories)
        # A model from an earlier release may have a custom category of such a name, which it keeps.
        custom = [c for c in supported if get_category(c).package or c == BLOCKLIST]
        families = (c for c in requested if get_category(c).package and c not in custom)
        optional = sorted({m for c in families for m in get_family_members(c) if m not in custom})
        assignments: list[Assignment] = []
        if scan.detect != ("none",) and (not scan.detect or set(requested) - set(optional)):
            names = (c for c in requested if c in custom or c not in (BLOCKLIST, *optional))
            assignments += assign_categories(models, names)
            if not models[0].categories:
                message = "flags no class; map one with `vidmod train --category`"
                raise UsageError(message, path=scan.model, code="no_categories")
        scan = scan.replace(
            words=scan.words or policy.words, contacts=scan.contacts or policy.contacts
        )
        detectors = [OptionalDetector.find(category, scan) for category in optional]
        assignments += [(detector, [detector.category]) for detector in detectors]
        uses_words = any(detector.package.uses_words for detector in detectors)
        if scan.blocklist and BLOCKLIST in custom:
            detail = t"the model has its own category {BLOCKLIST}; describe it under another name"
            raise UsageError(detail, option="blocklist", code="category_conflict")
        if scan.blocklist:
            assignments.append((Blocklist.read(scan.blocklist), [BLOCKLIST]))
        elif BLOCKLIST in requested and BLOCKLIST not in custom:
            detail = t"the category {BLOCKLIST} needs a list; pass {OptionName('blocklist')}"
            raise UsageError(detail, code="blocklist_required")
        rules = policy.get_rules((c for _, categories in assignments for c in categories), custom)
        searches = [_identify_word_list(scan.words)] if uses_words else []
        if "text" in optional:
            searches += _identify_contacts(scan.contacts)
        return cls(assignments, _override_thresholds(rules, decide.threshold), tuple(searches))

    @property
    def model_identities(self) -> list[str]:
        return [*(model.identity for model, _ in self.assignments), *self.searches]

    @property
    def unvalidated_categories(self) -> list[str]:
        models = ((m, names) for m, names in self.assignments if isinstance(m, Model))
        return [c for m, names in models for c in names if c in m.metadata.unvalidated]

    def create_report(self, **fields: Any) -> Report:
        """Return a report of a scan under this plan, with `fields` and no verdict yet."""
        return Report(
            verdict="unchecked",
            checked=list(self.rules),
            unvalidated=self.unvalidated_categories,
            models=self.model_identities,
            vidmod_version=__version__,
            scanned=get_utc_now(),
            **fields,
        )


def resolve_rules(report: Report, options: DecideOptions) -> dict[str, Rule]:
    """Return the rules that `options` give for the categories that `report` checked."""
    if options.policy is None:
        return _override_thresholds(report.rules, options.threshold)
    policy = Policy.load(options.policy, report.checked)
    names = policy.requested_categories
    requested = {c for name in names for c in (MODEL_CATEGORIES if name == "all" else [name])}
    if missing := requested - set(report.checked):
        message = f"{report.input} was not checked for {min(missing)}; scan it again"
        raise UsageError(message, code="category_not_checked")
    check_searches(report, policy)
    custom = [
        s.category for s in report.traces if s.ranges is None and get_category(s.category).package
    ]
    return _override_thresholds(policy.get_rules(report.checked, custom), options.threshold)


def check_searches(report: Report, request: Policy | ScanOptions) -> None:
    """Raise `UsageError` if `report` was scanned for other words or contacts than `request` has."""
    has_words = any(identity.startswith("words@") for identity in report.models)
    if request.words and has_words and _identify_word_list(request.words) not in report.models:
        subject = f"the words in {request.words}"
    elif "text" in report.checked and set(_identify_contacts(request.contacts)) - {*report.models}:
        subject = f"the contacts {', '.join(request.contacts or ())}"
    else:
        return
    message = f"{report.input} was not checked for {subject}; scan it again"
    raise UsageError(message, code="category_not_checked")


def _identify_contacts(contacts: Iterable[Contact] | None) -> list[str]:
    return sorted({f"contacts@{contact}" for contact in contacts or ()})


def _identify_word_list(path: Path | None) -> str:
    from vidmod.detect.words.list_file import load_word_list  # needs an extra

    return load_word_list(path).identity


def _override_thresholds(rules: dict[str, Rule], option: Thresholds | None) -> dict[str, Rule]:
    if option is None:
        return rules
    thresholds = dict(option) if isinstance(option, dict) else {"all": option}
    if (default := thresholds.pop("all", None)) is not None:
        # A value that suits the models' probabilities would silently weaken the hash matching, and
        # would leave words audible, because Whisper gives profanity low probabilities.
        thresholds = {c: default for c in rules if c not in (BLOCKLIST, SPEECH)} | thresholds
    if unchecked := thresholds.keys() - rules.keys():
        name, checked = min(unchecked), ", ".join(rules) or "nothing"
        detail = f"{name!r} is not among the checked categories ({checked})"
        raise UsageError(detail, option="threshold", code="category_not_checked")
    return rules | {c: rules[c].replace(threshold=value) for c, value in thresholds.items()}
