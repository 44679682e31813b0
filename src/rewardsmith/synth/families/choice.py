"""Verify answers that are choice letters, or labels from a closed set. A gold may name several."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.gold import gold_text, stated_answer
from rewardsmith.answers.labels import are_letters, label_key, match_labels, offered_labels
from rewardsmith.answers.selection import SOMETHING_ELSE
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.synth.family import Family, is_majority, repeated_share
from rewardsmith.synth.spec import Spec

MAX_LABEL_LENGTH = 80
_JOINED_LETTERS = re.compile("(?=..)A?B?C?D?E?F?G?H?I?J?")
"""Several options at once, as in ABD. A word in capitals, such as BAD, is not in order."""
_LETTERED_GOLD = re.compile(r"(?:(?i:option|choice) )?\(?([A-Za-z])(?:[.):]?|[.):]\s.*)", re.DOTALL)
_MAX_LABELS = 300
_FEW_LABELS = 12
_SHORT_LABEL_WORDS = 3


@dataclass(frozen=True)
class ChoiceSpec(Spec):
    labels: list[str]
    """The labels to look for, besides the row's gold. Letter case, `_` and `-` make no difference."""
    several: bool
    """Whether a gold such as "A, C" names several labels, which an answer must all give."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        wanted = self.named_by(stated_answer(gold_text(gold)))
        if not wanted or max(map(len, wanted)) > MAX_LABEL_LENGTH or not all(map(label_key, wanted)):
            return None
        return match_labels(completion, wanted, self.labels, question) or Verdict(False, "the answer gives no label")

    def check_shape(self, completion: Completion) -> Verdict:
        offered = offered_labels(completion, tuple(self.labels), self.several)
        has_right_count = len(offered) == 1 or (self.several and len(offered) > 1)
        if has_right_count and SOMETHING_ELSE not in offered:
            return Verdict(True, "the answer is one of the labels")
        return Verdict(False, "the answer is not one of the labels")

    def named_by(self, gold: str) -> list[str]:
        """Return the labels that a gold names. A gold that should be letters, and is not, counts as one label."""
        parts = split_labels(gold) if self.several else [gold]
        if not are_letters(self.labels):
            return parts
        if self.several and _JOINED_LETTERS.fullmatch(gold):
            return list(gold)
        letters = []
        for part in parts:
            letter = letter_of(part)
            if letter is None:
                return [gold]
            letters.append(letter)
        return letters


class Choice(Family):
    name = "choice"
    phrasings = ("\\boxed{{\\text{{{}}}}}", "I would choose {}.", "{}\n\nThat fits best.")

    def reads(self, gold: str) -> bool:
        answer = stated_answer(gold)
        if letter_of(answer):
            return True
        return "\n" not in answer and 0 < len(label_key(answer)) <= MAX_LABEL_LENGTH

    def confidence(self, golds: Sequence[str]) -> float:
        spec = self.induce(golds)
        if are_letters(spec.labels):
            return sum(are_letters(spec.named_by(stated_answer(gold))) for gold in golds) / len(golds)
        keys = []
        for gold in filter(self.reads, golds):
            keys += [label_key(label) for label in spec.named_by(stated_answer(gold))]
        # Sentences from a few templates repeat too, but there are many of them.
        are_wordy = is_majority(len(label.split()) > _SHORT_LABEL_WORDS for label in spec.labels)
        max_labels = _FEW_LABELS if are_wordy else _MAX_LABELS
        if len(set(keys)) > max_labels:
            return 0.0
        return super().confidence(golds) * repeated_share(keys)

    def induce(self, golds: Sequence[str]) -> ChoiceSpec:
        answers = Counter(stated_answer(gold) for gold in golds if self.reads(gold))
        return _spec_of_letters(answers) or _spec_of_labels(answers)

    def meaning(self, answer: str) -> Hashable:
        if letter_of(answer):
            parts = [answer]
        elif _JOINED_LETTERS.fullmatch(answer):
            parts = list(answer)
        else:
            parts = split_labels(answer)
        return frozenset(label_key(letter_of(part) or part) for part in parts)

    def contradicts(self, meaning: Any, other: Any) -> bool:
        return not other <= meaning  # Beside "A, C", an A adds nothing wrong.

    def spellings(self, answer: str) -> list[str]:
        if _JOINED_LETTERS.fullmatch(answer):
            return [", ".join(answer)]
        if len(answer) == 1:
            return [f"({answer})"]
        return [answer[:1].upper() + answer[1:]]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        return [f"not {answer}"]

    def malformed(self, answer: str) -> Mapping[str, str]:
        return {"not a label": "The answer is zzyzx."}


def _spec_of_letters(answers: Counter[str]) -> ChoiceSpec | None:
    """Infer a spec of choice letters, if nearly every answer is one letter, or else a few of them."""
    for several in (False, True):
        letter_reader = ChoiceSpec(["A"], several)
        named = [letter_reader.named_by(answer) for answer in answers.elements()]
        lettered = [labels for labels in named if are_letters(labels)]
        if lettered and len(lettered) >= 0.9 * len(named):
            letters = {letter for labels in lettered for letter in labels}
            return ChoiceSpec(_with_gaps_filled(letters), several)
    return None


def _spec_of_labels(answers: Counter[str]) -> ChoiceSpec:
    """Infer a spec of the commonest labels, each in its commonest spelling."""
    split_answers = [split_labels(answer) for answer in answers]
    part_counts = Counter(part for parts in split_answers for part in parts)
    lists = [parts for parts in split_answers if len(parts) > 1]
    # "Arts and crafts" is one label, unless its parts are labels too.
    several = is_majority(all(part_counts[part] > 1 for part in parts) for parts in lists)

    counts = part_counts if several else answers
    spelling_by_key: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spelling_by_key.setdefault(label_key(label), label)
    commonest = list(spelling_by_key.values())[:_MAX_LABELS]
    return ChoiceSpec(sorted(commonest), several)


def letter_of(gold: str) -> str | None:
    """Return the choice letter that a gold gives, such as the B of "b", "(B)" and "B. Paris"."""
    bare = re.sub(r"\\text\w*|[{}*$]", "", gold).strip()
    match = _LETTERED_GOLD.fullmatch(bare)
    return match[1].upper() if match else None


def split_labels(gold: str) -> list[str]:
    return [part.strip() for part in re.split(r"[,;]| and ", gold) if part.strip()]


def _with_gaps_filled(letters: set[str]) -> list[str]:
    """Add the options from A onwards that were never the gold. Labels such as M and F are not options."""
    if max(letters) > "J":
        return sorted(letters)
    return [chr(code) for code in range(ord("A"), ord(max(letters)) + 1)]
