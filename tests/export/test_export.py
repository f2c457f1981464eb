import base64
import csv
import io
import json
from fractions import Fraction
from html.parser import HTMLParser
from pathlib import Path

import av
import jsonschema
import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips, reports
from tests.assertions import raises_code
from tests.export.segments import INJECTION_TEXT, SEGMENTS
from tests.silhouettes import create_diamond, create_keyframe, create_silhouette
from vidmod.errors import InputError, OutputError
from vidmod.export.convert import export_csv, export_file, export_text, get_json_schema
from vidmod.export.formats import FORMATS
from vidmod.report import RedactionSettings, Region, Report, Segment

SCHEMA_PATH = Path(__file__).parents[2] / "docs" / "report.schema.json"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    video = clips.write_video(tmp_path_factory.mktemp("export") / "clip.mp4", 4)
    return reports.create_scored_report(video).replace(segments=SEGMENTS, verdict="flagged")


@pytest.fixture(scope="module")
def injected_report(report):
    return report.replace(
        input=INJECTION_TEXT, segments=[Segment(category=INJECTION_TEXT, start=1, end=2)]
    )


def parse_cues(text):
    """Return the (PTS, duration, text) of each cue, as FFmpeg parses it."""
    with av.open(io.BytesIO(text.encode()), format="webvtt") as container:
        return [(p.pts, p.duration, bytes(p).decode()) for p in container.demux() if p.size]


def test_webvtt_has_one_cue_per_active_segment(report, injected_report):
    assert parse_cues(export_text(report, "webvtt")) == [
        (1000, 1000, "violence (87%)"),
        (1500, 1000, "weapons (60%)"),
    ]
    assert parse_cues(export_text(injected_report, "webvtt")) == [
        (1000, 1000, '=SUM(1) &lt;b&gt;"&amp;" --&gt; 002 AX V C (100%)')
    ]
    late = report.replace(segments=[Segment(category="blood", start=3599.9996, end=3661.5)])
    assert "01:00:00.000 --> 01:01:01.500" in export_text(late, "webvtt")


def test_csv_lists_all_segments_and_escapes_formulas(report, injected_report):
    rows = list(csv.DictReader(io.StringIO(export_text(report, "csv"))))
    assert [(row["start"], row["status"], row["decided"]) for row in rows] == [
        ("1.0", "accepted", ""),
        ("1.5", "detected", ""),
        ("3.0", "dismissed", "2027-01-02T12:00:00Z"),
        ("3.5", "detected", ""),
    ]
    (row,) = csv.DictReader(io.StringIO(export_text(injected_report, "csv")))
    assert row["input"] == row["category"] == f"'{INJECTION_TEXT}"


@pytest.mark.parametrize(
    "settings",
    [{}, {"times": [Fraction(n, 100) for n in (0, 30, 95, 110, 150, 190, 230, 240)]}],
    ids=["constant", "variable"],
)
@pytest.mark.parametrize("name", ["matte.mp4", "matte.mov"])
def test_matte_matches_redacted_pixels(tmp_path, settings, name):
    video = clips.write_video(tmp_path / "clip.mp4", 3, fps=10, **settings)
    report = vidmod.scan(video, detect="none").replace(
        segments=SEGMENTS, treatment=RedactionSettings(pad=0.2)
    )
    export_file(report, "matte", tmp_path / name)
    vidmod.render(video, report, tmp_path / "filled.mp4", style="fill", color="#00ff00")

    assert clips.read_times(tmp_path / name) == pytest.approx(clips.read_times(video), abs=1e-3)
    mattes, filled = (np.array(clips.read_frames(tmp_path / n)) for n in (name, "filled.mp4"))
    white, green = mattes[..., 0] > 127, filled[..., 1].astype(int) - filled[..., 0] > 150
    assert white.any() and (white != green).mean(axis=(1, 2)).max() < 0.02
    assert np.minimum(mattes, 255 - mattes).mean() < 1


def test_prores_matte_is_feathered_and_aligned_with_source(tmp_path):
    rate, tags = Fraction(30_000, 1001), {"timecode": "01:00:00;00"}
    video = clips.write_video(tmp_path / "clip.mkv", 1, fps=rate, metadata=tags)
    region = Region.from_box((0, 0, 0.5, 1)).replace(feather=0.2)
    segment = SEGMENTS[1].replace(start=0, regions=[region])
    report = vidmod.scan(video, detect="none", hide=[segment])
    export_file(report, "prores", tmp_path / "key.mov")
    with av.open(tmp_path / "key.mov") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.codec_tag, stream.average_rate) == ("ap4h", rate)
        assert stream.metadata["timecode"] == tags["timecode"]
        frames = list(container.decode(stream))
    assert [frame.pts * frame.time_base * rate for frame in frames] == list(range(30))
    for key in frames[9].to_ndarray(format="rgba")[60].T:
        assert key[:80].min() > 252 and 100 < key[92] < 155 and key[105:].max() < 3
    with raises_code("unsupported_extension", OutputError) as error:
        export_file(report, "prores", tmp_path / "key.mp4")
    assert str(error.value).endswith("extension .mov")


