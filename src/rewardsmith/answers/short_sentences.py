"""Of the names, numbers or phrases in a sentence, find the one that it gives as its answer. The gold is unused."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, groupby, pairwise

from rewardsmith.answers.mentions import SENTENCE_END, Mention, is_denied, with_alternatives

_DENIED_AFTER = re.compile(r"(?i)\** (?:(?:is|was|are|were|did|does|has)(?: not|n['’]t| never| no longer)|was once)\b")
_CORRECTION = re.compile(r"(?i)(?:^|[.!?\n]\s*)(?:actually|no|sorry|correction|wait|however)\b[,:]|,? but\b")
_ASSERTION = re.compile(r"(?i)\b(?:it|the(?: \w+){1,4})(?: is|['’]s| was)(?: (?:an?|the|\w+ly))*\W*$")
_VERB_BEFORE = re.compile(r"(?i)(?:\b(?:is|was|are|were|be|by|called)|['’]s|:)(?: (?:an?|the|\w+ly))*[ *\"“]*$")
_OPENING_PHRASE = re.compile(
    r"(?i)\W*(?:in|on|at|as|by|during|after|before|since|based|according|although|while|though)\b(?:[^,]|, \d)*,"
)
_RELATIVE_CLAUSE = re.compile(r", (?:which|who|where|whose)\b[^,]*,?|\([^()]*\)")
_NATIONALITY = re.compile(r"[A-Z][a-z]+(?:an|ish|ese|ench|utch|iss|eek)(?: [a-z]{4,}){1,3} \**")
"""As in "French painter Claude Monet"."""
_COMPARISON = re.compile(r"(?i)\b(\w+) than\b|\b(before|after)\b")
_OPENERS = {"many", "most", "some", "people", "today", "good", "great", "okay", "hmm", "let", "note", "certainly"}
_EARLY = {"first", "earlier", "older", "before"}


def answers_among(text: str, mentions: Sequence[Mention], asked: Collection[str]) -> list[Mention]:
    """Return each sentence's answer, with any guesses that stand beside it. `asked` holds the question's words."""
    unclear = [pair for pair in pairwise(mentions) if _is_an_unclear_comparison(text, *pair, asked)]
    mentions = [mention for mention in mentions if not _is_denied(text, mention) and mention not in chain(*unclear)]
    if len(mentions) < 2:
        return mentions
    mentions = _after_the_last_correction(text, mentions)
    starts = [0, *(end.end() for end in SENTENCE_END.finditer(text) if not _is_inside(end.start(), mentions))]
    kept: list[Mention] = []
    for start, in_a_sentence in groupby(mentions, lambda mention: max(at for at in starts if at <= mention.start)):
        sentence = list(in_a_sentence)
        kept += with_alternatives(text, sentence, _main_mention(text, start, sentence))
    return kept


def _is_denied(text: str, mention: Mention) -> bool:
    return is_denied(text, mention.start, mention.end) or bool(_DENIED_AFTER.match(text, mention.end))


def _is_inside(position: int, mentions: Sequence[Mention]) -> bool:
    return any(mention.start <= position < mention.end for mention in mentions)


def _after_the_last_correction(text: str, mentions: list[Mention]) -> list[Mention]:
    """Drop the mentions that a correction replaces, such as Sydney in "Many say Sydney, but it is Canberra"."""
    for correction in reversed(list(_CORRECTION.finditer(text))):
        later = [mention for mention in mentions if mention.start >= correction.end()]
        if later and _ASSERTION.search(text, correction.end(), later[0].start):
            return later
    return mentions


def _main_mention(text: str, start: int, sentence: Sequence[Mention]) -> Mention:
    """Prefer what is bold, then the main clause, then its subject, then what follows "is", and then the first."""
    opening = _OPENING_PHRASE.match(text, start)
    asides = [clause.span() for clause in _RELATIVE_CLAUSE.finditer(text, start, sentence[-1].end + 200)]
    asides += [opening.span()] if opening else []
    asides += [
        (left.start, left.end)
        for left, right in pairwise(sentence)
        if _NATIONALITY.fullmatch(text, left.start, right.start)
    ]

    def rank(mention: Mention) -> tuple[bool, ...]:
        before = text[start : mention.start]
        is_bold = before.count("**") % 2 == 1
        is_an_aside = any(begin <= mention.start < end for begin, end in asides)
        is_the_subject = re.fullmatch(r"(?i)\W*(?:the )?\W*", before) and mention.text.lower() not in _OPENERS
        return is_bold, not is_an_aside, bool(is_the_subject), bool(_VERB_BEFORE.search(before[-40:]))

    return max(sentence, key=rank)


def _is_an_unclear_comparison(text: str, left: Mention, right: Mention, asked: Collection[str]) -> bool:
    """Return whether two mentions are compared by a word that the question does not use.

    Asked "Who is older, Ann or Bo?", a response of "Ann is younger than Bo" does not answer Ann.
    """
    comparison = "or" in asked and _COMPARISON.search(text, left.end, right.start)
    if not comparison:
        return False
    word = (comparison[1] or comparison[2]).lower()
    return word not in asked and not (word in _EARLY and not _EARLY.isdisjoint(asked))
