"""The Python interface: its keywords, input types and errors."""

import inspect
import io

import numpy as np
import pytest
from PIL import Image

import vidmod
from tests import clips
from vidmod.errors import InputError, UsageError
from vidmod.options.models import OPTIONS, DecideOptions, Limits, Options, ScanOptions

HIDE = {"detect": "none", "hide": "0-1@0,0,0.5,1", "style": "fill"}


@pytest.mark.parametrize("function", [vidmod.scan, vidmod.decide, vidmod.render, vidmod.blur])
def test_every_keyword_is_typed_and_described(function):
    for name, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.annotation != parameter.empty
        assert f" {name}: " in function.__doc__


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (vidmod.blur, OPTIONS.keys()),
        (
            vidmod.scan,
            {*ScanOptions.model_fields, *DecideOptions.model_fields, *Limits.model_fields},
        ),
        (vidmod.render, OPTIONS.keys() - {*ScanOptions.model_fields, "salvage"}),
        (vidmod.decide, DecideOptions.model_fields.keys() - {"hide", "follow"}),
    ],
)
def test_keywords_match_the_option_models(function, expected):
    parameters = inspect.signature(function).parameters.values()
    keywords = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
    assert keywords - {"progress", "cancel", "save_report"} == expected


def test_misspelled_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match=r"^scan\(\) .* did you mean 'threshold'"):
        vidmod.scan("in.mp4", treshold=0.3)


def test_render_refuses_scan_keywords():
    with pytest.raises(TypeError, match="detect"):
        vidmod.render("in.mp4", "report.json", detect="nudity", model="no-such")


@pytest.mark.parametrize("keywords", [{"model": "nope"}, {"policy": "strcit"}, {"kernel": "big"}])
def test_invalid_value_names_its_option(keywords):
    with pytest.raises(UsageError, check=lambda error: [error.option] == list(keywords)):
        vidmod.blur(clips.make_image(), io.BytesIO(), **keywords)


def test_dir_lists_the_api():
    assert {"Report", "VidmodError", "blur", "decide", "render", "scan"} <= set(dir(vidmod))
    assert "os" not in dir(vidmod)


def test_override_keeps_the_other_given_options():
    keywords = {"hide": ["1-2", "3-"], "follow": "1@0,0,1,1", "pad": "1,2", "color": "00ff00"}
    options = Options.from_keywords(**keywords, threshold=0.5).override(threshold="0.2")
    assert options == Options.from_keywords(**keywords, threshold=0.2)
    assert options.to_keywords().keys() == {*keywords, "threshold"}


def test_errors_name_keywords_instead_of_flags():
    with pytest.raises(InputError, match="raise `max_pixels`"):
        vidmod.scan(clips.make_image(), detect="none", max_pixels=9)


def test_version_flag_prints_the_package_version(cli):
    assert cli("--version").stdout.strip() == vidmod.__version__


@pytest.mark.parametrize("convert", [bytes, io.BytesIO, memoryview])
def test_video_in_memory_is_accepted(tmp_path, convert):
    content = clips.write_video(tmp_path / "in.mp4", 0.4).read_bytes()
    report = vidmod.blur(convert(content), written := io.BytesIO(), **HIDE)
    (tmp_path / "out.mp4").write_bytes(written.getvalue())
    assert clips.read_frames(tmp_path / "out.mp4")[0][:, :70].max() < 10
    assert report.input.startswith("<") and report.output.path == "<BytesIO>"
    assert vidmod.render(tmp_path / "in.mp4", report, tmp_path / "again.mp4").output


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        Image.fromarray,
        lambda rgb: rgb[..., 0],
        lambda rgb: Image.fromarray(rgb).convert("CMYK"),
    ],
)
def test_image_in_memory_is_accepted(tmp_path, convert):
    image = convert(clips.make_image())
    report = vidmod.scan(image, detect="none", hide=HIDE["hide"])
    vidmod.render(image, report, tmp_path / "out.png", style="fill")
    pixels = np.array(Image.open(tmp_path / "out.png").convert("L"))
    assert pixels[:, :80].max() == 0 < pixels[:, 80:].min()


def test_pillow_image_keeps_its_orientation_and_frames():
    (exif := Image.Exif())[274] = 6
    Image.fromarray(clips.make_image()).save(rotated := io.BytesIO(), "JPEG", exif=exif)
    assert vidmod.scan(Image.open(rotated), detect="none").media.width == 120
    first, *rest = (Image.fromarray(clips.make_image(index)) for index in range(4))
    first.save(animation := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=500)
    assert vidmod.scan(Image.open(animation), detect="none").media.duration == 2


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (np.zeros((8, 8, 3)), UsageError, "float64"),
        (np.zeros((2, 8, 8, 3), np.uint8), UsageError, "one uint8 image"),
        (io.StringIO("text"), UsageError, "binary file"),
        (b"This link has expired.", InputError, "^<bytes>: not a video"),
    ],
)
def test_invalid_input_error_names_the_cause(source, error, message):
    with pytest.raises(error, match=message):
        vidmod.scan(source, detect="none")


def test_unnamed_input_requires_an_output():
    with pytest.raises(UsageError, match="give the output"):
        vidmod.blur(clips.make_image(), detect="none")


def test_misspelled_policy_category_gets_a_suggestion():
    with pytest.raises(UsageError, match="did you mean 'violence'"):
        vidmod.scan(clips.make_image(), policy={"categories": {"violense": "blur"}})


@pytest.mark.parametrize("stage", ["Scanning", "Writing"])
@pytest.mark.parametrize("hide", [(), "0-0.5"])
def test_input_modified_during_processing_is_refused(tmp_path, stage, hide):
    source = clips.write_video(tmp_path / "rec.ts", 2)
    chunks = [clips.write_video(tmp_path / "more.ts", 2).read_bytes()]

    def append_chunk(current_stage, completed, total):
        with source.open("ab") as file:
            file.write(chunks.pop() if current_stage == stage and chunks else b"")

    with pytest.raises(InputError, match="changed while"):
        vidmod.blur(
            source, tmp_path / "out/rec.ts", detect="none", hide=hide, progress=append_chunk
        )
    assert not list(tmp_path.glob("out/*"))
