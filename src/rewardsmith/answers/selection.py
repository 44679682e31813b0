"""Select a response's final answer from among the values that it mentions, for every kind of gold.

The choice goes by marks and position, and never sees the gold. So of several guesses, at most one is rewarded.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rewardsmith.answers.completion import TAG, Completion
from rewardsmith.answers.languages import HEDGE, OR, RETRACTION
from rewardsmith.answers.marks import MAX_CANDIDATES, REACH, Mark, find_marks
from rewardsmith.answers.mentions import (
    MARKUP,
    NEAR,
    WORD,
    Finder,
    Mention,
    is_denied,
    is_emphasized,
    is_in_a_question,
    may_be_the_same,
    with_alternatives,
)
from rewardsmith.answers.prose import Prose

SOMETHING_ELSE = "something else"
"""This stands for a guess that the finder does not recognize, such as the other half of "cancel or banana"."""

_OR_AFTER = re.compile(rf"(?i)(?:{MARKUP}|[.,])*+{OR}(?! about| approx| rough)")
_OR_BEFORE = re.compile(rf"(?i)(?<=\S)[ ,]+{OR}{MARKUP}*$")


class Answer(NamedTuple):
    """The final answer that a response commits to."""

    text: str = ""
    """The whole text that a mark or a tag points out, if one does."""
    values: tuple[str, ...] = ()
    """The mentions in it. Several are alternative guesses, or the parts of one answer."""
    end: int = 0
    boxes: tuple[str, ...] = ()
    """Every box in the response, for a gold with several parts."""


def select_answer(completion: Completion, find: Finder, question: str = "") -> Answer:
    """Return a completion's final answer: from its answer tags if it has any, or else from its whole response."""
    selector, response = Selector(find, question), completion.response
    if "answer>" not in response:
        return selector.read(response, completion.finished)
    if not completion.answer_blocks:
        return selector.read(TAG.sub("\n", response), completion.finished)
    answers = [selector.read(block, is_claim=True) for block in completion.answer_blocks[: MAX_CANDIDATES + 1]]
    values = tuple(value for answer in answers for value in answer.values or [SOMETHING_ELSE])
    return answers[0] if len(answers) == 1 else Answer("", values)


