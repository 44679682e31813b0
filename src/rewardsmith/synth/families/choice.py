"""Choice letters, or a closed set of labels. A gold may name several."""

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
from rewardsmith.synth.family import Family, repeated_share
from rewardsmith.synth.spec import Spec

MAX_LABEL_LENGTH = 80
_TOUCHING = re.compile("(?=..)A?B?C?D?E?F?G?H?I?J?")
"""Several options at once, as in ABD. A word in capitals, such as BAD, is not in order."""
_LETTERED_GOLD = re.compile(r"(?:(?i:option|choice) )?\(?([A-Za-z])(?:[.):]?|[.):]\s.*)", re.DOTALL)
_MAX_LABELS = 300
_FEW_LABELS, _SHORT_LABEL_WORDS = 12, 3


@dataclass(frozen=True)
class ChoiceSpec(Spec):
    labels: list[str]
    """What is looked for in an answer, besides the row's gold. Letter case, `_` and `-` make no difference."""
    several: bool
    """Whether a gold such as "A, C" names several labels, which an answer must all give."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        wanted = self.named_by(stated_answer(gold_text(gold)))
        if not wanted or max(map(len, wanted)) > MAX_LABEL_LENGTH or not all(map(label_key, wanted)):
            return None
        return match_labels(completion, wanted, self.labels, question) or Verdict(False, "the answer gives no label")

    def check_shape(self, completion: Completion) -> Verdict:
        offered = offered_labels(completion, tuple(self.labels), self.several)
        fits = bool(offered) and SOMETHING_ELSE not in offered and (self.several or len(offered) == 1)
        return Verdict(fits, f"the answer is {'' if fits else 'not '}one of the labels")

    def named_by(self, gold: str) -> list[str]:
        if are_letters(self.labels):
            parts = list(gold) if self.several and _TOUCHING.fullmatch(gold) else split_labels(gold)
            letters = [letter_of(part) for part in (parts if self.several else [gold])]
            return [letter for letter in letters if letter] if all(letters) else [gold]
        return split_labels(gold) if self.several else [gold]


class Choice(Family):
    name = "choice"
    phrasings = ("\\boxed{{\\text{{{}}}}}", "I would choose {}.", "{}\n\nThat fits best.")

    def reads(self, gold: str) -> bool:
        answer = stated_answer(gold)
        return bool(letter_of(answer)) or ("\n" not in answer and 0 < len(label_key(answer)) <= MAX_LABEL_LENGTH)

    def confidence(self, golds: Sequence[str]) -> float:
        spec = self.induce(golds)
        if are_letters(spec.labels):
            return sum(are_letters(spec.named_by(stated_answer(gold))) for gold in golds) / len(golds)
        labels = [label for gold in golds if self.reads(gold) for label in spec.named_by(stated_answer(gold))]
        # Sentences from a few templates repeat too, but there are many of them.
        wordy = 2 * sum(len(label.split()) > _SHORT_LABEL_WORDS for label in spec.labels) > len(spec.labels)
        if len(set(map(label_key, labels))) > (_FEW_LABELS if wordy else _MAX_LABELS):
            return 0.0
        return super().confidence(golds) * repeated_share(map(label_key, labels))

    def induce(self, golds: Sequence[str]) -> ChoiceSpec:
        answers = Counter(stated_answer(gold) for gold in golds if self.reads(gold))
        for several in (False, True):
            lettered = ChoiceSpec(["A"], several)
            named = [lettered.named_by(answer) for answer in answers.elements()]
            letters = [each for each in named if are_letters(each)]
            if letters and len(letters) >= 0.9 * len(named):
                return ChoiceSpec(_with_gaps_filled({letter for each in letters for letter in each}), several)
        # "Arts and crafts" is one label, unless its parts are labels too.
        parts = Counter(part for answer in answers for part in split_labels(answer))
        lists = [each for each in map(split_labels, answers) if len(each) > 1]
        several = bool(lists) and 2 * sum(all(parts[part] > 1 for part in each) for each in lists) > len(lists)
        commonest: dict[str, str] = {}
        for label, _ in sorted((parts if several else answers).items(), key=lambda pair: (-pair[1], pair[0])):
            commonest.setdefault(label_key(label), label)
        return ChoiceSpec(sorted(list(commonest.values())[:_MAX_LABELS]), several)

    def meaning(self, answer: str) -> Hashable:
        parts = [answer] if letter_of(answer) else list(answer) if _TOUCHING.fullmatch(answer) else split_labels(answer)
        return frozenset(label_key(letter_of(part) or part) for part in parts)

    def contradicts(self, meaning: Any, other: Any) -> bool:
        return not other <= meaning  # Beside "A, C", an A adds nothing wrong.

    def spellings(self, answer: str) -> list[str]:
        if _TOUCHING.fullmatch(answer):
            return [", ".join(answer)]
        return [f"({answer})" if len(answer) == 1 else answer[:1].upper() + answer[1:]]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        return [f"not {answer}"]

    def malformed(self, answer: str) -> Mapping[str, str]:
        return {"not a label": "The answer is zzyzx."}


def letter_of(gold: str) -> str | None:
    """The B of "b", "(B)" and "B. Paris"."""
    found = _LETTERED_GOLD.fullmatch(re.sub(r"\\text\w*|[{}*$]", "", gold).strip())
    return found[1].upper() if found else None


def split_labels(gold: str) -> list[str]:
    return [part.strip() for part in re.split(r"[,;]| and ", gold) if part.strip()]


def _with_gaps_filled(letters: set[str]) -> list[str]:
    """Options run from A, whichever of them were right. Labels such as M and F do not."""
    if max(letters) > "J":
        return sorted(letters)
    return [chr(code) for code in range(ord("A"), ord(max(letters)) + 1)]
