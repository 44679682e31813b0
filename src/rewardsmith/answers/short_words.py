"""Split a short answer into words that can be compared: letter case, accents, punctuation and articles do not count."""

import calendar
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from rewardsmith.answers.values import NUMBER_WORDS

ARTICLES = {"a", "an", "the"}
MONTHS = {name.lower() for name in calendar.month_name[1:]}
_SHORT_MONTHS = {name[:3]: name for name in MONTHS} | {"sept": "september"}
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_SPELLED = {word: str(number) for number, word in enumerate(NUMBER_WORDS)}
_SPELLED |= {word: str(number) for number, word in enumerate(_ORDINALS, start=1)}
_SPELLED |= {"%": "percent", "&": "and"}
_WORD = re.compile(
    r"""(?P<number>
            (?:(?<![\w)])[-−](?=\.?\d))?
            (?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))
            (?:\.\d+)*(?:[/:]\d+)*
        ) (?:st|nd|rd|th)? (?![^\W\d_])
      | (?:[^\W\d_]\.\ ?){1,5}[^\W\d_]\b\.  # Initials, as in U.S.A.
      | [\u3040-\u9fff]  # Chinese and Japanese have no spaces, so each character is a word.
      | [^\W_\u3040-\u9fff]++
        (?:[\u0300-\u036f\u0900-\u0dff][^\W_]*|['’][^\W_]+)*  # Accents, vowel signs and apostrophes.
        [+#]*
      | [%&]""",
    re.VERBOSE,
)


class Word(NamedTuple):
    key: str
    start: int
    end: int
    is_capitalized: bool

    @property
    def is_a_number(self) -> bool:
        return self.key.lstrip("-")[:1].isdigit()


def split_words(text: str) -> list[Word]:
    """Split a text into words. A number keeps its sign and its point, so that 1.5 is not 15, and -3 is not 3."""
    return [Word(_key_of(found), *found.span(), found[0][0].isupper()) for found in _WORD.finditer(text) if found[0]]


@lru_cache(maxsize=1024)
def keys_of(text: str) -> tuple[str, ...]:
    """Return a text's normalized words. Articles are dropped, except in a name such as "The The" or "vitamin A"."""
    keys = [_key_of(found) for found in _WORD.finditer(text) if found[0]]
    kept = [key for key in keys if key not in ARTICLES]
    if keys[-1:] == ["a"]:
        kept.append("a")
    return tuple(kept or keys)


def _key_of(found: re.Match[str]) -> str:
    return _number(found["number"]) if found["number"] else _key(found[0])


def _number(text: str) -> str:
    text = re.sub(r"^(-?)\.", r"\g<1>0.", text.replace(",", "").replace("−", "-"))
    return text.rstrip("0").rstrip(".") if text.count(".") == 1 and "/" not in text else text


@lru_cache(maxsize=1 << 16)
def _key(word: str) -> str:
    if not word.isascii():
        word = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word))
    word = re.sub(r"[. '’]", "", word.casefold())
    return _SPELLED.get(word) or _SHORT_MONTHS.get(word, word)