def test_prores_matte_pads_odd_dimensions(tmp_path):
    video = clips.write_video(tmp_path / "clip.mp4", 0.2, size=(33, 31), pix_fmt="yuv444p")
    export_file(vidmod.scan(video, detect="none", hide="0-"), "prores", tmp_path / "key.mov")
    key = np.array(clips.read_frames(tmp_path / "key.mov"))
    assert (key.shape, key.min() > 252) == ((5, 32, 34, 3), True)


def test_matte_of_still_is_image(tmp_path):
    Image.fromarray(clips.make_image()).save(still := tmp_path / "still.png")
    export_file(
        vidmod.scan(still, detect="none", hide="0-1@0,0,0.5,1"), "matte", tmp_path / "m.png"
    )
    assert np.array(Image.open(tmp_path / "m.png")).tolist() == [[255] * 80 + [0] * 80] * 120


def parse_start_tags(html):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


def test_html_is_self_contained_with_blurred_thumbnails(report, injected_report):
    tags = parse_start_tags(export_text(report, "html"))
    sources = [a.get("src") or a["href"] for _, a in tags if a.keys() & {"src", "href"}]
    assert len(sources) == len(SEGMENTS)
    for source in sources:
        jpeg = base64.b64decode(source.removeprefix("data:image/jpeg;base64,"))
        assert clips.measure_detail(np.array(Image.open(io.BytesIO(jpeg)))) < 2
    html = export_text(injected_report, "html", Path(report.input))
    assert "SUM(1) &lt;b&gt;" in html and "SUM(1) <b>" not in html


def test_html_outlines_the_hidden_shape(report):
    region = create_silhouette(create_keyframe(0, create_diamond(0.5, 0.5, 0.25)))
    segment = Segment(category="violence", start=0, end=1, regions=[region])
    report = Report(input=report.input, verdict="flagged", segments=[segment])
    report = report.replace(treatment=RedactionSettings(keep_clear=(0, 0.5, 1, 1)))
    [path] = [a["d"] for tag, a in parse_start_tags(export_text(report, "html")) if tag == "path"]
    points = np.array([point.split(",") for point in path.strip("MZ").split()], float)
    assert np.allclose(sorted(points.tolist()), [(0.25, 0.5), (0.5, 0.25), (0.75, 0.5)], atol=0.01)


@pytest.mark.parametrize("format", FORMATS)
def test_export_of_failed_scan_raises(format, tmp_path):
    with raises_code("failed_report", InputError):
        export_file(Report(input="cut.mp4", verdict="error"), format, tmp_path / "out.mp4")


def test_html_export_rejects_mismatched_input(report, tmp_path):
    with raises_code("report_mismatch", InputError):
        export_text(report, "html", clips.write_video(tmp_path / "other.mp4", 1))


def test_published_schema_is_current_and_validates_reports(report):
    published = json.loads(SCHEMA_PATH.read_text())
    assert published == get_json_schema(), "run: vidmod export --schema > docs/report.schema.json"
    scored = json.loads(reports.create_scored_report(report.input, (1, 2, 0.9)).to_json())
    jsonschema.validate(scored, published)
    jsonschema.validate(json.loads(report.to_json()), published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(scored | {"verdict": "fine"}, published)


def test_command_prints_to_stdout_and_never_overwrites_inputs(report, cli, tmp_path):
    report.save(path := tmp_path / "report.json")
    assert cli("export", path, "--format", "webvtt").stdout == export_text(report, "webvtt")
    for protected_path in (path, report.input):
        result = cli("export", path, "--format", "csv", "-o", protected_path, "--force")
        assert result.returncode == 1 and "never replaced" in result.stderr
    assert "did you mean 'webvtt'" in cli("export", path, "--format", "vtt").stderr


def test_command_joins_several_reports_in_one_csv(report, cli, tmp_path):
    reports_by_name = {name: report.replace(input=name) for name in ("a.mp4", "=b.mp4")}
    paths = [tmp_path / f"{name}.json" for name in reports_by_name]
    for path, item in zip(paths, reports_by_name.values(), strict=True):
        item.save(path)
    header, *rows = cli("export", *paths, "--format", "csv").stdout.splitlines()
    count = len(report.segments)
    assert header.startswith("input,") and count
    assert [row.split(",")[0] for row in rows] == ["a.mp4"] * count + ["'=b.mp4"] * count
    with raises_code("failed_report"):
        export_csv([report, Report(input="cut.mp4", verdict="error")])
