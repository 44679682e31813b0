"""Compare an answer with a gold that is a word, a short phrase or a choice letter."""

import re
import unicodedata

_MARKUP = re.compile(r"\\(?:text[a-z]*|math(?:rm|bf|it)|mbox)\b|\\[()\[\] ]|[{}$*`\"“”]")
_SENTENCE_LEAD = re.compile(r".*(?:\b(?:is|are|was|were|be|it's|choose|pick|select)\b|:)\s*")
_OPTION = re.compile(
    r"(?:(?:so,? )?(?:option|choice)\s+)?(?:\((\w)\)|(\w)(?:[.):]|$|(?= \(| is (?:the )?(?:correct|right))))(.*)"
)
_LETTERED = re.compile(r"(?:\\text\s*\{\s*)?(?:\(([A-E])\)|([A-E])[:)]\s)\s*\}?\s*([^\s}].*)")
_ANOTHER_OPTION = re.compile(
    r"(?<!\w)\([a-j]\)|(?:^|\s)[a-j][.):](?:\s|$)|(?:\b(?:or|and)|[,/])\s*[a-j]\b(?! \w)|^\s*[a-j]$"
)


def plain_words(text: str) -> str:
    words = " ".join(_MARKUP.sub("", unicodedata.normalize("NFKC", text)).replace("_", " ").casefold().split())
    return re.sub(r"^\((\w)\)$", r"\1", words.strip(" .!'。"))


def split_option(latex: str) -> tuple[str, str]:
    """Split "(B) 25" into its letter, in lower case, and its value. Other text has no letter."""
    found = _LETTERED.fullmatch(latex)
    return ((found[1] or found[2]).lower(), found[3]) if found else ("", latex)


def words_equal(gold: str, answer: str) -> bool:
    """The answer is the gold, or a sentence that ends in "is <gold>". A choice letter may bring its option's text."""
    words = plain_words(answer)
    lead = None if re.search(r"\b(?:or|not|either|maybe)\b", words) else _SENTENCE_LEAD.match(words)
    for claim in (words, words[lead.end() :]) if lead else (words,):
        if claim == gold or re.sub(r"^(?:an?|the) ", "", claim) == gold:
            return True
        if re.fullmatch(r"[a-e]{2,5}", gold) and re.sub(r"[, ]+(?:and )?", "", claim) == gold == "".join(sorted(gold)):
            return True  # Several options at once: ABD.
        if len(gold) == 1 and (option := _OPTION.fullmatch(claim)):
            return (option[1] or option[2]) == gold and not _ANOTHER_OPTION.search(option[3])
    return gold in ("yes", "no") and bool(re.match(rf"{gold}[,.](?!.*\b(?:yes|no|or|maybe)\b)", words))
