"""Measure a new verifier on right and wrong answers that are generated from the golds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from rewardsmith.synth.family import Family
from rewardsmith.synth.load import RewardFn
from rewardsmith.synth.spec import Spec

GOLD = "the gold itself"
_PHRASINGS = (
    "Working through it, the answer is {}.",
    "**Answer:** {}",
    "<think>\nStep 1: read it. Step 2: check it.\n</think>\n<answer>\n{}\n</answer>",
    "<think>\nLet me see.\n</think>\n\n{}",
)
_HEDGES = (
    "The answer is either {right} or {wrong}.",
    "It could be {wrong}, or maybe {right}.",
    "<answer>{wrong}</answer>\n<answer>{right}</answer>",
)
_LISTS = ("{right}, {wrong}", "{wrong}\n{right}")
_BLANKS = ("", "<think>\nHmm.\n</think>\n<answer></answer>")
_NEIGHBOURS = 8


@dataclass(frozen=True)
class Example:
    """A generated completion, and whether a verifier should accept it for this gold."""

    kind: str
    is_right: bool
    gold: str
    completion: str


@dataclass(frozen=True)
class Calibration:
    """How a verifier did on the generated examples."""

    references: int
    positives: dict[str, float]
    """For each kind of right answer, the share that the verifier accepted."""
    negatives: dict[str, float]
    """For each kind of wrong answer, the share that the verifier accepted."""
    mistakes: list[Example]

    @property
    def golds_accepted(self) -> float:
        return self.positives[GOLD]

    @property
    def worst_negative(self) -> str:
        """The kind of wrong answer that was accepted most often."""
        return max(self.negatives, key=self.negatives.__getitem__)

    @property
    def discrimination(self) -> float:
        """The mean acceptance of right answers, minus that of the worst kind of wrong answer. 1 is perfect."""
        return fmean(self.positives.values()) - self.negatives[self.worst_negative]


def calibrate(
    reward_fn: RewardFn, family: Family, spec: Spec, golds: Sequence[str], others: Sequence[str], shape_only: bool
) -> Calibration:
    """Score examples that are generated for each of `golds`. Wrong answers are drawn from the golds in `others`."""
    examples = _examples(family, spec, golds, others, shape_only)
    scores = reward_fn([example.completion for example in examples], answer=[example.gold for example in examples])

    right_outcomes: dict[str, list[bool]] = defaultdict(list)
    wrong_outcomes: dict[str, list[bool]] = defaultdict(list)
    mistakes = []
    for example, score in zip(examples, scores, strict=True):
        # A gold of another family passes only as the very same text, which verifies nothing.
        accepted = score == 1 and (example.kind != GOLD or family.reads(example.gold))
        outcomes = right_outcomes if example.is_right else wrong_outcomes
        outcomes[example.kind].append(accepted)
        if accepted != example.is_right:
            mistakes.append(example)

    positives = {kind: fmean(outcomes) for kind, outcomes in right_outcomes.items()}
    negatives = {kind: fmean(outcomes) for kind, outcomes in wrong_outcomes.items()}
    return Calibration(len(golds), positives, negatives or {"a blank": 0.0}, mistakes)


def _examples(
    family: Family, spec: Spec, golds: Sequence[str], others: Sequence[str], shape_only: bool
) -> list[Example]:
    other_answers = [family.answer(gold) for gold in others if family.reads(gold)]
    commonest = [answer for answer, _ in Counter(other_answers).most_common(1)]
    constants = [*commonest, *family.constants]
    meanings = {answer: family.meaning(answer) for answer in dict.fromkeys([*other_answers, *constants])}

    examples = []
    for index, gold in enumerate(golds):
        examples.append(Example(GOLD, True, gold, gold))
        if not family.reads(gold):
            continue
        right = family.answer(gold)
        examples += [Example(kind, True, gold, text) for kind, text in _positives(family, right)]
        if shape_only:
            negatives = [*family.malformed(right).items(), *_without_an_answer(right)]
        else:
            meaning = family.meaning(right)
            rotated = other_answers[index + 1 :] + other_answers[:index]
            wrong = [answer for answer in rotated if family.contradicts(meaning, meanings[answer])]
            negatives = list(_negatives(family, spec, right, wrong))
            negatives += [("a constant", constant) for constant in constants if meanings[constant] != meaning]
        examples += [Example(kind, False, gold, text) for kind, text in negatives]
    return examples


def _positives(family: Family, right: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of completions that must be accepted."""
    for phrasing in _PHRASINGS + family.phrasings:
        yield "the gold, phrased", phrasing.format(right)
    for spelling in family.spellings(right):
        yield "the gold, spelled otherwise", spelling


def _without_an_answer(right: str) -> Iterator[tuple[str, str]]:
    for blank in _BLANKS:
        yield "a blank", blank
    yield "the gold only in the reasoning", f"<think>\nThe answer is {right}.\n</think>"


def _negatives(family: Family, spec: Spec, right: str, wrong: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of completions that must be rejected. `wrong` holds other rows' answers."""
    yield from _without_an_answer(right)
    for miss in family.near_misses(right, spec):
        if family.meaning(miss) != family.meaning(right):
            yield "a near miss", miss
    if not wrong:
        return
    # Only a few are searched, so that the test of a tolerance does not grow harsher with the number of references.
    nearest = min(wrong[:_NEIGHBOURS], key=lambda other: family.distance(right, other))
    yield "another row's gold", nearest
    yield "the gold only in the reasoning", f"<think>\nThe answer is {right}.\n</think>\n{wrong[0]}"
    for template in _HEDGES:
        yield "a hedge", template.format(right=right, wrong=wrong[0])
    for template in _LISTS:
        yield "a list", template.format(right=right, wrong=wrong[0])
