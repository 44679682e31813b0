"""The interface that each kind of answer, such as numbers or JSON, implements for verifier synthesis."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from rewardsmith.answers.gold import stated_answer
from rewardsmith.synth.spec import Spec


class Family:
    """A family recognizes one kind of gold, infers a spec for it, and generates answers to test that spec.

    Golds arrive as text. Only `reads`, `confidence` and `induce` can be given golds of other families.
    """

    name: ClassVar[str]
    phrasings: ClassVar[tuple[str, ...]] = ()
    """Templates for a completion that gives an answer, besides those that suit every family."""
    constants: ClassVar[tuple[str, ...]] = ()
    """Answers that a model might give to every prompt."""

    def reads(self, gold: str) -> bool:
        """Return whether the gold belongs to this family."""
        raise NotImplementedError

    def confidence(self, golds: Sequence[str]) -> float:
        """Estimate the share of new golds that a spec inferred from these would fit."""
        return sum(map(self.reads, golds)) / len(golds)

    def induce(self, golds: Sequence[str]) -> Spec:
        """Infer a verifier's settings from the golds."""
        raise NotImplementedError

    def answer(self, gold: str) -> str:
        """Return the gold as a bare answer, without the solution around it."""
        return stated_answer(gold)

    def meaning(self, answer: str) -> Hashable:
        """Return a key that equivalent answers share. Calibration labels its examples by it, not by the verifier."""
        return answer

    def contradicts(self, meaning: Any, other: Any) -> bool:
        """Return whether an answer that means `other` is wrong, even beside the right one, which means `meaning`."""
        return bool(meaning != other)

    def spellings(self, answer: str) -> list[str]:
        """Return other ways to write the answer, which a verifier must accept."""
        return []

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        """Return slightly wrong answers, which a verifier must reject."""
        raise NotImplementedError

    def malformed(self, answer: str) -> Mapping[str, str]:
        """Return answers that even a shape-only verifier must reject, keyed by what is wrong with them."""
        raise NotImplementedError

    def distance(self, answer: str, other: str) -> float:
        """Measure how far apart two answers are, so that calibration can try the nearest wrong one."""
        return 0.0


def is_majority(conditions: Iterable[object]) -> bool:
    """Return whether more than half of the conditions are true."""
    counts = Counter(map(bool, conditions))
    return counts[True] > counts[False]


def repeated_share(values: Iterable[Hashable]) -> float:
    """Return the Good-Turing estimate of the chance that the next value is one already seen."""
    counts = Counter(values)
    return sum(count for count in counts.values() if count > 1) / max(counts.total(), 1)


def with_last_changed(text: str) -> list[str]:
    """Change the text's last digit or, failing that, its last letter. The list is empty if it has neither."""
    for alphabet in ("0123456789", "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"):
        index = max(map(text.rfind, alphabet))
        if index < 0:
            continue
        rank = alphabet.index(text[index])
        neighbour = alphabet[rank - 1] if rank > 0 else alphabet[1]
        return [text[:index] + neighbour + text[index + 1 :]]
    return []
