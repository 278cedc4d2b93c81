"""Text as search terms, in any script, with case, accents and Unicode forms folded.

The index holds what these functions return, so a change to them needs a new data file format.
"""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from zlib import crc32

from hived_memory.clients.lanes import telling

_MAX_QUERY_TERMS = 512
_HAN = "\u3005\u3400-\u9fff\U00020000-\U0003ffff"
_THAI_LAO_MYANMAR_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_KANA_HANGUL = "\u3040-\u30ff\uac00-\ud7a3"
_LONGEST_WORD = 3
"""In characters. A longer run without spaces is taken for several words."""


class _Folding(dict[int, str]):
    """A table for `str.translate`, which learns each character when it first comes."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category, position = unicodedata.category(char), unicodedata.combining(char)
        # Accents, and the vowel points of Hebrew and Arabic. Other scripts' marks are letters.
        is_optional = 10 <= position <= 35 or position >= 200
        if is_optional or category == "Cf" or 0xFE00 <= code <= 0xFE0F:
            return self.setdefault(code, "")
        if category == "So":  # An emoji is a word.
            return self.setdefault(code, f" {char} ")
        if category in ("Cn", "Co"):  # Too many to remember.
            return " "
        return self.setdefault(code, char if category[0] in "LMN" else " ")


# Unicode does not take these letters apart, and a zero-width space parts words.
_FOLDING = _Folding(zip(map(ord, "\u0131øłđħ\u200b"), "ioldh ", strict=True))


@cache
def _unspaced() -> re.Pattern[str]:
    """Scripts in which spaces do not mark where a word ends. It takes milliseconds to compile."""
    return re.compile(f"([{_HAN}{_KANA_HANGUL}{_THAI_LAO_MYANMAR_KHMER}]+)")


def _split(text: str) -> tuple[list[str], list[str]]:
    """The words, and the runs of script that has no spaces."""
    apart = unicodedata.normalize("NFKD", text).casefold()
    folded = unicodedata.normalize("NFC", apart.translate(_FOLDING))
    pieces = [folded] if folded.isascii() else _unspaced().split(folded)
    return " ".join(pieces[::2]).split(), pieces[1::2]


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]


def indexed_terms(content: str) -> str:
    """Each term after a space. Where words have no spaces, each character and each pair is one."""
    terms, runs = _split(content)
    for run in runs:
        terms += [*run, *_pairs(run)]
    return " ".join(["", *terms])


def query_terms(query: str) -> list[str]:
    terms, runs = _split(query)
    for run in runs:
        terms += _pairs(run) or [run]
        if len(run) > _LONGEST_WORD:  # One Han character can be a whole word.
            terms += re.findall(f"[{_HAN}]", run)
    return telling(terms)[:_MAX_QUERY_TERMS]


def tagged(space: str, scope: str | None, terms: str) -> str:
    """Terms as the index holds them: each behind a number for its scope.

    So a search reads only its own scope's entries, and other Runs' words do not weigh in a score.
    A number does not disturb the stemmer, and a clash costs only time.
    """
    tag = crc32(f"{space}\0{scope or ''}".encode())
    return terms.replace(" ", f" {tag:010}")
