"""LaTeX, compared as `accuracy` compares it."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.gold import read_gold
from rewardsmith.answers.matching import Verdict, match_answers
from rewardsmith.synth.families.numeric import number_of, usable_gold
from rewardsmith.synth.family import Family, with_last_changed
from rewardsmith.synth.spec import Spec

# What a date, a phone number or a ticket's id does not have.
_NOTATION = re.compile(
    r"\\[a-zA-Z{]|[\^=<>]|^[(\[].*,.*[)\]]$|(?<![\w-])\d*[a-z]\)? ?[-+*/] ?[\d(]|^-?\d+[a-z]$|\w [-+] \w"
)


@dataclass(frozen=True)
class MathSpec(Spec):
    timeout_s: float
    """CPU seconds for one comparison. An answer that needs more is wrong."""

    def compare_all(self, completions: Sequence[Completion], golds: Sequence[object]) -> list[Verdict | None]:
        verdicts = match_answers(completions, golds, self.timeout_s)
        return [verdict if usable_gold(gold) else None for verdict, gold in zip(verdicts, golds, strict=True)]

    def check_shape(self, completion: Completion) -> Verdict:
        """An answer is well formed if it could serve as a gold. The 1 shows whether the workers are up."""
        values = list(dict.fromkeys(completion.final_answer.values)) if completion.final_answer else []
        gold = usable_gold(values[0]) if len(values) == 1 else None
        golds = ["\\sqrt{1}", gold.latex if gold and " or " not in gold.latex else ""]
        control, verdict = match_answers([completion] * 2, golds, self.timeout_s)
        if control.correct is None:
            return control
        return Verdict(bool(verdict.correct), f"the answer is {'' if verdict.correct else 'not '}one formula")


class Math(Family):
    name = "math"
    phrasings = ("Simplifying gives \\boxed{{{}}}.",)
    constants = ("$0$", "$1$")

    def reads(self, gold: str) -> bool:
        read = None if re.match(r"""[\[{\s]+["']""", gold) else usable_gold(gold)
        return bool(read and read.latex)

    def induce(self, golds: Sequence[str]) -> MathSpec:
        return MathSpec(timeout_s=5.0)

    def answer(self, gold: str) -> str:
        return f"${read_gold(gold).latex}$"

    def meaning(self, answer: str) -> Hashable:
        return number.value if (number := number_of(answer)) else "".join(answer.split())

    def spellings(self, answer: str) -> list[str]:
        return [answer.replace("\\frac", "\\dfrac").replace(" + ", "+").replace(", ", ",\\ ")]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        return with_last_changed(answer) if re.search(r"\d", answer) else []

    def malformed(self, answer: str) -> Mapping[str, str]:
        return {"a word": "The answer is banana.", "broken LaTeX": "$\\boxed{\\frac{+}{*} ^}$"}


def has_notation(gold: str) -> bool:
    read = usable_gold(gold)
    return bool(read and not read.number and "://" not in gold and _NOTATION.search(read.latex))
