"""The query parameters, which derive from the option models."""

import pytest

from tests import clips, reports
from vidmod.errors import InputError, OptionName, UsageError
from vidmod.options.models import Options
from vidmod.serve.access import Principal
from vidmod.serve.config import Config, format_parameter
from vidmod.serve.queue.tasks import limit_thresholds
from vidmod.serve.routes.parameters import RequestParameters


def test_clients_can_set_only_the_documented_options():
    """A new field of an option model must not reach clients unnoticed: it may be a path."""
    assert RequestParameters.model_fields.keys() == {
        *("name", "detect", "threshold", "vote", "mask", "hide"),
        *("style", "sound", "pad", "card_text", "margin", "keep_clear", "kernel", "color"),
    }


def test_overrides_contain_only_the_given_parameters(tmp_path):
    config = Config(tmp_path, Options.from_keywords(detect="none", style="fill"))
    admin = Principal("kim", "admin")
    parameters = RequestParameters(name="a.mp4", threshold="0.2", hide=["1-2"])
    assert parameters.get_overrides(config, admin) == (
        {"threshold": {"all": 0.2}, "hide": ["1-2"]},
        {},
    )
    with pytest.raises(UsageError, check=lambda error: error.option == "threshold"):
        RequestParameters(threshold="2").get_overrides(config, admin)


def test_errors_name_query_parameters_and_server_flags():
    error = InputError(t"set {OptionName('card_text')} or {OptionName('max_pixels')}")
    assert error.format_message(format_parameter) == "set card_text or --max-pixels"


POLICY = {"categories": {"weapons": {"action": "cover", "threshold": 0.2}}}


@pytest.mark.parametrize(
    ("server_options", "threshold", "expected_option", "expected_maximums"),
    [
        ({}, "0.225", {"blood": 0.225, "weapons": 0.225}, {}),  # the threshold for stills
        ({}, "0.335", {"blood": 0.335}, {"weapons": 0.335}),
        ({}, "1", {}, {"blood": 1, "weapons": 1}),
        ({"policy": POLICY}, "0.3", {"blood": 0.3}, {"weapons": 0.3}),
        (
            {"threshold": 0.6},
            "blood=0.7,weapons=0.5",
            {"all": 0.6, "weapons": 0.5},
            {"blood": 0.7},
        ),
        ({"threshold": "weapons=0.1"}, "blood=0.2", {"blood": 0.2, "weapons": 0.1}, {}),
        ({"threshold": "weapons=0.1"}, "0.2", {"blood": 0.2, "weapons": 0.1}, {"weapons": 0.2}),
    ],
)
def test_a_submitter_cannot_raise_any_threshold(
    tmp_path, server_options, threshold, expected_option, expected_maximums
):
    config = Config(tmp_path, Options.from_keywords(detect="blood,weapons", **server_options))
    result = RequestParameters(threshold=threshold).get_overrides(
        config, Principal("shop", "submitter")
    )
    assert result == ({"threshold": expected_option}, expected_maximums)


def test_maximum_threshold_applies_only_below_the_scanned_one(tmp_path):
    video = clips.write_video(tmp_path / "in.mp4", 4, size=(64, 48), fps=4, audio=None)
    report = reports.create_scored_report(video, (1, 3, 0.45))
    assert limit_thresholds(report, {"violence": 0.4}).verdict == "flagged"
    assert limit_thresholds(report, {"violence": 0.9}) == report
