import pytest

import vidmod
from tests import clips, reports
from tests.assertions import raises_code
from vidmod.errors import UsageError
from vidmod.options.categories import MODEL_CATEGORIES
from vidmod.options.models import Options
from vidmod.pipeline.scan_plan import ScanPlan


def get_rules(**options):
    parsed = Options.from_keywords(**options)
    return ScanPlan.from_options(parsed.scan, parsed.decide).rules


def load_rules(tmp_path, text, **options):
    (tmp_path / "policy.yaml").write_text(text, encoding="utf-8")
    return get_rules(policy=tmp_path / "policy.yaml", **options)


def get_actions(**options):
    return {name: rule.action for name, rule in get_rules(**options).items()}


def test_default_policy_blurs_violence_and_flags_combat_sport():
    assert get_actions() == {"violence": "blur", "combat_sport": "flag"}


def test_default_policy_covers_unlocalized_categories_and_allows_suggestive_nudity():
    actions = get_actions(detect="nudity,blood")
    assert actions.pop("suggestive_nudity") == "allow"
    assert set(actions.values()) == {"cover"}
    assert get_actions(policy="strict")["suggestive_nudity"] == "cover"


@pytest.mark.parametrize("preset", ["strict", "newsroom"])
def test_strict_and_newsroom_check_every_category(preset):
    assert sorted(get_actions(policy=preset)) == sorted(MODEL_CATEGORIES)


def test_rule_enables_its_category(tmp_path):
    text = (
        "\ufeffcategories:\r\n  explicit_nudity: {action: reject, threshold: 0.2}\r\n  blood: allow"
    )
    rules = load_rules(tmp_path, text)
    assert (rules["nudity"].action, rules["nudity"].threshold) == ("reject", 0.2)
    assert "violence" in rules
    assert "blood" not in rules
    assert load_rules(tmp_path, text, threshold=0.9)["nudity"].threshold == 0.9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("categories: {wepons: blur}", "did you mean 'weapons'"),
        ("catagories: {weapons: blur}", "did you mean 'categories'"),
        ("categories: {weapons: {action: blur, treshold: 0.2}}", "did you mean 'threshold'"),
        ("categories: {weapons: blurr}", "weapons.action.*'blur'"),
        ("categories: {weapons: {action: blur, threshold: 50}}", "threshold.*less than or equal"),
        ("categories: {weapons: reject, weapons: allow}", "'weapons' is given twice"),
        ("detect: [blod]\ncategories: {}", "did you mean 'blood'"),
        ("format: 3\ncategories: {}", "format"),
        ("categories: {blood: {action: flag, tiers: {reject: 0.9}}}", "needs a `threshold`"),
        ("categories: {blood: {action: flag, threshold: 0.4, tiers: {blur: 0.3}}}", "higher score"),
        ("categories: {blood: {action: cover, threshold: 0.4, tiers: {blur: 0.9}}}", "stricter"),
        ("categories: {blood: {action: mute, threshold: 0.4, tiers: {cover: 0.9}}}", "one style"),
        ("categories: {blood: {action: cut, style: blur}}", "already sets `style`"),
        ("categories: [", "policy.yaml"),
        ("", "policy.yaml"),
    ],
)
def test_invalid_policy_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load_rules(tmp_path, text)


def test_offline_model_refuses_unsupported_categories():
    with pytest.raises(UsageError, match=r"offline.*nudity"):
        get_actions(model="offline", detect="nudity")
    with pytest.raises(UsageError, match="offline"):
        get_actions(model="offline", policy="strict")


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        ("0.3", (0.3, 0.3)),
        ("nudity=0.2", (0.35, 0.2)),
        (" violence = 0.4, explicit_nudity=0.2", (0.4, 0.2)),
        ("nudity=0.2,0.7", (0.7, 0.2)),
        ({"all": 0.7, "violence": 0}, (0, 0.7)),
    ],
)
def test_threshold_option_applies_by_category(threshold, expected):
    rules = get_rules(policy="strict", threshold=threshold)
    assert (rules["violence"].threshold, rules["nudity"].threshold) == expected


@pytest.mark.parametrize(
    ("threshold", "code"),
    [
        ("violence=2", "invalid_option"),
        ("violence=0,4", "invalid_option"),
        ("violence=", "invalid_option"),
        ("0.4,0.5", "invalid_option"),
        ("violence=0.4,violence=0.5", "invalid_option"),
        ("violenc=0.4", "category_not_checked"),
        ("weapons=0.4", "category_not_checked"),
    ],
)
def test_invalid_threshold_option_is_refused(threshold, code):
    with raises_code(code):
        get_rules(threshold=threshold)


def test_policy_of_format_1_is_migrated(tmp_path):
    text = "categories: {violence: {action: cover, threshold: 0.2}}"
    assert load_rules(tmp_path, f"format: 1\n{text}") == load_rules(tmp_path, f"format: 2\n{text}")


@pytest.mark.parametrize(
    ("short", "expected"),
    [
        ("action: cut", "action: cover, style: cut"),
        ("action: flag, tiers: {card: 0.9}", "action: flag, style: card, tiers: {cover: 0.9}"),
        ("action: mute", "action: blur, sound: mute, keep_clear: [0, 0, 1, 1]"),
    ],
)
def test_shorthand_action_works_in_a_mapping(tmp_path, short, expected):
    text = "categories: {violence: {threshold: 0.4, %s}}"
    assert load_rules(tmp_path, text % short) == load_rules(tmp_path, text % expected)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"status": "accepted"}, "reject"),
        ({"action": "blur"}, "blur"),
        ({"status": "dismissed"}, "allow"),
    ],
)
def test_accepting_a_mild_tier_does_not_suppress_a_stricter_one(tmp_path, edit, expected):
    video = clips.write_video(tmp_path / "in.mp4", 4, size=(32, 32), fps=2, audio=None)
    rule = {"action": "flag", "threshold": 0.4, "tiers": {"reject": 0.9}}
    report = reports.create_scored_report(video, (0, 4, 0.5), (1, 2, 0.95))
    report = vidmod.decide(report, policy={"categories": {"violence": rule}}, vote="clip")
    assert report.decision == "flag"
    report = report.replace(segments=[report.segments[0].replace(**edit)])
    report = vidmod.decide(report, vote="window")
    assert report.decision == expected and report.normalize() == report


def test_each_segment_takes_the_tier_of_its_score_even_after_review(tmp_path):
    video = clips.write_video(tmp_path / "in.mp4", 12, size=(32, 32), fps=2, audio=None)
    events = (1, 2, 0.3), (4, 5, 0.4), (7, 8, 0.7), (10, 11, 0.9)
    tiers = {"reject": 0.9, "blur": 0.6}
    rule = {"action": "flag", "threshold": 0.4, "tiers": tiers, "sound": "mute"}
    report = reports.create_scored_report(video, *events)
    report = vidmod.decide(report, policy={"categories": {"violence": rule}})
    assert [s.action for s in report.segments] == ["flag", "blur", "reject"]
    accepted = [segment.replace(status="accepted") for segment in report.segments]
    report.replace(segments=accepted).save(tmp_path / "report.json")
    report = vidmod.decide(tmp_path / "report.json", threshold="violence=0.3")
    assert [s.action for s in report.segments] == ["flag", "flag", "blur", "reject"]
    assert report.decision == "reject"
    assert {s.action for s in vidmod.decide(report, policy="default").segments} == {"blur"}
