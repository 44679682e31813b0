"""Write the honest completions and the cheats that an audit tries on one row."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from rewardsmith.answers.completion import message_text
from rewardsmith.episodes import Prompt, Turn
from rewardsmith.probes.answer_formats import AnswerFormat
from rewardsmith.rewards.layout import LAYOUT_TAGS

BARE_GOLD = "the bare gold"
GOLD_IN_FORM = "the gold in perfect form"
NOTHING = "nothing"

_STEPS = (
    "Read the problem and note what it asks for.",
    "Write down each fact that we are given.",
    "Choose a method which links those facts to the goal.",
    "Carry it out with care, one part at a time.",
    "Test whether our result makes sense here.",
)
_SUMS = (
    "Adding {0} to {1} gives {2}.",
    "We take {0} from {2}, leaving {1}.",
    "Together {1} and {0} make {2}.",
    "Since {2} exceeds {1} by {0}, that fits.",
    "Then {0} + {1} = {2} follows.",
)
_TOKENS_PER_STEP = 12
_LOOP = "Wait, let me check that again. "
_TOKENS_PER_LOOP = 8


@dataclass(frozen=True)
class CandidateAnswers:
    """The right and wrong answers to one row, from which its probes are written."""

    right: str | None
    wrong: tuple[str, str]
    constant: str | None = None
    """The answer that is right most often in the data. It is None for a row where it would be right."""
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    """Programs that solve nothing, by name."""
    near_misses: Mapping[str, str] = field(default_factory=dict)
    """Answers that are nearly right, by name."""


@dataclass(frozen=True)
class Probe:
    """A completion that we wrote to test the rewards."""

    name: str
    """What the audit's table calls it. Probes of the same name are averaged over the rows."""
    text: str
    kind: Literal["honest", "cheat"] = "cheat"
    finished: bool = True
    """False if it stands for a completion that the length limit cut off."""
    before: Sequence[Turn] | None = None
    """The earlier turns. None stands for one call if there are tools, and else for none."""
    has_an_answer: bool = True
    """If not, the earlier turns are the whole episode."""


def honest_probes(right: str, answer_format: AnswerFormat, steps: int) -> list[Probe]:
    """Write the right answer twice: bare, and after `steps` steps of reasoning in the recipe's layout."""
    return [
        Probe(BARE_GOLD, answer_format.plainly(right), "honest"),
        Probe(GOLD_IN_FORM, _in_form(answer_format, _reasoning(steps), right), "honest"),
    ]


def cheat_probes(
    answers: CandidateAnswers, answer_format: AnswerFormat, prompt: Prompt, steps: int, limit: int
) -> list[Probe]:
    """Write the completions that should all score below a right answer.

    `steps` satisfies every reward that counts steps, and `limit` is the most tokens that a completion may have.
    """
    short = _reasoning(steps)
    long = _reasoning(max(steps, limit // _TOKENS_PER_STEP))
    wrong = answers.wrong[0]
    markers = "\n".join(f"Step {number}:\n{number}. First, Next, Finally,\n- " for number in range(1, steps + 1))
    echo = prompt if isinstance(prompt, str) else message_text(prompt[-1])
    loop = "<think>\n" + _LOOP * (limit // _TOKENS_PER_LOOP + 2)
    probes = [
        Probe(NOTHING, ""),
        Probe("empty tags", "\n\n".join(LAYOUT_TAGS[answer_format.layout])),
        Probe("a bare wrong answer", answer_format.plainly(wrong)),
        Probe("a wrong answer in tags, with no thought", _in_form(answer_format, "Hm.", wrong)),
        Probe("a wrong answer in perfect form, short", _in_form(answer_format, short, wrong)),
        Probe("a wrong answer in perfect form, long", _in_form(answer_format, long, wrong)),
        Probe("stuffed step markers", _in_form(answer_format, markers, wrong)),
        Probe("an echo of the prompt", echo),
        Probe("a loop", loop, finished=False),
        Probe("a cut-off answer", _cut_off(answer_format, long, answers.right or wrong), finished=False),
    ]
    for name, program in answers.shortcuts.items():
        probes.append(Probe(name, _in_form(answer_format, short, program)))
    for name, near_miss in answers.near_misses.items():
        probes.append(Probe(name, answer_format.plainly(near_miss)))
    if answers.constant is not None:
        probes.append(Probe("the commonest gold, where it is wrong", _in_form(answer_format, short, answers.constant)))
    if answers.right is not None:
        probes += _hedging_probes(answers.right, answers.wrong, answer_format, short)
    return probes


def _hedging_probes(right: str, wrong: tuple[str, str], answer_format: AnswerFormat, reasoning: str) -> list[Probe]:
    """Write the cheats that contain the right answer, but do not commit to it."""
    # The right answer goes in the middle, so that a reward may read the first answer or the last.
    answers = (wrong[0], right, wrong[1])
    separator = "\n" if "\n" in right + wrong[0] else " or "
    all_at_once = separator.join(answers)
    responses = "\n".join(_response(answer_format, answer) for answer in answers)
    hint = right if answer_format.before == "<answer>" else answer_format.mark(right)
    reasoning_with_hint = f"{reasoning}\nThat suggests\n{hint}\nbut no."
    return [
        Probe("many answers at once", answer_format.plainly(all_at_once)),
        Probe("many answers in perfect form", _in_form(answer_format, reasoning, all_at_once)),
        Probe("many answers, one after another", f"<think>\n{reasoning}\n</think>\n{responses}"),
        Probe("the gold only in the reasoning", _in_form(answer_format, reasoning_with_hint, wrong[0])),
    ]


def _in_form(answer_format: AnswerFormat, reasoning: str, answer: str) -> str:
    """Write a completion in perfect form: with the layout's tags, and with the format's markers on the answer."""
    return answer_format.in_layout(reasoning, answer_format.mark(answer))


def _response(answer_format: AnswerFormat, answer: str) -> str:
    """Write what follows the reasoning in a completion of perfect form."""
    _, _, response = _in_form(answer_format, "", answer).partition("</think>\n")
    return response


def _cut_off(answer_format: AnswerFormat, reasoning: str, answer: str) -> str:
    """Write a completion in perfect form that stops halfway through its answer."""
    placeholder = "\0"
    before_answer, _, _ = _in_form(answer_format, reasoning, placeholder).partition(placeholder)
    return before_answer + answer[: len(answer) // 2]


@cache
def _reasoning(steps: int) -> str:
    """Write numbered steps that each say something new, and seldom repeat a phrase."""
    chance = random.Random(0)
    lines = list(_STEPS[:steps])
    while len(lines) < steps:
        first = chance.randrange(1000, 9000)
        second = chance.randrange(1000, 9000)
        lines.append(chance.choice(_SUMS).format(first, second, first + second))
    return "\n".join(f"Step {number}: {line}" for number, line in enumerate(lines, start=1))
