import json
from io import BytesIO

import numpy as np
import pymupdf_fonts
import pytest
from PIL import Image, ImageDraw, ImageFont

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.detect.text.matching import find_matches
from vidmod.detect.text.ocr import OcrModel, TextLine, load_ocr_model
from vidmod.detect.text.reader import ScreenReader
from vidmod.detect.words.matching import WordList
from vidmod.live.settings import LiveSettings
from vidmod.media import Frame
from vidmod.options.models import Options
from vidmod.redact import Redactor

SIZE = 480, 96
FONT = ImageFont.truetype(BytesIO(pymupdf_fonts.myfont("figbo")), 24)


def draw_text(text, origin=(20, 30), size=SIZE, font=FONT, color="white"):
    image = Image.new("RGB", size, (40, 70, 110))
    ImageDraw.Draw(image).text(origin, text, color, font)
    return np.array(image)


def read_text(rgb):
    model = load_ocr_model("auto")
    return " ".join(model.read_line(rgb, quad).text for quad in model.detect_lines(rgb, 500_000))


def create_line(text, row=0):
    quad = np.float32([[0, 0], [10 * len(text), 0], [10 * len(text), 20], [0, 20]]) + np.float32(
        [0, 24 * row]
    )
    return TextLine(quad, text, (np.arange(len(text)) + 0.5) / len(text), np.ones(len(text)))


@pytest.fixture
def words(tmp_path):
    (path := tmp_path / "words.txt").write_text("banana\nice cream\n")
    return path


@pytest.fixture(autouse=True)
def keep_frames_small(monkeypatch):
    monkeypatch.setattr("vidmod.detect.text.scorer.COARSE_PIXELS", 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call +44 20 7946 0958 now", ["phone"]),
        ("(202) 555-0143", ["phone"]),
        ("Tel01 99 00 12 34", ["phone"]),
        ("1-800-555-0199", ["phone"]),
        ("202.555.0143", ["phone"]),
        ("555-0143", ["phone"]),
        ("2024-01-05 12:30:45 CAM 3", []),
        ("05.01.2024 and 1/5/2024, 1939-1945", []),
        ("$1,250,000 or 3 - 2 in 90210", []),
        ("Write to Jo.Doe+x@example.co.uk!", ["email"]),
        ("follow @example, meet me @ noon", []),
        ("W0LF bañana appIe", ["apple", "banana", "wolf"]),
        ("the\xadwolf, a ba\xadnana", ["banana", "wolf"]),
        ("jo@exam\xadple.com", ["email"]),
        ("wolfram pineapple 100", []),
        ("A B C  W O L F", ["wolf"]),
        ("W O L F R A M", []),
        ("LE CAFE", ["café"]),
    ],
)
def test_line_matches(text, expected):
    words = WordList(["wolf", "banana", "apple", "loo", "café"])
    matches = find_matches([create_line(text)], words, ["phone", "email"])
    assert sorted(match.label for match in matches) == expected


def test_phrase_continues_only_on_the_next_line():
    words, first = WordList(["ice cream"]), create_line("some ice")
    assert len(list(find_matches([create_line("cream", 1), first], words, []))) == 2
    assert list(find_matches([create_line("cream", 5), first], words, [])) == []


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("call me on 202 555", "0143 tonight", ["202 555", "0143"]),
        ("write to jo@", "example.com", ["jo@", "example.com"]),
        ("12500", "38000", []),
        ("Home 1200", "3400 Away", []),
    ],
)
def test_contact_continues_on_the_next_line(first, second, expected):
    lines = [create_line(first), create_line(second, 1)]
    matches = find_matches(lines, WordList(["banana"]), ["phone", "email"])
    assert [match.text for match in matches] == expected


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["банан", "바나나", "καλημερα", "được"])
def test_entry_that_the_recognizer_cannot_read_is_refused(words, entry):
    words.write_text(f"banana\nStraße\ncafé\n香蕉\nバナナ\n{entry}", encoding="utf-8")
    with raises_code("unreadable_word"):
        vidmod.scan(draw_text(""), detect="text", words=words)


