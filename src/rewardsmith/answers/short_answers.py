"""Decide whether a response gives one of a question's aliases, by itself or in a sentence.

A sentence is searched for mentions of the aliases' kind: names, numbers and dates, or other words. The selector then
picks one, as it does for any gold, so that of several guesses at most one is rewarded.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.mentions import Mention, are_alternatives, second_guesses
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.short_sentences import answers_among
from rewardsmith.answers.short_words import ARTICLES, MONTHS, Word, keys_of, split_words
from rewardsmith.answers.verdicts import clip, unanswered

_GRAMMAR = ARTICLES | {
    "about", "according", "actually", "after", "also", "although", "am", "and", "answer", "approximately", "are",
    "around", "as", "at", "be", "because", "been", "before", "being", "believe", "both", "but", "by", "called", "can",
    "correct", "could", "currently", "did", "do", "does", "during", "either", "final", "for", "from", "had", "has",
    "have", "he", "her", "here", "his", "however", "i", "id", "if", "im", "in", "indeed", "into", "is", "isnt", "it",
    "its", "known", "located", "maybe", "may", "might", "mr", "mrs", "ms", "my", "named", "neither", "never", "no",
    "nor", "not", "of", "on", "option", "or", "perhaps", "probably", "said", "she", "should", "since", "so", "sure",
    "than", "that", "thats", "the", "their", "them", "then", "there", "therefore", "these", "they", "think", "this",
    "those", "though", "thus", "to", "was", "wasnt", "well", "were", "what", "when", "where", "which", "while", "who",
    "whose", "will", "with", "would", "yes", "you",
}  # fmt: skip
_VERBS_AND_ADVERBS = {
    "always", "became", "best", "built", "came", "comes", "found", "given", "held", "just", "made", "means", "most",
    "now", "often", "refers", "seen", "stands", "still", "taken", "today", "took", "uses", "written",
}  # fmt: skip
_TITLES = {"dr", "sir", "president", "general", "king", "queen", "prince", "princess", "saint", "lord", "professor"}
_QUALIFIES = {"of", "in", "at", "from", "on", "for", "with", "as"}
_PARTS_OF_A_NUMBER = MONTHS | {"hundred", "thousand", "million", "billion", "trillion", "bc", "bce"}
_WITHIN_A_PHRASE = re.compile(r"[ -]?|\. ")
_WITHIN_A_DATE = re.compile(r"[ ,.]{0,3}(?:of )?")
_LONGEST_ANSWER = 400

Keys = tuple[str, ...]


class Match(NamedTuple):
    is_right: bool
    f1: float
    why: str


def match_aliases(completion: Completion, aliases: Sequence[str], question: str, wants_f1: bool = False) -> Match:
    wanted = _Aliases.of(tuple(aliases))
    whole = completion.answer_text
    if whole and len(whole) <= _LONGEST_ANSWER and not _is_a_doubt(whole, aliases) and wanted.accept(keys_of(whole)):
        return Match(True, 1.0, f"answer {clip(whole)} is an alias")

    if whole and not wants_f1 and not wanted.may_be_in(completion.response):
        return Match(False, 0.0, f"answer {clip(whole)} has none of {clip(', '.join(aliases))}")

    find = _find_yes_or_no if wanted.keys <= {("yes",), ("no",)} else _Finder(wanted, question).find
    values = list(select_answer(completion, find, question).values)
    if values:
        values += second_guesses(completion.answer_text, find)
    if values and find is _find_yes_or_no:
        values += [mention.text for mention in find(completion.answer_text)]
    values = list(dict.fromkeys(values))
    if not values:
        return Match(False, 0.0, unanswered(completion).why if not whole else f"no alias in {clip(whole)}")
    shown = clip(" or ".join(values))
    if all(wanted.accept(keys_of(value)) for value in values):
        return Match(True, 1.0, f"answer {shown} is an alias")
    if len(values) > 1:
        return Match(False, 0.0, f"it gives several answers: {shown}")
    f1 = max(_f1(keys_of(values[0]), keys) for keys in wanted.keys)
    return Match(False, f1, f"answer {shown} is none of {clip(', '.join(aliases))}")


def _find_yes_or_no(text: str) -> list[Mention]:
    """Find each "yes" or "no" that may be an answer, which the "no" of "there is no doubt" is not."""
    found = re.finditer(r"(?i)\byes\b|\bno\b(?! (?!(?:or|and|yes|because|since|they|it|he|she)\b)\w)", text)
    return [Mention(word[0].lower(), *word.span()) for word in found]


def _is_a_doubt(text: str, aliases: Sequence[str]) -> bool:
    return text.endswith("?") and text not in aliases


def _f1(answer: Keys, alias: Keys) -> float:
    shared = (Counter(answer) & Counter(alias)).total()
    return 2 * shared / (len(answer) + len(alias)) if shared else 0.0


class _Aliases(NamedTuple):
    """A question's accepted answers as normalized words, and the kinds of answer among them."""

    keys: frozenset[Keys]
    has_numbers: bool
    has_names: bool
    has_other_words: bool

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(aliases: tuple[str, ...]) -> "_Aliases":
        kinds = set()
        for alias in aliases:
            words = [word for word in split_words(alias) if word.key not in _GRAMMAR or word.key == "may"]
            is_a_name = any(word.is_capitalized and not _is_numeric(word) for word in words)
            if words and _is_numeric(words[0]) and not (is_a_name and words[0].is_capitalized):
                kinds.add("number")
            else:
                kinds.add("name" if is_a_name else "other")
        return _Aliases(
            frozenset(filter(None, map(keys_of, aliases))), *(kind in kinds for kind in ("number", "name", "other"))
        )

    def may_be_in(self, text: str) -> bool:
        """Return whether any alias may occur in a text. This quick test rules out most wrong answers."""
        letters = "".join(keys_of(text))
        return any(all(key in letters for key in _without_a_lead_in(alias) if key != "a") for alias in self.keys)

    def accept(self, answer: Keys) -> bool:
        """Return whether an answer equals an alias.

        A title, a preposition, missing spaces, another order around "and", or a fuller date makes no difference.
        """
        if answer in self.keys:
            return True
        bare = _without_a_lead_in(answer)
        for alias in map(_without_a_lead_in, self.keys):
            if bare == alias or ("".join(bare) == "".join(alias) and not re.search(r"\d", "".join(alias))):
                return True
            if "and" in alias and _items(bare) == _items(alias):
                return True
            is_a_part = set(alias) <= set(bare) and _is_a_date(bare)
            if is_a_part and (_is_a_date(alias) or re.fullmatch(r"\d{4}", "".join(alias))):
                return True
        return False


