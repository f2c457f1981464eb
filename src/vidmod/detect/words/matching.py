"""Finds listed words and phrases in text, as whole words in any case and inflection."""

import hashlib
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

import lemminflect
import regex

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    # Without spaces between words, each character is a token, and a word matches as a phrase.
    rf"[{_UNSPACED_SCRIPTS}]\p{{M}}*"
    # An apostrophe ends a word, except that "don't" does not contain "don".
    rf"|[\p{{L}}\p{{M}}\p{{N}}\N{{SOFT HYPHEN}}--[{_UNSPACED_SCRIPTS}]]+(?:(?<=n)['\u2019]t\b)?"
    r"|[*$@#%&+\p{Extended_Pictographic}]",  # these are part of an entry such as "a$$" or "C++"
    regex.VERSION1 | regex.IGNORECASE,
)
_REPLACEMENTS = str.maketrans({"\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{SOFT HYPHEN}": None})
_NON_ASCII_LATIN = regex.compile(r"[\p{Latin}--\p{ASCII}]", regex.VERSION1)
_MIN_INFLECTED_LENGTH = 3  # or "a" would match "as", and "U" would match "us"

# By first word: each entry with a pattern, which is the forms that each of its words may take.
type _PatternIndex = dict[str, list[tuple[str, list[set[str]]]]]


class WordMatch(NamedTuple):
    entry: str  # as it is listed
    start: int
    stop: int  # exclusive


def split_words(text: str) -> list[str]:
    """Return the normalized tokens of `text`, without punctuation."""
    return [_normalize_token(token) for token in _TOKEN.findall(text)]


def remove_accents(text: str) -> str:
    """Return `text`, at the same length, with each Latin letter as its base letter."""
    return _NON_ASCII_LATIN.sub(lambda match: unicodedata.normalize("NFD", match[0])[0], text)


class WordList:
    """Words and phrases. If `inflect` is true, their English inflections match too."""

    def __init__(self, entries: Iterable[str], *, inflect: bool = True) -> None:
        self.entries, self._inflect = sorted(set(entries)), inflect
        self.identity = f"words@{hashlib.sha256(repr(self.entries).encode()).hexdigest()[:12]}"

    def find_in_text(self, text: str, *, ignore_accents: bool = False) -> list[WordMatch]:
        """Return the matches in `text` as ranges of characters, in order. They may overlap."""
        tokens = list(_TOKEN.finditer(remove_accents(text) if ignore_accents else text))
        spellings = [_list_spellings(token) for token in tokens]
        patterns = self._unaccented_index if ignore_accents else self._index
        matches: dict[tuple[int, int], str] = {}
        for index, token in enumerate(tokens):
            groups = (patterns.get(spelling, ()) for spelling in sorted(spellings[index]))
            for entry, pattern in chain.from_iterable(groups):
                candidates = spellings[index : index + len(pattern)]
                if len(candidates) == len(pattern) and all(
                    map(set.intersection, candidates, pattern, strict=True)
                ):
                    matches.setdefault(
                        (token.start(), tokens[index + len(pattern) - 1].end()), entry
                    )
        return [WordMatch(entry, *span) for span, entry in sorted(matches.items())]

    def find_in_tokens(self, tokens: Sequence[str]) -> list[WordMatch]:
        """Return the matches as ranges of `tokens`, which are words with any punctuation."""
        offsets = list(accumulate(len(token) + 1 for token in tokens))
        return [
            WordMatch(entry, bisect_right(offsets, start), bisect_right(offsets, stop) + 1)
            for entry, start, stop in self.find_in_text(" ".join(tokens))
        ]

    @cached_property
    def _index(self) -> _PatternIndex:
        return self._build_index(str)

    @cached_property
    def _unaccented_index(self) -> _PatternIndex:
        return self._build_index(remove_accents)

    def _build_index(self, transform: Callable[[str], str]) -> _PatternIndex:
        index = defaultdict(list)
        for entry in self.entries:
            *leading, last = words = split_words(entry)
            patterns = [list(map(self._list_forms, words))]
            if leading:  # "ice cream" is also written "icecream"
                patterns.append([{"".join(leading) + form for form in self._list_forms(last)}])
            for original in patterns:
                pattern = [set(map(transform, forms)) for forms in original]
                for form in pattern[0]:
                    index[form].append((entry, pattern))
        return index

    def _list_forms(self, word: str) -> set[str]:
        """Inflecting the entry is exact, whereas a stemmer would confuse "butted" with "but"."""
        is_english = word.isascii() and word.isalpha()
        if not (self._inflect and is_english and len(word) >= _MIN_INFLECTED_LENGTH):
            return {word}
        tables = [lemminflect.getAllInflections(word)]
        if not lemminflect.getAllLemmas(word):  # slang or a name, which follows the regular rules
            tables += [lemminflect.getAllInflectionsOOV(word, tag) for tag in ("NOUN", "VERB")]
        return {word, *(form for table in tables for forms in table.values() for form in forms)}


def _normalize_token(token: str) -> str:
    return unicodedata.normalize("NFKC", token).casefold().translate(_REPLACEMENTS)


def _list_spellings(token: regex.Match[str]) -> set[str]:
    """Return the normalized `token`, and also "jumping" if it is "jumpin'"."""
    word, following = _normalize_token(token[0]), token.string[token.end() : token.end() + 1]
    is_elided = word.endswith("in") and following.translate(_REPLACEMENTS) == "'"
    return {word, f"{word}g"} if is_elided else {word}
