"""Split a response into words, sentences and paragraphs, and tell its language. None of it needs a download."""

import re

import pycld2

_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_SENTENCE_END = re.compile(r"""(?<![.!?।॥۔؟])[.!?।॥۔؟]++["'”’)\]*]*+(?=\s|\Z)|[。！？]++""")
_NO_END = re.compile(
    r"(?:\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Mt|vs|Inc|Ltd|Co|[A-HJ-Z])|\b[a-zA-Z]\.[a-zA-Z]|(?:^|\n)[\s#*]*\d+)\Z"
)
"""A full stop after this belongs to a title, an initial, an abbreviation or a list's number."""
_UNREADABLE = re.compile(r"[^\w\s.,;:!?'’\u0300-\u1fff-]|[\x00-\x08\x0b\x1c-\x1f\x85]")
_OLDER_CODES = {"iw": "he", "zh-Hant": "zh", "jw": "jv"}


def words(text: str) -> list[str]:
    """Split a text into words. A hyphen or an apostrophe does not end a word."""
    return _WORD.findall(text)


def sentences(text: str) -> list[str]:
    found = []
    start = 0
    for end in _SENTENCE_END.finditer(text):
        before = text[max(end.start() - 12, 0) : end.start()]
        is_a_pause = end[0].startswith("..") and text[end.end() : end.end() + 2].strip().islower()
        if not is_a_pause and not (end[0] == "." and _NO_END.search(before if end.start() <= 12 else f"x{before}")):
            found.append(text[start : end.end()])
            start = end.end()
    return [sentence.strip() for sentence in (*found, text[start:]) if _WORD.search(sentence)]


def parts(text: str, divider: str) -> list[str]:
    """Split at a pattern. A divider may also open or close the text. Between two, an empty part is kept."""
    split = [part.strip() for part in re.split(divider, text)]
    return split[not split[0] : len(split) - (not split[-1])]


def paragraphs(text: str) -> list[str]:
    return [part for part in parts(text, r"\n[ \t\r]*\n") if part]


def occurrences(keyword: str, text: str) -> int:
    """Count a keyword in any letter case. It may be inflected, as in a plural, but not part of another word."""
    start = r"(?<![^\W_])" if keyword[0].isascii() and keyword[0].isalnum() else ""
    end = r"(?:e?[sd]|\w?(?:ed|ing|ers?|ly|ful))?(?![^\W_])" if keyword[-1].isascii() and keyword[-1].isalpha() else ""
    return len(re.findall(start + re.escape(keyword) + end, text, re.IGNORECASE))


def has_word(word: str, text: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text, re.IGNORECASE))


def same_word(first: str, second: str) -> bool:
    return words(first.casefold()) == words(second.casefold())


def same_text(first: str, second: str) -> bool:
    return first.casefold().split() == second.casefold().split()


def language_of(text: str) -> str:
    """Return the ISO 639-1 code of most of the text, or "un" if that cannot be told."""
    _, _, languages = pycld2.detect(_UNREADABLE.sub(" ", text.lower()), isPlainText=True, bestEffort=True)
    code: str = languages[0][1]
    return _OLDER_CODES.get(code, code)
