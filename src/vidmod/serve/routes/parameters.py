"""The query parameters of an upload, and the limits that the principal's role sets on them."""

from typing import Any

from fastapi import HTTPException
from pydantic import Field, create_model

from vidmod.errors import UsageError, format_flag
from vidmod.options.categories import BLOCKLIST
from vidmod.options.models import OPTIONS, Options
from vidmod.pipeline.scan_plan import ScanPlan
from vidmod.serve.access import Principal
from vidmod.serve.config import QUERY_OPTIONS, Config
from vidmod.serve.context import RequestModel
from vidmod.storage import format_location, parse_location

# Whether another style or mask hides less depends on the image, so submitters cannot set those.
SUBMITTER_OPTIONS = {"hide", "detect", "threshold"}


_OPTION_FIELDS: dict[str, Any] = {
    name: (spec.value_type | None, Field(None, description=spec.description))
    for name, spec in OPTIONS.items()
    if name in QUERY_OPTIONS
}
_OptionParameters: Any = create_model("OptionParameters", __base__=RequestModel, **_OPTION_FIELDS)


class RequestParameters(_OptionParameters):
    name: str | None = Field(None, description="The name in the queue. By default, the file's.")

    def get_overrides(
        self, config: Config, principal: Principal
    ) -> tuple[dict[str, Any], dict[str, float]]:
        """Return the overrides of `config.options`, and the maximum thresholds by category.

        A submitter must not weaken detection. A threshold that may exceed the server's is
        therefore only a maximum, which applies once the scan has determined the server's.
        """
        overrides: dict[str, Any] = self.model_dump(include=QUERY_OPTIONS, exclude_none=True)
        if not overrides:
            return {}, {}
        defaults = _get_threshold_option(config.options)
        if requested := _get_threshold_option(Options.from_keywords(**overrides)):
            kept = {c: v for c, v in defaults.items() if "all" not in requested or c == BLOCKLIST}
            overrides["threshold"] = kept | requested
        options = config.options.override(**overrides)
        rules = ScanPlan.from_options(options.scan, options.decide).rules
        if principal.role != "submitter":
            return overrides, {}
        if forbidden := overrides.keys() - SUBMITTER_OPTIONS:
            raise HTTPException(403, f"a submitter's key may not set {min(forbidden)}")
        limits = _get_lowest_thresholds(config.options)
        if omitted := limits.keys() - rules.keys():
            raise HTTPException(403, f"a submitter's key may not leave out {min(omitted)}")
        if not requested:
            return overrides, {}
        thresholds = {c: rule.threshold for c, rule in rules.items() if rule.threshold is not None}
        lower = {c: value for c, value in thresholds.items() if value <= limits.get(c, 1)}
        maximums = {c: value for c, value in thresholds.items() if c not in lower}
        return overrides | {"threshold": defaults | lower}, maximums


class JobParameters(RequestParameters):
    input: str | None = Field(None, description="An s3:// or https:// URL, instead of a body")
    output: str | None = Field(None, description="The s3:// URL of the output")
    report: str | None = Field(None, description="The s3:// URL of the report")

    def get_urls(self, config: Config, principal: Principal) -> dict[str, str]:
        """Return the URLs by parameter name, after checking that `principal` may use them."""
        urls: dict[str, str] = self.model_dump(
            include={"input", "output", "report"}, exclude_none=True
        )
        for name, url in urls.items():
            option = "read_from" if name == "input" else "write_to"
            if not getattr(config, option).for_owner(principal.name).is_allowed(url):
                detail = f"{format_location(url)}: is not under the server's {format_flag(option)}"
                raise HTTPException(403, detail)
        if len(set(urls.values())) < len(urls):
            raise UsageError("input, output and report must be different URLs", code="url_conflict")
        return {name: _normalize_scheme(url) for name, url in urls.items()}


def _normalize_scheme(url: str) -> str:
    return getattr(parse_location(url), "url", url)


def _get_threshold_option(options: Options) -> dict[str, float]:
    threshold = options.decide.threshold
    if threshold is None:
        return {}
    return threshold if isinstance(threshold, dict) else {"all": threshold}


def _get_lowest_thresholds(options: Options) -> dict[str, float]:
    """Return the lowest threshold that any input gets under `options`, by checked category."""
    plan, thresholds = ScanPlan.from_options(options.scan, options.decide), {}
    for model, categories in plan.assignments:
        for category in categories:
            if (threshold := plan.rules[category].threshold) is None:
                threshold = model.get_lowest_threshold(category)
            thresholds[category] = threshold
    return thresholds
