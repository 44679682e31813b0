"""Find the training rows whose prompts are also held out, so that held-out metrics measure what was learned."""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from rewardsmith.answers.completion import message_text
from rewardsmith.cache import remembered
from rewardsmith.data.problems import ProblemRef, Problems
from rewardsmith.data.splits import Splits
from rewardsmith.recipe.schema import Decontamination

FEWEST_WORDS = 6
"""A shorter held-out prompt, such as "What is 2 + 2?", may be a part of many other questions."""

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPH}]|[^\W_{_IDEOGRAPH}]+")
_TOKEN = re.compile(rf"\d+(?:[.,]\d+)*|[{_IDEOGRAPH}]|[^\W\d_{_IDEOGRAPH}]+|\S")
_WITHOUT_PUNCTUATION = str.maketrans(string.punctuation, " " * len(string.punctuation))
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

Words = tuple[str, ...]


class Match(NamedTuple):
    """How a training row overlaps a held-out problem."""

    relation: str
    position: int
    """The held-out problem's position."""


def find_overlap(splits: Splits, option: bool | Decontamination) -> dict[str, str]:
    """Return why each training row should be left out, by its id. All of every held-out source counts."""
    held_out = splits.all_held_out + splits.all_validation
    if option is False:
        # Even so, we do not put a prompt on both sides of a split of our own.
        held_out = Problems.joined(held_out.of_table(origin.train) for origin in splits.origins)
    train = splits.distinct_train
    same_rows = _with_the_same_row(train.with_an_environment(True), held_out.with_an_environment(True))
    return same_rows | _with_the_same_prompt(
        train.with_an_environment(False), held_out.with_an_environment(False), option
    )


def _with_the_same_row(train: Problems, held_out: Problems) -> dict[str, str]:
    """With an environment, the whole row makes the problem, and many rows may share a prompt."""
    return {
        problem.id: "its row is also held out" for problem in train[np.isin(train.prompt_keys, held_out.prompt_keys)]
    }


def _with_the_same_prompt(train: Problems, held_out: Problems, option: bool | Decontamination) -> dict[str, str]:
    if not held_out:
        return {}
    ngram = option.ngram if isinstance(option, Decontamination) else None

    def search() -> dict[str, Match]:
        index = _HeldOutPrompts(held_out, ngram, finds_parts=option is not False)
        matches = ((problem, index.match(_text_of(problem))) for problem in train.in_row_order())
        return {problem.id: match for problem, match in matches if match}

    found = remembered(("overlap", train.identity, held_out.identity, ngram, bool(option)), search)
    return {
        row_id: f"its prompt {relation} that of {held_out[position].place}"
        for row_id, (relation, position) in found.items()
    }


class _HeldOutPrompts:
    """Finds a held-out prompt in a text. Words alone find the candidates, and then every token is compared."""

    def __init__(self, problems: Problems, ngram: int | None, finds_parts: bool) -> None:
        self.ngram = ngram
        self.tokens: list[str] = []
        self.by_words: defaultdict[Words, list[int]] = defaultdict(list)
        self.by_anchor: defaultdict[Words, list[int]] = defaultdict(list)
        """Each long prompt is found by one run of its words. Another has the same run only if there is no other."""
        self.by_ngram: dict[int, int] = {}
        self.questions: list[str] = []
        """The tokens of each prompt, without an instruction that all the prompts of its table share."""
        texts = list(map(_text_of, problems))
        for position, (text, question) in enumerate(zip(texts, _without_instructions(problems, texts), strict=True)):
            words = _words(text)
            self.tokens.append(_tokens(text))
            self.by_words[words].append(position)
            if len(_words(question)) < FEWEST_WORDS:
                question = text
            self.questions.append(_tokens(question))
            if finds_parts and len(words) >= FEWEST_WORDS:
                anchor = min(_runs(_words(question), FEWEST_WORDS), key=lambda run: len(self.by_anchor.get(run, ())))
                self.by_anchor[anchor].append(position)
            if ngram:
                self.by_ngram.update(dict.fromkeys(map(hash, _runs(tuple(text.split()), ngram)), position))

    def match(self, text: str) -> Match | None:
        words = _words(text)
        anchors = self.by_anchor.keys() & _runs(words, FEWEST_WORDS)
        equals = self.by_words.get(words, ())
        if equals or anchors:
            tokens = _tokens(text)
            for position in equals:
                if self.tokens[position] == tokens:
                    return Match("equals", position)
            for position in sorted(position for anchor in anchors for position in self.by_anchor[anchor]):
                if self.tokens[position] in tokens:
                    return Match("contains", position)
                if self.questions[position] in tokens and tokens in self.tokens[position]:
                    return Match("equals, but for an instruction,", position)
        if self.ngram:
            for run in map(hash, _runs(tuple(text.split()), self.ngram)):
                if run in self.by_ngram:
                    return Match(f"shares {self.ngram} words in a row with", self.by_ngram[run])
        return None


def _without_instructions(problems: Problems, texts: list[str]) -> list[str]:
    """Return each text without the words with which all the texts of its table begin, and end."""
    questions = list(texts)
    for number in range(len(problems.tables)):
        positions = (problems.table_numbers == number).nonzero()[0].tolist()
        words = [texts[position].split() for position in positions]
        start = _shared_start(words)
        end = _shared_start([some[::-1] for some in words])
        for position, some in zip(positions, words, strict=True):
            questions[position] = " ".join(some[start : len(some) - end])
    return questions


def _shared_start(texts: list[list[str]]) -> int:
    """Return the number of words with which all the texts begin."""
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))))


def _text_of(problem: ProblemRef) -> str:
    """Return a prompt's text without any system message, and without differences of letter case or typography."""
    prompt = problem.source.question(problem.index)
    if not isinstance(prompt, str):
        prompt = "\n".join(message_text(message) for message in prompt if message["role"] != "system")
    if not prompt.isascii():
        # NFKC would make 2² equal 22.
        prompt = unicodedata.normalize("NFC", prompt).translate(_PLAIN_QUOTES)
    return prompt.casefold()


def _words(text: str) -> Words:
    if text.isascii():  # The same as below, and five times as fast.
        return tuple(text.translate(_WITHOUT_PUNCTUATION).split())
    return tuple(_WORD.findall(text))


def _tokens(text: str) -> str:
    """Return a text's words, numbers and signs with a space around each, so that 1 + 2 is no part of 1 + 25."""
    return f" {' '.join(_TOKEN.findall(text))} "


def _runs(words: Words, length: int) -> Iterator[Words]:
    return zip(*(words[start:] for start in range(length)), strict=False)
