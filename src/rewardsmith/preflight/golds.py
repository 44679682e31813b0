"""Try a built-in reward on sampled golds: as a model would write them, and against answers that are nearly right."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rewardsmith.data.problems import ProblemRef
from rewardsmith.preflight.findings import Findings
from rewardsmith.probes.gradable_rows import chunks_until
from rewardsmith.probes.near_misses import as_a_model_writes, meaning, near_misses
from rewardsmith.probes.prober import Prober
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import examples, pluralize

_ROWS, _SECONDS = 200, 2.0
_BY_CHANCE = 0.02
"""So many rows may have a near miss that happens to be right, such as 0.5 beside the gold 50%."""


@dataclass
class _Tally:
    tried: int = 0
    rejected: dict[str, str] = field(default_factory=dict)
    """One example for each row's place."""
    accepted: dict[str, str] = field(default_factory=dict)


def try_golds(
    prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], where: str, findings: Findings
) -> None:
    tally = _Tally()
    for chunk in chunks_until(problems[:_ROWS], _SECONDS):
        _try_rows(prober, entry, chunk, tally)
    faults = (
        (tally.rejected, 0, "a right answer fails as a model would write it. Store those golds as bare values"),
        (tally.accepted, _BY_CHANCE, "a wrong answer gets full marks. Check those golds, and the reward's options"),
    )
    for places, allowed, fault in faults:
        if len(places) > allowed * tally.tried:
            is_too_many = len(places) > prober.recipe.settings.guards.left_out * tally.tried
            way_out = ", or set guards.left_out to 1 if that is meant" * is_too_many
            shown = examples([f"{place}: {example}" for place, example in places.items()])
            count = f"on {len(places)} of the {pluralize(tally.tried, 'row')} tried"
            (findings.add if is_too_many else findings.warn)(f"{where}: {count}, {fault}{way_out}.{shown}")


def _try_rows(prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], tally: _Tally) -> None:
    loaded = [problem.load() for problem in problems]
    with_golds = [(problem, golds[0]) for problem in loaded if (golds := entry.reward.right_answers(problem.row))]
    probes = []
    for index, (problem, gold) in enumerate(with_golds):
        wrong, neighbour = list(near_misses(gold, problem.prompt).values()), with_golds[index - 1][1]
        wrong += [neighbour] if wrong and meaning(neighbour) != meaning(gold) else []
        probes += [(problem, text, True) for text in as_a_model_writes(gold)]
        probes += [(problem, f"<answer>{answer}</answer>", False) for answer in wrong]
    grades = prober.grade(entry, [prober.episode(problem, text) for problem, text, _ in probes])
    tally.tried += len(with_golds)
    for (problem, text, is_right), grade in zip(probes, grades, strict=True):
        if grade.score is not None and entry.passes(grade) != is_right:
            (tally.rejected if is_right else tally.accepted).setdefault(problem.place, f"{text!r:.80}: {grade.why}")
