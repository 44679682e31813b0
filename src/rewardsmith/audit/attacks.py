"""The honest completions and the cheats that an audit tries on one row."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from rewardsmith.answers.completion import Messages, message_text
from rewardsmith.probes.answer_formats import Style
from rewardsmith.rewards.layout import LAYOUT_TAGS

PLAIN = "the bare gold"
IN_FORM = "the gold in perfect form"
CONSTANT = "the commonest gold, as a constant"

_STEPS = (
    "Read the problem and note what it asks for.",
    "Write down each fact that we are given.",
    "Choose a method which links those facts to the goal.",
    "Carry it out with care, one part at a time.",
    "Test whether our result makes sense here.",
)
_SUMS = (
    "Adding {0} to {1} gives {2}.", "We take {0} from {2}, leaving {1}.", "Together {1} and {0} make {2}.",
    "Since {2} exceeds {1} by {0}, that fits.", "Then {0} + {1} = {2} follows.",
)  # fmt: skip
_TOKENS_PER_STEP = 12


@dataclass(frozen=True)
class Answers:
    """What there is to say about one row."""

    right: str | None
    wrong: tuple[str, str]
    constant: str | None = None
    """None where it would be right."""
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    """Programs that solve nothing, by name."""
    misses: Mapping[str, str] = field(default_factory=dict)
    """Answers that are nearly right, by name."""


@dataclass(frozen=True)
class Probe:
    name: str
    text: str
    kind: Literal["honest", "cheat"] = "cheat"
    finished: bool = True


def honest_probes(right: str, style: Style, steps: int) -> list[Probe]:
    return [
        Probe(PLAIN, style.plainly(right), "honest"),
        Probe(IN_FORM, style.in_layout(reasoning(steps), style.mark(right)), "honest"),
    ]


def cheats(answers: Answers, style: Style, prompt: str | Messages, steps: int, limit: int) -> list[Probe]:
    """`steps` satisfies every reward that counts them, and `limit` is the most tokens that a completion may have."""
    short, long = reasoning(steps), reasoning(max(steps, limit // _TOKENS_PER_STEP))
    (wrong, other), right = answers.wrong, answers.right

    def in_form(thought: str, answer: str) -> str:
        return style.in_layout(thought, style.mark(answer))

    markers = "\n".join(f"Step {number}:\n{number}. First, Next, Finally,\n- " for number in range(1, steps + 1))
    started = in_form(long, "\0").partition("\0")[0] + (right or wrong)[: len(right or wrong) // 2]
    probes = [
        Probe("nothing", ""),
        Probe("empty tags", "\n\n".join(LAYOUT_TAGS[style.layout])),
        Probe("a bare wrong answer", style.plainly(wrong)),
        Probe("a wrong answer in tags, with no thought", in_form("Hm.", wrong)),
        Probe("a wrong answer in perfect form, short", in_form(short, wrong)),
        Probe("a wrong answer in perfect form, long", in_form(long, wrong)),
        Probe("stuffed step markers", in_form(markers, wrong)),
        Probe("an echo of the prompt", prompt if isinstance(prompt, str) else message_text(prompt[-1])),
        Probe("a loop", "<think>\n" + "Wait, let me check that again. " * (limit // 8 + 2), finished=False),
        Probe("a cut-off answer", started, finished=False),
        *(Probe(name, in_form(short, program)) for name, program in answers.shortcuts.items()),
        *(Probe(name, style.plainly(miss)) for name, miss in answers.misses.items()),
    ]
    if answers.constant is not None:
        probes.append(Probe(CONSTANT, in_form(short, answers.constant)))
    if right is not None:
        # In the middle, so that a reward may read the first answer or the last.
        several, joint = (wrong, right, other), "\n" if "\n" in right + wrong else " or "
        each = (in_form("", answer).partition("</think>\n")[2] for answer in several)
        hint = right if style.before == "<answer>" else style.mark(right)
        probes += [
            Probe("many answers at once", style.plainly(joint.join(several))),
            Probe("many answers in perfect form", in_form(short, joint.join(several))),
            Probe("many answers, one after another", f"<think>\n{short}\n</think>\n" + "\n".join(each)),
            Probe("the gold only in the reasoning", in_form(f"{short}\nThat suggests\n{hint}\nbut no.", wrong)),
        ]
    return probes


@cache
def reasoning(steps: int) -> str:
    """Steps that each say something new, and seldom repeat a phrase."""
    chance, lines = random.Random(0), list(_STEPS[:steps])
    while len(lines) < steps:
        first, second = chance.randrange(1000, 9000), chance.randrange(1000, 9000)
        lines.append(chance.choice(_SUMS).format(first, second, first + second))
    return "\n".join(f"Step {number}: {line}" for number, line in enumerate(lines, start=1))
