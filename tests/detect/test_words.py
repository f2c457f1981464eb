import pytest

from tests.assertions import raises_code
from vidmod.detect.words.list_file import load_word_list
from vidmod.detect.words.matching import WordList


@pytest.mark.parametrize(
    ("entry", "text", "expected"),
    [
        ("banana", 'A "BANANA!" or two Bananas, the banana\'s', ["BANANA", "Bananas", "banana"]),
        ("goose", "geese gooseberry mongoose", ["geese"]),
        ("blorp", "blorped, blorping, blorpin' blorpish", ["blorped", "blorping", "blorpin"]),
        ("cat", "cats concatenate cater Cato cat-like", ["cats", "cat"]),
        ("don", "don't, Don\u2019t, Don", ["Don"]),
        ("well", "we'll do well", ["well"]),
        ("carpet", "my car pet", []),
        (
            "ice cream",
            "Ice,  cream; ice-creams icecream ice",
            ["Ice,  cream", "ice-creams", "icecream"],
        ),
        ("kick the can", "kicked the\ncan", ["kicked the\ncan"]),
        ("café", "CAFE\u0301 cafeteria", ["CAFE\u0301"]),
        ("Straße", "STRASSE", ["STRASSE"]),
        ("C++", "C and C++", ["C++"]),
        ("a", "as a", ["a"]),
        ("香蕉", "我吃香蕉了", ["香蕉"]),
        ("केला", "एक केला, अकेला", ["केला"]),
    ],
)
def test_entry_matches_whole_words_in_any_form(entry, text, expected):
    matches = WordList([entry]).find_in_text(text)
    assert [text[match.start : match.stop] for match in matches] == expected
    assert {match.entry for match in matches} <= {entry}


def test_phrase_matches_across_tokens():
    tokens = [" Some", " ice", " cream,", "", " banana-split", "banana"]
    matches = WordList(["ice cream", "banana"]).find_in_tokens(tokens)
    assert matches == [("ice cream", 1, 3), ("banana", 4, 5), ("banana", 5, 6)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_list_is_read_as_editors_save_it(tmp_path, encoding, newline):
    lines = ["café ", "", "# fruit", '"ice cream",,', ";;", "\tbanana  # yellow", "café"]
    (path := tmp_path / "words.txt").write_bytes(newline.join(lines).encode(encoding))
    assert load_word_list(path).entries == ["banana", "café", "ice cream"]


@pytest.mark.parametrize(
    "content",
    [None, b"", b"\n# fruit\n", b"caf\xe9", b"apple, pear", b"apple\t3", b"apple*", b"1. apple"],
)
def test_list_that_would_miss_words_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "words.txt").write_bytes(content)
    with raises_code("invalid_word_list"):
        load_word_list(tmp_path / "words.txt")


def test_default_list_has_no_ordinary_words():
    words = load_word_list(None)
    text = (
        "The police escort of a Nazi, a rape trial, magna cum laude, Homo sapiens, a cocktail in"
        " the cockpit, spicy shiitake, a chink of light, a damning assessment of sex education"
    )
    assert words.find_in_text(text) == []
    assert len(words.entries) > 200
    assert all(words.find_in_text(entry.upper()) for entry in words.entries)
