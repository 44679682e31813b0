"""Try a built-in reward on sampled golds: as a model would write them, and against answers that are nearly right."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from rewardsmith.answers.phrases import plain_text
from rewardsmith.checks.findings import Findings, counted, examples
from rewardsmith.checks.misses import as_a_model_writes, near_misses
from rewardsmith.checks.probes import Prober
from rewardsmith.checks.screen import within
from rewardsmith.data.problems import Problem
from rewardsmith.rewards.terms import Term
from rewardsmith.synth.families.numeric import number_of

_ROWS, _SECONDS = 200, 2.0
_BY_CHANCE = 0.02
"""So many rows may have a near miss that happens to be right, such as 0.5 beside the gold 50%."""


@dataclass
class _Tally:
    tried: int = 0
    rejected: dict[str, str] = field(default_factory=dict)
    """One example for each row's place."""
    accepted: dict[str, str] = field(default_factory=dict)


def try_golds(prober: Prober, term: Term, problems: Sequence[Problem], where: str, findings: Findings) -> None:
    tally = _Tally()
    for chunk in within(problems[:_ROWS], _SECONDS):
        _try_rows(prober, term, chunk, tally)
    faults = (
        (tally.rejected, 0, "a right answer fails as a model would write it. Store those golds as bare values"),
        (tally.accepted, _BY_CHANCE, "a wrong answer gets full marks. Check those golds, and the reward's options"),
    )
    for places, allowed, fault in faults:
        if len(places) > allowed * tally.tried:
            is_too_many = len(places) > prober.recipe.settings.guards.left_out * tally.tried
            way_out = ", or set guards.left_out to 1 if that is meant" * is_too_many
            shown = examples([f"{place}: {example}" for place, example in places.items()])
            count = f"on {len(places)} of the {counted(tally.tried, 'row')} tried"
            (findings.add if is_too_many else findings.warn)(f"{where}: {count}, {fault}{way_out}.{shown}")


def meaning(gold: str) -> Hashable:
    """Equal for golds that are plainly the same."""
    return number.value if (number := number_of(gold)) else plain_text(gold) if len(gold) < 200 else gold


def _try_rows(prober: Prober, term: Term, problems: Sequence[Problem], tally: _Tally) -> None:
    rows = [(problem, problem.row()) for problem in problems]
    with_golds = [(problem, row, golds[0]) for problem, row in rows if (golds := term.reward.right_answers(row))]
    probes = []
    for index, (problem, row, gold) in enumerate(with_golds):
        wrong, neighbour = list(near_misses(gold, problem.prompt).values()), with_golds[index - 1][2]
        wrong += [neighbour] if wrong and meaning(neighbour) != meaning(gold) else []
        probes += [(problem, row, text, True) for text in as_a_model_writes(gold)]
        probes += [(problem, row, f"<answer>{answer}</answer>", False) for answer in wrong]
    grades = prober.grade(term, [prober.sample(problem, row, text) for problem, row, text, _ in probes])
    tally.tried += len(with_golds)
    for (problem, _, text, is_right), grade in zip(probes, grades, strict=True):
        if grade.score is not None and term.passes(grade) != is_right:
            (tally.rejected if is_right else tally.accepted).setdefault(problem.place, f"{text!r:.80}: {grade.why}")