def _items(keys: Keys) -> list[str]:
    return sorted(" ".join(keys).split(" and "))


def _without_a_lead_in(keys: Keys) -> Keys:
    while len(keys) > 1 and (keys[0] in _TITLES or keys[0] in ("in", "on", "at", "by", "from", "to")):
        keys = keys[1:]
    return keys


def _is_numeric(word: Word) -> bool:
    return word.is_a_number or word.key in MONTHS


def _is_a_date(keys: Keys) -> bool:
    """Return whether the words are a month with a day, a year or both."""
    shapes = sorted(
        "month" if key in MONTHS else re.sub(r"^\d\d?$", "day", re.sub(r"^\d{4}$", "year", key)) for key in keys
    )
    return shapes in (["day", "month", "year"], ["day", "month"], ["month", "year"])


class _Finder:
    """Finds the spans of a response that are of the same kind as the aliases, and so may be its answer."""

    def __init__(self, aliases: _Aliases, question: str) -> None:
        self.aliases = aliases
        self.has_a_question = bool(question)
        self.question_words = set(re.findall(r"\w+", question.lower()))
        self.asked = {_stem(word.key) for word in split_words(question)}
        if any(self.asked.issuperset(map(_stem, keys)) for keys in aliases.keys):
            # The question offers the answer among others, as in "Paris or Rome?". Its other names are guesses too.
            self.asked -= {
                _stem(word.key) for word in split_words(question)[1:] if word.is_capitalized or word.is_a_number
            }
            self.asked -= {
                _stem(key)
                for pair in re.findall(r"(\w+),? or (?:an? |the )?(\w+)", question)
                for key in keys_of(" ".join(pair))
            }

    def find(self, text: str) -> list[Mention]:
        words = split_words(text)
        spans = self._spans(text, words)
        mentions, aliases = [], []
        previous_end = -2
        for start, end in spans:
            mention = Mention(text[words[start].start : words[end - 1].end], words[start].start, words[end - 1].end)
            if start and words[start - 1].key in ("after", "before") and mention.text[0].isdigit():
                mention = Mention(text[words[start - 1].start : mention.end], words[start - 1].start, mention.end)
            is_an_alias = self.aliases.accept(keys_of(mention.text))
            lead = start - 1 - (start > 1 and words[start - 1].key == "the")
            qualifies = lead >= 0 and words[lead].key in _QUALIFIES and lead == previous_end
            is_an_owner = mention.text.endswith(("'s", "’s")) and not is_an_alias
            is_asked = not is_an_alias and any(_stem(word.key) in self.asked for word in words[start:end])
            previous_end = end
            if not (qualifies or is_an_owner or is_asked):  # The Italy of "Buffon of Italy" is not a second guess.
                mentions.append(mention)
                aliases += [mention] * is_an_alias
        if self.has_a_question or not aliases:
            return answers_among(text, mentions, self.question_words)
        # With no question, nothing tells the answer from what the question named. Only a list shows a second guess.
        listed = [pair for pair in pairwise(mentions) if are_alternatives(text, *pair) or _are_bare(text, *pair)]
        offered = [mention for mention in mentions if mention in aliases or any(mention in pair for pair in listed)]
        return answers_among(text, offered, ())

    def _spans(self, text: str, words: Sequence[Word]) -> list[tuple[int, int]]:
        """Return the runs of words that may be an answer. An alias is kept whole, whatever words it has."""
        is_content = self._content(words)
        joined: set[int] = set()
        keyed = [(index, word.key) for index, word in enumerate(words) if not _is_an_article(words, index)]
        for position, (first, key) in enumerate(keyed):
            for alias in self.aliases.keys:
                run = keyed[position : position + len(alias)] if key == alias[0] else []
                if tuple(key for _, key in run) == alias:
                    is_content[first : run[-1][0] + 1] = [True] * (run[-1][0] + 1 - first)
                    joined.update(range(first + 1, run[-1][0] + 1))

        spans: list[tuple[int, int]] = []
        for index, word in enumerate(words):
            if not is_content[index]:
                continue
            if spans and spans[-1][1] == index and (index in joined or _are_one_phrase(text, words[index - 1], word)):
                spans[-1] = spans[-1][0], index + 1
            else:
                spans.append((index, index + 1))
        return spans

    def _content(self, words: Sequence[Word]) -> list[bool]:
        """Say which words are of the aliases' kind. Where no name is capitalized, any word may be one."""
        aliases = self.aliases
        shows_names = any(word.is_capitalized and word.key not in _GRAMMAR for word in words)
        any_word = aliases.has_other_words or (aliases.has_names and not shows_names)
        content = []
        for word in words:
            if word.key in _GRAMMAR:
                content.append(word.key == "may" and word.is_capitalized and aliases.has_numbers)
            elif word.is_a_number and not (word.is_capitalized and aliases.has_names):
                content.append(aliases.has_numbers and _stem(word.key) not in self.asked)
            elif word.is_capitalized and aliases.has_names:
                content.append(True)
            else:
                is_a_verb = word.key.endswith(("ed", "ly", "ing")) or word.key in _VERBS_AND_ADVERBS
                is_new = any_word and not is_a_verb and _stem(word.key) not in self.asked
                content.append(is_new or (aliases.has_numbers and word.key in _PARTS_OF_A_NUMBER))
        return content


def _is_an_article(words: Sequence[Word], index: int) -> bool:
    """Return whether a word is an article. The A of "vitamin A" is not."""
    is_a_letter = index and words[index].key == "a" and words[index].is_capitalized
    return words[index].key in ARTICLES and not (is_a_letter and words[index].start - words[index - 1].end == 1)


def _stem(key: str) -> str:
    return key.removesuffix("s")[:6]


def _are_one_phrase(text: str, left: Word, right: Word) -> bool:
    gap = text[left.end : right.start]
    is_a_day_and_year = len(left.key) <= 2 and len(right.key) == 4 and text[: left.start].rstrip()[-1:].isalpha()
    if _is_numeric(left) and _is_numeric(right) and (not (left.is_a_number and right.is_a_number) or is_a_day_and_year):
        return bool(_WITHIN_A_DATE.fullmatch(gap))
    return bool(_WITHIN_A_PHRASE.fullmatch(gap)) and (gap != ". " or len(left.key) <= 2)


def _are_bare(text: str, left: Mention, right: Mention) -> bool:
    """Return whether only punctuation and numbering stand between two mentions, as in "London. Paris."."""
    return not re.search(r"[^\W\d]", text[left.end : right.start])