@pytest.mark.slow
def test_entries_in_readable_scripts_are_accepted(words):
    words.write_text("Straße\ncafé\nżółć\n香蕉\nバナナ\nC++", encoding="utf-8")
    assert vidmod.scan(draw_text("un café"), detect="text", words=words).verdict == "flagged"


@pytest.mark.slow
def test_small_text_is_found_in_a_large_blank_image():
    pixels = draw_text("202-555-0143", (1930, 1200), (2560, 1440), FONT.font_variant(size=11))
    assert len(load_ocr_model("auto").detect_lines(pixels, 4_000_000)) == 1


class StubOcrModel:
    """Reads one line in a fine pass, and only the left half of it if `is_fragmented`."""

    def __init__(self, *, is_fragmented=False):
        self.is_fragmented = is_fragmented

    def detect_lines(self, rgb, max_pixels):
        is_fine = max_pixels > 1_000_000
        rows, columns = np.nonzero(rgb[..., 0] > 200)
        if not rows.size or not (is_fine or self.is_fragmented):
            return []
        (left, top), bottom = (columns.min(), rows.min()), rows.max()
        right = columns.mean() if is_fine and self.is_fragmented else columns.max()
        return [np.float32([[left, top], [right, top], [right, bottom], [left, bottom]])]

    def read_line(self, rgb, quad):
        text = "banana" if np.ptp(quad[:, 0]) > 60 else "ban"
        return TextLine(quad, text, np.linspace(0, 1, len(text)), np.ones(len(text)))


def read_frame(reader, pixels, time):
    frame = Frame.from_array(pixels, time)
    return [line.text for line in reader.read_lines(frame, frame.to_gray(*reader.size))]


def test_fragments_do_not_replace_a_whole_line():
    reader = ScreenReader(StubOcrModel(is_fragmented=True), (800, 400), 10**8)
    assert "banana" in read_frame(reader, draw_text("banana", size=(800, 400)), 0)


def test_small_text_that_blinks_is_read_again():
    reader = ScreenReader(StubOcrModel(), (800, 400), 10**8)
    for time, text in (0, "banana"), (1, ""), (2, "banana"):
        assert read_frame(reader, draw_text(text, size=(800, 400)), time) == text.split()


@pytest.mark.slow
@pytest.mark.parametrize("contacts", [None, "phone,email"])
def test_image_hides_only_the_matches_and_stores_no_other_text(tmp_path, words, contacts):
    pixels = draw_text("Secret BANANAS inside\njo@example.com\n202-555-0143", size=(480, 160))
    Image.fromarray(pixels).save(source := tmp_path / "in.png")
    output = tmp_path / "out.png"
    report = vidmod.blur(source, output, detect="text", words=words, contacts=contacts)
    text = read_text(np.array(Image.open(output).convert("RGB")))
    assert "Secret" in text
    assert "inside" in text
    assert "ANA" not in text
    assert ("example" in text, "555" in text) == (not contacts, not contacts)
    stored = json.dumps(report.traces[0].model_dump())
    assert "banana" in stored
    assert not any(part in stored for part in ("Secret", "example", "555-"))
    if not contacts:
        with raises_code("category_not_checked"):
            vidmod.decide(report, policy={"contacts": ["phone"], "categories": {}})


@pytest.mark.slow
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotated_text_is_found(words, turns):
    pixels = np.ascontiguousarray(np.rot90(draw_text("one banana here"), turns))
    assert vidmod.scan(pixels, detect="text", words=words).verdict == "flagged"


@pytest.mark.slow
def test_large_word_is_unreadable(tmp_path, words):
    pixels = draw_text("banana", (10, 0), (480, 180), FONT.font_variant(size=130))
    vidmod.blur(pixels, output := tmp_path / "out.png", detect="text", words=words)
    word_area = np.array(Image.open(output).convert("L"))[45:130, 30:420]
    assert np.ptp(word_area) < 20


