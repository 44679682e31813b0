"""Compare an answer with a gold that is a word, a short phrase or a choice letter."""

import re
import unicodedata

_MARKUP = re.compile(r"\\(?:text[a-z]*|math(?:rm|bf|it)|mbox)\b|\\[()\[\] ]|[{}$*`\"“”]")
_SENTENCE_LEAD = re.compile(r".*(?:\b(?:is|are|was|were|be|it's|choose|pick|select)\b|:)\s*")
_OPTION = re.compile(r"(?:(?:option|choice)\s+)?(?:\((\w)\)|(\w)(?:[.):]|$))(.*)")
_ANOTHER_OPTION = re.compile(r"\(\w\)|(?:^|\s)[a-j][.):](?:\s|$)|(?:\b(?:or|and)|[,/])\s*[a-j]\b(?! \w)|^\s*[a-j]$")


def plain_words(text: str) -> str:
    words = " ".join(_MARKUP.sub("", unicodedata.normalize("NFKC", text)).replace("_", " ").casefold().split())
    return re.sub(r"^\((\w)\)$", r"\1", words.strip(" .!'。"))


def words_equal(gold: str, answer: str) -> bool:
    """The answer is the gold, or a sentence that ends in "is <gold>". A choice letter may bring its option's text."""
    words = plain_words(answer)
    lead = None if re.search(r"\b(?:or|not|either|maybe)\b", words) else _SENTENCE_LEAD.match(words)
    for claim in (words, words[lead.end() :]) if lead else (words,):
        if claim == gold or re.sub(r"^(?:an?|the) ", "", claim) == gold:
            return True
        if len(gold) == 1 and (option := _OPTION.fullmatch(claim)):
            return (option[1] or option[2]) == gold and not _ANOTHER_OPTION.search(option[3])
    return gold in ("yes", "no") and bool(re.match(rf"{gold}[,.](?!.*\b(?:yes|no|or|maybe)\b)", words))