@dataclass
class Selector:
    """Chooses a text's final answer among the mentions that `find` lists."""

    find: Finder
    question: str = ""

    def read(self, text: str, finished: bool = True, is_claim: bool = False) -> Answer:
        """Select a text's answer. `is_claim` says that the whole text is offered as one, as inside answer tags."""
        marks = [mark for mark in find_marks(text, finished) if not is_denied(text, mark.start, mark.end)]
        answer = self.marked(text, marks) or self._without_a_firm_mark(text, marks, finished, is_claim)
        if answer.end < len(text) and RETRACTION.search(text, answer.end, answer.end + NEAR):
            *_, last = RETRACTION.finditer(text, answer.end)
            return self.read(text[last.end() :], finished)
        return answer

    def marked(self, text: str, marks: Sequence[Mark]) -> Answer | None:
        """Return the answer at the last firm mark (see `_firm_values`), with the alternatives offered beside it."""
        chosen: list[Mark] = []
        values: tuple[str, ...] = ()
        for mark in reversed(marks):
            if chosen and not _marks_are_alternatives(text, mark, chosen[0]):
                break
            if claimed := self._firm_values(mark):
                chosen.insert(0, mark)
                values = claimed + values
        if not chosen:
            return None
        values += self._guesses_around(text, Mention(values[-1], chosen[0].start, chosen[-1].end))
        boxes = tuple(mark.claim for mark in marks if mark.kind == "box")
        return Answer(chosen[0].claim if len(chosen) == 1 else "", values, chosen[-1].end, boxes)

    def _firm_values(self, mark: Mark) -> tuple[str, ...]:
        """Return a mark's values if it is firm: a box, or a statement that leads straight to a mention."""
        if len(mark.claim) > REACH:
            return (SOMETHING_ELSE,)
        mentions = self.find(mark.claim)
        if not mentions or mark.kind == "modal":
            return ()
        first = mentions[0]
        if mark.kind == "label" and "=" in first.text and not first.text[0].isalpha():
            return ()  # "Answer: 3 + 4 = 7" may be only a step.
        if first.end - first.start == len(mark.claim):
            return (first.text,)
        if mark.kind != "box" and WORD.search(re.sub("(?i)option|choice", "", mark.claim[: first.start])):
            return ()
        return self._in_prose(mark.claim, 0, is_claim=True).values

    def _without_a_firm_mark(self, text: str, marks: Sequence[Mark], finished: bool, is_claim: bool) -> Answer:
        weak_mark = next((mark for mark in reversed(marks) if self.find(mark.claim[:REACH])), None)
        if marks and marks[-1] is not weak_mark and (marks[-1].kind == "box" or " " not in marks[-1].claim):
            # It marks an answer of another kind, so a mention in passing is not the answer.
            return self._in_prose(text, 0, finished, only_emphasized=True)._replace(text=marks[-1].claim)
        return self._in_prose(text, weak_mark.start if weak_mark else 0, finished, is_claim or bool(weak_mark))

    def _in_prose(
        self, text: str, start: int, finished: bool = True, is_claim: bool = False, only_emphasized: bool = False
    ) -> Answer:
        if len(text) - start > REACH:
            start = len(text) - len(re.sub(r"^\S*", "", text[-REACH:]))  # Not in the middle of a number.
        text = text[start:] if is_claim else text[start:].removesuffix("!")
        claim = text if is_claim else ""
        mentions = [
            mention
            for mention in self.find(text)
            if finished or _is_complete(text, mention)
            if not is_denied(text, mention.start, mention.end) and not is_in_a_question(text, mention)
        ]
        main = Prose(text, mentions, self.question, is_claim).main_mention() if mentions else None
        if main is None or (only_emphasized and not is_emphasized(text, main)):
            return Answer(claim, (), start + len(text))
        chosen = with_alternatives(text, mentions, main)
        guesses = self._guesses_around(text, Mention(main.text, chosen[0].start, chosen[-1].end))
        return Answer(claim, (*(mention.text for mention in chosen), *guesses), start + chosen[-1].end)

    def _guesses_around(self, text: str, answer: Mention) -> tuple[str, ...]:
        """Return the other guesses that an "or" joins to the answer, as in "41 or \\boxed{42}"."""
        guesses = []
        before, after = text[max(0, answer.start - NEAR) : answer.start], text[answer.end : answer.end + NEAR]
        if after and (joint := _OR_AFTER.match(after)):
            guesses += [mention.text for mention in self.find(after[joint.end() :].strip())][:1] or [SOMETHING_ELSE]
        if not before.endswith("\n") and (joint := _OR_BEFORE.search(before)):
            guesses += [last.text for last in self.find(before[: joint.start()])[-1:] if last.end + 2 >= joint.start()]
        return tuple(guess for guess in guesses if not may_be_the_same(guess, answer.text)) if guesses else ()


def _marks_are_alternatives(text: str, earlier: Mark, later: Mark) -> bool:
    """Return whether two marks are joined by an "or", or by next to no words in any language."""
    gap = text[earlier.end : later.start]
    if len(gap) > NEAR or RETRACTION.search(gap):
        return False
    are_alike = (earlier.kind == "box") == (later.kind == "box")
    return bool(HEDGE.search(gap)) or (are_alike and len(WORD.findall(gap)) <= 2)


def _is_complete(text: str, mention: Mention) -> bool:
    """Return whether a mention in a cut-off completion is surely whole: it is JSON, or the entire first line."""
    is_a_document = mention.text.startswith("{") and mention.text.endswith("}")
    is_the_first_line = not text[: mention.start].strip() and text.startswith("\n", mention.end)
    return is_a_document or (is_the_first_line and "=" not in mention.text)