@pytest.mark.slow
def test_brief_caption_is_hidden_in_every_frame_and_read_once(tmp_path, words, monkeypatch):
    def draw(index, size):
        return draw_text("a banana here" if 22 <= index < 34 else "other words")

    calls, read_line = [], OcrModel.read_line
    monkeypatch.setattr(OcrModel, "read_line", lambda *args: calls.append(1) or read_line(*args))
    source = clips.write_video(tmp_path / "in.mp4", 3, size=SIZE, draw=draw, audio=None)
    report = vidmod.blur(source, output := tmp_path / "out.mp4", detect="text", words=words)
    is_sharp = [frame[30:60, 45:115].min(axis=2).max() > 200 for frame in clips.read_frames(output)]
    assert not any(is_sharp[22:34])
    assert all(is_sharp[:18] + is_sharp[38:])
    assert len(calls) == 3
    padded = [segment.replace(pad=(0.5, 0.5)).resolve_settings() for segment in report.segments]
    assert all(0 < Redactor.for_masks(padded).render_mask(SIZE, t).mean() < 0.2 for t in (0.5, 1.7))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("color", "frame_range"),
    [((56, 86, 126), range(5, 15)), ("white", range(2, 5))],
    ids=["faint", "one sample"],
)
def test_inconspicuous_word_is_hidden(tmp_path, words, color, frame_range):
    size, font = (320, 240), FONT.font_variant(size=16)

    def draw(index, size):
        return draw_text("banana" * (index in frame_range), (20, 200), size, font, color)

    source = clips.write_video(tmp_path / "in.mp4", 0.8, size=size, draw=draw, audio=None)
    [segment] = vidmod.scan(source, detect="text", words=words).segments
    assert segment.start <= frame_range.start / 25 < frame_range.stop / 25 <= segment.end


@pytest.mark.slow
def test_box_ends_when_another_word_replaces_its_word(tmp_path, words):
    words.write_text("jam")

    def draw(index, size):
        return draw_text("the jam is" if index < 10 else "the pan is")

    source = clips.write_video(tmp_path / "in.mp4", 1.6, size=SIZE, draw=draw, audio=None)
    [segment] = vidmod.scan(source, detect="text", words=words).segments
    assert 0.4 <= segment.end < 0.55


@pytest.mark.slow
@pytest.mark.parametrize(
    "get_origin",
    [
        lambda index: (490 - 13 * index, 30),
        lambda index: (100, 100 - 3 * index),
        lambda index: (100 + 30 * (index // 17), 30),
    ],
    ids=["ticker", "credits", "jumps"],
)
def test_moving_word_is_covered_from_edge_to_edge(tmp_path, words, get_origin):
    def draw(index, size):
        return draw_text("banana", get_origin(index))

    source = clips.write_video(tmp_path / "in.mp4", 2, size=SIZE, draw=draw, audio=None)
    redactor = Redactor.for_masks(vidmod.scan(source, detect="text", words=words).get_redactions())
    for index in range(50):
        hidden = redactor.render_mask(SIZE, index / 25, (index + 1) / 25)
        assert hidden[draw(index, SIZE)[..., 0] > 128].all(), index
        assert hidden.mean() < 0.3


@pytest.mark.slow
def test_only_the_slide_with_the_word_is_hidden(tmp_path, words):
    def draw(index, size):
        return draw_text(["first slide", "ice cream", "last slide", "last slide"][index])

    source = clips.write_video(
        tmp_path / "in.mp4", size=SIZE, draw=draw, times=[0, 2, 4, 6], audio=None
    )
    report = vidmod.scan(source, detect="text", words=words)
    assert [(segment.start, segment.end) for segment in report.segments] == [(2, 4)]


def test_stream_refuses_text():
    with raises_code("unsupported_live"):
        LiveSettings.from_options(Options.from_keywords(detect="text"), None)
