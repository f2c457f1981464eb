"""Finds listed words, phone numbers and e-mail addresses in lines of text."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import phonenumbers

from vidmod.detect.text.ocr import POSSIBLE_SPACE, TextLine
from vidmod.detect.words.matching import WordList, WordMatch
from vidmod.options.models import Contact
from vidmod.utils.arrays import Floats

MAX_PHRASE_LINES = 4
MAX_WORD_GAP, MAX_LINE_GAP = 1.5, 1.0  # in line heights
MIN_PHONE_DIGITS, MIN_WRAPPED_PHONE_DIGITS = 7, 10
# The country is unknown. German numbers have any length, so this region accepts every format.
PHONE_REGION = "DE"
# The recognizer may add a space or read a period as a comma. " @name, ..." is only a mention.
_EMAIL = re.compile(r"[\w.%+'-]+(?:@ ?[\w-]+[.,] ?| @ ?[\w-]+\.)[^\W\d][\w-]*(?:\.[\w-]+)*")
_DATE_OR_TIME = re.compile(
    r"(?<![\d.-])(?:(?:19|20)\d\d([-./])\d\d?\1\d\d?|\d\d?([-./])\d\d?\2(?:19|20)\d\d"
    r"|(?:19|20)\d\d ?- ?(?:19|20)\d\d|\d\d?(?::\d\d)+(?:[.,]\d+)?)(?![.-]?\d(?!\d:))"
)
_LETTER_SPACING = re.compile(r"(?<=\b\w) (?=\w\b)")  # "T I T L E"
# Characters that look alike in many fonts, where the context shows that one was misread.
_LOOKALIKES = {
    "o": r"(?<=[^\W\d])0+|0+(?=[^\W\d])",
    "l": r"(?<=[a-z])[I1|]+|[1|](?=[a-z])",
    "i": r"(?<=[A-Z])[l1|](?![a-z])|[l1|](?=[A-Z])",
}


class TextMatch(NamedTuple):
    label: str  # the listed entry, or the type of contact: never the number or the address
    text: str  # as it was read
    score: float
    quad: Floats


def find_matches(
    lines: Sequence[TextLine], words: WordList, contacts: Collection[Contact]
) -> Iterator[TextMatch]:
    """Yield the matches in `lines`. A phrase that continues on other lines has one on each."""
    successors = _find_successors(lines)
    for first in lines:
        chain = [first]
        while len(chain) < MAX_PHRASE_LINES and chain[-1] in successors:
            chain.append(successors[chain[-1]])
        text = " ".join(line.text for line in chain)
        spans = {
            span
            for reading in _list_readings(text)
            # Accents are often omitted, by authors and the recognizer, or read into the background.
            for span in words.find_in_text(reading, ignore_accents=True)
        }
        spans.update(_find_contacts(first.text, contacts, MIN_PHONE_DIGITS))
        if any(map(str.isalpha, first.text)):  # a sentence wraps, but a column of numbers does not
            wrapped = " ".join(line.text for line in chain[:2])
            spans.update(_find_contacts(wrapped, contacts, MIN_WRAPPED_PHONE_DIGITS))
        for label, start, stop in sorted(span for span in spans if span.start < len(first.text)):
            for line in chain:
                low, high = max(start, 0), min(stop, len(line.text))
                if low < high:
                    score = float(line.scores[low:high].mean())
                    yield TextMatch(label, line.text[low:high], score, line.locate_span(low, high))
                start, stop = start - len(line.text) - 1, stop - len(line.text) - 1


def _find_successors(lines: Sequence[TextLine]) -> dict[TextLine, TextLine]:
    """Return the line that continues each line: the next in its row, or else the one below."""
    boxes = np.array([[*line.quad.min(axis=0), *line.quad.max(axis=0)] for line in lines])
    lefts, tops, rights, bottoms = boxes.reshape(-1, 4).T
    successors = {}
    for line, (left, top, right, bottom) in zip(lines, boxes, strict=True):
        drops = ((tops + bottoms) - (top + bottom)) / 2 / line.height
        is_beside = (
            (abs(drops) < 0.4) & (lefts > left) & (abs(lefts - right) < MAX_WORD_GAP * line.height)
        )
        is_below = (drops >= 0.4) & (tops - bottom < MAX_LINE_GAP * line.height)
        is_below &= (lefts < right) & (left < rights)
        for candidates, distances in (is_beside, lefts), (is_below, drops.round(1) * 1e5 + lefts):
            if candidates.any():
                successors[line] = lines[int(np.where(candidates, distances, np.inf).argmin())]
                break
    return successors


def _list_readings(text: str) -> set[str]:
    """Return the strings, all of one length, that the recognizer may have read as `text`."""
    spaced = text.replace(POSSIBLE_SPACE, " ")  # the word list ignores the marker
    readings = {text, spaced, _LETTER_SPACING.sub(POSSIBLE_SPACE, spaced)}
    return readings | set(map(_correct_lookalikes, readings))


def _correct_lookalikes(text: str) -> str:
    for letter, pattern in _LOOKALIKES.items():
        text = _overwrite_matches(pattern, letter, text)
    return text


def _overwrite_matches(pattern: str | re.Pattern[str], character: str, text: str) -> str:
    return re.sub(pattern, lambda match: character * len(match[0]), text)


def _find_contacts(
    text: str, contacts: Collection[Contact], min_digit_count: int
) -> Iterator[WordMatch]:
    text = text.replace(POSSIBLE_SPACE, "x")
    if "email" in contacts:
        yield from (WordMatch("email", *match.span()) for match in _EMAIL.finditer(text))
    if "phone" in contacts:
        # Letters are erased too, because the matcher skips a number that touches one: "Tel555...".
        digits = _overwrite_matches(r"[^\W\d]", "!", _overwrite_matches(_DATE_OR_TIME, "!", text))
        leniency = phonenumbers.Leniency.POSSIBLE
        for match in phonenumbers.PhoneNumberMatcher(digits, PHONE_REGION, leniency):
            if sum(map(str.isdigit, match.raw_string)) >= min_digit_count:
                yield WordMatch("phone", match.start, match.end)
