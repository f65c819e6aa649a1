"""The words of a labelled text, and how each is spelled. By its spelling a model tells unseen words apart."""

from __future__ import annotations

import re
import unicodedata
import zlib
from functools import cache

BUCKETS = 4096
"""The features of a spelling are hashed into so many ids. Stored weights depend on it, as on all of this file."""
FEATURES = ("prefix", "suffix", "ending", "shape")
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese."""


def split_words(text: str) -> list[str]:
    """Words, numbers and single marks. A script that has no spaces between its words gives its characters."""
    return _word_pattern().findall(text)


@cache
def _word_pattern() -> re.Pattern[str]:
    """`\\w` lacks the combining marks, and would cut a Hindi word at each vowel."""
    marks = "".join(chr(code) for code in range(0x10000) if unicodedata.category(chr(code)).startswith("M"))
    letters = rf"(?:(?![{_UNSPACED}])[\w{marks}])+"
    return re.compile(rf"{letters}(?:(?:[-'’]|(?<=\d)[.,:](?=\d)){letters})*|\S")


def folded(word: str) -> str:
    """The same for words that differ only in case, in width or in their apostrophe."""
    return unicodedata.normalize("NFKC", word).lower().replace("’", "'")


def spelling(word: str) -> list[int]:
    """An id below `BUCKETS` for each of the `FEATURES`: the first three letters, the last three and two, the shape."""
    lower = folded(word)
    values = lower[:3], lower[-3:], lower[-2:], shape(word)
    return [zlib.crc32(f"{name}:{value}".encode()) % BUCKETS for name, value in zip(FEATURES, values, strict=True)]


def shape(word: str) -> str:
    """X for a capital, x for another letter and d for a digit, never more than twice in a row: B-52s is X-ddx."""
    kinds = "".join(map(_kind, unicodedata.normalize("NFKC", word)))
    return re.sub(r"(.)\1\1+", r"\1\1", kinds)


def _kind(character: str) -> str:
    if character.isdigit():
        return "d"
    if unicodedata.category(character)[0] in "LM":
        return "X" if character.isupper() else "x"
    return character
